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
from unproject._model.types import Bools, Floats, Ints

_COVERED, _TIED = 6.0, 4.5
"""Noise levels within which a projection accounts for a value, and for another projection. One value beyond
the first would hide a whole twin."""
_FAR = 3.0
"""Times the radius of one point. Nearer rivals are swaps between neighbours, which exchanges weigh."""
_MOST_GHOSTS = 0.5
"""Through a value, by chance."""
_TIES, _MOST_RIVALS, _NODES = 8, 2000, 200


def find_twins(model: Model, pool: Tracks, scores: Floats, chosen: Bools) -> tuple[Ints, dict[int, Floats]]:
    """The rows of the pool that are chosen points that a twin lacks, and one twin for each event with any."""
    pack, geometry, twinned = model.pack, model.pack.geometry, np.empty(0, np.intp)
    if geometry.n < geometry.fixing + 2 or np.count_nonzero(~chosen & (pool.hits > geometry.fixing)) < 2:
        return twinned, {}
    points, counts = pool[chosen], np.maximum(pool.by_event(chosen, pack.size), 1)
    passing = np.log(np.minimum(2 * model.noise / pack.spread, 1))
    rare = (geometry.n - 1) * np.log(counts) + geometry.spare * passing < np.log(_MOST_GHOSTS)
    typical = pool.by_event(scores * chosen, pack.size) / counts
    rivals = pool[~chosen & rare[pool.event] & (scores > np.maximum(typical / 2, 0)[pool.event])]
    if len(rivals) > 1:
        owner = owners(pack, points)[rivals.picks]
        moves = np.linalg.norm(points.points[owner] - rivals.points[:, None], axis=2)
        near = (moves < _FAR * same_point_radius(geometry.d) * model.noise[rivals.event, None]) & (owner >= 0)
        rivals = rivals[~near.any(axis=1)]
    if len(rivals) < 2:
        return twinned, {}
    # Drop each point that the rivals do not cover, and each rival that needs another point's value.
    rows = np.flatnonzero(chosen)
    left = owners(pack, points) < 0
    while len(rivals):
        stay = _covered_by(model, rivals)[pool.picks[rows]].all(axis=1)
        rows = rows[stay]
        kept = (_covered_by(model, pool[rows]) | left)[rivals.picks].all(axis=1)
        if stay.all() and kept.all():
            break
        rivals = rivals[kept]
    twins = {}
    for event in np.unique(rivals.event).tolist():
        own, others = rows[pool.event[rows] == event], rivals[rivals.event == event]
        if len(own) < 2:
            continue
        others = others[
            np.argsort(others.squares - 20.0 * model.noise[event] ** 2 * others.hits)[:_MOST_RIVALS]
        ]
        marked, lacks, has = _exchangeable(
            model, event, pool.points[own], others.points, points.points[points.event == event]
        )
        twinned = np.append(twinned, own[marked])
        if len(has):
            staying = np.setdiff1d(np.flatnonzero(chosen & (pool.event == event)), own[lacks])
            twins[event] = np.vstack([pool.points[staying], has])
    return twinned, twins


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


def _exchangeable(
    model: Model, event: int, points: Floats, rivals: Floats, every: Floats
) -> tuple[Bools, Bools, Floats]:
    """The points that some twin lacks; and, for the first twin found, the points that it lacks and has."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and twins are rare.
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    geometry, noise = model.pack.geometry, model.noise[event] * model.pack.coarsest[event]
    # Among ties, a variant of a point may share no value with it.
    rivals = rivals[cdist(rivals, every).min(axis=1) > _FAR * same_point_radius(geometry.d) * noise]
    if len(rivals) < 2:
        return np.zeros(len(points), bool), np.zeros(len(points), bool), rivals[:0]
    apart = cdist(rivals, rivals) > same_point_radius(geometry.d) * noise
    rivals = rivals[apart.argmin(axis=1) == np.arange(len(rivals))]
    places, loads = np.vstack([points, rivals]), []
    signs = np.repeat([-1.0, 1.0], [len(points), len(rivals)])
    for projections in geometry.project(places).transpose(1, 0, 2):
        count, ties = connected_components(cdist(projections, projections) < _TIED * noise)
        loads.append((ties == np.arange(count)[:, None]) * signs)
    balance, marked, first = LinearConstraint(np.vstack(loads), 0, 0), np.zeros(len(points), bool), None
    while not marked.all():
        costs = np.append(marked - 1.0, np.zeros(len(rivals)))
        answer = milp(
            costs, constraints=balance, integrality=1, bounds=Bounds(0, 1), options={"node_limit": _NODES}
        )
        traded = np.ones(len(places), bool) if answer.x is None else answer.x > 0.5
        if not (traded[: len(points)] & ~marked).any():
            break
        marked, first = marked | traded[: len(points)], traded if first is None else first
    first = np.zeros(len(places), bool) if first is None else first
    return marked, first[: len(points)], rivals[first[len(points) :]]
