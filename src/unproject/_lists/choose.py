"""The joint choice among tracks, and the doubt that is left about each one chosen."""

from __future__ import annotations

import math
from collections.abc import Generator

import numpy as np

from unproject._lists import exchange
from unproject._lists.pack import Pack
from unproject._lists.propagate import beliefs
from unproject._lists.tracks import Tracks
from unproject._model.types import Bools, Floats, Ints

SOLVED_DOUBT = 0.003
"""The greatest doubt that any point of a solved event may have."""
_LONGEST = 40
"""Points in one exchange."""
_SWEEPS = ((_LONGEST, 0.5, 3_000), (4, 5.0, 20_000), (_LONGEST, 3.2, 18_000))
"""Searches for exchanges: the most points, the limit on cost, and the options looked at per chosen point.
The first finds gains cheaply. The limits were set on three strip planes with 30 hits, near the most that they
can resolve."""
_LAST_SWEEPS = ((4, exchange.LIMIT, 10_000), (_LONGEST, exchange.LIMIT, 6_000))
"""For events that show no doubt so far."""
_MOST_PASSES = 12
_RESTARTS, _RESTARTED_TRACKS, _SHAKE = 14, 5_000, 0.7
_TRACK_SECONDS = 2e-6


def tolerance(d: int) -> float:
    """How many standard errors a point may move, in all, and still be the same point."""
    return math.sqrt(32 + 2 * d)


class Choice:
    """The tracks of greatest total score that share no value. `held` are the rows chosen before.

    It starts from a guess by belief propagation, which `improve` makes good.
    """

    def __init__(self, pack: Pack, pool: Tracks, scores: Floats, held: Ints) -> None:
        self._pack, self._pool, self._scores = pack, pool, scores
        gaining = np.flatnonzero(scores > 0)
        order: Ints = gaining[np.argsort(-scores[gaining], kind="stable")]
        self._by_score = order
        if pack.geometry.few_views:
            order = self._by_belief(np.arange(len(pool)), scores)
        self.chosen: Bools = self._admit(np.concatenate([held[scores[held] > 0], order]))
        if len(held):
            self._offer(self._admit(order))
        self.tally: Floats = np.zeros((len(pool), 3))
        """For each track, what `exchange.explore` adds up."""
        self.cheapest: Floats = np.full(pack.size, np.inf)
        """For each event, the least cost of an exchange that moves a point far. `rival` holds it."""
        self.rival: Ints = np.zeros((pack.size, _LONGEST + 2 * min(pack.geometry.n, 16)), np.intp)
        self.unfinished: Bools = np.zeros(pack.size, bool)
        """The events that have more exchanges than could be looked at."""

    def improve(self, noise: Floats) -> Generator[float, None, None]:
        """Make every exchange that gains, and tally the others. Yields modelled seconds."""
        pack, pool = self._pack, self._pool
        users = exchange.index_users(pool.picks, len(pack.values))
        points = pool.points / noise[pool.event, None]
        stale, may_restart = np.ones(pack.size, bool), pool.by_event(None, pack.size) <= _RESTARTED_TRACKS
        for _ in range(_MOST_PASSES):
            yield len(pool) * _TRACK_SECONDS
            stale = self._exchange(stale, points, *users)
            # So many cheap exchanges are the mark of a poor choice.
            if (stuck := self.unfinished & may_restart & ~stale & pack.geometry.few_views).any():
                stale |= self._restart(stuck)
                may_restart &= ~stuck
            if not stale.any():
                break
        self.unfinished |= stale

    def _exchange(self, events: Bools, points: Floats, offsets: Ints, users: Ints) -> Bools:
        """Explore the exchanges of these events. Returns those that gained by any."""
        pack, pool = self._pack, self._pool
        order = np.concatenate([np.flatnonzero(self.chosen), self._by_score])
        owner = exchange.admit(order, pool.picks, len(pack.values))
        self.chosen = _owners(owner, len(pool))
        rows = np.flatnonzero(events[pool.event])
        roots = rows[self.chosen[rows]]
        prices, costs = exchange.set_prices(pool.picks, self._scores, pool.hits, rows, roots, offsets, users)
        self.tally[rows], self.cheapest[events], self.unfinished[events] = 0.0, np.inf, False
        counts = np.maximum(pool.by_event(self.chosen, pack.size), 10).astype(np.intp)
        # A point that misses views has larger errors, and may move as much further.
        radii, usual = np.zeros(len(pool)), (pack.geometry.outward**2).sum(axis=1) + 1e-300
        radii[roots] = tolerance(pack.geometry.d) * np.sqrt((pool.variances[roots] / usual).max(axis=1))
        gains, gained = np.zeros(len(pool), np.intp), np.zeros(pack.size, bool)
        for sweep in (*_SWEEPS, *_LAST_SWEEPS):
            if sweep in _LAST_SWEEPS:
                roots = roots[self.cheapest[pool.event[roots]] > -math.log(SOLVED_DOUBT)]
            if not len(roots):
                break
            budgets, tally = sweep[2] * counts, np.zeros_like(self.tally)
            exchange.explore(
                roots, pool.event, pool.picks, points, owner, offsets, users, prices, costs,
                radii, *sweep[:2], budgets, tally, self.cheapest, self.rival, gains,
            )  # fmt: skip
            # The sweeps overlap, so their tallies must not be added.
            np.maximum(self.tally, tally, out=self.tally)
            gained[pool.event[gains != 0]] = True
            self.unfinished |= (budgets < 0) & (sweep in _SWEEPS)
            roots = roots[~(gained | self.unfinished)[pool.event[roots]]]
        self.chosen = (self.chosen | (gains > 0)) & (gains >= 0)
        return gained

    def _restart(self, events: Bools) -> Bools:
        """Propagate beliefs again under shaken scores. Returns the events that this improves."""
        event, improved = self._pool.event, np.zeros(len(events), bool)
        rows = np.flatnonzero(events[event])
        # Drawn by a track's place within its event, so that no event depends on the others in the pack.
        places, rng = rows - np.searchsorted(event, event[rows]), np.random.default_rng(0)
        for _ in range(_RESTARTS):
            shaken = self._scores[rows] + _SHAKE * rng.standard_normal(_RESTARTED_TRACKS)[places]
            improved |= self._offer(self._admit(self._by_belief(rows, shaken)))
        return improved

    def _by_belief(self, rows: Ints, scores: Floats) -> Ints:
        """Those of the rows that gain anything, the most believed first."""
        pack, pool = self._pack, self._pool
        offsets = np.searchsorted(pool.event[rows], np.arange(pack.size + 1))
        odds = beliefs(offsets, pool.picks[rows], scores, len(pack.values))
        order = rows[np.argsort(-odds, kind="stable")]
        return order[self._scores[order] > 0]

    def _admit(self, order: Ints) -> Bools:
        return _owners(exchange.admit(order, self._pool.picks, len(self._pack.values)), len(self._pool))

    def _offer(self, other: Bools) -> Bools:
        """Take another choice in the events where it is better, and return those."""
        better = (
            self._pool.by_event(self._scores * other - self._scores * self.chosen, self._pack.size) > 1e-9
        )
        self.chosen = np.where(better[self._pool.event], other, self.chosen)
        return better


def _owners(owner: Ints, count: int) -> Bools:
    chosen = np.zeros(count + 1, bool)
    chosen[owner] = True
    return chosen[:count]
