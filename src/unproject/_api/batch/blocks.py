"""A block of events is the unit of work. Its small events are searched together, and the rest one by one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from unproject._api.batch.stacks import LEAST_EVENTS, Stack, first_events, read_stacks, stack_plain
from unproject._lists.suitability import is_small, suit
from unproject._model.context import CLOCK, Context, Deadline, Draws, TimeUpError
from unproject._model.design import Design
from unproject._model.problem import make_problem, read_k
from unproject._model.types import Bools, Ints
from unproject._numerics.blas import serial_blas
from unproject._planning.solve import solve
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._verdict.conclusion import Verdicts, decide

_BLOCK_VALUES = 32_768
"""Enough to make Python's share of the work small, and few enough for the arrays to stay in cache."""
_SAMPLE_VALUES, _LARGEST_SAMPLED = 2_000, 20_000
"""The values that a batch learns from, and the most in one event. Larger ones show it by themselves."""


@dataclass(frozen=True, eq=False)
class Job:
    """What all the events of a batch share."""

    design: Design
    k: int | str | None
    method: str
    time_limit: float
    seed: int
    prior: Any = None
    """What the list engine has learnt from the first events."""
    note: str = ""
    """A sentence for every event's message, on geometry that could not be refined."""

    @property
    def count(self) -> int | None:
        return None if self.k is None else read_k(self.k)


@dataclass(frozen=True, eq=False)
class Block:
    first: int
    """The number of its first event."""
    events: list[Any] | Stack
    """As they were given or, if they were all plain arrays, stacked."""


@dataclass(eq=False)
class Outcome:
    """A block's results: verdicts on some sets of rows, with each event's seconds, and the others singly."""

    count: int
    singles: dict[int, Result] = field(default_factory=dict)
    together: list[tuple[Ints, Verdicts, float]] = field(default_factory=list)

    def results(self, design: Design) -> list[Result]:
        found: dict[int, Result] = {}
        for rows, verdicts, seconds in self.together:
            found.update(zip(rows.tolist(), verdicts.results(design, "search", seconds), strict=True))
        for row, result in self.singles.items():
            found[row] = replace(result, views=design.views)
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
        yield Block(first, stack_plain(job.design, batch) or batch)
        first += len(batch)


def _block_length(job: Job, event: Any) -> int:
    stacks = read_stacks(job.design, [event], job.k, _BLOCK_VALUES)[0]
    if not stacks or not _searchable(job, stacks[0])[0]:
        return 1
    return _BLOCK_VALUES // max(stacks[0].values.size, 16)


def _listed(job: Job, stack: Stack) -> Bools:
    """Which events the list engine would search first."""
    design, counts = job.design, stack.counts
    complete = (counts == (counts[:, :1] if job.count is None else job.count)).all(axis=1) & (job.k != "auto")
    listed = suit(design, stack.values, complete, stack.noise is not None, bool(stack.attributes))
    return listed & counts.any(axis=1) & (job.method in ("auto", "search"))


def _searchable(job: Job, stack: Stack) -> Bools:
    """Which events can be searched in one pack. Attributes still to be learnt would tie them together."""
    alone = bool(stack.attributes) and (job.prior is None or job.prior.attributes is None)
    return _listed(job, stack) & is_small(job.design, stack.counts) & (not alone)


def learn_prior(job: Job, sample: Sequence[Any]) -> Any:
    """What the first events show about all of them, or None."""
    stacks = read_stacks(
        job.design, first_events(sample, _SAMPLE_VALUES * job.design.r), job.k, _LARGEST_SAMPLED
    )[0]
    if not stacks:
        return None
    stack = max(stacks, key=lambda each: len(each.rows))
    stack = stack[_listed(job, stack) & (is_small(job.design, stack.counts) | (job.design.r > 1))]
    if len(stack.rows) < LEAST_EVENTS:
        return None
    from unproject._lists.learning import learn  # Complete, clean events need none of these kernels.
    from unproject._lists.pack import Pack

    pack_under = partial(Pack, job.design, stack.values, stack.noise, stack.attributes)
    with serial_blas(), suppress(TimeUpError):
        return learn(pack_under, job.count, Deadline(job.time_limit * len(stack.rows)))
    return None


def solve_block(job: Job, block: Block) -> Outcome:
    design, events = job.design, block.events
    stacks, errors = (
        ([events], {}) if isinstance(events, Stack) else read_stacks(design, events, job.k, _BLOCK_VALUES)
    )
    outcome = Outcome(len(events.rows) if isinstance(events, Stack) else len(events))
    for row, error in errors.items():
        outcome.singles[row] = no_points(np.zeros((design.n, 0), bool), design.d, str(error), Status.INVALID)
    waiting = np.ones(outcome.count, bool)
    waiting[list(errors)] = False
    with serial_blas():
        for stack in stacks:
            if (chosen := _searchable(job, stack)).any():
                waiting[_search_together(job, stack[chosen], outcome)] = False
        for row in np.flatnonzero(waiting).tolist():
            problem = make_problem(
                design, events.values[row] if isinstance(events, Stack) else events[row], job.k
            )
            context = Context(Draws([job.seed, block.first + row]), Deadline(job.time_limit))
            result = solve(replace(problem, prior=job.prior), context, job.method)
            outcome.singles[row] = replace(result, problem=None, views=None)
    return outcome


def _search_together(job: Job, stack: Stack, outcome: Outcome) -> Ints:
    """Search the events as one pack. Returns the rows that this settles."""
    from unproject._lists.evidence import gather  # Complete, clean events need none of these kernels.
    from unproject._lists.pack import Pack
    from unproject._lists.search import finish, search

    began, pack = CLOCK.now(), Pack(job.design, stack.values, stack.noise, stack.attributes, job.prior)
    try:
        evidence = gather(finish(search(pack, job.count), Deadline(job.time_limit * pack.size)))
    except TimeUpError:
        return stack.rows[:0]
    uneven = (pack.counts != pack.counts[:, :1]).any(axis=1)
    estimated = uneven if job.k is None else np.full(pack.size, job.count is None)
    level = None if stack.noise is None else pack.stated
    verdicts = decide(job.design, stack.values, evidence, job.count, estimated, level)
    outcome.together.append((stack.rows, verdicts, (CLOCK.now() - began) / pack.size))
    return stack.rows[evidence.exhausted | [status is Status.SOLVED for status in verdicts.statuses]]
