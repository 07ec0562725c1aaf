"""The law of the noise in the full model, and the labels that it gives to rows with misses and strays."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from unproject._model.likelihood import MISSTATED
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.least_squares import EPSILON
from unproject._rows.alignment import align
from unproject._rows.frame import CLEAN
from unproject._rows.permutations import posterior

HARMLESS = 1e-4
"""A misfit below this share of the spread is rounding, which need not be equal or Gaussian."""
PRICE = -math.log(MISSTATED)
"""Of each departure from the plain model, which is taken to be as rare as a misstated noise."""
TAILS = np.array([100.0, 10.0, 4.0, 2.0])
"""Student's degrees of freedom. The first is as good as Gaussian."""
_KNEES = np.array([np.inf, 1.0, 0.3, 0.1, 0.01])
"""The sizes of value, over the typical one, from which noise may grow in proportion."""
_SAMPLE = 1000
REFITS, SETTLED = 40, 0.05
"""A robust fit ends after so many steps, or one that moves it by so many standard errors in the mean."""


class Law(NamedTuple):
    """Student's noise, whose scale at a value y is `scale * hypot(1, y / knee)`."""

    scale: float
    tails: float = TAILS[0]
    knee: float = math.inf

    @property
    def departures(self) -> int:
        """From Gaussian noise of one level."""
        return int(self.tails < TAILS[0]) + math.isfinite(self.knee)

    def growth(self, values: Floats) -> Floats:
        return np.asarray(np.sqrt(1 + (values / self.knee) ** 2))

    def levelled(self, values: Floats) -> Floats:
        """The values on an axis where the noise is the same everywhere."""
        return values if math.isinf(self.knee) else np.asarray(self.knee * np.arcsinh(values / self.knee))

    def unlevelled(self, values: Floats) -> Floats:
        return values if math.isinf(self.knee) else np.asarray(self.knee * np.sinh(values / self.knee))

    def weights(self, scores: Floats) -> Floats:
        """What EM gives to residuals with these squared scores."""
        return (self.tails + 1) / (self.tails + scores)

    def slopes(self, scores: Floats) -> Floats:
        """How a residual's pull on the fit grows with it."""
        return self.weights(scores) * (self.tails - scores) / (self.tails + scores)


def log_density(scores: Floats, tails: Floats | float) -> Floats:
    """Of Student's law, at squared scores."""
    peak = gammaln((tails + 1) / 2) - gammaln(tails / 2) - np.log(math.pi * tails) / 2
    return np.asarray(peak - (tails + 1) / 2 * np.log1p(scores / tails))


def rounding(predicted: Floats) -> float:
    return max(EPSILON * math.sqrt(np.mean(predicted**2)), 1e-140)


def stray_range(predicted: Floats) -> float:
    """One over the density of strays, which fall as the values do."""
    variance = predicted.var(axis=1, ddof=1).mean() if predicted.shape[1] > 1 else np.mean(predicted**2)
    return max(math.sqrt(2 * math.pi * math.e * variance), CLEAN**2 * rounding(predicted))


def choose_law(squares: Floats, sizes: Floats) -> Law:
    """The law that squared residuals favour, at values of these sizes."""
    every, floor = -(-len(squares) // _SAMPLE) | 1, rounding(sizes)
    knees = _KNEES * floor / EPSILON
    growth = 1 + (sizes[::every] / knees[:, None, None]) ** 2
    scores, tails = (squares[::every] + floor**2) / growth, TAILS[:, None]
    variances = np.sort(scores, axis=2)[:, :, [scores.shape[2] * 2 // 3]]
    for _ in range(3):
        weights = 1 / (tails + scores / variances)
        variances = (weights * scores).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True)
    fits = log_density(scores / variances, tails).sum(axis=2) - np.log(growth).sum(axis=2) / 2
    fits -= scores.shape[2] * np.log(variances[:, :, 0]) / 2
    fits[1:] -= PRICE
    fits[:, 1:] -= PRICE
    knee, tail = np.unravel_index(fits.argmax(), fits.shape)
    return Law(math.sqrt(variances[knee, tail, 0]), TAILS[tail], knees[knee])


class Labels(NamedTuple):
    """Arrays of shape (n, k). Where a point has no value, its prediction stands in."""

    places: Ints
    """Of each point's likeliest value in its ascending row, or -1."""
    seen: Bools
    taken: Floats
    expected: Floats
    """The value, averaged over the close calls."""
    doubt: Floats
    """Its variance over them, on the levelled axis."""
    entropy: Floats
    """Shape (n,): of those calls."""


def label(
    law: Law, predicted: Floats, values: Floats, odds: float, slack: Floats, widths: Floats | None = None
) -> Labels:
    """Match ascending, NaN-padded rows to predictions whose variance is the noise's over `slack`.

    `odds` is the range of the strays over their rate. `widths` scales the noise of each value.
    """
    floor = CLEAN * rounding(predicted)
    scales = max(law.scale, floor / 4) * law.growth(predicted) / np.sqrt(slack)
    # However coarse the noise, a stray is no likelier than a value close by.
    gates = np.log(1 / MISSTATED**0.5 + odds / (scales * math.sqrt(2 * math.pi)))
    places = align(predicted, values, scales, gates, law.tails, widths)
    seen = places >= 0
    taken = np.where(seen, np.take_along_axis(values, places, axis=1), predicted)
    if law.scale <= floor or widths is not None:
        return Labels(places, seen, taken, taken, np.zeros_like(taken), np.zeros(len(taken)))
    levelled, variance = law.levelled(predicted), law.scale**2 / slack.mean(axis=1)
    mean, doubt, weight = posterior(levelled, np.sort(law.levelled(taken), axis=1), variance)
    entropy = weight + ((mean - levelled) ** 2 + doubt).sum(axis=1) / (2 * variance)
    return Labels(places, seen, taken, np.where(seen, law.unlevelled(mean), taken), doubt, entropy)
