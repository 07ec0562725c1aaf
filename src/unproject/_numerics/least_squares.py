"""Least squares on a matrix of directions, factorised once."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from unproject._model.types import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
MOST_LEVERAGE = 0.9
"""Holding out a row beyond this leverage would amplify its own noise instead."""
_COPIED = 40_000
"""Entries of a matrix from which it pays to avoid a copy."""
_REWEIGHTINGS = 25
_SAMPLED_ROWS, _FAINT = 5, 0.03
"""A third of the squares in a row of the hat matrix are below a fifth of their mean if directions are dense,
and below this if they are local."""


class LeastSquares:
    """A factorised matrix of directions, shape (n, d), of any rank."""

    def __init__(self, matrix: Floats) -> None:
        free: Floats = np.empty((0, matrix.shape[1]))
        self.matrix, inverse = matrix, _invert_quickly(matrix)
        self._quick = inverse is not None
        if inverse is None:
            self.basis, inverse, free = _factorise(matrix)
        self.inverse: Floats = inverse
        """Takes coordinates in `basis` to points, shape (d, rank)."""
        self.free: Floats = free
        """Rows that span what no direction sees, shape (d - rank, d)."""
        self.rank: int = inverse.shape[1]
        self.spare: int = len(matrix) - self.rank

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns that span those of the matrix, shape (n, rank). Few callers need it."""
        return np.asarray(blas.dtrmm(1.0, self.inverse, self.matrix.T, trans_a=True).T)

    @cached_property
    def rough_basis(self) -> Floats:
        """The basis in float32, which is twice as quick to form and to apply."""
        if not self._quick:
            return self.basis.astype(np.float32)
        single = self.matrix.astype(np.float32, order="C")
        return np.asarray(blas.strmm(1.0, self.inverse, single.T, trans_a=True, overwrite_b=True).T)

    @cached_property
    def leverage(self) -> Floats:
        leverage = np.vecdot(self.rough_basis, self.rough_basis).astype(np.float64)
        if leverage.max() > MOST_LEVERAGE or not self._quick:  # What a row lacks of 1 needs every digit.
            leverage = np.minimum(np.vecdot(self.basis, self.basis), 1.0)
        return np.asarray(leverage)

    @cached_property
    def squared_lengths(self) -> Floats:
        return np.asarray(np.vecdot(self.matrix, self.matrix))

    @cached_property
    def variances(self) -> Floats:
        """Of each coordinate of a solution, for unit noise in the targets."""
        return np.asarray(np.einsum("ij,ij->i", self.inverse, self.inverse))

    @cached_property
    def strengths(self) -> Floats:
        """The squared singular values."""
        return np.asarray(scipy.linalg.svdvals(self.inverse) ** -2)

    @cached_property
    def local(self) -> bool:
        """Whether some rows say next to nothing about many others, as with filters, blocks and masks."""
        n = len(self.matrix)
        if self.rank < 4 or n < 4 * _SAMPLED_ROWS:
            return False
        rows = np.append(np.arange(0, n, -(-n // _SAMPLED_ROWS)), self.leverage.argmax())
        ties = (self.rough_basis @ self.rough_basis[rows].T).T.copy() ** 2
        ties[np.arange(len(rows)), rows] = 0.0
        ties /= ties.mean(axis=1, keepdims=True) + 1e-30
        faint = (ties < _FAINT).sum(axis=1) + (ties < _FAINT**6).sum(axis=1)  # Zeros count twice.
        return bool(faint.max() > n / 3 + 2)

    def project(self, points: Floats) -> Floats:
        return _times(self.matrix, points)

    def coordinates(self, targets: Floats) -> Floats:
        """Of each column of targets, in `basis`."""
        if self._quick:
            return _times(self.inverse.T, _times(self.matrix.T, targets))
        return _times(self.basis.T, targets)

    def solve(self, targets: Floats) -> Floats:
        """The best x in `matrix @ x = targets`, for each column of targets."""
        return _times(self.inverse, self.coordinates(targets))

    def misfit(self, targets: Floats) -> Floats:
        if self._quick:
            return targets - self.project(self.solve(targets))
        return targets - _times(self.basis, self.coordinates(targets))


def _times(matrix: Floats, columns: Floats) -> Floats:
    """BLAS copies a matrix before a product with another, which costs more than two with vectors."""
    if columns.shape[1:] != (2,) or matrix.size < _COPIED:
        return matrix @ columns
    return np.column_stack([matrix @ np.ascontiguousarray(column) for column in columns.T])


def _factorise(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    n, d = matrix.shape
    basis, triangle = scipy.linalg.qr(matrix, mode="economic", check_finite=False)
    tolerance = 8 * max(n, d) ** 0.5 * d * EPSILON
    if n >= d and lapack.dtrcon(triangle)[0] > tolerance:
        return basis, lapack.dtrtri(triangle)[0], np.empty((0, d))
    left, singular, right = scipy.linalg.svd(triangle, check_finite=False)
    rank = int(np.count_nonzero(singular > tolerance * singular[0]))
    return basis @ left[:, :rank], right[:rank].T / singular[:rank], right[rank:]


def _invert_quickly(matrix: Floats) -> Floats | None:
    """By Cholesky's method, five times faster. It squares the condition number, so that must be small."""
    n, d = matrix.shape
    if n < 1.1 * d + 4:
        return None
    triangle, failed = lapack.dpotrf((matrix.T @ matrix).T, overwrite_a=True)
    if failed:
        return None
    size = np.linalg.norm(triangle)
    inverse = lapack.dtrtri(triangle, overwrite_c=True)[0]
    return np.asarray(inverse) if size * np.linalg.norm(inverse) < 4 * d else None


def fit_majority(matrix: Floats, targets: Floats, floor: float) -> tuple[Floats, Floats, float]:
    """Regression with Cauchy's weights, from zero. Returns the solution, its misfit, and their median."""
    middle = sum(matrix.shape) // 2  # A fit can match as many rows as it has unknowns, so those say nothing.
    solution, scale = np.zeros(matrix.shape[1]), np.inf
    for _ in range(_REWEIGHTINGS):
        misfit = targets - matrix @ solution
        before, scale = scale, max(float(np.partition(np.abs(misfit), middle)[middle]), floor)
        if abs(scale / before - 1) < 0.02:
            break
        weighted = matrix.T / (1 + (misfit / scale) ** 2)
        solution = solution + np.linalg.lstsq(weighted @ matrix, weighted @ misfit)[0]
    return solution, np.abs(misfit), scale


def independent_rows(matrix: Floats) -> Ints:
    """As many rows as there are columns, chosen greedily to be far from dependent."""
    pivots = lapack.dgetrf(matrix)[1]
    order = np.arange(len(matrix))
    for place, pivot in enumerate(pivots):
        order[place], order[pivot] = order[pivot], order[place]
    return order[: matrix.shape[1]]
