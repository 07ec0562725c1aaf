"""The files of a tilt series, in the formats of IMOD's manual."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import cast

import numpy as np

from unproject._model.errors import InputError, import_extra
from unproject._model.output import write_whole
from unproject._model.types import Floats
from unproject._model.views.tilt import TiltSeries
from unproject._result.result import Result
from unproject.io._columns import checked, filled, note_unused, plain_columns, read_table
from unproject.io._guards import reading, suffix
from unproject.io._options import TableOptions

MODELS = (".mod", ".fid", ".seed")
ENDINGS = (".xf", ".tlt", "_beads.csv")
_NAMED = (("x", "y", "view"), ("u", "v", "view"), ("x", "y", "z"))
_WHOLE = 0.25
"""A model's z is stored as a float, and may be this far from its image's index."""


def read_angles(path: str, options: TableOptions) -> Floats:
    """A `.rawtlt`: one angle a line, in the order of the images."""
    table = read_table(path, options, one_column=True)
    if len(columns := plain_columns(table, ())) != 1:
        raise InputError(f"{path} must hold one tilt angle on each line, in degrees")
    return filled(table, columns).floats[:, 0]


def read_picks(path: str, images: int, options: TableOptions) -> tuple[list[Floats], tuple[int, int] | None]:
    """Each image's picks, and the images' size if the file knows it."""
    table, size = _read_model(path) if suffix(path) in MODELS else (_read_table(path, options), None)
    if not len(table):
        raise InputError(f"{path} holds no picks")
    index = np.rint(table[:, 2])
    wrong = ~np.isfinite(table).all(axis=1) | (np.abs(table[:, 2] - index) > _WHOLE)
    if (wrong := wrong | (index < 0) | (index >= images)).any():
        x, y, z = table[wrong.argmax()]
        raise InputError(
            f"{path}: pick {wrong.argmax() + 1} is ({x:g}, {y:g}) in image {z:g}; it needs two coordinates, "
            f"and the index of one of the {images} angles, from 0 to {images - 1}"
        )
    return [table[index == image, :2] for image in range(images)], size


def _read_model(path: str) -> tuple[Floats, tuple[int, int] | None]:
    imodmodel = import_extra("imodmodel", "imod")
    with reading(path, "IMOD model"):
        model = imodmodel.ImodModel.from_file(path)
    points = [contour.points for each in model.objects for contour in each.contours if len(contour.points)]
    size = model.header.xmax, model.header.ymax
    return np.concatenate([np.empty((0, 3)), *points]), size if min(size) > 0 else None


def _read_table(path: str, options: TableOptions) -> Floats:
    table = read_table(path, options)
    if options.columns:
        columns = [table.require(name, "--columns") for name in options.columns]
        options.found.update(options.columns)
    elif table.layout.names:
        columns = next((found for names in _NAMED if len(found := table.find_all(names)) == 3), [])
    else:  # model2point may put the object and the contour first.
        columns = list(range(table.width))[-3:] if table.width <= 5 else []
    if len(columns) != 3:
        raise InputError(f"{path} must hold rows `x y z`, or columns x, y and view; --columns names others")
    note_unused(table, options, columns)
    return checked(table, columns).floats


def write_alignment(result: Result, prefix: str, inputs: Sequence[str]) -> None:
    """The transforms, the angles and the beads. None replaces an older file until all are written."""
    series = cast(TiltSeries, result.views)
    beads = np.column_stack(
        [result.points, result.stderr, result.probability, (result.assignment >= 0).sum(axis=0)]
    )
    with ExitStack() as stack:
        xf, tlt, csv = (stack.enter_context(write_whole(prefix + ending, inputs)) for ending in ENDINGS)
        np.savetxt(xf, series.transforms, ["%11.7f"] * 4 + ["%11.3f"] * 2)
        np.savetxt(tlt, series.angles, "%8.3f")
        header = "x,y,z,stderr_x,stderr_y,stderr_z,probability,images"
        np.savetxt(csv, beads, ["%.3f"] * 3 + ["%.3g"] * 3 + ["%.4f", "%d"], ",", header=header, comments="")
