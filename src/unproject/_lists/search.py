"""The rounds of a search: grow tracks from the free values, choose among all, and learn the rates.

The functions here are generators that yield the modelled seconds of each slice of work, so that their caller
can keep a deadline, and return their result.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from unproject._lists.assign import assign
from unproject._lists.choose import Choice
from unproject._lists.counts import count
from unproject._lists.findings import Findings
from unproject._lists.model import Model
from unproject._lists.neighbours import find_duplicates
from unproject._lists.noise import SIGNIFICANT, find_noise
from unproject._lists.pack import Pack
from unproject._lists.rates import (
    Layout,
    first_model,
    known_noise,
    with_attributes_of,
    with_noise_of,
    with_points,
    with_rates,
)
from unproject._lists.rounds import Listing, Pursuit, are_variants
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, is_checked, no_tracks, owners, unite
from unproject._lists.unchecked import add_unchecked
from unproject._model.context import Deadline
from unproject._model.likelihood import MISSTATED
from unproject._model.types import Bools, Floats, Ints

T = TypeVar("T")
Work: TypeAlias = Generator[float, None, T]

_MOST_ROUNDS = 32
_RATE_STEPS = 3
_CROWDED = 2000
"""Values in a view. No event so large shares a pack."""
_SETTLING_STEPS, _SETTLING_FAULTS = 40, 0.1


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
    return (yield from _at_any_noise(pack, k)).hold_to_k()


def _at_any_noise(pack: Pack, k: int | None) -> Work[Findings]:
    if (known := known_noise(pack)) is None:
        noise, _ = yield from find_noise(pack, k, np.ones(pack.size, bool))
        return (yield from _Search(first_model(pack, noise, k), k).run())
    findings = yield from _Search(first_model(pack, known, k), k).run()
    # A level that explains few values may be far too low. A batch has been checked for that as a whole.
    doubted = findings.explain_little() & (pack.counts.min(axis=1) > 1) & (pack.prior.weight == 0)
    if not doubted.any() or not pack.geometry.spare:
        return findings
    noise, odds = yield from find_noise(pack, k, doubted, known)
    # A level that crept up during a search has left fragments behind, which fit all too well.
    rival = np.where(np.isinf(findings.model.freedom), findings.log_odds, -np.inf)
    doubted &= odds + np.log(MISSTATED) > np.maximum(rival, SIGNIFICANT / 2)
    if not doubted.any():
        return findings
    return (yield from _Search(first_model(pack, np.where(doubted, noise, known), k), k).run())


def resume(pack: Pack, k: int | None, rough: Floats) -> Work[Findings]:
    """Find the points of a pack of one event, starting from rough ones in the caller's coordinates."""
    from scipy.spatial import KDTree  # Slow to import, and a search from nothing needs none.

    geometry, usable = pack.geometry, np.ones(len(pack.cell), bool)
    event: Ints = np.zeros(len(rough), np.intp)
    places = geometry.from_caller(rough)
    cells, targets = (
        np.tile(np.arange(geometry.n), len(event)),
        geometry.project(places).reshape(-1, geometry.r),
    )
    distances = np.sqrt(pack.nearest(cells, targets, np.full(len(cells), pack.merge_limit[0] * 6))[1])
    least = pack.rounding if (known := known_noise(pack)) is None else known
    # The gate starts as wide as the points' misfit, and shrinks with it.
    noise, points = np.maximum(2 * np.median(distances) if len(cells) else 0.0, least), no_tracks(pack)
    # Two starts at one place would split its values. A point that really is repeated is found again later.
    places = np.delete(places, KDTree(places).query_pairs(noise[0], output_type="ndarray")[:, 1], axis=0)
    model, event = first_model(pack, noise, k, _SETTLING_FAULTS), event[: len(places)]
    for _ in range(_SETTLING_STEPS):
        before, points = points, assign(model, event, places, usable)
        points = points[is_checked(pack, points)]
        event, places, model = points.event, points.points, with_noise_of(model, points)
        yield 1e-4 + 1e-8 * points.picks.size * geometry.d
        if np.array_equal(before.picks, points.picks):
            break
    searcher = _Search(model, k)
    searcher.pool, searcher.held = points, np.arange(len(points))
    if not geometry.few_views:
        # With many views, points that are no better than chance are no start for a search.
        searcher.rounds.searching &= model.significance(points) > 0
        searcher.free &= owners(pack, points)[:HIDDEN] < 0
    return (yield from searcher.run()).hold_to_k()


