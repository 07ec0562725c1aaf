"""Where an event's points lie along each coordinate. Ghosts fall beyond the scene, and points seldom do."""

from __future__ import annotations

import math

import numpy as np

from unproject._lists.pack import Pack
from unproject._lists.tracks import Tracks
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel

_BINS, _SAMPLE = 16, 400
_LEAST_POINTS, _BEYOND = (10, 60), (0.3, 3.0)
"""With many views and with few: the points needed, and those assumed to lie outside the histogram. Many views
establish a point wherever it is, so only ghosts at their edges feel the prior."""
_SPILL = 0.15
"""The share of a point that counts in each neighbouring bin."""


def chart(pack: Pack, points: Tracks) -> Floats | None:
    """The histograms, as `score.Scene` has them, of the events with enough points."""
    geometry, offsets = pack.geometry, points.offsets(pack.size)
    counts = np.diff(offsets)
    least, beyond = _LEAST_POINTS[geometry.few_views], _BEYOND[geometry.few_views]
    if counts.max() < least or geometry.outward.shape != (geometry.d,) * 2 or geometry.d > 3:
        return None
    # The edges come from a sample, without its last few on either side, which may be ghosts.
    where, size = geometry.to_caller(points.points), np.minimum(counts, _SAMPLE)[:, None]
    steps = np.arange(size.max())
    sample = where[
        np.minimum(offsets[:-1, None] + steps * counts[:, None] // np.maximum(size, 1), len(where) - 1)
    ]
    sample = np.sort(np.where((steps < size)[:, :, None], sample, np.inf), axis=1)
    low, high = (sample[np.arange(pack.size), place[:, 0]] for place in (size // 50, size - 1 - size // 50))
    histogram = np.zeros((pack.size, geometry.d, 3 + _BINS))
    charted = np.flatnonzero(counts >= least)
    width = (high[charted] - low[charted]) / (_BINS - 2) + 1e-140
    histogram[charted, :, 0], histogram[charted, :, 1] = low[charted] - width, 1 / width
    histogram[charted, :, 2] = np.log(beyond / counts[charted, None])
    _fill(charted, offsets, where, np.linalg.slogdet(geometry.outward)[1] / geometry.d, histogram)
    return histogram


@bare_kernel
def _fill(events: Ints, offsets: Ints, where: Floats, volume: float, histogram: Floats) -> None:
    for event in events:
        count = offsets[event + 1] - offsets[event]
        for c in range(where.shape[1]):
            row = histogram[event, c]
            for t in range(offsets[event], offsets[event + 1]):
                place = 3 + (where[t, c] - row[0]) * row[1]
                if 3 <= place < len(row):
                    for at in range(max(int(place) - 1, 3), min(int(place) + 2, len(row))):
                        row[at] += 1 - 2 * _SPILL if at == int(place) else _SPILL
            for at in range(3, len(row)):
                row[at] = math.log((row[at] + 1) / (count + _BINS) * row[1]) + volume
