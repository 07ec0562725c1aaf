"""The moment method of section 4, with no polish."""

from __future__ import annotations

from typing import Any

from unproject._model.context import make_context
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.types import Floats
from unproject._numerics.blas import serial_blas
from unproject._numerics.moments import tensor_power, whitened_moments
from unproject._numerics.rowsum import Rows, is_plain
from unproject._result.result import RecoveryError, lexicographic_order
from unproject.reference._input import read_complete


def moment_recover(directions: Any, values: Any, rng: Any = 0) -> Floats:
    """Estimate k linearly independent points from many noisy measurements (section 4).

    The error falls as the inverse root of n, and nothing here checks it: `unproject.verify` does.

    Parameters
    ----------
    directions : (n, d), independent standard Gaussian
    values : (n, k), each row in any order
        Both are read a block of rows at a time, so they may be memory-mapped or Dask arrays.
    rng : int or Generator

    Returns
    -------
    (k, d) float64, rows in lexicographic order

    Raises
    ------
    InputError
        If the shapes disagree, or the moments would not fit in memory.
    RecoveryError
        If the second moment shows fewer than k independent points.

    Examples
    --------
    >>> data = unproject.simulate(4, 2, 20_000, noise=0.1)
    >>> points = unproject.reference.moment_recover(data.directions, data.values)
    >>> bool(unproject.matching_error(points, data.points) < 0.2)
    True
    """
    context = make_context(rng)
    if not (is_plain(directions) and is_plain(values) and len(directions) == len(values)):
        directions, values = (numbers.floats for numbers in read_complete(directions, values))
    (n, d), k = directions.shape, values.shape[1]
    if k > d:
        raise RecoveryError(f"the moment method needs independent points, and {k} in {d} dimensions are not")
    if 24 * (d**2 + k**3) > memory_budget():
        raise InputError(f"the moments of {k:,} points in {d:,} dimensions are above the memory limit")
    with serial_blas():
        moments = whitened_moments(Rows((directions, values), context, check=True).sum, n, k)
        if moments is None:
            raise RecoveryError(
                f"the second moment has fewer than {k} positive eigenvalues: the measurements are too few, "
                "the directions are not standard Gaussian, or the points are dependent"
            )
        points = (moments[0].back @ tensor_power(moments[1], context)[1]).T
    return points[lexicographic_order(points)]
