"""A fitted mixture, in the caller's units."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._mixture.em import memberships
from unproject._model.types import Bools, Floats


@dataclass(frozen=True, eq=False)
class Parameters:
    """Estimates, or their standard errors. Components are in order of falling weight."""

    coef: Floats
    """Shape (k, p)."""
    intercept: Floats
    sigma: Floats
    weights: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture:
    estimates: Parameters
    stderr: Parameters
    """NaN where a value was not estimated."""
    log_likelihood: float
    n_rows: int
    n_parameters: int
    fit_intercept: bool
    shared_variance: bool
    redundant: Bools
    """The features that were left out, with a coefficient of zero, as constant or collinear."""
    exact: bool
    """Whether every row lies on a line, to float64's rounding."""
    converged: bool
    bic_by_k: dict[int, float]
    """The criterion for each number of components that was fitted."""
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
        return self.n_parameters * math.log(self.n_rows) - 2 * self.log_likelihood

    def lines(self, table: Floats) -> Floats:
        """Each component's prediction, shape (n, k)."""
        return table @ self.estimates.coef.T + self.estimates.intercept

    def membership(self, table: Floats, response: Floats) -> Floats:
        """The posterior probability of each component, shape (n, k)."""
        residuals = response - self.lines(table).T
        return memberships(residuals, np.log(self.estimates.sigma), np.log(self.estimates.weights))[0].T
