"""Searches each group for exchanges, and sums their weights into the doubt about each chosen point."""

from __future__ import annotations

import math

from unproject._lists.exchange import LONGEST, Ledger, Search, mark, most_exchanges, search_from, squared_move
from unproject._lists.market import LIMIT, NEGLIGIBLE, Group
from unproject._lists.parameters import Parameters
from unproject._lists.records import Records
from unproject._model.likelihood import SOLVED
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, inlined

_SHORT = 4
_SWEEPS = (
    (LONGEST, 0.5, 3_000),
    (_SHORT, 5.0, 20_000),
    (LONGEST, 3.2, 18_000),
    (LONGEST, LIMIT, 5_000),
    (LONGEST, LIMIT, 10_000),
)
"""Searches for exchanges: the most points, the limit on cost, and the options looked at for each point. They
were set on three strip planes with 30 hits, near the most that those can resolve."""
_CONFIRMING, _PLACES = 3, 4
"""The first search finds gains cheaply, and the next two most of the doubt. The fourth confirms that there is
no more. Where tied values make countless exchanges that move no point, the last looks at the others."""
_EASY, _CHEAP = 12, 400
"""Options for each point. If the first search needs fewer than the one, the fourth can do the work of three.
A group in doubt that has needed more than the other is not worth confirming."""
_MOST_WORK, _MOST_POOLED = 50_000_000, 40
"""The options of one sweep, and the points' allowances that one root may use. The first roots need most."""
UNWEIGHED = 0.9
"""The most trust in a point with more rivals than could be listed. Belief propagation misses short loops."""
_UNLISTED, _TEMPERED = 0.035, 0.6
"""As measured on strips: the most doubt that the exchanges of a group that was not confirmed leave out, and
the power of a belief that comes true where even the cheap ones are too many."""


@bare_kernel
def explore(
    search: Search, groups: Records, events: Records, weighed: Bools, chances: Floats, first: int, budget: int
) -> tuple[int, int]:
    """Make the exchanges that gain in stale groups, and weigh the others in the events that are `weighed`.

    A group stays stale if it has gained. Returns the next group after `first`, and the work done.
    """
    market, chosen, standings, work = search.market, search.reading.chosen, search.standings, 0
    for g in range(first, len(groups)):
        group = groups[g]
        if work > budget:
            return g, work
        if not group.stale:
            continue
        members, event = market.members[group.first : group.last], events[group.event]
        _reset(group, members, chosen, chances, standings)
        if len(members) == 1 and market.scores[members[0]] > NEGLIGIBLE:
            continue
        work += _list_exchanges(search, group, event, members, weighed[group.event])
        for t in members:
            chosen[t] = chosen[t] + standings[t].gain > 0
            standings[t].gain = search.stack.out[t] = 0
    return len(groups), work


@bare_step
def _reset(group: Group, members: Ints, chosen: Bools, chances: Floats, standings: Records) -> None:
    group.stale, group.cut_short, group.cheapest = False, False, math.inf
    group.points, group.listed, group.moved, group.room = 0, 0, 0, most_exchanges(len(members)) * 3 // 4
    for t in members:
        standing, group.points = standings[t], group.points + chosen[t]
        standing.far = standing.change = standing.blur = standing.weight = 0.0
        standing.ceiling, standing.believed = 1.0, chances[t]
        standing.cut_short = standing.rival = False


@inlined
def _list_exchanges(search: Search, group: Group, event: Parameters, members: Ints, weighed: bool) -> int:
    """Sweep until there is a gain, or no more to list. Returns the work done."""
    standings, work, confirmed = search.standings, 0, False
    easy = group.points <= _SHORT
    for sweep in range(_PLACES + 1):
        if easy and sweep < _CONFIRMING:
            continue
        if sweep == _CONFIRMING and work > _CHEAP * group.points:
            if group.cut_short or _weigh(search.ledger, group.listed, standings, members) > 3 * (1 - SOLVED):
                continue
        elif sweep == _PLACES:
            if not confirmed:
                _find_variants(search, event.noise, members, group)
            if not group.cut_short:
                break
            group.room = most_exchanges(len(members))
        done, finished = _sweep(search, group, event, members, sweep, easy)
        work, confirmed = work + done, finished and sweep >= _CONFIRMING
        easy |= not sweep and work < _EASY * group.points
        if group.stale or not weighed:
            return work
    _weigh(search.ledger, group.listed, standings, members)
    for j in range(group.moved):
        standings[search.ledger.cheapest[j]].rival = True
    if not confirmed:
        _allow_for_unlisted(standings, members, group.cut_short)
    return work


@inlined
def _sweep(
    search: Search, group: Group, event: Parameters, members: Ints, sweep: int, easy: bool
) -> tuple[int, bool]:
    """Search from each chosen point in turn. Returns the work done, and whether every search was finished."""
    standings, (longest, limit, allowance), finished = search.standings, _SWEEPS[sweep], True
    whole = budget = min(allowance * max(group.points, 10), _MOST_WORK)
    for t in members:
        standings[t].reached, standings[t].exhausted = 0, False
    for t in members:
        standing = standings[t]
        if search.reading.chosen[t] and not standing.gain and (sweep == _PLACES or not standing.cut_short):
            granted = min(max(budget, whole // (4 * max(group.points, 10))), allowance * _MOST_POOLED)
            left = search_from(t, search, group, event, longest, limit, granted)
            budget, standing.exhausted, finished = budget - granted + left, left < 0, finished and left >= 0
    for t in members:
        mark(search.market.picks, search.stack.state, t, 0)
        standing = standings[t]
        if standing.reached and standings[standing.reached - 1].exhausted:
            if sweep == _PLACES and standing.cut_short:
                standing.ceiling = UNWEIGHED
            elif sweep < _CONFIRMING or easy:
                standing.cut_short = group.cut_short = True
    return whole - budget, finished


@bare_kernel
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
def _allow_for_unlisted(standings: Records, members: Ints, cut_short: bool) -> None:
    """Belief propagation sums the many costly exchanges that were not listed, and overstates a large sum."""
    for t in members:
        standing = standings[t]
        excess = 1 - standing.believed - standing.far
        if excess > 0:
            kept = (1 - excess) ** _TEMPERED if cut_short else 1 - excess / (1 + excess / _UNLISTED)
            standing.ceiling = min(standing.ceiling, kept - standing.far)


@bare_step
def _find_variants(search: Search, noise: float, members: Ints, group: Group) -> None:
    """Credit each chosen point with the beliefs in the tracks that are the same point, and bar those.

    In a large group only the points that share a value with a track are tried.
    """
    reading, picks, standings = search.reading, search.market.picks, search.standings
    points, count = search.stack.opened, 0
    for t in members:
        if reading.chosen[t] and group.points <= LONGEST:
            points[count], count = t, count + 1
    for t in members:
        if reading.chosen[t] or not (group.cut_short or standings[t].believed > 1e-4):
            continue
        home, least = -1, math.inf
        for j in range(count or picks.shape[1]):
            other = points[j] if count else reading.owner[picks[t, j]]
            if other >= 0:
                square = squared_move(reading, noise, other, t)
                home, least = (other, square) if square < least else (home, least)
        if home >= 0:
            standings[home].believed += standings[t].believed
            search.stack.out[t] = 1
