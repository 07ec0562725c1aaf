"""Second detections: values that stand beside a point's own, and are neither strays nor another point's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.findings import Findings
from unproject._lists.locate import Scale
from unproject._lists.parameters import Parameters
from unproject._lists.records import Records
from unproject._lists.tracks import Tracks, owners
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_REACH = 8.0
"""Noise levels within which a second detection falls."""
_FINEST_REPEAT = 1e-3
"""Of the spread. Exact data can repeat a point, so no coincidence counts as rarer than this."""
_DENSITY = 0.24
"""Of a standard Gaussian, at a typical draw."""
_USUAL_MISS = 0.05


class _Values(NamedTuple):
    start: Ints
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


def set_duplicates_aside(findings: Findings, events: Bools, points: Tracks) -> Bools:
    """Mark the second detections of these events as not `usable`, and return the events with new ones."""
    model, pack, usable, doubled = findings.model, findings.model.pack, findings.usable, events.copy()
    values = _Values(
        pack.start,
        *pack.neighbours,
        pack.density,
        owners(pack, points),
        usable,
        np.empty(len(usable), np.intp),
    )
    beside = np.zeros((len(points), 2), np.intp)
    found = _Points(points.offsets(pack.size), points.picks, points.hits, points.points, beside)
    _mark_all(values, found, model.events, pack.scales, model.k or 0, pack.geometry.r, doubled)
    if np.count_nonzero(doubled):
        findings.events["duplicates"] = pack.by_event(~usable)
    return doubled


@bare_kernel
def _mark_all(
    values: _Values, points: _Points, events: Records, scales: Records, k: int, r: int, doubled: Bools
) -> None:
    n = points.picks.shape[1]
    for e in range(len(events)):
        first, last = values.start[e * n], values.start[e * n + n]
        own = range(points.offsets[e], points.offsets[e + 1])
        reach, lacking = min(_REACH * events[e].noise, scales[e].merge_limit / 3), k - len(own)
        if doubled[e] and _find_originals(
            values, points, first, last, scales[e], reach, not k or lacking < 0
        ):
            _discount_strays(values, points, first, last, own, (2 * reach) ** r)
            side = 2 * max(reach / scales[e].spread, _FINEST_REPEAT)
            _discount_repeats(values, points, first, last, own, events[e], side, lacking > 0)
            doubled[e] = _mark(values, points, first, last)
        else:
            doubled[e] = False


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
    values: _Values, points: _Points, first: int, last: int, own: range, room: float
) -> None:
    """Free values are no duplicates unless far more stand beside points than chance would put there."""
    free, seen, most, density = last - first, 0, 0, 0.0
    for t in own:
        free, seen, most = free - points.hits[t], seen + points.beside[t, 0], max(most, points.beside[t, 0])
    for v in range(first, last if seen else 0):
        density += math.exp(values.density[v]) / points.picks.shape[1]
    # Those beside any one point may be a neighbour's that is still to be found.
    if seen - most <= 3 * min(density * room, 1.0) * free + 2:
        for t in own:
            points.beside[t, 0] = 0


@bare_step
def _discount_repeats(
    values: _Values,
    points: _Points,
    first: int,
    last: int,
    own: range,
    event: Parameters,
    side: float,
    wanted: bool,
) -> None:
    """Nor are the values beside one point, if a second point at that place is the likelier cause."""
    seconds, firsts = UNSEEN, 1
    for v in range(first, last):
        seconds += not values.usable[v]
    for t in own:
        seconds, firsts = (
            seconds + points.beside[t, 0] + points.beside[t, 1],
            firsts + points.hits[t] - points.beside[t, 1],
        )
    coincidence = math.log(event.count) + points.places.shape[1] * math.log(_DENSITY * side)
    for t in own:
        count = points.beside[t, 0] + points.beside[t, 1]
        if count:
            rate, alone = min((seconds - count) / firsts, 0.99), max(points.hits[t] - count, 0)
            as_point = (0.0 if wanted else coincidence) + alone * math.log(_USUAL_MISS)
            if as_point > count * math.log(rate) + alone * math.log1p(-rate):
                points.beside[t, 0] = points.beside[t, 1] = 0


@bare_step
def _mark(values: _Values, points: _Points, first: int, last: int) -> bool:
    marked = False
    for v in range(first, last):
        copy = values.owner[v]
        if values.original[v] >= 0 and points.beside[values.original[v], int(copy >= 0)]:
            values.usable[v], marked = False, True
            for i in range(points.picks.shape[1] if copy >= 0 else 0):
                if points.picks[copy, i] >= 0:
                    values.usable[points.picks[copy, i]] = False
    return marked
