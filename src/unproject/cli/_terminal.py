"""What goes to standard error, and the exit status."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from unproject._model.output import naming

if TYPE_CHECKING:
    from unproject._model.context import Progress

BAD_INPUT, FAILED, DOUBTFUL = 2, 3, 4
EXIT_STATUS = {"solved": 0, "failed": FAILED, "ambiguous": DOUBTFUL, "partial": DOUBTFUL}
_QUIET_SECONDS = 0.5
"""Work that ends sooner shows no bar."""


def say(text: str) -> None:
    """Write to standard error, above the progress bar if there is one."""
    safe = "".join(
        letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text
    )
    with suppress(OSError):  # A closed terminal must not cost the results.
        if "tqdm" in sys.modules:
            sys.modules["tqdm"].tqdm.write(safe, file=sys.stderr)
        elif sys.stderr is not None:
            print(safe, file=sys.stderr, flush=True)


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """Where results go. An error in writing them says so."""
    with naming("standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


class ProgressBar:
    """A `progress` callback that draws only on a terminal, and only once the work has proved long."""

    def __init__(self) -> None:
        self.shown = sys.stderr is not None and sys.stderr.isatty()
        self._start = time.monotonic()
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if not self.shown or time.monotonic() - self._start < _QUIET_SECONDS:
            return
        if self._bar is None or (self._bar.desc, self._bar.total) != (progress.task, progress.total):
            from tqdm import tqdm

            self.close()
            known = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
            form = known if progress.total else "{desc}: {elapsed}"
            settings = {"desc": progress.task, "total": progress.total, "initial": progress.done}
            self._bar = tqdm(**settings, bar_format=form, leave=False, miniters=0, dynamic_ncols=True)
        self._bar.update(progress.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
