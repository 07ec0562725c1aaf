"""How finely the response was recorded. No component can be known to be tighter than that.

A flat line through equal responses fits them perfectly, however many there are, and its likelihood has no
bound. So a value that many rows share stands for an interval, as wide as the gap to the next value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._model.types import Floats

ROUNDING = 2.0**-48
"""The relative error of a sum of products in float64, with room to spare: 16 units in the last place."""
_FINEST_GRID = 1e-7
"""On a finer grid than this share of the range, rows do not line up exactly by chance."""
_OFF_GRID = 1e-3
"""A remainder below this share of the step may be rounding."""
_ATOM_SHARE, _ATOM_ROWS = 0.1, 10
"""A value this common bends lines whether or not a component settles on it."""
_MOSTLY = 0.8
"""A component with this share of its weight on one value describes that value, and no trend."""


@dataclass(frozen=True)
class Atom:
    """A value of the response that many rows share."""

    value: float
    share: float
    component: int | None
    """The component that does nothing but describe it, if any."""


def rounding_noise(response: Floats, least_rows: int) -> tuple[float, Floats | None]:
    """The noise of rounding to the response's grid; and each row's own, if ties make that more."""
    values, repeats = np.unique(response, return_counts=True)
    step = _grid_step(values)
    if len(values) == 1 or repeats.max() < least_rows:
        return step / math.sqrt(12), None
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    widths = np.where(repeats >= least_rows, np.minimum(gaps[:-1], gaps[1:]), 0)
    own = widths[np.searchsorted(values, response)] / math.sqrt(12)
    return step / math.sqrt(12), own if widths.max() > (1 + _OFF_GRID) * step else None


def find_atom(response: Floats, shares: Floats, least_rows: int) -> Atom | None:
    """The value that a component has settled on, or else one that is far commoner than rounding explains.

    `shares`, shape (k, n), are the memberships of distinct rows.
    """
    values, repeats = np.unique(response, return_counts=True)
    if len(values) == 1 or repeats.max() < least_rows:
        return None
    which = np.searchsorted(values, response)
    for j, own in enumerate(shares):
        held = np.bincount(which, own)
        if held.max() > _MOSTLY * held.sum():
            return Atom(float(values[held.argmax()]), repeats[held.argmax()] / len(response), j)
    second, first = np.sort(repeats)[-2:]
    if first >= max(_ATOM_ROWS, _ATOM_SHARE * len(response)) and (
        first > 2 * second or not _grid_step(values)
    ):
        return Atom(float(values[repeats.argmax()]), first / len(response), None)
    return None


def _grid_step(values: Floats) -> float:
    """The step of the grid that rising values were rounded to, a few perhaps excepted; zero for none."""
    if (step := _common_step(values)) or len(values) < 3:
        return step
    # Values off the grid, such as imputed ones, leave gaps that occur only once.
    gaps = np.diff(values)
    ranked, error = np.sort(gaps), _storage_error(values)
    repeated = ranked[1:][np.diff(ranked) <= error]
    if 2 * len(repeated) < len(gaps):
        return 0.0
    usual = repeated[np.searchsorted(repeated, gaps).clip(max=len(repeated) - 1)]
    return _common_step(values[1:][np.abs(usual - gaps) <= error])


def _common_step(values: Floats) -> float:
    """The step of which all gaps in rising values are multiples, by Euclid's algorithm; zero for none."""
    gaps = np.diff(values)
    if not len(gaps):
        return 0.0
    step = gaps.min()
    while step > _FINEST_GRID * gaps.sum():
        remainders = np.abs(gaps - step * np.rint(gaps / step))
        if not (off := remainders > _OFF_GRID * step).any():
            # Values only near a grid, such as a tight line over whole numbers, were not rounded to it.
            counts = np.rint(gaps / step)
            step = gaps.sum() / counts.sum()
            return float(step) if np.abs(gaps - step * counts).max() <= _storage_error(values) else 0.0
        step = remainders[off].min()
    return 0.0


def _storage_error(values: Floats) -> float:
    """How far a difference of two values may be off, through their format alone."""
    mantissas = np.frexp(values)[0]
    was_float32 = np.array_equal(mantissas.astype(np.float32), mantissas)
    return float(np.abs(values).max()) * (2.0**-22 if was_float32 else ROUNDING)
