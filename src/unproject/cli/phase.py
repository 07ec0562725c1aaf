"""`unproject phase`: a real signal from the magnitudes of its projections."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import unproject
from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._report import Report
from unproject.cli._terminal import ProgressBar


def add_arguments(parser: ArgumentParser) -> None:
    _options.add_measurements(parser, "magnitudes")
    parser.add_argument(
        "--intensities", action="store_true", help="the numbers, and their noise, are of squared magnitudes"
    )
    _options.add_noise(parser)
    _options.add_solving(parser)
    _options.add_output(parser)
    _options.add_tables(parser)


def run(options: Namespace) -> int:
    from unproject._model.views.base import Views
    from unproject.io import read_measurements

    report = Report(options, _options.input_files(options, options.directions, options.magnitudes))
    name = "intensities" if options.intensities else "magnitudes"
    tables = _options.table_options(options)
    measurements = read_measurements(options.directions, options.magnitudes, name, tables)
    if isinstance(measurements.directions.views, Views):
        raise InputError(
            f"{options.directions}: phase takes plain directions, without offsets, limits or cameras"
        )
    noise = _options.noise_of(options, measurements, tables)
    _options.finish_reading(tables)
    with ProgressBar() as bar:
        result = unproject.recover_phase(
            measurements.directions.views,
            measurements.values,
            intensities=options.intensities,
            noise=noise,
            strict=False,
            progress=bar,
            **_options.solving(options),
        )
    return report.deliver(result, measurements.directions.names)
