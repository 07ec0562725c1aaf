"""The joint choice among tracks, and the doubt that is left about each one chosen."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from unproject._lists.exchange import ANY, FAR, SQUARED, Reading, Stack, Sweep, Tally, explore, find_homes
from unproject._lists.fit import least_squares
from unproject._lists.model import Model
from unproject._lists.prices import LARGE, Market, admit, is_contested, make_market, set_prices
from unproject._lists.propagate import Beliefs, beliefs
from unproject._lists.score import HIDDEN, SCORE
from unproject._lists.tracks import Tracks, owners, ranks_in_event
from unproject._model.likelihood import RELIABLE, chance_of, same_point_radius
from unproject._model.types import Bools, Floats, Ints

LIMIT = 7.0
"""Exchanges that cost more than this in log-likelihood add no doubt to speak of. A stated number of points
is wrong as seldom."""
_LONGEST = 40
_GAINING = ((_LONGEST, 0.5, 3_000),)
_WEIGHING = ((4, 5.0, 20_000), (_LONGEST, 3.2, 18_000))
_CONFIRMING = ((4, LIMIT, 10_000), (_LONGEST, LIMIT, 6_000))
"""Searches for exchanges: the most points, the limit on cost, and the options looked at per chosen point.
The first finds gains cheaply, and the last are for events that show no doubt so far. They were set on three
strip planes with 30 hits, near the most that those can resolve."""
_NO_DOUBT = 0.01
_MOST_PASSES = 12
_RESTARTS, _RESTARTED_TRACKS, _SHAKE = 14, 5_000, 0.7
_ROOTS_AT_ONCE = 4096
_TRACK_SECONDS = 5e-7
_UNFOUND = 0.05
"""The weight kept for readings that no exchange reaches, in which belief propagation's doubts come true."""
_UNWEIGHED = 0.9
"""The most trust in a point with more rivals than could be listed. Belief propagation misses short loops."""


