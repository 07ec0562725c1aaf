"""How long to search, and what to try once the search has ended."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from unproject._model.context import CLOCK
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem
from unproject._numerics.chance import expected_evidence
from unproject._planning.ranking import REMOTE
from unproject._planning.schedule import Lane, Schedule, is_final
from unproject._result.fields import Status
from unproject._result.result import Conclusive, Result
from unproject._rows.frame import make_frame
from unproject._rows.misfit import means_misfit
from unproject._verdict.judge import judge, judged_whole, reconcile
from unproject._verdict.uneven import hear_again
from unproject.solvers import get_solver

_NEARLY_CLEAN = 1e-5
"""A fit whose residual is below this share of the spread needs no second opinion."""
_COARSE = 0.04
"""Of the values' spread. The wrong fits seen in simulations all had twice this residual or more."""
_AGREEMENTS = 3
_SECOND_OPINION = 0.06
"""Modelled seconds always spent on independent starts, however quickly the first answer came."""


def search(schedule: Schedule, method_of_start: str) -> None:
    """Leave the best answer in `schedule.best`. A start given in the context is judged first."""
    problem = schedule.problem
    if not schedule.entries:
        return
    if schedule.context.start is not None:
        schedule.best = replace(
            judge(problem, Candidate(schedule.context.start), schedule.context), method=method_of_start
        )
    if not is_final(schedule.best):
        schedule.run(_worthwhile(schedule))
    best = schedule.best
    if best is not None and best.status == Status.SOLVED:
        _seek_second_opinions(schedule, best)
    elif best is not None and best.status != Status.AMBIGUOUS and judged_whole(problem):
        schedule.best = hear_again(problem, best, schedule.context)


def _worthwhile(schedule: Schedule) -> float:
    """The modelled seconds that a problem deserves: few when no solver gives it a real chance."""
    best, limit = schedule.entries[0][0], schedule.context.deadline.seconds
    hopeless = max(entry.chance for entry, _ in schedule.entries) < REMOTE
    if judged_whole(schedule.problem):
        frame = schedule.problem.derived(make_frame)
        # Two bits to spare, since few row means give only a rough noise level.
        hopeful = replace(frame.shape, bits=frame.shape.bits + 2 / max(frame.noise_dof, 1) ** 0.5)
        hopeless |= expected_evidence(hopeful) < 0 or means_misfit(frame) is not None
    if hopeless:
        return min(max(3 * best.seconds, 0.3), 3.0)
    patience = 600.0 if math.isinf(limit) else 4 * limit
    return min(patience, max(300 * best.expected_seconds, 3.0))


def _seek_second_opinions(schedule: Schedule, held: Result) -> None:
    """Noisy data can have several fits about as good. Only independent starts can show them."""
    restarting = [pair for pair in schedule.entries if get_solver(pair[0].method).restarts]
    if not restarting or isinstance(held, Conclusive) or held.method == "search":
        return
    problem, (entry, part) = schedule.problem, restarting[0]
    frame = part.derived(make_frame)
    if held.residual <= _NEARLY_CLEAN * frame.spread / frame.scaling.weights.max() or 1 in (
        frame.k,
        frame.fit.rank,
    ):
        return
    noise_is_known = problem.design.noise is not None or (part is problem and frame.noise_dof >= 30)
    budget = _SECOND_OPINION + (0 if noise_is_known else schedule.work)
    if frame.n < 4 * frame.d * frame.k and held.residual * frame.k > 0.5 * frame.spread:
        budget *= 5  # Few rows with most labels in doubt: where rival fits are commonest.
    if budget < entry.seconds / 2:
        return
    lane = Lane(entry, part, problem, schedule.context.spawn())
    schedule.lanes[lane.entry.method, -1], began, agreements = lane, CLOCK.now(), 0
    try:
        while lane.work < budget and agreements < _AGREEMENTS and held.status == Status.SOLVED:
            if (other := lane.step()) is not None:
                held, agreed = reconcile(problem, held, other, schedule.context)
                # Agreement with an answer that has since been replaced no longer counts.
                agreements = (agreements if held is schedule.best else 0) + agreed
                schedule.best = held
    finally:
        lane.seconds = CLOCK.now() - began
        if not agreements and held.status == Status.SOLVED and _strays_can_hide(problem, held):
            message = "No independent start reached the same points. Add measurements, or try another seed."
            doubted = np.zeros_like(held.reliable)
            schedule.best = replace(held, status=Status.FAILED, message=message, reliable=doubted)


def _strays_can_hide(problem: Problem, result: Result) -> bool:
    """Under coarse noise, imperfect lists have wrong fits that pass every test but being found twice."""
    return not problem.complete and result.residual > _COARSE * float(np.nanstd(problem.values))
