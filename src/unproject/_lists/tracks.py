"""A table of tracks, with all that can be said of each before the noise and the rates are known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.pack import Pack
from unproject._model.types import Floats, Ints

MERGE_LIMIT = 0.15
"""Values further apart than this share of the spread are never taken to merge."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """One row a track, in order of event."""

    event: Ints
    picks: Ints
    """Shape (tracks, n): the value taken in each view, or -1."""
    hits: Ints
    """How many values are taken."""
    points: Floats
    variances: Floats
    """Of the caller's coordinates, under unit noise."""
    squares: Floats
    """The sum of the squared misfits."""
    volume: Floats
    """The log of the prior density at the point, times the volume that unit noise leaves it."""
    gaps: Floats
    """Shape (tracks, n): in a view that is missed, the distance to the nearest value, over the spread."""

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


def fit_tracks(pack: Pack, event: Ints, picks: Ints) -> Tracks:
    """The tracks with these picks, without those whose views fix no point."""
    geometry = pack.geometry
    weights = np.ones(len(pack.values))
    points, variances, squares, logdet = least_squares(
        geometry.views, geometry.outward, pack.values, weights, picks
    )
    gaps = np.full(picks.shape, np.inf, np.float32)
    rows, views = np.nonzero(picks < 0)
    if len(rows):
        spread = pack.spread[event[rows]]
        targets = np.einsum("trd,td->tr", geometry.views[views], points[rows])
        found, distance = pack.closest(event[rows] * geometry.n + views, targets, MERGE_LIMIT * spread)
        gaps[rows, views] = np.where(found >= 0, distance / spread, np.inf)
    hits = geometry.n - np.bincount(rows, minlength=len(picks))
    volume = pack.log_prior(points, event) - logdet / 2
    tracks = Tracks(event, picks, hits, points, variances, squares, volume, gaps)
    return tracks[~np.isnan(logdet)] if np.isnan(logdet).any() else tracks


def no_tracks(pack: Pack) -> Tracks:
    return fit_tracks(pack, np.empty(0, np.intp), np.empty((0, pack.geometry.n), np.intp))


def stack(*tables: Tracks) -> tuple[Tracks, Ints]:
    """The rows of all the tables in order of event, and where each stood in their concatenation."""
    columns = zip(*(vars(table).values() for table in tables), strict=True)
    whole = Tracks(*map(np.concatenate, columns))
    order = np.argsort(whole.event, kind="stable")
    return whole[order], order


def unite(first: Tracks, second: Tracks) -> tuple[Tracks, Ints]:
    """The distinct rows of both tables, and where those of the first now stand."""
    if not len(first) or not len(second):
        return (first if len(first) else second), np.arange(len(first))
    fresh = ~np.isin(fingerprints(second), fingerprints(first))
    united, order = stack(first, second[fresh])
    return united, np.flatnonzero(order < len(first))


def fingerprints(tracks: Tracks) -> Ints:
    """A 64-bit hash of each row of picks."""
    return np.asarray(np.einsum("tn,n->t", tracks.picks, _multipliers(tracks.picks.shape[1])))


@cache
def _multipliers(n: int) -> Ints:
    return np.random.default_rng(0).integers(2**63, size=n) | 1
