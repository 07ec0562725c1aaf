"""The posterior over the ways to match one row's values to its predictions.

A matching has weight exp(-sum (value - prediction)^2 / (2 variance)). Matching in sorted order is the
likeliest, and a row falls apart into runs that no likely matching crosses. A run is summed exactly on a
pruned trellis of "which values are taken". One too tangled for that gets Sinkhorn's marginals, which are
accurate just then, when every value has many near neighbours.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints
from unproject._numerics.chance import DECISIVE
from unproject._numerics.jit import bare_step, kernel
from unproject._rows.alternation import row_order

_REACH = 7
"""How many places from its sorted partner the trellis lets a point go. Runs of eight are always exact."""
_EDGES_PER_POINT = 130
"""The trellis of eight points has 128 edges a point; past that, Sinkhorn is cheaper."""
_SINKHORN_SWEEPS = 12
_BIN = 0.25
"""Standard deviations within which Sinkhorn's method takes values as equal."""
_CHUNK = 100_000
"""Values between looks at the deadline."""


class Posterior(NamedTuple):
    mean: Floats
    """Shape (n, k): the expected value that belongs to each point."""
    variance: Floats
    log_weight: Floats
    """Shape (n,): the log of the total weight of all matchings."""


def posterior(
    predicted: Floats, values: Floats, variance: float | Floats, deadline: Deadline | None = None
) -> Posterior:
    """Average over matchings. Rows of `values` ascend; `variance` is one number or one a row."""
    n, k = predicted.shape
    mean, doubt, weight = np.empty((n, k)), np.zeros((n, k)), np.empty(n)
    predicted, values = np.ascontiguousarray(predicted), np.ascontiguousarray(values)
    rows = (predicted, values, row_order(predicted), np.full(n, 1 / variance), mean, doubt, weight)
    for first in range(0, n, step := max(_CHUNK // k, 1)):
        if deadline is not None:
            deadline.check()
        _average(*(rows if n <= step else (array[first : first + step] for array in rows)))
    return Posterior(mean, doubt, weight)


@kernel
def _average(
    predicted: Floats,
    values: Floats,
    order: Ints,
    precision: Floats,
    mean: Floats,
    variance: Floats,
    log_weight: Floats,
) -> None:
    n, k = predicted.shape
    edges = _EDGES_PER_POINT * k + 16
    line, links, weights = np.empty((5, k)), np.empty((5, edges), np.int64), np.empty((3, edges))
    square, slots = np.empty((4, 4)), np.zeros(1 << min(2 * _REACH + 1, _REACH + k) if k > 4 else 1, np.int64)
    # For the current run: predictions times precision, values, potentials, and two moments of the shift.
    pull, value, potential, first, second = line[0], line[1], line[2], line[3], line[4]
    for i in range(n):
        total, start = 0.0, 0
        for j in range(k):
            here = predicted[i, order[i, j]]
            total -= 0.5 * precision[i] * (values[i, j] - here) ** 2
            mean[i, order[i, j]] = values[i, j]
            if j + 1 < k:
                gaps = (predicted[i, order[i, j + 1]] - here) * (values[i, j + 1] - values[i, j])
                if gaps * precision[i] < DECISIVE:
                    continue
            size, origin = j + 1 - start, start
            start = j + 1
            if size == 1:
                continue
            for a in range(size):
                pull[a] = (predicted[i, order[i, origin + a]] - here) * precision[i]
                value[a] = values[i, origin + a] - values[i, j]
                first[a] = second[a] = potential[a] = 0.0
                if a:
                    potential[a] = potential[a - 1] + (value[a] - value[a - 1]) * (pull[a] + pull[a - 1]) / 2
            if size <= 4:
                gain = _pair(line) if size == 2 else _four(size, line, square)
            else:
                gain = _trellis(size, line, links, weights, slots)
            total += gain if gain >= 0 else _sinkhorn(size, line, _BIN / math.sqrt(precision[i]))
            for a in range(size):
                mean[i, order[i, origin + a]] += first[a]
                variance[i, order[i, origin + a]] = max(second[a] - first[a] ** 2, 0.0)
        log_weight[i] = total


@bare_step
def _cost(line: Floats, a: int, value: float, potential: float) -> float:
    """The cost of giving point a some value, shifted to be zero for its own and positive for others."""
    return potential - line[2, a] - line[0, a] * (value - line[1, a])


@bare_step
def _credit(line: Floats, a: int, value: float, probability: float) -> None:
    shift = value - line[1, a]
    line[3, a] += probability * shift
    line[4, a] += probability * shift * shift


@bare_step
def _pair(line: Floats) -> float:
    odds = math.exp(-2 * _cost(line, 0, line[1, 1], line[2, 1]))
    _credit(line, 0, line[1, 1], odds / (1 + odds))
    _credit(line, 1, line[1, 0], odds / (1 + odds))
    return math.log1p(odds)


@bare_step
def _four(size: int, line: Floats, square: Floats) -> float:
    """A run of three or four by its permanent, split between the first two points and the rest."""
    for a in range(4):
        for b in range(4):
            inside = a != b and max(a, b) < size
            square[a, b] = math.exp(-min(_cost(line, a, line[1, b], line[2, b]), 100.0)) if inside else a == b
    total = 0.0
    for p, q, r, s in ((0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)):
        total += _minor(square, 0, p, q) * _minor(square, 2, r, s) + _minor(square, 0, r, s) * _minor(
            square, 2, p, q
        )
    for a in range(size):
        mate, rest = a ^ 1, 2 - (a & 2)
        for b, p, q, r in ((0, 1, 2, 3), (1, 0, 2, 3), (2, 0, 1, 3), (3, 0, 1, 2)):
            if a != b < size:
                others = square[mate, p] * _minor(square, rest, q, r) + square[mate, q] * _minor(
                    square, rest, p, r
                )
                others += square[mate, r] * _minor(square, rest, p, q)
                _credit(line, a, line[1, b], square[a, b] * others / total)
    return math.log(total)


@bare_step
def _minor(square: Floats, a: int, p: int, q: int) -> float:
    """The permanent for points a and a + 1 and values p and q."""
    return square[a, p] * square[a + 1, q] + square[a, q] * square[a + 1, p]


@kernel
def _trellis(size: int, line: Floats, links: Ints, weights: Floats, slots: Ints) -> float:
    """Forward and backward sums. Returns the log weight over the sorted matching's, or -1 if too tangled.

    Bit t of a state at point a says that value a - _REACH + t is taken.
    """
    source, target, point, choice, state = links[0], links[1], links[2], links[3], links[4]
    weight, forward, backward = weights[0], weights[1], weights[2]
    state[0], forward[0] = (1 << _REACH) - 1, 1.0
    layer, nodes, edges, floor = 0, 1, 0, math.exp(-DECISIVE)
    for a in range(size):
        for far in (a - _REACH - 1, a + _REACH + 1):
            if 0 <= far < size and _cost(line, a, line[1, far], line[2, far]) < 2.0:
                return -1.0
        end, heaviest = nodes, 0.0
        for node in range(layer, end):
            heaviest = max(heaviest, forward[node])
        for b in range(max(a - _REACH, 0), min(a + _REACH + 1, size)):
            cost = _cost(line, a, line[1, b], line[2, b])
            if cost > DECISIVE:
                continue
            step, bit = math.exp(-cost), 1 << (b - a + _REACH)
            for node in range(layer, end):
                taken = state[node] | bit
                if taken == state[node] or not taken & 1:
                    continue
                # The first node of a layer is on the sorted matching, which must survive.
                if forward[node] * step < floor * heaviest and not (a == b and state[node] == state[0]):
                    continue
                if edges >= _EDGES_PER_POINT * size:
                    return -1.0
                after = slots[taken >> 1]
                if not (end <= after < nodes and state[after] == taken >> 1):
                    after = slots[taken >> 1] = nodes
                    state[after], forward[after] = taken >> 1, 0.0
                    nodes += 1
                forward[after] += forward[node] * step
                source[edges], target[edges], point[edges], choice[edges] = node, after, a, b
                weight[edges] = step
                edges += 1
        layer = end
        if forward[layer] > 1e250:
            return -1.0
    for node in range(layer):
        backward[node] = 0.0
    backward[layer] = 1 / forward[layer]
    for edge in range(edges - 1, -1, -1):
        flow = weight[edge] * backward[target[edge]]
        backward[source[edge]] += flow
        _credit(line, point[edge], line[1, choice[edge]], flow * forward[source[edge]])
    return max(math.log(forward[layer]), 0.0)


@kernel
def _sinkhorn(size: int, line: Floats, width: float) -> float:
    """Marginals by alternate scaling of a banded matrix, and Bethe's estimate of the log weight.

    Values within `width` of each other share a column, which bounds the band however dense they are.
    """
    columns, home, bins = np.zeros((5, size)), np.empty(size, np.int64), 0
    value, potential, count, scale, load = columns[0], columns[1], columns[2], columns[3], columns[4]
    edge, width = -math.inf, min(width, (line[1, size - 1] - line[1, 0]) / 32)
    for b in range(size):
        if line[1, b] > edge:
            edge, bins = line[1, b] + width, bins + 1
        home[b] = at = bins - 1
        count[at] += 1
        value[at] += (line[1, b] - value[at]) / count[at]
        potential[at] += (line[2, b] - potential[at]) / count[at]
        scale[at] = 1.0
    low, start = np.empty(size, np.int64), np.zeros(size + 1, np.int64)
    for a in range(size):
        below = above = home[a]
        while below > 0 and _cost(line, a, value[below - 1], potential[below - 1]) < DECISIVE:
            below -= 1
        while above + 1 < bins and _cost(line, a, value[above + 1], potential[above + 1]) < DECISIVE:
            above += 1
        low[a], start[a + 1] = below - start[a], start[a] + above + 1 - below
    band, row = np.empty(start[size]), np.empty(size)
    for a in range(size):
        for at in range(start[a], start[a + 1]):
            band[at] = count[low[a] + at] * math.exp(
                -_cost(line, a, value[low[a] + at], potential[low[a] + at])
            )
    for sweep in range(_SINKHORN_SWEEPS):
        for b in range(bins if sweep else 0):
            scale[b], load[b] = count[b] / load[b], 0.0
        for a in range(size):
            total = 0.0
            for at in range(start[a], start[a + 1]):
                total += band[at] * scale[low[a] + at]
            row[a] = 1 / total
            for at in range(start[a], start[a + 1]):
                load[low[a] + at] += band[at] * row[a]
    gain = 0.0
    for a in range(size):
        gain -= math.log(row[a] * scale[home[a]])
        for at in range(start[a], start[a + 1]):
            b = low[a] + at
            probability = band[at] * row[a] * scale[b]
            _credit(line, a, value[b], probability)
            gain += (count[b] - probability) * math.log(max(1 - probability / count[b], 1e-300))
    return max(gain, 0.0)
