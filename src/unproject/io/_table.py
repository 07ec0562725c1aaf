"""Reads a table's cells into arrays, keeping every digit and the line that each row came from.

Each block of lines goes to numpy.loadtxt first. A block that it cannot read exactly as this package
would (blank cells, unusual spellings, typing errors, very long numbers) is read cell by cell.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.limits import MAX_MAGNITUDE, memory_budget
from unproject._model.numbers import Numbers, to_float
from unproject._model.types import Bools, Floats, Ints, Objects
from unproject.io._cells import BLANK, NUMBER, bare_name, kind_of, label, listed, plain_number, shown
from unproject.io._layout import KEYS, Layout, find_layout, split_rows
from unproject.io._options import TableOptions
from unproject.io._source import Source, count, open_source

_HEAD_LINES = 200
_EXACT_ENTRIES = 200_000
"""Tables up to this size keep their cells as text. In larger ones only exact solvers could use short
decimals, and those take a few hundred rows at most."""


@dataclass(frozen=True, eq=False)
class Table:
    """Consecutive rows of a table, or all of them."""

    source: str
    layout: Layout
    lines: Ints
    floats: Floats
    """Shape (rows, columns), with NaN wherever there is no number."""
    given: Objects | None = None
    """The numbers as text, where float64 may lose some of them."""
    texts: dict[int, Objects] = field(default_factory=dict)
    """The cells of the text columns."""
    faults: dict[tuple[int, int], str] = field(default_factory=dict)
    """What is wrong with a cell, by line and column."""

    @classmethod
    def of(cls, floats: Floats, source: str) -> Table:
        if floats.ndim != 2:
            raise InputError(f"{source} must hold a table, not an array of shape {floats.shape}")
        return cls(source, Layout(), np.arange(len(floats)) + 1, floats)

    def named(self, names: Iterable[str]) -> Table:
        return replace(self, layout=replace(self.layout, names=tuple(names)))

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def width(self) -> int:
        return len(self.layout.names) or self.floats.shape[1]

    def name(self, column: int) -> str:
        return self.layout.names[column] if column < len(self.layout.names) else ""

    def title(self, column: int) -> str:
        """What options and messages call a column."""
        return self.name(column) or f"column{column + 1}"

    def find(self, name: str) -> int | None:
        """The column with this name: as written, or else in any case and with any unit."""
        titles = [self.title(column) for column in range(self.width)]
        found = [i for i, title in enumerate(titles) if title == name]
        found = found or [
            i for i, title in enumerate(titles) if name.lower() in (title.lower(), bare_name(title))
        ]
        if len(found) > 1:
            raise InputError(f"{self.source}, line {self.layout.header_line}: two columns are named {name}")
        return found[0] if found else None

    def find_all(self, names: Iterable[str]) -> list[int]:
        """The columns with these names, as far as the table has them."""
        return [column for name in names if (column := self.find(name)) is not None]

    def require(self, name: str, option: str) -> int:
        """The column that an option names."""
        if (column := self.find(name)) is None:
            known = listed([self.title(column) for column in range(self.width)])
            raise InputError(f"{option}: {self.source} has no column {shown(name)}; it has {known}")
        return column

    def error(self, line: int, column: int, problem: str) -> InputError:
        name = f" ({shown(self.name(column))})" if self.name(column) else ""
        untitled = line == self.layout.first_line and not self.layout.names and "not a number" in problem
        hint = "; if this line is a title, start it with #" if untitled else ""
        return InputError(f"{self.source}, line {line}, column {column + 1}{name}: {problem}{hint}")

    def errors(self, columns: Sequence[int]) -> Iterator[tuple[int, InputError]]:
        """Each fault in these columns or beyond the header, with its row."""
        wanted, named = set(columns), len(self.layout.names)
        rows = {line: row for row, line in enumerate(self.lines.tolist())} if self.faults else {}
        for (line, column), problem in self.faults.items():
            if column in wanted or 0 < named <= column:
                yield rows[line], self.error(line, column, problem)

    def check(self, columns: Sequence[int]) -> None:
        """Raise unless these columns hold only numbers and gaps."""
        self.refuse_text(columns)
        for _, error in self.errors(columns):
            raise error

    def refuse_text(self, columns: Iterable[int]) -> None:
        for column in sorted(set(columns) & set(self.texts)):
            cells = [cell.strip() for cell in self.texts[column]]
            row = next((i for i, cell in enumerate(cells) if kind_of(cell) not in (NUMBER, BLANK)), 0)
            try:
                read_cell(cells[row], self.layout)
            except InputError as error:
                raise self.error(self.lines[row], column, str(error)) from None
            raise self.error(self.lines[row], column, "the column holds names, and must hold numbers")

    def is_empty(self, column: int) -> bool:
        if column in self.texts or not np.isnan(self.floats[0, column]):
            return False
        return bool(np.isnan(self.floats[:, column]).all()) and all(column != at for _, at in self.faults)

    def labels(self, column: int) -> list[str]:
        """A column's cells as the names of something."""
        return [label(str(cell)) for cell in self.texts.get(column, self.floats[:, column]).tolist()]

    def numbers(self, columns: Sequence[int]) -> Numbers:
        whole = Numbers(self.floats, self.given)
        everything = list(columns) == list(range(self.floats.shape[1]))
        return whole if everything else whole.map(lambda array: array.take(columns, axis=1))

    def take(self, rows: Any) -> Table:
        lines = self.lines[rows]
        kept = set(lines.tolist()) if self.faults else ()
        return replace(
            self,
            lines=lines,
            floats=self.floats[rows],
            given=None if self.given is None else self.given[rows],
            texts={column: cells[rows] for column, cells in self.texts.items()},
            faults={place: problem for place, problem in self.faults.items() if place[0] in kept},
        )


