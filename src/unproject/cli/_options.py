"""Options that several commands share."""

from __future__ import annotations

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from unproject._model.errors import InputError
from unproject.solvers import METHODS

if TYPE_CHECKING:
    from unproject.io import Measurements


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r:.40} is not a finite number")


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.40} is not a whole number") from None


def seed(text: str) -> int:
    if (value := whole(text)) < 0:
        raise ArgumentTypeError("it must not be negative")
    return value


def _seconds(text: str) -> float | None:
    if text.lower() in ("none", "inf"):
        return None
    if (value := number(text)) <= 0:
        raise ArgumentTypeError("it must be a positive number of seconds, or none")
    return value


def _jobs(text: str) -> int:
    if (value := whole(text)) < 1 and value != -1:
        raise ArgumentTypeError("it must be at least 1")
    return value


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=seed, default=0, help="of the random draws (default: 0)")


def add_noise(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--noise",
        metavar="SD",
        help="the standard deviation of the values: one number, a list like 0.07,0.05,0.08 with one for each "
        "view or coordinate, or a file of them (default: estimated)",
    )


def add_bounds(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bounds",
        nargs=2,
        type=numbers,
        metavar=("LOW", "HIGH"),
        help="a box that holds the points; each corner is one number or a list like -50,0",
    )


def add_solving(parser: ArgumentParser) -> None:
    parser.add_argument("--method", choices=METHODS, default="auto", metavar="NAME", help=", ".join(METHODS))
    parser.add_argument(
        "--time-limit", type=_seconds, default=60.0, metavar="SECONDS", help="or none (default: 60)"
    )
    add_seed(parser)
    parser.add_argument("--jobs", "-j", type=_jobs, metavar="N", help="cores to use (default: all)")


def add_output(parser: ArgumentParser, default: str = "CSV on stdout") -> None:
    parser.add_argument(
        "--output", "-o", metavar="OUT", help=f".csv, .npy, .npz or .json (default: {default})"
    )
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON on stdout")
    parser.add_argument("--plot", metavar="FILE", help="save a picture: .png, .svg or .pdf")
    parser.add_argument(
        "--no-strict",
        dest="strict",
        action="store_false",
        help="write the points even if they are not solved, with a column `reliable`",
    )


def solving(options: Namespace) -> dict[str, Any]:
    """The library's keywords for the options of `add_solving`."""
    return {
        "method": options.method,
        "time_limit": options.time_limit,
        "rng": options.seed,
        "n_jobs": options.jobs,
    }


def bounds_of(options: Namespace) -> Any:
    if options.bounds is None:
        return None
    size = max(map(len, options.bounds))
    if size == 1:
        return [corner[0] for corner in options.bounds]
    return [corner * size if len(corner) == 1 else corner for corner in options.bounds]


def noise_of(options: Namespace, measurements: Measurements) -> Any:
    """--noise if it is given, else the `noise` column of the directions, if they have one."""
    if options.noise is None:
        return measurements.noise
    try:
        levels: Any = numbers(options.noise)
    except ArgumentTypeError:
        if not os.path.exists(options.noise):
            raise InputError(
                f"--noise: {options.noise!r:.60} is neither a finite number nor a file"
            ) from None
        from unproject.io import read_noise

        levels = read_noise(options.noise, measurements.views, measurements.notes).tolist()
    n, r = measurements.shape
    if not isinstance(levels, list) or len(levels) == n > 1:
        return levels
    return levels[0] if len(levels) == 1 else [levels] * n if len(levels) == r else levels


def input_files(options: Namespace, *paths: str | None) -> list[str]:
    """Every file that the command reads, which no output may replace."""
    return [path for path in (*paths, getattr(options, "noise", None)) if path is not None]


def add_measurements(parser: ArgumentParser, name: str = "values") -> None:
    parser.add_argument(
        "directions",
        metavar="DIRECTIONS",
        help=f"a table with one measurement a row, or an .npz or .mat that holds `directions` and `{name}`",
    )
    parser.add_argument(
        name,
        nargs="?",
        metavar=name.upper(),
        help="a table: CSV, TSV, text with spaces, .xlsx or .npy; - for stdin",
    )
