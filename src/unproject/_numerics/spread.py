"""The scale of each event's values, from a glance at them."""

from __future__ import annotations

import numpy as np

from unproject._model.types import Floats

_SAMPLE = 64
"""Views, and values of each."""


def rough_spread(values: Floats) -> Floats:
    """For events of shape (events, n, m, r), about the standard deviation of the widest view's values.

    Where each view has a single value, its size stands in.
    """
    events, n, m, _ = values.shape
    sample = np.asarray(values[:, :: -(-n // _SAMPLE), :: -(-m // _SAMPLE) or 1]).transpose(2, 1, 3, 0).copy()
    high, low = np.fmax.reduce(sample, initial=np.nan), np.fmin.reduce(sample, initial=np.nan)
    spread: Floats = np.fmax.reduce((high - low).reshape(-1, events)) / 12**0.5
    if np.count_nonzero(single := spread == 0):
        spread[single] = np.fmax.reduce(np.abs(high).reshape(-1, events))[single]
    return spread
