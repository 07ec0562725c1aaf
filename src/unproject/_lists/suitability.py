"""Which problems are best searched and judged point by point, as lists. This loads no kernels."""

from __future__ import annotations

import numpy as np

from unproject._model.design import Design
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.scaling import scale_design
from unproject._numerics.spread import rough_spread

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
        or not np.count_nonzero(complete)
    ):
        return np.full(len(values), design.d <= _MOST_DIMENSIONS)
    values = values[..., 0] if views.shifts is None else values[..., 0] - views.shifts.floats
    return ~complete | _ghosts_are_the_risk(design, values)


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
    small = counts.sum(axis=-1) <= _SMALL_VALUES
    if design.r == 1 or design.d >= 2 * design.r:  # Otherwise two views check each other already.
        small &= np.maximum(counts.max(axis=-1), 1.5) <= _SMALL_COMBINATIONS ** (1 / -(-design.d // design.r))
    return np.asarray(small)


def _ghosts_are_the_risk(design: Design, values: Floats) -> Bools:
    """Whether complete scalar events, shape (events, n, m), are noisy and have few views."""
    if not (2 <= design.d <= _MOST_DIMENSIONS and design.d < design.n <= _MOST_VIEWS):
        return np.zeros(len(values), bool)
    scaling = design.derived(scale_design, False)
    few, noise = design.n <= design.d + 2 and scaling.fit.rank == design.d, design.derived(_least_noise)
    if few and noise > _CLEAN * np.fmax.reduce(np.abs(values), None, initial=0):  # It bounds the spread.
        return np.ones(len(values), bool)
    weighted, k = values * scaling.weights[:, None], (values[:, 0] == values[:, 0]).sum(axis=1)
    spread = rough_spread(weighted[..., None])
    if noise:
        return np.asarray((noise > _CLEAN * spread) & (few or k * noise < _APART * spread))
    basis, means = scaling.fit.basis, np.nansum(weighted, axis=2) / np.maximum(k, 1)[:, None]
    misfit = means - np.einsum("nd,ed->en", basis, np.einsum("nd,en->ed", basis, means))
    return np.asarray((np.sqrt(k * (misfit**2).sum(axis=1) / scaling.fit.spare) > _CLEAN * spread) & few)


def _least_noise(design: Design) -> float:
    return 0.0 if design.noise is None else float(design.noise.min())
