"""Sums a final choice up: the trust in each point, and the outcome of each event."""

from __future__ import annotations

import math
from typing import NamedTuple

from unproject._lists.market import is_free
from unproject._lists.noise import cost_of_level
from unproject._lists.parameters import rate_doubt
from unproject._lists.records import Records
from unproject._lists.score import HIDDEN, LIKELIHOOD, SCORE
from unproject._model.likelihood import MISSTATED
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel

_KNOWN_INSTRUMENT = 3.0
"""The prior log odds that values come from points, if their noise is known and far below their spread."""
_PROVEN_BATCH = 5.0
"""What is added to that once a batch's first events have been seen to hold points."""
UNTESTABLE = 50.0
"""Log odds that stand for certainty."""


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


class Chosen(NamedTuple):
    event: Ints
    picks: Ints
    hits: Ints
    chosen: Bools
    owner: Ints
    terms: Floats
    standings: Records
    penalties: Floats


@bare_kernel
def add_priors(
    totals: Ints, proven: bool, scales: Records, events: Records, outcomes: Records, odds: Floats
) -> None:
    """Add to each event's significance the other readings' weight, and the prior odds on points."""
    for e in range(len(odds)):
        event, outcome = events[e], outcomes[e]
        if event.freedom < math.inf:
            prior = (event.known > 0) * math.log(MISSTATED) - cost_of_level(event.freedom)
        else:
            # An instrument is expected to record points, but not to bury them under strays.
            sharp = min(math.log(scales[e].spread / event.noise), _KNOWN_INSTRUMENT)
            prior = sharp * min(2 * outcome.explained / totals[e], 1.0) + _PROVEN_BATCH * proven
        odds[e] = odds[e] + outcome.entropy + prior if outcome.points else -UNTESTABLE


@bare_kernel
def note_search(closing: Bools, thorough: Bools, unlisted: Bools, outcomes: Records, views: Records) -> None:
    """Record how the search for checked tracks ended, and what it left."""
    for e in range(len(closing)):
        if closing[e]:
            outcomes[e].thorough, outcomes[e].lacking = thorough[e], outcomes[e].lacking + unlisted[e]
            for i in range(views.shape[1]):
                views[e, i].leftovers = views[e, i].strays


@bare_kernel
def add_claims(picks: Ints, chances: Floats, claims: Floats) -> None:
    """Add up, for each value, the chances of the tracks that take it."""
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            claims[picks[t, i]] += chances[t] * (picks[t, i] >= 0)


@bare_kernel
def sum_up(
    closing: Bools,
    pool: Chosen,
    claims: Floats,
    events: Records,
    outcomes: Records,
    rows: Ints,
    trust: Records,
) -> int:
    """Write the rows and the trust of the closing events' points, and return their number."""
    count, n = 0, pool.picks.shape[1]
    for t in range(len(pool.event)):
        e, hits, score, views = pool.event[t], pool.hits[t], pool.terms[SCORE, t], 0
        if not (closing[e] and (pool.chosen[t] or is_free(pool.picks, t, pool.owner))):
            continue
        for i in range(n):
            views += pool.picks[t, i] > HIDDEN
        # The chance that the track should be left out after all, or brought in, needs no search.
        sign, outcome = 1 - 2 * pool.chosen[t], outcomes[e]
        # A point that most views miss is an odd one, which its score allows for and no rate follows.
        following = rate_doubt(events[e], sign, sign * hits, min(views, 2 * hits))
        other = 1 / (1 + math.exp(pool.chosen[t] * pool.penalties[e, 0] - sign * score - following))
        if not pool.chosen[t]:
            outcome.lacking += other
            continue
        standing, point, unclaimed = pool.standings[t], trust[count], 1.0
        for i in range(n if len(claims) else 0):
            unclaimed *= max(1 - claims[pool.picks[t, i]], 0.0)
        ceiling = min(standing.ceiling, 1 - other)
        point.probability = unclaimed * max(min(1 - standing.far, ceiling), 0.0)
        point.blur, point.score, point.likelihood = standing.blur, score, pool.terms[LIKELIHOOD, t]
        outcome.certainty *= unclaimed * max(min(1 - standing.change, ceiling), 0.0)
        outcome.explained += hits * (not len(claims) or views == hits)
        # Each exchange is counted by the two or more points that it displaces.
        outcome.entropy += 0.0 if len(claims) else math.log1p(standing.weight) / 2
        rows[count], count, outcome.points = t, count + 1, outcome.points + 1
    return count
