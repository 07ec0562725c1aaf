"""Sort and refit: the alternating minimisation of Yi, Caramanis and Sanghavi, for complete rows."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel
from unproject._numerics.least_squares import LeastSquares

Array = TypeVar("Array", Floats, Ints)
MET = 1e-4
"""The squared misfit, over the data's, below which sorting and refitting can finish a search."""
_SHORT = 10
_WORTH_FREEING = 0.05
"""The share of the misfit that one row must hold. Smaller gains only creep through a local minimum."""


def row_order(rows: Floats) -> Ints:
    """`argsort` along the rows. NumPy takes longer to start on a short one than to count through it."""
    return _count(np.ascontiguousarray(rows), False) if rows.shape[1] <= _SHORT else np.argsort(rows, axis=1)


def ranks(rows: Floats) -> Ints:
    """The place of each entry in its row's ascending order."""
    if rows.shape[1] <= _SHORT:
        return _count(np.ascontiguousarray(rows), True)
    places = np.empty(rows.shape, np.intp)
    np.put_along_axis(places, np.argsort(rows, axis=1), np.arange(rows.shape[1]), axis=1)
    return places


@kernel
def _count(rows: Floats, ranking: bool) -> Ints:
    """Each entry's place, or else each place's entry. NaN comes last, and equal entries keep their order."""
    n, k = rows.shape
    found, row = np.empty((n, k), np.intp), np.empty(k)
    for i in range(n):
        for j in range(k):
            row[j] = math.inf if math.isnan(rows[i, j]) else rows[i, j]
        for j in range(k):
            place = 0
            for other in range(k):
                place += (row[other] < row[j]) | ((row[other] == row[j]) & (other < j))
            found[i, j if ranking else place] = place if ranking else j
    return found


def pick(values: Array, places: Ints) -> Array:
    """`take_along_axis` along the rows for places from 0 up, in a third of the time."""
    return values.take(places + np.arange(0, values.size, values.shape[1])[:, None])


def arrange(values: Floats, predicted: Floats) -> Floats:
    """Each ascending row of `values`, put in the rank order of that row of `predicted`."""
    return pick(values, ranks(predicted))


def alternate(
    fit: LeastSquares, values: Floats, predicted: Floats, deadline: Deadline, steps: int = 200
) -> tuple[Floats, float]:
    """The arrangement of `values` that sorting and refitting settle on, and the noise level it implies."""
    squares, floor = math.inf, 1e-26 * float(np.vdot(values, values))
    for _ in range(steps):
        deadline.check()
        arranged = arrange(values, predicted)
        misfit = fit.misfit(arranged)
        before, squares = squares, float(np.vdot(misfit, misfit))
        predicted = arranged - misfit
        if squares <= floor:
            break
        if squares >= before * (1 - 1e-4) and not _free_one_row(fit, values, arranged, predicted, squares):
            break
    return arranged, math.sqrt(squares / max(fit.spare * (values.shape[1] - 1), 1))


def _free_one_row(
    fit: LeastSquares, values: Floats, arranged: Floats, predicted: Floats, squares: float
) -> bool:
    """A wrong row can pull the fit far enough to keep its order. Give the worst such row the others' word."""
    slack = np.maximum(1 - fit.leverage, 1e-9)[:, None]
    others = arranged + (predicted - arranged) / slack
    gains = (slack * ((arranged - others) ** 2 - (arrange(values, others) - others) ** 2)).sum(axis=1)
    row = int(gains.argmax())
    if gains[row] <= _WORTH_FREEING * squares:
        return False
    predicted[row] = others[row]
    return True