@dataclass(frozen=True)
class TableFile:
    """A table whose layout is known, and whose rows can be read any number of times."""

    source: Source
    layout: Layout
    small: bool

    @classmethod
    def open(
        cls, source: Source, options: TableOptions, *, one_column: bool = False, keys: Sequence[str] = KEYS
    ) -> TableFile:
        """Find the layout. The columns named in `keys` are kept as text whatever they hold."""
        text = next(source.chunks(), "")
        lines = text.split("\n")
        filled = (i for i, line in enumerate(lines) if line.lstrip(" \t,;")[:1] not in ("", "#"))
        head = lines[: next(islice(filled, _HEAD_LINES, None), None)]
        layout = find_layout(head, source, options, keys, one_column=one_column)
        body = "\n".join(head[layout.first_line - 1 :])[:20_000]
        entries = len(body.replace(layout.delimiter, " ").split()) * source.size / len(body)
        return cls(source, layout, small=entries <= _EXACT_ENTRIES)

    def with_text(self, columns: Iterable[int]) -> TableFile:
        """The same table, with these columns too kept as text."""
        return replace(self, layout=replace(self.layout, text_columns=self.layout.text_columns | {*columns}))

    def pieces(self) -> Iterator[tuple[int, str]]:
        """The text below the header in pieces, each with the number of its first line."""
        line = 1
        for chunk in self.source.chunks():
            skipped = max(self.layout.first_line - line, 0)
            yield line + skipped, chunk.split("\n", skipped)[-1]
            line += count(chunk, "\n")

    def blocks(self, *, exact: bool = False) -> Iterator[Table]:
        for line, text in self.pieces():
            if len(block := parse(text, line, self.source.name, self.layout, exact=exact)):
                yield block

    def read(self, *, digits: bool = True) -> Table:
        """The whole table. Without `digits`, only the nearest floats are sure to be kept."""
        if self.source.size > memory_budget() / 2:
            raise InputError(f"{self.source.name} is too large for this machine's memory; save it as .npy")
        blocks = list(self.blocks(exact=digits and self.small))
        if digits and len({block.given is None for block in blocks}) > 1:
            blocks = list(self.blocks(exact=True))
        table = join(blocks)
        # Notes can start below the lines that the layout was read from.
        named = len(self.layout.names)
        late = {column for _, column in table.faults if column < named} - self.layout.text_columns
        if late := {column for column in late if np.isnan(table.floats[:, column]).all()}:
            return self.with_text(late).read(digits=digits)
        return table


