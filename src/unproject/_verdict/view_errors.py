"""Errors that a view's values share, read from the pattern of the residuals.

Each view's residuals are split into an offset, a part that is linear in the points, and the rest. A pattern
is judged by its size, not its significance. A small one widens the standard errors, the more so if
neighbouring views show the same, since that part does not average away. A large one says that the geometry is
wrong, and then most of the error is in a distortion of the scene that no residual can show.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from unproject._model.design import Design
from unproject._model.evidence import Evidence
from unproject._model.types import Floats, Ints
from unproject._numerics.scaling import scale_design

_MOST_VIEWS, _MOST_POINTS, _MOST_DIMENSIONS = 256, 100, 8
"""A pattern shows as well in this many views and points. In more dimensions only offsets are looked for."""
_FALSE_ALARM = 1e-4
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
    variance: Floats | float
    """Shape (points, d): what to add to the squared standard errors."""


def find_view_errors(design: Design, values: Floats, evidence: Evidence, spread: Floats) -> ViewErrors:
    """`values` has shape (events, n, m, r), and `spread` is that of each event's values in a view."""
    events, spare = len(values), design.n * design.r - design.d
    errors = ViewErrors(np.zeros((events, 2)), evidence.residual.copy(), np.zeros(events), 0.0)
    counts = np.bincount(evidence.event, minlength=events)
    tested = (counts > 1) & (evidence.residual > 1e-9 * spread)
    if spare < 2 or not tested.any():
        return errors
    rows = np.linspace(0, design.n - 1, min(design.n, _MOST_VIEWS)).astype(np.intp)
    place = np.arange(len(evidence.event)) - (np.cumsum(counts) - counts)[evidence.event]
    chosen = np.flatnonzero(
        tested[evidence.event] & (place % (-(-counts // _MOST_POINTS))[evidence.event] == 0)
    )
    misfit = misfits(design, values, evidence, chosen, rows)
    if design.noise is not None:
        misfit = misfit * (design.noise.mean() / design.noise[rows])
    tested, first = np.unique(evidence.event[chosen], return_index=True)
    patterns, errors.sizes[tested], errors.rest[tested] = _split(
        misfit, evidence.points[chosen], first, spare / (design.n * design.r)
    )
    if not errors.sizes.any():
        return errors
    field = np.maximum(spread, _field_spread(design))[:, None]
    shared = np.zeros((events, 2))
    shared[tested] = _shared_by_neighbours(design.directions[rows], patterns) + 1 / design.n
    # Few views cannot show that their errors are their own.
    own = 1 - np.clip(2 * np.maximum(shared, 3 / design.n), 0, 1)
    tolerated = np.clip(
        1.5 * np.maximum(own, [1, 0]) * errors.rest[:, None],
        (_TOLERATED + own * _TOLERATED_OWN) * field,
        _INTOLERABLE * field,
    )
    excess = errors.sizes / tolerated
    unaveraged = design.n * (shared * (_HIDDEN * errors.sizes) ** 2).sum(axis=1)
    variance = unaveraged[evidence.event, None] * design.derived(unit_variances).sum(axis=0)
    wrong = _WRONG_AT_TOLERANCE * np.nan_to_num(excess.max(axis=1)) ** _STEEPNESS
    return ViewErrors(errors.sizes, errors.rest, wrong, variance)


def misfits(design: Design, values: Floats, evidence: Evidence, points: Ints, rows: Ints) -> Floats:
    """Shape (points, rows, r): value less projection, and NaN where a point has no value."""
    if evidence.misfit is not None:
        return evidence.misfit[points] if len(rows) == design.n else evidence.misfit[np.ix_(points, rows)]
    views = design.views if len(rows) == design.n else design.views.select(rows)
    places = evidence.assignment[np.ix_(points, rows)]
    taken = np.asarray(values[:, rows])[evidence.event[points, None], np.arange(len(rows)), places]
    misfit = views.coverage.nearest_fold(taken.transpose(1, 0, 2) - views.predict(evidence.points[points]))
    return np.where(places[:, :, None] >= 0, misfit.transpose(1, 0, 2), np.nan)


def _split(misfit: Floats, points: Floats, first: Ints, spare: float) -> tuple[Floats, Floats, Floats]:
    """The analysis of variance of each event, whose points begin at `first`.

    Returns the coefficients (events, n, r, terms), the sizes (events, 2) and the noise left. `spare` is the
    share of the values' freedom that fitting the points leaves.
    """
    (total, _, r), d = misfit.shape, points.shape[1]
    counts = np.diff(first, append=total)
    event, seen = np.repeat(np.arange(len(first)), counts), ~np.isnan(misfit)
    hits = np.add.reduceat(seen[:, :, 0], first, dtype=np.intp)
    hits *= 3 * hits >= counts[:, None]  # A few values would fit any pattern.
    misfit = np.where(seen & (hits > 0)[event, :, None], misfit, 0.0)
    terms = np.ones((total, 1)) / np.sqrt(counts)[event, None]
    sloped = (counts > d + 2) & (d <= _MOST_DIMENSIONS)
    if sloped.any():
        terms = np.hstack([terms, _whitened(points, first, event) * sloped[event, None]])
    patterns = np.add.reduceat(misfit[:, :, :, None] * terms[:, None, None], first)
    squares = np.einsum("enrt,enrt,en->et", patterns, patterns, counts[:, None] / np.maximum(hits, 1))
    squares = np.column_stack([squares[:, 0], squares[:, 1:].sum(axis=1)])
    dof = spare * r * (hits > 0).sum(axis=1)[:, None] * np.column_stack([np.ones(len(first)), d * sloped])
    numbers = spare * r * hits.sum(axis=1)
    left = np.add.reduceat(np.einsum("tnr,tnr->t", misfit, misfit), first) - squares.sum(axis=1)
    left_dof = np.maximum(numbers - dof.sum(axis=1), 1)[:, None]
    rest = np.maximum(left[:, None], 1e-6 * squares.sum(axis=1, keepdims=True)) / left_dof
    shows = squares > 2 * dof * rest
    if shows.any():
        limit = fdtri(dof[shows], np.broadcast_to(left_dof, dof.shape)[shows], 1 - _FALSE_ALARM)
        shows[shows] = squares[shows] > limit * (dof * rest)[shows]
    sizes = np.sqrt(np.where(shows, squares - dof * rest, 0.0) / np.maximum(numbers, 1)[:, None])
    return patterns, sizes, np.sqrt(rest[:, 0])


def _whitened(points: Floats, first: Ints, event: Ints) -> Floats:
    """Each event's points, centred, in coordinates that are orthonormal over them. Flat scenes lose one."""
    centred = points - (np.add.reduceat(points, first) / np.bincount(event)[:, None])[event]
    centred /= np.maximum(np.maximum.reduceat(np.abs(centred), first), 1e-300)[event]
    strengths, axes = np.linalg.eigh(np.add.reduceat(centred[:, :, None] * centred[:, None], first))
    return np.asarray(np.einsum("td,tda->ta", centred, (axes / np.sqrt(strengths + 1e-9)[:, None])[event]))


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
