"""How many measurements or digits a problem needs, by the planner's own cost and reach models."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIMENSION, MAX_POINTS
from unproject._model.numbers import as_count, as_numbers
from unproject._model.problem import Shape
from unproject._numerics.chance import ODDS, expected_evidence
from unproject._planning.ranking import Planned, rank_solvers

_LIKELY = 0.9
_AFFORDABLE = 30.0
"""Modelled seconds: half of the default time limit."""
_MOST_MEASUREMENTS = 10**9
_MOST_BITS = 300_000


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
    usable, ghosts, spread = as_count(bits, "bits", most=_MOST_BITS) - 1.0, None, 1.0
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
    n = _least(lambda n: _solver_for(replace(shape, n=n)) is not None, fewest, _MOST_MEASUREMENTS)
    solver = None if n is None else _solver_for(replace(shape, n=n))
    method, seconds = (solver.method, solver.seconds) if solver else (None, None)
    return Advice(n, method, seconds, fewest, 2 * d - 1 if k == 2 else None, ghosts)


def what_next(shape: Shape, timed_out: bool) -> str:
    """A sentence on what would bring an unsolved problem within reach."""
    if _solver_for(shape) is not None:
        remedy = "a longer time limit" if timed_out else "another seed"
        more = shape.n // 2 + 1
        return f"Typical data of this shape is within reach: try {remedy}, or {more} more measurements."
    n = _least(lambda n: _solver_for(replace(shape, n=n)) is not None, shape.n + 1, _MOST_MEASUREMENTS)
    remedies = [] if n is None else [f"about {n - shape.n} more measurement{'s' * (n > shape.n + 1)}"]
    if math.isfinite(shape.bits):
        bits = _least(
            lambda b: _solver_for(replace(shape, bits=b)) is not None, int(shape.bits) + 1, _MOST_BITS
        )
        if bits is not None:
            digits = math.ceil((bits - shape.bits) * math.log10(2))
            remedies.append(f"about {digits} more digit{'s' * (digits > 1)} in each value")
    return f"It needs {', or '.join(remedies) or 'more measurements and less noise'}."


def _solver_for(shape: Shape) -> Planned | None:
    """The solver that would very likely find the points, and have them accepted, in good time."""
    if shape.k > 1 and shape.d > 1 and expected_evidence(shape) < 2 * ODDS:
        return None
    entries = (entry for entry in rank_solvers(shape) if not entry.refusal and entry.chance >= _LIKELY)
    # Reading the data is paid for anyway, so large data may take longer.
    return next((entry for entry in entries if entry.seconds <= _AFFORDABLE + 1e-6 * shape.n * shape.d), None)


def _least(enough: Callable[[int], bool], low: int, most: int) -> int | None:
    """The least number from `low` that is enough, by doubling the step and then bisecting."""
    step = 1
    while not enough(high := low + step - 1):
        if high > most:
            return None
        low, step = high + 1, 2 * step
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle + 1, high)
    return high
