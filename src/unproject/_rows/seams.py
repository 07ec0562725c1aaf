"""Finds sets of rows in which two points could trade their values.

If rows see only part of the coordinates, as short filters and blocks do, a whole stretch of rows can be
swapped at the cost of a few rows along its edge. With u the difference of the two points' values and H the
hat matrix, swapping the rows in S costs in proportion to the weight of the cut (S, not S) in the graph with
edges `u_i H_ij u_j`. Contracting the heaviest edge first, as in quality-guided phase unwrapping, leaves the
weakest cuts for last, and turns over each part that pulls against the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from unproject._model.likelihood import same_point_radius
from unproject._model.types import Floats, Ints
from unproject._numerics.chance import DECISIVE
from unproject._numerics.jit import kernel
from unproject._numerics.least_squares import EPSILON, LeastSquares
from unproject._rows.frame import CLEAN

_CUTS = 6
"""Of one pair, the cheapest that lead to different places."""
_WEAK = 0.1
"""A cut is weak if it costs this share of its squared move. One through dense directions costs about all."""
_ALIKE = 0.1
"""Moves that differ by this share of their size lead to the same place."""


def trades(fit: LeastSquares, hat: Floats, differences: Floats, noise: float) -> Iterator[Floats]:
    """Moves, shape (d,), of the first of two points whose values differ so; the second moves the other way.

    Each is the result of a swap that fits better, or little worse for its size: a cut may be a few rows off
    the seam, which a refit mends. `hat` is `fit.basis @ fit.basis.T`.
    """
    order, signs, starts, stops = _contract(hat * differences * differences[:, None])
    parts = fit.basis * differences[:, None]
    sums = np.vstack([np.zeros(fit.rank), np.cumsum(parts[order], axis=0)])
    # Rows often come in the order of what they see, and then a seam may part the earlier from the later.
    moves = np.vstack([(signs < 0) @ parts, sums[stops] - sums[starts], np.cumsum(parts, axis=0)])
    whole = sums[-1]
    # Costs are differences of squares, which keep half of float64's digits.
    noise = max(noise, math.sqrt(CLEAN * EPSILON) * float(np.linalg.norm(whole)), 1e-140)
    # To swap every row only renames the points.
    sizes = np.minimum(*(np.linalg.norm(each, axis=1) for each in (moves, whole - moves)))
    costs = np.einsum("ij,ij->i", moves, whole - moves)
    cheap = (sizes > same_point_radius(1) * noise) & (costs < DECISIVE * noise**2 + _WEAK * sizes**2)
    moves, sizes, costs = moves[cheap], sizes[cheap], costs[cheap]
    ranking = np.where(costs < 0, costs, costs / sizes**2)
    for _ in range(_CUTS):
        if not len(moves) or ranking[best := ranking.argmin()] == np.inf:
            return
        yield -fit.inverse @ moves[best]
        for move in (moves[best], whole - moves[best]):
            ranking[np.linalg.norm(moves - move, axis=1) < _ALIKE * sizes[best]] = np.inf


@kernel
def _contract(weights: Floats) -> tuple[Ints, Floats, Ints, Ints]:
    """Merge the two most strongly tied groups of rows until one is left. `weights` is overwritten.

    Returns an order of the rows in which every group was a run; the sign that each row ends with; and where
    the runs start and stop.
    """
    n = len(weights)
    follower, last, sizes, signs = np.full(n, -1), np.arange(n), np.ones(n, np.int64), np.ones(n)
    partner, strength = np.zeros(n, np.int64), np.zeros(n)
    heads, lengths, a = np.empty(2 * n - 2, np.int64), np.empty(2 * n - 2, np.int64), 0
    for i in range(n):
        partner[i], strength[i] = _strongest(weights[i], sizes, i)
    for step in range(n - 1):
        # A group's record goes out of date when its partner merges, and is renewed once it comes up.
        while True:
            a = int(strength.argmax())
            b, recorded = partner[a], strength[a]
            if sizes[b] and abs(weights[a, b]) >= recorded:
                break
            partner[a], strength[a] = _strongest(weights[a], sizes, a)
        if sizes[a] < sizes[b]:
            a, b = b, a
        heads[2 * step], lengths[2 * step] = a, sizes[a]
        heads[2 * step + 1], lengths[2 * step + 1] = b, sizes[b]
        sign, row = (-1.0 if weights[a, b] < 0 else 1.0), b
        while row >= 0:
            signs[row], row = signs[row] * sign, follower[row]
        follower[last[a]], last[a] = b, last[b]
        sizes[a], sizes[b], strength[b] = sizes[a] + sizes[b], 0, -1.0
        for i in range(n):
            if sizes[i]:
                weights[i, a] = weights[a, i] = weights[a, i] + sign * weights[b, i]
        partner[a], strength[a] = _strongest(weights[a], sizes, a)
    order, places = np.empty(n, np.int64), np.empty(n, np.int64)
    for place in range(n):
        order[place], places[a], a = a, place, follower[a]
    for step in range(2 * n - 2):
        heads[step] = places[heads[step]]
        lengths[step] += heads[step]
    return order, signs, heads, lengths


@kernel
def _strongest(ties: Floats, sizes: Ints, own: int) -> tuple[int, float]:
    partner, strength = own, -1.0
    for i in range(len(ties)):
        if abs(ties[i]) > strength and sizes[i] and i != own:
            partner, strength = i, abs(ties[i])
    return partner, strength
