"""A grid over the first two coordinates of each cell's values, for finding those near a place."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

LOW, HIGH, MEAN, VARIANCE = range(4)
"""What `moments` holds for each cell and coordinate."""
_OUTLYING = 4.0
"""Values this many deviations out share the outermost bins, so that one gross value spoils no grid."""


class Grid(NamedTuple):
    spots: Floats
    """Shape (spots, r): the values by cell, row and column. A folded value has a spot in each period."""
    named: Ints
    """The value that each spot stands for."""
    bins: Ints
    """Where the spots of each bin begin."""
    layout: Ints
    """Shape (cells, 3): a cell's first bin, its columns and its rows."""
    frame: Floats
    """Shape (cells, 2, 2): along each axis, the grid's origin and its bins per unit of length."""
    moments: Floats
    """Shape (cells, 4, r)."""


def make_grid(places: Floats, names: Ints, start: Ints) -> Grid:
    """`start` says where each cell's places begin, and `names` which value each stands for."""
    cells, r = len(start) - 1, places.shape[1]
    grid = Grid(
        np.empty_like(places),
        np.empty(len(places), np.intp),
        np.zeros(len(places) + cells + 2, np.intp),
        np.empty((cells, 3), np.intp),
        np.zeros((cells, 2, 2)),
        np.zeros((cells, 4, r)),
    )
    _fill(grid, places, names, start, np.empty(len(places), np.intp))
    return grid


def within(
    grid: Grid, cells: Ints, targets: Floats, limits: Floats, most: int, usable: Bools
) -> tuple[Ints, Floats]:
    """Shape (targets, most): the nearest usable spots, or -1, and the squares of their distances.

    A target's entries ascend. Where there are too few within its limit, the rest hold the limit's square.
    """
    found, squares = np.empty((len(cells), most), np.intp), np.empty((len(cells), most))
    _within(grid, cells, targets, limits, usable, found, squares)
    return found, squares


def nearest_others(grid: Grid, start: Ints, limits: Floats, values: int) -> tuple[Ints, Floats]:
    """For each value, the nearest other within its cell's limit, or -1, and the distance or the limit."""
    other, distance = np.full(values, -1), np.full(values, np.inf)
    _nearest_others(grid, start, limits, other, distance)
    return other, np.sqrt(distance)


@bare_step
def bin_of(grid: Grid, cell: int, axis: int, place: float) -> int:
    index = (place - grid.frame[cell, axis, 0]) * grid.frame[cell, axis, 1]
    return int(min(index, grid.layout[cell, 1 + axis] - 1.0)) if index > 0 else 0


@bare_step
def _measure(places: Floats, first: int, last: int, c: int, moments: Floats) -> tuple[float, float]:
    """Write the moments of one coordinate. Returns the range of its values, less those far out."""
    low, high, mean, reach = math.inf, -math.inf, places[first, c], math.inf
    for step in range(4):
        count, total, squares = 0, 0.0, 0.0
        for s in range(first, last):
            low, high, offset = min(low, places[s, c]), max(high, places[s, c]), places[s, c] - mean
            if abs(offset) <= reach:
                count, total, squares = count + 1, total + offset, squares + offset * offset
        mean, variance = mean + total / count, max(squares / count - (total / count) ** 2, 0.0)
        reach = _OUTLYING * math.sqrt(variance) + 1e-12 * abs(mean)
        if not step:
            moments[LOW, c], moments[HIGH, c] = low, high
            moments[MEAN, c], moments[VARIANCE, c] = mean, variance
        if mean - reach <= low and high <= mean + reach:
            break
    return max(low, mean - reach), min(high, mean + reach)


@bare_kernel
def _fill(grid: Grid, places: Floats, names: Ints, start: Ints, home: Ints) -> None:
    r, used = places.shape[1], 0
    for cell in range(len(start) - 1):
        first, last, moments = start[cell], start[cell + 1], grid.moments[cell]
        side = max(last - first if r == 1 else int(math.sqrt((last - first) / 2)), 1)
        grid.layout[cell, 0], grid.layout[cell, 1], grid.layout[cell, 2] = used, side, 1 if r == 1 else side
        for c in range(r if last > first else 0):
            low, high = _measure(places, first, last, c, moments)
            if c < 2 and high > low:
                grid.frame[cell, c, 0], grid.frame[cell, c, 1] = low, side / (high - low)
        for s in range(first, last):
            row = bin_of(grid, cell, 1, places[s, 1]) if r > 1 else 0
            home[s] = used + row * side + bin_of(grid, cell, 0, places[s, 0])
            grid.bins[home[s] + 2] += 1
        used += side * grid.layout[cell, 2]
    for b in range(2, len(grid.bins)):
        grid.bins[b] += grid.bins[b - 1]
    for s in range(len(places)):
        at = grid.bins[home[s] + 1]
        grid.bins[home[s] + 1], grid.named[at] = at + 1, names[s]
        for c in range(r):
            grid.spots[at, c] = places[s, c]


@bare_kernel
def _within(
    grid: Grid, cells: Ints, targets: Floats, limits: Floats, usable: Bools, found: Ints, squares: Floats
) -> None:
    r, most = targets.shape[1], found.shape[1]
    for q in range(len(cells)):
        cell, x, y, limit = cells[q], targets[q, 0], targets[q, min(r - 1, 1)], limits[q]
        for j in range(most):
            found[q, j], squares[q, j] = -1, limit * limit
        left, right = bin_of(grid, cell, 0, x - limit), bin_of(grid, cell, 0, x + limit)
        for row in range(bin_of(grid, cell, 1, y - limit), bin_of(grid, cell, 1, y + limit) + 1):
            base = grid.layout[cell, 0] + row * grid.layout[cell, 1]
            for s in range(grid.bins[base + left], grid.bins[base + right + 1]):
                square = 0.0
                for c in range(r):
                    square += (grid.spots[s, c] - targets[q, c]) ** 2
                if square < squares[q, most - 1] and usable[grid.named[s]]:
                    j = most - 1
                    while j and squares[q, j - 1] > square:
                        found[q, j], squares[q, j] = found[q, j - 1], squares[q, j - 1]
                        j -= 1
                    found[q, j], squares[q, j] = s, square


@bare_kernel
def _nearest_others(grid: Grid, start: Ints, limits: Floats, other: Ints, squares: Floats) -> None:
    r = grid.spots.shape[1]
    for cell in range(len(start) - 1):
        limit = limits[cell]
        for s in range(start[cell], start[cell + 1]):
            squares[grid.named[s]] = min(squares[grid.named[s]], limit * limit)
        for s in range(start[cell], start[cell + 1]):
            x, y, v = grid.spots[s, 0], grid.spots[s, min(r - 1, 1)], grid.named[s]
            left, right = bin_of(grid, cell, 0, x - limit), bin_of(grid, cell, 0, x + limit)
            # Each pair is met once, from its earlier spot.
            for row in range(bin_of(grid, cell, 1, y), bin_of(grid, cell, 1, y + limit) + 1):
                base = grid.layout[cell, 0] + row * grid.layout[cell, 1]
                for later in range(max(grid.bins[base + left], s + 1), grid.bins[base + right + 1]):
                    square, w = 0.0, grid.named[later]
                    for c in range(r):
                        square += (grid.spots[later, c] - grid.spots[s, c]) ** 2
                    if square < squares[v] and v != w:
                        squares[v], other[v] = square, w
                    if square < squares[w] and v != w:
                        squares[w], other[w] = square, v
