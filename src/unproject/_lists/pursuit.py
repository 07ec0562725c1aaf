"""The rounds of a search: grow tracks from the free values, choose among all, refit, and learn the rates.

The functions here are generators that yield the modelled seconds of each slice of work, so that their caller
can keep a deadline, and return their result.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from enum import Enum
from typing import TypeAlias, TypeVar

import numpy as np
from scipy.spatial import KDTree

from unproject._lists import exchange
from unproject._lists.assign import anneal, assign
from unproject._lists.choose import SOLVED_DOUBT, Choice, tolerance
from unproject._lists.grow import FINEST, Effort, grow
from unproject._lists.model import (
    UNSEEN,
    Model,
    estimate_noise,
    first_model,
    next_model,
    owned,
    spare,
)
from unproject._lists.pack import Pack
from unproject._lists.tracks import Tracks, fit_tracks, no_tracks, stack, unite
from unproject._model.context import Deadline
from unproject._model.evidence import Candidate
from unproject._model.limits import MAX_SEARCH_DIMENSION
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints

T = TypeVar("T")
Work: TypeAlias = Generator[float, None, T]

SIGNIFICANT = 9.0
"""The significance that a fit needs when it chose the noise too: about one chance in ten thousand."""
_MOST_ROUNDS = 32
_BEAM_BUDGET = 3_000_000
"""Seeds times the width of the beam."""
_WIDEST = 16_384
_LONG_LIST = 1_000
_HOPEFULS, _LEAST_HOPE = 8.0, -30.0
_SQUEEZES = (0.6, 1.4, 0.6)
_MISS_NATS = 5.0
"""About what a miss costs against a typical hit."""
_LADDER = (0.0, 1e-11, 1e-8, FINEST, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 8e-3, 0.02, 0.05, 0.12)
"""Noise levels to try, over the spread. A search finds most points from a level within a factor of two."""


@dataclass(frozen=True, eq=False)
class Findings:
    """The points of a pack's events, and all that the verdict needs to know about them."""

    model: Model
    points: Tracks
    scores: Floats
    tally: Floats
    """For each point, what `exchange.explore` adds up."""
    unfinished: Bools
    """For each event, whether it has more exchanges than could be looked at."""
    rivals: dict[int, Floats]
    """For events that have one, the best set of points that differs from the chosen."""
    listed: Bools
    """Whether every plausible track was in the pool."""
    combed: Bools
    """Whether the free values were searched to the end."""
    overlooked: Floats
    """The expected number of further points among the free values."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Found(Candidate):
    """A search's points with its findings, which the verdict need not work out again."""

    findings: Findings


def pack_of(problem: Problem) -> Pack:
    return Pack(problem.design, problem.values[None])


def finish(work: Work[T], deadline: Deadline) -> T:
    while True:
        deadline.check()
        try:
            next(work)
        except StopIteration as end:
            result: T = end.value
            return result


def search(pack: Pack, k: int | None) -> Work[Findings]:
    """Find the points of every event. `k` is their number if it is stated."""
    noise = _stated_noise(pack) if pack.geometry.noise is not None else (yield from _find_noise(pack, k))
    return (yield from _Pursuit(first_model(pack, noise, k), k).run())


def resume(pack: Pack, k: int | None, rough: Floats) -> Work[Findings]:
    """Find the points of a pack of one event, starting from rough ones in the caller's coordinates."""
    event = np.zeros(len(rough), np.intp)
    model, points, free = yield from _settle(pack, k, event, pack.from_caller(rough, event), 1.0)
    for squeeze in _SQUEEZES if pack.geometry.noise is None and len(points) and free.any() else ():
        # A wide gate lets strays in, and they keep it wide. Another width can break out of that.
        tighter = yield from _settle(pack, k, points.event, points.points, squeeze)
        if tighter[0].significance(tighter[1]) > model.significance(points):
            model, points, free = tighter
    pursuit = _Pursuit(model, k)
    pursuit.pool, pursuit.held = points, np.arange(len(points))
    if pack.geometry.few_views:
        return (yield from pursuit.run())
    # With many views, points that are no better than chance are no start for a search.
    pursuit.free, pursuit.searching = free, model.significance(points) > 0
    return (yield from pursuit.run(first=1))


def _stated_noise(pack: Pack) -> Floats:
    return np.maximum(pack.geometry.noise or 0.0, pack.rounding)


