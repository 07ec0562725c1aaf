"""The joint choice among tracks, and the doubt that is left about each one chosen."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from unproject._numerics.tracking import exchange
from unproject._numerics.tracking.pack import Pack
from unproject._numerics.tracking.propagate import beliefs
from unproject._numerics.tracking.tracks import Tracks
from unproject._types import Bools, Floats, Ints

_LONGEST = 40
"""Points in one exchange."""
_MOST_PASSES = 10
_SHORT_WORK, _LONG_WORK = 20_000, 4_000
"""Options that may be looked at for each chosen point."""
_TRACK_SECONDS = 2e-6


def tolerance(d: int) -> float:
    """How many standard errors a point may move, in all, and still be the same point."""
    return math.sqrt(21 + 2 * d)


@dataclass(frozen=True, eq=False)
class Choice:
    chosen: Bools
    tally: Floats
    """For each track, what `exchange.explore` adds up."""
    summary: Floats
    rival: Ints


def choose(
    pack: Pack, pool: Tracks, scores: Floats, noise: Floats, held: Ints, *, quick: bool = False
) -> Generator[float, None, Choice]:
    """The tracks of greatest total score that share no value. `held` are the rows chosen before.

    With `quick`, no exchanges are tried.
    """
    size, n = len(pack.values), pack.geometry.n
    offsets, users = exchange.index_users(pool.picks, size)
    by_score = np.flatnonzero(scores > 0)
    by_score = by_score[np.argsort(-scores[by_score], kind="stable")]
    chosen = _first_choice(pack, pool, scores, by_score, held)
    points, radius = pool.points / noise[pool.event, None], tolerance(pack.geometry.d)
    tally, summary = np.zeros((len(pool), 3)), np.zeros((pack.size, 2))
    rival = np.zeros((pack.size, _LONGEST + 2 * min(n, 16)), np.intp)
    stale = np.ones(pack.size, bool)
    for _ in range(0 if quick else _MOST_PASSES):
        yield len(pool) * _TRACK_SECONDS
        owner = exchange.admit(np.concatenate([np.flatnonzero(chosen), by_score]), pool.picks, size)
        chosen = _owners(owner, len(pool))
        roots = np.flatnonzero(chosen & stale[pool.event])
        prices, costs = exchange.set_prices(pool.picks, scores, pool.hits, roots, offsets, users)
        tally[stale[pool.event]], summary[stale], gains = 0.0, (np.inf, 0.0), np.zeros(len(pool), np.intp)
        counts = np.maximum(pool.by_event(chosen, pack.size), 10).astype(np.intp)
        for longest, work in ((exchange.SHORT, _SHORT_WORK), (_LONGEST, _LONG_WORK)):
            exchange.explore(
                roots, pool.event, pool.picks, points, owner, offsets, users, prices, costs, radius, longest,
                work * counts, tally, summary, rival, gains,
            )  # fmt: skip
            stale = pool.by_event(gains != 0, pack.size) > 0
            roots = roots[(~stale & (summary[:, exchange.UNFINISHED] == 0))[pool.event[roots]]]
        chosen = (chosen | (gains > 0)) & (gains >= 0)
        if not stale.any():
            break
    summary[stale, exchange.UNFINISHED] = 2.0
    return Choice(chosen, tally, summary, rival)


def _first_choice(pack: Pack, pool: Tracks, scores: Floats, by_score: Ints, held: Ints) -> Bools:
    """For each event, the better of a fresh greedy choice and the one held, filled up."""
    size, order = len(pack.values), by_score
    if pack.geometry.few_views:
        odds = beliefs(pool.offsets(pack.size), pool.picks, scores, size)
        order = by_score[np.argsort(-odds[by_score], kind="stable")]
    fresh = _owners(exchange.admit(order, pool.picks, size), len(pool))
    if not len(held):
        return fresh
    kept = _owners(
        exchange.admit(np.concatenate([held[scores[held] > 0], order]), pool.picks, size), len(pool)
    )
    better = pool.by_event(scores * fresh - scores * kept, pack.size) > 1e-9
    return np.where(better[pool.event], fresh, kept)


def _owners(owner: Ints, count: int) -> Bools:
    chosen = np.zeros(count + 1, bool)
    chosen[owner] = True
    return chosen[:count]
