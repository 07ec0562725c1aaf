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

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._model.types import Floats, Ints
from unproject._numerics.blas import afford, factorising
from unproject._numerics.jit import inlined, kernel
from unproject._numerics.least_squares import LeastSquares
from unproject._numerics.scaling import rows_are_unequal
from unproject._rows.alternation import MET, alternate, arrange
from unproject._rows.frame import Frame, make_frame
from unproject.solvers.base import Assessment, Step, reach, refusal_of_search

_SORTING_STEPS = 5
"""Plain projections before the first reflection: randomly labelled data is a far worse start."""
_PATIENCE = 5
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
        steps = 10 + min((200 + 90 * shape.k**0.75) * (needed / shape.n) ** 3, self.steps)
        memory = 8.0 * shape.n * (8 * shape.k + 3 * shape.d)
        seconds = 3e-4 + steps * _step_seconds(shape.d, shape.k, shape.n)
        return Assessment(seconds, memory, 0.99 * reach(shape, needed, 0.1 + 0.3 / math.sqrt(shape.d)))

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        crowded = frame.n < 2 * _needed(frame.d, frame.k) or problem.design.derived(rows_are_unequal)
        afford(context.deadline, crowded * factorising(frame.n, frame.d))
        weights, fit = problem.derived(_balanced) if crowded else (np.ones(frame.n), frame.fit)
        values, basis = frame.values * weights[:, None], np.ascontiguousarray(fit.basis)
        if context.start is None:
            start = fit.matrix @ context.rng.standard_normal((frame.d, frame.k))
        else:
            start = fit.matrix @ frame.offsets(context.start)
        iterate = arrange(values, start)
        cost = _step_seconds(fit.rank, frame.k, frame.n)
        burst = int(np.clip(0.05 / cost, 1, self.period))
        for _ in range(_SORTING_STEPS):
            iterate = _iterate(iterate, basis, values, 1, 1.0, 1.0)[0]
            yield Step(cost)
        best, offered, best_fit = math.inf, math.inf, iterate
        for look in range(self.steps // self.period):
            for _ in range(self.period // burst):
                shadow, steps = _iterate(iterate, basis, values, burst, self.relaxation, self.pull)
                yield Step(cost * steps)
                if steps < burst:
                    break
            if steps < burst and math.isinf(offered):
                offered = frame.spread
                yield Step(0, Candidate(frame.points(fit.solve(shadow))))
            arranged, level = alternate(
                frame.fit, frame.values, shadow / weights[:, None], context.deadline, 3
            )
            if level < best:
                best, best_fit = level, arranged
            # Without a known noise level, only a clear gain is worth a verdict at first.
            clear_gain = level < 0.3 * min(offered, frame.spread / frame.k)
            known = math.isfinite(frame.most_noise) or look >= _PATIENCE
            if clear_gain or (known and level < min(1.3 * frame.most_noise, 0.9 * offered)):
                offered = level
                yield Step(0, Candidate(frame.points(frame.fit.solve(arranged))))
            yield Step(1e-4 + 5 * cost)
        if best < offered:
            yield Step(0, Candidate(frame.points(frame.fit.solve(best_fit))))


def _needed(d: int, k: int) -> float:
    """Clean measurements at which half of the runs succeed; fitted to the reach benchmark."""
    return d * (1 + 0.5 * (k - 0.4) * (d - 0.9) / (d + 17)) + 3


def _step_seconds(d: int, k: int, n: int) -> float:
    return 1e-6 + n * (4e-9 + (0 if k == 2 else 3e-10 * d) + k * (4e-9 + 1e-10 * d + 4e-11 * min(k, 150)))


def _balanced(problem: Problem) -> tuple[Floats, LeastSquares]:
    """Row weights that give every row about the same spread, and the directions so weighted."""
    frame: Frame = problem.derived(make_frame)
    lengths = frame.fit.squared_lengths
    typical = frame.spread**2 * lengths / lengths.mean()
    # A few values say little about their row's spread, so it is drawn towards what the length predicts.
    variances = ((frame.values**2).sum(axis=1) + typical) / frame.k + frame.noise**2
    weights = 1 / np.sqrt(variances)
    return weights, LeastSquares(frame.directions * weights[:, None])


@kernel
def _iterate(
    iterate: Floats, basis: Floats, values: Floats, steps: int, relaxation: float, pull: float
) -> tuple[Floats, int]:
    """Advance `iterate` in place. Returns its shadow in the column space, and the steps taken."""
    n, k = iterate.shape
    arranged, shadow, scratch = np.empty((n, k)), np.empty((n, k)), np.empty((3, k + 1), np.int64)
    # Rows sum to zero, so the last column follows from the others. For two points that halves the work.
    reflected, projected = np.empty((k - 1, n)), np.empty((k - 1, n))
    coordinates, first_gap = np.empty((k - 1, basis.shape[1])), 0.0
    for step in range(steps):
        if k <= _COUNTED:
            _arrange_by_counting(iterate, values, arranged)
        else:
            _arrange_by_buckets(iterate, values, arranged, scratch)
        for i in range(n):
            for j in range(k - 1):
                reflected[j, i] = arranged[i, j] + (arranged[i, j] - iterate[i, j]) * (pull < 1)
        if k == 2:
            np.dot(reflected[0], basis, coordinates[0])
            np.dot(basis, coordinates[0], projected[0])
        else:
            np.dot(reflected, basis, coordinates)
            np.dot(coordinates, basis.T, projected)
        gap = size = 0.0
        for i in range(n):
            rest = 0.0
            for j in range(k):
                shadow[i, j] = near = projected[j, i] if j < k - 1 else rest
                rest -= near
                gap, size = gap + (near - arranged[i, j]) ** 2, size + near * near
                moved = iterate[i, j] + relaxation * (near - arranged[i, j])
                iterate[i, j] = moved + pull * (near - moved)
        first_gap = first_gap or gap
        if gap < min(MET * size, 0.05 * first_gap):
            return shadow, step + 1
    return shadow, steps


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
