"""A regression table in well-scaled coordinates, and the way back to the caller's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints

SPARE_ROWS = 3
"""A component holds at least this many more rows than there are features."""
_ROUNDING = 2.0**-48
"""The relative error of a sum of products in float64, with room to spare: 16 units in the last place."""
_COLLINEAR = 1e-9
"""A column is redundant if the earlier ones leave less than this share of its spread."""
_FINEST_GRID = 1e-7
"""On a finer grid than this share of the range, rows do not line up exactly by chance."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows to fit. The response is what one regression leaves, in units of its spread."""

    features: Floats
    """Shape (q, n), white over the whole table. With an intercept, the first is all ones."""
    response: Floats
    distinct: Floats
    """One over the number of copies of each row. Copies are no further evidence for a line."""
    least_rows: int
    rounding: float
    """The misfit that float64 arithmetic alone leaves."""
    floor: float
    """The least noise level: `rounding`, or that of the grid that the response was recorded on."""
    intercept: bool
    shared: bool
    """Whether the components have one variance."""

    @property
    def n(self) -> int:
        return len(self.response)

    @property
    def q(self) -> int:
        return len(self.features)

    @cached_property
    def products(self) -> tuple[Floats, Ints]:
        """The product of each pair of features, and which of these goes in each place of a Gram matrix."""
        first, second = np.triu_indices(self.q)
        places = np.empty((self.q, self.q), dtype=np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        return self.features[first] * self.features[second], places

    def take(self, rows: Ints) -> Sample:
        features, response = self.features.take(rows, axis=1), self.response[rows]
        return replace(self, features=features, response=response, distinct=_distinct(features, response))


@dataclass(frozen=True, eq=False)
class Units:
    """Takes coefficients c of a `Sample` to the caller's intercept and slopes, `matrix @ (base + c)`."""

    matrix: Floats
    """Shape (p + 1, q)."""
    base: Floats
    scale: float
    """A unit of the sample's response, in the caller's units."""
    redundant: Bools
    """Shape (p,): the features that earlier ones, or the intercept, already give."""


def make_sample(table: Floats, response: Floats, intercept: bool, shared: bool) -> tuple[Sample, Units]:
    n, p = table.shape
    means = table.mean(axis=0) if intercept else np.zeros(p)
    centred = np.subtract(table, means, order="F")
    kept, triangle = _independent_columns(centred, np.sqrt(np.einsum("ij,ij->j", table, table)))
    if not len(kept) and not intercept:
        raise InputError("every feature is zero and there is no intercept, so there is nothing to fit")
    matrix = np.zeros((p + 1, 1 + len(kept)))
    matrix[1 + kept, 1:] = np.linalg.inv(triangle) * math.sqrt(n)
    matrix[0] = np.eye(1 + len(kept))[0] - means @ matrix[1:]
    features = np.ones((1 + len(kept), n))
    np.matmul(matrix[1:, 1:].T, centred.T, out=features[1:])
    if not intercept:
        matrix, features = matrix[:, 1:], features[1:]

    base = features @ response / n
    base += features @ (response - base @ features) / n
    left = response - base @ features
    terms = np.abs(matrix[1:] @ base) @ np.abs(table).max(axis=0)
    rounding = _ROUNDING * max(float(np.abs(response).max()), float(terms)) or _ROUNDING
    scale = max(float(np.linalg.norm(left)) / math.sqrt(n), rounding)
    floor = max(rounding, _grid_step(response) / math.sqrt(12))
    distinct = _distinct(table.T, response)
    sample = Sample(
        features, left / scale, distinct, p + SPARE_ROWS, rounding / scale, floor / scale, intercept, shared
    )
    return sample, Units(matrix * scale, base / scale, scale, ~np.isin(np.arange(p), kept))


def _independent_columns(centred: Floats, lengths: Floats) -> tuple[Ints, Floats]:
    """The columns that add to those before them, and the triangle of their QR factorisation."""
    triangle = _triangle(centred)
    tolerances = _COLLINEAR * np.linalg.norm(triangle, axis=0) + _ROUNDING * lengths
    kept = np.arange(centred.shape[1])
    while len(weak := np.flatnonzero(np.abs(np.diag(triangle)) <= tolerances[kept])):
        kept, triangle = np.delete(kept, weak[0]), _triangle(np.delete(triangle, weak[0], axis=1))
    return kept, triangle


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _distinct(features: Floats, response: Floats) -> Floats:
    if len(np.unique(response)) == len(response):
        return np.ones(len(response))
    rows = np.ascontiguousarray(np.vstack([features, response]).T) + 0.0  # Adding zero turns -0.0 into 0.0.
    keys = rows.view(np.dtype((np.void, rows.strides[0])))[:, 0]
    _, which, copies = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(1 / copies[which])


def _grid_step(values: Floats) -> float:
    """The step of which all differences are multiples, by Euclid's algorithm; zero if there is none."""
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return 0.0
    step = gaps.min()
    while step > _FINEST_GRID * gaps.sum():
        remainders = np.abs(gaps - step * np.rint(gaps / step))
        if not (off := remainders > 1e-3 * step).any():
            # Values only near a grid, such as a tight line over whole numbers, were not rounded to it.
            counts = np.rint(gaps / step)
            step = gaps.sum() / counts.sum()
            return float(step) if np.abs(gaps - step * counts).max() <= _storage_error(values) else 0.0
        step = remainders[off].min()
    return 0.0


def _storage_error(values: Floats) -> float:
    """How far a difference of two values may be off, through their format alone."""
    mantissas = np.frexp(values)[0]
    was_float32 = np.array_equal(mantissas.astype(np.float32), mantissas)
    return float(np.abs(values).max()) * (2.0**-22 if was_float32 else _ROUNDING)
