"""How many false points a set of directions lets through."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import chdtri

from unproject._model.design import make_design
from unproject._numerics.scaling import scale_design

_LOST = 0.0027
"""The share of true points that the gate may lose: three standard deviations, when there is one check."""


def expected_ghosts(directions: Any, k: int, noise: Any, bounds: Any = None) -> float:
    """The expected number of false points that fit one value in every view as well as true points do.

    The k points are uniform within `bounds`, or else standard Gaussian. Only ghosts made from the values of
    different points count, so not those that merely swap near-equal values. It is infinite if the directions
    do not span the space.
    """
    design = make_design(directions, noise, bounds)
    scaling = design.derived(scale_design, False)
    n, r, d, spare = design.n, design.r, design.d, scaling.fit.spare
    if scaling.fit.rank < d:
        return math.inf
    if k == 1 or not spare:
        return math.exp(min(n * math.log(k), 700)) - k
    if design.noise is None:
        return 0.0

    # Of the k**n ways to pick values, those fit whose misfit falls in a small ball. Its chance is the ball's
    # volume times the density of unrelated values at zero misfit, an integral over where the ghost may be.
    sides = np.ones(d) if design.bounds is None else (design.bounds[1] - design.bounds[0]) / math.sqrt(12)
    views = (design.directions.reshape(-1, d) * scaling.weights[:, None] * sides).reshape(n, r, d)
    level = float(design.noise.min())
    covariances = views @ views.transpose(0, 2, 1) + level**2 * np.eye(r)
    basis = scaling.fit.basis.reshape(n, r, d)
    precision = np.einsum("nra,nrb->ab", basis, np.linalg.solve(covariances, basis))
    logdet = np.linalg.slogdet(covariances)[1].sum() + np.linalg.slogdet(precision)[1]
    ball = spare / 2 * math.log(chdtri(spare, _LOST) * level**2 / 2) - math.lgamma(spare / 2 + 1)
    # Picks that take most of their values from one point fit only as that point does.
    ways = n * math.log(k - 1) + math.log(k / (k - 1))
    return math.exp(min(ways + min(ball - logdet / 2, 0), 700))
