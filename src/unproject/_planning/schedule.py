"""Runs the planned solvers in rounds of growing budgets, on any number of threads, to the same answer.

Budgets are in the solvers' modelled seconds, never the clock's. Each round is a fixed list of lanes, and the
first lane in that list to reach an answer wins, whichever finished first. Threads only run later lanes early.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from unproject._model.context import CLOCK, Context, Deadline, TimeUpError
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._planning.engines import Verdict, better, judge, suits_lists
from unproject._planning.ranking import REMOTE, Planned
from unproject._result.fields import Attempt, Status
from unproject.solvers import get_solver
from unproject.solvers.base import Step

_FIRST_BUDGET = 3.0
"""Times its own forecast that the best solver runs alone."""
_SHORTEST_BUDGET = 0.02
_MOST_LANES = 16
"""Of one restarting solver in a round."""
_LAST_RESORT = 1.0
"""Modelled seconds left to the rest once every solver with a real chance has finished."""
_JUDGING = (5e-4, 5e-3)
"""Modelled seconds that the verdict on a small candidate takes, for rows and for lists."""
_REPORT_SECONDS = 0.2


def _progress(verdict: Verdict | None) -> int:
    return 0 if verdict is None else int(verdict.result.reliable.sum())


@dataclass
class Lane:
    """One solver's line of work. It can pause and carry on."""

    entry: Planned
    problem: Problem
    """What the solver works on. Candidates are judged on `whole`."""
    whole: Problem
    context: Context
    best: Verdict | None = None
    work: float = 0.0
    seconds: float = 0.0
    finished: bool = False
    proposed: bool = False
    origin: object = None
    """Names the present run, if it began afresh."""
    _steps: Iterator[Step] | None = None

    def advance(self, budget: float, start: Floats | None, pause: Callable[[], None] = lambda: None) -> None:
        """Work until the budget is spent or there is a final answer."""
        began, goal = CLOCK.now(), self.work + budget
        try:
            while self.work < goal and not self.finished and not (self.best and self.best.final):
                self.step(start)
                pause()
                start = start if self._steps is not None else None
        finally:
            self.seconds += CLOCK.now() - began

    def restart(self) -> None:
        self._steps = self.origin = None

    def step(self, start: Floats | None = None) -> None:
        """One step of the solver, and the verdict on its candidate if it has one."""
        solver = get_solver(self.entry.method)
        self.context.deadline.check()
        if self._steps is None:
            self._steps = solver.propose(self.problem, replace(self.context, start=start))
            self.origin = object() if start is None else None
        step = next(self._steps, None)
        if step is None:
            self._steps, self.finished = None, not solver.restarts
            self.work += 1e-4
            return
        self.work += step.work
        if step.candidate is not None:
            self.work += _JUDGING[suits_lists(self.whole)] + 2e-7 * self.whole.values.size
            candidate = replace(step.candidate, origin=self.origin)
            self.best = judge(self.whole, candidate, self.context, self.entry.method, self.best)
            self.proposed = True


