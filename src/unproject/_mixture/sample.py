"""A regression table in well-scaled coordinates, and the way back to the caller's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unproject._mixture.likelihood import Sampling
from unproject._mixture.resolution import ROUNDING, rounding_noise
from unproject._mixture.table import Table
from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints

SPARE_ROWS = 3
"""A component holds at least this many more rows than there are independent features."""
_LEAST_GROUPS = 200
"""In a subsample, if the table has so many."""
_COLLINEAR = 1e-9
"""A column is redundant if the earlier ones leave less than this share of its spread."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Distinct rows to fit. The response is what one regression leaves, in units of its spread."""

    features: Floats
    """Shape (q, n), white over the whole table. With an intercept, the first is all ones."""
    response: Floats
    sampling: Sampling
    rounding: float
    """The misfit that float64 arithmetic alone leaves."""
    floor: float
    """The least noise level: `rounding`, or that of the grid that the response was recorded on."""
    tie_floors: Floats | None
    """For each row whose response many share, the least noise level of a component of such rows."""
    levels: int
    """How many different values the response takes."""
    inflation: float
    """As in `Table`."""
    intercept: bool
    shared: bool
    """Whether the components have one variance."""

    @property
    def n(self) -> int:
        return len(self.response)

    @property
    def q(self) -> int:
        return len(self.features)

    @property
    def least_rows(self) -> int:
        return self.q - self.intercept + SPARE_ROWS

    @cached_property
    def total(self) -> float:
        """The number of rows with their copies."""
        return self.n if self.sampling.counts is None else float(self.sampling.counts.sum())

    @cached_property
    def products(self) -> tuple[Floats, Ints]:
        """The product of each pair of features, and which of these goes in each place of a Gram matrix."""
        first, second = np.triu_indices(self.q)
        places = np.empty((self.q, self.q), dtype=np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        return self.features[first] * self.features[second], places

    @cached_property
    def group_grams(self) -> tuple[Floats, Floats] | None:
        """Each group's flattened Gram matrix of features and response, and its number of rows.

        None unless these are all that the likelihood depends on, and no larger than the rows.
        """
        sampling = self.sampling
        if sampling.sizes is None or len(sampling.sizes) * (self.q + 1) > self.n:
            return None
        if sampling.outlier_density is not None or sampling.tails < math.inf or self.tie_floors is not None:
            return None
        columns = np.vstack([self.features, self.response])
        products = np.vstack([sampling.by_group(column * columns) for column in columns])
        return np.ascontiguousarray(products.T), sampling.by_group(np.ones(self.n))

    def subsample(self, size: int, rng: np.random.Generator) -> Sample:
        """About `size` random rows, or all if there are not many more."""
        if self.n <= 1.5 * size:
            return self
        sampling = self.sampling
        if sampling.sizes is None:
            rows = rng.choice(self.n, size, replace=False)
        else:
            # Whole groups tell the components apart best, but there must be enough of them.
            groups = np.repeat(np.arange(len(sampling.sizes)), sampling.sizes)
            wanted = max(_LEAST_GROUPS, size * len(sampling.sizes) / self.n)
            rows = np.flatnonzero((rng.permutation(len(sampling.sizes)) < wanted)[groups])
            rows = np.sort(rng.choice(rows, min(size, len(rows)), replace=False))
            sampling = replace(sampling, sizes=np.unique(groups[rows], return_counts=True)[1])

        def part(values: Floats | None) -> Floats | None:
            return None if values is None else values[rows]

        return replace(
            self,
            features=self.features.take(rows, axis=1),
            response=self.response[rows],
            sampling=replace(
                sampling, counts=part(sampling.counts), outlier_density=part(sampling.outlier_density)
            ),
            tie_floors=part(self.tie_floors),
        )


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


def make_sample(table: Table, intercept: bool, shared: bool) -> tuple[Sample, Units]:
    """From distinct rows in order of group."""
    given, response = table.features, table.response
    features, matrix, kept = _whiten(given, intercept)
    n, p = given.shape
    base = features @ response / n
    base += features @ (response - base @ features) / n
    left = response - base @ features
    terms = np.abs(matrix[1:] @ base) @ np.abs(given).max(axis=0)
    rounding = ROUNDING * max(float(np.abs(response).max()), float(terms)) or ROUNDING
    scale = max(float(np.linalg.norm(left)) / math.sqrt(n), rounding)
    grid, ties = rounding_noise(response, len(kept) + SPARE_ROWS)
    sample = Sample(
        features=features,
        response=left / scale,
        sampling=table.sampling,
        rounding=rounding / scale,
        floor=max(rounding, grid) / scale,
        tie_floors=None if ties is None else ties / scale,
        levels=len(np.unique(response)),
        inflation=table.inflation,
        intercept=intercept,
        shared=shared,
    )
    return sample, Units(matrix * scale, base / scale, scale, np.bincount(kept, minlength=p) == 0)


def _whiten(given: Floats, intercept: bool) -> tuple[Floats, Floats, Ints]:
    """The features of a `Sample`, the matrix of its `Units` before scaling, and the columns used."""
    n, p = given.shape
    means = given.mean(axis=0) if intercept else np.zeros(p)
    centred = np.subtract(given, means, order="F")
    kept, triangle = _independent_columns(centred, np.sqrt(np.einsum("ij,ij->j", given, given)))
    if not len(kept) and not intercept:
        raise InputError("every feature is zero and there is no intercept, so there is nothing to fit")
    matrix = np.zeros((p + 1, 1 + len(kept)))
    matrix[1 + kept, 1:] = np.linalg.inv(triangle) * math.sqrt(n)
    matrix[0] = np.eye(1 + len(kept))[0] - means @ matrix[1:]
    features = np.ones((1 + len(kept), n))
    np.matmul(matrix[1:, 1:].T, centred.T, out=features[1:])
    return features[not intercept :], matrix[:, not intercept :], kept


def _independent_columns(centred: Floats, lengths: Floats) -> tuple[Ints, Floats]:
    """The columns that add to those before them, and the triangle of their QR factorisation."""
    triangle = np.asarray(np.linalg.qr(centred, mode="r"))
    tolerances = _COLLINEAR * np.linalg.norm(triangle, axis=0) + ROUNDING * lengths
    kept = np.arange(centred.shape[1])
    while len(weak := np.flatnonzero(np.abs(np.diag(triangle)) <= tolerances[kept[: len(triangle)]])):
        kept = np.delete(kept, weak[0])
        triangle = np.asarray(np.linalg.qr(np.delete(triangle, weak[0], axis=1), mode="r"))
    return kept[: len(triangle)], triangle[:, : len(triangle)]
