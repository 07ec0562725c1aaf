"""What exact arithmetic adds to a fit that is already as good as float64 can show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints, Objects
from unproject._numerics.chance import f_quantile
from unproject._numerics.exact import exact_directions, from_flint, refine, to_flint
from unproject._rows.frame import Frame


@dataclass(frozen=True)
class Sharpened:
    points: Objects
    """Shape (k, d), fractions."""
    residual: Floats
    """Shape (n, k), weighted, in units of 2**exponent."""
    exponent: int
    log_noise: float
    """The log of the noise level, or of the level where refinement stopped if the data is exact."""


def sharpen(frame: Frame, places: Ints, bits: float, deadline: Deadline) -> Sharpened:
    """Refit to about `bits` bits. `places` (n, k) says which sorted value each point takes."""
    design, scaling = frame.problem.design, frame.scaling
    matrix, below = design.derived(exact_directions)
    values, values_below = frame.numbers.scaled
    common = math.lcm(below, values_below)
    targets = np.take_along_axis(values, places, axis=1) * (common // values_below)

    def solve(misfit: Floats) -> Floats:
        return frame.fit.solve(misfit * scaling.weights[:, None]) * scaling.units[:, None]

    fit = refine(
        matrix if common == below else matrix * (common // below),
        to_flint(targets),
        common,
        solve,
        bits,
        deadline,
    )
    residual = fit.misfit * scaling.weights[:, None]
    level = math.sqrt(float(np.vdot(residual, residual)) / (max(frame.fit.spare, 1) * frame.k))
    log_noise = math.log(frame.magnitude) - bits * math.log(2)
    if level and math.log(level) + fit.misfit_exponent * math.log(2) > log_noise + 10:
        log_noise = math.log(level) + fit.misfit_exponent * math.log(2)
    else:
        residual = np.zeros_like(residual)
    # Keep a few bits more than the noise leaves, in the coordinate with the finest unit.
    finest = math.log2(scaling.units.min() / math.sqrt(frame.n)) + log_noise / math.log(2)
    # Exact data keeps fewer, which rounds away the refinement's own error.
    kept = min(max((4 if residual.any() else -32) - math.floor(finest), 0), fit.shift)
    dropped = fit.shift - kept
    rounded = (from_flint(fit.numerators).T + ((1 << dropped) >> 1)) >> dropped
    points = np.array([Fraction(entry, 1 << kept) for entry in rounded.ravel().tolist()], dtype=object)
    return Sharpened(points.reshape(rounded.shape), residual, fit.misfit_exponent, log_noise)


def disagrees(frame: Frame, sharpened: Sharpened) -> bool:
    """Whether, past float64's digits, the residuals are far above what the row means show."""
    if not frame.noise_dof or frame.k == 1:
        return False
    means = sharpened.residual.mean(axis=1, keepdims=True)
    within = float(((sharpened.residual - means) ** 2).sum()) / (frame.k - 1)
    # Sums of rounded values are often exact by luck, so the means get the benefit of one rounding step.
    written = frame.problem.numbers.written_bits + sharpened.exponent - math.log2(frame.magnitude)
    between = max(frame.k * float((means**2).sum()), frame.noise_dof * 4.0 ** -max(min(written, 400), -400))
    return within > between * f_quantile(frame.noise_dof * (frame.k - 1), frame.noise_dof, 1e-6)
