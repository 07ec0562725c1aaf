"""`unproject recover`: points from a file of views and a table of values."""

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
        "-k",
        type=_options.count,
        help="the number of points, or auto (default: the rows' common length, else auto)",
    )
    _options.add_noise(parser)
    _options.add_bounds(parser)
    add = parser.add_argument
    add("--refine", action="store_true", help="fit the views' geometry together with the points")
    add("--refine-parts", nargs="+", metavar="PART", help="fit just these parts, such as offsets directions")
    _options.add_solving(parser)
    _options.add_output(parser)
    add("--save-views", metavar="FILE", help="save the views, refined if that was asked, as .json")
    add(
        "--matches",
        metavar="FILE",
        help="save the rows of VALUES as CSV, with `point` and `probability` added",
    )
    _options.add_tables(parser, values=True)
    batch = parser.add_argument_group("for a batch, which is a VALUES table with an `event` column")
    batch.add_argument("--resume", action="store_true", help="carry on from OUT.partial")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="solve the events on this Dask cluster")


def run(options: Namespace) -> int:
    from unproject._model.output import is_stream
    from unproject._model.problem import read_k
    from unproject.io import Events, read_measurements, write_whole
    from unproject.io._matches import check_matches, match_records, write_matches

    if options.k is not None:
        read_k(options.k)
    report = Report(options, _options.input_files(options, options.directions, options.values))
    for path, endings in (options.save_views, (".json",)), (options.matches, (".csv", ".tsv", ".txt")):
        if path is not None and not path.lower().endswith(endings) and not is_stream(path):
            raise InputError(f"cannot write {path}: its name must end in {' or '.join(endings)}")
    tables = _options.table_options(options)
    measurements = read_measurements(options.directions, options.values, options=tables)
    if options.matches is not None:
        check_matches(measurements.file, measurements.columns)
    settings = {
        "k": options.k,
        "noise": _options.noise_of(options, measurements, tables),
        "bounds": _options.bounds_of(options),
        "refine": tuple(options.refine_parts) if options.refine_parts else options.refine,
        **_options.solving(options),
    }
    _options.finish_reading(tables)
    if isinstance(measurements.values, Events):
        from unproject.cli._batch import run_batch

        return run_batch(measurements, settings, report)
    if options.resume or options.scheduler is not None:
        raise InputError("--resume and --scheduler are for a batch, and the values have no event column")
    views, names = measurements.directions.views, measurements.directions.names
    with ProgressBar() as bar:
        result = unproject.recover(views, measurements.values, **settings, strict=False, progress=bar)
    status = report.deliver(result, names)
    if options.save_views is not None and result.views is not None and result.status != "failed":
        result.views.save(options.save_views, names=names)
    if options.matches is not None and measurements.file is not None and report.allows(result):
        with write_whole(options.matches) as file:
            write_matches(measurements.file, [match_records(0, [measurements.rows], [result])], file)
    return status
