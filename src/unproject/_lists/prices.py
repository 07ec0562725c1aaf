"""Prices for the values, which let a search for exchanges see early that a branch costs too much.

Each chosen track's score is spread over its values, so that another track costs the prices that it pays less
the score that it brings. The shares are balanced to make rivals look dear.
"""

from __future__ import annotations

import math

from unproject._lists.market import Market
from unproject._lists.records import Records
from unproject._model.types import Bools, Floats
from unproject._numerics.jit import bare_kernel, bare_step

_SWEEPS, _SHORT_SWEEPS = 8, 2
"""Of balancing, in groups whose exchanges may be long, and in smaller and sparser ones."""
_LONG = (12, 1000)
"""The range of the tracks in the former."""
_SOFTNESS = 0.35
"""Of the minimum over a value's rivals that balancing evens out."""


@bare_kernel
def set_prices(market: Market, groups: Records, chosen: Bools, appeal: Floats, pressure: Floats) -> None:
    """Price the values of the stale groups. The last two are work space, for each track and each view."""
    picks = market.picks
    for g in range(len(groups)):
        members = market.members[groups[g].first : groups[g].last if groups[g].stale else 0]
        for priced in range(2):
            for t in members:
                for i in range(picks.shape[1] * (chosen[t] == priced)):
                    if picks[t, i] >= 0:
                        market.prices[picks[t, i]] = priced * market.scores[t] / market.hits[t]
        if len(members) > 1:
            for t in members:
                appeal[t] = math.exp(min(-_cost(market, t) / _SOFTNESS, 100.0))
            for _ in range(_SWEEPS if _LONG[0] <= len(members) <= _LONG[1] else _SHORT_SWEEPS):
                for t in members:
                    if chosen[t]:
                        _balance(market, t, appeal, pressure)
        for t in members:
            market.costs[t] = _cost(market, t)
    for v in range(len(market.prices)):
        first, last = market.offsets[v], market.offsets[v + 1]
        for e in range(
            first + 1, last if last > first + 1 and groups[market.group[market.users[first]]].stale else 0
        ):
            t, at = market.users[e], e
            while at > first and market.costs[market.users[at - 1]] > market.costs[t]:
                market.users[at] = market.users[at - 1]
                at -= 1
            market.users[at] = t


@bare_step
def _cost(market: Market, t: int) -> float:
    cost = -market.scores[t]
    for i in range(market.picks.shape[1]):
        cost += market.prices[market.picks[t, i]] if market.picks[t, i] >= 0 else 0.0
    return cost


@bare_step
def _balance(market: Market, t: int, appeal: Floats, pressure: Floats) -> None:
    """Move a chosen track's prices towards the values whose rivals are cheapest, if it has any."""
    picks, offsets, users, rivalry, mean = market.picks, market.offsets, market.users, 0.0, 0.0
    for i in range(picks.shape[1]):
        pressure[i], v = 0.0, picks[t, i]
        for e in range(offsets[v], offsets[v + 1]) if v >= 0 else range(0, 0):
            pressure[i] += appeal[users[e]] if users[e] != t else 0.0
        rivalry += pressure[i]
    if rivalry < 1e-9:
        return
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            price = market.prices[picks[t, i]]
            as_stray = math.exp(min(-price / _SOFTNESS, 100.0)) if price < 20 * _SOFTNESS else 0.0
            pressure[i] = math.log(min(1e-9 + pressure[i] + as_stray, 1e50))
            mean += pressure[i] / market.hits[t]
    for i in range(picks.shape[1]):
        v = picks[t, i]
        if v >= 0:
            step = (pressure[i] - mean) * (1.0 if market.hits[t] <= 3 else 0.5)
            market.prices[v] += _SOFTNESS * step
            factor = math.exp(-step)
            for e in range(offsets[v], offsets[v + 1]):
                appeal[users[e]] *= factor
