"""The one route from evidence to results, for single calls, batches, tall data and `verify`."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.likelihood import RELIABLE, SOLVED, chance_of, same_point_radius
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints, Objects
from unproject._numerics.freedom import find_freedom
from unproject._numerics.spread import rough_spread
from unproject._result.fields import Attempt, Status, Unexplained
from unproject._result.result import Result, lexicographic_order
from unproject._verdict.diagnosis import UNDERSTATED, Symptoms, diagnose
from unproject._verdict.disorder import find_misplaced
from unproject._verdict.rounding import shared_rounding
from unproject._verdict.view_errors import find_view_errors

_EXACT = 1e-6
"""A residual below this share of the spread leaves no doubt that a rival's tie is a true one."""


def conclude(problem: Problem, evidence: Evidence, *, method: str = "") -> Result:
    """The result for one problem."""
    values, k = problem.recorded.numbers.floats[None], problem.k if problem.k_stated else None
    stated = problem.recorded.noise
    level = None if stated is None else np.sqrt(np.nanmean(stated**2, keepdims=True)).ravel()
    verdicts = decide(problem.design, values, evidence, k, np.array([problem.k is None]), level)
    return verdicts.results(problem.design, method)[0]


@dataclass(eq=False, kw_only=True)
class Verdicts:
    """The results of many events in columns, which pass between processes far faster than `Result`s."""

    starts: Ints
    """Where each event's points begin."""
    points: Floats
    stderr: Floats
    probability: Floats
    assignment: Ints
    precise_points: Objects | None
    unexplained: Bools
    statuses: list[Status]
    messages: list[str]
    noise: list[Any]
    residual: Floats
    alternatives: dict[int, tuple[Floats, ...]]

    def results(self, design: Design, method: str, seconds: float | None = None) -> list[Result]:
        """`seconds`, each event's share of the time taken, makes the method its one attempt."""
        attempts = {
            each: () if seconds is None else (Attempt(method, seconds, each.value),)
            for each in set(self.statuses)
        }
        starts, reliable, results = self.starts.tolist(), self.probability >= RELIABLE, []
        for event, (status, residual) in enumerate(zip(self.statuses, self.residual.tolist(), strict=True)):
            own = slice(starts[event], starts[event + 1])
            # A frozen dataclass's own constructor would take a tenth of a small event's time.
            results.append(result := Result.__new__(Result))
            vars(result).update(
                points=self.points[own],
                status=status,
                message=self.messages[event],
                assignment=self.assignment[:, own],
                unexplained=Unexplained(self.unexplained[event]),
                stderr=self.stderr[own],
                reliable=reliable[own],
                probability=self.probability[own],
                noise=self.noise[event],
                residual=residual,
                precise_points=self.precise_points,
                alternatives=self.alternatives.get(event, ()),
                method=method,
                attempts=attempts[status],
                views=design.views,
            )
        return results


