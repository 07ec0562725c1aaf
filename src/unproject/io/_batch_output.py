"""Writes a batch event by event, so that an interrupted run can carry on.

The events grow in OUT.partial, which is the start of the finished file. Beside it, OUT.partial.json says
which input and options they belong to, and OUT.partial.matches has the records for --matches.
"""

from __future__ import annotations

import csv
import json
import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np

from unproject._model.errors import InputError
from unproject._model.output import check_output, keep_mode, naming, write_whole
from unproject._result.fields import Status
from unproject._result.result import Result
from unproject.io._matches import MATCH, stored_records
from unproject.io._results import FORMAT_VERSION, check_version, coordinate_names, event_record, json_line
from unproject.io._spelling import float_lines, point_lines, text_cell


@dataclass(frozen=True)
class Written:
    """Consecutive events, as the file will hold them."""

    text: bytes
    statuses: Counter[str]
    invalid: list[tuple[str, str]]
    """The name of each malformed event, and what is wrong with it."""
    matches: bytes = b""
    """A `MATCH` for each of their rows, if those are wanted."""


@dataclass(frozen=True)
class BatchFormat:
    """CSV with a row for each point, or JSON with a line for each event."""

    d: int
    as_json: bool

    def opening(self, version: int = FORMAT_VERSION) -> bytes:
        if self.as_json:
            return f'{{"format_version": {version}, "events": [\n'.encode()
        names = ["event", *coordinate_names(self.d), "status", "reliable", *["probability"] * (version > 1)]
        return f"{','.join(names)}\n".encode()

    @property
    def closing(self) -> bytes:
        return b"]}\n" if self.as_json else b""

    def events(self, first: int, names: Sequence[str], results: Sequence[Result]) -> Written:
        """Spell out consecutive events, of which the first has this number."""
        pairs = list(zip(names, results, strict=True))
        if self.as_json:
            records = ({"event": name, **event_record(result)} for name, result in pairs)
            text = b"".join([b"," * (i > 0) + json_line(record) for i, record in enumerate(records, first)])
        else:
            text = "".join(self._rows(names, results)).encode()
        invalid = [(name, result.message) for name, result in pairs if result.status is Status.INVALID]
        return Written(text, Counter([result.status for result in results]), invalid)

    def _rows(self, names: Sequence[str], results: Sequence[Result]) -> Iterator[str]:
        points = zip(
            point_lines(results),
            np.concatenate([result.reliable for result in results]).tolist(),
            float_lines(np.concatenate([result.probability for result in results])[:, None]),
            strict=True,
        )
        for name, result in zip(map(text_cell, names), results, strict=True):
            marks = f",{result.status},0,", f",{result.status},1,"
            if not len(result.points):
                yield f"{name}{',' * self.d}{marks[0]}\n"
            for line, reliable, probability in islice(points, len(result.points)):
                yield f"{name},{line}{marks[reliable]}{probability}\n"

    def upgraded(self, line: bytes) -> bytes:
        """A whole line of version 1, with a probability that is not known."""
        if not self.as_json:
            return line[:-1] + b",\n"
        unknown = [None] * len(json.loads(line.removeprefix(b","))["points"])
        return line[:-2] + f', "probability": {json.dumps(unknown)}}}\n'.encode()

    def identify(self, line: bytes) -> tuple[Any, str]:
        """The event and the status on a line. Raises ValueError or LookupError if it is damaged."""
        if self.as_json:
            record = json.loads(line.removeprefix(b","))
            return record["event"], Status(record["status"])
        cells = line.rsplit(b",", self.d + 3)
        return cells[0], Status(cells[self.d + 1].decode())


@dataclass
class BatchWriter:
    file: BinaryIO
    form: BatchFormat
    statuses: Counter[str] = field(default_factory=Counter)
    partial: Path | None = None
    matches: BinaryIO | None = None

    def add(self, written: Written) -> None:
        for file, content in (self.matches, written.matches), (self.file, written.text):
            if file is not None:
                with naming("standard output" if file is sys.stdout.buffer else file.name):
                    file.write(content)
                    file.flush()
        self.statuses += written.statuses

    @property
    def done(self) -> int:
        return self.statuses.total()


@contextmanager
def stream_batch(path: str | None, form: BatchFormat, *, matches: bool = False) -> Iterator[BatchWriter]:
    """A writer to a pipe or, without a path, to standard output."""
    with (
        naming("standard output" if path is None else path),
        nullcontext(sys.stdout.buffer) if path is None else open(path, "wb") as file,
        TemporaryFile() if matches else nullcontext() as records,
    ):
        file.write(form.opening())
        yield BatchWriter(file, form, matches=records)
        file.write(form.closing)


