"""How a camera departs from a pinhole.

A lens takes a ray's slopes (x / z, y / z), in the camera's frame, to those that a pinhole would need to give
the same pixel. Its methods take flat or (n, k) arrays, with `view` broadcasting against them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from unproject._model.types import Bools, Floats, Ints

_NEWTON_STEPS = 30
_SETTLED = 1e-7
"""A Newton step this small leaves an error of its square, which is float64's rounding."""
_RADII = np.tan(np.linspace(0, np.pi / 2, 2048, endpoint=False)[1:])
"""The slopes at which a lens is tested for folding back."""


class Derivatives(NamedTuple):
    """`xy` is how the bent x follows y, and `xz` how it follows the depth along one ray."""

    xx: Floats
    xy: Floats
    yx: Floats
    yy: Floats
    xz: Any = 0.0
    yz: Any = 0.0


@dataclass(frozen=True, eq=False)
class Lens(ABC):
    @abstractmethod
    def bend(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> tuple[Floats, Floats]:
        """The bent slopes. With no depth, those of the best central approximation."""

    @abstractmethod
    def derivatives(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> Derivatives: ...

    @cached_property
    def reach(self) -> Floats:
        """Shape (n,): the length of (x, y) past which the formula folds back into the image."""
        view = np.arange(len(getattr(self, fields(self)[0].name)))[:, None]
        rising = np.ones((len(view), len(_RADII)), bool)
        with np.errstate(all="ignore"):
            for c, s in (1, 0), (0, 1), (-1, 0), (0, -1):
                x, y = self.bend(view, c * _RADII, s * _RADII, None)
                rising &= np.diff(c * x + s * y, prepend=0.0) > 0
        return np.where(rising.all(axis=1), np.inf, _RADII[np.maximum(rising.argmin(axis=1) - 2, 0)])

    def admits(self, view: Ints, x: Floats, y: Floats) -> Bools:
        return x * x + y * y <= self.reach[view] ** 2

    def unbend(self, view: Ints, bent_x: Floats, bent_y: Floats) -> tuple[Floats, Floats, Derivatives]:
        """The slopes within `reach` that bend to these, by Newton's method, and the derivatives there."""
        x, y, reach = bent_x, bent_y, np.minimum(self.reach, _RADII[-1])[view]
        for _ in range(_NEWTON_STEPS):
            inside = reach / np.maximum(np.sqrt(x * x + y * y), reach)
            x, y = x * inside, y * inside
            (u, v), by = self.bend(view, x, y, None), self.derivatives(view, x, y, None)
            u, v, area = bent_x - u, bent_y - v, by.xx * by.yy - by.xy * by.yx
            step_x, step_y = (by.yy * u - by.xy * v) / area, (by.xx * v - by.yx * u) / area
            x, y = x + step_x, y + step_y
            if not (np.abs(step_x) + np.abs(step_y) > _SETTLED).any():
                break
        inside = reach / np.maximum(np.sqrt(x * x + y * y), reach)
        return x * inside, y * inside, by

    def select(self, rows: Ints) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})


