"""Events that share their directions, laid out flat in well-scaled coordinates."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from unproject._lists.fit import least_squares
from unproject._lists.lookup import nearest
from unproject._model.design import Design
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.least_squares import EPSILON
from unproject._numerics.scaling import scale_design

_FEW_SPARE_VIEWS = 5
"""With no more views than this beyond those that fix a point, every track can be listed."""
_TAIL = 12.0
"""Degrees of freedom of the Student densities of points and values: near Gaussian, but outliers survive."""
_NEIGHBOURS = 6
"""Values that a local density is taken from. It is then good to a factor of about two."""
_BORROWED = 3.0
"""The weight, in values, of the whole event's spread in each view's own."""


class Geometry:
    """The directions, weighted to equal noise, in coordinates that make them orthonormal overall.

    A point seen in every view then has the same error, the noise, in each coordinate.
    """

    def __init__(self, design: Design) -> None:
        scaling = design.derived(scale_design, False)
        self.n, self.r, self.d = design.n, design.r, scaling.fit.rank
        self.views: Floats = np.ascontiguousarray(scaling.fit.basis.reshape(self.n, self.r, self.d))
        self.weights: Floats = scaling.weights.reshape(self.n, self.r)
        self.outward: Floats = np.ascontiguousarray(scaling.fit.inverse * scaling.units[:, None])
        """Takes a point to the caller's coordinates."""
        self.inward: Floats = scaling.fit.basis.T @ (scaling.fit.matrix / scaling.units)
        self.noise: float | None = None if design.noise is None else float(design.noise.min())
        self.bounds = design.bounds
        self.fixing: int = -(-self.d // self.r)
        """The fewest views that can fix a point."""
        self.few_views: bool = self.n - self.fixing <= _FEW_SPARE_VIEWS


class Pack:
    """The values of some events. A *cell* is one view of one event, numbered `event * n + view`.

    Parameters
    ----------
    given : (events, n, m, r)
        The caller's values, with NaN in the empty places.
    """

    def __init__(self, design: Design, given: Floats) -> None:
        self.design = design
        self.geometry = geometry = design.derived(Geometry)
        self.size, n, self.width, r = given.shape
        rows = given.reshape(self.size * n, self.width, r)
        present = ~np.isnan(rows[:, :, 0])
        self.counts: Ints = np.count_nonzero(present, axis=1).reshape(self.size, n)
        self.start: Ints = np.concatenate([[0], np.cumsum(self.counts)])
        """Where each cell's values begin. They ascend in their first coordinate."""
        self.cell: Ints = np.repeat(np.arange(self.size * n), self.counts.ravel())
        self.event, self.view = np.divmod(self.cell, n)
        order = np.argsort(rows[:, :, 0], axis=1, kind="stable")
        self.place: Ints = order[self.cell, np.arange(len(self.cell)) - self.start[self.cell]]
        """Where each value stands in the caller's row."""
        weighted = rows[self.cell, self.place] * geometry.weights[self.view]
        self.totals: Ints = self.counts.sum(axis=1)
        self.centre: Floats = self._centre(weighted)
        """Shape (events, d). Points and values are held relative to it."""
        self.values: Floats = weighted - self.project(self.centre).reshape(-1, r)[self.cell]
        magnitude = np.sqrt(self.by_event((weighted**2).sum(axis=1)) / np.maximum(self.totals * r, 1))
        magnitude[magnitude == 0] = 1.0
        self.rounding: Floats = 16 * EPSILON * math.sqrt(geometry.d) * magnitude
        """The least noise that float64 values can be held to."""
        self.spread: Floats = self._spread(magnitude)
        """The standard deviation of a typical view's values."""
        self.radius: Floats = self.spread * math.sqrt(n * r / geometry.d)
        """The standard deviation of each coordinate of the points."""

    def by_event(self, amounts: Floats | Bools) -> Floats:
        """The sum over each event's values."""
        return np.asarray(np.bincount(self.event, amounts, self.size), float)

    def by_cell(self, amounts: Floats | Bools) -> Floats:
        """The sum over each cell's values, shape (events, n)."""
        return np.asarray(np.bincount(self.cell, amounts, self.counts.size), float).reshape(self.counts.shape)

    def project(self, points: Floats) -> Floats:
        """Shape (points, n, r). Not through BLAS, whose rounding depends on how many points there are."""
        return np.asarray(np.einsum("td,nrd->tnr", points, self.geometry.views))

    def to_caller(self, points: Floats, event: Ints) -> Floats:
        return np.asarray(np.einsum("td,cd->tc", points + self.centre[event], self.geometry.outward))

    def from_caller(self, points: Floats, event: Ints) -> Floats:
        return np.asarray(np.einsum("tc,dc->td", points, self.geometry.inward) - self.centre[event])

    def _centre(self, weighted: Floats) -> Floats:
        counts = self.counts.ravel()
        means = np.stack([self.by_cell(column).ravel() for column in weighted.T], axis=1)
        means /= np.maximum(counts, 1)[:, None]
        picks = np.where(counts > 0, np.arange(len(counts)), -1).reshape(self.counts.shape)
        weights = (self.counts / np.maximum(self.counts.max(axis=1, keepdims=True), 1)).ravel()
        return least_squares(self.geometry.views, self.geometry.outward, means, weights, picks)[0]

    def _spread(self, magnitude: Floats) -> Floats:
        geometry = self.geometry
        squares = self.by_event((self.values**2).sum(axis=1))
        spread = np.sqrt(squares / np.maximum(self.totals * geometry.r - geometry.d, 1))
        # A lone point shows no spread, so its distance from the origin has to stand in.
        lone = (self.counts.max(axis=1) <= 1) | (spread <= self.rounding)
        spread = np.where(lone, np.maximum(spread, magnitude), spread)
        if geometry.bounds is None:
            return spread
        sides = geometry.inward * (geometry.bounds[1] - geometry.bounds[0])
        boxed = math.sqrt((sides**2).sum() / (12 * geometry.n * geometry.r))
        return np.where(self.counts.max(axis=1) <= 2, np.maximum(spread, boxed), spread)

    def neighbour(self, rank: int, usable: Bools) -> Floats:
        """The distance from each value to the `rank`-th nearest usable one in its view."""
        limits, itself = 100 * self.spread[self.event], np.arange(len(self.cell))
        return nearest(self.values, self.start, self.cell, self.values, limits, rank, usable, itself)[1]

    def closest(self, cells: Ints, targets: Floats, limits: Floats) -> tuple[Ints, Floats]:
        """The value nearest to each target, and the distance; -1 and the limit if none is that near."""
        usable, none = np.ones(len(self.cell), bool), np.full(len(cells), -1)
        return nearest(self.values, self.start, cells, targets, limits, 1, usable, none)

    @cached_property
    def gaps(self) -> Floats:
        return self.neighbour(1, np.ones(len(self.cell), bool))

    @cached_property
    def log_density(self) -> Floats:
        """The log of the probability density, at each value, of its view's values."""
        geometry, counts = self.geometry, self.counts.ravel()[self.cell]
        lengths = np.maximum((geometry.views**2).sum(axis=2), 1e-12)
        smooth = np.zeros(len(self.cell))
        for axis, column in enumerate(self.values.T):
            borrowed = _BORROWED * self.radius[:, None] ** 2 * lengths[:, axis]
            variance = ((self.by_cell(column**2) + borrowed) / (self.counts + _BORROWED)).ravel()[self.cell]
            smooth += _log_student(column**2 / variance, 1) - np.log(variance) / 2
        if counts.max(initial=0) <= _NEIGHBOURS:
            return smooth
        # Values in clusters meet by chance more often. So do their points, which cancels part of it.
        r = geometry.r
        reach = np.maximum(self.neighbour(_NEIGHBOURS, counts > _NEIGHBOURS), 1e-3 * self.spread[self.event])
        ball = r / 2 * math.log(math.pi) - math.lgamma(r / 2 + 1) + r * np.log(reach)
        excess = np.maximum(np.log((_NEIGHBOURS - 1) / 2 / counts) - ball - smooth, 0)
        return np.asarray(smooth + (counts > _NEIGHBOURS) * excess * (1 - geometry.d / (geometry.n * r)))

    def log_prior(self, points: Floats, event: Ints) -> Floats:
        """The log of the probability density of points."""
        d, radius = self.geometry.d, self.radius[event]
        return _log_student(np.einsum("td,td->t", points, points) / radius**2, d) - d * np.log(radius)


def _log_student(square: Floats, d: int) -> Floats:
    constant = math.lgamma((_TAIL + d) / 2) - math.lgamma(_TAIL / 2) - d / 2 * math.log(_TAIL * math.pi)
    return np.asarray(constant - (_TAIL + d) / 2 * np.log1p(square / _TAIL))
