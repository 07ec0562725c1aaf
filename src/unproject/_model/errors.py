"""Errors in what a caller gave or installed."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """The input is malformed or past a limit. The message names the argument and the position.

    Examples
    --------
    >>> try:
    ...     unproject.Projections([[1, 0], [0, 1]], period=[5, -1])
    ... except unproject.InputError as error:
    ...     print(error)
    period[1] is -1; it must be positive, or inf for none
    """


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        message = f"this needs {error.name}: run {command} in your clone of unproject"
        raise ModuleNotFoundError(message, name=error.name) from None
