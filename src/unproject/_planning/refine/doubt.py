"""What fitted geometry costs a verdict: wider errors, and odds that have paid for its freedom."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.types import Floats
from unproject._planning.refine.adjust import eliminate, linearise, thinned
from unproject._planning.refine.geometry import Geometry, Links, link

_CHUNK = 2_000_000
"""Entries of the coupling between points and geometry that are held at once."""
_NO_SPARE = (
    "Refining fits as many numbers as there are values, so any values would fit. "
    "Give more points, or refine fewer parts."
)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Laplace's approximation for the geometry."""

    cost: float
    """The log of its Occam factor: how much better than chance a fit must be to have paid for it."""
    errors: Floats
    """Shape (q, m): a root of the covariance, without the directions that only move the whole scene."""
    overfit: float
    """The true variance of the noise, over that of the residuals. Infinite if no value is to spare."""
    determined: dict[str, tuple[float, int]]
    """For each part, how many of its numbers the values fix, and how many it has."""


def posterior(geometry: Geometry, links: Links, stated: bool) -> Posterior:
    links = thinned(links)
    normal, position = linearise(geometry, links), geometry.position
    sizes, axes = np.linalg.eigh(normal.curvature)
    sizes, axes = sizes[sizes > normal.floor], axes[:, sizes > normal.floor]
    # The engines judge at the level that the residuals show. It is too low, which overstates the cost.
    rounding = np.finfo(float).eps * np.nanmax(np.abs(links.values) * links.weights)
    shown = max(float((normal.misfit**2).sum()) / max(normal.spare, 1), rounding**2, 1e-300)
    variance = max(shown, 1.0) if stated else shown
    shares = sizes / (sizes + variance)
    left = normal.spare - shares.sum()
    overfit = np.inf if left < 0.5 else 1.0 if stated else normal.spare / left
    # The prior's own width is a guess, so a large error widens it rather than being held against the fit.
    distance = min(square := position @ position, len(position) * (1 + np.log1p(square / len(position))))
    fixed = axes**2 @ shares
    return Posterior(
        cost=float(np.log1p(sizes / variance).sum() + distance) / 2,
        errors=axes * np.sqrt(variance / (sizes + variance) * (overfit if left >= 0.5 else 1.0)),
        overfit=float(overfit),
        determined={
            name: (float(fixed[own].sum()), int(own.sum()))
            for name in geometry.parts
            for own in [geometry.owners == name]
        },
    )


@dataclass(eq=False)
class Doubt:
    """A design's `doubt`. Without a `learnt` posterior, each reading is taken to have set the geometry."""

    geometry: Geometry
    value_noise: Floats | None = None
    learnt: Posterior | None = None
    latest: Posterior | None = None

    def __call__(self, design: Design, values: Floats, evidence: Evidence) -> Evidence:
        if not len(evidence.points):
            return evidence
        noise = self.value_noise if design.noise is None else design.noise[:, None]
        found = self.learnt
        if found is None:
            links = link(evidence.points, evidence.assignment.T, values[0], noise)
            likely = evidence.probability >= min(0.5, evidence.probability.max())
            found = self.latest = posterior(self.geometry, links.take(likely), noise is not None)
            weights = links.weights
        else:
            levels = np.ones((design.n, design.r)) if design.noise is None else design.noise
            weights = (evidence.assignment.T >= 0)[:, :, None] / levels[:, None]
        if np.isinf(found.overfit):
            return replace(evidence, veto=dict.fromkeys(range(len(values)), _NO_SPARE))
        variance = found.overfit * evidence.stderr**2 + self._variance(found, evidence.points, weights)
        return replace(
            evidence,
            stderr=np.sqrt(variance),
            probability=_tempered(evidence.probability, found.overfit),
            certainty=_tempered(evidence.certainty, found.overfit),
            log_odds=evidence.log_odds - found.cost,
            noise=evidence.noise * np.sqrt(found.overfit),
        )

    def _variance(self, found: Posterior, points: Floats, weights: Floats) -> Floats:
        """Shape (k, d): what the geometry's errors add to the points'."""
        variance, length = np.empty_like(points), 1 + _CHUNK // (self.geometry.doubt.size * points.shape[1])
        for own in (slice(at, at + length) for at in range(0, len(points), length)):
            some = eliminate(self.geometry, points[own], weights[:, own])
            moves = (some.coupling.T @ found.errors).reshape(*points[own].shape, found.errors.shape[1])
            variance[own] = ((some.roots @ moves) ** 2).sum(axis=2)
        return variance


def _tempered(probability: Floats, overfit: float) -> Floats:
    """Residuals that are too small make rivals look too poor, by the same factor in the log of the odds."""
    return np.minimum(probability, expit(logit(np.clip(probability, 0, 1)) / overfit))
