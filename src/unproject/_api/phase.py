"""Real phase retrieval: the signal and its negative are two points whose centroid is zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from unproject._api.recover import insist
from unproject._model.context import Progress, make_context
from unproject._model.design import Design, make_design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.observations import Recorded
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._planning.ranking import check_method
from unproject._planning.solve import solve
from unproject._result.fields import Status
from unproject._result.result import Result
from unproject._verdict.restate import recounted

_NEWTON_STEPS = 20
_MOST_NEGATIVE = 0.4
"""Noise makes at most half of the smallest magnitudes negative; signed values are half negative."""


def recover_phase(
    directions: Any,
    magnitudes: Any,
    *,
    intensities: bool = False,
    noise: Any = None,
    method: str = "auto",
    time_limit: float | None = 60,
    rng: Any = 0,
    n_jobs: int | None = None,
    strict: bool = True,
    progress: Callable[[Progress], object] | None = None,
) -> Result:
    """Recover a real signal x, up to sign, from the magnitudes ``|directions @ x|``.

    Parameters
    ----------
    directions : (n, d)
        An array, a `scipy.sparse` matrix, or a real `LinearOperator` with an adjoint. A large one of the
        last two kinds is only ever applied to vectors.
    magnitudes : (n,)
        NaN or masked entries were not measured. Noisy values may be a little below zero. A few gross ones,
        as from dead or saturated pixels, are set aside and reported in `unexplained`.
    intensities : bool
        Whether the values are squared magnitudes. `noise` is then on the squares.
    noise, method, time_limit, rng, n_jobs, strict, progress
        As in `recover`.

    Returns
    -------
    Result
        Its `points` has shape (1, d), and the largest entry is positive.

    Raises
    ------
    InputError
        If the input is malformed, complex, or looks signed.
    RecoveryError
        With `strict`, unless the status is "solved".

    Examples
    --------
    >>> directions = np.random.default_rng(0).standard_normal((12, 3))
    >>> unproject.recover_phase(directions, abs(directions @ [1, -3, 2])).points.round(6).tolist()
    [[-1.0, 3.0, -2.0]]
    """
    context, method = make_context(rng, time_limit, n_jobs, progress), check_method(method)
    if hasattr(directions, "matvec") or hasattr(directions, "tocsr"):
        # Loaded only here, as scipy.sparse is slow to import.
        from unproject._api.phase_operator import as_directions, solve_operator

        directions = as_directions(directions)
    whole = _read(directions, magnitudes, noise)
    if not whole.design.views.stored:
        return insist(solve_operator(whole, context, method, intensities), strict)
    rows = np.flatnonzero(whole.counts)
    problem = whole if len(rows) == whole.design.n else whole.select(rows)
    design, measured = problem.design, problem.numbers.map(np.ravel)

    def attempt(sizes: Numbers, levels: float | Floats | None, start: Floats | None = None) -> Result:
        # Both values of a row carry the same error, so to the solvers it is that of two values, times √2.
        doubled = design.with_noise(None if levels is None else levels * math.sqrt(2))
        pair = Problem(design=doubled, recorded=Recorded(numbers=_mirrored(sizes)), k=2, k_stated=True)
        return solve(pair, replace(context, start=start), method)

    pair = (
        _from_intensities(measured, design, attempt)
        if intensities
        else attempt(measured, design.stated_noise)
    )
    return insist(_as_signal(pair, whole, intensities), strict)


def _read(directions: Any, magnitudes: Any, noise: Any) -> Problem:
    """The input as one value in each view."""
    try:
        design, measured = (
            make_design(directions, noise),
            as_numbers(magnitudes, "magnitudes", allow_nan=True),
        )
    except InputError as error:
        raise InputError(str(error).replace("only real numbers", "only real signals")) from None
    if design.r != 1 or measured.floats.shape not in ((design.n,), (design.n, 1)):
        found = f"{tuple(size for size in design.views.shape if size != 1)} and {measured.floats.shape}"
        raise InputError(f"directions and magnitudes must have shapes (n, d) and (n,), not {found}")
    if design.views.shifts is not None or not design.views.coverage.whole:
        raise InputError("directions for magnitudes can have no offsets, period, field or dead regions")
    _check_signs(measured.floats.ravel())
    numbers = measured.map(lambda array: array.reshape(-1, 1, 1))
    return Problem(design=design, recorded=Recorded(numbers=numbers), k=1)


def _check_signs(values: Floats) -> None:
    measured = values[~np.isnan(values)]
    if not measured.size:
        raise InputError("magnitudes is all NaN: nothing was measured")
    low = measured.min()
    if low < 0 and (low < -0.6 * measured.max() or np.mean(measured < 0) > _MOST_NEGATIVE):
        place = int(np.nanargmin(values))
        raise InputError(f"magnitudes[{place}] is {values[place]:g}, too far below zero to be noise")


def _mirrored(sizes: Numbers) -> Numbers:
    floats = np.stack([-sizes.floats, sizes.floats], axis=1)[:, :, None]
    if sizes.given is None:
        return Numbers(floats)
    integers, below = sizes.scaled
    exact = [[Fraction(-entry, below), Fraction(entry, below)] for entry in integers.tolist()]
    return Numbers(floats, np.array(exact, dtype=object)[:, :, None])


def _roots(squares: Numbers) -> Numbers:
    floats = np.sqrt(np.maximum(squares.floats, 0))
    if squares.given is None or squares.written_bits <= 53:
        return Numbers(floats)
    integers, below = squares.scaled
    extra = 1 << 16
    roots = [
        Fraction(math.isqrt(max(entry, 0) * below * extra**2), below * extra) for entry in integers.tolist()
    ]
    return Numbers(floats, np.array(roots, dtype=object))


def _from_intensities(squares: Numbers, design: Design, attempt: Callable[..., Result]) -> Result:
    """Solve for the square roots, whose noise is larger where the intensity is small."""
    sizes, weights = _roots(squares), np.ones((design.n, 1)) if design.noise is None else design.noise
    # A first answer from equal weights tells how large each intensity really is.
    first = attempt(sizes, None)
    if not len(first.points) or (
        first.status == Status.SOLVED and first.residual < 1e-7 * sizes.floats.max()
    ):
        return first
    signal, rows, kept = first.points[0], design.directions[:, 0], first.assignment[:, 0] >= 0
    for _ in range(_NEWTON_STEPS):
        predicted = rows @ signal
        misfit = ((squares.floats - predicted**2) / weights[:, 0])[kept]
        slopes = (2 * rows * predicted[:, None] / weights)[kept]
        signal = signal + (step := np.linalg.lstsq(slopes, misfit)[0])
        if np.linalg.norm(slopes @ step) < 1e-3 * np.linalg.norm(misfit):
            break
    levels = weights
    if design.noise is None:
        levels = weights * math.sqrt(float(misfit @ misfit) / max(len(misfit) - design.d, 1))
    # One Newton step from the fit: unlike the root, it is unbiased and has a known noise.
    predicted = np.abs(rows @ signal)
    slope = 2 * np.maximum(predicted, np.sqrt(levels[:, 0]) / 2)
    linear = Numbers(predicted + (squares.floats - predicted**2) / slope)
    if not levels.min() > 0:
        return first
    return attempt(linear, levels[:, 0] / slope, np.array([signal, -signal]))


def _as_signal(pair: Result, whole: Problem, intensities: bool) -> Result:
    """Keep the one of the two points whose largest entry is positive, and restate the fit in its terms."""
    design, rows = whole.design, np.flatnonzero(whole.counts)
    assignment = np.full((design.n, min(len(pair.points), 1)), -1)
    if not len(pair.points):
        return recounted(
            replace(pair, assignment=assignment, views=design.views, problem=None), whole.present
        )
    kept = _positive(pair.points)
    assignment[rows] = np.minimum(pair.assignment[:, kept], 0)
    used = assignment[:, 0] == 0
    residual = pair.residual
    if intensities:
        misfit = (whole.values[:, 0, 0] - (design.directions[:, 0] @ pair.points[kept[0]]) ** 2)[used]
        residual = math.sqrt(float(np.mean(misfit**2)))
    signal = replace(
        pair,
        points=pair.points[kept],
        precise_points=None if pair.precise_points is None else pair.precise_points[kept],
        # The signal is half the difference of the two points.
        stderr=pair.stderr[kept] / math.sqrt(2),
        reliable=pair.reliable[kept],
        probability=pair.probability[kept],
        alternatives=tuple(other[_positive(other)] for other in pair.alternatives),
        assignment=assignment,
        noise=_noise(pair, whole, residual if intensities else None),
        residual=residual,
        views=design.views,
        problem=None if intensities else whole,
    )
    return recounted(signal, whole.present & ~used[:, None])


def _noise(pair: Result, whole: Problem, residual_of_squares: float | None) -> float | Floats:
    """The noise of the caller's values, from that of the mirrored rows."""
    design, rows = whole.design, np.flatnonzero(whole.counts)
    if design.stated_noise is not None:
        given = None if pair.problem is None else pair.problem.design.stated_noise
        # The verdict raises a stated noise that was clearly too low.
        raised = 1.0 if given is None or design.noise is None else float(np.mean(pair.noise / given))
        return design.stated_noise * raised
    if residual_of_squares is not None:
        return residual_of_squares * math.sqrt(len(rows) / max(len(rows) - design.d, 1))
    if np.ndim(pair.noise) == 0:
        return pair.noise / math.sqrt(2)
    levels = np.full(design.n, np.nan)
    levels[rows] = pair.noise / math.sqrt(2)
    return levels


def _positive(points: Floats) -> list[int]:
    return [int(points[:, np.abs(points[0] - points[1]).argmax()].argmax())]
