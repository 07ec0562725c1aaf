"""Runs the planned solvers in rounds of growing budgets, on any number of threads, to the same answer.

Budgets are in the solvers' modelled seconds, never the clock's. Each round is a fixed list of lanes, and the
first lane in that list to reach an answer wins, whichever finished first. Threads only run later lanes early.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial

from unproject._model.context import CLOCK, Context, Deadline, TimeUpError
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._planning.ranking import REMOTE, Planned
from unproject._result.fields import Attempt, Status
from unproject._result.result import Conclusive, Result
from unproject._verdict.judge import judge
from unproject.solvers import get_solver
from unproject.solvers.base import Step

_FIRST_BUDGET = 3.0
"""Times its own forecast that the best solver runs alone."""
_SHORTEST_BUDGET = 0.02
_MOST_LANES = 16
"""Of one restarting solver in a round."""
_LAST_RESORT = 1.0
"""Modelled seconds left to the rest once every solver with a real chance has finished."""
_REPORT_SECONDS = 0.2
_STANDING = {Status.SOLVED: 3, Status.AMBIGUOUS: 2, Status.PARTIAL: 1}


def better(*results: Result | None) -> Result | None:
    """The result to keep; the first on a tie."""
    return min((each for each in results if each is not None), key=_shortfall, default=None)


def _shortfall(result: Result) -> tuple[int, int, bool, float]:
    residual = math.inf if math.isnan(result.residual) else result.residual
    return -_STANDING.get(result.status, 0), -int(result.reliable.sum()), not is_final(result), residual


def _progress(result: Result | None) -> int:
    return 0 if result is None else int(result.reliable.sum())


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
    finished: bool = False
    _steps: Iterator[Step] | None = None

    def advance(self, budget: float, start: Floats | None, pause: Callable[[], None] = lambda: None) -> None:
        """Work until the budget is spent or there is a final answer."""
        began, goal = CLOCK.now(), self.work + budget
        try:
            while self.work < goal and not self.finished and not is_final(self.best):
                self.step(start)
                pause()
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
    _began: float = field(default_factory=CLOCK.now)
    _next_report: float = 0.0

    def lane(self, entry: Planned, problem: Problem, number: int) -> Lane:
        if (entry.method, number) not in self.lanes:
            context = Context(self.context.spawn().rng, Deadline(math.inf, self.context.deadline))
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
            # A partial answer that more rounds do not improve is what the data allows.
            stale = stale + 1 if _progress(self.best) == _progress(before) > 0 else 0
            if all(
                entry.chance < REMOTE or self.lane(entry, part, 0).finished for entry, part in self.entries
            ):
                total = min(total, self.work + _LAST_RESORT)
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
        # The first lane of each solver is handed the best points so far, if they are a full set.
        start = None if self.best is None or len(self.best.points) != self.problem.k else self.best.points
        runs = [
            partial(lane.advance, budget, start if lane is self.lanes[lane.entry.method, 0] else None)
            for lane, budget in jobs
        ]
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
                self.best, self.work = better(self.best, lane.best), self.work + lane.work - spent[place]
                if is_final(self.best):
                    return
        except TimeUpError:
            self.best = better(self.best, *(lane.best for lane, _ in jobs))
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
        attempts = []
        for entry, _ in self.entries:
            lanes = [lane for lane in self.lanes.values() if lane.entry is entry and lane.seconds]
            best = better(*(lane.best for lane in lanes))
            if lanes:
                outcome = "found nothing" if best is None else best.status.value
                attempts.append(Attempt(entry.method, sum(lane.seconds for lane in lanes), outcome))
        return tuple(attempts)
