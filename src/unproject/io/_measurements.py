"""From files to the arguments of `recover`, `recover_phase` and `verify`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, check_range
from unproject._model.observations import Observations
from unproject._model.problem import make_problem
from unproject._model.views.base import Views
from unproject.io._arrays import ARCHIVES, read_archive, read_npy
from unproject.io._cameras import VIEW_FILES, read_view_file
from unproject.io._cells import bare_name, listed
from unproject.io._columns import filled, is_index, number_columns, starts_with_column_numbers
from unproject.io._directions import DIRECTION_KEYS, Directions, directions_in, shape_of
from unproject.io._events import Events
from unproject.io._guards import suffix
from unproject.io._layout import KEYS
from unproject.io._long import number_labels
from unproject.io._options import TableOptions
from unproject.io._source import WORKBOOKS
from unproject.io._table import Table, TableFile, open_table
from unproject.io._values import ValueColumns, event_columns

_ONE_EACH = ("magnitudes", "intensities")
"""The arrays that have one number for each direction."""


@dataclass(frozen=True)
class Measurements:
    directions: Directions
    values: Any
    """An `Events` for a batch."""
    file: TableFile | None = None
    """Where the values came from, if that is a table."""
    columns: ValueColumns | None = None
    rows: Any = None
    """A `ROW` for each row of a table that is no batch."""


def holds_several(path: str) -> bool:
    """Whether one file of this kind can hold both the directions and the values."""
    return suffix(path) in (*ARCHIVES, *WORKBOOKS)


def read_measurements(
    first: str, second: str | None = None, name: str = "values", options: TableOptions | None = None
) -> Measurements:
    """Read views, and the `name` array, from two files or from one that holds both."""
    options = options or TableOptions()
    if second is None:
        if not holds_several(first):
            raise InputError(
                f"give a second file of {name}, or one .npz or .mat with `directions` and `{name}`"
            )
        second = first
    elif first == second and not holds_several(first):
        raise InputError(f"{first} is given for both the directions and the {name}")
    views = _open(first, "directions", options, by_name=first == second)
    values = _open(second, name, options, by_name=first == second)
    views = views.read() if isinstance(views, TableFile) else views
    file = values if isinstance(values, TableFile) else None
    batch = False
    if file is not None and (options.event or "event" in map(bare_name, file.layout.names)):
        batch = bool(event_columns(values := next(file.blocks()), options))
    if file is None and (options.event or options.attributes):
        raise InputError(f"--event and --attributes name columns, and {second} is not a table")
    if file is not None and not batch:
        values = file.read()
    if not batch and not isinstance(views, Directions):
        views, values = _without_counters(views, values, options)
    directions = _directions(views, options)
    if file is None:
        flat = name in _ONE_EACH and len(shape_of(values)) == 2 and 1 in shape_of(values)
        found = Measurements(directions, np.ravel(values) if flat else values)
    else:
        found = _from_table(directions, file, values, name, options)
    if name == "values" and not batch:
        _check_rows(found, first, second, [table for table in (views, values) if isinstance(table, Table)])
    return found


def read_directions(path: str, options: TableOptions | None = None) -> Directions:
    """The views that any kind of file describes."""
    options = options or TableOptions()
    return _directions(read_alone(path, "directions", options), options)


def read_noise(path: str, names: list[str] | None, options: TableOptions) -> Any:
    """A noise level for each view, or for each of its coordinates."""
    table = read_alone(path, "noise", options)
    if not isinstance(table, Table):
        return table
    levels = filled(table, number_columns(table, options, table.find_all(KEYS), "noise level")).floats
    if names and (column := table.find("view")) is not None:
        order = number_labels(table.texts[column], {name: i for i, name in enumerate(names)})[1]
        if sorted(order.tolist()) != list(range(len(names))):
            raise InputError(f"{path} must have one row for each view of the directions")
        levels = levels[np.argsort(order)]
    return levels.ravel() if 1 in levels.shape else levels


def _open(path: str, name: str, options: TableOptions, *, by_name: bool = False) -> Any:
    """Views, an array, or a table whose rows are yet to be read. With `by_name`, only the name picks it."""
    if name == "directions" and suffix(path) in VIEW_FILES:
        return Directions.of(*read_view_file(path))
    if suffix(path) == ".npy":
        return read_npy(path)
    if suffix(path) in ARCHIVES:
        return read_archive(path, [name, "values"] if name in _ONE_EACH else [name], by_name=by_name)
    keys, one_column = DIRECTION_KEYS if name == "directions" else KEYS, name in (*_ONE_EACH, "noise")
    one_column |= name == "values" and options.decimal == ","
    options = options if name in ("values", "points") else replace(options, event=())
    return open_table(path, options, sheet=name, by_name=by_name, one_column=one_column, keys=keys)


def read_alone(path: str, name: str, options: TableOptions) -> Any:
    """As `_open`, but with a table's rows read."""
    opened = _open(path, name, options)
    if not isinstance(opened, TableFile):
        return opened
    table = opened.read()
    # Alone, 0,1 is as likely to be a direction or a point as a header.
    wide = table.floats.shape[1] != 2
    return _without_first_row(table, options.notes) if wide and starts_with_column_numbers(table) else table


