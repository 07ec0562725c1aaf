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

from unproject._context import Context
from unproject._numerics.frame import make_frame
from unproject._numerics.permutations import posterior
from unproject._problem import Problem, Shape
from unproject._result import Candidate
from unproject._types import Floats
from unproject.solvers.base import Assessment, Step, reach, refusal_of_search

_SETTLED = 1e-3


@dataclass(frozen=True)
class MessagePassing:
    restarts: bool = True
    damping: float = 0.6
    steps: int = 120

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        d, k, n = shape.d, shape.k, shape.n
        # Past eight points the average over permutations is approximate, which costs most of the reach.
        needed = d * (1.17 + 0.28 * (k - 2) + 0.055 * (k - 2) ** 2 if k <= 8 else 3 * k) + 1.2 * k**2
        steps = 15 + 25 * min(needed / n, 1.5) ** 2
        seconds = 3e-4 + 1.5e-10 * d * d * (n + 2 * d) + steps * _step_seconds(d, k, n)
        chance = 0.98 * reach(shape, needed, 0.08 + 0.7 / math.sqrt(d))
        return Assessment(seconds, 8.0 * n * (10 * k + 3 * d) + 32.0 * d * d, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        axes, squared_axes, strengths = problem.derived(_spectrum)
        values, k, noise = frame.values / frame.spread, frame.k, (frame.noise / frame.spread) ** 2
        prior = strengths * (frame.n * max(1 - noise, 0.02) / strengths.sum())
        cost = _step_seconds(frame.d, k, frame.n)

        # The uninformed state is a fixed point, but an unstable one: a small push leaves it.
        belief = axes @ (context.rng.standard_normal((len(prior), k)) * (0.1 * np.sqrt(prior))[:, None])
        belief -= belief.mean(axis=1, keepdims=True)
        doubt = squared_axes @ prior + 1e-12
        evidence, precision, fitted = np.zeros_like(values), 0.0, belief
        for _ in range(self.steps):
            # 1. Average over permutations, and keep what that adds to the belief.
            mean, variance, _ = posterior(belief, values, doubt + noise, context.deadline)
            trust = doubt / (doubt + noise)
            mean = belief + trust[:, None] * (mean - belief)
            left = float(np.mean(1 - trust + trust**2 * variance.sum(axis=1) / (k - 1) / doubt))
            added = (1 / max(left, 1e-4) - 1) / doubt.mean()
            evidence += self.damping * (added * mean + (mean - belief) / doubt[:, None] - evidence)
            precision += self.damping * (added - precision)

            # 2. Fit points to that evidence, and keep what the fit adds.
            shrunk = prior / np.maximum(1 + precision * prior, 0.3)
            before, fitted = fitted, axes @ (shrunk[:, None] * (axes.T @ evidence))
            spread = squared_axes @ shrunk + 1e-18
            doubt = 1 / np.maximum(1 / spread - precision, 1e-3)
            belief = doubt[:, None] * (fitted / spread[:, None] - evidence)
            yield Step(cost)
            if np.linalg.norm(fitted - before) < _SETTLED * np.linalg.norm(fitted) or doubt.mean() < 1e-9:
                break
        yield Step(0, Candidate(frame.points(frame.fit.solve(fitted * frame.spread))))


def _spectrum(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """The left singular vectors of the directions, their squares, and the squared singular values."""
    fit = problem.derived(make_frame).fit
    weakness, rotation = np.linalg.eigh(fit.inverse.T @ fit.inverse)
    axes = fit.basis @ rotation
    return axes, axes**2, 1 / np.maximum(weakness, 1e-14 * weakness[-1])


def _step_seconds(d: int, k: int, n: int) -> float:
    return 6e-5 + n * (
        6e-8 + 1.2e-9 * d + 1e-10 * d * k + 1.5e-8 * k * min(k, 30) + 3e-9 * min(k, 8) * 2 ** min(k, 8)
    )