@contextmanager
def grow_batch(
    path: str, kind: str, d: int, inputs: Sequence[str], job: dict[str, Any], *, resume: bool
) -> Iterator[BatchWriter]:
    """A writer to `path`.partial, which becomes `path` if the block ends without an error.

    `job` names everything that the answers depend on, and says whether there are `--matches`.
    """
    form = BatchFormat(d, kind == ".json")
    target = os.path.realpath(path) if os.path.islink(path) else path
    partial, receipt, records = (Path(f"{target}.partial{end}") for end in ("", ".json", ".matches"))
    job = json.loads(json.dumps({"format_version": FORMAT_VERSION, **job}))
    for own in (partial, receipt, records):
        check_output(own, inputs)
    with _locked(partial):
        if partial.exists():
            if not resume:
                raise InputError(f"{partial} holds an unfinished run; add --resume to carry on, or delete it")
            _check_same_job(partial, receipt, job)
            _upgrade(partial, form)
        with write_whole(receipt) as file:
            file.write(json.dumps(job).encode())
        with naming(partial), ExitStack() as stack:
            writer = BatchWriter(_reopen(stack, partial, target), form, partial=partial)
            writer.matches = _reopen(stack, records, target) if job.get("--matches") else None
            _keep_whole_events(writer)
            yield writer
            writer.file.write(form.closing)
            writer.file.flush()
            os.fsync(writer.file.fileno())
        if kind in (".npy", ".npz"):
            with write_whole(target, inputs) as converted:
                _convert(partial, kind, converted)
        else:
            os.replace(partial, target)
        for own in (partial, receipt, records):
            own.unlink(missing_ok=True)


def _reopen(stack: ExitStack, path: Path, like: str) -> BinaryIO:
    if not path.exists():
        path.touch()
        keep_mode(like, path)
    return stack.enter_context(open(path, "r+b"))


@contextmanager
def _locked(partial: Path) -> Iterator[None]:
    """Two runs that resumed one file would interleave their events. The system frees a killed run's lock."""
    from filelock import FileLock, Timeout

    lock = FileLock(f"{partial}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{partial} is being written by another run") from None
    except (NotImplementedError, OSError):
        pass  # Some network file systems have no locks.
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            os.unlink(lock.lock_file)


def _check_same_job(partial: Path, receipt: Path, job: dict[str, Any]) -> None:
    try:
        stored = dict(json.loads(receipt.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"cannot resume {partial}: {receipt} is missing or damaged; delete it to start again"
        ) from None
    check_version(stored.get("format_version"), str(receipt))
    # Finished events outlive an upgrade of the program, which may also ask what a column is.
    same = {"format_version", "unproject version", *["--columns"] * (stored["format_version"] == 1)}
    if changed := [name for name in job if stored.get(name) != job[name] and name not in same]:
        raise InputError(
            f"cannot resume {partial}: it was made with other {', '.join(changed)}; delete it to start again"
        )


def _upgrade(partial: Path, form: BatchFormat) -> None:
    """Rewrite the start of a version 1 file as version 2, as far as its lines are whole."""
    with open(partial, "rb") as old:
        if old.readline() != form.opening(1):
            return
    with (
        write_whole(partial) as new,
        open(partial, "rb") as old,
        suppress(ValueError, LookupError, TypeError),
    ):
        new.write(form.opening())
        new.writelines(map(form.upgraded, takewhile(lambda line: line[-1:] == b"\n", islice(old, 1, None))))


def _keep_whole_events(writer: BatchWriter) -> None:
    """Cut the files before the last event that both have, which a crash may have left half written."""
    if (file := writer.matches) is None:
        _keep_lines(writer, math.inf)
        return
    _keep_lines(writer, max((int(each["event"].max(initial=0)) for each in stored_records(file)), default=0))
    file.seek(MATCH.itemsize * sum(int((each["event"] < writer.done).sum()) for each in stored_records(file)))
    file.truncate()


def _keep_lines(writer: BatchWriter, most: float) -> None:
    file, form = writer.file, writer.form
    start = position = len(form.opening())
    last: tuple[Any, str] | None = None
    if file.readline() != form.opening():
        file.seek(0)
        file.truncate()
        file.write(form.opening())
        return
    for line in file:
        try:
            event = form.identify(line)
        except (ValueError, LookupError, TypeError):
            break
        if b"\0" in line:  # What a power cut leaves of a write.
            break
        if last is not None and event != last:
            if writer.done >= most:
                break
            writer.statuses[last[1]] += 1
            start = position
        last, position = event, position + len(line)
    file.seek(start)
    file.truncate()


def _convert(partial: Path, kind: str, file: BinaryIO) -> None:
    """The finished CSV as arrays with an entry for each of its rows."""
    parts = defaultdict[str, list[Any]](list)
    with open(partial, encoding="utf-8", newline="") as text:
        rows = islice(csv.reader(text), 1, None)
        while block := list(islice(rows, 1 << 16)):
            parts["event"].append(np.array([row[0].removeprefix("'") for row in block]))
            parts["points"].append(np.array([[float(cell or "nan") for cell in row[1:-3]] for row in block]))
            parts["status"].append(np.array([row[-3] for row in block]))
            parts["reliable"].append(np.array([row[-2] == "1" for row in block]))
            parts["probability"].append(np.array([float(row[-1] or "nan") for row in block]))
    arrays: dict[str, Any] = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    if kind == ".npz":
        np.savez(file, format_version=FORMAT_VERSION, **arrays)
    else:
        fields = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
        np.save(file, np.rec.fromarrays(list(arrays.values()), dtype=fields))
