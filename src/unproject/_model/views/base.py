"""What the engines need to know about any kind of view."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.output import PathLike, write_whole
from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.coverage import Coverage

KEPT = "_designs"
"""The attribute in which reused views keep their designs. It is not pickled."""
FILE_FORMAT, FILE_VERSION = "unproject views", 1
_SMOOTH_OVER = 0.15
"""The share of a series over which a smooth error stays alike."""
_SLIGHT = 0.01
"""Patterns of error with less variance than this are left out."""


@dataclass(frozen=True, eq=False)
class Part:
    """Some parameters that each view has, and how far they may be from what was given."""

    doubt: Floats
    """Shape (n, p): the standard deviation of each parameter, before any value is seen."""
    by_default: bool = True
    """Whether `refine=True` fits it."""
    optional: bool = False
    """Whether it is fitted only if it explains more than its freedom costs."""
    smooth_in: Floats | None = None
    """Shape (n,): a quantity, such as the tilt, along which the error changes slowly."""
    erratic: float = 0.0
    """For a smooth part, each view's further error of its own, as a multiple of `doubt`."""
    shared: float = 0.0
    """For a smooth part, a further error that is the same in all views, as a multiple of `doubt`."""

    @cached_property
    def modes(self) -> Floats:
        """Shape (n, q): orthogonal patterns of error over the views, each of its expected size."""
        if self.smooth_in is None:
            return np.eye(len(self.doubt))
        gaps = (self.smooth_in[:, None] - self.smooth_in) / (_SMOOTH_OVER * np.ptp(self.smooth_in) or 1.0)
        covariance = np.exp(-(gaps**2) / 2) + self.erratic**2 * np.eye(len(gaps)) + self.shared**2
        sizes, patterns = np.linalg.eigh(covariance)
        return np.asarray(patterns[:, sizes > _SLIGHT] * np.sqrt(sizes[sizes > _SLIGHT]))


