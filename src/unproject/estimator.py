"""Mixtures of linear regressions as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from unproject._mixture import fit_mixture
from unproject._mixture.summary import Summary, summarise
from unproject._model.context import make_context
from unproject._model.errors import InputError, import_extra
from unproject._model.numbers import check_range
from unproject._model.types import Floats
from unproject._numerics.blas import serial_blas

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class MixedLinearRegression(RegressorMixin, BaseEstimator):
    """Each row's response comes from an unknown one of k linear models, with Gaussian noise.

    Many starts race on a subsample, and EM finishes the best. There is nothing to tune.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" chooses by BIC. If the rows cannot support the number given, the fit has fewer, and a
        `ConvergenceWarning` says why.
    fit_intercept : bool
    random_state : int, Generator, RandomState or None
    shared_variance : bool
        One noise level for all components, in place of one each.
    max_components : int
        The most that "auto" tries.

    Attributes
    ----------
    coef_ : (k, p)
        Components are in order of falling weight. A constant or collinear feature gets zero.
    intercept_, sigma_, weights_ : (k,)
    coef_stderr_, intercept_stderr_, sigma_stderr_, weights_stderr_
        Standard errors; NaN for a value that was not estimated.
    n_components_ : int
    log_likelihood_ : float
        The total over the rows.
    aic_, bic_ : float
    converged_ : bool
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        n_components: int | str = 2,
        fit_intercept: bool = True,
        random_state: Any = None,
        *,
        shared_variance: bool = False,
        max_components: int = 10,
    ) -> None:
        self.n_components = n_components
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.shared_variance = shared_variance
        self.max_components = max_components

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to features of shape (n, p) and a response of shape (n,)."""
        switches = {"fit_intercept": self.fit_intercept, "shared_variance": self.shared_variance}
        for name, value in switches.items():
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r:.40}")
        seed = self.random_state
        context = make_context(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
        table, response = self._read(X, y, reset=True)
        with serial_blas():
            mixture = self._mixture = fit_mixture(
                table,
                response,
                self.n_components,
                context,
                max_components=self.max_components,
                **switches,
            )
        self._response = "y" if getattr(y, "name", None) is None else str(y.name)
        estimates, errors = mixture.estimates, mixture.stderr
        self.coef_, self.coef_stderr_ = estimates.coef, errors.coef
        self.intercept_, self.intercept_stderr_ = estimates.intercept, errors.intercept
        self.sigma_, self.sigma_stderr_ = estimates.sigma, errors.sigma
        self.weights_, self.weights_stderr_ = estimates.weights, errors.weights
        self.n_components_, self.converged_ = mixture.k, mixture.converged
        self.log_likelihood_, self.aic_, self.bic_ = mixture.log_likelihood, mixture.aic, mixture.bic
        if mixture.shortfall is not None:
            warnings.warn(f"{mixture.shortfall}; fitted {mixture.k}", ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean response, shape (n,): the components' predictions, averaged by weight."""
        return self.predict_components(X) @ self.weights_

    def predict_components(self, X: Any) -> Floats:
        """Each component's prediction, shape (n, k)."""
        check_is_fitted(self, "coef_")
        return self._mixture.lines(self._read(X)[0])

    def membership(self, X: Any, y: Any) -> Floats:
        """The posterior probability that each row came from each component, shape (n, k)."""
        check_is_fitted(self, "coef_")
        return self._mixture.membership(*self._read(X, y))

    def summary(self) -> Summary:
        """The estimates with their standard errors and tests, as text."""
        check_is_fitted(self, "coef_")
        return summarise(self._mixture, self._names(), self._response)

    def plot(self, X: Any, y: Any, figure: Any = None) -> Any:
        """Draw these rows by component, with their residuals, and return the Matplotlib figure."""
        from unproject.plot.mixture import plot_mixture

        check_is_fitted(self, "coef_")
        table, response = self._read(X, y)
        return plot_mixture(self._mixture, table, response, self._names(), self._response, figure)

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{i + 1}" for i in range(self.n_features_in_)]))

    def _read(self, X: Any, *y: Any, reset: bool = False) -> list[Floats]:
        """X, and y if given, as checked float64 arrays."""
        try:
            read = validate_data(self, X, *y, reset=reset, dtype=np.float64, ensure_all_finite=False)
            arrays: list[Floats] = [np.asarray(array, dtype=np.float64) for array in (read if y else [read])]
        except ValueError as error:
            raise InputError(str(error)) from None
        for name, given, array in zip("Xy", (X, *y), arrays, strict=False):
            if np.ma.is_masked(given):
                raise InputError(f"{name} has masked cells, and missing cells cannot be fitted")
            check_range(array, name)
        return arrays
