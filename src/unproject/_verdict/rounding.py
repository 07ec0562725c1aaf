"""Rounding that does not average away, as when a bead stands on the same row of pixels in every image."""

from __future__ import annotations

import numpy as np

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.types import Bools, Floats
from unproject._verdict.view_errors import unit_variances

_STEPS = np.array([1.0, 0.5, 0.25, 0.1, 0.01, 0.001])
"""Whole pixels or strips, their simple fractions, and short decimals."""
_SAMPLE, _MOST_VIEWS = 32, 1000


def shared_rounding(design: Design, values: Floats, evidence: Evidence) -> Floats | None:
    """Shape (points, d): the variance to add, if any. A value that a track repeats is rounded only once."""
    stated_clean = design.stated_noise is not None and design.noise is None
    if design.n > _MOST_VIEWS or stated_clean or not design.views.stored:
        return None
    sample = values[:, :_SAMPLE, :2].reshape(len(values), -1)
    if not np.count_nonzero(rounded := _are_multiples(sample, _STEPS[-1])):
        return None
    steps = _STEPS[_are_multiples(sample[:, None], _STEPS[:, None]).argmax(axis=1)]
    if not np.count_nonzero(steps := steps * (rounded & (evidence.residual > 1e-9))):
        return None
    places = evidence.assignment
    taken = values[evidence.event[:, None], np.arange(design.n), places]
    gaps = np.diff(np.sort(np.where(places[:, :, None] >= 0, taken, np.nan), axis=1), axis=1)
    repeats = (gaps == 0).sum(axis=1) / (1 + (gaps > 0).sum(axis=1))
    variances = repeats * steps[evidence.event, None] ** 2 / 12
    return np.asarray(np.einsum("tr,rd->td", variances, design.derived(unit_variances)))


def _are_multiples(numbers: Floats, step: Floats | float) -> Bools:
    multiples = numbers / step
    return np.asarray(~(np.abs(multiples - np.rint(multiples)) > 1e-6).any(axis=-1))  # NaN is a multiple.
