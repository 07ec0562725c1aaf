"""Runs blocks on other processes or on a Dask cluster, and hands their outcomes back in order."""

from __future__ import annotations

import multiprocessing
import pickle
import signal
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from unproject._batch.blocks import Block, Job, Outcome, solve_block
from unproject._context import CLOCK

_ALONE_SECONDS = 0.25
"""A batch that ends sooner than this starts no processes."""
_QUEUED = 3
"""Blocks that each worker has in hand, so that none waits for the next."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@lru_cache(maxsize=2)
def _unpack(job: bytes) -> Job:
    """Kept between blocks, and with it all that has been worked out from the directions."""
    unpacked: Job = pickle.loads(job)
    return unpacked


def _solve_remotely(job: bytes, block: Block) -> Outcome:
    return solve_block(_unpack(job), block)


class _Source:
    """The blocks. An error in reading them is held back until the results before it are out."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._error: Exception | None = None

    def take(self) -> Block | None:
        try:
            return next(self._blocks, None)
        except Exception as error:
            self._error = error
            return None

    def finish(self) -> None:
        if self._error is not None:
            raise self._error


def on_cores(job: Job, blocks: Iterator[Block], n_jobs: int) -> Generator[Outcome, None, None]:
    """Work in this process, joined by others once the batch has gone on for a while."""
    began = CLOCK.now()
    # A daemon, such as a worker of some other pool, may have no children.
    alone = n_jobs == 1 or multiprocessing.current_process().daemon
    for block in blocks:
        yield solve_block(job, block)
        if not alone and CLOCK.now() - began > _ALONE_SECONDS:
            yield from _with_helpers(job, _Source(blocks), n_jobs - 1, Block(0, block.events[:_QUEUED]))


def _with_helpers(job: Job, source: _Source, count: int, sample: Block) -> Generator[Outcome, None, None]:
    """Processes, not threads: the steps between kernels, and whoever reads the results, hold the GIL."""
    from loky import ProcessPoolExecutor

    if (block := source.take()) is None:
        return source.finish()
    packed, queue = pickle.dumps(job), deque[tuple[Block, Future[Outcome]]]()
    with ExitStack() as stack:
        # Ctrl-C is for this process, which then ends the others.
        pool = ProcessPoolExecutor(
            count, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN), env=_ONE_THREAD
        )
        stack.callback(pool.shutdown, kill_workers=True)
        # Helpers get real work only when they have loaded their kernels, so nobody waits for their start.
        starts = [pool.submit(_solve_remotely, packed, sample) for _ in range(count)]
        while block is not None or queue:
            ready = sum(start.done() and start.exception() is None for start in starts)
            if block is None or len(queue) >= 2 * _QUEUED * (count + 1) or (queue and queue[0][1].done()):
                yield _collect(job, *queue.popleft())
            else:
                future: Future[Outcome] = Future()
                if sum(not each.done() for _, each in queue) < _QUEUED * ready:
                    try:
                        future = pool.submit(_solve_remotely, packed, block)
                    except RuntimeError as error:  # A helper was killed, which breaks the pool.
                        future.set_exception(error)
                else:
                    future.set_result(solve_block(job, block))
                queue.append((block, future))
                block = source.take()
    source.finish()


def _collect(job: Job, block: Block, future: Future[Outcome]) -> Outcome:
    """A block that could not be sent, or whose helper died, is done here."""
    return future.result() if future.exception() is None else solve_block(job, block)


def on_cluster(job: Job, blocks: Iterator[Block], client: Any) -> Generator[Outcome, None, None]:
    """Each task carries all that it needs, so the scheduler can repeat it when a worker is lost."""
    packed, source, queue = pickle.dumps(job), _Source(blocks), deque[Any]()
    asked, threads = -1.0, 1
    try:
        while (block := source.take()) is not None:
            if CLOCK.now() > asked + 1:  # Clusters grow and shrink.
                asked, threads = CLOCK.now(), max(sum(client.nthreads().values()), 1)
            queue.append(client.submit(_solve_remotely, packed, block, pure=False))
            while queue and (len(queue) > _QUEUED * threads or queue[0].done()):
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        for future in queue:
            future.release()
    source.finish()