class _Search:
    """The state of a search. An event leaves the pool when it closes."""

    def __init__(self, model: Model, k: int | None) -> None:
        self.model, self.k, self.pack = model, k, model.pack
        self.rounds = Listing(self.pack) if self.pack.geometry.few_views else Pursuit(self.pack)
        self._learns_attributes = bool(self.pack.attributes) and self.pack.prior.attributes is None
        geometry = self.pack.geometry
        self._leaves_unchecked = geometry.few_views and geometry.n > geometry.fixing
        self._wanted = None if k is None else np.full(self.pack.size, float(k))
        self.pool = no_tracks(self.pack)
        self.held: Ints = np.empty(0, np.intp)
        """The rows of the pool that hold the points so far."""
        self.findings = Findings(model, k)
        self.free, self.open = self.findings.usable.copy(), np.ones(self.pack.size, bool)

    def run(self) -> Work[Findings]:
        pack, rounds, closing = self.pack, self.rounds, np.zeros(self.pack.size, bool)
        for turn in range(_MOST_ROUNDS + 1):
            if (rounds.searching & self.open).any():
                tracks = yield from rounds.extend(self.model, self.free, self.pool[self.held], turn)
                self._add(tracks)
            choice = Choice(self.model, self.pool, self.held, self._wanted, final=not self._leaves_unchecked)
            hopeful = self._may_be_settled() & (turn == 0)
            # Among few images belief propagation is good enough until the last round.
            exchanging = hopeful | closing | (pack.geometry.r == 1 or not pack.geometry.few_views)
            yield from choice.improve(self.open & exchanging, closing | hopeful)
            points = self.pool[choice.chosen]
            doubled = self._find_duplicates(points, self.open & (~closing | rounds.searching))
            closing &= ~doubled
            if hopeful.any():
                closing |= self._as_expected(points, hopeful & ~doubled)
            if closing.any():
                self.findings.close(closing, self.model, choice)
                self.findings.thorough[closing] = rounds.thorough[closing]
                self.findings.lacking += closing & rounds.unlisted
                self.open &= ~closing
                rounds.searching &= self.open
            if not self.open.any():
                break
            changed = self._learn(choice, turn) & (turn < 2)
            rounds.searching &= turn < _MOST_ROUNDS - 1
            # Attributes learnt from a first reading are learnt again from the better one that they give.
            closing = (
                self.open
                & ~changed
                & (~rounds.searching | rounds.last)
                & (turn >= 2 or not self._learns_attributes)
            )
        if self._leaves_unchecked:
            yield from add_unchecked(self.findings)
        return self.findings

    def _are_usable(self, tracks: Tracks) -> Bools:
        """Which tracks hold no second detection."""
        usable = self.findings.usable
        if usable.all():
            return np.ones(len(tracks), bool)
        return np.asarray(np.append(usable, np.ones(-HIDDEN, bool))[tracks.picks].all(axis=1))

    def _add(self, tracks: Tracks) -> None:
        if not len(self.pool) and self.pack.geometry.few_views and not self.rounds.misses.any():  # type: ignore[union-attr]
            self.pool = tracks  # Seeds of one view find no track twice.
        else:
            self.pool, rows = unite(
                self.pool, tracks[is_checked(self.pack, tracks) & self._are_usable(tracks)]
            )
            self.held = rows[self.held]

    def _may_be_settled(self) -> Bools:
        """The events that a first round may settle, by equal counts or their batch's rates."""
        pack = self.pack
        ready = known_noise(pack) is not None and not self._learns_attributes and pack.geometry.few_views
        return ((pack.counts == pack.counts[:, :1]).all(axis=1) | self._has_rates()) & ready

    def _has_rates(self) -> bool:
        """Whether the first round lists all checked tracks, and a batch has shown how to score them."""
        return self.pack.prior.settled and self.pack.geometry.n == self.pack.geometry.checking

    def _as_expected(self, points: Tracks, events: Bools) -> Bools:
        """Those that bear out the first model: the noise is as known, and about as many values are left."""
        pack, fitted = self.pack, with_noise_of(self.model, points)
        left, usual = pack.totals - points.by_event(points.hits, pack.size), np.sum(pack.prior.leftovers)
        perfect = (left == 0) & (points.by_event(None, pack.size) * pack.geometry.n == pack.totals)
        events = events & (fitted.noise == self.model.noise)
        events &= perfect | (self._has_rates() & (left <= 2 * usual + 3 * np.sqrt(usual)))
        self.model = replace(self.model, shown=np.where(events, fitted.shown, self.model.shown))
        if not (perfect | ~events).all():
            self.findings.count(events, count(pack, points, np.ones(len(points)), pack.counts.astype(float)))
        return events

    def _find_duplicates(self, points: Tracks, events: Bools) -> Bools:
        """Set second detections aside, and return the events with new ones."""
        pack, model, usable = self.pack, self.model, self.findings.usable
        if not events.any() or not len(points):
            return np.zeros(pack.size, bool)
        duplicates = find_duplicates(model, points, usable, self.k)
        duplicates = duplicates[events[pack.event[duplicates]]]
        usable[duplicates] = False
        return np.bincount(pack.event[duplicates], minlength=pack.size) > 0

    def _learn(self, choice: Choice, turn: int) -> Bools:
        """Refit the points, update the model, and plan the next round. Returns the events with new tracks."""
        pack, pool, usable, listing = self.pack, self.pool, self.findings.usable, self.pack.geometry.few_views
        live = self.open[pool.event] & self._are_usable(pool)
        choice.chosen &= live
        points, others = self.rounds.refit(self.model, choice, usable)
        points, *others = (each if listing else each[is_checked(pack, each)] for each in (points, *others))
        tracks, chances = (pool, choice.chances * live) if listing else (points, np.ones(len(points)))
        # Where the points lie matters only if ghosts abound.
        charted = pack.geometry.n == pack.geometry.checking or pack.width > _CROWDED or not listing
        model, layout = with_points(
            with_noise_of(self.model, tracks, chances),
            points,
            usable,
            charted=charted,
        )
        if self._learns_attributes and turn < 3:
            model = with_attributes_of(model, points)
        if not listing:
            live &= ~are_variants(pack, pool, points, 0.8)  # A fresh match does without them.
        self.pool, self.held = (
            (pool[live], np.flatnonzero(choice.chosen[live]))
            if listing
            else unite(points, *others, pool[live])
        )
        self.free = layout.free
        self.model = self._with_rates(model, layout, tracks, chances, listing and turn == 0).where(
            self.open, self.model
        )
        before = self.pool.by_event(None, pack.size)
        if isinstance(self.rounds, Listing) and (merged := self.rounds.merged(self.model, self.pool, points)):
            self.pool, rows = unite(self.pool, *merged)
            self.held = rows[self.held]
        self.rounds.plan(self.model, self.free, turn)
        return self.pool.by_event(None, pack.size) > before

    def _with_rates(
        self, model: Model, layout: Layout, tracks: Tracks, chances: Floats, first: bool
    ) -> Model:
        """The rates by EM. The best choice alone would show too few faults, since it has used them up."""
        pack, geometry = self.pack, self.pack.geometry
        guess, counts = first and geometry.n > geometry.checking, count(pack, tracks, chances, layout.values)
        # Where tracks have one number to spare, their chances and the rates must settle together.
        for _ in range(_RATE_STEPS if geometry.spare == 1 else 0):
            model = with_rates(model, layout, counts, self.k, guess=guess)[0]
            chances = Choice(model, self.pool).chances
            if self.k is not None:  # Beliefs know nothing of k, so a choice that meets it says more.
                met = (np.bincount(self.pool.event[self.held], minlength=pack.size) == self.k)[
                    self.pool.event
                ]
                chances = np.where(met, np.isin(np.arange(len(met)), self.held), chances)
            counts = count(pack, self.pool, chances, layout.values)
        model, counts = with_rates(model, layout, counts, self.k, guess=guess)
        self.findings.count(self.open, counts)
        return model
