"""Reads .npy, .npz and .mat files. Nothing is unpickled, and nothing is expanded before its size is known."""

from __future__ import annotations

import faulthandler
import math
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from unproject._model.errors import InputError, import_extra
from unproject.io._cells import shown
from unproject.io._guards import check_expansion, reading, suffix

ARCHIVES = (".npz", ".mat")
_ROLES = ("directions", "values", "magnitudes", "intensities", "points")
_COMPRESSED = 15
"""The type of a compressed variable in a MAT-file."""


def read_npy(path: str, *, records: bool = False) -> Any:
    """The array, mapped into memory rather than read."""
    with reading(path, ".npy file"):
        array = np.lib.format.open_memmap(path, mode="r")
        return array if records and array.dtype.names else _plain(array, path)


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
    if not by_name and len(held) == 1 and held[0].lower() not in _ROLES:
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

    from loky.backend import get_context

    # Forking is quickest. Where it is not safe, loky starts a process without running the caller's script.
    context = get_context("fork" if sys.platform == "linux" else "loky")
    import_module("scipy.io.matlab")  # Once here, rather than in each child.
    try:
        with ProcessPoolExecutor(1, context, initializer=faulthandler.disable) as pool:
            return pool.submit(_load_mat, path, choose).result()
    except BrokenProcessPool:
        raise InputError(f"{path} is not a readable .mat file: it is damaged") from None


def _load_mat(path: str, choose: Callable[[list[str]], str]) -> Any:
    from scipy.io import matlab

    with open(path, "rb") as file:
        version = matlab.matfile_version(file)[0]
        if version == 2:
            return _load_hdf5(path, choose)
        check_expansion(path, _expanded_size(file) if version else 0)
        shapes = {name: shape for name, shape, _ in matlab.whosmat(file)}
        chosen = choose(list(shapes))
        check_expansion(path, 8 * math.prod(shapes[chosen]))
        return _from_matlab(matlab.loadmat(file, variable_names=[chosen])[chosen], path)


def _load_hdf5(path: str, choose: Callable[[list[str]], str]) -> Any:
    """Version 7.3 is HDF5, with the axes in reverse order and a cell array as references."""
    h5py = import_extra("h5py", "matlab")
    total = 0

    def load(item: Any) -> Any:
        nonlocal total
        if "MATLAB_sparse" in item.attrs:
            from scipy.sparse import csc_array

            shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
            check_expansion(path, 8 * math.prod(shape))
            return csc_array(tuple(load(item[part]) for part in ("data", "ir", "jc")), shape=shape)
        if not isinstance(item, h5py.Dataset) or item.attrs.get("MATLAB_class") in (b"char", b"string"):
            raise InputError(
                f"{path}: {shown(item.name[1:])} must be an array of numbers, or a cell array of them"
            )
        if item.external or item.is_virtual:
            raise InputError(f"{path} keeps its numbers in other files, which are never opened")
        check_expansion(path, total := total + 8 * item.size)
        if item.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        if item.dtype.names == ("real", "imag"):
            raise InputError(f"{path} holds complex numbers; only real ones are handled")
        array = item[()].T
        return np.frompyfunc(lambda cell: load(file[cell]), 1, 1)(array) if array.dtype == object else array

    with h5py.File(path, "r") as file:
        own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        return _from_matlab(load(file[choose([name for name in own if not name.startswith("#")])]), path)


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
