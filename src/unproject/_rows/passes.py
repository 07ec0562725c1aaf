"""Carries an answer that was solved on a sample of rows over to all of them, in passes over blocks.

The sample settled the hard questions: chance, rivals, and how much the doubt over labels costs. The passes
run the same EM on every row, and check that the whole agrees with the sample.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.acceleration import extrapolate
from unproject._numerics.rowsum import Rows
from unproject._numerics.scaling import Scaling
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result, lexicographic_order
from unproject._rows.alternation import ranks
from unproject._rows.permutations import posterior

_PASSES = 60
_SETTLED = 0.2
"""Passes end when one moves the points by this many standard errors, in the mean."""
_GATE = 7.0
"""Noise levels within which a value of an imperfect row is credited to a point."""
_DRIFT = 7.0
"""Standard errors of the sample's answer by which the whole may differ from it."""
_MOST_INFLATION = 4.0
"""Errors this far above those of true labels are of unresolved points, and shrink as the fourth root of n."""


@dataclass(frozen=True)
class _Model:
    points: Floats
    noise: float
    limit: float
    """The sum of squared residuals above which a row is taken to hold a stray value."""


def _sorted_rows(model: _Model, predicted: Floats, values: Floats) -> tuple[Floats, Floats, Bools]:
    """Rows in ascending order, their squared misfit as sorted, and which are plain rearrangements."""
    k = len(model.points)
    ascending = np.sort(values, axis=1)
    squares = ((ascending[:, :k] - np.sort(predicted, axis=1)) ** 2).sum(axis=1)
    return ascending[:, :k], squares, (squares <= model.limit) & np.isnan(ascending[:, k:]).all(axis=1)


def _gram(whiten: Floats, directions: Floats, _: Floats, weights: Floats) -> Floats:
    whitened = directions @ whiten * weights
    return whitened.T @ whitened


def _em_terms(model: _Model, directions: Floats, values: Floats, weights: Floats) -> Floats:
    """The gradient, then the expected squared residual, the plain rows, and their unweighted misfit."""
    predicted = directions @ model.points.T * weights
    ascending, squares, plain = _sorted_rows(model, predicted, values * weights)
    mean, doubt, _ = posterior(predicted[plain], ascending[plain], model.noise**2)
    residual = np.zeros_like(predicted)
    residual[plain] = mean - predicted[plain]
    totals = (
        np.vdot(residual, residual) + doubt.sum(),
        plain.sum(),
        (squares / weights[:, 0] ** 2)[plain].sum(),
    )
    return np.append((residual * weights).T @ directions, totals)


def _assign(model: _Model, directions: Floats, values: Floats, weights: Floats) -> Ints:
    predicted, values = directions @ model.points.T * weights, values * weights
    order = np.argsort(values, axis=1, kind="stable")
    places = np.take_along_axis(order, ranks(predicted), axis=1)
    odd = np.flatnonzero(~_sorted_rows(model, predicted, values)[2])
    gaps = np.nan_to_num(np.abs(predicted[odd, :, None] - values[odd, None]), nan=np.inf)
    places[odd], rows = -1, np.arange(len(odd))
    for _ in range(len(model.points) if len(odd) else 0):
        point, value = np.unravel_index(gaps.reshape(len(odd), -1).argmin(axis=1), gaps.shape[1:])
        near = gaps[rows, point, value] <= _GATE * model.noise
        places[odd[near], point[near]] = value[near]
        gaps[rows, point], gaps[rows, :, value] = np.inf, np.inf
    left = ~np.isnan(np.column_stack([values, values[:, 0] * np.nan]))
    np.put_along_axis(left, places, False, axis=1)
    return np.hstack([places, left[:, :-1]]).astype(np.min_scalar_type(-values.shape[1] - 1))


def extend(rows: Rows, sample: Result, scaling: Scaling, noise: float) -> Result:
    """The sample's answer, refitted to all the rows. `rows` holds directions, values and weights.

    `scaling` is that of the sample's directions, and `noise` the sample's level at weight 1.
    """
    (k, d), n = sample.points.shape, len(rows.arrays[0])
    whiten = scaling.fit.inverse * scaling.units[:, None]
    root = np.linalg.cholesky(replace(rows, check=True, gaps=True).sum(partial(_gram, whiten)))
    inverse = whiten @ np.linalg.inv(root).T
    # Rounding errors have heavier tails than noise, and the sample's points are a little off.
    reach = max(1.3 * noise, min(30 * noise, 1e-5 * float(np.abs(sample.points / scaling.units).max())))
    model = _Model(sample.points, noise, reach**2 * float(scipy.special.chdtri(k, 1e-3 / n)))
    inflation = sample.stderr / (noise * np.linalg.norm(whiten, axis=1))
    # EM's step falls short by the share of information that the labels take, which the sample has shown.
    stride = float(np.clip(np.median(inflation) ** 2, 1, 1.8))
    history: list[tuple[Floats, Floats]] = []
    state: Floats = np.zeros((k, d))
    for done in range(_PASSES):
        rows.context.report("polishing", done, None)
        terms = rows.sum(partial(_em_terms, model))
        squares, plain, misfit = terms[-3:]
        if plain < n / 4:
            return replace(
                sample, status=Status.FAILED, message="Most rows do not fit the points of a sample."
            )
        step = terms[:-3].reshape(k, d) @ inverse * (n / plain)
        level = max(math.sqrt(max(squares - np.vdot(step, step), 0) / (k * (plain - d))), noise / 4)
        step = stride * step - (stride - 1) * step.mean(axis=0)  # The centroid needs no labels.
        history = [*history[-5:], ((state + step).ravel(), step.ravel())]
        state = extrapolate(history).reshape(k, d) if len(history) > 1 else state + step
        moved = np.linalg.norm((sample.points + state @ inverse.T - model.points) @ np.linalg.inv(inverse).T)
        model = replace(model, points=sample.points + state @ inverse.T, noise=level)
        floor = np.linalg.norm(np.spacing(model.points) / np.linalg.norm(inverse, axis=1))
        if moved < _SETTLED * level * math.sqrt(k * d) + 4 * floor:
            break
    shrink = np.linalg.norm(inverse, axis=1) / np.linalg.norm(whiten, axis=1)
    stderr = sample.stderr * np.where(inflation > _MOST_INFLATION, np.sqrt(shrink), shrink)
    stderr = np.maximum(stderr * max(model.noise / noise, 1), 4 * np.spacing(np.abs(model.points)))
    if np.any(np.abs(model.points - sample.points) > _DRIFT * np.maximum(sample.stderr, stderr)):
        sample = replace(sample, status=Status.FAILED, message="The rows disagree with a sample of them.")
    order = lexicographic_order(model.points)
    table = rows.stack(partial(_assign, replace(model, points=model.points[order])))
    return replace(
        sample,
        points=model.points[order],
        stderr=stderr[order],
        reliable=sample.reliable[order] & (sample.status != Status.FAILED),
        assignment=table[:, :k],
        unexplained=Unexplained(table[:, k:].astype(bool)),
        noise=model.noise,
        residual=math.sqrt(misfit / (k * plain)),
        precise_points=None,
    )
