"""Sort and refit: the alternating minimisation of Yi, Caramanis and Sanghavi, for complete rows."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints
from unproject._numerics.least_squares import LeastSquares

_WORTH_FREEING = 0.05
"""The share of the misfit that one row must hold. Smaller gains only creep through a local minimum."""


def row_order(predicted: Floats) -> Ints:
    """`argsort` along the rows. NumPy takes longer to start on a row of two than to compare them."""
    if predicted.shape[1] != 2:
        return np.argsort(predicted, axis=1)
    swapped = predicted[:, :1] > predicted[:, 1:]
    return np.asarray(swapped ^ np.arange(2))


def ranks(predicted: Floats) -> Ints:
    """The place of each entry in its row's ascending order."""
    order = row_order(predicted)
    places = np.empty_like(order)
    places[np.arange(len(order))[:, None], order] = np.arange(order.shape[1])
    return places


def arrange(values: Floats, predicted: Floats) -> Floats:
    """Each ascending row of `values`, put in the rank order of that row of `predicted`."""
    arranged = np.empty_like(values)
    arranged[np.arange(len(values))[:, None], row_order(predicted)] = values
    return arranged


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
