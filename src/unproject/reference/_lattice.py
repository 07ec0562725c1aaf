"""Algorithms 1 and 2 and the random shift of section 3.3, in exact arithmetic on FLINT's LLL.

The last of d + 1 directions is a combination of the others, so each of its values is the same combination
of one value from each other measurement. Finding those values is a subset sum, and so a short vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import flint
import numpy as np

from unproject._model.context import make_generator
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.types import Floats, Ints, Objects
from unproject._result.result import RecoveryError, lexicographic_order
from unproject.reference._bounds import beta_bound, phase_beta_bound
from unproject.reference._input import as_positive, read_complete

_CHANCE_BITS = 10
"""A choice is accepted if fewer than 2^-10 wrong ones are expected to fit as well."""
_SLACK_BITS = 2
"""Bits of beta beyond the precision. The right vector is a few units long anyway, so they cost little."""
_LADDER = 0.85
"""Each beta tried on rounded input has this share of the last one's bits."""


@dataclass(frozen=True, eq=False)
class SubsetSum:
    """The first d + 1 measurements as integers, and the subset sum that they define."""

    directions: Objects
    """Shape (d + 1, d), over `direction_scale`."""
    direction_scale: int
    values: Objects
    """Shape (d + 1, k), over `value_scale`."""
    value_scale: int
    weights: Objects
    """The paper's a, shape (d, k), over `scale`."""
    targets: Objects
    """The last measurement, shape (k,), over `scale`."""
    scale: int

    def basis(self, t: int, beta: Fraction) -> list[list[int]]:
        """Step 7, one basis vector a row, with the last coordinate rounded to an integer."""
        column = [self.targets[t], *-self.weights.ravel()]
        above, below = beta.numerator, beta.denominator * self.scale
        return [
            [int(i == j) for j in range(len(column))] + [(2 * above * entry + below) // (2 * below)]
            for i, entry in enumerate(column)
        ]

    def short_vector(self, t: int, beta: Fraction) -> tuple[int, Objects]:
        """Step 8: the coefficients z0 and z, shape (d, k), of LLL's first vector."""
        first = [int(entry) for entry in flint.fmpz_mat(self.basis(t, beta)).lll().tolist()[0]]
        return first[0], np.array(first[1:-1], dtype=object).reshape(self.weights.shape)

    def solve(self, chosen: Objects) -> Floats:
        """Step 12: the points, shape (m, d), whose first d projections are the columns of `chosen`."""
        solution = flint.fmpz_mat(self.directions[:-1].tolist()).solve(flint.fmpz_mat(chosen.tolist()))
        integers, denominator = _numerators(solution)
        return np.array((integers.T * self.direction_scale) / (denominator * self.value_scale), dtype=float)

    @property
    def least_length(self) -> Fraction:
        """A lower bound on lambda(X): a lattice vector has a projection of at least the values' unit."""
        norm = math.isqrt((self.directions**2).sum()) + 1
        return Fraction(self.direction_scale, self.value_scale * norm)


def make_subset_sum(directions: Numbers, values: Objects, value_scale: int) -> SubsetSum:
    """Steps 1 to 5. `values` holds the first d + 1 measurements as integers over `value_scale`."""
    matrix, direction_scale = directions.scaled
    try:
        combination = flint.fmpz_mat(matrix[:-1].T.tolist()).solve(flint.fmpz_mat(matrix[-1:].T.tolist()))
    except ZeroDivisionError:
        raise RecoveryError("the first d directions are linearly dependent") from None
    factors, below = _numerators(combination)
    weights, targets = factors * values[:-1], below * values[-1]
    return SubsetSum(matrix, direction_scale, values, value_scale, weights, targets, below * value_scale)


def _numerators(matrix: Any) -> tuple[Objects, int]:
    integers, denominator = matrix.numer_denom()
    return np.array([list(map(int, row)) for row in integers.tolist()], dtype=object), int(denominator)


def _read(directions: Any, values: Any) -> tuple[Numbers, Numbers]:
    matrix, numbers = read_complete(directions, values)
    n, d = matrix.floats.shape
    if n <= d:
        raise InputError(f"directions has {n} rows, and the lattice algorithms need d + 1 = {d + 1}")
    return matrix.map(lambda array: array[: d + 1]), numbers.map(lambda array: array[: d + 1])


def _read_magnitudes(directions: Any, magnitudes: Any) -> tuple[Numbers, Numbers]:
    try:
        matrix, numbers = _read(directions, magnitudes)
    except InputError as error:
        raise InputError(str(error).replace("values", "magnitudes")) from None
    if numbers.floats.shape[1] != 1:
        raise InputError(f"magnitudes must have one entry for each direction, not {numbers.floats.shape[1]}")
    if numbers.floats.min() < 0:
        raise InputError(f"magnitudes[{np.argmin(numbers.floats)}] is negative")
    return matrix, numbers


def lattice_bases(directions: Any, values: Any, beta: Any) -> list[list[list[int]]]:
    """The k bases that Algorithm 1 reduces in step 7.

    Parameters
    ----------
    directions : (n, d)
    values : (n, k), each row in any order
    beta : positive number

    Returns
    -------
    list of k bases
        Each has dk + 1 rows of dk + 2 Python integers. A row that is +-(1, z, small), with z holding one 1
        for each measurement, marks one point's values.

    Raises
    ------
    InputError
        If the shapes disagree, or there are fewer than d + 1 measurements.
    RecoveryError
        If the first d directions are dependent.

    Examples
    --------
    >>> data = unproject.simulate(3, 2, 4)
    >>> np.shape(unproject.reference.lattice_bases(data.directions, data.values, 2**40))
    (2, 7, 8)
    """
    matrix, numbers = _read(directions, values)
    problem, scale = make_subset_sum(matrix, *numbers.scaled), as_positive(beta, "beta")
    return [problem.basis(t, scale) for t in range(len(problem.targets))]


def lattice_recover(directions: Any, values: Any, beta: Any = None) -> Floats:
    """Algorithm 1: k linearly independent points from the first d + 1 measurements.

    Parameters
    ----------
    directions : (n, d)
    values : (n, k), each row in any order
    beta : positive number, optional
        By default the theorem's bound on exact input, and what the digits support on rounded input.

    Returns
    -------
    (k, d) float64, rows in lexicographic order

    Raises
    ------
    InputError
        If the shapes disagree, or there are fewer than d + 1 measurements.
    RecoveryError
        Where the algorithm returns "failure".

    Examples
    --------
    >>> data = unproject.simulate(5, 2, 6)
    >>> points = unproject.reference.lattice_recover(data.directions, data.values)
    >>> bool(unproject.matching_error(points, data.points) < 1e-9)
    True
    """
    matrix, numbers = _read(directions, values)
    problem = make_subset_sum(matrix, *numbers.scaled)
    # Whatever the labels, the k subset sums add up to the sum of all weights. Only rounding breaks that.
    gap = abs(problem.targets.sum() - problem.weights.sum())
    shown = _size(problem).bit_length() - gap.bit_length() + _SLACK_BITS
    return _algorithm_1(problem, beta, bits=shown if gap else 0, exact=not gap)


def _algorithm_1(problem: SubsetSum, beta: Any, bits: float, exact: bool) -> Floats:
    d, k = problem.weights.shape
    # The variance of a subset sum over random choices. One point leaves no choice, so its size stands in.
    centred = k * problem.weights - problem.weights.sum(axis=1, keepdims=True)
    spread = math.isqrt((centred**2).sum() // k**3) if k > 1 else _size(problem)

    def choose(t: int, scale: Fraction) -> Ints | None:
        z0, z = problem.short_vector(t, scale)
        if not z0 or (np.count_nonzero(z, axis=1) != 1).any() or (z.sum(axis=1) != z0).any():
            return None
        residual = problem.targets[t] - problem.weights[z != 0].sum()
        return np.asarray(np.argmax(z != 0, axis=1)) if _beats_chance(residual, spread, k**d) else None

    def bound() -> int:
        return beta_bound(d, k, shortest=problem.least_length)

    for scale in _betas(problem, beta, bits, d * math.log2(k), bound if exact else None):
        choices: list[Ints] = []
        while len(choices) < k and (choice := choose(len(choices), scale)) is not None:
            choices.append(choice)
        if len(choices) == k and (np.arange(k) == np.sort(choices, axis=0).T).all():
            points = problem.solve(np.take_along_axis(problem.values[:-1], np.transpose(choices), axis=1))
            return points[lexicographic_order(points)]
    raise _failure("Algorithm 1", beta, "the points may be linearly dependent")


def lattice_phase(directions: Any, magnitudes: Any, beta: Any = None) -> Floats:
    """Algorithm 2: a real signal from the first d + 1 magnitudes of its projections.

    Parameters
    ----------
    directions : (n, d)
    magnitudes : (n,)
    beta : positive number, optional
        By default the theorem's bound on exact input, and what the digits support on rounded input.

    Returns
    -------
    (d,) float64
        The sign cannot be known, so the largest entry is made positive.

    Raises
    ------
    InputError
        If the shapes disagree, or there are fewer than d + 1 measurements.
    RecoveryError
        If no signs fit.

    Examples
    --------
    >>> directions = np.random.default_rng(0).standard_normal((4, 3))
    >>> unproject.reference.lattice_phase(directions, abs(directions @ [1, -2, 3])).round(6).tolist()
    [1.0, -2.0, 3.0]
    """
    matrix, numbers = _read_magnitudes(directions, magnitudes)
    problem = make_subset_sum(matrix, *numbers.scaled)
    d = len(problem.weights)

    def bound() -> int:
        return phase_beta_bound(d, length=problem.least_length)

    for scale in _betas(problem, beta, numbers.written_bits, d, bound if _may_be_exact(numbers) else None):
        z0, z = problem.short_vector(0, scale)
        if z0 and (abs(z) == abs(z0)).all():
            residual = problem.targets[0] - (problem.weights * (z // z0)).sum()
            if _beats_chance(residual, _size(problem), 2**d):
                return _upright(problem.solve(problem.values[:-1] * (z // z0))[0])
    raise _failure("Algorithm 2", beta, "the signal may be zero")


def shifted_phase(directions: Any, magnitudes: Any, rng: Any = 0) -> Floats:
    """Section 3.3: Algorithm 1 on the points z + x and z - x, for a random z.

    Parameters
    ----------
    directions : (n, d)
    magnitudes : (n,)
    rng : int or Generator

    Returns
    -------
    (d,) float64
        The sign cannot be known, so the largest entry is made positive.

    Raises
    ------
    InputError
        If the shapes disagree, or there are fewer than d + 1 measurements.
    RecoveryError
        Where Algorithm 1 returns "failure".

    Examples
    --------
    >>> directions = np.random.default_rng(0).standard_normal((4, 3))
    >>> unproject.reference.shifted_phase(directions, abs(directions @ [1, -2, 3])).round(6).tolist()
    [1.0, -2.0, 3.0]
    """
    matrix, numbers = _read_magnitudes(directions, magnitudes)
    size = np.linalg.norm(numbers.floats) / (np.linalg.norm(matrix.floats) or 1)
    shift, shift_scale = Numbers(size * make_generator(rng).standard_normal(len(matrix.floats) - 1)).scaled
    (rows, row_scale), (values, value_scale) = matrix.scaled, numbers.scaled
    centres, halves = (rows @ shift)[:, None] * value_scale, values * (row_scale * shift_scale)
    shifted = np.hstack([centres + halves, centres - halves])
    problem = make_subset_sum(matrix, shifted, value_scale * row_scale * shift_scale)
    first, second = _algorithm_1(problem, None, numbers.written_bits, _may_be_exact(numbers))
    return _upright((first - second) / 2)


def _may_be_exact(numbers: Numbers) -> bool:
    """Values that fill a float64's mantissa were rounded to fit it."""
    return not 48 <= numbers.written_bits <= 53


def _size(problem: SubsetSum) -> int:
    return math.isqrt((problem.weights**2).sum()) or 1


def _betas(
    problem: SubsetSum, beta: Any, bits: float, choice_bits: float, bound: Callable[[], int] | None
) -> Iterator[Fraction]:
    """The caller's beta, or else those that suit at most `bits` good bits and then the theorem's.

    A beta above the inverse of the rounding error makes the right vector long. `bits` only bounds the
    precision, so smaller ones follow, down to where no fit could be told from chance.
    """
    if beta is not None:
        yield as_positive(beta, "beta")
        return
    while bits >= choice_bits + _CHANCE_BITS:
        yield Fraction(problem.scale << int(bits), _size(problem))
        bits *= _LADDER
    if bound is not None:
        yield Fraction(bound())


def _beats_chance(residual: int, spread: int, choices: int) -> bool:
    """Step 9, in a form that rounded data can pass: a wrong choice leaves a residual of about `spread`."""
    return bool((abs(residual) * choices) << _CHANCE_BITS <= spread)


def _upright(signal: Floats) -> Floats:
    return signal if signal[np.argmax(np.abs(signal))] >= 0 else -signal


def _failure(algorithm: str, beta: Any, degenerate: str) -> RecoveryError:
    cause = "The values may have too few digits" if beta is None else "beta may not suit the values' digits"
    return RecoveryError(
        f"{algorithm} found no short vector that fits. {cause}, or {degenerate}; "
        "unproject.recover needs fewer digits and can use more measurements."
    )
