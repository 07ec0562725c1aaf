"""Reads points back: a user's table of them, or any output of `recover`."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject.io._arrays import read_archive, read_npy
from unproject.io._columns import checked, filled, number_columns
from unproject.io._events import event_names
from unproject.io._guards import reading, suffix
from unproject.io._measurements import read_alone
from unproject.io._options import TableOptions
from unproject.io._results import check_version
from unproject.io._spelling import written_name
from unproject.io._table import Table
from unproject.io._values import event_columns

_MARKS = ("status", "reliable", "probability")


def read_points(path: str, d: int, options: TableOptions) -> Any:
    """Points in d dimensions or, from a batch, a dict of them by the `written_name` of each event."""
    if suffix(path) == ".json":
        return _from_json(path)
    if suffix(path) == ".npz":
        return _from_npz(path)
    if suffix(path) == ".npy":
        points = read_npy(path, records=True)
        if points.dtype.names:
            if not {"event", "points"} <= set(points.dtype.names):
                raise InputError(f"{path} holds records without the fields event and points")
            return _by_event(points["event"].tolist(), as_numbers(points["points"], path, allow_nan=True))
        marked = points.shape[1:] == (d + 1,) and np.isin(points[:, d], (0, 1)).all()  # By --no-strict.
        return points[:, :d] if marked else points
    table = read_alone(path, "points", options)
    if not isinstance(table, Table):
        return table
    # A batch is written with one column `event`, whichever columns named its events.
    named = options.event and len(table.find_all(options.event)) == len(options.event)
    events = event_columns(table, options) if named else table.find_all(["event"])
    columns = number_columns(table, options, [*events, *table.find_all(_MARKS)], "point")
    if not events:
        return filled(table, columns)
    starts, names = event_names(table, events)
    each = np.repeat(np.array(names, dtype=object), np.diff(starts, append=len(table)))
    return _by_event([name.removeprefix("'") for name in each], checked(table, columns))


def _by_event(names: list[Any], points: Numbers) -> dict[str, Any]:
    """An event with no points has one row of NaN."""
    rows: dict[str, list[int]] = {written_name(str(name)): [] for name in dict.fromkeys(names)}
    for row in np.flatnonzero(~np.isnan(points.floats).all(axis=1)).tolist():
        rows[written_name(str(names[row]))].append(row)
    return {name: points.floats[own] for name, own in rows.items()}


def _from_json(path: str) -> Any:
    with reading(path, "JSON result"):
        stored = json.loads(Path(path).read_bytes())
        if not isinstance(stored, dict):
            return stored
        check_version(stored.get("format_version", 1), path)
        if "events" in stored:
            return {
                written_name(event["event"]): np.array(event["points"], float) for event in stored["events"]
            }
        if stored.get("points") is None:
            raise InputError(f"{path} holds no points; recover writes unsolved ones only with --no-strict")
        return stored.get("precise_points") or stored["points"]


def _from_npz(path: str) -> Any:
    with reading(path, ".npz file"), zipfile.ZipFile(path) as archive:
        held = {name.removesuffix(".npy") for name in archive.namelist()}
    if "format_version" in held:
        check_version(read_archive(path, ["format_version"]).tolist(), path)
    points = read_archive(path, ["precise_points", "points"])
    if "event" not in held:
        return points
    names, numbers = read_archive(path, ["event"]), as_numbers(points, path, allow_nan=True)
    if numbers.floats.ndim != 2 or names.shape != numbers.floats.shape[:1]:
        raise InputError(f"{path} must have an entry of `event` for each row of `points`")
    return _by_event(names.tolist(), numbers)
