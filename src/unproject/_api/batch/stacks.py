"""Reads many events into arrays with a row for each."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, check_range
from unproject._model.observations import Observations, Recorded
from unproject._model.problem import make_problem
from unproject._model.types import Bools, Floats, Ints

LEAST_EVENTS = 5
"""Fewer are better left to show their own rates."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Valid events that recorded the same things, padded with NaN."""

    rows: Ints
    """Where each stood among those given."""
    values: Floats
    """Shape (events, n, m, r)."""
    noise: Floats | None = None
    attributes: dict[str, Floats] = field(default_factory=dict)

    @cached_property
    def counts(self) -> Ints:
        return np.count_nonzero(self.values[..., 0] == self.values[..., 0], axis=2)

    def __getitem__(self, chosen: Bools) -> Stack:
        if chosen.all():
            return self
        attributes = {name: array[chosen] for name, array in self.attributes.items()}
        return Stack(
            self.rows[chosen],
            self.values[chosen],
            None if self.noise is None else self.noise[chosen],
            attributes,
        )


def first_events(events: Iterable[Any], numbers: int) -> list[Any]:
    """Events from the start, until they hold so many numbers and are enough to learn from."""
    sample = []
    for event in events:
        sample.append(event)
        rows = event.values if isinstance(event, Observations) else getattr(event, "floats", event)
        rows = rows if isinstance(rows, list | tuple) else [rows]
        numbers -= sum(getattr(row, "size", len(row) if isinstance(row, Sized) else 1) for row in rows)
        if numbers <= 0 and len(sample) >= LEAST_EVENTS:
            break
    return sample


def read_stacks(
    design: Design, events: list[Any], k: Any, largest: int
) -> tuple[list[Stack], dict[int, InputError]]:
    """The valid events of up to `largest` numbers, and what is wrong with each invalid one."""
    if (plain := stack_plain(design, events)) is not None:
        return [plain] * (plain.values[0].size <= largest), {}
    kinds: dict[tuple[Any, ...], dict[int, Recorded]] = {}
    errors = {}
    for row, event in enumerate(events):
        try:
            if isinstance(event, InputError):
                raise event
            recorded = make_problem(design, event, k).recorded
        except InputError as error:
            errors[row] = error
        else:
            if recorded.numbers.floats.size <= largest:
                kinds.setdefault((recorded.noise is not None, *recorded.attributes), {})[row] = recorded
    return [
        Stack(
            np.array(list(group), np.intp),
            _pad([each.numbers.floats for each in group.values()]),
            _pad([each.noise for each in group.values()]) if noisy else None,
            {name: _pad([each.attributes[name] for each in group.values()]) for name in names},
        )
        for (noisy, *names), group in kinds.items()
    ], errors


def stack_plain(design: Design, events: list[Any]) -> Stack | None:
    """The events, if all are valid float64 arrays or lists of them. This spares reading each by itself."""
    arrays = [event.floats if type(event) is Numbers and event.given is None else event for event in events]
    kinds, n, r = set(map(type, arrays)), design.n, design.r
    ragged = kinds <= {list, tuple, np.ndarray} and kinds != {np.ndarray}
    if ragged and all(getattr(each, "ndim", 1) and len(each) == n for each in arrays):
        arrays = [row for each in arrays for row in each]
    elif ragged:
        return None
    if set(map(type, arrays)) != {np.ndarray} or {array.dtype for array in arrays} != {np.dtype(float)}:
        return None
    shapes, tails = {array.shape for array in arrays}, [(r,), ()] if r == 1 else [(r,)]
    if not all(
        len(shape) > 1 - ragged and (ragged or shape[0] == n) and shape[2 - ragged :] in tails
        for shape in shapes
    ):
        return None
    if len(shapes) > 1:
        stacked = _pad([array.reshape(1 if ragged else n, array.shape[1 - ragged], r) for array in arrays])
    else:
        stacked = np.array(arrays)
    stacked = stacked.reshape(len(events), n, stacked.size // (len(events) * n * r), r)
    absent = np.isnan(stacked)
    largest = np.fmax.reduce(np.abs(stacked).reshape(len(events), -1), axis=1, initial=0.0)
    try:
        for extreme in (largest.max(), largest.min(where=largest > 0, initial=1.0)):
            check_range(np.array(extreme), "values")
    except InputError:
        return None
    return None if (absent[..., 1:] != absent[..., :1]).any() else Stack(np.arange(len(events)), stacked)


def _pad(arrays: list[Any]) -> Floats:
    """Arrays that differ only in the length of their second axis, as one."""
    first = arrays[0]
    padded = np.full(
        (len(arrays), len(first), max(array.shape[1] for array in arrays), *first.shape[2:]), np.nan
    )
    for target, array in zip(padded, arrays, strict=True):
        target[:, : array.shape[1]] = array
    return padded
