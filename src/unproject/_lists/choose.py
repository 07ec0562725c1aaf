"""The joint choice among tracks, and the doubt that is left about each one chosen."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import numpy as np
from scipy.special import bdtr

from unproject._lists.doubt import UNWEIGHED, explore
from unproject._lists.exchange import Reading, Standing, make_search
from unproject._lists.market import LIMIT, admit, make_market
from unproject._lists.model import Model
from unproject._lists.prices import set_prices
from unproject._lists.propagate import LARGEST_REINFORCED, beliefs
from unproject._lists.records import records
from unproject._lists.score import HIDDEN, SCORE
from unproject._lists.tracks import Tracks, ranks_in_event
from unproject._model.likelihood import chance_of, same_point_radius
from unproject._model.types import Bools, Floats, Ints

_MOST_PASSES = 12
_RESTARTS, _SHAKE = 14, 0.7
_SLICE, _OPTION_SECONDS, _TRACK_SECONDS = 20_000_000, 4e-9, 5e-7
_BOX = 1.15
"""Standard errors are read coordinate by coordinate, and a box holds more than the ball within it."""
UNLIKELY = 1e-3
"""Tracks with less chance than this count for nothing in any estimate."""


def chances_of(model: Model, pool: Tracks) -> Floats:
    """Each track's chance, by belief propagation."""
    market, groups = make_market(pool, model.scores(pool), len(model.pack.cell))
    return beliefs(market, groups, market.scores, reinforced=False).chances


