"""Turns a worksheet into tab-separated text, so that one reader serves both."""

from __future__ import annotations

import csv
import io
import zipfile
from contextlib import closing
from typing import Any

from unproject._model.errors import InputError, import_extra
from unproject.io._cells import is_number, shown
from unproject.io._guards import check_expansion, reading

MAX_XML = 1 << 29
"""Bytes that a workbook may expand to: a million rows of ten numbers."""
MAX_CELLS = 20_000_000

Sheets = dict[str, list[list[str]]]


def read_sheet(path: str, preferred: str, *, by_name: bool) -> tuple[str, bytes]:
    """The name and the text of the sheet called `preferred`, or else of the only one that holds numbers."""
    with reading(path, "workbook"):
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, sum(member.file_size for member in archive.infolist()), MAX_XML)
        sheets = _load(path, preferred)
    if by_name and [name.strip().lower() for name in sheets] != [preferred]:
        raise InputError(f"{path} has no sheet named {preferred}; name one so, or give a second file")
    filled = [name for name, rows in sheets.items() if any(any(map(is_number, row)) for row in rows)]
    if len(filled) > 1:
        # Notes and cover sheets hold a number or two, and never rows of them.
        filled = [
            name for name in filled if sum(sum(map(is_number, row)) > 1 for row in sheets[name]) > 1
        ] or filled
    if len(filled) > 1:
        wanted = f"name one of them {preferred}" if preferred else "save the one you mean in its own file"
        raise InputError(f"{path} has numbers on the sheets {', '.join(map(shown, filled))}; {wanted}")
    if not filled:
        raise InputError(f"{path} has no rows of numbers")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheets[filled[0]])
    return f"{path}, sheet {shown(filled[0])}", text.getvalue().encode(errors="replace")


def _load(path: str, preferred: str) -> Sheets:
    sheets = _cells(path, preferred, computed=False)
    if not any(cell.startswith("=") for rows in sheets.values() for row in rows for cell in row):
        return sheets
    # A formula with no stored result keeps its text, and is reported rather than read as blank.
    for name, rows in _cells(path, preferred, computed=True).items():
        for row, results in zip(sheets[name], rows, strict=True):
            row[:] = [result or cell for cell, result in zip(row, results, strict=True)]
    return sheets


def _cells(path: str, preferred: str, *, computed: bool) -> Sheets:
    openpyxl = import_extra("openpyxl", "excel")
    sheets: Sheets = {}
    count = 0
    with (
        open(path, "rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=computed)) as book,
    ):
        named = [sheet for sheet in book.worksheets if sheet.title.strip().lower() == preferred]
        for sheet in named or [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]:
            sheet.reset_dimensions()  # The stated size is often wrong, and may be the whole grid.
            rows = sheets[sheet.title] = []
            for row in sheet.iter_rows():
                if (count := count + len(row) + 1) > MAX_CELLS:
                    raise InputError(f"{path} has more than the limit of {MAX_CELLS:,} cells")
                rows.append(list(map(_text, row)))
    return sheets


def _text(cell: Any) -> str:
    if cell.value is None:
        return " " if cell.data_type in ("s", "str") else ""  # A formula whose result is empty text.
    if cell.data_type == "f" and not isinstance(cell.value, str):
        return "=..."
    return " ".join(str(cell.value).splitlines())
