"""From a table to a fitted mixture: the checks, the choice of k, and the caller's units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from unproject._mixture.em import LEVEL, TIGHT, WEIGHT
from unproject._mixture.model import Mixture, Parameters
from unproject._mixture.sample import SPARE_ROWS, Sample, Units, make_sample
from unproject._mixture.search import Optimum, best_mixture
from unproject._mixture.uncertainty import covariance
from unproject._model.context import Context
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.numbers import as_count
from unproject._model.types import Floats

MAX_COMPONENTS = 50
MAX_FEATURES = 1000
_WORSE_IN_A_ROW = 2
"""The choice by BIC stops after this many further components have not helped."""


def fit_mixture(
    table: Floats,
    response: Floats,
    k: Any,
    context: Context,
    *,
    fit_intercept: bool = True,
    shared_variance: bool = False,
    max_components: Any = 10,
    insist: bool = False,
) -> Mixture:
    """Fit k components, or "auto", to a finite `table`, shape (n, p), and `response`, shape (n,).

    Where the rows cannot support k components, the result has fewer and its `shortfall` says why. With
    `insist`, too few rows for k are an error instead. Callers hold BLAS to one thread: the matrices
    are small, and a seed then gives one answer on any machine's cores.
    """
    automatic = isinstance(k, str) and k == "auto"
    name = "max_components" if automatic else 'the number of components, unless it is "auto",'
    wanted = as_count(max_components if automatic else k, name, most=MAX_COMPONENTS)
    _check(table, response, wanted)
    sample, units = make_sample(table, response, fit_intercept, shared_variance)
    most = min(wanted, _room(sample))
    if insist and not automatic and most < wanted:
        raise InputError(_too_few_rows(sample, wanted))
    optima = _each_k(sample, most, context) if automatic else _largest_k(sample, most, context)
    best = min(optima, key=lambda optimum: _penalised(sample, optimum))
    mixture = _in_units(sample, units, best, optima)
    if automatic or mixture.k == wanted:
        return mixture
    return replace(mixture, shortfall=_shortfall(sample, mixture, wanted))


def _check(table: Floats, response: Floats, k: int) -> None:
    n, p = table.shape
    if p > MAX_FEATURES:
        raise InputError(f"there are {p:,} features, above the limit of {MAX_FEATURES:,}")
    if n < p + SPARE_ROWS:
        raise InputError(
            f"too few rows: {_need(1, p + SPARE_ROWS)}, and the data has {n} sample{'s' * (n != 1)}"
        )
    if 8 * (4 * n * (p + k) + 5 * (k * (p + 3)) ** 2) > memory_budget():
        raise InputError(f"{k} components on {n:,} rows of {p:,} features are above the memory limit")


def _need(k: int, each: int) -> str:
    subject = "one component needs" if k == 1 else f"{k} components need"
    return (
        f"{subject} {k * each} distinct rows ({SPARE_ROWS} more{'' if k == 1 else ' each'} than the features)"
    )


def _distinct_rows(sample: Sample) -> int:
    return round(sample.distinct.sum())


def _room(sample: Sample) -> int:
    return max(_distinct_rows(sample) // sample.least_rows, 1)


def _largest_k(sample: Sample, most: int, context: Context) -> list[Optimum]:
    return [next(found for k in range(most, 0, -1) if (found := best_mixture(sample, k, context)))]


def _each_k(sample: Sample, most: int, context: Context) -> list[Optimum]:
    optima: list[Optimum] = []
    for k in range(1, most + 1):
        if (found := best_mixture(sample, k, context, optima[-1] if optima else None)) is None:
            break
        optima.append(found)
        if found.exact or np.argmin([_penalised(sample, each) for each in optima]) < k - _WORSE_IN_A_ROW:
            break
    return optima


def _too_few_rows(sample: Sample, k: int) -> str:
    return f"too few rows: {_need(k, sample.least_rows)}, and there are {_distinct_rows(sample)}"


def _shortfall(sample: Sample, mixture: Mixture, wanted: int) -> str:
    if wanted > _room(sample):
        return _too_few_rows(sample, wanted)
    if mixture.exact:
        return f"the data does not hold {wanted} components: every row is fitted exactly by {mixture.k}"
    return f"the data does not hold {wanted} components: one always collapsed onto a few rows or outliers"


def _count_parameters(sample: Sample, k: int) -> int:
    return k * sample.q + (1 if sample.shared else k) + k - 1


def _penalised(sample: Sample, optimum: Optimum) -> float:
    """BIC, with Hurvich and Tsai's small-sample term for each tight component.

    The term vanishes as a component gains rows. Without it, BIC rewards lines through a few lucky rows.
    """
    levels = optimum.mixture[:, LEVEL]
    tight = optimum.mixture[levels < levels.max() - TIGHT]
    spare = np.maximum(sample.n * np.exp(tight[:, WEIGHT]) - sample.q - 2, 0.5)
    return _bic(sample, 1.0, optimum) + float(np.sum(2 * (sample.q + 1) * (sample.q + 2) / spare))


def _bic(sample: Sample, scale: float, optimum: Optimum) -> float:
    log_likelihood = optimum.score - sample.n * math.log(scale)
    return _count_parameters(sample, len(optimum.mixture)) * math.log(sample.n) - 2 * log_likelihood


def _in_units(sample: Sample, units: Units, best: Optimum, optima: list[Optimum]) -> Mixture:
    mixture = best.mixture[np.argsort(-best.mixture[:, WEIGHT], kind="stable")]
    lines = (units.base + mixture[:, :LEVEL]) @ units.matrix.T
    sigma, weights = units.scale * np.exp(mixture[:, LEVEL]), np.exp(mixture[:, WEIGHT])
    estimates = Parameters(lines[:, 1:], lines[:, 0], sigma, weights)
    return Mixture(
        estimates=estimates,
        stderr=_standard_errors(covariance(sample, mixture), units, estimates),
        log_likelihood=best.score - sample.n * math.log(units.scale),
        n_rows=sample.n,
        n_parameters=_count_parameters(sample, len(mixture)),
        fit_intercept=sample.intercept,
        shared_variance=sample.shared,
        redundant=units.redundant,
        exact=best.exact,
        converged=best.converged,
        bic_by_k={len(optimum.mixture): _bic(sample, units.scale, optimum) for optimum in optima},
    )


def _standard_errors(covariances: Floats, units: Units, estimates: Parameters) -> Parameters:
    """The delta method. A variance of zero marks a value that was held fixed."""

    def root(variances: Floats) -> Floats:
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    own = np.einsum("jajb->jab", covariances)
    sizes = np.abs(units.matrix).max(axis=1, keepdims=True)
    rows = units.matrix / np.where(sizes > 0, sizes, 1)
    lines = root(np.vecdot(rows @ own[:, :LEVEL, :LEVEL], rows)) * sizes.T
    slopes = np.diag(estimates.weights) - np.outer(estimates.weights, estimates.weights)
    weights = root(np.vecdot(slopes @ covariances[:, WEIGHT, :, WEIGHT], slopes))
    return Parameters(lines[:, 1:], lines[:, 0], estimates.sigma * root(own[:, LEVEL, LEVEL]), weights)
