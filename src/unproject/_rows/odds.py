"""The odds that a fit is real against the odds that values with no points behind them fit as well.

For clean data this is minus the log of the expected number of chance fits. Under noise the same Bayes factor
sums over labellings, so one formula serves both.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.permutations import posterior

DECISIVE = 14.0
"""Log odds of about a million to one. Nothing depends on how far they are passed."""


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

    @property
    def predicted(self) -> Floats:
        return self.values - self.residual


def log_odds(
    frame: Frame, rows: Ints, fit: Labelled, groups: Ints, noise: Floats, price: float = 0.0
) -> Floats:
    """The log odds, from the given rows, for each group of points. `noise` has one level a group."""
    (count, size), n, d = groups.shape, len(rows), frame.fit.rank
    values, residual = (
        _centred(array[rows][:, groups].transpose(1, 0, 2)) / noise[:, None, None]
        for array in (fit.values, fit.residual)
    )
    # A row counts by the share of its differences that were measured.
    shares = np.ones((count, n))
    if fit.seen is not None:
        shares = np.maximum(fit.seen[rows][:, groups].sum(axis=2).T - 1, 0) / (size - 1)
    predicted = values - residual
    signal = (predicted**2).sum(axis=(1, 2)) / (d * (size - 1))
    describing = d * (size - 1) / 2 * (np.log1p(signal) + 1)
    describing += (shares.sum(axis=1) - 1) * math.lgamma(size + 1)
    chance = _chance_fit((values**2).sum(axis=2), size - 1, frame.fit.squared_lengths[rows], shares)
    rest = (n - d) * (size - 1) * fit.sharpening - describing - chance - price
    # The given labelling alone is a lower bound, and often enough.
    likelihood = -(residual**2).sum(axis=(1, 2)) / 2
    unsure = np.flatnonzero(likelihood + rest < DECISIVE + d * (size - 1))
    if len(unsure) and n == frame.n:
        rest[unsure] += _plainness(frame, predicted[unsure], signal[unsure])
    if len(unsure) and noise.min() > CLEAN * frame.rounding:
        ascending = np.sort(values[unsure], axis=2).reshape(-1, size)
        weights = posterior(predicted[unsure].reshape(-1, size), ascending, 1.0).log_weight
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


def _centred(array: Floats) -> Floats:
    return np.asarray(array - array.mean(axis=2, keepdims=True))


def _chance_fit(squares: Floats, dof: int, lengths: Floats, shares: Floats) -> Floats:
    """The log-likelihood of independent Gaussian values, under the best of three laws for a row's spread."""
    variance = squares / dof
    pooled = variance.mean(axis=1, keepdims=True)
    by_length = 1 + np.maximum(pooled - 1, 0) * lengths / lengths.mean()
    laws = ((pooled, 0.0), (by_length, 0.0), (variance, 1 + math.log(dof) / 2))
    fits = []
    for law, price in laws:
        law = np.maximum(law, 1.0)
        fits.append(-(shares * (dof / 2 * (np.log(law) + variance / law) + price)).sum(axis=1))
    return np.asarray(np.max(fits, axis=0))
