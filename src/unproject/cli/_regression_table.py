"""From the columns of a file to the rows of a regression: features, groups, weights, and no totals."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unproject._mixture import Table, make_table
from unproject._mixture.categories import make_factor
from unproject._model.errors import InputError
from unproject._model.numbers import check_range
from unproject._model.types import Bools, Floats
from unproject.cli import _options
from unproject.io import read_columns
from unproject.io._cells import MISSING, is_number, label, listed, resembles_number, shown
from unproject.io._layout import INDEX_NAMES

_SUMMARY = re.compile(
    r"(?i)\b(?:(?:sub)?totale?s?|totaal|(?:zwischen)?summe|sum|suma|somme|gesamt|overall|all|mean|average|avg"
    r"|median|mittelwert|moyenne|sd|st\.?d(?:ev)?|min(?:imum)?|max(?:imum)?)\b"
)
"""How spreadsheets and people label a row that summarises others."""
_AS_ROUNDED = 0.002
"""A total of numbers that were rounded for display is off by up to this share."""
_SAMPLE = 100
"""Cells that show whether a column of text is one of mistyped numbers."""


@dataclass(frozen=True, eq=False)
class Regression:
    table: Table
    """A row for each of the file's. Those that summarise others have no weight."""
    summaries: Bools
    names: list[str]
    response: str


@dataclass(frozen=True, eq=False)
class _Columns:
    path: str
    cells: dict[str, Any]
    skipped: Bools
    """Rows whose cells are not looked at. They read as copies of the first other row."""

    def name(self, typed: str) -> str:
        """The column that a name means: itself, or else the only one that differs from it just in case."""
        alike = [column for column in self.cells if column.casefold() == typed.casefold()]
        if typed not in self.cells and len(alike) != 1:
            raise InputError(
                f"{self.path} has no column {shown(typed)}; it has {listed(list(self.cells), 12)}"
            )
        return typed if typed in self.cells else alike[0]

    def holds_labels(self, name: str) -> bool:
        """A column of mistyped numbers does not, so that it is reported and not dropped or made levels."""
        if self.cells[name].dtype != object:
            return False
        numeric = [is_number(cell) or resembles_number(cell) for cell in self.cells[name][:_SAMPLE] if cell]
        return 2 * sum(numeric) <= len(numeric)

    def numbers(self, name: str) -> Floats:
        cells = self.cells[name]
        if cells.dtype == object:
            word = next((cell for cell in cells if cell and not is_number(cell)), cells[0])
            raise InputError(
                f"{self.path}: column {shown(name)} holds text, such as {shown(word)}, and must hold numbers"
            )
        numbers: Floats = self._filled(name, cells, np.isnan(cells))
        check_range(numbers, f"{self.path}: column {shown(name)}")
        return numbers

    def labels(self, name: str) -> Any:
        cells = np.array([label(str(cell)) for cell in self.cells[name]], dtype=object)
        return self._filled(name, cells, np.array([cell.lower() in MISSING for cell in cells]))

    def _filled(self, name: str, cells: Any, blank: Bools) -> Any:
        if len(rows := np.flatnonzero(blank & ~self.skipped)):
            raise InputError(
                f"{self.path}: column {shown(name)} is missing in {len(rows):,} of {len(cells):,} rows, "
                f"first in data row {rows[0] + 1}; fill or remove those rows"
            )
        return cells[np.where(self.skipped, self.skipped.argmin(), np.arange(len(cells)))]


