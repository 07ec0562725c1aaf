"""The two errors that callers see."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unproject._result import Result


class InputError(ValueError):
    """The input is malformed or past a limit. The message names the argument and the position."""


class RecoveryError(RuntimeError):
    """No answer could be established. `result` holds the best one found, where there is one."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        message = f"this needs {error.name}: run {command} in your clone of unproject"
        raise ModuleNotFoundError(message, name=error.name) from None
