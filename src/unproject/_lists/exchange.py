"""Exchanges: ways to replace some chosen tracks by others that use the same values.

Any other reading differs from the chosen one by connected exchanges. They are listed depth first: a displaced
track opens its values, and the open value with the fewest options is covered next, by a track that may
displace more, or by calling it a stray. A branch ends when its running cost passes a limit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.market import Group, Market
from unproject._lists.parameters import Parameters, rate_doubt
from unproject._lists.records import Records, blank_records
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_step, formula

LONGEST = 40
"""The most points that an exchange displaces."""
_COVERED, _CLOSED = 1, 2
_UNTRIED, _STRAY = -2, -1
_SCATTERING = 0x5851F42D4C957F2D


class Standing:
    """Of a track. The first four are chances or weights of the exchanges that displace it."""

    far: float
    """That it is moved far, or dropped."""
    change: float
    """Its share in the chance of the exchanges that change which points there are."""
    blur: float
    """The expected square of its move, when that is not far."""
    weight: float
    """Of all of them."""
    ceiling: float
    """The most trust that it can have, where not all of them could be looked at."""
    believed: float
    """Its chance together with its variants', by belief propagation."""
    gain: int
    """1 if an exchange that gains brings it, and -1 if one displaces it."""
    reached: int
    """One more than the root whose search displaced it."""
    exhausted: bool
    """Whether the search from it ran out of work."""
    cut_short: bool
    """Whether one that displaced it did."""
    rival: bool
    """Whether its group's cheapest exchange brings or displaces it."""


class Exchange:
    key: int
    slot: int
    last: int
    """Where its displaced points end among the moves."""
    weight: float
    changing: bool
    """Whether it changes which points there are."""


class Move:
    track: int
    square: float
    """In units of the noise. Infinite if no new track is the same point."""


class Reading(NamedTuple):
    """The chosen tracks among all."""

    chosen: Bools
    owner: Ints
    points: Floats
    errors: Floats
    radius: float
    """How many standard errors a point may move and be the same."""
    penalties: Floats


class Ledger(NamedTuple):
    """The exchanges of one group, each listed once however many searches find it."""

    exchanges: Records
    moves: Records
    slots: Ints
    """A hash table of the exchanges. An entry counts only if its exchange points back, so none is cleared."""
    cheapest: Ints
    """The tracks of the group's cheapest exchange."""


class Stack(NamedTuple):
    state: Ints
    """For each value, whether it is covered anew or closed to this root. Picks below zero read zeros."""
    out: Ints
    """For each track, whether it may not be brought in."""
    opened: Ints
    displaced: Ints
    steps: Ints
    """For each level: the value branched on, the next user, the cover, and the two lengths before it."""
    spent: Floats


class Search(NamedTuple):
    """All that a search reads and writes."""

    market: Market
    reading: Reading
    standings: Records
    ledger: Ledger
    stack: Stack


@formula
def most_exchanges(tracks: int) -> int:
    """That are listed for a group of so many tracks."""
    return min(40 * tracks, 2 * tracks + 2**15)


def make_search(market: Market, reading: Reading, standings: Records) -> Search:
    count, n = market.picks.shape
    room, most = (min(LONGEST, count) + n + 1) * n, most_exchanges(count)
    ledger = Ledger(
        blank_records(Exchange, most),
        blank_records(Move, 8 * most),
        np.empty(2 * most, np.intp),
        np.empty(2 * room, np.intp),
    )
    marks = np.zeros(len(reading.owner), np.uint8), np.zeros(count, np.uint8)
    lists = np.empty(room, np.intp), np.empty(room, np.intp), np.empty((room, 5), np.intp)
    return Search(market, reading, standings, ledger, Stack(*marks, *lists, np.empty(room)))


@bare_step
def search_from(
    root: int, search: Search, group: Group, event: Parameters, longest: int, limit: float, left: int
) -> int:
    """List the exchanges that displace the root and no earlier one. Returns what is `left` of the work."""
    market, stack, standings = search.market, search.stack, search.standings
    steps, picks = stack.steps, market.picks
    count, gone, level, cost, descend = _displace(root, root, picks, standings, stack, 0, 0), 1, 0, 0.0, True
    while True:
        if descend:
            v, options, looked = _scarcest(market, stack, count, limit - cost)
            left -= looked
            if v < 0:
                left = left - gone * level if _settle(search, group, event, gone, level, cost) else -1
            elif options:
                steps[level, 0], steps[level, 1], steps[level, 2] = v, market.offsets[v], _UNTRIED
                steps[level, 3], steps[level, 4], stack.spent[level] = count, gone, cost
                level += 1
        if not level:
            stack.out[root] = 0
            mark(picks, stack.state, root, _CLOSED)
            return left
        # Take back the last step, and take the next option for its value.
        at = level - 1
        v, t, cost = steps[at, 0], steps[at, 2], stack.spent[at]
        stack.state[v] = _CLOSED if standings[root].gain else 0
        mark(picks, stack.state, t, stack.state[v])
        for j in range(steps[at, 4], gone):
            stack.out[stack.displaced[j]] = 0
        count, gone, descend = steps[at, 3], steps[at, 4], False
        if left < 0 or standings[root].gain or t == _STRAY:
            level -= 1
            continue
        steps[at, 2] = t = _next_cover(market, stack, at, limit - cost)
        stack.state[v] = _COVERED
        mark(picks, stack.state, t, _COVERED)
        cost += market.prices[v] if t == _STRAY else market.costs[t]
        for i in range(picks.shape[1] if t >= 0 else 0):
            loser = search.reading.owner[picks[t, i]]
            if loser >= 0 and not stack.out[loser]:
                count, gone = _displace(root, loser, picks, standings, stack, count, gone), gone + 1
        descend = cost < limit and gone <= longest


