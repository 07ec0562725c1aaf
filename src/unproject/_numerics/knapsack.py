"""Finds short lattice vectors that satisfy linear equations known to many bits.

Weighting the equations all at once, as Lagarias and Odlyzko do, makes a basis of long integers. Here their
bits are fed in gradually, so the basis stays small enough to steer in floats. Each basis vector carries
what it leaves of the equations at the current weight; the leading bits have cancelled, so that is small too,
and feeding it takes only the next digits of the equations. No long integer enters a reduction.

The entries of a reduced basis grow by a bit for every 16 vectors, so they get as many limbs as they need.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from unproject._model.types import Floats, Ints, Objects
from unproject._numerics.limbs import bit_length, carry, combine, halved, to_floats, widened
from unproject._numerics.orthogonal import coordinates, precise_coordinates, seysen
from unproject._numerics.reduction import nearest_plane
from unproject._numerics.windows import WINDOW, aligned, reduce_whole, reduce_windows

BLOCK_SIZES = (10, 16, 20, 24, 28, 31, 34, 37, 40, 43, 46)
_GUARD = 4
"""Bits kept below a unit of length, so that truncating the equations adds nothing to a vector's length."""
_LOOSE, _FIRM, _TIGHT = 0.6, 0.95, 0.99
"""Lovász's constant: for early rounds; for later ones, and all at a large rank, where a steep basis costs
accuracy; and for the last bits, which nothing can make up for."""
_RANK_A_LIMB = 430
"""Past this rank, each so many vectors add a limb, and a step to the refining of a factorisation."""
_FLUX = 12
"""Bits of volume that one pass carries across the edge of a window without steepening the basis much."""
_LONGEST = 46
"""Bits in the last limb of an entry, beyond which another is added. The rest of int64 is for one round."""
_MOST_PASSES = 100
_MOST_TOURS = 8
_FLATTER = 2e-4
"""A tour that lowers the potential by less than this times the squared rank is the last of its size."""
_OVERFLOW = 61
"""Bits in an entry beyond which it has wrapped, or soon will."""
_EXCESS = 0.7
"""Bits by which a Gram-Schmidt length must exceed what a short vector has along its axis, as measured."""
_CHECK_BITS = 12
"""Further bits that a solution must satisfy. One chance vector in some thousands does."""


def slope(block: int) -> float:
    """Bits by which the last Gram-Schmidt length falls short of the mean, for each vector of the basis.

    Measured on ranks 30 to 240, for LLL (block 2) and for our BKZ.
    """
    return 0.0341 - 0.00038 * block if block <= 20 else 0.0305 - 0.0002 * block


def bits_needed(rank: int, log_volume: float, length: float, block: int = 2) -> float:
    """The bits, over all equations, at which a vector of this length appears about half the time.

    It must be shorter than chance vectors, and undercut the last Gram-Schmidt length of a reduced basis.
    `log_volume` is the log2 of the lattice's determinant before any equation.
    """
    chance = math.log2(2 * math.pi * math.e) / 2
    return (
        rank * (math.log2(length / math.sqrt(rank)) + max(_EXCESS + slope(block) * rank, chance)) - log_volume
    )


def feeding_seconds(rank: int, bits: float) -> float:
    """The time to feed this many bits in all."""
    if rank > WINDOW:
        return 1.25 * bits / _FLUX * _pass_seconds(rank)
    return 2e-4 + bits * (4e-6 + 1.2e-7 * rank + 1.5e-9 * rank**2 + 3e-11 * rank**3)


def _pass_seconds(rank: int) -> float:
    limbs = max(rank / _RANK_A_LIMB - 1, 0)
    return 3e-5 + (7e-8 * rank**2 if rank > WINDOW else 2e-10 * rank**3) + limbs * 1.5e-10 * rank**3


