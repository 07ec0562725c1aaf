"""`unproject recover`: points from a table of directions and a table of values."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import unproject
from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._report import Report
from unproject.cli._terminal import ProgressBar


def add_arguments(parser: ArgumentParser) -> None:
    _options.add_measurements(parser)
    parser.add_argument(
        "-k", type=_count, help="the number of points, or auto (default: the rows' common length, else auto)"
    )
    _options.add_noise(parser)
    _options.add_bounds(parser)
    _options.add_solving(parser)
    _options.add_output(parser)
    batch = parser.add_argument_group("for a batch, which is a VALUES table with an `event` column")
    batch.add_argument("--resume", action="store_true", help="carry on from OUT.partial")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="solve the events on this Dask cluster")


def _count(text: str) -> int | str:
    return text if text == "auto" else _options.whole(text)


def run(options: Namespace) -> int:
    from unproject._model.problem import read_k
    from unproject.io import Events, read_measurements

    if options.k is not None:
        read_k(options.k)
    report = Report(options, _options.input_files(options, options.directions, options.values))
    measurements = read_measurements(options.directions, options.values)
    settings = {
        "k": options.k,
        "noise": _options.noise_of(options, measurements),
        "bounds": _options.bounds_of(options),
        **_options.solving(options),
    }
    if isinstance(measurements.values, Events):
        from unproject.cli._batch import run_batch

        return run_batch(measurements, settings, report)
    if options.resume or options.scheduler is not None:
        raise InputError("--resume and --scheduler are for a batch, and the values have no event column")
    with ProgressBar() as bar:
        result = unproject.recover(
            measurements.directions, measurements.values, **settings, strict=False, progress=bar
        )
    return report.deliver(result, measurements.notes)
