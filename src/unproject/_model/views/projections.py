"""Parallel projections: a value is `directions @ point + offsets`."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIMENSION
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Floats, Ints
from unproject._model.views.base import Part, Views
from unproject._model.views.coverage import Coverage, per_view, read_coverage

_DIRECTION_DOUBT = 0.02
"""Of a direction that needs refining, as a share of its length: about a degree."""


class Projections(Views):
    """Views that project points along known directions.

    An object keeps its factorisations, so later calls that reuse it are cheaper than with a plain array.

    Parameters
    ----------
    directions : (n, d), or (n, r, d) for vector views
    offsets : (n,) or (n, r), optional
        A value is `directions @ point + offsets`.
    period : (n,) or (n, r), optional
        Values are known only modulo this, as in a folded spectrum; `inf` for none. Calls then need `bounds`.
    field : (low, high), optional
        What each view can see, each edge spread to (n,) or (n, r). A point outside it is not a miss.
    dead : list, optional
        For each view, a list of (low, high) intervals or boxes in which it sees nothing.

    Raises
    ------
    InputError
        If an argument has the wrong shape or an impossible entry.

    Examples
    --------
    >>> planes = unproject.Projections([[1, 0], [0, 1], [-1, -1]], offsets=[0, 0, 511])
    >>> unproject.recover(planes, [[200, 31], [150, 97], [383, 161]]).points.round(6).tolist()
    [[31.0, 97.0], [200.0, 150.0]]
    """

    def __init__(
        self, directions: Any, *, offsets: Any = None, period: Any = None, field: Any = None, dead: Any = None
    ) -> None:
        numbers = read_directions(directions).map(_sealed)
        n, r, _ = numbers.floats.shape
        shifts = None
        if offsets is not None:
            shifts = as_numbers(offsets, "offsets").map(lambda each: _sealed(per_view(each, "offsets", n, r)))
        self._freeze(numbers=numbers, shifts=shifts, coverage=read_coverage(n, r, field, dead, period))

    @classmethod
    def of(cls, numbers: Numbers, shifts: Numbers | None = None, coverage: Coverage | None = None) -> Self:
        """From parts that are valid already, without copying them."""
        views = cls.__new__(cls)
        views._freeze(numbers=numbers, shifts=shifts, coverage=coverage or Coverage())
        return views

    def select(self, rows: Ints) -> Self:
        shifts = None if self.shifts is None else self.shifts.map(lambda array: array[rows])
        return self.of(self.numbers.map(lambda array: array[rows]), shifts, self.coverage.select(rows))

    @property
    def directions(self) -> Floats:
        """Shape (n, d) for scalar views, or (n, r, d)."""
        return self._as_given(self.numbers.floats, 1)

    @property
    def offsets(self) -> Floats:
        """Shape (n,) or (n, r); zeros if none were given."""
        return self._as_given(np.zeros(self.shape[:2]) if self.shifts is None else self.shifts.floats, 1)

    @property
    def period(self) -> Floats | None:
        return None if self.coverage.period is None else self._as_given(self.coverage.period, 1)

    @property
    def field(self) -> Floats | None:
        return None if self.coverage.field is None else self._as_given(self.coverage.field, 2)

    @property
    def dead(self) -> list[Floats] | None:
        if self.coverage.dead is None:
            return None
        padded = self.coverage.dead.transpose(1, 2, 0, 3)
        return [self._as_given(boxes[~np.isnan(boxes[:, 0, 0])], 2) for boxes in padded]

    def parts(self, reach: float) -> dict[str, Part]:
        n, r, d = self.shape
        lengths = np.repeat(np.linalg.norm(self.numbers.floats, axis=2), d, axis=1)
        return {
            "offsets": Part(np.full((n, r), reach)),
            "directions": Part(_DIRECTION_DOUBT * lengths, by_default=False),
        }

    def by_part(self, name: str, points: Floats) -> Floats:
        n, r, d = self.shape
        if name == "offsets":
            return np.broadcast_to(np.eye(r), (n, len(points), r, r))
        each = np.einsum("ab,kd->kabd", np.eye(r), points).reshape(len(points), r, r * d)
        return np.broadcast_to(each, (n, *each.shape))

    def moved(self, steps: dict[str, Floats]) -> Self:
        numbers, shifts = self.numbers, self.shifts
        if "directions" in steps:
            numbers = Numbers(numbers.floats + steps["directions"].reshape(self.shape))
        if "offsets" in steps:
            shifts = Numbers(steps["offsets"] + (0.0 if shifts is None else shifts.floats))
        return self.of(numbers, shifts, self.coverage)

    def record(self) -> dict[str, Any]:
        exact = {"directions": self.numbers, "offsets": self.shifts}
        return {
            name: None if numbers is None else self._as_given(_every_digit(numbers), 1)
            for name, numbers in exact.items()
        } | {"period": self.period, "field": self.field, "dead": self.dead}

    @classmethod
    def from_record(cls, **arguments: Any) -> Self:
        for name in {"directions", "offsets"} & set(arguments):
            if "/" in str(arguments[name]):
                arguments[name] = np.frompyfunc(Fraction, 1, 1)(np.array(arguments[name], dtype=object))
        return cls(**arguments)

    def _as_given(self, array: Floats, axis: int) -> Floats:
        """Read-only, and without the axis of a scalar value's one coordinate."""
        shown = array.squeeze(axis) if self.shape[1] == 1 else array.view()
        shown.flags.writeable = False
        return shown

    def __repr__(self) -> str:
        n, r, d = self.shape
        parts = {"offsets": self.shifts, **vars(self.coverage)}
        extras = "".join(f", with {name}" for name, part in parts.items() if part is not None)
        return (
            f"<Projections: {n} {'scalar' if r == 1 else f'{r}-coordinate'} views of {d} dimensions{extras}>"
        )


def _every_digit(numbers: Numbers) -> Any:
    """Floats or decimal text as they were given, and anything else as fractions."""
    if numbers.given is None:
        return numbers.floats
    if all(isinstance(entry, str) for entry in numbers.given.flat):
        return numbers.given
    above, below = numbers.scaled
    return above * Fraction(1, below)


def _sealed(array: Any) -> Any:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


def as_views(directions: Any) -> Views:
    """The first argument of a public call as views. A plain array is not copied."""
    return directions if isinstance(directions, Views) else Projections.of(read_directions(directions))


def read_directions(directions: Any) -> Numbers:
    """Validate the caller's directions, and give them the shape (n, r, d)."""
    numbers = as_numbers(directions, "directions")
    shape = numbers.floats.shape
    if not numbers.floats.size:
        raise InputError(f"directions is empty: its shape is {shape}")
    if len(shape) not in (2, 3):
        raise InputError(f"directions must have shape (n, d), or (n, r, d) for vector views, not {shape}")
    if shape[-1] > MAX_DIMENSION:
        raise InputError(f"directions has {shape[-1]:,} columns, above the limit of {MAX_DIMENSION:,}")
    if not numbers.floats.any():
        raise InputError("directions is all zeros")
    return numbers.map(lambda array: array[:, None, :]) if len(shape) == 2 else numbers
