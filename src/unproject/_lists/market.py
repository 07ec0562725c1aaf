"""Which tracks compete for which values. Tracks linked by shared values form a *group*, and no choice in one
group affects another."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from unproject._lists.records import Records, records
from unproject._lists.tracks import Tracks
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

LIMIT = 7.0
"""Readings this far below the best in log-likelihood add no doubt to speak of. A stated number of points is
wrong as seldom."""
NEGLIGIBLE = LIMIT + 2
"""The same, with room for the rates to follow a reading. Tracks that cost more are in no group."""


class Group:
    first: int
    last: int
    """The range of its tracks in `Market.members`."""
    event: int
    points: int
    stale: bool
    """Whether its choice may yet be improved."""
    cut_short: bool
    """Whether it has more exchanges than could be listed."""
    cheapest: float
    """The least cost of an exchange that moves a point far."""
    moved: int
    """The tracks in that exchange."""
    listed: int
    room: int
    """The exchanges that have been listed, and the most that may be."""


class Market(NamedTuple):
    picks: Ints
    hits: Ints
    scores: Floats
    members: Ints
    group: Ints
    """Of each track, or -1."""
    offsets: Ints
    users: Ints
    """The tracks that use each value, the cheapest first. `offsets` says where each value's begin."""
    prices: Floats
    costs: Floats


def make_market(pool: Tracks, scores: Floats, values: int) -> tuple[Market, Records]:
    """The market, and its groups in order of event."""
    count = len(scores)
    market = Market(
        picks=pool.picks,
        hits=pool.hits,
        scores=scores,
        members=np.empty(count, np.intp),
        group=np.empty(count, np.intp),
        offsets=np.zeros(values + 2, np.intp),
        users=np.empty(pool.picks.size, np.intp),
        prices=np.empty(values),
        costs=np.empty(count),
    )
    groups = records(Group, count)
    return market, groups[: _find_groups(market, pool.event, groups, np.zeros(values, bool))]


@bare_kernel
def _find_groups(market: Market, event: Ints, groups: Records, visited: Bools) -> int:
    _index_users(market)
    count = end = 0
    for seed in range(len(event)):
        if market.group[seed] >= 0 or not market.scores[seed] > -NEGLIGIBLE:
            continue
        group = groups[count]
        group.first, group.event, market.members[end], market.group[seed] = end, event[seed], seed, count
        at, end = end, end + 1
        while at < end:
            for i in range(market.picks.shape[1]):
                v = market.picks[market.members[at], i]
                if v >= 0 and not visited[v]:
                    visited[v] = True
                    for u in range(market.offsets[v], market.offsets[v + 1]):
                        t = market.users[u]
                        if market.group[t] < 0:
                            market.members[end], market.group[t], end = t, count, end + 1
            at += 1
        group.last, count = end, count + 1
    return count


@bare_step
def _index_users(market: Market) -> None:
    picks, offsets = market.picks, market.offsets
    for t in range(len(picks)):
        market.group[t] = -1
        for i in range(picks.shape[1] * (market.scores[t] > -NEGLIGIBLE)):
            if picks[t, i] >= 0:
                offsets[picks[t, i] + 2] += 1
    for v in range(2, len(offsets)):
        offsets[v] += offsets[v - 1]
    for t in range(len(picks)):
        for i in range(picks.shape[1] * (market.scores[t] > -NEGLIGIBLE)):
            if picks[t, i] >= 0:
                market.users[offsets[picks[t, i] + 1]] = t
                offsets[picks[t, i] + 1] += 1


@bare_kernel
def admit(order: Ints, picks: Ints, owner: Ints, chosen: Bools) -> None:
    """Choose tracks in the given order unless they clash. `owner` holds each value's track, or -1."""
    for t in order:
        if is_free(picks, t, owner):
            chosen[t] = True
            for i in range(picks.shape[1]):
                if picks[t, i] >= 0:
                    owner[picks[t, i]] = t


@bare_step
def is_free(picks: Ints, t: int, owner: Ints) -> bool:
    """Whether none of a track's values has an owner."""
    free = True
    for i in range(picks.shape[1]):
        free &= picks[t, i] < 0 or owner[picks[t, i]] < 0
    return free
