"""Matches values to points afresh, view by view, and finds the values that several points share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.lookup import within
from unproject._lists.pack import Pack
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel

_MOST_OPTIONS = 8
_HEATS = (4.0, 3.5, 3.0, 2.5, 2.2, 2.0, 1.7, 1.5, 1.3, 1.0)
_SCALINGS, _SUREST = 6, 12.0
_WIDEST_GATE = 6.0
"""In standard deviations. A true value is further out once in 500 million times."""


def assign(pack: Pack, event: Ints, points: Floats, noise: Floats, worth: Floats) -> Ints:
    """The likeliest picks for the points, with no value taken twice.

    `worth` is, for each value, the log of the odds that it is taken by a point which projects right onto it.
    """
    return _match(*_options(pack, event, points, noise, worth), len(pack.values)).reshape(-1, pack.geometry.n)


def _options(
    pack: Pack, event: Ints, points: Floats, noise: Floats, worth: Floats
) -> tuple[Ints, Ints, Floats]:
    """For each point and view, as runs: the values near enough to take, and the gain from each."""
    n, r = pack.geometry.n, pack.geometry.r
    cells, scale = (event[:, None] * n + np.arange(n)).ravel(), np.repeat(noise[event], n)
    targets, limits = pack.project(points).reshape(-1, r), (_WIDEST_GATE + math.sqrt(r) - 1) * scale
    offsets, options, squares = within(pack.values, pack.start, cells, targets, limits, _MOST_OPTIONS)
    options, squares = options[: offsets[-1]], squares[: offsets[-1]]
    return offsets, options, worth[options] - squares / (2 * np.repeat(scale, np.diff(offsets)) ** 2)


def anneal(pack: Pack, event: Ints, points: Floats, noise: Floats, worth: Floats) -> Floats:
    """Refit the points to soft assignments under shrinking noise. This unties points that have crossed."""
    geometry, slots = pack.geometry, np.arange(len(points) * pack.geometry.n)
    for heat in _HEATS:
        offsets, options, gains = _options(
            pack, event, points, heat * noise, worth - geometry.r * math.log(heat)
        )
        slot, odds = np.repeat(slots, np.diff(offsets)), np.exp(np.minimum(gains, _SUREST))
        # Scaling rows and columns in turn spreads each value over the points that want it.
        prices: Any = np.ones(len(pack.values))
        for _ in range(_SCALINGS):
            weights = odds / (1 + np.bincount(slot, odds / prices[options], len(slots)))[slot]
            prices = 1 + np.bincount(options, weights, len(prices))
        weights = odds / prices[options]
        weights /= (1 + np.bincount(slot, weights, len(slots)))[slot]
        shares = np.bincount(slot, weights, len(slots)) + 1e-6
        # The least of weights holds a point where it is in the views that offer it nothing.
        targets = 1e-6 * pack.project(points).reshape(-1, geometry.r)
        for axis in range(geometry.r):
            targets[:, axis] += np.bincount(slot, weights * pack.values[options, axis], len(slots))
        picks = slots.reshape(-1, geometry.n)
        points = least_squares(geometry.views, geometry.outward, targets / shares[:, None], shares, picks)[0]
    return points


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
    # Beside a value that one point explains alone, another may simply have been missed. Signs of
    # merging are a value that none of its group explains, or that most misses have such a neighbour.
    distances = np.linalg.norm(projections[grouped] - values[group], axis=1) / noise[pack.event[names]][group]
    witness = between & (np.bincount(group, distances <= 4, len(names)) == 0)
    joiners = (members[names + 1] - 1) * between
    usual = 2 * np.bincount(pack.event[names], joiners, pack.size) > np.bincount(event[rows], None, pack.size)
    furthest = np.where(
        np.bincount(pack.event[names], witness, pack.size) > 0, np.inf, np.where(usual, 25, 6)
    )
    between &= np.bincount(group, distances > furthest[pack.event[names]][group], len(names)) == 0
    span[names[between]] = np.linalg.norm(high - low, axis=1)[between]
    return Sharing(np.where(np.isnan(np.append(span, np.nan))[joined], picks, joined), span)
