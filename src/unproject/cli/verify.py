"""`unproject verify`: the verdict on given points."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import unproject
from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._report import Report


def add_arguments(parser: ArgumentParser) -> None:
    _options.add_measurements(parser)
    parser.add_argument(
        "points",
        nargs="?",
        metavar="POINTS",
        help="a table with one point a row, or a result of `recover`; an archive may hold them as `points`",
    )
    _options.add_noise(parser)
    _options.add_bounds(parser)
    _options.add_output(parser, default="only the verdict")
    _options.add_tables(parser, values=True)


def run(options: Namespace) -> int:
    from unproject.io import Events, holds_several, read_measurements, read_points

    report = Report(
        options, _options.input_files(options, options.directions, options.values, options.points)
    )
    values, points = options.values, options.points
    if points is None:
        if not holds_several(options.directions):
            raise InputError("give DIRECTIONS, VALUES and POINTS, or an .npz or .mat and POINTS")
        values, points = None, values or options.directions
    tables = _options.table_options(options)
    measurements = read_measurements(options.directions, values, options=tables)
    directions = measurements.directions
    given = read_points(points, directions.shape[2], tables)
    settings = {
        "noise": _options.noise_of(options, measurements, tables),
        "bounds": _options.bounds_of(options),
    }
    _options.finish_reading(tables)
    if isinstance(measurements.values, Events):
        from unproject.cli._batch import verify_batch

        if not isinstance(given, dict):
            raise InputError(f"{values} is a batch, so {points} must name the event of each point")
        return verify_batch(measurements, given, settings, report)
    if isinstance(given, dict):
        if len(given) != 1:
            raise InputError(f"{points} holds a batch of {len(given):,} events, and the values are one event")
        (given,) = given.values()
    if getattr(given, "shape", None) == (0, directions.shape[2]):
        raise InputError(f"{points} holds no points")
    result = unproject.verify(directions.views, measurements.values, given, **settings)
    return report.deliver(result, directions.names, echo=not options.strict)
