"""Lattice kernels: LLL, BKZ, and Babai's nearest plane.

`triangle` holds a basis in Gram-Schmidt coordinates, a vector a row, in float64. It only steers: every
step is repeated on `basis`, in int64. Those products may wrap on the way, and are still exact in the end
whenever the reduced vectors fit, since wrapping is arithmetic modulo 2**64. Row i of the triangle is row
`slots[i]` of the basis, so that swaps move no integers.

Indices are unsigned in the inner loops, because Numba's test for negative ones would keep those from
vectorising.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import inlined, kernel, summing_kernel

_LAZY = 300.0
"""How far a vector's squared length may grow before it is reduced against all earlier ones. Only the
neighbour matters for a swap, and the full reduction after every swap would double the time."""
_LOST = 4e18
"""A multiplier this large, or NaN, means that the triangle has lost all accuracy."""
_HALF = 0.51
"""With room for rounding, so that a tie is not reduced back and forth."""
_GAIN = 0.99
"""BKZ replaces a vector only by one whose squared length is below this share of its own."""


@inlined
def _subtract(triangle: Floats, basis: Ints, slots: Ints, row: int, other: int, times: float) -> None:
    a, b, whole = np.uint64(row), np.uint64(other), np.int64(times)
    for t in range(b + np.uint64(1)):
        triangle[a, t] -= times * triangle[b, t]
    target, source = np.uint64(slots[a]), np.uint64(slots[b])
    for t in range(np.uint64(basis.shape[1])):
        basis[target, t] -= whole * basis[source, t]


@inlined
def _swap(triangle: Floats, slots: Ints, row: int) -> None:
    """Exchange a vector with the one before it, and rotate back to triangular form."""
    a, b = np.uint64(row - 1), np.uint64(row)
    slots[a], slots[b] = slots[b], slots[a]
    for t in range(b + np.uint64(1)):
        triangle[a, t], triangle[b, t] = triangle[b, t], triangle[a, t]
    scale = 1 / math.sqrt(triangle[a, a] ** 2 + triangle[a, b] ** 2)
    cosine, sine = triangle[a, a] * scale, triangle[a, b] * scale
    for i in range(a, np.uint64(len(triangle))):
        x, y = triangle[i, a], triangle[i, b]
        triangle[i, a], triangle[i, b] = cosine * x + sine * y, sine * x - cosine * y
    triangle[a, b] = 0.0


@summing_kernel
def _size_reduce(triangle: Floats, basis: Ints, slots: Ints, row: int) -> None:
    for other in range(row - 1, -1, -1):
        if abs(triangle[row, other]) > _HALF * abs(triangle[other, other]):
            times = np.rint(triangle[row, other] / triangle[other, other])
            _subtract(triangle, basis, slots, row, other, times)


@summing_kernel
def lll(triangle: Floats, basis: Ints, slots: Ints, start: int, stop: int, delta: float, most: int) -> int:
    """LLL on the vectors before `stop`, of which those before `start` are reduced already.

    Returns the number of swaps, and gives up after `most`.
    """
    growth = np.empty(stop)
    for row in range(stop):
        growth[row] = 1.0 if row < start else 2 * _LAZY
    row, swaps = max(start, 1), 0
    while row < stop and swaps < most:
        times = np.rint(triangle[row, row - 1] / triangle[row - 1, row - 1])
        if not abs(times) < _LOST:
            return most
        if times != 0:
            _subtract(triangle, basis, slots, row, row - 1, times)
            growth[row] += times * times * growth[row - 1]
        if growth[row] > _LAZY:
            _size_reduce(triangle, basis, slots, row)
            growth[row] = 1.0
        if triangle[row, row - 1] ** 2 + triangle[row, row] ** 2 < delta * triangle[row - 1, row - 1] ** 2:
            _swap(triangle, slots, row)
            growth[row], growth[row - 1] = growth[row - 1], growth[row]
            row, swaps = max(row - 1, 1), swaps + 1
        else:
            row += 1
    for row in range(1, stop):
        if growth[row] > 1:
            _size_reduce(triangle, basis, slots, row)
    return swaps


@kernel
def bkz(
    triangle: Floats, basis: Ints, slots: Ints, first: int, last: int, size: int, most: int
) -> tuple[int, int]:
    """Part of a BKZ tour: make each vector from `first` to `last` - 1 the shortest of the next `size`.

    Returns the work done, in enumeration nodes, and where it stopped once that passed `most`.
    """
    work, shortest, reduced = 0, np.empty(size), max(first - 1, 0)
    for place in range(first, last):
        if work > most:
            return work, place
        end = min(place + size, len(triangle))
        work += 12 * lll(triangle, basis, slots, reduced, end, _GAIN, most)
        nodes, found = _enumerate(triangle, place, end - place, shortest, most)
        work, reduced = work + nodes + 4 * size * size, place if found else end
        for row in range(end - 1, place, -1) if found else range(0, 0, -1):
            # Euclid's algorithm folds the coefficient of each vector into the one before it.
            at = row - place
            while shortest[at] != 0:
                times = np.rint(shortest[at - 1] / shortest[at])
                _subtract(triangle, basis, slots, row, row - 1, -times)
                _swap(triangle, slots, row)
                shortest[at - 1], shortest[at] = shortest[at], shortest[at - 1] - times * shortest[at]
    return work, last


@summing_kernel
def _enumerate(triangle: Floats, place: int, size: int, shortest: Floats, most: int) -> tuple[int, bool]:
    """Schnorr-Euchner search, with linear pruning, for a vector shorter than the block's first."""
    ratios, sums = np.empty((size, size)), np.zeros((size, size + 1))
    squares, bounds, partial, choice, centre, stride = np.zeros((6, size + 1))
    stale = np.empty(size + 1, np.int64)
    for j in range(size):
        squares[j], stale[j + 1] = triangle[place + j, place + j] ** 2, j
        bounds[j] = min(1.0, (size - j + 1 + 0.12 * size) / size) if size > 12 else 1.0
        for i in range(j + 1, size):
            ratios[j, i] = triangle[place + i, place + j] / triangle[place + j, place + j]
    radius, found, level, choice[0] = _GAIN * squares[0], False, 0, 1.0
    for nodes in range(most):
        length = partial[level + 1] + (choice[level] - centre[level]) ** 2 * squares[level]
        if length < radius * bounds[level]:
            if level:
                # Only the partial sums below the highest coefficient that changed need redoing.
                partial[level] = length
                for i in range(stale[level], level - 1, -1):
                    sums[level - 1, i] = sums[level - 1, i + 1] - choice[i] * ratios[level - 1, i]
                stale[level - 1] = max(stale[level - 1] if level > 1 else 0, stale[level])
                stale[level] = level
                level -= 1
                centre[level] = sums[level, level + 1]
                choice[level] = np.rint(centre[level])
                stride[level] = 1.0 if centre[level] >= choice[level] else -1.0
                continue
            radius, found = length, True
            for j in range(size):
                shortest[j] = choice[j]
        level += 1
        if level == size:
            return nodes, found
        stale[level] = max(stale[level], level)
        if partial[level + 1] == 0:
            choice[level] += 1  # A vector and its negative are one.
        else:
            choice[level] += stride[level]
            stride[level] = -stride[level] - math.copysign(1.0, stride[level])
    return most, found


@summing_kernel
def nearest_plane(triangle: Floats, targets: Floats) -> Ints:
    """Babai's method: move each target, in place, to near the origin. Returns the multiples subtracted."""
    times = np.empty(targets.shape, np.int64)
    for i in range(np.uint64(len(targets))):
        for level in range(len(triangle) - 1, -1, -1):
            j = np.uint64(level)
            times[i, j] = multiple = np.rint(targets[i, j] / triangle[j, j])
            for t in range(j + np.uint64(1)):
                targets[i, t] -= multiple * triangle[j, t]
    return times
