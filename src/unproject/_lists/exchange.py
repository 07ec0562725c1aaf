"""Exchanges: ways to replace some chosen tracks by others that use the same values.

Any rival solution differs from the chosen one by connected exchanges, so listing those that cost little
gives each point's doubt, and one that gains improves the choice. They are found depth first: a displaced
track opens its values, and the open value with the fewest options is covered next, by a track that may
displace more, or by calling it a stray.

Each chosen track's score is spread over its values as prices, so that a step costs the prices that it pays
less the score that it brings. Prices are balanced to make rivals look dear, and a branch ends when its
running cost passes a limit.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel

LIMIT = 7.0
"""Exchanges that cost more than this in log-likelihood add no doubt to speak of."""
_BALANCING_SWEEPS = 10
_SOFTNESS = 0.35
"""Of the minimum over a value's rivals that balancing evens out."""
FAR, NEAR, BLUR = range(3)
"""Columns of the tally: the odds on the best exchange that moves a point far; the summed odds on those that
barely move it; and the same weighted by the squared move."""


@kernel
def admit(order: Ints, picks: Ints, size: int) -> Ints:
    """Take tracks in the given order unless they clash. Returns the owner of each value, or -1."""
    owner = np.empty(size, np.intp)
    for v in range(size):
        owner[v] = -1
    for t in order:
        clash = False
        for i in range(picks.shape[1]):
            clash |= picks[t, i] >= 0 and owner[picks[t, i]] >= 0
        for i in range(0 if clash else picks.shape[1]):
            if picks[t, i] >= 0:
                owner[picks[t, i]] = t
    return owner


@kernel
def index_users(picks: Ints, size: int) -> tuple[Ints, Ints]:
    """The tracks that use each value, as offsets into one list."""
    offsets, users = np.empty(size + 2, np.intp), np.empty(picks.size, np.intp)
    for v in range(size + 2):
        offsets[v] = 0
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            offsets[picks[t, i] + 2] += 1 if picks[t, i] >= 0 else 0
    for v in range(size):
        offsets[v + 2] += offsets[v + 1]
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                users[offsets[picks[t, i] + 1]] = t
                offsets[picks[t, i] + 1] += 1
    return offsets, users


@kernel
def set_prices(
    picks: Ints, scores: Floats, hits: Ints, rows: Ints, chosen: Ints, offsets: Ints, users: Ints
) -> tuple[Floats, Floats]:
    """The price of each value and the cost of the tracks in `rows`. Users are put in order of cost."""
    n, size = picks.shape[1], len(offsets) - 2
    prices, costs, pressure = np.empty(size), np.empty(len(scores)), np.empty(n)
    appeal = np.empty(len(scores))
    for v in range(size):
        prices[v] = 0.0
    for t in range(len(scores)):
        costs[t] = 0.0
    for t in chosen:
        for i in range(n):
            if picks[t, i] >= 0:
                prices[picks[t, i]] = scores[t] / hits[t]
    for sweep in range(_BALANCING_SWEEPS + 1):
        # Between the first sweep and the last, appeal is kept up by products.
        for t in rows[: 0 if sweep % _BALANCING_SWEEPS else len(rows)]:
            costs[t] = -scores[t]
            for i in range(n):
                costs[t] += prices[picks[t, i]] if picks[t, i] >= 0 else 0.0
            if not sweep:
                appeal[t] = math.exp(-costs[t] / _SOFTNESS) if costs[t] > -100 * _SOFTNESS else 1e43
        for t in chosen[: len(chosen) if sweep < _BALANCING_SWEEPS else 0]:
            mean, rivals = 0.0, 0
            for i in range(n):
                rivals += offsets[picks[t, i] + 1] - offsets[picks[t, i]] - 1 if picks[t, i] >= 0 else 0
            for i in range(n if rivals else 0):
                v = picks[t, i]
                if v >= 0:
                    total = 1e-9 + (math.exp(-prices[v] / _SOFTNESS) if prices[v] < 20 * _SOFTNESS else 0.0)
                    for e in range(offsets[v], offsets[v + 1]):
                        total += appeal[users[e]] if users[e] != t else 0.0
                    pressure[i] = math.log(total if total < 1e50 else 1e50)
                    mean += pressure[i] / hits[t]
            for i in range(n if rivals else 0):
                v = picks[t, i]
                if v >= 0:
                    step = (pressure[i] - mean) * (1.0 if hits[t] <= 3 else 0.5)
                    prices[v] += _SOFTNESS * step
                    factor = math.exp(-step)
                    for e in range(offsets[v], offsets[v + 1]):
                        appeal[users[e]] *= factor
    for v in range(size):
        for e in range(offsets[v] + 1, offsets[v + 1]):
            t, at = users[e], e
            while at > offsets[v] and costs[users[at - 1]] > costs[t]:
                users[at] = users[at - 1]
                at -= 1
            users[at] = t
    return prices, costs


