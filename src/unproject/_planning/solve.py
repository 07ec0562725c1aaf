"""The one entry to the search: a validated problem goes in, and a result comes out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from unproject._lists.suitability import needs_no_plan
from unproject._model.context import CLOCK, Context, TimeUpError
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem
from unproject._numerics.blas import afford, factorising, serial_blas
from unproject._planning.advice import what_next
from unproject._planning.effort import search, seek_rivals
from unproject._planning.engines import judge, suits_lists
from unproject._planning.ranking import Planned, plan_problem, shape_of, with_evident_k, with_row_noise
from unproject._planning.schedule import Schedule
from unproject._result.fields import Attempt, Status
from unproject._result.result import Result, no_points
from unproject._verdict.restate import hold_to


def solve(problem: Problem, context: Context, method: str = "auto") -> Result:
    """`recover` for a validated problem. Whatever the outcome, it returns a result.

    Points in `context.start` are judged first.
    """
    return _run(problem, context, method, lambda schedule: search(schedule, method))


def examine(problem: Problem, context: Context) -> Result:
    """`verify` for the points in `context.start`: they are judged as a solver's would be, and stay put."""
    assert context.start is not None
    return hold_to(_run(problem, context, "auto", seek_rivals), context.start)


def _run(problem: Problem, context: Context, method: str, effort: Callable[[Schedule], None]) -> Result:
    if not np.count_nonzero(problem.counts):
        return replace(_nothing(problem, "There are no values."), problem=problem, views=problem.design.views)
    with suppress(TimeUpError):
        if (result := _search_at_once(problem, context, method)) is not None:
            return result
    schedule, planned, timed_out = Schedule(problem, [], context), [], False
    try:
        context.deadline.check()
        with serial_blas():
            if problem.design.r == 1:
                afford(context.deadline, factorising(problem.design.n, problem.design.d))
            schedule.problem = problem = with_evident_k(with_row_noise(problem))
            planned = plan_problem(problem, method)
            schedule.entries = [pair for pair in planned if not pair[0].refusal]
            if context.start is not None:
                start, name = Candidate(context.start, origin="given"), method.replace("auto", "alternating")
                schedule.best = judge(problem, start, context, name, None)
            effort(schedule)
    except TimeUpError:
        timed_out = True
    verdict = schedule.best
    result = verdict.result if verdict else _nothing(problem, _why_nothing(schedule, planned, timed_out))
    message = result.message
    if result.status in (Status.FAILED, Status.PARTIAL):
        message += " The time limit cut the search short." * (timed_out and verdict is not None)
        unfound = verdict is None or (
            verdict.posterior is not None and verdict.posterior.appraisal.chance < 0
        )
        if (
            unfound
            and planned
            and effort is not seek_rivals
            and problem.complete
            and not suits_lists(problem)
        ):
            message += f" {what_next(shape_of(problem), timed_out)}"
    attempts, views = schedule.attempts(), problem.design.views
    return replace(
        result, message=message, attempts=attempts, timed_out=timed_out, views=views, problem=problem.bare()
    )


def _search_at_once(problem: Problem, context: Context, method: str) -> Result | None:
    """The answer of a search so small that a plan would take longer, if it leaves nothing to try."""
    if method not in ("auto", "search") or context.start is not None or not needs_no_plan(problem):
        return None
    if with_evident_k(problem) is not problem or not suits_lists(problem):
        return None
    began = CLOCK.now()
    verdict = judge(problem, Candidate(np.empty((0, problem.design.d))), context, "search", None)
    if verdict is None or not verdict.final:
        return None
    attempts = (Attempt("search", CLOCK.now() - began, verdict.result.status.value),)
    vars(verdict.result).update(attempts=attempts, problem=problem.bare())  # Nobody else has seen it yet.
    return verdict.result


def _why_nothing(schedule: Schedule, planned: list[tuple[Planned, Problem]], timed_out: bool) -> str:
    if timed_out:
        return "The time limit is too short to find points that fit."
    if len(planned) == 1 and (entry := planned[0][0]).refusal:
        return f'Method "{entry.method}" cannot apply: {entry.refusal}.'
    return "No points were found that fit." if schedule.entries else "No method can reach this problem."


def _nothing(problem: Problem, message: str) -> Result:
    return no_points(problem.present, problem.design.d, message)
