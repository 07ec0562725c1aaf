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
_ODD_POINT = 8.0
"""Minus the log of the chance that an event has a point with far more misses than the rest."""


class Table(NamedTuple):
    event: Ints
    picks: Ints
    squares: Floats
    density: Floats
    """The log of the prior density at the point, times the volume that unit noise leaves it."""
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


@bare_kernel
def score_all(table: Table, rates: Rates, r: int, d: int, scores: Floats, likelihoods: Floats) -> None:
    """`likelihoods` receives the log of the density of each track's values, wherever its point may be."""
    event, normal, precision, tail = -1, 0.0, 0.0, 0.0
    for t in range(len(scores)):
        if table.event[t] != event:
            event = table.event[t]
            normal, precision = (
                math.log(2 * math.pi * rates.noise[event] ** 2) / 2,
                rates.noise[event] ** -2 / 2,
            )
            tail = math.log(rates.tail[event] / (1 - rates.tail[event]))
        hits, worth = 0, 0.0
        for i in range(table.picks.shape[1]):
            if table.picks[t, i] >= 0:
                hits, worth = hits + 1, worth + rates.worth[table.picks[t, i]]
        spare, misfit = hits * r - d, table.squares[t] * precision
        wide = tail - spare * math.log(TAIL_WIDTH) + misfit * (1 - TAIL_WIDTH**-2)
        mixture = wide + math.log1p(math.exp(-wide)) if wide > 0 else math.log1p(math.exp(wide))
        likelihoods[t] = table.density[t] - spare * normal - misfit + mixture - rates.tail[event]
        scores[t] = likelihoods[t] + rates.log_count[event] + worth
        if hits < table.picks.shape[1]:
            scores[t] += _absences(table, rates, t, hits)


@bare_step
def _absences(table: Table, rates: Rates, t: int, hits: int) -> float:
    """The log of the chance that the track's point gives no value in the other views."""
    event, missed, outside, misses = table.event[t], 0.0, 0.0, 0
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
