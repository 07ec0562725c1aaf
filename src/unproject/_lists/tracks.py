"""A table of tracks, with all that can be said of each before the noise and the rates are known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.grid import HIGH, LOW
from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN, MISSED, OUTSIDE
from unproject._model.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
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

    def __len__(self) -> int:
        return len(self.event)

    def __getitem__(self, rows: Any) -> Tracks:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Tracks(*(column.take(rows, axis=0) for column in vars(self).values()))

    def by_event(self, amounts: Any, size: int) -> Floats:
        """The sum over each event's tracks, or with None their number."""
        return np.asarray(np.bincount(self.event, amounts, size), float)

    def offsets(self, size: int) -> Ints:
        """Where the rows of each of `size` events begin."""
        return np.searchsorted(self.event, np.arange(size + 1))


def fit_tracks(pack: Pack, event: Ints, picks: Ints, start: Floats) -> Tracks:
    """The tracks with these picks, without those whose views fix no point."""
    geometry = pack.geometry
    points, squares, volume, _ = least_squares(geometry, pack.values, pack.precision, picks, start)
    tracks = Tracks(event, picks, np.full(len(picks), geometry.n), points, squares, volume)
    if np.isnan(volume).any():
        tracks = tracks[~np.isnan(volume)]
    rows, views = np.nonzero(tracks.picks < 0)
    if len(rows):
        tracks.hits[:] -= np.bincount(rows, minlength=len(tracks))
        tracks.picks[rows, views] = _why_absent(pack, tracks, rows, views)
    return tracks


def projections(pack: Pack, points: Floats, views: Ints) -> Floats:
    """Each point's value in one view."""
    matrices = pack.geometry.matrices.take(views, axis=0)
    images = np.einsum("trd,td->tr", matrices[:, :, :-1], points) + matrices[:, :, -1]
    return np.asarray(images[:, :-1] / images[:, -1:])


def _why_absent(pack: Pack, tracks: Tracks, rows: Ints, views: Ints) -> Ints:
    geometry = pack.geometry
    targets = projections(pack, tracks.points.take(rows, axis=0), views)
    box = pack.grid.moments.take(tracks.event[rows] * geometry.n + views, axis=0)
    reasons = np.where(((targets < box[:, LOW]) | (targets > box[:, HIGH])).any(axis=1), OUTSIDE, MISSED)
    if not (geometry.linear and geometry.views.coverage.whole):
        some, place = np.unique(rows, return_inverse=True)
        reasons[~geometry.views.visible(geometry.to_caller(tracks.points[some]))[views, place]] = HIDDEN
    return reasons


def no_tracks(pack: Pack) -> Tracks:
    none, nothing = np.empty(0, np.intp), np.empty(0)
    return Tracks(
        none, none.reshape(0, pack.geometry.n), none, nothing.reshape(0, pack.geometry.d), nothing, nothing
    )


def owners(pack: Pack, tracks: Tracks) -> Ints:
    """For each value, the row of the track that takes it, or -1. A pick below zero reads -1 too."""
    owner = np.full(len(pack.cell) - HIDDEN, -1)
    owner[tracks.picks] = np.arange(len(tracks))[:, None]
    owner[HIDDEN:] = -1
    return owner


def taken(pack: Pack, tracks: Tracks) -> Bools:
    return owners(pack, tracks)[:HIDDEN] >= 0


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
