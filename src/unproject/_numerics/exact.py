"""Least squares to any precision, by refining a float64 solution against exact integer residuals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flint import fmpz_mat

from unproject._context import Deadline
from unproject._types import Floats, Objects

_HEADROOM = 400
"""Bits kept when a long integer goes to float64, so that rows in very different units all survive."""


@dataclass(frozen=True)
class Refined:
    """A solution `numerators / 2**shift` that leaves the residual `misfit * 2**misfit_exponent`."""

    numerators: Objects
    shift: int
    misfit: Floats
    misfit_exponent: int


def to_flint(integers: Objects) -> fmpz_mat:
    return fmpz_mat(*integers.shape, integers.ravel().tolist())


def from_flint(matrix: fmpz_mat) -> Objects:
    return np.array(list(map(int, matrix.entries())), dtype=object).reshape(matrix.nrows(), matrix.ncols())


def leading_floats(entries: list[int], shape: tuple[int, ...]) -> tuple[Floats, int]:
    """Floats no larger than 1, and the power of two that takes them back to these integers."""
    length = max(max(entries).bit_length(), min(entries).bit_length())
    drop = max(length - _HEADROOM, 0)
    floats = np.array([float(entry >> drop) for entry in entries] if drop else list(map(float, entries)))
    return np.ldexp(floats, drop - length).reshape(shape), length


def refine(
    matrix: Objects,
    targets: Objects,
    denominator: int,
    solve: Callable[[Floats], Floats],
    bits: float,
    deadline: Deadline,
) -> Refined:
    """Solve `matrix / denominator @ x = targets / denominator`, both given as integers.

    `solve` does the same in float64, for any targets. Each step gains as many bits as it is accurate to.
    The work ends once the residual has shrunk by `bits`, or stops shrinking: that is then the data's noise.
    """
    exact, residual = to_flint(matrix), to_flint(targets)
    solution = np.zeros((matrix.shape[1], targets.shape[1]), dtype=object)
    unit_exponent = denominator.bit_length()
    unit = denominator / (1 << unit_exponent)
    shift, goal, previous = 0, None, math.inf
    while True:
        misfit, length = leading_floats(list(map(int, residual.entries())), targets.shape)
        misfit, exponent = misfit / unit, length - unit_exponent - shift
        goal = exponent - bits if goal is None else goal
        if not length or exponent <= goal or exponent > previous - 2:
            return Refined(solution, shift, misfit, exponent)
        deadline.check()
        step, previous = solve(misfit), exponent
        # Keep 50 bits of the smallest coordinate's step, so that mixed units cost nothing.
        sizes = np.abs(step).max(axis=1)
        smallest = max(float(sizes[sizes > 0].min(initial=math.inf)), float(sizes.max()) * 2.0**-_HEADROOM)
        finer = max(50 - math.frexp(smallest)[1] - exponent - shift, 0)
        shift += finer
        whole = list(map(int, np.rint(np.ldexp(step, min(exponent + shift, 500))).ravel().tolist()))
        if exponent + shift > 500:
            whole = [entry << (exponent + shift - 500) for entry in whole]
        residual = residual * (1 << finer) - exact * fmpz_mat(*step.shape, whole)
        solution = (solution << finer) + np.array(whole, dtype=object).reshape(step.shape)
