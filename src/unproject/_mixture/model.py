"""A fitted mixture, in the caller's units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from unproject._mixture.likelihood import Posterior, posterior
from unproject._mixture.resolution import Atom
from unproject._mixture.table import Table
from unproject._model.types import Bools, Floats

_LEAST_OUTLIER_SHARE = 1e-9
"""Assumed where none was seen, so that one gross value among new rows cannot outweigh all the others."""
_SURELY_OUTLYING = 0.9
"""A row is set aside only at this probability: dropping a good row in the tails biases sigma."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """Estimates, or their standard errors. Components are in order of falling weight."""

    coef: Floats
    """Shape (k, p)."""
    intercept: Floats
    sigma: Floats
    weights: Floats

    def lines(self, features: Floats) -> Floats:
        """Each component's prediction, shape (n, k)."""
        return features @ self.coef.T + self.intercept

    def posterior(self, table: Table, background: Background | None) -> Posterior:
        """The table's rows must be in order of group."""
        sampling = table.sampling
        if background is not None:
            density = background.log_density(table.response)
            sampling = replace(sampling, outlier_share=background.share, outlier_density=density)
        residuals = table.response - self.coef @ table.features.T - self.intercept[:, None]
        return posterior(residuals, np.log(self.sigma), np.log(self.weights), sampling)


@dataclass(frozen=True)
class Background:
    """Where outliers fall: a Cauchy distribution over the response, so that no value is too far for it."""

    centre: float
    spread: float
    share: float = _LEAST_OUTLIER_SHARE

    def log_density(self, response: Floats) -> Floats:
        return math.log(self.spread / math.pi) - 2 * np.log(np.hypot(self.spread, response - self.centre))


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture:
    estimates: Parameters
    stderr: Parameters
    """NaN where a value was not estimated."""
    log_likelihood: float
    n_rows: float
    """With their weights."""
    n_groups: int | None
    n_parameters: int
    fit_intercept: bool
    shared_variance: bool
    redundant: Bools
    """The features that were left out, with a coefficient of zero, as constant or collinear."""
    outliers: Bools
    """The rows that were set aside."""
    background: Background | None
    """None if outliers are not allowed for."""
    atom: Atom | None
    exact: bool
    """Whether every row lies on a line, to float64's rounding."""
    converged: bool
    bic_by_k: dict[int, float]
    """The criterion for each number of components that was fitted."""
    heavy_tails: bool = False
    """Whether Student's noise explains the rows better than Gaussian noise. Only "auto" asks."""
    lucky: bool = False
    """Whether a tight component of few rows adds no more than chance would."""
    shortfall: str | None = None
    """Why there are fewer components than were asked for."""

    @property
    def k(self) -> int:
        return len(self.estimates.weights)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.bic_by_k[self.k]

    def membership(self, table: Table) -> Floats:
        """The posterior probability of each component, shape (n, k), if the row came from one."""
        if table.groups is None:
            return self.estimates.posterior(table, None).shares.T
        draws = self.estimates.posterior(table.by_group()[0], self.background).draws
        return draws.T[np.unique(table.groups, return_inverse=True)[1]]

    def mean_log_likelihood(self, table: Table) -> float:
        found = self.estimates.posterior(table.by_group()[0], self.background)
        return float(found.log_likelihood) / table.total

    def explains(self, table: Table) -> Bools:
        """Which rows are not outliers."""
        ordered, places = table.by_group()
        return explained(self.estimates.posterior(ordered, self.background))[places]


def explained(found: Posterior) -> Bools:
    return np.asarray(found.shares.sum(axis=0) > 1 - _SURELY_OUTLYING)
