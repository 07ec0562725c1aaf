"""Estimates the rates of misses and strays: first from the counts of values, then from the likely tracks."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.parameters import Parameters
from unproject._lists.records import Records
from unproject._lists.score import HIDDEN, MISSED
from unproject._lists.tracks import Tracks
from unproject._model.likelihood import UNSEEN
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_FIRST_FAULTS = 0.05
"""The rate of misses and of strays assumed at first, if the views' counts differ."""
_ALIKE_MISSES, _ALIKE_STRAYS = 20.0, 3.0
"""The weight, in points and in strays, of the whole event's rate in each view's own."""
_CLIPPING = (0.002, 0.05)
"""The prior chance that scalar views, and images, end where their values do."""
_CUT_OFF = 0.2
"""An edge that cuts through the scene hides at least this share of its points."""


class _Setting(NamedTuple):
    weight: float
    points: float
    """The weight and the count of the `Prior`."""
    r: int
    fixing: int
    spare: int
    k_stated: bool


def known_noise(pack: Pack) -> Floats | None:
    """Each event's level as its batch has shown it, or else as it was stated."""
    if pack.prior.noise is None:
        return None if pack.stated is None else np.maximum(pack.stated, pack.rounding)
    return np.maximum(pack.prior.noise * (1.0 if pack.stated is None else pack.stated), pack.rounding)


def first_model(pack: Pack, noise: Floats, k: int | None, faults: Floats | float = 0.0) -> Model:
    """The model before any point is found. Rows of equal length are taken to have these `faults`."""
    model, known = Model(pack, k), known_noise(pack)
    events, views = model.events, model.views
    events["noise"], events["tail"], events["count"] = noise, pack.prior.tail, k or pack.typical
    events["known"] = 0.0 if known is None else known
    views["usual_miss"], views["usual_strays"] = pack.prior.miss, pack.prior.leftovers
    _assume(_setting(model), pack.counts, np.zeros(pack.size) + faults, events, views)
    return model


def count(model: Model, events: Bools, tracks: Tracks, chances: Floats, *, further: bool = False) -> None:
    """Count the hits, misses and strays of these events, or add those of `further` tracks."""
    offsets = tracks.offsets(len(events))
    _count(events, offsets, tracks.picks, chances, further, model.events, model.views)


def fit_rates(model: Model, events: Bools, *, guess: bool) -> None:
    """Set the rates that the counts suggest.

    With `guess`, no track with a miss has been looked for yet, and such tracks are taken to hold half of the
    leftovers.
    """
    _fit(_setting(model), events, guess, model.events, model.views)


def _setting(model: Model) -> _Setting:
    prior, geometry = model.pack.prior, model.pack.geometry
    return _Setting(prior.weight, prior.count, geometry.r, geometry.fixing, geometry.spare, bool(model.k))


@bare_kernel
def _assume(setting: _Setting, counts: Ints, faults: Floats, events: Records, views: Records) -> None:
    for e in range(len(events)):
        event, share = events[e], faults[e]
        event.points = event.count = max(event.count, 1.0)
        event.shown, event.freedom = math.nan, math.inf if event.known else 0.0
        event.clipping = _CLIPPING[1] if setting.r > 1 else _CLIPPING[0]
        for i in range(counts.shape[1]):
            share = share if counts[e, i] == event.count else max(share, _FIRST_FAULTS)
        for i in range(counts.shape[1]):
            view, surplus = views[e, i], counts[e, i] - event.count
            view.values, view.misses = counts[e, i], max(-surplus, share * event.count)
            view.hits = event.count - view.misses
            view.strays = max(surplus, share * event.count) * (counts[e, i] > 0)
        _set_rates(setting, event, views[e])


@bare_kernel
def _count(
    changing: Bools,
    offsets: Ints,
    picks: Ints,
    chances: Floats,
    further: bool,
    events: Records,
    views: Records,
) -> None:
    for e in range(len(events)):
        if not changing[e]:
            continue
        event = events[e]
        if not further:
            event.points = event.cut_off = event.most_outside = 0.0
            for i in range(picks.shape[1]):
                view = views[e, i]
                view.hits, view.misses, view.outside, view.strays = 0.0, 0.0, 0.0, view.values
        for t in range(offsets[e], offsets[e + 1]):
            event.points, outside = event.points + chances[t], 0.0
            for i in range(picks.shape[1]):
                view = views[e, i]
                if picks[t, i] >= 0:
                    view.hits, view.strays = view.hits + chances[t], max(view.strays - chances[t], 0.0)
                elif picks[t, i] == MISSED:
                    view.misses += chances[t]
                elif picks[t, i] != HIDDEN:
                    view.outside, outside = view.outside + chances[t], outside + chances[t]
            if outside and not further:
                event.cut_off = event.cut_off + chances[t]
                event.most_outside = max(event.most_outside, outside)


