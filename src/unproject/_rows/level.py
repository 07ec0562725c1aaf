"""The noise level of a fit, from its residuals and from two hints: the row means and any stated noise.

A hint is usually of the same level as the residuals, and then pools with them. But an offset shared by a row
spoils the means, an alignment fitted to these very values makes them too good, and a stated noise can be
wrong. So each hint may also be free, at a price, and the level is integrated out either way.
"""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple

from unproject._model.likelihood import MISSTATED, NOISE_RANGE

_STATED_DOF = 50.0
"""A stated noise counts as this many residuals, which would fix it to a tenth."""
VOUCHING_DOF = 30
"""A hint of this many residuals would show up a wrong fit."""


class Sample(NamedTuple):
    """Independent Gaussian numbers of one unknown level."""

    squares: float
    dof: float

    def log_likelihood(self) -> float:
        if self.dof <= 0:
            return 0.0
        spread = self.dof / 2 * math.log(math.pi * max(self.squares, 1e-300))
        return math.lgamma(self.dof / 2) - spread - math.log(2 * NOISE_RANGE)


class Level(NamedTuple):
    noise: float
    dof: float
    """Of the residuals and of the hints that agree with them."""
    vouched: bool
    """Whether a sharp hint agrees."""
    excess: bool
    """Whether the residuals are clearly above a hint, as those of a wrong fit would be."""
    price: float = 0.0
    """The log-likelihood at `noise`, less that with the level integrated out given the hints."""


def stated_sample(noise: float | None) -> list[Sample]:
    return [] if noise is None else [Sample(_STATED_DOF * noise**2, _STATED_DOF)]


def infer_level(own: Sample, hints: list[Sample], floor: float) -> Level:
    """The likeliest level of `own`, never below `floor`."""
    total, pooled, free = _weigh_hints(own, hints)
    noise = max(math.sqrt(pooled.squares / max(pooled.dof, 1)), floor)
    at_level = -own.dof * math.log(noise * math.sqrt(2 * math.pi)) - own.squares / (2 * noise**2)
    return Level(
        noise=noise,
        dof=pooled.dof,
        vouched=pooled.dof - own.dof >= VOUCHING_DOF,
        excess=any(hint.squares < hint.dof * noise**2 for hint in free),
        price=at_level - total + log_likelihood(hints),
    )


def log_likelihood(hints: list[Sample]) -> float:
    return _weigh_hints(hints[0], hints[1:])[0] if hints else 0.0


def _weigh_hints(own: Sample, hints: list[Sample]) -> tuple[float, Sample, list[Sample]]:
    """The log-likelihood of all the samples; and in the likeliest case what is pooled, and what is free."""
    cases = []
    for ties in product((True, False), repeat=len(hints)):
        free = [hint for hint, tied in zip(hints, ties, strict=True) if not tied]
        tied = [own, *(hint for hint, tied in zip(hints, ties, strict=True) if tied)]
        pooled = Sample(sum(each.squares for each in tied), sum(each.dof for each in tied))
        weight = pooled.log_likelihood() + log_likelihood(free) + len(free) * math.log(MISSTATED)
        cases.append((weight, pooled, free))
    best, pooled, free = max(cases)
    return best + math.log(sum(math.exp(case[0] - best) for case in cases)), pooled, free
