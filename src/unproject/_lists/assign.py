"""Matches values to given points afresh, view by view."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.model import Model
from unproject._lists.tracks import Tracks, fit_tracks
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import kernel

_MOST_OPTIONS = 6
_HEATS = (4.0, 3.5, 3.0, 2.5, 2.2, 2.0, 1.7, 1.5, 1.3, 1.0)
"""Multiples of the noise."""
_SCALINGS, _SUREST = 6, 12.0
_WIDEST_GATE = 6.0
"""In standard deviations. A true value is further out once in 500 million times."""


def assign(model: Model, event: Ints, points: Floats, usable: Bools) -> Tracks:
    """The likeliest tracks of the points, with no value taken twice."""
    slot, options, _, gains = _options(model, event, points, usable, 1.0)
    offsets = np.searchsorted(slot, np.arange(len(points) * model.pack.geometry.n + 1))
    picks = _match(offsets, options, gains, len(usable)).reshape(len(points), model.pack.geometry.n)
    return fit_tracks(model.pack, event, picks, points)


def _options(
    model: Model, event: Ints, points: Floats, usable: Bools, heat: float
) -> tuple[Ints, Ints, Floats, Floats]:
    """The values near enough to take: the point and view of each, its name, its misfit and its gain."""
    pack, n, r = model.pack, model.pack.geometry.n, model.pack.geometry.r
    cells, noise = (event[:, None] * n + np.arange(n)).ravel(), np.repeat(heat * model.noise[event], n)
    targets = pack.geometry.project(points).reshape(-1, r)
    limits = (_WIDEST_GATE + math.sqrt(r) - 1) * noise * np.repeat(pack.coarsest[event], n)
    found = pack.nearest(cells, targets, limits, _MOST_OPTIONS, usable)[0]
    slot, options = np.nonzero(found >= 0)[0], found[found >= 0]
    misfit = pack.misfit(options, slot % n, targets[slot])
    squares = np.einsum("vr,vr,vr->v", misfit, misfit, pack.precision[options]) / noise[slot] ** 2
    return slot, options, misfit, model.worth(options) - r * math.log(heat) - squares / 2


def anneal(model: Model, event: Ints, points: Floats, usable: Bools) -> Floats:
    """Refit the points to soft assignments under shrinking noise. This unties points that have crossed."""
    geometry, slots = model.pack.geometry, np.arange(len(points) * model.pack.geometry.n)
    for heat in _HEATS:
        slot, options, misfit, gains = _options(model, event, points, usable, heat)
        odds = np.exp(np.minimum(gains, _SUREST))
        # Scaling rows and columns in turn spreads each value over the points that want it.
        prices: Any = np.ones(len(usable))
        for _ in range(_SCALINGS):
            weights = odds / (1 + np.bincount(slot, odds / prices[options], len(slots)))[slot]
            prices = 1 + np.bincount(options, weights, len(prices))
        weights = odds / prices[options]
        weights /= (1 + np.bincount(slot, weights, len(slots)))[slot]
        # The least of weights holds a point where it is in the views that offer it nothing.
        shares = np.repeat(np.bincount(slot, weights, len(slots))[:, None] + 1e-6, geometry.r, axis=1)
        pulls = np.column_stack([np.bincount(slot, weights * column, len(slots)) for column in misfit.T])
        targets = geometry.project(points).reshape(-1, geometry.r) + pulls / shares
        points = least_squares(geometry, targets, shares, slots.reshape(-1, geometry.n), points).points
    return points


@kernel
def _match(offsets: Ints, options: Ints, gains: Floats, size: int) -> Ints:
    """The matching of greatest gain, by shortest augmenting paths. A row may stay unmatched at no gain."""
    rows = len(offsets) - 1
    picks, profit = np.empty(rows, np.intp), np.empty(rows)
    owner, price, slack = np.empty(size, np.intp), np.empty(size), np.empty(size)
    via, reached, closed = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size, np.intp)
    for v in range(size):
        owner[v], price[v], slack[v], closed[v] = -1, 0.0, math.inf, -1
    for root in range(rows):
        picks[root], profit[root] = -1, 0.0
        row, base, settled, count = root, 0.0, 0, 0
        # The cheapest way found to end the path: some row gives up its value.
        least, quitter, free = 0.0, root, -1
        while True:
            for e in range(offsets[row], offsets[row + 1]):
                v = options[e]
                cost = base + profit[row] + price[v] - gains[e]
                # Rounding could seem to shorten a settled path, and the way back would then be a circle.
                if cost < slack[v] and closed[v] != root:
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
            settled, closed[v] = settled + 1, root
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
