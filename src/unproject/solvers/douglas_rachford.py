"""Douglas-Rachford: seek a matrix that is both a projection of points and a rearrangement of the data.

Reflecting through the two sets in turn, unlike projecting, cannot rest in a local minimum: a gap between
the sets accumulates in the iterate until it pushes the labels elsewhere. A slight pull towards the column
space makes old gaps fade. It needs no law for the directions or the points, and suits many points.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._context import Context
from unproject._numerics.alternation import alternate
from unproject._numerics.frame import Frame, LeastSquares, make_frame
from unproject._numerics.jit import inlined, kernel
from unproject._problem import Problem, Shape
from unproject._result import Candidate
from unproject._types import Floats, Ints
from unproject.solvers.base import Assessment, Step, reach, refusal_of_search

_COUNTED = 48
"""Rows up to this long are ranked by counting, which vectorises; longer ones by buckets."""


@dataclass(frozen=True)
class DouglasRachford:
    restarts: bool = True
    relaxation: float = 0.5
    pull: float = 0.005
    steps: int = 3000
    period: int = 40
    """Steps between looks at the fit."""

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        needed = _needed(shape.d, shape.k)
        steps = 60 + min(700 * (needed / shape.n) ** 3, self.steps)
        memory = 8.0 * shape.n * (8 * shape.k + 3 * shape.d)
        seconds = 4e-4 + steps * _step_seconds(shape.d, shape.k, shape.n)
        return Assessment(seconds, memory, 0.99 * reach(shape, needed, 0.06 + 0.25 / math.sqrt(shape.d)))

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        weights, fit = problem.derived(_balanced)
        values = frame.values * weights[:, None]
        if context.start is None:
            start = fit.matrix @ context.rng.standard_normal((frame.d, frame.k))
        else:
            start = fit.matrix @ frame.offsets(context.start)
        iterate = alternate(fit, values, start, context.deadline, 5)[0]
        iterate -= fit.misfit(iterate)
        basis = np.ascontiguousarray(fit.basis)
        cost = _step_seconds(fit.rank, frame.k, frame.n)
        burst = int(np.clip(0.05 / cost, 1, self.period))
        best, offered, best_fit = math.inf, math.inf, iterate
        for look in range(self.steps // self.period):
            for _ in range(self.period // burst):
                shadow = _iterate(iterate, basis, values, burst, self.relaxation, self.pull)
                yield Step(cost * burst)
            shadow = shadow / weights[:, None]
            arranged, level = alternate(frame.fit, frame.values, shadow, context.deadline, 3)
            if level < best:
                best, best_fit = level, arranged
            # Without a known noise level, only a clear gain on the last offer is worth a verdict.
            promising = level < 1.3 * frame.most_noise if math.isfinite(frame.most_noise) else look > 0
            if (promising and level < 0.9 * offered) or level < 0.3 * min(offered, frame.spread / frame.k):
                offered = level
                yield Step(0, Candidate(frame.points(frame.fit.solve(arranged))))
            yield Step(1e-4 + 5 * cost)
        if best < offered:
            yield Step(0, Candidate(frame.points(frame.fit.solve(best_fit))))


def _needed(d: int, k: int) -> float:
    """Clean measurements at which half of the runs succeed; fitted to the reach benchmark."""
    return d * (1.25 + 0.16 * k**0.9 * min(d, 2 * k) ** 0.25 / (1 + (k / (4 * d)) ** 0.6)) + 1


def _step_seconds(d: int, k: int, n: int) -> float:
    return 1e-6 + n * (8e-9 + 3e-10 * d + k * (4e-9 + 1e-10 * d + 4e-11 * min(k, 150)))


def _balanced(problem: Problem) -> tuple[Floats, LeastSquares]:
    """Row weights that give every row about the same spread, and the directions so weighted."""
    frame: Frame = problem.derived(make_frame)
    lengths = (frame.directions**2).sum(axis=1)
    typical = frame.spread**2 * lengths / lengths.mean()
    # A few values say little about their row's spread, so it is drawn towards what the length predicts.
    variances = ((frame.values**2).sum(axis=1) + typical) / frame.k + frame.noise**2
    weights = 1 / np.sqrt(variances)
    return weights, LeastSquares(frame.directions * weights[:, None])


@kernel
def _iterate(
    iterate: Floats, basis: Floats, values: Floats, steps: int, relaxation: float, pull: float
) -> Floats:
    """Advance `iterate` in place, and return its last shadow in the column space."""
    n, k = iterate.shape
    arranged, reflected, shadow = np.empty((n, k)), np.empty((n, k)), np.empty((n, k))
    coordinates, scratch = np.empty((basis.shape[1], k)), np.empty((3, k + 1), np.int64)
    for _ in range(steps):
        if k <= _COUNTED:
            _arrange_by_counting(iterate, values, arranged)
        else:
            _arrange_by_buckets(iterate, values, arranged, scratch)
        for i in range(n):
            for j in range(k):
                reflected[i, j] = 2 * arranged[i, j] - iterate[i, j]
        np.dot(basis.T, reflected, coordinates)
        np.dot(basis, coordinates, shadow)
        for i in range(n):
            for j in range(k):
                moved = iterate[i, j] + relaxation * (shadow[i, j] - arranged[i, j])
                iterate[i, j] = moved + pull * (shadow[i, j] - moved)
    return shadow


@inlined
def _arrange_by_counting(iterate: Floats, values: Floats, arranged: Floats) -> None:
    n, k = iterate.shape
    for i in range(n):
        for j in range(k):
            here, place = iterate[i, j], 0
            for other in range(k):
                place += (iterate[i, other] < here) | ((iterate[i, other] == here) & (other < j))
            arranged[i, j] = values[i, place]


@inlined
def _arrange_by_buckets(iterate: Floats, values: Floats, arranged: Floats, scratch: Ints) -> None:
    n, k = iterate.shape
    bucket, ends, order = scratch[0], scratch[1], scratch[2]
    for i in range(n):
        low = high = iterate[i, 0]
        for j in range(k):
            low, high, ends[j + 1] = min(low, iterate[i, j]), max(high, iterate[i, j]), 0
        scale, ends[0] = (k - 1) / max(high - low, 1e-300), 0
        for j in range(k):
            bucket[j] = int((iterate[i, j] - low) * scale)
            ends[bucket[j] + 1] += 1
        for j in range(k):
            ends[j + 1] += ends[j]
        for j in range(k):
            order[ends[bucket[j]]] = j
            ends[bucket[j]] += 1
        for j in range(1, k):
            moving, place = order[j], j
            while place and iterate[i, order[place - 1]] > iterate[i, moving]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = moving
        for j in range(k):
            arranged[i, order[j]] = values[i, j]
