"""Faults among values that lie close together: two points that give one value, and one that gives two."""

from __future__ import annotations

import numpy as np

from unproject._lists.model import Model
from unproject._lists.score import HIDDEN, MISSED, PRIOR
from unproject._lists.tracks import Tracks, owners, projections
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Bools, Floats, Ints

_DUPLICATE_REACH = 8.0
"""Noise levels within which a second detection falls."""
_TAIL_REACH = 15.0
_FINEST_REPEAT = 1e-3
"""Of the spread. Exact data can repeat a point, so no coincidence counts as rarer than this."""
_FEW_MERGES = 0.1
_USUAL_MISS = 0.05


def find_resolution(model: Model, owned: Bools) -> Floats:
    """The least gap between the values of two points; zero if merging accounts for next to no misses."""
    pack, r = model.pack, model.pack.geometry.r

    def matters(resolution: Floats) -> Bools:
        merging = pack.counts.max(axis=1) * (0.6 * (resolution + 3 * model.noise) / pack.spread) ** r
        return (resolution > model.noise) & (merging > _FEW_MERGES * model.miss.min(axis=1))

    resolution = np.minimum(pack.merge_limit, pack.prior.resolution)
    if matters(resolution).any():
        other, distance = pack.neighbours
        both = np.flatnonzero(owned & owned[other] & (other >= 0))
        np.minimum.at(resolution, pack.event[both], distance[both])
    return resolution * matters(resolution)


def share(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """Let points that miss a view join its nearest value, if that lies between the projections of its group.

    Returns the picks with the shared values filled in and, for each value, how far apart the projections
    that share it lie, or NaN.
    """
    pack, noise, reach = model.pack, model.noise, model.reach[points.event]
    picks, event, span = points.picks, points.event, np.full(len(pack.cell), np.nan)
    rows, views = np.nonzero(
        (picks < 0) & (picks > HIDDEN) & (reach > 0)[:, None] & (model.miss < 0.5)[event]
    )
    if not len(rows):
        return picks, span
    images, joined = pack.geometry.project(points.points), np.maximum(picks, -1)
    joined[rows, views] = pack.nearest(
        event[rows] * pack.geometry.n + views, images[rows, views], reach[rows]
    )[0][:, 0]
    members = np.bincount(joined.ravel() + 1, minlength=len(span) + 1)
    members[0] = 0
    grouped = members[joined + 1] > 1
    names, group = np.unique(joined[grouped], return_inverse=True)
    its_event = pack.event[names]
    offsets = (
        pack.misfit(names[group], pack.view[names[group]], images[grouped]) / noise[its_event[group], None]
    )
    low, high = (np.full((len(names), pack.geometry.r), bound) for bound in (np.inf, -np.inf))
    np.minimum.at(low, group, offsets)
    np.maximum.at(high, group, offsets)
    between = ((low <= 4) & (high >= -4)).all(axis=1)
    # Beside a value that one point explains alone, another may simply have been missed. Signs of
    # merging are a value that none of its group explains, or that most misses have such a neighbour.
    distances = np.linalg.norm(offsets, axis=1)
    witnessed = np.bincount(
        its_event, between & (np.bincount(group, distances <= 4, len(names)) == 0), pack.size
    )
    usual = 2 * np.bincount(its_event, (members[names + 1] - 1) * between, pack.size) > np.bincount(
        event[rows], None, pack.size
    )
    furthest = np.where(witnessed > 0, np.inf, np.where(usual, 25, 6))
    between &= np.bincount(group, distances > furthest[its_event[group]], len(names)) == 0
    span[names[between]] = (np.linalg.norm(high - low, axis=1) * noise[its_event])[between]
    return np.where(np.isnan(np.append(span, np.nan))[joined], picks, joined), span


def far_values(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """The values just beyond the gate of a point that has none in their view, and the log of their density.

    Under heavy tails they are that point's, and must not be left to make up another beside it.
    """
    pack, (rows, views) = model.pack, np.nonzero(points.picks == MISSED)
    event, reach = points.event[rows], _TAIL_REACH * model.noise
    near = pack.nearest(
        event * pack.geometry.n + views, projections(pack, points.points[rows], views), reach[event]
    )[0][:, 0]
    return near[near >= 0], -pack.geometry.r * np.log(2 * reach[event[near >= 0]])


def find_duplicates(model: Model, points: Tracks, usable: Bools, k: int | None) -> Ints:
    """The values that are better read as second detections than as strays or as further points."""
    pack, geometry = model.pack, model.pack.geometry
    reach = np.minimum(_DUPLICATE_REACH * model.noise, pack.merge_limit / 3)
    other, distance = pack.neighbours
    close = np.flatnonzero(distance < reach[pack.event])
    if not len(close := close[usable[close] & usable[other[close]]]):
        return close
    owner = owners(pack, points)
    paired = close[owner[other[close]] >= 0]
    # Free values beside a point's are duplicates if there are far more than chance would put there.
    loose, hits = paired[owner[paired] < 0], points.by_event(points.hits, pack.size)
    crowding = (
        pack.by_event(np.exp(pack.densities[0])) / np.maximum(pack.totals, 1) * (2 * reach) ** geometry.r
    )
    expected = np.minimum(crowding * pack.totals / geometry.n, 1) * (pack.totals - hits)
    seen = np.bincount(pack.event[loose], minlength=pack.size)
    # Those beside any one point may be a neighbour's that is still to be found.
    most = np.zeros(pack.size, np.intp)
    np.maximum.at(most, points.event, np.bincount(owner[other[loose]], minlength=len(points)))
    seen *= seen - most > 3 * expected + 2
    loose = loose[seen[pack.event[loose]] > 0]
    # A point may be another's copy if most of its values stand beside that one's.
    paired = paired[owner[paired] >= 0]
    couples, beside = np.unique(owner[paired] * len(points) + owner[other[paired]], return_counts=True)
    copy, original = np.divmod(couples, len(points))
    rank = points.hits - np.arange(len(points)) / len(points)
    likely = (2 * beside > points.hits[copy]) & (rank[copy] < rank[original])
    if k is not None:
        likely &= (points.by_event(None, pack.size) > k)[points.event[copy]]
    if not likely.any():
        return loose
    copies, side = points[copy[likely]], 2 * reach * pack.radius / pack.spread
    copies = copies[
        2 * np.linalg.norm(copies.points - points.points[original[likely]], axis=1) < side[copies.event]
    ]
    event, misses, copied = copies.event, geometry.n - copies.hits, copies.by_event(copies.hits, pack.size)
    rate = ((seen + copied + pack.by_event(~usable))[event] - copies.hits + UNSEEN) / (hits - copied + 1)[
        event
    ]
    rate, side = np.clip(rate, 1e-9, 0.99), np.maximum(side, 2 * _FINEST_REPEAT * pack.radius)
    as_point = (
        (np.log(model.count) + geometry.d * np.log(side))[event]
        + model.terms(copies)[PRIOR]
        + misses * np.log(_USUAL_MISS)
    )
    picks = copies.picks[copies.hits * np.log(rate) + misses * np.log1p(-rate) > as_point]
    return np.append(loose, picks[picks >= 0])
