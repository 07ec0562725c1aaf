"""Where an event's points lie along each coordinate. Ghosts fall beyond the scene, and points seldom do."""

from __future__ import annotations

import math

import numpy as np

from unproject._lists.pack import Pack
from unproject._lists.score import BEYOND, BINS, EDGE, NO_HISTOGRAM, SCALE
from unproject._lists.tracks import Tracks
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_BINS, _SAMPLE = 16, 400
_LEAST_POINTS, _BEYOND = (10, 60), (0.3, 3.0)
"""With many views and with few: the points needed, and those assumed to lie outside the histogram. Many views
establish a point wherever it is, so only ghosts at their edges feel the prior."""
_SPILL = 0.15
"""The share of a point that counts in each neighbouring bin."""
_GHOSTS = 0.02
"""The share of the points on either side that the edges are set without."""


def chart(pack: Pack, points: Tracks) -> Floats:
    """The histograms, as `score.Scene` has them, of the events with enough points."""
    geometry = pack.geometry
    least, beyond = _LEAST_POINTS[geometry.few_views], _BEYOND[geometry.few_views]
    if len(points) < least or geometry.outward.shape != (geometry.d,) * 2 or geometry.d > 3:
        return NO_HISTOGRAM
    histogram, where = np.zeros((pack.size, geometry.d, BINS + _BINS)), geometry.to_caller(points.points)
    _fill(points.offsets(pack.size), where, least, beyond, geometry.log_stretch, histogram)
    return histogram


@bare_kernel
def _fill(offsets: Ints, where: Floats, least: int, beyond: float, stretch: float, histogram: Floats) -> None:
    for e in range(len(histogram)):
        count = offsets[e + 1] - offsets[e]
        for c in range(where.shape[1] if count >= least else 0):
            row, own = histogram[e, c], where[offsets[e] : offsets[e + 1]]
            low, high = _edge(own, c, 1.0), _edge(own, c, -1.0)
            width = (high - low) / (_BINS - 2) + 1e-140
            row[EDGE], row[SCALE], row[BEYOND] = low - width, 1 / width, math.log(beyond / count)
            for t in range(count):
                place = BINS + (own[t, c] - row[EDGE]) * row[SCALE]
                if BINS <= place < len(row):
                    for at in range(max(int(place) - 1, BINS), min(int(place) + 2, len(row))):
                        row[at] += 1 - 2 * _SPILL if at == int(place) else _SPILL
            for at in range(BINS, len(row)):
                row[at] = math.log((row[at] + 1) / (count + _BINS) * row[SCALE]) + stretch


@bare_step
def _edge(where: Floats, c: int, sign: float) -> float:
    """The least of a sample of one coordinate, or with a negative sign the greatest, but for a few."""
    sample, edge = range(0, len(where), -(-len(where) // _SAMPLE)), -math.inf
    skipping = int(_GHOSTS * min(len(where), _SAMPLE))
    while skipping >= 0:
        least, ties = math.inf, 1
        for t in sample:
            if edge < sign * where[t, c] <= least:
                least, ties = sign * where[t, c], ties + 1 if sign * where[t, c] == least else 1
        edge, skipping = least, skipping - ties
    return sign * edge
