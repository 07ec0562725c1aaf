"""Applies a function to a stream of items, on several processes or a Dask cluster, keeping their order.

Both are driven through futures by one loop. joblib's ordered pool would not do: it reads ahead without limit
when the consumer is slow, and a worker that dies ends the whole run.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

from unproject._model.context import CLOCK

Item = TypeVar("Item")
Done = TypeVar("Done")

_ALONE_SECONDS = 0.25
"""Work that ends sooner than this starts no processes."""
_IN_HAND = 4
"""Items that each worker holds, so that none waits for the next."""
_SWITCH_SECONDS = 2e-4
"""A result comes through a pipe in pieces, and its worker waits for this process's GIL at each."""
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


def _in_order(
    items: Iterator[Item], submit: Callable[[Item], Any], window: Callable[[], int]
) -> Iterator[tuple[Item, Any]]:
    """Each item with its future, once that is done or `window()` later items have been submitted."""
    queue = deque[tuple[Item, Any]]()
    for item in items:
        queue.append((item, submit(item)))
        while queue and (len(queue) > window() or queue[0][1].done()):
            yield queue.popleft()
    yield from queue


@lru_cache(maxsize=2)
def _unpack(work: bytes) -> Any:
    """Kept between items, and with it all that has been worked out from the directions."""
    return pickle.loads(work)


def _apply(work: bytes, item: Any) -> Any:
    return _unpack(work)(item)


def _rehearse(work: bytes, items: list[Any]) -> None:
    list(map(_unpack(work), items))


def _start_worker(parent: int, thresholds: tuple[int, int, int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the others.
    gc.set_threshold(*thresholds)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed outright cannot end its workers."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    os._exit(1)


def _on_cores(work: Callable[[Item], Done], items: Iterator[Item], others: int) -> Iterator[Done]:
    began = last = CLOCK.now()
    for item in items:
        yield work(item)
        if CLOCK.now() - began > _ALONE_SECONDS:
            quick = CLOCK.now() - last < 2 * _ALONE_SECONDS
            for following in items:
                yield from _on_processes(work, chain([following], items), others, [item] if quick else [])
        last = CLOCK.now()


def _on_processes(
    work: Callable[[Item], Done], items: Iterator[Item], others: int, rehearsal: list[Item]
) -> Iterator[Done]:
    """Processes, not threads: the steps between kernels, and whoever reads the results, hold the GIL."""
    from loky import ProcessPoolExecutor

    packed, interval, sent = pickle.dumps(work), sys.getswitchinterval(), list[Future[Done]]()
    settings = os.getpid(), gc.get_threshold()
    pool = ProcessPoolExecutor(others, initializer=_start_worker, initargs=settings, env=_ONE_THREAD)

    def submit(item: Item) -> Future[Done]:
        sent[:] = [future for future in sent if not future.done()]
        if len(sent) < (_IN_HAND * sum(start.done() for start in starts) if rehearsal else 2 * others):
            with suppress(RuntimeError):  # A dead worker breaks the pool.
                sent.append(pool.submit(_apply, packed, item))
                return sent[-1]
        here = Future[Done]()
        here.set_result(work(item))
        return here

    try:
        sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
        # A worker gets items once it has loaded its kernels, so that nobody waits for its start.
        starts = [pool.submit(_rehearse, packed, rehearsal) for _ in range(others)]
        for item, future in _in_order(items, submit, lambda: 2 * _IN_HAND * (others + 1)):
            # An item that could not be sent, or whose worker died, is done here.
            yield work(item) if future.exception() else future.result()
    finally:
        sys.setswitchinterval(interval)
        pool.shutdown(kill_workers=True)


def _on_cluster(work: Callable[[Item], Done], items: Iterator[Item], client: Any) -> Iterator[Done]:
    """Each task carries all that it needs, so the scheduler can repeat it when a worker is lost."""
    from distributed import KilledWorker

    @lru_cache(maxsize=1)
    def window(second: int) -> int:  # Clusters grow and shrink.
        return _IN_HAND * max(int(sum(client.nthreads().values())), 1)

    packed = pickle.dumps(work)
    try:
        for _, future in _in_order(
            items,
            lambda item: client.submit(_apply, packed, item, pure=False),
            lambda: window(int(CLOCK.now())),
        ):
            yield future.result()
    except KilledWorker as error:
        raise ConnectionError("the Dask cluster's workers keep dying on the same events") from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | OSError):
            raise
        raise ConnectionError("the connection to the Dask scheduler was lost") from error
