"""A track's score: the log of the odds that its values come from one point rather than from strays.

Points are a Poisson process, and so are each view's strays. The likeliest reading of an event is thus the
set of tracks with the greatest total score, and any other's weight falls with the score that it lacks.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

MISSED, OUTSIDE, HIDDEN = -1, -2, -3
"""Why a track has no value in a view: no known reason; it projects beyond all the view's values, so that an
unstated edge may hide it; or the view is known not to see it."""
SCORE, LIKELIHOOD, PRIOR = range(3)
"""What is written for each track: its score; the log of the density of its values, wherever its point may
be; and the log of the density of points at its own."""
STUDENT = 12.0
"""Degrees of freedom of the smooth densities of points and values: near Gaussian, but outliers survive."""
IMPOSSIBLE = -1e3
_ODD_POINT = 8.0
"""Minus the log of the chance that an event has a point with far more misses than the rest."""
_NEGLIGIBLE = -8.0


class Table(NamedTuple):
    event: Ints
    picks: Ints
    hits: Ints
    points: Floats
    squares: Floats
    volume: Floats
    merging: Floats
    """Shape (tracks, n), or empty: the log of the chance that a missing value merged with a neighbour's."""


class Rates(NamedTuple):
    """With a row for each event, but for `worth`."""

    noise: Floats
    tail: Floats
    log_count: Floats
    log_miss: Floats
    clipping: Floats
    """The chance that the views end where their values do."""
    worth: Floats
    """For each value, the log of the chance of a hit over the background there."""


class Scene(NamedTuple):
    """Where points are expected. With a row for each event, but for `outward` and `crowding`."""

    centre: Floats
    radius: Floats
    crowding: Floats
    """For each value, how far those around it raise the log of their density above a smooth law's."""
    outward: Floats
    limits: Floats
    """Shape (events, 2, d), or empty: the bounds, with room for the points' errors."""
    histogram: Floats
    """Shape (events, d, 3 + bins), or empty. For each of the caller's coordinates: the low edge, bins per
    unit or zero for no histogram, the log of the share of the points beyond, and the log densities."""


@bare_kernel
def score_all(table: Table, rates: Rates, scene: Scene, r: int, out: Floats) -> None:
    d, n = table.points.shape[1], table.picks.shape[1]
    event, normal, precision, tail, smooth = -1, 0.0, 0.0, 0.0, 0.0
    peak = math.lgamma((STUDENT + d) / 2) - math.lgamma(STUDENT / 2) - d / 2 * math.log(STUDENT * math.pi)
    for t in range(len(table.event)):
        if table.event[t] != event:
            event = table.event[t]
            precision, smooth = 0.5 / rates.noise[event] ** 2, peak - d * math.log(scene.radius[event])
            normal, tail = (
                math.log(math.pi / precision) / 2,
                math.log(rates.tail[event] / (1 - rates.tail[event])),
            )
        worth, crowding = 0.0, 0.0
        for i in range(n):
            if table.picks[t, i] >= 0:
                worth, crowding = (
                    worth + rates.worth[table.picks[t, i]],
                    crowding + scene.crowding[table.picks[t, i]],
                )
        # Where values crowd, so do their points.
        out[PRIOR, t], inside = _log_prior(table, scene, t, smooth + crowding * d / (r * table.hits[t]))
        spare, misfit = table.hits[t] * r - d, table.squares[t] * precision
        wide = tail - spare * math.log(TAIL_WIDTH) + misfit * (1 - 1 / TAIL_WIDTH**2)
        mixture = max(wide, 0.0) + (math.log1p(math.exp(-abs(wide))) if -abs(wide) > _NEGLIGIBLE else 0.0)
        out[LIKELIHOOD, t] = (
            out[PRIOR, t] + table.volume[t] - spare * normal - misfit + mixture - rates.tail[event]
        )
        absences = _absences(table, rates, t) if table.hits[t] < n else 0.0
        out[SCORE, t] = (
            out[LIKELIHOOD, t] + rates.log_count[event] + worth + absences if inside else IMPOSSIBLE
        )


@bare_step
def _log_prior(table: Table, scene: Scene, t: int, peak: float) -> tuple[float, bool]:
    """The log of the density of points at this track's, and whether it lies within the bounds."""
    event, d, inside, binned = table.event[t], table.points.shape[1], True, 0.0
    charted = len(scene.histogram) > 0 and scene.histogram[event, 0, 1] > 0
    for c in range(len(scene.outward) if charted or len(scene.limits) else 0):
        where = 0.0
        for a in range(d):
            where += scene.outward[c, a] * table.points[t, a]
        if len(scene.limits):
            inside &= scene.limits[event, 0, c] <= where <= scene.limits[event, 1, c]
        if charted:
            place = 3 + (where - scene.histogram[event, c, 0]) * scene.histogram[event, c, 1]
            binned += (
                scene.histogram[event, c, int(place)] if 3 <= place < scene.histogram.shape[2] else -math.inf
            )
    if charted and binned > -math.inf:
        return binned, inside
    square = 0.0
    for a in range(d):
        square += (table.points[t, a] - scene.centre[event, a]) ** 2
    smooth = peak - (STUDENT + d) / 2 * math.log(1 + square / (STUDENT * scene.radius[event] ** 2))
    return smooth + (scene.histogram[event, 0, 2] if charted else 0.0), inside


@bare_step
def _absences(table: Table, rates: Rates, t: int) -> float:
    """The log of the chance that the track's point gives no value in the other views."""
    event, hits, missed, outside, misses = table.event[t], table.hits[t], 0.0, 0.0, 0
    for i in range(table.picks.shape[1]):
        if HIDDEN < table.picks[t, i] < 0:
            chance, misses = rates.log_miss[event, i], misses + 1
            if len(table.merging):
                chance = max(chance, table.merging[t, i])
            if table.picks[t, i] == OUTSIDE:
                outside += chance
            else:
                missed += chance
    if outside:
        missed += math.log(rates.clipping[event] + (1 - rates.clipping[event]) * math.exp(outside))
    if missed > -_ODD_POINT:
        return missed
    ways = math.lgamma(hits + misses + 1) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
    return max(missed, -ways - _ODD_POINT - rates.log_count[event])
