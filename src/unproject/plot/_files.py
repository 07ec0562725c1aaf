"""Pictures that go to a file, with no window and no display."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unproject._model.errors import InputError, import_extra
from unproject._result.figure import SIZE
from unproject.io import check_output, write_whole

_FORMATS = ("png", "svg", "pdf", "eps", "jpg", "jpeg")


def check_picture(path: str, inputs: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, a picture that could not be saved after it."""
    if _format(path) not in _FORMATS:
        raise InputError(f"cannot write {path}: a picture's name must end in .{', .'.join(_FORMATS)}")
    check_output(path, inputs)
    import_extra("matplotlib", "plot")


def blank_figure() -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(figsize=SIZE, layout="constrained")


def save_picture(figure: Any, path: str, inputs: Iterable[str] = ()) -> None:
    with write_whole(path, inputs) as file:
        figure.savefig(file, format=_format(path), dpi=130)


def _format(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")
