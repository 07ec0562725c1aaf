"""Search: grow each point view by view, then choose among the candidates jointly.

It needs no complete rows, no k and no noise level, and takes vector views. Its cost is the number of ways to
combine values until a point is fixed, about k**d for scalar views, so it suits few dimensions. The work is
in `unproject._lists`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from unproject._model.context import Context
from unproject._model.limits import MAX_SEARCH_DIMENSION
from unproject._model.problem import Problem, Shape
from unproject.solvers.base import Assessment, Step

_LEAST_SECONDS = 2e-3
_SECONDS_PER_HYPOTHESIS = 1e-7
_MOST_HYPOTHESES = math.log(3e5)
"""Of one seed. The widest beam follows the likeliest few percent of this many."""


@dataclass(frozen=True)
class Search:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        d, k, n, r = shape.d, shape.k, shape.n, shape.r
        if d > MAX_SEARCH_DIMENSION:
            return Assessment(refusal=f"it handles at most {MAX_SEARCH_DIMENSION} dimensions")
        fixing, nats = -(-d // r), min(shape.bits, 20.0) * math.log(2)
        # Vector views are taken to overlap as far as they can, as images do, unless they are independent.
        hypotheses = max((fixing - 1) * math.log(k) - (fixing * r - d) * max(nats - 1, 0), 0)
        if r > 1:
            hypotheses = min(hypotheses, _MOST_HYPOTHESES - 2)
        seconds = _LEAST_SECONDS + _SECONDS_PER_HYPOTHESIS * k * (
            10 * n + math.exp(min(hypotheses, _MOST_HYPOTHESES))
        )
        # What the spare numbers say about a point, against the ways to pick its values.
        evidence = (n * r - d) * (shape.bits * math.log(2) - 0.3) - (n - 1) * max(math.log(k) - 1, 0)
        chance = 0.0 if hypotheses > _MOST_HYPOTHESES + 3 else 0.9 if evidence > 0 else 0.01
        if hypotheses > _MOST_HYPOTHESES - 3 and r == 1:
            chance *= 0.2
        if shape.complete and n > d + 2:
            chance *= 0.3
        return Assessment(seconds, 400.0 * k * n * r, chance)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        from unproject._lists.engine import find  # Planning loads no kernels.

        work = find(problem)
        while True:
            try:
                yield Step(next(work))
            except StopIteration as end:
                yield Step(_LEAST_SECONDS, end.value)
                return
