"""Fitting the views' geometry together with the points.

A start brings the views near enough for the search to match values. Matches and bundle adjustment then take
turns until the geometry converges. Every verdict on the way counts the geometry's doubt and freedom.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unproject._model.context import Context
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._model.views.base import Views
from unproject._model.views.tilt import TiltSeries
from unproject._planning.refine.adjust import shift_into_bounds
from unproject._planning.refine.doubt import Doubt, posterior
from unproject._planning.refine.geometry import Geometry
from unproject._planning.refine.rounds import Outcome, fit_geometry
from unproject._planning.refine.vote import centre_rows
from unproject._planning.solve import solve
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result

_MANY_ROWS = 500
"""Beyond this, complete rows are only centred, which is all that an adjustment would do to their offsets."""


def read_parts(refine: Any, views: Views) -> tuple[str, ...]:
    """The names of the parts that the caller's `refine` asks for; none if it is False."""
    if refine is None or (isinstance(refine, bool | np.bool_) and not refine):
        return ()
    known = views.parts(1.0)
    if isinstance(refine, bool | np.bool_):
        refine = [name for name, part in known.items() if part.by_default]
    names = list(refine) if np.iterable(refine) and not isinstance(refine, str) else [refine]
    if odd := [name for name in names if not isinstance(name, str) or name not in known]:
        choices = f"{type(views).__name__}: {', '.join(known)}"
        raise InputError(f"refine must be True, False or names of parts of {choices}; not {odd[0]!r:.40}")
    return tuple(name for name in known if name in names)


def solve_refined(problem: Problem, context: Context, method: str, refine: Any) -> Result:
    """`solve`, with the parts of the views that `refine` names set free."""

    def solve_one(design: Design, unplaced: tuple[int, ...], context: Context) -> list[Result]:
        recorded = problem.recorded
        if unplaced:
            values = recorded.numbers.floats.copy()
            values[list(unplaced)] = np.nan
            recorded = replace(recorded, numbers=Numbers(values))
        return [solve(replace(problem, design=design, recorded=recorded, _derived={}), context, method)]

    if not (parts := read_parts(refine, problem.design.views)) or not problem.counts.any():
        return solve(problem, context, method)
    if parts == ("offsets",) and problem.complete and problem.k != 1 and problem.design.n > _MANY_ROWS:
        return _solve_centred(problem, context, method)
    outcome = fit_geometry(problem.design, [problem], parts, solve_one, context, pooled=False)
    result, views = outcome.results[0], outcome.doubt.geometry.views
    left = result.unexplained.mask | (problem.present & (result.assignment < 0).all(axis=1, keepdims=True))
    return replace(
        result,
        status=Status.PARTIAL if outcome.unplaced and result.status == Status.SOLVED else result.status,
        message=" ".join(
            filter(None, [_name_unplaced(outcome, views), result.message, _say_what_is_determined(outcome)])
        ),
        unexplained=Unexplained(left),
        views=views,
        problem=replace(problem, design=replace(problem.design, views=views)).bare(),
    )


def refine_on_sample(
    design: Design,
    sample: Sequence[Problem],
    refine: Any,
    solve_sample: Callable[[Design], list[Result]],
    context: Context,
) -> tuple[Design, str]:
    """The design for a whole batch, refined on a sample of its events, and a sentence on anything amiss.

    `solve_sample` gives the sample's results under a design. If they do not show a geometry beyond chance,
    the views stay as they were given.
    """
    if not (parts := read_parts(refine, design.views)):
        return design, ""
    if sample:
        outcome = fit_geometry(
            design, sample, parts, lambda design, *_: solve_sample(design), context, pooled=True
        )
        if any(len(event.links.points) for event in outcome.matched):
            geometry = outcome.doubt.geometry
            stated = design.noise is not None or sample[0].recorded.noise is not None
            learnt = posterior(geometry, outcome.matched, stated)
            refined = replace(design, views=geometry.views, doubt=Doubt(geometry, learnt=learnt), _derived={})
            if learnt.log_odds > 0 or any(each.reliable.any() for each in solve_sample(refined)):
                return refined, _name_unplaced(outcome, design.views)
    return design, "The first events do not determine the geometry, so it is as given."


def _solve_centred(problem: Problem, context: Context, method: str) -> Result:
    design, values = problem.design, problem.recorded.numbers.floats
    start = centre_rows(Geometry.given(design.views, ["offsets"]), values[None])
    assert start is not None

    def through(views: Views, bounds: Floats | None) -> Problem:
        return replace(problem, design=replace(design, views=views, bounds=bounds, _derived={}), _derived={})

    result = solve(through(start.geometry.views, None), context, method)
    if design.bounds is not None and len(result.points):
        geometry, points = shift_into_bounds(start.geometry, result.points, design.bounds)
        result = solve(through(geometry.views, design.bounds), replace(context, start=points), method)
    return replace(result, message=f"{result.message} The points are found up to a common shift.")


def _name_unplaced(outcome: Outcome, views: Views) -> str:
    if not outcome.unplaced:
        return ""
    several, listed = len(outcome.unplaced) > 1, ", ".join(map(str, outcome.unplaced))
    verb = "aligned" if isinstance(views, TiltSeries) else "placed"
    return f"View{'s' * several} {listed} could not be {verb}: too few values there match any point."


def _say_what_is_determined(outcome: Outcome) -> str:
    if not len(outcome.matched[0].links.points) or outcome.doubt.latest is None:
        return "The geometry could not be determined."
    parts = outcome.doubt.latest.determined
    fixed = [f"{round(count)} of {size} for {name}" for name, (count, size) in parts.items() if count >= 0.5]
    loose = [name for name, (count, _) in parts.items() if count < 0.5]
    return " ".join(
        [f"The values fix some of the views' numbers ({', '.join(fixed)}); the rest stay as given."]
        * bool(fixed)
        + [f"They cannot determine {' or '.join(loose)}."] * bool(loose)
    )
