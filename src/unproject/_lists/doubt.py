"""Searches each group for exchanges, and sums their weights into the doubt about each chosen point."""

from __future__ import annotations

import math

from unproject._lists.exchange import LONGEST, Ledger, Search, mark, most_exchanges, search_from, squared_move
from unproject._lists.market import LIMIT, NEGLIGIBLE, Group
from unproject._lists.parameters import Parameters
from unproject._lists.records import Records
from unproject._model.likelihood import SOLVED
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_SWEEPS = (
    (LONGEST, 0.5, 3_000),
    (4, 5.0, 20_000),
    (LONGEST, 3.2, 18_000),
    (4, LIMIT, 10_000),
    (LONGEST, LIMIT, 6_000),
    (LONGEST, 3.2, 18_000),
)
"""Searches for exchanges: the most points, the limit on cost, and the options looked at for each point. They
were set on three strip planes with 30 hits, near the most that those can resolve."""
_GAINING, _WEIGHING, _CONFIRMING, _PLACES = 0, 1, 3, 5
"""The first of each kind. One finds gains cheaply; two weigh the doubt; two look further if there is little;
and where tied values make countless exchanges that move no point, the last looks at the others."""
_MOST_WORK, _MOST_POOLED = 50_000_000, 40
"""The options of one sweep, and the points' allowances that one root may use. The first roots need most."""
UNWEIGHED = 0.9
"""The most trust in a point with more rivals than could be listed. Belief propagation misses short loops."""
_UNFOUND = 0.05
"""The weight kept for readings that no exchange reaches, in which belief propagation's doubts come true."""


@bare_kernel
def explore(
    search: Search, groups: Records, events: Records, weighed: Bools, chances: Floats, first: int, budget: int
) -> tuple[int, int]:
    """Make the exchanges that gain in stale groups, and weigh the others in the events that are `weighed`.

    A group stays stale if it has gained. Returns the next group after `first`, and the work done.
    """
    market, standings, work = search.market, search.standings, 0
    for g in range(first, len(groups)):
        if work > budget:
            return g, work
        group = groups[g]
        if group.stale:
            members, event = market.members[group.first : group.last], events[group.event]
            group.stale, group.cut_short, group.cheapest = False, False, math.inf
            for t in members:
                standing = standings[t]
                standing.far = standing.change = standing.blur = standing.weight = 0.0
                standing.ceiling, standing.believed = 1.0, chances[t]
                standing.cut_short = standing.rival = False
            if len(members) > 1 or market.scores[members[0]] < NEGLIGIBLE:
                work += _explore_group(search, group, event, members, weighed[group.event])
    return len(groups), work


@bare_step
def _explore_group(search: Search, group: Group, event: Parameters, members: Ints, weighed: bool) -> int:
    chosen, standings, ledger, work, points = search.reading.chosen, search.standings, search.ledger, 0, 0
    group.listed, group.moved, group.room = 0, 0, most_exchanges(len(members)) * 3 // 4
    for t in members:
        points += chosen[t]
    doubtful = False
    for sweep in range(len(_SWEEPS)):
        longest, limit, allowance = _SWEEPS[sweep]
        if points <= _SWEEPS[_WEIGHING][0] and sweep not in (_CONFIRMING - 3 * (not weighed), _PLACES):
            continue  # One sweep lists all that a few points have.
        if sweep == _CONFIRMING:
            doubtful = (
                _weigh(ledger, group.listed, standings, members) > 3 * (1 - SOLVED) and points <= LONGEST
            )
        if (doubtful and sweep in (_CONFIRMING, _CONFIRMING + 1)) or (
            sweep == _PLACES and not group.cut_short
        ):
            continue
        if sweep == _PLACES:
            group.room = most_exchanges(len(members))
            _find_variants(search, event.noise, members, points, True)
        work += _sweep(search, group, event, members, longest, limit, allowance, points, sweep)
        if group.stale or not weighed:
            break
    for t in members:
        chosen[t] = chosen[t] + standings[t].gain > 0
        standings[t].gain = search.stack.out[t] = 0
    if weighed and not group.stale:
        _weigh(ledger, group.listed, standings, members)
        for j in range(group.moved):
            standings[ledger.cheapest[j]].rival = True
        if points > 2 * _SWEEPS[_WEIGHING][0] and not group.cut_short:
            _find_variants(search, event.noise, members, points, False)
        for t in members:
            standing = standings[t]
            if points > 2 * _SWEEPS[_WEIGHING][0] and points <= 60 and standing.believed < UNWEIGHED:
                standing.ceiling = min(standing.ceiling, 1 - _UNFOUND * (1 - standing.believed))
    return work


