"""The one rule for "the same point", and the pairing of two point sets by it."""

from __future__ import annotations

import numpy as np

from unproject._model.likelihood import same_point_radius
from unproject._model.types import Floats, Ints

_LARGEST_TABLE = 400_000
"""Numbers in a table of all differences. Beyond it a tree is worth its slow import."""
_NEIGHBOURS = 4


def nearest(points: Floats, others: Floats, count: int) -> tuple[Ints, Floats]:
    """For each point the `count` nearest others, nearest first, and the distances to them."""
    if len(points) * others.size > _LARGEST_TABLE:
        from scipy.spatial import KDTree

        distances, places = KDTree(others).query(points, list(range(1, count + 1)))
        return places, distances
    differences = points[:, None] - others
    table = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences))
    places = np.argsort(table, axis=1, kind="stable")[:, :count]
    return places, table[np.arange(len(points))[:, None], places]


def pair_points(points: Floats, stderr: Floats, others: Floats) -> Ints:
    """For each point, which of the others lies within its errors, or -1. None is used twice."""
    d, twins = points.shape[1], np.full(len(points), -1)
    # These limits keep every squared score finite.
    largest = max(np.abs(points).max(initial=1e-40), np.abs(others).max(initial=0))
    errors = np.clip(stderr, 1e-100 * largest, 1e140)
    mine, theirs = np.arange(len(points)), np.arange(len(others))
    while len(mine) and len(theirs):
        scale = errors[mine].mean(axis=0)
        count = min(_NEIGHBOURS, len(theirs))
        near = theirs[nearest(points[mine] / scale, others[theirs] / scale, count)[0]]
        scores = np.abs(others[near] - points[mine, None]) / errors[mine, None]
        lengths = np.linalg.norm(scores, axis=2)
        # The errors of a point's coordinates may be strongly correlated, so their length gets twice the room.
        same = (scores.max(axis=2) <= same_point_radius(1)) & (lengths <= 2 * same_point_radius(d))
        lengths[~same] = np.inf
        # Of several that want one twin the closest gets it, and the rest ask again.
        asking = np.argsort(lengths.min(axis=1), kind="stable")[: np.count_nonzero(same.any(axis=1))]
        taken, first = np.unique(near[asking, lengths[asking].argmin(axis=1)], return_index=True)
        twins[mine[asking[first]]] = taken
        mine, theirs = mine[np.delete(asking, first)], np.setdiff1d(theirs, taken, assume_unique=True)
    return twins
