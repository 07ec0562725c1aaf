"""Many events that share their directions: on one core, on all of them, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sized
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from unproject._api.batch.blocks import Job, cut_blocks, learn_prior, solve_block, unshared
from unproject._api.batch.geometry import learn_geometry
from unproject._api.batch.stacks import first_events
from unproject._api.batch.workers import share_out
from unproject._model.context import Progress, make_context
from unproject._model.design import make_design
from unproject._model.errors import InputError
from unproject._model.numbers import as_count
from unproject._model.problem import read_k
from unproject._planning.ranking import check_method
from unproject._result.result import Result

SAMPLE_EVENTS = 1000
"""The most events that a batch learns from. It stops sooner once it has read enough values."""
_SAMPLE_NUMBERS = 60_000


def recover_many(
    directions: Any,
    events: Iterable[Any],
    *,
    k: int | str | None = None,
    noise: Any = None,
    bounds: Any = None,
    refine: Any = False,
    method: str = "auto",
    time_limit: float | None = 60,
    rng: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    progress: Callable[[Progress], object] | None = None,
) -> list[Result]:
    """Recover the points of many events that were measured along the same directions.

    An event that fails, or is malformed, gets its status and never stops the rest. The answers do not depend
    on the workers.

    Parameters
    ----------
    directions, k, noise, bounds, method, rng, progress
        As in `recover`.
    events : iterable
        Each entry is what `recover` takes as `values`.
    refine : bool or names of parts
        As for `recover`. One geometry is learnt from the first events, and serves them all.
    time_limit : float or None
        Seconds for each event.
    n_jobs : int or None
        Processes, counting this one; None uses the cores that this process may use. The others are started
        only once the batch proves long enough to repay them.
    client : dask.distributed.Client, optional
        Do the work on this cluster instead.

    Returns
    -------
    list of Result
        One for each event, in order.

    Raises
    ------
    InputError
        If the directions or an option are malformed, or `events` is not an iterable of values.

    Examples
    --------
    >>> events = [unproject.simulate(2, 3, 5, design="angles", rng=seed) for seed in range(2)]
    >>> results = unproject.recover_many(events[0].directions, [each.values for each in events], n_jobs=1)
    >>> [result.status for result in results]
    ['solved', 'solved']
    """
    if (
        isinstance(events, str | bytes | Mapping)
        or not isinstance(events, Iterable)
        or getattr(events, "ndim", 1) == 0
    ):
        raise InputError(f"events must be a list or other iterable of values, not {type(events).__name__}")
    total, rest = len(events) if isinstance(events, Sized) else None, unshared(events)
    sample = first_events(islice(rest, SAMPLE_EVENTS), _SAMPLE_NUMBERS)
    job = prepare(
        directions,
        sample,
        k=k,
        noise=noise,
        bounds=bounds,
        refine=refine,
        method=method,
        time_limit=time_limit,
        rng=rng,
    )
    return list(run(job, chain(sample, rest), n_jobs=n_jobs, client=client, progress=progress, total=total))


def prepare(
    directions: Any,
    sample: Iterable[Any],
    *,
    k: int | str | None = None,
    noise: Any = None,
    bounds: Any = None,
    refine: Any = False,
    method: str = "auto",
    time_limit: float | None = 60,
    rng: Any = 0,
) -> Job:
    """Check the options, and learn what the events share from the batch's first `SAMPLE_EVENTS`."""
    context = make_context(rng, time_limit)
    design, method = make_design(directions, noise, bounds), check_method(method)
    if k is not None:
        read_k(k)
    job = Job(design, k, method, context.deadline.seconds, int(context.rng.integers(2**63)))
    sample = first_events(islice(sample, SAMPLE_EVENTS), _SAMPLE_NUMBERS)
    if refine is not False:
        job = learn_geometry(job, sample, refine)
    return replace(job, prior=learn_prior(job, sample))


def run(
    job: Job,
    events: Iterable[Any],
    *,
    first_event: int = 0,
    n_jobs: int | None = None,
    client: Any = None,
    progress: Callable[[Progress], object] | None = None,
    total: int | None = None,
) -> Generator[Result, None, None]:
    """The results as a generator, which holds only a few blocks of events at a time.

    `first_event` is the number of the first event given, so that a run that resumes draws the same seeds.
    An event that is an `InputError` becomes an "invalid" result with its message.
    """
    context = make_context(n_jobs=n_jobs, progress=progress)
    if client is not None and not (hasattr(client, "submit") and hasattr(client, "nthreads")):
        raise InputError(f"client must be a dask.distributed.Client, not {client!r:.40}")
    blocks = cut_blocks(job, events, as_count(first_event, "first_event", least=0))

    def results() -> Generator[Result, None, None]:
        done = 0
        with closing(share_out(partial(solve_block, job), blocks, context.n_jobs, client)) as outcomes:
            for outcome in outcomes:
                found = outcome.results(job.design)
                if job.note:
                    found = [replace(each, message=f"{each.message} {job.note}") for each in found]
                yield from found
                done += outcome.count
                context.report("events", done, total)

    return results()
