"""Estimates the model's parameters: first from the counts of values, then from the points found so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from unproject._lists.attributes import learn_attribute
from unproject._lists.model import Model
from unproject._lists.neighbours import find_resolution, share
from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN, OUTSIDE
from unproject._lists.tracks import Tracks, spare, taken
from unproject._model.likelihood import MISSTATED, TAIL_WIDTH, UNSEEN, chance_of
from unproject._model.types import Bools, Floats

_FIRST_FAULTS = 0.05
"""The rate of misses and of strays assumed at first, if the views' counts differ."""
_ALIKE_MISSES, _ALIKE_STRAYS = 20.0, 3.0
"""The weight, in points and in strays, of the whole event's rate in each view's own."""
_TAIL_POINTS = 50.0
"""The weight, in points, of the prior share of wide noise."""
_CLIPPING = (0.002, 0.05)
"""The prior chance that scalar views, and images, end where their values do."""
_CUT_OFF = 0.2
_BINS, _LEAST_BINNED = 16, 60


@dataclass(frozen=True, eq=False)
class Counts:
    """What the rates are estimated from. All but `points` have shape (events, n)."""

    points: Floats
    trials: Floats
    """The points that each view can see."""
    misses: Floats
    strays: Floats
    leftovers: Floats
    """The strays, and the values of points that too few views saw to check them."""


