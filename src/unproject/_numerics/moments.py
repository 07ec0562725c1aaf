"""The method of moments of section 4 of the paper, after Yi, Caramanis and Sanghavi.

For standard Gaussian directions, weighted Hermite polynomials of the directions average to M, the sum of
the points' squares, and T, the sum of their cubes. In coordinates where M is the identity the points are
orthogonal, and so are the eigenvectors of T. T is formed only in those few coordinates.

Each estimator is a function of one block of rows, which `RowSum` adds up. With one value in a row, drawn
from one of several regressions, the same functions give sums weighted by the mixing proportions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from unproject._model.context import Context
from unproject._model.types import Floats

BlockFunction: TypeAlias = Callable[[Floats, Floats], Floats]
RowSum: TypeAlias = Callable[[BlockFunction], Floats]
"""Adds up a function of (directions, values) over all the blocks of rows."""

WEAKEST = 0.02
"""A `least` for starts that will be polished. Sampling error often hides an eigenvalue below this share."""
_POWER_RESTARTS = 16
_POWER_STEPS = 20
"""Power iteration on an orthogonal tensor converges quadratically: about 6 steps without noise."""
_POWER_SETTLED = 1e-6


def second_moment_sum(directions: Floats, values: Floats) -> Floats:
    """One block's part of n times the estimate of M, shape (d, d)."""
    halves = np.einsum("ij,ij->i", values, values) / 2
    rooted = directions * np.sqrt(halves)[:, None]
    total: Floats = rooted.T @ rooted
    total[np.diag_indices_from(total)] -= halves.sum()
    return total


def third_moment_sum(directions: Floats, values: Floats, axes: Floats) -> Floats:
    """One block's part of n times the estimate of T, applied to the columns of `axes`: shape (m, m, m)."""
    seen = directions @ axes
    weighted = seen * (np.einsum("ij,ij,ij->i", values, values, values) / 6)[:, None]
    cubes = np.array([(seen * column[:, None]).T @ seen for column in weighted.T])
    return cubes - _symmetric_product(weighted.sum(axis=0), axes.T @ axes)


def _symmetric_product(vector: Floats, matrix: Floats) -> Floats:
    outer = vector[:, None, None] * matrix
    return outer + outer.transpose(1, 0, 2) + outer.transpose(1, 2, 0)


@dataclass(frozen=True, eq=False)
class Whitening:
    """Coordinates in which the leading part of M is the identity."""

    axes: Floats
    """Shape (d, m): a point's coordinates are its products with these columns."""
    back: Floats
    """Shape (d, m): takes coordinates to points."""


def whiten(second: Floats, rank: int, least: float = 0.0) -> Whitening | None:
    """From the `rank` largest eigenvalues of M, each raised to the share `least` of the first.

    None unless they are then all positive.
    """
    d = len(second)
    sizes, vectors = (part[..., d - rank :] for part in np.linalg.eigh(second))
    sizes = np.maximum(sizes, least * abs(sizes[-1]))
    if sizes[0] <= d * np.finfo(np.float64).eps * abs(sizes[-1]):
        return None
    return Whitening(vectors / np.sqrt(sizes), vectors * np.sqrt(sizes))


def whitened_moments(total: RowSum, n: int, rank: int, least: float = 0.0) -> tuple[Whitening, Floats] | None:
    """Both passes over the data: the whitening, and T in its coordinates."""
    whitening = whiten(total(second_moment_sum) / n, rank, least)
    if whitening is None:
        return None
    return whitening, total(partial(third_moment_sum, axes=whitening.axes)) / n


def tensor_power(tensor: Floats, context: Context) -> tuple[Floats, Floats]:
    """The robust tensor power method of Anandkumar et al.: eigenvalues, and unit eigenvectors as columns."""
    m = len(tensor)
    sizes, vectors = np.empty(m), np.empty((m, m))
    for j in range(m):
        context.deadline.check()
        trials, gains = _power_steps(tensor, context.rng.standard_normal((m, _POWER_RESTARTS)))
        best, gain = _power_steps(tensor, trials[:, [np.argmax(gains)]])
        sizes[j], vectors[:, j] = gain[0], best[:, 0]
        tensor = tensor - sizes[j] * best[:, :, None] * (best @ best.T)
    return sizes, vectors


def _power_steps(tensor: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Where each column ends up, and T(v, v, v) there."""

    def apply(columns: Floats) -> Floats:
        return np.asarray(np.einsum("abl,bl->al", tensor @ columns, columns))

    for _ in range(_POWER_STEPS):
        before, vectors = vectors, apply(vectors)
        vectors /= np.sqrt(np.vecdot(vectors.T, vectors.T)) + 1e-300
        if np.abs(vectors - before).max() < _POWER_SETTLED:
            break
    return vectors, np.einsum("al,al->l", vectors, apply(vectors))


def centred_points(whitening: Whitening, third: Floats, context: Context, *, mixture: bool = False) -> Floats:
    """The m + 1 points, shape (d, m + 1), with these moments and a mean of zero.

    They are dependent. As in section 3.3 a common shift mends that, here along a new axis, where its
    moments are known exactly. Points count once each, or by unknown proportions in a `mixture`.
    """
    m = len(third)
    shift = 1.0 if mixture else (m + 1) ** -0.5
    shifted = _symmetric_product(shift * np.eye(m + 1)[m], np.eye(m + 1))
    shifted[:m, :m, :m], shifted[m, m, m] = third, shift
    sizes, vectors = tensor_power(shifted, context)
    # An eigenvalue is the inverse root of its point's proportion.
    return whitening.back @ (vectors[:m] * sizes if mixture else vectors[:m])


def too_many_points(d: int, k: int) -> str | None:
    """Why `centred_points` cannot give k points in d dimensions, if it cannot."""
    return f"it needs at most d + 1 = {d + 1} points" if k > d + 1 else None
