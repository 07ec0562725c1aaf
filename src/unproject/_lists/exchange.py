"""Exchanges: ways to replace some chosen tracks by others that use the same values.

Any other reading differs from the chosen one by connected exchanges. One that gains improves the choice, and
the summed weights of the rest give each point's doubt. They are listed depth first: a displaced track opens
its values, and the open value with the fewest options is covered next, by a track that may displace more, or
by calling it a stray. A branch ends when its running cost passes a limit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from unproject._lists.prices import LARGE, Market
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

FAR, ANY, BLUR, CHANGE, SQUARED = range(5)
"""Columns of a point's weights: of the exchanges that move it far; of all that displace it; of those that
barely move it, times the squared move; its share in those that change which points there are; and the sum
of the squared weights of the first kind."""
_COVERED, _CLOSED = 1, 2
_UNTRIED, _STRAY = -2, -1
_MOST_POOLED = 40
"""Allowances that one search may use. The first roots of an event take most of its work."""


class Reading(NamedTuple):
    """The chosen tracks among all. `points` and `radii` are in units of the noise."""

    event: Ints
    points: Floats
    radii: Floats
    """How far each chosen point may move and be the same."""
    owner: Ints
    tallies: Floats
    """For each event, the strays, misses and points that its rates rest on."""
    penalties: Floats
    """For each event, the cost of a point fewer and of a point more, where their number was stated."""


class Sweep(NamedTuple):
    longest: int
    """The most points that an exchange displaces."""
    limit: float
    allowance: int
    """Options looked at for each point. One search may use those of several."""
    budgets: Ints
    """What is left of each event's allowances."""


class Tally(NamedTuple):
    weights: Floats
    cheapest: Floats
    """For each event, the least cost of an exchange that moves a point far."""
    rival: Ints
    """That exchange: a count, then the tracks, displaced ones as their complements."""
    gains: Ints
    """1 for the tracks that gaining exchanges bring, and -1 for those that they displace."""
    reached: Ints
    """For each track, the root whose search displaced it."""
    cut_short: Ints
    """For each root, whether its search ran out of work."""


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


