"""A block of events is the unit of work. Its small events are searched together, and the rest one by one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from unproject._model.context import CLOCK, Context, Deadline, TimeUpError
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, check_range
from unproject._model.problem import make_problem, read_k
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.blas import serial_blas
from unproject._numerics.scaling import has_repeats
from unproject._planning.solve import solve
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._verdict.list_choice import is_brittle, is_small, may_prefer_lists, prefer_lists

if TYPE_CHECKING:
    from unproject._verdict.list_report import Report

_BLOCK_VALUES = 16_384
"""Enough to make Python's share of the work small, and few enough for the arrays to stay in cache."""


@dataclass(frozen=True, eq=False)
class Job:
    """What all the events of a batch share."""

    design: Design
    k: int | str | None
    method: str
    time_limit: float
    seed: int


@dataclass(frozen=True, eq=False)
class Block:
    first: int
    """The number of its first event."""
    events: list[Any] | Floats
    """As they were given or, if they were all plain arrays, valid and of shape (events, n, m, r)."""


@dataclass(eq=False)
class Outcome:
    """A block's results: a report on the events in `rows`, and the others singly."""

    count: int
    singles: dict[int, Result] = field(default_factory=dict)
    report: Report | None = None
    rows: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    seconds: float = 0.0

    def results(self, design: Design) -> list[Result]:
        together = [] if self.report is None else self.report.results(design, self.seconds / len(self.rows))
        if not self.singles:
            return together
        found = dict(zip(self.rows.tolist(), together, strict=False)) | self.singles
        return [found[row] for row in range(self.count)]


def unshared(events: Iterable[Any]) -> Iterator[Any]:
    """The events, copied if they come from a reader, which may fill the same buffer again."""
    if isinstance(events, Sequence | np.ndarray):
        return iter(events)
    return (event.copy() if isinstance(event, np.ndarray) else event for event in events)


def cut_blocks(job: Job, events: Iterable[Any], first: int) -> Iterator[Block]:
    """Read events as they are needed. Each block is sized by its first event."""
    source = unshared(events)
    for head in source:
        batch = [head]
        try:
            batch.extend(itertools.islice(source, _block_length(job, head) - 1))
        except Exception:
            # The events read before the source failed are still owed their results.
            yield Block(first, batch)
            raise
        stacked = _stack(job.design, batch)
        yield Block(first, batch if stacked is None else stacked)
        first += len(batch)


def _block_length(job: Job, event: Any) -> int:
    if isinstance(event, InputError):
        return 1
    try:
        values = make_problem(job.design, event, job.k).values
    except InputError:
        return 1
    if not _searchable(job, values[None])[0]:
        return 1
    return _BLOCK_VALUES // max(values.size, 16)


def _stack(design: Design, events: list[Any]) -> Floats | None:
    """The events as one array, if they are all valid float64 arrays. This spares reading each by itself."""
    arrays = [event.floats if type(event) is Numbers and event.given is None else event for event in events]
    if set(map(type, arrays)) != {np.ndarray} or {array.dtype for array in arrays} != {np.dtype(float)}:
        return None
    shapes = {array.shape for array in arrays}
    tails = [(design.r,), ()] if design.r == 1 else [(design.r,)]
    if not all(len(shape) > 1 and shape[0] == design.n and shape[2:] in tails for shape in shapes):
        return None
    stacked = _pad(design, arrays) if len(shapes) > 1 else np.array(arrays)
    stacked = stacked.reshape(len(arrays), design.n, stacked.shape[2], design.r)
    absent = np.isnan(stacked)
    largest = np.where(absent, 0.0, np.abs(stacked)).max(axis=(1, 2, 3), initial=0.0)
    try:
        for extreme in (largest.max(), largest.min(where=largest > 0, initial=1.0)):
            check_range(np.array(extreme), "values")
    except InputError:
        return None
    return None if design.r > 1 and (absent.any(axis=3) != absent.all(axis=3)).any() else stacked


def _pad(design: Design, arrays: list[Floats]) -> Floats:
    padded = np.full((len(arrays), design.n, max(array.shape[1] for array in arrays), design.r), np.nan)
    for target, array in zip(padded, arrays, strict=True):
        target[:, : array.shape[1]] = array.reshape(design.n, array.shape[1], design.r)
    return padded


def _searchable(job: Job, values: Floats) -> Bools:
    """Which events `recover` would answer by a small search. `values` has shape (events, n, m, r)."""
    design, counts = job.design, np.count_nonzero(~np.isnan(values[:, :, :, 0]), axis=2)
    small = is_small(design, counts) & counts.any(axis=1) & (job.method in ("auto", "search"))
    small &= not (design.derived(has_repeats) or design.derived(is_brittle))  # These need an audit each.
    if design.r > 1 or job.k == "auto":
        return small
    complete = (counts == (counts[:, :1] if job.k is None else job.k)).all(axis=1)
    return small & (~complete | (may_prefer_lists(design) and prefer_lists(design, values[:, :, :, 0])))


def solve_block(job: Job, block: Block) -> Outcome:
    outcome, events = Outcome(len(block.events)), block.events
    with serial_blas():
        if isinstance(events, np.ndarray):
            rows: Ints = np.arange(len(events))
            values = events
        else:
            rows, values = _read_each(job, events, outcome)
        chosen = _searchable(job, values) if len(rows) else np.zeros(0, bool)
        waiting = np.ones(len(events), bool)
        waiting[list(outcome.singles)] = False
        if chosen.any():
            waiting[_search_together(job, rows[chosen], values[chosen], outcome)] = False
        for row in np.flatnonzero(waiting).tolist():
            context = Context(np.random.default_rng([job.seed, block.first + row]), Deadline(job.time_limit))
            result = solve(make_problem(job.design, events[row], job.k), context, job.method)
            outcome.singles[row] = replace(result, problem=None)
    return outcome


def _read_each(job: Job, events: list[Any], outcome: Outcome) -> tuple[Ints, Floats]:
    """The rows and the values of the small, valid events. The invalid ones get their results."""
    design, small = job.design, {}
    for row, event in enumerate(events):
        try:
            if isinstance(event, InputError):
                raise event
            problem = make_problem(design, event, job.k)
        except InputError as error:
            outcome.singles[row] = no_points(
                np.zeros((design.n, 0), bool), design.d, str(error), Status.INVALID
            )
        else:
            if problem.values.size <= _BLOCK_VALUES:
                small[row] = problem.values
    return np.array(list(small), np.intp), _pad(design, list(small.values())) if small else np.empty(0)


def _search_together(job: Job, rows: Ints, values: Floats, outcome: Outcome) -> Ints:
    """Search the events as one pack. Returns the rows that this settles."""
    from unproject._lists.pack import Pack  # Complete, clean events need none of these kernels.
    from unproject._lists.pursuit import finish, search
    from unproject._verdict.list_report import report

    began, k = CLOCK.now(), None if job.k is None else read_k(job.k)
    pack = Pack(job.design, values)
    try:
        findings = finish(search(pack, k), Deadline(job.time_limit * len(rows)))
    except TimeUpError:
        return rows[:0]
    uneven = (pack.counts != pack.counts[:, :1]).any(axis=1)
    outcome.report = report(findings, k, uneven if job.k is None else np.full(len(rows), k is None))
    outcome.rows, outcome.seconds = rows, CLOCK.now() - began
    return rows[outcome.report.conclusive]
