"""The least-squares point of each track."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel

_SINGULAR = 1e-11
"""A smaller pivot is rounding error: the normal matrix of all the views together is the identity."""


@kernel
def least_squares(
    views: Floats, outward: Floats, values: Floats, weights: Floats, picks: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fit each row of `picks`, which names a value for each view or holds -1.

    Returns the points, the variances of the caller's coordinates under unit noise, the weighted sums of
    squared misfits, and the log determinants of the normal matrices: NaN where the views fix no point.
    """
    (n, r, d), count = views.shape, len(picks)
    points, variances = np.empty((count, d)), np.empty((count, len(outward)))
    squares, volumes = np.empty(count), np.empty(count)
    lower, side, used = np.empty((d, d)), np.empty(d), np.empty(n)
    volume = 0.0
    for t in range(count):
        fresh = t == 0
        for i in range(n):
            weight = weights[picks[t, i]] if picks[t, i] >= 0 else 0.0
            fresh |= weight != used[i]
            used[i] = weight
        # Neighbouring tracks mostly use the same views, and so the same factor.
        if fresh:
            volume = _factorise(views, used, lower)
            for c in range(len(outward)):
                variance = 0.0
                for a in range(d):
                    entry = outward[c, a]
                    for b in range(a):
                        entry -= lower[a, b] * side[b]
                    side[a] = entry / lower[a, a]
                    variance += side[a] ** 2
                variances[t, c] = variance
        else:
            for c in range(len(outward)):
                variances[t, c] = variances[t - 1, c]
        for a in range(d):
            points[t, a] = 0.0
        # The second pass mends what the normal equations lost, and measures the misfit.
        for _ in range(2):
            square = 0.0
            for a in range(d):
                side[a] = 0.0
            for i in range(n):
                for c in range(r if used[i] else 0):
                    misfit = values[picks[t, i], c]
                    for a in range(d):
                        misfit -= views[i, c, a] * points[t, a]
                    square += used[i] * misfit**2
                    for a in range(d):
                        side[a] += used[i] * misfit * views[i, c, a]
            for a in range(d):
                for b in range(a):
                    side[a] -= lower[a, b] * side[b]
                side[a] /= lower[a, a]
                square -= side[a] ** 2
            for a in range(d - 1, -1, -1):
                for b in range(a + 1, d):
                    side[a] -= lower[b, a] * side[b]
                side[a] /= lower[a, a]
                points[t, a] += side[a]
            squares[t] = square if square > 0 else 0.0
        volumes[t] = volume
    return points, variances, squares, volumes


@kernel
def _factorise(views: Floats, weights: Floats, lower: Floats) -> float:
    """Cholesky's factor of the normal matrix: the identity, less what the weights take away."""
    n, r, d = views.shape
    for a in range(d):
        for b in range(a + 1):
            lower[a, b] = 1.0 if a == b else 0.0
    for i in range(n):
        for c in range(r if weights[i] != 1 else 0):
            for a in range(d):
                lost = (1 - weights[i]) * views[i, c, a]
                for b in range(a + 1):
                    lower[a, b] -= lost * views[i, c, b]
    volume = 0.0
    for a in range(d):
        for b in range(a + 1):
            entry = lower[a, b]
            for c in range(b):
                entry -= lower[a, c] * lower[b, c]
            if b < a:
                lower[a, b] = entry / lower[b, b]
            elif entry > _SINGULAR:
                lower[a, a] = math.sqrt(entry)
                volume += math.log(entry)
            else:
                # A huge pivot holds the unseen coordinate at zero.
                lower[a, a], volume = 1e100, math.nan
    return volume
