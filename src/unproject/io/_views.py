"""Any file that describes views."""

from __future__ import annotations

import os

from unproject._model.output import PathLike
from unproject._model.views.base import Views
from unproject._model.views.projections import Projections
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
    views = read_directions(os.fspath(path)).views
    return views if isinstance(views, Views) else Projections(views)
