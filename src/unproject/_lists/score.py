"""A track's score: the log of the odds that its values come from one point rather than from strays.

Points are a Poisson process, and so are each view's strays. The likeliest reading of an event is thus the
set of tracks with the greatest total score, and any other's weight falls with the score that it lacks.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from unproject._lists.density import STUDENT
from unproject._lists.records import Records
from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, formula

MISSED, OUTSIDE, HIDDEN = -1, -2, -3
"""Why a track has no value in a view: no known reason; it projects beyond all the view's values, so that an
unstated edge may hide it; or the view is known not to see it."""
SCORE, LIKELIHOOD = range(2)
"""What is written for each track: its score, and the log of the density of its values wherever its point
may be."""
EDGE, SCALE, BEYOND, BINS = range(4)
"""Where a coordinate's histogram holds its low edge, its bins per unit or else zero, the log of the share of
the points beyond it, and from there on the log densities."""
NO_HISTOGRAM: Floats = np.empty((0, 0, 0))
_IMPOSSIBLE = -1e3
_ODD_POINT = 8.0
"""Minus the log of the chance that an event has a point with far more misses than the rest."""
_LOG_WHOLE = math.log(0.1)
"""Of the chance that strays fall on whole numbers if points' values do."""
_BEYOND_BOUNDS = 8.0
"""Standard errors of a point seen in every view. One seen in fewer has larger errors."""


class Table(NamedTuple):
    """The columns of `Tracks`, and one more."""

    event: Ints
    picks: Ints
    hits: Ints
    points: Floats
    squares: Floats
    volume: Floats
    error: Floats
    merging: Floats


class Rates(NamedTuple):
    """The model's records, and then an entry for each value."""

    events: Records
    views: Records
    given: Floats
    density: Floats
    explained: Floats


class Scene(NamedTuple):
    """Where points are expected."""

    centre: Floats
    scales: Records
    crowding: Floats
    outward: Floats
    bounds: Floats
    histogram: Floats
    """Shape (events, d, BINS + bins), or empty."""


@formula
def odds_of_wide(numbers: Any, squares: Any, prior: Any) -> Any:
    """The log odds, from these `prior` ones, that a track with so many spare numbers has wide noise.

    `squares` is its misfit in units of the usual variance.
    """
    return prior - numbers * math.log(TAIL_WIDTH) + squares * (1 - TAIL_WIDTH**-2.0) / 2


@bare_kernel
def score_all(table: Table, rates: Rates, scene: Scene, out: Floats) -> None:
    d, n, r = table.points.shape[1], table.picks.shape[1], rates.given.shape[1]
    e, normal, tail, smooth, log_count = -1, 0.0, 0.0, 0.0, 0.0
    peak = math.lgamma((STUDENT + d) / 2) - math.lgamma(STUDENT / 2) - d / 2 * math.log(STUDENT * math.pi)
    for t in range(len(table.event)):
        event, hits = rates.events[table.event[t]], table.hits[t]
        if table.event[t] != e:
            e, normal = table.event[t], math.log(math.sqrt(2 * math.pi) * event.noise)
            tail, log_count = math.log(event.tail / (1 - event.tail)), math.log(event.count)
            smooth = peak - d * math.log(scene.scales[e].radius)
        worth, crowding, coarse = _worth(table, rates, scene, t, normal)
        # Where values crowd, so do their points.
        prior, inside = _log_prior(table, scene, t, smooth + crowding * d / (r * hits), event.noise)
        spare, misfit = hits * r - d, table.squares[t] / event.noise**2
        wide = odds_of_wide(spare, misfit, tail)
        mixture = max(wide, 0.0) + (math.log1p(math.exp(-abs(wide))) if abs(wide) < _ODD_POINT else 0.0)
        out[LIKELIHOOD, t] = prior + table.volume[t] - spare * normal - misfit / 2 + mixture - event.tail
        # Whole numbers, such as the zeros of dead channels, agree exactly by no rare chance.
        worth += (_absences(table, rates, t, log_count) if hits < n else 0.0) - coarse
        out[SCORE, t] = out[LIKELIHOOD, t] + log_count + worth if inside else _IMPOSSIBLE


@bare_step
def _worth(table: Table, rates: Rates, scene: Scene, t: int, normal: float) -> tuple[float, float, float]:
    """Sums over a track's values: the log of the chance of a hit over the density of strays, the crowding,
    and how much of the fit is owed to zeros and other whole numbers checking each other."""
    worth, crowding, coarse, whole, r = 0.0, 0.0, 0.0, 0, rates.given.shape[1]
    for i in range(table.picks.shape[1]):
        v = table.picks[t, i]
        if v >= 0:
            view, value = rates.views[table.event[t], i], rates.given[v, 0]
            background = view.log_strays + rates.density[v]
            if len(rates.explained):
                background = max(background, rates.explained[v])
            worth, crowding = worth + view.log_hit - background, crowding + scene.crowding[v]
            if value == np.rint(value):
                spacing, whole = -rates.density[v] / r, whole + 1
                coarse += max((min(spacing, 0.0) + _LOG_WHOLE if value else spacing) - normal, 0.0)
    return worth, crowding, coarse * max(whole * r - table.points.shape[1], 0) / max(whole, 1)


@bare_step
def _log_prior(table: Table, scene: Scene, t: int, peak: float, noise: float) -> tuple[float, bool]:
    """The log of the density of points at this track's, and whether it lies within the bounds."""
    e, d, inside, binned = table.event[t], table.points.shape[1], True, 0.0
    charted = len(scene.histogram) > 0 and scene.histogram[e, 0, SCALE] > 0
    for c in range(len(scene.outward) if charted or scene.bounds.size else 0):
        where = length = 0.0
        for a in range(d):
            where += scene.outward[c, a] * table.points[t, a]
            length += scene.outward[c, a] ** 2
        if scene.bounds.size:
            beyond = max(scene.bounds[0, c] - where, where - scene.bounds[1, c], 0.0)
            inside &= beyond**2 <= (_BEYOND_BOUNDS * noise * scene.scales[e].coarsest) ** 2 * length
        if charted:
            place = BINS + (where - scene.histogram[e, c, EDGE]) * scene.histogram[e, c, SCALE]
            binned += (
                scene.histogram[e, c, int(place)] if BINS <= place < scene.histogram.shape[2] else -math.inf
            )
    if charted and binned > -math.inf:
        return binned, inside
    square = 0.0
    for a in range(d):
        square += (table.points[t, a] - scene.centre[e, a]) ** 2
    smooth = peak - (STUDENT + d) / 2 * math.log(1 + square / (STUDENT * scene.scales[e].radius ** 2))
    return smooth + (scene.histogram[e, 0, BEYOND] if charted else 0.0), inside


@bare_step
def _absences(table: Table, rates: Rates, t: int, log_count: float) -> float:
    """The log of the chance that the track's point gives no value in the other views."""
    e, hits, missed, outside, misses = table.event[t], table.hits[t], 0.0, 0.0, 0
    for i in range(table.picks.shape[1]):
        if HIDDEN < table.picks[t, i] < 0:
            chance, misses = rates.views[e, i].log_miss, misses + 1
            if len(table.merging):
                chance = max(chance, table.merging[t, i])
            if table.picks[t, i] == OUTSIDE:
                outside += chance
            else:
                missed += chance
    if outside:
        missed += math.log(rates.events[e].clipping + (1 - rates.events[e].clipping) * math.exp(outside))
    if missed > -_ODD_POINT:
        return missed
    ways = math.lgamma(hits + misses + 1) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
    return max(missed, -ways - _ODD_POINT - log_count)
