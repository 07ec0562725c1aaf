"""Belief propagation over the rule that no value is used twice. It tells real points from ghosts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.market import Market
from unproject._lists.records import Records
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_STEEPEST, _KNEE = 28.0, 14.0
"""Scores above the knee are squeezed to at most this, so that a message can be taken back out of a sum."""
_PLAIN_SWEEPS, _MOST_SWEEPS = 30, 120
_REINFORCEMENT = 0.006
_SETTLED = 0.002
_MOST_UPDATES = 20_000_000
LARGEST_REINFORCED = 5_000
"""Tracks. A larger group is sparse, so that exchanges can settle it."""


class Beliefs(NamedTuple):
    chances: Floats
    odds: Floats
    """To rank the tracks by."""


class _State(NamedTuple):
    weights: Floats
    odds: Floats
    messages: Floats
    sums: Floats
    others: Floats
    stirred: Ints
    """For each value, the last sweep in which its sum moved."""


def beliefs(market: Market, groups: Records, scores: Floats, *, reinforced: bool) -> Beliefs:
    """In the tracks of these groups. If `reinforced`, odds that do not settle are fed back until they do."""
    (count, n), values = market.picks.shape, len(market.prices)
    found = Beliefs(np.zeros(count), np.zeros(count))
    messages, stirred = np.empty((count, n)), np.zeros(values, np.intp)
    state = _State(np.empty(count), found.odds, messages, np.zeros(values), np.empty(n), stirred)
    _propagate(market.members, market.picks, groups, scores, reinforced, state, found.chances)
    return found


@bare_kernel
def _propagate(
    members: Ints, picks: Ints, groups: Records, scores: Floats, fed: bool, state: _State, chances: Floats
) -> None:
    for g in range(len(groups)):
        own = members[groups[g].first : groups[g].last]
        _begin(own, picks, scores, state)
        for sweep in range(_MOST_SWEEPS if fed and len(own) <= LARGEST_REINFORCED else _PLAIN_SWEEPS):
            change = 0.0
            for t in own:
                latest = 0
                for i in range(picks.shape[1]):
                    latest = max(latest, state.stirred[picks[t, i]] if picks[t, i] >= 0 else 0)
                if latest + 1 < sweep <= _PLAIN_SWEEPS:
                    continue
                change = max(change, _update(picks, state, t, sweep))
                if sweep < _PLAIN_SWEEPS:
                    chances[t] = state.odds[t] / (1 + state.odds[t])
            if change < _SETTLED or len(own) == 1 or sweep * len(own) * picks.shape[1] > _MOST_UPDATES:
                break


@bare_step
def _begin(own: Ints, picks: Ints, scores: Floats, state: _State) -> None:
    """Even shares, so that the first tracks do not take everything."""
    top = _STEEPEST
    for t in own:
        top = max(top, scores[t])
    for t in own:
        root = math.exp(min(scores[t], _KNEE + (scores[t] - _KNEE) * (_STEEPEST - _KNEE) / (top - _KNEE)) / 2)
        state.weights[t] = root * root
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                state.messages[t, i] = root
                state.sums[picks[t, i]] += root


@bare_step
def _update(picks: Ints, state: _State, t: int, sweep: int) -> float:
    """Send one track's messages, and return how far its chance has moved."""
    belief, before, against = state.weights[t], state.odds[t], 1.0
    if sweep > _PLAIN_SWEEPS and before > 1e-3:
        belief *= (1e3 * before) ** (_REINFORCEMENT * (sweep - _PLAIN_SWEEPS))
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            state.others[i] = 1 + max(state.sums[picks[t, i]] - state.messages[t, i], 0.0)
            against *= state.others[i]
    state.odds[t] = belief = min(max(belief / against, 1e-100), 1e13)
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            v, message = picks[t, i], belief * state.others[i]
            if abs(message - state.messages[t, i]) > 5 * _SETTLED * (1 + state.sums[v]):
                state.stirred[v] = sweep
            state.messages[t, i], state.sums[v] = message, state.others[i] - 1 + message
    return abs(belief - before) / ((1 + belief) * (1 + before))
