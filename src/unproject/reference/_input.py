"""Validation that the published algorithms share."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.problem import make_problem


def read_complete(directions: Any, values: Any) -> tuple[Numbers, Numbers]:
    """Directions of shape (n, d) and values of shape (n, k): the only data that the paper treats."""
    problem = make_problem(make_design(directions), values)
    if not problem.complete:
        raise InputError("the published algorithms need scalar measurements with exactly k values each")
    present = problem.present
    return (
        problem.design.numbers.map(lambda array: array[:, 0]),
        problem.numbers.map(lambda array: array[present].reshape(len(present), -1)),
    )


def as_positive(value: Any, name: str) -> Fraction:
    """Read a positive option exactly. It may lie far outside float64's range."""
    try:
        number = Fraction(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, ArithmeticError):
        raise InputError(f"{name} must be a positive number, not {value!r:.40}") from None
    if number <= 0:
        raise InputError(f"{name} must be positive")
    return number
