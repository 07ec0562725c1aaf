"""Moments by fitting instead of averaging (section 5 of the paper), which needs no Gaussian directions.

The sum of a row's squared values is w'Mw, and that of its cubes is T(w, w, w), whatever the labels. M has
low rank, so positive semidefiniteness fixes it from far fewer rows than it has entries (Kueng, Rauhut and
Terstiege). T then has few unknowns, since it lies in M's range.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement, permutations

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from unproject._model.context import Deadline
from unproject._model.types import Floats

_SHORT_ROW = 0.1
"""Rows are brought to equal length, except that short ones are not magnified beyond this share of the mean
squared length: they hold mostly noise."""
_STEP_GROWTH = 1.1
_CUBIC_STEPS = 200


class Lifting:
    """The programme: minimise `|balance(diag(rows M rows') - targets)|` over positive semidefinite M.

    No penalty on the trace is needed. The directions are white, so the mean of the targets fixes it.
    """

    def __init__(self, directions: Floats, squares: Floats) -> None:
        """`directions`, shape (n, d), has orthogonal columns of one length; `squares` estimates each w'Mw."""
        lengths = np.einsum("ij,ij->i", directions, directions)
        self.scales: Floats = 1 / np.sqrt(lengths + _SHORT_ROW * lengths.mean())
        self.rows: Floats = directions * self.scales[:, None]
        self.targets: Floats = squares * self.scales**2
        identity = lengths * self.scales**2
        self._identity = identity / np.linalg.norm(identity)
        # The identity's image is longer than any other matrix's by the root of (d + 2) / 2. Shrinking that
        # one component of the misfit lets the steps be (d + 2) / 2 times as long.
        self._shrink = 1 - math.sqrt(2 / (directions.shape[1] + 2))

    def balance(self, misfit: Floats) -> Floats:
        return np.asarray(misfit - self._identity * (self._shrink * (self._identity @ misfit)))

    def descend(self, start: Floats, rank: int) -> Iterator[tuple[Floats, float]]:
        """Accelerated projected gradient steps, without end: each M and its relative misfit.

        M is kept to at most `rank`; at full rank the programme is convex.
        """
        matrix = ahead = start
        misfit = misfit_ahead = self.balance(((self.rows @ start) * self.rows).sum(axis=1) - self.targets)
        size = float(np.linalg.norm(self.balance(self.targets)))
        step, run = len(start) ** 2 / len(self.rows), 0
        while True:
            gradient = (self.rows.T * self.balance(misfit_ahead)) @ self.rows
            while True:
                moved, moved_misfit = self._project(ahead - step * gradient, rank)
                # The objective is quadratic, so these two differences give its exact curvature on the way.
                change, distance = np.linalg.norm(moved_misfit - misfit_ahead), np.linalg.norm(moved - ahead)
                if step * change**2 <= distance**2 or change <= 1e-13 * size:
                    break
                step /= 2
            # Momentum starts again whenever it points uphill (O'Donoghue and Candes).
            run = 0 if np.vdot(ahead - moved, moved - matrix) > 0 else run + 1
            momentum = run / (run + 3)
            ahead = moved + momentum * (moved - matrix)
            misfit_ahead = moved_misfit + momentum * (moved_misfit - misfit)
            matrix, misfit, step = moved, moved_misfit, step * _STEP_GROWTH
            yield matrix, float(np.linalg.norm(misfit)) / size

    def _project(self, matrix: Floats, rank: int) -> tuple[Floats, Floats]:
        """The nearest positive semidefinite matrix of at most this rank, and its misfit."""
        sizes, vectors = np.linalg.eigh(matrix)
        kept = np.flatnonzero(sizes > 0)[-rank:]
        factor = vectors[:, kept] * np.sqrt(sizes[kept])
        seen = self.rows @ factor
        return factor @ factor.T, self.balance(np.einsum("ij,ij->i", seen, seen) - self.targets)

    def third_moment(self, back: Floats, cubes: Floats, deadline: Deadline) -> Floats:
        """The symmetric T, in whitened coordinates, that best gives `cubes` as T(w, w, w)."""
        seen, m = self.rows @ back, back.shape[1]
        triples = np.array(list(combinations_with_replacement(range(m), 3))).T
        monomials = seen[:, triples[0]] * seen[:, triples[1]] * seen[:, triples[2]]
        lengths = np.linalg.norm(monomials, axis=0)
        monomials /= np.where(lengths > 0, lengths, 1.0)

        def apply(coefficients: Floats) -> Floats:
            deadline.check()
            return np.asarray(monomials @ coefficients)

        # Iteratively, because a factorisation for 30 points would run for seconds past the deadline.
        operator = LinearOperator(monomials.shape, apply, monomials.T.dot, dtype=np.float64)
        fitted = lsqr(operator, cubes * self.scales**3, atol=1e-10, btol=1e-10, iter_lim=_CUBIC_STEPS)[0]
        fitted /= np.where(lengths > 0, lengths, np.inf)
        tensor = np.zeros((m, m, m))
        tensor[tuple(triples)] = fitted / 6
        return np.asarray(sum(tensor.transpose(order) for order in permutations(range(3))))