def first_model(pack: Pack, noise: Floats, k: int | None, faults: Floats | float = 0.0) -> Model:
    """The model before any point is found. Rows of equal length are taken to be perfect."""
    typical = np.maximum(np.sort(pack.counts, axis=1)[:, pack.geometry.n // 2], 1)
    count = typical.astype(float) if k is None else np.full(pack.size, float(k))
    surplus = pack.counts - count[:, None]
    assumed = (np.maximum(_FIRST_FAULTS * surplus.any(axis=1), faults) * count)[:, None]
    strays = np.maximum(surplus, assumed) * (pack.counts > 0)
    counts = Counts(count, pack.counts - surplus, np.maximum(-surplus, assumed), strays, strays)
    miss, tallies, background = _rates(pack, counts, None)
    return Model(
        pack=pack,
        noise=noise,
        shown=np.full(pack.size, np.nan),
        freedom=np.full(pack.size, 0.0 if known_noise(pack) is None else np.inf),
        tail=np.full(pack.size, pack.prior.tail),
        count=count,
        miss=miss,
        clipping=np.full(pack.size, _CLIPPING[pack.geometry.r > 1]),
        resolution=np.zeros(pack.size),
        tallies=tallies,
        background=background,
        attributes=pack.prior.attributes or (),
    )


def known_noise(pack: Pack) -> Floats | None:
    """Each event's level as its batch has shown it, or else as it was stated."""
    if pack.prior.noise is None and pack.stated is None:
        return None
    level = (pack.prior.noise or 1.0) * (1.0 if pack.stated is None else pack.stated)
    return np.maximum(level, pack.rounding)


def chance_of_wide(numbers: Floats, squares: Floats, tail: Floats | float) -> Floats:
    """The chance that a track's noise is wide. `squares` is its misfit in units of the usual variance."""
    odds = np.log(tail / (1 - tail)) - numbers * math.log(TAIL_WIDTH) + squares * (1 - TAIL_WIDTH**-2) / 2
    return chance_of(odds)


def with_noise_of(model: Model, points: Tracks, chances: Floats | float = 1.0) -> Model:
    """The model with the noise that the points' misfits show, unless a known level will do."""
    pack, numbers = model.pack, spare(model.pack, points)
    wide = chance_of_wide(numbers, points.squares / model.noise[points.event] ** 2, model.tail[points.event])
    chances = chances * (numbers > 0)
    tested, freedom = points.by_event(chances, pack.size), points.by_event(chances * numbers, pack.size)
    # While most points seem wide, it is the level that is wrong.
    wide *= (3 * points.by_event(chances * wide, pack.size) <= tested + 2)[points.event]
    squares = points.by_event(chances * points.squares * (1 - wide * (1 - TAIL_WIDTH**-2)), pack.size)
    freedom[freedom < 0.5] = 0.0
    shown = np.where(
        freedom > 0, np.maximum(np.sqrt(squares / np.maximum(freedom, 0.5)), pack.rounding), np.nan
    )
    noise = np.where(freedom > 0, shown * (1 + np.maximum(freedom, 1) ** -0.5 / 2), model.noise)
    if (known := known_noise(pack)) is not None:
        excess = np.fmax(shown / known, 1.0)
        misstated = freedom / 2 * (excess**2 - 1 - 2 * np.log(excess)) > np.log(
            np.sqrt(freedom + 1) / MISSTATED
        )
        noise, freedom = np.where(misstated, noise, known), np.where(misstated, freedom, np.inf)
    tail = (points.by_event(chances * wide, pack.size) + _TAIL_POINTS * pack.prior.tail) / (
        tested + _TAIL_POINTS
    )
    return replace(model, noise=noise, shown=shown, freedom=freedom, tail=tail)


def is_checked(pack: Pack, tracks: Tracks) -> Bools:
    """Which tracks have a view to spare, or as many as there are."""
    return tracks.hits > min(pack.geometry.fixing, pack.geometry.n - 1)


def next_model(
    model: Model,
    points: Tracks,
    unchecked: tuple[Tracks, Floats],
    k: int | None,
    usable: Bools,
    *,
    guess: Bools,
) -> tuple[Model, Counts, Bools]:
    """The model that the points found so far suggest, its counts, and the values that are left free.

    `unchecked` holds the tracks with no view to spare, and the chance of each. They are too unsure for the
    best choice among them to show the rates. Events that `guess` have not been searched for misses yet, and
    are taken to owe half of their leftovers to them.
    """
    pack, n = model.pack, model.pack.geometry.n
    owned = taken(pack, points)
    model = replace(model, resolution=find_resolution(pack, owned, model.noise), points=points)
    picks, span = share(model, points)
    free, shared = usable & ~owned & np.isnan(span), np.flatnonzero(span == span)
    leftovers, cells = pack.by_cell(free), pack.counts.size
    tracks, chances = unchecked
    event, picks = np.concatenate([points.event, tracks.event]), np.vstack([picks, tracks.picks])
    weights, places = np.append(np.ones(len(points)), chances), (event[:, None] * n + np.arange(n)).ravel()

    def by_cell(marks: Floats | Bools) -> Floats:
        return np.bincount(places, (marks * weights[:, None]).ravel(), cells).reshape(-1, n).astype(float)

    outside = (picks == OUTSIDE).sum(axis=1) * weights
    most = np.zeros(pack.size)
    np.maximum.at(most, event, outside)
    # A point's own misses count in its score already, so the one with most is left out here.
    odds = math.log(_CLIPPING[pack.geometry.r > 1]) + (
        np.bincount(event, outside, pack.size) - most
    ) * _surprise(pack, event, picks, weights)
    # An edge that cuts through the scene hides a fair share of its points.
    beyond = points.by_event(outside[: len(points)] > 0, pack.size) + UNSEEN
    clipping = np.minimum(
        chance_of(odds), np.minimum(beyond / (_CUT_OFF * points.by_event(None, pack.size) + 1), 0.99)
    )
    clipped = (picks == OUTSIDE) * clipping[event, None]
    found, misses = (
        np.bincount(event, weights, pack.size),
        by_cell(((picks < 0) & (picks > HIDDEN)) - clipped),
    )
    strays = np.maximum(leftovers - by_cell(np.append(free, np.zeros(-HIDDEN, bool))[picks]), 0)
    if (guess := guess & (np.count_nonzero(leftovers, axis=1) >= pack.geometry.fixing)).any():
        misses[guess] += (leftovers.mean(axis=1, keepdims=True) / (2 * max(n - 1, 1)))[guess]
    counts = Counts(found, by_cell((picks > HIDDEN) - clipped), misses, strays, leftovers)
    miss, tallies, background = _rates(pack, counts, owned)
    merged = -pack.geometry.r * np.log(span[shared] + 2.5 * model.noise[pack.event[shared]])
    background[shared] = np.maximum(background[shared], merged)
    weight = pack.prior.weight / 10  # Events differ far more in their points than in their rates.
    count = np.maximum((found + weight * pack.prior.count) / (1 + weight), 1.0) if k is None else model.count
    model = replace(
        model,
        count=count,
        miss=miss,
        clipping=clipping,
        tallies=tallies,
        background=background,
        histogram=_histogram(pack, points),
    )
    return model, counts, free


def with_attributes_of(model: Model, points: Tracks) -> Model:
    """Learn the attributes from the whole pack, unless its batch has shown them."""
    pack = model.pack
    if pack.prior.attributes is not None or not pack.attributes:
        return model
    learnt = (learn_attribute(name, each, pack.view, points.picks) for name, each in pack.attributes.items())
    return replace(model, attributes=tuple(each for each in learnt if each is not None))


def _surprise(pack: Pack, event: Floats, picks: Floats, weights: Floats) -> Floats:
    """How much a miss beyond a view's values tells for an edge there: little if any miss would look so."""
    inside = np.bincount(event, (picks == -1).sum(axis=1) * weights, pack.size)
    trials = np.bincount(event, (picks >= -1).sum(axis=1) * weights, pack.size)
    return np.asarray(-np.log((inside + 2) / (trials + 10)) - 1)


def _rates(pack: Pack, counts: Counts, owned: Bools | None) -> tuple[Floats, Floats, Floats]:
    """The rates of misses, the tallies and the background. An `owned` value would join the leftovers."""
    prior, geometry, n = pack.prior, pack.geometry, pack.geometry.n
    trials = counts.trials + prior.weight * prior.count
    misses = counts.misses + prior.weight * prior.count * prior.miss
    working = 2 * misses <= trials
    missed = np.einsum("en,en->e", misses, working)
    # Where a fault of either kind has been seen, neither is a rare thing.
    faulty = np.minimum(missed + np.einsum("en->e", counts.strays + prior.weight * prior.strays), 1)
    missed = missed + UNSEEN + (1 - UNSEEN) * faulty
    pooled = missed / (np.einsum("en,en->e", trials, working) + 10)
    miss = np.where(
        working,
        (misses + _ALIKE_MISSES * pooled[:, None]) / (trials + _ALIKE_MISSES),
        misses / (trials + 0.5),
    )

    def by_view(own: Floats) -> tuple[Floats, Floats]:
        own = own + prior.weight * prior.strays
        # Views with nothing to spare cannot tell a stray from a point, so they are taken at their word.
        total = np.einsum("en->e", own) + np.maximum(faulty, UNSEEN / 2 if geometry.spare else 1e-6)
        mean = total[:, None] / n
        return total, np.log(
            (own + _ALIKE_STRAYS) / (mean + _ALIKE_STRAYS) * mean / (1 + prior.weight)
        ).ravel()[pack.cell]

    strays, rate = by_view(counts.strays)
    if owned is not None and (counts.leftovers != counts.strays).any():
        rate = np.where(owned, by_view(counts.leftovers)[1], rate)
    tallies = np.column_stack([strays, missed, counts.points + UNSEEN + prior.weight / 10 * prior.count])
    return np.clip(miss, 1e-9, 0.99), tallies, rate + pack.densities[0]


def _histogram(pack: Pack, points: Tracks) -> Floats | None:
    """Where the points lie along each coordinate. It matters only where ghosts abound."""
    geometry, counts = pack.geometry, points.by_event(None, pack.size)
    binned = np.flatnonzero(counts >= _LEAST_BINNED)
    if not len(binned) or geometry.n > geometry.fixing + 1 or geometry.outward.shape != (geometry.d,) * 2:
        return None
    histogram, where = np.zeros((pack.size, geometry.d, _BINS + 4)), geometry.to_caller(points.points)
    offsets, volume = points.offsets(pack.size), np.linalg.slogdet(geometry.outward)[1] / geometry.d
    for event in binned.tolist():
        for axis, column in enumerate(where[offsets[event] : offsets[event + 1]].T):
            ordered = np.sort(column)
            low, high = ordered[[len(column) // 50, -1 - len(column) // 50]]
            low, width = low - (high - low) / 15, (high - low) * 17 / 15 / _BINS + 1e-140
            found = np.diff(np.searchsorted(ordered, low + width * np.arange(_BINS + 1))) + 1.0
            found = np.convolve(found, [0.15, 0.7, 0.15], "same") / (len(column) + _BINS)
            histogram[event, axis] = low, 1 / width, -np.inf, *(np.log(found / width) + volume), -np.inf
    return histogram