class Choice:
    """The tracks of greatest total score that share no value. `held` are the rows chosen before.

    It starts from a guess by belief propagation, which `improve` makes good.
    """

    def __init__(
        self,
        model: Model,
        pool: Tracks,
        held: Ints | None = None,
        wanted: Floats | None = None,
        *,
        final: bool = True,
    ) -> None:
        """`wanted` is each event's stated number of points. Unless `final`, a later choice may add some."""
        self._model, self._pack, self.pool, self._wanted, self._final = model, model.pack, pool, wanted, final
        self.terms = model.terms(pool)
        self.scores = scores = self.terms[SCORE]
        self.chances: Floats = (scores > 0) * 1.0
        """Of each track, as belief propagation has them."""
        if self._pack.geometry.few_views:
            (self.chances, _), order = self._by_belief(slice(None), scores)
        else:
            order = self._by_score(scores > 0)
        self.chosen: Bools = self._admit(order)
        if held is not None and len(held):
            self._offer(self._admit(np.concatenate([held[scores[held] > 0], order])))
        self.weights: Floats = np.zeros((len(pool), 5))
        """For each track, what `exchange.explore` adds up."""
        self.ceiling: Floats = np.ones(len(pool))
        """The most trust that each point can have, where not all its exchanges could be looked at."""
        self.cheapest: Floats = np.full(self._pack.size, np.inf)
        self.rival: Ints = np.empty((self._pack.size, 2 * _LONGEST + 2), np.intp)
        self._cut_short: Bools = np.zeros(len(pool), bool)

    def improve(self, events: Bools, weighed: Bools) -> Generator[float, None, None]:
        """Make every exchange that gains in these events, and weigh the others in those `weighed`."""
        pack, pool = self._pack, self.pool
        if not events.any():
            return
        market = make_market(pool.picks, pool.hits, self.scores, len(pack.cell))
        counts = pool.by_event(None, pack.size)
        stale, may_restart = (
            events & (counts > 0),
            (counts <= _RESTARTED_TRACKS) & weighed & pack.geometry.few_views,
        )
        for _ in range(_MOST_PASSES):
            if not stale.any():
                return
            stale = yield from self._exchange(stale, weighed, market)
            # So many cheap exchanges are the mark of a poor choice.
            if (stuck := may_restart & ~stale & (pool.by_event(self._cut_short, pack.size) > 0)).any():
                stale |= self._restart(stuck)
                may_restart &= ~stuck
        self.ceiling[stale[pool.event]] = _UNWEIGHED

    def _exchange(self, events: Bools, weighed: Bools, market: Market) -> Generator[float, None, Bools]:
        """Explore the exchanges of these events. Returns those that gained by any."""
        pack, pool = self._pack, self.pool
        reading, rows = self._reading(events), np.flatnonzero(events[pool.event])
        roots = every = rows[self.chosen[rows]]
        set_prices(market, rows, roots, pool.event)
        roots = roots[is_contested(market, roots) | (self.scores[roots] < LIMIT + 2)]
        self.weights[rows], self.ceiling[rows], self._cut_short[rows], self.cheapest[events] = (
            0,
            1,
            False,
            np.inf,
        )
        gains, gained = np.zeros(len(pool), np.intp), np.zeros(pack.size, bool)
        for sweep in (*_GAINING, *_WEIGHING, *_CONFIRMING):
            if sweep == _CONFIRMING[0]:
                doubt = np.bincount(pool.event[roots], self.weights[roots, FAR], pack.size)
                small = pool.by_event(self.chosen, pack.size) <= _LONGEST
                doubtful = (small & (doubt > 3 * _NO_DOUBT))[pool.event[roots]]
                # Beliefs stand in for the costly exchanges of doubtful events, which are not listed.
                slight = roots[doubtful & (self.chances[roots] > 1 - 3 * _NO_DOUBT)]
                self.ceiling[slight], roots = self.chances[slight], roots[~doubtful]
            if not len(roots):
                break
            cut_short = yield from self._sweep(roots, market, reading, sweep, gains)
            gained[pool.event[gains != 0]] = True
            self._cut_short |= cut_short & (sweep not in _CONFIRMING)
            roots = roots[(weighed & ~gained)[pool.event[roots]] & ~self._cut_short[roots]]
        if len(roots := every[self._cut_short[every] & (weighed & ~gained)[pool.event[every]]]):
            yield from self._weigh_places(roots, market, reading, gains)
            gained[pool.event[gains != 0]] = True
        if self._wanted is None:
            # The sweeps stop short of costly exchanges in a doubtful event, but this one needs no search.
            self.ceiling[every] = np.minimum(self.ceiling[every], chance_of(self.scores[every]))
        if pack.geometry.few_views:
            self._consult_beliefs(every[(weighed & ~gained)[pool.event[every]]], reading)
        self.chosen = (self.chosen | (gains > 0)) & (gains >= 0)
        return gained

    def _weigh_places(
        self, roots: Ints, market: Market, reading: Reading, gains: Ints
    ) -> Generator[float, None, None]:
        """Where values are tied, countless exchanges move no point. Look again at the others."""
        variants = self._homes(np.flatnonzero(~self.chosen), reading) >= 0
        cut_short = yield from self._sweep(roots, market, reading, _WEIGHING[1], gains, variants)
        self.ceiling[cut_short] = np.minimum(self._believed(reading, np.flatnonzero(cut_short)), _UNWEIGHED)

    def _consult_beliefs(self, roots: Ints, reading: Reading) -> None:
        """Exchanges are summed as if they were few and short. If not, belief propagation knows better."""
        event, size = self.pool.event, self._pack.size
        roots = roots[(self.chances[roots] < RELIABLE) | (self.weights[roots, FAR] > 1 - RELIABLE)]
        if not len(roots):
            return
        believed, (far, total, squared) = (
            self._believed(reading, roots),
            self.weights[roots][:, [FAR, ANY, SQUARED]].T,
        )
        # Many heavy exchanges overlap, so that their sum overstates the doubt.
        overlap = (1 - squared / np.maximum(far**2, 1e-200)).clip(0, 1) * total / (1 + total)
        self.weights[roots, FAR] -= overlap * np.maximum(far - (1 - believed) * (1 + total), 0)
        counts = self.pool.by_event(self.chosen, size)[event[roots]]
        small = (counts > 2 * _WEIGHING[0][0]) & (
            counts <= LARGE
        )  # Exchanges miss nothing among a few points.
        self.ceiling[roots] = np.minimum(
            self.ceiling[roots], 1 - _UNFOUND * (small & (believed < _UNWEIGHED)) * (1 - believed)
        )

    def discount(self, contested: Floats) -> None:
        """Allow for the chance of each value that it is not there to be taken."""
        kept = np.append(1 - contested, np.ones(-HIDDEN))[self.pool.picks].prod(axis=1)
        self.ceiling = np.minimum(self.ceiling, self.probabilities(slice(None)) * kept)

    def _homes(self, rows: Ints, reading: Reading) -> Ints:
        """For each track among these rows, the chosen point of which it is a variant. Otherwise -1."""
        homes, chosen = np.full(len(self.pool), -1), np.flatnonzero(self.chosen)
        offsets = np.searchsorted(self.pool.event[chosen], np.arange(self._pack.size + 1))
        find_homes(rows, self.pool.picks, chosen, offsets, reading, homes)
        return homes

    def _believed(self, reading: Reading, roots: Ints) -> Floats:
        """The chance of each of these points and its variants, by belief propagation.

        That misses short loops, which exchanges weigh exactly, but it sees the many long ones that they miss.
        """
        events = np.bincount(self.pool.event[roots], minlength=self._pack.size) > 0
        others = np.flatnonzero(~self.chosen & (self.chances > _NO_DOUBT / 100) & events[self.pool.event])
        variants = np.bincount(
            self._homes(others, reading)[others] + 1, self.chances[others], len(self.pool) + 1
        )
        return np.minimum(self.chances[roots] + variants[roots + 1], 1)

    def _sweep(
        self,
        roots: Ints,
        market: Market,
        reading: Reading,
        limits: tuple[int, float, int],
        gains: Ints,
        out: Bools | None = None,
    ) -> Generator[float, None, Bools]:
        """One search from these roots. Returns the points whose exchanges were not all looked at."""
        pool, n, size = self.pool, self._pack.geometry.n, len(self.pool)
        budgets = limits[2] * np.maximum(np.bincount(pool.event[roots], minlength=self._pack.size), 10)
        tally = Tally(
            np.zeros((size, 5)),
            self.cheapest,
            self.rival,
            gains,
            np.full(size, size),
            np.zeros(size + 1, np.uint8),
        )
        room = (limits[0] + n + 1) * n
        stack = Stack(
            np.zeros(len(reading.owner), np.uint8),
            np.zeros(size, np.uint8) if out is None else out.astype(np.uint8),
            *(np.empty(room, np.intp), np.empty(room, np.intp), np.empty((room, 5), np.intp), np.empty(room)),
        )
        for first in range(0, len(roots), _ROOTS_AT_ONCE):
            explore(
                roots[first : first + _ROOTS_AT_ONCE], market, reading, Sweep(*limits, budgets), tally, stack
            )
            yield size * _TRACK_SECONDS * min(_ROOTS_AT_ONCE / len(roots), 1)
        # The sweeps overlap, so their weights must not be added.
        np.maximum(self.weights, tally.weights, out=self.weights)
        return tally.cut_short[tally.reached] > 0

    def _reading(self, events: Bools) -> Reading:
        """Fill up the choice, and describe it for the search."""
        pack, pool, model, geometry = self._pack, self.pool, self._model, self._pack.geometry
        owner, penalties = self._fill(events), np.zeros((pack.size, 2))
        if self._wanted is not None:
            lacking, others = self._wanted - pool.by_event(self.chosen, pack.size), self.further(owner)
            standby = np.bincount(
                pool.event[others], np.exp(np.minimum(self.scores[others], LIMIT)), pack.size
            )
            penalties[:, 0] = np.where(
                (lacking < 0) | ((lacking > 0) & (not self._final)),
                0.0,
                np.maximum(-np.log(np.exp(-LIMIT) + standby), 0),
            )
            penalties[:, 1] = LIMIT * (lacking <= 0)
        radii = np.full(len(pool), same_point_radius(geometry.d))
        # A point that misses views, or has coarse values, has larger errors and may move as much further.
        rows = np.flatnonzero(self.chosen & ((pool.hits < geometry.n) | (pack.coarsest > 1)[pool.event]))
        if len(rows):
            fit = least_squares(
                geometry, pack.values, pack.precision, pool.picks[rows], pool.points[rows], errors=True
            )
            radii[rows] *= np.sqrt(np.einsum("tdd->t", fit.covariance) / geometry.d)
        return Reading(
            pool.event, pool.points / model.noise[pool.event, None], radii, owner, model.tallies, penalties
        )

    def _fill(self, events: Bools) -> Ints:
        """Add the tracks that gain, or that a stated k calls for. Returns the values' owners."""
        pool, owner = self.pool, np.full(len(self._pack.cell) - HIDDEN, -1)
        admit(np.flatnonzero(self.chosen), pool.picks, owner)
        for least in (0.0, -LIMIT) if self._wanted is not None and self._final else (0.0,):
            wanted = self._wanted - pool.by_event(self.chosen, len(events)) if least else len(pool)  # type: ignore[operator]
            added = self.best_further(wanted * events, least, owner)
            admit(np.flatnonzero(added), pool.picks, owner)
            self.chosen |= added
        return owner

    def best_further(self, wanted: Floats | Ints, least: float, owner: Ints | None = None) -> Bools:
        """For each event, up to so many of the best tracks above `least` that clash with nothing."""
        pool = self.pool
        if not (rest := (self.scores > least) & (wanted > 0)[pool.event] & ~self.chosen).any():
            return rest
        owner = owners(self._pack, pool[self.chosen]) if owner is None else owner
        if not (rest := rest & self.further(owner)).any():
            return rest
        order = self._by_score(rest)
        order = order[self._admit(order)[order]]
        order = order[np.argsort(pool.event[order], kind="stable")]
        rest[:] = False
        rest[order[ranks_in_event(pool.event[order]) < wanted[pool.event[order]]]] = True
        return rest

    def further(self, owner: Ints) -> Bools:
        """The tracks that take only values without an owner."""
        return np.asarray(np.einsum("tn->t", owner[self.pool.picks]) == -self.pool.picks.shape[1])

    def likely(self) -> tuple[Tracks, Floats]:
        """The tracks with a chance to speak of, and their chances. The best choice alone fits too well."""
        if not self._pack.geometry.few_views:
            return self.pool[self.chosen], np.ones(np.count_nonzero(self.chosen))
        rows = np.flatnonzero(self.chances > _NO_DOUBT / 10)
        return self.pool[rows], self.chances[rows]

    def probabilities(self, rows: Ints | slice) -> Floats:
        """The share of the readings that hold each of these chosen points."""
        return np.minimum(1 - self.weights[rows, FAR] / (1 + self.weights[rows, ANY]), self.ceiling[rows])

    def _restart(self, events: Bools) -> Bools:
        """Propagate beliefs again under shaken scores. Returns the events that this improves."""
        event, improved = self.pool.event, np.zeros(len(events), bool)
        rows = np.flatnonzero(events[event])
        # Drawn by a track's place within its event, so that no event depends on the others in the pack.
        places, rng = ranks_in_event(event[rows]), np.random.default_rng(0)
        for _ in range(_RESTARTS):
            shaken = self.scores[rows] + _SHAKE * rng.standard_normal(_RESTARTED_TRACKS)[places]
            improved |= self._offer(self._admit(rows[self._by_belief(rows, shaken)[1]]))
        return improved

    def _by_belief(self, rows: Ints | slice, scores: Floats) -> tuple[Beliefs, Ints]:
        """The beliefs in these rows, and the places of those that gain, the most believed first."""
        offsets = np.searchsorted(self.pool.event[rows], np.arange(self._pack.size + 1))
        found = beliefs(offsets, self.pool.picks[rows], scores, len(self._pack.cell))
        gaining, odds = self.scores[rows] > 0, found.odds
        # Those believed more than not seldom clash, so they need no sorting.
        sure, rest = (
            np.flatnonzero(gaining & (odds > 2)),
            np.flatnonzero(gaining & (odds <= 2) & (odds > 1e-6)),
        )
        return found, np.concatenate([sure, rest[np.argsort(-odds[rest], kind="stable")]])

    def _by_score(self, marked: Bools) -> Ints:
        rows = np.flatnonzero(marked)
        return rows[np.argsort(-self.scores[rows], kind="stable")]

    def _admit(self, order: Ints) -> Bools:
        owner, chosen = np.full(len(self._pack.cell), -1), np.zeros(len(self.pool) + 1, bool)
        admit(order, self.pool.picks, owner)
        chosen[owner] = True
        return chosen[:-1]

    def _offer(self, other: Bools) -> Bools:
        """Take another choice in the events where it is better, and return those."""
        better = self.pool.by_event(self.scores * other - self.scores * self.chosen, self._pack.size) > 1e-9
        self.chosen = np.where(better[self.pool.event], other, self.chosen)
        return better