def _without_counters(directions: Any, values: Any, options: TableOptions) -> tuple[Any, Any]:
    """Drop the 0, 1, 2... that pandas writes as a header or an index, where the two files bear that out."""
    pair, notes = [directions, values], options.notes
    if any(isinstance(part, Table) and part.find("view") is not None for part in pair):
        return directions, values
    numbered = [isinstance(part, Table) and starts_with_column_numbers(part) for part in pair]
    rows = [len(part) if isinstance(part, Table) else (shape_of(part) or (0,))[0] for part in pair]
    for drop in (numbered, [numbered[0], False], [False, numbered[1]]):
        if rows[0] - drop[0] == rows[1] - drop[1]:
            pair = [
                _without_first_row(part, notes) if cut else part for part, cut in zip(pair, drop, strict=True)
            ]
            break
    indexed = [isinstance(part, Table) and _has_bare_index(part) for part in pair]
    named = isinstance(pair[1], Table) and is_index(pair[1], 0)
    if indexed[0] and pair[0].find_all(options.columns):
        indexed[0] = False
    elif indexed[0] and not (indexed[1] or named):
        raise InputError(
            f"{pair[0].source}: column 1 counts the rows, and may not be a coordinate; "
            "name those that are, as in --columns column2 column3"
        )
    pair = [
        part.named(["index", *[""] * (part.width - 1)]) if cut else part
        for part, cut in zip(pair, indexed, strict=True)
    ]
    return pair[0], pair[1]


def _without_first_row(table: Table, notes: list[str]) -> Table:
    notes.append(f"{table.source}: line {table.lines[0]} is taken as column numbers")
    return table.take(np.s_[1:])


def _has_bare_index(table: Table) -> bool:
    """Whether column 1 runs 0, 1, 2... or 1, 2, 3... beside fractions, for long enough to be no accident."""
    first = table.floats[:, 0]
    if table.layout.names or len(first) < 3 or first[0] not in (0, 1) or (np.diff(first) != 1).any():
        return False
    return bool(np.any(np.nan_to_num(table.floats[:200, 1:]) % 1))


def _directions(opened: Any, options: TableOptions) -> Directions:
    if isinstance(opened, Table):
        return directions_in(opened, options)
    return opened if isinstance(opened, Directions) else Directions(opened)


def _from_table(
    directions: Directions, file: TableFile, table: Table, name: str, options: TableOptions
) -> Measurements:
    """The values, given the whole table or the first rows of a batch."""
    (n, r, _), names, long = directions.shape, directions.names, table.find("view") is not None
    if long and names is None and not isinstance(directions.views, Views):
        raise InputError(f"{table.source} has a view column, so the directions need one too")
    columns = ValueColumns.of(table, names or list(map(str, range(n * long))), r, options)
    if columns.event:
        if name != "values":
            raise InputError(f"{table.source} has an event column, and phase takes no batch")
        if names is None:  # Numbered from 1 by mistake, every view would be taken for the next.
            columns.check_views(table)
        return Measurements(
            directions,
            Events.survey(file.with_text([*columns.event, *columns.suspects]), columns),
            file,
            columns,
        )
    if not columns.values:
        raise InputError(f"{table.source} has no column of numbers")
    (values,), rows = columns.gather(table, np.zeros(1, np.intp))
    if isinstance(values, InputError):
        raise values
    numbers = values.recorded.numbers if isinstance(values, Observations) else values
    check_range(numbers.floats, table.source, allow_nan=True)
    if long and (empty := [view for view, i in columns.views.items() if np.isnan(numbers.floats[i]).all()]):
        options.notes.append(f"{table.source} has no values for view {listed(empty, 5)}")
    if name in _ONE_EACH:
        if isinstance(values, Observations) and values.noise is not None:
            directions = directions._replace(noise=values.noise.ravel())
        values = _one_each(numbers, n, table.source)
    return Measurements(directions, values, file, columns, rows)


def _one_each(numbers: Numbers, n: int, source: str) -> Numbers:
    rows, columns = numbers.floats.shape[:2]
    if numbers.floats.size != n or 1 not in (rows, columns):
        raise InputError(
            f"{source} must hold one number for each of the {n} directions, not {rows} rows of {columns}"
        )
    return numbers.map(np.ravel)


def _check_rows(found: Measurements, first: str, second: str, tables: list[Table]) -> None:
    """Say which files disagree, and what in them may be the cause."""
    values = found.values.values if isinstance(found.values, Observations) else found.values
    if shape_of(values)[:1] == found.directions.shape[:1]:
        return
    try:
        make_problem(make_design(found.directions.views, bounds=(0, 1)), found.values)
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
        hints += ["; call the column of views' names view" for table in tables[1:] if table.texts]
        raise InputError(f"{' and '.join(dict.fromkeys([first, second]))}: {error}{''.join(hints)}") from None
