"""The fields of the model's records: one for each event, and one for each view of each event."""

from __future__ import annotations

import math

from unproject._model.likelihood import UNSEEN
from unproject._numerics.jit import bare_step


class Parameters:
    known: float
    """The noise as the batch has shown it, or else as it was stated, or else zero."""
    noise: float
    """The level to score by."""
    shown: float
    """The level that the residuals show, or NaN."""
    freedom: float
    """The degrees of freedom of `noise`; infinite if it is known."""
    tail: float
    """The share of the points whose noise is wide."""
    count: float
    """The expected number of points."""
    clipping: float
    """The chance that the views end where their values do."""
    resolution: float
    """No two values that belong to points are closer than this, so closer projections may have merged."""
    points: float
    """The likely tracks, each counted by its chance."""
    cut_off: float
    """Those that have misses outside."""
    most_outside: float
    """Of any one of them."""
    stray_tally: float
    miss_tally: float
    point_tally: float
    """The strays, misses and points, seen or assumed, that the rates rest on."""


class ViewRates:
    miss: float
    """The chance that a point gives no value."""
    log_miss: float
    log_hit: float
    log_strays: float
    """Of the expected number of values that need no further point."""
    usual_miss: float
    usual_strays: float
    """As the batch has shown them."""
    values: float
    """Those that tracks or strays must account for."""
    merged: float
    """The misses that are none, since the point shares a value."""
    hits: float
    misses: float
    outside: float
    """Further misses, beyond the range of the view's values."""
    strays: float
    leftovers: float
    """The strays, with the values of points that too few views saw to check them."""


@bare_step
def rate_doubt(event: Parameters, points: int, hits: int, views: int) -> float:
    """The log of the weight that a reading with so many more points and hits gains if the rates follow it."""
    gain = 0.0
    for count, change in (
        (event.stray_tally, -hits),
        (event.point_tally, points),
        (event.miss_tally, points * views - hits),
    ):
        for step in range(min(change, 0), max(change, 0)):
            gain += math.copysign(1, change) * math.log(max(count + step, min(count, UNSEEN)) / count)
    return gain