class Choice:
    """The tracks of greatest total score that share no value. `held` are the rows chosen before.

    It starts from a guess by belief propagation, which `improve` makes good.
    """

    def __init__(self, model: Model, pool: Tracks, held: Ints | None = None) -> None:
        self._model, self._pack, self.pool = model, model.pack, pool
        self.terms = model.terms(pool)
        self.scores = scores = self.terms[SCORE]
        self._market, self.groups = make_market(pool, scores, len(self._pack.cell))
        self.group = self._market.group
        self._gaining = gaining = (scores > 0).nonzero()[0]
        if self._pack.geometry.few_views:
            self.chances, odds = beliefs(self._market, self.groups, scores, reinforced=True)
            order = _most_believed(gaining, odds)
        else:
            self.chances, order = (scores > 0) * 1.0, _descending(gaining, scores)
        self.chosen, self.owner = self._admit(order)
        if held is not None and len(held):
            self._offer(self._admit(np.concatenate([held[scores[held] > 0], order]))[0])
        self.standings = records(Standing, len(pool), ceiling=1.0)
        self.penalties = np.zeros((self._pack.size, 2))
        """For each event, the cost of a point fewer and of a point more, where their number was stated."""

    def improve(
        self, events: Bools, weighed: Bools, wanted: Floats | None = None, *, final: bool = True
    ) -> Generator[float, None, None]:
        """Make every exchange that gains in these events, and weigh the others in those `weighed`.

        `wanted` is each event's stated number of points. Unless `final`, a later choice may add some.
        """
        pack, pool, groups, market = self._pack, self.pool, self.groups, self._market
        if not np.count_nonzero(events):
            return
        stale, restarted = groups["stale"], np.zeros(len(groups), bool)
        stale[:] = events[groups["event"]]
        for _ in range(_MOST_PASSES):
            if wanted is not None:  # Their number ties the groups of an event together.
                events = events & (np.bincount(groups["event"], stale, pack.size) > 0)
                stale[:] = events[groups["event"]]
            if not np.count_nonzero(stale):
                return
            if wanted is not None:
                self.penalties[events] = self._meet(wanted, events, final)[events]
            set_prices(market, groups, self.chosen, np.empty(len(pool)), np.empty(pack.geometry.n))
            radius = _BOX * same_point_radius(pack.geometry.d)
            reading = Reading(self.chosen, self.owner, pool.points, pool.error, radius, self.penalties)
            search, done = make_search(market, reading, self.standings), 0
            while done < len(groups):
                done, work = explore(search, groups, self._model.events, weighed, self.chances, done, _SLICE)
                yield work * _OPTION_SECONDS + len(pool) * _TRACK_SECONDS
            # So many cheap exchanges are the mark of a poor choice.
            if np.count_nonzero(groups["cut_short"]) and pack.geometry.few_views:
                stuck = groups["cut_short"] & ~stale & ~restarted & weighed[groups["event"]]
                stale |= self._restart(stuck & (groups["last"] - groups["first"] <= LARGEST_REINFORCED))
                restarted |= stuck
            if np.count_nonzero(stale):
                self._fill()
        self.standings["ceiling"][np.append(stale, False)[self.group]] = UNWEIGHED

    def _fill(self) -> None:
        """Add the tracks that gain and clash with nothing."""
        self.chosen, self.owner = self._admit(np.concatenate([self.chosen.nonzero()[0], self._gaining]))

    def _meet(self, wanted: Floats, events: Bools, final: bool) -> Floats:
        """Add the tracks that a stated number calls for. Returns the costs of a point fewer and one more."""
        pool, size = self.pool, self._pack.size
        if final:
            added = self.best_further((wanted - pool.by_event(self.chosen, size)) * events, -LIMIT)
            admit(added.nonzero()[0], pool.picks, self.owner, self.chosen)
        lacking, others = wanted - pool.by_event(self.chosen, size), self._further()
        standby = np.bincount(pool.event[others], np.exp(np.minimum(self.scores[others], LIMIT)), size)
        # A point may also have left too few values to be among these tracks, if any are left.
        geometry, seen = self._pack.geometry, 1 - self._model.miss.mean(axis=1)
        left = pool.by_event(pool.hits * self.chosen, size) < self._pack.totals
        least = np.where(left & (not final), geometry.checking, geometry.fixing)
        standby = standby + np.maximum(wanted, 1) * bdtr(least - 1, geometry.n, seen)
        fewer = np.maximum(-np.log(np.exp(-LIMIT) + standby), 0) * (lacking >= 0 if final else lacking == 0)
        return np.column_stack([fewer, LIMIT * (lacking <= 0)])

    def best_further(self, wanted: Floats | Ints, least: float) -> Bools:
        """For each event, up to so many of the best tracks above `least` that clash with nothing."""
        pool = self.pool
        if (rest := (self.scores > least) & (wanted > 0)[pool.event] & ~self.chosen).any():
            order = _descending((rest & self._further()).nonzero()[0], self.scores)
            order = order[self._admit(order)[0][order]]
            order = order[np.argsort(pool.event[order], kind="stable")]
            rest[:] = False
            rest[order[ranks_in_event(pool.event[order]) < wanted[pool.event[order]]]] = True
        return rest

    def _further(self) -> Bools:
        """The tracks that take only values without an owner."""
        return np.asarray(np.einsum("tn->t", self.owner[self.pool.picks]) == -self.pool.picks.shape[1])

    def doubt_chance_alignments(self, events: Bools) -> None:
        """Where not all tracks were found, one that chance could have made may stand in for a true one."""
        ceiling, rows = self.standings["ceiling"], self.chosen & events[self.pool.event]
        alone = self._model.against_chance(self.pool[rows], self.scores[rows])
        ceiling[rows] = np.minimum(ceiling[rows], chance_of(alone + LIMIT))

    def likely(self) -> tuple[Tracks, Floats]:
        """The tracks with a chance to speak of, and their chances. The best choice alone fits too well."""
        if not self._pack.geometry.few_views:
            return self.pool[self.chosen], np.ones(np.count_nonzero(self.chosen))
        rows = (self.chances > UNLIKELY).nonzero()[0]
        return self.pool[rows], self.chances[rows]

    def rivals(self, events: Bools, limit: float) -> Iterator[tuple[int, Floats]]:
        """Each of these events with an exchange that costs less than the limit, and its points after that."""
        groups, pool = self.groups, self.pool
        if not len(cheap := ((groups["cheapest"] < limit) & events[groups["event"]]).nonzero()[0]):
            return
        cheap = cheap[groups["cheapest"][cheap].argsort(kind="stable")]
        rivalled, cheapest = np.unique(groups["event"][cheap], return_index=True)
        marked = np.zeros(len(groups) + 1, bool)
        marked[cheap[cheapest]] = True
        rows = (self.chosen ^ (self.standings["rival"] & marked[self.group])).nonzero()[0]
        points, offsets = pool.points[rows], pool.event[rows].searchsorted(np.arange(len(events) + 1))
        for event in rivalled.tolist():
            yield event, points[offsets[event] : offsets[event + 1]]

    def _restart(self, stuck: Bools) -> Bools:
        """Propagate beliefs again under shaken scores. Returns the groups that this improves."""
        groups, improved = self.groups[stuck], np.zeros(len(stuck), bool)
        members = self._market.members[: self.groups[-1]["last"]]
        places = np.flatnonzero(stuck[self.group[members]])
        rows, shaken, rng = members[places], self.scores.copy(), np.random.default_rng(0)
        # Drawn by a track's place within its group, so that no event depends on the others in the pack.
        places -= self.groups["first"][self.group[rows]]
        for _ in range(_RESTARTS * bool(len(rows))):
            shaken[rows] = self.scores[rows] + _SHAKE * rng.standard_normal(LARGEST_REINFORCED)[places]
            odds = beliefs(self._market, groups, shaken, reinforced=True).odds
            other = self._admit(_most_believed(rows[self.scores[rows] > 0], odds))[0]
            improved |= self._offer(np.where(stuck[self.group], other, self.chosen))
        return improved

    def _admit(self, order: Ints) -> tuple[Bools, Ints]:
        """The tracks that clash with none before them, and the owner of each value."""
        chosen, owner = np.zeros(len(self.scores), bool), np.full(len(self._pack.cell) - HIDDEN, -1)
        admit(order, self.pool.picks, owner, chosen)
        return chosen, owner

    def _offer(self, other: Bools) -> Bools:
        """Take another choice in the groups where it is better, and return those."""
        rows = (other != self.chosen).nonzero()[0]
        gains = np.where(other[rows], self.scores[rows], -self.scores[rows])
        better = np.bincount(self.group[rows], gains, len(self.groups)) > 1e-9
        if len(rows := rows[better[self.group[rows]]]):
            self.chosen[rows] = other[rows]
            self._fill()
        return better


def _descending(rows: Ints, scores: Floats) -> Ints:
    return rows[(-scores[rows]).argsort(kind="stable")]


def _most_believed(rows: Ints, odds: Floats) -> Ints:
    """Bytes sort in one pass, and tell chances apart well enough."""
    return rows[(255 / (1 + odds[rows])).astype(np.uint8).argsort(kind="stable")]
