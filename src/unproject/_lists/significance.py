"""The odds that an event's values come from points at all."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.model import Model
from unproject._lists.score import LIKELIHOOD
from unproject._lists.tracks import Tracks
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step


class _Likely(NamedTuple):
    offsets: Ints
    picks: Ints
    hits: Ints
    chances: Floats
    likelihoods: Floats


def significance(
    model: Model, points: Tracks, chances: Floats | None = None, likelihoods: Floats | None = None
) -> Floats:
    """For each event, the log of the odds on these points against values that are unrelated.

    That is the likelihood of the points over the number of ways to pick their values. With `chances` from
    belief propagation, it is Bethe's estimate of the sum over all readings.
    """
    pack, geometry, odds = model.pack, model.pack.geometry, np.empty(model.pack.size)
    likely = _Likely(
        points.offsets(pack.size),
        points.picks,
        points.hits,
        np.ones(len(points)) if chances is None else chances,
        model.terms(points)[LIKELIHOOD] if likelihoods is None else likelihoods,
    )
    _sum_odds(likely, geometry.d // geometry.r, pack.start, pack.density, np.zeros(len(pack.cell)), odds)
    if len(merging := model.merging(points)):
        # A merged value stands where its second point puts it, too.
        places = (pack.spread / np.maximum(model.reach, pack.rounding)) ** geometry.r
        closeness = np.maximum(np.log(places / pack.counts.clip(1).mean(axis=1)), 0)
        odds += points.by_event(np.isfinite(merging).sum(axis=1), pack.size) * closeness
    return odds


@bare_kernel
def _sum_odds(
    likely: _Likely, fitting: int, start: Ints, density: Floats, held: Floats, odds: Floats
) -> None:
    """Tracks of no more than `fitting` values fit whatever those are, and count for nothing."""
    n = likely.picks.shape[1]
    for e in range(len(odds)):
        k = fit = entropy = short = 0.0
        for t in range(likely.offsets[e], likely.offsets[e + 1]):
            chance = likely.chances[t] * (likely.hits[t] > fitting)
            k, fit = k + chance, fit + chance * likely.likelihoods[t]
            entropy += _entropy(chance) - (likely.hits[t] - 1) * _entropy(1 - chance)
            for i in range(n):
                if likely.picks[t, i] >= 0:
                    held[likely.picks[t, i]] += chance
                    fit -= chance * density[likely.picks[t, i]]
        for cell in range(e * n, e * n + n):
            count, used = start[cell + 1] - start[cell], 0.0
            for v in range(start[cell], start[cell + 1]):
                used, entropy = used + min(held[v], 1.0), entropy + _entropy(1 - held[v])
            # The ways to pick the values in order, the points that have one, and how many have none.
            fit -= math.lgamma(count + 1) - math.lgamma(count - used + 1) + _log_choose(max(k, used), used)
            short += min(max(k - used, 0.0), 1.0)
        fit -= _log_choose(n, short) + short * math.log(max(k, 1.0))
        odds[e] = fit + math.lgamma(k + 1) + max(entropy, 0.0)


@bare_step
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@bare_step
def _entropy(chance: float) -> float:
    return -chance * math.log(chance) if 0 < chance < 1 else 0.0
