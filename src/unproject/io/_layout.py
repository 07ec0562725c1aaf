"""Works out, from a table's first lines, how it is written: separator, decimal mark, title and header.

One rule runs through it all: a line that may be data is never skipped. It is kept, so that a typing
error in it is reported.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIGITS
from unproject.io._cells import MISSING, decimal_mark, is_number, resembles_number, shown

KEYS = ("event", "view")
"""The columns that hold names, even where those look like numbers."""
INDEX_NAMES = ("", "#", "id", "idx", "index", "level_0", "measurement", "no", "no.", "row", "unnamed: 0")
_DELIMITERS = (",", ";", "\t", " ")
"""In order of preference. A space stands for any run of spaces and tabs."""
_SPACES = str.maketrans(dict.fromkeys("\t\v\f\x1c\x1d\x1e\x1f", " "))
"""What numpy.loadtxt takes for a space."""
_COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?]|#*\s*(?:[,;\t]|$)(?=.))|%\s|```)")
_UNIT = re.compile(r"[\[(].*[\])]|[kcmµun]?(?:m|s|g|hz)|px|ppm|deg|rad|a\.?u\.?|units?|[-%°Å]?", re.I)
_CELLS_SEEN = 24
"""Cells of each line that are classified; more tell nothing new."""

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    mark: str
    """The decimal mark, or "" when the first rows show none."""
    names: tuple[str, ...]
    """The header's cells; empty if there is none."""
    header_line: int
    first_line: int
    """Where the data starts, counting from 1."""
    text_columns: frozenset[int]


def split_rows(lines: Sequence[str], delimiter: str, first_line: int, source: str) -> Iterator[Row]:
    """The cells of each line that is neither blank nor a comment, without the blank cells at its end."""
    kept = ("" if _COMMENT.match(line) else line for line in lines)
    if delimiter == " ":
        kept = (line.translate(_SPACES).strip(" ") for line in kept)
    reader = csv.reader(
        (f"{line}\n" for line in kept), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = first_line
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
    head: Sequence[str], source: str, delimiter: str, keys: Sequence[str], *, one_column: bool
) -> Layout:
    """The layout of the table that starts with these lines. `one_column` says that one is expected."""
    delimiter = delimiter or _find_delimiter(head, source, one_column)
    rows = [row for row in _head_rows(head, delimiter) if not _names_separator(head[row[0] - 1])]
    start = _first_data_row(rows)
    above, data = rows[:start], rows[start:]
    if not data:
        list(split_rows(head, delimiter, 1, source))  # A bad quote is the more useful thing to report.
        raise InputError(f"{source} has no rows of numbers" if rows else f"{source} is empty")
    header_line, names = _find_header(above, data, delimiter) or _commented_header(head, data, delimiter)
    text = {column for column, name in enumerate(names) if name.lower() in keys} | _text_columns(data)
    cells = (cell for _, row in data for i, cell in enumerate(row[:_CELLS_SEEN]) if i not in text)
    mark = decimal_mark(cells, delimiter)
    return Layout(delimiter, mark, tuple(names), header_line, data[0][0], frozenset(text))


def _names_separator(line: str) -> bool:
    return re.fullmatch(r'"?sep=."?', line) is not None


def _head_rows(head: Sequence[str], delimiter: str) -> list[Row]:
    """As `split_rows`, but a line with a stray quote, such as a title, is split as if quotes were letters."""
    rows: list[Row] = []
    start = 0
    while start < len(head):
        try:
            for row in split_rows(head[start:], delimiter, start + 1, ""):
                rows.append(row)
            break
        except InputError:
            start = max(start, rows[-1][0] if rows else 0)
            cells = [cell.strip(' "') for cell in head[start].split(None if delimiter == " " else delimiter)]
            if any(cells) and not _COMMENT.match(head[start]):
                rows.append((start + 1, cells))
            start += 1
    return rows


