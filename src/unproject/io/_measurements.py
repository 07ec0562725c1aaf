"""From files to the arguments of `recover`, `recover_phase` and `verify`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, check_range
from unproject._model.problem import make_problem
from unproject.io._arrays import ARCHIVES, read_archive, read_npy
from unproject.io._cells import shown
from unproject.io._columns import (
    counts_rows,
    in_named_order,
    is_index,
    number_columns,
    starts_with_column_numbers,
    text_error,
)
from unproject.io._events import Events
from unproject.io._guards import reading, suffix
from unproject.io._layout import KEYS
from unproject.io._long import LongForm, number_labels
from unproject.io._source import WORKBOOKS, open_source
from unproject.io._table import Table, TableFile

_ONE_EACH = ("magnitudes", "intensities")
"""The arrays that have one number for each direction."""


@dataclass(frozen=True)
class Measurements:
    directions: Any
    values: Any = None
    """An `Events` for a batch."""
    noise: Any = None
    """From a `noise` column beside the directions."""
    views: dict[str, int] | None = None
    notes: list[str] = field(default_factory=list)
    """What the reader decided that the user may want to know."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of views, and of coordinates in a value."""
        shape = _shape(self.directions)
        return shape[0] if shape else 0, shape[1] if len(shape) == 3 else 1

    @property
    def d(self) -> int:
        return (_shape(self.directions) or (0,))[-1]


def holds_several(path: str) -> bool:
    """Whether one file of this kind can hold both the directions and the values."""
    return suffix(path) in (*ARCHIVES, *WORKBOOKS)


def read_measurements(first: str, second: str | None = None, name: str = "values") -> Measurements:
    """Read directions, and the `name` array, from two files or from one that holds both."""
    if second is None:
        if not holds_several(first):
            raise InputError(
                f"give a second file of {name}, or one .npz or .mat with `directions` and `{name}`"
            )
        second = first
    elif first == second and not holds_several(first):
        raise InputError(f"{first} is given for both the directions and the {name}")
    directions, values = (
        _open(*role, by_name=first == second) for role in ((first, "directions"), (second, name))
    )
    notes: list[str] = []
    if isinstance(directions, TableFile):
        directions = directions.read()
    if isinstance(values, TableFile) and "event" not in map(str.lower, values.layout.names):
        values = values.read()
    directions, values = _without_counters(directions, values, notes)
    found = _directions(directions, notes)
    found = replace(found, values=_values(values, found, first, name))
    if name == "values":
        _check_rows(
            found, first, second, [table for table in (directions, values) if isinstance(table, Table)]
        )
    return found


def read_directions(path: str) -> Measurements:
    notes: list[str] = []
    return _directions(_read_alone(path, "directions", notes), notes)


def read_points(path: str, notes: list[str]) -> Any:
    """Points as any of the commands writes them."""
    if suffix(path) == ".json":
        with reading(path, "JSON result"), open(path, encoding="utf-8-sig") as file:
            stored = json.load(file)
            return stored.get("precise_points") or stored["points"] if isinstance(stored, dict) else stored
    if suffix(path) in ARCHIVES:
        return read_archive(path, ["precise_points", "points"])
    points = _read_alone(path, "points", notes)
    if not isinstance(points, Table):
        return points
    if points.find("event") is not None:
        raise InputError(f"{path} holds the points of a batch; verify takes one event")
    return _filled(
        points, in_named_order(points, number_columns(points, notes, ["reliable", "status"]), notes)
    )


def read_noise(path: str, views: dict[str, int] | None, notes: list[str]) -> Any:
    """A noise level for each view, or for each of its coordinates."""
    table = _read_alone(path, "noise", notes)
    if not isinstance(table, Table):
        return table
    levels = _filled(table, number_columns(table, notes, KEYS)).floats
    if views and (column := table.find("view")) is not None:
        order = number_labels(table.texts[column], views)[1]
        if sorted(order.tolist()) != list(range(len(views))):
            raise InputError(f"{path} must have one row for each view of the directions")
        levels = levels[np.argsort(order)]
    return levels.ravel() if 1 in levels.shape else levels


