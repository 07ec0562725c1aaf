"""One validated instance, and the summary of it that planning needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unproject._design import Design
from unproject._errors import InputError
from unproject._limits import MAX_POINTS
from unproject._numbers import Numbers, as_count, as_numbers
from unproject._types import Bools, Floats, Ints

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


@dataclass(frozen=True, eq=False)
class Problem:
    """A design and the values seen through it. Nothing may write to its arrays."""

    design: Design
    numbers: Numbers
    """The values, shape (n, m, r), each where the caller put it, with NaN in the empty places."""
    k: int | None
    """The number of points; None when it is to be estimated."""
    k_stated: bool = False
    """False when `k` is only the common length of the rows."""
    _derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def values(self) -> Floats:
        return self.numbers.floats

    @cached_property
    def present(self) -> Bools:
        """Shape (n, m): which places hold a value."""
        return ~np.isnan(self.values[:, :, 0])

    @cached_property
    def counts(self) -> Ints:
        return np.count_nonzero(self.present, axis=1)

    @cached_property
    def complete(self) -> bool:
        """Whether this is the paper's case: scalar measurements, each with exactly k values."""
        return self.design.r == 1 and self.k is not None and bool((self.counts == self.k).all())

    def bare(self) -> Problem:
        """The input alone, for a result to keep without holding on to factorisations."""
        return replace(self, design=replace(self.design, _derived={}), _derived={})

    def select(self, rows: Ints, k: int) -> Problem:
        """The problem of k points that some of the measurements pose, with the noise left to be estimated."""
        return Problem(
            self.design.select(rows), self.numbers.map(lambda array: array[rows]), k, k_stated=True
        )

    def derived(self, compute: Callable[[Problem], T]) -> T:
        """`compute(self)`, worked out once however many solvers and verdicts ask."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        found: T = self._derived[compute]
        return found


def make_problem(design: Design, values: Any, k: Any = None) -> Problem:
    """Validate the caller's values and `k` against a design."""
    numbers = _read_values(values, design)
    absent = np.isnan(numbers.floats)
    if design.r > 1 and np.any(halved := absent.any(axis=2) != absent.all(axis=2)):
        i, j = np.argwhere(halved)[0]
        raise InputError(f"values[{i}, {j}] has only some of its {design.r} coordinates")
    counts = np.count_nonzero(~absent[:, :, 0], axis=1)
    if counts.max() > MAX_POINTS:
        raise InputError(f"values has a row of {counts.max():,} entries, above the limit of {MAX_POINTS:,}")
    if k is None:
        return Problem(design, numbers, int(counts[0]) if counts.min() == counts.max() > 0 else None)
    return Problem(design, numbers, (count := read_k(k)), k_stated=count is not None)


def read_k(k: Any) -> int | None:
    """A stated number of points, or None for "auto"."""
    if isinstance(k, str) and k == "auto":
        return None
    return as_count(k, 'k, unless it is "auto",' if isinstance(k, str) else "k", most=MAX_POINTS)


def _read_values(values: Any, design: Design) -> Numbers:
    n, r = design.n, design.r
    numbers = _pad(values, r) if _is_ragged(values) else as_numbers(values, "values", allow_nan=True)
    shape = numbers.floats.shape
    if shape == (n, 0):
        return Numbers(np.empty((n, 0, r)))
    if r == 1 and len(shape) in (1, 2) and shape[0] == n:
        return numbers.map(lambda array: array.reshape(n, -1, 1))
    if len(shape) == 3 and shape[0] == n and shape[2] == r:
        return numbers
    if not shape or not shape[0]:
        raise InputError(f"values must have a row for each of the {n} directions, and is empty or one number")
    if shape[0] == n:
        expected = f"({n}, k)" if r == 1 else f"({n}, k, {r})"
        raise InputError(f"values must have shape {expected} to go with these directions, not {shape}")
    hint = ""
    if len(shape) > 1 and n == shape[1]:
        hint = "; values looks transposed: give one measurement a row"
    elif design.d in shape[:2]:
        which = "directions looks" if design.d == shape[0] else "both look"
        hint = f"; {which} transposed: give one measurement a row"
    raise InputError(f"directions has {n} rows but values has {shape[0]}{hint}")


def _is_ragged(values: Any) -> bool:
    if getattr(values, "dtype", None) == np.dtype(object) and values.ndim == 1:
        return any(_length(row) >= 0 for row in values)
    return isinstance(values, list | tuple) and len(set(map(_length, values))) > 1


def _length(row: Any) -> int:
    return len(row) if isinstance(row, list | tuple) or getattr(row, "shape", ()) != () else -1


def _pad(rows: Any, r: int) -> Numbers:
    views = [as_numbers(row, f"values[{i}]", allow_nan=True) for i, row in enumerate(rows)]
    for i, view in enumerate(views):
        shape = view.floats.shape
        if view.floats.size and shape[1:] != (r,) and not (r == 1 and len(shape) < 2):
            expected = "(m,)" if r == 1 else f"(m, {r})"
            raise InputError(f"values[{i}] must have shape {expected}, not {shape}")
    floats = np.full((len(views), max(view.floats.size for view in views) // r, r), np.nan)
    for i, view in enumerate(views):
        floats[i, : view.floats.size // r] = view.floats.reshape(-1, r)
    if all(view.given is None for view in views):
        return Numbers(floats)
    given = floats.astype(object)
    for i, view in enumerate(views):
        if view.given is not None:
            given[i, : view.floats.size // r] = view.given.reshape(-1, r)
    return Numbers(floats, given)
