"""The data that a result holds, apart from the ways to show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints, Objects
from unproject._model.views.base import Views


class Status(StrEnum):
    """How far an answer can be trusted. Each compares equal to its name in lower case.

    Examples
    --------
    >>> unproject.Status.SOLVED == "solved"
    True
    >>> list(unproject.Status)
    ['solved', 'partial', 'ambiguous', 'failed', 'invalid']
    """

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
class ResultFields:
    """The data of a `Result`, which documents it."""

    points: Floats
    status: Status
    message: str
    assignment: Ints
    unexplained: Unexplained
    stderr: Floats
    reliable: Bools
    probability: Floats = field(default_factory=lambda: np.empty(0))
    noise: float | Floats
    residual: float
    precise_points: Objects | None = None
    alternatives: tuple[Floats, ...] = ()
    method: str = ""
    attempts: tuple[Attempt, ...] = ()
    timed_out: bool = False
    views: Views | None = None
    problem: Problem | None = field(default=None, repr=False)
    """The input, kept for `plot`."""
