"""Mixtures of linear regressions as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from unproject._mixture import Table, fit_mixture, make_table
from unproject._mixture.categories import Factor, make_factor
from unproject._mixture.summary import Summary, cautions, summarise
from unproject._model.context import make_context
from unproject._model.errors import InputError, import_extra
from unproject._model.numbers import check_range
from unproject._model.types import Floats
from unproject._numerics.blas import serial_blas

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils.metadata_routing import MetadataRequest  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data  # noqa: E402


class MixedLinearRegression(RegressorMixin, BaseEstimator):
    """Each row's response comes from an unknown one of k linear models, with Gaussian noise.

    Many starts race on a subsample, and EM finishes the best. There is nothing to tune.

    Parameters
    ----------
    n_components : int or "auto"
        Up to 50. "auto" chooses by BIC. If the rows cannot support the number given, the fit has fewer,
        and a `ConvergenceWarning` says why.
    fit_intercept : bool
        False makes the lines pass through the origin.
    random_state : int, Generator, RandomState or None
        A seed makes the fit repeat.
    shared_variance : bool
        One noise level for all components, in place of one each.
    max_components : int
        The most that "auto" tries. It stops after two that do not help.
    outliers : bool
        Set aside the rows that no line explains, up to a quarter of them, and do not let "auto" take
        heavy tails for further lines. False gives the plain Gaussian fit of all the rows.

    Attributes
    ----------
    coef_ : ndarray of shape (k, p)
        Components are in order of falling weight. A constant or collinear feature gets zero.
    coef_names_ : list of str
        The columns of `coef_`. A categorical feature has one for each level but its first.
    intercept_, sigma_, weights_ : ndarray of shape (k,)
        With `coef_`, the maximum-likelihood estimates from the rows that were kept.
    coef_stderr_, intercept_stderr_, sigma_stderr_, weights_stderr_ : ndarray
        Standard errors from the observed information, so they count the doubt over each row's component.
        NaN for a value that was not estimated.
    outliers_ : ndarray of bool, shape (n,)
        The rows that were set aside.
    n_components_ : int
        The number of components fitted.
    log_likelihood_, aic_, bic_ : float
        Totals over all the rows. Outliers count with the density of a broad background.
    converged_ : bool
        Whether EM had stopped gaining.
    n_features_in_, feature_names_in_
        As everywhere in scikit-learn.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 5, 200)
    >>> y = np.where(np.arange(200) < 120, 1 + 2 * x, 9 - x) + rng.normal(0, 0.1, 200)
    >>> y[7] = 99
    >>> model = unproject.MixedLinearRegression(random_state=0).fit(x[:, None], y)
    >>> model.coef_.round(1).tolist(), np.flatnonzero(model.outliers_).tolist()
    ([[2.0], [-1.0]], [7])
    """

    def __init__(
        self,
        n_components: int | str = 2,
        fit_intercept: bool = True,
        random_state: Any = None,
        *,
        shared_variance: bool = False,
        max_components: int = 10,
        outliers: bool = True,
    ) -> None:
        self.n_components = n_components
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.shared_variance = shared_variance
        self.max_components = max_components
        self.outliers = outliers

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array_like of shape (n, p)
            The features. In a pandas frame, columns of text or of dtype "category" become indicators.
        y : array_like of shape (n,)
            The response.
        sample_weight : array_like of shape (n,), optional
            How often each row counts, as if it were repeated. Weights that average less than one are
            scaled up to that.
        groups : array_like of shape (n,), optional
            Labels, such as subjects. Rows with the same label share a component.

        Returns
        -------
        MixedLinearRegression
            This estimator.

        Raises
        ------
        InputError
            If a cell is missing, a weight is negative, or there are too few rows for one line.

        Warns
        -----
        ConvergenceWarning
            If there are fewer components than asked for, if one may be chance, or if many rows have the
            same response.
        """
        switches = {name: getattr(self, name) for name in ("fit_intercept", "shared_variance", "outliers")}
        for name, value in switches.items():
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r:.40}")
        seed = self.random_state
        context = make_context(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
        self._factors = _find_factors(X, self.fit_intercept)
        features, response = self._read(X, y, reset=True)
        table = make_table(features, response, sample_weight, groups)
        with serial_blas():
            mixture = self._mixture = fit_mixture(
                table, self.n_components, context, max_components=self.max_components, **switches
            )
        self._response = "y" if getattr(y, "name", None) is None else str(y.name)
        self.coef_names_ = [
            term
            for i, name in enumerate(getattr(self, "feature_names_in_", _numbered(self.n_features_in_)))
            for term in (self._factors[i].names if i in self._factors else [name])
        ]
        estimates, errors = mixture.estimates, mixture.stderr
        self.coef_, self.coef_stderr_ = estimates.coef, errors.coef
        self.intercept_, self.intercept_stderr_ = estimates.intercept, errors.intercept
        self.sigma_, self.sigma_stderr_ = estimates.sigma, errors.sigma
        self.weights_, self.weights_stderr_ = estimates.weights, errors.weights
        self.n_components_, self.converged_, self.outliers_ = mixture.k, mixture.converged, mixture.outliers
        self.log_likelihood_, self.aic_, self.bic_ = mixture.log_likelihood, mixture.aic, mixture.bic
        if found := cautions(mixture):
            warnings.warn(". Also, ".join(found), ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean response, shape (n,): the components' predictions, averaged by weight."""
        return self.predict_components(X) @ self.weights_

    def predict_components(self, X: Any) -> Floats:
        """Each component's prediction, shape (n, k)."""
        check_is_fitted(self, "coef_")
        return self._mixture.estimates.lines(self._read(X)[0])

    def membership(self, X: Any, y: Any, groups: Any = None) -> Floats:
        """The posterior probability that each row, or its group, came from each component, shape (n, k)."""
        table = self._table(X, y, None, groups)
        return self._mixture.membership(table)

    def log_likelihood(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The mean log-likelihood of these rows, by which cross-validation can choose k.

        Pass `scoring=MixedLinearRegression.log_likelihood`, for this estimator or a pipeline that ends in
        it. `score` will not do: it is the R squared of the mean, which all numbers of components share.
        With metadata routing, it gets the weights and groups of the rows held out.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`. Groups count only if the fit had them: otherwise they may be meant for a splitter.

        Returns
        -------
        float
            The log-likelihood over the number of rows, or over the total weight.
        """
        model: Any = self
        while isinstance(model, Pipeline):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        check_is_fitted(model, "coef_")
        table = model._table(X, y, sample_weight, groups if model._mixture.n_groups else None)
        return float(model._mixture.mean_log_likelihood(table))

    def summary(self) -> Summary:
        """The estimates with their standard errors and tests, and any outliers, as text."""
        check_is_fitted(self, "coef_")
        return summarise(self._mixture, self.coef_names_, self._response)

    def plot(self, X: Any, y: Any, figure: Any = None, *, groups: Any = None) -> Any:
        """Draw these rows by component, with their residuals, and return the Matplotlib figure."""
        from unproject.plot.mixture import plot_mixture

        table = self._table(X, y, None, groups)
        return plot_mixture(self._mixture, table, self.coef_names_, self._response, figure)

    def _table(self, X: Any, y: Any, weights: Any, groups: Any) -> Table:
        check_is_fitted(self, "coef_")
        features, response = self._read(X, y)
        return make_table(features, response, weights, groups)

    def _read(self, X: Any, *y: Any, reset: bool = False) -> list[Floats]:
        """X with its indicators, and y if given, as checked float64 arrays."""
        options = {"dtype": np.float64, "ensure_all_finite": False}
        try:
            if self._factors:
                validate_data(self, X, *y, reset=reset, skip_check_array=True)
                read = (check_X_y if y else check_array)(self._with_indicators(X), *y, **options)
            else:
                read = validate_data(self, X, *y, reset=reset, **options)
            arrays: list[Floats] = [np.asarray(array, dtype=np.float64) for array in (read if y else [read])]
        except ValueError as error:
            raise InputError(str(error)) from None
        for name, given, array in zip("Xy", (X, *y), arrays, strict=False):
            if np.ma.is_masked(given):
                raise InputError(f"{name} has masked cells, and missing cells cannot be fitted")
            check_range(array, name)
        return arrays

    def _with_indicators(self, frame: Any) -> Floats:
        if not hasattr(frame, "iloc"):
            raise InputError("the fit had categorical columns, so X must be a pandas frame")
        return np.hstack(
            [
                self._factors[i].indicators(cells)
                if i in self._factors
                else check_array(cells.to_frame(), ensure_all_finite=False)
                for i, (_, cells) in enumerate(frame.items())
            ]
        )


def _scorer_request() -> MetadataRequest:
    request = MetadataRequest(owner="log_likelihood")
    for name in ("sample_weight", "groups"):
        request.score.add_request(param=name, alias=True)
    return request


# As a scorer, it must get the weights and groups of the rows held out, or it scores another model.
vars(MixedLinearRegression.log_likelihood)["get_metadata_routing"] = _scorer_request


def _numbered(count: int) -> list[str]:
    return [f"x{i + 1}" for i in range(count)]


def _find_factors(X: Any, intercept: bool) -> dict[int, Factor]:
    """The categorical columns of a pandas frame, by position."""
    factors: dict[int, Factor] = {}
    if not hasattr(X, "iloc") or X.ndim != 2:
        return factors
    import pandas as pd

    for i, (name, cells) in enumerate(X.items()):
        if cells.dtype.kind in "mM":
            raise InputError(f"column {name!r:.40} holds times: make it a number, such as days from a start")
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        if not declared:
            if cells.dtype.kind not in "OU":
                continue
            # Mostly numbers is a column of numbers, whose slips are then reported and not made levels.
            if 2 * pd.to_numeric(cells, errors="coerce").count() >= cells.count():
                continue
        label = name if isinstance(name, str) else _numbered(i + 1)[i]
        order = cells.cat.categories.tolist() if declared else None
        factors[i] = make_factor(label, cells, baseline=intercept or bool(factors), order=order)
    return factors
