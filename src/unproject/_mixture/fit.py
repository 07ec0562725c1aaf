"""From a table to a fitted mixture: the checks, the choice of k, and the caller's units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unproject._mixture.candidate import (
    Candidate,
    cost_of_outliers,
    from_parameters,
    plain_candidate,
    student_bic,
    to_parameters,
)
from unproject._mixture.categories import MAX_FEATURES
from unproject._mixture.em import LEVEL, WEIGHT, expect
from unproject._mixture.model import Mixture, Parameters
from unproject._mixture.outliers import (
    Contaminated,
    allow_outliers,
    find_clump,
    fit_without_outliers,
    looks_clean,
)
from unproject._mixture.resolution import find_atom
from unproject._mixture.sample import SPARE_ROWS, Sample, Units, make_sample
from unproject._mixture.search import best_mixture
from unproject._mixture.table import Table, distinct_rows
from unproject._mixture.uncertainty import covariance
from unproject._model.context import Context
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.numbers import as_count
from unproject._model.types import Floats, Ints

MAX_COMPONENTS = 50
_WORSE_IN_A_ROW = 2
"""The choice by BIC stops after this many further components have not helped."""


@dataclass(frozen=True, eq=False)
class _Fitter:
    table: Table
    """Distinct rows, in order of group."""
    places: Ints
    """Where each of the caller's rows went, or -1."""
    sample: Sample
    units: Units
    contaminated: Contaminated | None
    context: Context

    def fit(self, k: int, fewer: Candidate | None = None) -> Candidate | None:
        """The better of the plain fit and the one that sets rows aside. None if both collapse."""
        if fewer and (clump := find_clump(self.table.features, fewer)) is not None:
            rest = allow_outliers(self.table, self.sample, self.units, clump)
            return fit_without_outliers(rest, k, fewer, self.context) if rest else None
        hint = None if fewer is None else self.start(fewer)
        optimum = best_mixture(self.sample, k, self.context, hint, roughly=fewer is not None)
        plain = None if optimum is None else plain_candidate(self.sample, self.units, optimum)
        if fewer and fewer.k > 1 and fewer.kept.all() and (plain is None or plain.bic > fewer.bic):
            return plain  # Outliers would have shown in the smaller mixture, or repaid a further component.
        if self.contaminated is None or (plain and looks_clean(self.contaminated, plain, self.context)):
            return plain
        robust = fit_without_outliers(self.contaminated, k, plain or fewer, self.context)
        if plain is None:
            return robust
        if robust is not None:
            return plain if robust.kept.all() else min(plain, robust, key=Candidate.criterion)
        # Only the plain fit holds k components, and perhaps only because outliers make one.
        fewer = fewer or (self.fit(k - 1) if k > 1 else None)
        return None if fewer and not fewer.kept.all() and fewer.criterion() < plain.criterion() else plain

    def start(self, candidate: Candidate) -> Floats:
        if candidate.sample is self.sample:
            return candidate.optimum.mixture
        return from_parameters(self.sample, self.units, self.table.features, candidate.estimates)

    def student_bic(self, candidate: Candidate) -> float:
        """Infinite where it is not wanted, or where a few rows could collapse under it."""
        if self.contaminated is None or candidate.optimum.exact or candidate.small.any():
            return math.inf
        sample, table, apart = self.sample, self.table, 0.0
        if (clump := find_clump(table.features, candidate)) is not None:
            sample = replace(sample, sampling=replace(sample.sampling, counts=table.counts * ~clump))
            apart = cost_of_outliers(table, clump, self.contaminated.background)
        return student_bic(sample, self.units, self.start(candidate), self.context) + apart


def fit_mixture(
    table: Table,
    k: Any,
    context: Context,
    *,
    fit_intercept: bool = True,
    shared_variance: bool = False,
    outliers: bool = True,
    max_components: Any = 10,
    insist: bool = False,
) -> Mixture:
    """Fit k components, or "auto".

    Where the rows cannot support k components, the result has fewer and its `shortfall` says why. With
    `insist`, too few rows for k are an error instead. Callers hold BLAS to one thread: the matrices
    are small, and a seed then gives one answer on any machine's cores.
    """
    automatic = isinstance(k, str) and k == "auto"
    name = "max_components" if automatic else 'the number of components, unless it is "auto",'
    wanted = as_count(max_components if automatic else k, name, most=MAX_COMPONENTS)
    _check_size(table, wanted)
    table, places = distinct_rows(table)
    sample, units = make_sample(table, fit_intercept, shared_variance)
    if (rows := round(sample.total)) < sample.least_rows:
        raise InputError(
            f"too few rows: {_need(sample, 1)}, and the data has {rows} sample{'s' * (rows != 1)}"
        )
    most = min(wanted, _room(sample))
    if insist and not automatic and most < wanted:
        raise InputError(_too_few_rows(sample, wanted))
    contaminated = allow_outliers(table, sample, units) if outliers else None
    fitter = _Fitter(table, places, sample, units, contaminated, context)
    if automatic:
        return _choose_k(fitter, most)
    mixture = _largest_k(fitter, most)
    return mixture if mixture.k == wanted else replace(mixture, shortfall=_shortfall(sample, mixture, wanted))