class Views(ABC):
    """n views, each of which takes a point with d coordinates to a value with r.

    A linear kind needs only `numbers` and `shifts`. Any other also overrides `predict`, `jacobian` and
    `matrices` and, if a lens bends its rays, `rectify`.
    """

    linear: ClassVar[bool] = True
    """Whether a value is exactly `numbers @ point + shifts`, as the solvers for complete rows need."""
    stored: ClassVar[bool] = True
    """Whether `numbers` exists. An operator has only products, and its engine checks what it leaves free."""

    numbers: Numbers
    """Shape (n, r, d): the directions or, for views that are not linear, the Jacobian in mid-scene."""
    shifts: Numbers | None = None
    """Shape (n, r): what a linear view adds to its values."""
    coverage: Coverage = Coverage()

    def _freeze(self, **attributes: Any) -> None:
        """Set attributes, once, from a constructor."""
        for value in attributes.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} cannot be changed; make a new one")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != KEPT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._freeze(**state)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, r, d)."""
        return tuple(self.numbers.floats.shape)

    def project(self, points: Any) -> Floats:
        """The values that points give, whether or not each view can see them.

        Parameters
        ----------
        points : (k, d)

        Returns
        -------
        (n, k) for scalar views, or (n, k, r)

        Raises
        ------
        InputError
            If the points do not have the views' dimension.

        Examples
        --------
        >>> unproject.Projections([[1, 0], [1, 1]], offsets=[0, 10]).project([[1, 2], [3, 4]]).tolist()
        [[1.0, 3.0], [13.0, 17.0]]
        """
        given, (_, r, d) = as_numbers(points, "points").floats, self.shape
        if given.ndim > 2 or given.shape[-1:] != (d,):
            raise InputError(f"points must have shape (k, {d}) to go with these views, not {given.shape}")
        values = self.coverage.fold(self.predict(given.reshape(-1, d)))
        return values[:, :, 0] if r == 1 else values

    def predict(self, points: Floats) -> Floats:
        """Shape (n, k, r): the values of points (k, d), before any folding."""
        values = (self.numbers.floats @ points.T).transpose(0, 2, 1)
        return values if self.shifts is None else values + self.shifts.floats[:, None]

    def jacobian(self, points: Floats) -> Floats:
        """Shape (n, k, r, d): how each value follows its point."""
        n, r, d = self.shape
        return np.broadcast_to(self.numbers.floats[:, None], (n, len(points), r, d))

    def visible(self, points: Floats) -> Bools:
        """Shape (n, k): whether each view can see each point."""
        depths = self.matrices[:, -1, :-1] @ points.T + self.matrices[:, -1, -1:]
        return (depths > 0) & self.coverage.sees(self.predict(points))

    @cached_property
    def matrices(self) -> Floats:
        """Shape (n, r + 1, d + 1): the projective maps from points to rectified values.

        The last row gives a point's depth, which is positive in front of the view.
        """
        n, r, d = self.shape
        matrices = np.zeros((n, r + 1, d + 1))
        matrices[:, :r, :d], matrices[:, r, d] = self.numbers.floats, 1.0
        matrices[:, :r, d] = 0.0 if self.shifts is None else self.shifts.floats
        return matrices

    def rectify(self, view: Ints, values: Floats) -> tuple[Floats, Floats] | None:
        """Values (m, r) of the given views as `matrices` would give them; None if they already are.

        The second array, (m, r), is the factor by which that stretches the noise of each coordinate.
        """
        return None

    def central(self) -> Self:
        """The views that `matrices` describe, which give the rectified values."""
        return self

    def with_lenses_of(self, other: Self) -> Self:
        """The inverse of `other.central()`, for views that have moved since."""
        return self

    @abstractmethod
    def select(self, rows: Ints) -> Self:
        """Some of the views, with all that is known about them."""

    @property
    def scene(self) -> Floats | None:
        """Shape (2, d): a box that the views look at, if they suggest one: a guess, never a bound."""
        return None

    @abstractmethod
    def parts(self, reach: float) -> dict[str, Part]:
        """What `refine` can fit, by name, for values that lie within about `reach` of their middle."""

    @abstractmethod
    def by_part(self, name: str, points: Floats) -> Floats:
        """Shape (n, k, r, p): how each value follows its own view's parameters of one part."""

    @abstractmethod
    def moved(self, steps: dict[str, Floats]) -> Self:
        """A copy with the parameters of some parts changed, each by a step of shape (n, p)."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """All that the views hold, as the arguments of `from_record`."""

    @classmethod
    def from_record(cls, **arguments: Any) -> Self:
        return cls(**arguments)

    def save(self, path: PathLike, names: Any = None) -> None:
        """Write the views as JSON, which `read_views` reads. The file appears whole or not at all.

        Parameters
        ----------
        path : str or path
        names : list of n strings, optional
            What the `view` column of a table of values calls the views.

        Raises
        ------
        InputError
            If the path cannot be written.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     unproject.TiltSeries([-30, 0, 30], axis=85).save(pathlib.Path(folder, "series.json"))
        ...     unproject.read_views(pathlib.Path(folder, "series.json"))
        <TiltSeries: 3 images from -30 to 30 degrees, axis at 85>
        """
        if names is not None and len(names := [str(name) for name in names]) != len(self):
            raise InputError(f"names has {len(names)} entries for {len(self)} views")
        record = {"format": FILE_FORMAT, "version": FILE_VERSION, "kind": type(self).__name__, "names": names}
        lines = [
            f"{json.dumps(name)}: {json.dumps(_plain(entry), ensure_ascii=False, allow_nan=False)}"
            for name, entry in (record | self.record()).items()
            if entry is not None
        ]
        with write_whole(path) as file:
            file.write(("{\n  " + ",\n  ".join(lines) + "\n}\n").encode())


def _plain(entry: Any) -> Any:
    """For JSON. Infinities, and numbers with more digits than float64 keeps, become text."""
    if isinstance(entry, dict):
        return {name: _plain(each) for name, each in entry.items()}
    if isinstance(entry, np.ndarray | np.generic):
        return _plain(entry.tolist())
    if isinstance(entry, list):
        return [_plain(each) for each in entry]
    if isinstance(entry, Fraction) or entry in (np.inf, -np.inf):
        return str(entry)
    return entry
