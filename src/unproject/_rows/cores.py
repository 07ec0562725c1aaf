"""Rows that a solver for complete data can work on when some others are faulty. Only the search uses them."""

from __future__ import annotations

import numpy as np

from unproject._model.problem import Problem
from unproject._model.types import Bools
from unproject._numerics.least_squares import fit_majority
from unproject._rows.frame import CLEAN, Frame, make_frame

_ORDINARY = 5.0
"""Times the median misfit of a row's mean; 3.4 standard deviations."""
_GROSS = 8.0
"""Times the median spread of a row, which one row in ten million passes if there are two points."""


def full_rows(problem: Problem) -> Problem | None:
    """The rows of imperfect scalar data that have the usual length, if there are enough to go on."""
    if problem.complete or problem.design.r > 1 or not problem.linear:
        return None
    k = problem.k if problem.k_stated else int(np.bincount(problem.counts).argmax())
    return _part(problem, problem.counts == k, k) if k else None


def ordinary_rows(problem: Problem) -> Problem | None:
    """A complete problem without the rows that show a fault whatever their labels; None if none does."""
    frame = problem.derived(make_frame)
    if frame.fit.spare < 4 or frame.exact:
        return None
    kept = _ordinary_means(frame) if frame.noise_dof else _ordinary_sizes(frame)
    return None if kept.all() else _part(problem, kept, frame.k)


def _part(problem: Problem, kept: Bools, k: int) -> Problem | None:
    enough = np.count_nonzero(kept) > max(problem.design.d, problem.design.n / 4)
    return problem.select(np.flatnonzero(kept)).with_k(k) if enough else None


def _ordinary_means(frame: Frame) -> Bools:
    """A stray moves its row's mean off the centroid's projection, which a robust regression finds."""
    _, misfit, scale = fit_majority(frame.fit.basis, frame.mean_misfit, CLEAN * frame.rounding)
    return misfit < _ORDINARY * scale


def _ordinary_sizes(frame: Frame) -> Bools:
    """Centred rows, such as magnitudes: a dead or saturated detector repeats its value, or is far off."""
    sizes = np.linalg.norm(frame.values, axis=1)
    _, which, repeats = np.unique(sizes / frame.scaling.weights, return_inverse=True, return_counts=True)
    stuck = (repeats[which] > 1) & ((which == 0) | (which == len(repeats) - 1))
    sizes = sizes / np.sqrt(frame.fit.leverage + 1e-300)
    return np.asarray(~stuck & (sizes < _GROSS * np.median(sizes)))
