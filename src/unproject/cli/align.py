"""`unproject align`: the alignment of a raw tilt series from unlinked picks of its beads."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import unproject
from unproject._model.errors import InputError
from unproject.cli import _options
from unproject.cli._terminal import DOUBTFUL, FAILED, ProgressBar, say, standard_output

if TYPE_CHECKING:
    from unproject._model.types import Floats
    from unproject._result.result import Result

_OUTSIDE = 0.05
"""Picks may stray past an image's edge by this share of its size, and this share of them may."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "picks",
        metavar="PICKS",
        help="rows of `x y z` with z the image's index from 0, a table with view, x and y, or an IMOD model",
    )
    parser.add_argument(
        "angles", metavar="ANGLES", help="a .rawtlt: each image's tilt in degrees, one a line"
    )
    parser.add_argument(
        "--axis",
        required=True,
        type=_options.number,
        metavar="DEGREES",
        help="roughly the tilt axis, counter-clockwise from the images' y axis: IMOD's RotationAngle",
    )
    parser.add_argument(
        "--size",
        nargs=2,
        type=_options.number,
        metavar=("WIDTH", "HEIGHT"),
        help="of the images in pixels (default: the model's; without one, picks count from the centre)",
    )
    parser.add_argument(
        "--output",
        "-o",
        required=True,
        metavar="PREFIX",
        help="writes PREFIX.xf, PREFIX.tlt, PREFIX_beads.csv",
    )
    parser.add_argument("--plot", metavar="FILE", help="save a picture of tracks and residuals")
    _options.add_tables(parser)
    _options.add_solving(parser)


def run(options: Namespace) -> int:
    from unproject._model.output import check_output
    from unproject.io._imod import ENDINGS, read_angles, read_picks, write_alignment
    from unproject.plot import blank_figure, check_picture, save_picture
    from unproject.plot.tracks import plot_tracks

    inputs = [options.picks, options.angles]
    for ending in ENDINGS:
        check_output(options.output + ending, inputs)
    if options.plot is not None:
        check_picture(options.plot, inputs)
    tables = _options.table_options(options)
    angles = read_angles(options.angles, tables)
    picks, size = read_picks(options.picks, len(angles), tables)
    _options.finish_reading(tables)
    series = unproject.TiltSeries(angles, options.axis, size=options.size or size)
    _check_origin(picks, series.size)
    with ProgressBar() as bar:
        result = unproject.recover(
            series, picks, k="auto", refine=True, strict=False, progress=bar, **_options.solving(options)
        )
    if result.reliable.sum() < 2:
        say(f"{result.status}: {result.message}\nNothing was written. Check --axis and the angles.")
        return FAILED
    write_alignment(result, options.output, inputs)
    if options.plot is not None:
        save_picture(plot_tracks(result, blank_figure()), options.plot, inputs)
    return _report(result, picks)


def _check_origin(picks: list[Floats], size: Floats | None) -> None:
    """Transforms turn about the centre, so they are wrong unless the picks' origin is known."""
    import numpy as np

    every = np.concatenate(picks)
    if size is None and (every.min(axis=0) >= -_OUTSIDE * every.max(axis=0)).all():
        raise InputError("the picks count from the images' corner, so give --size WIDTH HEIGHT")
    if size is not None and np.mean(((every < 0) | (every > size[0])).any(axis=1)) > _OUTSIDE:
        raise InputError(
            f"many picks lie outside images of {size[0, 0]:g} x {size[0, 1]:g} pixels; check --size"
        )


def _report(result: Result, picks: list[Floats]) -> int:
    """A row for each image on standard output, and the summary on standard error."""
    import numpy as np

    from unproject._planning.refine.rounds import FEWEST_LINKS
    from unproject.plot.tracks import bead_picks

    series, distances = result.views, bead_picks(result)[1]
    assert isinstance(series, unproject.TiltSeries)
    counts = np.isfinite(distances).sum(axis=1)
    with standard_output() as file:
        file.write(b"image,angle,picks,beads,residual\n")
        for image, (angle, count, row) in enumerate(zip(series.angles, counts, distances, strict=True)):
            residual = f"{np.nanmean(row):.3f}" if count >= FEWEST_LINKS else ""
            file.write(f"{image},{angle:.2f},{len(picks[image])},{count},{residual}\n".encode())
    lost = np.flatnonzero(counts < FEWEST_LINKS)
    say(
        f"{len(series) - len(lost)} of {len(series)} images aligned on {distances.shape[1]} beads; "
        f"mean residual {np.nanmean(distances):.3g} px; axis at {series.axis:.2f} degrees"
    )
    for image in lost.tolist():
        say(f"image {image} (tilt {series.angles[image]:.2f}) could not be aligned, and has no shift")
    if len(lost):
        say(f"Leave them out in IMOD, which counts from 1: EXCLUDELIST2 {','.join(map(str, lost + 1))}")
    elif result.status != "solved":
        say(f"note: {result.message}")
    return DOUBTFUL if len(lost) or result.timed_out or result.status == "ambiguous" else 0
