"""The views as the search sees them: projective maps, weighted to equal noise, in well-scaled coordinates."""

from __future__ import annotations

from math import gcd
from typing import Any

import numpy as np

from unproject._model.design import Design
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, kernel
from unproject._numerics.scaling import scale_design

_FEW_SPARE_VIEWS = 5
"""With no more views than this beyond those that fix a point, every track can be listed."""
_UNROLLED = ((2, 1), (3, 2))
"""The (d, r) of strips and of images. Kernels are compiled afresh for these, and run three times as fast."""
_WIDE = 1e4


class Geometry:
    """Coordinates in which the views are orthonormal overall.

    A point seen in every view then has the same error, the noise, in each coordinate.
    """

    def __init__(self, design: Design) -> None:
        scaling, self.views = design.derived(scale_design, False), design.views
        self.n, self.r, self.d = n, r, d = design.n, design.r, scaling.fit.rank
        self.weights: Floats = scaling.weights.reshape(n, r)
        self.outward: Floats = np.ascontiguousarray(scaling.fit.inverse * scaling.units[:, None])
        """Takes a point to the caller's coordinates."""
        self.inward: Floats = np.ascontiguousarray(scaling.fit.basis.T @ (scaling.fit.matrix / scaling.units))
        self.directions: Floats = np.ascontiguousarray(scaling.fit.basis.reshape(n, r, d))
        self.log_stretch = float(np.log(np.linalg.svd(self.outward, compute_uv=False)).mean()) if d else 0.0
        """Of a typical length, on the way to the caller's coordinates."""
        self.linear: bool = design.views.linear
        given = design.views.matrices
        self.matrices: Floats = np.concatenate([given[:, :, :-1] @ self.outward, given[:, :, -1:]], axis=2)
        self.matrices[:, :r] *= self.weights[:, :, None]
        if self.linear:
            self.matrices[:, :r, :d] = self.directions
        period = design.views.coverage.period
        self.period: Floats = (
            np.zeros((n, r)) if period is None else np.nan_to_num(period * self.weights, posinf=0)
        )
        """Zero where values do not fold."""
        self.folded: bool = period is not None
        field = design.views.coverage.field
        self.field: Floats = (
            np.full((2, n, r), [[[-np.inf]], [[np.inf]]]) if field is None else field * self.weights
        )
        self.noise: float | None = None if design.noise is None else float(design.noise.min())
        self.lengths: Floats = np.maximum((self.directions**2).sum(axis=2), 1e-60)
        """Squared, of each direction."""
        self.bounds = np.empty((2, 0)) if design.bounds is None else design.bounds
        low, high = np.zeros((2, design.d)) if design.bounds is None else design.bounds
        self.middle, self.half_sides = self.inward @ (low + high) / 2, (high - low) / 2
        """Of the bounds: the middle in the search's coordinates, and the sides in the caller's."""
        self.bounded_spread = float(np.linalg.norm(self.inward * self.half_sides)) / (3 * n * r) ** 0.5
        """Of the values of points that fill the bounds."""
        self.spare: int = n * r - d
        self.fixing: int = -(-d // r)
        """The fewest views that can fix a point."""
        self.checking: int = min(self.fixing + 1, n)
        """The fewest that can also check it, or all there are."""
        self.few_views: bool = n - self.fixing <= _FEW_SPARE_VIEWS
        self.sizes: Any = ((0,) * d, (0,) * r) if (d, r) in _UNROLLED else (np.zeros(d), np.zeros(r))
        """Two things whose lengths are d and r. A tuple's length is known when a kernel is compiled."""
        self._routes: dict[int, Ints] = {}
        self._in_turn: Ints = (np.arange(n * self.few_views)[:, None] + np.arange(n)) % n

    def project(self, points: Floats) -> Floats:
        """Shape (points, n, r). Not through BLAS, whose rounding depends on how many points there are."""
        images = np.empty((len(points), self.n, self.r))
        _project(self.matrices, np.ascontiguousarray(points), images)
        return images

    def to_caller(self, points: Floats) -> Floats:
        return _transformed(self.outward, points)

    def from_caller(self, points: Floats) -> Floats:
        return _transformed(self.inward, points)

    def routes(self, count: int, turn: int) -> Ints:
        """From each of so many first views, the order in which to take them all.

        Few views are taken in turn. Of many, the first ones lie far apart and change with the `turn`.
        """
        if self.few_views:
            return self._in_turn[:count]
        stride = next(step for step in range(int(0.382 * self.n + 0.5), 2 * self.n) if gcd(step, self.n) == 1)
        firsts = [(place + 3 * turn) * stride % self.n for place in range(min(count, self.n))]
        for first in set(firsts) - set(self._routes):
            self._routes[first] = _best_predicted(self.directions, first, 3 * self.d + 12)
        return np.array([self._routes[first] for first in firsts])


def _transformed(matrix: Floats, points: Floats) -> Floats:
    images = np.empty((len(points), len(matrix)))
    _transform(matrix, np.ascontiguousarray(points), images)
    return images


@bare_kernel
def _transform(matrix: Floats, points: Floats, images: Floats) -> None:
    for t in range(len(points)):
        for c in range(len(matrix)):
            image = 0.0
            for a in range(points.shape[1]):
                image += matrix[c, a] * points[t, a]
            images[t, c] = image


@bare_kernel
def _project(matrices: Floats, points: Floats, images: Floats) -> None:
    (count, n, r), d = images.shape, points.shape[1]
    for t in range(count):
        for i in range(n):
            depth = homogeneous(matrices, i, r, points, t, d)
            for c in range(r):
                images[t, i, c] = homogeneous(matrices, i, c, points, t, d) / depth


@bare_step
def homogeneous(matrices: Floats, view: int, c: int, points: Floats, t: int, d: int) -> float:
    """One coordinate of a point's image before the division by the last, its depth."""
    image: float = matrices[view, c, d]
    for a in range(d):
        image += matrices[view, c, a] * points[t, a]
    return image


@kernel
def _best_predicted(directions: Floats, first: int, depth: int) -> Ints:
    """Take next the view that those so far predict best, as it offers the fewest values."""
    n, _, d = directions.shape
    order, gain, covariance = np.empty(n, np.intp), np.empty(d), np.empty((d, d))
    for i in range(n):
        order[i] = (first + i) % n
    for a in range(d * d):
        covariance[a // d, a % d] = _WIDE * n if a // d == a % d else 0.0
    trial = np.empty((d, d))
    for step in range(min(n, depth)):
        least, best = np.inf, step
        for place in range(step, n if step else 0):
            for a in range(d * d):
                trial[a // d, a % d] = covariance[a // d, a % d]
            volume = _observe(directions[order[place]], trial, gain)
            if 1 < volume < least * (1 - 1e-9):
                least, best = volume, place
        order[step], order[best] = order[best], order[step]
        _observe(directions[order[step]], covariance, gain)
    return order


@kernel
def _observe(view: Floats, covariance: Floats, gain: Floats) -> float:
    """Update the covariance for a value of unit noise, and return the determinant of its prediction's."""
    volume, (r, d) = 1.0, view.shape
    for c in range(r):
        variance = 1.0
        for a in range(d):
            gain[a] = 0.0
            for b in range(d):
                gain[a] += covariance[a, b] * view[c, b]
            variance += gain[a] * view[c, a]
        for a in range(d * d):
            covariance[a // d, a % d] -= gain[a // d] * gain[a % d] / variance
        volume *= variance
    return volume
