"""Gram-Schmidt coordinates of a lattice basis, and the reduction that keeps them well conditioned.

A reduced basis of rank r spans about 0.06 r bits between its first and last Gram-Schmidt lengths. Size
reduction costs a factorisation as many bits again, and Seysen's reduction only a dozen. Where float64 still
falls short, the factorisation is done in pairs of floats.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numba.extending import intrinsic
from scipy.linalg import blas, lapack

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import inlined, kernel, summing_kernel

_PANEL = 64
"""Vectors orthogonalised together: at any rank in reach they still fit in a core's cache."""
_LEAF = 40
"""Blocks this small are size-reduced, which costs them two bits of conditioning."""


def coordinates(vectors: Floats, rank: int) -> Floats:
    """Shape (rows, rank): each row along the Gram-Schmidt axes of the first `rank`. It overwrites `vectors`.

    Heavy columns should go first, which keeps Householder's method accurate.
    """
    factorise = lapack.dgeqrf if rank <= 128 else partial(lapack.dgeqrt, 32)  # The faster, measured.
    return _lower(factorise(vectors.T, overwrite_a=True)[0].T, rank)


@kernel
def _lower(matrix: Floats, columns: int) -> Floats:
    """`numpy.tril`, which takes a fifth as long as the factorisation."""
    lower = np.zeros((len(matrix), columns))
    for i in range(len(matrix)):
        for j in range(min(i + 1, columns)):
            lower[i, j] = matrix[i, j]
    return lower


