"""Streams the events of a table that has an `event` column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter

import numpy as np

from unproject._errors import InputError
from unproject._limits import memory_budget
from unproject._numbers import Numbers
from unproject._types import Ints, Objects
from unproject.io._cells import label
from unproject.io._long import LongForm, number_labels
from unproject.io._table import Table, TableFile, join

_REGROUPED_ROWS = 1 << 16
_GROWTH = 16
"""Bytes of memory for each byte of a long-form table that is held whole."""


@dataclass(frozen=True)
class Events:
    """A batch. Its rows stay in the file until they are asked for."""

    file: TableFile
    column: int
    form: LongForm | list[int]
    """The long form, or else the columns of values, with a row for each measurement."""
    count: int = 0
    scattered: bool = False
    """Whether the rows of some event stand apart. The table is then held whole, to bring them together."""

    def surveyed(self) -> Events:
        """Go once through the events' names. Streaming a scattered event would solve it in halves."""
        hashes, last = [], None
        for cells in self.file.cells(self.column):
            names = _runs(cells)[1]
            fresh = names[1:] if names[:1] == [last] else names
            hashes.append(np.fromiter(map(hash, fresh), np.int64, len(fresh)))
            last = names[-1] if names else last
        runs = np.sort(np.concatenate(hashes))
        count = 1 + int(np.count_nonzero(np.diff(runs)))
        if count < len(runs) and _GROWTH * self.file.source.size > memory_budget():
            raise InputError(f"{self.file.source.name} is too large to regroup; sort its rows by event")
        return replace(self, count=count, scattered=count < len(runs))

    def read(self, skip: int = 0) -> Iterator[tuple[str, Numbers | InputError]]:
        """Each event's name with its values, or with what is wrong with them, after the first `skip`."""
        for table, starts, names in self._whole_events():
            if skip < len(names):
                yield from list(zip(names, self._gather(table, starts), strict=True))[skip:]
            skip = max(skip - len(names), 0)

    def _whole_events(self) -> Iterator[tuple[Table, Ints, list[str]]]:
        held: list[Table] = []
        for block in self._blocks():
            starts, names = _runs(block.texts[self.column])
            if len(names) > 1:
                table = join([*held, block.take(np.s_[: starts[-1]])])
                yield table, *_runs(table.texts[self.column])
                held = []
            held.append(block.take(np.s_[starts[-1] :]))
        table = join(held)
        yield table, *_runs(table.texts[self.column])

    def _blocks(self) -> Iterator[Table]:
        if not self.scattered:
            yield from self.file.blocks(exact=self.file.small)
            return
        table = self.file.read()
        order = np.argsort(number_labels(table.texts[self.column])[1], kind="stable")
        for start in range(0, len(order), _REGROUPED_ROWS):
            yield table.take(order[start : start + _REGROUPED_ROWS])

    def _gather(self, table: Table, starts: Ints) -> Iterator[Numbers | InputError]:
        if isinstance(self.form, LongForm):
            yield from self.form.gather(table, starts)
            return
        numbers = table.numbers(self.form)
        errors = {
            int(np.searchsorted(starts, row, "right")) - 1: error for row, error in table.errors(self.form)
        }
        for i, (start, end) in enumerate(pairwise([*starts.tolist(), len(table)])):
            yield errors.get(i) or numbers.map(itemgetter(slice(start, end)))


def _runs(cells: Objects) -> tuple[Ints, list[str]]:
    """Where each run of equal names starts, and the names."""
    starts = _changes(cells)
    names = np.array([label(cell) for cell in cells[starts].tolist()], dtype=object)
    distinct = _changes(names)
    return starts[distinct], names[distinct].tolist()


def _changes(cells: Objects) -> Ints:
    return np.flatnonzero(np.append(True, cells[1:] != cells[:-1])[: len(cells)])
