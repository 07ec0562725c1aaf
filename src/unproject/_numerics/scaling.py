"""What the directions alone say: how to scale them, and which of them repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from unproject._model.design import Design
from unproject._model.types import Floats, Ints
from unproject._numerics.least_squares import LeastSquares

_PARALLEL = 1e-7
"""Directions that agree to this are repeats. Repeats agree on any labelling, so they are no evidence."""
_NEARLY = 0.02
"""Directions further apart than this angle are never repeats, however coarse the noise."""
_AMPLE = 20
"""With this many unlike directions for each dimension, a design does not rest on its repeats."""
_SKETCH, _CHUNK = 8, 256
_NEAR_ENOUGH = 2.0
"""Columns whose lengths are within this factor need no balancing."""
_UNEQUAL_ROWS = 10.0
"""Rows whose lengths differ by more than this factor may be in different units, noise included."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Directions with rows weighted to equal noise and columns brought to equal length."""

    certain: bool
    """Whether the weights are beyond doubt, so that no other scaling competes with this one."""
    weights: Floats
    """Shape (n,)."""
    units: Floats
    """Shape (d,): a point in these coordinates, times this, is in the caller's."""
    fit: LeastSquares

    @cached_property
    def log_volume(self) -> float:
        """Of the region in which a point can move for unit noise in the weighted rows."""
        singular = scipy.linalg.svdvals(self.fit.inverse * self.units[:, None])
        return float(np.log(np.maximum(singular, 1e-300)).sum())


def scale_design(design: Design, by_length: bool) -> Scaling:
    """Weight rows by the stated noise or, with `by_length`, as if noise grew with a direction's length."""
    matrix = np.ascontiguousarray(design.directions.reshape(-1, design.d))
    if design.noise is not None:
        weights = design.noise.min() / design.noise.ravel()
    else:
        weights = 1 / design.derived(_lengths)[0] if by_length else np.ones(len(matrix))
    if (by_length or design.noise is not None) and np.any(weights != 1):
        matrix = matrix * weights[:, None]
    units = 1 / _root(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
    balanced = units.min() > 1 / _NEAR_ENOUGH and units.max() < _NEAR_ENOUGH  # Which saves a copy.
    units, scaled = (np.ones(design.d), matrix) if balanced else (units, matrix * units)
    return Scaling(not design.derived(rows_are_unequal), weights, units, LeastSquares(scaled))


def scalings(design: Design) -> list[Scaling]:
    """The weightings of the rows that the noise may follow: by length if the units may differ, and plain."""
    plain = design.derived(scale_design, False)
    if not design.derived(rows_are_unequal):
        return [plain]
    by_length = design.derived(scale_design, True)
    return [by_length, plain] if by_length.fit.rank == plain.fit.rank else [by_length]


def log_jacobian(scaling: Scaling, counts: Ints | int, points: int) -> float:
    """What makes the log-likelihoods under two scalings comparable, for rows of `counts` values."""
    return (
        0.0
        if scaling.certain
        else float(np.sum(counts * np.log(scaling.weights)) + points * scaling.log_volume)
    )


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def _lengths(design: Design) -> tuple[Floats, Floats]:
    """Of the rows and of the columns, each once the others are balanced, lest a large one decide them."""
    matrix = design.directions.reshape(-1, design.d)
    rows = _root(np.vecdot(matrix, matrix) / design.d)
    for _ in range(2):
        columns = _root(np.einsum("i,ij,ij->j", rows**-2, matrix, matrix) / len(matrix))
        if columns.max() < _NEAR_ENOUGH * columns.min():
            break
        rows = _root(np.einsum("j,ij,ij->i", columns**-2, matrix, matrix) / design.d)
    return rows, columns


def rows_are_unequal(design: Design) -> bool:
    """Whether the rows may be in different units, with no stated noise to weight them by."""
    if design.noise is not None:
        return False
    lengths = design.derived(_lengths)[0]
    return bool(lengths.max() > _UNEQUAL_ROWS * lengths.min())


def distinct_rows(design: Design) -> Ints:
    """One view for each set of parallel ones, and none for a view of zeros."""
    rows, units = design.directions.reshape(design.n, -1), np.tile(1 / design.derived(_lengths)[1], design.r)
    # Parallel rows share the ratio of any two linear forms; irrational weights keep others from sharing it.
    marks = np.arange(1, len(units) + 1) ** 1.5
    across, along = rows @ (np.sin(marks) * units), rows @ (np.sin(2.3 * marks) * units)
    seen = np.flatnonzero(np.logical_or(across, along))
    angles = np.arctan2(across * np.copysign(1.0, along), np.abs(along))[seen]
    if not len(close := np.flatnonzero(np.diff(np.sort(angles)) < 100 * _PARALLEL)):
        return seen
    order = seen[np.argsort(angles, kind="stable")]
    pairs = rows[order[[close, close + 1]]] * units
    first, second = pairs / np.linalg.norm(pairs, axis=2, keepdims=True)
    apart = np.minimum(*(np.linalg.norm(first + sign * second, axis=1) for sign in (1, -1))) > _PARALLEL
    return np.sort(np.minimum.reduceat(order, np.delete(np.arange(len(order)), close[~apart] + 1)))


def unrepeated_rows(directions: Floats, blur: float) -> Ints:
    """One of each set of rows that are parallel to within a few times `blur`, or all if many are unlike."""
    n, d = directions.shape
    if d > _SKETCH:
        directions = directions @ np.sin(np.outer(np.arange(1, d + 1) ** 1.5, np.arange(1, _SKETCH + 1)))
    lengths = np.linalg.norm(directions, axis=1)
    rows, kept = np.flatnonzero(lengths), np.empty(0, np.intp)
    units = directions / np.maximum(lengths, 1e-300)[:, None]
    cosine = math.cos(np.clip(3 * blur, _PARALLEL, _NEARLY))
    for first in range(0, len(rows), _CHUNK):
        new = rows[first : first + _CHUNK]
        new = new[~(np.abs(units[new] @ units[kept].T) > cosine).any(axis=1)]
        alike = np.abs(units[new] @ units[new].T) > cosine
        # Every few rows along a dense fan must survive, so a row is dropped only for one that is kept.
        free = np.ones(len(new), bool)
        for row in np.flatnonzero(alike.sum(axis=1) > 1):
            free[row + 1 :] &= ~(alike[row, row + 1 :] & free[row])
        kept = np.append(kept, new[free])
        if len(kept) > _AMPLE * d:
            return np.arange(n)
    return kept