def read_regression(options: Namespace) -> Regression:
    tables = replace(_options.table_options(options), columns=())
    cells = read_columns(options.table, tables, keys=[options.group] if options.group else [])
    columns = _Columns(options.table, cells, np.zeros(len(next(iter(cells.values()), ())), dtype=bool))
    roles = {
        role: columns.name(typed)
        for role in ("response", "group", "weight")
        if (typed := getattr(options, role)) is not None
    }
    features = _features(columns, options.features or options.columns, roles, tables.notes)
    columns = replace(columns, skipped=_summary_rows(columns, roles["response"], features))
    if len(rows := np.flatnonzero(columns.skipped) + 1):
        subject = (
            f"row {rows[0]} summarises" if len(rows) == 1 else f"rows {', '.join(map(str, rows))} summarise"
        )
        tables.notes.append(f"data {subject} other rows, as a total does, so the fit leaves that out")
    _options.finish_reading(tables)

    names, blocks, baseline = [], [], options.intercept
    for name in features:
        if columns.holds_labels(name):
            factor, baseline = make_factor(name, labels := columns.labels(name), baseline), True
            names += factor.names
            blocks.append(factor.indicators(labels))
        else:
            names.append(name)
            blocks.append(columns.numbers(name))
    if not names:
        raise InputError(f"{options.table}: column {listed(features)} has the same label in every row")
    weights = columns.numbers(roles["weight"]) if "weight" in roles else 1.0
    groups = columns.labels(roles["group"]) if "group" in roles else None
    table = make_table(
        np.column_stack(blocks), columns.numbers(roles["response"]), weights * ~columns.skipped, groups
    )
    return Regression(table, columns.skipped, names, roles["response"])


def _features(
    columns: _Columns, typed: list[str] | None, roles: dict[str, str], notes: list[str]
) -> list[str]:
    others = [name for name in columns.cells if name not in roles.values()]
    if typed is None:
        reasons = {name: reason for name in others if (reason := _why_unused(columns, name))}
        notes += [f"column {shown(name)} {reason} and is not used" for name, reason in reasons.items()]
        names = [name for name in others if name not in reasons]
    else:
        words = [part for word in typed for part in ([word] if word in columns.cells else word.split(","))]
        names = list(dict.fromkeys(columns.name(word.strip()) for word in words if word.strip()))
        if unused := [name for name in others if name not in names]:
            notes.append(f"not used: column{'s' * (len(unused) > 1)} {listed(unused, len(unused))}")
    if roles["response"] in names:
        raise InputError(f"{shown(roles['response'])} cannot be both the response and a feature")
    if not names:
        raise InputError(f"{columns.path} has no column of numbers to use as a feature")
    return names


def _why_unused(columns: _Columns, name: str) -> str | None:
    cells = columns.cells[name]
    if cells.dtype == object:
        return "holds text" if columns.holds_labels(name) else None
    cells = cells[~np.isnan(cells)]
    counts_rows = name.lower() in INDEX_NAMES and not (cells % 1).any() and len(set(cells)) == len(cells)
    return "is an index" if counts_rows else None


def _summary_rows(columns: _Columns, response: str, features: Iterable[str]) -> Bools:
    """Totals, subtotals, means and the like, by their label and their arithmetic or their place."""
    found, labelled = np.zeros((2, len(columns.skipped)), dtype=bool)
    if columns.cells[response].dtype == object or len(found) < 3:
        return found
    for cells in (cells for cells in columns.cells.values() if cells.dtype == object):
        words = {cell for cell in set(cells) if _SUMMARY.search(cell)}
        marked = np.array([cell in words for cell in cells])
        labelled |= marked & ~marked.all()
        # Labels that close the table, each found nowhere else, are no levels of the data.
        for row in range(len(cells) - 1, len(cells) // 2, -1):
            if not marked[row] or np.count_nonzero(cells == cells[row]) > 1:
                break
            found[row] = True
    used = [columns.cells[name] for name in (response, *features) if columns.cells[name].dtype != object]
    numbers, previous = np.column_stack(used), -1
    whole = np.nansum(numbers[~labelled], axis=0)
    for row in np.flatnonzero(labelled).tolist():
        above = numbers[previous + 1 : row]
        parts = [whole, above.sum(axis=0), above.mean(axis=0)] if len(above) > 1 else [whole]
        found[row], previous = found[row] or any(_equals(numbers[row], part) for part in parts), row
    for row in (0, -1):
        if not labelled[row] and len(used) > 1 and not np.isnan(numbers[row]).any():
            found[row] = _equals(numbers[row], whole - numbers[row])
    return found


def _equals(row: Floats, summary: Floats) -> bool:
    """In the response, which comes first, and in every other cell that is filled."""
    close = np.abs(row - summary) < _AS_ROUNDED * np.abs(summary)
    return bool(close[0] and (close | np.isnan(row)).all())
