"""What fitted geometry costs a verdict: wider errors, and odds against chance that pay for its freedom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, logit

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.likelihood import NOISE_RANGE
from unproject._model.types import Floats, Ints
from unproject._planning.refine.adjust import eliminate, linearise, thinned
from unproject._planning.refine.geometry import Geometry, Links, joined, link

_CHUNK = 2_000_000
"""Entries of the coupling between points and geometry that are held at once."""
_EVEN = np.sqrt(12 / (2 * np.pi * np.e))
"""Evenly spread values are as easy to hit as Gaussian ones with this share of their standard deviation."""
_NO_SPARE = (
    "Refining fits as many numbers as there are values, so any values would fit. "
    "Give more points, or refine fewer parts."
)


class Matched(NamedTuple):
    """One event's links, and the number of values in each of its views."""

    links: Links
    counts: Ints


@dataclass(frozen=True, eq=False)
class Posterior:
    """Laplace's approximation for the geometry."""

    log_odds: float
    """Of points and geometry together, against values with no points behind them."""
    cost: float
    """What odds that took the geometry for known must pay for its freedom."""
    errors: Floats
    """Shape (q, m): a root of the covariance, without the directions that only move the whole scene."""
    spare: float
    """The values' degrees of freedom that the points leave."""
    saturated: bool
    """Whether the geometry could fit any values, if it were let stray far enough."""
    determined: dict[str, tuple[float, int]]
    """For each part, how many of its numbers the values fix, and how many it has."""

    @property
    def left(self) -> float:
        return self.spare - sum(count for count, _ in self.determined.values())


def posterior(geometry: Geometry, events: Sequence[Matched], stated: bool) -> Posterior:
    """`stated` says whether the links' weights are those of a known noise."""
    links = joined(event.links for event in events)
    normal, position = linearise(geometry, thinned(links)), geometry.position
    sizes, axes = np.linalg.eigh(normal.curvature)
    sizes, axes = sizes[sizes > normal.floor], axes[:, sizes > normal.floor]
    weighted = np.where(links.weights > 0, links.values * links.weights, np.nan)
    least = 1.0 if stated else (np.finfo(float).eps * np.nanmax(np.abs(weighted))) ** 2 or 1e-300
    squares = float((normal.misfit**2).sum())
    variance = max(squares / max(normal.spare - len(sizes), 1), least)
    shares = sizes / (sizes + variance)
    variance = max(squares / max(normal.spare - shares.sum(), 1), least)
    # The prior's own width is a guess, so a large error widens it rather than being held against the fit.
    distance = min(square := position @ position, len(position) * (1 + np.log1p(square / len(position))))
    cost = (np.log1p(sizes / variance).sum() + distance - shares.sum()) / 2
    cost += 0.0 if stated else np.log(NOISE_RANGE)
    gains = np.log(np.maximum(_EVEN * _spread(weighted) / np.sqrt(variance), 1.0))
    odds = np.array([_log_odds(event, gains, links.points.shape[1]) for event in events])
    fixed, owners = axes**2 @ shares, geometry.owners
    overfit = max(normal.spare, 1) / max(normal.spare - shares.sum(), 0.5)
    return Posterior(
        # Any one event of a batch may be chance.
        log_odds=float((odds[0] if len(odds) == 1 else (np.logaddexp(0, odds) - np.log(2)).sum()) - cost),
        cost=float(cost + normal.spare / 2 * np.log(overfit)),
        errors=axes * np.sqrt(variance / (sizes + variance)),
        spare=normal.spare,
        saturated=len(sizes) >= normal.spare,
        determined={
            name: (float(fixed[owners == name].sum()), int((owners == name).sum())) for name in geometry.parts
        },
    )


def _spread(values: Floats) -> Floats:
    """Shape (n, r): the standard deviation of each view's values (n, k, r), and zero if it has none."""
    return np.ma.masked_invalid(values).std(axis=1).filled(0.0)


def _log_odds(event: Matched, gains: Floats, d: int) -> float:
    """Of one reading against chance, for known views. `gains` (n, r) is the log of spread over noise.

    Each linked value is that much likelier than a random one. The reading pays for saying where its points
    are, which of them each view saw, and which values are theirs.
    """
    seen, k = event.links.seen, len(event.links.points)
    if not k:
        return -np.inf
    linked, r = seen.sum(axis=1), gains.shape[1]
    squares = np.exp(2 * gains).sum(axis=1) @ seen
    where = d / 2 * np.log1p(squares / d).sum() - gammaln(k + 1) - np.log(_EVEN) * d * k
    which = -betaln(linked + 0.5, k - linked + 0.5) + np.log(np.pi)
    whose = gammaln(event.counts + 1) - gammaln(np.maximum(event.counts - linked, 0) + 1)
    return float(linked @ gains.reshape(-1, r).sum(axis=1) - where - (which + whose).sum())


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
        if (found := self.learnt) is None:
            links = link(evidence.points, evidence.assignment.T, values[0], noise)
            likely = links.take(evidence.probability >= min(0.5, evidence.probability.max()))
            event = Matched(likely, np.isfinite(values[0, :, :, 0]).sum(axis=1))
            found = self.latest = posterior(self.geometry, [event], noise is not None)
            weights = links.weights
        else:
            levels = np.ones((design.n, design.r)) if design.noise is None else design.noise
            weights = (evidence.assignment.T >= 0)[:, :, None] / levels[:, None]
        if found.left < 0.5 or (found.saturated and found.log_odds < 0):
            if 2 * np.count_nonzero(evidence.assignment >= 0) < np.isfinite(values[..., 0]).sum():
                return replace(evidence, log_odds=np.full(len(values), -np.inf))
            return replace(evidence, veto=dict.fromkeys(range(len(values)), _NO_SPARE))
        centred = evidence.centred and len(evidence.points) > 1 and self.learnt is None
        counted = found.determined.get("offsets", (0, 0))[0] if centred else 0
        if centred and list(found.determined) == ["offsets"]:
            return evidence
        # The true variance of the noise over that of the residuals, which is what the engine judged by.
        overfit = 1.0 if noise is not None else (found.spare - counted) / found.left
        variance = overfit * evidence.stderr**2 + self._variance(found, evidence.points, weights)
        # Each is a lower bound: ours counts one reading only, and the engine's may have been capped.
        paid = np.maximum(found.log_odds, -np.inf if evidence.centred else evidence.log_odds - found.cost)
        return replace(
            evidence,
            stderr=np.sqrt(variance),
            probability=_tempered(evidence.probability, overfit),
            certainty=_tempered(evidence.certainty, overfit),
            log_odds=np.minimum(evidence.log_odds, paid),
            noise=evidence.noise * np.sqrt(overfit),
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
