"""A table of values: what each of its columns is, and the values of each run of its rows."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.observations import Observations, Recorded
from unproject._model.types import Bools, Ints
from unproject.io._cells import MISSING, label, listed, shown
from unproject.io._columns import (
    chosen_columns,
    in_named_order,
    note_unused,
    number_columns,
    plain_columns,
    series,
)
from unproject.io._long import VALUE_NAMES, arrange, number_labels
from unproject.io._options import TableOptions
from unproject.io._table import Table

ROW = np.dtype([("line", np.int64), ("view", np.int32), ("position", np.int32)])
"""Where a row of a long table stands in the file, and in its event's values."""
_EVENT_WORDS = re.compile(
    r"(?<![a-z])(?:batch|entry|ev|event|evt|file|frame|lumi|run|scan|shot|spill|subrun|sync|trial|trigger)"
    r"(?:s|id|idx|index|no|nr|num|number)?(?![a-z])"
)
"""Names of columns that usually tell events apart."""
_MOST = 0.8
"""The share of rows that must fall into groups like events. Measured widths and flags stay far below it."""


@dataclass(frozen=True, kw_only=True)
class ValueColumns:
    values: list[int]
    event: list[int]
    noise: int | None
    attributes: dict[str, int]
    view: int | None = None
    """None for a table with a row for each measurement."""
    views: dict[str, int]
    r: int
    suspects: Sequence[int] = ()
    """Unused columns that are named as if they told events apart."""

    @classmethod
    def of(cls, table: Table, views: Sequence[str], r: int, options: TableOptions) -> ValueColumns:
        view, noise = table.find("view"), table.find("noise")
        event = event_columns(table, options)
        attributes = {name: table.require(name, "--attributes") for name in options.attributes}
        measured = [*attributes.values(), *table.find_all(["noise"])]
        if view in [*event, *measured] and view is not None:
            raise InputError(f"{table.source}: the column view names the views, and can be nothing else")
        for column in set(measured) & set(event):
            raise InputError(f"{table.source}: column {shown(table.title(column))} names the events already")
        table.refuse_text(measured)
        reserved = [*table.find_all(["view"]), *event, *measured]
        noise = None if options.noise_stated else noise
        used = [column for column in reserved if column != table.find("noise") or column == noise]
        if view is None:
            if attributes:
                raise InputError(
                    f"--attributes needs a row for each value, and {table.source} has no view column"
                )
            if r > 1:
                raise InputError(f"{table.source} needs a view column, since a value has {r} coordinates")
            values = number_columns(table, options, reserved, "row of values")
        else:
            values = _long_columns(table, r, options, reserved)
            note_unused(table, options, [*values, *used])
        numbered = {name: i for i, name in enumerate(views)}
        found = cls(
            values=values, event=event, noise=noise, attributes=attributes, view=view, views=numbered, r=r
        )
        if options.event or view is None:
            return found
        others = sorted(set(range(table.width)).difference(values, reserved))
        found = replace(found, suspects=[i for i in others if names_events(table.name(i))])
        for column in others:
            if found._groups_like_events(table, column):
                raise found._merge_error(table, [column, *found.suspects])
        return found

    def _groups_like_events(self, table: Table, column: int) -> bool:
        """Whether a column cuts events into stretches of rows that each hold several points in most views."""
        assert self.view is not None
        view, n = number_labels(table.texts[self.view], self.views)[1] % len(self.views), len(self.views)
        event = _numbered([_codes(table, key) for key in self.event] or [0 * view])
        group = _numbered([event, _codes(table, column)])
        cut = np.bincount(event[np.unique(group, return_index=True)[1]])[event] > 1
        pairs = np.unique(group * n + view)
        seen_in = np.bincount(pairs // n)
        whole = (2 * seen_in > n) & (np.bincount(group) > seen_in)
        stretches = 1 + np.count_nonzero(np.diff((group * n + view)[np.argsort(view, kind="stable")]))
        return bool(cut.any() and stretches == len(pairs) and whole[group[cut]].mean() >= _MOST)

    def _merge_error(self, table: Table, columns: Sequence[int]) -> InputError:
        names = shlex.join(table.title(column) for column in sorted({*columns, *self.event}))
        alone = shlex.join(table.title(column) for column in self.event) or "none"
        return InputError(
            f"{table.source}: column {shown(table.title(columns[0]))} may tell events apart; add "
            f"--event {names} if it does, or --event {alone} if it does not"
        )

    def gather(self, table: Table, starts: Ints) -> tuple[list[Any], Any]:
        """For each run of rows, its values or what is wrong with them; and a `ROW` for each row."""
        run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(table)))
        if varying := [i for i in self.suspects if np.any((codes := _codes(table, i)) != codes[starts[run]])]:
            raise self._merge_error(table, varying)
        rows = np.zeros(len(table), ROW)
        rows["line"] = table.lines
        absent = np.isnan(table.floats[:, self.values])
        faults = list(self._faults(table, absent))
        if self.view is None:
            events = self._by_rows(table, starts)
        else:
            view = number_labels(table.texts[self.view], self.views)[1]
            faults += self._strangers(table, np.flatnonzero((view < 0) & ~absent.all(axis=1)))
            # Columns y1, y2... beside a view's name are several of its values.
            numbers = table.numbers(self.values).map(lambda array: array.reshape(-1, self.r))
            row = np.repeat(np.arange(len(table)), len(self.values) // self.r)
            events, position = arrange(
                run[row],
                np.where(absent.reshape(-1, self.r).any(axis=1), -1, view[row]),
                (len(starts), len(self.views)),
                numbers,
                None if self.noise is None else table.floats[row, self.noise],
                {name: table.floats[row, column] for name, column in self.attributes.items()},
                table.source,
            )
            rows["view"], rows["position"] = view, position[:: len(self.values) // self.r]
        for at, error in reversed(faults):
            events[run[at]] = error
        return events, rows

    def _by_rows(self, table: Table, starts: Ints) -> list[Any]:
        numbers = table.numbers(self.values)
        runs = [slice(*ends) for ends in pairwise([*starts.tolist(), len(table)])]
        if self.noise is None:
            return [numbers.map(itemgetter(run)) for run in runs]
        noise = np.where(np.isnan(numbers.floats), np.nan, table.floats[:, [self.noise]])
        return [
            Observations.of(Recorded(numbers=numbers.map(itemgetter(run)), noise=noise[run])) for run in runs
        ]

    def _faults(self, table: Table, absent: Bools) -> Iterator[tuple[int, InputError]]:
        noise = [] if self.noise is None else [self.noise]
        yield from table.errors([*self.values, *self.attributes.values(), *noise])
        held = ~absent.all(axis=1)
        for row in np.flatnonzero(held & absent.any(axis=1) & (self.r > 1)).tolist():
            column = self.values[np.argmax(absent[row])]
            yield row, table.error(table.lines[row], column, f"a value needs all {self.r} of its coordinates")
        for column in noise:
            for row in np.flatnonzero(held & ~(table.floats[:, column] > 0)).tolist():
                yield row, table.error(table.lines[row], column, "each value needs a positive noise")

    def _strangers(self, table: Table, rows: Ints) -> Iterator[tuple[int, InputError]]:
        assert self.view is not None
        for row in rows.tolist():
            name = shown(label(table.texts[self.view][row]))
            problem = f"the directions have no view {name}; they have {listed(list(self.views), 5)}"
            yield row, table.error(table.lines[row], self.view, problem)

    def check_views(self, table: Table) -> None:
        """Raise if these rows name a view that there is not."""
        if self.view is not None:
            unknown = number_labels(table.texts[self.view], self.views)[1] < 0
            named = np.array([cell.strip().lower() not in MISSING for cell in table.texts[self.view]])
            for _, error in self._strangers(table, np.flatnonzero(unknown & named)):
                raise error


def names_events(name: str) -> bool:
    return _EVENT_WORDS.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()) is not None


def event_columns(table: Table, options: TableOptions) -> list[int]:
    """The columns that together name an event; none if the table is one event."""
    if not options.event:
        return table.find_all(["event"])
    if options.event == ("none",) and table.find("none") is None:
        return []
    return list(dict.fromkeys(table.require(name, "--event") for name in options.event))


def _long_columns(table: Table, r: int, options: TableOptions, reserved: Sequence[int]) -> list[int]:
    if not (columns := chosen_columns(table, options, reserved)):
        for names in VALUE_NAMES.get(r, []):
            if len(named := [column for column in table.find_all(names) if column not in reserved]) == r:
                table.refuse_text(named)
                return named
        columns = plain_columns(table, reserved)
        columns = in_named_order(table, columns, options) if r > 1 else columns
    ranks = series(table, columns)
    several = r == 1 and len(ranks) == len(columns) > 1 and all(map(str.isdigit, ranks.values()))
    if len(columns) != r and not several:
        titles = listed(list(map(table.title, columns)))
        raise InputError(
            f"{table.source} has {len(columns)} columns of numbers ({titles}), "
            f"but a value has {r}; name the value's with --columns, and an event's with --event"
        )
    return columns


def _codes(table: Table, column: int) -> Ints:
    """Equal whole numbers for equal cells."""
    if column in table.texts:
        return number_labels(table.texts[column])[1]
    return np.unique(table.floats[:, column], return_inverse=True)[1]


def _numbered(codes: Sequence[Ints]) -> Ints:
    """A number from 0 for each distinct combination."""
    joint = np.zeros(len(codes[0]), np.intp)
    for code in codes:
        joint = np.unique(joint * (code.max() + 1) + code, return_inverse=True)[1]
    return joint
