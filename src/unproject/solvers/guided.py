"""The guided lattice: message passing says which labels are likely, and a lattice settles the rest.

Below its threshold, message passing stalls with a third of the labels nearly certain, and sampling from there
tells which. Take one point's likeliest value in each row; every other value is a switch, with a probability.
The likeliest switches generate a lattice, centred on their probabilities and weighted by their variances. The
unlikely ones stay out of it, which saves bits as the square of the rank, and the few of them that are on are
found by guessing. Once one point is known, the rest are a smaller problem of the same kind.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from unproject._model.context import Context
from unproject._model.evidence import Candidate
from unproject._model.observations import Recorded
from unproject._model.problem import Problem, Shape
from unproject._model.types import Floats, Ints, Objects
from unproject._numerics import knapsack
from unproject._numerics.guessing import GUESS_SECONDS, guesses
from unproject._numerics.reduction import nearest_plane
from unproject._rows import beliefs
from unproject._rows.equations import Equations, setup_seconds
from unproject._rows.frame import Frame, make_frame
from unproject._rows.sampling import sampled_field, sweep_seconds
from unproject.solvers.base import Assessment, Step, as_steps, reach, refusal_of_search

_MOST_POINTS = 6
"""Beyond this, message passing learns too little below its threshold."""
_LEAST_DIMENSION = 40
"""Below this, the whole lattice is as cheap as any part of it."""
_BELIEF_SECONDS = 0.015
"""What message passing and the first chains take, however small the lattice."""
_MOST_RANK = 420
"""A larger lattice takes longer than the few more rows that message passing would need."""
_FIRST_SECONDS, _GROWTH, _STAGES = 0.02, 1.7, 20
"""The time allowed for the first stage's lattice, its factor from stage to stage, and their number."""
_CLEARANCE = 1.3
"""Bits a vector beyond `knapsack.slope`. The last Gram-Schmidt lengths then come to about 4, at which Babai's
method is right two times in three."""
_SURPLUS = 0.7
"""Further bits a vector that are fed if the data has them, which spares BKZ."""
_AMPLE_CLEARANCE = 2.6
"""The log2 of the last Gram-Schmidt lengths past which further reduction gains nothing."""
_TEMPER = 0.6
"""The weights take the log odds times this, since beliefs err more often towards overconfidence."""
_SAMPLING, _GUESSING = 0.15, 0.4
"""Time for sampling, and for one round of guesses, as shares of the time for the lattice."""
_USUAL_BLOCK = 34
_WIDTH = 0.055
"""The share of the switches that raises the log odds of success by one when the lattice takes them."""
_HOPELESS = 2.5
"""A stage is skipped if there are this many times more nats to guess than its guesses cover."""
_CHAIN = 4000
"""Sweeps in one chain. Further time goes to chains from other starts."""


@dataclass(frozen=True)
class GuidedLattice:
    restarts: bool = False

    def assess(self, shape: Shape) -> Assessment:
        if refusal := refusal_of_search(shape):
            return Assessment(refusal=refusal)
        if shape.k > _MOST_POINTS:
            return Assessment(refusal=f"it handles at most {_MOST_POINTS} points")
        if shape.n > beliefs.AMPLE * beliefs.threshold(shape.d, shape.k):
            return Assessment(refusal="with so many measurements, message passing needs no lattice")
        forecast = _forecast(shape)
        return forecast if shape.d >= _LEAST_DIMENSION else replace(forecast, chance=0.0)

    def propose(self, problem: Problem, context: Context) -> Iterator[Step]:
        if (points := (yield from as_steps(beliefs.converge(problem, context)))) is not None:
            yield Step(0, Candidate(points))
        frame = problem.derived(make_frame)
        rest, taken = problem.select(frame.distinct), []
        while rest.derived(make_frame).k > 1:
            part = rest.derived(make_frame)
            if (choice := (yield from _one_point(rest, context))) is None:
                return
            chosen = np.arange(part.k) == choice[:, None]
            taken.append(part.numbers.floats[chosen])
            left = part.numbers.map(itemgetter(~chosen)).map(methodcaller("reshape", part.n, -1, 1))
            rest = Problem(design=rest.design, recorded=Recorded(numbers=left), k=part.k - 1)
        values = np.column_stack([*taken, rest.values[:, 0, 0]]) * part.scaling.weights[:, None]
        yield Step(0, Candidate(part.fit.solve(values).T * part.scaling.units))


