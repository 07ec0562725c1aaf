"""Turns the findings in a pack of events into results."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from unproject._lists.choose import tolerance
from unproject._lists.pursuit import Findings
from unproject._model.design import Design
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.freedom import find_freedom
from unproject._result.fields import Attempt, Status, Unexplained
from unproject._result.result import Result, lexicographic_order
from unproject._verdict.list_evidence import Evidence, Reason, weigh

_OUTCOMES = {
    Reason.NOTHING: (
        Status.FAILED,
        "No points were found that fit. Check the directions, their order and the noise.",
    ),
    Reason.CHANCE: (Status.FAILED, "The fit cannot be told from chance. Add views or lower the noise."),
    Reason.NOISE: (
        Status.FAILED,
        "The misfit is at least {excess:.2g} times the stated noise. State more noise, or none.",
    ),
    Reason.RIVAL: (Status.AMBIGUOUS, "Other points fit these values as well. Add a view in a new direction."),
    Reason.UNRESOLVED: (Status.FAILED, "No point stands out from its rivals. Add views or lower the noise."),
    Reason.TOO_MANY: (Status.PARTIAL, 'The values hold more than {k} points. Raise k, or pass k="auto".'),
    Reason.TOO_FEW: (
        Status.PARTIAL,
        "Of the {k} points, only {sure} could be established. Add views, or check k.",
    ),
    Reason.DOUBTFUL: (
        Status.PARTIAL,
        "Some points are doubtful (reliable: {sure}). Another view would tell them from their ghosts.",
    ),
    Reason.LEFTOVERS: (
        Status.PARTIAL,
        "The values left over suggest more points (reliable: {sure}, left over: {left}). Add views.",
    ),
    Reason.SOLVED: (
        Status.SOLVED,
        "Every point is established, and what is left looks stray ({left} of the values).",
    ),
}
_ALL_EXPLAINED = "Every point is established, and every value is explained."


@dataclass(frozen=True, eq=False)
class Report:
    """The results of many events in columns, which pass between processes far faster than `Result`s."""

    offsets: Ints
    """Where each event's points begin."""
    points: Floats
    stderr: Floats
    reliable: Bools
    assignment: Ints
    unexplained: Bools
    outcomes: list[tuple[Status, str]]
    noise: Floats
    residual: Floats
    alternatives: dict[int, Floats]
    conclusive: Bools
    """For each event, whether no other start could change the answer."""

    def results(self, design: Design, seconds: float = 0.0) -> list[Result]:
        """`seconds` is each event's share of the time that the search took."""
        attempts = {status: (Attempt("search", seconds, status.value),) for status in Status}
        offsets = self.offsets.tolist()
        noises = self.noise.tolist() if design.noise is None else [design.stated_noise] * len(self.noise)
        columns = offsets, offsets[1:], self.outcomes, self.unexplained, noises, self.residual.tolist()
        results = [
            Result(
                points=self.points[first:last],
                status=status,
                message=message,
                assignment=self.assignment[:, first:last],
                unexplained=Unexplained(mask),
                stderr=self.stderr[first:last],
                reliable=self.reliable[first:last],
                noise=noise,
                residual=residual,
                method="search",
                attempts=attempts[status],
            )
            for first, last, (status, message), mask, noise, residual in zip(*columns, strict=False)
        ]
        for event, other in self.alternatives.items():
            results[event] = replace(results[event], alternatives=(other,))
        return [_with_freedom(design, each) for each in results] if design.derived(_is_loose) else results


def report(findings: Findings, k: int | None, estimated: Bools) -> Report:
    """`k` is the stated number of points. Events whose number is `estimated` drop their doubtful points."""
    pack, evidence = findings.model.pack, weigh(findings, k, estimated)
    geometry, reasons = pack.geometry, evidence.reasons
    order = np.lexsort((*evidence.points.T[::-1], evidence.event))
    left = np.ones(len(pack.values) + 1, bool)
    left[evidence.picks] = False
    unexplained = np.zeros((pack.size, geometry.n, pack.width), bool)
    unexplained[pack.event, pack.view, pack.place] = left[:-1]
    alternatives = {}
    for event, rival in findings.rivals.items():
        if Reason.NOISE < reasons[event] < Reason.SOLVED and len(rival):
            other = pack.to_caller(rival, np.full(len(rival), event))
            alternatives[event] = other[lexicographic_order(other)]
    some = (reasons == Reason.RIVAL) | (reasons > Reason.UNRESOLVED)
    searched = findings.listed if geometry.few_views else findings.combed
    return Report(
        offsets=np.searchsorted(evidence.event, np.arange(pack.size + 1)),
        points=evidence.points[order],
        stderr=evidence.stderr[order],
        reliable=evidence.reliable[order],
        assignment=np.append(pack.place, -1)[evidence.picks[order]].T,
        unexplained=unexplained,
        outcomes=_outcomes(findings, evidence, k, left[:-1]),
        noise=evidence.noise,
        residual=evidence.residual,
        alternatives=alternatives,
        # With one view to spare, other solvers have nothing to go on that the search has not listed.
        conclusive=(reasons == Reason.SOLVED) | (searched & some) | (geometry.n <= geometry.fixing + 1),
    )


def _outcomes(findings: Findings, evidence: Evidence, k: int | None, left: Bools) -> list[tuple[Status, str]]:
    pack = findings.model.pack
    outcomes, leftovers = [(Status.SOLVED, _ALL_EXPLAINED)] * pack.size, pack.by_event(left)
    sure = np.bincount(evidence.event, evidence.reliable, pack.size)
    for event in np.flatnonzero((evidence.reasons != Reason.SOLVED) | (leftovers > 0)).tolist():
        status, text = _OUTCOMES[Reason(evidence.reasons[event])]
        excess = evidence.noise[event] / findings.model.noise[event]
        outcomes[event] = (
            status,
            text.format(k=k, sure=int(sure[event]), left=int(leftovers[event]), excess=excess),
        )
    return outcomes


def _is_loose(design: Design) -> bool:
    """Whether the directions leave freedom to points in general position."""
    return find_freedom(design, np.random.default_rng(0).standard_normal((2, design.d)), 0.0) is not None


def _with_freedom(design: Design, result: Result) -> Result:
    if not len(result.points) or (result.status == Status.FAILED and not result.alternatives):
        return result
    freedom = find_freedom(design, result.points, tolerance(design.d) * result.stderr.max(axis=0))
    if freedom is None:
        return result
    return replace(
        result,
        status=Status.AMBIGUOUS,
        message=freedom.reason,
        reliable=np.zeros_like(result.reliable),
        alternatives=(freedom.alternative[lexicographic_order(freedom.alternative)],),
    )
