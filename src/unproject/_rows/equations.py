"""The linear equations that the values of any one point satisfy, in exact integers."""

from __future__ import annotations

import math

import numpy as np
import scipy.linalg

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints, Objects
from unproject._numerics.exact import exact_directions, from_flint, leading_floats, refine, whole
from unproject._numerics.least_squares import LeastSquares, independent_rows
from unproject._rows.frame import Frame

_GUARD_BITS = 30
_EXACT_BITS = 12
"""Row sums this many bits cleaner than the values are written show that the values are exact."""


def setup_seconds(d: int, n: int, bits: float) -> float:
    """The time to build the equations among n rows, to this many bits."""
    return 3e-6 * n * (n - d + d / 4) + 5e-13 * n * d * (n - d) * bits * (bits + 1000)


class Equations:
    """`spare` orthonormal equations among d + `spare` rows, accurate to `bits` bits."""

    def __init__(self, frame: Frame, spare: int, bits: float, deadline: Deadline) -> None:
        self.frame, self.bits = frame, int(min(frame.shape.bits, bits))
        # Rows whose values lie far apart give equations the most to go on.
        gaps = np.diff(frame.values[frame.distinct], axis=1).min(axis=1)
        gaps[independent_rows(frame.fit.basis[frame.distinct])] = np.inf
        self.rows: Ints = np.sort(frame.distinct[np.argsort(-gaps, kind="stable")[: frame.fit.rank + spare]])
        self.fit = frame.fit if len(self.rows) == frame.n else LeastSquares(frame.directions[self.rows])
        null, exponent = self._null_space(deadline)
        values, below = frame.numbers.map(lambda array: array[self.rows]).scaled
        self.terms: Objects = values[:, :, None] * null[:, None]
        """Shape (rows, k, spare): each sorted value's part in each equation."""
        self.log_unit: float = exponent + math.log2(below)
        """The log2 of what a weighted value of 1 comes to in the terms."""

    def _null_space(self, deadline: Deadline) -> tuple[Objects, int]:
        """The left null space of the directions, as integers, and the power of two that they stand over."""
        frame, design = self.frame, self.frame.problem.design
        weights = frame.scaling.weights[self.rows, None]
        exponent = 60 - math.frexp(float(weights.min()))[1]
        start = whole(scipy.linalg.qr(self.fit.basis)[0][:, self.fit.rank :] * weights, exponent)
        # With every row in use, the verdict shares the slow conversion to FLINT's integers.
        design = design if len(self.rows) == frame.n else design.select(self.rows)
        matrix, below = design.derived(exact_directions)
        matrix = matrix.transpose()

        def solve(misfit: Floats) -> Floats:
            return self.fit.basis @ (self.fit.inverse.T @ (misfit * frame.scaling.units[:, None])) * weights

        # The start is already good to about 45 bits.
        correction = refine(matrix, matrix * start, below, solve, self.bits + _GUARD_BITS - 45, deadline)
        null = start * (1 << correction.shift) - correction.numerators
        return from_flint(null), exponent + correction.shift

    def noise_levels(self) -> list[float]:
        """The log2 of the noise in the terms: one level or, if the values may be exact, a second below it."""
        frame = self.frame
        finest = self.log_unit + math.log2(frame.spread) - self.bits - _GUARD_BITS / 3
        if math.isfinite(frame.shape.bits):
            # For clean data `noise` is a whole unit in the last place, about three times the true rounding.
            rounded = self.log_unit + math.log2(frame.noise / (3 if frame.clean else 1))
        else:
            rounded = self.log_unit + math.log2(frame.magnitude) - frame.numbers.written_bits - 2
        if not frame.noise_dof:
            return [max(rounded, finest), *([finest] if rounded > finest + _EXACT_BITS else [])]
        # The sum of all the points satisfies the equations whatever the labels, so it leaves only noise.
        sums, exponent = leading_floats(self.terms.sum(axis=(0, 1)).tolist(), self.terms.shape[2:])
        shown = exponent + math.log2(float(np.mean(sums**2)) / frame.k + 1e-300) / 2
        if not sums.any() or shown < rounded - _EXACT_BITS:
            return [finest]
        return [max(shown if len(sums) > 3 or math.isinf(frame.shape.bits) else rounded, rounded, finest)]
