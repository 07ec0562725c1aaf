"""Writes simulated problems in the forms that the commands read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unproject._model.output import write_whole
from unproject._model.views.base import Views
from unproject.io._guards import suffix
from unproject.io._results import coordinate_names
from unproject.io._spelling import number_text

if TYPE_CHECKING:
    from unproject.datasets import Simulation


def file_names(design: Any) -> tuple[str, str, str]:
    """What a folder gets. A table cannot hold every kind of view."""
    return "views.json" if isinstance(design, Views) else "directions.csv", "values.csv", "points.csv"


def write_archive(path: str, simulation: Simulation) -> None:
    """One .npz or .mat. Short views are padded with NaN, and exact numbers become decimal text."""
    views = list(simulation.values)
    values = np.full(
        (len(views), max(map(len, views)), *views[0].shape[1:]), np.nan, dtype=simulation.points.dtype
    )
    for row, view in zip(values, views, strict=True):
        row[: len(view)] = view
    arrays = {"directions": simulation.directions, "values": values, "points": simulation.points}
    if values.dtype == object:
        arrays = {name: np.frompyfunc(number_text, 1, 1)(array).astype(str) for name, array in arrays.items()}
    with write_whole(path) as file:
        if suffix(path) == ".npz":
            np.savez(file, **arrays)
        else:
            from scipy.io import savemat

            savemat(file, arrays)


def write_tables(folder: str, first: Simulation, events: Iterable[Simulation] | None) -> None:
    """The three tables. Batches, vector views and ragged values are written in long form."""
    views, paths = first.directions, [Path(folder, name) for name in file_names(first.directions)]
    vector = len(views.shape) == 3 and not (isinstance(views, Views) and views.shape[1] == 1)
    long = events is not None or vector or isinstance(first.values, list)
    d, r = first.points.shape[1], views.shape[1] if vector else 1
    value_names = [["value"], ["u", "v"]][r - 1] if r < 3 else coordinate_names(r, "u")
    event = [] if events is None else ["event"]
    headers = (
        [*event, "view", *value_names] if long else coordinate_names(first.values.shape[1], "y"),
        event + coordinate_names(d),
    )
    with ExitStack() as stack:
        values, points = (stack.enter_context(write_whole(path)) for path in paths[1:])
        for file, names in zip((values, points), headers, strict=True):
            file.write(f"{','.join(names)}\n".encode())
        for number, simulation in enumerate([first] if events is None else events):
            start = "" if events is None else f"{number},"
            rows = list(_long_rows(start, simulation.values, r) if long else _rows(start, simulation.values))
            values.writelines(rows or [f"{start}0{',nan' * r}\n".encode()])
            points.writelines(_rows(start, simulation.points))
        if isinstance(views, Views):
            views.save(paths[0])
        else:
            directions = stack.enter_context(write_whole(paths[0]))
            directions.write(f"{'view,' * long}{','.join(coordinate_names(d, 'w'))}\n".encode())
            directions.writelines(_long_rows("", views, d) if long else _rows("", views))


def _rows(start: str, array: Any) -> Iterator[bytes]:
    return (f"{start}{','.join(map(number_text, row.tolist()))}\n".encode() for row in array)


def _long_rows(start: str, views: Any, width: int) -> Iterator[bytes]:
    for number, view in enumerate(views):
        yield from _rows(f"{start}{number},", view.reshape(-1, width))
