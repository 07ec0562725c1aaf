"""Belief propagation over the rule that no value is used twice. It tells real points from ghosts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_STEEPEST, _KNEE = 28.0, 14.0
"""Scores above the knee are squeezed to at most this, so that a message can be taken back out of a sum."""
_PLAIN_SWEEPS, _MOST_SWEEPS = 30, 200
_REINFORCEMENT = 0.002
_SETTLED = 0.002
_MOST_UPDATES = 20_000_000
_LARGEST_REINFORCED = 5_000
"""Tracks. A larger event falls into many groups, each of which exchanges can settle."""


class Beliefs(NamedTuple):
    chances: Floats
    odds: Floats
    """To rank the tracks by. If the chances do not settle, these are fed back until they do."""


class _State(NamedTuple):
    weights: Floats
    odds: Floats
    messages: Floats
    sums: Floats
    others: Floats
    stirred: Ints
    """For each value, the last sweep in which its sum moved."""


def beliefs(offsets: Ints, picks: Ints, scores: Floats, values: int) -> Beliefs:
    """`offsets` says where each event's tracks begin."""
    count, n = picks.shape
    found = Beliefs(np.empty(count), np.zeros(count))
    state = _State(
        np.empty(count),
        found.odds,
        np.empty((count, n)),
        np.ones(values),
        np.empty(n),
        np.zeros(values, np.intp),
    )
    _propagate(offsets, picks, scores, state, found)
    return found


@bare_kernel
def _propagate(offsets: Ints, picks: Ints, scores: Floats, state: _State, found: Beliefs) -> None:
    for event in range(len(offsets) - 1):
        first, last, top = offsets[event], offsets[event + 1], _STEEPEST
        for t in range(first, last):
            top = max(top, scores[t])
        for t in range(first, last):
            score = min(scores[t], _KNEE + (scores[t] - _KNEE) * (_STEEPEST - _KNEE) / (top - _KNEE))
            root = math.exp(max(score, -200.0) / 2)
            state.weights[t] = root * root
            for i in range(picks.shape[1]):
                if picks[t, i] >= 0:
                    # Even shares to begin with, so that the first tracks do not take everything.
                    state.messages[t, i] = root
                    state.sums[picks[t, i]] += root
        for sweep in range(_MOST_SWEEPS if last - first <= _LARGEST_REINFORCED else _PLAIN_SWEEPS):
            change = 0.0
            for t in range(first, last):
                latest = 0
                for i in range(picks.shape[1]):
                    latest = max(latest, state.stirred[picks[t, i]] if picks[t, i] >= 0 else 0)
                if latest + 1 < sweep <= _PLAIN_SWEEPS:
                    continue
                change = max(change, _update(picks, state, t, sweep))
                if sweep <= _PLAIN_SWEEPS:
                    found.chances[t] = state.odds[t] / (1 + state.odds[t])
            if change < _SETTLED or sweep * (last - first) * picks.shape[1] > _MOST_UPDATES:
                break


@bare_step
def _update(picks: Ints, state: _State, t: int, sweep: int) -> float:
    """Send one track's messages, and return how far its chance has moved."""
    belief, before, against = state.weights[t], state.odds[t], 1.0
    if sweep > _PLAIN_SWEEPS and before > 1e-3:
        belief *= (1e3 * before) ** (_REINFORCEMENT * (sweep - _PLAIN_SWEEPS))
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            state.others[i] = max(state.sums[picks[t, i]] - state.messages[t, i], 1.0)
            against *= state.others[i]
    state.odds[t] = belief = min(max(belief / against, 1e-100), 1e13)
    for i in range(picks.shape[1]):
        if picks[t, i] >= 0:
            if abs(belief * state.others[i] - state.messages[t, i]) > 5 * _SETTLED * state.sums[picks[t, i]]:
                state.stirred[picks[t, i]] = sweep
            state.messages[t, i] = belief * state.others[i]
            state.sums[picks[t, i]] = state.others[i] + state.messages[t, i]
    return abs(belief - before) / ((1 + belief) * (1 + before))