def lattice_memory(rank: int, dimension: int) -> float:
    """Bytes: a dozen copies of the generators, and of the basis for each further limb."""
    return 100.0 * rank * (dimension + rank * (rank // _RANK_A_LIMB))


def bkz_seconds(rank: int, largest_block: int) -> float:
    """The time for about four tours with each block size up to this one."""
    blocks = [block for block in BLOCK_SIZES if block <= largest_block]
    return sum(4 * (rank * (3e-7 * rank + 2.5e-8 * 2 ** (block / 2.6)) + 2e-4) for block in blocks)


class Knapsack:
    """A lattice, and equations whose weight grows as the search goes on.

    Methods that do much work yield its modelled seconds piece by piece; the basis is worth a look after each.

    Parameters
    ----------
    generators : (rank, dimension), a vector a row, with entries of order one
    equations : (rank + targets, m) Python integers
        What each generator leaves of each equation. Further rows are targets for `nearest`.
    length : the length of the vectors sought
    """

    def __init__(self, generators: Ints | Floats, equations: Objects, length: float) -> None:
        self.generators, self.length = generators.astype(np.float64), length
        self.rank, self.m = len(generators), equations.shape[1]
        self._equations = equations
        self._windowed = self.rank > WINDOW
        shape = np.rint(np.ldexp(np.linalg.cholesky(self.generators @ self.generators.T), _GUARD))
        self._shape: Any = csr_array(shape.astype(np.int64)) if self._windowed else shape
        """The generators in `rank` coordinates. Rounding them barely changes a length."""
        self.shift: int = max(equations.max(), -equations.min()).bit_length()
        """A residual of 2**shift now counts as one unit of length."""
        self._digits = self._digits_at(self.shift)
        self._rows = aligned(
            np.hstack([self._digits.astype(np.int64), np.eye(len(equations), self.rank, dtype=np.int64)])
        )[:, None]
        """A row a vector, in limbs: its m residuals, its coefficients on the generators, and padding."""
        self._coefficients = np.s_[..., self.m : self.m + self.rank]
        self._step = _FLUX if self._windowed else 33 if self.rank <= 100 else 20 if self.rank <= 130 else 16
        self._shifted, self._early = True, True
        self.profile: Floats = np.log2(np.diag(shape)) - _GUARD
        """The log2 of the Gram-Schmidt lengths."""

    @property
    def _basis(self) -> Ints:
        return self._rows[: self.rank]

    def feed(self, floor: int, volume: float = math.inf) -> Iterator[float]:
        """Feed bits and reduce, until `shift` comes down to `floor` or `profile` sums to `volume`."""
        wanted = min(bits_needed(self.rank, 0, self.length), volume)
        while self.can_feed(floor) and (room := min(volume - self.profile.sum(), 1e9)) > 0:
            left = min(self.shift - floor, math.ceil(room / self.m))
            missing = min(wanted - self.profile.sum(), left * self.m)
            step = min(max(3 * self._step // self.m, 1), self._step, left, self._headroom())
            self._early = missing > max(step * self.m, 0.15 * self.rank)
            delta = _FIRM if left > 2 * step else _TIGHT
            delta = _LOOSE if self._early and not self._windowed else delta
            if step < 1 or not (yield from self._round(step, delta)):
                return

    def rewind(self, volume: float) -> Iterator[float]:
        """Take bits back until `profile` sums to just over `volume`, in case the last ones were noise."""
        while (excess := int((self.profile.sum() - volume) / self.m)) > 0:
            if not (yield from self._round(-min(excess, self._step // self.m + 1), _TIGHT)):
                return

    def improve(self, block: int) -> Iterator[float]:
        """BKZ tours for as long as they flatten the basis."""
        self._early = False
        for _ in range(_MOST_TOURS if block <= self.rank + 9 and not self._exhausted() else 0):
            before = self._potential()
            for _ in range(1 + self._windowed):
                yield from self._pass(_TIGHT, min(block, self.rank))
            if self._potential() > before - _FLATTER * self.rank**2:
                return

    def can_feed(self, floor: int) -> bool:
        return self.shift > floor and not self._exhausted()

    def solutions(self, floor: int, most: int) -> Floats:
        """Basis vectors, shortest first, that also satisfy the equations' next bits down to the floor."""
        if self._early and not self._exhausted():
            return self.generators[:0]
        step = min(self.shift - floor, _CHECK_BITS, max(self._headroom(), 0))
        residuals = np.ldexp(to_floats(self._fed(step)[0][: self.rank]), -_GUARD)
        misses = np.einsum("ij,ij->i", residuals, residuals)
        near = np.flatnonzero(misses < (8 * self.length) ** 2)
        vectors = to_floats(self._basis[self._coefficients][near]) @ self.generators
        squares = np.einsum("ij,ij->i", vectors, vectors)
        plausible = misses[near] < 30 * (self.m + 4) * squares / self.rank
        return np.asarray(vectors[plausible][np.argsort(squares[plausible], kind="stable")[:most]])

    def short_vectors(self, most: int) -> Floats:
        """Basis vectors, shortest first, as short as sums of a few of those sought, whatever bits follow."""
        if self._early and not self._exhausted():
            return self.generators[:0]
        lengths = np.linalg.norm(to_floats(self._vectors(self._basis)), axis=1) * 2.0**-_GUARD
        near = np.argsort(lengths, kind="stable")[: min(np.count_nonzero(lengths < 2 * self.length), most)]
        return np.asarray(to_floats(self._basis[self._coefficients][near]) @ self.generators)

    def nearest(self, centre: Floats) -> tuple[Floats, Floats, Ints]:
        """What a search for lattice points near sums of targets needs.

        Returns the basis's triangle, the targets along the same axes, and the lowest limb of the
        coefficients of both. The first target is taken relative to the point with coefficients `centre`.
        """
        self._reduce_targets()
        vectors = self._vectors(self._rows)
        vectors[self.rank, 0, self.m :] -= np.rint(centre @ self._shape).astype(vectors.dtype)
        found = self._coordinates(vectors)
        return found[: self.rank], found[self.rank :], self._rows[self._coefficients][:, 0]

    def _exhausted(self) -> bool:
        """Whether the basis ends in vectors so long that every short one has appeared before them."""
        long = self.profile > math.log2(self.length) + _EXCESS
        # The short ones must stand well clear, or they are only the dips of an unfinished reduction.
        first = int(long.argmax())
        return bool(long[first:].all() and (first == 0 or self.profile[first] > self.profile[first - 1] + 2))

    def _digits_at(self, shift: int) -> Objects:
        """The equations, rounded to multiples of 2**(shift - _GUARD)."""
        drop = shift - _GUARD
        return (self._equations + (1 << drop - 1)) >> drop if drop > 0 else self._equations << -drop

    def _fed(self, step: int) -> tuple[Ints, Objects]:
        """The residuals and the digits after `step` more bits, or fewer if it is negative."""
        digits, up, down = self._digits_at(self.shift - step), max(step, 0), max(-step, 0)
        new = ((digits << down if down else digits) - (self._digits << up)).astype(np.int64)
        residuals = self._rows[..., : self.m] << up
        residuals += _times(self._rows[self._coefficients], new[: self.rank])
        residuals[self.rank :, 0] += new[self.rank :]
        return halved(residuals, down), digits

    def _headroom(self) -> int:
        """The bits that can be fed before a residual could overflow int64."""
        return _OVERFLOW - bit_length(self._rows) - self.rank.bit_length() // 3

    def _potential(self) -> float:
        return float(self.profile @ np.arange(self.rank, 0, -1))

    def _vectors(self, rows: Ints) -> Any:
        """Rows as vectors in limbs, in units of 2**-_GUARD. At a small rank the one limb is of floats."""
        shaped = _times(rows[self._coefficients], self._shape)
        return carry(np.concatenate([rows[..., : self.m], shaped], axis=2))

    def _coordinates(self, vectors: Any) -> Floats:
        if self._windowed:
            return precise_coordinates(vectors, self.rank, self.m) * 2.0**-_GUARD
        return coordinates(vectors[:, 0] * 2.0**-_GUARD, self.rank)

    def _reduce_targets(self) -> None:
        found = self._coordinates(self._vectors(self._rows))
        times = nearest_plane(found[: self.rank], found[self.rank :])
        self._rows[self.rank :] = carry(self._rows[self.rank :] - combine(times, self._basis))

    def _round(self, step: int, delta: float) -> Generator[float, None, bool]:
        """Feed `step` bits and reduce. If the floats lose their way, go back and feed less at a time."""
        saved = self._rows.copy(), self.profile, self._digits
        self._rows[..., : self.m], self._digits = self._fed(step)
        self.shift -= step
        for done in range(1, _MOST_PASSES):
            swaps = yield from self._pass(delta)
            # An inaccurate triangle only steers badly, and the next is fresh. An overflow cannot be mended.
            if bit_length(self._basis) > _OVERFLOW or not np.isfinite(self.profile).all():
                self._rows[:], self.profile, self._digits = saved
                self.shift, self._step = self.shift + step, self._step * 2 // 3
                return self._step > 1
            if not self._windowed:
                if self.profile.sum() < saved[1].sum() + max(step, 0) * self.m + 1:
                    break
            elif done * _FLUX >= step * self.m and (self._early or swaps < self.rank):
                break
        if bit_length(self._rows[self.rank :]) > bit_length(self._basis) + _GUARD:
            self._reduce_targets()
        if self._windowed:
            self._rows = widened(self._rows, _LONGEST)
        return True

    def _pass(self, delta: float, block: int = 2) -> Generator[float, None, int]:
        """Factorise afresh, and reduce each window by LLL or by a tour of BKZ. Returns LLL's swaps."""
        triangle = self._coordinates(self._vectors(self._basis))
        if self._windowed:
            before, self._shifted = self._entry_bits(), not self._shifted
            swaps, seconds = yield from reduce_windows(triangle, self._basis, delta, block, self._shifted)
            self._condition(triangle)
            # Large multiples may outrun float64 and leave long entries, which the next pass would square.
            if self._basis.shape[1] > 1 and self._entry_bits() > before + _GUARD:
                self._condition(triangle := self._coordinates(self._vectors(self._basis)))
        else:
            triangle = aligned(triangle)
            swaps, seconds = yield from reduce_whole(triangle, self._basis[:, 0], delta, block, self.rank)
        self.profile = np.log2(np.abs(np.diag(triangle)) + 1e-300)
        yield seconds + _pass_seconds(self.rank)
        return swaps

    def _condition(self, triangle: Floats) -> None:
        with np.errstate(all="ignore"):  # A lost triangle is noticed by its profile.
            self._basis[:] = combine(seysen(triangle).astype(np.int64), self._basis)

    def _entry_bits(self) -> int:
        return bit_length(self._basis[self._coefficients][:, -1])


def _times(wide: Ints, matrix: Any) -> Any:
    """Each limb times a matrix, which may be sparse."""
    return (wide.reshape(-1, wide.shape[2]) @ matrix).reshape(*wide.shape[:2], -1)
