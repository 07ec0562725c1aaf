"""`recover` and `verify` on a batch: events stream in, and results stream out in the same order."""

from __future__ import annotations

import hashlib
import logging
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

import unproject
from unproject._api.batch import SAMPLE_EVENTS, prepare, run
from unproject._api.batch.blocks import Job
from unproject._api.batch.workers import share_out
from unproject._model.context import CLOCK, Progress, count_jobs
from unproject._model.design import make_design
from unproject._model.errors import InputError, import_extra
from unproject._model.numbers import as_numbers
from unproject._model.output import is_stream, write_whole
from unproject._model.views.base import Views
from unproject._result.fields import Status
from unproject._result.result import Result, no_points
from unproject._result.text import counted
from unproject.cli._report import Report, with_view_names
from unproject.cli._terminal import DOUBTFUL, ProgressBar, say
from unproject.io import Events, Measurements, json_line
from unproject.io._batch_output import BatchFormat, BatchWriter, Written, grow_batch, stream_batch
from unproject.io._cells import shown
from unproject.io._events import Event, EventReader, Segment
from unproject.io._matches import match_records, stored_records, write_matches
from unproject.io._spelling import written_name

_REASONS_SHOWN = 5
_CONNECT_SECONDS = 10
_QUICK_SEGMENT = 2.0
"""Seconds. Above this, reading and writing are a few percent of a segment's time."""


def run_batch(measurements: Measurements, settings: dict[str, Any], report: Report) -> int:
    events, options, directions = measurements.values, report.options, measurements.directions
    jobs = count_jobs(settings.pop("n_jobs"))
    output = _open_output(measurements, settings, report, resume=options.resume)
    # From the file's first events even when resuming, and before any file is made: it checks the options.
    sample = [event.values for event in islice(_each(events.reader, events.segments()), SAMPLE_EVENTS)]
    job = prepare(directions.views, sample, **settings)
    with _connect(options.scheduler) as client, _saying_how_far(output, events.count) as writer:
        if writer.done:
            say(f"Resuming after {counted(writer.done, 'event')}.")
        reader = replace(events.reader, keep_rows=writer.matches is not None)
        solver = _Solver(job, reader, writer.form, directions.names)
        with closing(_outcomes(solver, events, writer.done, jobs, client)) as outcomes:
            _write(outcomes, writer, events.count)
        if options.save_views is not None:
            job.design.views.save(options.save_views, names=directions.names)
        if writer.matches is not None:
            with write_whole(options.matches) as file:
                write_matches(
                    events.file, stored_records(writer.matches), file, in_order=events.cuts is not None
                )
    return _sum_up(writer)


def verify_batch(
    measurements: Measurements, points: dict[str, Any], settings: dict[str, Any], report: Report
) -> int:
    """Judge each event's points. An event that has none fails."""
    events, directions, options = measurements.values, measurements.directions, report.options
    design = make_design(directions.views, **settings)

    def judge(event: Event) -> Result:
        given, empty = points.pop(written_name(event.name), ()), np.zeros((design.n, 0), bool)
        try:
            if isinstance(event.values, InputError):
                raise event.values
            if not len(given):
                return no_points(empty, design.d, "No points were given.")
            return with_view_names(
                unproject.verify(design.views, event.values, given, **settings), directions.names
            )
        except InputError as error:
            return no_points(empty, design.d, str(error), Status.INVALID)

    if options.output is None and options.strict and not options.json:
        options.output = os.devnull
    digest = hashlib.sha256(json_line(points)).hexdigest()
    with _open_output(measurements, settings | {"points": digest}, report, resume=None) as writer:
        for event in islice(_each(events.reader, events.segments()), writer.done):
            points.pop(written_name(event.name), None)
        rest = enumerate(_each(events.reader, events.segments(writer.done)), writer.done)
        _write((writer.form.events(i, [each.name], [judge(each)]) for i, each in rest), writer, events.count)
    if points:
        say(f"The values lack {counted(len(points), 'event')}, such as {shown(next(iter(points)))}.")
    return _sum_up(writer) or DOUBTFUL * bool(points)


def _each(reader: EventReader, segments: Iterable[Segment]) -> Iterator[Event]:
    return chain.from_iterable(map(reader.read, segments))


def _write(outcomes: Iterable[Written], writer: BatchWriter, total: int) -> None:
    with ProgressBar() as bar:
        for written in outcomes:
            for name, reason in written.invalid[: max(_REASONS_SHOWN - writer.statuses[Status.INVALID], 0)]:
                say(f"event {shown(name)} is invalid: {reason}")
            writer.add(written)
            bar(Progress("events", writer.done, total))


def _sum_up(writer: BatchWriter) -> int:
    counts = [f"{writer.statuses[status]:,} {status}" for status in Status if writer.statuses[status]]
    say(f"{counted(writer.done, 'event')}: {', '.join(counts)}")
    return 0 if writer.statuses[Status.SOLVED] == writer.done else DOUBTFUL


@contextmanager
def _saying_how_far(output: AbstractContextManager[BatchWriter], total: int) -> Iterator[BatchWriter]:
    """The output, with the way to carry on added to any error up to its closing."""
    writer = None
    try:
        with output as writer:
            yield writer
    except BaseException as error:
        if writer is not None and writer.partial is not None and writer.partial.exists():
            error.add_note(
                f"{writer.done:,} of {total:,} events are in {writer.partial}; --resume carries on"
            )
        raise


