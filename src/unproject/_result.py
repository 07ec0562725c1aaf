"""What a recovery returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from unproject._types import Bools, Floats, Ints, Objects

if TYPE_CHECKING:
    from unproject._problem import Problem


class Status(StrEnum):
    """How far an answer can be trusted. Each compares equal to its name in lower case."""

    SOLVED = "solved"
    PARTIAL = "partial"
    AMBIGUOUS = "ambiguous"
    FAILED = "failed"
    INVALID = "invalid"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Attempt:
    """One solver's part in a recovery."""

    method: str
    seconds: float
    outcome: str


class Unexplained(Sequence[Ints]):
    """For each measurement, the positions of the values that no point produced.

    It reads as a list of arrays, and is held as one mask so that millions of rows cost little.
    """

    def __init__(self, mask: Bools) -> None:
        self.mask = mask

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, index: Any) -> Any:
        return Unexplained(self.mask[index]) if isinstance(index, slice) else np.flatnonzero(self.mask[index])

    def __repr__(self) -> str:
        return f"<{np.count_nonzero(self.mask)} unexplained values in {len(self)} measurements>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Points, and the verdict on them.

    Attributes
    ----------
    points : (k, d) float64
        Rows in lexicographic order.
    status : Status
    message : str
        Why this status, and what to try next.
    assignment : (n, k) int
        Where in row i of `values`, as given, point j's value stands; -1 for none.
    unexplained : sequence of n int arrays
        The positions of the values that no point produced.
    stderr : (k, d) float64
        Standard errors of the coordinates.
    reliable : (k,) bool
        Which points have an established position.
    noise, residual
        The noise level used or estimated, and the root mean square misfit, in the units of `values`.
    precise_points : (k, d) array of Fraction, or None
        The points to the precision that the data supports, when that is above float64's.
    alternatives : tuple of arrays
        Other point sets that fit about as well.
    method, attempts
        What found the points; each solver tried, with its time and outcome.
    timed_out : bool
        Whether the time limit cut the work short.
    """

    points: Floats
    status: Status
    message: str
    assignment: Ints
    unexplained: Unexplained
    stderr: Floats
    reliable: Bools
    noise: float | Floats
    residual: float
    precise_points: Objects | None = None
    alternatives: tuple[Floats, ...] = ()
    method: str = ""
    attempts: tuple[Attempt, ...] = ()
    timed_out: bool = False
    problem: Problem | None = field(default=None, repr=False)
    """The input, kept for `plot`."""

    def plot(self, figure: Any = None) -> Any:
        """Draw the points and the residuals, and return the Matplotlib figure."""
        # By name, because pictures sit above this layer and need an optional extra.
        return import_module("unproject.plot").plot_result(self, figure)

    def __repr__(self) -> str:
        return str(import_module("unproject._display").result_text(self))

    def _repr_html_(self) -> str:
        return str(import_module("unproject._display").result_html(self))


class Conclusive(Result):
    """A result that no other start could change, even if it is not "solved"."""


def no_points(present: Bools, d: int, message: str, status: Status = Status.FAILED) -> Result:
    """The result when there is nothing to show. `present` marks the values, which all go unexplained."""
    return Result(
        points=np.empty((0, d)),
        status=status,
        message=message,
        assignment=np.empty((len(present), 0), dtype=np.intp),
        unexplained=Unexplained(present),
        stderr=np.empty((0, d)),
        reliable=np.empty(0, dtype=bool),
        noise=np.nan,
        residual=np.nan,
    )


def lexicographic_order(points: Floats) -> Ints:
    """The order in which a result lists its points."""
    return np.lexsort(points.T[::-1])


@dataclass(frozen=True, eq=False)
class Candidate:
    """Points that a solver puts forward, not yet polished or judged."""

    points: Floats
    """Shape (k, d), in the caller's coordinates."""
    pool: Floats | None = None
    """Every point that the solver saw fit all the measurements, ghosts included."""
    exhaustive: bool = False
    """Whether the pool is known to be complete."""
