"""Binary tomography: choose cells of a grid, each at most once, so that every line holds a given number.

Each cell gets a probability, the most even that meets the sums. That alone settles a shape that the sums
determine. For the others, cells are drawn ever harder towards their neighbours, which favours compact shapes
and drives the probabilities to 0 and 1: mean-field annealing of an Ising model.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import expit

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints

_ATTRACTIONS = np.geomspace(1.5, 30, 100)
"""Nats by which full neighbours favour a cell, at each step. Blobs settle between 3 and 10."""
_NEIGHBOURHOOD = 1.5
"""In grid spacings: it takes in the diagonal neighbours."""
_DAMPING = 0.8
"""Undamped, the annealing oscillates; damped by a half, it freezes too soon."""
_RIDGE = 1e-3
"""Lines' sums are linearly dependent, and settled lines have no curvature."""


def binary_image(lines: Any, sums: Ints, cells: Floats, deadline: Deadline) -> Ints | None:
    """Zeros and ones that the sparse matrix `lines` takes to `sums`, or None. `cells` are their positions."""
    tree = KDTree(cells)
    spacing = np.median(tree.query(cells, 2)[0][:, 1])
    neighbours = csr_array(tree.sparse_distance_matrix(tree, _NEIGHBOURHOOD * spacing)).sign()
    neighbours /= max(neighbours.sum(axis=1).max(), 1)
    lines = csr_array(lines)
    prices: Floats = np.zeros(len(sums))
    pull = np.zeros(len(cells))
    for attraction in _ATTRACTIONS:
        deadline.check()
        prices = _newton_step(lines, sums, prices, pull)
        chances = expit(prices @ lines + pull)
        if np.array_equal(lines @ chances.round(), sums):
            return np.asarray(chances.round(), dtype=np.int64)
        pull += _DAMPING * (attraction * (neighbours @ (2 * chances) - 1) - pull)
    return None


def _newton_step(lines: Any, sums: Ints, prices: Floats, pull: Floats) -> Floats:
    """Improve the lines' Lagrange multipliers, in the dual of maximising the entropy."""

    def dual(trial: Floats) -> float:
        return float(np.logaddexp(0, trial @ lines + pull).sum() - sums @ trial)

    chances = expit(prices @ lines + pull)
    curvature = ((lines * (chances * (1 - chances))) @ lines.T).toarray() + _RIDGE * np.eye(len(sums))
    step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(curvature), lines @ chances - sums)
    before = dual(prices)
    return next(
        (trial for size in 0.5 ** np.arange(20) if dual(trial := prices - size * step) <= before), prices
    )
