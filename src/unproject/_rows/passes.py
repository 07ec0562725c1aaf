"""Carries an answer that was solved on a sample of rows over to all of them, in passes over blocks.

The sample settled the hard questions: chance, rivals, the law of the noise, and what the doubt over labels
costs. Newton's method then converges on one row in eight, which leaves one step over all the rows as a rule.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special

from unproject._model.errors import InputError
from unproject._model.likelihood import MISSTATED
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.acceleration import extrapolate
from unproject._numerics.matching import pair_points
from unproject._numerics.rowsum import Rows
from unproject._numerics.scaling import scale_design
from unproject._result.result import Result
from unproject._rows.alternation import ranks
from unproject._rows.frame import CLEAN
from unproject._rows.law import HARMLESS, Law, choose_law, label, rounding, stray_range
from unproject._rows.permutations import posterior
from unproject._rows.polish import MEMORY

_PASSES = 60
_THINNING = 8
_SETTLED = 0.4
"""Passes end this many standard errors from the optimum, in the mean, which adds 8% to the error."""
_SLOWEST = 0.9
"""The share of the error that a step is taken to leave, until two steps have shown it."""
_SURPRISE = 12.0
"""The last step should be under three standard errors. This many show that the thinned rows were atypical."""
_MOST_STRIDE = 3.0
_MOST_INFLATION = 4.0
"""Errors this far above those of true labels are of unresolved points, and shrink as the fourth root of n."""


@dataclass(frozen=True)
class _Model:
    points: Floats
    law: Law
    odds: float
    """The range of the strays over their rate."""
    limit: float
    """The squared misfit, in noise variances, above which a row is taken to hold a stray value."""
    whiten: Floats
    least: float
    """The noise never falls below this. Rounding errors are far from Gaussian, so they keep their largest."""


@dataclass(frozen=True)
class _Terms:
    """What a pass adds up."""

    gradient: Floats
    sums: Floats
    """Over the values used: 1, EM's weight, that times the squared score, slope, doubt, squared misfit."""
    tables: tuple[Ints, ...]

    def __add__(self, other: _Terms) -> _Terms:
        return _Terms(self.gradient + other.gradient, self.sums + other.sums, self.tables + other.tables)


@dataclass(frozen=True)
class Extended:
    points: Floats
    stderr: Floats
    assignment: Ints
    unexplained: Bools
    noise_ratio: float
    """Of all the rows' noise to the sample's."""
    residual: float


def _information(model: _Model, directions: Floats, _: Floats, weights: Floats, __: Floats) -> Floats:
    """Shape (1, d, d), or (k, d, d) if noise grows with the value, for true labels and unit noise."""
    whitened = directions @ model.whiten * weights
    if math.isinf(model.law.knee):
        return (whitened.T @ whitened)[None]
    precisions = model.law.growth(directions @ model.points.T * weights).T ** -2
    return np.asarray((whitened.T * precisions[:, None]) @ whitened)


