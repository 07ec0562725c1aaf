"""What would bring a problem within reach, by the solvers' own forecasts."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from unproject._model.problem import Shape
from unproject._numerics.chance import ODDS, expected_evidence
from unproject._planning.ranking import Planned, rank_solvers

_LIKELY = 0.9
_DEFAULT_LIMIT = 60.0
_NEARLY_CLEAN = 17
"""Bits in a value from which the verdict seeks no second opinion."""
MOST_MEASUREMENTS = 10**9
MOST_BITS = 300_000


def what_next(shape: Shape, timed_out: bool) -> str:
    """A sentence on what would bring an unsolved problem within reach."""
    if solver_for(shape) is not None:
        remedy = "a longer time limit" if timed_out else "another seed"
        more = shape.n // 2 + 1
        return f"Typical data of this shape is within reach: try {remedy}, or {more} more measurements."
    n = least(lambda n: solver_for(replace(shape, n=n)) is not None, shape.n + 1, MOST_MEASUREMENTS)
    remedies = [] if n is None else [f"about {n - shape.n} more measurement{'s' * (n > shape.n + 1)}"]
    if math.isfinite(shape.bits):
        bits = least(lambda b: solver_for(replace(shape, bits=b)) is not None, int(shape.bits) + 1, MOST_BITS)
        if bits is not None:
            digits = math.ceil((bits - shape.bits) * math.log10(2))
            remedies.append(f"about {digits} more digit{'s' * (digits > 1)} in each value")
    return f"It needs {', or '.join(remedies)}." if remedies else "There are too many points for any solver."


def solver_for(shape: Shape, time_limit: float = _DEFAULT_LIMIT) -> Planned | None:
    """The solver that would very likely find points that are accepted, in half the time limit."""
    if shape.k > 1 and shape.d > 1 and expected_evidence(shape) < 2 * ODDS:
        return None
    whole_calls = (with_verdict(entry, shape) for entry in rank_solvers(shape))
    entries = (entry for entry in whole_calls if not entry.refusal and entry.chance >= _LIKELY)
    # Reading the data is paid for anyway, so large data may take longer.
    return next(
        (entry for entry in entries if entry.seconds <= time_limit / 2 + 1e-6 * shape.n * shape.d), None
    )


def with_verdict(entry: Planned, shape: Shape) -> Planned:
    """A solver's forecast, extended to the polish and the verdict that follow it.

    In few dimensions, finding points is the easy part: most of the rows and the time go to showing that no
    other points fit. Both were fitted to runs with d from 2 to 12, k from 2 to 25 and noise up to 0.5.
    """
    d, k, n = shape.d, shape.k, shape.n
    if entry.refusal or not shape.complete or 1 in (d, k) or n <= d:
        return entry
    noise = 1 / math.sqrt(max(4.0 ** min(shape.bits, 500) - 1, 1e-3))
    crowding = k * noise
    # A row is worth the odds against a false point's meeting a value in it, and false points number k**d.
    nats = math.log1p(0.6 / crowding) if shape.bits < 500 else shape.bits * math.log(2)
    needed = (0.75 * d * math.log(k) + 11) / nats * (1 + (20 + 80 / d**2) * noise**2 * (k - 1) / k)
    accepted = 1 / (1 + (0.57 * needed / (n - d)) ** 5)
    seconds = 1e-3 + 2e-6 * n * k
    if shape.bits < _NEARLY_CLEAN:
        tangle = ((k - 1) / (k + 8)) ** 1.5 * crowding**2 / (1 + crowding**2)
        seconds = 0.035 + 8e-6 * n * k + 1.4e-3 * min(n, 200) * k * tangle
    return replace(entry, seconds=entry.seconds + seconds, chance=entry.chance * accepted)


def least(enough: Callable[[int], bool], low: int, most: int) -> int | None:
    """The least number from `low` that is enough, by doubling the step and then bisecting."""
    step = 1
    while not enough(high := low + step - 1):
        if high > most:
            return None
        low, step = high + 1, 2 * step
    return low + bisect_left(range(low, high), True, key=enough)
