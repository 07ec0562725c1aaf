"""Belief propagation over the rule that no value is used twice. It tells real points from ghosts."""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Floats, Ints
from unproject._numerics.jit import kernel

_STEEPEST = 28.0
"""Scores are scaled to at most this, so that a message can be taken back out of a float64 sum."""
_PLAIN_SWEEPS, _MOST_SWEEPS = 30, 200
_REINFORCEMENT = 0.002
_MOST_UPDATES = 60_000_000


@kernel
def beliefs(offsets: Ints, picks: Ints, scores: Floats, size: int) -> Floats:
    """The log of the odds on each track. `offsets` says where each event's tracks begin.

    If the beliefs have not settled after some sweeps, each is fed back with growing weight until they do.
    """
    n = picks.shape[1]
    odds, weights = np.empty(len(scores)), np.empty(len(scores))
    messages, sums, others = np.empty((len(scores), n)), np.empty(size), np.empty(n)
    for v in range(size):
        sums[v] = 1.0
    for event in range(len(offsets) - 1):
        first, last, top = offsets[event], offsets[event + 1], _STEEPEST
        for t in range(first, last):
            top = scores[t] if scores[t] > top else top
        for t in range(first, last):
            weights[t], odds[t] = math.exp(scores[t] * _STEEPEST / top), 0.0
            for i in range(n):
                # Even shares to begin with, so that the first tracks do not take everything.
                messages[t, i] = math.sqrt(weights[t]) if picks[t, i] >= 0 else 0.0
                if picks[t, i] >= 0:
                    sums[picks[t, i]] += messages[t, i]
        for sweep in range(_MOST_SWEEPS):
            change = 0.0
            for t in range(first, last):
                belief = weights[t]
                if sweep > _PLAIN_SWEEPS and odds[t] > 1e-3:
                    belief *= (1e3 * odds[t]) ** (_REINFORCEMENT * (sweep - _PLAIN_SWEEPS))
                against = 1.0
                for i in range(n):
                    if picks[t, i] >= 0:
                        rest = sums[picks[t, i]] - messages[t, i]
                        others[i] = rest if rest > 1 else 1.0
                        against *= others[i]
                belief /= against
                belief = 1e13 if belief > 1e13 else belief if belief > 1e-100 else 1e-100
                for i in range(n):
                    if picks[t, i] >= 0:
                        messages[t, i] = belief * others[i]
                        sums[picks[t, i]] = others[i] + messages[t, i]
                step = abs(belief - odds[t]) / ((1 + belief) * (1 + odds[t]))
                change, odds[t] = step if step > change else change, belief
            if change < 0.002 or sweep * (last - first) * n > _MOST_UPDATES:
                break
        for t in range(first, last):
            odds[t] = math.log(odds[t])
    return odds
