"""Finds short lattice vectors that satisfy linear equations known to many bits.

Weighting the equations all at once, as Lagarias and Odlyzko do, makes a basis of long integers. Here their
bits are fed in gradually, so the basis stays small enough to steer in float64. Each basis vector carries
what it leaves of the equations at the current weight; the leading bits have cancelled, so that is small too,
and feeding it takes only the next digits of the equations. No long integer enters a reduction.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import lapack

from unproject._model.types import Bools, Floats, Ints, Objects
from unproject._numerics.reduction import bkz, lll, size_reduce

MOST_RANK = 420
"""Past this, a reduced basis is too ill-conditioned for float64 to steer."""
BLOCK_SIZES = (10, 16, 20, 24, 28, 31, 34, 37, 40, 43, 46)
_GUARD = 4
"""Bits kept below the current weight, so that truncating the equations adds nothing to a vector's length."""
_WHOLE, _WINDOW = 160, 80
"""Up to the first rank, one triangle stays accurate through a round. Larger bases go by windows."""
_LOOSE, _STEADY, _FIRM, _TIGHT = 0.6, 0.85, 0.95, 0.99
"""Lovász's constant: for early rounds; for those at a large rank, where a steep basis costs accuracy; for
rounds near the answer; and for the last bits, which nothing can make up for."""
_GROWTH = 0.06
"""Bits of accuracy that a factorisation loses for each vector of a reduced basis."""
_MOST_PASSES = 100
_MOST_SWAPS = 200_000
_MOST_NODES = 3_000_000
_NODE_SECONDS = 1.4e-8


def bits_needed(rank: int, log_volume: float, length: float, block: int = 2) -> float:
    """The bits, over all equations, at which a vector of this length appears about half the time.

    It must be shorter than chance vectors, and undercut the last Gram-Schmidt length of a reduced basis.
    `log_volume` is the log2 of the lattice's determinant before any equation. The slopes were measured on
    ranks 30 to 240, for LLL (block 2) and for our BKZ.
    """
    slope = 0.0341 - 0.00038 * block if block <= 20 else 0.0305 - 0.0002 * block
    chance = math.log2(2 * math.pi * math.e) / 2
    return rank * (math.log2(length / math.sqrt(rank)) + max(0.7 + slope * rank, chance)) - log_volume


def feeding_seconds(rank: int, bits: float) -> float:
    """The time to feed this many bits in all."""
    return 2e-4 + bits * (4e-6 + 1.2e-7 * rank + 1.5e-9 * rank**2 + 3e-11 * rank**3)


def tour_seconds(rank: int, block: int) -> float:
    return rank * (3e-7 * rank + 2.5e-8 * 2 ** (block / 2.6)) + 2e-4


