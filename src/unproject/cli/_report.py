"""Hands one result to the user: the points, the picture, the summary and the exit status."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unproject._model.errors import InputError
from unproject.cli._terminal import EXIT_STATUS, say, standard_output

if TYPE_CHECKING:
    from unproject._result.result import Result

_VIEWS = re.compile(r"\b[Vv]iew \d+\b|\b[Vv]iews \d+(?:, \d+)* and \d+\b")


def with_view_names(result: Result, names: Sequence[str] | None) -> Result:
    """The result with the views that its message counts from 0 called as the files call them."""
    if names is None or "iew" not in result.message:
        return result

    def name(number: re.Match[str]) -> str:
        return repr(names[int(number[0])]) if int(number[0]) < len(names) else number[0]

    return replace(result, message=_VIEWS.sub(lambda views: re.sub(r"\d+", name, views[0]), result.message))


class Report:
    """Made before the work starts, so that a bad output path costs no solve."""

    def __init__(self, options: Namespace, inputs: Sequence[str]) -> None:
        from unproject.io import check_output, output_format

        self.options, self.inputs = options, inputs
        if options.output == "-":
            options.output = None
        self.format = ".csv" if options.output is None else output_format(options.output, inputs)
        if options.plot is not None:
            from unproject.plot import check_picture

            check_picture(options.plot, inputs)
        named = (getattr(options, name, None) for name in ("matches", "save_views", "membership"))
        others = [path for path in named if path is not None]
        for path in others:
            check_output(path, inputs)
        targets = [os.path.realpath(path) for path in (options.output, options.plot, *others) if path]
        for target in targets:
            if targets.count(target) > 1 or target.rpartition(".partial")[0] in targets:
                raise InputError(f"cannot write {target}: it is named for two outputs")

    def allows(self, result: Result) -> bool:
        """Whether the points may be written."""
        return result.status == "solved" or not self.options.strict

    def deliver(self, result: Result, names: Sequence[str] | None = None, *, echo: bool = True) -> int:
        """Write all that was asked for, with the views' `names`. Without `echo`, stdout gets no CSV."""
        from unproject._result.text import summary_text
        from unproject.io import json_line, result_record, write_result, write_whole

        options, allowed, result = self.options, self.allows(result), with_view_names(result, names)
        say(summary_text(result))
        if allowed and options.output is not None:
            with write_whole(options.output, self.inputs) as file:
                write_result(result, file, self.format, mark_reliable=not options.strict)
        if options.plot is not None:
            from unproject.plot import blank_figure, save_picture

            save_picture(result.plot(blank_figure()), options.plot, self.inputs)
        with standard_output() as file:
            if options.json:
                file.write(json_line(result_record(result, points=allowed)))
            elif allowed and echo and options.output is None:
                write_result(result, file, ".csv", mark_reliable=not options.strict)
        if not allowed and (echo or options.output is not None):
            stale = f" {options.output} is from before this run." * os.path.isfile(options.output or "")
            remedy = "; --no-strict writes them anyway" if len(result.points) else ""
            say(f"No points were written{remedy}.{stale}")
        return EXIT_STATUS[result.status]