@dataclass(frozen=True, eq=False)
class Distortion(Lens):
    """OpenCV's radial and tangential model."""

    coefficients: Floats
    """Shape (n, 8): k1, k2, p1, p2, k3, k4, k5, k6."""

    def bend(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> tuple[Floats, Floats]:
        k1, k2, p1, p2, k3, k4, k5, k6 = self.coefficients.T[:, view]
        s = x * x + y * y
        gain = 1 + s * (k1 + s * (k2 + s * k3))
        if self.coefficients[:, 5:].any():
            gain /= 1 + s * (k4 + s * (k5 + s * k6))
        gain += 2 * (p1 * y + p2 * x)
        return x * gain + p2 * s, y * gain + p1 * s

    def derivatives(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> Derivatives:
        k1, k2, p1, p2, k3, k4, k5, k6 = self.coefficients.T[:, view]
        s = x * x + y * y
        gain, rate = 1 + s * (k1 + s * (k2 + s * k3)), 2 * k1 + s * (4 * k2 + s * (6 * k3))
        if self.coefficients[:, 5:].any():
            below = 1 + s * (k4 + s * (k5 + s * k6))
            gain /= below
            rate = (rate - gain * (2 * k4 + s * (4 * k5 + s * (6 * k6)))) / below
        gain += 2 * (p1 * y + p2 * x)
        cross = x * (y * rate + 2 * p1) + 2 * p2 * y
        return Derivatives(gain + x * (x * rate + 4 * p2), cross, cross, gain + y * (y * rate + 4 * p1))


@dataclass(frozen=True, eq=False)
class Fisheye(Lens):
    """OpenCV's fisheye model: the radius in the image is an odd polynomial of the angle to the axis."""

    coefficients: Floats
    """Shape (n, 4)."""

    def _gain(self, view: Ints, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        k1, k2, k3, k4 = self.coefficients.T[:, view]
        radius = np.sqrt(x * x + y * y + 1e-30)
        angle = np.arctan(radius)
        s = angle * angle
        return angle * (1 + s * (k1 + s * (k2 + s * (k3 + s * k4)))) / radius, s, radius * radius

    def bend(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> tuple[Floats, Floats]:
        gain = self._gain(view, x, y)[0]
        return x * gain, y * gain

    def derivatives(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> Derivatives:
        k1, k2, k3, k4 = self.coefficients.T[:, view]
        gain, s, square = self._gain(view, x, y)
        outward = (1 + s * (3 * k1 + s * (5 * k2 + s * (7 * k3 + s * (9 * k4))))) / (1 + square)
        rate = (outward - gain) / square
        return Derivatives(gain + x * x * rate, x * y * rate, x * y * rate, gain + y * y * rate)


@dataclass(frozen=True, eq=False)
class Correction(Lens):
    """A fitted polynomial in the slopes and the inverse depth, in which straight rays are linear.

    Depth matters when rays do not meet in one centre, as behind a window into water.
    """

    coefficients: Floats
    """Shape (n, 2, i, j, l): of the monomials in the three scaled variables."""
    middle: Floats
    """Shape (n, 3): the x, y and inverse depth of the middle of the calibration target."""
    radius: Floats
    """Shape (n, 3): half their ranges over the target."""
    trusted: Floats
    """Shape (n, 3): the scaled variables stop at plus or minus this, since polynomials run wild beyond."""

    @cached_property
    def reach(self) -> Floats:
        return np.full(len(self.middle), np.inf)

    def _evaluate(self, view: Ints, x: Floats, y: Floats, depth: Floats | None, slopes: bool) -> Floats:
        """Shape (1 or 4, 2, ...): the correction and, if asked, its derivatives by the three variables."""
        view, x, y, inverse = np.broadcast_arrays(view, x, y, 0.0 if depth is None else 1 / depth)
        found = np.empty((4 if slopes else 1, 2, *x.shape))
        for i, table in enumerate(self.coefficients[..., : 1 if depth is None else None]):
            own = view == i
            scaled = np.stack([x[own], y[own], inverse[own]]) - self.middle[i, :, None]
            scaled /= self.radius[i, :, None]
            held = np.clip(scaled, -self.trusted[i, :, None], self.trusted[i, :, None])
            powers = [_powers(row, size) for row, size in zip(held, table.shape[1:], strict=True)]
            found[0][:, own] = _polynomial(table, *powers)
            for axis in range(3 * slopes):
                lowered = list(powers)
                lowered[axis] = np.arange(len(powers[axis]))[:, None] * np.roll(powers[axis], 1, axis=0)
                free = (held[axis] == scaled[axis]) / self.radius[i, axis]
                found[1 + axis][:, own] = _polynomial(table, *lowered) * free
        return found

    def bend(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> tuple[Floats, Floats]:
        added = self._evaluate(view, x, y, depth, False)[0]
        return x + added[0], y + added[1]

    def derivatives(self, view: Ints, x: Floats, y: Floats, depth: Floats | None) -> Derivatives:
        _, by_x, by_y, by_inverse = self._evaluate(view, x, y, depth, True)
        by_depth = by_inverse * (0.0 if depth is None else -1 / depth**2)
        return Derivatives(1 + by_x[0], by_y[0], by_x[1], 1 + by_y[1], *by_depth)


def _powers(row: Floats, count: int) -> Floats:
    return np.polynomial.polynomial.polyvander(row, count - 1).T


def _polynomial(table: Floats, x: Floats, y: Floats, z: Floats) -> Floats:
    """Shape (2, m), from the powers of each variable."""
    inner = (np.moveaxis(table, 1, 3).reshape(-1, len(x)) @ x).reshape(2, len(y), len(z), x.shape[1])
    return np.asarray(np.einsum("clm,lm->cm", np.einsum("cjlm,jm->clm", inner, y), z))
