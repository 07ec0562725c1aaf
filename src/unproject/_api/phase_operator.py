"""`recover_phase` for a sparse matrix or a linear operator that is too large to form."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from unproject._model.context import Context, TimeUpError
from unproject._model.errors import InputError
from unproject._model.problem import Problem
from unproject._model.views.operator import Operator
from unproject._numerics.blas import serial_blas
from unproject._numerics.matrix_free import make_system
from unproject._result.fields import Attempt
from unproject._result.result import Result, no_points
from unproject._rows.law import HARMLESS
from unproject._rows.magnitudes import Findings, as_evidence, refit_squares, search
from unproject._verdict.conclusion import conclude

_METHOD = "douglas-rachford"
_UNCONFIRMED = (
    "Too few independent starts reached this signal to rule out a rival. If the operator fits in memory, "
    "pass it as an array, for which there are more methods."
)
_MOST_FORMED = 4_000_000
"""Entries up to which an operator is formed, so that it has the reach and the verdict of an array."""


def as_directions(given: Any) -> Any:
    """A small sparse matrix or operator as an array, and a large one as an `Operator`."""
    if len(given.shape) == 2 and math.prod(map(int, given.shape)) <= _MOST_FORMED and hasattr(given, "tocsr"):
        return given
    operator = Operator(given)
    n, _, d = operator.shape
    if n * d > _MOST_FORMED:
        return operator
    return np.column_stack([operator.forward(np.eye(1, d, j)[0]) for j in range(d)])


def solve_operator(problem: Problem, context: Context, method: str, intensities: bool) -> Result:
    """For a problem whose views are an `Operator`, with one value in each."""
    design, operator, began = problem.design, problem.design.views, time.perf_counter()
    assert isinstance(operator, Operator)
    if method not in ("auto", _METHOD):
        raise InputError(f'method "{method}" needs the directions as an array; an operator takes "{_METHOD}"')
    measured, values = problem.present[:, 0], np.nan_to_num(problem.values[:, 0, 0])
    weights = measured / (1.0 if design.noise is None else design.noise[:, 0])
    with serial_blas():
        operator.check_adjoint(context.rng)
        try:
            system = make_system(operator, measured * 1.0 if intensities else weights, context)
            found = search(system, np.sqrt(np.maximum(values, 0)) if intensities else values)
            if intensities and found.best is not None and found.complete:
                refit_squares(system.with_weights(weights), values, found)
        except TimeUpError:
            found = Findings(timed_out=True)
    if found.best is None:
        result = no_points(problem.present, design.d, "The time limit came before any signal that fits.")
    else:
        fitted = np.abs(operator.forward(found.best.signal)) ** (1 + intensities)
        residual, veto = math.sqrt(np.mean((values - fitted)[found.best.kept] ** 2)), None
        if design.stated_noise is not None and design.noise is None and residual > HARMLESS * values.max():
            veto = f"The best fit leaves noise of {residual:.2g} in data stated to be clean."
        result = conclude(problem, as_evidence(found, measured, residual, veto), method=_METHOD)
        if (
            found.best.log_odds > 0
            and found.rival is None
            and not (veto or (found.settled and found.complete))
        ):
            result = replace(result, message=_UNCONFIRMED)
        result = replace(
            result, message=result.message + " The time limit cut the search short." * found.timed_out
        )
    return replace(
        result,
        attempts=(Attempt(_METHOD, time.perf_counter() - began, result.status.value),),
        timed_out=found.timed_out,
        views=operator,
        problem=None if intensities else problem,
    )
