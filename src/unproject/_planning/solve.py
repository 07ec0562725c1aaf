"""The one entry to the search: a validated problem goes in, and a result comes out."""

from __future__ import annotations

from dataclasses import replace

from unproject._model.context import Context, TimeUpError
from unproject._model.problem import Problem
from unproject._numerics.blas import serial_blas
from unproject._planning.advice import what_next
from unproject._planning.effort import search
from unproject._planning.ranking import Planned, plan_problem, shape_of, with_evident_k
from unproject._planning.schedule import Schedule
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._rows.frame import make_frame
from unproject._rows.misfit import means_misfit
from unproject._verdict.judge import judged_whole


def solve(problem: Problem, context: Context, method: str = "auto") -> Result:
    """`recover` for a validated problem. Whatever the outcome, it returns a result."""
    if not problem.counts.any():
        return replace(_nothing(problem, "There are no values."), problem=problem)
    with serial_blas():
        problem = with_evident_k(problem)
        planned = plan_problem(problem, method)
        schedule = Schedule(problem, [pair for pair in planned if not pair[0].refusal], context)
        timed_out = False
        try:
            search(schedule, "alternating" if method == "auto" else method)
        except TimeUpError:
            timed_out = True
        result = schedule.best or _nothing(problem, _why_nothing(schedule, planned, timed_out))
        if result.status in (Status.FAILED, Status.PARTIAL) and judged_whole(problem):
            if reason := means_misfit(problem.derived(make_frame)):
                result = replace(result, message=reason)
            else:
                result = replace(
                    result, message=f"{result.message} {what_next(shape_of(problem), timed_out)}"
                )
    return replace(
        result,
        attempts=schedule.attempts(),
        timed_out=timed_out,
        views=problem.design.views,
        problem=problem.bare(),
    )


def _why_nothing(schedule: Schedule, planned: list[tuple[Planned, Problem]], timed_out: bool) -> str:
    if timed_out:
        return "The time limit came before any points that fit."
    if len(planned) == 1 and (entry := planned[0][0]).refusal:
        return f'Method "{entry.method}" cannot apply: {entry.refusal}.'
    return "No points were found that fit." if schedule.entries else "No method can reach this problem."


def _nothing(problem: Problem, message: str) -> Result:
    return no_points(problem.present, problem.design.d, message)