def open_table(
    path: str | os.PathLike[str],
    options: TableOptions,
    *,
    sheet: str = "",
    by_name: bool = False,
    one_column: bool = False,
    keys: Sequence[str] = KEYS,
) -> TableFile:
    """The table in a text file or a workbook, with its layout found and its rows yet to be read."""
    source = open_source(path, options.encoding, sheet, by_name=by_name)
    return TableFile.open(source, options, one_column=one_column, keys=keys)


def join(blocks: Sequence[Table]) -> Table:
    """The rows of several blocks of one table."""
    if len(blocks) == 1:
        return blocks[0]
    first = blocks[0]
    shape = sum(map(len, blocks)), max(block.floats.shape[1] for block in blocks)
    check_size(shape, first.source)
    floats = np.full(shape, np.nan)
    given = np.full(shape, None) if any(block.given is not None for block in blocks) else None
    start = 0
    for block in blocks:
        place = np.s_[start : start + len(block), : block.floats.shape[1]]
        floats[place] = block.floats
        if given is not None:
            given[place] = block.floats if block.given is None else block.given
        start += len(block)
    texts = {column: np.concatenate([block.texts[column] for block in blocks]) for column in first.texts}
    faults = dict(chain.from_iterable(block.faults.items() for block in blocks))
    lines = np.concatenate([block.lines for block in blocks])
    return Table(first.source, first.layout, lines, floats, given, texts, faults)


def check_size(shape: tuple[int, int], source: str) -> None:
    # One long row among many short ones makes a small file stand for a huge array.
    if 32 * shape[0] * shape[1] > memory_budget():
        raise InputError(f"{source} has {shape[0]:,} rows of up to {shape[1]:,} cells, too many for memory")


def parse(text: str, first_line: int, source: str, layout: Layout, *, exact: bool = False) -> Table:
    """Read whole rows of text. Numbers longer than a float64 keep their digits even without `exact`."""
    long = _has_long_numbers(text, layout.mark)
    table = None if long else _parse_quickly(text, first_line, source, layout, exact)
    return _parse_cells(text, first_line, source, layout, exact or long) if table is None else table


def _has_long_numbers(text: str, mark: str) -> bool:
    """Whether a number may have more digits than the 19 that numpy.savetxt writes, or a vast exponent."""
    codes = np.frombuffer(text.encode() + b" " * 24, np.uint8)
    size, digit = len(codes) - 24, codes - np.uint8(ord("0")) < 10
    long = _starts_run(digit, 20)[:size] | _starts_run(digit | (codes == ord(mark or ".")), 21)[:size]
    if (long & digit[:size] & (codes[:size] != ord("0"))).any():
        return True
    if "e" not in text and "E" not in text:
        return False
    exponent = codes[:size] | np.uint8(32) == ord("e")
    return bool((exponent & _starts_run(digit, 4)[2 : size + 2]).any())


