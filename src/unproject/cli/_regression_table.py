"""From the columns of a file to the rows of a regression: features, groups, weights, and no totals."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unproject import io
from unproject._mixture import Table, make_table
from unproject._mixture.categories import make_factor
from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Objects
from unproject.cli import _options
from unproject.io._cells import BLANK, MISSING, WORD, kind_of, listed, shown
from unproject.io._columns import filled, is_index, note_unused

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


def read_regression(options: Namespace) -> Regression:
    typed = options.features or options.columns or []
    # Names that the options give show which line is the header.
    tables = replace(_options.table_options(options), columns=(options.response, *typed))
    file = io.read_table(options.table, tables, keys=[options.group] if options.group else [])
    roles = {
        role: file.require(name, f"--{role}")
        for role in ("response", "group", "weight")
        if (name := getattr(options, role)) is not None
    }
    features = _features(file, typed, roles)
    if roles.get("group") in (roles["response"], *features):
        raise InputError(f"--group {options.group} cannot also be the response or a feature")
    note_unused(file, tables, [*features, *roles.values()])
    summaries = _summary_rows(file, [roles["response"], *features])
    if lines := ", ".join(map(str, file.lines[summaries])):
        tables.notes.append(f"{file.source}: left out of the fit, as a total of other rows: line {lines}")
    _options.finish_reading(replace(tables, columns=()))

    # A summary reads as a copy of the first other row, and has no weight.
    file = file.take(np.where(summaries, summaries.argmin(), np.arange(len(file))))
    names, blocks, baseline = [], [], options.intercept
    for column in features:
        if _holds_labels(file, column):
            factor, baseline = (
                make_factor(file.title(column), labels := _labels(file, column), baseline),
                True,
            )
            names += factor.names
            blocks.append(factor.indicators(labels))
        else:
            names.append(file.title(column))
            blocks.append(_numbers(file, column))
    if not names:
        titles = listed(list(map(file.title, features)))
        raise InputError(f"{options.table}: column {titles} has the same label in every row")
    weights = _numbers(file, roles["weight"]) if "weight" in roles else 1.0
    groups = _labels(file, roles["group"]) if "group" in roles else None
    table = make_table(
        np.column_stack(blocks), _numbers(file, roles["response"]), weights * ~summaries, groups
    )
    return Regression(table, summaries, names, file.title(roles["response"]))


def _numbers(file: io.Table, column: int) -> Floats:
    return filled(file, [column]).floats[:, 0]


def _labels(file: io.Table, column: int) -> Objects:
    labels = file.labels(column)
    for line, label in zip(file.lines, labels, strict=True):
        if label.lower() in MISSING:
            raise file.error(line, column, "a label is missing")
    return np.array(labels, dtype=object)


def _holds_labels(file: io.Table, column: int) -> bool:
    """A column of mistyped numbers does not, so that it is reported and not dropped or made levels."""
    kinds = [kind_of(cell.strip()) for cell in file.texts.get(column, ())[:_SAMPLE]]
    return column in file.texts and 2 * kinds.count(WORD) >= len(kinds) - kinds.count(BLANK)


def _features(file: io.Table, typed: Sequence[str], roles: dict[str, int]) -> list[int]:
    """Those that were typed, or else every other column of numbers that is no index."""
    words = [
        part.strip() for word in typed for part in ([word] if word in file.layout.names else word.split(","))
    ]
    features = list(dict.fromkeys(file.require(word, "--features") for word in words if word))
    if roles["response"] in features:
        raise InputError(f"{shown(file.title(roles['response']))} cannot be both the response and a feature")
    for column in range(file.width) if not features else ():
        numbers = file.floats[~np.isnan(file.floats[:, column]), column]
        counts_rows = is_index(file, column) and (not file.name(column) or len({*numbers}) == len(numbers))
        blank = not file.name(column) and file.is_empty(column)
        if not (column in roles.values() or counts_rows or blank or _holds_labels(file, column)):
            features.append(file.require(file.title(column), "--features"))
    if not features:
        raise InputError(f"{file.source} has no column of numbers to use as a feature")
    return features


def _summary_rows(file: io.Table, columns: Sequence[int]) -> Bools:
    """Totals, subtotals, means and the like, by their label and their arithmetic or their place."""
    found, labelled = np.zeros((2, len(file)), dtype=bool)
    if columns[0] in file.texts or len(found) < 3:
        return found
    for cells in file.texts.values():
        words = {cell for cell in set(cells) if _SUMMARY.search(cell)}
        marked = np.array([cell in words for cell in cells])
        labelled |= marked & ~marked.all()
        # Labels that close the table, each found nowhere else, are no levels of the data.
        for row in range(len(cells) - 1, len(cells) // 2, -1):
            if not marked[row] or np.count_nonzero(cells == cells[row]) > 1:
                break
            found[row] = True
    numbers, previous = file.floats[:, [column for column in columns if column not in file.texts]], -1
    whole = np.nansum(numbers[~labelled], axis=0)
    for row in np.flatnonzero(labelled).tolist():
        above = numbers[previous + 1 : row]
        parts = [whole, above.sum(axis=0), above.mean(axis=0)] if len(above) > 1 else [whole]
        found[row], previous = found[row] or any(_equals(numbers[row], part) for part in parts), row
    for row in (0, -1):
        if not labelled[row] and numbers.shape[1] > 1 and not np.isnan(numbers[row]).any():
            found[row] = _equals(numbers[row], whole - numbers[row])
    return found


def _equals(row: Floats, summary: Floats) -> bool:
    """In the response, which comes first, and in every other cell that is filled."""
    close = np.abs(row - summary) < _AS_ROUNDED * np.abs(summary)
    return bool(close[0] and (close | np.isnan(row)).all())
