"""Reads .npy, .npz and .mat files. Nothing is unpickled, and nothing is expanded before its size is known."""

from __future__ import annotations

import faulthandler
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from unproject._model.errors import InputError
from unproject.io._cells import shown
from unproject.io._guards import check_expansion, reading, suffix

ARCHIVES = (".npz", ".mat")
_COMPRESSED = 15
"""The type of a compressed variable in a MAT-file."""


def read_npy(path: str) -> Any:
    """The array, mapped into memory rather than read."""
    with reading(path, ".npy file"):
        return _plain(np.lib.format.open_memmap(path, mode="r"), path)


def read_archive(path: str, names: Sequence[str], *, by_name: bool = False) -> Any:
    """From an .npz or .mat file, the first of these arrays that it holds, in any case.

    Unless it is asked for `by_name`, the only array in a file will do whatever it is called.
    """
    with reading(path, f"{suffix(path)} file"):
        return (_read_npz if suffix(path) == ".npz" else _read_mat)(
            path, partial(_choose, path, names, by_name)
        )


def _choose(path: str, names: Sequence[str], by_name: bool, held: list[str]) -> str:
    known = {name.lower(): name for name in held} | {name: name for name in held}
    for name in names:
        if name in known:
            return known[name]
    if (
        not by_name
        and len(held) == 1
        and held[0].lower()
        not in (
            "directions",
            "values",
            "magnitudes",
            "intensities",
            "points",
        )
    ):
        return held[0]
    contents = ", ".join(map(shown, held[:10])) or "nothing"
    raise InputError(f"{path} has no array named {' or '.join(names)}; it holds {contents}")


def _read_npz(path: str, choose: Callable[[list[str]], str]) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        member = members[choose(list(members))]
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(file)
            entries = math.prod(max(length, 1) for length in shape)
            check_expansion(path, max(member.file_size, entries * max(dtype.itemsize, 8)))
            file.seek(0)
            return _plain(np.lib.format.read_array(file, allow_pickle=False), path)


def _plain(array: Any, path: str) -> Any:
    if array.dtype.names:
        raise InputError(f"{path} holds records with named fields; save a plain array of numbers")
    return array.astype(str) if array.dtype.kind == "S" else array


def _read_mat(path: str, choose: Callable[[list[str]], str]) -> Any:
    """In a process of its own, because SciPy's reader crashes on some damaged files."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    import_module("scipy.io.matlab")  # Once here, rather than in each child.
    try:
        with ProcessPoolExecutor(1, initializer=faulthandler.disable) as pool:
            return pool.submit(_load_mat, path, choose).result()
    except BrokenProcessPool:
        raise InputError(f"{path} is not a readable .mat file: it is damaged") from None


def _load_mat(path: str, choose: Callable[[list[str]], str]) -> Any:
    from scipy.io import matlab

    with open(path, "rb") as file:
        version = matlab.matfile_version(file)[0]
        if version == 2:
            raise InputError(f"{path} is in MATLAB's version 7.3 format; save it with the option -v7")
        check_expansion(path, _expanded_size(file) if version else 0)
        shapes = {name: shape for name, shape, _ in matlab.whosmat(file)}
        chosen = choose(list(shapes))
        check_expansion(path, 8 * math.prod(shapes[chosen]))
        return _from_matlab(matlab.loadmat(file, variable_names=[chosen])[chosen], path)


def _expanded_size(file: BinaryIO) -> int:
    """The sum of the sizes that a MAT-file's variables declare, which a cell array's shape does not show."""
    file.seek(126)
    tag = struct.Struct("<II" if file.read(2) == b"IM" else ">II")
    total = 0
    while len(start := file.read(tag.size)) == tag.size:
        kind, size = tag.unpack(start)
        end = file.tell() + size
        if kind == _COMPRESSED:
            size = tag.unpack(zlib.decompressobj().decompress(file.read(min(size, 1 << 16)), tag.size))[1]
        total += size
        file.seek(end)
    return total


def _from_matlab(array: Any, path: str) -> Any:
    """A cell array is a list of views."""
    if hasattr(array, "toarray"):
        array.check_format(full_check=True)
        return array.toarray()
    if _plain(array, path).dtype != object:
        return array
    views = [np.asarray(view) for view in array.ravel()]
    flat = all(view.ndim <= 2 and min(view.shape, default=0) <= 1 for view in views)
    return [view.ravel() for view in views] if flat else views
