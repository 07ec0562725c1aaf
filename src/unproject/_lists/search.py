"""The rounds of a search: grow tracks from the free values, choose among all, and learn the rates.

The functions here are generators that yield the modelled seconds of each slice of work, so that their caller
can keep a deadline, and return their result.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeAlias, TypeVar

import numpy as np

from unproject._lists.assign import assign
from unproject._lists.attributes import learn_attributes
from unproject._lists.choose import Choice, chances_of
from unproject._lists.duplicates import set_duplicates_aside
from unproject._lists.findings import Findings
from unproject._lists.layout import lay_out
from unproject._lists.listing import Listing, fixed_points
from unproject._lists.model import Model
from unproject._lists.noise import SIGNIFICANT, find_noise
from unproject._lists.pack import Pack
from unproject._lists.pursuit import Pursuit, are_variants
from unproject._lists.rates import count, first_model, fit_rates, known_noise
from unproject._lists.residuals import fit_noise
from unproject._lists.score import HIDDEN
from unproject._lists.significance import significance
from unproject._lists.tracks import Tracks, is_checked, no_tracks, taken, unite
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
_MOST_LISTED = 1e8
"""Points that the values can fix. Beyond this, the rivals of given points are allowed for and not listed."""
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
        return (yield from _Search(first_model(pack, noise, k)).run())
    searcher = _Search(first_model(pack, known, k))
    findings = yield from searcher.run()
    # A level that explains few values may be far too low. A batch has been checked for that as a whole.
    if pack.prior.weight or not pack.geometry.spare or not searcher.has_learnt:
        return findings
    if not (doubted := findings.explain_little() & (pack.counts.min(axis=1) > 1)).any():
        return findings
    noise, odds = yield from find_noise(pack, k, doubted, known)
    # A level that crept up during a search has left fragments behind, which fit all too well.
    rival = np.where(np.isinf(findings.model.freedom), findings.log_odds, -np.inf)
    doubted &= odds + np.log(MISSTATED) > np.maximum(rival, SIGNIFICANT / 2)
    if not doubted.any():
        return findings
    return (yield from _Search(first_model(pack, np.where(doubted, noise, known), k)).run())


def resume(pack: Pack, k: int | None, rough: Floats) -> Work[Findings]:
    """Find the points of a pack of one event, starting from rough ones in the caller's coordinates."""
    from scipy.spatial import KDTree  # Slow to import, and a search from nothing needs none.

    geometry, usable = pack.geometry, np.ones(len(pack.cell), bool)
    event: Ints = np.zeros(len(rough), np.intp)
    places = geometry.from_caller(rough)
    cells = np.tile(np.arange(geometry.n), len(event))
    targets = geometry.project(places).reshape(-1, geometry.r)
    distances = np.sqrt(pack.nearest(cells, targets, np.full(len(cells), pack.merge_limit[0] * 6))[1])
    least = pack.rounding if (known := known_noise(pack)) is None else known
    # The gate starts as wide as the points' misfit, and shrinks with it.
    noise, points = np.maximum(2 * np.median(distances) if len(cells) else 0.0, least), no_tracks(geometry)
    # Two starts at one place would split its values. A point that really is repeated is found again later.
    places = np.delete(places, KDTree(places).query_pairs(noise[0], output_type="ndarray")[:, 1], axis=0)
    model, event = first_model(pack, noise, k, _SETTLING_FAULTS), event[: len(places)]
    for _ in range(_SETTLING_STEPS):
        before, points = points, assign(model, event, places, usable)
        points = points[is_checked(pack, points)]
        event, places = points.event, points.points
        fit_noise(model, np.ones(1, bool), points, np.ones(len(points)))
        yield 1e-4 + 1e-8 * points.picks.size * geometry.d
        if np.array_equal(before.picks, points.picks):
            break
    searcher = _Search(model)
    searcher.pool, searcher.held = points, np.arange(len(points))
    if isinstance(searcher.rounds, Listing):
        searcher.rounds.resumed = bool(fixed_points(model, pack.counts)[0] > _MOST_LISTED)
    if isinstance(searcher.rounds, Pursuit) or searcher.rounds.resumed:
        # Points that are no better than chance are no start for a search.
        searcher.rounds.searching &= significance(model, points) > 0
        searcher.free &= ~taken(pack, points)
    return (yield from searcher.run()).hold_to_k()