def _open(path: str, name: str, *, by_name: bool = False) -> Any:
    """An array, or a table whose rows are yet to be read. With `by_name`, only the name picks it."""
    if suffix(path) == ".npy":
        return read_npy(path)
    if suffix(path) in ARCHIVES:
        return read_archive(path, [name, "values"] if name in _ONE_EACH else [name], by_name=by_name)
    return TableFile.open(open_source(path, name, by_name=by_name), one_column=name in (*_ONE_EACH, "noise"))


def _read_alone(path: str, name: str, notes: list[str]) -> Any:
    opened = _open(path, name)
    if not isinstance(opened, TableFile):
        return opened
    table = opened.read()
    # Alone, 0,1 is as likely to be a direction or a point as a header.
    wide = table.floats.shape[1] != 2
    return _without_first_row(table, notes) if wide and starts_with_column_numbers(table) else table


def _without_counters(directions: Any, values: Any, notes: list[str]) -> tuple[Any, Any]:
    """Drop the 0, 1, 2... that pandas writes as a header or an index, where the two files bear that out."""
    pair = [directions, values]
    if any(isinstance(part, TableFile) or (isinstance(part, Table) and _is_long(part)) for part in pair):
        return directions, values
    numbered = [isinstance(part, Table) and starts_with_column_numbers(part) for part in pair]
    rows = [len(part) if isinstance(part, Table) else (_shape(part) or (0,))[0] for part in pair]
    for drop in (numbered, [numbered[0], False], [False, numbered[1]]):
        if rows[0] - drop[0] == rows[1] - drop[1]:
            pair = [
                _without_first_row(part, notes) if cut else part for part, cut in zip(pair, drop, strict=True)
            ]
            break
    indexed = [isinstance(part, Table) and _has_bare_index(part) for part in pair]
    named = isinstance(pair[1], Table) and is_index(pair[1], 0)
    if indexed[0] and not (indexed[1] or named):
        notes.append(f"{pair[0].source}: column 1 counts the rows, and is taken as a coordinate")
    elif any(indexed):
        pair = [_without_index(part, notes) if cut else part for part, cut in zip(pair, indexed, strict=True)]
    return pair[0], pair[1]


def _is_long(table: Table) -> bool:
    return table.find("view") is not None


def _without_first_row(table: Table, notes: list[str]) -> Table:
    notes.append(f"{table.source}: line {table.lines[0]} is taken as column numbers")
    return table.take(np.s_[1:])


def _has_bare_index(table: Table) -> bool:
    if table.layout.names or table.floats.shape[1] < 2 or not counts_rows(table, 0):
        return False
    return bool(np.any(np.nan_to_num(table.floats[:200, 1:]) % 1))


def _without_index(table: Table, notes: list[str]) -> Table:
    notes.append(f"{table.source}: column 1 is taken as row numbers")
    names = ("index", *[""] * (table.floats.shape[1] - 1))
    return replace(table, layout=replace(table.layout, names=names))


def _directions(table: Any, notes: list[str]) -> Measurements:
    if not isinstance(table, Table):
        return Measurements(table, notes=notes)
    if table.find("event") is not None:
        raise InputError(f"{table.source} has an event column, but comes first: give the directions first")
    columns = in_named_order(table, number_columns(table, notes, ["view", "noise"]), notes)
    directions = _filled(table, columns)
    noise = None if (column := table.find("noise")) is None else _filled(table, [column]).floats[:, 0]
    if (column := table.find("view")) is None:
        return Measurements(directions, noise=noise, notes=notes)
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
    rows = np.argsort(view, kind="stable").reshape(len(views), *[-1] * int(counts[0] > 1))
    noise = None if noise is None else noise[rows]
    return Measurements(directions.map(lambda array: array[rows]), noise=noise, views=views, notes=notes)


