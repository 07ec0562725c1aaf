"""Message passing: trade beliefs between the directions and the rows' permutations until they agree.

It needs the fewest measurements of the iterative methods when points are few and the dimension is high. The
steps are in `unproject._rows.beliefs`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._rows.beliefs import AMPLE, converge, step_seconds, threshold, threshold_width
from unproject.solvers.base import Assessment, Step, as_steps, reach, refusal_of_search

_LEAST_CHANCE = 0.15
"""Below this, a lower chance makes the forecast no longer."""


@dataclass(frozen=True)
class MessagePassing:
    restarts: bool = True

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        d, k, n = shape.d, shape.k, shape.n
        needed = threshold(d, k)
        steps = 6 + 34 * min(needed / n, 1.3) ** 2
        setup = 0 if n > AMPLE * needed else d * d * (7e-8 + 5e-11 * (n + 2 * d))
        seconds = 1e-4 + setup + steps * step_seconds(d, k, n)
        chance = 0.98 * reach(shape, needed, threshold_width(d))
        # Restarts on the same data mostly stall alike, so near the threshold a success takes many of them.
        seconds /= max(chance, _LEAST_CHANCE) ** 2
        return Assessment(seconds, 8.0 * n * (10 * k + 3 * d) + 32.0 * d * d, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        if (points := (yield from as_steps(converge(problem, context)))) is not None:
            yield Step(0, Candidate(points))
