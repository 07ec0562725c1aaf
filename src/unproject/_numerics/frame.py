"""Complete scalar data in the well-scaled coordinates that solvers and the verdict work in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from unproject._design import Design
from unproject._numbers import Numbers
from unproject._numerics.chance import f_quantile
from unproject._problem import Problem, Shape
from unproject._types import Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
CLEAN = 16.0
"""A misfit within this factor of the rounding of one float64 is no sign of noise."""
_PARALLEL = 1e-7
"""Directions that agree to this are repeats. Repeats agree on any labelling, so they are no evidence."""
_UNEQUAL_ROWS = 10.0
"""Rows whose lengths differ by more than this factor may be in different units, noise included."""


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
        return np.asarray(np.einsum("ij,ij->i", self.basis, self.basis))

    @cached_property
    def squared_lengths(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.matrix, self.matrix))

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


@dataclass(frozen=True, eq=False)
class Scaling:
    """Directions with rows weighted to equal noise and columns brought to equal length."""

    weights: Floats
    """Shape (n,)."""
    units: Floats
    """Shape (d,): a point in these coordinates, times this, is in the caller's."""
    fit: LeastSquares


def scale_design(design: Design, by_length: bool) -> Scaling:
    """Weight rows by the stated noise or, with `by_length`, as if noise grew with a direction's length."""
    matrix = np.ascontiguousarray(design.directions.reshape(-1, design.d))
    if design.noise is not None:
        weights = design.noise.min() / design.noise.ravel()
    else:
        weights = 1 / design.derived(_row_lengths) if by_length else np.ones(len(matrix))
    units = 1 / _root(weights**2 @ design.derived(_squares) / len(matrix))
    if np.any(weights != 1):
        matrix = matrix * weights[:, None]
    if units.min() > 0.5 and units.max() < 2:
        units = np.ones(design.d)  # Near enough, and it saves a copy.
    scaled = matrix if np.all(units == 1) else matrix * units
    return Scaling(weights, units, LeastSquares(scaled))


def _squares(design: Design) -> Floats:
    return design.directions.reshape(-1, design.d) ** 2


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def _row_lengths(design: Design) -> Floats:
    """Row lengths once the columns are balanced too, so that no one large column decides them."""
    squares = design.derived(_squares)
    lengths = _root(squares @ np.full(design.d, 1 / design.d))
    for _ in range(2):
        columns = _root(lengths**-2 @ squares / len(squares))
        lengths = _root(squares @ columns**-2 / design.d)
    return lengths


def rows_are_unequal(design: Design) -> bool:
    """Whether the rows may be in different units, with no stated noise to weight them by."""
    if design.noise is not None:
        return False
    lengths = design.derived(_row_lengths)
    return bool(lengths.max() > _UNEQUAL_ROWS * lengths.min())


def distinct_rows(design: Design) -> Ints:
    """One row for each set of parallel directions, and none for a direction of zeros."""
    rows = design.directions[:, 0]
    units = 1 / _root(design.derived(_row_lengths) ** -2 @ design.derived(_squares))
    # Parallel rows share the ratio of any two linear forms; irrational weights keep others from sharing it.
    forms = rows @ (np.sin(np.outer(np.arange(1, design.d + 1) ** 1.5, [1.0, 2.3])) * units[:, None])
    seen = np.flatnonzero(forms.any(axis=1))
    angles = np.arctan2(*forms[seen].T) % np.pi
    ranking = np.argsort(angles, kind="stable")
    order = seen[ranking]
    close = np.flatnonzero(np.diff(angles[ranking]) < 100 * _PARALLEL)
    if not len(close):
        return seen
    first, second = (
        part / np.linalg.norm(part, axis=1, keepdims=True) for part in rows[order[[close, close + 1]]] * units
    )
    apart = np.minimum(*(np.linalg.norm(first + sign * second, axis=1) for sign in (1, -1))) > _PARALLEL
    return np.sort(np.delete(order, close[~apart] + 1))


