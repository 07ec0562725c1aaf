"""What a search has found, gathered as its events close."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from unproject._lists.choose import LIMIT, Choice
from unproject._lists.counts import Counts, perfect_counts
from unproject._lists.exchange import ANY, BLUR, CHANGE
from unproject._lists.model import Model
from unproject._lists.noise import cost_of_level
from unproject._lists.score import HIDDEN, PRIOR
from unproject._lists.tracks import Tracks, is_checked, no_tracks, owners, ranks_in_event, stack
from unproject._lists.twins import find_twins
from unproject._model.likelihood import MISSTATED, SOLVED, UNSEEN, chance_of
from unproject._model.types import Bools, Floats, Ints

_KNOWN_INSTRUMENT = 3.0
"""The prior log odds that values come from points, if their noise is known and far below their spread."""
_PROVEN_BATCH = 5.0
"""What is added to that once a batch's first events have been seen to hold points."""
_UNTESTABLE = 50.0
_MANY_MISSES = 0.25


class Findings:
    """Arrays have a row for each event, but for `usable`, which has one for each value."""

    def __init__(self, model: Model, k: int | None) -> None:
        pack, self.model, self.k = model.pack, model, k
        self.usable: Bools = np.ones(len(pack.cell), bool)
        """Which values are not second detections."""
        self.certainty, (self.lacking, self.entropy) = np.ones(pack.size), np.zeros((2, pack.size))
        self.thorough: Bools = np.zeros(pack.size, bool)
        """Whether no track was lost to the width of the beam."""
        self.rivals: dict[int, Floats] = {}
        """For events that have one, the best set of points that differs from the chosen."""
        self.counts = perfect_counts(pack)
        self.leftovers = np.zeros(pack.counts.shape)
        """The values in each view that checked points leave."""
        self.points, self._weights = no_tracks(pack), np.empty((0, 4))
        self._choices: list[tuple[Choice, Bools]] = []

    def count(self, events: Bools, counts: Counts, *, unchecked: bool = False) -> None:
        for ours, theirs in zip(self.counts, counts, strict=True):
            ours[events] = theirs[events]
        if not unchecked:
            self.leftovers[events] = counts.strays[events]

    def close(self, events: Bools, model: Model, choice: Choice) -> None:
        """Take the final choice of these events, among checked tracks or among the others."""
        size, pool, self.model = model.pack.size, choice.pool, model
        chosen = choice.chosen & events[pool.event]
        twinned, twins = find_twins(model, pool, choice.scores, chosen)
        choice.ceiling[twinned] = np.minimum(choice.ceiling[twinned], 0.5)
        rows = np.flatnonzero(chosen)
        points, weights = pool[rows], choice.weights[rows]
        total = 1 + weights[:, ANY]
        steady = np.minimum(1 - weights[:, CHANGE] / total, choice.ceiling[rows])
        self.certainty *= np.exp(points.by_event(np.log(np.maximum(steady, 1e-300)), size))
        self.lacking += self._further_points(choice, points, events)
        # Each exchange is counted by the two or more points that it displaces.
        self.entropy += points.by_event(np.log(total), size) / 2
        blur = weights[:, BLUR] / total / model.pack.geometry.d
        rivals = self._rivals(choice, rows, events & (choice.cheapest < -math.log(1 - SOLVED) + 1)) | twins
        for event in self.rivals.keys() & np.flatnonzero(events).tolist():
            self.rivals[event] = np.vstack([self.rivals[event], points.points[points.event == event]])
        for event in rivals.keys() - self.rivals.keys():
            self.rivals[event] = np.vstack([self.points.points[self.points.event == event], rivals[event]])
        self.points, order = stack(self.points, points) if len(self.points) else (points, slice(None))
        self._weights = np.vstack(
            [self._weights, np.column_stack([choice.probabilities(rows), blur, *choice.terms[:PRIOR, rows]])]
        )[order]
        self._choices.append((choice, events.copy()))

    def hold_to_k(self) -> Findings:
        """Keep no more points than were stated, and count any other number against the event."""
        if self.k is not None:
            _ = self.log_odds  # Points beyond k are evidence too.
            found, event = self.points.by_event(None, len(self.lacking)), self.points.event
            self.lacking = np.where(
                found == self.k, self.lacking * math.exp(-LIMIT), np.abs(found - self.k) + 1
            )
            order = np.lexsort((-self._weights[:, 2], event))
            order = order[ranks_in_event(event) < self.k]
            self.points, self._weights = self.points[order], self._weights[order]
        self.certainty /= 1 + self.lacking
        return self

    def contested(self) -> Floats:
        """For each value, the chance that a checked track takes it."""
        tracks, chances = self.likely()
        held = np.bincount(
            (tracks.picks - HIDDEN).ravel(),
            np.repeat(chances, tracks.picks.shape[1]),
            len(self.usable) - HIDDEN,
        )
        return np.asarray(held[-HIDDEN:].clip(max=1))

    def _further_points(self, choice: Choice, points: Tracks, events: Bools) -> Floats:
        """The summed odds on the tracks that take only values which these points leave."""
        pack, pool = self.model.pack, choice.pool
        if (points.by_event(points.hits, pack.size) == pack.totals)[events].all():
            return np.zeros(pack.size)
        rows = np.flatnonzero(choice.further(owners(pack, points)) & events[pool.event])
        tracks, counts = pool[rows], self.model.tallies[pool.event[rows]]
        # The rates would follow a further point: fewer strays, more misses, one point more.
        misses = np.count_nonzero(tracks.picks > HIDDEN, axis=1) - tracks.hits
        after = np.maximum(
            counts + np.column_stack([-tracks.hits, misses, np.ones(len(rows))]),
            np.minimum(counts, UNSEEN),
        )
        doubt = (gammaln(after) - gammaln(counts) - (after - counts) * np.log(counts)).sum(axis=1)
        return tracks.by_event(chance_of(choice.scores[rows] + doubt), pack.size)

    def _rivals(self, choice: Choice, rows: Ints, events: Bools) -> dict[int, Floats]:
        offsets, rivals = np.searchsorted(choice.pool.event[rows], np.arange(len(events) + 1)), {}
        for event in np.flatnonzero(events).tolist():
            moves = choice.rival[event, 1 : 1 + choice.rival[event, 0]]
            staying = set(rows[offsets[event] : offsets[event + 1]].tolist()) - set((~moves).tolist())
            rivals[event] = choice.pool.points[[*sorted(staying), *moves[moves >= 0]]]
        return rivals

    @property
    def probability(self) -> Floats:
        return self._weights[:, 0]

    @property
    def blur(self) -> Floats:
        """For each point, the variance that swaps of near values add, in units of the noise's."""
        return self._weights[:, 1]

    def likely(self) -> tuple[Tracks, Floats]:
        """All tracks with a chance to speak of, and their chances."""
        parts = [(*choice.likely(), events) for choice, events in self._choices]
        tracks, order = stack(*(part[0] for part in parts))
        return tracks, np.concatenate([chances * events[part.event] for part, chances, events in parts])[
            order
        ]

    def explain_little(self) -> Bools:
        """Whether checked points account for few of the values, or only by missing many or by wider noise."""
        model, pack = self.model, self.model.pack
        points = self.points[is_checked(pack, self.points)]
        few = 2 * points.by_event(points.hits, pack.size) < pack.totals
        return (
            few | (2 * (model.miss > _MANY_MISSES).sum(axis=1) > pack.geometry.n) | np.isfinite(model.freedom)
        )

    @cached_property
    def log_odds(self) -> Floats:
        """For each event, the posterior log odds that its values come from points."""
        model, pack = self.model, self.model.pack
        if not pack.geometry.spare:
            return np.full(pack.size, _UNTESTABLE)  # Whether the directions leave freedom is asked elsewhere.
        known = np.isinf(model.freedom)
        stated = pack.stated is not None or pack.prior.noise is not None
        level = stated * math.log(MISSTATED) - cost_of_level(np.where(known, 1, model.freedom))
        sharp = np.minimum(np.log(pack.spread / model.noise), _KNOWN_INSTRUMENT)
        # An instrument is expected to record points, but not to bury them under strays.
        sharp *= np.minimum(
            2 * self.points.by_event(self.points.hits, pack.size) / np.maximum(pack.totals, 1), 1
        )
        prior = np.where(known, sharp + _PROVEN_BATCH * (pack.prior.weight > 0), level)
        return np.where(
            self.points.by_event(None, pack.size) > 0,
            model.significance(self.points, None, self._weights[:, 3]) + self.entropy + prior,
            -_UNTESTABLE,
        )
