"""The one route from evidence to results, for single calls, batches, tall data and `verify`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.likelihood import RELIABLE, SOLVED, chance_of, same_point_radius
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints, Objects
from unproject._numerics.freedom import find_freedom
from unproject._result.fields import Attempt, Status, Unexplained
from unproject._result.result import Result, lexicographic_order
from unproject._verdict.diagnosis import UNDERSTATED, Symptoms, diagnose
from unproject._verdict.disorder import find_disorder
from unproject._verdict.rounding import shared_rounding
from unproject._verdict.view_errors import find_view_errors

_BAD_VIEW, _BAD_GEOMETRY = 0.02, 0.003
"""The prior odds that one view is misplaced, and that all are. Then a view agrees by luck as seldom as one
is misplaced, except that the first few always do."""
_UNMATCHED = 0.2
"""A view matches nothing if the points explain less than this share of what they do in the best views."""
_EXACT = 1e-6
"""A residual below this share of the spread leaves no doubt that a rival's tie is a true one."""
_SAMPLE = 64
_STATUSES = (Status.FAILED, Status.PARTIAL, Status.AMBIGUOUS, Status.SOLVED)


def conclude(problem: Problem, evidence: Evidence, *, method: str = "") -> Result:
    """The result for one problem."""
    values, k = problem.recorded.numbers.floats[None], problem.k if problem.k_stated else None
    stated = problem.recorded.noise
    level = None if stated is None else np.sqrt(np.nanmean(stated**2, keepdims=True)).ravel()
    verdicts = decide(problem.design, values, evidence, k, np.array([problem.k is None]), level)
    return verdicts.results(problem.design, method)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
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
            each: () if seconds is None else (Attempt(method, seconds, each.value),) for each in Status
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
    events, event, spread = len(values), evidence.event, _spread(values)
    errors = find_view_errors(design, values, evidence, spread)
    stderr = np.hypot(evidence.stderr, np.sqrt(errors.variance + shared_rounding(design, values, evidence)))
    left = np.count_nonzero(evidence.unexplained, axis=2)
    unmatched, disordered, misplaced = _misplaced_views(design, values, evidence, left, spread)
    beats_chance = chance_of(evidence.log_odds)
    beats_chance[list(evidence.veto)] = 0.0
    trust = beats_chance / (1 + errors.wrong + misplaced)
    probability, certainty = evidence.probability * trust[event], evidence.certainty * trust

    alternatives, reasons = dict(evidence.alternatives), dict(evidence.veto)
    loose = _find_loose(design, evidence, stderr, trust > 0.5, alternatives, reasons)
    probability[loose[event]], certainty[loose] = 0.0, 0.0

    found = np.bincount(event, minlength=events)
    reliable = np.bincount(event[probability >= RELIABLE], minlength=events)
    rivalled = np.zeros(events, bool)
    rivalled[list(alternatives)] = True
    ambiguous = (
        rivalled & (trust >= RELIABLE) & ((2 * reliable < found) | (evidence.residual <= _EXACT * spread))
    )
    solved = (certainty >= SOLVED) & (reliable == found) & (found > 0)
    statuses = [_STATUSES[i] for i in np.where(solved, 3, np.where(ambiguous, 2, reliable > 0)).tolist()]

    stated = np.bool_(design.noise is not None or level is not None)
    understated = (evidence.noise > UNDERSTATED) & stated
    symptoms = Symptoms(
        evidence,
        errors,
        k,
        found,
        reliable,
        left.sum(axis=1),
        unmatched,
        disordered,
        stated,
        understated,
        beats_chance,
        trust,
    )
    messages = diagnose(symptoms, statuses)
    for each, reason in reasons.items():
        messages[each] = reason

    kept = (probability > 0.5) | ~estimated[event] | ambiguous[event]
    order = np.flatnonzero(kept)
    order = order[_by_event_and_place(event[order], evidence.points[order])]
    precise = evidence.precise_points
    return Verdicts(
        starts=np.searchsorted(event[order], np.arange(events + 1)),
        points=evidence.points[order],
        stderr=stderr[order],
        probability=probability[order],
        assignment=evidence.assignment[order].T,
        precise_points=None if precise is None else precise[order],
        unexplained=evidence.unexplained if kept.all() else _with_values_of(evidence, kept),
        statuses=statuses,
        messages=messages,
        noise=_noise(design, evidence, understated, level),
        residual=evidence.residual,
        alternatives={
            each: tuple(other[lexicographic_order(other)] for other in others)
            for each, others in alternatives.items()
            if not solved[each]
        },
    )


