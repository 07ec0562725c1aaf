"""Any file that describes views."""

from __future__ import annotations

import os

from unproject._model.output import PathLike
from unproject._model.views.base import Views
from unproject._model.views.projections import Projections
from unproject.io._arrays import ARCHIVES
from unproject.io._cameras import VIEW_FILES, NamedViews, cameras_in, read_view_file
from unproject.io._columns import read_columns
from unproject.io._guards import suffix
from unproject.io._measurements import read_directions


def read_views(path: PathLike) -> Views:
    """Read views from a file.

    Parameters
    ----------
    path : str or path
        The JSON that `views.save` writes; the camera TOML of Anipose, Caliscope or Pose2Sim; a table of DLT
        coefficients, with 11 for each camera; a table `view,u,v,x,y,z` of calibration points, to which
        `Cameras.fit` is applied; or a table of directions, which may have the columns `offset`, `period`,
        `low` and `high`.

    Returns
    -------
    Projections, TiltSeries or Cameras
        In the order in which the file first mentions them.

    Raises
    ------
    InputError
        If the file is missing or malformed. The message names the camera, or the line.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "planes.csv").write_text("x,y\\n1,0\\n0,1\\n-1,-1\\n")
    ...     unproject.read_views(pathlib.Path(folder, "planes.csv"))
    <Projections: 3 scalar views of 2 dimensions>
    """
    return read_named_views(os.fspath(path)).views


def read_named_views(path: str) -> NamedViews:
    """The views, and the names by which a table of values refers to them."""
    if suffix(path) in VIEW_FILES:
        return read_view_file(path)
    if suffix(path) not in (*ARCHIVES, ".npy") and (cameras := cameras_in(read_columns(path), path)):
        return cameras
    found = read_directions(path)
    views = found.directions if isinstance(found.directions, Views) else Projections(found.directions)
    return NamedViews(views, None if found.views is None else list(found.views))
