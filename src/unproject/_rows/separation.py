"""Checks that neighbouring points are told apart.

The odds for all the points together can be high while two close ones, or a tight cluster, could be
relabelled among themselves. So each such group has to beat chance by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.chance import ODDS
from unproject._rows.frame import Frame
from unproject._rows.odds import Labelled, log_odds

FAR = 5.0
"""Standard errors beyond which two answers differ."""
_BLURRED = 4.0
"""Points whose projections differ by less than this many noise levels may be one repeated point."""
_ESTABLISHED = 0.2
"""Such a pair still has a position if its blur is below this share of the spread of all points."""
_ALL_PAIRS = 8
"""With this few points and few rows, any two may be crossed, not only neighbours."""
_TIGHT = 3.0
_MOST_CLUSTERED = 3000


def distances(first: Floats, second: Floats) -> Iterator[Floats]:
    """The table of distances between two sets of rows, a band at a time."""
    band = max(1, 1_000_000 // second.size)
    for start in range(0, len(first), band):
        differences = first[start : start + band, None] - second
        yield np.sqrt(np.einsum("ijk,ijk->ij", differences, differences))


def unmatched(points: Floats, others: Floats, stderr: Floats) -> Bools:
    """Which points have none of the others within their errors."""
    scale = np.maximum(np.median(stderr, axis=0), 1e-300)
    nearest = np.concatenate([band.argmin(axis=1) for band in distances(points / scale, others / scale)])
    return np.asarray((np.abs(points - others[nearest]) > FAR * stderr).any(axis=1))


def nearest_neighbours(coordinates: Floats) -> tuple[Ints, Floats]:
    """For each row, the nearest other row and the distance to it."""
    k = len(coordinates)
    if k > 200:
        from scipy.spatial import KDTree  # Slow to import, and small problems can do without.

        gaps, places = KDTree(coordinates).query(coordinates, 2)
        return np.where(places[:, 1] == np.arange(k), places[:, 0], places[:, 1]), gaps[:, 1]
    table = np.vstack(list(distances(coordinates, coordinates))) + np.diag(np.full(k, np.inf))
    return table.argmin(axis=1), table.min(axis=1)


def confusable(frame: Frame, fit: Labelled, noises: Floats) -> tuple[Bools, Floats, Floats]:
    """Which points are in doubt; the blur of each, as a noise level; and each one's spacing from the next."""
    coordinates = (frame.fit.basis.T @ fit.predicted).T / math.sqrt(frame.n)
    neighbours, spacing = nearest_neighbours(coordinates)
    doubtful, blur = np.zeros(frame.k, dtype=bool), np.zeros(frame.k)
    pairs = np.column_stack([np.arange(frame.k), neighbours])
    if frame.k <= _ALL_PAIRS and frame.n < frame.k * frame.d * 4 and not frame.clean:
        pairs = np.column_stack(np.triu_indices(frame.k, 1))
    rows = frame.distinct if frame.fit.rank > 1 else np.arange(frame.n)
    for groups in (pairs, *_tight_clusters(coordinates)):
        level = noises[groups].max(axis=1)
        weak = log_odds(frame, rows, fit, groups, level) < ODDS
        for group, noise in zip(groups[weak], level[weak], strict=True):
            width = math.sqrt(2 * coordinates[group].var(axis=0, ddof=1).sum())
            if width > _BLURRED * noise and frame.fit.rank > 1:
                doubtful[group] = True
            elif width <= _BLURRED * noise:
                # Two points hide in the noise until they are (d / n)^(1/4) noise levels apart.
                hidden = math.hypot(width / 2, noise * (frame.fit.rank / frame.n) ** 0.25)
                blur[group] = np.maximum(blur[group], hidden * math.sqrt(frame.n / frame.fit.rank))
                doubtful[group] |= hidden > max(_ESTABLISHED * frame.spread, 100 * frame.rounding)
    return doubtful, blur, spacing


def _tight_clusters(coordinates: Floats) -> Iterator[Ints]:
    """Groups of three or more points that are much closer to each other than to the rest, shape (1, size)."""
    k = len(coordinates)
    if not 3 < k <= _MOST_CLUSTERED:
        return
    # Prim's order lays out every single-linkage cluster as a run, cut off by longer links on both sides.
    order, links = np.zeros(k, dtype=int), np.full(k + 1, np.inf)
    reach = np.full(k, np.inf)
    for step in range(1, k):
        reach = np.minimum(reach, ((coordinates - coordinates[order[step - 1]]) ** 2).sum(axis=1))
        reach[order[:step]] = np.inf
        order[step] = reach.argmin()
        links[step] = reach[order[step]]
    for start in np.flatnonzero(links[:-2] > _TIGHT**2 * links[1:-1]):
        widest = np.maximum.accumulate(links[start + 1 : -1])
        for extra in np.flatnonzero(np.minimum(links[start], links[start + 2 :]) > _TIGHT**2 * widest):
            if 3 <= extra + 2 < k:
                yield order[None, start : start + extra + 2]