def _check_size(table: Table, k: int) -> None:
    n, p = table.features.shape
    if p > MAX_FEATURES:
        raise InputError(f"there are {p:,} features, above the limit of {MAX_FEATURES:,}")
    if 8 * (4 * n * (p + k) + 5 * (k * (p + 3)) ** 2) > memory_budget():
        raise InputError(f"{k} components on {n:,} rows of {p:,} features are above the memory limit")


def _largest_k(fitter: _Fitter, most: int) -> Mixture:
    best = next(found for k in range(most, 0, -1) if (found := fitter.fit(k)))
    while best.small.any() and (fewer := fitter.fit(best.k - 1)) and best.is_lucky_beside(fewer):
        if fewer.kept.all():
            return replace(_describe(fitter, best, []), lucky=True)
        best = fewer  # The further line is an artefact of the outliers.
    return _describe(fitter, best, [])


def _choose_k(fitter: _Fitter, most: int) -> Mixture:
    candidates: list[Candidate] = []
    criteria: list[float] = []
    for k in range(1, most + 1):
        fewer = candidates[-1] if candidates else None
        if (found := fitter.fit(k, fewer)) is None:
            break
        candidates.append(found)
        lucky = fewer is not None and not fewer.kept.all() and found.is_lucky_beside(fewer)
        criteria.append(math.inf if lucky else min(found.criterion(), fitter.student_bic(found)))
        if found.optimum.exact or np.argmin(criteria) < k - _WORSE_IN_A_ROW:
            break
    best = candidates[np.argmin(criteria)]
    return replace(_describe(fitter, best, candidates), heavy_tails=min(criteria) < best.criterion())


def _room(sample: Sample) -> int:
    groups = sample.n if sample.sampling.sizes is None else len(sample.sampling.sizes)
    return max(min(sample.n // sample.least_rows, groups), 1)


def _need(sample: Sample, k: int) -> str:
    subject, each = ("one component needs", "") if k == 1 else (f"{k} components need", " each")
    rule = f"{SPARE_ROWS} more{each} than the independent features"
    return f"{subject} {k * sample.least_rows} distinct rows ({rule})"


def _too_few_rows(sample: Sample, k: int) -> str:
    if sample.sampling.sizes is not None and (groups := len(sample.sampling.sizes)) < k:
        return f"too few groups: {k} components need {k}, and there {'is' if groups == 1 else 'are'} {groups}"
    return f"too few rows: {_need(sample, k)}, and there are {sample.n}"


def _shortfall(sample: Sample, mixture: Mixture, wanted: int) -> str:
    if wanted > _room(sample):
        return _too_few_rows(sample, wanted)
    if mixture.exact:
        rows = "every row but the outliers" if mixture.outliers.any() else "every row"
        return f"the data does not hold {wanted} components: {rows} is fitted exactly by {mixture.k}"
    return f"the data does not hold {wanted} components: one always collapsed onto a few rows or outliers"


def _describe(fitter: _Fitter, best: Candidate, candidates: list[Candidate]) -> Mixture:
    best = best.finished(fitter.context)
    sample, table = best.sample, fitter.table
    mixture = best.optimum.mixture[np.argsort(-best.optimum.mixture[:, WEIGHT], kind="stable")]
    estimates, sizes = to_parameters(best.units, mixture), fitter.sample.sampling.sizes
    residuals, found = expect(sample, mixture)
    return Mixture(
        estimates=estimates,
        stderr=_standard_errors(covariance(sample, mixture, residuals, found), best.units, estimates),
        log_likelihood=best.log_likelihood,
        n_rows=int(best.total) if best.total % 1 == 0 else best.total,
        n_groups=None if sizes is None else len(sizes),
        n_parameters=best.n_parameters,
        fit_intercept=sample.intercept,
        shared_variance=sample.shared,
        redundant=best.units.redundant,
        outliers=~best.kept[fitter.places] & (fitter.places >= 0),
        background=best.background or (fitter.contaminated.background if fitter.contaminated else None),
        atom=find_atom(table.response[best.kept], found.shares, sample.least_rows),
        exact=best.optimum.exact,
        converged=best.optimum.converged,
        bic_by_k={candidate.k: candidate.bic for candidate in [*candidates, best]},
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
