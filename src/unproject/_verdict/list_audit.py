"""Checks on a verdict on lists, for what its point-by-point scores cannot see.

Those scores take every view as fresh evidence, and weigh only rivals that differ in a few values. That is
wrong when views repeat a direction or barely tie the coordinates together, and it misses two points that
have crossed in many views.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np
from scipy.special import bdtrc

from unproject._model.context import Context, Deadline
from unproject._model.design import Design
from unproject._model.evidence import Candidate
from unproject._model.numbers import Numbers
from unproject._model.observations import Recorded
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats
from unproject._numerics.freedom import find_freedom
from unproject._numerics.matching import nearest
from unproject._numerics.scaling import has_repeats, parallel_groups
from unproject._result.fields import Status
from unproject._result.result import Result
from unproject._rows.engine import weigh
from unproject._verdict.conclusion import conclude
from unproject._verdict.list_choice import is_brittle

FAR = 5.0
_ALL_PAIRS = 6
_MOST_AUDITED = 200
_COARSE = 0.02

Judge = Callable[[Problem, Floats], Result]


def audit(problem: Problem, result: Result, searched: bool, as_given: Judge, deadline: Deadline) -> Result:
    """Withdraw trust from the points that fail. `searched` says that a full search found them."""
    if not result.reliable.any():
        return result
    design, sound = problem.design, np.ones(len(result.points), dtype=bool)
    if design.derived(has_repeats):
        merged = as_given(_merge_repeats(problem, result), result.points)
        sound &= merged.reliable
    if design.derived(is_brittle):
        sound &= _well_seen(design, result)
    if design.r == 1 and 1 < len(sound) <= _MOST_AUDITED and (not searched or design.derived(is_brittle)):
        sound &= _uncrossed(problem, result, deadline)
    if not searched and result.residual > _COARSE * np.nanstd(problem.values):
        sound &= ~_often_missed(result)
    if (sound | ~result.reliable).all():
        return result
    reliable = result.reliable & sound
    status = Status.PARTIAL if reliable.any() else Status.FAILED
    if result.status == Status.AMBIGUOUS:
        status = result.status
    message = (
        f"{np.count_nonzero(~reliable)} of the {len(reliable)} points could trade values and fit as well. "
        "Add views in new directions."
    )
    return replace(result, status=status, reliable=reliable, message=message)


def _levels(design: Design, result: Result) -> Floats:
    return np.broadcast_to(result.noise, (design.n, design.r)) if design.noise is None else design.noise


def _merge_repeats(problem: Problem, result: Result) -> Problem:
    """One view for each direction, which holds each point's mean value over the repeats."""
    design = problem.design
    labels, factors = design.derived(parallel_groups)
    levels = _levels(design, result) / np.abs(factors)[:, None]
    seen = result.assignment >= 0
    taken = np.take_along_axis(problem.values, np.maximum(result.assignment, 0)[:, :, None], axis=1)
    taken = np.where(seen[:, :, None], taken / factors[:, None, None], 0.0)
    leaders = np.unique(labels[labels >= 0])
    width = max(problem.values.shape[1], len(result.points))
    values, noise = np.full((len(leaders), width, design.r), np.nan), levels[leaders]
    for place, leader in enumerate(leaders):
        views = np.flatnonzero(labels == leader)
        if len(views) == 1:
            values[place, : problem.values.shape[1]] = problem.values[leader]
            continue
        weights = seen[views, :, None] / np.maximum(levels[views, None], 1e-140) ** 2
        found = np.flatnonzero(seen[views].any(axis=0))
        totals = weights.sum(axis=0)[found]
        values[place, : len(found)] = (weights * taken[views]).sum(axis=0)[found] / totals
        noise[place] = np.median(totals, axis=0) ** -0.5 if len(found) else noise[place]
    stated = noise if noise.min() > 1e-140 else None
    merged = design.select(leaders).with_noise(stated)
    return Problem(
        design=merged, recorded=Recorded(numbers=Numbers(values)), k=len(result.points), k_stated=True
    )


def _often_missed(result: Result) -> Bools:
    """Points missed far more often than the rest. Under coarse noise, crossed points fit that way."""
    misses, n = np.count_nonzero(result.assignment < 0, axis=0), len(result.assignment)
    usual = (np.sort(misses)[(len(misses) - 1) // 2] + 1) / (n + 1)
    return np.asarray(bdtrc(misses - 1, n, usual) < 1e-3 / len(misses))


def _well_seen(design: Design, result: Result) -> Bools:
    """Which points were seen in views that, by themselves, tie all the coordinates together."""
    tolerance, verdicts = FAR * result.stderr.max(axis=0), {}
    for seen in (result.assignment >= 0).T:
        if seen.tobytes() not in verdicts:
            support = design.select(np.flatnonzero(seen))
            verdicts[seen.tobytes()] = seen.any() and find_freedom(support, result.points, tolerance) is None
    return np.array([verdicts[seen.tobytes()] for seen in (result.assignment >= 0).T])


def _uncrossed(problem: Problem, result: Result, deadline: Deadline) -> Bools:
    """Which points are told from their neighbours by the verdict on complete rows, a pair at a time."""
    design, k = problem.design, len(result.points)
    if k <= _ALL_PAIRS:
        pairs = np.column_stack(np.triu_indices(k, 1))
    else:
        seen = result.points @ design.directions[:, 0].T
        neighbours = nearest(seen, seen, 2)[0][:, 1]
        pairs = np.unique(np.sort(np.column_stack([np.arange(k), neighbours]), axis=1), axis=0)
    sound, levels = np.ones(k, dtype=bool), _levels(design, result)
    for pair in pairs[result.reliable[pairs].any(axis=1)]:
        places = result.assignment[:, pair]
        rows = np.flatnonzero((places >= 0).all(axis=1) & (places[:, 0] != places[:, 1]))
        if np.all(np.abs(np.diff(result.points[pair], axis=0)) <= FAR * result.stderr[pair].max(axis=0)):
            continue  # Crossing a repeated point changes nothing.
        if len(rows) <= design.d:
            sound[pair] &= design.d == 1
            continue
        stated = levels[rows] if levels.min() > 0 else None
        two = problem.recorded.numbers.map(itemgetter((rows[:, None], places[rows])))
        shared = replace(design.select(rows).with_noise(stated), bounds=None)
        alone = Problem(design=shared, recorded=Recorded(numbers=two), k=2)
        evidence = weigh(alone, Candidate(result.points[pair]), Context(np.random.default_rng(0), deadline))
        sound[pair] &= evidence is not None and conclude(alone, evidence).status == Status.SOLVED
    return sound
