"""Hands the user's own rows back, each with the point that it belongs to.

Results come event by event, and a file's rows may not. So a batch keeps a small record for each row on
disk, and the rows are copied in one pass at the end, in the order of the file.
"""

from __future__ import annotations

import csv
import io
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from unproject._model.errors import InputError
from unproject._result.result import Result
from unproject.io._layout import Layout, split_rows
from unproject.io._long import ADDED, match_rows
from unproject.io._source import count
from unproject.io._spelling import float_lines, inert
from unproject.io._table import TableFile
from unproject.io._values import ROW, ValueColumns

MATCH = np.dtype([("line", "<i8"), ("event", "<u4"), ("point", "<i4"), ("probability", "<f8")])
_AT_A_TIME = 1 << 16
_PLAIN = f"{string.ascii_letters}{string.digits} .:/_+-\n"


def check_matches(file: TableFile | None, columns: ValueColumns | None) -> None:
    if file is None or columns is None or columns.view is None or len(columns.values) != columns.r:
        raise InputError("--matches needs a table of values in long form: a view column, and one value a row")
    for name in set(ADDED) & set(file.layout.names):
        raise InputError(f"--matches adds a column {name}, and {file.source.name} has one already; rename it")


def match_records(first: int, rows: Sequence[Any], results: Sequence[Result]) -> Any:
    """A `MATCH` for each `ROW` of consecutive events, of which the first has this number."""
    every = np.frombuffer(b"".join([each.tobytes() for each in rows]), ROW)
    event = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    records = np.empty(len(every), MATCH)
    records["line"], records["event"] = every["line"], first + event
    records["point"], records["probability"] = match_rows(event, every["view"], every["position"], results)
    return records


def stored_records(file: BinaryIO) -> Iterator[Any]:
    """The records in a file, up to any that a crash left incomplete."""
    file.seek(0)
    while len(piece := file.read(_AT_A_TIME * MATCH.itemsize)) >= MATCH.itemsize:
        records = np.frombuffer(piece, MATCH, len(piece) // MATCH.itemsize)
        if not records["line"].all():  # A power cut leaves zeros, and lines count from 1.
            yield records[: np.argmin(records["line"] != 0)]
            return
        yield records


def write_matches(table: TableFile, records: Iterable[Any], file: BinaryIO, *, in_order: bool = True) -> None:
    """Copy the table's header and rows. Unless the records are `in_order` of their lines, all are loaded."""
    if not in_order:
        every = np.concatenate(list(records))
        records = [every[np.argsort(every["line"])]]
    layout, pending, source = table.layout, np.empty(0, MATCH), iter(records)
    delimiter = "," if layout.delimiter == " " or table.source.delimiter else layout.delimiter
    file.write(_joined([[*map(inert, layout.names), *ADDED]], delimiter).encode())
    for first, text in table.pieces():
        lines = text.removesuffix("\n").split("\n")
        end = first + len(lines)
        while (not len(pending) or pending["line"][-1] < end) and (more := next(source, None)) is not None:
            pending = np.concatenate([pending, more])
        own, pending = np.split(pending, [np.searchsorted(pending["line"], end)])
        endings = _endings(own, delimiter, layout.mark)
        if delimiter == layout.delimiter and len(own) == len(lines) and _is_plain(text, len(own), layout):
            rows = lines
        else:
            width, cells = (
                len(layout.names),
                dict(split_rows(lines, layout.delimiter, first, table.source.name)),
            )
            rows = [_row(cells.get(line, []), width, delimiter) for line in own["line"].tolist()]
        file.write("".join(chain.from_iterable(zip(rows, endings, strict=True))).encode())


def _is_plain(text: str, rows: int, layout: Layout) -> bool:
    """Whether lines can be copied as they are: each has every cell, and none needs quotes or could be run."""
    if text.encode().translate(None, (_PLAIN + layout.delimiter + layout.mark).encode()):
        return False
    number = f"(?![0-9.{layout.mark}]+(?:[eE][-+]?[0-9]+)?(?:[{re.escape(layout.delimiter)}\n]|$))"
    if any(re.search(f"{sign}{number}", text) for sign in ("-", r"\+")):
        return False
    return count(text, layout.delimiter) == rows * (len(layout.names) - 1)


def _row(cells: list[str], width: int, delimiter: str) -> str:
    # The surplus of a row that is too long stays in its last cell.
    cells = [*cells[: width - 1], delimiter.join(cells[width - 1 :])] if len(cells) > width else cells
    return _joined([[*map(inert, cells), *[""] * (width - len(cells))]], delimiter)[:-1]


def _joined(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _endings(records: Any, delimiter: str, mark: str) -> list[str]:
    """The two added cells of each row. A point's rows share theirs, so each is spelled once."""
    keys = records["event"].astype(np.int64) << 32 | records["point"] + 1
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    pairs = zip(
        records["point"][firsts].tolist(), float_lines(records["probability"][firsts, None]), strict=True
    )
    stray = f"{delimiter}{delimiter}\n"
    spelled = [f"{delimiter}{point}{delimiter}{chance}\n" if point >= 0 else stray for point, chance in pairs]
    if mark == "," and delimiter != ",":
        spelled = [ending.replace(".", ",") for ending in spelled]
    return list(map(spelled.__getitem__, which.tolist()))
