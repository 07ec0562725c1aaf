"""How many false points a set of views lets through."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from unproject._model.types import Floats
from unproject._model.views.base import Views
from unproject._numerics.least_squares import LeastSquares

_LOST = 0.0027
"""The share of true points that the gate may lose: three standard deviations, when there is one check."""
_SAMPLE = 20_000
"""Points drawn to find the part of a box that every view sees."""


@dataclass(frozen=True)
class Scene:
    """Points as every view sees them, taken as Gaussian and the views as linear about their mean."""

    share: float
    """Of the points, those that every view sees."""
    slopes: Floats
    """Shape (n, r, d): how the values follow a point's coordinates, in standard deviations of the points."""
    period: Floats | None

    @property
    def spread(self) -> float:
        """The root mean square spread of a view's values."""
        return math.sqrt(float((self.slopes**2).sum(axis=2).mean()))


def make_scene(views: Views, box: Floats | None) -> Scene:
    """Points uniform in `box`, or else in the views' own scene, or else standard Gaussian."""
    box, d = views.scene if box is None else box, views.shape[2]
    centre = np.zeros(d) if box is None else box.mean(axis=0)
    root, share = np.diag(np.ones(d) if box is None else (box[1] - box[0]) / math.sqrt(12)), 1.0
    if not (views.linear and views.coverage.whole):
        rng, size = np.random.default_rng(0), (_SAMPLE, d)
        points = rng.standard_normal(size) if box is None else rng.uniform(box[0], box[1], size)
        seen = points[views.visible(points).all(axis=0)]
        share = len(seen) / _SAMPLE * (len(seen) > 10 * d)
        if share:
            centre, root = seen.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(seen.T)))
    return Scene(share, views.jacobian(centre[None])[:, 0] @ root, views.coverage.period)


def log_chance_of_fit(scene: Scene, noise: float, count: int) -> float:
    """The log of the chance that values of unrelated points, one from each of the first `count` views, fit.

    They fit if their misfit falls in a small ball. Its chance is the ball's volume times the density of
    unrelated values at zero misfit, an integral over where the ghost may be. It is infinite if the views do
    not fix a point.
    """
    slopes = scene.slopes[:count]
    n, r, d = slopes.shape
    sizes = np.linalg.norm(slopes, axis=(0, 1))
    fit = LeastSquares(slopes.reshape(-1, d) / np.where(sizes > 0, sizes, 1))
    if fit.rank < d or not fit.spare:
        return math.inf if fit.rank < d else 0.0
    covariances = slopes @ slopes.transpose(0, 2, 1) + noise**2 * np.eye(r)
    basis, precision = fit.basis.reshape(n, r, d), np.zeros((d, d))
    period = np.full((n, r), np.inf) if scene.period is None else scene.period[:count]
    if (folds := period**2 < 12 * (slopes**2).sum(axis=2)).any():
        # Folded values are uniform over their period wherever the ghost is, so only the bounds confine it.
        flat = np.where(folds, period, 0.0)[:, :, None] ** 2 / (2 * math.pi) * np.eye(r)
        covariances = np.where(folds[:, :, None] | folds[:, None], flat, covariances)
        basis, to_points = basis * ~folds[:, :, None], fit.inverse / sizes[:, None]
        precision = to_points.T @ to_points * (math.pi / 6)
    precision = precision + np.einsum("nra,nrb->ab", basis, np.linalg.solve(covariances, basis))
    logdet = np.linalg.slogdet(covariances)[1].sum() + np.linalg.slogdet(precision)[1]
    half = fit.spare / 2
    ball = half * (math.log(chdtri(fit.spare, _LOST) / 2) + 2 * math.log(noise)) - math.lgamma(half + 1)
    return float(min(ball - logdet / 2, 0))


def expected_ghosts(k: float, views: int, log_chance: float) -> float:
    """The false points that fit one value in every view as well as true points do.

    Only ghosts made from the values of different points count, so not those that merely swap near-equal
    values.
    """
    if math.isinf(log_chance) or k <= 1:
        return math.inf if math.isinf(log_chance) else 0.0
    if not log_chance:
        return math.exp(min(views * math.log(k), 700)) - k
    # Picks that take most of their values from one point fit only as that point does.
    return math.exp(min((views - 1) * math.log(k - 1) + math.log(k) + log_chance, 700))