@dataclass
class Schedule:
    """The lanes of one call."""

    problem: Problem
    entries: list[tuple[Planned, Problem]]
    context: Context
    lanes: dict[tuple[str, int, int], Lane] = field(default_factory=dict)
    best: Verdict | None = None
    work: float = 0.0
    """Modelled seconds of the lanes that count, up to and including the winner."""
    _began: float = field(default_factory=CLOCK.now)
    _next_report: float = 0.0

    @property
    def done(self) -> bool:
        return self.best is not None and self.best.final

    def lane(self, entry: Planned, problem: Problem, number: int) -> Lane:
        if (key := (entry.method, id(problem), number)) not in self.lanes:
            context = Context(self.context.spawn().draws, Deadline(math.inf, self.context.deadline))
            self.lanes[key] = Lane(entry, problem, self.problem, context)
        return self.lanes[key]

    def begin(self, total: float) -> None:
        """Let the best solver run alone."""
        self._run_round([(self.lane(*self.entries[0], 0), min(self.first_budget, total))])

    def carry_on(self, total: float) -> None:
        """Search until there is a final answer, or `total` modelled seconds are spent."""
        budget, stale = self.first_budget, 0
        if not self.lane(*self.entries[0], 0).work:
            self.begin(total)
        while not self.done and stale < 2:
            if all(
                entry.chance < REMOTE or self.lane(entry, part, 0).finished for entry, part in self.entries
            ):
                total = min(total, self.work + _LAST_RESORT)
            budget, before = min(2 * budget, total - self.work + _SHORTEST_BUDGET), self.best
            if self.work >= total or not (jobs := list(self._share(budget))):
                return
            self._run_round(jobs)
            # A partial answer that more rounds do not improve is what the data allows.
            stale = stale + 1 if _progress(self.best) == _progress(before) > 0 else 0

    @property
    def first_budget(self) -> float:
        return max(_FIRST_BUDGET * self.entries[0][0].seconds, _SHORTEST_BUDGET)

    def _share(self, budget: float) -> Iterator[tuple[Lane, float]]:
        """Split a round's budget. Each unfinished solver gets some, as forecasts fail on unusual data."""
        open_entries = [pair for pair in self.entries if not self.lane(*pair, 0).finished]
        weights = [1 / math.sqrt(max(entry.expected_seconds, budget)) for entry, _ in open_entries]
        for (entry, problem), weight in zip(open_entries, weights, strict=True):
            share = budget * max(weight / sum(weights), 0.05)
            count = min(share / max(2 * entry.seconds, _SHORTEST_BUDGET), _MOST_LANES)
            count = max(2 * int(count / 2), 1) if get_solver(entry.method).restarts else 1
            for number in range(count):
                yield self.lane(entry, problem, number), share / count

    def _run_round(self, jobs: list[tuple[Lane, float]]) -> None:
        # The first lane of each solver is handed the best points so far, if they are a full set.
        points = None if self.best is None else self.best.result.points
        runs = []
        for lane, budget in jobs:
            handed = (
                points is not None
                and len(points) == lane.problem.k
                and lane is self.lane(lane.entry, lane.problem, 0)
            )
            lane.best = self.best
            runs.append(partial(lane.advance, budget, points if handed else None))
        spent = [lane.work for lane, _ in jobs]
        pool = ThreadPoolExecutor(self.context.n_jobs) if min(self.context.n_jobs, len(jobs)) > 1 else None
        futures = [pool.submit(run) for run in runs] if pool else []
        try:
            for place, (lane, _) in enumerate(jobs):
                if futures:
                    while not wait([futures[place]], _REPORT_SECONDS).done:
                        self._report()
                    futures[place].result()
                else:
                    runs[place](self._report)
                self.best = better(self.problem, self.best, lane.best)
                self.work += lane.work - spent[place]
                if self.done:
                    return
        except TimeUpError:
            for lane, _ in jobs:
                with suppress(TimeUpError):
                    self.best = better(self.problem, self.best, lane.best)
            raise
        finally:
            if pool:
                for lane, _ in jobs if not all(future.done() for future in futures) else ():
                    lane.context.deadline.cancel()
                pool.shutdown()

    def _report(self) -> None:
        """Seconds spent, of the time limit. Always on the caller's thread."""
        if self.context.progress is not None and (now := CLOCK.now()) >= self._next_report:
            self._next_report, limit = now + _REPORT_SECONDS, self.context.deadline.seconds
            self.context.report("searching", now - self._began, limit if math.isfinite(limit) else None)

    def attempts(self) -> tuple[Attempt, ...]:
        attempts, kept = [], None if self.best is None else self.best.result
        for method in dict.fromkeys(entry.method for entry, _ in self.entries):
            if lanes := [
                lane for lane in self.lanes.values() if lane.entry.method == method and lane.seconds
            ]:
                outcome = Status.FAILED.value if any(lane.proposed for lane in lanes) else "found nothing"
                outcome = kept.status.value if kept is not None and kept.method == method else outcome
                attempts.append(Attempt(method, sum(lane.seconds for lane in lanes), outcome))
        return tuple(attempts)
