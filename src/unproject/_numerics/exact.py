"""Least squares to any precision, by refining a float64 solution against exact integer residuals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from flint import fmpz, fmpz_mat

from unproject._model.context import Deadline
from unproject._model.design import Design
from unproject._model.types import Floats, Objects

_HEADROOM = 400
"""Bits kept when a long integer goes to float64, so that rows in very different units all survive."""
_STRIDE = 800
"""Bits gained from a matrix's leading bits before its whole entries are needed again."""
_KEPT = _STRIDE + _HEADROOM


@dataclass(frozen=True)
class Refined:
    """A solution `numerators / 2**shift` that leaves the residual `misfit * 2**misfit_exponent`."""

    numerators: fmpz_mat
    shift: int
    misfit: Floats
    misfit_exponent: int


def to_flint(integers: Objects) -> fmpz_mat:
    return fmpz_mat(*integers.shape, integers.ravel().tolist())


def exact_directions(design: Design) -> tuple[fmpz_mat, int]:
    """Scalar directions as integers, and their common denominator."""
    integers, below = design.numbers.map(lambda array: array[:, 0]).scaled  # Not kept: it may be large.
    return to_flint(integers), below


def from_flint(matrix: fmpz_mat) -> Objects:
    return np.array(list(map(int, matrix.entries())), dtype=object).reshape(matrix.nrows(), matrix.ncols())


def leading_floats(entries: list[int], shape: tuple[int, ...]) -> tuple[Floats, int]:
    """Floats no larger than 1, and the power of two that takes them back to these integers."""
    length = max(max(entries).bit_length(), min(entries).bit_length())
    drop = max(length - _HEADROOM, 0)
    drop *= length > 1000  # Shorter ones fit a float64 as they are.
    floats = np.array([entry >> drop for entry in entries] if drop else entries, dtype=np.float64)
    return np.ldexp(floats, drop - length).reshape(shape), length


def whole(floats: Floats, exponent: int) -> fmpz_mat:
    """The integers nearest to `floats * 2**exponent`, however large."""
    first = min(exponent, 500)
    scaled = np.rint(np.ldexp(floats, first))
    small = np.abs(scaled).max() < 2.0**62
    entries = scaled.astype(np.int64).ravel().tolist() if small else list(map(int, scaled.ravel().tolist()))
    matrix = fmpz_mat(*floats.shape, entries)
    return matrix * (1 << exponent - first) if exponent > first else matrix


def refine(
    matrix: fmpz_mat,
    targets: fmpz_mat,
    denominator: int,
    solve: Callable[[Floats], Floats],
    bits: float,
    deadline: Deadline,
) -> Refined:
    """Solve `matrix / denominator @ x = targets / denominator`, both given as integers.

    `solve` does the same in float64, for any targets. Each step gains as many bits as it is accurate to.
    The work ends once the residual has shrunk by `bits`, or stops shrinking: that is then the data's noise.
    """
    unit_exponent = denominator.bit_length()
    unit = denominator / (1 << unit_exponent)
    system = _System(matrix, unit_exponent, lambda misfit: solve(misfit / unit))
    if bits > 2 * _STRIDE:
        system = _with_leading_bits(system)
    found = _refine(system, targets, bits, deadline)
    return replace(found, misfit=found.misfit / unit)


@dataclass(frozen=True)
class _System:
    matrix: fmpz_mat
    exponent: int
    solve: Callable[[Floats], Floats]
    """For `matrix / 2**exponent`."""
    leading: _System | None = None
    """The same with the entries cut short. Long entries then enter a product only once a stride."""


def _with_leading_bits(system: _System) -> _System:
    matrix, shape = system.matrix, (system.matrix.nrows(), system.matrix.ncols())
    drop = max(matrix[place].bit_length() for place in np.ndindex(shape)) - _KEPT
    if drop < _STRIDE:
        return system
    short = fmpz_mat(*shape, [matrix[place] >> drop for place in np.ndindex(shape)])
    return replace(system, leading=_System(short, system.exponent - drop, system.solve))


def _refine(system: _System, targets: fmpz_mat, bits: float, deadline: Deadline) -> Refined:
    residual, shape = targets, (targets.nrows(), targets.ncols())
    solution = fmpz_mat(system.matrix.ncols(), shape[1])
    shift, goal, previous = 0, None, math.inf
    while True:
        entries = list(map(int, residual.entries()))
        misfit, length = leading_floats(entries, shape)
        exponent = length - system.exponent - shift
        goal = exponent - bits if goal is None else goal
        if not length or exponent <= goal or exponent > previous - 2:
            return Refined(solution, shift, misfit, exponent)
        deadline.check()
        if system.leading is None:
            change, finer = _float_step(system.solve(misfit), exponent + shift)
        else:
            drop = max(length - _KEPT, 0)
            short = fmpz_mat(*shape, [entry >> drop for entry in entries])
            stride = _refine(system.leading, short, min(exponent - goal, _STRIDE), deadline)
            finer = stride.shift - drop + system.exponent - system.leading.exponent
            change, finer = stride.numerators * (1 << max(-finer, 0)), max(finer, 0)
        shift, previous, factor = shift + finer, exponent, fmpz(1 << finer)
        residual, solution = residual * factor - system.matrix * change, solution * factor + change


def _float_step(step: Floats, exponent: int) -> tuple[fmpz_mat, int]:
    """`step * 2**exponent` as integers, and the power of two that they stand over."""
    # Keep 48 bits of the smallest coordinate's step, so that mixed units cost nothing.
    sizes = np.abs(step).max(axis=1)
    smallest = max(float(sizes[sizes > 0].min(initial=math.inf)), float(sizes.max()) * 2.0**-_HEADROOM)
    finer = max(48 - math.frexp(smallest)[1] - exponent, 0)
    return whole(step, exponent + finer), finer
