"""Tables in long form: a row for each value, with the name of its view."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers
from unproject._model.types import Ints, Objects
from unproject.io._cells import label, shown
from unproject.io._columns import in_named_order, is_numbered, number_columns, text_error
from unproject.io._layout import KEYS
from unproject.io._table import Table, check_size

_VALUE_NAMES: dict[int, list[tuple[str, ...]]] = {
    1: [("value",), ("values",), ("magnitude",), ("intensity",)],
    2: [("u", "v")],
    3: [("u", "v", "w")],
}


def number_labels(cells: Objects, known: dict[str, int] | None = None) -> tuple[dict[str, int], Ints]:
    """Number the labels in order of appearance, or as in `known`, where -1 stands for any other."""
    written = cells.tolist()
    labels = {cell: label(cell) for cell in dict.fromkeys(written)}
    if known is None:
        known = {name: i for i, name in enumerate(dict.fromkeys(labels.values()))}
    numbers = dict(zip(labels, map(known.get, labels.values(), repeat(-1)), strict=True))
    return known, np.fromiter(map(numbers.__getitem__, written), np.intp, len(written))


@dataclass(frozen=True)
class LongForm:
    """Where a table keeps its values, and how its views match the directions."""

    views: dict[str, int]
    view_column: int
    columns: list[int]
    r: int

    @classmethod
    def of(cls, table: Table, view_column: int, views: dict[str, int], r: int, notes: list[str]) -> LongForm:
        for names in _VALUE_NAMES.get(r, []):
            named = [column for name in names if (column := table.find(name)) is not None]
            if len(named) == r:
                for column in set(named) & set(table.texts):
                    raise text_error(table, column)
                return cls(views, view_column, named, r)
        columns = number_columns(table, notes, KEYS)
        # Columns y1, y2... beside a view's name are several of its values.
        if len(columns) != r and not (r == 1 and len(columns) > 1 and is_numbered(table, columns)):
            raise InputError(
                f"{table.source} has {len(columns)} columns of numbers, but the directions have {r} "
                f"row{'s' * (r > 1)} for each view; name the columns view,{'u,v' if r == 2 else 'value'}"
            )
        return cls(views, view_column, in_named_order(table, columns, notes) if r > 1 else columns, r)

    def gather(self, table: Table, starts: Ints) -> Iterator[Numbers | InputError]:
        """For each run of rows, its values of shape (n, m, r) padded with NaN, or what is wrong with it."""
        n, r, runs = len(self.views), self.r, len(starts)
        view = number_labels(table.texts[self.view_column], self.views)[1]
        run = np.repeat(np.arange(runs), np.diff(starts, append=len(table)))
        numbers = table.numbers(self.columns).map(lambda array: array.reshape(-1, r))
        row = np.repeat(np.arange(len(table)), len(self.columns) // r)
        absent = np.isnan(numbers.floats)
        filled = ~absent.all(axis=1)
        errors: dict[int, InputError] = {}
        for at, error in self._errors(table, row[filled & (view[row] < 0)], row[filled & absent.any(axis=1)]):
            errors.setdefault(int(run[at]), error)

        kept = np.flatnonzero(filled & (view[row] >= 0))
        group = (run * n + view)[row[kept]]
        order = np.argsort(group, kind="stable")
        kept, group = kept[order], group[order]
        check_size((runs, n), table.source)
        counts = np.bincount(group, minlength=runs * n)
        widths = counts.reshape(runs, n).max(axis=1)
        ends = np.cumsum(np.append(0, widths * n))
        check_size((int(ends[-1]), r), table.source)
        rank = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
        places = ends[group // n] + group % n * widths[group // n] + rank

        def pad(array: Objects) -> Objects:
            padded = np.full((ends[-1], r), np.nan, dtype=array.dtype)
            padded[places] = array[kept]
            return padded

        floats, given = pad(numbers.floats), None if numbers.given is None else pad(numbers.given)
        for i, (start, end) in enumerate(pairwise(ends.tolist())):
            shape = n, (end - start) // n, r
            exact = None if given is None else given[start:end].reshape(shape)
            yield errors.get(i) or Numbers(floats[start:end].reshape(shape), exact)

    def _errors(self, table: Table, strangers: Ints, halved: Ints) -> Iterator[tuple[int, InputError]]:
        yield from table.errors(self.columns)
        known = ", ".join(map(shown, list(self.views)[:5])) + ", ..." * (len(self.views) > 5)
        for row in strangers.tolist():
            name = shown(label(table.texts[self.view_column][row]))
            problem = f"the directions have no view {name}; they have {known}"
            yield row, table.error(table.lines[row], self.view_column, problem)
        for row in halved.tolist():
            column = next(column for column in self.columns if np.isnan(table.floats[row, column]))
            yield row, table.error(table.lines[row], column, f"a value needs all {self.r} of its coordinates")