def _settle(
    pack: Pack, k: int | None, event: Ints, positions: Floats, squeeze: float
) -> Work[tuple[Model, Tracks, Bools]]:
    """Refit rough points. The gate starts as wide as their misfit and shrinks with it.

    For the first steps, the noise is taken as `squeeze` times what the misfit shows.
    """
    n, r = pack.geometry.n, pack.geometry.r
    cells, targets = np.tile(np.arange(n), len(event)), pack.project(positions).reshape(-1, r)
    distances = pack.closest(cells, targets, np.full(len(cells), pack.spread[0]))[1]
    stated = _stated_noise(pack)
    noise = np.maximum(2 * np.median(distances) if len(cells) else 0.0, stated)
    model = first_model(pack, noise, k)
    lenient = np.log(np.maximum(0.1 * pack.counts, 0.1)).ravel()[pack.cell] + pack.log_density
    model = replace(model, miss=np.maximum(model.miss, 0.1), background=lenient)
    points = no_tracks(pack)
    for step in range(40):
        before, points = points, _refit(model, event, positions)
        event, positions = points.event, points.points
        noise = np.maximum(estimate_noise(pack, points, model.noise), stated)
        settled = np.array_equal(before.picks, points.picks) or abs(noise[0] / model.noise[0] - 1) < 1e-3
        squeezing = squeeze != 1 and step < 8
        model = replace(model, noise=np.maximum(noise * squeeze, stated) if squeezing else noise)
        yield 1e-4 + 1e-8 * points.picks.size * pack.geometry.d
        if settled and not squeezing:
            break
    if pack.geometry.noise is not None:
        model = replace(model, noise=stated)
    for _ in range(2):
        model = next_model(model, points, k)[0]
        points = _refit(model, points.event, points.points)
    model, free = next_model(model, points, k)
    return model, points, free


def _refit(model: Model, event: Ints, positions: Floats) -> Tracks:
    return fit_tracks(model.pack, event, assign(model.pack, event, positions, model.noise, model.worth()))


def _find_noise(pack: Pack, k: int | None) -> Work[Floats]:
    """Climb a ladder of noise levels, and keep the estimate from the most significant fit."""
    best, noise = np.full(pack.size, -np.inf), FINEST * pack.spread
    climbing, share = pack.totals > 0, np.zeros(pack.size)
    # Only where chance fits abound even at the finest level is it worth starting below that.
    dense = pack.geometry.fixing * np.log(np.maximum(pack.counts.max(axis=1), 1)) > np.log(0.01 / FINEST)
    for rung in _LADDER:
        level = np.maximum(rung * pack.spread, pack.rounding)
        # Beyond this the values run together, and nothing could be told from chance.
        climbing &= pack.counts.max(axis=1) * rung**pack.geometry.r < 1
        climbing &= (best < SIGNIFICANT) | (level < noise * np.where(share > 0.3, 7, 200))
        if not (trying := climbing & (dense | (rung >= FINEST))).any():
            continue
        pursuit = _Pursuit(first_model(pack, level, k), k)
        pursuit.searching = trying
        yield from pursuit.extend(0)
        points = pursuit.pool[Choice(pack, pursuit.pool, pursuit.scores(), pursuit.held).chosen]
        points = _refit(pursuit.model, points.event, points.points)
        estimate = estimate_noise(pack, points, level)
        gain = replace(pursuit.model, noise=estimate).significance(points)
        explained = pack.by_event(owned(pack, points)) / np.maximum(pack.totals, 1)
        better = trying & (gain > best) & (explained > 0)
        best[better], share[better] = gain[better], explained[better]
        noise[better] = estimate_noise(pack, points, level, wary=True)[better]
        climbing = climbing & ~(better & (gain > SIGNIFICANT) & (explained > 0.8) & (estimate <= level))
    return noise


class _Round(Enum):
    """With many views, rounds take turns."""

    LENIENT = 1
    """Looks for points with far more misses than usual, such as those that merge."""
    PLAIN = 2
    REVISIT = 3
    """Also tries the values of points that fit poorly, which may be blends of their neighbours."""
    BORROWING = 0
    """In a crowd, looks for points that have lost values to their neighbours. Elsewhere it is lenient."""


def _yield_to(pack: Pack, tracks: Tracks, held: Tracks) -> Tracks:
    """The tracks without the odd values of points that they are not meant to replace."""
    owner = np.full(len(pack.values) + 1, -1)
    owner[held.picks] = np.arange(len(held))[:, None]
    rows, views = np.nonzero((tracks.picks >= 0) & (owner[tracks.picks] >= 0))
    pairs = rows * len(held) + owner[tracks.picks[rows, views]]
    _, pair, shared = np.unique(pairs, return_inverse=True, return_counts=True)
    odd, picks = shared[pair] <= pack.geometry.n // 6, tracks.picks.copy()
    picks[rows[odd], views[odd]] = -1
    return fit_tracks(pack, tracks.event, picks)


