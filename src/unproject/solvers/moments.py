"""The moment method of section 4 of the paper, as a solver.

It needs Gaussian directions and many of them. It departs from the text in working on centred values and
whitened directions: the first removes one point's worth of estimation, and admits any affinely independent
points; the second admits correlated Gaussian directions and cancels part of the sampling error.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._numerics.moments import WEAKEST, centred_points, too_many_points, whitened_moments
from unproject._numerics.rowsum import Rows
from unproject._rows.frame import make_frame
from unproject.solvers.base import NEEDS_COMPLETE, Assessment, Step


@dataclass(frozen=True)
class Moments:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if not shape.complete:
            return Assessment(refusal=NEEDS_COMPLETE)
        d, k, n = shape.d, shape.k, shape.n
        if refusal := too_many_points(d, k):
            return Assessment(refusal=refusal)
        return Assessment(_seconds(d, k, n), 8.0 * (3 * d**2 + 4 * k**3), _chance(shape))

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        n, k, rank = frame.n, frame.k, frame.fit.rank
        if k > rank + 1:
            return
        offsets = np.zeros((frame.d, k))
        if k > 1 and frame.spread > 0:
            directions, values = frame.fit.basis, frame.values / frame.spread
            total = Rows((directions, values), context).sum
            # Orthonormal columns times the root of n have the covariance of standard Gaussian ones.
            root = math.sqrt(n)
            moments = whitened_moments(lambda part: total(lambda w, y: part(root * w, y)), n, k - 1, WEAKEST)
            if moments is None:
                return
            offsets = frame.fit.inverse @ centred_points(*moments, context) * (root * frame.spread)
        yield Step(_seconds(rank, k, n), Candidate(frame.points(offsets)))


def _seconds(d: int, k: int, n: int) -> float:
    """Fitted to runs with d from 10 to 800, k from 2 to 16 and n up to 200,000."""
    return 3e-4 * k + 3e-8 * k**4 + 1.3e-10 * d**3 + n * (2e-11 * d**2 + 4e-9 * d + 1e-10 * k**3)


def _chance(shape: Shape) -> float:
    """Fitted to success after alternating minimisation, which is even near n = 2dk on clean data."""
    if shape.k == 1:
        return 1.0
    even = shape.d * shape.k * min(1.4 + 0.15 * shape.k, 2.3) * (1 + 1.5 * 4.0**-shape.bits)
    return 1 / (1 + (even / shape.n) ** 4) if shape.n > even / 2 else 0.0
