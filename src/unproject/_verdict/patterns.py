"""The analysis of variance of each view's residuals: an offset, a part linear in the points, and the rest."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import fdtri

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_MOST_DIMENSIONS = 8
"""In more, only offsets are looked for."""
_FALSE_ALARM = 1e-4
_FLAT = 1e-9
"""A coordinate with less of its variance left by the others adds no term."""


def split_residuals(
    misfit: Floats, points: Floats, starts: Ints, spare: float
) -> tuple[Floats, Floats, Floats]:
    """Returns the coefficients (events, n, r, terms), the sizes of both parts (events, 2) and the noise left.

    Each event's points begin at its entry of `starts`. `spare` is the share of the values' freedom that
    fitting the points leaves. A size is zero unless that part shows.
    """
    events, (count, n, r), d = len(starts) - 1, misfit.shape, points.shape[1]
    terms = np.zeros((1 + d * (d <= _MOST_DIMENSIONS), count))
    patterns, (squares, dof) = np.zeros((events, n, r, len(terms))), np.zeros((2, 3, events))
    _analyse(misfit, points, starts, terms, patterns, squares, dof)
    dof *= spare
    numbers, left_dof = np.maximum(dof.sum(axis=0), 1), np.maximum(dof[2], 1)
    rest = np.maximum(squares[2], 1e-6 * (squares[0] + squares[1])) / left_dof
    squares, dof, sizes = squares[:2], dof[:2], np.zeros((2, events))
    if np.count_nonzero(shows := squares > 2 * dof * rest):
        event = shows.nonzero()[1]
        shows[shows] = (
            squares[shows] > fdtri(dof[shows], left_dof[event], 1 - _FALSE_ALARM) * dof[shows] * rest[event]
        )
        sizes[shows] = np.sqrt(((squares - dof * rest) / numbers)[shows])
    return patterns, sizes.T, np.sqrt(rest)


@bare_kernel
def _analyse(
    misfit: Floats,
    points: Floats,
    starts: Ints,
    terms: Floats,
    patterns: Floats,
    squares: Floats,
    dof: Floats,
) -> None:
    """Write the coefficients and, for each of the three parts, its sum of squares and its freedom."""
    for e in range(len(starts) - 1):
        first, last = starts[e], starts[e + 1]
        used = len(terms) if last - first > len(terms) + 1 else 1
        _orthonormalise(points, first, last, used, terms)
        for i in range(misfit.shape[1]):
            hits = 0
            for t in range(first, last):
                hits += not math.isnan(misfit[t, i, 0])
            for c in range(
                misfit.shape[2] if 3 * hits >= last - first else 0
            ):  # A few would fit any pattern.
                for t in range(first, last):
                    if not math.isnan(misfit[t, i, c]):
                        squares[2, e] += misfit[t, i, c] ** 2
                        for a in range(used):
                            patterns[e, i, c, a] += misfit[t, i, c] * terms[a, t]
                for a in range(used):
                    explained = patterns[e, i, c, a] ** 2 * (last - first) / hits
                    squares[min(a, 1), e] = squares[min(a, 1), e] + explained
                    squares[2, e] = squares[2, e] - explained
                dof[0, e], dof[1, e], dof[2, e] = dof[0, e] + 1, dof[1, e] + used - 1, dof[2, e] + hits - used


@bare_step
def _orthonormalise(points: Floats, first: int, last: int, used: int, terms: Floats) -> None:
    """A constant and the coordinates, made orthonormal over one event's points."""
    for a in range(used):
        whole = left = 0.0
        for t in range(first, last):
            terms[a, t] = points[t, a - 1] - points[first, a - 1] if a else 1.0
            whole += terms[a, t] ** 2
        for b in range(a):
            overlap = 0.0
            for t in range(first, last):
                overlap += terms[a, t] * terms[b, t]
            for t in range(first, last):
                terms[a, t] -= overlap * terms[b, t]
        for t in range(first, last):
            left += terms[a, t] ** 2
        scale = 1 / math.sqrt(left) if left > _FLAT * whole else 0.0
        for t in range(first, last):
            terms[a, t] *= scale
