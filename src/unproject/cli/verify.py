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
    measurements = read_measurements(options.directions, values)
    if isinstance(measurements.values, Events):
        raise InputError(f"{values} has an event column, and only recover takes a batch")
    result = unproject.verify(
        measurements.directions,
        measurements.values,
        read_points(points, measurements.notes),
        _options.noise_of(options, measurements),
        bounds=_options.bounds_of(options),
    )
    return report.deliver(result, measurements.notes, echo=not options.strict)
