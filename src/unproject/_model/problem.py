"""One validated instance, and the summary of it that planning needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.limits import MAX_POINTS
from unproject._model.numbers import Numbers, as_count
from unproject._model.observations import Recorded, read_recorded
from unproject._model.types import Bools, Floats, Ints

T = TypeVar("T")


@dataclass(frozen=True)
class Shape:
    """All that a solver's cost and reach depend on. `advise` makes these without any data."""

    d: int
    k: int
    """The number of points or, when that is unknown, the typical number of values in a view."""
    n: int
    bits: float
    """log2 of the spread of a view's values over the noise or rounding: the information in a value."""
    r: int = 1
    complete: bool = True
    """Whether the rows are scalar, linear and of exactly k values each."""
    linear: bool = True
    """Whether the views are parallel projections that record every value as it is."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """A design and the values seen through it. Nothing may write to its arrays."""

    design: Design
    recorded: Recorded
    k: int | None
    """The number of points; None when it is to be estimated."""
    k_stated: bool = False
    """False when `k` is only the common length of the rows."""
    prior: Any = None
    """What the list engine has learnt from the other events of a batch."""
    _derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def numbers(self) -> Numbers:
        """The values less any offsets, shape (n, m, r), as the caller laid them out."""
        shifts, given = self.design.views.shifts, self.recorded.numbers
        return given if shifts is None else given.less(shifts.map(lambda array: array[:, None]))

    @property
    def values(self) -> Floats:
        return self.numbers.floats

    @cached_property
    def present(self) -> Bools:
        """Shape (n, m): which places hold a value."""
        return ~np.isnan(self.values[:, :, 0])

    @cached_property
    def counts(self) -> Ints:
        return np.asarray(self.present.sum(axis=1))

    @cached_property
    def complete(self) -> bool:
        """Whether this is the paper's case: scalar measurements, each with exactly k values."""
        scalar = self.design.r == 1 and self.linear
        return scalar and self.k is not None and not np.count_nonzero(self.counts != self.k)

    @property
    def linear(self) -> bool:
        return self.design.views.linear and self.design.views.coverage.period is None

    def bare(self) -> Problem:
        """The input alone, for a result to keep without holding on to factorisations."""
        return replace(self, design=replace(self.design, _derived={}), _derived={})

    def select(self, rows: Ints) -> Problem:
        """The problem that some of the views pose."""
        return replace(
            self, design=self.design.select(rows), recorded=self.recorded.select(rows), _derived={}
        )

    def with_k(self, k: int) -> Problem:
        return replace(self, k=k, k_stated=True, _derived={})

    def derived(self, compute: Callable[[Problem], T]) -> T:
        """`compute(self)`, worked out once however many solvers and verdicts ask."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        found: T = self._derived[compute]
        return found


def make_problem(design: Design, values: Any, k: Any = None) -> Problem:
    """Validate the caller's values and `k` against a design."""
    recorded = read_recorded(values, design.n, design.r, design.d)
    if recorded.noise is not None and design.stated_noise is not None:
        raise InputError("noise is given twice: for each value in the observations, and for the views")
    absent = np.isnan(recorded.numbers.floats)
    if design.r > 1 and np.count_nonzero(halved := absent[:, :, 1:] != absent[:, :, :1]):
        i, j, _ = np.argwhere(halved)[0]
        raise InputError(f"values[{i}, {j}] has only some of its {design.r} coordinates")
    shortest = longest = absent.shape[1]
    if np.count_nonzero(absent):
        gaps = absent[:, :, 0].sum(axis=1)
        shortest, longest = shortest - int(gaps.max()), longest - int(gaps.min())
    if longest > MAX_POINTS:
        raise InputError(f"values has a row of {longest:,} entries, above the limit of {MAX_POINTS:,}")
    if k is None:
        return Problem(design=design, recorded=recorded, k=longest if shortest == longest > 0 else None)
    return Problem(design=design, recorded=recorded, k=(count := read_k(k)), k_stated=count is not None)


def read_k(k: Any) -> int | None:
    """A stated number of points, or None for "auto"."""
    if isinstance(k, str) and k == "auto":
        return None
    return as_count(k, 'k, unless it is "auto",' if isinstance(k, str) else "k", most=MAX_POINTS)
