"""Output files that appear whole or not at all, and never in the place of an input."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unproject._model.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output path that cannot or must not be written. Call it before the work starts."""
    target = Path(os.path.realpath(path))
    if target.is_dir() or not os.fspath(path) or os.fspath(path).endswith(os.sep):
        raise InputError(f"cannot write {path}: it is a folder")
    if any(_is_same_file(path, source) for source in inputs):
        raise InputError(f"cannot write {path}: it is one of the inputs")
    if is_stream(path):
        return
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise InputError(f"cannot write {path}: no permission")


def _is_same_file(path: PathLike, source: PathLike) -> bool:
    try:
        piped = os.fspath(source) == "-"
        return os.path.samestat(os.stat(path), os.fstat(0) if piped else os.stat(source)) and not is_stream(
            path
        )
    except OSError:
        return False


def is_stream(path: PathLike) -> bool:
    """Whether the path is a device or a pipe, which is written to rather than replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def naming(path: PathLike | int) -> Iterator[None]:
    """A full disk's error does not say which file was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO) and error.filename is None:
            error.filename = "a temporary file" if isinstance(path, int) else os.fspath(path)
        raise


@contextmanager
def write_whole(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    check_output(path, inputs)
    if is_stream(path):
        with naming(path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with naming(path), open(draft, "xb") as file:
            keep_mode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def keep_mode(old: PathLike, new: PathLike) -> None:
    """A private file stays private when it is replaced."""
    with suppress(OSError):
        shutil.copymode(old, new)
