"""How far each point found in imperfect lists, and each event as a whole, can be trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtri

from unproject._lists import exchange
from unproject._lists.assign import share
from unproject._lists.choose import SOLVED_DOUBT
from unproject._lists.fit import least_squares
from unproject._lists.grow import FINEST
from unproject._lists.model import SURE, estimate_noise, spare
from unproject._lists.pursuit import SIGNIFICANT, Findings
from unproject._lists.tracks import Tracks
from unproject._model.types import Bools, Floats, Ints

_DOUBT = 0.15
"""The odds of being elsewhere, or nowhere, that a reliable point may have. Nearly all have far less."""
_DOUBT_IF_FAULTY = 0.02
"""The same where values are missed or stray, since the odds then rest on rates that are only estimated."""
_OVERLOOKED = 0.02
"""The expected number of further points that a solved event may have."""
_CROWDED = 0.5
"""A point is not resolved if more than this share of its values has another within two deviations."""
_ROOMY = 0.1
"""Values times noise, over the spread, at which a tenth of scattered points' values would be that close."""
_WRONG_NOISE = 1.3
"""The stated noise may fall short of the misfit by this factor, beyond what chance allows."""


class Reason(IntEnum):
    """Why an event has its status, in order of precedence."""

    NOTHING = auto()
    CHANCE = auto()
    NOISE = auto()
    RIVAL = auto()
    UNRESOLVED = auto()
    TOO_MANY = auto()
    TOO_FEW = auto()
    DOUBTFUL = auto()
    LEFTOVERS = auto()
    SOLVED = auto()


@dataclass(frozen=True, eq=False)
class Evidence:
    """The points to report, in the caller's coordinates, and a reason for each event."""

    event: Ints
    points: Floats
    stderr: Floats
    picks: Ints
    reliable: Bools
    reasons: Ints
    noise: Floats
    """The level that each event's misfits show, in the units of the least noisy view."""
    residual: Floats


def weigh(findings: Findings, k: int | None, estimated: Bools) -> Evidence:
    """`k` is the stated number of points. Events whose number is `estimated` drop their doubtful points."""
    pack, points = findings.model.pack, findings.points
    size, event = pack.size, points.event
    shown = estimate_noise(pack, points, findings.model.noise)
    significance = findings.model.significance(points)
    closeness = _closeness(findings)
    crowding = np.where(_merely_aligned(findings, closeness > _CROWDED / 2), 0.0, closeness)
    surplus = _beyond(points, findings.scores, k)
    reliable = _established(findings, crowding, significance)
    too_many = points.by_event(reliable & surplus, size) > 0
    reliable &= ~surplus

    found, sure = points.by_event(~surplus, size), points.by_event(reliable, size)
    clean = findings.model.noise <= FINEST * pack.spread
    rivalled = np.isin(np.arange(size), list(findings.rivals)) & (sure < found) & (clean | (sure == 0))
    whole = points.by_event(points.hits, size) >= 0.9 * pack.totals
    tests = {
        Reason.NOTHING: found == 0,
        Reason.CHANCE: ~_beyond_chance(findings, significance),
        Reason.NOISE: _misfits(findings),
        Reason.RIVAL: rivalled & whole & (points.by_event(crowding - _CROWDED, size) < 0),
        Reason.UNRESOLVED: sure == 0,
        Reason.TOO_MANY: too_many,
        Reason.TOO_FEW: found < (k or 0),
        Reason.DOUBTFUL: sure < found,
        Reason.LEFTOVERS: _suggests_more(findings, k),
    }
    reasons = np.select(list(tests.values()), list(tests), Reason.SOLVED)
    reliable &= reasons[event] > Reason.NOISE
    reported = ~surplus & (reliable | ~estimated[event] | (reasons[event] == Reason.RIVAL))
    return _polish(findings, reported, reliable, closeness, reasons, shown)


def _beyond(points: Tracks, scores: Floats, k: int | None) -> Bools:
    """Which points are not among the k best of their event."""
    surplus = np.zeros(len(points), bool)
    if k is not None and np.bincount(points.event).max(initial=0) > k:
        order = np.lexsort((-scores, points.event))
        surplus[order] = np.arange(len(points)) - np.searchsorted(points.event, points.event) >= k
    return surplus


def _closeness(findings: Findings) -> Floats:
    """The share of each point's values that have another within two deviations. Exact ties do no harm."""
    pack, noise = findings.model.pack, findings.model.noise
    close = pack.gaps < np.where(noise > FINEST * pack.spread, 2 * noise, 0.0)[pack.event]
    return np.asarray(np.append(close, False)[findings.points.picks].sum(axis=1) / findings.points.hits)


def _merely_aligned(findings: Findings, crowded: Bools) -> Bools:
    """Which crowded points have room around them, and only line up with others, as on a grid."""
    model, points = findings.model, findings.points
    pack, geometry = model.pack, model.pack.geometry
    roomy = pack.counts.max(axis=1) * (model.noise / pack.spread) ** geometry.r < _ROOMY
    suspects = points.by_event(crowded, pack.size) > points.by_event(None, pack.size) / 2
    aligned, offsets = np.zeros(len(points), bool), points.offsets(pack.size)
    for event in np.flatnonzero(roomy & suspects).tolist():
        rows = slice(offsets[event], offsets[event + 1])
        apart = KDTree(points.points[rows]).query(points.points[rows], k=2)[0][:, 1]
        aligned[rows] = apart > 6 * model.noise[event] * math.sqrt(geometry.n * geometry.r / geometry.d)
    return aligned


