"""Views that match nothing, and images that agree two at a time but not all together, as in the wrong order.

Two parallel images of the same points share one coordinate, whatever their angles are. So values that no
track joins should agree in it no more often than by chance. If they do, the tracks are
fragments. Nor should values agree in it far better than the tracks fit, nor a point just miss a value in
most of the views that do not see it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.spread import rough_spread

_BAD_VIEW, _BAD_GEOMETRY = 0.02, 0.003
"""The prior odds that one view is misplaced, and that all are. Then a view agrees by luck as seldom as one
is misplaced, except that the first few always do."""
_UNMATCHED = 0.2
"""A view matches nothing if the points explain less than this share of what they do in the best views."""
_MANY_MISSES, _COARSE = 0.25, 0.02
"""Shares of the values, and of their spread, from which misses and misfit call for a look."""
_PAIRS, _LEAST_VALUES = 12, 4
_NEARLY = 0.35
"""Of the spacing of a view's values. Chance puts a value so near to one place in twelve."""
_AGREEING = 0.15
"""A pair agrees if its loose values are typically this much nearer to each other than to their own kind."""


@dataclass(frozen=True, eq=False)
class Misplaced:
    """A row for each event."""

    unmatched: Bools
    """Shape (events, n): the views that hold values, next to none of which a point explains."""
    disordered: Bools
    """Whether the views agree only a few at a time."""
    wrong: Floats
    """The odds that what does match is luck."""


def find_misplaced(design: Design, values: Floats, evidence: Evidence) -> Misplaced | None:
    """None if no event shows either fault."""
    if (design.r == 1 and not np.count_nonzero(evidence.unexplained)) or not len(evidence.event):
        return None
    left, starts = evidence.unexplained.sum(axis=2), evidence.event.searchsorted(np.arange(len(values) + 1))
    matched, present = np.zeros(left.shape, np.intp), starts[1:] > starts[:-1]
    matched[present] = np.add.reduceat(evidence.assignment >= 0, starts[:-1][present], dtype=np.intp)
    possible = np.minimum(matched.max(axis=1, keepdims=True), left)
    unmatched = (matched < _UNMATCHED * possible) & (possible > 3)
    disordered = _find_disorder(design, values, evidence, matched, unmatched)
    if not (np.count_nonzero(unmatched) or np.count_nonzero(disordered)):
        return None
    bad, fixing = unmatched.sum(axis=1), -(-design.d // design.r)
    checks = np.count_nonzero(~unmatched & (matched > 0), axis=1) - fixing
    odds = np.where(bad > 0, _BAD_GEOMETRY * _BAD_VIEW ** np.clip(checks - bad, -9.0, 9.0), 0.0)
    return Misplaced(unmatched, disordered, odds + disordered / _BAD_GEOMETRY)


def _find_disorder(
    design: Design, values: Floats, evidence: Evidence, matched: Ints, unmatched: Bools
) -> Bools:
    """The events that show it. `matched` counts the values that points take in each view."""
    events, disordered = len(values), np.zeros(len(values), bool)
    if design.r == 1 or design.n < 4:
        return disordered
    working = ~unmatched & (matched > 0)
    chances = np.bincount(evidence.event, minlength=events) * working.sum(axis=1)
    coarse = evidence.residual > _COARSE * rough_spread(values)
    for event in np.flatnonzero(
        coarse | ((matched * working).sum(axis=1) < (1 - _MANY_MISSES) * chances)
    ).tolist():
        views, tracks = np.flatnonzero(working[event]), evidence.assignment[evidence.event == event]
        if not coarse[event] and _nearly_hit(
            design, values[event], evidence.points[evidence.event == event], tracks, views
        ):
            disordered[event] = True
        if disordered[event] or not design.views.linear or 2 * design.r != design.d + 1:
            continue
        tracks, fit = (tracks[:0], evidence.residual[event]) if coarse[event] else (tracks, np.inf)
        steps = np.arange(_PAIRS if len(views) > 1 else 0)
        firsts, apart = steps * len(views) // _PAIRS, 1 + steps % max(len(views) - 1, 1)
        votes = [
            _agree(design, values[event], tracks, views[[a, b % len(views)]], fit)
            for a, b in zip(firsts, firsts + apart, strict=True)
        ]
        disordered[event] = 2 * sum(votes) > _PAIRS
    return disordered


def _nearly_hit(design: Design, values: Floats, points: Floats, tracks: Ints, views: Ints) -> bool:
    """Whether most of the points that a view misses have a value far nearer than chance would put one."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    rows, near = views[:: max(len(views) // _PAIRS, 1)], []
    some = design.views.select(rows)
    for view, images, visible in zip(rows, some.predict(points), some.visible(points), strict=True):
        if len(own := values[view][~np.isnan(values[view, :, 0])]) >= _LEAST_VALUES:
            tree = KDTree(own)
            spacing = np.median(tree.query(own, 2)[0][:, 1])
            near += list(tree.query(images[visible & (tracks[:, view] < 0)])[0] < _NEARLY * spacing)
    return len(near) > 2 * _PAIRS and 2 * sum(near) > len(near)


def _agree(design: Design, values: Floats, tracks: Ints, pair: Ints, fit: float) -> bool:
    shared = np.linalg.svd(design.directions[pair].reshape(-1, design.d))[0][:, -1].reshape(2, -1) * [
        [1],
        [-1],
    ]
    joined, keys = tracks[(tracks[:, pair] >= 0).all(axis=1)], []
    for view, axis in zip(pair, shared, strict=True):
        loose = np.delete(values[view], joined[:, view], axis=0)
        shift = 0 if design.views.shifts is None else design.views.shifts.floats[view]
        keys.append(np.sort((loose[~np.isnan(loose[:, 0])] - shift) @ axis))
    if min(map(len, keys)) < _LEAST_VALUES:
        return False
    above = np.clip(np.searchsorted(keys[1], keys[0]), 1, len(keys[1]) - 1)
    across = np.minimum(np.abs(keys[1][above] - keys[0]), np.abs(keys[1][above - 1] - keys[0]))
    return bool(np.median(across) < _AGREEING * min(np.median(np.diff(keys[1])) / 2, fit))