@dataclass(frozen=True)
class _Solver:
    """Takes segments of the input to lines of the output."""

    job: Job
    reader: EventReader
    form: BatchFormat
    view_names: Sequence[str] | None

    def __call__(self, segment: Segment) -> Written:
        """One whole segment, on one core."""
        events, first = self.reader.read(segment), segment.first + segment.skip
        results = run(self.job, [event.values for event in events], first_event=first, n_jobs=1)
        return self._spell(first, events, list(results))

    def singly(self, first: int, segments: Iterable[Segment], jobs: int, client: Any) -> Iterator[Written]:
        """Each event as soon as it is solved. The workers only solve."""
        waiting: deque[Event] = deque()

        def values() -> Iterator[Any]:
            for event in _each(self.reader, segments):
                waiting.append(event)
                yield event.values

        with closing(run(self.job, values(), first_event=first, n_jobs=jobs, client=client)) as results:
            for number, result in enumerate(results, first):
                yield self._spell(number, [waiting.popleft()], [result])

    def _spell(self, first: int, events: Sequence[Event], results: Sequence[Result]) -> Written:
        if self.form.as_json:
            results = [with_view_names(result, self.view_names) for result in results]
        written = self.form.events(first, [event.name for event in events], results)
        if not self.reader.keep_rows:
            return written
        return replace(
            written, matches=match_records(first, [each.rows for each in events], results).tobytes()
        )


def _outcomes(solver: _Solver, events: Events, skip: int, jobs: int, client: Any) -> Generator[Written]:
    """Quick events cost as much to read and write as to solve, so workers take whole segments of them.

    Slow events go singly, which keeps every core busy and leaves little to lose in an interruption.
    """
    segments = events.segments(skip)
    for trial in segments:
        began = CLOCK.now()
        yield from solver.singly(trial.first + trial.skip, [trial], jobs, client)
        seconds = CLOCK.now() - began
        if not trial.skip:  # What a resumed run leaves of a segment is too little to judge by.
            break
    if (following := next(segments, None)) is None:
        return
    rest = chain([following], segments)
    if seconds > _QUICK_SEGMENT:
        yield from solver.singly(following.first, rest, jobs, client)
    else:
        left = (events.count - following.first) / (following.first - trial.first)
        # A process takes about a second to start, so each must have that much to do.
        yield from share_out(solver, rest, min(jobs, 1 + int(left * min(seconds, 1.0))), client)


def _open_output(
    measurements: Measurements, settings: dict[str, Any], report: Report, *, resume: bool | None
) -> AbstractContextManager[BatchWriter]:
    """A command that has no --resume passes None, and carries on whenever it can."""
    options, d = report.options, measurements.directions.shape[2]
    matches = getattr(options, "matches", None) is not None
    if options.plot is not None:
        raise InputError("--plot draws one result, and the values are a batch")
    if options.json and options.output is not None and report.format != ".json":
        raise InputError("a batch has one output; give --json or -o, or name OUT .json")
    if options.output is not None and options.output != os.devnull and not is_stream(options.output):
        job = _describe_job(measurements, settings, options) | {"--matches": matches or None}
        return grow_batch(options.output, report.format, d, report.inputs, job, resume=resume is not False)
    if resume:
        raise InputError("--resume needs the output file of the interrupted run: add -o OUT")
    return stream_batch(options.output, BatchFormat(d, options.json), matches=matches)


def _describe_job(measurements: Measurements, settings: dict[str, Any], options: Any) -> dict[str, Any]:
    """Everything that the answers depend on. What version 1 did not record is None unless it is in use."""
    views, names = measurements.directions.views, measurements.directions.names
    numbers = views.numbers if isinstance(views, Views) else as_numbers(views, "directions")
    digest = hashlib.sha256(np.ascontiguousarray(numbers.floats).data)
    numbered = None if names is None else {name: i for i, name in enumerate(names)}
    digest.update(repr((numbered, None if numbers.given is None else numbers.given.tolist())).encode())
    if isinstance(views, Views):
        digest.update(json_line(views.record()))
    with measurements.values.file.source.open() as file:
        values = hashlib.file_digest(file, "sha256")
    reading = ("delimiter", "decimal", "encoding", "columns", "attributes")
    return {
        "unproject version": unproject.__version__,
        "directions": digest.hexdigest(),
        "values": values.hexdigest(),
        "points": settings.get("points"),
        "--seed": settings.get("rng"),
        "--event": None if options.event == ["event"] else options.event,
        "-k": settings.get("k"),
        "--refine": settings.get("refine") or None,
        "--time-limit": settings.get("time_limit"),
        **{f"--{name}": settings.get(name) for name in ("noise", "bounds", "method")},
        **{f"--{name}": getattr(options, name) for name in reading},
    }


@contextmanager
def _connect(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # The client logs tracebacks as it loses touch, and our one line says it all.
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"--scheduler: cannot reach {shown(address)}: {error}") from None
        if not stack.enter_context(client).nthreads():
            say("Waiting for the cluster's first worker.")
        yield client
