"""Works out, from a table's first lines, how it is written: separator, decimal mark, title and header.

One rule runs through it all: a line that may be data is never skipped. It is kept, so that a typing
error in it is reported.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIGITS
from unproject.io._cells import MISSING, bare_name, decimal_mark, is_number, resembles_number, shown
from unproject.io._options import TableOptions
from unproject.io._source import Source

KEYS = ("event", "view")
"""The columns that hold names, even where those look like numbers."""
INDEX_NAMES = ("", "#", "id", "idx", "index", "level_0", "measurement", "no", "no.", "row", "unnamed: 0")
_DELIMITERS = (",", ";", "\t", " ")
"""In order of preference. A space stands for any run of spaces and tabs."""
_SPACES = str.maketrans(dict.fromkeys("\t\v\f\x1c\x1d\x1e\x1f", " "))
"""What numpy.loadtxt takes for a space."""
COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?]|#*\s*(?:[,;\t]|$)(?=.))|%\s|```)")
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
    stated: bool = False
    """Whether the user named the decimal mark."""


def split_rows(lines: Sequence[str], delimiter: str, first_line: int, source: str) -> Iterator[Row]:
    """The cells of each line that is neither blank nor a comment, without the blank cells at its end."""
    kept = ("" if COMMENT.match(line) else line for line in lines)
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
    head: Sequence[str], source: Source, options: TableOptions, keys: Sequence[str], *, one_column: bool
) -> Layout:
    """The layout of the table that starts with these lines. `one_column` says that one is expected."""
    delimiter = source.delimiter or _find_delimiter(head, source.name, options, one_column)
    rows = [row for row in _head_rows(head, delimiter) if not re.fullmatch('"?sep=."?', head[row[0] - 1])]
    known = {bare_name(name) for name in (*KEYS, *keys, *options.columns, *options.event)}
    header, data = _split_header(rows, known, delimiter)
    if not data:
        list(split_rows(head, delimiter, 1, source.name))  # A bad quote is the more useful thing to report.
        raise InputError(f"{source.name} has no rows of numbers" if rows else f"{source.name} is empty")
    header_line, names = header or _commented_header(head, data, delimiter)
    labels = {bare_name(name) for name in (*keys, *options.event)}
    text = {column for column, name in enumerate(names) if bare_name(name) in labels} | _text_columns(data)
    cells = [cell for _, row in data for i, cell in enumerate(row[:_CELLS_SEEN]) if i not in text]
    # A stated comma is for other tables if this has bare commas between cells, or a workbook's own numbers.
    bare = delimiter == "," and not any('"' in line for line in head)
    pointed = bare or (source.delimiter and any("." in cell for cell in cells))
    stated = "" if pointed and options.decimal == "," else options.decimal
    mark = stated or decimal_mark(cells, delimiter)
    return Layout(delimiter, mark, tuple(names), header_line, data[0][0], frozenset(text), bool(stated))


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
            if any(cells) and not COMMENT.match(head[start]):
                rows.append((start + 1, cells))
            start += 1
    return rows


def _find_delimiter(head: Sequence[str], source: str, options: TableOptions, one_column: bool) -> str:
    """The stated separator if this table has it, or else the one that leaves the most digits in numbers."""
    lines = [line.strip() for line in head if line.strip() and not COMMENT.match(line)][:60]
    sample = [re.sub("[0-9]{30,}", "1" * 30, line[: 2 * MAX_DIGITS + 2000])[:600] for line in lines]
    if options.delimiter and any(options.delimiter in line for line in sample[len(sample) // 2 :]):
        return options.delimiter

    def merit(delimiter: str) -> tuple[int, int]:
        # Words in the earlier half may be a title, which is no evidence of a separator.
        split = _head_rows(sample, delimiter)
        rows = [cells for line, cells in split if 2 * line >= len(sample) + 1 or not _words(cells)]
        digits = sum(len(re.sub(r"\D+", "", cell)) for cells in rows for cell in cells if is_number(cell))
        return digits, sum(len(cells) > 1 for cells in rows if any(map(is_number, cells)))

    present = [mark for mark in _DELIMITERS if mark == "," or any(mark in line for line in sample)]
    best = max(present, key=merit) if len(present) > 1 else ","
    expected = (one_column and len(sample) > 1) or options.decimal == "," or options.delimiter != ""
    if best == "," and options.decimal != "." and _is_one_column(sample, source, expected):
        return ";"
    return best


def _is_one_column(lines: Sequence[str], source: str, expected: bool) -> bool:
    """Whether lines like 1,5 are one number with a decimal comma rather than two whole numbers."""
    numeric = [re.fullmatch(r"[-+]?[0-9]+(,[0-9]+([eE][-+]?[0-9]+)?)?", line) is not None for line in lines]
    start = numeric.index(True) if any(numeric) else len(lines)
    pairs = [line for line in lines[start:] if "," in line]
    if not pairs or sum(numeric) < 0.9 * (len(lines) - start) or (start and "," in lines[start - 1]):
        return False
    if expected or any(re.match(r"-0,|.*,0[0-9]", line) for line in pairs):
        return True
    if start:
        raise InputError(
            f"{source} is ambiguous: under the single name {shown(lines[start - 1])}, {shown(pairs[0])} may "
            "be one number or two; add --decimal , for one, or --delimiter , for two"
        )
    return False


def numbers_columns(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2...: what pandas writes for columns that have no names."""
    return bool(cells) and all(cell == str(i) for i, cell in enumerate(cells))


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or resembles_number(cell)


