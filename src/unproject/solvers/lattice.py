"""The joint lattice: all k points as short vectors of one lattice, from as few as d + 1 clean measurements.

A point is a choice of one value in each row that the left null space of the directions annihilates, so each
spare measurement is one more equation. With z the 0/1 choice, k z - 1 is a short vector of the lattice of
integer rows that sum to zero and agree modulo k.

It departs from Algorithm 1 of Andoni, Hsu, Shi and Sun, which reduces k lattices of rank dk + 1 at a fixed
weight: this is one of rank n(k - 1), it needs no linear independence, and its weight grows as needed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.problem import Problem, Shape
from unproject._model.types import Floats, Ints, Objects
from unproject._numerics import knapsack
from unproject._numerics.blas import afford, factorising
from unproject._numerics.windows import WINDOW
from unproject._rows.equations import Equations, setup_seconds
from unproject._rows.frame import Frame, make_frame
from unproject.solvers.base import Assessment, Step, refusal_of_search

_MOST_SPARE = 80
"""In a first search. With more, the iterative solvers are quicker."""
_SAFE = 3.0
"""Log odds of success past which a larger block is not worth its time."""
_HOPELESS = -5.0
"""Log odds below which BKZ is not worth its time."""
_WORTH_A_TRY = 10.0
"""Seconds of LLL that may be spent on such odds."""
_MOST_FOUND = 3
"""Points that fit, for each one sought, beyond which the data is a grid and more would not help."""
_CHEAP_BLOCK = 20
"""Up to this size, a tour of BKZ costs about a pass of LLL."""
_GATE = 30
"""Noise levels within which values match. Sums of several vectors carry several values' noise."""
_ROUNDING_LOSS = 0.7
"""Bits of each equation lost to the noise's own length and to the unequal sizes of its terms."""


@dataclass(frozen=True)
class Lattice:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        return _best_spare(shape)[1]

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        shape = frame.shape
        spare = _best_spare(shape)[0]
        # Ties, grids and unseen noise leave fewer bits than the model assumes, which more rows make up for.
        more = min(3 * spare + 2, shape.n - shape.d)
        if more > spare:
            yield from _Search(frame, spare, context, _block_for(shape, spare)[0]).run()
        yield from _Search(frame, max(more, spare), context, knapsack.BLOCK_SIZES[-1]).run()


def _bits_needed(n: int, k: int, block: int = 2) -> float:
    volume = (n * (k - 0.5) - 1) * math.log2(k)
    return knapsack.bits_needed(n * (k - 1), volume, math.sqrt(n * k * (k - 1)), block)


def _width(rank: int) -> float:
    """Bits that raise the log odds of success by one, as measured."""
    return 0.04 * rank + 0.5


def _block_for(shape: Shape, spare: int) -> tuple[int, float]:
    """The least block size that is likely to succeed, or else the largest affordable, and its log odds."""
    n, k = shape.d + spare, shape.k
    rank, supply = n * (k - 1), spare * (shape.bits - _ROUNDING_LOSS)
    affordable = 37 if rank < 200 else 31  # Larger blocks take seconds a tour.
    for block in (2, *(size for size in knapsack.BLOCK_SIZES if size <= affordable)):
        if (odds := (supply - _bits_needed(n, k, block)) / _width(rank)) > _SAFE:
            break
    return block, odds


def _forecast(shape: Shape, spare: int) -> Assessment:
    n, k = shape.d + spare, shape.k
    rank, used = n * (k - 1), min(spare * (shape.bits - _ROUNDING_LOSS), _bits_needed(n, k))
    seconds = 1e-3 + knapsack.feeding_seconds(rank, used) + setup_seconds(shape.d, n, used / spare)
    memory = knapsack.lattice_memory(rank, n * k) + n * shape.d * (200 + 0.7 * used / spare)
    largest, odds = _block_for(shape, spare)
    if odds < _HOPELESS:
        # Repeated or gridded points need far fewer bits, and plain LLL may be cheap enough to find out.
        return Assessment(seconds, memory, 2e-3 * (shape.bits > 16 and seconds < _WORTH_A_TRY))
    seconds += knapsack.bkz_seconds(rank, largest)
    return Assessment(seconds, memory, 0.99 / (1 + math.exp(-min(odds, 50))))