class Knapsack:
    """A lattice, and equations whose weight grows as the search goes on.

    Parameters
    ----------
    generators : (rank, dimension) small integers, a vector a row
    equations : (rank, m) Python integers, what each generator leaves of each equation
    length : the length of the vectors sought
    """

    def __init__(self, generators: Ints, equations: Objects, length: float) -> None:
        self.generators, self.length = generators.astype(np.float64), length
        self.rank, self.m = equations.shape
        self._equations = equations
        self._shape = np.linalg.cholesky(self.generators @ self.generators.T)
        self.shift: int = max(equations.max(), -equations.min()).bit_length()
        """A residual of 2**shift now counts as one unit of length."""
        self._basis = _aligned(
            np.hstack([self._digits(self.shift).astype(np.int64), np.eye(self.rank, dtype=np.int64)])
        )
        """A row a vector: its m residuals, then its coefficients on the generators, then padding."""
        self._coefficients = np.s_[:, self.m : self.m + self.rank]
        self._step = 33 if self.rank <= 100 else 20 if self.rank <= 130 else 16 if self.rank <= _WHOLE else 22
        self._passes, self._early = 0, True
        self.profile: Floats = np.log2(np.diag(self._shape))
        """The log2 of the Gram-Schmidt lengths."""

    def search(self, floor: int, largest_block: int = BLOCK_SIZES[-1]) -> Iterator[float]:
        """Feed bits until a residual of 2**floor counts as one unit, then reduce harder.

        Yields the modelled seconds of each piece of work; the basis is worth a look after each.
        """
        wanted = bits_needed(self.rank, 0, self.length)
        loose = _LOOSE if self.rank <= _WHOLE else _STEADY
        while self.can_feed(floor):
            missing = min(wanted - self.profile.sum(), (self.shift - floor) * self.m)
            step = min(max(3 * self._step // self.m, 1), self._step, self.shift - floor, self._headroom())
            self._early = missing > max(step * self.m, 0.15 * self.rank)
            delta = loose if self._early else _FIRM if self.shift - floor > 2 * step else _TIGHT
            if step < 1 or not (yield from self._round(step, delta)):
                return
        for block in BLOCK_SIZES:
            for _ in range(8 if block <= min(self.rank + 9, largest_block) and not self._exhausted() else 0):
                before = self._potential()
                yield from self._tour(min(block, self.rank))
                if self._potential() > before - 2e-4 * self.rank**2:
                    break

    def can_feed(self, floor: int) -> bool:
        return self.shift > floor and not self._exhausted()

    def solutions(self, floor: int, most: int) -> Floats:
        """Basis vectors, shortest first, that also satisfy the equations' next bits down to the floor."""
        if self._early and not self._exhausted():
            return self.generators[:0]
        step = min(self.shift - floor, 12, max(self._headroom(), 0))
        residuals = np.ldexp(self._fed(step).astype(np.float64), -_GUARD)
        misses = np.einsum("ij,ij->i", residuals, residuals)
        near = np.flatnonzero(misses < (8 * self.length) ** 2)
        vectors = self._basis[self._coefficients][near] @ self.generators
        squares = np.einsum("ij,ij->i", vectors, vectors)
        plausible: Bools = misses[near] < 30 * (self.m + 4) * squares / self.rank
        return np.asarray(vectors[plausible][np.argsort(squares[plausible], kind="stable")[:most]])

    def _exhausted(self) -> bool:
        """Whether the basis ends in vectors so long that every short one has appeared before them."""
        long = self.profile > math.log2(self.length) + 0.7
        # The short ones must stand well clear, or they are only the dips of an unfinished reduction.
        first = int(long.argmax())
        return bool(long[first:].all() and (first == 0 or self.profile[first] > self.profile[first - 1] + 2))

    def _digits(self, shift: int) -> Objects:
        """The equations, rounded to multiples of 2**(shift - _GUARD)."""
        drop = shift - _GUARD
        return (self._equations + (1 << drop - 1)) >> drop if drop > 0 else self._equations << -drop

    def _fed(self, step: int) -> Ints:
        digits = (self._digits(self.shift - step) - (self._digits(self.shift) << step)).astype(np.int64)
        return np.asarray((self._basis[:, : self.m] << step) + self._basis[self._coefficients] @ digits)

    def _largest(self, part: Any = ...) -> int:
        return int(np.abs(self._basis[part]).max()).bit_length()

    def _headroom(self) -> int:
        """The bits that can be fed before a residual could overflow int64."""
        return 60 - _GUARD - self._largest() - self.rank.bit_length() // 2

    def _potential(self) -> float:
        return float(self.profile @ np.arange(self.rank, 0, -1))

    def _triangle(self) -> Floats:
        """A fresh factorisation. The heavy columns go first, which keeps Householder's method accurate."""
        floats = np.empty((self.rank, self.m + self.rank))
        floats[:, : self.m] = self._basis[:, : self.m] * 2.0**-_GUARD
        floats[:, self.m :] = self._basis[self._coefficients] @ self._shape
        factorise = lapack.dgeqrf if self.rank <= 128 else partial(lapack.dgeqrt, 32)  # The faster, measured.
        return _aligned(np.tril(factorise(floats.T, overwrite_a=True)[0][: self.rank].T))

    def _reduced_triangle(self) -> Floats:
        """Size-reduce across windows. Long vectors factorise only roughly, so that may need repeating."""
        for repeat in range(4):
            rough = self._largest(self._coefficients) - self.profile.min() + _GROWTH * self.rank > 42
            triangle = self._triangle()
            size_reduce(triangle, self._basis, np.arange(self.rank), 0, 1, self.rank)
            if not rough or (repeat and self._largest(self._coefficients) <= self.profile.max() + 3):
                break
        return triangle

    def _adopt(self, triangle: Floats, slots: Ints) -> None:
        self._basis[:] = self._basis[slots]
        self.profile = np.log2(np.abs(np.diag(triangle)) + 1e-300)

    def _round(self, step: int, delta: float) -> Generator[float, None, bool]:
        """Feed `step` bits and reduce. If float64 loses its way, go back and feed less at a time."""
        saved = self._basis.copy(), self.profile
        volume = self.profile.sum() + step * self.m
        self._basis[:, : self.m], self.shift = self._fed(step), self.shift - step
        for _ in range(_MOST_PASSES):
            swaps = self._pass(delta)
            # An inaccurate triangle only steers badly, and the next is fresh. An overflow cannot be mended.
            if self._largest() > 61 or not np.isfinite(self.profile).all():
                self._basis[:], self.profile = saved
                self.shift, self._step = self.shift + step, self._step * 2 // 3
                return self._step > 1
            yield swaps * (5e-8 + 1.2e-9 * self.rank) + 3e-5 + 2e-10 * self.rank**3
            quiet = self._passes % 2 == 0 and swaps < (12 if self._early else 1) * self.rank
            if self.profile.sum() < volume + 1 and (quiet if self.rank > _WHOLE else swaps < _MOST_SWAPS):
                break
        return True

    def _windows(self) -> list[tuple[int, int]]:
        """Disjoint windows, shifted by half their width on every other pass."""
        self._passes += 1
        if self.rank <= _WHOLE:
            return [(0, self.rank)]
        edges = np.linspace(0, self.rank, 2 * math.ceil(self.rank / _WINDOW) + 1).astype(int).tolist()
        edges = sorted({0, *edges[1 - self._passes % 2 :: 2], self.rank})
        return list(pairwise(edges))

    def _pass(self, delta: float) -> int:
        slots, swaps = np.arange(self.rank), 0
        triangle = self._reduced_triangle() if self.rank > _WHOLE else self._triangle()
        for low, high in self._windows():
            swaps += lll(triangle, self._basis, slots, low, high, low, high, delta, _MOST_SWAPS)
        self._adopt(triangle, slots)
        return swaps

    def _tour(self, block: int) -> Iterator[float]:
        """A BKZ tour, in pieces short enough for a triangle to stay accurate and deadlines to be met."""
        place = 0
        while place < self.rank - 1:
            triangle, slots = self._reduced_triangle(), np.arange(self.rank)
            low, last = max(place - _WINDOW // 2, 0), min(place + _WINDOW // 2, self.rank - 1)
            high = min(last + block, self.rank)
            work, place = bkz(triangle, self._basis, slots, low, high, place, last, block, _MOST_NODES)
            lll(triangle, self._basis, slots, low, high, low, high, _TIGHT, _MOST_SWAPS)
            self._adopt(triangle, slots)
            yield work * _NODE_SECONDS + 2e-10 * self.rank**3
        self._pass(_TIGHT)
        yield 2e-10 * self.rank**3


def _aligned(matrix: Any) -> Any:
    """A copy whose rows are padded with zeros to start on cache lines, which speeds up the kernels."""
    rows, width = len(matrix), -(-matrix.shape[1] // 8) * 8
    memory = np.zeros(rows * width + 8, matrix.dtype)
    start = -memory.ctypes.data % 64 // 8
    padded = memory[start : start + rows * width].reshape(rows, width)
    padded[:, : matrix.shape[1]] = matrix
    return padded
