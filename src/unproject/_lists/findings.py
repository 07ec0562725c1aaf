"""What a search has found, gathered as its events close."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from unproject._lists.choose import LIMIT, Choice
from unproject._lists.counts import Counts, perfect_counts
from unproject._lists.exchange import ANY, BLUR, CHANGE, FAR
from unproject._lists.model import Model
from unproject._lists.noise import cost_of_level
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, is_checked, owners, stack
from unproject._lists.twins import find_twins
from unproject._model.likelihood import MISSTATED, SOLVED, UNSEEN, chance_of
from unproject._model.types import Bools, Floats, Ints

_KNOWN_INSTRUMENT = 3.0
"""The prior log odds that values come from points, if their noise is known. Otherwise the odds are even."""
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
        self.certainty, self.lacking, self.entropy = np.zeros((3, pack.size))
        self.thorough: Bools = np.zeros(pack.size, bool)
        """Whether no track was lost to the width of the beam."""
        self.rivals: dict[int, Floats] = {}
        """For events that have one, the best set of points that differs from the chosen."""
        self.counts = perfect_counts(pack)
        self._closed: list[tuple[Tracks, Floats]] = []
        self._choices: list[tuple[Choice, Bools]] = []

    def count(self, events: Bools, counts: Counts) -> None:
        for ours, theirs in zip(self.counts, counts, strict=True):
            ours[events] = theirs[events]

    def close(self, events: Bools, model: Model, choice: Choice, thorough: Bools, unlisted: Bools) -> None:
        """Take the final choice of these events. In those `unlisted`, points may not have been looked for."""
        size, pool, self.model = model.pack.size, choice.pool, model
        rows = np.flatnonzero(choice.chosen & events[pool.event])
        found = np.bincount(pool.event[rows], minlength=size)
        lacking = unlisted + self._further_points(choice, pool[rows], events)
        if self.k is not None:
            lacking = np.where(found == self.k, lacking * math.exp(-LIMIT), np.abs(found - self.k) + 5.0)
            if (found > self.k).any():
                rows = rows[np.lexsort((-choice.scores[rows], pool.event[rows]))]
                rows = rows[
                    np.arange(len(rows)) - np.searchsorted(pool.event[rows], pool.event[rows]) < self.k
                ]
        twinned, twins = find_twins(model, pool, choice.scores, choice.chosen & events[pool.event])
        choice.ceiling[twinned] = np.minimum(choice.ceiling[twinned], 0.5)
        points, weights = pool[rows], choice.weights[rows]
        total = 1 + weights[:, ANY]
        steady = np.minimum(1 - weights[:, CHANGE] / total, choice.ceiling[rows])
        certainty = np.exp(points.by_event(np.log(np.maximum(steady, 1e-300)), size)) / (1 + lacking)
        # Each exchange is counted by the two or more points that it displaces.
        entropy = points.by_event(np.log(total), size) / 2
        for ours, theirs in (
            (self.certainty, certainty),
            (self.lacking, lacking),
            (self.entropy, entropy),
            (self.thorough, thorough),
        ):
            ours[events] = theirs[events]
        blur = weights[:, BLUR] / np.maximum(total - weights[:, FAR], 1) / model.pack.geometry.d
        self._closed.append((points, np.column_stack([choice.probabilities(rows), blur])))
        self._choices.append((choice, events.copy()))
        self._note_rivals(choice, rows, events & (choice.cheapest < -math.log(1 - SOLVED) + 1))
        self.rivals |= twins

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

    def _note_rivals(self, choice: Choice, rows: Ints, events: Bools) -> None:
        offsets = np.searchsorted(choice.pool.event[rows], np.arange(len(events) + 1))
        for event in np.flatnonzero(events).tolist():
            moves = choice.rival[event, 1 : 1 + choice.rival[event, 0]]
            staying = set(rows[offsets[event] : offsets[event + 1]].tolist()) - set((~moves).tolist())
            self.rivals[event] = choice.pool.points[[*sorted(staying), *moves[moves >= 0]]]

    @cached_property
    def _all(self) -> tuple[Tracks, Floats]:
        points, order = stack(*(part[0] for part in self._closed))
        return points, np.concatenate([part[1] for part in self._closed])[order]

    @property
    def points(self) -> Tracks:
        return self._all[0]

    @property
    def probability(self) -> Floats:
        return self._all[1][:, 0]

    @property
    def blur(self) -> Floats:
        """For each point, the variance that swaps of near values add, in units of the noise's."""
        return self._all[1][:, 1]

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
        return few | (np.median(model.miss, axis=1) > _MANY_MISSES) | np.isfinite(model.freedom)

    def log_odds(self) -> Floats:
        """For each event, the posterior log odds that its values come from points."""
        model, pack = self.model, self.model.pack
        if not pack.geometry.spare:
            return np.full(pack.size, _UNTESTABLE)  # Whether the directions leave freedom is asked elsewhere.
        known = np.isinf(model.freedom)
        stated = pack.stated is not None or pack.prior.noise is not None
        level = stated * math.log(MISSTATED) - cost_of_level(np.where(known, 1, model.freedom))
        prior = np.where(known, _KNOWN_INSTRUMENT + _PROVEN_BATCH * (pack.prior.weight > 0), level)
        return np.where(
            self.points.by_event(None, pack.size) > 0,
            model.significance(self.points) + self.entropy + prior,
            -_UNTESTABLE,
        )
