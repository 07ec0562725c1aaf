"""A table's lines, whether they come from a text file, a pipe or a worksheet."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from unproject._model.errors import InputError
from unproject._model.limits import MAX_POINTS
from unproject.io._guards import check_readable, suffix
from unproject.io._workbook import read_sheet

WORKBOOKS = (".xlsx", ".xlsm")
BLOCK = 1 << 19
"""Characters parsed at a time: enough to hide the cost of a call, and little beside the arrays."""
MAX_PIPED = 1 << 30
"""Bytes taken from a pipe, which must be held in memory because it cannot be read twice."""
MAX_LINE = 1 << 28


@dataclass(frozen=True)
class Source:
    name: str
    """What messages call it."""
    content: bytes | None = None
    """None for a file on disk, whose path is `name`."""
    delimiter: str = ""
    """The separator, where the format fixes it."""

    @property
    def size(self) -> int:
        return os.path.getsize(self.name) if self.content is None else len(self.content)

    def open(self) -> BinaryIO:
        return open(self.name, "rb") if self.content is None else io.BytesIO(self.content)

    def chunks(self) -> Iterator[str]:
        """The text, in pieces that end where a row ends."""
        try:
            with io.TextIOWrapper(self.open(), encoding="utf-8-sig") as text:
                while chunk := text.read(BLOCK):
                    if "\0" in chunk:
                        raise UnicodeError
                    yield self._finish_row(chunk, text)
        except UnicodeError:
            raise InputError(
                f"{self.name} is not UTF-8 text; save it as CSV in UTF-8, or as .xlsx, .npy, .npz or .mat"
            ) from None

    def _finish_row(self, chunk: str, text: io.TextIOBase) -> str:
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(f"{self.name} has a line longer than the limit of {MAX_LINE:,} characters")
        if len(rest) > MAX_POINTS and max(count(rest, mark) for mark in ",;\t") > MAX_POINTS:
            raise InputError(f"{self.name} has a row of more than the limit of {MAX_POINTS:,} cells")
        pieces = [chunk, rest]
        quotes = count(chunk, '"') + count(rest, '"')
        # A quoted cell may hold line breaks. The bound stops a stray quote from drawing in the whole file.
        while quotes % 2 and len(pieces) < 1000 and (rest := text.readline(BLOCK)):
            pieces.append(rest)
            quotes += rest.count('"')
        return "".join(pieces)


def count(text: str, letter: str) -> int:
    """`str.count` for an ASCII letter, several times faster on long text."""
    return (
        int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(letter))) if letter in text else 0
    )


def open_source(path: str | os.PathLike[str], sheet: str = "", *, by_name: bool = False) -> Source:
    """The table at `path`; "-" is standard input. `sheet` names the worksheet to prefer, or to insist on."""
    name = os.fspath(path)
    if name == "-":
        return _piped("standard input", sys.stdin.buffer)
    check_readable(name)
    if suffix(name) in WORKBOOKS:
        return Source(*read_sheet(name, sheet, by_name=by_name), delimiter="\t")
    if os.path.isfile(name):
        return Source(name)
    with open(name, "rb") as pipe:
        return _piped(name, pipe)


def _piped(name: str, pipe: BinaryIO) -> Source:
    content = bytearray()
    while piece := pipe.read(BLOCK):
        content += piece
        if b"\0" in piece:
            break
        if len(content) > MAX_PIPED:
            raise InputError(f"{name} is a pipe of more than {MAX_PIPED:,} bytes; save it to a file first")
    return Source(name, bytes(content))
