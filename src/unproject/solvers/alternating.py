"""Alternating minimisation from random starts (Yi, Caramanis and Sanghavi, 2014): sort, refit, repeat.

It is the cheapest method when measurements are plentiful, and stops in a local minimum when they are not.
It also covers the cases with nothing to search: one point, one dimension, or no spare direction.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._numerics.least_squares import independent_rows
from unproject._rows.alternation import alternate
from unproject._rows.frame import make_frame
from unproject.solvers.base import NEEDS_COMPLETE, Assessment, Step, reach


@dataclass(frozen=True)
class Alternating:
    restarts: bool = True
    steps: int = 60

    def assess(self, shape: Shape) -> Assessment:
        if not shape.complete:
            return Assessment(refusal=NEEDS_COMPLETE)
        memory = 64.0 * shape.n * shape.k
        if _is_direct(shape):
            return Assessment(_step_seconds(shape), memory, 1.0)
        needed = shape.d * (5 + 2.6 * shape.k)
        return Assessment(25 * _step_seconds(shape), memory, 0.85 * reach(shape, needed, 0.3))

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        fit = frame.fit
        if _is_direct(frame.shape):
            rows = independent_rows(fit.basis)
            predicted = fit.basis @ np.linalg.solve(fit.basis[rows], frame.values[rows])
        else:
            predicted = fit.basis @ context.rng.standard_normal((fit.rank, frame.k))
        arranged, _ = alternate(fit, frame.values, predicted, context.deadline, self.steps)
        yield Step(25 * _step_seconds(frame.shape), Candidate(frame.points(fit.solve(arranged))))


def _is_direct(shape: Shape) -> bool:
    return shape.k == 1 or shape.d == 1 or shape.n <= shape.d


def _step_seconds(shape: Shape) -> float:
    return 1.5e-5 + shape.n * (4e-8 + shape.k * (1.2e-8 + 1.5e-10 * shape.d) + 3e-10 * shape.d)
