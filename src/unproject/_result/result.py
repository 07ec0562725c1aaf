"""What a recovery returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._result.fields import ResultFields, Status, Unexplained
from unproject._result.figure import plot_result
from unproject._result.text import result_html, result_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ResultFields):
    """Points, and the verdict on them.

    Attributes
    ----------
    points : (k, d) float64
        Rows in lexicographic order.
    status : Status
    message : str
        Why this status, and what to try next.
    assignment : (n, k) int
        Where in row i of `values`, as given, point j's value stands; -1 for none.
    unexplained : sequence of n int arrays
        The positions of the values that no point produced.
    stderr : (k, d) float64
        Standard errors of the coordinates.
    reliable : (k,) bool
        Which points have an established position.
    noise, residual
        The noise level used or estimated, and the root mean square misfit, in the units of `values`.
    precise_points : (k, d) array of Fraction, or None
        The points to the precision that the data supports, when that is above float64's.
    alternatives : tuple of arrays
        Other point sets that fit about as well.
    method, attempts
        What found the points; each solver tried, with its time and outcome.
    timed_out : bool
        Whether the time limit cut the work short.
    """

    def plot(self, figure: Any = None) -> Any:
        """Draw the points and the residuals, and return the Matplotlib figure."""
        return plot_result(self, figure)

    def __repr__(self) -> str:
        return result_text(self)

    def _repr_html_(self) -> str:
        return result_html(self)


class RecoveryError(RuntimeError):
    """No answer could be established. `result` holds the best one found, where there is one."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


def no_points(present: Bools, d: int, message: str, status: Status = Status.FAILED) -> Result:
    """The result when there is nothing to show. `present` marks the values, which all go unexplained."""
    return Result(
        points=np.empty((0, d)),
        status=status,
        message=message,
        assignment=np.empty((len(present), 0), dtype=np.intp),
        unexplained=Unexplained(present),
        stderr=np.empty((0, d)),
        reliable=np.empty(0, dtype=bool),
        noise=np.nan,
        residual=np.nan,
    )


def lexicographic_order(points: Floats) -> Ints:
    """The order in which a result lists its points."""
    return np.lexsort(points.T[::-1])