class _Search:
    """The state of a search. An event leaves the pool when it closes."""

    def __init__(self, model: Model) -> None:
        self.model, self.pack, geometry = model, model.pack, model.pack.geometry
        self.rounds = Listing(self.pack) if geometry.few_views else Pursuit(self.pack)
        self._learns_attributes = bool(self.pack.attributes) and self.pack.prior.attributes is None
        self._leaves_unchecked = geometry.few_views and geometry.n > geometry.fixing
        # The first round lists all checked tracks, and a batch has shown how to score them.
        self._has_rates = self.pack.prior.settled and geometry.n == geometry.checking
        self.pool = no_tracks(geometry)
        self.held: Ints = self.pool.event
        """The rows of the pool that hold the points so far."""
        self.findings, self.has_learnt = Findings(model), False
        self.free, self.open = self.findings.usable.copy(), self.pack.totals >= 0

    def run(self) -> Work[Findings]:
        pack, model, rounds, closing = self.pack, self.model, self.rounds, self._may_be_settled()
        wanted = None if model.k is None else np.full(pack.size, float(model.k))
        # Among few images belief propagation is good enough until the last round.
        always_exchanging = pack.geometry.r == 1 or not pack.geometry.few_views
        for turn in range(_MOST_ROUNDS + 1):
            if np.count_nonzero(rounds.searching):
                held = self.pool[self.held] if len(self.held) else no_tracks(pack.geometry)
                self._add((yield from rounds.extend(model, self.free, held, turn)))
            choice = Choice(model, self.pool, self.held)
            exchanging = self.open if always_exchanging else closing
            yield from choice.improve(exchanging, closing, wanted, final=not self._leaves_unchecked)
            points = self.pool[choice.chosen]
            if np.count_nonzero(unsettled := self.open & (rounds.searching | ~closing)):
                closing &= ~set_duplicates_aside(self.findings, unsettled, points)
            if not turn and np.count_nonzero(closing):
                closing = self._as_expected(points, closing)
            if np.count_nonzero(closing):
                if np.count_nonzero(unsure := rounds.may_lack_rivals(model)):
                    choice.doubt_chance_alignments(unsure)
                self.findings.close(closing, choice, rounds.thorough, rounds.unlisted)
                self.open &= ~closing
                rounds.searching &= self.open
            if not np.count_nonzero(self.open):
                break
            changed = self._learn(choice, turn) & (turn < 2)
            rounds.searching &= turn < _MOST_ROUNDS - 1
            # Attributes learnt from a first reading are learnt again from the better one that they give.
            ready = turn >= 2 or not self._learns_attributes
            closing = self.open & ~changed & (~rounds.searching | rounds.last) & ready
        if self._leaves_unchecked:
            yield from add_unchecked(self.findings)
        return self.findings

    def _are_usable(self, tracks: Tracks) -> Bools:
        """Which tracks hold no second detection."""
        usable = self.findings.usable
        if np.count_nonzero(usable) == len(usable):
            return np.ones(len(tracks), bool)
        return np.asarray(np.append(usable, np.ones(-HIDDEN, bool))[tracks.picks].all(axis=1))

    def _add(self, tracks: Tracks) -> None:
        if (
            not len(self.pool)
            and isinstance(self.rounds, Listing)
            and not np.count_nonzero(self.rounds.misses)
        ):
            self.pool = tracks  # Seeds of one view find no track twice.
        else:
            self.pool, rows = unite(
                self.pool, tracks[is_checked(self.pack, tracks) & self._are_usable(tracks)]
            )
            self.held = rows[self.held]

    def _may_be_settled(self) -> Bools:
        """The events that a first round may settle, by equal counts or their batch's rates."""
        if self._learns_attributes or not self.pack.geometry.few_views:
            return np.zeros(self.pack.size, bool)
        return np.asarray((self.pack.even | self._has_rates) & np.isinf(self.model.freedom))

    def _as_expected(self, points: Tracks, events: Bools) -> Bools:
        """Those that bear out the first model: the noise is as known, and about as many values are left."""
        pack, model, certain = self.pack, self.model, np.ones(len(points))
        left = pack.totals - points.by_event(points.hits, pack.size)
        expected = (left == 0) & (points.by_event(None, pack.size) == pack.typical) & pack.even
        if self._has_rates:
            usual = np.sum(pack.prior.leftovers)
            expected |= left <= 2 * usual + 3 * np.sqrt(usual)
        fit_noise(model, events := events & expected, points, certain)
        count(model, events, points, certain)
        return np.asarray(events & np.isinf(model.freedom))

    def _learn(self, choice: Choice, turn: int) -> Bools:
        """Refit the points, update the model, and plan the next round. Returns the events with new tracks."""
        pack, model, pool, usable = self.pack, self.model, self.pool, self.findings.usable
        live, listing = self.open[pool.event] & self._are_usable(pool), pack.geometry.few_views
        choice.chosen, self.has_learnt = choice.chosen & live, True
        points, others = self.rounds.refit(model, choice, usable)
        points, *others = (each if listing else each[is_checked(pack, each)] for each in (points, *others))
        tracks, chances = (pool, choice.chances * live) if listing else (points, np.ones(len(points)))
        fit_noise(model, self.open, tracks, chances)
        # Where the points lie matters only if ghosts abound.
        charted = pack.geometry.n == pack.geometry.checking or pack.width > _CROWDED or not listing
        self.free = lay_out(model, self.open, points, usable, charted=charted)
        if self._learns_attributes and turn < 3:
            model.use_attributes(learn_attributes(pack.attributes, pack.view, points.picks))
        if not listing:
            # A fresh match does without the variants of its points.
            self.pool, self.held = unite(points, *others, pool[live & ~are_variants(pack, pool, points)])
        else:
            self.pool, self.held = pool if live.all() else pool[live], choice.chosen[live].nonzero()[0]
        self._fit_rates(
            tracks, chances, guess=listing and not turn and pack.geometry.n > pack.geometry.checking
        )
        before = self.pool.by_event(None, pack.size)
        if isinstance(self.rounds, Listing) and (merged := self.rounds.merged(model, self.pool, points)):
            self.pool, rows = unite(self.pool, *merged)
            self.held = rows[self.held]
        self.rounds.plan(model, self.free, turn)
        return self.pool.by_event(None, pack.size) > before

    def _fit_rates(self, tracks: Tracks, chances: Floats, *, guess: bool) -> None:
        """By EM. The best choice alone would show too few faults, since it has used them up."""
        model, pool = self.model, self.pool
        # Where tracks have one number to spare, their chances and the rates must settle together.
        for step in range(1 + _RATE_STEPS * (self.pack.geometry.spare == 1)):
            if step:
                tracks, chances = pool, chances_of(model, pool)
            if (
                step and model.k is not None
            ):  # Beliefs know nothing of k, so a choice that meets it says more.
                met = np.bincount(pool.event[self.held], minlength=self.pack.size) == model.k
                chances = np.where(met[pool.event], np.isin(np.arange(len(pool)), self.held), chances)
            count(model, self.open, tracks, chances)
            fit_rates(model, self.open, guess=guess)
