"""Which of a table's columns hold its numbers, and in what order."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import as_numbers
from unproject.io._arrays import read_npy
from unproject.io._cells import MISSING, complaint, is_number, resembles_number, shown
from unproject.io._guards import suffix
from unproject.io._layout import INDEX_NAMES, numbers_columns
from unproject.io._source import open_source
from unproject.io._table import Table, TableFile


def read_columns(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A table's columns by name: float64 with NaN for blank cells, or object arrays of str for text.

    Columns without a header are called column1, column2 and so on. An unnamed index is left out.
    """
    if suffix(path) == ".npy":
        floats = as_numbers(read_npy(os.fspath(path)), os.fspath(path), allow_nan=True).floats
        if floats.ndim != 2:
            raise InputError(f"{path} must hold a table, not an array of shape {floats.shape}")
        return {f"column{i + 1}": np.array(column) for i, column in enumerate(floats.T)}
    table = TableFile.open(open_source(path), keys=()).read(digits=False)
    names = list(table.layout.names)
    if len(table) > 1 and starts_with_column_numbers(table):
        names, table = [str(i) for i in range(table.floats.shape[1])], table.take(np.s_[1:])
    table.check(range(table.floats.shape[1]))
    columns = {}
    for i in range(table.floats.shape[1]):
        name = names[i] if i < len(names) else ""
        blank = i not in table.texts and np.isnan(table.floats[:, i]).all()
        if names and ((i == 0 and name.lower() in ("", "unnamed: 0")) or (blank and not name)):
            continue
        name = name or f"column{i + 1}"
        if name in columns:
            raise InputError(f"{path}, line {table.layout.header_line}: two columns are named {shown(name)}")
        if i in table.texts:
            columns[name] = np.array([cell.strip() for cell in table.texts[i]], dtype=object)
        else:
            columns[name] = table.floats[:, i].copy()
    return columns


def starts_with_column_numbers(table: Table) -> bool:
    """Whether the first row may be the header 0, 1, 2... of a pandas frame, above rows of fractions."""
    if table.layout.names or not numbers_columns([f"{value:g}" for value in table.floats[0]]):
        return False
    rest = table.floats[1:200]
    return bool(np.any(np.nan_to_num(rest) % 1))


def counts_rows(table: Table, column: int) -> bool:
    """Whether a column runs 0, 1, 2... or 1, 2, 3..., over enough rows for that to be no accident."""
    numbers = table.floats[:, column]
    return len(numbers) > 2 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def number_columns(table: Table, notes: list[str], reserved: Sequence[str] = ()) -> list[int]:
    """All columns but the `reserved` ones, an index, remarks, and unnamed empty ones."""
    width = len(table.layout.names) or table.floats.shape[1]
    columns, remarks = [], []
    for column in range(width):
        name = table.name(column).lower()
        if name in reserved or is_index(table, column):
            continue
        if column in table.texts:
            remarks.append(column)
        elif name or not _is_empty(table, column):
            columns.append(column)
    for column in remarks:
        _check_remarks(table, column, columns)
        notes.append(f"{table.source}: column {column + 1} holds text and is not used")
    if odd := _odd_names(table, columns):
        notes.append(f"{table.source}: column {shown(odd[0])} is read as data like the others")
    return columns or [column for column in range(width) if _is_empty(table, column)][:1]


def _odd_names(table: Table, columns: Sequence[int]) -> list[str]:
    """Names such as "angle" among w1, w2, w3, which may not be meant as coordinates or values."""
    names = [table.name(column) for column in columns] if table.layout.names else []
    stems = [re.sub("^[yz]$", "x", re.sub("[0-9]+", "0", name.lower())) for name in names]
    for usual, times in Counter(stems).most_common(1):
        if times > max(1, len(names) / 2):
            return [name for name, stem in zip(names, stems, strict=True) if stem != usual]
    return []


def is_index(table: Table, column: int) -> bool:
    name = table.name(column).lower()
    if not table.layout.names or name not in INDEX_NAMES or len(table.layout.names) == 1:
        return False
    if name:
        return column in table.texts or not np.any(np.nan_to_num(table.floats[:, column]) % 1)
    return column == 0 and all(table.layout.names[1:2])


def _is_empty(table: Table, column: int) -> bool:
    if column in table.texts or not np.isnan(table.floats[0, column]):
        return False
    return bool(np.isnan(table.floats[:, column]).all()) and all(column != at for _, at in table.faults)


def _check_remarks(table: Table, column: int, numeric: Sequence[int]) -> None:
    """Raise if a column of text may be a column of mistyped numbers."""
    cells = [(int(line), cell.strip()) for line, cell in zip(table.lines, table.texts[column], strict=True)]
    filled = [(line, cell) for line, cell in cells if cell.lower() not in MISSING]
    stem = table.name(column).lower().rstrip("0123456789")
    if table.name(column):
        suspect = any(stem == table.name(other).lower().rstrip("0123456789") for other in numeric)
    else:
        suspect = len(filled) < max(len(cells), 2)
    if suspect or not numeric or any(is_number(cell) or resembles_number(cell) for _, cell in filled):
        raise text_error(table, column)


def text_error(table: Table, column: int) -> InputError:
    """The error for a column that should hold numbers, and holds mostly text."""
    cells = ((int(line), cell.strip()) for line, cell in zip(table.lines, table.texts[column], strict=True))
    words = ((line, cell) for line, cell in cells if not is_number(cell) and cell.lower() not in MISSING)
    line, cell = next(words, (int(table.lines[0]), table.texts[column][0]))
    return table.error(line, column, complaint(cell, table.layout.mark))


def name_endings(table: Table, columns: Sequence[int]) -> list[str]:
    """The names without what they all start and end with: 1, 2, 3 for "w1 (mm)", "w2 (mm)", "w3 (mm)"."""
    names = [table.name(column).lower() for column in columns]
    start = _shared_start(names)
    end = _shared_start([name[start:][::-1] for name in names])
    return [name[start : len(name) - end] for name in names]


def _shared_start(names: Sequence[str]) -> int:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len("".join(letters[0] for letters in shared).rstrip("0123456789"))


def is_numbered(table: Table, columns: Sequence[int]) -> bool:
    return all(re.fullmatch("[0-9]{1,6}", ending) for ending in name_endings(table, columns))


def in_named_order(table: Table, columns: Sequence[int], notes: list[str]) -> list[int]:
    """Coordinates named x1, x2... or x, y, z or u, v go in that order, wherever they stand."""
    endings = name_endings(table, columns)
    if len(set(endings)) < len(endings):
        return list(columns)
    if is_numbered(table, columns):
        endings = [ending.zfill(6) for ending in endings]
    elif not (set(endings) <= set("xyz") or set(endings) <= set("uvw")):
        return list(columns)
    ordered = [column for _, column in sorted(zip(endings, columns, strict=True))]
    if ordered != list(columns):
        names = ", ".join(shown(table.name(column)) for column in ordered[:4]) + ", ..." * (len(ordered) > 4)
        notes.append(f"{table.source}: the columns are taken in the order {names}")
    return ordered
