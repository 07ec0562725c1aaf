"""Tests of a fit's residual against what else is known about the noise."""

from __future__ import annotations

import math

import numpy as np
import scipy.special

from unproject._model.types import Bools, Floats
from unproject._numerics.chance import f_quantile
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.polish import Polished
from unproject._rows.precision import Sharpened

_HARMLESS = 1e-4
"""A misfit below this share of the points' spacing is rounding, which need not be equal or Gaussian."""


def means_misfit(frame: Frame) -> str | None:
    """Why no points at all can give these values, if the row means already show it."""
    stated = frame.problem.design.stated_noise
    if stated is None or not frame.noise_dof:
        return None
    # A noise of zero means clean data, which may still have been rounded.
    allowed = frame.most_noise if frame.stated_noise else _HARMLESS * frame.magnitude
    if frame.mean_noise <= max(allowed * (1 + 3 / math.sqrt(frame.noise_dof)), CLEAN * frame.rounding):
        return None
    return (
        f"No points give these values at the stated noise: the row means alone show noise of "
        f"{frame.mean_noise:.2g}. Check the noise, and that the rows of the two inputs correspond."
    )


def too_large(frame: Frame, level: float) -> str | None:
    """Why a residual of this level cannot be the true points'."""
    stated_clean = frame.problem.design.stated_noise is not None and frame.stated_noise is None
    if stated_clean and level > _HARMLESS * frame.magnitude:
        return f"The best fit leaves a residual of {level:.2g} in data stated to be clean."
    if level <= max(frame.most_noise, CLEAN * frame.rounding):
        return None
    source = "the row means show" if frame.stated_noise is None else "the stated noise is"
    return f"The best fit leaves a residual of {level:.2g}, where {source} {frame.noise:.2g}."


def disagreement(frame: Frame, polished: Polished) -> str | None:
    """Why a polished fit is not a fit, if it is not."""
    dof = frame.fit.spare * (frame.k - 1)
    if not dof:
        return None
    level = math.sqrt(float(polished.squares.sum()) / dof)
    if reason := too_large(frame, level):
        return reason
    visible = (
        frame.stated_noise is None and frame.mean_noise > _HARMLESS * frame.spread > CLEAN * frame.rounding
    )
    if visible and frame.mean_noise > 1.25 * level * math.sqrt(f_quantile(frame.noise_dof, dof)):
        return "The row means fit far worse than the values within rows, so they are not of points."
    return None


def outlying_row(frame: Frame, polished: Polished) -> str | None:
    """A stray value inflates both estimates of the noise alike, so it has to be found by its row."""
    rows = np.flatnonzero(frame.fit.leverage < 0.999)
    if frame.fit.spare < 4 or not len(rows) or polished.noise <= CLEAN * frame.rounding:
        return None
    squares = polished.row_squares(frame)[rows]
    dof = frame.k - (frame.noise_dof == 0)
    typical = max(float(np.median(squares)) / scipy.special.chdtri(dof, 0.5), (frame.stated_noise or 0) ** 2)
    limit = 1.5 * typical * dof * f_quantile(dof, frame.fit.spare * dof / 3, 1e-5 / len(rows))
    if squares.max() <= max(limit, (_HARMLESS * frame.spread) ** 2, (CLEAN**2 * frame.rounding) ** 2):
        return None
    return (
        f"Row {rows[squares.argmax()]} fits far worse than the others: it holds a stray value, "
        "or the noise differs by row and should be stated."
    )


def exact_disagreement(frame: Frame, sharpened: Sharpened) -> str | None:
    """The comparison with the row means again, past float64's digits."""
    if not frame.noise_dof or frame.k == 1:
        return None
    means = sharpened.residual.mean(axis=1, keepdims=True)
    within = float(((sharpened.residual - means) ** 2).sum()) / (frame.k - 1)
    # Sums of rounded values are often exact by luck, so the means get the benefit of one rounding step.
    written = frame.numbers.written_bits + sharpened.exponent - math.log2(frame.magnitude)
    between = max(frame.k * float((means**2).sum()), frame.noise_dof * 4.0 ** -max(min(written, 400), -400))
    if within <= between * f_quantile(frame.noise_dof * (frame.k - 1), frame.noise_dof, 1e-6):
        return None
    return "The best fit holds to float64's digits, but not to all the digits given."


def misfitting_points(frame: Frame, polished: Polished, spacing: Floats) -> Bools:
    """Points that fit clearly worse than the rest, as two crossed points do."""
    dof = frame.fit.spare
    if dof < 8:
        return np.zeros(frame.k, dtype=bool)
    typical = np.sort(polished.squares)[(frame.k - 1) // 2]
    limit = 1.2 * typical * f_quantile(dof, dof, 1e-5 / frame.k)
    visible = polished.squares > dof * np.maximum(_HARMLESS * spacing, CLEAN * frame.rounding) ** 2
    return (polished.squares > limit) & visible & (polished.squares > dof * (frame.stated_noise or 0) ** 2)
