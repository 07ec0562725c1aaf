"""Errors that a view's values share, read from the pattern of the residuals.

Each view's residuals are split into an offset, a part that is linear in the points, and the rest. A pattern
is judged by its size, not its significance. A small one widens the standard errors, the more so if
neighbouring views show the same, since that part does not average away. A large one says that the geometry is
wrong, and then most of the error is in a distortion of the scene that no residual can show.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.types import Floats, Ints
from unproject._numerics.scaling import scale_design
from unproject._numerics.spread import rough_spread

_MOST_VIEWS, _MOST_POINTS = 256, 100
"""A pattern shows as well in this many views and points."""
_TOLERATED = np.array([0.02, 0.005])
"""Offsets and linear errors of these shares of the field, are an instrument's own."""
_TOLERATED_OWN = np.array([0.0, 0.015])
"""So are these further shares, and errors within the noise, if neighbouring views do not share them."""
_INTOLERABLE = np.array([np.inf, 0.02])
"""Larger ones are not, however coarse the noise."""
_WRONG_AT_TOLERANCE, _STEEPNESS = 0.01, 8
"""The odds that the geometry is wrong are these at the tolerated size, and grow as this power of it."""
_HIDDEN = np.array([1.0, 3.0])
"""The error that a fit absorbs, over what it leaves. A tilt axis that is off hides about this much."""


@dataclass(frozen=True, eq=False)
class ViewErrors:
    """A row for each event, except in `variance`."""

    sizes: Floats
    """Shape (events, 2): the offsets and the linear errors, in the values' units; zero unless they show."""
    rest: Floats
    """The noise that would be left without them."""
    wrong: Floats
    """The odds that the views are not as given."""
    variance: Floats
    """Shape (points, d): what to add to the squared standard errors."""


def find_view_errors(design: Design, values: Floats, evidence: Evidence) -> ViewErrors | None:
    """None unless some event shows a pattern. `values` has shape (events, n, m, r)."""
    if (spare := design.n * design.r - design.d) < 2:
        return None
    events, spread = len(values), rough_spread(values)
    counts = np.bincount(evidence.event, None, events)
    if not np.count_nonzero(tested := (counts > 1) & (evidence.residual > 1e-9 * spread)):
        return None
    from unproject._verdict.patterns import split_residuals  # Clean data needs no kernel.

    rows = np.arange(0, design.n, -(-design.n // _MOST_VIEWS))
    sizes = np.minimum(counts, _MOST_POINTS) * tested
    starts, event = np.append(0, sizes.cumsum()), np.arange(events).repeat(sizes)
    places = (np.arange(len(event)) - starts[event]) * counts[event] // sizes[event]
    chosen = (counts.cumsum() - counts)[event] + places
    misfit = misfits(design, values, evidence, chosen, rows)
    if design.noise is not None:
        misfit *= design.noise.mean() / design.noise[rows]
    patterns, sizes, rest = split_residuals(
        np.ascontiguousarray(misfit), evidence.points[chosen], starts, spare / (design.n * design.r)
    )
    if not np.count_nonzero(sizes):
        return None
    field = np.maximum(spread, _field_spread(design))[:, None]
    shared = _shared_by_neighbours(design.directions[rows], patterns) + 1 / design.n
    # Few views cannot show that their errors are their own.
    own = 1 - np.clip(2 * np.maximum(shared, 3 / design.n), 0, 1)
    tolerated = np.clip(
        1.5 * np.maximum(own, [1, 0]) * rest[:, None],
        (_TOLERATED + own * _TOLERATED_OWN) * field,
        _INTOLERABLE * field,
    )
    excess = sizes / tolerated
    unaveraged = design.n * (shared * (_HIDDEN * sizes) ** 2).sum(axis=1)
    variance = unaveraged[evidence.event, None] * design.derived(unit_variances).sum(axis=0)
    wrong = _WRONG_AT_TOLERANCE * np.nan_to_num(excess.max(axis=1)) ** _STEEPNESS
    return ViewErrors(sizes, rest, wrong, variance)


def misfits(design: Design, values: Floats, evidence: Evidence, points: Ints, rows: Ints) -> Floats:
    """Shape (points, rows, r): value less projection, and NaN where a point has no value."""
    if evidence.misfit is not None:
        return evidence.misfit.take(points, 0).take(rows, 1)
    views = design.views if len(rows) == design.n else design.views.select(rows)
    places = evidence.assignment[np.ix_(points, rows)]
    taken = np.asarray(values[:, rows])[evidence.event[points, None], np.arange(len(rows)), places]
    misfit = views.coverage.nearest_fold(taken.transpose(1, 0, 2) - views.predict(evidence.points[points]))
    return np.where(places[:, :, None] >= 0, misfit.transpose(1, 0, 2), np.nan)


def _shared_by_neighbours(directions: Floats, patterns: Floats) -> Floats:
    """Shape (events, 2): how far each view's error is also that of the view most like it."""
    flat = directions.reshape(len(directions), -1)
    flat = flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-300)
    nearest = (flat @ flat.T - 3 * np.eye(len(flat))).argmax(axis=1)
    shares = []
    for part in (patterns[..., :1], patterns[..., 1:]):
        common, own = (np.einsum("enrt,enrt->e", part, other) for other in (part[:, nearest], part))
        shares.append(common / np.maximum(own, 1e-300) - 2 / np.sqrt(max(part[0].size, 1)))
    return np.asarray(np.clip(np.column_stack(shares), 0, 1))


def _field_spread(design: Design) -> float:
    """The spread of values that fill the views' fields, as a small object in a camera's does not."""
    field = design.views.coverage.field
    return 0.0 if field is None else float(np.nan_to_num(field[1] - field[0], posinf=0).mean()) / 12**0.5


def unit_variances(design: Design) -> Floats:
    """Shape (r, d): each coordinate's variance from an error of 1 in one coordinate of every view's value."""
    scaling = design.derived(scale_design, False)
    outward = scaling.fit.inverse * scaling.units[:, None]
    if design.r == 1:
        return np.asarray((outward**2).sum(axis=1)[None] * np.mean(scaling.weights**2))
    sensitivity = scaling.fit.basis @ outward.T * scaling.weights[:, None]
    return np.asarray((sensitivity**2).reshape(design.n, design.r, -1).sum(axis=0))
