"""How many measurements or digits a problem needs, by the planner's own cost and reach models."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIMENSION, MAX_POINTS
from unproject._model.numbers import as_count, as_numbers
from unproject._model.problem import Shape
from unproject._planning.advice import MOST_BITS, MOST_MEASUREMENTS, least, solver_for


@dataclass(frozen=True)
class Advice:
    """What `advise` recommends. `measurements` is None when no number is enough."""

    measurements: int | None
    method: str | None
    seconds: float | None
    fewest: int
    """No method can do with fewer measurements than this."""
    for_every_signal: int | None = None
    """For k = 2, the number of generic directions that determine every pair of points."""
    ghosts: float | None = None
    """With directions given, how many false points are expected to fit every view."""

    def __str__(self) -> str:
        lines = ["No number of measurements brings this within reach; it needs less noise."]
        if self.measurements is not None:
            lines = [f"Take {self.measurements} measurements: {self.method}, about {self.seconds:.1g} s."]
        lines.append(f"Fewer than {self.fewest} cannot determine the points.")
        if self.for_every_signal is not None:
            lines.append(f"{self.for_every_signal} generic directions determine every signal (2d-1).")
        if self.ghosts is not None:
            lines.append(f"Expect {self.ghosts:.3g} ghosts with the given directions.")
        return "\n".join(lines)


def advise(
    d: int, k: int, *, noise: float = 0, bits: int = 53, directions: Any = None, bounds: Any = None
) -> Advice:
    """How many Gaussian directions recover k points in d dimensions, and by which solver.

    `noise` is relative to the spread of a measurement's values, which is 1 for points of unit length, and
    `bits` is the precision of each value. With `directions`, the advice also counts the ghosts to expect:
    `noise` is then in the units of the values, for points spread over `bounds`.
    """
    d, k = as_count(d, "d", most=MAX_DIMENSION), as_count(k, "k", most=MAX_POINTS)
    level = as_numbers(noise, "noise").floats
    if level.ndim or level < 0:
        raise InputError("noise must be one number, zero or more")
    # Arithmetic on the way to the file typically costs the last bit.
    usable, ghosts, spread = as_count(bits, "bits", most=MOST_BITS) - 1.0, None, 1.0
    if directions is not None:
        from unproject._numerics.ghosts import expected_ghosts

        design = make_design(directions, None, bounds)
        if design.d != d:
            raise InputError(f"directions has {design.d} columns, but d is {d}")
        if design.bounds is not None:
            spread = (
                float(((design.directions * (design.bounds[1] - design.bounds[0])) ** 2).mean() * d / 12)
                ** 0.5
            )
        ghosts = expected_ghosts(directions, k, max(float(level), spread * 2.0 ** -min(usable, 300)), bounds)
    if level:
        usable = min(usable, math.log2(1 + (spread / float(level)) ** 2) / 2)
    fewest = d if k == 1 else 1 if d == 1 else d + 1
    shape = Shape(d, k, fewest, usable)
    n = least(lambda n: solver_for(replace(shape, n=n)) is not None, fewest, MOST_MEASUREMENTS)
    solver = None if n is None else solver_for(replace(shape, n=n))
    method, seconds = (solver.method, solver.seconds) if solver else (None, None)
    return Advice(n, method, seconds, fewest, 2 * d - 1 if k == 2 else None, ghosts)
