"""The quantities in the paper's guarantees: kappa(X), lambda(X), and the beta of Theorems 2 and 12."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import flint
import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_count, as_numbers
from unproject._model.types import Floats
from unproject.reference._input import as_positive

_MAX_BETA_BITS = 10**8
_MAX_ENUMERATED = 32
"""Points whose shortest vector is searched for. The search grows exponentially, and takes seconds here."""


def condition_number(points: Any) -> float:
    """kappa(X): the points' largest singular value over the k-th (section 2.5).

    Parameters
    ----------
    points : (k, d)

    Returns
    -------
    float
        Infinite if the points are linearly dependent.

    Raises
    ------
    InputError
        If `points` is not a matrix of real numbers.

    Examples
    --------
    >>> unproject.reference.condition_number([[3, 0], [0, 1]])
    3.0
    """
    matrix = _read_points(points).floats
    if np.linalg.matrix_rank(matrix) < len(matrix):
        return math.inf
    return float(np.linalg.cond(matrix))


def shortest_vector_length(points: Any) -> float:
    """lambda(X): the length of the shortest non-zero integer combination of the points (section 2.5).

    Parameters
    ----------
    points : (k, d)
        At most 32, linearly independent.

    Returns
    -------
    float
        The true minimum, not LLL's approximation.

    Raises
    ------
    InputError
        If the points are too many, or dependent.

    Examples
    --------
    >>> round(unproject.reference.shortest_vector_length([[10, 0], [13, 4]]), 6)
    5.0
    """
    integers, denominator = _read_points(points).scaled
    if len(integers) > _MAX_ENUMERATED:
        raise InputError(f"points has {len(integers):,} rows, above the limit of {_MAX_ENUMERATED}")
    basis = flint.fmpz_mat(integers.tolist())
    if basis.rank() < len(integers):
        raise InputError("points are linearly dependent, so they are not the basis of a lattice")
    reduced = np.array([[int(entry) / denominator for entry in row] for row in basis.lll().tolist()])
    return _enumerate(np.linalg.qr(reduced.T).R)


def _read_points(points: Any) -> Numbers:
    numbers = as_numbers(points, "points")
    if numbers.floats.ndim != 2 or not numbers.floats.size:
        raise InputError(f"points must have shape (k, d), not {numbers.floats.shape}")
    return numbers


def _enumerate(triangle: Floats) -> float:
    """Fincke and Pohst's search of the lattice that the columns of an upper triangle span."""
    best = float(triangle[0, 0] ** 2)

    def descend(level: int, partial: Floats, squares: float) -> None:
        nonlocal best
        pivot = triangle[level, level]
        centre, reach = -partial[level] / pivot, math.sqrt(best - squares) / abs(pivot)
        # Until a coefficient is non-zero, one of each pair v and -v is enough.
        for coefficient in range(math.ceil(centre - reach) if squares else 0, math.floor(centre + reach) + 1):
            longer = squares + ((coefficient - centre) * pivot) ** 2
            if longer < best and level:
                descend(level - 1, partial + coefficient * triangle[:, level], longer)
            elif 0 < longer < best:
                best = longer

    descend(len(triangle) - 1, np.zeros(len(triangle)), 0.0)
    return math.sqrt(best)


def beta_bound(d: int, k: int, *, shortest: Any = 1, delta: float = 0.01, printed: bool = False) -> int:
    """The beta with which Algorithm 1 succeeds with probability 1 - `delta` (Theorem 2).

    Parameters
    ----------
    d, k : int
    shortest : positive number
        lambda(X), or a lower bound on it.
    delta : float
    printed : bool
        Give the value as printed, with the first power of a count that the proof needs squared.

    Returns
    -------
    int

    Raises
    ------
    InputError
        If an argument is out of range, or beta would have over 10**8 bits.

    Examples
    --------
    >>> unproject.reference.beta_bound(3, 2).bit_length()
    97
    """
    d, k = as_count(d, "d"), as_count(k, "k")
    return _bound(d, d * k, 16 * k**2, 8, as_positive(shortest, "shortest"), delta, printed)


def phase_beta_bound(d: int, *, length: Any = 1, delta: float = 0.01, printed: bool = False) -> int:
    """The beta with which Algorithm 2 succeeds with probability 1 - `delta` (Theorem 12).

    Parameters
    ----------
    d : int
    length : positive number
        That of the signal, or a lower bound on it.
    delta : float
    printed : bool
        Give the value as printed, which lacks a union bound, and spends all of `delta` on each of the two
        events that the proof needs.

    Returns
    -------
    int

    Raises
    ------
    InputError
        If an argument is out of range, or beta would have over 10**8 bits.

    Examples
    --------
    >>> unproject.reference.phase_beta_bound(3).bit_length()
    51
    """
    d = as_count(d, "d")
    # Halving delta for Lemmas 13 and 15 quadruples the factor, as it does in Theorem 2.
    factor, events = (2, 4) if printed else (8, 8)
    return _bound(d, d, factor, events, as_positive(length, "length"), delta, printed)


def _bound(d: int, rank: int, factor: int, events: int, shortest: Fraction, delta: Any, printed: bool) -> int:
    """Both theorems have one form. It is evaluated in logarithms, and rounded up."""
    risk = as_positive(delta, "delta")
    if risk >= 1:
        raise InputError("delta must be below 1")
    radius = rank / 2 + math.log2(d + 1) / 2
    count = (rank + 1) * float(np.logaddexp2(radius + 1, 0))
    norm = 2 * math.sqrt(d) + math.sqrt(2 * math.log(2) * _log2(events / risk))
    bits = radius + (1 if printed else 2) * count + math.log2(factor * d * norm / math.pi)
    bits -= _log2(risk**2 * shortest)
    if bits > _MAX_BETA_BITS:
        raise InputError(f"beta would have {bits:.2g} bits, above the limit of {_MAX_BETA_BITS:,}")
    shift = max(int(bits) - 52, 0)
    return math.ceil(2 ** (bits * (1 + 1e-14) - shift)) << shift or 1


def _log2(number: Fraction) -> float:
    return math.log2(number.numerator) - math.log2(number.denominator)
