"""What the engines need to know about any kind of view."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.coverage import Coverage

_DESIGNS_KEPT = 4
"""Choices of noise and bounds whose factorisations a reused object holds on to."""


class Views(ABC):
    """n views, each of which takes a point with d coordinates to a value with r.

    A linear kind needs only `numbers` and `shifts`. Any other also overrides `predict`, `jacobian` and
    `matrices` and, if a lens bends its rays, `rectify`.
    """

    linear: ClassVar[bool] = True
    """Whether a value is exactly `numbers @ point + shifts`, as the solvers for complete rows need."""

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
        return {name: value for name, value in vars(self).items() if name != "_derived"}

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

    @abstractmethod
    def select(self, rows: Ints) -> Self:
        """Some of the views, with all that is known about them."""

    def derived_under(self, key: Any) -> dict[Any, Any]:
        """The store for what is worked out from these views under one choice of noise and bounds."""
        stores = vars(self).setdefault("_derived", {})
        if key not in stores and len(stores) >= _DESIGNS_KEPT:
            stores.clear()
        store: dict[Any, Any] = stores.setdefault(key, {})
        return store
