"""Low-density subset sum by lattice reduction (Lagarias and Odlyzko, 1985)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from unproject._model.context import Deadline, TimeUpError, make_context
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Bools, Objects
from unproject._numerics.blas import afford, factorising, serial_blas
from unproject._numerics.chance import ODDS
from unproject._numerics.knapsack import BLOCK_SIZES, Knapsack, lattice_memory
from unproject._result.result import RecoveryError

_MOST_LISTED = 32
"""Up to this many weights, all subsets are tried: small problems are often too dense for a lattice."""


def subset_sum(weights: Any, target: Any, *, time_limit: float | None = 60) -> Bools:
    """Choose weights that add up to `target`.

    Whole numbers must add up exactly; if several subsets do, any one is returned. Other numbers must add up
    to within their rounding, and be precise enough that such a subset is unlikely to exist by chance.

    Parameters
    ----------
    weights : (n,)
        Above 32 of them, they must be long: about n²/40 bits each, or n if that is more.
    target : number
    time_limit : float or None
        Seconds.

    Returns
    -------
    (n,) bool
        Which weights are chosen.

    Raises
    ------
    InputError
        If the shapes are wrong, or the lattice would not fit in memory.
    RecoveryError
        If no subset is found in time, or none can be told from chance.

    Examples
    --------
    >>> unproject.subset_sum([3, 34, 4, 12], 19).tolist()
    [True, False, True, True]
    """
    deadline = make_context(time_limit=time_limit).deadline
    integers, goal, slack = _read(weights, target)
    try:
        with serial_blas():
            search = _list_subsets if len(integers) <= _MOST_LISTED else _reduce
            for mask in search(integers, goal, slack, deadline):
                miss = abs(sum(integers[mask].tolist()) - goal)
                if miss == 0 and (not slack or len(integers) <= _MOST_LISTED):
                    return mask
                if miss <= slack and _beats_chance(integers, slack):
                    return mask
    except TimeUpError:
        raise RecoveryError("The time limit came before any subset that adds up to the target.") from None
    if slack and not _beats_chance(integers, slack):
        raise RecoveryError("The weights have too few digits to tell the right subset from chance ones.")
    raise RecoveryError("No subset was found. There is none, or the weights are too short for their number.")


def _read(weights: Any, target: Any) -> tuple[Objects, int, int]:
    """The weights, the target and the rounding that a sum may carry, as integers in one unit."""
    both = []
    for name, data, ndim in (("weights", weights, 1), ("target", target, 0)):
        array = np.asarray(data, dtype=object)
        whole = all(isinstance(entry, int | np.integer) for entry in array.flat)
        # Whole numbers skip float64, and with it the limit on magnitude.
        numbers = Numbers(np.ones(array.shape), array) if whole else as_numbers(data, name)
        if numbers.floats.ndim != ndim or not numbers.floats.size:
            raise InputError(f"{name} must be {'a list of one or more numbers' if ndim else 'one number'}")
        both.append(numbers.map(np.atleast_1d))
    (integers, below), (goal, goal_below) = (numbers.scaled for numbers in both)
    common = math.lcm(below, goal_below)
    integers, total = integers * (common // below), int(goal[0]) * (common // goal_below)
    if all(entry % common == 0 for entry in (*integers, total)):
        return integers // common, total // common, 0
    size = sum(map(abs, integers.tolist()))
    if both[0].given is None and both[0].written_bits <= 53:
        bits = 24 if np.asarray(weights).dtype == np.float32 else 53
        return integers, total, max(size >> (bits - 2), 1)
    rounded_target = size >> 51 if both[1].given is None else 1
    return integers, total, max(len(integers) * (common // below) // 2, rounded_target)


def _beats_chance(integers: Objects, slack: int) -> bool:
    spread = math.isqrt(sum(entry * entry for entry in integers.tolist())) + 1
    return len(integers) * math.log(2) + math.log(2 * slack) - math.log(spread) < -ODDS


def _list_subsets(integers: Objects, goal: int, slack: int, deadline: Deadline) -> Iterator[Bools]:
    """The subset whose sum is nearest to the goal, by meeting in the middle."""
    halves = []
    for part in np.array_split(integers, 2):
        sums = np.zeros(1, dtype=object)
        for weight in part:
            sums = np.concatenate([sums, sums + weight])
        halves.append(sums)
    order = np.argsort(halves[0])
    above = np.searchsorted(halves[0][order], goal - halves[1])
    partners = order[np.clip([above - 1, above], 0, len(order) - 1)]
    side, second = np.unravel_index(np.argmin(np.abs(halves[0][partners] + halves[1] - goal)), partners.shape)
    code = int(partners[side, second]) + len(order) * int(second)
    yield np.array([code >> place & 1 for place in range(len(integers))], dtype=bool)


def _reduce(integers: Objects, goal: int, slack: int, deadline: Deadline) -> Iterator[Bools]:
    """Subsets read off short vectors. Centring the choices at ±1 (Coster and others, 1992) shortens them."""
    n = len(integers)
    if lattice_memory(n, n) > memory_budget():
        raise InputError(f"a lattice of {n:,} weights is above the memory limit")
    afford(deadline, factorising(n, n))
    generators = np.vstack([2 * np.eye(n, n + 1, dtype=np.int64), -np.ones(n + 1, dtype=np.int64)])
    lattice = Knapsack(generators, np.append(integers, [-goal]).reshape(-1, 1), math.sqrt(n + 1))
    floor = slack.bit_length() - 3 if slack else -6
    for _ in chain(lattice.feed(floor), *map(lattice.improve, BLOCK_SIZES)):
        deadline.check()
        for vector in lattice.solutions(floor, n):
            if np.all(np.abs(vector) == 1):
                yield vector[:-1] != vector[-1]