@bare_kernel
def explore(roots: Ints, market: Market, reading: Reading, sweep: Sweep, tally: Tally, stack: Stack) -> None:
    """List the exchanges that displace each root and no earlier one."""
    for root in roots:
        if tally.gains[root]:
            continue
        event = reading.event[root]
        granted = min(max(sweep.budgets[event], sweep.allowance // 4), sweep.allowance * _MOST_POOLED)
        left = _search(root, market, reading, sweep, tally, stack, granted)
        sweep.budgets[event] -= granted - left
        tally.cut_short[root] = left < 0
        for i in range(market.picks.shape[1]):
            if market.picks[root, i] >= 0:
                stack.state[market.picks[root, i]] = _CLOSED


@bare_step
def _search(
    root: int, market: Market, reading: Reading, sweep: Sweep, tally: Tally, stack: Stack, left: int
) -> int:
    steps, picks = stack.steps, market.picks
    count, gone, level, cost, descend = _displace(root, root, picks, tally, stack, 0, 0), 1, 0, 0.0, True
    while True:
        if descend:
            v, options, looked = _scarcest(market, stack, count, sweep.limit - cost)
            left -= looked
            if v < 0:
                left -= gone * level
                _settle(root, market, reading, tally, stack, gone, level, cost)
            elif options:
                steps[level, 0], steps[level, 1], steps[level, 2] = v, market.offsets[v], _UNTRIED
                steps[level, 3], steps[level, 4], stack.spent[level] = count, gone, cost
                level += 1
        if not level:
            stack.out[root] = 0
            return left
        # Take back the last step, and take the next option for its value.
        at = level - 1
        v, t, cost = steps[at, 0], steps[at, 2], stack.spent[at]
        _mark(picks, stack, v, t, _CLOSED if tally.gains[root] else 0)
        for j in range(steps[at, 4], gone):
            stack.out[stack.displaced[j]] = 0
        count, gone, descend = steps[at, 3], steps[at, 4], False
        if left < 0 or tally.gains[root] or t == _STRAY:
            level -= 1
            continue
        steps[at, 2] = t = _next_cover(market, stack, at, sweep.limit - cost)
        _mark(picks, stack, v, t, _COVERED)
        cost += market.prices[v] if t == _STRAY else market.costs[t]
        for i in range(picks.shape[1] if t >= 0 else 0):
            loser = reading.owner[picks[t, i]]
            if loser >= 0 and not stack.out[loser]:
                count, gone = _displace(root, loser, picks, tally, stack, count, gone), gone + 1
        descend = cost < sweep.limit and gone <= sweep.longest


@bare_step
def _displace(root: int, t: int, picks: Ints, tally: Tally, stack: Stack, count: int, gone: int) -> int:
    """Take a chosen track out and open its values. Returns how many are now open."""
    stack.displaced[gone], stack.out[t] = t, 1
    if not tally.cut_short[tally.reached[t]]:
        tally.reached[t] = root
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            stack.opened[count] = picks[t, i]
            count += 1
    return count


@bare_step
def _mark(picks: Ints, stack: Stack, v: int, t: int, state: int) -> None:
    stack.state[v] = state
    for i in range(picks.shape[1] if t >= 0 else 0):
        if picks[t, i] >= 0:
            stack.state[picks[t, i]] = state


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
def _settle(
    root: int,
    market: Market,
    reading: Reading,
    tally: Tally,
    stack: Stack,
    gone: int,
    level: int,
    cost: float,
) -> None:
    """Nothing is open, so this is an exchange. Make it if it gains, and weigh it if not."""
    event, points, hits = reading.event[root], -gone, 0
    for j in range(gone):
        hits -= market.hits[stack.displaced[j]]
    for j in range(level):
        if stack.steps[j, 2] >= 0:
            points, hits = points + 1, hits + market.hits[stack.steps[j, 2]]
    cost += abs(points) * reading.penalties[event, int(points > 0)]
    if cost < -1e-6:
        for j in range(gone):
            tally.gains[stack.displaced[j]] = -1
        for j in range(level):
            if stack.steps[j, 2] >= 0:
                tally.gains[stack.steps[j, 2]] = 1
        return
    if points or hits:
        cost -= rate_doubt(reading.tallies[event, 0], -hits) + rate_doubt(reading.tallies[event, 2], points)
        cost -= rate_doubt(reading.tallies[event, 1], points * market.picks.shape[1] - hits)
    far = _weigh(reading, tally, stack, gone, level, math.exp(-cost))
    for j in range(gone if far or points else 0):
        tally.weights[stack.displaced[j], CHANGE] += math.exp(-cost) / gone
    if far and cost < tally.cheapest[event] and 0 < points + gone < tally.rival.shape[1] - gone:
        tally.cheapest[event], size = cost, gone
        for j in range(gone):
            tally.rival[event, 1 + j] = ~stack.displaced[j]
        for j in range(level):
            if stack.steps[j, 2] >= 0:
                size += 1
                tally.rival[event, size] = stack.steps[j, 2]
        tally.rival[event, 0] = size


@bare_kernel
def rate_doubt(count: float, change: int) -> float:
    """The log of the weight that a reading gains when a rate that rests on `count` follows its `change`."""
    gain = 0.0
    for step in range(min(change, 0), max(change, 0)):
        gain += math.log(max(count + step, min(count, UNSEEN)) / count)
    return gain if change > 0 else -gain


@bare_step
def _weigh(reading: Reading, tally: Tally, stack: Stack, gone: int, level: int, weight: float) -> bool:
    """Count an exchange against each point that it displaces. Returns whether it moves any far."""
    far = False
    for j in range(gone):
        t, least = stack.displaced[j], math.inf
        for other in range(level):
            if stack.steps[other, 2] >= 0:
                square = 0.0
                for a in range(reading.points.shape[1]):
                    square += (reading.points[stack.steps[other, 2], a] - reading.points[t, a]) ** 2
                least = min(least, square)
        tally.weights[t, ANY] += weight
        if least > reading.radii[t] ** 2:
            tally.weights[t, FAR], far = tally.weights[t, FAR] + weight, True
            tally.weights[t, SQUARED] += weight * weight
        else:
            tally.weights[t, BLUR] += weight * least
    return far


@bare_kernel
def find_homes(rows: Ints, picks: Ints, chosen: Ints, offsets: Ints, reading: Reading, homes: Ints) -> None:
    """Write for each of these tracks the nearest chosen point that is the same point, if there is one.

    In a large event only those that it shares a value with are tried.
    """
    for t in rows:
        first, last, least = offsets[reading.event[t]], offsets[reading.event[t] + 1], 1.0
        for j in range(last - first if last - first <= LARGE else picks.shape[1]):
            other, square = chosen[first + j] if last - first <= LARGE else reading.owner[picks[t, j]], 0.0
            for a in range(reading.points.shape[1]):
                square += ((reading.points[t, a] - reading.points[other, a]) / reading.radii[other]) ** 2
            if other >= 0 and square < least:
                homes[t], least = other, square
