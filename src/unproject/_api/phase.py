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
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Result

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
    """Recover a real signal x, up to sign, from the magnitudes |directions @ x|.

    With `intensities`, the values are their squares, and `noise` is on the squares. Noisy values may be a
    little below zero. The other options are those of `recover`. The result's `points` has shape (1, d), and
    its largest entry is positive.
    """
    context, method = make_context(rng, time_limit, n_jobs, progress), check_method(method)
    try:
        design, measured = make_design(directions, noise), as_numbers(magnitudes, "magnitudes")
    except InputError as error:
        raise InputError(str(error).replace("only real numbers", "only real signals")) from None
    if design.r != 1 or measured.floats.shape not in ((design.n,), (design.n, 1)):
        found = f"{design.directions.squeeze().shape} and {measured.floats.shape}"
        raise InputError(f"directions and magnitudes must have shapes (n, d) and (n,), not {found}")
    measured = measured.map(np.ravel)
    _check_signs(measured.floats)

    def attempt(sizes: Numbers, levels: Floats | None, start: Floats | None = None) -> Result:
        # Both values of a row carry the same error, so to the solvers it is that of two values, times √2.
        doubled = None if levels is None else levels * math.sqrt(2)
        stated = (
            doubled[:, 0] if doubled is not None else design.stated_noise if design.noise is None else None
        )
        problem = Problem(
            design=design.with_noise(stated), recorded=Recorded(numbers=_mirrored(sizes)), k=2, k_stated=True
        )
        return solve(problem, replace(context, start=start), method)

    pair = _from_intensities(measured, design, attempt) if intensities else attempt(measured, design.noise)
    return insist(_as_signal(pair, design, measured, intensities), strict)


def _check_signs(values: Floats) -> None:
    if values.min() < 0 and (values.min() < -0.6 * values.max() or np.mean(values < 0) > _MOST_NEGATIVE):
        place = int(values.argmin())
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
    signal, rows = first.points[0], design.directions[:, 0]
    for _ in range(20):
        predicted = rows @ signal
        misfit = (squares.floats - predicted**2) / weights[:, 0]
        signal = signal + np.linalg.lstsq(2 * rows * predicted[:, None] / weights, misfit)[0]
    levels = weights
    if design.noise is None:
        levels = weights * math.sqrt(float(misfit @ misfit) / max(design.n - design.d, 1))
    # One Newton step from the fit: unlike the root, it is unbiased and has a known noise.
    predicted = np.abs(rows @ signal)
    slope = 2 * np.maximum(predicted, np.sqrt(levels[:, 0]) / 2)
    linear = Numbers(predicted + (squares.floats - predicted**2) / slope)
    if not levels.min() > 0:
        return first
    return attempt(linear, levels / slope[:, None], np.array([signal, -signal]))


def _as_signal(pair: Result, design: Design, measured: Numbers, intensities: bool) -> Result:
    """Keep the one of the two points whose largest entry is positive, and restate the fit in its terms."""
    problem = Problem(
        design=design, recorded=Recorded(numbers=measured.map(lambda array: array[:, None, None])), k=1
    )
    if not len(pair.points):
        return replace(pair, unexplained=Unexplained(problem.present), problem=None)
    kept = _positive(pair.points)
    predicted = np.abs(design.directions[:, 0] @ pair.points[kept[0]]) ** (2 if intensities else 1)
    residual, noise = pair.residual, pair.noise / math.sqrt(2)
    if intensities:
        residual = math.sqrt(float(np.mean((measured.floats - predicted) ** 2)))
        noise = residual * math.sqrt(design.n / max(design.n - design.d, 1))
    return replace(
        pair,
        points=pair.points[kept],
        precise_points=None if pair.precise_points is None else pair.precise_points[kept],
        # The signal is half the difference of the two points.
        stderr=pair.stderr[kept] / math.sqrt(2),
        reliable=pair.reliable[kept],
        alternatives=tuple(other[_positive(other)] for other in pair.alternatives),
        assignment=np.zeros((design.n, 1), dtype=np.intp),
        unexplained=Unexplained(~problem.present),
        noise=noise if design.stated_noise is None else design.stated_noise,
        residual=residual,
        problem=None if intensities else problem,
    )


def _positive(points: Floats) -> list[int]:
    return [int(points[:, np.abs(points[0] - points[1]).argmax()].argmax())]
