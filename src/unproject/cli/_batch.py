"""`unproject recover` on a batch: events stream in, and results stream out in the same order."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from unproject import __version__
from unproject._api.batch import stream_many
from unproject._api.batch.workers import share_out
from unproject._model.context import CLOCK, Progress, count_jobs
from unproject._model.errors import InputError, import_extra
from unproject._model.numbers import as_numbers
from unproject._model.output import is_stream
from unproject._result.fields import Status
from unproject._result.text import counted
from unproject.cli._report import Report
from unproject.cli._terminal import DOUBTFUL, ProgressBar, say
from unproject.io import Events, Measurements
from unproject.io._batch_output import BatchFormat, BatchWriter, Written, grow_batch, stream_batch
from unproject.io._cells import shown
from unproject.io._events import EventReader, Segment

_REASONS_SHOWN = 5
_CONNECT_SECONDS = 10
_QUICK_SEGMENT = 2.0
"""Seconds. Above this, reading and writing are a few percent of a segment's time."""


def run_batch(measurements: Measurements, settings: dict[str, Any], report: Report) -> int:
    events: Events = measurements.values
    stream_many(measurements.directions, [], **settings)  # Checks the options before any file is made.
    output = _open_output(measurements, settings, report)
    for note in measurements.notes:
        say(f"note: {note}")
    with _connect(report.options.scheduler) as client, output as writer, ProgressBar() as bar:
        if writer.done:
            say(f"Resuming after {counted(writer.done, 'event')}.")
        try:
            _solve(measurements, settings | {"client": client}, writer, bar)
        except BaseException as error:
            if writer.partial is not None:
                error.add_note(
                    f"{writer.done:,} of {events.count:,} events are in {writer.partial}; --resume carries on"
                )
            raise
    counts = ", ".join(
        f"{writer.statuses[status]:,} {status}" for status in Status if writer.statuses[status]
    )
    say(f"{counted(writer.done, 'event')}: {counts}")
    return 0 if writer.statuses[Status.SOLVED] == writer.done else DOUBTFUL


def _solve(
    measurements: Measurements, settings: dict[str, Any], writer: BatchWriter, bar: ProgressBar
) -> None:
    events: Events = measurements.values
    solver = _Solver(measurements.directions, settings, events.reader, writer.form)
    with closing(_outcomes(solver, events, writer.done)) as outcomes:
        for written in outcomes:
            for name, reason in written.invalid[: max(_REASONS_SHOWN - writer.statuses[Status.INVALID], 0)]:
                say(f"event {shown(name)} is invalid: {reason}")
            writer.add(written)
            bar(Progress("events", writer.done, events.count))


@dataclass(frozen=True)
class _Solver:
    """Takes segments of the input to lines of the output."""

    directions: Any
    settings: dict[str, Any]
    reader: EventReader
    form: BatchFormat

    def __call__(self, segment: Segment) -> Written:
        """One whole segment, on one core."""
        names, values = zip(*self.reader.read(segment), strict=True)
        first = segment.first + segment.skip
        results = list(stream_many(self.directions, values, **self.settings, first_event=first))
        return self.form.events(first, names, results)

    def singly(self, first: int, segments: Iterable[Segment]) -> Iterator[Written]:
        """Each event as soon as it is solved. The workers only solve."""
        names: deque[str] = deque()

        def values() -> Iterator[Any]:
            for name, event in chain.from_iterable(map(self.reader.read, segments)):
                names.append(name)
                yield event

        with closing(stream_many(self.directions, values(), **self.settings, first_event=first)) as results:
            for number, result in enumerate(results, first):
                yield self.form.events(number, [names.popleft()], [result])


def _outcomes(solver: _Solver, events: Events, skip: int) -> Generator[Written, None, None]:
    """Quick events cost as much to read and write as to solve, so workers take whole segments of them.

    Slow events go singly, which keeps every core busy and leaves little to lose in an interruption.
    """
    segments = events.segments(skip)
    for trial in segments:
        began = CLOCK.now()
        yield from solver.singly(trial.first + trial.skip, [trial])
        seconds = CLOCK.now() - began
        if not trial.skip:  # What a resumed run leaves of a segment is too little to judge by.
            break
    if (following := next(segments, None)) is None:
        return
    rest, settings = chain([following], segments), solver.settings
    if seconds > _QUICK_SEGMENT:
        yield from solver.singly(following.first, rest)
    else:
        alone = replace(solver, settings=settings | {"n_jobs": 1, "client": None})
        left = (events.count - following.first) / (following.first - trial.first)
        # A process takes about a second to start, so each must have that much to do.
        jobs = min(count_jobs(settings["n_jobs"]), 1 + int(left * min(seconds, 1.0)))
        yield from share_out(alone, rest, jobs, settings["client"])


def _open_output(
    measurements: Measurements, settings: dict[str, Any], report: Report
) -> AbstractContextManager[BatchWriter]:
    options = report.options
    if options.plot is not None:
        raise InputError("--plot draws one result, and the values are a batch")
    if options.json and options.output is not None and report.format != ".json":
        raise InputError("a batch has one output; give --json or -o, or name OUT .json")
    if options.output is not None and not is_stream(options.output):
        job = _describe_job(measurements, settings)
        return grow_batch(
            options.output, report.format, measurements.d, report.inputs, job, resume=options.resume
        )
    if options.resume:
        raise InputError("--resume needs the output file of the interrupted run: add -o OUT")
    return stream_batch(options.output, BatchFormat(measurements.d, options.json))


def _describe_job(measurements: Measurements, settings: dict[str, Any]) -> dict[str, Any]:
    """Everything that the answers depend on. The workers are no part of that."""
    directions = as_numbers(measurements.directions, "directions")
    digest = hashlib.sha256(np.ascontiguousarray(directions.floats).data)
    digest.update(
        repr((measurements.views, None if directions.given is None else directions.given.tolist())).encode()
    )
    with measurements.values.file.source.open() as file:
        values = hashlib.file_digest(file, "sha256")
    return {
        "unproject version": __version__,
        "directions": digest.hexdigest(),
        "values": values.hexdigest(),
        "-k": settings["k"],
        "--noise": settings["noise"],
        "--bounds": settings["bounds"],
        "--method": settings["method"],
        "--time-limit": settings["time_limit"],
        "--seed": settings["rng"],
    }


@contextmanager
def _connect(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler: cannot reach {shown(address)}: {error}") from None
    with client:
        yield client
