"""The front door: validate once, plan, run the solvers, and return what the verdict allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from unproject._api.tall import as_tall, solve_tall
from unproject._model.context import Progress, make_context
from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.numbers import as_numbers
from unproject._model.problem import make_problem
from unproject._model.types import Floats
from unproject._numerics.blas import serial_blas
from unproject._planning.advice import with_verdict
from unproject._planning.ranking import (
    Planned,
    check_method,
    plan_problem,
    shape_of,
    with_evident_k,
    with_row_noise,
)
from unproject._planning.refine import solve_refined
from unproject._planning.solve import examine, solve
from unproject._result.fields import Status
from unproject._result.result import RecoveryError, Result, lexicographic_order
from unproject._verdict.restate import hold_to


def recover(
    directions: Any,
    values: Any,
    *,
    k: int | str | None = None,
    noise: Any = None,
    bounds: Any = None,
    refine: Any = False,
    method: str = "auto",
    time_limit: float | None = 60,
    rng: Any = 0,
    n_jobs: int | None = None,
    strict: bool = True,
    progress: Callable[[Progress], object] | None = None,
) -> Result:
    """Recover points from their unordered projections.

    Parameters
    ----------
    directions : (n, d), (n, r, d) for vector views, or Projections, Cameras or TiltSeries
    values : (n, k), (n, k, r), a list of n arrays of any lengths, or Observations
        Each measurement's values in any order; NaN pads short rows. Every digit given is kept.
    k : int, "auto" or None
        The number of points. None takes the rows' common length, or estimates it if they differ.
    noise : float, (n,), (n, r) or None
        The standard deviation of the values. None estimates it. A level that the residuals contradict is
        corrected, and the message says so. Zero accepts nothing coarser than rounding.
    bounds : (low, high) or None
        A box that the points are known to lie in.
    refine : bool or names of parts
        Fit the views' geometry together with the points, and return it as `result.views`. True fits
        "offsets" of `Projections`, "pose" of `Cameras`, and "shift", "rotation", "magnification", "angle"
        and "stretch" of a `TiltSeries`. "directions" and a camera's "focal" are fitted only if named. What
        the values cannot determine, such as a shift of the whole scene, stays as near as it can to what
        was given.
    method : str
        "auto", or the name of one solver. The answer is polished and verified in the same way.
    time_limit : float or None
        Seconds for the whole call, not counting the compilation of kernels on first use.
    rng : anything that `numpy.random.default_rng` takes
    n_jobs : int or None
        Threads; None uses the cores that this process may use. The answer does not depend on it.
    strict : bool
        Raise `RecoveryError`, which carries the result, unless the status is "solved".
    progress : callable or None
        Called now and then with an object that has `task`, `done` and `total`.

    Returns
    -------
    Result
        The points in lexicographic order, each with its probability and standard errors, and a status.

    Raises
    ------
    InputError
        If the input is malformed or past a limit.
    RecoveryError
        With `strict`, unless the status is "solved".

    Examples
    --------
    >>> result = unproject.recover([[1, 0], [0, 1], [1, 1]], [[4, 1], [2, 9], [13, 3]])
    >>> result.status, result.points.round(6).tolist()
    ('solved', [[1.0, 2.0], [4.0, 9.0]])
    """
    context = make_context(rng, time_limit, n_jobs, progress)
    method = check_method(method)
    if getattr(values, "size", None) == 0:
        raise InputError(f"values is empty: its shape is {values.shape}")
    if refine is False and (tall := as_tall(directions, values, k, noise, bounds)):
        return insist(solve_tall(tall, context, method), strict)
    problem = make_problem(make_design(directions, noise, bounds), values, k)
    if refine is not False:
        return insist(solve_refined(problem, context, method, refine), strict)
    return insist(solve(problem, context, method), strict)


def insist(result: Result, strict: bool) -> Result:
    if strict and result.status != Status.SOLVED:
        raise RecoveryError(f"{result.status}: {result.message}", result)
    return result


def verify(directions: Any, values: Any, points: Any, noise: Any = None, *, bounds: Any = None) -> Result:
    """Judge points, wherever they came from, as `recover` would if a solver had found them.

    Parameters
    ----------
    directions, values, noise, bounds
        As in `recover`.
    points : (k, d)

    Returns
    -------
    Result
        It holds the points unmoved, in lexicographic order. A point that is not, to within the errors, where
        the data puts one has probability zero, and the status is then "failed".

    Raises
    ------
    InputError
        If the input is malformed or past a limit.

    Examples
    --------
    >>> directions, values = [[1, 0], [0, 1], [1, 1]], [[4, 1], [2, 9], [13, 3]]
    >>> unproject.verify(directions, values, [[1, 2], [4, 9]]).status
    'solved'
    >>> unproject.verify(directions, values, [[1, 9], [4, 2]]).status
    'failed'
    """
    context = make_context()
    if tall := as_tall(directions, values, None, noise, bounds):
        given = _read_points(points, tall.directions.shape[1])
        return hold_to(solve_tall(tall, replace(context, start=given), "auto"), given)
    problem = make_problem(make_design(directions, noise, bounds), values)
    return examine(problem, replace(context, start=_read_points(points, problem.design.d)))


def _read_points(points: Any, d: int) -> Floats:
    given = as_numbers(points, "points").floats
    if given.shape[-1:] != (d,) or given.ndim > 2 or not given.size:
        raise InputError(f"points must have shape (k, {d}) to go with the directions, not {given.shape}")
    given = given.reshape(-1, d)
    return given[lexicographic_order(given)]


def plan(
    directions: Any,
    values: Any,
    *,
    k: int | str | None = None,
    noise: Any = None,
    bounds: Any = None,
    method: str = "auto",
) -> list[Planned]:
    """The solvers that `recover` would try, in order, followed by those it would not. None is run.

    Parameters
    ----------
    directions, values, k, noise, bounds, method
        As in `recover`.

    Returns
    -------
    list of Planned
        Each has `method`, the estimated `seconds`, `memory` and `chance`, and a `refusal` or None.

    Raises
    ------
    InputError
        If the input is malformed or past a limit.

    Examples
    --------
    >>> data = unproject.simulate(d=30, k=4, n=38)
    >>> unproject.plan(data.directions, data.values)[0].method
    'lattice'
    """
    problem = make_problem(make_design(directions, noise, bounds), values, k)
    with serial_blas():
        entries = plan_problem(with_evident_k(with_row_noise(problem)), check_method(method))
        return [with_verdict(entry, shape_of(part)) for entry, part in entries]
