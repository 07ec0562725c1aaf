"""Join: list every point that fits all the rows, then choose k that use each value once.

The cost is k to the power of half the dimension, whatever the points' layout, and the list also settles
whether there is a second solution. It needs clean data, since the number of chance matches grows with noise.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._model.types import Floats
from unproject._rows.cover import Pool, unused_values
from unproject._rows.frame import Frame, make_frame
from unproject._rows.meeting import ENTRY_WORK, GATE, consistent_points, group_sizes, probes
from unproject.solvers.base import Assessment, Step, refusal_of_search

_PROBE_SECONDS = 1e-8
_MOST_PROBES = 1e11
"""A quarter of an hour."""
_WIDENING = 4
"""The gate's factor from one listing to the next."""


@dataclass(frozen=True)
class Join:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        d, k, n = shape.d, shape.k, shape.n
        if (stream := probes(d, k)) > _MOST_PROBES:
            return Assessment(refusal=f"it would try {k}^{(d + 2) // 2} combinations")
        table, lists = float(k) ** ((d + 1) // 2), sum(float(k) ** size for size in group_sizes(d))
        # The chance that a sum passes the gate; the sum's spread and its noise grow alike with d.
        passing = 0.6 * GATE * 2.0 ** -min(shape.bits, 52.0)
        matches = table * stream * passing
        ghosts = matches * min(k * passing * math.sqrt(d), 1.0) ** min(n - d - 1, 24)
        work = ENTRY_WORK * table + stream + matches
        seconds = 1e-3 + _PROBE_SECONDS * work + 2e-6 * k * n + 1e-4 * min(ghosts, _most_ghosts(k))
        chance = 0.0 if ghosts > _most_ghosts(k) else 0.97 if ghosts < 2 * k else 0.3
        return Assessment(seconds, 200 * lists + 600.0 * k * n + 1e7, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        noise = frame.noise * (2 if frame.clean else 1)
        # An estimate from few row means may be far too low, so the gate widens until all points pass.
        while noise < min(_WIDENING * frame.most_noise, frame.spread):
            if (pool := (yield from _listing(frame, noise, frame.values))) is None:
                return
            if not pool.size:
                noise *= _WIDENING**2
                continue
            chosen = Pool(frame, pool, noise).choose(context.deadline)
            exhaustive = chosen.shape[1] == frame.k
            if frame.k / 2 < chosen.shape[1] < frame.k:
                # The few points left are far cheaper to list alone than among all the others.
                rest = yield from _listing(frame, _WIDENING**2 * noise, unused_values(frame, chosen))
                if rest is not None and rest.size:
                    pool = np.hstack([pool, rest])
                    chosen = Pool(frame, pool, noise).choose(context.deadline)
            offsets = np.hstack([chosen, frame.fit.solve(unused_values(frame, chosen))])
            yield Step(
                1e-3 + 1e-5 * pool.shape[1], Candidate(frame.points(offsets), frame.points(pool), exhaustive)
            )
            noise *= _WIDENING


def _most_ghosts(k: int) -> int:
    """Beyond this, choosing among the points found is a search in its own right."""
    return 4000 + 2 * k


def _listing(frame: Frame, noise: float, values: Floats) -> Generator[Step, None, Floats | None]:
    """The offsets of every point that fits these values, or None if there are too many."""
    found: list[Floats] = [np.empty((frame.d, 0))]
    count = 0
    for work, offsets in consistent_points(frame, noise, values):
        found.append(offsets)
        if (count := count + offsets.shape[1]) > frame.k + _most_ghosts(frame.k):
            return None
        yield Step(work * _PROBE_SECONDS)
    return np.hstack(found)
