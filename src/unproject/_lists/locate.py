"""Where an event's points lie and how widely, as far as the moments of each view's values show."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.density import SmoothLaw
from unproject._lists.fit import least_squares
from unproject._lists.geometry import Geometry
from unproject._lists.grid import HIGH, LOW, MEAN, VARIANCE
from unproject._lists.records import Records
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step
from unproject._numerics.least_squares import EPSILON

_BORROWED = 3.0
"""The weight, in values, of the whole event's spread in each view's own."""
_MERGE_LIMIT = 0.15
"""Values further apart than this share of the spread are never taken to merge."""
_GROSS, _GROSS_AMONG_FEW = 4.0, 100.0
"""A view whose spread is this many times most others' holds gross values. Three values vary more."""
_COMPARED = 64
_FEW = 2
"""So few values in a view show less of the scene than the other events of a batch do."""


class Scale:
    """What an event's values show before any is matched."""

    coarsest: float
    """The noise of the worst value, over the event's level. Gates must allow for it."""
    rounding: float
    """The least noise that float64 values can be held to."""
    spread: float
    """The standard deviation of a typical view's values."""
    radius: float
    """The standard deviation of each coordinate of the points."""
    merge_limit: float


class _Cells(NamedTuple):
    moments: Floats
    counts: Ints
    sound: Ints
    """The counts, but zero where a few gross values spoil the moments."""
    lengths: Floats
    """Shape (n, r): the squared lengths of the directions."""


def locate(
    geometry: Geometry, moments: Floats, counts: Ints, usual: tuple[Floats, float] | None, scales: Records
) -> tuple[Floats, SmoothLaw]:
    """Fill in the scales, and return each event's centre and the law of each cell's values.

    `usual` is the centre and the spread of a batch's other events.
    """
    cells = _Cells(moments, counts, np.empty_like(counts), geometry.lengths)
    means, shares = np.empty((counts.size, geometry.r)), np.empty((counts.size, geometry.r))
    picks = np.empty_like(counts)
    centre: Floats = np.zeros((len(counts), geometry.d))
    _weigh_means(cells, means, shares, picks)
    if geometry.folded:
        centre += geometry.middle
    else:
        centre = least_squares(geometry, means, shares, picks, centre).points
    if usual is not None:
        centre[counts.max(axis=1) <= _FEW] = usual[0]
    middles = geometry.project(centre).reshape(means.shape)
    law = SmoothLaw(middles, np.empty_like(means), geometry.period, counts.ravel())
    _measure(cells, law, geometry.d, geometry.bounded_spread, 0.0 if usual is None else usual[1], scales)
    return centre, law


@bare_kernel
def _weigh_means(cells: _Cells, means: Floats, shares: Floats, picks: Ints) -> None:
    """Make a track of each event's means, weighted by their numbers of values."""
    size, n = cells.counts.shape
    for e in range(size):
        most = 1
        for i in range(n):
            cells.sound[e, i] = 0 if _is_spoilt(cells, e, i) else cells.counts[e, i]
            most = max(most, cells.sound[e, i])
        for i in range(n):
            picks[e, i] = e * n + i if cells.sound[e, i] else -1
            for c in range(means.shape[1]):
                means[e * n + i, c] = cells.moments[e * n + i, MEAN, c]
                shares[e * n + i, c] = max(cells.sound[e, i], 1) / most


@bare_step
def _is_spoilt(cells: _Cells, e: int, i: int) -> bool:
    """Whether a view's spread is that of a few gross values. A far point would show in most views."""
    n, count, outlying = cells.counts.shape[1], cells.counts[e, i], False
    for c in range(cells.moments.shape[2]):
        mean = cells.moments[e * n + i, MEAN, c]
        reach = max(cells.moments[e * n + i, HIGH, c] - mean, mean - cells.moments[e * n + i, LOW, c])
        outlying |= reach**2 > cells.moments[e * n + i, VARIANCE, c] * min(count / 4, _GROSS**2)
    if not (outlying or count == 1):
        return False
    own, narrower, compared = _power(cells, e, i, count == 1), 0, 0
    for other in range(0, n, n // _COMPARED + 1):
        if cells.counts[e, other] > (count > 1):
            usual = _power(cells, e, other, count == 1)
            narrower += 0 < usual * (_GROSS if count > 3 else _GROSS_AMONG_FEW) ** 2 < own
            compared += usual > 0
    return 2 * narrower >= max(compared, 1)


@bare_step
def _power(cells: _Cells, e: int, i: int, about_zero: bool) -> float:
    """The mean square of a view's values about their mean or about zero, along directions of unit length."""
    cell, power, length = e * cells.counts.shape[1] + i, 0.0, 0.0
    for c in range(cells.moments.shape[2]):
        power += cells.moments[cell, VARIANCE, c] + about_zero * cells.moments[cell, MEAN, c] ** 2
        length += cells.lengths[i, c]
    return power / length


@bare_kernel
def _measure(cells: _Cells, law: SmoothLaw, d: int, bounded: float, usual: float, scales: Records) -> None:
    (size, n), r = cells.counts.shape, law.middle.shape[1]
    for e in range(size):
        numbers, most, lone, powers, squares = 0, 0, 0, 0.0, 0.0
        for i in range(n):
            cell, count = e * n + i, cells.sound[e, i]
            numbers, most, lone = numbers + count * r, max(most, count), lone + (count == 1) - (count > 1)
            for c in range(r):
                mean, variance = cells.moments[cell, MEAN, c], cells.moments[cell, VARIANCE, c]
                law.variance[cell, c] = variance + (mean - law.middle[cell, c]) ** 2
                powers += count * (mean**2 + variance)
                squares += count * law.variance[cell, c]
        scale, magnitude = scales[e], math.sqrt(powers / numbers) if powers else 1.0
        scale.rounding = 16 * EPSILON * math.sqrt(d) * magnitude
        scale.spread, few = math.sqrt(squares / max(numbers - d, 1)), usual > 0 and most <= _FEW
        if few:
            scale.spread = usual
        elif lone > 0 or scale.spread <= scale.rounding:
            # A lone point shows no spread, so its distance from the origin has to stand in.
            scale.spread = max(scale.spread, magnitude, bounded)
        scale.radius = scale.spread * math.sqrt(n * r / d)
        scale.merge_limit = scale.spread * min(_MERGE_LIMIT, 2 * max(most, 1) ** (-1 / r))
        for i in range(n):
            for c in range(r):
                own = cells.sound[e, i] * (usual**2 if few else law.variance[e * n + i, c])
                borrowed = _BORROWED * scale.radius**2 * cells.lengths[i, c]
                law.variance[e * n + i, c] = (own + borrowed) / (
                    cells.sound[e, i] + _BORROWED
                ) + scale.rounding**2
