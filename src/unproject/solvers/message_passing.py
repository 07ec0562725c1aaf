"""Vector approximate message passing (expectation propagation) on the centred values.

Two steps trade Gaussian beliefs about the projections, each passing on only what it added. The linear step
uses the SVD of the directions and an isotropic Gaussian prior on the points; the other averages over each
row's permutations. Each row keeps its own variance, which matters near the threshold. It needs the fewest
measurements of the iterative methods when points are few and the dimension is high.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._model.types import Floats
from unproject._rows.frame import make_frame
from unproject._rows.permutations import posterior
from unproject.solvers.base import Assessment, Step, reach, refusal_of_search

_SETTLED = 2e-3
_LABELLED = 0.04
"""The share of doubt left by a row's own values below which sorting and refitting can finish."""
_AMPLE = 1.6


@dataclass(frozen=True)
class MessagePassing:
    restarts: bool = True
    damping: float = 0.6
    steps: int = 200
    patience: int = 35
    nerve: float = 0.87
    """After `patience` steps, variances shrink by this factor. A little overconfidence shakes most stalled
    runs loose; it was measured to work from 0.8 to 0.92."""

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        d, k, n = shape.d, shape.k, shape.n
        needed = _needed(d, k)
        steps = 6 + 34 * min(needed / n, 1.3) ** 2
        setup = 0 if n > _AMPLE * needed else d * d * (7e-8 + 5e-11 * (n + 2 * d))
        seconds = 1e-4 + setup + steps * _step_seconds(d, k, n)
        chance = 0.98 * reach(shape, needed, 0.08 + 0.7 / math.sqrt(d))
        return Assessment(seconds, 8.0 * n * (10 * k + 3 * d) + 32.0 * d * d, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        axes, squared_axes, strengths = problem.derived(_spectrum)
        values, k, noise = frame.values / frame.spread, frame.k, (frame.noise / frame.spread) ** 2
        prior = strengths * (frame.n * max(1 - noise, 0.02) / (strengths.mean() * frame.fit.rank))
        cost = _step_seconds(frame.d, k, frame.n)

        # The uninformed state is a fixed point, but an unstable one: a small push leaves it.
        belief = axes @ (context.rng.standard_normal((frame.fit.rank, k)) * (0.1 * np.sqrt(prior))[:, None])
        belief -= belief.mean(axis=1, keepdims=True)
        doubt = squared_axes @ prior + 1e-12
        centring = np.eye(k) - 1 / k
        evidence, precision, fitted = np.zeros_like(values), 0.0, belief
        for step in range(self.steps):
            # 1. Average over permutations, and keep what that adds to the belief.
            mean, variance, _ = posterior(belief, values, doubt + noise, context.deadline)
            trust = doubt / (doubt + noise)
            mean = belief + trust[:, None] * (mean - belief)
            left = 1 - (trust.sum() - (trust**2 / doubt) @ variance.sum(axis=1) / (k - 1)) / frame.n
            added = (1 / max(left, 1e-4) - 1) * frame.n / doubt.sum()
            evidence += self.damping * (added * mean + (mean - belief) / doubt[:, None] - evidence)
            evidence = evidence @ centring  # Nothing else holds back rounding along this mode.
            precision += self.damping * (added - precision)

            # 2. Fit points to that evidence, and keep what the fit adds.
            shrunk = prior / np.maximum(1 + precision * prior, 0.3)
            before, fitted = fitted, axes @ (shrunk[:, None] * (axes.T @ evidence))
            spread = squared_axes @ shrunk + 1e-18
            doubt = 1 / np.maximum(1 / spread - precision, 1e-3)
            belief = doubt[:, None] * (fitted / spread[:, None] - evidence)
            doubt *= self.nerve if step >= self.patience else 1.0
            yield Step(cost)
            change = fitted - before
            if left < _LABELLED or np.vdot(change, change) < _SETTLED**2 * np.vdot(fitted, fitted):
                break
        yield Step(0, Candidate(frame.points(frame.fit.solve(fitted * frame.spread))))


def _needed(d: int, k: int) -> float:
    """Clean measurements at which half of the runs succeed, as measured."""
    # Past six points one variance for all of a row fits too poorly, and most of the reach is lost.
    return d * (1.17 + 0.28 * (k - 2) + 0.055 * (k - 2) ** 2 if k <= 6 else 2.5 * k) + 1.2 * k**2


def _spectrum(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """The left singular vectors of the directions, their squares, and the squared singular values.

    With ample measurements the prior adds little, and one value for all saves the decomposition.
    """
    frame = problem.derived(make_frame)
    fit = frame.fit
    if frame.n > _AMPLE * _needed(fit.rank, frame.k):
        return fit.basis, fit.leverage[:, None], np.ones(1)
    weakness, rotation = np.linalg.eigh(fit.inverse.T @ fit.inverse)
    axes = fit.basis @ rotation
    return axes, axes**2, 1 / np.maximum(weakness, 1e-14 * weakness[-1])


def _step_seconds(d: int, k: int, n: int) -> float:
    return 3e-5 + n * (
        4e-8 + 4e-10 * d + 1e-10 * d * k + 1.5e-8 * k * min(k, 30) + 3e-9 * min(k, 8) * 2 ** min(k, 8)
    )
