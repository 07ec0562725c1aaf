"""Second detections: values that stand beside a point's own, and are neither strays nor another point's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.findings import Findings
from unproject._lists.locate import Scale
from unproject._lists.records import Records
from unproject._lists.tracks import Tracks, owners
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_REACH, _LEAST_REACH = 8.0, 3.0
"""Noise levels within which a second detection falls. Values too crowded for the latter show none."""
_REPEAT = 2e-4
"""The chance that a point is repeated on purpose."""
_DENSITY = 0.24
"""Of a standard Gaussian, at a typical draw."""
_USUAL_MISS = 0.05


class _Values(NamedTuple):
    start: Ints
    even: Bools
    other: Ints
    distance: Floats
    density: Floats
    owner: Ints
    usable: Bools
    original: Ints
    """The point whose value each one stands beside, or -1."""


class _Points(NamedTuple):
    offsets: Ints
    picks: Ints
    hits: Ints
    places: Floats
    beside: Ints
    """Shape (points, 2): the free values beside a point's, and those of a lesser point at the same place."""
    repeated: Bools


def set_duplicates_aside(findings: Findings, events: Bools, points: Tracks) -> Bools:
    """Mark the second detections of these events as not `usable`, and return the events with new ones."""
    model, pack, usable, doubled = findings.model, findings.model.pack, findings.usable, events.copy()
    values = _Values(
        pack.start,
        pack.even,
        *pack.neighbours,
        pack.density,
        owners(pack, points),
        usable,
        np.empty(len(usable), np.intp),
    )
    beside = np.zeros((len(points), 2), np.intp)
    found = _Points(
        points.offsets(pack.size),
        points.picks,
        points.hits,
        points.points,
        beside,
        np.zeros(len(points), bool),
    )
    _mark_all(
        values, found, model.events, pack.scales, findings.events, model.k or 0, pack.geometry.r, doubled
    )
    if np.count_nonzero(doubled):
        findings.events["duplicates"] = pack.by_event(~usable)
    return doubled


@bare_kernel
def _mark_all(
    values: _Values,
    points: _Points,
    events: Records,
    scales: Records,
    outcomes: Records,
    k: int,
    r: int,
    doubled: Bools,
) -> None:
    n, d = points.picks.shape[1], points.places.shape[1]
    for e in range(len(events)):
        event, scale, first, last = events[e], scales[e], values.start[e * n], values.start[e * n + n]
        own = range(points.offsets[e], points.offsets[e + 1])
        reach, lacking = min(_REACH * event.noise, scale.merge_limit / 3), k - len(own)
        doubled[e] = doubled[e] and reach >= _LEAST_REACH * event.noise
        doubled[e] = doubled[e] and _find_originals(
            values, points, first, last, scale, reach, not k or lacking < 0
        )
        if doubled[e]:
            _discount_strays(values, points, first, last, own, reach, r)
            repeat = max(
                event.count * (_DENSITY * 2 * reach / scale.spread) ** d, _REPEAT, 1.0 * (lacking > 0)
            )
            outcomes[e].lacking += _discount_repeats(
                values, points, first, last, own, reach, repeat, values.even[e]
            )
            doubled[e] = _mark(values, points, first, last)


@bare_step
def _find_originals(
    values: _Values, points: _Points, first: int, last: int, scale: Scale, reach: float, copies: bool
) -> bool:
    """Find the values that may be second detections, and return whether there are any."""
    found = False
    for v in range(first, last):
        values.original[v], other = -1, values.other[v]
        if not (values.distance[v] < reach and values.usable[v] and values.usable[other]):
            continue
        point, copy = values.owner[other], values.owner[v]
        if point >= 0 and (
            copy < 0 or (copies and _is_copy(points, copy, point, reach * scale.radius / scale.spread))
        ):
            values.original[v], found = point, True
            points.beside[point, int(copy >= 0)] += 1
    return found


@bare_step
def _is_copy(points: _Points, copy: int, point: int, reach: float) -> bool:
    square = 0.0
    for a in range(points.places.shape[1]):
        square += (points.places[copy, a] - points.places[point, a]) ** 2
    return square < reach**2 and (points.hits[copy], -copy) < (points.hits[point], -point)


@bare_step
def _discount_strays(
    values: _Values, points: _Points, first: int, last: int, own: range, reach: float, r: int
) -> None:
    """Free values are no duplicates unless far more stand beside points than chance would put there.

    Where values fall on a lattice, the ties between the points' own show that chance better than the density.
    """
    held, seen, most, density, tied = 0, 0, 0, 0.0, 0
    for t in own:
        held, seen, most = held + points.hits[t], seen + points.beside[t, 0], max(most, points.beside[t, 0])
        tied -= 2 * points.beside[t, 1]
    for v in range(first, last if seen else 0):
        density += math.exp(values.density[v]) / points.picks.shape[1]
        tied += values.distance[v] < reach and min(values.owner[v], values.owner[values.other[v]]) >= 0
    chance = min(max(density * (2 * reach) ** r, tied / max(held, 1)), 1.0)
    # Those beside any one point may be a neighbour's that is still to be found.
    if seen - most <= 3 * chance * (last - first - held) + 2:
        for t in own:
            points.beside[t, 0] = 0


@bare_step
def _discount_repeats(
    values: _Values,
    points: _Points,
    first: int,
    last: int,
    own: range,
    reach: float,
    repeat: float,
    even: bool,
) -> float:
    """Nor are the values beside one point, if a second point there, whose chance is `repeat`, is likelier.

    Returns the expected number of points that this misjudges.
    """
    seconds, firsts, misjudged = UNSEEN, 1, 0.0
    for v in range(first, last):
        seconds += not values.usable[v]
    for t in own:
        seconds += points.beside[t, 0] + points.beside[t, 1]
        firsts += points.hits[t] - points.beside[t, 1]
    # The second pass counts the points that the first took for repeats as such.
    for final in range(2):
        for t in own:
            count, alone = points.beside[t, 0] + points.beside[t, 1], 0
            if not count:
                continue
            for i in range(points.picks.shape[1]):
                alone += points.picks[t, i] >= 0 and values.distance[points.picks[t, i]] >= reach
            others = seconds - count * (not points.repeated[t])
            rate = min(others / firsts, 0.99)
            # Second detections seldom leave the rows equally long, unless they are the rule.
            odds = 0.0 if even and rate < 0.5 and not alone else math.log(repeat)
            odds += alone * math.log(_USUAL_MISS / (1 - rate)) - count * math.log(rate)
            points.repeated[t], seconds = odds > 0, others + count * (odds <= 0)
            misjudged += final / (1 + math.exp(abs(odds)))
    return misjudged


@bare_step
def _mark(values: _Values, points: _Points, first: int, last: int) -> bool:
    marked = False
    for v in range(first, last):
        copy, point = values.owner[v], values.original[v]
        if point >= 0 and points.beside[point, int(copy >= 0)] and not points.repeated[point]:
            values.usable[v], marked = False, True
            for i in range(points.picks.shape[1] if copy >= 0 else 0):
                if points.picks[copy, i] >= 0:
                    values.usable[points.picks[copy, i]] = False
    return marked
