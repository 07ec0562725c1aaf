"""What a search has found, gathered as its events close."""

from __future__ import annotations

import math

import numpy as np

from unproject._lists.choose import Choice
from unproject._lists.market import LIMIT
from unproject._lists.model import Model
from unproject._lists.records import records
from unproject._lists.score import HIDDEN
from unproject._lists.significance import significance
from unproject._lists.tracks import Tracks, is_checked, no_tracks, ranks_in_event, stack
from unproject._lists.trust import (
    UNTESTABLE,
    Chosen,
    Outcome,
    Trust,
    add_claims,
    add_priors,
    note_search,
    sum_up,
)
from unproject._lists.twins import find_twins
from unproject._model.likelihood import SOLVED
from unproject._model.types import Bools, Floats

_MANY_MISSES = 0.25
_RIVAL = 1 - math.log(1 - SOLVED)
"""An exchange that costs less gives a rival to speak of."""


class Findings:
    def __init__(self, model: Model) -> None:
        pack, self.model = model.pack, model
        self.usable: Bools = pack.cell >= 0
        """Which values are not second detections."""
        self.events = records(Outcome, pack.size, certainty=1.0)
        self.lacking, self.explained = self.events["lacking"], self.events["explained"]
        self.points, self.trust = no_tracks(pack.geometry), records(Trust, 0)
        self._rivals: dict[int, tuple[bool, Floats]] = {}
        """For events that have one, the best set of points that differs; and whether these are checked."""
        self._choices: list[tuple[Choice, Bools]] = []
        self._log_odds: Floats | None = None

    def close(self, events: Bools, choice: Choice, thorough: Bools, unlisted: Bools) -> None:
        """Take the final choice of these events among their checked tracks."""
        twinned, twins = find_twins(
            self.model, choice.pool, choice.scores, choice.chosen & events[choice.pool.event]
        )
        if len(twinned):
            choice.standings["ceiling"][twinned] = np.minimum(choice.standings["ceiling"][twinned], 0.5)
        self._rivals |= {event: (True, twin) for event, twin in twins.items()}
        note_search(events, thorough, unlisted, self.events, self.model.views)
        self._take(events, choice, np.empty(0))

    def add(self, events: Bools, choice: Choice) -> None:
        """Take their choice among unchecked tracks, whose values a checked one may yet have a claim to."""
        claims = np.zeros(len(self.usable) - HIDDEN)
        for checked, closed in self._choices:
            add_claims(checked.pool.picks, checked.chances * closed[checked.pool.event], claims)
        self._take(events, choice, claims)

    def _take(self, events: Bools, choice: Choice, claims: Floats) -> None:
        pool, rows = choice.pool, np.empty(len(choice.pool), np.intp)
        chosen = Chosen(
            pool.event,
            pool.picks,
            pool.hits,
            choice.chosen,
            choice.owner,
            choice.terms,
            choice.standings,
            choice.penalties,
        )
        trust = records(Trust, len(pool))
        count = sum_up(events, chosen, claims, self.model.events, self.events, rows, trust)
        if len(self.points):
            self.points, order = stack(self.points, pool[rows[:count]])
            self.trust = np.concatenate([self.trust, trust[:count]], dtype=trust.dtype)[order]
        else:
            self.points, self.trust = pool[rows[:count]], trust[:count]
        for event, rival in choice.rivals(events, _RIVAL):
            self._rivals.setdefault(event, (not len(claims), rival))
        self._choices.append((choice, events))

    def hold_to_k(self) -> Findings:
        """Keep no more points than were stated, and count any other number against the event."""
        if (k := self.model.k) is not None:
            self._log_odds = self.log_odds  # Points beyond k are evidence too.
            found, event = self.events["points"], self.points.event
            self.lacking[:] = np.where(found == k, self.lacking * math.exp(-LIMIT), np.abs(found - k) + 1)
            if found.max() > k:
                order = np.lexsort((-self.trust["score"], event))[ranks_in_event(event) < k]
                self.points, self.trust = self.points[order], self.trust[order]
        self.events["certainty"] /= 1 + self.lacking
        return self

    def rivals(self) -> dict[int, Floats]:
        """For the events that have one, the best set of points that differs from those found."""
        if not self._rivals:
            return {}
        points, offsets = self.points.points, self.points.offsets(self.model.pack.size).tolist()
        checked, whole = is_checked(self.model.pack, self.points), {}
        for event, (kind, rival) in self._rivals.items():
            own = slice(offsets[event], offsets[event + 1])
            whole[event] = np.concatenate([rival, points[own][checked[own] != kind]])
        return whole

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
        missing = 2 * (model.miss > _MANY_MISSES).sum(axis=1) > pack.geometry.n
        return np.asarray((2 * self.explained < pack.totals) | missing | np.isfinite(model.freedom))

    @property
    def log_odds(self) -> Floats:
        """For each event, the posterior log odds that its values come from points."""
        model, pack, points = self.model, self.model.pack, self.points
        if self._log_odds is not None:
            return self._log_odds
        if not pack.geometry.spare:
            return np.full(pack.size, UNTESTABLE)  # Whether the directions leave freedom is asked elsewhere.
        odds = significance(model, points, None, self.trust["likelihood"].copy())
        add_priors(pack.totals, pack.prior.weight > 0, pack.scales, model.events, self.events, odds)
        return odds
