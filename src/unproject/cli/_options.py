"""Options that several commands share."""

from __future__ import annotations

import codecs
import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from unproject._model.errors import InputError
from unproject.cli._terminal import say
from unproject.solvers import METHODS

if TYPE_CHECKING:
    from unproject.io import Measurements, TableOptions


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


def count(text: str) -> int | str:
    return text if text == "auto" else whole(text)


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


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text.lower(), text)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '".+-\r\n':
        raise ArgumentTypeError("it must be one mark such as ; or |, or tab or space")
    return mark


def _encoding(text: str) -> str:
    try:
        "".encode(codecs.lookup(text).name)
    except (LookupError, ValueError):
        raise ArgumentTypeError(f"{text!r:.40} is not a known encoding") from None
    return text


def add_tables(parser: ArgumentParser, *, values: bool = False) -> None:
    """The options of every command that reads a table and, with `values`, of those that read values."""
    add = parser.add_argument_group("for tables that could be read in more than one way").add_argument
    add(
        "--delimiter", type=_delimiter, metavar="MARK", help="between cells: a mark such as ; or tab or space"
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add(
        "--encoding", type=_encoding, metavar="NAME", help="of text other than UTF-8, UTF-16 and Windows-1252"
    )
    add("--columns", nargs="+", metavar="NAME", help="the columns of numbers to use, in order")
    if values:
        add("--event", nargs="+", metavar="NAME", help="the columns that together name an event, or none")
        parser.add_argument(
            "--attributes",
            nargs="+",
            metavar="NAME",
            help="columns of the values that a point shows about alike in every view, such as charge",
        )


def table_options(options: Namespace) -> TableOptions:
    """What the readers take for the options of `add_tables`."""
    from unproject.io import TableOptions

    words: dict[str, Any] = {
        name: getattr(options, name) or "" for name in ("delimiter", "decimal", "encoding")
    }
    words |= {name: tuple(getattr(options, name, None) or ()) for name in ("columns", "event", "attributes")}
    return TableOptions(**words, noise_stated=getattr(options, "noise", None) is not None)


def finish_reading(tables: TableOptions) -> None:
    """Once every table is read, say what the readers left out or decided."""
    tables.check_columns()
    for note in tables.notes:
        say(f"note: {note}")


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


def add_output(parser: ArgumentParser, default: str = "CSV on stdout", *, points: bool = True) -> None:
    add = parser.add_argument
    add("--output", "-o", metavar="OUT", help=f".csv, .npy, .npz or .json (default: {default})")
    add("--json", action="store_true", help="print the whole result as JSON on stdout")
    add("--plot", metavar="FILE", help="save a picture: .png, .svg or .pdf")
    if points:
        text = "write the points even if they are not solved, with the columns `probability` and `reliable`"
        add("--no-strict", dest="strict", action="store_false", help=text)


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


def noise_of(options: Namespace, measurements: Measurements, tables: TableOptions) -> Any:
    """--noise if it is given, else the `noise` column of the directions, unless the values have their own."""
    directions, columns = measurements.directions, measurements.columns
    own = columns is not None and columns.noise is not None and not hasattr(options, "magnitudes")
    if directions.noise is not None and (own or options.noise is not None):
        tables.notes.append(f"{options.directions}: column 'noise' is not used")
    if options.noise is None:
        return None if own else directions.noise
    try:
        levels: Any = numbers(options.noise)
    except ArgumentTypeError:
        if not os.path.exists(options.noise):
            raise InputError(
                f"--noise: {options.noise!r:.60} is neither a finite number nor a file"
            ) from None
        from unproject.io import read_noise

        levels = read_noise(options.noise, directions.names, tables).tolist()
    n, r, _ = directions.shape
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
        help="a table with one measurement a row, a file of cameras or of saved views, "
        f"or an .npz or .mat that holds `directions` and `{name}`",
    )
    parser.add_argument(
        name,
        nargs="?",
        metavar=name.upper(),
        help="a table: CSV, TSV, text with spaces, .xlsx or .npy; - for stdin",
    )