class Frame:
    """A complete scalar problem, weighted, with each row sorted and the centroid taken out.

    A set of points is held as `offsets`, shape (d, k): `directions @ offsets` should match `values`
    up to the order within each row.
    """

    def __init__(self, problem: Problem, scaling: Scaling) -> None:
        self.problem, self.scaling, self.fit = problem, scaling, scaling.fit
        self.directions: Floats = scaling.fit.matrix
        self.n, self.d = self.directions.shape
        self.k: int = int(problem.counts[0])
        given = problem.values[:, :, 0]
        self.order: Ints = np.argsort(given, axis=1, kind="stable")[:, : self.k]
        """Where each sorted value stands in the caller's row."""
        weighted = np.take_along_axis(given, self.order, axis=1) * scaling.weights[:, None]
        means = weighted.mean(axis=1)
        self.values: Floats = weighted - means[:, None]
        """Shape (n, k): each row ascends and sums to zero."""
        self.centroid: Floats = self.fit.solve(means)
        self.centroid += self.fit.solve(means - self.directions @ self.centroid)
        self.mean_misfit: Floats = self.fit.misfit(means - self.directions @ self.centroid)
        """What the centroid leaves of the row means. It is noise alone, whatever the labels."""
        self.spread: float = _rms(self.values) * math.sqrt(self.k / max(self.k - 1, 1))
        self.magnitude: float = max(_rms(weighted), float(np.linalg.norm(self.centroid)))
        self.rounding: float = max(EPSILON * self.magnitude, 1e-140)
        """The misfit that float64 arithmetic alone leaves."""
        self.noise_dof: int = self.fit.spare if _rms(means) > 4 * self.rounding else 0
        """Samples of the noise in the row means: none if the rows came centred, as magnitudes do."""

    @cached_property
    def numbers(self) -> Numbers:
        """The caller's values with all their digits, sorted but neither weighted nor centred."""
        return self.problem.numbers.map(lambda array: np.take_along_axis(array[:, :, 0], self.order, axis=1))

    @property
    def distinct(self) -> Ints:
        return self.problem.design.derived(distinct_rows)

    @property
    def clean(self) -> bool:
        """Whether nothing known before solving shows noise beyond float64's."""
        return self.noise <= CLEAN * self.rounding

    @property
    def stated_noise(self) -> float | None:
        noise = self.problem.design.noise
        return None if noise is None else float(noise.min())

    @cached_property
    def mean_noise(self) -> float:
        """The noise level that the row means show; zero if they cannot show any."""
        squares = float(self.mean_misfit @ self.mean_misfit)
        return math.sqrt(self.k * squares / self.noise_dof) if self.noise_dof else 0.0

    @cached_property
    def noise(self) -> float:
        """The best guess at the noise before any point is found; never below float64's rounding."""
        shown = self.mean_noise if self.noise_dof else self.written_noise
        return max(shown if self.stated_noise is None else self.stated_noise, self.rounding)

    @cached_property
    def written_noise(self) -> float:
        """The rounding that the values' last digits imply, if they are float32 or short decimals; else zero.

        It matters when the row means cannot show the noise. Such values may also be exact.
        """
        sample = self.problem.values[:: max(self.n // 50, 1), :50].ravel()
        sample, weight = sample[np.abs(sample) > 0], float(self.scaling.weights.mean())
        if not sample.size:
            return 0.0
        # Steps from a hundredth of the largest value down to where float64's own rounding would show.
        steps = 10.0 ** (math.floor(math.log10(np.abs(sample).max())) - np.arange(2, 12))
        multiples = sample / steps[:, None]
        fits = np.abs(multiples - np.rint(multiples)).max(axis=1) < 1e-3
        if fits[-1] and not fits[0]:
            return float(steps[fits.argmax()]) * weight / math.sqrt(12)
        return self.magnitude * 2.0**-25 if 20 <= self.problem.numbers.written_bits <= 24 else 0.0

    @cached_property
    def most_noise(self) -> float:
        """A level that the true points' residual is unlikely to pass; infinite if nothing tells."""
        if self.stated_noise is not None:
            return self.noise * (1.25 + 4 / math.sqrt(max(self.fit.spare, 1) * self.k))
        if not self.noise_dof:
            return math.inf
        return self.noise * math.sqrt(f_quantile(self.fit.spare * max(self.k - 1, 1), self.noise_dof)) * 1.03

    @cached_property
    def shape(self) -> Shape:
        bits = math.log2(max(self.spread, self.noise) / self.noise)
        if self.clean:
            # Float64 cannot see how clean such data is. The values may be exact, however few their digits.
            written = self.problem.numbers.written_bits
            bits = math.inf if written > 64 or written < 48 else bits + 1
        k = self.k if self.spread > CLEAN * self.rounding else 1  # Copies of one point need no search.
        return Shape(d=self.fit.rank, k=k, n=len(self.distinct), bits=bits)

    def points(self, offsets: Floats) -> Floats:
        """The caller's points, shape (k, d), for the given offsets."""
        return (offsets.T + self.centroid) * self.scaling.units

    def offsets(self, points: Floats) -> Floats:
        return np.ascontiguousarray((points / self.scaling.units - self.centroid).T)


def make_frame(problem: Problem) -> Frame:
    """The frame of a complete problem. Ask for it as `problem.derived(make_frame)`."""
    design = problem.design
    plain = Frame(problem, design.derived(scale_design, False))
    if not design.derived(rows_are_unequal):
        return plain
    scaled = Frame(problem, design.derived(scale_design, True))
    if plain.noise_dof < 3 or scaled.fit.rank != plain.fit.rank or scaled.clean:
        return scaled
    return min(plain, scaled, key=_noise_model_cost)


def _noise_model_cost(frame: Frame) -> float:
    """Minus the restricted log-likelihood of the row means under this frame's weights."""
    singular = scipy.linalg.svdvals(frame.fit.inverse * frame.scaling.units[:, None])
    volume = np.log(np.maximum(singular, 1e-300)).sum() + np.log(frame.scaling.weights).sum()
    return float(frame.noise_dof * math.log(frame.noise) - volume)


def _rms(array: Floats) -> float:
    return float(np.linalg.norm(array)) / math.sqrt(array.size)
