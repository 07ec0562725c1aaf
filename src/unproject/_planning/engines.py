"""Which engine weighs a candidate, and which of two verdicts to keep."""

from __future__ import annotations

import math
from dataclasses import dataclass

from unproject._lists.suitability import suits
from unproject._model.context import Context
from unproject._model.evidence import Candidate, Evidence
from unproject._model.problem import Problem
from unproject._result.fields import Status
from unproject._result.result import Result
from unproject._rows import engine as rows
from unproject._verdict.conclusion import conclude

_STANDING = {Status.SOLVED: 3, Status.AMBIGUOUS: 2, Status.PARTIAL: 1}


@dataclass(frozen=True, eq=False)
class Verdict:
    """A result, with the evidence that later candidates are pooled with."""

    result: Result
    evidence: Evidence | None
    exhausted: bool

    @property
    def posterior(self) -> rows.Posterior | None:
        """The readings behind it, if they are the rows engine's."""
        state = None if self.evidence is None else self.evidence.state
        return state if isinstance(state, rows.Posterior) else None

    @property
    def final(self) -> bool:
        """Whether the search for a first answer is over."""
        return self.exhausted or self.result.status in (Status.SOLVED, Status.AMBIGUOUS)


def suits_lists(problem: Problem) -> bool:
    """Whether the engine for lists judges every candidate."""
    return problem.derived(suits)


def judge(
    problem: Problem, candidate: Candidate, context: Context, method: str, held: Verdict | None
) -> Verdict | None:
    """The verdict to hold once a candidate has been weighed."""
    whole = problem.complete and len(candidate.points) == problem.k
    if suits_lists(problem) or not len(candidate.points) or (method == "search" and not whole):
        from unproject._lists import engine as lists  # Loads kernels that complete data seldom needs.

        return better(problem, held, _concluded(problem, lists.weigh(problem, candidate, context), method))
    earlier = held.evidence if held is not None and held.posterior else None
    evidence = rows.weigh(problem, candidate, context, earlier)
    if evidence is None or evidence is earlier:
        return held
    if held is not None and held.posterior and held.posterior.best is evidence.state.best:
        method = held.result.method
    found = _concluded(problem, evidence, method)
    return found if earlier else better(problem, held, found)


def better(problem: Problem, first: Verdict | None, second: Verdict | None) -> Verdict | None:
    """Two verdicts pooled if the rows engine gave both, and otherwise the one to keep; the first on a tie."""
    if first is None or second is None or first is second:
        return first or second
    if not (first.posterior and second.posterior and first.evidence and second.evidence):
        return min(first, second, key=_shortfall)
    evidence = rows.pool(problem, first.evidence, second.evidence)
    winner = first if evidence.state.best is first.posterior.best else second
    return winner if evidence is winner.evidence else _concluded(problem, evidence, winner.result.method)


def _concluded(problem: Problem, evidence: Evidence, method: str) -> Verdict:
    return Verdict(conclude(problem, evidence, method=method), evidence, bool(evidence.exhausted[0]))


def _shortfall(verdict: Verdict) -> tuple[int, int, bool, float]:
    result = verdict.result
    residual = math.inf if math.isnan(result.residual) else result.residual
    return -_STANDING.get(result.status, 0), -int(result.reliable.sum()), not verdict.final, residual