def _terms(
    model: _Model, tabled: bool, directions: Floats, values: Floats, weights: Floats, offsets: Floats
) -> _Terms:
    law, k = model.law, len(model.points)
    predicted, values = directions @ model.points.T * weights, (values - offsets) * weights
    ascending = np.sort(values, axis=1)
    odd: Ints = np.arange(len(values))
    taken: Floats = predicted.copy()
    expected, doubt, places = taken.copy(), np.zeros_like(taken), np.full(taken.shape, -1)
    if not law.departures:
        # The plain model is far cheaper, and is the full one wherever a row fits it.
        places = ranks(predicted)
        taken = np.take_along_axis(ascending, places, axis=1)
        expected, doubt, weight = posterior(predicted, ascending[:, :k], law.scale**2)
        odd = np.flatnonzero(~(-2 * weight <= model.limit) | ~np.isnan(ascending[:, k:]).all(axis=1))
    if len(odd):
        labels = label(law, predicted[odd], ascending[odd], model.odds, np.ones((len(odd), k)))
        places[odd], seen, taken[odd], expected[odd], doubt[odd], _ = labels
        doubt[odd] *= seen
    residual, count = expected - predicted, np.count_nonzero(places >= 0)
    if law.departures:
        growth = law.growth(predicted)
        scores = ((residual / growth) ** 2 + doubt) / law.scale**2
        shares, slope = (places >= 0) * law.weights(scores), np.vdot(places >= 0, law.slopes(scores))
        residual, sums = residual * shares / growth**2, [count, shares.sum(), np.vdot(shares, scores), slope]
    else:
        sums = [count, count, (np.vdot(residual, residual) + doubt.sum()) / law.scale**2, count]
    misfit = (taken - predicted) / weights
    sums += [doubt.sum() / law.scale**2, np.vdot(misfit, misfit)]
    return _Terms(
        (residual * weights).T @ directions, np.array(sums), (_table(values, places, odd),) if tabled else ()
    )


def _table(values: Floats, places: Ints, odd: Ints) -> Ints:
    """Shape (n, k + m), in small integers: the assignment, then whether each value is unexplained."""
    (n, k), m = places.shape, values.shape[1]
    table = np.zeros((n, k + m), np.min_scalar_type(-m - 1))
    table[:, :k] = np.take_along_axis(np.argsort(values, axis=1, kind="stable"), places, axis=1)
    table[odd, :k] = chosen = np.where(places[odd] < 0, -1, table[odd, :k])
    left = np.column_stack([~np.isnan(values[odd]), odd < 0])  # The last column takes the misses.
    np.put_along_axis(left, chosen, False, axis=1)
    table[odd, k:] = left[:, :-1]
    return table


def _converge(
    rows: Rows,
    model: _Model,
    information: Floats,
    rate: float,
    tabled: bool = True,
    largest: float = math.inf,
) -> tuple[_Model, _Terms, float] | None:
    """Newton's method, with Anderson's acceleration. `rate` is the share of the error that a step leaves.

    None if most values go unexplained, or a step is of more than `largest` standard errors in the mean.
    """
    (k, d), n = model.points.shape, len(rows.arrays[0])
    inverse = model.whiten @ np.linalg.inv(np.linalg.cholesky(information)).mT
    floor = np.linalg.norm(np.spacing(model.points) / np.linalg.norm(inverse, axis=2))
    origin, state = model.points, np.append(np.zeros(k * d), model.law.scale * math.sqrt(n * k))
    history: list[tuple[Floats, Floats]] = []
    for done in range(_PASSES):
        rows.context.report("polishing", done, None)
        terms = replace(rows, check=rows.check and not done).sum(partial(_terms, model, tabled))
        count, shares, squares, slope, doubt, _ = terms.sums
        if count < n * k / 2:
            return None
        step = (terms.gradient[:, None] @ inverse)[:, 0] * (n * k / max(slope, count / 10))
        scale = math.sqrt(max(squares * model.law.scale**2 - np.vdot(step, step), 0) / shares)
        # EM's step falls short by the share of information that the labels take. The centroid needs none.
        stride = 1 / max(1 - doubt / count * k / max(k - 1, 1), 1 / _MOST_STRIDE)
        if len(inverse) == 1:
            step = stride * step - (stride - 1) * step.mean(axis=0)
        size = max(np.linalg.norm(step) - CLEAN * floor, 0) / (model.law.scale * math.sqrt(k * d))
        if size > largest:
            return None
        change = np.append(step, (max(scale, model.least) - model.law.scale) * math.sqrt(n * k))
        if len(history) == 1:
            rate = min(float(np.linalg.norm(step) / (np.linalg.norm(history[0][1][:-1]) + 1e-300)), _SLOWEST)
        history.append((state + change, change))
        state = extrapolate(history[-MEMORY:]) if len(history) > 2 else state + change
        points = origin + (inverse @ state[:-1].reshape(k, d, 1))[:, :, 0]
        scale = float(np.clip(state[-1] / math.sqrt(n * k), model.law.scale / 4, model.law.scale * 4))
        model = replace(model, points=points, law=model.law._replace(scale=scale))
        if size * rate / (1 - rate) < _SETTLED:
            break
    return model, terms, rate


