"""Applies a function to a stream of items, on several processes or a Dask cluster, keeping their order."""

from __future__ import annotations

import gc
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")

_IN_HAND = 3
"""Items that each worker holds, so that none waits for the next."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def share_out(
    work: Callable[[Item], Done], items: Iterator[Item], n_jobs: int, client: Any
) -> Generator[Done, None, None]:
    """`map(work, items)`, holding only a few items at a time. This process is one of the `n_jobs`."""
    if client is not None:
        yield from _on_cluster(work, items, client)
    elif n_jobs == 1:
        yield from map(work, items)
    else:
        yield from _on_cores(work, items, n_jobs - 1)


def _prepare_worker(thresholds: tuple[int, int, int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the others.
    gc.set_threshold(*thresholds)


def _on_cores(work: Callable[[Item], Done], items: Iterator[Item], others: int) -> Iterator[Done]:
    from loky import ProcessPoolExecutor

    if (item := next(items, None)) is None:
        return
    pool = ProcessPoolExecutor(
        others, initializer=_prepare_worker, initargs=(gc.get_threshold(),), env=_ONE_THREAD
    )
    queue = deque[tuple[Item, Future[Done]]]()
    try:
        # A worker's first item counts for nothing, so that nobody waits while it loads its kernels.
        trials = [pool.submit(work, item) for _ in range(others)]
        while item is not None or queue:
            if item is None or len(queue) > 2 * _IN_HAND * (others + 1) or (queue and queue[0][1].done()):
                oldest, future = queue.popleft()
                yield work(oldest) if future.exception() else future.result()
                continue
            idle = _IN_HAND * sum(trial.done() for trial in trials) - sum(
                not each.done() for _, each in queue
            )
            sent = None
            with suppress(RuntimeError):  # A worker was killed. This process carries on alone.
                sent = pool.submit(work, item) if idle > 0 else None
            if sent is None:
                sent = Future()
                sent.set_result(work(item))
            queue.append((item, sent))
            item = next(items, None)
    finally:
        pool.shutdown(kill_workers=True)


def _on_cluster(work: Callable[[Item], Done], items: Iterator[Item], client: Any) -> Iterator[Done]:
    queue = deque[Any]()
    for item in items:
        queue.append(client.submit(work, item, pure=False))
        while queue and (queue[0].done() or len(queue) > _IN_HAND * max(sum(client.nthreads().values()), 1)):
            yield queue.popleft().result()
    while queue:
        yield queue.popleft().result()