@bare_kernel
def _fit(setting: _Setting, changing: Bools, guess: bool, events: Records, views: Records) -> None:
    n = views.shape[1]
    for e in range(len(events)):
        if not changing[e]:
            continue
        event, strays, with_strays = events[e], 0.0, 0
        event.clipping = _clipping(event, views[e], setting.r)
        for i in range(n):
            strays, with_strays = strays + views[e, i].strays, with_strays + (views[e, i].strays > 0.5)
        guessed = guess and with_strays >= setting.fixing
        for i in range(n):
            view = views[e, i]
            view.misses = max(view.misses + view.outside * (1 - event.clipping) - view.merged, 0.0)
            view.misses += strays / (n * (2 * n - 2)) if guessed else 0.0
            view.hits, view.strays = view.hits + view.merged, view.strays / (1 + guessed)
        _set_rates(setting, event, views[e])
        if not setting.k_stated:
            event.count = max((event.point_tally - UNSEEN) / (1 + setting.weight / 10), 1.0)


@bare_step
def _clipping(event: Parameters, views: Records, r: int) -> float:
    """The chance that the views end where their values do, so that a miss beyond them is none."""
    trials, misses, outside = 10.0, 0.0, 0.0
    for i in range(len(views)):
        trials, misses = trials + views[i].hits + views[i].misses, misses + views[i].misses
        outside += views[i].outside
    # The outermost points are beyond the other values whenever they are missed.
    usual = 2 * r * len(views) * misses / trials
    # A point's own misses count in its score already, so the one with most is left out here.
    odds = (outside - event.most_outside - 2 * usual) * (math.log(trials / (misses + 2)) - 1)
    chance = 1 / (1 + math.exp(-odds) / (_CLIPPING[1] if r > 1 else _CLIPPING[0]))
    return min(chance, (event.cut_off + UNSEEN) / (_CUT_OFF * event.points + 1), 0.99)


@bare_step
def _set_rates(setting: _Setting, event: Parameters, views: Records) -> None:
    """Each view's rates, drawn towards the event's and the batch's."""
    n, usual_points = len(views), setting.weight * setting.points
    # An event far busier than its batch's usual ones has more strays too.
    busier = setting.weight * max(event.points / max(2 * setting.points, 1.0), 1.0)
    missed, tried, total, pooled = 0.0, 10.0, 0.0, 0.0
    for settling in range(2):
        for i in range(n):
            view = views[i]
            trials = view.hits + view.misses + usual_points
            misses = view.misses + usual_points * view.usual_miss
            strays, working = view.strays + busier * view.usual_strays, 2 * misses <= trials
            if settling:
                miss = (misses + _ALIKE_MISSES * pooled) / (trials + _ALIKE_MISSES)
                view.miss = min(max(miss if working else misses / (trials + 0.5), 1e-9), 0.99)
                view.log_miss, view.log_hit = math.log(view.miss), math.log1p(-view.miss)
                share = (strays + _ALIKE_STRAYS) / (event.stray_tally + n * _ALIKE_STRAYS)
                view.log_strays = math.log(share * event.stray_tally / (1 + setting.weight))
            else:
                missed, tried, total = missed + misses * working, tried + trials * working, total + strays
        # Where a fault of either kind has been seen, neither is a rare thing.
        faulty = min(missed + total, 1.0)
        event.miss_tally = missed + UNSEEN + (1 - UNSEEN) * faulty
        # Views with nothing to spare cannot tell a stray from a point, so they are taken at their word.
        event.stray_tally = total + (max(faulty, UNSEEN / 2) if setting.spare else 1e-6)
        pooled = event.miss_tally / tried
    # Events differ far more in their points than in their rates.
    event.point_tally = event.points + UNSEEN + usual_points / 10
