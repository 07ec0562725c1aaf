"""Keeps BLAS on one thread while we work.

Our own threads then never compete with it, and sums keep one order, so answers do not depend on the cores.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  SciPy brings its own BLAS, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

from unproject._model.context import Deadline, TimeUpError

_BRIEF = 5e9
"""Operations that take a fraction of a second anywhere."""
_GRACE = 0.5
"""Seconds."""
_EFFICIENCY = 0.6
"""Of a factorisation, against a product of matrices."""
_PROBE = 400

_lock = threading.Lock()
_holders: list[Any] = []


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _operations_a_second() -> float:
    square, times = np.ones((_PROBE, _PROBE)), []
    for _ in range(3):
        began = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - began)
    return 2 * _PROBE**3 / min(times)


def factorising(n: int, d: int) -> float:
    """The operations that an orthonormal basis of n directions takes."""
    return 4.0 * n * d * d


def afford(deadline: Deadline, operations: float) -> None:
    """Give up now on linear algebra, which cannot be interrupted, if it would run well past the deadline."""
    if (
        operations > _BRIEF
        and operations / (_EFFICIENCY * _operations_a_second()) > deadline.remaining() + _GRACE
    ):
        raise TimeUpError


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the first caller in sets it and the last one out lifts it."""
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