@bare_step
def _displace(root: int, t: int, picks: Ints, standings: Records, stack: Stack, count: int, gone: int) -> int:
    """Take a chosen track out and open its values. Returns how many are now open."""
    stack.displaced[gone], stack.out[t] = t, 1
    if not (standings[t].reached and standings[standings[t].reached - 1].exhausted):
        standings[t].reached = root + 1
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            stack.opened[count] = picks[t, i]
            count += 1
    return count


@bare_step
def mark(picks: Ints, states: Ints, t: int, state: int) -> None:
    """Give a state to the values of a track, if `t` is one."""
    for i in range(picks.shape[1] if t >= 0 else 0):
        if picks[t, i] >= 0:
            states[picks[t, i]] = state


@bare_step
def _is_blocked(picks: Ints, stack: Stack, t: int) -> bool:
    blocked = stack.out[t]
    for i in range(picks.shape[1]):
        blocked |= stack.state[picks[t, i]]
    return bool(blocked)


@bare_step
def _scarcest(market: Market, stack: Stack, count: int, room: float) -> tuple[int, int, int]:
    """The open value with the fewest options, or -1; their number; and the work done."""
    fewest, scarcest, looked = 1 << 30, -1, 4
    for j in range(count):
        v = stack.opened[j]
        if stack.state[v]:
            continue
        options = int(market.prices[v] < room)
        for u in range(market.offsets[v], market.offsets[v + 1]):
            if market.costs[market.users[u]] >= room or options >= fewest:
                break
            options += not _is_blocked(market.picks, stack, market.users[u])
            looked += 1
        if options < fewest:
            fewest, scarcest = options, v
            if options <= 1:
                break
    return scarcest, fewest, looked


@bare_step
def _next_cover(market: Market, stack: Stack, at: int, room: float) -> int:
    while stack.steps[at, 1] < market.offsets[stack.steps[at, 0] + 1]:
        t = market.users[stack.steps[at, 1]]
        stack.steps[at, 1] += 1
        if market.costs[t] >= room:
            break
        if not _is_blocked(market.picks, stack, t):
            return int(t)
    return _STRAY


@bare_step
def _settle(search: Search, group: Group, event: Parameters, gone: int, level: int, cost: float) -> bool:
    """Nothing is open, so this is an exchange. Make it if it gains, and list it if not and there is room."""
    market, stack, ledger = search.market, search.stack, search.ledger
    points = hits = key = 0
    for j in range(gone + level):
        t, sign = (stack.displaced[j], -1) if j < gone else (stack.steps[j - gone, 2], 1)
        if t >= 0:
            points, hits = points + sign, hits + sign * market.hits[t]
            scattered = (t + 1) * _SCATTERING
            key += (scattered ^ scattered >> 29) * _SCATTERING
    cost += abs(points) * search.reading.penalties[group.event, int(points > 0)]
    if cost < -1e-6:
        for j in range(_tracks_of(stack, gone, level, ledger.cheapest)):
            search.standings[ledger.cheapest[j]].gain = -1 if j < gone else 1
        group.stale = True
        return True
    count = group.listed
    first = ledger.exchanges[count - 1].last if count else 0
    if count == group.room or first + gone > 8 * group.room:
        return False
    slot = _free_slot(ledger, group, key)
    if slot < 0:
        return True
    cost -= rate_doubt(event, points, hits, market.picks.shape[1]) if points or hits else 0.0
    far = _list_moves(search, event.noise, gone, level, first)
    new, ledger.slots[slot], group.listed = ledger.exchanges[count], count, count + 1
    new.key, new.slot, new.last = key, slot, first + gone
    new.weight, new.changing = math.exp(-cost), far or points != 0
    if far and cost < group.cheapest and points + gone > 0:
        group.cheapest, group.moved = cost, _tracks_of(stack, gone, level, ledger.cheapest)
    return True


@bare_step
def _tracks_of(stack: Stack, gone: int, level: int, tracks: Ints) -> int:
    """Write the displaced tracks, then those brought in. Returns their number."""
    for j in range(gone):
        tracks[j] = stack.displaced[j]
    for j in range(level):
        if stack.steps[j, 2] >= 0:
            tracks[gone], gone = stack.steps[j, 2], gone + 1
    return gone


@bare_step
def _free_slot(ledger: Ledger, group: Group, key: int) -> int:
    """Where a key belongs in the hash table, or -1 if it is there."""
    size = 2 * most_exchanges(group.last - group.first)
    slot = (key >> 20) % size
    while 0 <= ledger.slots[slot] < group.listed and ledger.exchanges[ledger.slots[slot]].slot == slot:
        if ledger.exchanges[ledger.slots[slot]].key == key:
            return -1
        slot = (slot + 1) % size
    return slot


@bare_step
def _list_moves(search: Search, noise: float, gone: int, level: int, first: int) -> bool:
    """Write how far each displaced point is from the nearest new one. Returns whether any is far."""
    stack, far = search.stack, False
    for j in range(gone):
        move = search.ledger.moves[first + j]
        move.track, move.square = stack.displaced[j], math.inf
        for other in range(level):
            if stack.steps[other, 2] >= 0:
                square = squared_move(search.reading, noise, move.track, stack.steps[other, 2])
                move.square = min(move.square, square)
        far |= move.square == math.inf
    return far


@bare_step
def squared_move(reading: Reading, noise: float, t: int, other: int) -> float:
    """From a point to another track's, in units of the noise. Infinite if that is not the same point."""
    square = 0.0
    for a in range(reading.points.shape[1]):
        square += ((reading.points[other, a] - reading.points[t, a]) / noise) ** 2
    return square if square <= (reading.radius * reading.errors[t]) ** 2 else math.inf
