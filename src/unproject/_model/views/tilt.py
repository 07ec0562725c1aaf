"""A tilt series: parallel projections about one axis, each image shifted, turned and scaled on its own."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Floats, Ints
from unproject._model.views.base import Part, Views
from unproject._model.views.coverage import per_view, read_size

_GENERATORS = {
    "rotation": np.array([[[0.0, -1.0], [1.0, 0.0]]]),
    "magnification": np.array([[[1.0, 0.0], [0.0, 1.0]]]),
    "stretch": np.array([[[1.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [1.0, 0.0]]]),
}
"""How a unit of each part changes the aligned image."""
_THICKNESS = 0.2
"""Of a typical specimen, as a share of the image's width."""


class TiltSeries(Views):
    """The images of a specimen tilted about one axis, as in electron tomography.

    Before alignment, image i shows `R(axis) @ [[cos a, 0, sin a], [0, 1, 0]] @ point`, where `R` turns
    counter-clockwise. `recover(..., refine=True)` aligns the images, and returns them as `result.views`.

    Parameters
    ----------
    angles : (n,)
        The tilts in degrees, in the order of the images.
    axis : float
        The angle of the tilt axis from the images' second axis, in degrees: IMOD's RotationAngle.
    size : (width, height), for all images or each, optional
        The field of view in pixels. With it, coordinates count from the corner; without, from the centre.

    Attributes
    ----------
    transforms : (n, 6)
        `A11 A12 A21 A22 DX DY`, the rows of IMOD's `.xf`. `A @ (pixel - centre) + D` is the aligned position.

    Raises
    ------
    InputError
        If an argument has the wrong shape, or a size is not positive.

    Examples
    --------
    >>> series = unproject.TiltSeries([-60, 0, 60], axis=90, size=(512, 512))
    >>> series.project([[100, 20, 0]]).round(6).tolist()
    [[[236.0, 306.0]], [[236.0, 356.0]], [[236.0, 306.0]]]
    """

    angles: Floats
    transforms: Floats
    aligned_directions: Floats
    """Shape (n, 2, 3): from points to the aligned images."""
    _to_raw: Floats
    _origins: Floats

    def __init__(self, angles: Any, axis: Any = 0.0, *, size: Any = None) -> None:
        tilts = as_numbers(angles, "angles").floats
        if tilts.ndim != 1 or not tilts.size:
            raise InputError(f"angles must have shape (n,), one for each image, not {tilts.shape}")
        turn = np.radians(per_view(as_numbers(axis, "axis").floats, "axis", len(tilts), 1))
        cos, sin = np.cos(turn), np.sin(turn)
        self._place(tilts, np.hstack([cos, sin, -sin, cos, 0 * turn, 0 * turn]) + 0.0, size)

    def _place(self, angles: Floats, transforms: Floats, size: Any) -> Self:
        coverage, tilts = read_size(size, len(angles)), np.radians(angles)
        aligned = np.zeros((len(angles), 2, 3))
        aligned[:, 0, 0], aligned[:, 0, 2], aligned[:, 1, 1] = np.cos(tilts), np.sin(tilts), 1.0
        to_raw = np.linalg.inv(transforms[:, :4].reshape(-1, 2, 2))
        centres = 0.0 if coverage.field is None else coverage.field[1] / 2
        shifts = centres - (to_raw @ transforms[:, 4:, None])[:, :, 0]
        self._freeze(
            angles=angles.copy(),
            transforms=transforms.copy(),
            numbers=Numbers(to_raw @ aligned),
            shifts=Numbers(shifts) if shifts.any() else None,
            coverage=coverage,
            aligned_directions=aligned,
            _to_raw=to_raw,
            _origins=shifts,
        )
        return self

    def select(self, rows: Ints) -> Self:
        size = None if self.size is None else self.size[rows]
        return self.__new__(type(self))._place(self.angles[rows], self.transforms[rows], size)

    @property
    def size(self) -> Floats | None:
        """Shape (n, 2): each image's width and height."""
        return None if self.coverage.field is None else self.coverage.field[1].copy()

    @property
    def axis(self) -> float:
        """The mean angle of the tilt axis, in degrees. `transforms` has each image's own."""
        a11, a12, a21, a22 = self.transforms[:, :4].sum(axis=0)
        return float(np.degrees(np.arctan2(a12 - a21, a11 + a22)))

    @property
    def scene(self) -> Floats | None:
        if self.size is None:
            return None
        return np.outer([-0.5, 0.5], [1, 1, _THICKNESS]) * self.size.min()

    def align(self, images: Ints, pixels: Floats) -> Floats:
        """Pixels (images, m, 2) as the aligned images show them, counted from the centre."""
        return (pixels - self._origins[images, None]) @ self.transforms[images, :4].reshape(-1, 2, 2).mT

    def unalign(self, images: Ints, aligned: Floats) -> Floats:
        return aligned @ self._to_raw[images].mT + self._origins[images, None]

    def parts(self, reach: float) -> dict[str, Part]:
        # A stage's errors: shifts are erratic, and the rest changes little from one tilt to the next.
        ones, order = np.ones((len(self), 1)), self.angles
        return {
            "shift": Part(reach * np.hstack([ones, ones])),
            "rotation": Part(np.radians(1.0) * ones, smooth_in=order, erratic=0.3, shared=10.0),
            "magnification": Part(0.01 * ones, smooth_in=order, erratic=0.4),
            "angle": Part(np.radians(0.4) * ones, smooth_in=order, erratic=0.6),
            "stretch": Part(0.003 * np.hstack([ones, ones]), optional=True, smooth_in=order),
        }

    def by_part(self, name: str, points: Floats) -> Floats:
        aligned, to_raw = self.aligned_directions, self._to_raw
        if name == "shift":
            return np.broadcast_to(to_raw[:, None], (len(self), len(points), 2, 2))
        if name == "angle":
            maps = (aligned @ [[0, 0, 1], [0, 0, 0], [-1, 0, 0]])[:, None]
        else:
            maps = _GENERATORS[name] @ aligned[:, None]
        return np.asarray((to_raw[:, None] @ maps @ points.T).transpose(0, 3, 2, 1))

    def moved(self, steps: dict[str, Floats]) -> Self:
        n = len(self)
        turn, zoom, tilt = (
            steps.get(name, np.zeros((n, 1))) for name in ("rotation", "magnification", "angle")
        )
        change = (
            np.exp(zoom) * np.hstack([np.cos(turn), -np.sin(turn), np.sin(turn), np.cos(turn)])
        ).reshape(n, 2, 2)
        if "stretch" in steps:
            change = change @ (np.eye(2) + np.tensordot(steps["stretch"], _GENERATORS["stretch"], 1))
        shifts = self.transforms[:, 4:] - steps.get("shift", 0.0)
        both = np.linalg.solve(change, np.dstack([self.transforms[:, :4].reshape(n, 2, 2), shifts]))
        transforms = np.hstack([both[:, :, :2].reshape(n, 4), both[:, :, 2]])
        return self.__new__(type(self))._place(self.angles + np.degrees(tilt[:, 0]), transforms, self.size)

    def record(self) -> dict[str, Any]:
        return {"angles": self.angles, "transforms": self.transforms, "size": self.size}

    @classmethod
    def from_record(cls, *, transforms: Any = None, **arguments: Any) -> Self:
        series = cls(**arguments)
        if transforms is None:
            return series
        rows = as_numbers(transforms, "transforms").floats
        if rows.shape != (len(series), 6) or not np.linalg.det(rows[:, :4].reshape(-1, 2, 2)).all():
            raise InputError(f"transforms must be {len(series)} rows of 6 numbers, none of them singular")
        return cls.__new__(cls)._place(series.angles, rows, series.size)

    def __repr__(self) -> str:
        span = f"{self.angles.min():.4g} to {self.angles.max():.4g} degrees"
        return f"<TiltSeries: {len(self)} images from {span}, axis at {self.axis:.4g}>"
