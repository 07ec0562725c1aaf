"""With many views: what each round of a search pursues, and when an event has been searched to the end."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from unproject._lists.assign import anneal, assign
from unproject._lists.beam import Effort
from unproject._lists.choose import Choice
from unproject._lists.grow import FINEST, MOST_SEED_VIEWS, NARROW, WIDEST, grow
from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.records import records
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import (
    Tracks,
    fit_tracks,
    owners,
    ranks_in_event,
    spare,
    taken,
)
from unproject._model.limits import MAX_SEARCH_DIMENSION
from unproject._model.types import Bools, Floats, Ints

_LEAST_SCORE = -30.0
_WEAK_TRIED = 8
"""Weak tracks that each round lets compete for values with the points of a crowded event."""
_USUAL_MISS, _LENIENT_MISS = 0.06, 0.35
_RECAPTURES = 5
"""A beam proves itself by finding this many known points again, and as many more for each that it loses."""
_RIVALS_VARIED = 16
_ALIKE, _ODD = 0.8, 1 / 6
"""Shares of their values that variants of one point have in common, and that two points may clash over."""
_TIED = 4.0
"""Noise levels."""
_MISS_NATS = 5.0
"""About what a miss costs against a typical hit."""


class Pursuit:
    """With many views, a narrow beam follows each seed, and the points found take their values afresh.

    Rounds take turns. Odd ones look for points with far more misses than usual, such as those that merge or
    leave the image. Even ones widen the beam and, in a crowd, try values that other points hold.
    """

    def __init__(self, pack: Pack) -> None:
        self.pack, self.searching = pack, (pack.totals > 0) & (pack.geometry.d <= MAX_SEARCH_DIMENSION)
        self.thorough, self.unlisted = np.zeros(pack.size, bool), np.zeros(pack.size, bool)
        self._width, self._idle = np.full(pack.size, 64), np.zeros(pack.size, np.intp)
        self._widening, self._proven = np.zeros((2, pack.size), bool)
        self._explained, self.last = np.zeros(pack.size), np.zeros(pack.size, bool)

    def extend(self, model: Model, free: Bools, held: Tracks, turn: int) -> Generator[float, None, Tracks]:
        pack, geometry, crowded = self.pack, self.pack.geometry, self._is_crowded(model)
        lenient = turn % 2 == 1
        # Points that fit poorly may be blends of their neighbours, so they have to be found again.
        freed = held[_fit_poorly(model, held) & self._may_cross(model)[held.event] & (turn % 4 == 2)]
        free = free | taken(pack, freed)
        free = free & (self.searching & ~(lenient & (self._idle > 1)))[pack.event]
        views = min(geometry.n, MOST_SEED_VIEWS) if geometry.fixing <= 2 else 6
        efforts = records(
            Effort,
            pack.size,
            miss=np.maximum(np.median(model.miss, axis=1), _LENIENT_MISS if lenient else _USUAL_MISS),
            least_hits=max(geometry.fixing + 1, 0 if lenient and geometry.r > 1 else geometry.n // 4),
            seed_views=np.where(lenient & (pack.by_event(free) <= 5000), views, 3),
            width=np.minimum(self._width, NARROW) if lenient else self._width,
            borrowing=crowded & (turn > 0 and not lenient),
        )
        tracks, overflow = yield from grow(model, free, efforts, turn)
        tracks = _without_odd_values_of(pack, tracks, held) if turn and not lenient else tracks
        scores = model.scores(tracks)
        if len(freed):
            # A beam that finds these worst of points again, amid more values than are free, is wide enough.
            retaken = np.append(taken(pack, tracks[scores > 0]), np.zeros(-HIDDEN, bool))
            again = 2 * retaken[freed.picks].sum(axis=1) > freed.hits
            self._proven |= freed.by_event(np.where(again, 1, -_RECAPTURES), pack.size) >= _RECAPTURES
        if not lenient:
            self.thorough = np.where(self.searching, ~overflow | self._proven, self.thorough)
            self._width[self.searching & (efforts["width"] < self._width)] = WIDEST
        return tracks[scores > _LEAST_SCORE]

    def refit(self, model: Model, choice: Choice, usable: Bools) -> tuple[Tracks, list[Tracks]]:
        """The chosen points with their likeliest values, and other readings for the pool."""
        pack, pool = self.pack, choice.pool
        points = pool[choice.chosen]
        points = assign(model, points.event, points.points, usable)
        others = []
        left = pack.by_event(usable & ~taken(pack, points)) > 0
        tangled = (self._is_crowded(model) | (left & self._may_cross(model))) & (self._idle < 2)
        if len(tied := points[tangled[points.event]]):
            others.append(assign(model, tied.event, anneal(model, tied.event, tied.points, usable), usable))
        if left.any() and len(rivals := _strong_rivals(pack, choice, points, left)):
            others += [_with_a_tied_value(model, rivals), _without_clashes(pack, rivals)]
        weak = choice.best_further(_WEAK_TRIED * (self._is_crowded(model) & left), _LEAST_SCORE)
        if weak.any():
            widened = pool[(weak | choice.chosen) & (pool.by_event(weak, pack.size) > 0)[pool.event]]
            for _ in range(3):
                widened = assign(model, widened.event, widened.points, usable)
            others.append(widened)
        return points, others

    def plan(self, model: Model, free: Bools, turn: int) -> None:
        """Decide which events search on. A round is idle unless it explains further values."""
        pack, geometry = self.pack, self.pack.geometry
        explained, views = pack.by_event(~free), np.count_nonzero(pack.by_cell(free), axis=1)
        # One value may come and go at a gate's edge.
        gained = (explained >= self._explained + 2) | (turn == 0)
        slow = explained < self._explained + pack.totals / 20
        self._idle = np.where(gained, 0, self._idle + 1)
        self._explained = np.maximum(explained, self._explained)
        possible = views > (geometry.fixing if geometry.r > 1 else max(geometry.fixing, geometry.n // 4 - 1))
        self.thorough |= ~possible
        if turn % 2 == 0:
            self._widening = ~self.thorough & (self._width < WIDEST) & slow
            self._width[self._widening] = np.minimum(8 * self._width[self._widening], WIDEST)
        patience = np.where(self._is_crowded(model), 4, 1 + (self._may_cross(model) | ~self.thorough))
        self.searching &= possible & ((self._idle < patience) | self._widening)
        # Strays would leave some views empty. If far fewer are, the search has overlooked something.
        empty, by_chance = geometry.n - views, geometry.n * np.exp(-pack.by_event(free) / geometry.n)
        self.thorough &= empty >= by_chance - 3 * np.sqrt(by_chance)
        # Where the search could not rule it out, a point is suggested by a value left in nearly every view.
        expected = model.miss.sum(axis=1)
        self.unlisted = ~self.thorough & (empty <= expected + 4 * np.sqrt(expected) + 1)

    def may_lack_rivals(self, model: Model) -> Bools:
        return self._is_crowded(model)

    def _may_cross(self, model: Model) -> Bools:
        """Whether a track could follow one point in some views and another in the rest."""
        return (model.noise > FINEST * self.pack.spread) & (
            self.pack.geometry.fixing > 2 or self.pack.geometry.r == 1
        )

    def _is_crowded(self, model: Model) -> Bools:
        """Whether values lie close enough to be taken by the wrong point, and often enough to matter."""
        pack, geometry = self.pack, self.pack.geometry
        often = pack.most * (model.noise / pack.spread) ** geometry.r > 0.002
        return (model.resolution < 4 * model.noise) & often & (geometry.d <= MAX_SEARCH_DIMENSION)


def _without_odd_values_of(pack: Pack, tracks: Tracks, held: Tracks) -> Tracks:
    """The tracks without the odd values of points that they are not meant to replace."""
    owner: Ints = owners(pack, held)[tracks.picks]
    rows, views = np.nonzero(owner >= 0)
    _, pair, shared = np.unique(
        rows * len(held) + owner[rows, views], return_inverse=True, return_counts=True
    )
    odd, picks = shared[pair] <= _ODD * pack.geometry.n, tracks.picks.copy()
    picks[rows[odd], views[odd]] = -1
    return fit_tracks(pack, tracks.event, picks, tracks.points)


def _strong_rivals(pack: Pack, choice: Choice, points: Tracks, events: Bools) -> Tracks:
    """The best few tracks that score about as well as the average point without being a variant of any."""
    pool, scores = choice.pool, choice.scores
    typical = pool.by_event(scores * choice.chosen, pack.size) / np.maximum(
        points.by_event(None, pack.size), 1
    )
    rows = np.flatnonzero(
        ~choice.chosen & (events & (typical > 0))[pool.event] & (scores > _ALIKE * typical[pool.event])
    )
    rows = rows[~are_variants(pack, pool[rows], points)]
    rows = rows[np.lexsort((-scores[rows], pool.event[rows]))]
    return pool[rows[ranks_in_event(pool.event[rows]) < _RIVALS_VARIED]]


def are_variants(pack: Pack, tracks: Tracks, points: Tracks) -> Bools:
    """Which tracks have most of their values in common with one point."""
    owner = owners(pack, points)[tracks.picks]
    usual = np.sort(owner, axis=1)[np.arange(len(tracks)), -1 - tracks.hits // 2]
    return np.asarray((usual >= 0) & ((owner == usual[:, None]).sum(axis=1) >= _ALIKE * tracks.hits))


def _with_a_tied_value(model: Model, tracks: Tracks) -> Tracks:
    """Variants of tracks that take, in one view, a neighbouring value which noise cannot tell from theirs.

    Without them, tracks clash only because each took the nearest of two tied values.
    """
    other, distance = model.pack.neighbours
    tied = (tracks.picks >= 0) & (distance[tracks.picks] < _TIED * model.noise[tracks.event, None])
    rows, views = np.nonzero(tied)
    picks = tracks.picks[rows]
    picks[np.arange(len(rows)), views] = other[tracks.picks[tied]]
    return fit_tracks(model.pack, tracks.event[rows], picks, tracks.points[rows])


def _without_clashes(pack: Pack, tracks: Tracks) -> Tracks:
    """The tracks without the odd values that a better one takes too, so that both can be chosen."""
    picks = tracks.picks.copy()
    for lag in range(1, min(_RIVALS_VARIED, len(tracks))):
        shared = (tracks.picks[lag:] == tracks.picks[:-lag]) & (picks[lag:] >= 0)
        picks[lag:][shared & (shared.sum(axis=1, keepdims=True) <= _ODD * pack.geometry.n)] = -1
    return fit_tracks(pack, tracks.event, picks, tracks.points)


def _fit_poorly(model: Model, points: Tracks) -> Bools:
    """The points, about a sixth, whose misses and misfit are a deviation above the usual."""
    rate, seen = model.miss.mean(axis=1)[points.event], (points.picks > HIDDEN).sum(axis=1)
    numbers: Floats = spare(model.pack, points)
    excess = (points.squares / model.noise[points.event] ** 2 - numbers) / 2 + _MISS_NATS * (
        seen - points.hits - seen * rate
    )
    return np.asarray(excess > np.sqrt(numbers / 2 + _MISS_NATS**2 * seen * rate * (1 - rate)))
