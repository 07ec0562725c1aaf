"""How long to search for a first answer, and then for readings that could rival it."""

from __future__ import annotations

import math
from dataclasses import replace

from unproject._model.context import CLOCK
from unproject._model.problem import Problem
from unproject._numerics.chance import expected_evidence
from unproject._planning.engines import Verdict, better
from unproject._planning.ranking import REMOTE, Planned, plan_ordinary_rows
from unproject._planning.schedule import Lane, Schedule
from unproject._result.fields import Status
from unproject._rows.frame import make_frame
from unproject.solvers import get_solver

_NEARLY_CLEAN = 1e-5
"""A plain fit whose noise is below this share of the spread needs no second opinion."""
_LEAST, _BRIEF = 0.3, 3.0
"""Modelled seconds: the least for any problem, and the most for one that no solver expects to reach."""
_SECOND_OPINION = 0.06
"""Modelled seconds always spent on independent starts, however quickly the first answer came."""
_AMPLE = 10
"""Nor does one with this many rows for each unknown, and the noise that was expected."""
_COARSE = 0.5
"""Points times noise, over the spread, from which most labels are in doubt."""


def search(schedule: Schedule, method: str) -> None:
    """Leave the best verdict in `schedule.best`."""
    if schedule.entries and not schedule.done:
        schedule.begin(_LEAST if schedule.first_budget < _LEAST else _worthwhile(schedule))
    if not schedule.done and _awaits_agreement(schedule.best):
        seek_rivals(schedule)
    if schedule.done:
        _try_ordinary_rows(schedule, method)
    else:
        # Most data has no fault, so the rows that show one are looked for only now.
        schedule.entries[:0] = plan_ordinary_rows(schedule.problem, schedule.entries, method)
        if schedule.entries:
            schedule.carry_on(_worthwhile(schedule))
    if schedule.best is not None and schedule.best.result.status == Status.SOLVED:
        seek_rivals(schedule)


def _awaits_agreement(verdict: Verdict | None) -> bool:
    """Whether the points are probably right, so that fresh starts are worth more than other solvers."""
    probability = () if verdict is None else verdict.result.probability
    return bool(len(probability)) and min(probability) > 0.5


def _try_ordinary_rows(schedule: Schedule, method: str) -> None:
    """Gross values can drag every start to one wrong fit, so an answer with strays is sought without them."""
    found = None if schedule.best is None else schedule.best.posterior
    if found is None or found.best.plain is None or not found.best.unexplained.any():
        return
    if cores := plan_ordinary_rows(schedule.problem, schedule.entries, method):
        aside = Schedule(schedule.problem, cores, schedule.context)
        aside.carry_on(schedule.work + _SECOND_OPINION)
        schedule.best = better(schedule.problem, schedule.best, aside.best)


def _worthwhile(schedule: Schedule) -> float:
    """The modelled seconds that a problem deserves: few when no solver gives it a real chance."""
    hopeful = [pair for pair in schedule.entries if pair[0].chance >= REMOTE and _is_determined(*pair)]
    if not hopeful:
        return min(max(3 * schedule.entries[0][0].seconds, _LEAST), _BRIEF)
    # Forecasts are for Gaussian data. If exact points surely exist, the slowest solver also gets its turn.
    turns = [3 * entry.expected_seconds for entry, part in hopeful if entry.chance > 0.5 and _is_exact(part)]
    seconds = max(300 * hopeful[0][0].expected_seconds, *turns, _BRIEF)
    limit = schedule.context.deadline.seconds
    return min(600.0 if math.isinf(limit) else 4 * limit, seconds)


def _is_exact(problem: Problem) -> bool:
    return problem.complete and problem.derived(make_frame).exact


def _is_determined(entry: Planned, problem: Problem) -> bool:
    if not problem.complete or entry.method == "search":
        return True
    frame = problem.derived(make_frame)
    # Two bits to spare, since few row means give only a rough noise level.
    return (
        expected_evidence(replace(frame.shape, bits=frame.shape.bits + 2 / max(frame.noise_dof, 1) ** 0.5))
        >= 0
    )


def seek_rivals(schedule: Schedule) -> None:
    """Noisy data can have several readings about as good. Only independent starts can show them."""
    restarting = [pair for pair in schedule.entries if get_solver(pair[0].method).restarts]
    if not restarting or schedule.best is None:
        return
    (entry, part), budget = restarting[0], _budget(schedule.best, schedule.work)
    if budget < entry.seconds / 2:
        return
    lane = Lane(entry, part, schedule.problem, schedule.context.spawn(), schedule.best)
    schedule.lanes[entry.method, id(part), -len(schedule.lanes) - 1], began = lane, CLOCK.now()
    try:
        while lane.work < budget and lane.best is not None and not lane.best.exhausted:
            lane.step()
            found = lane.best.posterior
            if found and lane.origin in found.origins and found.appraisal.beyond_chance:
                lane.restart()  # The rest of this run could tell nothing more.
    finally:
        schedule.best, lane.seconds = lane.best, CLOCK.now() - began


def _budget(verdict: Verdict, spent: float) -> float:
    if (found := verdict.posterior) is None or verdict.exhausted or found.best.hopeless:
        return 0.0
    frame, level = found.best.frame, found.best.level
    ample = level.vouched and len(found.appraisal.rows) > _AMPLE * frame.d * frame.k
    if not found.doubtful and (
        ample or level.noise <= _NEARLY_CLEAN * frame.spread or 1 in (frame.k, frame.fit.rank)
    ):
        return 0.0
    budget = _SECOND_OPINION + (0 if level.vouched and not found.doubtful else spent)
    # Few rows with most labels in doubt are where rival readings are commonest.
    crowded = frame.n < 4 * frame.d * frame.k and level.noise * frame.k > _COARSE * frame.spread
    return budget * (5 if crowded or verdict.result.status != Status.SOLVED else 1)
