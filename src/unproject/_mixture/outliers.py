"""Setting aside the rows that no line explains.

1. Search a likelihood in which any row may come from a broad background instead of its line (Banfield and
   Raftery's noise component). A row then costs a bounded amount, wherever it lies and whatever its leverage.
2. Set aside the rows that surely did, fit the plain mixture to the others, and repeat until that settles.

The result competes with the plain fit of all the rows, by the criterion of `Candidate`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from unproject._mixture.candidate import Candidate, from_parameters, plain_candidate, to_parameters
from unproject._mixture.em import LEVEL, MOST_OUTLIERS, expect, grams, solve_damped
from unproject._mixture.model import Background, Parameters, explained
from unproject._mixture.sample import Sample, Units, make_sample
from unproject._mixture.search import best_mixture, finish, shape_scores, subsample_rows
from unproject._mixture.table import Table
from unproject._model.context import Context
from unproject._model.types import Bools, Floats

_SEARCH_SHARES = (0.05, 1e-9)
"""The shares of outliers that the search assumes; only the logarithm matters. Under the first, too few lines
may give up on a large part of the table. The second then still finds the gross values."""
_REMOTE = 100.0
"""A row this many interquartile ranges out would dominate the coordinates of the search, which omits it."""
_APART, _ONE_PLACE = 1.0, 0.25
"""The least gap before a clump and its largest radius, in standard deviations of the features."""
_WIDE = 2.0
"""A component this much wider than another may have taken in outliers."""
_BANDS = 3
"""Of leverage. A cluster of outliers may straddle two, which leaves one without it."""
_SUSPECT = 2.5
"""Standard deviations. A few clean tables in a hundred are then searched too, which costs only time."""
_QUARTILE_ROWS = 1000
_MOST_REFITS = 10


@dataclass(frozen=True, eq=False)
class Contaminated:
    """A table, prepared for the search that allows for outliers."""

    table: Table
    background: Background
    near: Table
    """The rows that are not remote."""
    sample: Sample
    """The same rows, with the background."""
    units: Units


def allow_outliers(
    table: Table, sample: Sample, units: Units, omitted: Bools | bool = False
) -> Contaminated | None:
    """`sample` and `units` are those of the whole table. None if there is no row to spare."""
    # Quartiles of the different values, since one value may fill most of the column.
    values = np.unique(table.response)
    low, centre, high = np.interp([0.25, 0.5, 0.75], np.linspace(0, 1, len(values)), values)
    if low == high or sample.n <= sample.least_rows:
        return None
    background, near = Background(centre, 2 * (high - low)), table
    close = _is_near(table) & (np.abs(table.response - centre) <= _REMOTE * (high - low))
    close &= np.logical_not(omitted)
    if not close.all() and close.mean() >= 1 - MOST_OUTLIERS:
        near = table.take(close)
        sample, units = make_sample(near, sample.intercept, sample.shared)
    density = background.log_density(near.response) + math.log(units.scale)
    sampling = replace(sample.sampling, outlier_share=_SEARCH_SHARES[0], outlier_density=density)
    return Contaminated(table, background, near, replace(sample, sampling=sampling), units)


def find_clump(features: Floats, fit: Candidate) -> Bools | None:
    """Those outliers of `fit` that lie at one place beyond the features of all its rows, if any.

    Any line through that place explains them, so they are evidence for none.
    """
    if fit.kept.all():
        return None
    whitening = fit.units.matrix[1:, int(fit.sample.intercept) :] / fit.units.scale
    places = (features - features[fit.kept].mean(axis=0)) @ whitening
    distances = np.linalg.norm(places, axis=1)
    if not (beyond := distances > distances[fit.kept].max() + _APART).any():
        return None
    spread = np.median(np.linalg.norm(places[beyond] - np.median(places[beyond], axis=0), axis=1))
    return beyond if spread < _ONE_PLACE else None


def _is_near(table: Table) -> Bools:
    some = np.sort(table.features[:: 1 + len(table.response) // _QUARTILE_ROWS], axis=0)
    low, high = some[len(some) // 4], some[-1 - len(some) // 4]
    reach = np.where(high > low, _REMOTE * (high - low), np.inf)
    return np.asarray(((table.features >= low - reach) & (table.features <= high + reach)).all(axis=1))


def looks_clean(data: Contaminated, plain: Candidate, context: Context) -> bool:
    """A quick check that most tables pass: no row stands out, or hides by widening or bending a line."""
    if data.near is not data.table:
        return False
    return plain.optimum.exact or (
        bool(plain.estimates.sigma.max() < _WIDE * plain.estimates.sigma.min())
        and bool(_classify(data, plain.estimates)[0].all())
        and _is_uniform(plain.sample, plain.optimum.mixture, context)
    )


def _is_uniform(whole: Sample, mixture: Floats, context: Context) -> bool:
    """Score tests that rows of low, middling and high leverage have the same lines and Gaussian noise.

    Outliers that bend a line until they fit it have unusual features, and the other rows pull it back.
    """
    sample = whole.subsample(subsample_rows(whole, len(mixture)), context.rng)
    residuals, found = expect(sample, mixture)
    scaled = residuals * np.exp(-mixture[:, LEVEL, None])
    bands = np.empty(sample.n, np.intp)
    bands[np.square(sample.features).sum(axis=0).argsort()] = np.arange(sample.n) * _BANDS // sample.n
    shares = found.shares * (bands == np.arange(_BANDS)[:, None, None])
    pulls = (shares * scaled) @ sample.features.T
    moves = solve_damped(grams(sample, shares), pulls, shares.sum(axis=-1))
    fitted = sample.n / whole.n / _BANDS
    tests = [
        (np.vdot(pulls, moves), pulls.size * (1 - fitted)),
        (np.square(shapes := shape_scores(scaled, shares)).sum(), shapes.size * (1 - fitted / len(shapes))),
    ]
    return all(square < freedom + _SUSPECT * math.sqrt(2 * freedom) for square, freedom in tests)


def fit_without_outliers(
    data: Contaminated, k: int, hint: Candidate | None, context: Context
) -> Candidate | None:
    """The best fit that may set rows aside, or None if all collapse. `hint` has k or k - 1 components."""
    start = None
    if hint is not None:
        start = from_parameters(data.sample, data.units, data.near.features, hint.estimates)
    for share in _SEARCH_SHARES:
        sample = replace(data.sample, sampling=replace(data.sample.sampling, outlier_share=share))
        if (found := best_mixture(sample, k, context, start, roughly=True)) and (
            fit := _refit(replace(data, sample=sample), to_parameters(data.units, found.mixture), context)
        ):
            return fit
    return None


def _classify(data: Contaminated, estimates: Parameters) -> tuple[Bools, Background, float]:
    """The rows to keep, the background with the share of the others, and the log-likelihood."""
    table, share = data.table, data.sample.sampling.outlier_share
    for _ in range(_MOST_REFITS):
        background = replace(data.background, share=share)
        found = estimates.posterior(table, background)
        kept, before = explained(found), share
        share = min(table.counts[~kept].sum() / table.total, 0.5)
        if share in (before, 0):
            break
    return kept, background, float(found.log_likelihood)


def _refit(data: Contaminated, estimates: Parameters, context: Context) -> Candidate | None:
    judged = _classify(data, estimates)[0]
    for _ in range(_MOST_REFITS):
        kept = judged
        if kept.mean() < 1 - MOST_OUTLIERS or kept.sum() < data.sample.least_rows:
            return None
        rest = data.table.take(kept)
        sample, units = make_sample(rest, data.sample.intercept, data.sample.shared)
        start = from_parameters(sample, units, rest.features, estimates)
        optimum = finish(sample, start, context, roughly=True)
        if optimum.score == -math.inf:
            return None
        estimates = to_parameters(units, optimum.mixture)
        judged, background, log_likelihood = _classify(data, estimates)
        if np.array_equal(judged, kept):
            break
    fit = plain_candidate(sample, units, optimum)
    if kept.all():
        return fit
    whole = replace(fit, total=data.table.total, inflation=data.table.inflation)
    return replace(whole, kept=kept, background=background, log_likelihood=log_likelihood)
