"""`unproject demo`: the main job from start to finish, with no files."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import unproject
from unproject.cli import _options
from unproject.cli._report import Report
from unproject.cli._terminal import ProgressBar, say

_D, _K, _N = 6, 4, 7


def add_arguments(parser: ArgumentParser) -> None:
    _options.add_solving(parser)
    _options.add_output(parser)


def run(options: Namespace) -> int:
    report = Report(options, [])
    problem = unproject.simulate(_D, _K, _N, rng=options.seed)
    say(f"{_K} hidden points in {_D} dimensions, seen along {_N} directions. Each row is shuffled:")
    for row in problem.values:
        say("".join(f"{value:10.4f}" for value in row))
    with ProgressBar() as bar:
        result = unproject.recover(
            problem.directions, problem.values, **_options.solving(options), strict=False, progress=bar
        )
    status = report.deliver(result)
    error = unproject.matching_error(result.points, problem.points)
    say(f"Relative error against the hidden points: {error:.1e}")
    return status
