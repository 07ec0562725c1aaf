"""Fitting the views' geometry together with the points.

A start brings the views near enough for the search to match values. Matches and bundle adjustment then take
turns until the geometry stays put. Every verdict on the way counts the geometry's doubt and freedom.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unproject._model.context import Context, Deadline, TimeUpError
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._model.views.base import Views
from unproject._model.views.tilt import TiltSeries
from unproject._numerics.blas import serial_blas
from unproject._planning.refine.adjust import adjust, within
from unproject._planning.refine.doubt import Doubt, Matched, posterior
from unproject._planning.refine.geometry import Geometry, Start, joined, link
from unproject._planning.refine.tilt import align_images
from unproject._planning.refine.vote import centre_rows, vote_views
from unproject._planning.solve import solve
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result

MAX_PARAMETERS = 4000
"""The geometry's normal equations are dense. This many take some seconds and half a gigabyte."""
FEWEST_LINKS = 2
"""One value fits any shift."""
_MOST_ROUNDS = 8
_STAYS_PUT = 0.25
"""The geometry is final once the matches would move it by less than half its standard errors."""
_UNMATCHED = 0.2
"""A view is not placed if points explain less than this share of the values that they could."""
_MOST_VOTING = 4
"""Votes combine the values of as many views as fix a point, which is hopeless for more than this."""

Solve = Callable[[Design, tuple[int, ...], Context], list[Result]]
"""The events' results under a design, without the values of some views."""


class _Outcome(NamedTuple):
    results: list[Result]
    doubt: Doubt
    matched: list[Matched]
    unplaced: list[int]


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
    if (count := sum(known[name].doubt.size for name in set(names))) > MAX_PARAMETERS:
        raise InputError(f"refine would fit {count:,} numbers, above the limit of {MAX_PARAMETERS:,}")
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
    outcome = _refine(problem.design, [problem], parts, solve_one, context, pooled=False)
    result, views = outcome.results[0], outcome.doubt.geometry.views
    left = result.unexplained.mask | (problem.present & (result.assignment < 0).all(axis=1, keepdims=True))
    return replace(
        result,
        status=Status.PARTIAL if outcome.unplaced and result.status == Status.SOLVED else result.status,
        message=" ".join(filter(None, [_name_unplaced(outcome, views), result.message, _account(outcome)])),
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
) -> Design:
    """The design for a whole batch, with its views refined on a sample of the events.

    `solve_sample` gives the sample's results under a design. If they do not show a geometry beyond chance,
    the views stay as they were given.
    """
    if not (parts := read_parts(refine, design.views)) or not any(problem.counts.any() for problem in sample):
        return design
    outcome = _refine(design, sample, parts, lambda design, *_: solve_sample(design), context, pooled=True)
    geometry = outcome.doubt.geometry
    if not any(len(event.links.points) for event in outcome.matched):
        return design
    learnt = posterior(
        geometry, outcome.matched, design.noise is not None or sample[0].recorded.noise is not None
    )
    refined = replace(design, views=geometry.views, doubt=Doubt(geometry, learnt=learnt), _derived={})
    return (
        refined
        if learnt.log_odds > 0 or any(each.reliable.any() for each in solve_sample(refined))
        else design
    )


def _refine(
    design: Design,
    events: Sequence[Problem],
    parts: Sequence[str],
    solve: Solve,
    context: Context,
    pooled: bool,
) -> _Outcome:
    """The best outcome of the starts. Each may use most of the time that is left."""
    values = np.full((len(events), design.n, max(each.present.shape[1] for each in events), design.r), np.nan)
    for padded, event in zip(values, events, strict=True):
        padded[:, : event.present.shape[1]] = event.recorded.numbers.floats
    reach = _reach(design.views, values)
    given = Geometry(design.views, design.views.parts(reach), {}).fitting(parts)
    best = None
    with serial_blas():
        for start, last in _starts(given, values, reach, context):
            share = Deadline(context.deadline.remaining() * (1.0 if last else 0.7), context.deadline)
            outcome = _alternate(start, design, events, solve, replace(context, deadline=share), pooled)
            if best is None or _explained(outcome) > _explained(best) + 1:
                best = outcome
            if all(each.status == Status.SOLVED for each in best.results) or (
                2 * _explained(best) > np.isfinite(values[..., 0]).sum()
            ):
                break
    assert best is not None
    return best


def _explained(outcome: _Outcome) -> float:
    return sum(float((each.assignment >= 0).sum(axis=0) @ each.probability) for each in outcome.results)


