"""Faults among values that lie close together: two points that give one value, and one that gives two."""

from __future__ import annotations

import numpy as np

from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, owners
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Bools, Floats, Ints

_DUPLICATE_REACH = 8.0
"""Noise levels within which a second detection falls."""
_FINEST_REPEAT = 1e-3
"""Of the spread. Exact data can repeat a point, so no coincidence counts as rarer than this."""
_USUAL_MISS = 0.05


def nearest_other(pack: Pack, limits: Floats, usable: Bools) -> tuple[Ints, Floats]:
    """For each usable value, the nearest other within its event's limit, or -1, and the distance or limit."""
    spots = np.flatnonzero(usable[pack.grid.named])
    names = pack.grid.named[spots]
    found, squares = pack.nearest(
        pack.cell[names], pack.grid.spots.take(spots, axis=0), limits[pack.event[names]], 2, usable
    )
    other, distance = np.full(len(usable), -1), limits[pack.event]
    other[names], distance[names] = (
        np.where(found[:, 0] == names, found[:, 1], found[:, 0]),
        np.sqrt(squares[:, 1]),
    )
    return other, distance


def find_resolution(pack: Pack, owned: Bools, noise: Floats) -> Floats:
    """The least gap between the values of two points; zero if they come as close as the noise."""
    resolution = np.minimum(pack.merge_limit, pack.prior.resolution)
    if (owned := owned & (resolution > noise)[pack.event]).any():
        gaps = nearest_other(pack, resolution, owned)[1]
        np.minimum.at(resolution, pack.event, gaps)
    return np.where(resolution > noise, resolution, 0.0)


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
    projections, joined = pack.geometry.project(points.points), np.maximum(picks, -1)
    joined[rows, views] = pack.nearest(
        event[rows] * pack.geometry.n + views, projections[rows, views], reach[rows]
    )[0][:, 0]
    members = np.bincount(joined.ravel() + 1, minlength=len(span) + 1)
    members[0] = 0
    grouped = members[joined + 1] > 1
    names, group = np.unique(joined[grouped], return_inverse=True)
    its_event = pack.event[names]
    offsets = (
        pack.misfit(names[group], pack.view[names[group]], projections[grouped])
        / noise[its_event[group], None]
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


def find_duplicates(model: Model, points: Tracks, usable: Bools, k: int | None) -> Bools:
    """The values that are better read as second detections than as strays or as further points."""
    pack, geometry, reach = (
        model.pack,
        model.pack.geometry,
        np.minimum(_DUPLICATE_REACH * model.noise, model.pack.merge_limit / 3),
    )
    other, owner = nearest_other(pack, reach, usable)[0], owners(pack, points)
    if not (other >= 0).any():
        return np.zeros(len(usable), bool)
    # A point is another's copy if most of its values stand beside that one's.
    beside = np.append(owner[other], np.full(-HIDDEN, -1))[points.picks]
    rows, original = (
        np.arange(len(points)),
        np.sort(beside, axis=1)[np.arange(len(points)), -1 - points.hits // 2],
    )
    copy = (original >= 0) & (2 * (beside == original[:, None]).sum(axis=1) > points.hits)
    copy &= points.hits - rows / len(points) < points.hits[original] - original / len(points)
    distances = np.linalg.norm(points.points - points.points[original], axis=1)
    copy &= distances < (reach * pack.radius / pack.spread)[points.event]
    loose = (owner[:HIDDEN] < 0) & (owner[other] >= 0)
    chance = (
        pack.counts.ravel()[pack.cell] * np.exp(pack.densities[0]) * (2 * reach[pack.event]) ** geometry.r
    )
    expected, seen = (
        pack.by_event(np.minimum(chance, 1) * (usable & (owner[:HIDDEN] < 0))),
        pack.by_event(loose),
    )
    seen *= seen > 3 * expected + 3
    copied, trials = (points.by_event(points.hits * part, pack.size) for part in (copy, ~copy))
    earlier = pack.by_event(~usable)
    rate = ((seen + copied + earlier)[points.event] - points.hits * copy + UNSEEN) / (
        trials[points.event] + 1
    )
    rate, misses = np.clip(rate, 1e-9, 0.99), geometry.n - points.hits
    side = 2 * np.maximum(reach, _FINEST_REPEAT * pack.spread) * pack.radius / pack.spread
    if k is not None:
        copy &= (points.by_event(None, pack.size) > k)[points.event]
    as_point = (
        np.log(model.count)[points.event]
        + model.log_prior(points)
        + geometry.d * np.log(side)[points.event]
        + misses * np.log(_USUAL_MISS)
    )
    copy &= points.hits * np.log(rate) + misses * np.log1p(-rate) > as_point
    return np.asarray(np.append(copy, False)[owner[:HIDDEN]] | (loose & (seen > 0)[pack.event]))
