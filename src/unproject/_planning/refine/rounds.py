"""From rough views to fitted ones: the starts, and the rounds of matching and adjustment that follow each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unproject._model.context import Context, Deadline, TimeUpError
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._model.views.base import Views
from unproject._model.views.tilt import TiltSeries
from unproject._numerics.blas import serial_blas
from unproject._planning.refine.adjust import adjust, shift_into_bounds
from unproject._planning.refine.doubt import Doubt, Matched
from unproject._planning.refine.geometry import Geometry, Start, joined, link
from unproject._planning.refine.tilt import align_images
from unproject._planning.refine.vote import centre_rows, vote_views
from unproject._result.fields import Status
from unproject._result.result import Result

MAX_PARAMETERS = 4000
"""The geometry's normal equations are dense. This many take some seconds and half a gigabyte."""
FEWEST_LINKS = 2
"""One value fits any shift."""
_MOST_ROUNDS = 8
"""A work limit: a start that is right converges in a few."""
_CONVERGED = 0.25
"""The geometry is final once the matches would move it by less than half its standard errors."""
_UNMATCHED = 0.2
"""A view is not placed if points explain less than this share of the values that they could."""
_NEARLY_ALL = 0.85
"""A wrong geometry can explain a smaller share of the values than this, if the scene is flat or regular."""
_MOST = 0.5
"""For linear views, a start that explains this share makes the later ones needless."""
_TIME_SHARE = 0.7
"""Of the time that is left, for a start that is not the last."""
_MOST_VOTING = 4
"""Votes combine the values of as many views as fix a point, which is hopeless for more than this."""

Solve = Callable[[Design, tuple[int, ...], Context], list[Result]]
"""The events' results under a design, without the values of some views."""


class Outcome(NamedTuple):
    results: list[Result]
    doubt: Doubt
    matched: list[Matched]
    unplaced: list[int]


def fit_geometry(
    design: Design,
    events: Sequence[Problem],
    parts: Sequence[str],
    solve: Solve,
    context: Context,
    pooled: bool,
) -> Outcome:
    """The best outcome of the starts. Each may use most of the time that is left."""
    values = np.full((len(events), design.n, max(each.present.shape[1] for each in events), design.r), np.nan)
    for padded, event in zip(values, events, strict=True):
        padded[:, : event.present.shape[1]] = event.recorded.numbers.floats
    reach = _reach(design.views, values)
    given = Geometry.given(design.views, parts, reach)
    if (count := given.doubt.size) > MAX_PARAMETERS:
        raise InputError(f"refine would fit {count:,} numbers, above the limit of {MAX_PARAMETERS:,}")
    outcomes: list[Outcome] = []

    def attempt(start: Start, last: bool) -> float:
        """The share of the values that the best start so far explains."""
        share = Deadline(context.deadline.remaining() * (1.0 if last else _TIME_SHARE), context.deadline)
        outcome = _alternate(start, design, events, solve, replace(context, deadline=share), pooled)
        if not outcomes or _explained(outcome) > _explained(outcomes[-1]) + 1:
            outcomes.append(outcome)
        solved = all(each.status == Status.SOLVED for each in outcomes[-1].results)
        return 1.0 if solved else _explained(outcomes[-1]) / np.isfinite(values[..., 0]).sum()

    with serial_blas():
        _try_starts(given, values, reach, context, attempt)
    return outcomes[-1]


def _try_starts(
    given: Geometry, values: Floats, reach: float, context: Context, attempt: Callable[[Start, bool], float]
) -> None:
    """The likeliest first. `attempt` is told whether a start is the last."""
    (_, r, d), views, explained = given.views.shape, given.views, 0.0
    if {"offsets", "shift", "pose"} & set(given.parts) and views.coverage.period is None:
        few = d <= _MOST_VOTING * r
        if (centred := centre_rows(given, values)) and (attempt(centred, not few) > _MOST or not few):
            return
        with suppress(TimeUpError):
            if isinstance(views, TiltSeries) and len(values) == 1:
                attempt(align_images(given, values[0], reach, context), True)
                return
            for start in vote_views(given, values, context) if few else ():
                if (explained := attempt(start, False)) > _NEARLY_ALL:
                    break
    if explained <= (_MOST if views.linear else _NEARLY_ALL):
        attempt(Start(given), True)


def _explained(outcome: Outcome) -> float:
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


def _alternate(
    start: Start, design: Design, events: Sequence[Problem], solve: Solve, context: Context, pooled: bool
) -> Outcome:
    geometry, outcome, context = start.geometry, None, replace(context, start=start.points)
    # Offsets can put the whole scene outside the bounds, until its points show how to shift it back.
    unbounded = design.bounds is not None and design.views.linear and design.views.coverage.period is None
    for _ in range(_MOST_ROUNDS):
        doubt = Doubt(geometry, events[0].recorded.noise)
        bounds, own_doubt = None if unbounded else design.bounds, None if pooled else doubt
        trial = replace(design, views=geometry.views, bounds=bounds, doubt=own_doubt, _derived={})
        results = solve(trial, start.unplaced or (), context)
        timed_out = all(result.timed_out for result in results)
        if timed_out and outcome is not None:
            return outcome._replace(results=[replace(each, timed_out=True) for each in outcome.results])
        outcome = Outcome(results, doubt, *_matches(trial, events, results, start.unplaced is not None))
        links = joined(event.links for event in outcome.matched)
        if timed_out or not len(links.points):
            break
        fit = adjust(geometry, links)
        if fit.change < _CONVERGED and not unbounded:
            break
        geometry, unbounded, points = fit.geometry, False, fit.links.points
        if design.bounds is not None:
            geometry, points = shift_into_bounds(geometry, points, design.bounds)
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
