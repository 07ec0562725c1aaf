"""The last fit of the points found, their standard errors, and all else that the verdict needs."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import stdtrit

from unproject._lists.findings import Findings
from unproject._lists.fit import least_squares
from unproject._lists.model import Model
from unproject._lists.neighbours import share
from unproject._lists.pack import Pack
from unproject._lists.rates import chance_of_wide
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, spare
from unproject._model.evidence import Evidence
from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Floats, Ints

_CONFUSED, _MOSTLY_CONFUSED = 2.0, 0.6
"""A point with another value within this many deviations in this share of its views may be a blend."""
_BLEND = 0.9
_NEWTON_STEPS = 2


def gather(findings: Findings) -> Evidence:
    model, points = findings.model, findings.points
    pack, geometry, event = model.pack, model.pack.geometry, points.event
    picks, precision = _with_shared_values(model, points)
    fit = least_squares(geometry, pack.values, precision, picks, points.points, errors=True)
    # On clean data a shared value has no weight at all, and the rest may fix no point.
    places = np.where(np.isnan(fit.volume)[:, None], points.points, fit.points)
    variances = np.einsum("tk,ck->tc", fit.covariance.reshape(-1, geometry.d**2), geometry.squared_outward)
    seen, where = picks >= 0, geometry.to_caller(places)
    if pack.bent:
        where, misfit = _fit_pixels(pack, picks, precision, where)
    else:
        misfit = pack.misfit(np.maximum(picks, 0), slice(None), geometry.project(places)) / geometry.weights
    misfit[~seen] = 0.0
    squares = points.by_event(np.einsum("tnr,tnr->t", misfit, misfit), pack.size)
    numbers = points.by_event(np.einsum("tn->t", seen * geometry.r), pack.size)
    misfit[(precision[:, 0] != pack.precision[:, 0])[np.maximum(picks, 0)] | ~seen] = np.nan
    crowding = _crowding(findings)
    # Swaps of near values blur a point. Matching them by rank also biases it, however many views there are.
    widening = 1 + findings.blur + crowding * (1 + crowding / 16 * geometry.n * geometry.r / geometry.d)
    left = np.ones(len(pack.cell) - HIDDEN, bool)
    left[picks] = False
    unexplained = np.zeros((pack.size, geometry.n, pack.width), bool)
    unexplained.ravel()[pack.slot] = left[:HIDDEN]
    ceiling = np.where((crowding > _MOSTLY_CONFUSED) & (geometry.r == 1), _BLEND, 1.0)
    return Evidence(
        event=event,
        points=where,
        stderr=np.sqrt(variances * (widening * _noise_variances(model, points))[:, None]),
        probability=np.minimum(findings.probability, ceiling),
        assignment=np.append(pack.slot - pack.cell * pack.width, np.full(-HIDDEN, -1))[picks],
        misfit=misfit,
        unexplained=unexplained,
        certainty=findings.certainty,
        log_odds=findings.log_odds,
        noise=model.shown if pack.stated is None else model.shown / pack.stated,
        residual=np.where(numbers > 0, np.sqrt(squares / np.maximum(numbers, 1)), math.nan),
        lacking=findings.lacking,
        # A fit no better than chance leaves other solvers hope, if they take such views.
        exhausted=findings.thorough & ((findings.log_odds > 0) | (geometry.r > 1 or geometry.spare <= 2)),
        duplicates=pack.by_event(~findings.usable).astype(np.intp),
        alternatives={each: (geometry.to_caller(rival),) for each, rival in findings.rivals.items()},
    )


def _with_shared_values(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """The picks with merged values filled in. Such a value counts only as far as its projections agree."""
    pack = model.pack
    picks, span = share(model, points)
    if picks is points.picks:
        return picks, pack.precision
    return picks, pack.precision / (1 + (np.nan_to_num(span) / model.noise[pack.event]) ** 2)[:, None]


def _noise_variances(model: Model, points: Tracks) -> Floats:
    """Each point's variance of noise, allowing for its chance of being wide and for doubt over the level."""
    pack, event = model.pack, points.event
    wide = chance_of_wide(spare(pack, points), points.squares / model.noise[event] ** 2, model.tail[event])
    level = model.noise
    if (estimated := np.isfinite(model.freedom)).any():
        # Student's t, so that an estimate from few residuals still gives intervals that cover.
        caution = stdtrit(np.maximum(model.freedom, 1), 0.99) / 2.326
        level = np.where(estimated, np.where(model.freedom > 0, model.shown * caution, np.inf), level)
    return np.asarray(level[event] ** 2 * (1 + wide * (TAIL_WIDTH**2 - 1)))


def _crowding(findings: Findings) -> Floats:
    """The share of each point's values that could be a neighbour's. With few views, `blur` counts them."""
    model, points = findings.model, findings.points
    if model.pack.geometry.few_views:
        return np.zeros(len(points))
    other, distance = model.pack.neighbours
    near = (other >= 0) & (distance > 0) & (distance < _CONFUSED * model.noise[model.pack.event])
    confused = np.append(near & findings.usable[other], np.zeros(-HIDDEN, bool))
    return np.asarray(confused[points.picks].sum(axis=1) / points.hits)


def _fit_pixels(pack: Pack, picks: Ints, precision: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Gauss and Newton's method on the values as they were recorded. Returns the points and their misfits."""
    views, names, seen = pack.geometry.views, np.maximum(picks, 0), (picks >= 0)[:, :, None]
    weights = (precision / pack.precision * pack.own_precision)[names] * pack.geometry.weights**2 * seen
    jacobian = np.where(seen[..., None], views.jacobian(points).transpose(1, 0, 2, 3), 0.0)
    weighted = jacobian * weights[..., None]
    inverse = np.linalg.pinv(np.einsum("tnra,tnrb->tab", weighted, jacobian), hermitian=True)
    for step in range(_NEWTON_STEPS + 1):
        misfit = np.where(seen, pack.given[names] - views.predict(points).transpose(1, 0, 2), 0.0)
        if step < _NEWTON_STEPS:
            points = points + np.einsum("tab,tb->ta", inverse, np.einsum("tnra,tnr->ta", weighted, misfit))
    return points, misfit
