"""Lists every point whose projections all appear in the data, by meeting in the middle.

d independent rows and one more give one linear equation among the values of a point. The sums over one half
of its terms go in a sorted table, the other half's are streamed past it, and each match is checked against
the remaining rows. Each half is itself the sums of two sorted lists, so the table can be built one narrow
slab of values at a time (Schroeppel and Shamir, 1981), and memory grows only as the lists.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, kernel
from unproject._numerics.least_squares import independent_rows
from unproject._rows.frame import Frame

GATE = 6.0
"""Standard deviations of the propagated noise within which a value counts as a match."""
ENTRY_WORK = 3
"""The work to put a sum in the table, in probes. Screening a match takes one."""
_SLAB = 30_000
"""Sums in a table that stays in a core's cache."""
_CHUNK = 3_000_000
"""Work between pauses."""
_CHECK_ROWS = 24
"""Rows that a point is checked against. So many leave no chance match."""
_SCREENS = 6
"""Rows that are checked roughly, in the kernel, before all are checked exactly."""
_CELLS = 32
"""Of a screen, for each value in its row."""
_BATCH = 4096
"""Matches between pauses."""


class _Group(NamedTuple):
    """Every way to pick a value from each of some rows, in ascending order of the equation's terms."""

    sums: Floats
    parts: Floats
    """Shape (ways, screens): its part of the cell in which a point falls in each screened row."""
    codes: Ints


_Groups = tuple[_Group, _Group, _Group, _Group]


class _Table(NamedTuple):
    """One slab of the sums of the first two groups, ascending."""

    sums: Floats
    pairs: Ints
    """Shape (sums, 2): the places in the two groups."""
    buckets: Ints
    """Where each of as many equal ranges begins."""