def precise_coordinates(vectors: Ints, rank: int) -> Floats:
    """The same for 64-bit integers, with errors near 2**-100 of the longest vector."""
    count, width = vectors.shape
    padded = np.zeros((-(-count // _PANEL), _PANEL, width), np.int64)
    padded.reshape(-1, width)[:count] = vectors
    panels = np.ascontiguousarray(padded.transpose(0, 2, 1))
    longest = float(np.abs(vectors).max()) * math.sqrt(width)
    found = np.zeros((rank, len(padded) * _PANEL))
    _orthogonalise(panels, math.ldexp(6.0, math.frexp(longest)[1]), found)
    return np.tril(found[:, :count].T)


def seysen(triangle: Floats) -> Floats:
    """Reduce a lower triangle in place so that it and its inverse are both small (Seysen, 1993).

    Returns the whole-number matrix that does so.
    """
    size = len(triangle)
    change = np.eye(size)
    if size <= _LEAF:
        block = np.ascontiguousarray(triangle)
        _size_reduce(block, change)
        triangle[:] = block
        return change
    first, second = np.s_[: size // 2], np.s_[size // 2 :]
    change[first, first] = seysen(triangle[first, first])
    change[second, second] = seysen(triangle[second, second])
    coupling = change[second, second] @ triangle[second, first]
    times = np.rint(blas.dtrsm(1.0, triangle[first, first].T, coupling.T).T)
    triangle[second, first] = coupling - times @ triangle[first, first]
    change[second, first] = -times @ change[first, first]
    return change


@summing_kernel
def _size_reduce(triangle: Floats, change: Floats) -> None:
    for row in range(1, len(triangle)):
        for other in range(row - 1, -1, -1):
            times = np.rint(triangle[row, other] / triangle[other, other])
            for t in range(other + 1 if times else 0):
                triangle[row, t] -= times * triangle[other, t]
                change[row, t] -= times * change[other, t]


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding."""
    return a(a, b, c), lambda _context, builder, _signature, operands: builder.fma(*operands)


@inlined
def _add_product(high: float, low: float, a: float, a_low: float, b: float, b_low: float) -> Any:
    """(high + low) + (a + a_low)(b + b_low). `high` must dwarf the product, so that its change is exact."""
    total = _fma(a, b, high)
    return total, low + _fma(a, b_low, _fma(a_low, b, _fma(a, b, high - total)))


@inlined
def _without_anchor(high: float, low: float, anchor: float) -> Any:
    total = (high - anchor) + low
    return total, ((high - anchor) - total) + low


@kernel
def _orthogonalise(panels: Ints, anchor: float, found: Floats) -> None:
    """Modified Gram-Schmidt on panels of columns, into `found[axis, vector]`.

    Each number is a high and a low float. High parts are stored plus `anchor`, which fixes their exponent.
    """
    rank, width = len(found), panels.shape[1]
    axes, squares = np.empty((rank, width, 2)), np.empty((rank, 2))
    high, low, dots = np.empty((width, _PANEL)), np.empty((width, _PANEL)), np.empty((2, _PANEL))
    for panel in range(len(panels)):
        for t in range(width):
            for j in range(_PANEL):
                whole = panels[panel, t, j]
                high[t, j] = anchor + whole
                low[t, j] = whole - np.int64(high[t, j] - anchor)
        first = panel * _PANEL
        for axis in range(min(first + _PANEL, rank)):
            if axis >= first:
                _take_axis(high[:, axis - first], low[:, axis - first], anchor, axes[axis], squares[axis])
            _project_out(high, low, anchor, axes[axis], squares[axis], dots)
            for j in range(_PANEL):
                found[axis, first + j] = dots[0, j] * math.sqrt(squares[axis, 0])


@kernel
def _take_axis(high: Floats, low: Floats, anchor: float, axis: Floats, square: Floats) -> None:
    """Copy a column to `axis`, scaled by a power of two to a length just under 1, and square it."""
    rough = 0.0
    for t in range(len(high)):
        axis[t, 0], axis[t, 1] = _without_anchor(high[t], low[t], anchor)
        rough += axis[t, 0] ** 2
    scale, total, rest = math.ldexp(1.0, -math.frexp(math.sqrt(rough))[1]), 2.0, 0.0
    for t in range(len(high)):
        axis[t, 0], axis[t, 1] = a, a_low = axis[t, 0] * scale, axis[t, 1] * scale
        total, rest = _add_product(total, rest, a, a_low, a, a_low)
    square[0], square[1] = _without_anchor(total, rest, 2.0)


@kernel
def _project_out(
    high: Floats, low: Floats, anchor: float, axis: Floats, square: Floats, dots: Floats
) -> None:
    """Take from each column its multiple of `axis`, and leave the multiples in `dots`."""
    times, times_low, columns = dots[0], dots[1], np.uint64(_PANEL)
    times[:], times_low[:] = anchor, 0.0
    for t in range(np.uint64(len(axis))):
        a, a_low = axis[t, 0], axis[t, 1]
        for j in range(columns):
            times[j], times_low[j] = _add_product(
                times[j], times_low[j], a, a_low, high[t, j] - anchor, low[t, j]
            )
    for j in range(columns):
        dot, dot_low = _without_anchor(times[j], times_low[j], anchor)
        times[j] = dot / square[0]
        times_low[j] = (_fma(-times[j], square[0], dot) + dot_low - times[j] * square[1]) / square[0]
    for t in range(np.uint64(len(axis))):
        a, a_low = -axis[t, 0], -axis[t, 1]
        for j in range(columns):
            high[t, j], low[t, j] = _add_product(high[t, j], low[t, j], a, a_low, times[j], times_low[j])


@kernel
def combine(change: Ints, rows: Ints) -> Ints:
    """`change @ rows` modulo 2**64, which is exact whenever the result fits. BLAS has no integers."""
    count, inner = change.shape
    result = np.zeros((count, rows.shape[1]), np.int64)
    for start in range(0, inner, _PANEL):
        stop = min(start + _PANEL, inner)
        for i in range(np.uint64(count)):
            for j in range(start, stop - 3, 4):
                a, b, c, d = change[i, j], change[i, j + 1], change[i, j + 2], change[i, j + 3]
                p, q, r, s = np.uint64(j), np.uint64(j + 1), np.uint64(j + 2), np.uint64(j + 3)
                for t in range(np.uint64(rows.shape[1] if a | b | c | d else 0)):
                    result[i, t] += a * rows[p, t] + b * rows[q, t] + c * rows[r, t] + d * rows[s, t]
            for j in range(stop - (stop - start) % 4, stop):
                for t in range(np.uint64(rows.shape[1])):
                    result[i, t] += change[i, j] * rows[j, t]
    return result
