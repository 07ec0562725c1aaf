"""The verdict on ragged lists, vector views and unknown k. It goes point by point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from unproject._lists.choose import tolerance
from unproject._lists.grow import FINEST
from unproject._lists.pursuit import Findings, Found, finish, pack_of, resume, search
from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._numerics.scaling import has_repeats
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Conclusive, Result, lexicographic_order
from unproject._verdict.list_audit import audit
from unproject._verdict.list_choice import is_small
from unproject._verdict.list_report import report


def judge_lists(problem: Problem, candidate: Candidate, context: Context, *, refit: bool = True) -> Result:
    """Polish a candidate and say how far each point can be trusted. Without `refit`, its points stay put."""
    result, searched = _judge(problem, candidate, context, refit)

    def as_given(other: Problem, points: Floats) -> Result:
        return _as_given(other, _judge(other, Candidate(points), context, True)[0], points)

    result = audit(problem, result, searched, as_given, context.deadline)
    return result if refit else _as_given(problem, result, candidate.points)


def _judge(problem: Problem, candidate: Candidate, context: Context, refit: bool) -> tuple[Result, bool]:
    """The verdict point by point, and whether a full search vouches for it."""
    pack, k = problem.derived(pack_of), problem.k if problem.k_stated else None
    small = bool(is_small(problem.design, problem.counts))
    if isinstance(candidate, Found) and candidate.findings.model.pack is pack:
        return _result(problem, candidate.findings, problem.k is None), small or pack.geometry.few_views
    if refit and small and not problem.design.derived(has_repeats):
        # A full search costs no more than a polish, and gives the same answer whoever proposed the points.
        if not (searched := problem.derived(_searches)):
            searched.append(_result(problem, finish(search(pack, k), context.deadline), problem.k is None))
        if isinstance(searched[0], Conclusive):
            return searched[0], True
    findings = finish(resume(pack, k, candidate.points), context.deadline)
    return _result(problem, findings, refit and problem.k is None), small or pack.geometry.few_views


def _searches(_: Problem) -> list[Result]:
    return []


def _result(problem: Problem, findings: Findings, estimated: bool) -> Result:
    table = report(findings, problem.k if problem.k_stated else None, np.array([estimated]))
    result = table.results(problem.design)[0]
    return (
        Conclusive(**vars(result))
        if table.conclusive[0] and is_small(problem.design, problem.counts)
        else result
    )


def _as_given(problem: Problem, best: Result, given: Floats) -> Result:
    """Judge points by whether they are, within its errors, the answer that a search from them reaches."""
    given, (n, d) = given[lexicographic_order(given)], (problem.design.n, problem.design.d)
    assignment, stderr, right = (
        np.full((n, len(given)), -1),
        np.full(given.shape, np.inf),
        np.zeros(len(given), bool),
    )
    reliable = right.copy()
    if len(best.points):
        # Given points may have been rounded.
        slack = np.maximum(best.stderr, FINEST * np.abs(given).max(axis=0) + 1e-300)
        scale = slack.max(axis=0)
        twin = KDTree(best.points / scale).query(given / scale)[1]
        right = np.linalg.norm((given - best.points[twin]) / slack[twin], axis=1) <= tolerance(d)
        rows = np.flatnonzero(right)
        right[np.delete(rows, np.unique(twin[rows], return_index=True)[1])] = False
        assignment[:, right], stderr[right] = best.assignment[:, twin[right]], best.stderr[twin[right]]
        reliable = right & best.reliable[twin]
    views, columns = np.nonzero(assignment >= 0)
    left = problem.present.copy()
    left[views, assignment[views, columns]] = False
    misfit = problem.values[views, assignment[views, columns]]
    misfit = misfit - np.einsum("trd,td->tr", problem.design.directions[views], given[columns])
    status, message = best.status, best.message
    if status != Status.FAILED and not right.all():
        status = Status.FAILED
        message = f"{np.count_nonzero(~right)} of the {len(given)} points are not where the data puts any."
    elif status == Status.SOLVED and len(best.points) > len(given):
        status, message = Status.PARTIAL, f"These points are right, but the values hold {len(best.points)}."
    return replace(
        best,
        points=given,
        status=status,
        message=message,
        assignment=assignment,
        unexplained=Unexplained(left),
        stderr=stderr,
        reliable=reliable,
        residual=float(np.sqrt(np.mean(misfit**2))) if misfit.size else np.nan,
    )
