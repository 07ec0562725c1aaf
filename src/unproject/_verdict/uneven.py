"""Second hearings for complete rows that do not fit with one noise level: strays, or noise that varies."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.special

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem
from unproject._result.fields import Status
from unproject._result.result import Conclusive, Result
from unproject._rows.candidate import fit_candidate
from unproject._rows.complete import judge_complete
from unproject._rows.frame import make_frame
from unproject._rows.misfit import outlying_row
from unproject._verdict.judge import judge, judge_as_lists

_PRIOR_DOF = 3.0
"""Each row's noise is drawn towards the typical level as if by this many more values: Student's t."""
_REWEIGHTINGS = 6


def hear_again(problem: Problem, best: Result, context: Context) -> Result:
    """A solved result under a looser model, or else `best`."""
    for hearing in (_with_strays, _with_row_noise):
        found = hearing(problem, best, context)
        if found is not None and found.status == Status.SOLVED:
            return replace(found, method=best.method)
    return best


def _with_strays(problem: Problem, best: Result, context: Context) -> Result | None:
    """Rows of equal length may still hold strays in place of missed values."""
    found = judge_as_lists(problem, Candidate(best.points), context)
    if found.status != Status.SOLVED or len(found.points) != problem.k:
        return found
    # The rows that hold no stray must establish the points by themselves.
    rows = np.flatnonzero(~found.unexplained.mask.any(axis=1))
    if not problem.design.d < len(rows) < problem.design.n:
        return None
    alone = judge(problem.select(rows).with_k(len(found.points)), Candidate(found.points), context)
    return found if alone.status == Status.SOLVED else None


def _with_row_noise(problem: Problem, best: Result, context: Context) -> Result | None:
    """Estimate each row's noise by reweighting. Only a fit whose one fault was an outlying row gets this."""
    frame, points, k = problem.derived(make_frame), best.points, len(best.points)
    if problem.design.stated_noise is not None or not isinstance(best, Conclusive) or k != frame.k:
        return None
    if not outlying_row(frame, fit_candidate(frame, frame.offsets(points), context.deadline)):
        return None
    units, dof = frame.scaling.weights, k - (frame.noise_dof == 0)
    for _ in range(_REWEIGHTINGS):
        fit = fit_candidate(frame, frame.offsets(points), context.deadline)
        points = frame.points(fit.offsets)
        squares = fit.row_squares(frame) * (units / frame.scaling.weights) ** 2
        typical = np.median(squares) / scipy.special.chdtri(dof, 0.5) + frame.rounding**2
        variances = (_PRIOR_DOF * typical + squares) / (_PRIOR_DOF + dof)
        levels = np.sqrt(variances) / units
        design = problem.design.with_noise(levels)
        frame = make_frame(Problem(design=design, recorded=problem.recorded, k=k))
    result = judge_complete(frame, Candidate(points), context.deadline)
    # Huber's sandwich: weights taken from the residuals make them look smaller than they are.
    scatter = float(np.mean(squares / dof / variances**2))
    slope = float(np.mean(1 / variances)) - 2 * scatter / (_PRIOR_DOF + dof)
    widening = math.sqrt(scatter * np.mean(1 / variances)) / slope
    return replace(result, stderr=result.stderr * max(widening, 1.0))
