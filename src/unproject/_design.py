"""What is known before any value is read: the directions, their noise and the bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unproject._errors import InputError
from unproject._limits import MAX_DIMENSION
from unproject._numbers import Numbers, as_numbers
from unproject._types import Floats, Ints

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Design:
    """The part of a problem that all events of a batch share."""

    numbers: Numbers
    """The directions, shape (n, r, d). Scalar measurements have r = 1."""
    noise: Floats | None = None
    """Standard deviations, shape (n, r), all positive; None when not stated or stated as zero."""
    bounds: Floats | None = None
    """The low and the high corner, shape (2, d)."""
    stated_noise: float | Floats | None = None
    """`noise` in the form that the caller gave it."""
    _derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def directions(self) -> Floats:
        return self.numbers.floats

    @cached_property
    def n(self) -> int:
        return self.directions.shape[0]

    @cached_property
    def r(self) -> int:
        return self.directions.shape[1]

    @cached_property
    def d(self) -> int:
        return self.directions.shape[2]

    def select(self, rows: Ints, noise: Floats | None = None, bounds: Floats | None = None) -> Design:
        """Some of the directions, with only the noise, shape (rows, r), and the bounds given here."""
        return Design(self.numbers.map(lambda array: array[rows]), noise, bounds, noise)

    def derived(self, compute: Callable[..., T], *options: Any) -> T:
        """`compute(self, *options)`, worked out once however many events ask."""
        key = (compute, options)
        if key not in self._derived:
            self._derived[key] = compute(self, *options)
        found: T = self._derived[key]
        return found


def make_design(directions: Any, noise: Any = None, bounds: Any = None) -> Design:
    """Validate the caller's directions, noise and bounds."""
    numbers = as_numbers(directions, "directions")
    shape = numbers.floats.shape
    if not numbers.floats.size:
        raise InputError(f"directions is empty: its shape is {shape}")
    if len(shape) not in (2, 3):
        raise InputError(f"directions must have shape (n, d), or (n, r, d) for vector views, not {shape}")
    if shape[-1] > MAX_DIMENSION:
        raise InputError(f"directions has {shape[-1]:,} columns, above the limit of {MAX_DIMENSION:,}")
    if len(shape) == 2:
        numbers = numbers.map(lambda array: array[:, None, :])
    if not numbers.floats.any():
        raise InputError("directions is all zeros")
    n, r, d = numbers.floats.shape
    stated, levels = read_noise(noise, n, r)
    return Design(numbers, levels, _read_bounds(bounds, d), stated)


def read_noise(noise: Any, n: int, r: int) -> tuple[float | Floats | None, Floats | None]:
    """The noise as stated, and spread to shape (n, r) unless it is zero."""
    if noise is None:
        return None, None
    levels = as_numbers(noise, "noise").floats
    if levels.shape not in ((), (n,), (n, r)):
        expected = f"({n},)" + (f" or ({n}, {r})" if r > 1 else "")
        raise InputError(f"noise must be one number or have shape {expected}, not {levels.shape}")
    if not levels.any():
        return 0.0, None
    if levels.min() <= 0:
        place = list(map(int, np.unravel_index(np.argmin(levels), levels.shape))) or ""
        raise InputError(f"noise{place} is {levels.min():g}; it must be positive, or zero throughout")
    stated = levels.copy() if levels.ndim else float(levels)
    return stated, np.broadcast_to(levels[:, None] if levels.ndim == 1 else levels, (n, r))


def _read_bounds(bounds: Any, d: int) -> Floats | None:
    if bounds is None:
        return None
    box = as_numbers(bounds, "bounds").floats
    if box.shape not in ((2,), (2, d)):
        raise InputError(f"bounds must be (low, high), each one number or {d} numbers, not shape {box.shape}")
    box = np.broadcast_to(box.reshape(2, -1), (2, d)).copy()
    if np.any(box[0] >= box[1]):
        raise InputError(
            f"bounds: low must be below high, and is not in coordinate {np.argmax(box[0] >= box[1])}"
        )
    return box
