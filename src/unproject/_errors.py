"""The two errors that callers see."""

from __future__ import annotations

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
