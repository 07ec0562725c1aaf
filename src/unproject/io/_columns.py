"""Which of a table's columns hold its numbers, and in what order.

A column that is taken for a coordinate by mistake gives an answer that fits and is wrong. So columns that
may be something else are refused until `--columns` settles it, and every unused column is named.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers, check_range
from unproject._model.types import Bools, Floats
from unproject.io._arrays import read_npy
from unproject.io._cells import BLANK, WORD, bare_name, kind_of, listed, shown
from unproject.io._guards import suffix
from unproject.io._layout import INDEX_NAMES, KEYS
from unproject.io._options import TableOptions
from unproject.io._table import Table, open_table

_SERIES = ("[0-9]+", "cos|sin", "[xyz]", "[uvw]")
"""What tells apart the names of one series, such as w1, w2 or dir_x, dir_y."""
_ASIDES = re.compile(
    r"(?<![a-z])(?:angle|camera|channel|count|detector|err|error|event|gain|id|index|layer|mean|noise|offset"
    r"|period|pitch|plane|resolution|run|sd|shift|sigma|std|stderr|sum|tilt|time|total|view|weight)s?(?![a-z])"
)
"""Words for what is often kept beside coordinates or values."""
_SAMPLE = 200
"""Rows that show what a column is like."""
_ROUNDED = 0.01
"""By how much the squares of cosines that are rounded to two digits can miss 1."""


def read_table(
    path: str, options: TableOptions, *, keys: Sequence[str] = (), one_column: bool = False
) -> Table:
    """A whole table, or an .npy of two axes, whose numbers are all sound. Columns in `keys` stay text."""
    if suffix(path) == ".npy":
        return Table.of(as_numbers(read_npy(path), path, allow_nan=True).floats, path)
    table = open_table(path, options, keys=keys, one_column=one_column).read(digits=False)
    table.check([column for column in range(table.floats.shape[1]) if column not in table.texts])
    if table.width > 1 and starts_with_column_numbers(table):
        return table.take(np.s_[1:]).named(map(str, range(table.width)))
    return table


def starts_with_column_numbers(table: Table) -> bool:
    """Whether the first row may be the header 0, 1, 2... of a pandas frame, above rows of fractions."""
    if table.layout.names or (table.floats[0] != np.arange(table.width)).any():
        return False
    return bool(np.any(np.nan_to_num(table.floats[1:_SAMPLE]) % 1))


def is_index(table: Table, column: int) -> bool:
    name = table.name(column).lower()
    if not table.layout.names or name not in INDEX_NAMES or len(table.layout.names) == 1:
        return False
    if name:
        return column in table.texts or not np.any(np.nan_to_num(table.floats[:, column]) % 1)
    return column == 0 and all(table.layout.names[1:2])


def chosen_columns(table: Table, options: TableOptions, reserved: Collection[int]) -> list[int]:
    """This table's share of `--columns`. A column with a meaning of its own keeps it."""
    options.found.update(name for name in options.columns if table.find(name) is not None)
    columns = [column for column in dict.fromkeys(table.find_all(options.columns)) if column not in reserved]
    table.refuse_text(columns)
    return columns


def number_columns(table: Table, options: TableOptions, reserved: Collection[int], role: str) -> list[int]:
    """The columns of a direction, a point or the like, or of a row of values. The others are noted."""
    ordered = role != "row of values"
    # Names like column2 are meant for coordinates, and would fit a table of values by accident.
    if not (columns := chosen_columns(table, options, reserved) if ordered or table.layout.names else []):
        columns = plain_columns(table, reserved)
        _check_alike(table, columns, role)
        columns = in_named_order(table, columns, options) if ordered else columns
    note_unused(table, options, [*columns, *reserved])
    return columns


def plain_columns(table: Table, reserved: Collection[int]) -> list[int]:
    """All columns but the `reserved` ones, an index, remarks, and unnamed empty ones."""
    free = [column for column in range(table.width) if column not in reserved and not is_index(table, column)]
    columns = [i for i in free if i not in table.texts and (table.name(i) or not table.is_empty(i))]
    texts = set(free) & set(table.texts).difference(table.find_all(KEYS))
    table.refuse_text(i for i in texts if not (columns and _is_remark(table, i, columns)))
    return columns or [column for column in free if table.is_empty(column)][:1]


def note_unused(table: Table, options: TableOptions, used: Collection[int]) -> None:
    others = sorted(set(range(table.width)).difference(used))
    if names := [table.title(i) for i in others if table.name(i) or not table.is_empty(i)]:
        subject = f"column {shown(names[0])} is" if len(names) == 1 else f"columns {listed(names, 40)} are"
        options.notes.append(f"{table.source}: {subject} not used")


