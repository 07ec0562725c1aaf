"""Writes a batch event by event, so that an interrupted run can carry on.

The events grow in OUT.partial, which is the start of the finished file. Beside it, OUT.partial.json says
which input and options they belong to.
"""

from __future__ import annotations

import csv
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from unproject._model.errors import InputError
from unproject._model.output import check_output, keep_mode, write_whole
from unproject._result.fields import Status
from unproject._result.result import Result
from unproject.io._results import FORMAT_VERSION, coordinate_names, event_record, json_line
from unproject.io._spelling import point_lines, text_cell


@dataclass(frozen=True)
class Written:
    """Consecutive events, as the file will hold them."""

    text: bytes
    statuses: Counter[str]
    invalid: list[tuple[str, str]]
    """The name of each malformed event, and what is wrong with it."""


@dataclass(frozen=True)
class BatchFormat:
    """CSV with a row for each point, or JSON with a line for each event."""

    d: int
    as_json: bool

    @property
    def opening(self) -> bytes:
        if self.as_json:
            return f'{{"format_version": {FORMAT_VERSION}, "events": [\n'.encode()
        return (",".join(["event", *coordinate_names(self.d), "status", "reliable"]) + "\n").encode()

    @property
    def closing(self) -> bytes:
        return b"]}\n" if self.as_json else b""

    def events(self, first: int, names: Sequence[str], results: Sequence[Result]) -> Written:
        """Spell out consecutive events, of which the first has this number."""
        pairs = list(zip(names, results, strict=True))
        text = "".join([self._event(number, *pair) for number, pair in enumerate(pairs, first)])
        invalid = [(name, result.message) for name, result in pairs if result.status is Status.INVALID]
        return Written(text.encode(), Counter([result.status for result in results]), invalid)

    def _event(self, number: int, name: str, result: Result) -> str:
        if self.as_json:
            return "," * (number > 0) + json_line({"event": name, **event_record(result)})
        start, middle = f"{text_cell(name)},", f",{result.status},"
        if not len(result.points):
            return f"{start}{',' * (self.d - 1)}{middle}0\n"
        ends = f"{middle}0\n", f"{middle}1\n"
        rows = zip(point_lines(result), result.reliable.tolist(), strict=True)
        return "".join([start + line + ends[reliable] for line, reliable in rows])

    def identify(self, line: bytes) -> tuple[Any, str]:
        """The event and the status on a line. Raises ValueError or LookupError if it is damaged."""
        if self.as_json:
            record = json.loads(line.removeprefix(b","))
            return record["event"], Status(record["status"])
        cells = line.rsplit(b",", self.d + 2)
        return cells[0], Status(cells[self.d + 1].decode())


@dataclass
class BatchWriter:
    file: BinaryIO
    form: BatchFormat
    statuses: Counter[str] = field(default_factory=Counter)
    partial: Path | None = None

    def add(self, written: Written) -> None:
        self.file.write(written.text)
        self.file.flush()
        self.statuses += written.statuses

    @property
    def done(self) -> int:
        return self.statuses.total()


@contextmanager
def stream_batch(path: str | None, form: BatchFormat) -> Iterator[BatchWriter]:
    """A writer to a pipe or, without a path, to standard output."""
    with nullcontext(sys.stdout.buffer) if path is None else open(path, "wb") as file:
        file.write(form.opening)
        yield BatchWriter(file, form)
        file.write(form.closing)


@contextmanager
def grow_batch(
    path: str, kind: str, d: int, inputs: Sequence[str], job: dict[str, Any], *, resume: bool
) -> Iterator[BatchWriter]:
    """A writer to `path`.partial, which becomes `path` if the block ends without an error.

    `job` names everything that the answers depend on.
    """
    form = BatchFormat(d, kind == ".json")
    target = os.path.realpath(path) if os.path.islink(path) else path
    partial, receipt = Path(f"{target}.partial"), Path(f"{target}.partial.json")
    job = json.loads(json_line({"format_version": FORMAT_VERSION, **job}))
    check_output(partial, inputs)
    if not partial.exists():
        with write_whole(receipt, inputs) as file:
            file.write(json_line(job).encode())
        partial.touch(exist_ok=False)
        keep_mode(target, partial)
    elif not resume:
        raise InputError(f"{partial} holds an unfinished run; add --resume to carry on, or delete it")
    else:
        _check_same_job(partial, receipt, job)
    with open(partial, "r+b") as file:
        _lock(file, partial)
        writer = _after_whole_events(file, form)
        writer.partial = partial
        yield writer
        file.write(form.closing)
        file.flush()
        os.fsync(file.fileno())
    if kind in (".npy", ".npz"):
        with write_whole(target, inputs) as converted:
            _convert(partial, kind, converted)
        partial.unlink()
    else:
        os.replace(partial, target)
    receipt.unlink(missing_ok=True)


def _lock(file: BinaryIO, partial: Path) -> None:
    """Two runs that resumed one file would interleave their events."""
    if hasattr(os, "lockf"):
        try:
            os.lockf(file.fileno(), os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise InputError(f"{partial} is being written by another run") from None
        except OSError:
            pass  # Some network file systems have no locks.


def _check_same_job(partial: Path, receipt: Path, job: dict[str, Any]) -> None:
    try:
        stored = dict(json.loads(receipt.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"cannot resume {partial}: {receipt} is missing or damaged; delete it to start again"
        ) from None
    if changed := [name for name in job if stored.get(name) != job[name]]:
        raise InputError(
            f"cannot resume {partial}: it was made with other {', '.join(changed)}; delete it to start again"
        )


def _after_whole_events(file: BinaryIO, form: BatchFormat) -> BatchWriter:
    """Cut the file before its last event, which a crash may have left half written, and count the rest."""
    writer = BatchWriter(file, form)
    start = position = len(form.opening)
    last: tuple[Any, str] | None = None
    if file.readline() != form.opening:
        file.seek(0)
        file.truncate()
        file.write(form.opening)
        return writer
    for line in file:
        try:
            event = form.identify(line)
        except (ValueError, LookupError, TypeError):
            break
        if b"\0" in line:  # What a power cut leaves of a write.
            break
        if last is not None and event != last:
            writer.statuses[last[1]] += 1
            start = position
        last, position = event, position + len(line)
    file.seek(start)
    file.truncate()
    return writer


def _convert(partial: Path, kind: str, file: BinaryIO) -> None:
    """The finished CSV as arrays with an entry for each of its rows."""
    parts: dict[str, list[Any]] = {"event": [], "points": [], "status": [], "reliable": []}
    with open(partial, encoding="utf-8", newline="") as text:
        rows = islice(csv.reader(text), 1, None)
        while block := list(islice(rows, 1 << 16)):
            parts["event"].append(np.array([row[0].removeprefix("'") for row in block]))
            parts["points"].append(np.array([[float(cell or "nan") for cell in row[1:-2]] for row in block]))
            parts["status"].append(np.array([row[-2] for row in block]))
            parts["reliable"].append(np.array([row[-1] == "1" for row in block]))
    arrays: dict[str, Any] = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    if kind == ".npz":
        np.savez(file, format_version=FORMAT_VERSION, **arrays)
    else:
        fields = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
        np.save(file, np.rec.fromarrays(list(arrays.values()), dtype=fields))