@bare_step
def _sweep(
    search: Search,
    group: Group,
    event: Parameters,
    members: Ints,
    longest: int,
    limit: float,
    allowance: int,
    points: int,
    sweep: int,
) -> int:
    """Search from each chosen point in turn, and return the work done."""
    standings, picks = search.standings, search.market.picks
    whole = budget = min(allowance * max(points, 10), _MOST_WORK)
    for t in members:
        standings[t].reached, standings[t].exhausted = 0, False
    for t in members:
        standing = standings[t]
        if search.reading.chosen[t] and not standing.gain and standing.cut_short == (sweep == _PLACES):
            granted = min(max(budget, whole // (4 * max(points, 10))), allowance * _MOST_POOLED)
            left = search_from(t, search, group, event, longest, limit, granted)
            budget, standing.exhausted = budget - granted + left, left < 0
    for t in members:
        mark(picks, search.stack.state, t, 0)
        standing = standings[t]
        if standing.reached and standings[standing.reached - 1].exhausted:
            if sweep == _PLACES:
                standing.ceiling = min(standing.believed, UNWEIGHED)
            elif sweep < _CONFIRMING or points <= _SWEEPS[_WEIGHING][0]:
                standing.cut_short = group.cut_short = True
    return whole - budget


@bare_step
def _weigh(ledger: Ledger, listed: int, standings: Records, members: Ints) -> float:
    """Turn the weights of the exchanges into chances. Returns the points that they are expected to move far.

    Exchanges that displace the same point exclude each other, so each is weighed against all those of its
    most contested point.
    """
    for t in members:
        standings[t].far = standings[t].change = standings[t].blur = standings[t].weight = 0.0
    doubt = 0.0
    for counting in range(2):
        first = 0
        for x in range(listed):
            exchange, most = ledger.exchanges[x], 0.0
            for j in range(first, exchange.last):
                standings[ledger.moves[j].track].weight += 0.0 if counting else exchange.weight
                most = max(most, standings[ledger.moves[j].track].weight)
            chance = exchange.weight / (1 + most)
            for j in range(first, exchange.last if counting else 0):
                standing, square = standings[ledger.moves[j].track], ledger.moves[j].square
                standing.change += exchange.changing * chance / (exchange.last - first)
                if square == math.inf:
                    standing.far, doubt = standing.far + chance, doubt + chance
                else:
                    standing.blur += chance * square
            first = exchange.last
    return doubt


@bare_step
def _find_variants(search: Search, noise: float, members: Ints, points: int, barred: bool) -> None:
    """Credit each chosen point with the beliefs in the tracks that are the same point, and maybe bar those.

    In a large group only the points that share a value with a track are tried.
    """
    reading, picks, standings, few = search.reading, search.market.picks, search.standings, points <= LONGEST
    for t in members:
        if reading.chosen[t] or not (barred or standings[t].believed > 1e-4):
            continue
        home, least = -1, math.inf
        for j in range(len(members) if few else picks.shape[1]):
            other = members[j] if few else reading.owner[picks[t, j]]
            if other >= 0 and reading.chosen[other]:
                square = squared_move(reading, noise, other, t)
                home, least = (other, square) if square < least else (home, least)
        if home >= 0:
            standings[home].believed = min(standings[home].believed + standings[t].believed, 1.0)
            search.stack.out[t] = barred