def _sample_model(
    sample: Problem, points: Floats, assignment: Ints, noise: float, n: int
) -> tuple[_Model, Floats]:
    """The model that a solved sample shows, and its information. `noise` is the level at weight 1."""
    scaling = sample.design.derived(scale_design, False)
    directions, weights, seen = sample.design.directions[:, 0], scaling.weights[:, None], assignment >= 0
    predicted = directions @ points.T * weights
    misfit = np.take_along_axis(sample.values[:, :, 0], assignment, axis=1) * weights - predicted
    law, spread = choose_law(misfit[seen] ** 2, predicted[seen]), stray_range(predicted)
    least = law.scale / 4
    if np.quantile(np.abs(misfit[seen]), 0.9) < HARMLESS * spread:
        law = Law(least := max(float(np.abs(misfit[seen]).max()), CLEAN * rounding(predicted)))
    elif not law.departures:
        law = Law(noise if law.scale > noise / 2 else law.scale)
    rate = max(np.count_nonzero(~seen) / seen.size, MISSTATED / n**0.5)
    limit = float(scipy.special.chdtri(len(points), min(1e-3 / n + rate, 0.5)))
    model = _Model(points, law, spread / rate, limit, scaling.fit.inverse * scaling.units[:, None], least)
    return model, _information(model, directions, predicted, weights, predicted)


def extend(rows: Rows, sample: Problem, found: Result) -> Extended | None:
    """The points `found` on a sample, refitted to all the rows; None if those do not bear them out.

    `rows` holds directions, values, weights that are 1 at the sample's least noise, and offsets.
    """
    n, k = len(rows.arrays[0]), len(found.points)
    first, known = _sample_model(sample, found.points, found.assignment, float(np.min(found.noise)), n)
    thinned = replace(rows, arrays=tuple(array[::_THINNING] for array in rows.arrays), check=False)
    try:
        information = replace(thinned, check=True).sum(partial(_information, first))
    except InputError:
        rows.sum(lambda *_: 0)  # The fault's place in the whole is what the caller needs.
        raise
    # The sample's rows keep every coordinate seen, however the thinning falls.
    information = information + known / _THINNING
    rough = _converge(thinned, first, information, _SLOWEST, tabled=False)
    if rough is None:
        return None
    information, rate = information * _THINNING, rough[2] + math.sqrt(len(known[0]) * _THINNING / n)
    final = _converge(rows, rough[0], information, min(rate, _SLOWEST), largest=_SURPRISE)
    if final is None:
        information = rows.sum(partial(_information, first))
        if (final := _converge(rows, first, information, _SLOWEST)) is None:
            return None
    model, terms, _ = final
    before, after = (
        np.einsum("da,gab,db->gd", first.whiten, np.linalg.inv(each), first.whiten) ** 0.5
        for each in (known, information)
    )
    unresolved, ratio = (
        found.stderr > _MOST_INFLATION * first.law.scale * before,
        model.law.scale / first.law.scale,
    )
    stderr = found.stderr * (after / before) ** np.where(unresolved, 0.5, 1) * max(ratio, 1)
    stderr = np.maximum(stderr, 4 * np.spacing(np.abs(model.points)))
    if (pair_points(found.points, np.maximum(found.stderr, stderr), model.points) < 0).any():
        return None
    table = np.concatenate(terms.tables)
    return Extended(
        model.points,
        stderr,
        table[:, :k],
        table[:, k:].astype(bool),
        ratio,
        math.sqrt(terms.sums[-1] / terms.sums[0]),
    )