def _established(findings: Findings, crowding: Floats, significance: Floats) -> Bools:
    model, points, tally = findings.model, findings.points, findings.tally
    pack = model.pack
    odds = np.maximum(tally[:, exchange.FAR], np.exp(-np.maximum(findings.scores, -9)))
    perfect = points.by_event(points.hits == pack.geometry.n, pack.size) * pack.geometry.n == pack.totals
    worst = np.zeros(pack.size)
    np.maximum.at(worst, points.event, odds)
    # Solving an event takes more than trusting one point, so its weakest points are held to a stricter bound.
    sure = (
        odds < np.clip(0.9 * worst, SOLVED_DOUBT, np.where(perfect, _DOUBT, _DOUBT_IF_FAULTY))[points.event]
    )
    # Where every rival was listed, only crowding throughout shows that the noise hides the points.
    usual = points.by_event(crowding, pack.size) / np.maximum(points.by_event(None, pack.size), 1)
    sure &= np.where(findings.listed[points.event], usual[points.event], crowding) <= _CROWDED
    sure &= ~findings.unfinished[points.event]
    if pack.geometry.few_views and not findings.listed.all():
        # Rivals may be missing from the pool, so the point or the whole event must stand far above chance.
        alone = model.scores(points, np.log(pack.counts.ravel()[pack.cell]) + pack.log_density) > SURE
        ample = significance > 2 * SURE * points.by_event(None, pack.size)
        sure &= (findings.listed | ample)[points.event] | alone
    return np.asarray(sure)


def _beyond_chance(findings: Findings, significance: Floats) -> Bools:
    """Whether each event's points fit better than unrelated values would allow."""
    model, points = findings.model, findings.points
    pack, geometry = model.pack, model.pack.geometry
    found = points.by_event(None, pack.size)
    if geometry.n * geometry.r == geometry.d:
        # There is nothing to test. Whether the directions leave freedom is asked elsewhere.
        return np.asarray((pack.counts == found[:, None]).all(axis=1))
    if geometry.noise is None:
        return significance > SIGNIFICANT
    # Where every track was weighed against the stated noise, the rivals' tally speaks for each point.
    nearly_all = points.by_event(points.hits, pack.size) >= pack.totals - geometry.n * (found >= 10)
    return np.asarray(
        significance > np.where(findings.listed & nearly_all, 1.5 - 0.5 * found, SIGNIFICANT / 2)
    )


def _misfits(findings: Findings) -> Bools:
    """Whether the misfit is beyond what the stated noise allows."""
    pack, points = findings.model.pack, findings.points
    if pack.geometry.noise is None:
        return np.zeros(pack.size, bool)
    samples, inverse = np.unique(points.by_event(spare(pack, points), pack.size), return_inverse=True)
    allowed = np.maximum(chdtri(np.maximum(samples, 1), 1e-6), _WRONG_NOISE**2 * samples)[inverse]
    return points.by_event(points.squares, pack.size) > allowed * findings.model.noise**2


def _suggests_more(findings: Findings, k: int | None) -> Bools:
    """Whether the values that are left look like further points."""
    model, pack = findings.model, findings.model.pack
    if k is not None:
        return findings.overlooked > 0.5
    if findings.combed.all():
        return findings.overlooked > _OVERLOOKED
    # Where the search could not rule it out, a point is suggested by a value left in nearly every view.
    taken = np.zeros(len(pack.values) + 1, bool)
    taken[findings.points.picks] = True
    bare = np.count_nonzero(pack.by_cell(~taken[:-1]) == 0, axis=1)
    expected = model.miss.sum(axis=1)
    return (findings.overlooked > _OVERLOOKED) | (
        ~findings.combed & (bare <= expected + 4 * np.sqrt(expected) + 1)
    )


def _polish(
    findings: Findings, reported: Bools, reliable: Bools, crowding: Floats, reasons: Ints, shown: Floats
) -> Evidence:
    """The last fit, in which a shared value counts only as far as its projections agree."""
    model, points, tally = findings.model, findings.points[reported], findings.tally[reported]
    pack, geometry, event = model.pack, model.pack.geometry, points.event
    reach = np.where(findings.scores[reported] > SURE, model.reach[event], 0.0)
    sharing = share(pack, event, points.points, points.picks, model.noise, reach)
    weights = 1 / (1 + (np.nan_to_num(sharing.span) / model.noise[pack.event]) ** 2)
    positions, variances, _, logdet = least_squares(
        geometry.views, geometry.outward, pack.values, weights, sharing.picks
    )
    # On clean data a shared value has no weight at all, and the rest may fix no point.
    loose = np.isnan(logdet)
    positions[loose], variances[loose] = points.points[loose], points.variances[loose]

    # Swaps of near values blur a point. Matching them by rank also biases it, however many views there are.
    blur = tally[:, exchange.BLUR] / (1 + tally[:, exchange.NEAR]) / geometry.d
    bias = (0.25 * crowding[reported]) ** 2 * geometry.n * geometry.r / geometry.d
    stderr = model.noise[event, None] * np.sqrt(variances * (1 + blur + bias)[:, None])
    seen = sharing.picks >= 0
    misfit = (pack.values[sharing.picks] - pack.project(positions)) / geometry.weights * seen[:, :, None]
    squares = points.by_event(np.einsum("tnr,tnr->t", misfit, misfit), pack.size)
    numbers = points.by_event(seen.sum(axis=1) * geometry.r, pack.size)
    residual = np.where(numbers > 0, np.sqrt(squares / np.maximum(numbers, 1)), math.nan)
    return Evidence(
        event,
        pack.to_caller(positions, event),
        stderr,
        sharing.picks,
        reliable[reported],
        reasons,
        shown,
        residual,
    )
