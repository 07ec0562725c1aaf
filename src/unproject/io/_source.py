"""A table's lines, whether they come from a text file, a pipe or a worksheet."""

from __future__ import annotations

import io
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""What spreadsheets save. A header is too short to tell more code pages apart."""


@dataclass(frozen=True)
class Source:
    name: str
    """What messages call it."""
    content: bytes | None = None
    """None for a file on disk, whose path is `name`."""
    delimiter: str = ""
    """The separator, where the format fixes it."""
    encoding: str = "utf_8"

    @property
    def size(self) -> int:
        return os.path.getsize(self.name) if self.content is None else len(self.content)

    def open(self) -> BinaryIO:
        return open(self.name, "rb") if self.content is None else io.BytesIO(self.content)

    def chunks(self) -> Iterator[str]:
        """The text, in pieces that end where a row ends."""
        try:
            with io.TextIOWrapper(self.open(), encoding=self.encoding) as text:
                while chunk := text.read(BLOCK):
                    if "\0" in chunk:
                        raise UnicodeError
                    yield self._finish_row(chunk.removeprefix("\ufeff"), text)
        except UnicodeError:
            raise _not_text(self.name) from None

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


def open_source(
    path: str | os.PathLike[str], encoding: str = "", sheet: str = "", *, by_name: bool = False
) -> Source:
    """The table at `path`; "-" is standard input. `sheet` names the worksheet to prefer, or to insist on."""
    name = os.fspath(path)
    if name == "-":
        return _decodable(_piped("standard input", sys.stdin.buffer), encoding)
    check_readable(name)
    if suffix(name) in WORKBOOKS:
        return Source(*read_sheet(name, sheet, by_name=by_name), delimiter="\t")
    if os.path.isfile(name):
        return _decodable(Source(name), encoding)
    with open(name, "rb") as pipe:
        return _decodable(_piped(name, pipe), encoding)


def _decodable(source: Source, stated: str) -> Source:
    """The source with its encoding, which only lines that are not plain ASCII can show."""
    with source.open() as file:
        pieces = iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")
        sample = next((piece for piece in pieces if not piece.isascii() or b"\0" in piece), None)
    if sample is None or stated:
        return source if sample is None else replace(source, encoding=stated)
    from charset_normalizer import from_bytes

    # A table is no prose, so the library is given none of it to judge. UTF-16 needs an even length.
    sample += b" " * (len(sample) % 2)
    match = from_bytes(sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise _not_text(source.name)
    return replace(source, encoding=match.encoding)


def _not_text(name: str) -> InputError:
    return InputError(f"{name} cannot be read as text; if it is a table, name its encoding with --encoding")


def _piped(name: str, pipe: BinaryIO) -> Source:
    content = bytearray()
    while piece := pipe.read(BLOCK):
        content += piece
        if bytes(4) in piece:  # No text holds these, and a device may never end.
            break
        if len(content) > MAX_PIPED:
            raise InputError(f"{name} is a pipe of more than {MAX_PIPED:,} bytes; save it to a file first")
    return Source(name, bytes(content))
