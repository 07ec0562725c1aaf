"""Takes a solver's rough points to the best fit near them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats
from unproject._numerics.chance import ODDS, expected_evidence
from unproject._rows import misfit
from unproject._rows.alternation import alternate
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.polish import Polished, labels_are_sure, polish, settle

_BLURRY = 8.0
"""Below this ratio of spread to noise, sorting drags points far off, so EM starts from the candidate."""


def fit_candidate(frame: Frame, offsets: Floats, deadline: Deadline) -> Polished:
    """Sort and refit, then average over labellings if any are in doubt and the fit has a chance."""
    predicted = frame.directions @ offsets
    if frame.spread < _BLURRY * frame.noise and frame.fit.spare > 2 * frame.fit.rank and frame.k > 1:
        return polish(frame, predicted, frame.noise, deadline)
    arranged, level = alternate(frame.fit, frame.values, predicted, deadline)
    fit = settle(frame, arranged, np.zeros_like(arranged))
    if fit.noise <= CLEAN * frame.rounding or misfit.too_large(frame, level) or labels_are_sure(frame, fit):
        return fit
    # Sorting understates the noise, so a fit that is hopeless at that level needs no polish.
    hopeless = expected_evidence(replace(frame.shape, bits=math.log2(frame.spread / fit.noise))) < -ODDS
    return (
        fit
        if hopeless and frame.fit.spare < 2 * frame.fit.rank
        else polish(frame, fit.predicted, fit.noise, deadline)
    )
