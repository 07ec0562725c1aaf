"""What a choice of points makes of the values: which are free, which merged, and which are far out."""

from __future__ import annotations

import numpy as np

from unproject._lists.histogram import chart
from unproject._lists.model import Model
from unproject._lists.records import Records
from unproject._lists.score import HIDDEN, MISSED, NO_HISTOGRAM
from unproject._lists.tracks import Tracks, projections, taken
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel

_TAIL_REACH = 15.0
"""Noise levels."""
_FEW_MERGES = 0.25
"""Of the faults. Merging that accounts for fewer is left out of the model."""


def lay_out(model: Model, events: Bools, points: Tracks, usable: Bools, *, charted: bool) -> Bools:
    """Fit the resolution and the scene of these events to their checked points. Returns the free values."""
    pack, owned = model.pack, taken(model.pack, points)
    values = pack.start[:: pack.geometry.n].copy(), *pack.neighbours, owned
    _find_resolution(
        events, *values, pack.geometry.r, pack.prior.resolution, pack.scales, model.events, model.views
    )
    model.points, model.histogram = points, chart(pack, points) if charted else NO_HISTOGRAM
    picks, span = share(model, points)
    free, explained = usable & ~owned, [] if pack.geometry.few_views else [_far_values(model, points)]
    model.views["merged"] = 0.0
    if picks is not points.picks:
        joined = pack.cell[picks[(picks >= 0) & (points.picks < 0)]]
        model.views["merged"] = np.bincount(joined, None, pack.counts.size).reshape(pack.counts.shape)
        names: Ints = np.flatnonzero(span == span)
        free[names] = False
        explained.append((names, span[names] + 2.5 * model.noise[pack.event[names]]))
    model.explained = np.full(len(free) * bool(explained), -np.inf)
    for names, width in explained:
        np.maximum.at(model.explained, names, -pack.geometry.r * np.log(width))
    model.views["values"] = pack.by_cell(free | owned)
    return free


@bare_kernel
def _find_resolution(
    changing: Bools,
    start: Ints,
    other: Ints,
    distance: Floats,
    owned: Bools,
    r: int,
    usual: float,
    scales: Records,
    events: Records,
    views: Records,
) -> None:
    """The least gap between the values of two points; zero if merging accounts for next to no faults."""
    n = views.shape[1]
    for e in range(len(events)):
        if not changing[e]:
            continue
        gap, free, rarest, total = min(scales[e].merge_limit, usual), 0, 1.0, start[e + 1] - start[e]
        for v in range(start[e], start[e + 1]):
            free += not owned[v]
            if distance[v] < gap and other[v] >= 0 and owned[v] and owned[other[v]]:
                gap = distance[v]
        for i in range(n):
            rarest = min(rarest, views[e, i].miss)
        merging = total / n * (0.6 * gap / scales[e].spread) ** r
        faults = max(rarest, free / (n * max(total, 1)))
        events[e].resolution = gap if gap > events[e].noise and merging > _FEW_MERGES * faults else 0.0


def share(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """Let points that miss a view join its nearest value, if that lies between the projections of its group.

    Returns the picks with the shared values filled in and, for each value, how far apart the projections
    that share it lie, or NaN.
    """
    if not model.merges:
        return points.picks, np.empty(0)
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


def _far_values(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """The values just beyond the gate of a point that has none in their view, and the gate's width.

    Under heavy tails they are that point's, and must not be left to make up another beside it.
    """
    pack, (rows, views) = model.pack, np.nonzero(points.picks == MISSED)
    event, reach = points.event[rows], _TAIL_REACH * model.noise
    near = pack.nearest(
        event * pack.geometry.n + views, projections(pack, points.points[rows], views), reach[event]
    )[0][:, 0]
    return near[near >= 0], 2 * reach[event[near >= 0]]
