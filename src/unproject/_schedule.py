"""Runs the planned solvers in rounds of growing budgets, on any number of threads, to the same answer.

Budgets are in the solvers' modelled seconds, never the clock's. Each round is a fixed list of lanes, and the
first lane in that list to reach an answer wins, whichever finished first. Threads only run later lanes early.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from unproject._context import CLOCK, Context, Deadline, TimeUpError
from unproject._plan import Planned
from unproject._problem import Problem
from unproject._result import Attempt, Result, Status
from unproject._types import Floats
from unproject._verdict.judge import judge
from unproject._verdict.list_choice import Conclusive
from unproject.solvers import get_solver
from unproject.solvers.base import Step

_FIRST_BUDGET = 3.0
"""Times its own forecast that the best solver runs alone."""
_SHORTEST_BUDGET = 0.02
_MOST_LANES = 16
"""Of one restarting solver in a round."""
_STANDING = {Status.SOLVED: 3, Status.AMBIGUOUS: 2, Status.PARTIAL: 1}


def better(first: Result | None, second: Result | None) -> Result | None:
    """The result to keep; the first on a tie."""
    return min((each for each in (first, second) if each is not None), key=_shortfall, default=None)


def _shortfall(result: Result) -> tuple[int, int, bool, float]:
    residual = math.inf if math.isnan(result.residual) else result.residual
    return -_STANDING.get(result.status, 0), -int(result.reliable.sum()), not is_final(result), residual


def is_final(result: Result | None) -> bool:
    """Whether further search would only find the same again."""
    return result is not None and (
        result.status in (Status.SOLVED, Status.AMBIGUOUS) or isinstance(result, Conclusive)
    )


@dataclass
class Lane:
    """One solver's line of work. It can pause and carry on."""

    entry: Planned
    problem: Problem
    """What the solver works on. Candidates are judged on `whole`."""
    whole: Problem
    context: Context
    best: Result | None = None
    work: float = 0.0
    seconds: float = 0.0
    judged: int = 0
    finished: bool = False
    _steps: Iterator[Step] | None = None

    def advance(self, budget: float, start: Floats | None = None) -> None:
        """Work until the budget is spent or there is a final answer."""
        began, goal = CLOCK.now(), self.work + budget
        try:
            while self.work < goal and not self.finished and not is_final(self.best):
                self.step(start)
                start = start if self._steps is not None else None
        finally:
            self.seconds += CLOCK.now() - began

    def step(self, start: Floats | None = None) -> Result | None:
        """One step of the solver, and the verdict on its candidate if it has one."""
        solver = get_solver(self.entry.method)
        self.context.deadline.check()
        if self._steps is None:
            self._steps = solver.propose(self.problem, replace(self.context, start=start))
        step = next(self._steps, None)
        if step is None:
            self._steps, self.finished = None, not solver.restarts
            self.work += 1e-4
            return None
        self.work += step.work
        if step.candidate is None:
            return None
        self.work += 5e-4 + 2e-7 * self.whole.values.size
        self.judged += 1
        result = replace(judge(self.whole, step.candidate, self.context), method=self.entry.method)
        self.best = better(self.best, result)
        return result


@dataclass
class Schedule:
    """The lanes of one call."""

    problem: Problem
    entries: list[tuple[Planned, Problem]]
    context: Context
    lanes: dict[tuple[str, int], Lane] = field(default_factory=dict)
    best: Result | None = None
    work: float = 0.0
    """Modelled seconds of the lanes that count, up to and including the winner."""

    def lane(self, entry: Planned, problem: Problem, number: int) -> Lane:
        if (entry.method, number) not in self.lanes:
            context = replace(self.context.spawn(), deadline=Deadline(math.inf, self.context.deadline))
            self.lanes[entry.method, number] = Lane(entry, problem, self.problem, context)
        return self.lanes[entry.method, number]

    def run(self, total: float) -> None:
        """Search until there is a final answer, or `total` modelled seconds are spent."""
        first, problem = self.entries[0]
        budget = min(max(_FIRST_BUDGET * first.seconds, _SHORTEST_BUDGET), total)
        jobs = [(self.lane(first, problem, 0), budget)]
        stale = 0
        while jobs:
            before = self.best
            self._run_round(jobs)
            self.context.report("searching", self.work, None)
            # A partial answer that more rounds do not improve is what the data allows.
            partial = before is not None and before.status == Status.PARTIAL and self.best is not None
            stale = stale + 1 if partial and _shortfall(self.best)[:2] == _shortfall(before)[:2] else 0  # type: ignore[arg-type]
            if is_final(self.best) or self.work >= total or stale >= 2:
                return
            budget = min(2 * budget, total - self.work + _SHORTEST_BUDGET)
            jobs = list(self._share(budget))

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
        start = None if self.best is None or len(self.best.points) != self.problem.k else self.best.points
        starts = [start if lane is self.lanes[lane.entry.method, 0] else None for lane, _ in jobs]
        spent = [lane.work for lane, _ in jobs]
        threads = min(self.context.n_jobs, len(jobs))
        with ThreadPoolExecutor(threads) as pool:
            arguments = [(lane, budget, hint) for (lane, budget), hint in zip(jobs, starts, strict=True)]
            outcomes = (pool.map if threads > 1 else map)(lambda job: job[0].advance(*job[1:]), arguments)
            try:
                for (lane, _), before, _ in zip(jobs, spent, outcomes, strict=True):
                    self.best, self.work = better(self.best, lane.best), self.work + lane.work - before
                    if is_final(self.best):
                        self._cancel(jobs)
                        return
            except BaseException as error:
                self._cancel(jobs)
                for lane, _ in jobs if isinstance(error, TimeUpError) else ():
                    self.best = better(self.best, lane.best)
                raise

    @staticmethod
    def _cancel(jobs: list[tuple[Lane, float]]) -> None:
        for lane, _ in jobs:
            lane.context.deadline.cancel()

    def attempts(self) -> tuple[Attempt, ...]:
        attempts = []
        for entry, _ in self.entries:
            lanes = [lane for lane in self.lanes.values() if lane.entry is entry and lane.seconds]
            best = None
            for lane in lanes:
                best = better(best, lane.best)
            if lanes:
                outcome = "found nothing" if best is None else best.status.value
                attempts.append(Attempt(entry.method, sum(lane.seconds for lane in lanes), outcome))
        return tuple(attempts)