def decide(
    design: Design, values: Floats, evidence: Evidence, k: int | None, estimated: Bools, level: Floats | None
) -> Verdicts:
    """The verdict on events whose `values` have shape (events, n, m, r).

    `k` is the stated number of points. Events whose number is `estimated` keep only the points that are more
    likely real than not. `level` is each event's typical noise, if its values came with their own.
    """
    if design.doubt is not None:
        evidence = design.doubt(design, values, evidence)
    events, event, stderr = len(values), evidence.event, evidence.stderr
    errors, misplaced = find_view_errors(design, values, evidence), find_misplaced(design, values, evidence)
    for variance in (errors.variance if errors else None, shared_rounding(design, values, evidence)):
        stderr = stderr if variance is None else np.hypot(stderr, np.sqrt(variance))
    trust = beats_chance = chance_of(evidence.log_odds)
    for each in evidence.veto:
        beats_chance[each] = 0.0
    if errors or misplaced:
        trust = beats_chance / (1 + sum(fault.wrong for fault in (errors, misplaced) if fault))
    probability, certainty = evidence.probability * trust[event], evidence.certainty * trust

    alternatives, reasons = dict(evidence.alternatives), dict(evidence.veto)
    if design.views.stored and design.derived(_leaves_freedom):
        loose = _find_loose(design, evidence, stderr, trust > 0.5, alternatives, reasons)
        probability[loose[event]], certainty[loose] = 0.0, 0.0

    found = np.bincount(event, None, events)
    reliable = np.bincount(event[probability >= RELIABLE], None, events)
    tallies = zip(found.tolist(), reliable.tolist(), certainty.tolist(), strict=True)
    statuses = [
        Status.SOLVED if sure == count > 0 and chance >= SOLVED else Status.PARTIAL if sure else Status.FAILED
        for count, sure, chance in tallies
    ]
    if alternatives := {
        each: others for each, others in alternatives.items() if statuses[each] is not Status.SOLVED
    }:
        rivalled = np.array(list(alternatives))
        tied = evidence.residual[rivalled] <= _EXACT * rough_spread(values[rivalled])
        ambiguous = rivalled[(trust[rivalled] >= RELIABLE) & (tied | (2 * reliable < found)[rivalled])]
        estimated = estimated.copy()
        for each in ambiguous.tolist():
            statuses[each], estimated[each] = Status.AMBIGUOUS, False

    stated = design.noise is not None or level is not None
    understated = evidence.noise > (UNDERSTATED if stated else np.inf)
    messages = diagnose(
        Symptoms(evidence, errors, misplaced, k, found, reliable, stated, understated, beats_chance, trust),
        statuses,
    )
    for each, reason in reasons.items():
        messages[each] = reason

    order, unexplained = lexicographic_order(evidence.points), evidence.unexplained
    if np.count_nonzero(estimated) and np.count_nonzero(dropped := (probability <= 0.5) & estimated[event]):
        order, unexplained = order[~dropped[order]], _with_values_of(evidence, dropped)
    if events > 1:  # Small integers sort in one pass.
        order = order[event[order].astype(np.min_scalar_type(events)).argsort(kind="stable")]
    precise = evidence.precise_points
    return Verdicts(
        starts=event[order].searchsorted(np.arange(events + 1)),
        points=evidence.points.take(order, 0),
        stderr=stderr.take(order, 0),
        probability=probability[order],
        assignment=evidence.assignment.take(order, 0).T,
        precise_points=None if precise is None else precise[order],
        unexplained=unexplained,
        statuses=statuses,
        messages=messages,
        noise=_noise(design, evidence, understated, level),
        residual=evidence.residual,
        alternatives={
            each: tuple(other.take(lexicographic_order(other), 0) for other in others)
            for each, others in alternatives.items()
        },
    )


def _find_loose(
    design: Design,
    evidence: Evidence,
    stderr: Floats,
    fitted: Bools,
    alternatives: dict[int, tuple[Floats, ...]],
    reasons: dict[int, str],
) -> Bools:
    """The events whose points the directions leave free. Each gets a rival and a reason."""
    loose = np.zeros(len(fitted), bool)
    for event in np.flatnonzero(fitted).tolist():
        own = slice(*np.searchsorted(evidence.event, [event, event + 1]))
        errors = np.nan_to_num(stderr[own], posinf=0).max(axis=0, initial=0)
        if own.stop > own.start and (
            freedom := find_freedom(design, evidence.points[own], same_point_radius(1) * errors)
        ):
            loose[event], alternatives[event], reasons[event] = True, (freedom.alternative,), freedom.reason
    return loose


def _leaves_freedom(design: Design) -> bool:
    """Whether the directions leave freedom to points in general position."""
    return find_freedom(design, np.sin(np.arange(2 * design.d) ** 1.5 + 1).reshape(2, -1), 0.0) is not None


def _with_values_of(evidence: Evidence, dropped: Bools) -> Bools:
    """The unexplained values once these points are left out. Another may share a value with one."""
    unexplained, (_, n, m) = evidence.unexplained.copy(), evidence.unexplained.shape
    slots = (evidence.event[:, None] * n + np.arange(n)) * m + evidence.assignment
    for chosen, mark in ((dropped, True), (~dropped, False)):
        unexplained.ravel()[slots[chosen[:, None] & (evidence.assignment >= 0)]] = mark
    return unexplained


def _noise(design: Design, evidence: Evidence, understated: Bools, level: Floats | None) -> list[Any]:
    """For each event the noise as stated, unless it was not, or was clearly too low."""
    if level is not None:
        return list((level * np.where(understated, evidence.noise, 1.0)).tolist())
    if design.stated_noise is None:
        profile = evidence.noise_profile
        return list(evidence.noise.tolist() if profile is None else np.outer(evidence.noise, profile))
    noise = [copy(design.stated_noise)] * len(understated)
    for event in understated.nonzero()[0].tolist():
        noise[event] = design.stated_noise * float(evidence.noise[event])
    return noise
