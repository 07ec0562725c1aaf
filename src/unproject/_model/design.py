"""What is known before any value is read: the views, their noise and the bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unproject._model.errors import InputError
from unproject._model.evidence import Evidence
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Floats, Ints
from unproject._model.views.base import KEPT, Views
from unproject._model.views.projections import as_views

T = TypeVar("T")
_MOST_KEPT = 4
"""Choices of noise and bounds whose factorisations a reused object holds on to."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """The part of a problem that all events of a batch share."""

    views: Views
    noise: Floats | None = None
    """Standard deviations, shape (n, r), all positive; None when not stated or stated as zero."""
    bounds: Floats | None = None
    """The low and the high corner, shape (2, d)."""
    stated_noise: float | Floats | None = None
    """`noise` in the form that the caller gave it."""
    doubt: Callable[[Design, Floats, Evidence], Evidence] | None = None
    """For views that were fitted to the values: the evidence, once that has been allowed for."""
    _derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def numbers(self) -> Numbers:
        """The directions, shape (n, r, d). Scalar measurements have r = 1."""
        return self.views.numbers

    @property
    def directions(self) -> Floats:
        return self.numbers.floats

    @cached_property
    def n(self) -> int:
        return self.views.shape[0]

    @cached_property
    def r(self) -> int:
        return self.views.shape[1]

    @cached_property
    def d(self) -> int:
        return self.views.shape[2]

    def select(self, rows: Ints) -> Design:
        """Some of the views, with their noise and the bounds."""
        noise = None if self.noise is None else self.noise[rows]
        stated = self.stated_noise[rows] if isinstance(self.stated_noise, np.ndarray) else self.stated_noise
        return Design(views=self.views.select(rows), noise=noise, bounds=self.bounds, stated_noise=stated)

    def with_noise(self, noise: Any) -> Design:
        return replace(make_design(self.views, noise, self.bounds), doubt=self.doubt)

    def derived(self, compute: Callable[..., T], *options: Any) -> T:
        """`compute(self, *options)`, worked out once however many events ask."""
        key = (compute, options)
        if key not in self._derived:
            self._derived[key] = compute(self, *options)
        found: T = self._derived[key]
        return found


def make_design(directions: Any, noise: Any = None, bounds: Any = None) -> Design:
    """Validate the caller's directions, noise and bounds."""
    views, key = as_views(directions), []
    for name, option in (("noise", noise), ("bounds", bounds)):
        floats = None if option is None else as_numbers(option, name).floats
        key.append(None if floats is None else (floats.shape, floats.tobytes()))
    # Views that the caller keeps hold on to their designs, with all that has been worked out for them.
    kept = vars(views).setdefault(KEPT, {}) if views is directions else {}
    if (design := kept.get(tuple(key))) is None:
        n, r, d = views.shape
        (stated, levels), box = read_noise(noise, n, r), _read_bounds(bounds, d)
        if box is None and views.coverage.period is not None:
            raise InputError(
                "views with a period need bounds: points a whole period apart give the same values"
            )
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        kept[tuple(key)] = design = Design(views=views, noise=levels, bounds=box, stated_noise=stated)
    return design


def read_noise(noise: Any, n: int, r: int) -> tuple[float | Floats | None, Floats | None]:
    """The noise as stated, and spread to shape (n, r) unless it is zero."""
    if noise is None:
        return None, None
    levels = as_numbers(noise, "noise").floats
    if levels.shape not in ((), (n,), (n, r)):
        expected = f"({n},)" + (f" or ({n}, {r})" if r > 1 else "")
        raise InputError(f"noise must be one number or have shape {expected}, not {levels.shape}")
    if not np.count_nonzero(levels):
        return 0.0, None
    if np.count_nonzero(levels <= 0):
        place = list(map(int, np.unravel_index(np.argmin(levels), levels.shape))) or ""
        raise InputError(f"noise{place} is {levels.min():g}; it must be positive, or zero throughout")
    if not levels.ndim:
        return float(levels), np.broadcast_to(float(levels), (n, r))
    return levels.copy(), levels.reshape(n, -1).repeat(n * r // levels.size, axis=1)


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
