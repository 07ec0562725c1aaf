"""Twins: other point sets with the very same projections, as symmetric scenes and views have.

Noise makes one of two twins fit better, often by many nats, and that says nothing about which is real. Where
chance lets next to no ghost through, a second set of tracks that covers the same values can only be a twin,
so the two are weighed alike. Values that are tied count as one, which no list of exchanges could afford.
"""

from __future__ import annotations

import numpy as np

from unproject._lists.model import Model
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, owners
from unproject._model.likelihood import same_point_radius
from unproject._model.types import Bools, Floats

_COVERED = 4.5
"""Noise levels within which a projection accounts for a value."""
_FAR = 3.0
"""Times the radius of one point. Nearer rivals are swaps between neighbours, which exchanges weigh."""
_MOST_GHOSTS = 0.5
"""Through a value, by chance."""
_TIES = 8


def find_twins(model: Model, pool: Tracks, scores: Floats, chosen: Bools) -> tuple[Bools, Tracks]:
    """Which rows of the pool are chosen points that have a twin, and the points of the twins."""
    pack, geometry, twinned = model.pack, model.pack.geometry, np.zeros(len(pool), bool)
    if geometry.n < geometry.fixing + 2:
        return twinned, pool[twinned]
    points, counts = pool[chosen], np.maximum(pool.by_event(chosen, pack.size), 1)
    passing = np.log(np.minimum(2 * model.noise / pack.spread, 1))
    rare = (geometry.n - 1) * np.log(counts) + geometry.spare * passing < np.log(_MOST_GHOSTS)
    typical = pool.by_event(scores * chosen, pack.size) / counts
    full = pool.hits >= (points.by_event(points.hits, pack.size) / counts - geometry.n / 5)[pool.event]
    rivals = pool[~chosen & full & rare[pool.event] & (scores > np.maximum(typical / 2, 0)[pool.event])]
    if len(rivals) > 1:
        owner = owners(pack, points)[rivals.picks]
        moves = np.linalg.norm(points.points[owner] - rivals.points[:, None], axis=2)
        near = (moves < _FAR * same_point_radius(geometry.d) * model.noise[rivals.event, None]) & (owner >= 0)
        rivals = rivals[~near.any(axis=1)]
    if len(rivals) < 2:
        return twinned, pool[twinned]
    # Drop each point that the rivals do not cover, and each rival that needs another point's value.
    rows = np.flatnonzero(chosen)
    left = np.append(owners(pack, points)[:HIDDEN] < 0, np.ones(-HIDDEN, bool))
    while len(rivals):
        stay = _covered_by(model, rivals)[pool.picks[rows]].all(axis=1)
        rows = rows[stay]
        kept = (_covered_by(model, pool[rows]) | left)[rivals.picks].all(axis=1)
        if stay.all() and kept.all():
            break
        rivals = rivals[kept]
    twinned[rows[rivals.by_event(None, pack.size)[pool.event[rows]] > 0]] = True
    return twinned, rivals


def _covered_by(model: Model, tracks: Tracks) -> Bools:
    """Which values some track accounts for. A pick below zero reads True."""
    pack, n = model.pack, model.pack.geometry.n
    cells = (tracks.event[:, None] * n + np.arange(n)).ravel()
    targets = pack.geometry.project(tracks.points).reshape(len(cells), pack.geometry.r)
    covered = np.zeros(len(pack.cell) - HIDDEN, bool)
    covered[
        pack.nearest(
            cells, targets, np.repeat(_COVERED * (model.noise * pack.coarsest)[tracks.event], n), _TIES
        )[0]
    ] = True
    covered[tracks.picks] = covered[HIDDEN:] = True
    return covered


def one_twin(model: Model, rivals: Tracks, count: int) -> Floats:
    """So many of one event's rivals as share the fewest values with each other."""
    used, places = np.zeros(len(model.pack.cell) - HIDDEN), []
    apart = np.ones(len(rivals), bool)
    while len(places) < count and apart.any():
        best = int(np.argmin(np.where(apart, (used[rivals.picks] * (rivals.picks >= 0)).sum(axis=1), np.inf)))
        used += _covered_by(model, rivals[np.array([best])])
        places.append(rivals.points[best])
        distances = np.linalg.norm(rivals.points - places[-1], axis=1)
        apart &= distances > same_point_radius(model.pack.geometry.d) * model.noise[rivals.event[best]]
    return np.array(places)
