"""Which values a view can record: its field, its dead regions, and the period at which it folds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Coverage:
    field: Floats | None = None
    """Shape (2, n, r): the low and the high edges, which may be infinite."""
    dead: Floats | None = None
    """Shape (2, n, boxes, r): the low and the high corners. Views with fewer boxes are padded with NaN."""
    period: Floats | None = None
    """Shape (n, r); infinite where values do not fold."""

    @property
    def whole(self) -> bool:
        """Whether every value is recorded as it is."""
        return self.field is None and self.dead is None and self.period is None

    def select(self, rows: Ints) -> Coverage:
        return Coverage(
            None if self.field is None else self.field[:, rows],
            None if self.dead is None else self.dead[:, rows],
            None if self.period is None else self.period[rows],
        )

    def fold(self, values: Floats) -> Floats:
        """Values (n, k, r) brought into one period, which starts at the field's low edge or else at zero."""
        if self.period is None:
            return values
        low = 0.0 if self.field is None else np.nan_to_num(self.field[0], neginf=0.0)[:, None]
        folds = np.isfinite(self.period)[:, None]
        return np.where(folds, low + (values - low) % np.where(folds, self.period[:, None], 1.0), values)

    def nearest_fold(self, misfit: Floats) -> Floats:
        """Differences of values, (n, k, r), less the nearest whole number of periods."""
        if self.period is None:
            return misfit
        return misfit - np.rint(misfit / self.period[:, None]) * np.nan_to_num(self.period, posinf=0)[:, None]

    def sees(self, values: Floats) -> Bools:
        """Shape (n, k): which of the values (n, k, r) would be recorded."""
        values, seen = self.fold(values), np.ones(values.shape[:2], bool)
        if self.field is not None:
            seen &= ((values >= self.field[0, :, None]) & (values <= self.field[1, :, None])).all(axis=2)
        for low, high in () if self.dead is None else self.dead.transpose(2, 0, 1, 3):
            seen &= ~((values >= low[:, None]) & (values <= high[:, None])).all(axis=2)
        return seen


def read_coverage(n: int, r: int, field: Any = None, dead: Any = None, period: Any = None) -> Coverage:
    """Validate the caller's description of n views whose values have r coordinates."""
    periods = None if period is None else per_view(_floats(period, "period"), "period", n, r)
    if periods is not None and not (periods > 0).all():
        view = int(np.argmin((periods > 0).all(axis=1)))
        raise InputError(f"period[{view}] is {periods[view].min():g}; it must be positive, or inf for none")
    return Coverage(
        None if field is None else _read_field(field, n, r),
        None if dead is None else _read_dead(dead, n, r),
        None if periods is None or np.isinf(periods).all() else periods,
    )


def per_view(array: Any, name: str, n: int, r: int) -> Any:
    """One number, or one for each view, coordinate or both, spread to shape (n, r)."""
    if array.shape not in ((), (n,), (r,), (n, 1), (1, r), (n, r)):
        expected = f"({n},)" + (f" or ({n}, {r})" if r > 1 else "")
        raise InputError(f"{name} must be one number or have shape {expected}, not {array.shape}")
    return np.broadcast_to(array[:, None] if array.shape == (n,) else array, (n, r))


def _floats(data: Any, name: str) -> Floats:
    """Numbers that may be infinite."""
    try:
        floats = np.array(data, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of real numbers, not {data!r:.40}") from None
    if np.isnan(floats).any():
        raise InputError(f"{name} has a missing entry (NaN)")
    return floats


def _read_field(field: Any, n: int, r: int) -> Floats:
    if not hasattr(field, "__len__") or len(field) != 2:
        raise InputError(f"field must be (low, high), not {field!r:.40}")
    edges = np.stack([per_view(_floats(edge, "field"), "each edge of field", n, r) for edge in field])
    if (empty := (edges[0] >= edges[1]).any(axis=1)).any():
        raise InputError(f"field: low must be below high, and is not in view {empty.argmax()}")
    return edges


def _read_dead(dead: Any, n: int, r: int) -> Floats | None:
    if not hasattr(dead, "__len__") or len(dead) != n:
        raise InputError(f"dead must hold a list of (low, high) for each of the {n} views")
    lists = [_floats(() if boxes is None else boxes, f"dead[{view}]") for view, boxes in enumerate(dead)]
    corners = np.full((2, n, max(boxes.size for boxes in lists) // (2 * r), r), np.nan)
    for view, boxes in enumerate(lists):
        if boxes.size and boxes.shape[1:] != (2, r) and not (r == 1 and boxes.shape[1:] == (2,)):
            each = "one number" if r == 1 else f"{r} numbers"
            raise InputError(f"dead[{view}] must be a list of (low, high), each {each}, not {boxes.shape}")
        low, high = boxes.reshape(-1, 2, r).transpose(1, 0, 2)
        if (low >= high).any():
            raise InputError(f"dead[{view}]: low must be below high")
        corners[:, view, : len(low)] = low, high
    return corners if corners.size else None


def read_size(size: Any, n: int) -> Coverage:
    """The field of n images, from one (width, height) or one for each."""
    if size is None:
        return Coverage()
    sizes = _floats(size, "size")
    if sizes.shape not in ((2,), (n, 2)):
        raise InputError(f"size must be (width, height), for all {n} views or each, not shape {sizes.shape}")
    sizes = np.broadcast_to(sizes, (n, 2))
    if (bad := ~((sizes > 0) & np.isfinite(sizes)).all(axis=1)).any():
        raise InputError(f"size must be positive and finite, and is not in view {bad.argmax()}")
    return Coverage(field=np.stack([np.zeros((n, 2)), sizes]))
