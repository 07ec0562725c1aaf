"""The `unproject` command.

Each subcommand is a module with `add_arguments(parser)` and `run(options) -> int`. Only the one that is
asked for is imported, and it leaves the numerical libraries until `run`.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from unproject import __version__
from unproject._model.errors import InputError
from unproject.cli._terminal import BAD_INPUT, say

COMMANDS = {
    "demo": ("simulate a problem, recover it and show the result", "demo --plot demo.png"),
    "recover": (
        "recover points from directions and unordered values",
        "recover directions.csv values.csv -o points.csv",
    ),
    "align": (
        "align a raw tilt series from picks of its beads",
        "align picks.txt series.rawtlt --axis 85 --size 4096 4096 -o series",
    ),
    "phase": ("recover a real signal from magnitudes", "phase directions.csv magnitudes.csv"),
    "regress": ("fit a mixture of linear regressions", "regress table.csv --response y -k 2"),
    "verify": ("judge points, wherever they came from", "verify directions.csv values.csv points.csv"),
    "simulate": ("write a problem with a known answer", "simulate -d 10 -k 3 -n 12 -o problem"),
    "advise": ("say how many measurements to take", "advise -d 50 -k 4 --noise 0.01"),
}
"""What each command does, and an example of it."""
_CLOSED_PIPE = 141
"""What a shell reports for SIGPIPE, which Windows lacks."""
_EXIT_STATUS = "exit status: 0 solved, 2 bad input, 3 failed, 4 ambiguous or partial"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        # Before Python 3.13, argparse takes -1e3 and -50,-50 for options.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if arguments is None:
        # The process is ours. Searching Numba's many objects for garbage, as they are imported and again
        # at exit, would be a third of a small job's time.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        with _terminate_like_interrupt():
            status = _run(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        _flush_or_drop()
        return _CLOSED_PIPE
    except KeyboardInterrupt as interrupt:
        say("; ".join(["unproject: interrupted", *getattr(interrupt, "__notes__", [])]))
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except (InputError, ModuleNotFoundError, OSError, MemoryError) as error:
        _flush_or_drop()
        say(f"unproject: error: {'; '.join([_describe(error), *getattr(error, '__notes__', [])])}")
        return BAD_INPUT


def _flush_or_drop() -> None:
    """If standard output cannot be written, Python must not complain of it again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "this job does not fit in memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines())


@contextmanager
def _terminate_like_interrupt() -> Iterator[None]:
    """A job scheduler stops a job with SIGTERM, which must leave the files as tidy as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, _: Any) -> None:
        raise KeyboardInterrupt(number)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(arguments: list[str]) -> int:
    try:
        if not arguments or arguments[0] not in COMMANDS:
            overview = _overview()
            overview.parse_args(arguments)
            overview.print_help(sys.stderr)
            return BAD_INPUT
        summary, example = COMMANDS[arguments[0]]
        parser = _Parser(
            prog=f"unproject {arguments[0]}",
            description=f"{summary.capitalize()}.",
            epilog=f"example:\n  unproject {example}",
        )
        command = import_module(f"unproject.cli.{arguments[0]}")
        command.add_arguments(parser)
        options = parser.parse_intermixed_args(arguments[1:])
    except SystemExit:  # After --help or --version.
        return 0
    with _announcing_compilation():
        return int(command.run(options))


def _overview() -> _Parser:
    parser = _Parser(
        prog="unproject",
        description="Recover points from their unordered projections.",
        epilog=f"example:\n  unproject {COMMANDS['recover'][1]}\n\n{_EXIT_STATUS}",
    )
    parser.add_argument("--version", action="version", version=f"unproject {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (summary, _) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    from unproject._model.context import CLOCK

    def announce() -> None:
        CLOCK.on_start = None
        say("unproject: compiling kernels on first use; later runs start faster")

    CLOCK.on_start = announce
    try:
        yield
    finally:
        CLOCK.on_start = None
