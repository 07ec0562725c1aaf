"""A table that describes views: directions with whatever else is said of each, or cameras."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.types import Floats, Ints
from unproject._model.views.base import Views
from unproject._model.views.projections import Projections
from unproject.io._cameras import cameras_in
from unproject.io._cells import MISSING, label, shown
from unproject.io._columns import filled, number_columns
from unproject.io._layout import KEYS
from unproject.io._long import number_labels
from unproject.io._options import TableOptions
from unproject.io._table import Table, read_cell

_LIMITS = {"period": np.inf, "low": -np.inf, "high": np.inf}
"""The columns that may be infinite, and what a blank means in each."""
_ANGLE = re.compile(r"(angle|tilt|theta|phi)s?(?![a-z0-9])", re.IGNORECASE)
DIRECTION_KEYS = (*KEYS, *_LIMITS)
"""The columns to keep as text when a table of directions is opened."""


class Directions(NamedTuple):
    views: Any
    """A `Views` object or, where nothing is said beyond the directions, their array or `Numbers`."""
    names: list[str] | None = None
    noise: Floats | None = None
    """From a `noise` column."""

    @classmethod
    def of(cls, views: Views, names: Sequence[str] | None) -> Directions:
        return cls(views, None if names is None else list(map(label, names)))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of views, of coordinates in a value, and of coordinates in a point."""
        shape = shape_of(self.views) or (0,)
        return shape[0], shape[1] if len(shape) == 3 else 1, shape[-1]


def shape_of(array: Any) -> tuple[int, ...]:
    if isinstance(array, list):
        return (len(array),)
    return tuple(array.floats.shape if isinstance(array, Numbers) else array.shape)


def directions_in(table: Table, options: TableOptions) -> Directions:
    """The views of a table that was opened with `DIRECTION_KEYS`: cameras, or else directions."""
    for column, cells in table.texts.items():
        if re.fullmatch(r"\s*(grand )?totals?:?\s*", cells[-1].lower()):
            raise table.error(
                table.lines[-1], column, f"{shown(cells[-1])} is no view; delete the row, or rename it"
            )
    cameras = cameras_in(table, options)
    return _plain_directions(table, options) if cameras is None else Directions.of(*cameras)


def _plain_directions(table: Table, options: TableOptions) -> Directions:
    if table.find("event") is not None:
        raise InputError(f"{table.source} has an event column, but comes first: give the directions first")
    names, rows = _rows_of_views(table)
    reserved = table.find_all(("view", "noise", "offset", *_LIMITS))
    columns = number_columns(table, options, reserved, "direction")
    if not options.columns and (angles := [i for i in columns if _ANGLE.match(table.name(i))]):
        name = shown(table.name(angles[0]))
        raise InputError(
            f"{table.source}: give the cosine and sine of {name}, or name coordinates with --columns"
        )
    directions = filled(table, columns).map(lambda array: array[rows])
    noise, offsets = (_column(table, name, rows) for name in ("noise", "offset"))
    levels = None if noise is None else noise.floats
    if offsets is None and not table.find_all(list(_LIMITS)):
        return Directions(directions, names, levels)
    period, low, high = (_limits(table, name)[rows] for name in _LIMITS)
    field = (low, high) if np.isfinite([low, high]).any() else None
    try:
        return Directions(Projections(directions, offsets=offsets, period=period, field=field), names, levels)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None


def _rows_of_views(table: Table) -> tuple[list[str] | None, Ints | slice]:
    """The views' names, and the rows of each: shape (n,), or (n, r) for vector views."""
    if (column := table.find("view")) is None:
        return None, slice(None)
    views, view = number_labels(table.texts[column])
    if "" in views:
        raise table.error(table.lines[np.argmax(view == views[""])], column, "the view has no name")
    counts = np.bincount(view)
    if counts.min() != counts.max():
        few, many = (shown(list(views)[i]) for i in (counts.argmin(), counts.argmax()))
        swapped = "; give the directions first" if table.find("value") is not None else ""
        raise InputError(
            f"{table.source}: every view needs the same number of rows, "
            f"but {few} has {counts.min()} and {many} has {counts.max()}{swapped}"
        )
    return list(views), np.argsort(view, kind="stable").reshape(len(views), *[-1] * int(counts[0] > 1))


def _column(table: Table, name: str, rows: Ints | slice) -> Numbers | None:
    column = table.find(name)
    return None if column is None else filled(table, [column]).map(lambda array: array[rows, 0])


def _limits(table: Table, name: str) -> Floats:
    limits = np.full(len(table), _LIMITS[name])
    for column in table.find_all([name]):
        for row, cell in enumerate(map(str.strip, table.texts[column])):
            try:
                if cell.lower().lstrip("+-") in ("inf", "infinity"):
                    limits[row] = float(cell)
                elif cell.lower() not in MISSING:
                    limits[row] = read_cell(cell, table.layout)[1]
            except ValueError as error:
                raise table.error(table.lines[row], column, str(error)) from None
    return limits
