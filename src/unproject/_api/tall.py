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
from unproject._model.types import Floats, Ints
from unproject._model.views.projections import Projections
from unproject._numerics.blas import serial_blas
from unproject._numerics.moments import WEAKEST, centred_points, whitened_moments
from unproject._numerics.rowsum import Rows, is_lazy, is_plain
from unproject._numerics.scaling import rows_are_unequal, scale_design
from unproject._planning.solve import solve
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result, lexicographic_order, no_points
from unproject._rows.passes import extend
from unproject._verdict.restate import recounted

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
    views: Projections | None
    """As the caller gave them, if not as an array."""

    @property
    def offsets(self) -> Floats:
        shifts = None if self.views is None else self.views.shifts
        return np.broadcast_to(0.0, (len(self.values), 1)) if shifts is None else shifts.floats

    def problem(self, rows: Ints | slice) -> Problem:
        noise = self.noise if np.ndim(self.noise) == 0 else np.asarray(self.noise).reshape(-1)[rows]
        design = make_design(np.asarray(self.directions[rows]), noise, self.bounds)
        return make_problem(design, np.asarray(self.values[rows]) - self.offsets[rows], self.k)

    @property
    def first_sample(self) -> int:
        return max(_ROWS_PER_UNKNOWN * self.directions.shape[1] * self.values.shape[1], _LEAST_SAMPLE)

    def sample(self, size: int, context: Context) -> Problem:
        """One row at random from each of `size` equal stretches, since rows often come sorted."""
        n = len(self.directions)
        edges = np.linspace(0, n, size + 1).astype(np.int64)
        rows = context.rng.integers(edges[:-1], edges[1:])
        try:
            return self.problem(rows)
        except InputError:
            # The fault's place in the whole is what the caller needs.
            Rows((self.directions, self.values), context, check=True, gaps=True).sum(lambda *_: 0)
            raise


def as_tall(directions: Any, values: Any, k: Any, noise: Any, bounds: Any) -> Tall | None:
    """The input as a tall problem, if it is one."""
    views = directions if isinstance(directions, Projections) else None
    if views is not None and (
        views.shape[0] < _LEAST_SAMPLE or views.shape[1] > 1 or not views.coverage.whole
    ):
        return None
    arrays = [
        _unwrap(directions if views is None else views.numbers.map(lambda each: each[:, 0])),
        _unwrap(values),
    ]
    if not all(map(is_plain, arrays)):
        return None
    tall = Tall(arrays[0], arrays[1], k, noise, bounds, views)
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
    levels, size = read_noise(tall.noise, n, 1)[1], tall.first_sample
    result = no_points(np.broadcast_to(True, tall.values.shape), d, "No sample of the rows fits in memory.")
    try:
        with serial_blas():
            if method == "moments" and context.start is None:
                context = replace(context, start=_moment_points(tall, context))
            while size <= n / 2 and 8 * _COPIES * size * d < memory_budget():
                problem = tall.sample(size, context)
                if problem.design.derived(rows_are_unequal):
                    break
                found = solve(problem, context, method)
                if found.timed_out and len(result.points) and not found.reliable.any():
                    break
                result = _unextended(tall, found, size)
                if found.status == Status.SOLVED and len(found.points) <= tall.values.shape[1]:
                    context.deadline.check()
                    if (whole := _extend(tall, found, problem, levels, context)) is not None:
                        return whole
                    result = _unextended(tall, _withdrawn(found), size)
                context.deadline.check()
                size *= _GROWTH
            context.deadline.check()
    except TimeUpError:
        return _cut_short(result)
    if 8 * _COPIES * n * d > memory_budget():
        return result
    design = make_design(tall.views or np.asarray(tall.directions), tall.noise, tall.bounds)
    last = solve(make_problem(design, np.asarray(tall.values), tall.k), context, method)
    return _cut_short(result) if last.timed_out and not len(last.points) else last


def _unextended(tall: Tall, found: Result, size: int) -> Result:
    """What a sample's result says of the whole: its points and its diagnosis, but no assignment."""
    return replace(
        found,
        status=Status.PARTIAL if found.status == Status.SOLVED else found.status,
        message=f"On a sample of {size:,} rows, which any view numbers count: {found.message}",
        assignment=np.broadcast_to(np.int8(-1), (len(tall.values), len(found.points))),
        unexplained=Unexplained(np.broadcast_to(True, tall.values.shape)),
        noise=found.noise if np.ndim(found.noise) == 0 else tall.noise,
        views=tall.views,
        problem=None,
    )


def _withdrawn(found: Result) -> Result:
    message = "Its points fit, but the other rows disagree with them."
    doubted = {"probability": 0 * found.probability, "reliable": np.zeros_like(found.reliable)}
    return replace(found, status=Status.FAILED, message=message, **doubted)  # type: ignore[arg-type]


def _cut_short(result: Result) -> Result:
    known = f" {result.message}" * bool(len(result.points))
    return replace(
        result, message=f"The time limit came before all the rows were fitted.{known}", timed_out=True
    )


def _extend(
    tall: Tall, found: Result, sample: Problem, levels: Floats | None, context: Context
) -> Result | None:
    # Weights are those of the sample's own scaling: 1 at its least noise.
    weights = np.broadcast_to(1.0, (len(tall.values), 1))
    if levels is not None and sample.design.noise is not None and np.ndim(tall.noise):
        weights = sample.design.noise.min() / levels
    rows = Rows((tall.directions, tall.values, weights, tall.offsets), context, check=True, gaps=True)
    if (whole := extend(rows, sample, found)) is None:
        return None
    noise = found.noise * whole.noise_ratio
    if (stated := sample.design.stated_noise) is not None:
        raised = 1.0 if levels is None else float(np.mean(found.noise / stated))
        noise = raised * (np.asarray(tall.noise, float) if np.ndim(stated) else stated)
    views, problem = tall.views, None
    if not is_lazy(tall.directions):
        views = views or Projections.of(Numbers(tall.directions[:, None]))
    if views is not None and not is_lazy(tall.values):
        recorded = Recorded(numbers=Numbers(tall.values[:, :, None]))
        problem = Problem(design=Design(views=views), recorded=recorded, k=len(whole.points))
    order = lexicographic_order(whole.points)
    result = replace(
        found,
        points=whole.points[order],
        stderr=whole.stderr[order],
        probability=found.probability[order],
        assignment=whole.assignment[:, order],
        noise=noise,
        residual=whole.residual,
        precise_points=None,
        views=views,
        problem=problem,
    )
    return recounted(result, whole.unexplained)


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
