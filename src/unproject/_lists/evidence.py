"""The last fit of the points found, their standard errors, and all else that the verdict needs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from unproject._lists.findings import Findings
from unproject._lists.fit import least_squares
from unproject._lists.layout import share
from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.records import Records
from unproject._lists.residuals import chance_of_wide
from unproject._lists.score import HIDDEN
from unproject._lists.tracks import Tracks, spare
from unproject._model.evidence import Evidence
from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel

_CONFUSED, _MOSTLY_CONFUSED = 2.0, 0.6
"""A point with another value within this many deviations in this share of its views may be a blend."""
_BLEND = 0.9
_NEWTON_STEPS = 2


class _Recorded(NamedTuple):
    slot: Ints
    given: Floats
    weights: Floats
    period: Floats
    """Shape (n, r), as in `Geometry`."""


class _Matches(NamedTuple):
    assignment: Ints
    misfit: Floats
    unexplained: Bools
    residual: Floats


def gather(findings: Findings) -> Evidence:
    model, points, outcomes = findings.model, findings.points, findings.events
    pack, geometry = model.pack, model.pack.geometry
    picks, precision = _with_shared_values(model, points)
    fit = least_squares(geometry, pack.values, precision, picks, points.points, errors=True)
    places = fit.points
    if (
        picks is not points.picks
    ):  # On clean data a shared value has no weight, and the rest may fix no point.
        places = np.where(np.isnan(fit.volume)[:, None], points.points, places)
    where, images = geometry.to_caller(places), geometry.project(places)
    if pack.bent:
        where = _fit_pixels(pack, picks, precision, where)
        images = np.ascontiguousarray(geometry.views.predict(where).transpose(1, 0, 2) * geometry.weights)
    matches = _Matches(
        np.empty_like(picks), images, np.zeros((pack.size, geometry.n, pack.width), bool), np.empty(pack.size)
    )
    recorded = _Recorded(pack.slot, pack.given, geometry.weights, geometry.period)
    _compare(recorded, points.offsets(pack.size), picks, matches.unexplained.ravel(), matches)
    if picks is not points.picks:
        matches.misfit[(precision[:, 0] != pack.precision[:, 0])[np.maximum(picks, 0)]] = np.nan
    probability, widening = findings.trust["probability"], 1 + findings.trust["blur"] / geometry.d
    if not geometry.few_views:
        crowding = _crowding(findings)
        # Swaps of near values blur a point. Matching by rank also biases it, however many views there are.
        widening += crowding * (1 + crowding / 16 * geometry.n * geometry.r / geometry.d)
        probability = np.minimum(
            probability, np.where((crowding > _MOSTLY_CONFUSED) & (geometry.r == 1), _BLEND, 1.0)
        )
    if np.count_nonzero(np.isfinite(model.freedom)):
        # Student's t, so that an estimate from few residuals still gives intervals that cover.
        widening *= (stdtrit(np.maximum(model.freedom, 1), 0.99) / stdtrit(np.inf, 0.99))[points.event] ** 2
    stderr, log_odds, shown = fit.variances, findings.log_odds, model.events["shown"]
    _scale_errors(points.event, spare(pack, points), points.squares, widening, model.events, stderr)
    return Evidence(
        event=points.event,
        points=where,
        stderr=stderr,
        probability=probability,
        assignment=matches.assignment,
        misfit=matches.misfit,
        unexplained=matches.unexplained,
        certainty=outcomes["certainty"],
        log_odds=log_odds,
        noise=shown if pack.stated is None else shown / pack.stated,
        residual=matches.residual,
        lacking=findings.lacking,
        # A fit no better than chance leaves other solvers hope, if they take such views.
        exhausted=outcomes["thorough"] & (geometry.r > 1 or geometry.spare <= 2 or log_odds > 0),
        duplicates=outcomes["duplicates"],
        alternatives={each: (geometry.to_caller(rival),) for each, rival in findings.rivals().items()},
    )


@bare_kernel
def _compare(recorded: _Recorded, offsets: Ints, picks: Ints, unexplained: Bools, matches: _Matches) -> None:
    """Fill in the matches, whose misfits hold the points' images to begin with."""
    width = matches.unexplained.shape[2]
    for slot in recorded.slot:
        unexplained[slot] = True
    for e in range(len(matches.residual)):
        squares, numbers = 0.0, 0
        for t in range(offsets[e], offsets[e + 1]):
            for i in range(picks.shape[1]):
                v, matches.assignment[t, i] = picks[t, i], -1
                if v >= 0:
                    matches.assignment[t, i] = recorded.slot[v] - (e * picks.shape[1] + i) * width
                    unexplained[recorded.slot[v]] = False
                for c in range(recorded.given.shape[1]):
                    weight, period, misfit = recorded.weights[i, c], recorded.period[i, c], math.nan
                    if v >= 0:
                        misfit = recorded.given[v, c] * weight - matches.misfit[t, i, c]
                        misfit = (misfit - period * np.rint(misfit / period) if period else misfit) / weight
                        squares, numbers = squares + misfit**2, numbers + 1
                    matches.misfit[t, i, c] = misfit
        matches.residual[e] = math.sqrt(squares / numbers) if numbers else math.nan


