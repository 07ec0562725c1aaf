"""The density of a view's values: a smooth law where they are few, and their own local count where many."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.grid import Grid
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

STUDENT = 12.0
"""Degrees of freedom of the smooth densities of points and values: near Gaussian, but outliers survive."""
_GROSS = 1e-3
"""The share of values that follow Cauchy's law instead. Far out, strays are likelier than points."""
_SMOOTH = 20.0
"""The number of values in a view at which their local density counts as much as the smooth one."""
_WINDOW = (8, 2)
"""Bins on either side that a local density is taken from, in one dimension and in two."""
_PEAK = math.exp(math.lgamma((STUDENT + 1) / 2) - math.lgamma(STUDENT / 2)) / math.sqrt(STUDENT * math.pi)


class SmoothLaw(NamedTuple):
    """Student's law along each axis of each cell, or an even one over the period."""

    middle: Floats
    variance: Floats
    period: Floats
    counts: Ints


def log_densities(grid: Grid, start: Ints, law: SmoothLaw, values: int) -> tuple[Floats, Floats]:
    """At each value, the log of the probability density, and its excess over the smooth law's."""
    smooth, ratio = np.empty((2, values))
    _densities(grid, start, law, smooth, ratio)
    excess = np.log(ratio)
    return np.log(smooth) + excess, excess


@bare_kernel
def _densities(grid: Grid, start: Ints, law: SmoothLaw, smooth: Floats, ratio: Floats) -> None:
    r = grid.spots.shape[1]
    reach = _WINDOW[0] if r == 1 else _WINDOW[1]
    for cell in range(len(start) - 1):
        first, columns, rows = grid.layout[cell, 0], grid.layout[cell, 1], grid.layout[cell, 2]
        # The values' own range falls short of the one that they were drawn from.
        short = (start[cell + 1] - start[cell] - 1) / (start[cell + 1] - start[cell] + 1)
        per_bin = grid.frame[cell, 0, 1] * short * (grid.frame[cell, 1, 1] * short if r > 1 else 1.0)
        for row in range(rows):
            top, bottom = max(row - reach, 0), min(row + reach + 1, rows)
            for column in range(columns):
                left, right, near = max(column - reach, 0), min(column + reach + 1, columns), -1
                for base in range(first + top * columns, first + bottom * columns, columns):
                    near += grid.bins[base + right] - grid.bins[base + left]
                local, at = near * per_bin / ((right - left) * (bottom - top)), first + row * columns + column
                for s in range(grid.bins[at], grid.bins[at + 1]):
                    planar, smooth[grid.named[s]] = _smooth(grid, law, cell, s)
                    ratio[grid.named[s]] = (_SMOOTH + local / planar) / (_SMOOTH + law.counts[cell] - 1)


@bare_step
def _smooth(grid: Grid, law: SmoothLaw, cell: int, s: int) -> tuple[float, float]:
    """The smooth density in the first two coordinates, and in all."""
    planar = density = 1.0
    for c in range(grid.spots.shape[1]):
        period = law.period[cell % len(law.period), c]
        if period:
            density /= period
        else:
            square = min((grid.spots[s, c] - law.middle[cell, c]) ** 2 / law.variance[cell, c], 1e30)
            usual = 1 / (1 + square / STUDENT)
            usual = _PEAK * usual ** int(STUDENT / 2) * math.sqrt(usual)
            density *= (usual + _GROSS / (math.pi * (1 + square))) / math.sqrt(law.variance[cell, c])
        planar = density if c < 2 else planar
    return planar, min(max(density, 1e-300), 1e300)
