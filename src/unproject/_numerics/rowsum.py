"""Passes over the rows of arrays too large to copy: in memory, mapped from disk, or in Dask.

A pass is one function of a block of rows. Blocks are fixed by the data and added in order, so the result does
not depend on the number of threads or workers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from unproject._model.context import CLOCK, Context
from unproject._model.numbers import check_range
from unproject._model.types import Floats
from unproject._numerics.blas import serial_blas

BlockFunction = Callable[..., Any]
"""Takes one float64 block of each array, and must not keep or change them."""

_BLOCK_ENTRIES = 2**17
"""One megabyte, which stays in cache between a function's sweeps over it."""
_LEAST_BLOCK_ROWS = 128
_BLOCKS_PER_TASK = 8
_BATCH_SECONDS = 0.4
"""Dask is handed about this much work at a time, so that deadlines are met."""


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__") and hasattr(array, "chunks")


def is_plain(array: Any) -> bool:
    """Whether this is a matrix of ordinary real numbers, which can be read and checked a block at a time."""
    if not (is_lazy(array) or isinstance(array, np.ndarray)) or np.ma.isMaskedArray(array):
        return False
    return bool(array.ndim == 2 and array.size > 0 and array.dtype.kind in "biuf" and array.itemsize <= 8)


@dataclass(frozen=True)
class Rows:
    """Arrays of two dimensions with the same number of rows, the directions first and the values second."""

    arrays: tuple[Any, ...]
    context: Context
    check: bool = False
    """Whether to validate each block. One pass that does is enough."""
    gaps: bool = False
    """Whether the values may then hold NaN."""

    def sum(self, function: BlockFunction) -> Any:
        return reduce(operator.add, self._run(function, partial(reduce, operator.add)))

    def stack(self, function: BlockFunction) -> Any:
        """The function's results, which have a row for each row, one below the other."""
        return np.concatenate(list(self._run(function, _concatenate)))

    def _run(self, function: BlockFunction, combine: Callable[[Iterable[Any]], Any]) -> Iterator[Any]:
        n, width = len(self.arrays[0]), sum(array.shape[1] for array in self.arrays)
        block = max(_BLOCK_ENTRIES // width, _LEAST_BLOCK_ROWS)
        task = partial(_task, function, combine, block, self.check, self.gaps)
        if any(map(is_lazy, self.arrays)):
            yield from self._run_on_dask(task)
            return

        def local(first: int) -> Any:
            self.context.deadline.check()
            return task(first, *(array[first : first + block * _BLOCKS_PER_TASK] for array in self.arrays))

        firsts = range(0, n, block * _BLOCKS_PER_TASK)
        threads = min(self.context.n_jobs, len(firsts))
        pool = ThreadPoolExecutor(threads)
        try:
            yield from (pool.map if threads > 1 else map)(local, firsts)
        finally:
            pool.shutdown(cancel_futures=True)

    def _run_on_dask(self, task: Callable[..., Any]) -> Iterator[Any]:
        import dask
        import dask.array

        lengths = next(array for array in self.arrays if is_lazy(array)).chunks[0]
        parts = [
            (
                array.rechunk((lengths, -1))
                if is_lazy(array)
                else dask.array.from_array(array, (lengths, -1), name=False)
            )
            .to_delayed()
            .ravel()
            for array in self.arrays
        ]
        tasks = [
            dask.delayed(task)(*each) for each in zip(accumulate(lengths, initial=0), *parts, strict=False)
        ]
        batch = self.context.n_jobs
        while tasks:
            self.context.deadline.check()
            began = CLOCK.now()
            yield from dask.compute(*tasks[:batch])
            tasks, batch = tasks[batch:], batch * (2 if CLOCK.now() - began < _BATCH_SECONDS else 1)


def _concatenate(parts: Iterable[Any]) -> Any:
    return np.concatenate(list(parts))


def _task(
    function: BlockFunction,
    combine: Callable[[Iterable[Any]], Any],
    block: int,
    check: bool,
    gaps: bool,
    first: int,
    *arrays: Any,
) -> Any:
    def apply(at: int) -> Any:
        blocks: list[Floats] = [np.asarray(array[at : at + block], dtype=np.float64) for array in arrays]
        if check:
            check_range(blocks[0], "directions", first_row=first + at)
            check_range(blocks[1], "values", allow_nan=gaps, first_row=first + at)
        return function(*blocks)

    with serial_blas():  # A Dask worker is another process, with its own BLAS.
        return combine(map(apply, range(0, max(len(arrays[0]), 1), block)))
