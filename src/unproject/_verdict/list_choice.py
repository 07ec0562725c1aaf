"""Which problems are best searched and judged point by point, as lists. This loads no kernels."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.design import Design
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.freedom import bridged_blocks
from unproject._numerics.scaling import scale_design

_MOST_DIMENSIONS, _MOST_VIEWS = 4, 16
_CLEAN = 1e-6
"""Noise below this share of the spread leaves too few ghosts to matter."""
_APART = 0.05
"""Points times noise, over the spread, below which a view's values seldom run together."""
_SMALL_COMBINATIONS, _SMALL_VALUES = 5_000, 2_000


def is_brittle(design: Design) -> bool:
    """Whether a few views alone tie the coordinates together."""
    return len(design.derived(bridged_blocks)) > 1


def is_small(design: Design, counts: Ints) -> Bools:
    """Whether a full search takes only milliseconds, for each row of counts of the values in each view."""
    ways = -(-design.d // design.r) * np.log(np.maximum(counts.max(axis=-1), 1.5))
    return np.asarray((ways <= math.log(_SMALL_COMBINATIONS)) & (counts.sum(axis=-1) <= _SMALL_VALUES))


def prefers_lists(problem: Problem) -> bool:
    """Whether a complete scalar problem is noisy and has so few views that ghosts are the main risk."""
    return may_prefer_lists(problem.design) and bool(
        prefer_lists(problem.design, problem.values[None, :, :, 0])[0]
    )


def may_prefer_lists(design: Design) -> bool:
    return 2 <= design.d <= _MOST_DIMENSIONS and design.d < design.n <= _MOST_VIEWS


def prefer_lists(design: Design, values: Floats) -> Bools:
    """`prefers_lists` for the values of many events, shape (events, n, m), which NaN may pad."""
    scaling = design.derived(scale_design, False)
    present = ~np.isnan(values)
    k = np.maximum(present[:, 0].sum(axis=1), 1)
    weighted = np.where(present, values, 0.0) * scaling.weights[:, None]
    means = weighted.sum(axis=2) / k[:, None]
    spread = np.sqrt((((weighted - means[:, :, None]) * present) ** 2).sum(axis=(1, 2)) / (k * design.n))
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
