"""The priors of the one model, which both engines and the verdict share.

A point gives one value in each view that can see it, unless it is missed, merges with a neighbour's or is
detected twice. Noise has heavy tails, strays fall, and each view has a small error that its values share.
"""

import math

import numpy as np

from unproject._model.types import Floats

RELIABLE = 0.95
"""The probability at which a point is reliable."""
SOLVED = 0.99
"""The probability, that no point is false and none is lacking, at which an event is solved."""

TAIL_SHARE, TAIL_WIDTH = 0.002, 3.0
"""Until the data shows more, this share of the values has noise this many times as wide."""
UNSEEN = 0.3
"""The count assumed for a kind of fault of which none has been seen."""
MISSTATED = 0.01
"""The chance that a stated noise is far from the true level."""
NOISE_RANGE = math.log(1e6)
"""An unknown noise level is spread evenly over this range of its log."""
MEDIAN_DEVIATION = 0.6745
"""Half of Gaussian noise is within this many standard deviations."""


def same_point_radius(d: int) -> float:
    """How many standard errors a point may move, over all d coordinates, and still be the same point."""
    return math.sqrt(32 + 2 * d)


def chance_of(log_odds: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))
