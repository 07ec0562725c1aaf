"""Prices for the values, which let a search for exchanges see early that a branch costs too much.

Each chosen track's score is spread over its values, so that another track costs the prices that it pays less
the score that it brings. The shares are balanced to make rivals look dear.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.score import HIDDEN
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_SWEEPS, _LARGE_SWEEPS, LARGE = 10, 2, 60
"""Of balancing, in events of up to so many points and in larger ones, whose exchanges are short."""
_SOFTNESS = 0.35
"""Of the minimum over a value's rivals that balancing evens out."""


class Market(NamedTuple):
    picks: Ints
    hits: Ints
    scores: Floats
    offsets: Ints
    users: Ints
    """The tracks that use each value, the cheapest first. `offsets` says where each value's begin."""
    prices: Floats
    costs: Floats


def make_market(picks: Ints, hits: Ints, scores: Floats, values: int) -> Market:
    offsets, users = np.zeros(values + 2, np.intp), np.empty(picks.size, np.intp)
    market = Market(picks, hits, scores, offsets, users, np.zeros(values), np.zeros(len(scores)))
    _index_users(market)
    return market


def is_contested(market: Market, rows: Ints) -> Bools:
    """Which of these tracks share a value with another."""
    return np.asarray(
        np.append(np.diff(market.offsets[:-1]) > 1, [False] * -HIDDEN)[market.picks[rows]].any(axis=1)
    )


def set_prices(market: Market, rows: Ints, chosen: Ints, event: Ints) -> None:
    """Price the values of some events, given all their tracks and those that are chosen."""
    market.prices[:] = 0.0
    sweeps = np.where(np.bincount(event[chosen]) > LARGE, _LARGE_SWEEPS, _SWEEPS)[event[chosen]]
    _set_prices(market, rows, chosen, sweeps, np.empty(len(market.scores)), np.empty(market.picks.shape[1]))


@bare_kernel
def admit(order: Ints, picks: Ints, owner: Ints) -> None:
    """Take tracks in the given order unless they clash. `owner` holds -1, and receives each value's track."""
    for t in order:
        clash = False
        for i in range(picks.shape[1]):
            clash |= picks[t, i] >= 0 and owner[picks[t, i]] >= 0
        for i in range(0 if clash else picks.shape[1]):
            if picks[t, i] >= 0:
                owner[picks[t, i]] = t


@bare_kernel
def _index_users(market: Market) -> None:
    picks, offsets = market.picks, market.offsets
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                offsets[picks[t, i] + 2] += 1
    for v in range(2, len(offsets)):
        offsets[v] += offsets[v - 1]
    for t in range(len(picks)):
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                market.users[offsets[picks[t, i] + 1]] = t
                offsets[picks[t, i] + 1] += 1


@bare_kernel
def _set_prices(
    market: Market, rows: Ints, chosen: Ints, sweeps: Ints, appeal: Floats, pressure: Floats
) -> None:
    picks, offsets, users, costs = market.picks, market.offsets, market.users, market.costs
    for t in chosen:
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                market.prices[picks[t, i]] = market.scores[t] / market.hits[t]
    for t in rows:
        appeal[t] = math.exp(min(-_cost(market, t) / _SOFTNESS, 100.0))
    for sweep in range(_SWEEPS):
        for j in range(len(chosen)):
            if sweep < sweeps[j] and not _balance(market, chosen[j], appeal, pressure):
                sweeps[j] = 0
    for t in rows:
        costs[t] = _cost(market, t)
    for v in range(len(market.prices)):
        for e in range(offsets[v] + 1, offsets[v + 1]):
            t, at = users[e], e
            while at > offsets[v] and costs[users[at - 1]] > costs[t]:
                users[at] = users[at - 1]
                at -= 1
            users[at] = t


@bare_step
def _cost(market: Market, t: int) -> float:
    cost = -market.scores[t]
    for i in range(market.picks.shape[1]):
        cost += market.prices[market.picks[t, i]] if market.picks[t, i] >= 0 else 0.0
    return cost


@bare_step
def _balance(market: Market, t: int, appeal: Floats, pressure: Floats) -> bool:
    """Move a chosen track's prices towards the values whose rivals are cheapest, if it has any."""
    picks, offsets, users, rivalry, mean = market.picks, market.offsets, market.users, 0.0, 0.0
    for i in range(picks.shape[1]):
        pressure[i], v = 0.0, picks[t, i]
        for e in range(offsets[v], offsets[v + 1]) if v >= 0 else range(0, 0):
            pressure[i] += appeal[users[e]] if users[e] != t else 0.0
        rivalry += pressure[i]
    if rivalry < 1e-9:
        return False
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
    return True
