"""Anderson's acceleration of a fixed-point iteration, such as EM, which crawls when labels are in doubt."""

from __future__ import annotations

import numpy as np

from unproject._model.types import Floats

_RIDGE = 1e-12
"""Steps become parallel near the fixed point. This ignores what differs by under a millionth."""


def extrapolate(history: list[tuple[Floats, Floats]], *, escape: bool = False) -> Floats:
    """The next state, from two or more steps: each the state that it reached and the change that it made.

    States run along the last axis, and any axes before it hold separate iterations. Where Anderson's step
    turns back, the iteration is leaving a saddle, which the step would return to. It is then not taken or,
    with `escape`, taken the other way: only for callers that check what it gains.
    """
    states, changes = (np.array(column) for column in zip(*history, strict=True))
    bends = np.moveaxis(changes[1:] - changes[:-1], 0, -2)
    gram = bends @ bends.mT
    ridge = _RIDGE * np.trace(gram, axis1=-2, axis2=-1) + np.finfo(float).tiny
    mix = np.linalg.solve(
        gram + ridge[..., None, None] * np.eye(len(states) - 1), bends @ changes[-1, ..., None]
    )
    jump = -(mix.mT @ np.moveaxis(states[1:] - states[:-1], 0, -2))[..., 0, :]
    onward = np.vecdot(jump + changes[-1], changes[-1]) > 0
    return np.asarray(states[-1] + jump * np.where(onward, 1, -int(escape))[..., None])