def _by_event_and_place(event: Ints, points: Floats) -> Ints:
    """The lexicographic order within each event. The first coordinate nearly always settles it."""
    order: Ints = np.argsort(points[:, 0])
    if (np.diff(points[order, 0]) == 0).any():
        order = lexicographic_order(points)
    return order[np.argsort(event[order].astype(np.min_scalar_type(event.max(initial=0))), kind="stable")]


def _spread(values: Floats) -> Floats:
    """Roughly the standard deviation of a view's values in each event, or their size if they are single."""
    sample = np.asarray(values[:, :: -(-values.shape[1] // _SAMPLE)])[
        :, :, :: -(-values.shape[2] // _SAMPLE) or 1
    ].transpose(2, 0, 1, 3)
    sample = np.ascontiguousarray(sample)
    high, low = (np.fmax.reduce(sign * sample, initial=np.nan) for sign in (1, -1))
    extent, size = (np.fmax.reduce(each.reshape(len(values), -1), axis=1) for each in (high + low, abs(high)))
    return np.where(extent > 0, extent / 12**0.5, size)


def _misplaced_views(
    design: Design, values: Floats, evidence: Evidence, left: Ints, spread: Floats
) -> tuple[Bools, Bools, Floats | float]:
    """The views that match nothing, shape (events, n); the events whose views agree only in pairs; and the
    odds that what does match is luck."""
    if (design.r == 1 and not left.any()) or not len(evidence.event):
        return np.zeros(left.shape, bool), np.zeros(len(left), bool), 0.0
    present, first = np.unique(evidence.event, return_index=True)
    matched = np.zeros(left.shape, np.intp)
    matched[present] = np.add.reduceat(evidence.assignment >= 0, first, dtype=np.intp)
    best = matched.max(axis=1, keepdims=True)
    unmatched = (matched < _UNMATCHED * np.minimum(best, left)) & (np.minimum(best, left) > 3)
    bad, fixing = unmatched.sum(axis=1), -(-design.d // design.r)
    checks = np.count_nonzero(~unmatched & (matched > 0), axis=1) - fixing
    odds = np.where(bad > 0, _BAD_GEOMETRY * _BAD_VIEW ** np.clip(checks - bad, -9.0, 9.0), 0.0)
    disordered = find_disorder(design, values, evidence, matched, unmatched, spread)
    return unmatched, disordered, odds + disordered / _BAD_GEOMETRY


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
    for event in (
        np.flatnonzero(fitted).tolist() if design.views.stored and design.derived(_leaves_freedom) else ()
    ):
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


def _with_values_of(evidence: Evidence, kept: Bools) -> Bools:
    """The unexplained values once the other points are left out."""
    unexplained = evidence.unexplained.copy()
    for chosen, mark in ((~kept, True), (kept, False)):
        points, views = np.nonzero(chosen[:, None] & (evidence.assignment >= 0))
        unexplained[evidence.event[points], views, evidence.assignment[points, views]] = mark
    return unexplained


def _noise(design: Design, evidence: Evidence, understated: Bools, level: Floats | None) -> list[Any]:
    """For each event the noise as stated, unless it was not, or was clearly too low."""
    if level is not None:
        return list((level * np.where(understated, evidence.noise, 1.0)).tolist())
    if design.stated_noise is None:
        profile = evidence.noise_profile
        return list(evidence.noise.tolist() if profile is None else np.outer(evidence.noise, profile))
    noise = [design.stated_noise] * len(understated)
    for event in np.flatnonzero(understated).tolist():
        noise[event] = design.stated_noise * float(evidence.noise[event])
    return noise
