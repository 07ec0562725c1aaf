"""The semidefinite route of section 5 of the paper: fit the moments, then decompose them.

It works on centred values, where M has rank k - 1 and the noise adds nothing to the sum of a row's cubes.
The convex fit comes first. A second descent, held to rank k - 1, starts from it and reaches further.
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
from unproject._numerics.lifting import Lifting
from unproject._numerics.moments import centred_points, too_many_points, whiten
from unproject._rows.frame import Frame, make_frame
from unproject.solvers.base import NEEDS_COMPLETE, Assessment, Step

_FIRST_LOOK = 25
"""Steps before the first candidate. Later ones come at each doubling."""
_SETTLED = 0.99
"""A descent ends when a doubling of its steps leaves this share of the misfit."""
_EXACT = 1e-9
_FLAT = 1e-6
"""The least eigenvalue of M, as a share of the largest. Points in a lower dimension still give a start."""
_MAX_DIMENSION = 1000
"""Each step is one eigendecomposition, which cannot be interrupted and takes 0.2 s here."""


@dataclass(frozen=True)
class Lifted:
    steps: int = 800
    """The most steps in each descent."""
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if not shape.complete:
            return Assessment(refusal=NEEDS_COMPLETE)
        d, k, n = shape.d, shape.k, shape.n
        if refusal := too_many_points(d, k):
            return Assessment(refusal=refusal)
        if d > _MAX_DIMENSION:
            return Assessment(refusal=f"it handles at most {_MAX_DIMENSION:,} dimensions")
        if n < _cubic_terms(k):
            return Assessment(refusal=f"it needs {_cubic_terms(k):,} measurements to fit the third moment")
        seconds = 4 * _FIRST_LOOK * _step_seconds(d, n) + 3 * _look_seconds(k, n)
        return Assessment(seconds, 8.0 * (3 * n * (d + _cubic_terms(k)) + 10 * d**2), _chance(shape))

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        n, k, d = frame.n, frame.k, frame.fit.rank
        if k > d + 1:
            return
        if k == 1 or frame.spread == 0:
            yield Step(0.0, Candidate(frame.points(np.zeros((frame.d, k)))))
            return
        lifting = make_lifting(frame)
        second: Floats = np.zeros((d, d))
        for rank in sorted({d, k - 1}, reverse=True):
            look, before = _FIRST_LOOK, math.inf
            descent = lifting.descend(second, rank)
            for count in range(1, self.steps + 1):
                context.deadline.check()
                second, misfit = next(descent)
                yield Step(_step_seconds(d, n))
                if count == look or misfit < _EXACT:
                    yield Step(_look_seconds(k, n), _candidate(frame, lifting, second, context))
                    if misfit < _EXACT or misfit > _SETTLED * before:
                        break
                    look, before = 2 * look, misfit


def make_lifting(frame: Frame) -> Lifting:
    """The programme for M, in the frame's orthonormal coordinates and in units of its spread."""
    values = frame.values / frame.spread
    # Noise that fills the whole spread was overstated, and must leave something to fit.
    noise = (frame.k - 1) * min(frame.noise / frame.spread, 0.99) ** 2
    return Lifting(frame.fit.basis, np.einsum("ij,ij->i", values, values) - noise)


def _candidate(frame: Frame, lifting: Lifting, second: Floats, context: Context) -> Candidate | None:
    whitening = whiten(second, frame.k - 1, _FLAT)
    if whitening is None:
        return None
    values = frame.values / frame.spread
    cubes = np.einsum("ij,ij,ij->i", values, values, values)
    third = lifting.third_moment(whitening.back, cubes, context.deadline)
    offsets = frame.fit.inverse @ centred_points(whitening, third, context)
    return Candidate(frame.points(offsets * frame.spread))


def _cubic_terms(k: int) -> int:
    """The distinct entries of a symmetric tensor in k - 1 dimensions."""
    return math.comb(k + 1, 3)


def _step_seconds(d: int, n: int) -> float:
    """Fitted to runs with d from 10 to 200 and n up to 100,000."""
    return 4e-5 + 6e-8 * d**2 + 1e-10 * d**3 + n * d * (3e-9 + 4.5e-11 * d)


def _look_seconds(k: int, n: int) -> float:
    return 1e-3 + 3e-4 * k + 3e-8 * k**4 + 1e-7 * n * _cubic_terms(k)


def _chance(shape: Shape) -> float:
    """Fitted to success after alternating minimisation, which sets in sharply near n = dk on clean data."""
    if shape.k == 1:
        return 1.0
    even = 0.95 * shape.d * shape.k * (1 + 4 * 4.0**-shape.bits)
    return 1 / (1 + (even / shape.n) ** 12) if shape.n > 0.7 * even else 0.0
