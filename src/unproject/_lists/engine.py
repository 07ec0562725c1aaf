"""The engine's entry for one problem: from a candidate to the evidence for the best reading near it."""

from __future__ import annotations

from dataclasses import dataclass

from unproject._lists.evidence import gather
from unproject._lists.findings import Findings
from unproject._lists.pack import Pack
from unproject._lists.search import Work, finish, resume, search
from unproject._lists.suitability import is_small
from unproject._model.context import Context
from unproject._model.evidence import Candidate, Evidence
from unproject._model.problem import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Found(Candidate):
    """A search's points with its findings, which need not be worked out again."""

    findings: Findings


def pack_of(problem: Problem) -> Pack:
    recorded = problem.recorded
    noise = None if recorded.noise is None else recorded.noise[None]
    return Pack(problem.design, recorded.numbers.floats[None], noise, recorded.attributes, problem.prior)


def find(problem: Problem) -> Work[Found]:
    """Search from nothing."""
    pack = problem.derived(pack_of)
    findings = yield from search(pack, problem.k if problem.k_stated else None)
    return Found(pack.geometry.to_caller(findings.points.points), findings=findings)


def weigh(problem: Problem, candidate: Candidate, context: Context) -> Evidence:
    pack, k = problem.derived(pack_of), problem.k if problem.k_stated else None
    if isinstance(candidate, Found) and candidate.findings.model.pack is pack:
        return gather(candidate.findings)
    if not len(candidate.points) or is_small(problem.design, problem.counts):
        # A full search costs no more than a polish, and gives the same answer whoever proposed the points.
        if not (searched := problem.derived(_searches)):
            searched.append(gather(finish(search(pack, k), context.deadline)))
        if not len(candidate.points) or (searched[0].exhausted[0] and searched[0].log_odds[0] > 0):
            return searched[0]
    return gather(finish(resume(pack, k, candidate.points), context.deadline))


def _searches(_: Problem) -> list[Evidence]:
    return []
