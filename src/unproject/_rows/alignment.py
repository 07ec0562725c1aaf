"""Gives each row's values to the points when some may be missed and some stray."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel
from unproject._rows.alternation import row_order

_BAND = 12
"""How far, beyond their numbers' difference, misses and strays may shift a row's order."""


def align(
    predicted: Floats, values: Floats, scales: Floats, gates: Floats, tails: float, widths: Floats | None
) -> Ints:
    """Shape (n, k): the place of each point's value in its ascending, NaN-padded row, or -1.

    It is the cheapest matching that keeps the order. A match costs the negative log of Student's density with
    `tails` degrees of freedom, over its peak; a miss costs its gate, and a stray nothing. `scales` and
    `gates` have an entry for each prediction, and `widths`, if any, scale the noise of each value.
    """
    places = np.full(predicted.shape, -1)
    given = (predicted, values, scales, gates, np.ones_like(values) if widths is None else widths)
    arrays: list[Any] = [*map(np.ascontiguousarray, given), row_order(predicted), float(tails), places]
    _align(*arrays)
    return places


@kernel
def _align(
    predicted: Floats,
    values: Floats,
    scales: Floats,
    gates: Floats,
    widths: Floats,
    order: Ints,
    tails: float,
    places: Ints,
) -> None:
    n, k = predicted.shape
    # gain[b] is the most that matching saves with the points so far and the first b values.
    gain = np.empty(values.shape[1] + 1)
    for i in range(n):
        m = values.shape[1]
        while m and math.isnan(values[i, m - 1]):
            m -= 1
        below, above = _BAND + max(k - m, 0), _BAND + max(m - k, 0)
        moves = np.zeros((k, min(below + above + 1, m)), np.int8)
        gain[:] = 0.0
        for a in range(k):
            j, first = order[i, a], max(a - below, 0)
            diagonal = gain[first]
            for b in range(first, min(a + above + 1, m)):
                score = (values[i, b] - predicted[i, j]) / (scales[i, j] * widths[i, b])
                matched = diagonal + gates[i, j] - (tails + 1) / 2 * math.log1p(score * score / tails)
                diagonal = gain[b + 1]
                gain[b + 1] = max(matched, diagonal, gain[b])
                moves[a, b - first] = 0 if gain[b + 1] == diagonal else 1 if gain[b + 1] == gain[b] else 2
        a, b = k - 1, m - 1
        while a >= 0 and b >= 0:
            b, first = min(b, a + above), max(a - below, 0)
            move = moves[a, b - first] if b >= first else 0
            if move == 2:
                places[i, order[i, a]] = b
            a, b = a - (move != 1), b - (move != 0)
