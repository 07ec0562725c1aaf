"""The likelihood of a mixture from its residuals, and each row's posterior over the components."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unproject._model.types import Floats, Ints

_NEGLIGIBLE = -150.0
"""The least log-membership. Times a squared residual it is below any rounding, yet it is no denormal."""
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling:
    """How rows come about. By default each is drawn once, on its own, with Gaussian noise."""

    counts: Floats | None = None
    """How often each row occurs."""
    sizes: Ints | None = None
    """The lengths of the runs of rows that share a component."""
    outlier_share: float = 0.0
    outlier_density: Floats | None = None
    """The log-density of each row's response, were it an outlier."""
    tails: float = math.inf
    """The degrees of freedom of Student's noise."""

    def counted(self, values: Floats) -> Floats:
        """Values of the rows, which run along the last axis, times their counts."""
        return values if self.counts is None else values * self.counts

    def by_group(self, values: Floats) -> Floats:
        assert self.sizes is not None
        return np.add.reduceat(self.counted(values), self.sizes.cumsum() - self.sizes, axis=-1)


class Posterior(NamedTuple):
    shares: Floats
    """Shape (..., k, n): the chance that a row is from a component. The rest is that it is an outlier."""
    draws: Floats
    """Shape (..., k, m): the posterior of each independent draw, which is a group or else a row."""
    log_likelihood: Floats


def posterior(residuals: Floats, log_levels: Floats, log_weights: Floats, sampling: Sampling) -> Posterior:
    """From residuals of shape (..., k, n), and the components' noise levels and weights, shape (..., k)."""
    heights = math.log1p(-sampling.outlier_share) - _LOG_ROOT_2PI - log_levels
    stray = None
    if sampling.outlier_density is not None:
        stray = sampling.outlier_density + math.log(sampling.outlier_share)
    if sampling.sizes is None:
        shares, logs = _normalise(_log_density(residuals, log_levels, heights + log_weights, sampling), stray)
        return Posterior(shares, shares, sampling.counted(logs).sum(axis=-1))
    own = _log_density(residuals, log_levels, heights, sampling)
    if stray is not None:
        on_line, own = _normalise(own[..., None, :], stray)
    draws, logs = _normalise(sampling.by_group(own) + log_weights[..., None], None)
    shares = np.repeat(draws, sampling.sizes, axis=-1)
    return Posterior(shares if stray is None else shares * on_line[..., 0, :], draws, logs.sum(axis=-1))


def group_posterior(
    squares: Floats, sizes: Floats, log_levels: Floats, log_weights: Floats
) -> tuple[Floats, Floats]:
    """The draws and the log-likelihood under Gaussian noise, from each group's sum of squared residuals."""
    falls = (
        squares * (np.exp(-2 * log_levels) / 2)[..., None] + sizes * (log_levels + _LOG_ROOT_2PI)[..., None]
    )
    draws, logs = _normalise(log_weights[..., None] - falls, None)
    return draws, logs.sum(axis=-1)


def _log_density(residuals: Floats, log_levels: Floats, heights: Floats, sampling: Sampling) -> Floats:
    """`heights` are the logarithms of the Gaussian densities at their peaks."""
    falls = residuals * (np.exp(-log_levels) / math.sqrt(2))[..., None]
    np.square(falls, out=falls)
    if (half := sampling.tails / 2) < math.inf:
        falls = (half + 0.5) * np.log1p(falls / half)
        heights = heights + math.lgamma(half + 0.5) - math.lgamma(half) - math.log(half) / 2
    return np.subtract(heights[..., None], falls, out=falls)


def _normalise(logs: Floats, other: Floats | None) -> tuple[Floats, Floats]:
    """Shares of the sum over the last axis but one and `other`, in place; and the logarithm of that sum."""
    top = logs.max(axis=-2)
    if other is not None:
        np.maximum(top, other, out=top)
    logs -= top[..., None, :]
    shares = np.exp(np.maximum(logs, _NEGLIGIBLE, out=logs), out=logs)
    totals = shares.sum(axis=-2)
    if other is not None:
        totals += np.exp(np.maximum(other - top, _NEGLIGIBLE))
    shares *= (1 / totals)[..., None, :]
    return shares, top + np.log(totals)
