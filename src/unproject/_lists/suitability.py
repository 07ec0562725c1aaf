"""Which problems are best searched and judged point by point, as lists. This loads no kernels."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.design import Design
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.scaling import scale_design

_MOST_DIMENSIONS, _MOST_VIEWS = 4, 16
_CLEAN = 1e-6
"""Noise below this share of the spread leaves too few ghosts to matter."""
_APART = 0.05
"""Points times noise, over the spread, below which a view's values seldom run together."""
_BRIEF_VALUES = 50_000
_SMALL_COMBINATIONS, _SMALL_VALUES = 5_000, 2_000


def suits(problem: Problem) -> bool:
    """Whether only this engine can judge the problem, or this one better than that for rows."""
    recorded, complete = problem.recorded, np.array([problem.complete])
    values, extras = recorded.numbers.floats[None], (recorded.noise is not None, bool(recorded.attributes))
    return bool(suit(problem.design, values, complete, *extras)[0]) or not (
        problem.complete or _has_usual_length(problem)
    )


def suit(design: Design, values: Floats, complete: Bools, own_noise: bool, attributes: bool) -> Bools:
    """`suits` for events of shape (events, n, m, r), of which some have exactly k values in each view."""
    views = design.views
    if design.r > 1 or not views.linear or views.coverage.period is not None:
        return np.ones(len(values), bool)
    if (
        design.d > _MOST_DIMENSIONS
        or own_noise
        or attributes
        or not views.coverage.whole
        or not complete.any()
    ):
        return np.full(len(values), design.d <= _MOST_DIMENSIONS)
    return ~complete | _ghosts_are_the_risk(
        design, values[..., 0] - (0 if views.shifts is None else views.shifts.floats)
    )


def _has_usual_length(problem: Problem) -> bool:
    """Whether so many rows hold one value a point that the solvers for complete rows can use them."""
    k = problem.k if problem.k_stated else int(np.bincount(problem.counts).argmax())
    return bool(k and np.count_nonzero(problem.counts == k) > max(problem.design.d, problem.design.n / 4))


def needs_no_plan(problem: Problem) -> bool:
    """Whether the search is soon done, and either is small or has no other solver beside it."""
    alone = (
        problem.design.r > 1
        and problem.design.d < 2 * problem.design.r
        and problem.values.size <= _BRIEF_VALUES
    )
    return alone or bool(is_small(problem.design, problem.counts))


def is_small(design: Design, counts: Ints) -> Bools:
    """Whether a full search takes only milliseconds, for each row of counts of the values in each view."""
    ways = -(-design.d // design.r) * np.log(np.maximum(counts.max(axis=-1), 1.5))
    ways *= design.r == 1 or design.d > 2 * design.r - 1
    return np.asarray((ways <= math.log(_SMALL_COMBINATIONS)) & (counts.sum(axis=-1) <= _SMALL_VALUES))


def _ghosts_are_the_risk(design: Design, values: Floats) -> Bools:
    """Whether complete scalar events, shape (events, n, m), are noisy and have few views."""
    if not (2 <= design.d <= _MOST_DIMENSIONS and design.d < design.n <= _MOST_VIEWS):
        return np.zeros(len(values), bool)
    scaling, present = design.derived(scale_design, False), values == values
    k = np.maximum(present[:, 0].sum(axis=1), 1)
    weighted = np.where(present, values, 0.0) * scaling.weights[:, None]
    means = np.einsum("enm->en", weighted) / k[:, None]
    centred = (weighted - means[:, :, None]) * present
    spread = np.sqrt(np.einsum("enm,enm->e", centred, centred) / (k * design.n))
    spread = np.where(k > 1, spread, np.abs(means).max(axis=1))
    if design.noise is not None:
        noise = np.full(len(values), design.noise.min())
    else:
        basis = scaling.fit.basis
        misfit = means - np.einsum("nd,ed->en", basis, np.einsum("nd,en->ed", basis, means))
        noise = np.sqrt(k * (misfit**2).sum(axis=1) / scaling.fit.spare)
    few = design.n <= design.d + 2 and scaling.fit.rank == design.d
    apart = (k * noise < _APART * spread) & (design.noise is not None)
    return np.asarray((noise > _CLEAN * spread) & (few | apart))
