"""`unproject simulate`: files to try the other commands on."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from itertools import chain
from pathlib import Path
from typing import Any

import unproject
from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIGITS
from unproject.cli import _options
from unproject.cli._terminal import say

_MAX_EVENTS = 100_000_000


def add_arguments(parser: ArgumentParser) -> None:
    add, whole, number = parser.add_argument, _options.whole, _options.number
    add("-d", type=whole, required=True, help="the dimension")
    add("-k", type=whole, required=True, help="the number of points")
    add("-n", type=whole, required=True, help="the number of measurements")
    add("-r", type=whole, help="the coordinates in each value, for vector views")
    add(
        "--output",
        "-o",
        metavar="OUT",
        required=True,
        help="an .npz or .mat file, or a folder for directions.csv, values.csv and points.csv",
    )
    add("--overwrite", action="store_true", help="replace those three tables if the folder has them")
    add("--noise", type=number, default=0.0, metavar="SD", help="the standard deviation of the values")
    add("--bits", type=whole, help="write exact numbers with this many fractional bits")
    add(
        "--design",
        default="gaussian",
        help="gaussian, signs, binary, unit, angles, tilt, or any file of views",
    )
    add("--missing", type=number, default=0.0, metavar="P", help="the probability that a value is dropped")
    add(
        "--clutter",
        type=number,
        default=0.0,
        metavar="RATE",
        help="stray values in a view, as a fraction of k",
    )
    add("--merge", type=number, default=0.0, metavar="GAP", help="values closer than this become one")
    add("--events", type=whole, metavar="N", help="write a batch of N events with the same directions")
    _options.add_seed(parser)
    _options.add_tables(parser)


def run(options: Namespace) -> int:
    from unproject._model.context import make_generator
    from unproject.datasets import DESIGNS
    from unproject.io import read_directions
    from unproject.io._simulations import file_names, write_archive, write_tables

    from_file = options.design not in DESIGNS and Path(options.design).exists()
    names = ("d", "k", "n", "r", "noise", "bits", "design", "missing", "clutter", "merge")
    settings: dict[str, Any] = {name: getattr(options, name) for name in names}
    settings["rng"] = make_generator(options.seed)
    if from_file:
        tables = _options.table_options(options)
        directions = read_directions(options.design, tables).views
        _options.finish_reading(tables)
        settings["design"] = getattr(directions, "floats", directions)
    files = file_names(settings["design"])
    archive = _check_output(options, files, [options.design] if from_file else [])
    first = unproject.simulate(**settings)
    if archive:
        write_archive(options.output, first)
        say(f"Wrote {options.output}. Next: unproject recover {options.output}")
        return 0
    events = None
    if options.events is not None:
        settings["design"] = first.directions
        first = unproject.simulate(**settings)  # Again, because a given design is rounded to float64.
        events = chain([first], (unproject.simulate(**settings) for _ in range(options.events - 1)))
    folder = Path(options.output)
    folder.mkdir(parents=True, exist_ok=True)
    write_tables(options.output, first, events)
    say(f"Wrote three files. Next: unproject recover {folder / files[0]} {folder / files[1]}")
    return 0


def _check_output(options: Namespace, files: tuple[str, ...], inputs: list[str]) -> bool:
    """Refuse what cannot be written. Returns whether the output is one archive."""
    from unproject._model.numbers import as_count
    from unproject.io import check_output

    target = Path(options.output)
    kind = target.suffix.lower()
    if options.bits is not None:  # A fraction of so many bits has as many decimals.
        as_count(options.bits, "--bits", most=MAX_DIGITS - 100)
    if options.events is not None:
        as_count(options.events, "--events", most=_MAX_EVENTS)
    if kind in (".npz", ".mat"):
        if options.events is not None or (kind == ".mat" and options.bits is not None):
            raise InputError(
                f"{kind} cannot hold {'--events' if options.events else '--bits'}; write to a folder"
            )
        if files[0].endswith(".json"):
            raise InputError(f"{kind} holds only plain directions, and not these views; write to a folder")
        check_output(target, inputs)
        return True
    if target.is_file() or (
        kind in (".csv", ".tsv", ".txt", ".npy", ".xlsx", ".json") and not target.is_dir()
    ):
        raise InputError(f"cannot write {target}: a simulation needs an .npz or .mat file, or a folder")
    for table in (target / name for name in files if (target / name).exists()):
        check_output(table, inputs)
        if not options.overwrite:
            raise InputError(f"{table} exists; choose another folder, or add --overwrite")
    return False
