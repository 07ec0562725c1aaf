"""Recognises data on a grid, where an exact fit can be luck.

With directions and values that are whole multiples of some steps, a wrong labelling can only miss its
equations by whole steps, so a residual of zero is no miracle.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Floats, Objects
from unproject._numerics.exact import to_flint
from unproject._numerics.least_squares import EPSILON
from unproject._rows.frame import CLEAN, Frame

_MOST_STEPS = 10**6
"""In the largest of some floats. With more, float64 could not tell a grid from chance."""
_LARGEST_HERMITE_FORM = 200


def grid_noise(frame: Frame) -> float:
    """The noise at which a chance fit is as likely as an exact one is here; zero if there is no grid.

    It is the values' step, made finer by the determinant of the directions' integer relations.
    """
    # A few rows are enough to dismiss most data.
    grid = (_rounded_grid(frame, min(frame.n, 4)) and _rounded_grid(frame, frame.n)) or _exact_grid(frame)
    if grid is None or not frame.fit.spare:
        return 0.0
    matrix, step = grid
    log_determinant = 0.0
    if frame.fit.rank == frame.d <= _LARGEST_HERMITE_FORM and frame.n <= 4 * frame.d:
        hermite = to_flint(matrix).hnf()
        index = sum(math.log(int(hermite[j, j]) or 1) for j in range(frame.d))
        log_determinant = float(np.log(np.linalg.svd(matrix.astype(float), compute_uv=False)).sum()) - index
    return step * math.exp(-max(log_determinant, 0) / frame.fit.spare) / math.sqrt(2 * math.pi * math.e)


def _exact_grid(frame: Frame) -> tuple[Objects, float] | None:
    """Short directions with exact values, however long those are."""
    directions = frame.problem.design.numbers
    if directions.written_bits > 40 or 48 <= frame.problem.numbers.written_bits <= 53:
        return None
    values, below = frame.numbers.scaled
    step = math.gcd(*np.diff(values, axis=1).ravel().tolist()) / below
    return directions.scaled[0][:, 0], step * float(np.median(frame.scaling.weights))


def _rounded_grid(frame: Frame, n: int) -> tuple[Objects, float] | None:
    """Grids that float64 holds only nearly, such as tenths, or rows of signs scaled to unit length."""
    rows, units = frame.problem.design.directions[:n, 0], np.ones(n)
    for i in range(n):
        if not (unit := _common_step(rows[i], 4 * EPSILON * float(np.abs(rows[i]).max()))):
            return None
        units[i] = unit
    scales = units * frame.scaling.weights[:n]
    gaps = np.diff(frame.values[:n], axis=1) / scales[:, None]
    step = _common_step(gaps.ravel(), CLEAN * frame.rounding / scales.min())
    matrix = np.rint(rows / units[:, None]).astype(np.int64).astype(object)
    return (matrix, step * float(np.median(scales))) if step else None


def _common_step(numbers: Floats, error: float) -> float:
    """The largest step of which all the numbers are multiples to within `error`; zero if there is none."""
    largest, steps = float(np.abs(numbers).max(initial=0)), 1
    if largest <= error:
        return 1.0
    while True:
        multiples = numbers * (steps / largest)
        misses = np.abs(multiples - np.rint(multiples))
        if misses.max() <= 2 * error * steps / largest:
            return largest / steps
        finer = _denominator(float(multiples[misses.argmax()]), _MOST_STEPS // steps)
        if finer == 1:
            return 0.0
        steps *= finer


def _denominator(number: float, most: int) -> int:
    """Of the last convergent of a number's continued fraction that has no more than `most`."""
    rest, before, below = number % 1, 0, 1
    while rest * most > 1 and (after := int(1 / rest) * below + before) <= most:
        rest, before, below = 1 / rest % 1, below, after
    return below
