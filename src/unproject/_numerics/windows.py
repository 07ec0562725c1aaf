"""One pass of LLL or BKZ over a basis: as a whole if it is small, and otherwise in windows.

The windows shift from pass to pass, as in BLASter (Ducas, Pulles and Stevens).
"""

from __future__ import annotations

import math
from collections.abc import Generator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.limbs import combine
from unproject._numerics.reduction import bkz, lll

Reducing: TypeAlias = Generator[float, None, tuple[int, float]]
"""Yields modelled seconds, and returns LLL's swaps and the seconds not yet yielded."""
WINDOW = 160
"""Vectors whose triangle stays accurate in float64 while they are reduced."""
_MOST_SWAPS, _MOST_NODES = 1_000_000, 3_000_000
"""The work of one call to a kernel, which takes about 50 ms."""
_NODE_SECONDS = 1.4e-8


def reduce_windows(triangle: Floats, basis: Ints, delta: float, block: int, shifted: bool) -> Reducing:
    """Reduce disjoint windows of a basis in limbs, in place. `shifted` moves them by half their width."""
    rank, swaps, seconds = len(basis), 0, 0.0
    edges = np.linspace(0, rank, math.ceil(2 * rank / WINDOW) + 1).astype(int).tolist()
    for low, high in pairwise(sorted({0, *edges[shifted::2], rank})):
        part = np.s_[low:high]
        window, local = aligned(triangle[part, part]), aligned(np.eye(high - low, dtype=np.int64))
        # A block cut short by the window's edge would leave a dent in the profile.
        stop = high - low - (block if high < rank else 0)
        more, work = yield from reduce_whole(window, local, delta, block, stop)
        swaps, seconds, change = swaps + more, seconds + work, local[:, : high - low].copy()
        if more or block > 2:
            basis[part] = combine(change, basis[part])
            _follow(triangle, part, change.astype(np.float64), window[:, : high - low])
    return swaps, seconds


def reduce_whole(triangle: Floats, rows: Ints, delta: float, block: int, stop: int) -> Reducing:
    """Reduce a window and its `rows` in place, with BKZ blocks that start before `stop`."""
    size = len(triangle)
    slots, place = np.arange(size), 0
    swaps = lll(triangle, rows, slots, 0, size, delta, _MOST_SWAPS)
    while block > 2 and place < min(stop, size - 1):
        nodes, place = bkz(triangle, rows, slots, place, min(stop, size - 1), block, _MOST_NODES)
        yield nodes * _NODE_SECONDS
    if block > 2:
        lll(triangle, rows, slots, 0, size, delta, _MOST_SWAPS)
    rows[:] = rows[slots]
    return swaps, swaps * (5e-8 + 1.2e-9 * size)


def _follow(triangle: Floats, part: slice, change: Floats, window: Floats) -> None:
    """Bring the rest of the triangle in line with a window that `change` has turned into `window`."""
    if part.stop < len(triangle):
        rotation, turned = np.linalg.qr((change @ triangle[part, part]).T)
        triangle[part.stop :, part] = triangle[part.stop :, part] @ (
            rotation * np.sign(np.diag(turned) * np.diag(window))
        )
    triangle[part, : part.start] = change @ triangle[part, : part.start]
    triangle[part, part] = window


def aligned(matrix: Any) -> Any:
    """A copy whose rows are padded with zeros to start on cache lines, which speeds up the kernels."""
    rows, width = len(matrix), -(-matrix.shape[1] // 8) * 8
    memory = np.zeros(rows * width + 8, matrix.dtype)
    start = -memory.ctypes.data % 64 // 8
    padded = memory[start : start + rows * width].reshape(rows, width)
    padded[:, : matrix.shape[1]] = matrix
    return padded
