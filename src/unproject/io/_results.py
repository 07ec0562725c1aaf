"""Writes one result as CSV, .npy, .npz or JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np
import orjson

from unproject._model.errors import InputError
from unproject._model.output import check_output, is_stream
from unproject._result.result import Result
from unproject.io._guards import suffix
from unproject.io._spelling import point_lines, precise_text

FORMAT_VERSION = 2
"""Of every stored format: results in .npz and JSON, and an unfinished batch. 2 added `probability`."""
FORMATS = (".csv", ".npy", ".npz", ".json")


def check_version(version: Any, path: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version!r:.20}, and this unproject reads up to {FORMAT_VERSION}; "
            "upgrade unproject"
        )


def output_format(path: str, inputs: Iterable[str]) -> str:
    """The format that a path asks for, having checked that it can be written."""
    check_output(path, inputs)
    if suffix(path) in FORMATS:
        return suffix(path)
    if is_stream(path):
        return ".csv"
    raise InputError(f"cannot write {path}: its name must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}")


def coordinate_names(d: int, letter: str = "x") -> list[str]:
    return [f"{letter}{i + 1}" for i in range(d)]


def write_result(result: Result, file: BinaryIO, kind: str, *, mark_reliable: bool) -> None:
    if kind == ".csv":
        lines = [",".join(coordinate_names(result.points.shape[1])), *point_lines([result])]
        if mark_reliable:
            marks = zip(result.probability.tolist(), result.reliable.tolist(), strict=True)
            ends = ["probability,reliable", *(f"{chance!r},{reliable:d}" for chance, reliable in marks)]
            lines = [f"{line},{end}" for line, end in zip(lines, ends, strict=True)]
        file.write("".join(f"{line}\n" for line in lines).encode())
    elif kind == ".json":
        file.write(json_line(result_record(result)))
    elif kind == ".npz":
        np.savez(file, **_arrays(result))
    else:
        np.save(file, np.column_stack([result.points, result.reliable]) if mark_reliable else result.points)


def _arrays(result: Result) -> dict[str, Any]:
    arrays = {"format_version": FORMAT_VERSION, **_verdict(result), **_per_point(result)}
    arrays["unexplained"] = np.argwhere(result.unexplained.mask)
    arrays |= {f"alternative{i + 1}": points for i, points in enumerate(result.alternatives)}
    return {name: array for name, array in arrays.items() if array is not None}


def _per_point(result: Result) -> dict[str, Any]:
    names = ("stderr", "reliable", "probability", "assignment")
    arrays = {name: np.asarray(getattr(result, name)) for name in names}
    return {"points": result.points, "precise_points": precise_text(result), **arrays}


def _verdict(result: Result) -> dict[str, Any]:
    names = ("message", "method", "noise", "residual", "timed_out")
    return {"status": str(result.status), **{name: getattr(result, name) for name in names}}


def event_record(result: Result) -> dict[str, Any]:
    """What JSON holds of a result that is the same on every run."""
    strays = np.asarray(result.unexplained.mask).tolist()
    unexplained = [[i for i, stray in enumerate(row) if stray] for row in strays]
    return (
        _verdict(result)
        | _per_point(result)
        | {"unexplained": unexplained, "alternatives": result.alternatives}
    )


def result_record(result: Result, *, points: bool = True) -> dict[str, Any]:
    """The result as JSON holds it. Without `points`, only the verdict."""
    record = event_record(result) if points else {**_verdict(result), "points": None}
    return {"format_version": FORMAT_VERSION, **record, "attempts": list(map(asdict, result.attempts))}


def json_line(record: Any) -> bytes:
    """Strict JSON, with null for what is not finite."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(
        record, lambda value: value.tolist() if hasattr(value, "tolist") else str(value), options
    )
