"""Checks that come before a file is read, and one message for whatever a library makes of a damaged one."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unproject._model.errors import InputError
from unproject._model.limits import memory_budget

MAX_RATIO = 200
"""How far an archive may expand, once it passes a gigabyte. Measured numbers shrink less than tenfold."""


def suffix(path: str | os.PathLike[str]) -> str:
    return Path(path).suffix.lower()


def check_readable(name: str) -> None:
    if not os.path.exists(name):
        raise InputError(f"{name}: no such file")
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder, not a file")
    if not os.access(name, os.R_OK):
        raise InputError(f"{name}: no permission to read it")


@contextmanager
def reading(path: str, kind: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged file as bad input."""
    check_readable(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        if "pickle" in cause or "Python objects" in cause:
            cause = "it is another kind of file or holds Python objects, which are never loaded"
        raise InputError(f"{path} is not a readable {kind}: {cause!r:.120}") from None


def check_expansion(path: str, size: float, limit: float = math.inf) -> None:
    limit = min(limit, memory_budget(), max(2**30, MAX_RATIO * os.path.getsize(path)))
    if size > limit:
        raise InputError(
            f"{path} would expand to {size / 1e9:,.1f} GB, above the limit of {limit / 1e9:.1f} GB"
        )
