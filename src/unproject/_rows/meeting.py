"""Lists every point whose projections all appear in the data, by meeting in the middle.

d independent rows and one more give one linear equation among the values of a point. The sums over one half
of its terms go in a sorted table, the other half's are streamed past it, and each match is checked against
the remaining rows. The table's size is capped, so memory stays bounded and only the stream grows.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import inlined, kernel
from unproject._numerics.least_squares import independent_rows
from unproject._rows.frame import Frame

GATE = 6.0
"""Standard deviations of the propagated noise within which a value counts as a match."""
_TABLE = 4_000_000
_CHUNK = 1_000_000
"""Probes, or checks of matches, between pauses."""
_CHECK_ROWS = 24
_BATCH = 4096


def split(sizes: list[int]) -> int:
    """How many of the equation's terms go in the table."""
    logs = list(accumulate(map(math.log, sizes)))
    return max(bisect(logs, min(logs[-1] / 2 + 1e-9, math.log(_TABLE))), 1)


def probes(d: int, k: int) -> float:
    """The length of the stream for k points in d dimensions."""
    return math.inf if d > 200 else math.exp(min((d + 1 - split([k] * (d + 1))) * math.log(k), 700))


def consistent_points(frame: Frame, noise: float) -> Iterator[tuple[int, Floats]]:
    """Yields the work done since the last yield, and the offsets, shape (d, m), found meanwhile."""
    basis = frame.fit.basis
    rows = independent_rows(basis)
    inverse = np.linalg.inv(basis[rows])
    others = np.setdiff1d(frame.distinct, rows)[: 20 * _CHECK_ROWS]
    coefficients = basis[others] @ inverse
    gates = GATE * noise * np.sqrt(1 + (coefficients**2).sum(axis=1))
    # The equation should involve as many rows as it can; then come the sharpest checks.
    ranking = np.lexsort((gates, -(np.abs(coefficients) > 1e-9).sum(axis=1)))[: _CHECK_ROWS + 1]
    others, coefficients, gates = others[ranking], coefficients[ranking], gates[ranking]

    lists = [_without_ties(frame.values[i], noise) for i in (*rows, others[0])]
    sizes = np.array([len(values) for values in lists])
    padded = np.array([np.resize(values, frame.k) for values in lists])
    terms = [values * factor for values, factor in zip(lists, (*coefficients[0], -1.0), strict=True)]
    first = split(sizes.tolist())
    table = _sums(terms[:first])
    table_order = np.argsort(table)
    table = table[table_order]
    buckets = np.searchsorted(table, np.linspace(table[0], table[-1], 2 * len(table) + 1)).astype(np.int32)
    second = first + split([*sizes[first:].tolist(), _CHUNK]) if first < len(terms) else first
    inner = -_sums(terms[first:second])
    inner_order = np.argsort(inner)
    lookup = (table, table_order, buckets, inner[inner_order], inner_order * len(table))
    checks = (padded, sizes, coefficients, frame.values[others], gates)

    cursor, found = np.zeros(3, np.int64), np.empty((_BATCH, len(lists)))
    outer = math.prod(sizes[second:].tolist())
    while cursor[0] < outer:
        work, count = _meet(*lookup, *checks, second, outer, cursor, found)
        yield work, frame.fit.inverse @ (inverse @ found[:count, :-1].T)


def _without_ties(values: Floats, noise: float) -> Floats:
    return values[np.append(True, np.diff(values) > noise / 4)]


def _sums(terms: list[Floats]) -> Floats:
    """All sums of one entry from each list, the first list varying fastest."""
    sums = np.zeros(1)
    for term in terms:
        sums = np.add.outer(term, sums).ravel()
    return sums


@kernel
def _meet(
    table: Floats,
    table_codes: Ints,
    buckets: Ints,
    inner: Floats,
    inner_codes: Ints,
    lists: Floats,
    sizes: Ints,
    coefficients: Floats,
    rows: Floats,
    gates: Floats,
    second: int,
    outer: int,
    cursor: Ints,
    found: Floats,
) -> tuple[int, int]:
    """Carry the stream on from `cursor` (outer choice, inner choice, table entry). Returns work and finds."""
    d, work, count = len(sizes) - 1, 0, 0
    low, gate = table[0], gates[0]
    scale = (len(buckets) - 1) / max(table[-1] - low, 1e-300)
    chosen = np.empty(d + 1)
    while cursor[0] < outer:
        _decode(cursor[0], lists, sizes, second, d + 1, chosen)
        shift = 0.0
        for t in range(second, d + 1):
            shift += chosen[t] * (coefficients[0, t] if t < d else -1.0)
        for i in range(cursor[1], len(inner)):
            goal = inner[i] - shift
            work += 1
            if goal + gate < low or goal - gate > table[-1]:
                continue
            bucket = min(max(int((goal - gate - low) * scale - 0.01), 0), len(buckets) - 2)
            at = _first_above(table, goal - gate, buckets[bucket], buckets[min(bucket + 2, len(buckets) - 1)])
            at, cursor[2] = max(at, cursor[2]), 0
            while at < len(table) and table[at] <= goal + gate:
                if count == len(found) or work > _CHUNK:
                    cursor[1], cursor[2] = i, at
                    return work, count
                _decode(table_codes[at] + inner_codes[i], lists, sizes, 0, second, chosen)
                if _fits(chosen, coefficients, rows, gates):
                    for t in range(d + 1):
                        found[count, t] = chosen[t]
                    count += 1
                work, at = work + 4 + d, at + 1
        cursor[0], cursor[1] = cursor[0] + 1, 0
        if work > _CHUNK:
            break
    return work, count


@inlined
def _decode(code: int, lists: Floats, sizes: Ints, start: int, stop: int, chosen: Floats) -> None:
    for t in range(start, stop):
        chosen[t] = lists[t, code % sizes[t]]
        code //= sizes[t]


@inlined
def _first_above(ascending: Floats, floor: float, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < floor:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _fits(chosen: Floats, coefficients: Floats, rows: Floats, gates: Floats) -> bool:
    for row in range(1, len(rows)):
        predicted = 0.0
        for t in range(coefficients.shape[1]):
            predicted += coefficients[row, t] * chosen[t]
        at = _first_above(rows[row], predicted - gates[row], 0, rows.shape[1])
        if at == rows.shape[1] or rows[row, at] > predicted + gates[row]:
            return False
    return True
