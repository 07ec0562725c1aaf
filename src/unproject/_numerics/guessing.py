"""Finds which few of many unlikely corrections put a target close to a lattice.

This is the guessing half of a hybrid attack (Howgrave-Graham, 2007). Sets of corrections are tried in order
of likelihood. Babai's method rejects nearly every wrong set from the last few Gram-Schmidt coordinates alone.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import inlined, summing_kernel

GUESS_SECONDS = 1.2e-7
_TAIL = 56
"""Coordinates tested."""
_NEAR = 100.0
"""Their squared distance from the lattice, four deviations above the right guess's. Under one wrong guess in
a million comes so near."""
_LANES = 128
"""Guesses tested together, which lets the test vectorise."""
_GRAIN = 16
"""Steps in the median cost. Only the ratios of costs matter, so overconfident ones do no harm."""
_DEEPEST = 20
"""The most corrections in a set. No budget reaches sets of so many at the median cost."""
_DEAREST = _DEEPEST * _GRAIN
_BATCHES = 3000
"""Between pauses."""
_WIDENING = 30
"""Each sweep tries this many times more guesses than the last, so repeating the earlier ones costs little."""


def guesses(
    triangle: Floats, targets: Floats, costs: Floats, most: float
) -> Iterator[tuple[int, list[Ints]]]:
    """Yields the number of guesses tried and, for each that passed, the rows of `targets` that it adds up.

    Row 0 is in every sum, and each other row has one of the ascending `costs`: minus the log of its odds.
    The right sum lies off the lattice by about 1 in each coordinate.
    """
    yield 1, [np.zeros(1, np.int64)]
    if not len(costs):
        return
    tail = np.s_[-min(_TAIL, len(triangle)) :]
    basis, ends = np.eye(_TAIL, dtype=np.float32), np.zeros((len(targets), _TAIL), np.float32)
    basis[tail, tail], ends[:, tail] = triangle[tail, tail], targets[:, tail]
    steps = np.zeros(len(costs) + 1, np.int64)
    steps[1:] = np.clip(np.rint(costs * _GRAIN / (np.median(costs) + 1e-9)), 1, _DEAREST + 1)
    within = _count_within(steps[1:])
    limits = np.searchsorted(within, most / _WIDENING ** np.arange(3.0), side="right") - 1
    for limit in np.unique(limits).tolist():
        path, passed = np.zeros(_DEEPEST + 1, np.int64), np.empty((_LANES, _DEEPEST + 1), np.int64)
        while path[0] >= 0:
            tried, count = _sweep(basis, ends, steps, limit, path, passed)
            yield tried, [np.append(0, found[1 : found[0] + 1]) for found in passed[:count]]


def _count_within(steps: Ints) -> Floats:
    """For each total cost, how many sets cost no more."""
    exactly = np.eye(1, _DEAREST + 1)[0]
    for step in steps[steps <= _DEAREST].tolist():
        exactly[step:] += exactly[:-step].copy()
    return np.cumsum(exactly)


@summing_kernel
def _sweep(basis: Floats, ends: Floats, steps: Ints, limit: int, path: Ints, passed: Ints) -> tuple[int, int]:
    """Test batches of sets until some pass, and put those in `passed`. Returns how many tried and passed.

    `path` is the last set tried: its size, then its members. The size is -1 when there are no more.
    """
    sums, spent = np.empty((_DEEPEST + 1, _TAIL), np.float32), np.zeros(_DEEPEST + 1, np.int64)
    batch, squares = np.zeros((_TAIL, _LANES), np.float32), np.empty(_LANES, np.float32)
    for t in range(_TAIL):
        sums[0, t] = ends[0, t]
    for depth in range(1, path[0] + 1):
        _extend(sums, spent, depth, ends, steps, path[depth])
    tried = count = 0
    while not count and path[0] >= 0 and tried < _BATCHES * _LANES:
        lanes = 0
        while lanes < _LANES and _advance(path, spent, steps, limit):
            depth = path[0]
            _extend(sums, spent, depth, ends, steps, path[depth])
            for t in range(_TAIL):
                batch[t, lanes] = sums[depth, t]
            for t in range(depth + 1):
                passed[lanes, t] = path[t]
            lanes += 1
        _distances(basis, batch, squares)
        for lane in range(lanes):
            if squares[lane] < _NEAR:
                for t in range(_DEEPEST + 1):
                    passed[count, t] = passed[lane, t]
                count += 1
        tried += lanes
    return tried, count


@inlined
def _advance(path: Ints, spent: Ints, steps: Ints, limit: int) -> bool:
    """Move to the next set within the limit, depth first."""
    depth = path[0]
    member = path[depth] + 1 if depth else 1
    while depth >= 0 and (depth == _DEEPEST or member == len(steps) or spent[depth] + steps[member] > limit):
        member, depth = path[depth] + 1, depth - 1
    path[depth + 1] = member
    path[0] = depth + 1 if depth >= 0 else -1
    return bool(depth >= 0)


@inlined
def _extend(sums: Floats, spent: Ints, depth: int, ends: Floats, steps: Ints, member: int) -> None:
    spent[depth] = spent[depth - 1] + steps[member]
    for t in range(_TAIL):
        sums[depth, t] = sums[depth - 1, t] + ends[member, t]


@summing_kernel
def _distances(basis: Floats, batch: Floats, squares: Floats) -> None:
    """Babai's method on each column of `batch`, which it overwrites."""
    left = np.empty(_LANES, np.float32)
    squares[:] = 0
    for done in range(_TAIL):
        level = np.uint64(_TAIL - 1 - done)
        for lane in range(_LANES):
            left[lane] = batch[level, lane]
        for other in range(level + np.uint64(1), np.uint64(_TAIL)):
            factor = basis[other, level]
            for lane in range(_LANES):
                left[lane] -= factor * batch[other, lane]
        length = basis[level, level]
        for lane in range(_LANES):
            batch[level, lane] = times = np.rint(left[lane] / length)
            squares[lane] += (left[lane] - times * length) * (left[lane] - times * length)