def _starts_run(flags: Bools, length: int) -> Bools:
    """Where so many flags in a row begin. Each step doubles the length covered."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        flags, covered = flags[:-step] & flags[step:], covered + step
    return flags


def _parse_quickly(text: str, first_line: int, source: str, layout: Layout, exact: bool) -> Table | None:
    spaced = layout.delimiter == " "
    if "#" in text or "%" in text or "`" in text or count(text, '"') % 2 or (spaced and not text.isascii()):
        return None
    edge = f"[^{re.escape(layout.delimiter)}\n]"
    if '"' in text and re.search(f'"(?<={edge}"){edge}', text):  # numpy.loadtxt would read "1"5 as 15.
        return None
    if layout.mark == ",":
        if "." in text or layout.delimiter == ",":
            return None
        text = text.replace(",", ".")
    rows = text.removesuffix("\n").split("\n")
    lines = np.arange(first_line, first_line + len(rows))
    if "" in rows:
        lines = lines[np.fromiter(map(bool, rows), bool, len(rows))]
    if not text.strip():
        return None
    options: dict[str, Any] = {
        "delimiter": None if spaced else layout.delimiter,
        "comments": None,
        "quotechar": '"',
    }
    try:
        floats, texts = _load(rows, layout, options)
    except ValueError:
        return None
    if len(floats) != len(lines) or (layout.names and floats.shape[1] != len(layout.names)):
        return None
    if (np.abs(floats) > MAX_MAGNITUDE).any() or (texts and floats.shape[1] == len(texts)):
        return None
    if layout.mark == ",":
        texts = {
            i: np.array([cell.replace(".", ",") for cell in cells], object) for i, cells in texts.items()
        }
    given = None
    if exact:
        given = np.loadtxt(rows, object, ndmin=2, **options)
        given[np.isnan(floats)] = None
    return Table(source, layout, lines, floats, given, texts)


def _load(rows: list[str], layout: Layout, options: dict[str, Any]) -> tuple[Floats, dict[int, Objects]]:
    if not layout.text_columns:
        return np.loadtxt(rows, ndmin=2, **options), {}
    width = np.loadtxt([next(row for row in rows if row.strip())], object, ndmin=2, **options).shape[1]
    if width <= max(layout.text_columns):
        raise ValueError
    fields = [(str(i), object if i in layout.text_columns else float) for i in range(width)]
    records = np.loadtxt(rows, fields, ndmin=1, **options)
    floats = np.full((len(records), width), np.nan)
    for i in set(range(width)) - layout.text_columns:
        floats[:, i] = records[str(i)]
    texts = {i: records[str(i)].copy() for i in layout.text_columns}
    return floats, texts


def _parse_cells(text: str, first_line: int, source: str, layout: Layout, exact: bool) -> Table:
    rows = list(split_rows(text.split("\n"), layout.delimiter, first_line, source))
    named = len(layout.names)
    width = max([named, max(layout.text_columns, default=0) + 1, *(len(cells) for _, cells in rows)])
    check_size((len(rows), width), source)
    floats = np.full((len(rows), width), np.nan)
    given = np.full(floats.shape, None) if exact else None
    faults: dict[tuple[int, int], str] = {}
    for i, (line, cells) in enumerate(rows):
        numbers: list[str | None] = [None] * len(cells)
        values = [np.nan] * len(cells)
        for column, cell in enumerate(cells):
            if cell and column not in layout.text_columns:
                try:
                    numbers[column], values[column] = read_cell(cell, layout)
                except InputError as error:
                    faults[line, column] = str(error)
        if 0 < named < len(cells):
            faults[line, named] = (
                f"the row has {len(cells)} cells, but the header on line {layout.header_line} has {named}"
            )
        floats[i, : len(cells)] = values
        if given is not None:
            given[i, : len(cells)] = numbers
    texts = {
        column: np.array([cells[column] if column < len(cells) else "" for _, cells in rows], dtype=object)
        for column in layout.text_columns
    }
    return Table(source, layout, np.array([line for line, _ in rows], np.intp), floats, given, texts, faults)


def read_cell(cell: str, layout: Layout) -> tuple[str | None, float]:
    """A cell's number as text and as a float. An error's text does not say where the cell is."""
    if (number := plain_number(cell, layout.mark, layout.stated)) is None:
        return None, np.nan
    try:
        value = to_float(number)
    except InputError as error:
        raise InputError(f"{shown(cell)} {error}") from None
    if abs(value) > MAX_MAGNITUDE:
        raise InputError(f"{shown(cell)} is above the limit of {MAX_MAGNITUDE:g}")
    return number, value