def _values(values: Any, found: Measurements, directions_path: str, name: str) -> Any:
    if not isinstance(values, Table | TableFile):
        flat = name in _ONE_EACH and len(_shape(values)) == 2 and 1 in _shape(values)
        return np.ravel(values) if flat else values
    table = values if isinstance(values, Table) else next(values.blocks())
    form: LongForm | list[int]
    if (column := table.find("view")) is None:
        form = number_columns(table, found.notes, KEYS)
    elif found.views is None:
        raise InputError(f"{table.source} has a view column, so {directions_path} needs one too")
    else:
        form = LongForm.of(table, column, found.views, found.shape[1], found.notes)
    if isinstance(values, TableFile) and (column := table.find("event")) is not None:
        if name != "values":
            raise InputError(f"{table.source} has an event column, and only recover takes a batch")
        return Events.survey(values, column, form)
    if isinstance(form, LongForm):
        numbers = next(form.gather(table, np.zeros(1, np.intp)))
        if isinstance(numbers, InputError):
            raise numbers
        empty = np.ravel(np.isnan(numbers.floats).all(axis=(1, 2)))
        if names := [shown(view) for view, blank in zip(form.views, empty, strict=True) if blank]:
            more = ", ..." * (len(names) > 5)
            found.notes.append(f"{table.source} has no values for view {', '.join(names[:5])}{more}")
    else:
        numbers = _filled(table, form) if name in _ONE_EACH else _checked(table, form)
    check_range(numbers.floats, table.source, allow_nan=True)
    return _one_each(numbers, found.shape[0], table.source) if name in _ONE_EACH else numbers


def _one_each(numbers: Numbers, n: int, source: str) -> Numbers:
    rows, columns = numbers.floats.shape[:2]
    if numbers.floats.size != n or 1 not in (rows, columns) or np.isnan(numbers.floats).any():
        raise InputError(
            f"{source} must hold one number for each of the {n} directions, not {rows} rows of {columns}"
        )
    return numbers.map(np.ravel)


def _checked(table: Table, columns: list[int]) -> Numbers:
    table.check(columns)
    if not columns:
        raise InputError(f"{table.source} has no column of numbers")
    return table.numbers(columns)


def _filled(table: Table, columns: list[int]) -> Numbers:
    """The numbers of columns that may have no gaps."""
    numbers = _checked(table, columns)
    if (gaps := np.isnan(numbers.floats)).any():
        if columns[0] in table.texts:
            raise text_error(table, columns[0])
        row, column = np.unravel_index(np.argmax(gaps), gaps.shape)
        lengths = np.count_nonzero(~gaps, axis=1)
        odd = int(np.argmax(lengths))
        if not table.layout.names and np.count_nonzero(lengths == lengths[odd]) < len(lengths) / 2:
            problem = f"the row has {lengths[odd]} numbers, and line {table.lines[row]} has {lengths[row]}"
            raise table.error(table.lines[odd], columns[-1], problem)
        raise table.error(table.lines[row], columns[column], "a number is missing")
    check_range(numbers.floats, table.source)
    return numbers


def _shape(array: Any) -> tuple[int, ...]:
    if isinstance(array, list):
        return (len(array),)
    return tuple(array.floats.shape if isinstance(array, Numbers) else array.shape)


def _check_rows(found: Measurements, first: str, second: str, tables: list[Table]) -> None:
    """Say which files disagree, and what in them may be the cause."""
    if isinstance(found.values, Events) or _shape(found.values)[:1] == found.shape[:1]:
        return
    try:
        make_problem(make_design(found.directions), found.values)
    except InputError as error:
        hints = [
            f"; blank rows of {table.source} are skipped, so write nan for an empty view"
            for table in tables[-1:]
            if np.any(np.diff(table.lines) > 1)
        ]
        hints += [
            f"; line {table.layout.header_line} of {table.source} was read as a header"
            for table in tables
            if table.layout.names and len(tables) == 2 and not all(other.layout.names for other in tables)
        ]
        raise InputError(f"{' and '.join(dict.fromkeys([first, second]))}: {error}{''.join(hints)}") from None
