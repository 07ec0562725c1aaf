"""The odds that a fit is real against the odds that values with no points behind them fit as well.

For clean data this is minus the log of the expected number of chance fits. Under noise the same Bayes factor
sums over labellings, so one formula serves both.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._numerics.chance import ODDS, labellings
from unproject._numerics.frame import Frame
from unproject._numerics.permutations import posterior
from unproject._types import Floats, Ints


def log_odds(
    frame: Frame, rows: Ints, values: Floats, predicted: Floats, noise: Floats, sharpening: float
) -> Floats:
    """The log odds, from the given rows, for each of several groups of points.

    `values` and `predicted` have shape (groups, n, size), and `noise` has shape (groups,). `sharpening` is
    the log of the factor by which exact arithmetic shows the residual to be below that noise.
    """
    groups, n, size, d = len(values), len(rows), values.shape[2], frame.fit.rank
    values, predicted = (_centred(array[:, rows]) / noise[:, None, None] for array in (values, predicted))
    values, predicted = np.sort(values, axis=2), np.sort(predicted, axis=2)
    fit = -((values - predicted) ** 2).sum(axis=(1, 2)) / 2
    signal = (predicted**2).sum(axis=(1, 2)) / (d * (size - 1))
    describing = d * (size - 1) / 2 * (np.log1p(signal) + 1) + labellings(n, size)
    chance = _chance_fit((values**2).sum(axis=2), size - 1, (frame.directions[rows] ** 2).sum(axis=1))
    rest = (n - d) * (size - 1) * sharpening - describing - chance
    # The sorted labelling alone is a lower bound, and often enough.
    if np.any(fit + rest < ODDS):
        weights = posterior(predicted.reshape(-1, size), values.reshape(-1, size), 1.0).log_weight
        fit = weights.reshape(groups, n).sum(axis=1)
    return np.asarray(fit + rest)


def _centred(array: Floats) -> Floats:
    return np.asarray(array - array.mean(axis=2, keepdims=True))


def _chance_fit(squares: Floats, dof: int, lengths: Floats) -> Floats:
    """The log-likelihood of independent Gaussian values, under the best of three laws for a row's spread."""
    variance = squares / dof
    pooled = variance.mean(axis=1, keepdims=True)
    by_length = 1 + np.maximum(pooled - 1, 0) * lengths / lengths.mean()
    laws = ((pooled, 0.0), (by_length, 0.0), (variance, 1 + math.log(dof) / 2))
    fits = []
    for law, price in laws:
        law = np.maximum(law, 1.0)
        fits.append(-(dof / 2 * (np.log(law) + variance / law) + price).sum(axis=1))
    return np.asarray(np.max(fits, axis=0))
