"""Join: list every point that fits all the rows, then choose k that use each value once.

The cost is k to the power of half the dimension, whatever the points' layout, and the list also settles
whether there is a second solution. It needs clean data, since the number of chance matches grows with noise.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._rows.cover import Pool
from unproject._rows.frame import make_frame
from unproject._rows.meeting import GATE, consistent_points, probes, split
from unproject.solvers.base import Assessment, Step, refusal_of_search

_PROBE_SECONDS = 8e-9
_ENTRY_SECONDS = 1.2e-7
_MOST_PROBES = 1e11


@dataclass(frozen=True)
class Join:
    restarts: bool = False
    most_ghosts: int = 4000
    """Beyond this, choosing among the points found is a search in its own right."""

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        d, k, n = shape.d, shape.k, shape.n
        if (stream := probes(d, k)) > _MOST_PROBES:
            return Assessment(refusal=f"it would try {k}^{(d + 2) // 2} combinations")
        table = float(k) ** split([k] * (d + 1))
        # The chance that a sum passes the gate; the sum's spread and its noise grow alike with d.
        passing = GATE * 2.0 ** -min(shape.bits, 52.0)
        matches = table * stream * passing
        ghosts = matches * min(k * passing * math.sqrt(d), 1.0) ** min(n - d - 1, 24)
        seconds = 1e-3 + _ENTRY_SECONDS * table + _PROBE_SECONDS * (stream + matches * (4 + d)) + 2e-6 * k * n
        chance = 0.0 if ghosts > self.most_ghosts else 0.97 if ghosts < 2 * k else 0.3
        return Assessment(seconds + 1e-4 * min(ghosts, self.most_ghosts), 60 * table + 3e7, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        noise = frame.noise * (2 if frame.clean else 1)
        # An estimate from few row means may be far too low, so the gate widens until all points pass.
        while noise < min(4 * frame.most_noise, frame.spread):
            found, count = [], 0
            for work, offsets in consistent_points(frame, noise):
                found.append(offsets)
                if (count := count + offsets.shape[1]) > frame.k + self.most_ghosts:
                    return
                yield Step(work * _PROBE_SECONDS)
            if count:
                pool = np.hstack(found)
                points = frame.points(Pool(frame, pool, noise).choose(context.deadline))
                yield Step(1e-3 + 1e-4 * count, Candidate(points, frame.points(pool), exhaustive=True))
            noise *= 4 if count else 16
