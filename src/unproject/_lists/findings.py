"""What a search has found, gathered as its events close."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.choose import Choice
from unproject._lists.market import LIMIT, is_free
from unproject._lists.model import Model
from unproject._lists.noise import cost_of_level
from unproject._lists.parameters import rate_doubt
from unproject._lists.records import Records, records
from unproject._lists.score import HIDDEN, LIKELIHOOD, SCORE
from unproject._lists.significance import significance
from unproject._lists.tracks import Tracks, is_checked, no_tracks, ranks_in_event, stack
from unproject._lists.twins import find_twins
from unproject._model.likelihood import MISSTATED, SOLVED
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel

_KNOWN_INSTRUMENT = 3.0
"""The prior log odds that values come from points, if their noise is known and far below their spread."""
_PROVEN_BATCH = 5.0
"""What is added to that once a batch's first events have been seen to hold points."""
_UNTESTABLE = 50.0
_MANY_MISSES = 0.25
_RIVAL = 1 - math.log(1 - SOLVED)
"""An exchange that costs less gives a rival to speak of."""


class Outcome:
    """Of an event."""

    points: int
    duplicates: int
    certainty: float
    lacking: float
    entropy: float
    explained: float
    """The values of the points that are checked, or are seen by all the views that can see them."""
    thorough: bool
    """Whether no track was lost to the width of the beam."""


class Trust:
    """In a point."""

    probability: float
    blur: float
    """The variance that swaps of near values add, in units of the noise's."""
    score: float
    likelihood: float


class _Chosen(NamedTuple):
    event: Ints
    picks: Ints
    hits: Ints
    chosen: Bools
    owner: Ints
    terms: Floats
    standings: Records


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
        _note_search(events, thorough, unlisted, self.events, self.model.views)
        self._take(events, choice, np.empty(0))

    def add(self, events: Bools, choice: Choice) -> None:
        """Take their choice among unchecked tracks, whose values a checked one may yet have a claim to."""
        claims = np.zeros(len(self.usable) - HIDDEN)
        for checked, closed in self._choices:
            _add_claims(checked.pool.picks, checked.chances * closed[checked.pool.event], claims)
        self._take(events, choice, claims)

    def _take(self, events: Bools, choice: Choice, claims: Floats) -> None:
        pool, rows = choice.pool, np.empty(len(choice.pool), np.intp)
        chosen = _Chosen(
            pool.event, pool.picks, pool.hits, choice.chosen, choice.owner, choice.terms, choice.standings
        )
        trust = records(Trust, len(pool))
        count = _sum_up(events, chosen, claims, self.model.events, self.events, rows, trust)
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
            return np.full(pack.size, _UNTESTABLE)  # Whether the directions leave freedom is asked elsewhere.
        odds = significance(model, points, None, self.trust["likelihood"].copy())
        _add_priors(pack.totals, pack.prior.weight > 0, pack.scales, model.events, self.events, odds)
        return odds


@bare_kernel
def _add_priors(
    totals: Ints, proven: bool, scales: Records, events: Records, outcomes: Records, odds: Floats
) -> None:
    for e in range(len(odds)):
        event, outcome = events[e], outcomes[e]
        if not outcome.points:
            odds[e] = -_UNTESTABLE
        elif event.freedom < math.inf:
            odds[e] += (
                outcome.entropy + (event.known > 0) * math.log(MISSTATED) - cost_of_level(event.freedom)
            )
        else:
            # An instrument is expected to record points, but not to bury them under strays.
            sharp = min(math.log(scales[e].spread / event.noise), _KNOWN_INSTRUMENT)
            odds[e] += (
                outcome.entropy + sharp * min(2 * outcome.explained / totals[e], 1.0) + _PROVEN_BATCH * proven
            )


@bare_kernel
def _note_search(closing: Bools, thorough: Bools, unlisted: Bools, outcomes: Records, views: Records) -> None:
    for e in range(len(closing)):
        if closing[e]:
            outcomes[e].thorough, outcomes[e].lacking = thorough[e], outcomes[e].lacking + unlisted[e]
            for i in range(views.shape[1]):
                views[e, i].leftovers = views[e, i].strays


@bare_kernel
def _add_claims(picks: Ints, chances: Floats, claims: Floats) -> None:
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            claims[picks[t, i]] += chances[t] * (picks[t, i] >= 0)


@bare_kernel
def _sum_up(
    closing: Bools,
    pool: _Chosen,
    claims: Floats,
    events: Records,
    outcomes: Records,
    rows: Ints,
    trust: Records,
) -> int:
    """Write the rows and the trust of the closing events' points, and return their number."""
    count, n = 0, pool.picks.shape[1]
    for t in range(len(pool.event)):
        if not closing[pool.event[t]]:
            continue
        standing, outcome, score = pool.standings[t], outcomes[pool.event[t]], pool.terms[SCORE, t]
        views = 0
        for i in range(n):
            views += pool.picks[t, i] > HIDDEN
        if pool.chosen[t]:
            point, unclaimed = trust[count], 1.0
            for i in range(n if len(claims) else 0):
                unclaimed *= max(1 - claims[pool.picks[t, i]], 0.0)
            point.probability = unclaimed * min(max(1 - standing.far, 0.0), standing.ceiling)
            point.blur, point.score, point.likelihood = standing.blur, score, pool.terms[LIKELIHOOD, t]
            outcome.certainty *= unclaimed * min(max(1 - standing.change, 0.0), standing.ceiling)
            if not len(claims) or views == pool.hits[t]:
                outcome.explained += pool.hits[t]
            if not len(claims):  # Each exchange is counted by the two or more points that it displaces.
                outcome.entropy += math.log1p(standing.weight) / 2
            rows[count], count, outcome.points = t, count + 1, outcome.points + 1
        elif is_free(pool.picks, t, pool.owner):
            outcome.lacking += 1 / (
                1 + math.exp(-score - rate_doubt(events[pool.event[t]], 1, pool.hits[t], views))
            )
    return count