def _find_delimiter(head: Sequence[str], source: str, one_column: bool) -> str:
    """The separator that leaves the most digits inside well-formed numbers."""
    lines = [line for line in head if line.strip() and not _COMMENT.match(line)][:60]
    sample = [re.sub("[0-9]{30,}", "1" * 30, line[: 2 * MAX_DIGITS + 2000])[:600] for line in lines]

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [cells for _, cells in _head_rows(sample, delimiter)]
        numbers = [[cell for cell in cells if is_number(cell)] for cells in rows]
        digits = sum(len(re.sub(r"\D+", "", "".join(found))) for found in numbers)
        split = [cells for cells, found in zip(rows, numbers, strict=True) if found and len(cells) > 1]
        # A title like "Run 5" above a single column is no evidence of a separator.
        titled = len(split) == 1 and len(rows) > 2 and "w" in _kinds(split[0])
        return 0 if titled and delimiter == " " else digits, len(split)

    present = [mark for mark in _DELIMITERS if mark == "," or any(mark in line for line in sample)]
    best = max(present, key=merit) if len(present) > 1 else ","
    return ";" if best == "," and _is_one_column(sample, source, one_column) else best


def _is_one_column(sample: Sequence[str], source: str, expected: bool) -> bool:
    """Whether lines like 1,5 are one number with a decimal comma rather than two whole numbers."""
    lines = [line.strip() for line in sample]
    numeric = [re.fullmatch(r"[-+]?[0-9]+(,[0-9]+([eE][-+]?[0-9]+)?)?", line) is not None for line in lines]
    start = numeric.index(True) if any(numeric) else len(lines)
    pairs = [line for line in lines[start:] if "," in line]
    if not pairs or sum(numeric) < 0.9 * (len(lines) - start) or (start and "," in lines[start - 1]):
        return False
    if any(re.match(r"-0,|.*,0[0-9]", line) for line in pairs) or (expected and len(lines) - start > 1):
        return True
    if start and "," not in "".join(lines[:start]):
        raise InputError(
            f"{source} is ambiguous: under the single name {shown(lines[start - 1])}, {shown(pairs[0])} may "
            "be one number or two; name each column, or use decimal points"
        )
    return False


def _kinds(cells: Sequence[str]) -> str:
    """A letter a cell: n for a number or a mark of a missing one, ? for a near miss, w for words."""

    def kind(cell: str) -> str:
        if is_number(cell) or cell.lower() in MISSING:
            return "n" if cell else " "
        return "?" if resembles_number(cell) else "w"

    return "".join(map(kind, cells[:_CELLS_SEEN]))


def _has_key(cells: Sequence[str]) -> bool:
    return any(cell.lower() in KEYS for cell in cells)


