"""Streams the events of a table that has an `event` column, or other columns that name its events.

The table is cut into segments of whole events. A segment is still text, so that the worker that solves it
can also be the one to parse it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.types import Ints, Objects
from unproject.io._cells import label
from unproject.io._layout import Layout
from unproject.io._long import number_labels
from unproject.io._table import Table, TableFile, parse
from unproject.io._values import ValueColumns

_REGROUPED_EVENTS = 2000
_GROWTH = 16
"""Bytes of memory for each byte of a long-form table that is held whole."""
_TOP = 2048
"""Characters that usually reach past the first event of a piece of text."""


class Event(NamedTuple):
    name: str
    values: Any
    """What `recover` takes, or an `InputError` that says what is wrong with them."""
    rows: Any
    """A `ROW` for each of its rows, if the reader keeps them."""


@dataclass(frozen=True)
class Segment:
    first: int
    """The number of its first event."""
    rows: tuple[int, str] | Table
    """Text with the number of its first line, or rows that are parsed already."""
    skip: int = 0
    """Events at its start that are not wanted."""


@dataclass(frozen=True)
class EventReader:
    """All that it takes to read a segment, on any machine."""

    source: str
    layout: Layout
    columns: ValueColumns
    exact: bool
    keep_rows: bool = False

    def read(self, segment: Segment) -> list[Event]:
        table = segment.rows if isinstance(segment.rows, Table) else self.parse(*segment.rows)
        starts, names = event_names(table, self.columns.event)
        values, rows = self.columns.gather(table, starts)
        ends = pairwise([*starts.tolist(), len(table)])
        own = [rows[start:end] for start, end in ends] if self.keep_rows else repeat(None)
        return list(map(Event, names, values, own))[segment.skip :]

    def parse(self, line: int, text: str) -> Table:
        return parse(text, line, self.source, self.layout, exact=self.exact)

    def names(self, line: int, text: str) -> list[str]:
        """The name of each run of rows in the text."""
        keys = self.columns.event
        # Matching a run at a time is several times faster than parsing, and this pass is not shared out.
        if self.layout.delimiter != " " and not any(mark in text for mark in '"#%`'):
            edge = re.escape(self.layout.delimiter)
            cell, end, used = f"[^{edge}\\n]*+", f"(?:{edge}.*+)?+\\n", range(max(keys) + 1)
            first = edge.join(f"(?P<c{i}>{cell})" if i in keys else cell for i in used)
            same = edge.join(f"(?P=c{i})" if i in keys else cell for i in used)
            found = re.findall(f"{first}{end}(?:{same}{end}|\\n)*+|.++\\n?", text.lstrip("\n"))
            cells = np.array(found, dtype=object).reshape(len(found), len(keys)).T
            if all(names := _runs([cells[sorted(keys).index(key)] for key in keys])[1]):
                return names
        table = self.parse(line, text)
        starts, names = event_names(table, keys)
        if "" in names:
            row = starts[names.index("")]
            column = next(key for key in keys if not table.texts[key][row].strip())
            raise table.error(table.lines[row], column, "the cell is empty; fill it on every row")
        return names

    def split_first_run(self, line: int, text: str) -> tuple[str, int, str]:
        """The first run of rows, and the rest with the number of its first line. There must be a rest."""
        top = text[: text.find("\n", _TOP) + 1]
        for part in (top, text) if '"' not in top else (text,):
            table = self.parse(line, part)
            if len(starts := event_names(table, self.columns.event)[0]) > 1:
                break
        cut = int(table.lines[starts[1]])
        rest = text.split("\n", cut - line)[-1]
        return text[: len(text) - len(rest)], cut, rest


@dataclass(frozen=True)
class Events:
    """A batch. Its rows stay in the file until they are asked for."""

    file: TableFile
    reader: EventReader
    count: int
    cuts: list[int | None] | None
    """For each piece of the file, the number of its second event, if it has one. None if the rows of some
    event stand apart: the table is then held whole, to bring them together."""

    @classmethod
    def survey(cls, file: TableFile, columns: ValueColumns) -> Events:
        """Go once through the events' names. Streaming a scattered event would solve it in halves."""
        reader = EventReader(file.source.name, file.layout, columns, file.small)
        hashes, cuts, runs, last = [], list[int | None](), 0, None
        for piece in file.pieces():
            names = reader.names(*piece)
            fresh = names[1:] if names[:1] == [last] else names
            hashes.append(np.fromiter(map(hash, fresh), np.int64, len(fresh)))
            runs += len(fresh)
            cuts.append(runs - len(names) + 1 if len(names) > 1 else None)
            last = names[-1] if names else last
        count = 1 + int(np.count_nonzero(np.diff(np.sort(np.concatenate(hashes)))))
        if count < runs and _GROWTH * file.source.size > memory_budget():
            raise InputError(f"{file.source.name} is too large to regroup; sort its rows by event")
        return cls(file, reader, count, cuts if count == runs else None)

    def segments(self, skip: int = 0) -> Iterator[Segment]:
        """The events after the first `skip`."""
        segments = self._regrouped() if self.cuts is None else self._cut(self.cuts)
        segment = next(segments)
        while segment.first < self.count:
            following = next(segments, Segment(self.count, (0, "")))
            if following.first > skip:
                yield replace(segment, skip=max(skip - segment.first, 0))
            segment = following

    def _cut(self, cuts: list[int | None]) -> Iterator[Segment]:
        first, start, held = 0, self.file.layout.first_line, list[str]()
        for (line, text), number in zip(self.file.pieces(), cuts, strict=False):
            if number is not None and number > 1:  # The first event is no segment by itself.
                top, cut, text = self.reader.split_first_run(line, text)
                yield Segment(first, (start, "".join([*held, top])))
                first, start, held = number, cut, []
            held.append(text)
        yield Segment(first, (start, "".join(held)))

    def _regrouped(self) -> Iterator[Segment]:
        table = self.file.read()
        starts, names = event_names(table, self.reader.columns.event)
        event = np.repeat(number_labels(np.array(names, dtype=object))[1], np.diff(starts, append=len(table)))
        order = np.argsort(event, kind="stable")
        firsts = range(0, self.count, _REGROUPED_EVENTS)
        for first, rows in zip(
            firsts, np.split(order, np.searchsorted(event[order], firsts[1:])), strict=True
        ):
            yield Segment(first, table.take(rows))


def event_names(table: Table, columns: Sequence[int]) -> tuple[Ints, list[str]]:
    """Where each run of rows of one event starts, and the events' names."""
    return _runs([table.texts[column] for column in columns])


def _runs(columns: Sequence[Objects]) -> tuple[Ints, list[str]]:
    """Several columns give names like 12|7. A name is "" if any part of it is missing."""
    starts = _changes(columns)
    parts = [list(map(label, cells[starts].tolist())) for cells in columns]
    names = np.array(parts[0] if len(parts) == 1 else list(map(_joined, *parts)), dtype=object)
    distinct = _changes([names])
    return starts[distinct], names[distinct].tolist()


def _joined(*parts: str) -> str:
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts) if all(parts) else ""


def _changes(columns: Sequence[Objects]) -> Ints:
    changed = np.any([cells[1:] != cells[:-1] for cells in columns], axis=0)
    return np.flatnonzero(np.append(True, changed)[: len(columns[0])])