def group_sizes(d: int) -> list[int]:
    """How many of the equation's d + 1 terms each group takes. The first two make the table."""
    table, stream = (d + 1) // 2, (d + 2) // 2
    return [table // 2, (table + 1) // 2, stream // 2, (stream + 1) // 2]


def probes(d: int, k: int) -> float:
    """The length of the stream for k points in d dimensions."""
    return math.exp(min((d + 2) // 2 * math.log(k), 700))


def consistent_points(
    frame: Frame, noise: float, values: Floats | None = None
) -> Iterator[tuple[int, Floats]]:
    """Yields the work done since the last yield, and the offsets, shape (d, m), found meanwhile.

    `values` may be some of the frame's, the same number from each row.
    """
    basis, values = frame.fit.basis, frame.values if values is None else values
    rows = independent_rows(basis)
    inverse = np.linalg.inv(basis[rows])
    others, coefficients, gates = _checks(frame, rows, inverse, noise)
    lists = [_without_ties(values[i], noise) for i in (*rows, others[0])]
    screened = np.s_[1 : _SCREENS + 1]
    screens, origins, widths = _screens(values[others[screened]], gates[screened])
    weights = np.column_stack([coefficients[: _SCREENS + 1], np.zeros(len(screens) + 1)])
    weights[0, -1], weights[1:] = -1.0, weights[1:] / widths[:, None]
    edges = np.cumsum([0, *group_sizes(len(rows))]).tolist()
    weights[0, edges[2] :] *= -1  # The stream's sums stand on the other side of the equation.
    groups = [_group(lists[a:b], weights[:, a:b]) for a, b in pairwise(edges)]
    groups[0].parts[:] -= origins / widths

    for work, places in _matches(groups, screens, float(gates[0])):
        codes = (group.codes[place] for group, place in zip(groups, places.T, strict=True))
        picks = [
            pick
            for code, (a, b) in zip(codes, pairwise(edges), strict=True)
            if a < b
            for pick in np.unravel_index(code, [len(row) for row in lists[a:b]], order="F")
        ]
        chosen = np.array([row[pick] for row, pick in zip(lists[:-1], picks, strict=False)])
        for check in range(1, len(others) if len(places) else 0):
            predicted, gate, row = coefficients[check] @ chosen, gates[check], values[others[check]]
            chosen = chosen[:, row.searchsorted(predicted - gate) < row.searchsorted(predicted + gate)]
        yield work + 10 * len(places), frame.fit.inverse @ (inverse @ chosen)


def _checks(frame: Frame, rows: Ints, inverse: Floats, noise: float) -> tuple[Ints, Floats, Floats]:
    """Other rows, as combinations of `rows`, and their gates. The first is the equation."""
    others = np.setdiff1d(frame.distinct, rows)[: 20 * _CHECK_ROWS]
    coefficients = frame.fit.basis[others] @ inverse
    gates = GATE * noise * np.sqrt(1 + (coefficients**2).sum(axis=1))
    # The equation should involve as many rows as it can; then come the sharpest checks.
    best = np.lexsort((gates, -(np.abs(coefficients) > 1e-9).sum(axis=1)))[: _CHECK_ROWS + 1]
    return others[best], coefficients[best], gates[best]


def _without_ties(values: Floats, noise: float) -> Floats:
    return values[np.append(True, np.diff(values) > noise / 4)]


def _screens(rows: Floats, gates: Floats) -> tuple[Bools, Floats, Floats]:
    """For each row, which of many equal cells lie near a value; where they start; and their width."""
    cells = _CELLS * rows.shape[1]
    widths = np.maximum((rows[:, -1] - rows[:, 0]) / (cells - 8), 2 * gates)
    origins = rows[:, 0] - 3 * widths
    screens = np.zeros((len(rows), cells), dtype=bool)
    for reach in (-1.5, 0, 1.5):  # Half as far again as the gate, for the kernel's own rounding.
        places = (rows + (reach * gates - origins)[:, None]) / widths[:, None]
        np.put_along_axis(screens, places.astype(np.int64), True, axis=1)
    return screens, origins, widths


def _group(lists: list[Floats], weights: Floats) -> _Group:
    """The first list varies fastest in the codes. Row 0 of `weights` is the equation; the rest screen."""
    terms = np.zeros((1, len(weights)))
    for values, weight in zip(lists, weights.T, strict=True):
        terms = (values[:, None, None] * weight + terms).reshape(-1, len(weights))
    codes = np.argsort(terms[:, 0])
    return _Group(terms[codes, 0], terms[codes, 1:].copy(), codes)


def _matches(groups: list[_Group], screens: Bools, gate: float) -> Iterator[tuple[int, Ints]]:
    """Yields work, and places in the four groups at which the equation holds and the screens pass."""
    first, second, third, fourth = groups
    starts, found = np.zeros(len(first.sums), np.int64), np.empty((_BATCH, 4), np.int64)
    for edge in _slab_edges(first.sums, second.sums):
        stops = np.searchsorted(second.sums, edge - first.sums)
        sums, pairs = _pair_sums(first.sums, second.sums, starts, stops)
        starts, work = stops, ENTRY_WORK * len(sums) + len(first.sums) + len(third.sums)
        if not len(sums):
            continue
        table = _index(sums, pairs, np.argsort(sums))
        window = np.searchsorted(fourth.sums, table.sums[[[0], [-1]]] + [[-gate], [gate]] - third.sums)
        cursor = np.zeros(3, np.int64)
        while cursor[0] < len(third.sums):
            more, count = _stream(table, (first, second, third, fourth), screens, gate, window, cursor, found)
            yield work + more, found[:count]
            work = 0


def _slab_edges(first: Floats, second: Floats) -> Floats:
    """Upper edges of slabs that share the sums about equally, judged from a sample of them."""
    slabs = math.ceil(len(first) * len(second) / max(_SLAB, 4 * len(first)))
    if slabs == 1:
        return np.array([np.inf])
    rng, size = np.random.default_rng(0), min(64 * slabs, max(4 * slabs, 10**6))
    sample = np.sort(rng.choice(first, size) + rng.choice(second, size))
    return np.append(sample[np.arange(1, slabs) * size // slabs], np.inf)


@kernel
def _pair_sums(first: Floats, second: Floats, starts: Ints, stops: Ints) -> tuple[Floats, Ints]:
    count = 0
    for i in range(len(first)):
        count += stops[i] - starts[i]
    sums, pairs, count = np.empty(count), np.empty((count, 2), np.int32), 0
    for i in range(len(first)):
        for j in range(starts[i], stops[i]):
            sums[count], pairs[count, 0], pairs[count, 1] = first[i] + second[j], i, j
            count += 1
    return sums, pairs


@kernel
def _index(sums: Floats, pairs: Ints, order: Ints) -> _Table:
    count = len(sums)
    table = _Table(np.empty(count), np.empty((count, 2), np.int32), np.zeros(2 * count + 3, np.int32))
    for at in range(count):
        table.sums[at] = sums[order[at]]
        table.pairs[at, 0], table.pairs[at, 1] = pairs[order[at], 0], pairs[order[at], 1]
    scale = _scale(table)
    for at in range(count):
        table.buckets[int((table.sums[at] - table.sums[0]) * scale) + 1] += 1
    for bucket in range(1, len(table.buckets)):
        table.buckets[bucket] += table.buckets[bucket - 1]
    return table


@bare_step
def _scale(table: _Table) -> float:
    return float(2 * len(table.sums) / max(table.sums[-1] - table.sums[0], 1e-280))


@bare_kernel
def _stream(
    table: _Table, groups: _Groups, screens: Bools, gate: float, window: Ints, cursor: Ints, found: Ints
) -> tuple[int, int]:
    """Carry on from `cursor`: places in the last two groups and the table. Returns the work and the finds."""
    third, fourth, scale = groups[2].sums, groups[3].sums, _scale(table)
    work = count = 0
    while cursor[0] < len(third) and work < _CHUNK:
        i = cursor[0]
        for j in range(max(cursor[1], window[0, i]), window[1, i]):
            goal = third[i] + fourth[j]
            at, cursor[2] = max(_first_above(table, goal - gate, scale), cursor[2]), 0
            while at < len(table.sums) and table.sums[at] <= goal + gate:
                if count == len(found) or work > _CHUNK:
                    cursor[1], cursor[2] = j, at
                    return work, count
                a, b = table.pairs[at, 0], table.pairs[at, 1]
                if _passes(groups, screens, a, b, i, j):
                    found[count, 0], found[count, 1], found[count, 2], found[count, 3] = a, b, i, j
                    count += 1
                work, at = work + 1, at + 1
            work += 1
        cursor[0], cursor[1] = i + 1, 0
    return work, count


@bare_step
def _first_above(table: _Table, floor: float, scale: float) -> int:
    bucket = int(min(max((floor - table.sums[0]) * scale, 0.0), len(table.buckets) - 2))
    low, high = int(table.buckets[bucket]), int(table.buckets[bucket + 1])
    while low < high:
        middle = (low + high) >> 1
        if table.sums[middle] < floor:
            low = middle + 1
        else:
            high = middle
    return low


@bare_step
def _passes(groups: _Groups, screens: Bools, a: int, b: int, c: int, d: int) -> bool:
    first, second, third, fourth = groups[0].parts, groups[1].parts, groups[2].parts, groups[3].parts
    for row in range(len(screens)):
        cell = first[a, row] + second[b, row] + third[c, row] + fourth[d, row]
        if not screens[row, int(min(max(cell, 0.0), screens.shape[1] - 1))]:
            return False
    return True
