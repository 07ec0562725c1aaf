"""Problems with far more measurements than they need: solve a sample, then pass over all the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unproject._model.context import Context, TimeUpError
from unproject._model.design import Design, make_design, read_noise
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.numbers import Numbers
from unproject._model.observations import Recorded
from unproject._model.problem import Problem, make_problem
from unproject._model.types import Floats
from unproject._model.views.projections import Projections
from unproject._numerics.blas import serial_blas
from unproject._numerics.moments import WEAKEST, centred_points, whitened_moments
from unproject._numerics.rowsum import Rows, is_lazy, is_plain
from unproject._numerics.scaling import rows_are_unequal, scale_design
from unproject._planning.solve import solve
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._rows.passes import extend

_LEAST_ENTRIES = 3_000_000
"""Smaller problems fit in memory many times over, and get the exact standard errors."""
_ROWS_PER_UNKNOWN = 15
_LEAST_SAMPLE = 2000
_GROWTH = 4
_COPIES = 6
"""Of its directions that solving a problem in memory takes."""


@dataclass(frozen=True)
class Tall:
    """Scalar measurements in plain arrays, which nothing has copied or read yet."""

    directions: Any
    values: Any
    k: Any
    noise: Any
    bounds: Any

    @property
    def first_sample(self) -> int:
        return max(_ROWS_PER_UNKNOWN * self.directions.shape[1] * self.values.shape[1], _LEAST_SAMPLE)

    def sample(self, size: int, context: Context) -> Problem:
        """One row at random from each of `size` equal stretches, since rows often come sorted."""
        n = len(self.directions)
        edges = np.linspace(0, n, size + 1).astype(np.int64)
        rows = context.rng.integers(edges[:-1], edges[1:])
        noise = self.noise if np.ndim(self.noise) == 0 else np.asarray(self.noise).reshape(n)[rows]
        try:
            design = make_design(np.asarray(self.directions[rows]), noise, self.bounds)
            return make_problem(design, np.asarray(self.values[rows]), self.k)
        except InputError:
            # The fault's place in the whole is what the caller needs.
            Rows((self.directions, self.values), context, check=True, gaps=True).sum(lambda *_: 0)
            raise


def as_tall(directions: Any, values: Any, k: Any, noise: Any, bounds: Any) -> Tall | None:
    """The input as a tall problem, if it is one."""
    arrays = [_unwrap(each) for each in (directions, values)]
    if not all(map(is_plain, arrays)):
        return None
    tall = Tall(arrays[0], arrays[1], k, noise, bounds)
    n = len(tall.directions)
    large = tall.directions.size + 8 * tall.values.size >= _LEAST_ENTRIES
    return tall if large and len(tall.values) == n >= 2 * _GROWTH * tall.first_sample else None


def _unwrap(data: Any) -> Any:
    """The array that holds the data, where there is one."""
    if isinstance(data, Numbers):
        data = data.floats if data.given is None else None
    elif hasattr(data, "to_numpy"):
        data = data.to_numpy()
    if is_lazy(data) and np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    return data


def solve_tall(tall: Tall, context: Context, method: str) -> Result:
    """Grow a sample until it is solved. If none is, take the problem whole, memory permitting."""
    n, d = tall.directions.shape
    stated, levels = read_noise(tall.noise, n, 1)
    result, size = _unreached(tall, "The time limit came before all the rows were read."), tall.first_sample
    try:
        with serial_blas():
            if method == "moments" and context.start is None:
                context = replace(context, start=_moment_points(tall, context))
            while size <= n / 2 and 8 * _COPIES * size * d < memory_budget():
                problem = tall.sample(size, context)
                found = solve(problem, context, method)
                if found.timed_out or problem.design.derived(rows_are_unequal):
                    break
                result = _unreached(tall, f"On a sample of {size:,} rows: {found.message}")
                if found.status == Status.SOLVED and len(found.points) <= tall.values.shape[1]:
                    whole = _extend(tall, found, problem, levels, context)
                    if whole.status == Status.SOLVED:
                        return replace(whole, noise=whole.noise if stated is None else stated)
                size *= _GROWTH
            context.deadline.check()
    except TimeUpError:
        return replace(
            _unreached(tall, "The time limit came before all the rows were fitted."), timed_out=True
        )
    if 8 * _COPIES * n * d > memory_budget():
        return result
    design = make_design(np.asarray(tall.directions), tall.noise, tall.bounds)
    return solve(make_problem(design, np.asarray(tall.values), tall.k), context, method)


def _extend(tall: Tall, found: Result, problem: Problem, levels: Floats | None, context: Context) -> Result:
    # Weights are those of the sample's own scaling: 1 at its least noise.
    noise = float(np.min(found.noise)) or found.residual
    varies = levels is not None and np.ndim(tall.noise) > 0
    weights = noise / levels if levels is not None and varies else np.broadcast_to(1.0, (len(tall.values), 1))
    scaling = problem.design.derived(scale_design, False)
    floor = 4 * float(np.spacing(np.nanmax(np.abs(problem.values))))
    whole = extend(Rows((tall.directions, tall.values, weights), context), found, scaling, max(noise, floor))
    if is_lazy(tall.values):
        return replace(whole, problem=None)
    design = Design(views=Projections.of(Numbers(tall.directions[:, None])))
    return replace(
        whole,
        problem=Problem(
            design=design, recorded=Recorded(numbers=Numbers(tall.values[:, :, None])), k=len(whole.points)
        ),
    )


def _moment_points(tall: Tall, context: Context) -> Floats | None:
    """The moment method on every row, in the coordinates that whiten a sample's directions."""
    problem = tall.sample(tall.first_sample, context)
    if not problem.complete or not 1 < tall.values.shape[1] <= problem.design.d + 1:
        return None
    scaling = problem.design.derived(scale_design, False)
    whiten = scaling.fit.inverse * scaling.units[:, None] * problem.design.n**0.5
    rows = Rows((tall.directions, tall.values), context, check=True, gaps=True)

    def total(part: Callable[[Floats, Floats], Floats]) -> Floats:
        return np.asarray(rows.sum(lambda w, y: part(w @ whiten, np.nan_to_num(y - y.mean(axis=1)[:, None]))))

    moments = whitened_moments(total, len(tall.values), tall.values.shape[1] - 1, WEAKEST)
    if moments is None:
        return None
    centroid = (
        scaling.fit.solve(np.nanmean(problem.values[:, :, 0], axis=1) * scaling.weights) * scaling.units
    )
    return np.asarray((whiten @ centred_points(*moments, context)).T + centroid)


def _unreached(tall: Tall, message: str) -> Result:
    return no_points(np.broadcast_to(True, tall.values.shape), tall.directions.shape[1], message)
