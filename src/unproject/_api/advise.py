"""How many measurements or digits a problem needs, by the planner's own cost and reach models."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import chdtri

from unproject._model.context import make_context
from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIMENSION, MAX_POINTS
from unproject._model.numbers import as_count, as_numbers
from unproject._model.problem import Shape
from unproject._numerics.ghosts import Scene, expected_ghosts, log_chance_of_fit, make_scene
from unproject._planning.advice import MOST_BITS, MOST_MEASUREMENTS, least, solver_for
from unproject.solvers import get_solver

_GHOSTS_PER_POINT = 1.0
"""Up to this many, the rule that a value is used once removes nearly all ghosts."""
_GHOSTS_PER_POINT_IN_STEREO = 0.1
"""With two views, ghosts come in pairs that use the same values as two true points, and stay."""


@dataclass(frozen=True)
class Advice:
    """What `advise` recommends. Print it to read it as sentences.

    Attributes
    ----------
    measurements : int or None
        The least number that succeeds about nine times in ten, or None if none does. For given images or
        cameras, how many of them, taken in order.
    method : str or None
        The solver that would succeed.
    seconds : float or None
        Its time on one core.
    fewest : int
        No method can do with fewer measurements than this.
    for_every_signal : int or None
        For k = 2, the number of generic directions that determine every pair of points.
    ghosts : float or None
        With views given, how many false points are expected to fit all of them.
    capacity : int or None
        With views given, the most points that they tell from ghosts.
    bits : int or None
        Without noise, the bits in each value with which the `fewest` measurements are enough, given time.
    seconds_with_bits : float or None
        That time, on one core.

    Examples
    --------
    >>> advice = unproject.advise(20, 2)
    >>> advice.measurements, advice.for_every_signal
    (21, 39)
    """

    measurements: int | None
    method: str | None
    seconds: float | None
    fewest: int
    for_every_signal: int | None = None
    ghosts: float | None = None
    capacity: int | None = None
    bits: int | None = None
    seconds_with_bits: float | None = None

    def __str__(self) -> str:
        lines = ["No number of measurements brings this within reach; it needs less noise or more time."]
        if self.measurements is not None:
            lines = [f"Take {self.measurements} measurements: {self.method}, about {_rough(self.seconds)} s."]
        elif self.capacity is not None:
            lines = ["These views are too few or too noisy for so many points."]
        lines.append(f"Fewer than {self.fewest} cannot determine the points.")
        if self.bits is not None and self.measurements != self.fewest:
            time = _rough(self.seconds_with_bits)
            lines.append(f"{self.fewest} are enough if each value has {self.bits} bits: about {time} s.")
        if self.for_every_signal is not None:
            lines.append(f"{self.for_every_signal} generic directions determine every signal (2d-1).")
        if self.ghosts is not None:
            lines.append(f"Expect {self.ghosts:.3g} ghosts with the given directions.")
            lines.append(f"They can take about {self.capacity:,} point{'s' * (self.capacity != 1)}.")
        return "\n".join(lines)


def advise(
    d: int,
    k: int,
    *,
    noise: float = 0,
    bits: int = 53,
    directions: Any = None,
    bounds: Any = None,
    time_limit: float | None = 60,
) -> Advice:
    """How many measurements recover k points in d dimensions, and by which solver.

    It assumes Gaussian directions and points, unless `directions` gives images or cameras.

    Parameters
    ----------
    d, k : int
        The dimension, and the number of points.
    noise : float
        The standard deviation of a value, for points of unit length. With `bounds`, or views that have a
        scene, it is in the units of the values.
    bits : int
        The precision of each value: 53 for float64, 24 for float32.
    directions : (n, d), (n, r, d), `Projections`, `TiltSeries` or `Cameras`, optional
        Views for which to forecast the ghosts, and the most points that they can take.
    bounds : (low, high), optional
        A box that the points fill evenly. For cameras and tilt series the default is a box that they look at.
    time_limit : float or None
        The limit that `recover` will be given.

    Returns
    -------
    Advice

    Raises
    ------
    InputError
        If an argument is out of range, the views do not have dimension d, or they see none of the box.

    Examples
    --------
    >>> unproject.advise(100, 2, bits=600).measurements
    101
    >>> planes = [[1, 0], [0, 1], [0.7, 0.7]]
    >>> unproject.advise(2, 30, noise=0.07, directions=planes, bounds=(0, 100)).capacity
    14
    """
    d, k = as_count(d, "d", most=MAX_DIMENSION), as_count(k, "k", most=MAX_POINTS)
    level, limit = as_numbers(noise, "noise").floats, make_context(time_limit=time_limit).deadline.seconds
    if level.ndim or level < 0:
        raise InputError("noise must be one number, zero or more")
    # Arithmetic on the way to the file typically costs the last bit.
    usable = as_count(bits, "bits", most=MOST_BITS) - 1.0
    if directions is None:
        return _for_gaussian(_shape(d, k, usable, float(level)), limit, clean=not level)
    design = make_design(directions, None, bounds)
    if design.d != d:
        raise InputError(f"directions has {design.d} columns, but d is {d}")
    scene = make_scene(design.views, design.bounds)
    if not scene.share:
        raise InputError("no point in the bounds is seen by every view")
    blur = max(float(level), scene.spread * 2.0 ** -min(usable, 300), 1e-150)
    placed = design.bounds is not None or design.views.scene is not None
    shape = _shape(d, k, usable, float(level) / ((placed and scene.spread) or 1))
    if design.r == 1:
        advice = _for_gaussian(shape, limit, clean=not level)
    else:
        advice = _for_images(replace(shape, r=design.r, complete=False), scene, blur)
    ghosts = expected_ghosts(k * scene.share, design.n, log_chance_of_fit(scene, blur, design.n))
    return replace(advice, ghosts=ghosts, capacity=_capacity(scene, blur, design.n))


def _shape(d: int, k: int, bits: float, noise: float) -> Shape:
    """With the fewest measurements that can determine the points. `noise` is relative to their spread."""
    if noise:
        # Few random points may lie closer together than is typical: allow for the lower quartile.
        freedom = d * max(k - 1, 1)
        bits = min(bits, math.log2(math.hypot(1, math.sqrt(chdtri(freedom, 0.75) / freedom) / noise)))
    return Shape(d, k, d if k == 1 else 1 if d == 1 else d + 1, bits)


def _for_gaussian(shape: Shape, limit: float, clean: bool) -> Advice:
    n = least(lambda n: solver_for(replace(shape, n=n), limit) is not None, shape.n, MOST_MEASUREMENTS)
    solver = None if n is None else solver_for(replace(shape, n=n), limit)
    method, seconds = (solver.method, solver.seconds) if solver else (None, None)
    advice = Advice(n, method, seconds, shape.n, 2 * shape.d - 1 if shape.k == 2 else None)
    if not clean or 1 in (shape.d, shape.k):
        return advice
    bits = least(lambda b: solver_for(replace(shape, bits=b), math.inf) is not None, 1, MOST_BITS)
    if bits is None or (precise := solver_for(replace(shape, bits=bits), math.inf)) is None:
        return advice
    return replace(advice, bits=bits + 1, seconds_with_bits=precise.seconds)


def _for_images(shape: Shape, scene: Scene, noise: float) -> Advice:
    fewest, count = -(-(shape.d + (shape.k > 1)) // shape.r), len(scene.slopes)
    n = least(lambda n: _capacity(scene, noise, min(n, count)) >= shape.k, fewest, count)
    if n is None:
        return Advice(None, None, None, fewest)
    return Advice(n, "search", get_solver("search").assess(replace(shape, n=n)).seconds, fewest)


def _capacity(scene: Scene, noise: float, count: int) -> int:
    """The most points that the first `count` views tell from ghosts."""
    chance = log_chance_of_fit(scene, noise, count)
    allowed = _GHOSTS_PER_POINT_IN_STEREO if count == 2 else _GHOSTS_PER_POINT

    def too_many(k: int) -> bool:
        return k > MAX_POINTS or expected_ghosts(k * scene.share, count, chance) > allowed * k * scene.share

    return (least(too_many, 1, MAX_POINTS) or 1) - 1


def _rough(seconds: float | None) -> str:
    return f"{float(f'{seconds:.1g}'):g}"