def _with_shared_values(model: Model, points: Tracks) -> tuple[Ints, Floats]:
    """The picks with merged values filled in. Such a value counts only as far as its projections agree."""
    pack = model.pack
    picks, span = share(model, points)
    if picks is points.picks:
        return picks, pack.precision
    return picks, pack.precision / (1 + (np.nan_to_num(span) / model.noise[pack.event]) ** 2)[:, None]


@bare_kernel
def _scale_errors(
    event: Ints, numbers: Floats, squares: Floats, widening: Floats, events: Records, errors: Floats
) -> None:
    """Turn variances under unit noise into standard errors, which allow for the chance of wide noise."""
    for t in range(len(event)):
        own = events[event[t]]
        wide, level = chance_of_wide(own, numbers[t], squares[t]), own.noise
        if own.freedom < math.inf:
            level = own.shown if own.freedom else math.inf
        for c in range(errors.shape[1]):
            errors[t, c] = level * math.sqrt(errors[t, c] * widening[t] * (1 + wide * (TAIL_WIDTH**2 - 1)))


def _crowding(findings: Findings) -> Floats:
    """The share of each point's values that could be a neighbour's. With few views, `blur` counts them."""
    model, points = findings.model, findings.points
    other, distance = model.pack.neighbours
    near = (other >= 0) & (distance > 0) & (distance < _CONFUSED * model.noise[model.pack.event])
    confused = np.append(near & findings.usable[other], np.zeros(-HIDDEN, bool))
    return np.asarray(confused[points.picks].sum(axis=1) / points.hits)


def _fit_pixels(pack: Pack, picks: Ints, precision: Floats, points: Floats) -> Floats:
    """Gauss and Newton's method on the values as they were recorded."""
    views, names, seen = pack.geometry.views, np.maximum(picks, 0), (picks >= 0)[:, :, None]
    weights = (precision / pack.precision * pack.own_precision)[names] * pack.geometry.weights**2 * seen
    jacobian = np.where(seen[..., None], views.jacobian(points).transpose(1, 0, 2, 3), 0.0)
    weighted = jacobian * weights[..., None]
    inverse = np.linalg.pinv(np.einsum("tnra,tnrb->tab", weighted, jacobian), hermitian=True)
    for _ in range(_NEWTON_STEPS):
        misfit = np.where(seen, pack.given[names] - views.predict(points).transpose(1, 0, 2), 0.0)
        points = points + np.einsum("tab,tb->ta", inverse, np.einsum("tnra,tnr->ta", weighted, misfit))
    return points
