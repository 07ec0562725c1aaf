"""Values, and what else the instrument recorded with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Floats, Ints


class Observations:
    """The values of one event, with a noise for each and whatever else tells their points apart.

    Parameters
    ----------
    values : (n, k), (n, k, r), or a list of n arrays of any lengths
    noise : laid out like `values`, optional
        The standard deviation of each value; for vector views, of each value or of each coordinate.
    attributes : mapping of names to arrays with one number for each value, optional
        Things that a point shows about alike in every view, such as charge, time, brightness or size. NaN
        means not recorded. Each view's gain or offset, and the scatter, are learnt from the data.

    Raises
    ------
    InputError
        If `noise` or an attribute is not laid out like `values`, or a noise is not positive.

    Examples
    --------
    >>> hits = unproject.Observations([[1, 4], [2, 9], [3, 13]], noise=[[0.1, 0.2], [0.1, 0.2], [0.1, 0.2]])
    >>> unproject.recover([[1, 0], [0, 1], [1, 1]], hits).points.round(6).tolist()
    [[1.0, 2.0], [4.0, 9.0]]
    """

    def __init__(
        self, values: Any, *, noise: Any = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        if attributes is not None and not hasattr(attributes, "items"):
            raise InputError(f"attributes must map names to arrays, not {type(attributes).__name__}")
        numbers = read_lists(values, "values").map(np.array)
        self.recorded = Recorded(
            numbers=numbers,
            noise=None if noise is None else _read_noise(noise, numbers.floats),
            attributes={
                str(name): _beside(data, f"attributes[{name!r}]", numbers.floats.shape[:2], values)
                for name, data in ({} if attributes is None else attributes).items()
            },
        )

    @classmethod
    def of(cls, recorded: Recorded) -> Self:
        """From arrays that are valid already, without copying them."""
        observations = cls.__new__(cls)
        observations.recorded = recorded
        return observations

    @property
    def values(self) -> Floats:
        """Shape (n, m) or (n, m, r), with NaN in the empty places."""
        return self.recorded.numbers.floats

    @property
    def noise(self) -> Floats | None:
        return self.recorded.noise

    @property
    def attributes(self) -> Mapping[str, Floats]:
        return MappingProxyType(self.recorded.attributes)

    def __repr__(self) -> str:
        count = np.count_nonzero(~np.isnan(np.atleast_3d(self.values)[:, :, :1]))
        extras = ["noise"] * (self.noise is not None) + list(self.attributes)
        return (
            f"<Observations: {count} values in {len(self.values)} views{''.join(f', {e}' for e in extras)}>"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Recorded:
    """Observations as arrays, each entry where the caller put it, with NaN in the empty places."""

    numbers: Numbers
    """The values; shape (n, m, r) once they are matched to their views."""
    noise: Floats | None = None
    """Shaped like the values."""
    attributes: dict[str, Floats] = field(default_factory=dict)
    """Each of shape (n, m)."""

    def select(self, rows: Ints) -> Recorded:
        return Recorded(
            numbers=self.numbers.map(lambda array: array[rows]),
            noise=None if self.noise is None else self.noise[rows],
            attributes={name: array[rows] for name, array in self.attributes.items()},
        )


def read_recorded(values: Any, n: int, r: int, d: int) -> Recorded:
    """The second argument of a public call, for n views of r coordinates."""
    if not isinstance(values, Observations):
        return Recorded(numbers=_shaped(read_lists(values, "values"), n, r, d))
    recorded = values.recorded
    numbers = _shaped(recorded.numbers, n, r, d)
    noise = None if recorded.noise is None else recorded.noise.reshape(numbers.floats.shape)
    return Recorded(numbers=numbers, noise=noise, attributes=recorded.attributes)


def read_lists(data: Any, name: str) -> Numbers:
    """An array, or rows of any lengths padded with NaN into one."""
    if not _is_ragged(data):
        return as_numbers(data, name, allow_nan=True)
    rows = [as_numbers(row, f"{name}[{i}]", allow_nan=True).map(np.atleast_1d) for i, row in enumerate(data)]
    tails = [row.floats.shape[1:] if row.floats.size else None for row in rows]
    tail = max((tail for tail in tails if tail is not None), key=tails.count, default=())
    floats = np.full((len(rows), max(len(row.floats) for row in rows), *tail), np.nan)
    given = None if all(row.given is None for row in rows) else floats.astype(object)
    for i, row in enumerate(rows):
        if tails[i] not in (None, tail) and not {tails[i], tail} <= {(), (1,)}:
            expected = f"(m, {', '.join(map(str, tail))})" if tail else "(m,)"
            raise InputError(f"{name}[{i}] must have shape {expected}, not {row.floats.shape}")
        entries = row.map(lambda array: array.reshape(-1, *tail))
        floats[i, : len(entries.floats)] = entries.floats
        if given is not None:
            given[i, : len(entries.floats)] = entries.floats if entries.given is None else entries.given
    return Numbers(floats, given)


def _is_ragged(values: Any) -> bool:
    if getattr(values, "dtype", None) == np.dtype(object) and values.ndim == 1:
        return any(_length(row) >= 0 for row in values)
    return isinstance(values, list | tuple) and len(set(map(_length, values))) > 1


def _length(row: Any) -> int:
    return len(row) if isinstance(row, list | tuple) or getattr(row, "shape", ()) != () else -1


def _shaped(numbers: Numbers, n: int, r: int, d: int) -> Numbers:
    shape = numbers.floats.shape
    if shape == (n, 0):
        return Numbers(np.empty((n, 0, r)))
    if r == 1 and len(shape) in (1, 2) and shape[0] == n:
        return numbers.map(lambda array: array.reshape(n, -1, 1))
    if len(shape) == 3 and shape[0] == n and shape[2] == r:
        return numbers
    if not shape or not shape[0]:
        raise InputError(f"values must have a row for each of the {n} directions, and is empty or one number")
    if shape[0] == n:
        expected = f"({n}, k)" if r == 1 else f"({n}, k, {r})"
        hint = "; for projection matrices, pass Cameras.from_matrices(matrices)"
        hint *= (r, d, shape[2:]) == (3, 4, (2,))
        raise InputError(f"values must have shape {expected} to go with these directions, not {shape}{hint}")
    hint = ""
    if len(shape) > 1 and n == shape[1]:
        hint = "; values looks transposed: give one measurement a row"
    elif d in shape[:2]:
        which = "directions looks" if d == shape[0] else "both look"
        hint = f"; {which} transposed: give one measurement a row"
    raise InputError(f"directions has {n} rows but values has {shape[0]}{hint}")


def _beside(data: Any, name: str, shape: tuple[int, ...], values: Any) -> Floats:
    """One number for each value, shape (n, m)."""
    floats = read_lists(data, name).floats
    if floats.shape != shape:
        raise InputError(f"{name} must be laid out like the values, with shape {shape}, not {floats.shape}")
    if _is_ragged(data) or _is_ragged(values):
        for i, (ours, theirs) in enumerate(zip(map(_length, data), map(_length, values), strict=True)):
            if ours != theirs and _is_ragged(data) == _is_ragged(values):
                raise InputError(f"{name}[{i}] has {ours} entries, and values[{i}] has {theirs}")
    return floats.reshape(len(floats), -1).copy()


def _read_noise(noise: Any, values: Floats) -> Floats:
    levels = read_lists(noise, "noise").floats
    if levels.shape not in ((), values.shape[:2], values.shape):
        raise InputError(
            f"noise must be laid out like the values, with shape {values.shape}, not {levels.shape}"
        )
    levels = np.where(
        np.isnan(values), np.nan, levels.reshape(levels.shape + (1,) * (values.ndim - levels.ndim))
    )
    if (bad := ~(levels > 0) & ~np.isnan(values)).any():
        place = np.argwhere(bad)[0]
        raise InputError(f"noise{place[:2].tolist()} is {levels[tuple(place)]:g}; it must be positive")
    return levels