def series(table: Table, columns: Sequence[int]) -> dict[int, str]:
    """The most columns whose names form one series, each with the part of its name that is its own."""
    names, best = {column: bare_name(table.name(column)) for column in columns}, dict[int, str]()
    for pattern in _SERIES if columns else ():
        stems = {column: re.sub(pattern, "*", name) for column, name in names.items()}
        stem = Counter(stems.values()).most_common(1)[0][0]
        members = [column for column in columns if stems[column] == stem]
        if len({names[column] for column in members}) > max(len(best), 1):
            best = {i: "".join(part.zfill(9) for part in re.findall(pattern, names[i])) for i in members}
    return best


def in_named_order(table: Table, columns: Sequence[int], options: TableOptions) -> list[int]:
    """Coordinates named x1, x2... or x, y, z or u, v go in that order, wherever they stand."""
    ranks = series(table, columns)
    if len(set(ranks.values())) < len(columns) or any(rank.endswith("cos") for rank in ranks.values()):
        return list(columns)
    ordered = sorted(columns, key=ranks.__getitem__)
    if ordered != list(columns):
        names = listed([table.name(column) for column in ordered], 4)
        options.notes.append(f"{table.source}: the columns are taken in the order {names}")
    return ordered


def _check_alike(table: Table, columns: Sequence[int], role: str) -> None:
    """Refuse a column that stands out from the others, by its name or by its numbers."""
    numbers, odd = table.floats[:_SAMPLE, columns], []
    if members := series(table, columns):
        odd = [column for column in columns if column not in members]
    elif table.layout.names:
        odd = [column for column in columns if _ASIDES.search(bare_name(table.name(column)))]
        if not odd and len(columns) > 2 and len(numbers) > 2:
            # Three weights such as 1, 0, -1 are evenly stepped by chance.
            stepped = np.isclose(steps := np.diff(numbers, axis=0), steps[0], atol=0).all(axis=0)
            odd = list(compress(columns, stepped & ((len(numbers) > 3) | (np.abs(numbers).max(axis=0) > 1))))
    if not odd and role == "direction" and len(columns) > 2 and len(numbers) > 2:
        odd = list(compress(columns, _spoils_unit_length(numbers)))
    if 0 < len(odd) < len(columns):
        rest = shlex.join(table.title(column) for column in columns if column not in odd)
        raise InputError(
            f"{table.source}: column {listed(list(map(table.title, odd)))} may be no part of a {role}; "
            f"name those that are, as in --columns {rest if len(rest) < 60 and rest.isprintable() else '...'}"
        )


def _spoils_unit_length(rows: Floats) -> Bools:
    """For each column, whether the others hold cosines: without it the rows are nearer to unit length."""
    squares, fractions = np.pad(rows**2, [(0, 0), (1, 1)]), np.count_nonzero(rows % 1, axis=0)
    # Summed from both ends, since taking a huge square from the total would leave only rounding.
    before, after = squares.cumsum(axis=1), squares[:, ::-1].cumsum(axis=1)[:, ::-1]
    excess, without = before[:, -1] - 1, np.abs(before[:, :-2] + after[:, 2:] - 1).max(axis=0)
    constant = (rows == rows[0]).all(axis=0) & (rows[0] != 0)
    return (
        (without < _ROUNDED) & (constant | (without < np.abs(excess).max())) & (fractions < fractions.sum())
    )


def _is_remark(table: Table, column: int, numeric: Sequence[int]) -> bool:
    """Whether a column of text is sure not to be one of mistyped numbers."""
    kinds = [kind_of(cell.strip()) for cell in table.texts[column]]
    if table.name(column):
        return {*kinds} <= {WORD, BLANK} and column not in series(table, [*numeric, column])
    return {*kinds} == {WORD} and len(kinds) > 1


def checked(table: Table, columns: Sequence[int]) -> Numbers:
    """The numbers of these columns, with NaN in the gaps."""
    table.check(columns)
    if not columns:
        raise InputError(f"{table.source} has no column of numbers")
    return table.numbers(columns)


def filled(table: Table, columns: Sequence[int]) -> Numbers:
    """The numbers of columns that may have no gaps."""
    numbers = checked(table, columns)
    if (gaps := np.isnan(numbers.floats)).any():
        row, column = np.unravel_index(np.argmax(gaps), gaps.shape)
        lengths = np.count_nonzero(~gaps, axis=1)
        odd = int(np.argmax(lengths))
        if not table.layout.names and np.count_nonzero(lengths == lengths[odd]) < len(lengths) / 2:
            problem = f"the row has {lengths[odd]} numbers, and line {table.lines[row]} has {lengths[row]}"
            raise table.error(table.lines[odd], columns[-1], problem)
        raise table.error(table.lines[row], columns[int(column)], "a number is missing")
    check_range(numbers.floats, table.source)
    return numbers