@kernel
def explore(
    roots: Ints,
    event: Ints,
    picks: Ints,
    points: Floats,
    owner: Ints,
    offsets: Ints,
    users: Ints,
    prices: Floats,
    costs: Floats,
    radii: Floats,
    longest: int,
    limit: float,
    budgets: Ints,
    tally: Floats,
    cheapest: Floats,
    rival: Ints,
    gains: Ints,
) -> None:
    """List the exchanges that displace each root and no earlier one. `points` are in units of the noise.

    An exchange displaces at most `longest` points. Those that gain set `gains` to 1 for the tracks that they
    bring and -1 for those that they displace. The others add to `tally`, and each event's cheapest far one is
    written to its row of `rival`: a count, then the tracks, displaced ones as their complements. Work is
    taken from each event's entry in `budgets`.
    """
    n, d = picks.shape[1], points.shape[1]
    # A value's state is 1 once it is covered anew, and 2 if it is closed to this root. Misses read the last.
    state, out = np.empty(len(owner) + 1, np.uint8), np.empty(len(picks), np.uint8)
    for v in range(len(owner) + 1):
        state[v] = 0
    for t in range(len(picks)):
        out[t] = 0
    room = (longest + n) * n
    opened, displaced = np.empty(room, np.intp), np.empty(room, np.intp)
    branch, cursor, cover = np.empty(room, np.intp), np.empty(room, np.intp), np.empty(room, np.intp)
    marks, spent = np.empty((room, 2), np.intp), np.empty(room)
    for root in roots:
        e = event[root]
        if gains[root] or budgets[e] < 0:
            continue
        displaced[0], out[root], gone, count, level, cost, descend = root, 1, 1, 0, 0, 0.0, True
        for i in range(n):
            if picks[root, i] >= 0:
                opened[count] = picks[root, i]
                count += 1
        while True:
            if descend:
                # 1. Find the open value with the fewest options.
                fewest, v, looked = 1 << 30, -1, 4
                for j in range(count):
                    w = opened[j]
                    if state[w]:
                        continue
                    options = 1 if cost + prices[w] < limit else 0
                    for u in range(offsets[w], offsets[w + 1]):
                        t = users[u]
                        if cost + costs[t] >= limit or options >= fewest:
                            break
                        blocked = out[t]
                        for i in range(n):
                            blocked |= state[picks[t, i]]
                        options += 0 if blocked else 1
                        looked += 1
                    if options < fewest:
                        fewest, v = options, w
                        if options <= 1:
                            break
                budgets[e] -= looked
                if v >= 0 and fewest:
                    branch[level], cursor[level], cover[level], spent[level] = v, offsets[v], -2, cost
                    marks[level, 0], marks[level, 1] = count, gone
                    level += 1
                elif v < 0 and cost < -1e-6 and not gains[root]:
                    # 2a. Nothing is open, and the exchange gains. Its values are closed below.
                    for j in range(gone):
                        gains[displaced[j]] = -1
                    for j in range(level):
                        if cover[j] >= 0:
                            gains[cover[j]] = 1
                elif v < 0:
                    # 2b. Nothing is open: weigh the exchange against each point that it displaces.
                    weight, far = math.exp(-cost), False
                    for j in range(gone):
                        least = math.inf
                        for other in range(level):
                            if cover[other] >= 0:
                                square = 0.0
                                for a in range(d):
                                    square += (points[cover[other], a] - points[displaced[j], a]) ** 2
                                least = square if square < least else least
                        if least > radii[displaced[j]] ** 2:
                            tally[displaced[j], FAR] = max(tally[displaced[j], FAR], weight)
                            far = True
                        elif gone <= 2:
                            tally[displaced[j], NEAR] += weight
                            tally[displaced[j], BLUR] += weight * least
                    budgets[e] -= gone * level
                    if far and cost < cheapest[e] and gone + level < rival.shape[1]:
                        cheapest[e], rival[e, 0] = cost, gone
                        for j in range(gone):
                            rival[e, 1 + j] = ~displaced[j]
                        for j in range(level):
                            if cover[j] >= 0:
                                rival[e, 0] += 1
                                rival[e, rival[e, 0]] = cover[j]
            if not level:
                break
            # 3. Take back the last step, and take the next option for its value.
            at = level - 1
            v, t, cost = branch[at], cover[at], spent[at]
            after = 2 if gains[root] else 0
            state[v] = after
            for i in range(n if t >= 0 else 0):
                if picks[t, i] >= 0:
                    state[picks[t, i]] = after
            for j in range(marks[at, 1], gone):
                out[displaced[j]] = 0
            count, gone, descend = marks[at, 0], marks[at, 1], False
            if budgets[e] < 0 or gains[root] or t == -1:
                level -= 1
                continue
            while cursor[at] < offsets[v + 1] and not descend:
                t = users[cursor[at]]
                cursor[at] += 1
                blocked = 1 if out[t] or cost + costs[t] >= limit else 0
                for i in range(n):
                    blocked |= state[picks[t, i]]
                descend = not blocked
            if not descend:
                cover[at], state[v], cost = -1, 1, cost + prices[v]
                descend = cost < limit
                continue
            cover[at], cost = t, cost + costs[t]
            for i in range(n):
                if picks[t, i] < 0:
                    continue
                state[picks[t, i]], loser = 1, owner[picks[t, i]]
                if loser >= 0 and not out[loser]:
                    displaced[gone], out[loser] = loser, 1
                    gone += 1
                    for other in range(n):
                        if picks[loser, other] >= 0:
                            opened[count] = picks[loser, other]
                            count += 1
            descend = gone <= longest
        out[root] = 0
        for i in range(n):
            if picks[root, i] >= 0:
                state[picks[root, i]] = 2