def _best_spare(shape: Shape) -> tuple[int, Assessment]:
    """How many spare measurements pay: each adds an equation, but also k - 1 to the rank."""
    most = min(shape.n - shape.d, _MOST_SPARE)
    least = _bits_needed(shape.d + 1, shape.k, 40) / max(shape.bits, 1e-9)
    best = most, _forecast(shape, most)
    for spare in range(min(max(int(least), 1), most), most + 1):
        forecast = _forecast(shape, spare)
        if forecast.chance > 0.01 and forecast.chance * best[1].seconds > best[1].chance * forecast.seconds:
            best = spare, forecast
        if spare * (shape.bits - _ROUNDING_LOSS) > 1.15 * _bits_needed(shape.d + spare, shape.k) + 10:
            break
    return best


class _Search:
    """One lattice search, and the smaller ones that follow when it finds only some of the points.

    Magnitudes and centred rows do not show their noise, so any bit may be the first that is noise. The search
    then looks for answers at every level on the way down, and runs each size of block on no more bits than
    that size needs.
    """

    def __init__(self, frame: Frame, spare: int, context: Context, largest_block: int) -> None:
        rows = frame.fit.rank + spare
        bits = 1.25 * _bits_needed(rows, frame.k) / spare + 60
        afford(context.deadline, factorising(rows * frame.k, rows * (frame.k - 1)))
        self.frame, self.equations = frame, Equations(frame, spare, bits, context.deadline)
        self.fit, self.largest_block = self.equations.fit, largest_block
        self.noise_hidden = not frame.noise_dof and frame.problem.design.stated_noise is None
        self.tolerance = _GATE * frame.noise * (1 + 3 / max(frame.noise_dof, 1) ** 2)
        # A choice's residual is k times the noise, and should count a little more than one coordinate.
        scale = math.log2(frame.k / math.sqrt(frame.k - 1)) - 1
        self.floors = [math.ceil(level + scale) for level in self.equations.noise_levels()]

    def run(self) -> Iterator[Step]:
        values = self.frame.values[self.equations.rows]
        return self._search(self.equations.terms, values, np.empty((0, len(values))))

    def _search(self, terms: Objects, values: Floats, known: Floats) -> Iterator[Step]:
        """Search for the points that `values` still holds, given the projections of those `known`."""
        n, k = values.shape
        lattice = knapsack.Knapsack(*joint_lattice(terms), math.sqrt(n * k * (k - 1)))
        seen: set[bytes] = set()
        # The other points are usually a few rounds away, which costs far less than a new lattice.
        patience = 1 + lattice.rank // 20 * (lattice.rank > WINDOW)
        for floor in self.floors:
            for work in self._reduce(lattice, floor):
                yield Step(work)
                vectors, allowed = lattice.solutions(floor, n * k), self.tolerance
                if self.noise_hidden and not len(vectors):
                    vectors = lattice.short_vectors(n * k)
                    allowed += _GATE * 2.0 ** (lattice.shift - self.equations.log_unit)
                if not len(vectors):
                    continue
                pool = self._decode(vectors.reshape(-1, n, k), values, allowed)
                key = np.sort(pool / self.frame.spread, axis=0).round(12).tobytes()
                if 0 < len(pool) < k - 1 and lattice.can_feed(floor) and patience:
                    patience -= 1
                elif len(pool) and key not in seen:
                    seen.add(key)
                    yield from self._complete(terms, values, known, pool)

    def _reduce(self, lattice: knapsack.Knapsack, floor: int) -> Iterator[float]:
        yield from lattice.feed(floor)
        # If a finer level may follow, this one gets only the cheap blocks.
        largest = self.largest_block if floor == self.floors[-1] else min(self.largest_block, _CHEAP_BLOCK)
        for block in (size for size in knapsack.BLOCK_SIZES if size <= largest):
            if self.noise_hidden:
                needed = knapsack.bits_needed(lattice.rank, 0, lattice.length, block)
                yield from lattice.rewind(needed + _SAFE * _width(lattice.rank))
            yield from lattice.improve(block)

    def _decode(self, vectors: Floats, values: Floats, allowed: float) -> Floats:
        """The projections of the points that short vectors reveal, alone or in sums, and misfit by `allowed`.

        Going by projections rather than by choices makes ties and relations within a row harmless.
        """
        centre, most = values.mean(axis=1), _MOST_FOUND * values.shape[1]
        centred = values - centre[:, None]
        projections = np.einsum("vij,ij->vi", vectors, centred) / values.shape[1]
        projections = projections[np.abs(projections).max(axis=1, initial=0) > self.tolerance][:most]
        if not len(projections):
            return projections
        # A point may be any multiple of a vector, when all the points lie on a line.
        widest = np.abs(projections).argmax(axis=1)
        multiples = np.rint(centred[widest] / projections[np.arange(len(projections)), widest, None])
        trials = (multiples[:, :, None] * projections[:, None])[multiples != 0]
        found = np.empty((0, len(values)))
        while len(trials) and len(found) <= most:
            misses = np.abs(trials[:, :, None] - centred)
            fits = misses.min(axis=2).max(axis=1) <= self.tolerance
            chosen = centred[np.arange(len(values)), misses[fits].argmin(axis=2)]
            chosen = chosen[np.abs(self.fit.misfit((chosen + centre).T)).max(axis=0, initial=0) <= allowed]
            before = len(found)
            for point in chosen:
                if not np.any(np.abs(found - point).max(axis=1) <= self.tolerance):
                    found = np.vstack([found, point])
            trials = (found[before:, None] + np.vstack([projections, -projections])).reshape(-1, len(values))
        return found + centre

    def _complete(self, terms: Objects, values: Floats, known: Floats, pool: Floats) -> Iterator[Step]:
        """Take the found points' values out of the rows, and look for any that remain in what is left."""
        n = len(values)
        left, taken = np.ones(values.shape, dtype=bool), [known]
        for point in pool:
            misses = np.where(left, np.abs(values - point[:, None]), np.inf)
            while misses.min(axis=1).max() <= self.tolerance:
                left[np.arange(n), misses.argmin(axis=1)] = False
                misses[~left] = np.inf
                taken.append(point[None])
        rest = values[left].reshape(n, -1)
        if rest.shape[1] > 1:
            yield from self._search(terms[left].reshape(n, rest.shape[1], -1), rest, np.vstack(taken))
        else:
            points, pool = (
                self.frame.points(self.fit.solve(each.T)) for each in (np.vstack([*taken, rest.T]), pool)
            )
            yield Step(0, Candidate(points, pool if len(pool) > values.shape[1] else None))


def joint_lattice(terms: Objects) -> tuple[Ints, Objects]:
    """Generators: k times the differences of neighbours in a row, and one choice in place of the last."""
    n, k, m = terms.shape
    steps = k * (np.eye(k - 1, k, dtype=np.int64) - np.eye(k - 1, k, 1, dtype=np.int64))
    generators = np.zeros((n, k - 1, n, k), dtype=np.int64)
    generators[np.arange(n), :, np.arange(n)] = steps
    generators = generators.reshape(-1, n * k)
    equations = (k * (terms[:, :-1] - terms[:, 1:])).reshape(-1, m)
    generators[-1] = np.tile(k * np.eye(k, dtype=np.int64)[0] - 1, n)
    equations[-1] = k * terms[:, 0].sum(axis=0) - terms.sum(axis=(0, 1))
    return generators, equations
