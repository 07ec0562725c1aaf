"""What a solver is: it estimates its own cost, and proposes points for the verdict to judge."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape

T = TypeVar("T")
NEEDS_COMPLETE = "it needs scalar measurements with exactly k values each"


@dataclass(frozen=True)
class Assessment:
    """A solver's forecast for one shape of problem."""

    seconds: float = 0.0
    """Time on one core for a typical successful run."""
    memory: float = 0.0
    """Bytes."""
    chance: float = 0.0
    """The probability of success in a few times `seconds`. "auto" skips a solver at zero."""
    refusal: str | None = None
    """Why the solver cannot apply at all."""


@dataclass(frozen=True)
class Step:
    """A pause in a solver's work, at most about 50 ms after the last, perhaps with points to judge."""

    work: float
    """Seconds since the last step by the solver's cost model. Never a clock: schedules must repeat."""
    candidate: Candidate | None = None


class Solver(Protocol):
    @property
    def restarts(self) -> bool:
        """Whether another `propose` with another generator is a fresh chance."""

    def assess(self, shape: Shape) -> Assessment: ...

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        """Make one finite attempt. The planner stops asking for steps once a candidate is accepted."""


def as_steps(work: Generator[float, None, T]) -> Generator[Step, None, T]:
    """Pass on the modelled seconds that some work yields, and return what it returns."""
    while True:
        try:
            yield Step(next(work))
        except StopIteration as end:
            return cast(T, end.value)


def reach(shape: Shape, needed: float, width: float) -> float:
    """The chance for an iterative solver that succeeds half the time with `needed` clean measurements.

    `width` is that of its transition, in the log of the spare ones.
    Noise raises the need once it blurs the order of values.
    """
    blur = 2.0 ** -min(shape.bits, 60.0)
    if shape.n <= shape.d:
        return 0.0
    # The values' spread includes the noise, so a blur near 1 leaves no signal.
    noise = blur / math.sqrt(max(1 - blur**2, 1e-3))
    needed *= (
        1 + (0.3 + 0.15 * shape.k**0.75) * noise + 0.6 * shape.k * noise**2 + 0.5 * shape.k**2 * noise**4
    )
    odds = math.log((shape.n - shape.d) / (needed - shape.d)) / width
    return max(1 / (1 + math.exp(min(-odds, 50.0))), 1e-3)


def refusal_of_search(shape: Shape) -> str | None:
    """Why a solver that searches the labellings of complete rows cannot apply."""
    if not shape.complete:
        return NEEDS_COMPLETE
    if shape.n <= shape.d or shape.k == 1:
        return "it needs two or more points, and more directions than dimensions"
    return None
