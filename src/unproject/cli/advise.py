"""`unproject advise`: how many measurements to take."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import unproject
from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._terminal import standard_output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-d", type=_options.whole, help="the dimension (default: that of --directions)")
    parser.add_argument("-k", type=_options.whole, required=True, help="the number of points")
    parser.add_argument(
        "--noise",
        type=_options.number,
        default=0.0,
        metavar="SD",
        help="for points of unit length or, with --bounds, in the units of the values (default: 0)",
    )
    parser.add_argument(
        "--bits", type=_options.whole, default=53, help="of each value (default: 53, a float64)"
    )
    parser.add_argument("--directions", metavar="FILE", help="also say how many ghosts these directions give")
    _options.add_bounds(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    _options.add_tables(parser)


def run(options: Namespace) -> int:
    from unproject.io import FORMAT_VERSION, json_line, read_directions

    tables = _options.table_options(options)
    directions = None if options.directions is None else read_directions(options.directions, tables)
    _options.finish_reading(tables)
    if options.d is None and directions is None:
        raise InputError("give the dimension with -d, or --directions")
    advice = unproject.advise(
        directions.shape[2] if directions is not None and options.d is None else options.d,
        options.k,
        noise=options.noise,
        bits=options.bits,
        directions=None if directions is None else directions.views,
        bounds=_options.bounds_of(options),
    )
    record = {"format_version": FORMAT_VERSION, **asdict(advice)}
    with standard_output() as file:
        file.write(json_line(record) if options.json else f"{advice}\n".encode())
    return 0
