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
        "solved" only if the chance is at least 0.99 that no point is false and none is lacking.
    message : str
        Why this status, and what to try next.
    assignment : (n, k) int
        Where in row i of `values`, as given, point j's value stands; -1 for none.
    unexplained : sequence of n int arrays
        The positions of the values that no point produced. Its `mask` gives them as one array.
    stderr : (k, d) float64
        Standard errors of the coordinates.
    probability : (k,) float64
        The chance that each point is real, and lies where `points` and `stderr` say.
    reliable : (k,) bool
        Which points have a probability of at least 0.95.
    views : Projections, TiltSeries or Cameras
        The views used, refined if that was asked.
    noise, residual
        The noise level used or estimated, and the root mean square misfit, in the units of `values`.
    precise_points : (k, d) array of Fraction, or None
        The points to the precision that the data supports, when that is above float64's.
    alternatives : tuple of arrays
        Other point sets that fit about as well.
    method, attempts
        What found the points; each solver tried, with its `method`, `seconds` and `outcome`.
    timed_out : bool
        Whether the time limit cut the work short.

    Examples
    --------
    >>> data = unproject.simulate(d=2, k=3, n=6, noise=0.001)
    >>> result = unproject.recover(data.directions, data.values)
    >>> result.points.shape, result.assignment.shape, result.reliable.tolist()
    ((3, 2), (6, 3), [True, True, True])
    """

    def plot(self, figure: Any = None) -> Any:
        """Draw the points, each view's residuals and the matches, and return the Matplotlib figure.

        It reads the input arrays, to which the result keeps a reference.
        """
        return plot_result(self, figure)

    def __repr__(self) -> str:
        return result_text(self)

    def _repr_html_(self) -> str:
        return result_html(self)


class RecoveryError(RuntimeError):
    """No answer could be established.

    Attributes
    ----------
    result : Result or None
        The best one found. None for `subset_sum` and `reference`.

    Examples
    --------
    >>> try:
    ...     unproject.recover([[1, 0], [0, 1]], [[1, 4], [2, 9]])
    ... except unproject.RecoveryError as error:
    ...     print(error.result.status)
    ambiguous
    """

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
    order: Ints = points[:, 0].argsort()
    first = points[order, 0]  # It nearly always settles the order.
    return np.lexsort(points.T[::-1]) if np.count_nonzero(first[1:] == first[:-1]) else order
