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
from unproject._rows.equations import Equations
from unproject._rows.frame import Frame, make_frame
from unproject.solvers.base import Assessment, Step, refusal_of_search

_MOST_SPARE = 80
_ROUNDING_LOSS = 0.7
"""Bits of each equation lost to the noise's own length and to the unequal sizes of its terms."""


@dataclass(frozen=True)
class Lattice:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        if (rank := (shape.d + 1) * (shape.k - 1)) > knapsack.MOST_RANK:
            return Assessment(refusal=f"its lattice would have rank {rank}, above {knapsack.MOST_RANK}")
        return _best_spare(shape)[1]

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        frame = problem.derived(make_frame)
        shape = frame.shape
        spare = _best_spare(shape)[0]
        yield from _Search(frame, spare, context).run()
        # Ties and gridded values carry less than the model assumes, which more rows can make up for.
        if (
            more := min(shape.n - shape.d, 3 * spare + 2, knapsack.MOST_RANK // (shape.k - 1) - shape.d)
        ) > spare:
            yield from _Search(frame, more, context).run()


def _bits_needed(n: int, k: int, block: int = 2) -> float:
    volume = (n * (k - 0.5) - 1) * math.log2(k)
    return knapsack.bits_needed(n * (k - 1), volume, math.sqrt(n * k * (k - 1)), block)


def _forecast(shape: Shape, spare: int) -> Assessment:
    n, k = shape.d + spare, shape.k
    rank, supply = n * (k - 1), spare * (shape.bits - _ROUNDING_LOSS)
    seconds = feeding = (
        1e-3
        + knapsack.feeding_seconds(rank, min(supply, _bits_needed(n, k)))
        + 3e-6 * n * (spare + shape.d / 4)
    )
    for block in (2, *knapsack.BLOCK_SIZES[: -3 if rank < 200 else -5]):
        seconds += 0 if block == 2 else 4 * knapsack.tour_seconds(rank, block)
        margin = (supply - _bits_needed(n, k, block)) / (0.04 * rank + 0.5)
        if margin > 3:
            break
    chance = 0.99 / (1 + math.exp(-min(max(margin, -50), 50)))
    if margin < -5:
        # Repeated or gridded points need far fewer bits, and plain LLL is cheap enough to find out.
        seconds, chance = feeding, 2e-3 * (shape.bits > 16)
    return Assessment(seconds, 100.0 * rank * n * k + 200.0 * n * shape.d, chance)


def _best_spare(shape: Shape) -> tuple[int, Assessment]:
    """How many spare measurements pay: each adds an equation, but also k - 1 to the rank."""
    most = min(shape.n - shape.d, _MOST_SPARE, knapsack.MOST_RANK // (shape.k - 1) - shape.d)
    least = _bits_needed(shape.d + 1, shape.k, 40) / max(shape.bits, 1e-9)
    best = max(most, 1), _forecast(shape, max(most, 1))
    for spare in range(min(max(int(least), 1), max(most, 1)), max(most, 1) + 1):
        forecast = _forecast(shape, spare)
        if forecast.chance > 0.01 and forecast.chance * best[1].seconds > best[1].chance * forecast.seconds:
            best = spare, forecast
        if spare * (shape.bits - _ROUNDING_LOSS) > 1.15 * _bits_needed(shape.d + spare, shape.k) + 10:
            break
    return best


class _Search:
    """One lattice search, and the smaller ones that follow when it finds only some of the points."""

    def __init__(self, frame: Frame, spare: int, context: Context) -> None:
        bits = 1.25 * _bits_needed(frame.fit.rank + spare, frame.k) / spare + 60
        self.frame, self.equations = frame, Equations(frame, spare, bits, context.deadline)
        self.fit = self.equations.fit
        self.tolerance = 30 * frame.noise * (1 + 3 / max(frame.noise_dof, 1) ** 2)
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
        waited = False
        for floor in self.floors:
            # If a finer level may follow, this one gets only the cheap blocks.
            for work in lattice.search(floor) if floor == self.floors[-1] else lattice.search(floor, 20):
                yield Step(work)
                if not len(vectors := lattice.solutions(floor, n * k)):
                    continue
                pool = self._decode(vectors.reshape(-1, n, k), values)
                key = np.sort(pool / self.frame.spread, axis=0).round(12).tobytes()
                if 0 < len(pool) < k - 1 and lattice.can_feed(floor) and not waited:
                    waited = True  # The other points are usually one round away: cheaper than a new lattice.
                elif len(pool) and key not in seen:
                    seen.add(key)
                    yield from self._complete(terms, values, known, pool)

    def _decode(self, vectors: Floats, values: Floats) -> Floats:
        """The projections of the points that short vectors reveal, alone or in sums.

        Going by projections rather than by choices makes ties and relations within a row harmless.
        """
        centre = values.mean(axis=1)
        centred = values - centre[:, None]
        shadows = np.einsum("vij,ij->vi", vectors, centred) / values.shape[1]
        shadows = shadows[np.abs(shadows).max(axis=1, initial=0) > self.tolerance][: 3 * values.shape[1]]
        if not len(shadows):
            return shadows
        # A point may be any multiple of a vector, when all the points lie on a line.
        widest = np.abs(shadows).argmax(axis=1)
        multiples = np.rint(centred[widest] / shadows[np.arange(len(shadows)), widest, None])
        trials = (multiples[:, :, None] * shadows[:, None])[multiples != 0]
        found = np.empty((0, len(values)))
        while len(trials) and len(found) <= 3 * values.shape[1]:
            misses = np.abs(trials[:, :, None] - centred)
            fits = misses.min(axis=2).max(axis=1) <= self.tolerance
            chosen = centred[np.arange(len(values)), misses[fits].argmin(axis=2)]
            chosen = chosen[
                np.abs(self.fit.misfit((chosen + centre).T)).max(axis=0, initial=0) <= self.tolerance
            ]
            before = len(found)
            for point in chosen:
                if not np.any(np.abs(found - point).max(axis=1) <= self.tolerance):
                    found = np.vstack([found, point])
            trials = (found[before:, None] + np.vstack([shadows, -shadows])).reshape(-1, len(values))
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
