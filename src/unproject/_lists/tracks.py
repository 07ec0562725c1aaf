"""A table of tracks, with all that can be said of each before the noise and the rates are known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.geometry import Geometry, homogeneous
from unproject._lists.grid import HIGH, LOW
from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN, MISSED, OUTSIDE
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel


@dataclass(eq=False)
class Tracks:
    """One row a track, in order of event."""

    event: Ints
    picks: Ints
    """Shape (tracks, n): the value taken in each view or, below zero, why there is none: see `score`."""
    hits: Ints
    """How many values are taken."""
    points: Floats
    squares: Floats
    volume: Floats
    error: Floats
    """The last four are as in `fit.Fit`."""

    def __len__(self) -> int:
        return len(self.event)

    def __getitem__(self, rows: Any) -> Tracks:
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Tracks(*[column.take(rows, 0) for column in vars(self).values()])

    def by_event(self, amounts: Any, size: int) -> Floats:
        """The sum over each event's tracks, or with None their number."""
        return np.asarray(np.bincount(self.event, amounts, size), float)

    def offsets(self, size: int) -> Ints:
        """Where the rows of each of `size` events begin."""
        return self.event.searchsorted(np.arange(size + 1))


def fit_tracks(pack: Pack, event: Ints, picks: Ints, start: Floats) -> Tracks:
    """The tracks with these picks, without those whose views fix no point."""
    geometry = pack.geometry
    fit = least_squares(geometry, pack.values, pack.precision, picks, start)
    tracks = Tracks(
        event, picks, np.empty(len(picks), np.intp), fit.points, fit.squares, fit.volume, fit.error
    )
    coverage = geometry.views.coverage
    plain = not pack.bent and coverage.period is None
    field = geometry.field if plain else np.full_like(geometry.field, np.nan)
    _explain_absences(geometry.matrices, field, pack.grid.moments, event, picks, fit.points, tracks.hits)
    if np.count_nonzero(unfixed := np.isnan(fit.volume)):
        tracks = tracks[~unfixed]
    if not plain or coverage.dead is not None:
        # What lies among a view's values is within its field, though it may still be in a dead region.
        rows = np.flatnonzero((tracks.picks < (0 if coverage.dead is not None else MISSED)).any(axis=1))
        hidden = ~geometry.views.visible(geometry.to_caller(tracks.points[rows])).T & (tracks.picks[rows] < 0)
        tracks.picks[rows] = np.where(hidden, HIDDEN, tracks.picks[rows])
    return tracks


@bare_kernel
def _explain_absences(
    matrices: Floats, field: Floats, moments: Floats, event: Ints, picks: Ints, points: Floats, hits: Ints
) -> None:
    """Count each track's hits, and write in place of each miss why it may be one."""
    n, r, d = picks.shape[1], field.shape[2], points.shape[1]
    for t in range(len(picks)):
        hits[t] = n
        for i in range(n):
            if picks[t, i] >= 0:
                continue
            hits[t], cell, depth = hits[t] - 1, event[t] * n + i, homogeneous(matrices, i, r, points, t, d)
            reason = MISSED if depth > 0 else HIDDEN
            for c in range(r):
                image = homogeneous(matrices, i, c, points, t, d) / depth
                if image < field[0, i, c] or image > field[1, i, c]:
                    reason = HIDDEN
                elif not moments[cell, LOW, c] <= image <= moments[cell, HIGH, c]:
                    reason = min(reason, OUTSIDE)
            picks[t, i] = reason


def projections(pack: Pack, points: Floats, views: Ints) -> Floats:
    """Each point's value in one view."""
    matrices = pack.geometry.matrices.take(views, axis=0)
    images = np.einsum("trd,td->tr", matrices[:, :, :-1], points) + matrices[:, :, -1]
    return np.asarray(images[:, :-1] / images[:, -1:])


def no_tracks(geometry: Geometry) -> Tracks:
    return _no_tracks(geometry.n, geometry.d)


@cache
def _no_tracks(n: int, d: int) -> Tracks:
    none, nothing = np.empty(0, np.intp), np.empty(0)
    return Tracks(none, none.reshape(0, n), none, nothing.reshape(0, d), nothing, nothing, nothing)


def owners(pack: Pack, tracks: Tracks) -> Ints:
    """For each value, the row of the track that takes it, or -1. A pick below zero reads -1 too."""
    owner = np.empty(len(pack.cell) - HIDDEN, np.intp)
    _own(tracks.picks, owner)
    return owner


@bare_kernel
def _own(picks: Ints, owner: Ints) -> None:
    for v in range(len(owner)):
        owner[v] = -1
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                owner[picks[t, i]] = t


def taken(pack: Pack, tracks: Tracks) -> Bools:
    return owners(pack, tracks)[:HIDDEN] >= 0


def ranks_in_event(event: Ints) -> Ints:
    """Each row's place within its event, for rows in order of event."""
    return np.arange(len(event)) - np.searchsorted(event, event)


def is_checked(pack: Pack, tracks: Tracks) -> Bools:
    """Which tracks have a view to spare, or as many as there are."""
    return tracks.hits >= pack.geometry.checking


def spare(pack: Pack, tracks: Tracks) -> Floats:
    """How many more numbers each track has than its point needs."""
    return tracks.hits * float(pack.geometry.r) - pack.geometry.d


def stack(*tables: Tracks) -> tuple[Tracks, Ints]:
    """The rows of all the tables in order of event, and where each stood in their concatenation."""
    if len(tables) == 1:
        return tables[0], np.arange(len(tables[0]))
    columns = zip(*(vars(table).values() for table in tables), strict=True)
    whole = Tracks(*map(np.concatenate, columns))
    order = np.argsort(whole.event, kind="stable")
    return whole[order], order


def unite(first: Tracks, *others: Tracks) -> tuple[Tracks, Ints]:
    """The distinct rows of all the tables, and where those of the first, which are distinct, now stand."""
    tables = [table for table in (first, *others) if len(table)]
    if len(tables) <= (len(first) > 0):
        return first, np.arange(len(first))
    whole = Tracks(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))
    hashes = np.einsum("tn,n->t", np.maximum(whole.picks, -1), _multipliers(whole.picks.shape[1]))
    rows = np.sort(np.unique(hashes, return_index=True)[1])
    rows = rows[np.argsort(whole.event[rows], kind="stable")]
    return whole[rows], np.flatnonzero(rows < len(first))


@cache
def _multipliers(n: int) -> Ints:
    return np.random.default_rng(0).integers(2**63, size=n) | 1