def _volume_needed(rank: Any, block: int) -> Any:
    """The log2 of the determinant at which Babai's method works, for one rank or an array of them."""
    return rank * (_CLEARANCE + knapsack.slope(block) * rank)


def _forecast(shape: Shape) -> Assessment:
    """Fitted to runs with d from 100 to 400 and k of 2 and 3, in float64."""
    d, k, n = shape.d, shape.k, shape.n
    supply, slope = (n - d) * max(min(shape.bits, 1e4) - 2, 0), knapsack.slope(_USUAL_BLOCK)
    switches = n * (k - 1)
    largest = min(math.sqrt(supply / slope), _MOST_RANK, switches)
    # The share of the switches that can be left to guesses half the time grows towards the threshold.
    progress = min((n - d) / (beliefs.threshold(d, k) - d), 1.2)
    guessable = (0.21 + 0.21 * progress) * (2 / k) ** 1.5
    odds = (largest / switches - 1 + guessable) / _WIDTH
    rank = round(min(largest, switches * (1 - guessable + _WIDTH)))
    block = next((size for size in (2, 10, 20) if knapsack.slope(size) * rank**2 <= supply), _USUAL_BLOCK)
    bits = min(shape.bits, _volume_needed(rank, 2) / (n - d))
    seconds = setup_seconds(d, n, bits) + _BELIEF_SECONDS + 3 * _lattice_seconds(max(rank, 1), block)
    memory = 100.0 * switches * (n - d + rank) + n * d * (200 + 0.7 * min(shape.bits, 1e4))
    if odds < -3:
        return Assessment(seconds, memory)
    alone = reach(shape, beliefs.threshold(d, k), beliefs.threshold_width(d))
    return Assessment(seconds, memory, 0.97 * (1 - (1 - alone) / (1 + math.exp(odds))))


def _one_point(problem: Problem, context: Context) -> Generator[Step, None, Ints | None]:
    """Which of each row's sorted values one point takes, from ever larger lattices and fresh beliefs."""
    frame = problem.derived(make_frame)
    spare = frame.n - frame.fit.rank
    equations = Equations(frame, spare, _volume_needed(_MOST_RANK, 2) / spare + 20, context.deadline)
    floor = round(equations.noise_levels()[0])
    bits = equations.log_unit + math.log2(frame.spread) - floor
    yield Step(setup_seconds(frame.d, frame.n, equations.bits))
    for stage in range(_STAGES):
        seconds = _FIRST_SECONDS * _GROWTH**stage
        field = yield from _believed_field(problem, _SAMPLING * seconds, context)
        chances = (beliefs.label_probabilities(t * field, frame.values / frame.spread) for t in (1, _TEMPER))
        options = [_Switches(frame, *each) for each in zip(*chances, strict=True)]
        rank, block = _affordable(partial(options[0].largest_rank, spare, bits), seconds)
        switches, most = (
            min(options, key=lambda each: each.entropy(rank)),
            _GUESSING * seconds / GUESS_SECONDS,
        )
        if block == 2 and switches.entropy(rank) > _HOPELESS * math.log(most):
            continue  # A later stage can afford a larger rank.
        rank = min(rank, switches.largest_rank(spare, bits, block))
        if (choice := (yield from switches.search(equations.terms, floor, rank, block, most))) is not None:
            return choice
    return None


def _lattice_seconds(rank: int, block: int) -> float:
    return knapsack.feeding_seconds(rank, _volume_needed(rank, block)) + knapsack.bkz_seconds(rank, block)


def _affordable(largest_rank: Callable[[int], int], seconds: float) -> tuple[int, int]:
    """The largest rank that can be reduced far enough in this time, and the block size that it needs."""
    for block in knapsack.BLOCK_SIZES[::-1]:
        if _lattice_seconds(rank := largest_rank(block), block) <= seconds:
            return rank, block
    ranks = range(1, largest_rank(2) + 1)
    return max(bisect(ranks, seconds, key=lambda rank: _lattice_seconds(rank, 2)), 1), 2


