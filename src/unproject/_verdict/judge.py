"""Sends each candidate to the verdict that suits the data, and weighs verdicts against each other."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._numerics.chance import ODDS
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._rows.alternation import ranks
from unproject._rows.candidate import fit_candidate
from unproject._rows.complete import judge_complete
from unproject._rows.frame import make_frame
from unproject._rows.polish import advantage
from unproject._rows.separation import FAR, unmatched
from unproject._verdict.list_choice import prefers_lists

_HIT_NATS = 3.0
"""What a match gains over a miss and a stray, apart from its closeness, when each has a rate near 10%."""
_AS_WRITTEN = 1e-6
"""Given points may be this far off, relative to the largest coordinate: they may have been rounded."""


def judged_whole(problem: Problem) -> bool:
    """Whether rows are taken as exact rearrangements, rather than as lists that may be imperfect."""
    return problem.complete and not problem.derived(prefers_lists)


def judge(problem: Problem, candidate: Candidate, context: Context) -> Result:
    """Polish a candidate and say how far it can be trusted."""
    if judged_whole(problem) and len(candidate.points) == problem.k:
        return judge_complete(problem.derived(make_frame), candidate, context.deadline)
    return judge_as_lists(problem, candidate, context)


def judge_as_lists(problem: Problem, candidate: Candidate, context: Context, refit: bool = True) -> Result:
    from unproject._verdict.lists import judge_lists  # Loads kernels that complete data seldom needs.

    return judge_lists(problem, candidate, context, refit=refit)


def judge_unmoved(problem: Problem, points: Floats, context: Context) -> Result:
    """Judge points as they stand: they must be, within its errors, an answer that the verdict accepts."""
    if not judged_whole(problem) or len(points) != problem.k:
        return judge_as_lists(problem, Candidate(points), context, refit=False)
    result = hold_to(judge(problem, Candidate(points), context), points)
    predicted = problem.design.directions[:, 0] @ points.T
    assignment = np.take_along_axis(problem.derived(make_frame).order, ranks(predicted), axis=1)
    residual = np.take_along_axis(problem.values[:, :, 0], assignment, axis=1) - predicted
    return replace(result, assignment=assignment, residual=float(np.sqrt(np.mean(residual**2))))


def hold_to(result: Result, points: Floats) -> Result:
    """Restate a result for given points, which fail unless they are its own to within its errors."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and only `verify` needs it.
    from scipy.spatial.distance import cdist

    if result.points.shape != points.shape:
        message = f"The values hold {len(result.points)} points." if len(result.points) else result.message
        nothing = no_points(np.broadcast_to(True, result.unexplained.mask.shape), points.shape[1], message)
        unknown = np.broadcast_to(-1, (len(result.assignment), len(points)))
        errors, reliable = np.full(points.shape, np.inf), np.zeros(len(points), dtype=bool)
        return replace(nothing, points=points, assignment=unknown, stderr=errors, reliable=reliable)
    errors = np.maximum(np.where(np.isfinite(result.stderr), result.stderr, 0), 1e-140)
    slack = np.maximum(errors, _AS_WRITTEN * np.abs(points).max(axis=0) / FAR)
    scale = np.median(slack, axis=0)
    twin = linear_sum_assignment(cdist(points / scale, result.points / scale))[1]
    off = np.abs(points - result.points[twin])
    scores = off / slack[twin]
    wrong = (scores > FAR).any(axis=1) | (np.mean(scores**2, axis=1) > 4 + FAR**2 / points.shape[1])
    result = replace(
        result,
        points=points,
        precise_points=None,
        assignment=result.assignment[:, twin],
        stderr=np.maximum(result.stderr[twin], off / FAR),
        reliable=result.reliable[twin] & ~wrong.any(),
    )
    if not wrong.any() or result.status == Status.FAILED:
        return result
    message = (
        f"{np.count_nonzero(wrong)} of the {len(points)} points are not where the data puts them: "
        f"refitting moves a coordinate by {off.max():.2g}."
    )
    return replace(result, status=Status.FAILED, message=message, alternatives=())


def reconcile(problem: Problem, held: Result, other: Result, context: Context) -> tuple[Result, bool]:
    """Weigh an answer against one from an independent start. Returns what to hold, and whether they agree."""
    if not len(other.points) or not unmatched(held.points, other.points, held.stderr).any():
        return held, other.points.shape == held.points.shape
    if judged_whole(problem):
        frame = problem.derived(make_frame)
        fits = [fit_candidate(frame, frame.offsets(each.points), context.deadline) for each in (held, other)]
        rival, lead = frame.points(fits[1].offsets), advantage(frame, *fits)
    else:
        rival, lead = other.points, _list_score(problem, held) - _list_score(problem, other)
    moved = unmatched(held.points, rival, held.stderr)
    if not moved.any():
        return held, True
    if abs(lead) >= ODDS:
        return (held if lead > 0 else other), False
    message = "Another start led to other points that fit as well. Add directions to tell them apart."
    doubt = {"reliable": held.reliable & ~moved, "alternatives": (*held.alternatives, other.points)}
    return replace(held, status=Status.AMBIGUOUS, message=message, **doubt), False  # type: ignore[arg-type]


def _list_score(problem: Problem, result: Result) -> float:
    """Roughly the log-likelihood of a reading of imperfect lists, over that of all values being strays."""
    hits = np.count_nonzero(result.assignment >= 0)
    sharpness = math.log(float(np.nanstd(problem.values)) / max(result.residual, 1e-300))
    return (hits * problem.design.r - result.points.size) * sharpness + hits * _HIT_NATS
