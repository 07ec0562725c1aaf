"""Works out, from a table's first lines, how it is written: separator, decimal mark, title and header.

The lines are read with each separator in turn, and the reading with the most sound rows of numbers wins.
Equally good readings that find other numbers make the table ambiguous. A line that may be data is never
skipped, so that a typing error in it is reported.
"""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from unproject._model.errors import InputError
from unproject.io._cells import BLANK, MISTYPED, NUMBER, WORD, bare_name, decimal_mark, kind_of
from unproject.io._options import TableOptions
from unproject.io._source import Source

KEYS = ("event", "view")
"""The columns that hold names, even where those look like numbers."""
INDEX_NAMES = ("", "#", "id", "idx", "index", "level_0", "measurement", "no", "no.", "row", "unnamed: 0")
_SPACES = str.maketrans(dict.fromkeys("\t\v\f\x1c\x1d\x1e\x1f", " "))
"""What numpy.loadtxt takes for a space. The separator " " stands for any run of them."""
_COMMENT = re.compile(r'\s*(?:#(?!N/A|[A-Z/0]+[!?]|#*\s*(?:[,;\t]|$)(?=.))|%\s|```|"?sep=."?$)')
_USUAL_NAME = re.compile(r"[a-z]_?[0-9]+|[u-z]|cos|sin|event|view|value|noise|offset")
_BRACKETED = re.compile(r"[\[(].*[\])]")
_UNIT = re.compile(
    rf"{_BRACKETED.pattern}|[kcmµun]?(?:m|s|g|hz)|px|ppm|deg|rad|a\.?u\.?|units?|[-%°Å]?", re.I
)


@dataclass(frozen=True)
class Layout:
    delimiter: str = ","
    mark: str = ""
    """The decimal mark, or "" when the first rows show none."""
    stated: bool = False
    """Whether the user named the decimal mark."""
    names: tuple[str, ...] = ()
    """The header's cells; empty if there is none."""
    header_line: int = 0
    first_line: int = 1
    """Where the data starts, counting from 1."""
    text_columns: frozenset[int] = frozenset()


class _Row(NamedTuple):
    line: int
    cells: list[str]
    kinds: str
    """The `kind_of` each cell."""


class _Reading(NamedTuple):
    delimiter: str
    header: _Row
    data: list[_Row]
    merit: tuple[float, ...]


_NO_HEADER = _Row(0, [], "")