def _reach(views: Views, values: Floats) -> float:
    """About how far the values lie from their middle, or from where the views would put it."""
    rows = np.flatnonzero(np.isfinite(values).any(axis=(0, 2, 3)))
    high, low = np.nanmax(values[:, rows], axis=(0, 2)), np.nanmin(values[:, rows], axis=(0, 2))
    sizes = [np.median(high - low) / 2]
    if views.coverage.field is not None:
        sizes.append(np.median(np.nan_to_num(np.diff(views.coverage.field, axis=0), posinf=0)) / 2)
    if views.linear:
        middles = ((high + low) / 2 - views.predict(np.zeros((1, views.shape[2])))[rows, 0]).ravel()
        directions = np.concatenate(views.numbers.floats[rows])
        misfit = middles - directions @ np.linalg.lstsq(directions, middles)[0]
        sizes.append(np.abs(misfit).max() * (1 if isinstance(views, TiltSeries) else 2))
    return float(max(sizes)) or 1.0


def _starts(given: Geometry, values: Floats, reach: float, context: Context) -> Iterator[tuple[Start, bool]]:
    """Starts, the likeliest first, each with whether it is the last."""
    (_, r, d), views = given.views.shape, given.views
    if not {"offsets", "shift", "pose"} & set(given.parts) or views.coverage.period is not None:
        yield Start(given), True
        return
    few = d <= _MOST_VOTING * r
    centred = centre_rows(given, values)
    if centred:
        yield centred, not few
    found = None
    with suppress(TimeUpError):
        if isinstance(views, TiltSeries) and len(values) == 1:
            found = align_images(given, values[0], reach, context)
        elif few:
            found = vote_views(given, values, context)
    if found:
        yield found, isinstance(views, TiltSeries)
    if not (found and isinstance(views, TiltSeries)) and (few or not centred):
        yield Start(given), True


def _alternate(
    start: Start, design: Design, events: Sequence[Problem], solve: Solve, context: Context, pooled: bool
) -> _Outcome:
    geometry, outcome, context = start.geometry, None, replace(context, start=start.points)
    # Offsets can put the whole scene outside the bounds, until its points show how to shift it back.
    adrift = design.bounds is not None and design.views.linear and design.views.coverage.period is None
    for _ in range(_MOST_ROUNDS):
        doubt = Doubt(geometry, events[0].recorded.noise)
        bounds, charge = None if adrift else design.bounds, None if pooled else doubt
        trial = replace(design, views=geometry.views, bounds=bounds, doubt=charge, _derived={})
        results = solve(trial, start.unplaced or (), context)
        timed_out = all(result.timed_out for result in results)
        if timed_out and outcome is not None:
            return outcome._replace(results=[replace(each, timed_out=True) for each in outcome.results])
        outcome = _Outcome(results, doubt, *_matches(trial, events, results, start.unplaced is not None))
        links = joined(event.links for event in outcome.matched)
        if timed_out or not len(links.points):
            break
        fit = adjust(geometry, links)
        if fit.change < _STAYS_PUT and not adrift:
            break
        geometry, adrift, points = fit.geometry, False, fit.links.points
        if design.bounds is not None:
            geometry, points = within(geometry, points, design.bounds)
        if start.points is not None or (not pooled and events[0].complete):
            context = replace(context, start=points)  # Such points may take long to find afresh.
    assert outcome is not None
    return outcome


def _matches(
    design: Design, events: Sequence[Problem], results: list[Result], tested: bool
) -> tuple[list[Matched], list[int]]:
    """The links of the likely points, and the views that have too few for them to be more than chance."""
    each = []
    for event, result in zip(events, results, strict=True):
        likely, values = result.probability > 0.5, event.recorded.numbers.floats
        noise = event.recorded.noise if design.noise is None else design.noise[:, None]
        each.append(link(result.points[likely], result.assignment[:, likely], values, noise))
    every, offered = joined(each), np.sum([event.counts for event in events], axis=0)
    expected = np.minimum(design.views.visible(every.points).sum(axis=1), offered)
    unplaced = every.seen.sum(axis=1) < np.maximum(FEWEST_LINKS, 0 if tested else _UNMATCHED * expected)
    matched = []
    for event, links in zip(events, each, strict=True):
        links.weights[unplaced] = 0.0
        matched.append(Matched(links.take(links.seen.sum(axis=0) * design.r > design.d), event.counts))
    return matched, np.flatnonzero(unplaced).tolist() if not unplaced.all() else []


def _name_unplaced(outcome: _Outcome, views: Views) -> str:
    if not outcome.unplaced:
        return ""
    several, listed = len(outcome.unplaced) > 1, ", ".join(map(str, outcome.unplaced))
    verb = "aligned" if isinstance(views, TiltSeries) else "placed"
    return f"View{'s' * several} {listed} could not be {verb}: too few values there match any point."


def _account(outcome: _Outcome) -> str:
    """What the values determine of each part."""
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