def numbers_columns(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2...: what pandas writes for columns that have no names."""
    return bool(cells) and all(cell == str(i) for i, cell in enumerate(cells))


def _may_be_data(cells: Sequence[str], below: Sequence[str]) -> bool:
    names = next((i for i, cell in enumerate(cells) if cell.lower() not in (*KEYS, *INDEX_NAMES)), 0)
    labelled = any(cells[:names]) or (below and not re.search(r"[.,][0-9]", below[0]))
    if names and labelled and numbers_columns(cells[names:]):
        return False
    kinds = _kinds(cells)
    if "w" in kinds:  # Beside words, NA is as likely to be sodium as a missing number.
        return any(is_number(cell) for cell in cells[:_CELLS_SEEN])
    isotopes = len(cells) > 1 and all(re.fullmatch(r"[0-9]*[^\W0-9]*", cell) for cell in cells)
    return "n" in kinds or not isotopes


def _first_data_row(rows: Sequence[Row]) -> int:
    """Skip titles and headers. A title may hold numbers only if a header comes after it."""
    start = None
    seen: set[str] = set()
    for i, (line, cells) in enumerate(rows):
        below = rows[i + 1][1] if i + 1 < len(rows) else []
        if _may_be_data(cells, below):
            start = i if start is None else start
            seen.add(kinds := _kinds(cells))
            if ("w" not in kinds and len(cells) > 1) or any(_has_key(above) for _, above in rows[:start]):
                break
        elif start is not None and below and len(cells) >= max(2, len(below) - 1):
            after_gap = line > rows[i - 1][0] + 1
            if _has_key(cells) or after_gap or _kinds(below) not in seen:
                start, seen = None, set()
    if start is None:
        return len(rows)
    return start - 1 if start > 1 and _is_mistyped(*rows[start - 2 : start + 1]) else start


def _is_mistyped(above: Row, row: Row, below: Row) -> bool:
    """Whether a row with no numbers, such as X,abc, is data between a header and rows like Y,1.5."""
    names, cells, kinds = above[1], row[1], _kinds(below[1])
    headed = _has_key(names) or (row[0] == above[0] + 1 and all(names) and len(set(names)) == len(cells))
    pairs = list(zip(cells, kinds, strict=False))
    labelled = "w" in kinds and all(cell for cell, kind in pairs if kind == "w")
    units = all(_UNIT.fullmatch(cell) for cell, kind in pairs if kind != "w")
    return headed and labelled and not units and not _has_key(cells)


def _find_header(above: Sequence[Row], data: Sequence[Row], delimiter: str) -> Row | None:
    """Of the lines above the data, the one that names the columns, rather than a title or the units."""
    width = max(len(cells) for _, cells in data)
    indexed = all(cells[0].isdigit() or not is_number(cells[0]) for _, cells in data)
    candidates = []
    for line, cells in above[-3:]:
        if _has_key(cells) or not any(map(is_number, cells)) or line == above[-1][0]:
            # R leaves out the name of its column of row names.
            short = len(cells) == width - 1 == min(len(row) for _, row in data) - 1
            names = ["", *cells] if short and indexed and _counts_or_words(data) else cells
            if len(names) >= width and (delimiter != " " or len(names) == width):
                candidates.append((line, names))
            elif len(cells) > 1 and line == above[-1][0] and (delimiter != " " or _has_key(cells)):
                candidates.append((line, cells))

    def merit(row: Row) -> tuple[bool, bool, bool, bool, int]:
        line, names = row
        distinct = len(set(names)) == len(names) and all(names[1:])
        return _has_key(names), len(names) >= width, not all(map(_UNIT.fullmatch, names)), distinct, line

    return max(candidates, key=merit, default=None)


def _counts_or_words(data: Sequence[Row]) -> bool:
    firsts = [cells[0] for _, cells in data]
    if all(cell.isascii() and cell.isdigit() and len(cell) < 10 for cell in firsts):
        return int(firsts[0]) <= 1 and all(int(b) == int(a) + 1 for a, b in pairwise(firsts))
    return not any(map(is_number, firsts))


def _commented_header(head: Sequence[str], data: Sequence[Row], delimiter: str) -> Row:
    """numpy.savetxt puts its header in a comment."""
    line = data[0][0] - 1
    if line and _COMMENT.match(head[line - 1]):
        for separator in (delimiter, " "):
            for _, cells in _head_rows([head[line - 1].lstrip("#% ")], separator):
                if len(cells) == len(data[0][1]) and set(_kinds(cells)) == {"w"}:
                    return line, cells
    return 0, []


def _text_columns(data: Sequence[Row]) -> set[int]:
    """The columns where text outnumbers numbers. Very wide tables are looked at near their edges."""
    balance: dict[int, int] = {}
    for _, cells in data:
        columns = range(len(cells))
        for i in {*columns[:_CELLS_SEEN], *columns[-4:]}:
            if cells[i].lower() not in MISSING:
                balance[i] = balance.get(i, 0) + (-1 if is_number(cells[i]) else 1)
    return {column for column, excess in balance.items() if excess > 0}
