"""Least squares on a matrix of directions, factorised once."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from unproject._model.types import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)


class LeastSquares:
    """A factorised matrix of directions, shape (n, d), of any rank."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        basis, inverse, free = _factorise_quickly(matrix) or _factorise(matrix)
        self.basis: Floats = basis
        """Orthonormal columns that span those of the matrix, shape (n, rank)."""
        self.inverse: Floats = inverse
        """Takes coordinates in `basis` to points, shape (d, rank)."""
        self.free: Floats = free
        """Rows that span what no direction sees, shape (d - rank, d)."""
        self.rank: int = basis.shape[1]
        self.spare: int = len(matrix) - self.rank

    @cached_property
    def leverage(self) -> Floats:
        return np.asarray(np.minimum(np.einsum("ij,ij->i", self.basis, self.basis), 1.0))

    @cached_property
    def squared_lengths(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.matrix, self.matrix))

    @cached_property
    def strengths(self) -> Floats:
        """The squared singular values."""
        return np.asarray(scipy.linalg.svdvals(self.inverse) ** -2)

    def solve(self, targets: Floats) -> Floats:
        """The best x in `matrix @ x = targets`, for each column of targets."""
        return self.inverse @ (self.basis.T @ targets)

    def misfit(self, targets: Floats) -> Floats:
        return targets - self.basis @ (self.basis.T @ targets)


def _factorise(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    n, d = matrix.shape
    basis, triangle = scipy.linalg.qr(matrix, mode="economic", check_finite=False)
    tolerance = 8 * max(n, d) ** 0.5 * d * EPSILON
    if n >= d and lapack.dtrcon(triangle)[0] > tolerance:
        return basis, lapack.dtrtri(triangle)[0], np.empty((0, d))
    left, singular, right = scipy.linalg.svd(triangle, check_finite=False)
    rank = int(np.count_nonzero(singular > tolerance * singular[0]))
    return basis @ left[:, :rank], right[:rank].T / singular[:rank], right[rank:]


def _factorise_quickly(matrix: Floats) -> tuple[Floats, Floats, Floats] | None:
    """By Cholesky's method, five times faster. It squares the condition number, so that must be small."""
    n, d = matrix.shape
    if n < 1.1 * d + 4:
        return None
    triangle, failed = lapack.dpotrf((matrix.T @ matrix).T, overwrite_a=True)
    if failed:
        return None
    inverse = lapack.dtrtri(triangle)[0]
    if not np.linalg.norm(triangle) * np.linalg.norm(inverse) < 4 * d:
        return None
    return blas.dtrmm(1.0, inverse, matrix.T, trans_a=True).T, inverse, np.empty((0, d))


def independent_rows(matrix: Floats) -> Ints:
    """As many rows as there are columns, chosen greedily to be far from dependent."""
    pivots = lapack.dgetrf(matrix)[1]
    order = np.arange(len(matrix))
    for place, pivot in enumerate(pivots):
        order[place], order[pivot] = order[pivot], order[place]
    return order[: matrix.shape[1]]
