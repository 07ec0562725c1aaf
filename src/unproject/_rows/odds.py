"""The odds that a fit is real against the odds that values with no points behind them fit as well.

For clean data this is minus the log of the expected number of chance fits. Under noise the same Bayes factor
sums over labellings, so one formula serves both.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.chance import DECISIVE
from unproject._numerics.jit import inlined, kernel
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.permutations import posterior


@dataclass(frozen=True)
class Labelled:
    """A fit with each value given to one point. All arrays have shape (n, k)."""

    values: Floats
    residual: Floats
    """Kept apart from the values, as it may be near their last digit."""
    seen: Bools | None = None
    """Which values were measured, if not all."""
    sharpening: float = 0.0
    """The log of the factor by which exact arithmetic shows the residual to be smaller still."""


def log_odds(
    frame: Frame, rows: Ints, fit: Labelled, groups: Ints, noise: Floats, price: float = 0.0
) -> Floats:
    """The log odds, from the given rows, for each group of points. `noise` has one level a group."""
    (count, size), n, d = groups.shape, len(rows), frame.fit.rank
    # A row counts by the share of its differences that were measured.
    shares = np.ones((count, n))
    if fit.seen is not None:
        shares[:] = np.maximum(fit.seen[rows][:, groups].sum(axis=2).T - 1, 0) / (size - 1)
    values, residual, lengths = fit.values[rows], fit.residual[rows], frame.fit.squared_lengths[rows]
    groups, lengths = np.ascontiguousarray(groups), lengths / lengths.mean()
    # The given labelling alone is a lower bound on the likelihood, and often enough.
    likelihood, signal, chance = _score(values, residual, groups, noise, lengths, shares)
    signal /= d * (size - 1)
    describing = d * (size - 1) / 2 * (np.log1p(signal) + 1)
    describing += (shares.sum(axis=1) - 1) * math.lgamma(size + 1)
    rest = (n - d) * (size - 1) * fit.sharpening - describing - chance - price
    if len(unsure := np.flatnonzero(likelihood + rest < DECISIVE + d * (size - 1))):
        own = np.array([values, values - residual])[:, :, groups[unsure]].swapaxes(1, 2)
        values, predicted = (own - own.mean(axis=3, keepdims=True)) / noise[unsure, None, None]
        if n == frame.n:
            rest[unsure] += _plainness(frame, predicted, signal[unsure])
        if noise.min() > CLEAN * frame.rounding:
            weights = posterior(
                predicted.reshape(-1, size), np.sort(values).reshape(-1, size), 1.0
            ).log_weight
            likelihood[unsure] = (weights.reshape(-1, n) * (shares[unsure] > 0)).sum(axis=1)
    return np.asarray(likelihood + rest)


def _plainness(frame: Frame, predicted: Floats, signal: Floats) -> Floats:
    """What is saved by describing the points as of one size in all coordinates, not all projections.

    Chance fits lean on the directions that the rows see weakly, and so are larger than true points.
    """
    (_, _, size), d = predicted.shape, frame.fit.rank
    variance = (frame.fit.solve(predicted) ** 2).sum(axis=(1, 2)) / (d * (size - 1))
    saved = d * np.log1p(signal) - np.log1p(variance[:, None] * frame.fit.strengths).sum(axis=1)
    # Square Gaussian directions save one nat a dimension. More is the mark of rows that repeat each other.
    return np.asarray(np.clip(saved, 0, d) * (size - 1) / 2)


@kernel
def _score(
    values: Floats, residual: Floats, groups: Ints, noise: Floats, lengths: Floats, shares: Floats
) -> Floats:
    """Shape (3, groups), with each group's rows centred and in units of its noise.

    These are the log-likelihood of the given labels; the fit's sum of squares; and the log-likelihood of
    independent Gaussian values, whose spread is best taken as common, by the directions' lengths, or free.
    """
    (count, size), n = groups.shape, len(values)
    scores, variances = np.zeros((3, count)), np.zeros(n)
    for g in range(count):
        pooled = common = by_length = free = 0.0
        for i in range(n):
            centre = shift = variances[i] = 0.0
            for j in groups[g]:
                centre, shift = centre + values[i, j] / size, shift + residual[i, j] / size
            for j in groups[g]:
                value, misfit = (values[i, j] - centre) / noise[g], (residual[i, j] - shift) / noise[g]
                variances[i] += value**2 / (size - 1)
                scores[0, g] -= misfit**2 / 2
                scores[1, g] += (value - misfit) ** 2
            pooled += variances[i] / n
        for i in range(n):
            common += shares[g, i] * _cost(variances[i], pooled)
            by_length += shares[g, i] * _cost(variances[i], 1 + (pooled - 1) * lengths[i])
            free += shares[g, i] * (_cost(variances[i], variances[i]) + (2 + math.log(size - 1)) / (size - 1))
        scores[2, g] = -min(common, by_length, free) * (size - 1) / 2
    return scores


@inlined
def _cost(variance: float, law: float) -> float:
    """Twice the negative log density of a value, less a constant. No law is narrower than the noise."""
    return math.log(max(law, 1.0)) + variance / max(law, 1.0)
