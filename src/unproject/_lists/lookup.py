"""Nearest values within a view. Each view's values are sorted by their first coordinate."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import inlined, kernel


@inlined
def _first_above(values: Floats, low: int, high: int, key: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle, 0] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def nearest(
    values: Floats,
    start: Ints,
    cells: Ints,
    targets: Floats,
    limits: Floats,
    rank: int,
    usable: Bools,
    skip: Ints,
) -> tuple[Ints, Floats]:
    """For each target, the usable value of its cell that is `rank`-th nearest, and the distance to it.

    The value in `skip` is passed over. If there are too few within the limit, this gives -1 and the limit.
    """
    found, distance = np.empty(len(cells), np.intp), np.empty(len(cells))
    best, names = np.empty(rank), np.empty(rank, np.intp)
    for q in range(len(cells)):
        low, high = start[cells[q]], start[cells[q] + 1]
        for j in range(rank):
            best[j], names[j] = limits[q] ** 2, -1
        right = _first_above(values, low, high, targets[q, 0])
        left = right - 1
        while left >= low or right < high:
            if left < low or (
                right < high and values[right, 0] - targets[q, 0] < targets[q, 0] - values[left, 0]
            ):
                v, right = right, right + 1
            else:
                v, left = left, left - 1
            square = (values[v, 0] - targets[q, 0]) ** 2
            if square >= best[rank - 1]:
                break
            for a in range(1, values.shape[1]):
                square += (values[v, a] - targets[q, a]) ** 2
            if square < best[rank - 1] and usable[v] and v != skip[q]:
                j = rank - 1
                while j and best[j - 1] > square:
                    best[j], names[j] = best[j - 1], names[j - 1]
                    j -= 1
                best[j], names[j] = square, v
        found[q], distance[q] = names[rank - 1], math.sqrt(best[rank - 1])
    return found, distance


@kernel
def within(
    values: Floats, start: Ints, cells: Ints, targets: Floats, limits: Floats, most: int
) -> tuple[Ints, Ints, Floats]:
    """The values within the limit of each target, as runs: their offsets, the values, the squared distances.

    Of more than `most` values, a target keeps the nearest.
    """
    offsets = np.empty(len(cells) + 1, np.intp)
    found, squares = np.empty(len(cells) * most, np.intp), np.empty(len(cells) * most)
    offsets[0] = count = 0
    for q in range(len(cells)):
        high = start[cells[q] + 1]
        v = _first_above(values, start[cells[q]], high, targets[q, 0] - limits[q])
        while v < high and values[v, 0] <= targets[q, 0] + limits[q]:
            square = 0.0
            for a in range(values.shape[1]):
                square += (values[v, a] - targets[q, a]) ** 2
            if square <= limits[q] ** 2:
                if count - offsets[q] < most:
                    found[count], squares[count] = v, square
                    count += 1
                else:
                    worst = offsets[q]
                    for j in range(worst, count):
                        worst = j if squares[j] > squares[worst] else worst
                    if square < squares[worst]:
                        found[worst], squares[worst] = v, square
            v += 1
        offsets[q + 1] = count
    return offsets, found, squares
