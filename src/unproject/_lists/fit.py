"""The least-squares point of each track, for parallel and for central views."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from unproject._lists.geometry import Geometry, homogeneous
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, scratch

_SINGULAR = 1e-11
"""A smaller pivot is rounding error: the normal matrix of all the views together is about the identity."""
_SHORT = 1e3
"""A step that gains less than this many times the misfit that it leaves was taken from close by."""


class Fit(NamedTuple):
    points: Floats
    squares: Floats
    """The weighted sum of the squared misfits."""
    volume: Floats
    """The log of the volume that unit noise leaves the point, in units of its values' own noise. NaN if the
    views fix no point, or one behind them."""
    error: Floats
    """The point's standard error under unit noise, as a root mean square over its coordinates."""
    variances: Floats
    """Of the caller's coordinates, under unit noise; empty unless asked for."""


class _Data(NamedTuple):
    matrices: Floats
    period: Floats
    outward: Floats
    values: Floats
    precision: Floats
    picks: Ints


def least_squares(
    geometry: Geometry, values: Floats, precision: Floats, picks: Ints, start: Floats, *, errors: bool = False
) -> Fit:
    """Fit each row of `picks`, which names a value for each view or holds -1.

    `start` says in which period a folded value is meant, and roughly how deep the point lies.
    """
    count, d = start.shape
    variances = np.empty((count * errors, len(geometry.outward)))
    fit = Fit(start.copy(), np.empty(count), np.empty(count), np.empty(count), variances)
    data = _Data(geometry.matrices, geometry.period, geometry.outward, values, precision, picks)
    _fit_all(geometry.sizes, data, geometry.linear, fit, np.empty((d + 2, d)))
    return fit


@bare_kernel
def _fit_all(sizes: Any, data: _Data, linear: bool, fit: Fit, room: Floats) -> None:
    d = len(sizes[0])
    work = scratch(room, d + 2, d)
    for t in range(len(data.picks)):
        scale = 0.0
        for sweep in range(2):
            afresh = sweep == 0 or not linear
            squares, nearest, weights = _accumulate(sizes, data, t, fit.points, work, afresh)
            if afresh:
                scale = _factorise(d, work)
            gain = _forward(d, work)
            fit.squares[t] = max(squares - gain, 0.0)
            for a in range(d - 1, -1, -1):
                for b in range(a + 1, d):
                    work[d, a] -= work[b, a] * work[d, b]
                work[d, a] *= work[a, a]
                fit.points[t, a] += work[d, a]
            # After a long step, another mends what rounding lost and weights central views by the true depth.
            if gain < _SHORT * fit.squares[t]:
                break
        fit.volume[t] = (weights - scale) / 2 if nearest > 0 else math.nan
        trace = 0.0
        for column in range(d):
            for a in range(d):
                work[d, a] = a == column
            trace += _forward(d, work)
        fit.error[t] = math.sqrt(trace / d)
        for c in range(fit.variances.shape[1] if len(fit.variances) else 0):
            for a in range(d):
                work[d, a] = data.outward[c, a]
            fit.variances[t, c] = _forward(d, work)


@bare_step
def _accumulate(
    sizes: Any, data: _Data, t: int, points: Floats, work: Floats, afresh: bool
) -> tuple[float, float, float]:
    """The gradient in row d of `work` and, if afresh, the normal matrix above it.

    Returns the squared misfit, the least depth and the log of the product of the precisions.
    """
    d, r = len(sizes[0]), len(sizes[1])
    for a in range(0 if afresh else d, d + 1):
        for b in range(d):
            work[a, b] = 0.0
    squares, nearest, weights = 0.0, math.inf, 0.0
    for i in range(data.picks.shape[1]):
        v = data.picks[t, i]
        if v < 0:
            continue
        depth = homogeneous(data.matrices, i, r, points, t, d)
        nearest, inverse = min(nearest, depth), 1 / depth if depth else 1.0
        for c in range(r):
            value, weight = data.values[v, c], data.precision[v, c]
            for a in range(d):
                # With the value in place of the projection, one step is exact from any start.
                work[d + 1, a] = (data.matrices[i, c, a] - value * data.matrices[i, r, a]) * inverse
            misfit = value - homogeneous(data.matrices, i, c, points, t, d) * inverse
            if data.period[i, c]:
                misfit -= data.period[i, c] * np.rint(misfit / data.period[i, c])
            squares += weight * misfit * misfit
            weights += math.log(weight) if weight != 1 else 0.0
            for a in range(d):
                work[d, a] += weight * misfit * work[d + 1, a]
                for b in range(d if afresh else 0):
                    work[a, b] += weight * work[d + 1, a] * work[d + 1, b]
    return squares, nearest, weights


@bare_step
def _factorise(d: int, work: Floats) -> float:
    """Cholesky's factor in place, with its diagonal inverted. Returns the log of the determinant."""
    determinant, scale = 1.0, 0.0
    for a in range(d):
        for b in range(a + 1):
            entry = work[a, b]
            for c in range(b):
                entry -= work[a, c] * work[b, c]
            if b < a:
                work[a, b] = entry * work[b, b]
            elif entry > _SINGULAR:
                work[a, a], determinant = 1 / math.sqrt(entry), determinant * entry
            else:
                work[a, a], determinant = 0.0, math.nan  # The unseen coordinate stays where it is.
        if a % 8 == 7:
            scale, determinant = scale + math.log(determinant), 1.0
    return scale + math.log(determinant)


@bare_step
def _forward(d: int, work: Floats) -> float:
    """Substitute forwards in row d. Returns its squared length under the inverse of the normal matrix."""
    square = 0.0
    for a in range(d):
        for b in range(a):
            work[d, a] -= work[a, b] * work[d, b]
        work[d, a] *= work[a, a]
        square += work[d, a] ** 2
    return square
