"""Gram-Schmidt coordinates of a lattice basis, and the reduction that keeps them well conditioned.

A reduced basis of rank r spans about 0.06 r bits between its first and last Gram-Schmidt lengths. Size
reduction costs a factorisation as many bits again, and Seysen's reduction only a dozen. Where float64 still
falls short, exact row operations take the long axes out of the later vectors, and it tries again. That
reaches any precision, as in the accurate inverse factorisations of Ogita and Oishi.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel, summing_kernel
from unproject._numerics.limbs import LIMB, combine, to_floats, widened

_FLOAT_RANGE = 34
"""Bits by which a vector may exceed its Gram-Schmidt length. Of float64's other 19, conditioning takes 12."""
_FINE = 2.0**LIMB
"""Multiples of earlier vectors are taken away to one part in this many."""
_ROOM = 56
"""Bits that the last limb is expected to need after that. The rest of int64 is for chance."""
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


def precise_coordinates(vectors: Ints, rank: int, heavy: int = 0) -> Floats:
    """The same for integers in limbs, with each coordinate accurate beside the length of its own axis.

    Those lengths must fall gradually, as in a reduced basis. The first `heavy` columns may be far longer
    than the others at no cost in accuracy.
    """
    eliminations: list[tuple[int, Floats]] = []
    # Each elimination gains most of a limb. Dependent vectors would never look accurate.
    most = 2 * vectors.shape[1] + 2
    while True:
        floats = to_floats(vectors)
        lengths = np.sqrt(np.vecdot(floats[:rank, heavy:], floats[:rank, heavy:]))
        found = coordinates(floats, rank)
        axes = np.abs(np.diag(found))
        if not (lengths > axes * 2.0**_FLOAT_RANGE).any() or len(eliminations) == most:
            break
        sound = int(np.argmax(lengths > axes * min(_FINE, 2.0**_FLOAT_RANGE)))
        times = np.rint(blas.dtrsm(_FINE, found[:sound, :sound].T, found[sound:, :sound].T).T)
        growth = math.frexp(_FINE * np.abs(found[sound:, sound:]).max() / lengths.max())[1]
        vectors = widened(vectors, _ROOM - max(growth, 0))
        change = np.hstack([-times, _FINE * np.eye(len(times))]).astype(np.int64)
        vectors = np.concatenate([vectors[:sound], combine(change, vectors)])
        eliminations.append((sound, times))
    for sound, times in reversed(eliminations):
        found[sound:, :sound] += times @ found[:sound, :sound]
        found[sound:] /= _FINE
    return found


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
