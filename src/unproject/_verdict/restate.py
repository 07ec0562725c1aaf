"""Restates a result in the caller's terms: for given points, or for more or fewer values than were judged."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from unproject._model.likelihood import RELIABLE, same_point_radius
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.matching import pair_points
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result
from unproject._verdict.diagnosis import solved_message

_AS_WRITTEN = 1e-6
"""Given points may be this far off, relative to the largest coordinate: they may have been rounded."""


def hold_to(result: Result, points: Floats) -> Result:
    """The verdict on `points`, from the result that a search started at them has reached."""
    errors = np.where(np.isfinite(result.stderr), result.stderr, 0.0)
    slack = np.maximum(errors, _AS_WRITTEN * np.abs(points).max(axis=0) / same_point_radius(1))
    twins = pair_points(result.points, slack, points)
    own = np.flatnonzero(twins >= 0)
    right = twins[own]
    stderr, probability = np.full(points.shape, np.inf), np.zeros(len(points))
    stderr[right] = np.maximum(result.stderr[own], np.abs(points[right] - result.points[own]) / 5)
    probability[right] = result.probability[own]
    assignment = np.full((len(result.assignment), len(points)), -1, result.assignment.dtype)
    assignment[:, right] = result.assignment[:, own]
    left = result.unexplained.mask.copy()
    for places, mark in ((result.assignment[:, twins < 0], True), (assignment, False)):
        if len(own) < len(twins):
            left[np.nonzero(places >= 0)[0], places[places >= 0]] = mark
    status, message = result.status, result.message
    if status != Status.FAILED and len(own) < len(points):
        status = Status.FAILED
        message = f"{len(points) - len(own)} of the {len(points)} points are not where the data puts any."
    elif status == Status.SOLVED and len(own) < len(twins):
        status, message = Status.PARTIAL, f"These points are right, but the values hold {len(twins)}."
    return replace(
        result,
        points=points,
        status=status,
        message=message,
        assignment=assignment,
        unexplained=Unexplained(left),
        stderr=stderr,
        probability=probability,
        reliable=probability >= RELIABLE,
        residual=result.residual if result.problem is None else _residual(result.problem, points, assignment),
        precise_points=None,
        method="given",
    )


def recounted(result: Result, unexplained: Bools) -> Result:
    """The result with other values unexplained, and a message that agrees."""
    message, left = result.message, int(np.count_nonzero(unexplained))
    if result.status == Status.SOLVED:
        message = " ".join([solved_message(left), message.partition(". ")[2]]).strip()
    return replace(result, unexplained=Unexplained(unexplained), message=message)


def _residual(problem: Problem, points: Floats, assignment: Ints) -> float:
    views, seen = problem.design.views, assignment >= 0
    if not seen.any():
        return np.nan
    taken = np.take_along_axis(problem.recorded.numbers.floats, np.maximum(assignment, 0)[:, :, None], axis=1)
    return float(np.sqrt(np.mean(views.coverage.nearest_fold(taken - views.predict(points))[seen] ** 2)))
