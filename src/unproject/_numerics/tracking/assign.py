"""Matches values to points afresh, view by view, and finds the values that several points share."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._numerics.jit import kernel
from unproject._numerics.tracking.lookup import within
from unproject._numerics.tracking.pack import Pack
from unproject._types import Floats, Ints

_MOST_OPTIONS = 8
_WIDEST_GATE = 6.0
"""In standard deviations. A true value is further out once in 500 million times."""


def assign(pack: Pack, event: Ints, points: Floats, noise: Floats, worth: Floats) -> Ints:
    """The likeliest picks for the points, with no value taken twice.

    `worth` is, for each value, the log of the odds that it is taken by a point which projects right onto it.
    """
    n, r = pack.geometry.n, pack.geometry.r
    cells, scale = (event[:, None] * n + np.arange(n)).ravel(), np.repeat(noise[event], n)
    targets, limits = pack.project(points).reshape(-1, r), (_WIDEST_GATE + math.sqrt(r) - 1) * scale
    offsets, options, squares = within(pack.values, pack.start, cells, targets, limits, _MOST_OPTIONS)
    options, squares = options[: offsets[-1]], squares[: offsets[-1]]
    gains = worth[options] - squares / (2 * np.repeat(scale, np.diff(offsets)) ** 2)
    return _match(offsets, options, gains, len(pack.values)).reshape(-1, n)


@kernel
def _match(offsets: Ints, options: Ints, gains: Floats, size: int) -> Ints:
    """The matching of greatest gain, by shortest augmenting paths. A row may stay unmatched at no gain."""
    rows = len(offsets) - 1
    picks, profit = np.empty(rows, np.intp), np.empty(rows)
    owner, price, slack = np.empty(size, np.intp), np.empty(size), np.empty(size)
    via, reached = np.empty(size, np.intp), np.empty(size, np.intp)
    for v in range(size):
        owner[v], price[v], slack[v] = -1, 0.0, math.inf
    for root in range(rows):
        picks[root], profit[root] = -1, 0.0
        row, base, settled, count = root, 0.0, 0, 0
        # The cheapest way found to end the path: some row gives up its value.
        least, quitter, free = 0.0, root, -1
        while True:
            for e in range(offsets[row], offsets[row + 1]):
                v = options[e]
                cost = base + profit[row] + price[v] - gains[e]
                if cost < slack[v] - 1e-12:
                    if slack[v] == math.inf:
                        reached[count] = v
                        count += 1
                    slack[v], via[v] = cost, row
            j = settled
            for other in range(settled + 1, count):
                j = other if slack[reached[other]] < slack[reached[j]] else j
            if j == count or slack[reached[j]] >= least:
                break
            v = reached[j]
            reached[j], reached[settled] = reached[settled], v
            settled += 1
            if owner[v] < 0:
                least, free = slack[v], v
                break
            row, base = owner[v], slack[v]
            if base + profit[row] < least:
                least, quitter = base + profit[row], row
        profit[root] -= least
        for j in range(count):
            v = reached[j]
            if j < settled and owner[v] >= 0:
                price[v] += least - slack[v]
                profit[owner[v]] -= least - slack[v]
            slack[v] = math.inf
        if free < 0:
            free, picks[quitter] = picks[quitter], -1
        while free >= 0:
            row = via[free]
            owner[free] = row
            free, picks[row] = picks[row], free
    return picks


@dataclass(frozen=True, eq=False)
class Sharing:
    picks: Ints
    """The points' picks, with the shared values filled in."""
    span: Floats
    """For each value, how far apart the projections that share it lie; NaN if it is not shared."""


def share(pack: Pack, event: Ints, points: Floats, picks: Ints, noise: Floats, reach: Floats) -> Sharing:
    """Let points that miss a view join its nearest value, if that lies between the projections of its group.

    `reach` is how far each point may look.
    """
    n, size = pack.geometry.n, len(pack.values)
    span = np.full(size, np.nan)
    rows, views = np.nonzero(picks < 0)
    if not len(rows):
        return Sharing(picks, span)
    projections, joined = pack.project(points), picks.copy()
    joined[rows, views] = pack.closest(event[rows] * n + views, projections[rows, views], reach[rows])[0]
    members = np.bincount(joined.ravel() + 1, minlength=size + 1)
    members[0] = 0
    grouped = members[joined + 1] > 1
    names, group = np.unique(joined[grouped], return_inverse=True)
    low, high = (np.full((len(names), pack.geometry.r), bound) for bound in (np.inf, -np.inf))
    np.minimum.at(low, group, projections[grouped])
    np.maximum.at(high, group, projections[grouped])
    slack, values = 4 * noise[pack.event[names], None], pack.values[names]
    between = ((values >= low - slack) & (values <= high + slack)).all(axis=1)
    # Beside a value that one point explains alone, another may simply have been missed. A value that none of
    # its group explains shows that the instrument merges.
    distances = np.linalg.norm(projections[grouped] - values[group], axis=1) / slack[group, 0]
    witness = between & (np.bincount(group, distances <= 1, len(names)) == 0)
    merges = np.bincount(pack.event[names], witness, pack.size) > 0
    between &= merges[pack.event[names]] | (np.bincount(group, distances > 1.5, len(names)) == 0)
    span[names[between]] = np.linalg.norm(high - low, axis=1)[between]
    return Sharing(np.where(np.isnan(np.append(span, np.nan))[joined], picks, joined), span)
