"""Values in long form, a row for each: from rows to the arrays of events, and from results back to rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from unproject._model.numbers import Numbers
from unproject._model.observations import Observations, Recorded
from unproject._model.types import Floats, Ints, Objects
from unproject._result.result import Result
from unproject.io._cells import label
from unproject.io._table import check_size

VALUE_NAMES: dict[int, list[tuple[str, ...]]] = {
    1: [("value",), ("values",), ("magnitude",), ("intensity",)],
    2: [("u", "v")],
    3: [("u", "v", "w")],
}
"""By the number of coordinates in a value, the names that its columns usually have."""
ADDED = ("point", "probability")
"""The columns that the user's rows gain."""


def number_labels(cells: Objects, known: dict[str, int] | None = None) -> tuple[dict[str, int], Ints]:
    """Number the labels in order of appearance, or as in `known`, where -1 stands for any other."""
    written = cells.tolist()
    labels = {cell: label(cell) for cell in dict.fromkeys(written)}
    if known is None:
        known = {name: i for i, name in enumerate(dict.fromkeys(labels.values()))}
    numbers = dict(zip(labels, map(known.get, labels.values(), repeat(-1)), strict=True))
    return known, np.fromiter(map(numbers.__getitem__, written), np.intp, len(written))


def arrange(
    event: Ints,
    view: Ints,
    shape: tuple[int, int],
    numbers: Numbers,
    noise: Floats | None,
    attributes: Mapping[str, Floats],
    source: str,
) -> tuple[list[Any], Ints]:
    """Each event's values, of shape (n, m, r) and padded with NaN, and each row's position in its view.

    `shape` counts the events and the views, and `numbers` has a row of r for each value. Rows whose `view`
    is -1 are left out, and have the position -1.
    """
    (count, n), r = shape, numbers.floats.shape[1]
    kept = np.flatnonzero(view >= 0)
    group = (event * n + view)[kept]
    order = np.argsort(group, kind="stable")
    kept, group = kept[order], group[order]
    check_size(shape, source)
    counts = np.bincount(group, minlength=count * n)
    widths = counts.reshape(count, n).max(axis=1)
    ends = np.cumsum(np.append(0, widths * n))
    check_size((int(ends[-1]), r), source)
    position = np.full(len(view), -1)
    position[kept] = np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
    places = ends[group // n] + group % n * widths[group // n] + position[kept]

    def split(array: Any) -> list[Any]:
        tail = array.shape[1:]
        padded = np.full((ends[-1], *tail), np.nan, dtype=array.dtype)
        padded[places] = array[kept]
        return [
            padded[start:end].reshape(n, (end - start) // n, *tail) for start, end in pairwise(ends.tolist())
        ]

    given = repeat(None) if numbers.given is None else split(numbers.given)
    values = list(map(Numbers, split(numbers.floats), given))
    if noise is None and not attributes:
        return values, position
    levels = [None] * count if noise is None else split(np.broadcast_to(noise[:, None], numbers.floats.shape))
    extras = {name: split(column) for name, column in attributes.items()}
    return [
        Observations.of(
            Recorded(numbers=each, noise=levels[i], attributes={name: extras[name][i] for name in extras})
        )
        for i, each in enumerate(values)
    ], position


def match_rows(event: Ints, view: Ints, position: Ints, results: Sequence[Result]) -> tuple[Ints, Floats]:
    """For each row, its point in its event's result and that point's probability, or -1 and NaN.

    A value in which several points merged goes to the likeliest of them.
    """
    point, probability = np.full(len(event), -1), np.full(len(event), np.nan)
    if not (found := [result for result in results if len(result.points)]):
        return point, probability
    counts = np.array([len(result.points) for result in results])
    owner = np.repeat(np.arange(len(results)), counts)
    chance = np.concatenate([result.probability for result in found])
    assignment = np.hstack([result.assignment for result in found])
    n, width = len(assignment), int(position.max(initial=0)) + 1
    views, points = np.nonzero(assignment >= 0)
    keys = (owner[points] * n + views) * width + assignment[views, points]
    order = np.lexsort((-chance[points], keys))
    keys, wanted = np.append(keys[order], np.iinfo(np.intp).max), (event * n + view) * width + position
    at = np.searchsorted(keys, wanted)
    rows = np.flatnonzero((keys[at] == wanted) & (position >= 0))
    matched = points[order[at[rows]]]
    point[rows], probability[rows] = matched - (np.cumsum(counts) - counts)[owner[matched]], chance[matched]
    return point, probability
