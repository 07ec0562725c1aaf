"""Proposes tracks: picks an order of the views, and hands the free values to the beam search."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from unproject._lists.beam import grow_seeds
from unproject._lists.pack import Geometry, Pack
from unproject._lists.tracks import Tracks, fit_tracks
from unproject._model.design import Design
from unproject._model.types import Bools, Floats, Ints

FINEST = 1e-6
"""The least noise, over the spread, that the Kalman update copes with. It subtracts squares of the ratio."""
_BORROWED = 0.4
"""The odds that a value of a point still to be found is held by another."""
_SLICE = 1_000_000
_WORK_SECONDS = 1.5e-8
_DEVIATIONS = 3.0
"""Loses about one point in 300 to too many misses. Later routes allow more."""


@dataclass(frozen=True, eq=False)
class Route:
    """An order of the views, and for each the direction in which its values are best predicted."""

    order: Ints
    views: Floats
    """Shape (n, r, d), in the order taken."""
    axes: Floats
    """Shape (n, r), by the views' own numbers."""


def route(design: Design, number: int) -> Route:
    """Take next the view that those so far predict best, as it offers the fewest values.

    Successive routes start far apart and spare the views that those before took first, so that a point
    which is missing from those gets another chance.
    """
    geometry = design.derived(Geometry)
    n, r, d = geometry.views.shape
    lengths = np.sqrt((geometry.views**2).sum(axis=2, keepdims=True))
    views = geometry.views / np.maximum(lengths, 1e-9)
    covariance, left = 1e4 * np.eye(d), np.ones(n, bool)
    order, axes = [], np.tile(np.eye(r)[0], (n, 1))
    penalty = np.where(lengths.max(axis=(1, 2)) < 1e-9, 1e3, 0.0)
    for earlier in range(max(number - 4, 0), number):
        penalty[design.derived(route, earlier).order[: geometry.fixing + 1]] += (
            2.0 if earlier == number - 1 else 0.7
        )
    for depth in range(min(n, 3 * d + 12)):
        spreads = views @ covariance @ views.transpose(0, 2, 1) + np.eye(r)
        cost = (
            np.linalg.slogdet(spreads)[1] / 2 if depth else np.abs(np.arange(n) - number * 0.618 % 1 * n) / n
        )
        order.append(i := int(np.argmin(np.where(left, np.round(cost + penalty, 9), np.inf))))
        left[i] = False
        axis = np.linalg.eigh(spreads[i])[1][:, 0] / np.maximum(lengths[i, :, 0], 1e-9)
        axes[i] = axis / np.linalg.norm(axis) if r > 1 else 1.0
        seen = views[i] @ covariance
        covariance = covariance - seen.T @ np.linalg.solve(spreads[i], seen)
    taken = np.concatenate([order, np.flatnonzero(left)]).astype(np.intp)
    return Route(taken, geometry.views[taken], axes)


@dataclass(frozen=True, eq=False)
class Effort:
    """How each event is to be searched."""

    noise: Floats
    miss: Floats
    """Shape (events, n): the rates of misses to allow for."""
    hits: Ints
    """The fewest values in a track."""
    sown: Ints
    """How many views supply seeds."""
    hurried: Bools
    """Whether to allow no miss until the point is fixed."""
    width: Ints
    extent: float = 1.5
    """The prior's standard deviation, over that of the points."""
    borrowing: Bools | bool = False
    """Whether a track may also take values that are not free, at a cost."""


def grow(
    pack: Pack, free: Bools, effort: Effort, number: int
) -> Generator[float, None, tuple[Tracks, Bools]]:
    """The tracks that the free values make, and the events in which some may have been lost.

    Yields the modelled seconds of each slice of work.
    """
    geometry, path = pack.geometry, pack.design.derived(route, number)
    noise, counts = np.maximum(effort.noise, FINEST * pack.spread), pack.by_cell(free)
    usable = free | np.asarray(effort.borrowing & counts.any(axis=1))[pack.event]
    names = np.flatnonzero(usable)
    keys = np.einsum("vr,vr->v", pack.values[names], path.axes[pack.view[names]]) / noise[pack.event[names]]
    if geometry.r > 1:
        rising = np.lexsort((keys, pack.cell[names]))
        names, keys = names[rising], keys[rising]
    event, cell = pack.event[names], pack.cell[names]
    # A value is worth the odds against meeting one there by chance.
    among = np.where(free[names], counts.ravel()[cell], pack.counts.ravel()[cell] / _BORROWED)
    rewards = -pack.log_density[names] - np.log(among) - geometry.r * np.log(noise)[event]
    allowed = np.minimum(_allowed_misses(effort.miss[:, path.order]), (geometry.n - effort.hits)[:, None])
    allowed[effort.hurried, : geometry.fixing] = 0
    depth = np.argsort(path.order)[pack.view[names]]
    # Seeds come from the first few views that have values, since a point may be missing from the very first.
    early = np.cumsum(counts[:, path.order] > 0, axis=1)[event, depth] <= effort.sown[event]
    sown = np.flatnonzero(early & free[names] & (depth <= allowed[event, np.maximum(depth - 1, 0)]))
    seeds = np.stack([event[sown], depth[sown], sown], axis=1)
    settings = np.stack(
        [(effort.extent * pack.radius / noise) ** 2, np.log(np.maximum(effort.miss.min(axis=1), 0.02))],
        axis=1,
    )
    directions = np.einsum("nr,nrd->nd", path.axes[path.order], path.views)
    lists = (
        pack.values[names] / noise[event, None],
        keys,
        rewards,
        np.append(0, pack.by_cell(usable).cumsum()).astype(np.intp),
    )
    kept, overflow = 64 if geometry.few_views else 3, np.zeros(pack.size, bool)
    parts: list[Ints] = [np.empty((0, geometry.n + 1), np.intp)]
    done = 0
    while done < len(seeds):
        rows, done, work = grow_seeds(
            path.views, directions, path.order, allowed, *lists, seeds, settings, effort.width, kept,
            geometry.few_views, overflow, done, _SLICE,
        )  # fmt: skip
        parts.append(rows)
        yield work * _WORK_SECONDS
    rows = np.concatenate(parts)
    return fit_tracks(pack, rows[:, -1].copy(), np.append(names, -1)[rows[:, :-1]]), overflow


def _allowed_misses(miss: Floats) -> Ints:
    """An upper quantile of the misses up to each depth, by a normal law with room for skew."""
    mean, variance = np.cumsum(miss, axis=1), np.cumsum(miss * (1 - miss), axis=1)
    return (mean + _DEVIATIONS * np.sqrt(variance) + (variance > 0)).astype(np.intp)
