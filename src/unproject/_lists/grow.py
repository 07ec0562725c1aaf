"""Proposes tracks: picks the seeds and their routes through the views, and runs the beam search."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from unproject._lists.beam import FREE, HELD, Beam, Found, Plan, grow_seeds
from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.tracks import Tracks, fit_tracks, no_tracks
from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Bools, Floats, Ints

FINEST = 1e-6
"""The least noise, over the spread, that the Kalman update copes with. It subtracts squares of the ratio."""
WIDEST = 16_384
MOST_SEED_VIEWS = 64
_GATE = 21.0
"""The squared misfit, in standard deviations, that a true scalar value passes once in 200,000 times."""
_LOST = 2e-4
"""About the share of the values with wide noise that the gate may lose."""
_BORROWED = 0.4
"""The odds that a value of a point still to be found is held by another."""
_DEVIATIONS = 3.0
"""Loses about one point in 300 to too many misses. Later rounds allow more."""
_MOST_TRACKS = 512
"""From one seed."""
_SLICE, _WORK_SECONDS = 4_000_000, 5e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class Effort:
    """How each event is to be searched."""

    miss: Floats
    """The rate of misses to allow for."""
    least_hits: Ints
    seed_views: Ints
    """How many views supply seeds."""
    width: Ints
    borrowing: Bools | None = None
    """Whether a track may also take values that are not free."""
    stride: Ints | None = None
    """Only one free value in this many is a seed."""
    once: bool = False
    """Whether a route skips the views that come before its first, so that no track is found twice."""
    turn: int = 0
    """Later turns start from other views, and look further out."""


def grow(model: Model, free: Bools, effort: Effort) -> Generator[float, None, tuple[Tracks, Bools]]:
    """The tracks that the free values make, and the events in which some may have been lost.

    Yields the modelled seconds of each slice of work.
    """
    pack, geometry = model.pack, model.pack.geometry
    plan, n, r, d = _plan(model, free, effort), geometry.n, geometry.r, geometry.d
    overflow, claimed = np.zeros(pack.size, bool), np.zeros(len(free), bool)
    if not len(plan.seeds):
        return no_tracks(pack), overflow
    width, room = int(plan.width.max()), 2 * max(_MOST_TRACKS, min(len(plan.seeds), 2**16 // n))
    beam = Beam(
        *(np.empty((2, width, d)), np.empty((2, width)), np.empty((2, width, 4), np.intp)),
        *(np.empty((2, width, d, d)), np.empty((width, r, d)), np.empty((width, 2), np.intp)),
        *(np.empty(width), np.empty(width, np.intp), np.empty((n, width), np.intp)),
        *(np.empty((r, d)), np.empty((r + 2, r)), np.empty(d)),
    )
    parts, done = [], 0
    while done < len(plan.seeds):
        found = Found(
            np.empty((room, n), np.intp), np.empty(room, np.intp), np.empty((room, d)), overflow, claimed
        )
        count, done, work = grow_seeds(
            geometry.sizes, pack.grid, plan, beam, found, _MOST_TRACKS, done, _SLICE
        )
        parts.append((found.event[:count], found.picks[:count], found.points[:count]))
        yield work * _WORK_SECONDS
    columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return fit_tracks(pack, *columns), overflow


def _plan(model: Model, free: Bools, effort: Effort) -> Plan:
    pack, geometry, named = model.pack, model.pack.geometry, model.pack.grid.named
    n, listing = geometry.n, geometry.few_views
    firsts = (
        _seed_views(n, int(effort.seed_views.max()), effort.turn)
        if not listing
        else np.arange(min(int(effort.seed_views.max()), n))
    )
    rank = np.full(n, n)
    rank[firsts] = np.arange(len(firsts))
    seeded = free & (rank[pack.view] < effort.seed_views[pack.event])
    if effort.stride is not None:
        seeded &= (np.arange(len(free)) - pack.start[pack.cell]) % effort.stride[pack.event] == 0
    spots = np.flatnonzero(seeded[named])
    states = (
        free * FREE if effort.borrowing is None else np.where(free, FREE, HELD * effort.borrowing[pack.event])
    )
    # A value is worth the odds against meeting one there by chance.
    rewards = -np.log(np.maximum(pack.by_cell(free), 1)).ravel()[pack.cell] - pack.densities[0]
    if effort.borrowing is not None:
        rewards += ~free * np.log(_BORROWED * (pack.by_event(free) + 1) / (pack.totals + 1))[pack.event]
    miss = effort.miss[:, None] * np.arange(1, n + 1)
    deviation = np.sqrt(miss * (1 - effort.miss[:, None]))
    wide = 2 * TAIL_WIDTH**2 * np.log(model.tail / (TAIL_WIDTH * _LOST))
    return Plan(
        matrices=geometry.matrices,
        linear=geometry.linear,
        listing=listing,
        once=effort.once,
        fixing=geometry.fixing,
        routes=geometry.routes(firsts, in_turn=listing),
        seeds=np.column_stack([pack.event[named[spots]], rank[pack.view[named[spots]]], spots]),
        states=states[named],
        rewards=rewards[named],
        centre=pack.centre,
        extent=(pack.radius * (8.0 if effort.turn % 2 or not geometry.linear else 1.5)) ** 2,
        variance=np.maximum(model.noise * pack.coarsest, FINEST * pack.spread) ** 2,
        gate=np.maximum(wide, _GATE) + 3 * (geometry.r - 1),
        miss_score=np.log(np.clip(effort.miss, 0.02, 0.35)),
        allowed=(miss + _DEVIATIONS * deviation + (miss > 0)).astype(np.intp),
        least_hits=effort.least_hits,
        width=np.minimum(effort.width, _most_hypotheses(pack)),
    )


def _seed_views(n: int, count: int, turn: int) -> Ints:
    """Views that lie far apart, and others at each turn."""
    stride = next(step for step in range(int(0.382 * n + 0.5), 2 * n) if math.gcd(step, n) == 1)
    return (np.arange(min(count, n)) + 3 * turn) * stride % n


def _most_hypotheses(pack: Pack) -> Ints:
    """No seed can have more, so that small events need little work space."""
    folds = 1 + 9 * pack.geometry.folded
    return np.minimum((folds * pack.counts.max(axis=1) + 1.0) ** min(pack.geometry.n - 1, 20), WIDEST).astype(
        np.intp
    )
