"""What a solver is: it estimates its own cost, and proposes points for the verdict to judge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from unproject._context import Context
from unproject._problem import Problem, Shape
from unproject._result import Candidate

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