def split_rows(
    lines: Sequence[str], delimiter: str, first_line: int, source: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is neither blank nor a comment, less any blank last ones."""
    kept = ("" if _COMMENT.match(line) else line for line in lines)
    if delimiter == " ":
        kept = (line.translate(_SPACES).strip(" ") for line in kept)
    ended, line = (f"{line}\n" for line in kept), first_line
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        long = "limit" in str(error)
        cause = "a cell is past the limit on digits, or its quote is" if long else "a quote is misplaced or"
        raise InputError(f"{source}, line {line}: {cause} not closed") from None


def find_layout(
    head: Sequence[str], source: Source, options: TableOptions, keys: Sequence[str], *, one_column: bool
) -> Layout:
    """The layout of the table that starts with these lines. `one_column` says that one is expected."""
    labels = {bare_name(name) for name in (*keys, *options.event)}
    known = {*labels, *map(bare_name, options.columns)} - {"event"}  # Export details name one too.
    reading = _read(head, options.delimiter, known) if options.delimiter and not source.delimiter else None
    if reading is None or _is_one_column(reading):
        marks = source.delimiter or ["\t", *(mark for mark in ";, " if mark in "".join(head))]
        readings = [found for mark in marks if (found := _read(head, mark, known))]
        if not readings:
            rows = list(split_rows(head, ",", 1, source.name))  # A bad quote is more useful to report.
            raise InputError(f"{source.name} has no rows of numbers" if rows else f"{source.name} is empty")
        reading = _choose(readings, one_column, options.decimal, source.name)
    delimiter, header, data, _ = reading
    header = header if header.cells else _header_apart(head, data[0], delimiter)
    text = {i for i, name in enumerate(header.cells) if bare_name(name) in labels} | _text_columns(data)
    cells = [cell for row in data for i, cell in enumerate(row.cells) if i not in text]
    # A stated comma is for other tables if this has bare commas between cells, or a workbook's own numbers.
    pointed = (delimiter == "," and '"' not in "".join(head)) or (source.delimiter and "." in "".join(cells))
    stated = "" if pointed and options.decimal == "," else options.decimal
    mark, names = stated or decimal_mark(cells, delimiter), tuple(header.cells)
    return Layout(delimiter, mark, bool(stated), names, header.line, data[0].line, frozenset(text))


def _choose(readings: Sequence[_Reading], one_column: bool, mark: str, source: str) -> _Reading:
    tied = [reading for reading in readings if reading.merit == max(each.merit for each in readings)]
    # 1,5 is two whole numbers unless something says otherwise. None is written as 05 or -0.
    for single in list(filter(_is_one_column, tied)):
        fractions = any(re.match("-0,|.*,0[0-9]", row.cells[0]) for row in single.data)
        if fractions or (one_column and len(single.data) > 1) or (mark == "," and single.header.cells):
            return single
        if not single.header.cells or "," in single.header.cells[0]:
            tied = [each for each in tied if each is not single] or tied
    best, *others = tied
    # A title such as "Side view data" can have a word for each column.
    usual = [name for name in map(bare_name, best.header.cells) if _USUAL_NAME.fullmatch(name)]
    if best.delimiter == " " and usual == ["view"] and bare_name(best.header.cells[0]) != "view":
        raise InputError(f"{source}, line {best.header.line}: start a title with #, or add --delimiter space")
    for other in others:
        for ours, theirs in zip(best.data[::-1], other.data[::-1], strict=False):
            if len(counts := {ours.kinds.count(NUMBER), theirs.kinds.count(NUMBER)}) > 1:
                raise InputError(
                    f"{source} is ambiguous: line {ours.line} may hold {min(counts)} or {max(counts)} "
                    "numbers; name the separator with --delimiter, or a decimal comma with --decimal"
                )
    return best


def _read(head: Sequence[str], delimiter: str, known: set[str]) -> _Reading | None:
    """The header and the data under one separator, if that leaves any."""
    try:
        rows = [_row(*row) for row in split_rows(head, delimiter, 1, "", strict=False)]
    except InputError:
        return None
    if not any(row.kinds.strip(WORD + BLANK) for row in rows):
        return None
    # Any title has spaces, so between those a word such as "view" is no sign of a header.
    known = set() if delimiter == " " else known
    header, data = _split_header(rows, delimiter, known)
    text, width = _text_columns(data), max(len(row.cells) for row in data)
    named = min(len(header.cells), width) > 1 and delimiter != " "
    numeric = [row for row in data if NUMBER in row.kinds]
    sound = named + sum(MISTYPED not in row.kinds and not _has_words(row, text) for row in numeric)
    merit = sound, len(numeric) / len(data), named, _familiarity(header, known)
    return _Reading(delimiter, header, data, merit)


def _split_header(rows: list[_Row], delimiter: str, known: set[str]) -> tuple[_Row, list[_Row]]:
    """The later rows show what data looks like, and the header is among the lines of text above them."""
    numeric = [row for row in rows if row.kinds.strip(WORD + BLANK)]
    body = numeric[len(numeric) // 2 :]
    text, widths = _text_columns(body), [len(row.cells) for row in body]

    def is_text(row: _Row) -> bool:
        return (_has_words(row, text) and NUMBER not in row.kinds) or _numbers_columns(row, body[-1])

    def is_data(row: _Row) -> bool:
        return len(row.cells) >= min(widths) and not _has_words(row, text) and not is_text(row)

    # "Rows,3" looks like a labelled row. It is passed over only for a familiar header, if no label recurs.
    alike = list(filter(is_data, numeric))
    labels = [row.cells[0] for row in alike]
    sure = [row for row in alike if WORD not in row.kinds or labels.count(row.cells[0]) > 1]
    first, first_sure = min([body[0], *alike]), min([body[0], *sure])
    above = [row for row in rows if row < first_sure and is_text(row)]
    above = [row for row in above if row < first or _familiarity(row, known)]
    headers = [_with_row_names(row, [each for each in alike if each > row], delimiter) for row in above]
    fitting = range(max(widths), max(widths) + 1) if delimiter == " " else range(min(2, *widths), sys.maxsize)
    if not (headers := [row for row in headers if len(row.cells) in fitting or _familiarity(row, known)]):
        return _NO_HEADER, [row for row in rows if not above or row > above[-1]]

    def merit(row: _Row) -> tuple[float, ...]:
        units = _is_units(row, set()) or len(set(row.cells)) < len(row.cells)
        return _familiarity(row, known), len(row.cells) >= max(widths), not units

    names = max(headers[::-1], key=merit).cells
    header = next(row for row in headers if row.cells == names)  # A repeat of it is an error.
    below, *rest = [row for row in rows if row.line > header.line]
    # Beside a label, text is a typing error unless it spells units.
    labelled = any(cell for i, cell in enumerate(below.cells) if i in text)
    units = is_text(below) and not _familiarity(below, known) and (not labelled or _is_units(below, text))
    return header, rest if units and rest else [below, *rest]


def _row(line: int, cells: list[str]) -> _Row:
    return _Row(line, cells, "".join(map(kind_of, cells)))


def _has_words(row: _Row, text: set[int]) -> bool:
    """Whether the row is one word, or has any outside the columns of text."""
    return row.kinds == WORD or any(kind == WORD and i not in text for i, kind in enumerate(row.kinds))


def _is_one_column(reading: _Reading) -> bool:
    return all(len(row.cells) == 1 for row in reading.data)


def _is_units(row: _Row, labels: set[int]) -> bool:
    return all(_UNIT.fullmatch(cell) for i, cell in enumerate(row.cells) if i not in labels)


def _familiarity(row: _Row, known: set[str]) -> float:
    """The share of the cells that are usual or `known` names; 0 unless most are, or one is known."""
    names = [bare_name(cell) for cell in row.cells if not _BRACKETED.fullmatch(cell)]
    share = sum(name in known or bool(_USUAL_NAME.fullmatch(name)) for name in names) / max(len(names), 1)
    return share if share > 0.5 or known.intersection(names) else 0.0


def _numbers_columns(row: _Row, data: _Row) -> bool:
    """Whether the row is the header that pandas gives an array: the name of an index, and 0, 1, 2..."""
    start = row.cells.index("0") if "0" in row.cells else 0
    named = start and all(bare_name(cell) in (*KEYS, *INDEX_NAMES) for cell in row.cells[:start])
    indexed = row.cells[0] or not re.search("[.,][0-9]", data.cells[0])  # Or else the first value is missing.
    return bool(named and indexed) and row.cells[start:] == list(map(str, range(len(row.cells) - start)))


def _with_row_names(row: _Row, data: Sequence[_Row], delimiter: str) -> _Row:
    """A name for each column. R leaves out that of its row names, and spaces part a name from its unit."""
    names = [cell for cell in row.cells if delimiter != " " or not _BRACKETED.fullmatch(cell)]
    counted = any(all(each.cells[0] == str(i) for i, each in enumerate(data, start)) for start in (0, 1))
    short = {len(each.cells) for each in data} == {len(names) + 1}
    unnamed = short and ((counted and len(data) + len(names) > 3) or 0 in _text_columns(data))
    return _row(row.line, [""] * unnamed + names)


def _header_apart(head: Sequence[str], first: _Row, delimiter: str) -> _Row:
    """A header in a comment, as numpy.savetxt writes it, or one that is separated unlike its rows."""
    for line in range(first.line - 1, 0, -1):
        adjoins = line == first.line - 1 and _COMMENT.match(head[line - 1])
        for separator in (delimiter, ",", None):
            cells = (cell.strip(' "') for cell in head[line - 1].lstrip("#% ").split(separator))
            row = _row(line, [cell for cell in cells if not _BRACKETED.fullmatch(cell)])
            if row.kinds == WORD * len(first.cells) and (adjoins or _familiarity(row, set())):
                return row
    return _NO_HEADER


def _text_columns(rows: Sequence[_Row]) -> set[int]:
    """The columns where text outnumbers numbers."""
    columns = enumerate(zip_longest(*(row.kinds for row in rows), fillvalue=BLANK))
    return {i for i, kinds in columns if 2 * kinds.count(NUMBER) < len(kinds) - kinds.count(BLANK)}
