"""Hands one result to the user: the points, the picture, the summary and the exit status."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from unproject._model.errors import InputError
from unproject.cli._terminal import EXIT_STATUS, say

if TYPE_CHECKING:
    from unproject._result.result import Result


class Report:
    """Made before the work starts, so that a bad output path costs no solve."""

    def __init__(self, options: Namespace, inputs: Sequence[str]) -> None:
        from unproject.io import output_format

        self.options, self.inputs = options, inputs
        if options.output == "-":
            options.output = None
        self.format = ".csv" if options.output is None else output_format(options.output, inputs)
        if options.plot is not None:
            from unproject.plot import check_picture

            check_picture(options.plot, inputs)
            if options.output is not None and os.path.realpath(options.plot) == os.path.realpath(
                options.output
            ):
                raise InputError(f"cannot write {options.plot}: it is named for two outputs")

    def deliver(self, result: Result, notes: Sequence[str] = (), *, echo: bool = True) -> int:
        """Write everything that was asked for. Without `echo`, standard output gets no CSV."""
        from unproject._result.text import summary_text
        from unproject.io import json_line, result_record, write_result, write_whole

        options = self.options
        allowed = result.status == "solved" or not options.strict
        for note in notes:
            say(f"note: {note}")
        say(summary_text(result))
        if allowed and options.output is not None:
            with write_whole(options.output, self.inputs) as file:
                write_result(result, file, self.format, mark_reliable=not options.strict)
        if options.plot is not None:
            from unproject.plot import blank_figure, save_picture

            save_picture(result.plot(blank_figure()), options.plot, self.inputs)
        if options.json:
            sys.stdout.write(json_line(result_record(result, points=allowed)))
        elif allowed and echo and options.output is None:
            write_result(result, sys.stdout.buffer, ".csv", mark_reliable=not options.strict)
        if not allowed and (echo or options.output is not None):
            stale = (
                f" {options.output} is from before this run." if os.path.isfile(options.output or "") else ""
            )
            remedy = "; --no-strict writes them anyway" if len(result.points) else ""
            say(f"No points were written{remedy}.{stale}")
        return EXIT_STATUS[result.status]