def _words(cells: Sequence[str]) -> set[int]:
    """The columns where a row has text."""
    seen = enumerate(cells[:_CELLS_SEEN])
    return {i for i, cell in seen if not _is_numeric(cell) and cell.lower() not in MISSING}


def _split_header(rows: Sequence[Row], known: set[str], delimiter: str) -> tuple[Row | None, Sequence[Row]]:
    """The header, if there is one, and the rows of data. The later rows show what those look like."""
    numeric = [row for row in rows if any(map(_is_numeric, row[1][:_CELLS_SEEN]))]
    body = numeric[len(numeric) // 2 :]
    if not body:
        return None, []
    text, lengths = _text_columns(body), [len(cells) for _, cells in body]
    numbered = not any(re.search("[.,][0-9]", cells[0]) for _, cells in body)

    def is_wordy(cells: Sequence[str]) -> bool:
        named = next((i for i, cell in enumerate(cells) if bare_name(cell) not in (*known, *INDEX_NAMES)), 0)
        if named and (numbered or any(cells[:named])) and numbers_columns(cells[named:]):
            return True
        words = _words(cells)
        titled = words - text or (words and len(cells) == 1)
        return bool(titled) and not any(map(is_number, cells[:_CELLS_SEEN]))

    def is_keyed(cells: Sequence[str]) -> bool:
        fits = min(lengths) <= len(cells) and (delimiter != " " or len(cells) <= max(lengths))
        return fits and not known.isdisjoint(map(bare_name, cells[:_CELLS_SEEN])) and is_wordy(cells)

    # A line that names a known column is the header, whatever stands above it. A repeat of it is an error.
    if keyed := [cells for _, cells in rows[: rows.index(body[0])] if is_keyed(cells)]:
        i = [cells for _, cells in rows].index(keyed[-1])
        below = list(enumerate(rows[i + 1][1]))
        labelled = any(cell for column, cell in below if column in text)
        units = not labelled or all(_UNIT.fullmatch(cell) for column, cell in below if column not in text)
        data = rows[i + 1 + (units and is_wordy(rows[i + 1][1])) :]
        return _best_header([rows[i]], data, delimiter) or rows[i], data
    # Otherwise it is among the lines of text above the first row that looks like the later ones.
    width = max([min(2, *lengths), *(column + 1 for column in range(min(lengths)) if column not in text)])
    like = (i for i, row in enumerate(rows) if len(row[1]) >= width and _words(row[1]) <= text)
    typical = (i for i in like if rows[i] in numeric and not is_wordy(rows[i][1]))
    wordy = [i for i in range(next(typical, rows.index(body[0]))) if is_wordy(rows[i][1])]
    data = rows[wordy[-1] + 1 if wordy else 0 :]
    return _best_header([rows[i] for i in wordy[-3:]], data, delimiter), data


def _best_header(wordy: Sequence[Row], data: Sequence[Row], delimiter: str) -> Row | None:
    """Of the lines of text above the data, the one that names the columns, rather than a title or units."""
    lengths = {len(cells) for _, cells in data} or {0}
    firsts = [cells[0] for _, cells in data]
    counted = firsts in ([str(start + i) for i in range(len(firsts))] for start in (0, 1))
    candidates = []
    for line, cells in wordy:
        if lengths == {len(cells) + 1} and (
            (counted and len(data) + len(cells) > 3) or not any(map(is_number, firsts))
        ):
            cells = ["", *cells]  # R leaves out the name of its column of row names.
        fits = len(cells) == max(lengths) if delimiter == " " else len(cells) >= min(2, *lengths)
        if fits and (len(cells) >= max(lengths) or line == wordy[-1][0]):
            distinct = len(set(cells)) == len(cells) and all(cells[1:])
            merit = len(cells) >= max(lengths), not all(map(_UNIT.fullmatch, cells)), distinct, line
            candidates.append((merit, (line, cells)))
    return max(candidates)[1] if candidates else None


def _commented_header(head: Sequence[str], data: Sequence[Row], delimiter: str) -> Row:
    """numpy.savetxt puts its header in a comment."""
    line = data[0][0] - 1
    if line and COMMENT.match(head[line - 1]):
        for separator in (delimiter, " "):
            for _, cells in _head_rows([head[line - 1].lstrip("#% ")], separator):
                if len(cells) == len(data[0][1]) and not any(map(_is_numeric, cells)):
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