class _Pursuit:
    """The state of a search. An event leaves the pool when it closes."""

    def __init__(self, model: Model, k: int | None) -> None:
        self.model, self.k, self.pack = model, k, model.pack
        size = self.pack.size
        self.pool = no_tracks(self.pack)
        self.held: Ints = np.empty(0, np.intp)
        """The rows of the pool that hold the points so far."""
        self.free = np.ones(len(self.pack.values), bool)
        self.open, self.searching = np.ones(size, bool), np.ones(size, bool)
        self.listed, self.combed = np.zeros(size, bool), np.zeros(size, bool)
        self.width = np.full(size, _WIDEST if self.pack.geometry.few_views else 64)
        self.idle, self.explained = np.zeros(size, np.intp), np.zeros(size)
        self.closed: list[tuple[Tracks, Floats, Floats]] = []
        self.unfinished, self.overlooked = np.zeros(size, bool), np.zeros(size)
        self.rivals: dict[int, Floats] = {}

    def run(self, first: int = 0) -> Work[Findings]:
        pack = self.pack
        for number in range(first, _MOST_ROUNDS + 1):
            if number == _MOST_ROUNDS:
                self.searching[:] = False
            yield from self.extend(number)
            scores = self.scores()
            choice = Choice(pack, self.pool, scores, self.held)
            yield from choice.improve(self.model.noise)
            points, closing = self.pool[choice.chosen], self.open & ~self.searching
            if number == 0 and pack.geometry.noise is not None:
                # A perfect event bears out the first model, and needs no second look.
                perfect = pack.by_event(owned(pack, points)) == pack.totals
                perfect &= points.by_event(None, pack.size) * pack.geometry.n == pack.totals
                closing |= perfect
                self.combed |= perfect
            self._close(closing, choice, scores)
            if not self.open.any():
                break
            hopefuls = self._with_hopefuls(choice.chosen, scores)
            self._learn(points[self.open[points.event]], hopefuls, number)
        points, order = stack(*(part[0] for part in self.closed))
        scores, tally = (np.concatenate([part[i] for part in self.closed])[order] for i in (1, 2))
        return Findings(
            self.model,
            points,
            scores,
            tally,
            self.unfinished,
            self.rivals,
            self.listed,
            self.combed,
            self.overlooked,
        )

    def scores(self) -> Floats:
        """The pool's scores, with tracks outside the bounds ruled out."""
        scores = self.model.scores(self.pool)
        if (bounds := self.pack.geometry.bounds) is not None:
            where = self.pack.to_caller(self.pool.points, self.pool.event)
            slack = 5 * self.model.noise[self.pool.event, None] * np.sqrt(self.pool.variances)
            scores[((where < bounds[0] - slack) | (where > bounds[1] + slack)).any(axis=1)] = -1e3
        return scores

    def extend(self, number: int) -> Work[None]:
        """Add the tracks that the free values make along route `number`."""
        pack, geometry = self.pack, self.pack.geometry
        if geometry.d > MAX_SEARCH_DIMENSION or not self.searching.any():
            return
        kind, free, held = self._kind(number), self.free, self.pool[self.held]
        if kind is _Round.REVISIT:
            free = free | owned(pack, held[self._fit_poorly(held)])
        free = free & self.searching[pack.event]
        effort = self._effort(number, pack.by_cell(free))
        tracks, overflow = yield from grow(pack, free, effort, number)
        if number == 0:
            self.listed = ~overflow & ~effort.hurried & geometry.few_views
        if kind is _Round.PLAIN:
            self.combed = np.where(self.searching, ~overflow, self.combed)
        else:
            tracks = _yield_to(pack, tracks, held)
        self.pool, rows = unite(self.pool, tracks)
        self.held = rows[self.held]

    def _kind(self, number: int) -> _Round:
        return _Round.PLAIN if self.pack.geometry.few_views or not number else _Round(number % len(_Round))

    def _is_hurried(self, counts: Floats) -> Bools:
        """Vector values are sorted for a route without early misses. After one, every value must be tried."""
        return np.asarray(
            (counts.max(axis=1) > _LONG_LIST) & (self.pack.geometry.r > 1) & (counts.min(axis=1) > 0)
        )

    def _effort(self, number: int, counts: Floats) -> Effort:
        pack, geometry, model = self.pack, self.pack.geometry, self.model
        checked = min(geometry.d // geometry.r + 1, geometry.n)
        hits, sown = np.full(pack.size, checked), np.full(pack.size, 3)
        kind = self._kind(number)
        borrowing = self._is_crowded() & (kind is _Round.BORROWING)
        lenient = ~borrowing & (kind in (_Round.LENIENT, _Round.BORROWING))
        miss = np.maximum(model.miss, np.where(lenient, 0.35, 0.06)[:, None])
        if not geometry.few_views:
            hits[:] = max(checked, geometry.n // 4)
            sown[:] = np.where(lenient & (self.idle > 0), 6, 3 if number else 1)
        elif number == 0:
            even = (pack.counts == model.count[:, None]).all(axis=1)
            miss[even], sown[even] = 0.0, 1
        else:
            # Among a few values, even points with none to spare are worth counting.
            sparse = counts.max(axis=1) <= 64
            hits[sparse], miss[sparse] = geometry.fixing, np.maximum(miss[sparse], 0.35)
        hurried = self._is_hurried(counts) & (miss > 0).any(axis=1)
        sown[hurried] = 1
        affordable = _BEAM_BUDGET // np.maximum(counts.max(axis=1) * sown, 1).astype(np.intp)
        width = np.minimum(self.width, np.maximum(affordable, 256))
        if kind is not _Round.PLAIN:
            width = np.minimum(width, np.where(lenient, 256, 1024))
        self.width = np.where(self.searching & (affordable < self.width) & (number > 0), _WIDEST, self.width)
        return Effort(model.noise, miss, hits, sown, hurried, width, 8.0 if number % 2 else 1.5, borrowing)

    def _learn(self, points: Tracks, hopefuls: Tracks, number: int) -> None:
        """Refit the points, update the model, and decide which events search on."""
        pack, geometry = self.pack, self.pack.geometry
        points = _refit(self.model, points.event, points.points)
        model, self.free = next_model(self.model, points, self.k)
        self.model = _blend(self.open, model, self.model)
        others = unite(unite(self._untied(points), hopefuls)[0], self.pool[self.open[self.pool.event]])[0]
        self.pool, self.held = unite(points, others)

        # A round is idle unless it explains further values. One may come and go at the edge of a gate.
        explained = pack.by_event(~self.free)
        gained = (explained >= self.explained + 2) | (number == 0)
        slow = explained < self.explained + pack.totals / 20
        self.idle, self.explained = np.where(gained, 0, self.idle + 1), np.maximum(explained, self.explained)
        counts = pack.by_cell(self.free)
        views = np.count_nonzero(counts, axis=1)
        exhausted = views < (
            geometry.fixing if geometry.few_views else max(geometry.fixing + 1, geometry.n // 4)
        )
        self.combed |= exhausted & self.open
        if self._kind(number) is _Round.PLAIN and geometry.d <= MAX_SEARCH_DIMENSION:
            widen = ~self.combed & (self.width < _WIDEST) & slow
            self.width[widen] = np.minimum(8 * self.width[widen], _WIDEST)
            self.idle[widen] = 0
        patience = np.where(geometry.few_views & ~self._is_hurried(counts), 1, len(_Round))
        self.searching &= self.open & ~exhausted & (self.idle < patience)

    def _with_hopefuls(self, chosen: Bools, scores: Floats) -> Tracks:
        """Another reading of crowded events, in which a few weak tracks may win values from the points."""
        hopeful = self._fill(chosen, scores, _HOPEFULS * (self.open & self._is_crowded()), _LEAST_HOPE)
        events = self.pool.by_event(hopeful & ~chosen, self.pack.size) > 0
        points = self.pool[hopeful & events[self.pool.event]]
        for _ in range(3 if len(points) else 0):
            points = _refit(self.model, points.event, points.points)
        return points

    def _is_crowded(self) -> Bools:
        """The events with many views whose values lie close enough to be taken by the wrong point."""
        model, geometry = self.model, self.pack.geometry
        close = (model.resolution < 4 * model.noise) & (model.noise > FINEST * self.pack.spread)
        return close & (not geometry.few_views and geometry.d <= MAX_SEARCH_DIMENSION)

    def _untied(self, points: Tracks) -> Tracks:
        """Another reading, in which points that have crossed, or been led off by merged values, come free."""
        model, pack, geometry = self.model, self.pack, self.pack.geometry
        doubtful = self._is_crowded()
        if not geometry.few_views and geometry.d <= MAX_SEARCH_DIMENSION:
            doubtful |= (pack.by_event(self.free) > 0) & (model.noise > FINEST * pack.spread)
        points = points[doubtful[points.event]]
        if not len(points):
            return points
        return _refit(
            model, points.event, anneal(self.pack, points.event, points.points, model.noise, model.worth())
        )

    def _fit_poorly(self, points: Tracks) -> Bools:
        """The points, about a sixth, whose misses and misfit are a deviation above the usual."""
        model, event = self.model, points.event
        rate = model.miss.mean(axis=1)[event]
        misses = self.pack.geometry.n - points.hits - self.pack.geometry.n * rate
        excess = (
            points.squares / model.noise[event] ** 2 - spare(self.pack, points)
        ) / 2 + _MISS_NATS * misses
        variance = spare(self.pack, points) / 2 + _MISS_NATS**2 * self.pack.geometry.n * rate * (1 - rate)
        return np.asarray(excess > np.sqrt(variance))

    def _close(self, closing: Bools, choice: Choice, scores: Floats) -> None:
        if not closing.any():
            return
        pack, pool = self.pack, self.pool
        chosen = choice.chosen
        if self.k is not None:
            chosen = self._fill(chosen, scores, self.k - pool.by_event(chosen, pack.size), -exchange.LIMIT)
        rows = np.flatnonzero(chosen & closing[pool.event])
        points = pool[rows]
        self.closed.append((points, scores[rows], choice.tally[rows]))
        for event in np.flatnonzero(closing & choice.unfinished).tolist():
            self.unfinished[event] = self._has_other_places(event, chosen, scores)
        self.open &= ~closing
        self.overlooked += self._overlooked(closing, points)
        offsets = points.offsets(pack.size)
        for event in np.flatnonzero(closing & (choice.cheapest < -np.log(SOLVED_DOUBT))).tolist():
            moves = choice.rival[event, 1 : 1 + choice.rival[event, 0]]
            staying = set(rows[offsets[event] : offsets[event + 1]].tolist()) - set((~moves).tolist())
            if moves.max() >= 0:
                self.rivals[event] = pool.points[[*sorted(staying), *moves[moves >= 0]]]

    def _has_other_places(self, event: int, chosen: Bools, scores: Floats) -> bool:
        """Whether an event's exchanges could move a point. Tied values give countless that cannot."""
        rows = slice(*np.searchsorted(self.pool.event, [event, event + 1]))
        places, chosen, scores = self.pool.points[rows] / self.model.noise[event], chosen[rows], scores[rows]
        tree, radius = KDTree(places[chosen]), tolerance(self.pack.geometry.d)
        others = places[scores > scores[chosen].min(initial=np.inf) - exchange.LIMIT]
        return bool((tree.query_ball_point(others, radius, return_length=True) != 1).any())

    def _overlooked(self, events: Bools, points: Tracks) -> Floats:
        """The expected number of points among the tracks that take only values which these points leave."""
        pack, pool, taken = self.pack, self.pool, owned(self.pack, points)
        left = pack.by_event(~taken)
        tracks = pool[(events & (left > 0))[pool.event]]
        tracks = tracks[~np.append(taken, False)[tracks.picks].any(axis=1)]
        # If a track were real, its values would not have counted towards the rate of strays.
        rarer = np.log((left[tracks.event] + 1) / (left[tracks.event] - tracks.hits + UNSEEN))
        odds = np.exp(np.minimum(self.model.scores(tracks) + tracks.hits * rarer, 0))
        return tracks.by_event(odds, pack.size)

    def _fill(self, chosen: Bools, scores: Floats, lacking: Floats, least: float) -> Bools:
        """Add to each event as many as it is `lacking` of the best tracks left that score above `least`."""
        pack, pool = self.pack, self.pool
        rest = np.flatnonzero(~chosen & (lacking[pool.event] > 0) & (scores > least))
        if not len(rest):
            return chosen
        rest = rest[np.lexsort((-scores[rest], pool.event[rest]))]
        owner = exchange.admit(np.concatenate([np.flatnonzero(chosen), rest]), pool.picks, len(pack.values))
        rest = rest[np.isin(rest, owner)]
        rank = np.arange(len(rest)) - np.searchsorted(pool.event[rest], pool.event[rest])
        filled = chosen.copy()
        filled[rest[rank < lacking[pool.event[rest]]]] = True
        return filled


def _blend(changing: Bools, new: Model, old: Model) -> Model:
    """The new model for some events, and the old one for the rest."""
    return Model(
        old.pack,
        np.where(changing, new.noise, old.noise),
        np.where(changing, new.count, old.count),
        np.where(changing[:, None], new.miss, old.miss),
        np.where(changing, new.resolution, old.resolution),
        np.where(changing[old.pack.event], new.background, old.background),
    )
