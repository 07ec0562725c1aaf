"""Applies a function to a stream of items, on several processes or a Dask cluster, keeping their order."""

from __future__ import annotations

import gc
import multiprocessing
import pickle
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from unproject._model.context import CLOCK

Item = TypeVar("Item")
Done = TypeVar("Done")

_ALONE_SECONDS = 0.25
"""Work that ends sooner than this starts no processes."""
_IN_HAND = 4
"""Items that each worker holds, so that none waits for the next."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def share_out(
    work: Callable[[Item], Done], items: Iterator[Item], n_jobs: int, client: Any
) -> Generator[Done, None, None]:
    """`map(work, items)`, holding only a few items at a time. This process is one of the `n_jobs`.

    An error in reading the items is raised after the results of those before it.
    """
    errors: list[Exception] = []

    def readable() -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            errors.append(error)

    if client is not None:
        yield from _on_cluster(work, readable(), client)
    elif n_jobs == 1 or multiprocessing.current_process().daemon:  # A daemon may have no children.
        yield from map(work, items)
    else:
        yield from _on_cores(work, readable(), n_jobs - 1)
    if errors:
        raise errors[0]


@lru_cache(maxsize=2)
def _unpack(work: bytes) -> Any:
    """Kept between items, and with it all that has been worked out from the directions."""
    return pickle.loads(work)


def _apply(work: bytes, item: Any) -> Any:
    return _unpack(work)(item)


class _Parcel:
    """A worker's result, left in a private file.

    Through a pipe it would arrive in small pieces, and for each the worker would wait on the parent's GIL.
    """

    def __init__(self, work: bytes, item: Any, folder: str) -> None:
        self._path = Path(folder, uuid4().hex)
        self._path.write_bytes(pickle.dumps(_apply(work, item)))

    def open(self) -> Any:
        result = pickle.loads(self._path.read_bytes())
        self._path.unlink()
        return result


def _rehearse(work: bytes, items: list[Any]) -> None:
    list(map(_unpack(work), items))


def _prepare(thresholds: tuple[int, int, int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the others.
    gc.set_threshold(*thresholds)


def _on_cores(work: Callable[[Item], Done], items: Iterator[Item], others: int) -> Iterator[Done]:
    began = last = CLOCK.now()
    for item in items:
        yield work(item)
        if CLOCK.now() - began > _ALONE_SECONDS:
            quick = CLOCK.now() - last < 2 * _ALONE_SECONDS
            yield from _on_processes(work, items, others, [item] if quick else [])
        last = CLOCK.now()


def _on_processes(
    work: Callable[[Item], Done], items: Iterator[Item], others: int, rehearsal: list[Item]
) -> Iterator[Done]:
    """Processes, not threads: the steps between kernels, and whoever reads the results, hold the GIL."""
    from loky import ProcessPoolExecutor

    if (item := next(items, None)) is None:
        return
    packed, queue = pickle.dumps(work), deque[tuple[Item, Future[Done]]]()
    pool = ProcessPoolExecutor(others, initializer=_prepare, initargs=(gc.get_threshold(),), env=_ONE_THREAD)
    folder = TemporaryDirectory(prefix="unproject-", ignore_cleanup_errors=True)
    try:
        # A worker gets items once it has loaded its kernels, so that nobody waits for its start.
        starts = [pool.submit(_rehearse, packed, rehearsal) for _ in range(others)]
        while item is not None or queue:
            if item is None or len(queue) >= 2 * _IN_HAND * (others + 1) or (queue and queue[0][1].done()):
                oldest, future = queue.popleft()
                # An item that could not be sent, or whose worker died, is done here.
                done = work(oldest) if future.exception() else future.result()
                yield done.open() if isinstance(done, _Parcel) else done
                continue
            room = _IN_HAND * sum(start.done() for start in starts) if rehearsal else 2 * others
            sent = None
            if sum(not each.done() for _, each in queue) < room:
                with suppress(RuntimeError):  # A dead worker breaks the pool.
                    sent = pool.submit(_Parcel, packed, item, folder.name)
            if sent is None:
                sent = Future()
                sent.set_result(work(item))
            queue.append((item, sent))
            item = next(items, None)
    finally:
        pool.shutdown(kill_workers=True)
        folder.cleanup()


def _on_cluster(work: Callable[[Item], Done], items: Iterator[Item], client: Any) -> Iterator[Done]:
    """Each task carries all that it needs, so the scheduler can repeat it when a worker is lost."""
    packed, queue = pickle.dumps(work), deque[Any]()
    asked, threads = CLOCK.now() - 2, 1
    for item in items:
        if CLOCK.now() > asked + 1:  # Clusters grow and shrink.
            asked, threads = CLOCK.now(), max(sum(client.nthreads().values()), 1)
        queue.append(client.submit(_apply, packed, item, pure=False))
        while queue and (len(queue) > _IN_HAND * threads or queue[0].done()):
            yield queue.popleft().result()
    while queue:
        yield queue.popleft().result()
