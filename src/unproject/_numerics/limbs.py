"""Matrices of integers of any length, as int64 arrays of shape (rows, limbs, columns).

An entry is the sum of its limbs times 2**(LIMB * place). Linear maps act on each limb alone, and `carry`
follows. The last limb takes whatever the others leave, so a matrix of one limb is a plain int64 matrix.
Products in the last limb may wrap on the way, and are exact whenever the result fits.
"""

from __future__ import annotations

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel

LIMB = 24
"""Bits in every limb but the last."""
_FACTOR = 32
"""Bits in a factor of such a limb. That leaves eight for a sum of products, whose signs are random."""
_PANEL = 64
"""Rows that stay in a core's cache while they are combined."""


def bit_length(integers: Ints) -> int:
    """Bits in the largest entry."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0))).bit_length()


def carry(wide: Ints) -> Ints:
    """Bring each limb but the last as near zero as it goes, in place, so that limbs never cancel."""
    if wide.shape[1] > 1:
        _carry(wide)
    return wide


@kernel
def _carry(wide: Ints) -> None:
    for row in range(len(wide)):
        for place in range(wide.shape[1] - 1):
            low, high = wide[row, place], wide[row, place + 1]
            for t in range(len(low)):
                over = (low[t] + (1 << LIMB - 1)) >> LIMB
                low[t] -= over << LIMB
                high[t] += over


def widened(wide: Ints, bits: int) -> Ints:
    """With as many more limbs as leave at most `bits` in the last."""
    more = -((bits - bit_length(wide[:, -1])) // LIMB)
    return carry(np.pad(wide, ((0, 0), (0, more), (0, 0)))) if more > 0 else wide


def halved(wide: Ints, times: int) -> Ints:
    """Divided by 2**times, which must be exact, and no more than a limb unless there is only one."""
    quotient = wide >> times
    if wide.shape[1] > 1:
        quotient[:, :-1] += (wide[:, 1:] & (1 << times) - 1) << LIMB - times
    return carry(quotient)


def to_floats(wide: Ints) -> Floats:
    floats = wide[:, -1].astype(np.float64)
    for place in range(wide.shape[1] - 2, -1, -1):
        floats *= 1 << LIMB
        floats += wide[:, place]
    return floats


def combine(change: Ints, wide: Ints) -> Ints:
    """`change @ wide`, in as many limbs."""
    if wide.shape[1] > 1 and bit_length(change) > _FACTOR:
        high = np.where(np.abs(change) >> _FACTOR, change >> LIMB, 0)
        total, raised = combine(change - (high << LIMB), wide), combine(high, wide)
        total[:, 1:] += raised[:, :-1]
        total[:, -1] += raised[:, -1] << LIMB
        return carry(total)
    return carry(_product(change, wide.reshape(len(wide), -1)).reshape(len(change), *wide.shape[1:]))


@kernel
def _product(change: Ints, rows: Ints) -> Ints:
    """Modulo 2**64. BLAS has no integers."""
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
                for t in range(np.uint64(rows.shape[1] if change[i, j] else 0)):
                    result[i, t] += change[i, j] * rows[j, t]
    return result
