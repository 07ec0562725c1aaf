"""Refines beliefs about the labels by Metropolis sampling.

With Gaussian points, the labels follow an Ising model (a Potts model for k > 2) whose couplings are the
inverse covariance of the projections. Clean data would freeze it, so it is sampled as if there were noise.
Unlike message passing, which assumes a large problem, it is right about its doubts in a few hundred rows.
"""

from __future__ import annotations

import math
from collections.abc import Generator

import numpy as np

from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._numerics.chance import DECISIVE
from unproject._numerics.jit import summing_kernel
from unproject._rows.alternation import arrange
from unproject._rows.beliefs import prior_of
from unproject._rows.frame import make_frame

_SOFTENING = (0.055, 0.1)
"""The added variance, for each point after the first, is drawn from this range. With less, runs of a few
thousand sweeps were measured to stick; with more, they blur what the rows show."""
_BURST = 200
"""Sweeps too few for the points to exchange their names."""


def sweep_seconds(n: int) -> float:
    return n * (8e-9 + 1.2e-11 * n)


def sampled_field(
    problem: Problem, starts: list[Floats], sweeps: int, rng: np.random.Generator
) -> Generator[float, None, Floats]:
    """The mean field, as in `Beliefs`, over a chain from each starting field. Yields modelled seconds."""
    frame = problem.derived(make_frame)
    axes, variances = prior_of(problem)
    values = frame.values / frame.spread
    softening = rng.uniform(*_SOFTENING) * (frame.k - 1) + (frame.noise / frame.spread) ** 2
    couplings = (np.eye(frame.n) - axes * (variances / (variances + softening)) @ axes.T) / softening
    couplings, fields = couplings.astype(np.float32), []
    for start in starts:
        state = np.ascontiguousarray(arrange(values, start).T, dtype=np.float32)
        for burst in range(max(sweeps // _BURST, 2)):
            field = _sample(couplings, state, state @ couplings, rng).T
            fields += [field] * (burst > 0)
            yield _BURST * sweep_seconds(frame.n)
    return _aligned_mean(fields)


def _aligned_mean(fields: list[Floats]) -> Floats:
    """The mean, with each field's points renamed to agree with it."""
    from scipy.optimize import linear_sum_assignment  # A slow import.

    mean = max(fields, key=lambda field: float(np.vdot(field, field)))
    for _ in range(3):
        renamed = [field[:, linear_sum_assignment(mean.T @ field, maximize=True)[1]] for field in fields]
        mean = np.mean(renamed, axis=0)
    return mean


@summing_kernel
def _sample(couplings: Floats, state: Floats, pull: Floats, rng: np.random.Generator) -> Floats:
    """Offer exchanges of two points' values in each row. `pull` is kept at `state @ couplings`."""
    k, n = state.shape
    total = np.zeros((k, n))
    for _ in range(_BURST):
        a = int(rng.random() * k)
        b = (a + 1 + int(rng.random() * (k - 1))) % k
        for i in range(n):
            move = state[b, i] - state[a, i]
            cost = move * (pull[a, i] - pull[b, i] + couplings[i, i] * move)
            if cost < 0 or (cost < DECISIVE and rng.random() < math.exp(-cost)):
                state[a, i], state[b, i] = state[b, i], state[a, i]
                for t in range(n):
                    pull[a, t] += move * couplings[i, t]
                for t in range(n):
                    pull[b, t] -= move * couplings[i, t]
        for j in range(k):
            for i in range(n):
                total[j, i] += couplings[i, i] * state[j, i] - pull[j, i]
    return total / _BURST