def _believed_field(problem: Problem, seconds: float, context: Context) -> Generator[Step, None, Floats]:
    """Beliefs from about this much sampling, in chains that message passing starts."""
    frame = problem.derived(make_frame)
    sweeps, starts = int(seconds / sweep_seconds(frame.n)), []
    # With three or more points, long runs of message passing drift into false certainty.
    steps = 100 if frame.k == 2 else 30
    for _ in range(1 + sweeps // _CHAIN):
        for state in islice(beliefs.propagate(problem, context), steps):
            yield Step(beliefs.step_seconds(frame.d, frame.k, frame.n))
            if state.settled:
                break
        starts.append(state.field)
    return (yield from as_steps(sampled_field(problem, starts, sweeps // len(starts), context.rng)))


class _Switches:
    """For one point, the ways to depart from its likeliest value in each row, the likeliest first."""

    def __init__(self, frame: Frame, chances: Floats, tempered: Floats) -> None:
        chances = chances + 1e-30
        self.likeliest = chances.argmax(axis=1)
        rows, values = np.nonzero(np.arange(frame.k) != self.likeliest[:, None])
        costs = np.log(chances[rows, self.likeliest[rows]] / chances[rows, values])
        order = np.argsort(costs, kind="stable")
        self.rows, self.values, self.costs = rows[order], values[order], costs[order]
        self.usual = self.likeliest[self.rows]
        # The floor bounds the length that one surprise can add.
        self.chances = np.maximum(tempered[self.rows, self.values], 0.04)
        self.usual_chances = tempered[self.rows, self.usual]
        self.gaps = (
            frame.values[self.rows, self.values] - frame.values[self.rows, self.usual]
        ) / frame.spread

    def entropy(self, rank: int) -> float:
        """Nats to be guessed about the switches after the first `rank`."""
        costs = self.costs[rank:]
        return float((np.log1p(np.exp(-costs)) + costs / (1 + np.exp(costs))).sum())

    def largest_rank(self, equations: int, bits: float, block: int) -> int:
        """How many switches a lattice can tell apart, with equations in which a value has this many bits."""
        variances = 1 / (1 / self.chances + 1 / self.usual_chances)
        terms = np.cumsum(variances * self.gaps**2) / len(self.likeliest) + 1e-300
        volumes = equations * (bits + np.log2(terms) / 2) - np.cumsum(np.log2(variances)) / 2
        ranks = np.arange(1.0, len(volumes) + 1)
        return int(min(ranks[volumes >= _volume_needed(ranks, block)].max(initial=1), _MOST_RANK))

    def search(
        self, terms: Objects, floor: int, rank: int, largest_block: int, most: float
    ) -> Generator[Step, None, Ints | None]:
        """The point's choices, from a lattice on the first `rank` switches and guesses at the others."""
        # Heavy generators go first: reduction would leave them alone at the end, as good as fixed.
        free = np.arange(rank)[::-1]
        changes = terms[self.rows, self.values] - terms[self.rows, self.usual]
        start = terms[np.arange(len(terms)), self.likeliest].sum(axis=0)
        # The inverse covariance of choices of one value in each row.
        same_row = self.rows[free, None] == self.rows[free]
        precision = np.diag(1 / self.chances[free]) + same_row / self.usual_chances[free]
        equations = np.vstack([changes[free], start, changes[rank:]])
        lattice = knapsack.Knapsack(np.linalg.cholesky(precision), equations, math.sqrt(rank + len(start)))
        yield from map(Step, lattice.feed(floor, _volume_needed(rank, 2) + _SURPLUS * rank))
        for block in (size for size in knapsack.BLOCK_SIZES if size <= largest_block):
            if lattice.profile[-10:].mean() < _AMPLE_CLEARANCE:
                yield from map(Step, lattice.improve(block))
        triangle, targets, coefficients = lattice.nearest(self.chances[free])
        for tried, passed in guesses(triangle, targets, self.costs[rank:], most):
            yield Step(tried * GUESS_SECONDS + len(passed) * (3e-5 + 2e-9 * rank**2))
            for members in passed:
                times = nearest_plane(triangle, targets[members].sum(axis=0, keepdims=True))[0]
                found = coefficients[rank + members].sum(axis=0) - times @ coefficients[:rank]
                on = np.append(free[found != 0], rank - 1 + members[1:])
                if np.isin(found, (0, 1)).all() and len(np.unique(self.rows[on])) == len(on):
                    choice: Ints = self.likeliest.copy()
                    choice[self.rows[on]] = self.values[on]
                    return choice
        return None
