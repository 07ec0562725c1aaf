"""The views as the search sees them: projective maps, weighted to equal noise, in well-scaled coordinates."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from unproject._model.design import Design
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, kernel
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
        self.inward: Floats = scaling.fit.basis.T @ (scaling.fit.matrix / scaling.units)
        self.directions: Floats = np.ascontiguousarray(scaling.fit.basis.reshape(n, r, d))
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
        self.bounds = design.bounds
        self.spare: int = n * r - d
        self.fixing: int = -(-d // r)
        """The fewest views that can fix a point."""
        self.checking: int = min(self.fixing + 1, n)
        """The fewest that can also check it, or all there are."""
        self.few_views: bool = n - self.fixing <= _FEW_SPARE_VIEWS
        self.sizes: Any = ((0,) * d, (0,) * r) if (d, r) in _UNROLLED else (np.zeros(d), np.zeros(r))
        """Two things whose lengths are d and r. A tuple's length is known when a kernel is compiled."""
        self._routes: dict[int, Ints] = {}

    @cached_property
    def squared_outward(self) -> Floats:
        """Takes a flattened covariance to the variances of the caller's coordinates."""
        return (self.outward[:, :, None] * self.outward[:, None]).reshape(len(self.outward), -1)

    def project(self, points: Floats) -> Floats:
        """Shape (points, n, r). Not through BLAS, whose rounding depends on how many points there are."""
        images = np.empty((len(points), self.n, self.r))
        _project(self.matrices, np.ascontiguousarray(points), images)
        return images

    def to_caller(self, points: Floats) -> Floats:
        return np.asarray(np.einsum("td,cd->tc", points, self.outward))

    def from_caller(self, points: Floats) -> Floats:
        return np.asarray(np.einsum("tc,dc->td", points, self.inward))

    def routes(self, firsts: Ints, *, in_turn: bool) -> Ints:
        """For each first view, the order in which to take them all: in turn, or the best predicted next."""
        if in_turn:
            return (firsts[:, None] + np.arange(self.n)) % self.n
        for first in set(firsts.tolist()) - set(self._routes):
            self._routes[first] = _best_predicted(self.directions, first, 3 * self.d + 12)
        return np.array([self._routes[first] for first in firsts.tolist()])


@bare_kernel
def _project(matrices: Floats, points: Floats, images: Floats) -> None:
    (count, n, r), d = images.shape, points.shape[1]
    for t in range(count):
        for i in range(n):
            depth = 1.0
            for c in range(r, -1, -1):
                image = matrices[i, c, d]
                for a in range(d):
                    image += matrices[i, c, a] * points[t, a]
                if c == r:
                    depth = image
                else:
                    images[t, i, c] = image / depth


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
