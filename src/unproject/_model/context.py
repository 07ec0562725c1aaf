"""The state that one call hands down: randomness, the deadline, threads and progress."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import as_count
from unproject._model.types import Floats


class TimeUpError(Exception):
    """Unwinds a solver or a verdict when the deadline has passed. It never reaches the caller."""


class CompileClock:
    """Time spent compiling kernels, which no time limit is charged for. One for the whole process."""

    def __init__(self) -> None:
        self.on_start: Callable[[], None] | None = None
        """Called as a compilation begins, so that the command can say why it is quiet."""
        self._lock = threading.Lock()
        self._depth = 0
        self._since = self._total = 0.0

    def step(self, change: int) -> None:
        """Count a compilation in (+1) or out (-1). They nest."""
        with self._lock:
            if self._depth == 0:
                self._since = time.monotonic()
            self._depth += change
            if self._depth == 0:
                self._total += time.monotonic() - self._since

    def now(self) -> float:
        """Seconds on a clock that stands still during compilation."""
        with self._lock:
            return (self._since if self._depth else time.monotonic()) - self._total


CLOCK = CompileClock()


class Deadline:
    """When a call must end. Any thread may bring it forward with `cancel`."""

    def __init__(self, seconds: float, within: Deadline | None = None) -> None:
        self.seconds = seconds
        self._end = CLOCK.now() + seconds
        self._within = within

    def remaining(self) -> float:
        return min(self._end - CLOCK.now(), math.inf if self._within is None else self._within.remaining())

    def cancel(self) -> None:
        self._end = -math.inf

    def check(self) -> None:
        if self.remaining() <= 0:
            raise TimeUpError


@dataclass(frozen=True)
class Progress:
    """What a `progress` callback receives: `done` of `total` units of `task`. `total` may be unknown."""

    task: str
    done: float
    total: float | None


class Draws:
    """A generator that is seeded when it is first needed. Seeding takes a twentieth of the smallest calls."""

    def __init__(self, seed: Any) -> None:
        self._seed = seed if type(seed) is int and seed >= 0 else make_generator(seed)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)


@dataclass(frozen=True)
class Context:
    draws: Draws
    deadline: Deadline
    n_jobs: int = 1
    progress: Callable[[Progress], object] | None = None
    start: Floats | None = None
    """Points that another solver came close with, for a solver that can carry on from them."""

    @property
    def rng(self) -> np.random.Generator:
        return self.draws.rng

    def spawn(self) -> Context:
        """A context with a generator of its own, so that threads cannot change each other's draws."""
        return replace(self, draws=Draws(int(self.rng.integers(2**63))))

    def report(self, task: str, done: float, total: float | None) -> None:
        if self.progress is not None:
            self.progress(Progress(task, done, total))


def make_context(rng: Any = 0, time_limit: Any = None, n_jobs: Any = None, progress: Any = None) -> Context:
    """Validate the options that every long-running call shares."""
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
        raise InputError(f"time_limit must be a positive number of seconds or None, not {time_limit!r:.40}")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function or None, not {progress!r:.40}")
    deadline = Deadline(math.inf if time_limit is None else float(time_limit))
    return Context(Draws(rng), deadline, count_jobs(n_jobs), progress)


def make_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a non-negative whole number or a Generator, not {rng!r:.40}") from None


@cache
def _usable_cores() -> int:
    """Within the affinity mask and a container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def count_jobs(n_jobs: Any) -> int:
    """The workers to use: None and -1 mean the cores that this process may use."""
    if n_jobs is None or (isinstance(n_jobs, int) and n_jobs == -1):
        return _usable_cores()
    return as_count(n_jobs, "n_jobs", most=4096)
