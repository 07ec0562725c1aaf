"""Views that are more than directions: our JSON, camera TOML, DLT coefficients and calibration targets."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unproject._model.errors import InputError
from unproject._model.views.base import FILE_FORMAT, FILE_VERSION, Views
from unproject._model.views.cameras import Cameras
from unproject._model.views.projections import Projections
from unproject._model.views.tilt import TiltSeries
from unproject.io._columns import checked, in_named_order, note_unused, plain_columns
from unproject.io._guards import reading, suffix
from unproject.io._options import TableOptions
from unproject.io._table import Table

VIEW_FILES = (".json", ".toml")
_DLT_COEFFICIENTS = 11
_MOST_CAMERAS = 1000
_TARGET_COLUMNS = ("view", "u", "v", "x", "y", "z")
_KINDS: dict[str, type[Views]] = {kind.__name__: kind for kind in (Projections, TiltSeries, Cameras)}
_SHORTEST_FOCAL = 20
"""Pixels. DLT coefficients differ from directions in that their last three are this much smaller."""


class NamedViews(NamedTuple):
    views: Views
    names: list[str] | None
    """What the `view` column of the values calls each view, if the file says."""


def read_view_file(path: str) -> NamedViews:
    """A file whose suffix is one of `VIEW_FILES`."""
    toml = suffix(path) == ".toml"
    with reading(path, "TOML file" if toml else "JSON file"):
        stored = (tomllib if toml else json).loads(Path(path).read_text(encoding="utf-8-sig"))
    return _from_toml(stored, path) if toml else _from_json(stored, path)


def cameras_in(table: Table, options: TableOptions) -> NamedViews | None:
    """The cameras that a table describes; None if it is neither a target nor DLT coefficients."""
    if len(target := table.find_all(_TARGET_COLUMNS)) == len(_TARGET_COLUMNS):
        note_unused(table, options, target)
        return _from_target(table, target)
    if table.find_all(options.columns) or max(table.floats.shape) > _MOST_CAMERAS:
        return None
    labels = table.find_all(["view", "camera"])
    columns = plain_columns(table, [*labels, *table.texts])
    ordered = in_named_order(table, columns, replace(options, notes=[]))
    # DLTdv and easyWand write a column for each camera.
    for rows, named in (table.floats[:, columns].T, []), (table.floats[:, ordered], labels):
        if rows.shape[1] == _DLT_COEFFICIENTS and len(rows) > 1:
            sizes = [np.linalg.norm(rows[:, at : at + 3], axis=1) for at in (0, 4, 8)]
            if np.mean((sizes[2] > 0) & (_SHORTEST_FOCAL * sizes[2] < np.minimum(*sizes[:2]))) >= 0.5:
                table.check(columns)
                note_unused(table, options, [*columns, *named[:1]])
                names = table.labels(named[0]) if named else None
                with _naming(table.source, names):
                    return NamedViews(Cameras.from_matrices(rows), names)
    return None


@contextmanager
def _naming(path: str, names: list[str] | None) -> Iterator[None]:
    """Let errors name the file, and cameras as the file does."""
    if names and len(set(names)) < len(names):
        raise InputError(f"{path}: two views are named {max(names, key=names.count)}")
    try:
        yield
    except InputError as error:
        text = re.sub(r"(?<=^camera )\d+", lambda i: names[int(i[0])] if names else i[0], str(error))
        raise InputError(f"{path}: {text}") from None


def _from_json(stored: Any, path: str) -> NamedViews:
    if not isinstance(stored, dict) or stored.pop("format", None) != FILE_FORMAT:
        raise InputError(f"{path} is not a file of views, as `views.save` and --save-views write")
    if (version := stored.pop("version", None)) != FILE_VERSION:
        raise InputError(f"{path} has version {version!r:.20}, and this unproject reads {FILE_VERSION}")
    kind, names = str(stored.pop("kind", None)), stored.pop("names", None)
    if kind not in _KINDS:
        raise InputError(f"{path}: kind must be one of {', '.join(_KINDS)}, not {kind!r:.40}")
    with reading(path, "file of views"):
        names = None if names is None else [str(name) for name in names]
        with _naming(path, names):
            views = _KINDS[kind].from_record(**stored)
    if names is not None and len(names) != len(views):
        raise InputError(f"{path} has {len(names)} names for {len(views)} views")
    return NamedViews(views, names)


def _from_toml(stored: dict[str, Any], path: str) -> NamedViews:
    """Anipose, Pose2Sim and Caliscope all keep a table for each camera, with the same keys."""
    tables = stored["cameras"] if isinstance(stored.get("cameras"), dict) else stored
    found = [
        (str(next((table[name] for name in ("name", "cam_id", "port") if name in table), key)), table)
        for key, table in tables.items()
        if isinstance(table, dict)
        and (
            tables is not stored or re.fullmatch(r"cam\D?\d+", key) or {"matrix", "distortions"} & set(table)
        )
        and not table.get("ignore")
    ]
    if not found:
        raise InputError(f"{path} describes no camera: each needs a table with matrix, rotation, translation")
    names, cameras = [name for name, _ in found], [table for _, table in found]
    with _naming(path, names):
        sized, fisheye = any("size" in each for each in cameras), bool(cameras[0].get("fisheye"))
        for i, camera in enumerate(cameras):
            for key in ["matrix", "rotation", "translation"] + ["size"] * sized:
                if key not in camera:
                    raise InputError(f"camera {i} has no {key}")
            if bool(camera.get("fisheye")) != fisheye:
                raise InputError(f"camera {i}: either all cameras are fisheyes or none is")
            if sized and not _is_size(camera["size"]):
                raise InputError(f"camera {i}: size must be [width, height], not {camera['size']!r:.40}")
        views = Cameras(
            [camera["matrix"] for camera in cameras],
            [camera["rotation"] for camera in cameras],
            [camera["translation"] for camera in cameras],
            [camera.get("distortions", [0] * 4) for camera in cameras],
            size=[camera["size"] for camera in cameras] if sized else None,
            fisheye=fisheye,
        )
    return NamedViews(views, names)


def _is_size(size: Any) -> bool:
    return isinstance(size, list) and len(size) == 2 and all(type(x) in (int, float) and x > 0 for x in size)


def _from_target(table: Table, columns: list[int]) -> NamedViews:
    labels, numbers = np.array(table.labels(columns[0])), checked(table, columns[1:]).floats
    names = list(dict.fromkeys(labels.tolist()))
    # A blank pixel is a dot that the camera did not see.
    seen = [numbers[(labels == name) & ~np.isnan(numbers[:, :2]).all(axis=1)] for name in names]
    with _naming(table.source, names):
        return NamedViews(Cameras.fit([each[:, 2:] for each in seen], [each[:, :2] for each in seen]), names)
