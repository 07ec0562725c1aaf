"""Estimates the model's parameters: first from the counts of values, then from the points found so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from unproject._lists.attributes import learn_attribute
from unproject._lists.counts import Counts, perfect_counts
from unproject._lists.histogram import chart
from unproject._lists.model import Model
from unproject._lists.neighbours import far_values, find_resolution, share
from unproject._lists.pack import Pack
from unproject._lists.tracks import Tracks, spare, taken
from unproject._model.likelihood import MISSTATED, TAIL_WIDTH, UNSEEN, chance_of
from unproject._model.types import Bools, Floats, Ints

_FIRST_FAULTS = 0.05
"""The rate of misses and of strays assumed at first, if the views' counts differ."""
_ALIKE_MISSES, _ALIKE_STRAYS = 20.0, 3.0
"""The weight, in points and in strays, of the whole event's rate in each view's own."""
_TAIL_POINTS = 50.0
"""The weight, in points, of the prior share of wide noise."""
_CLIPPING = (0.002, 0.05)
"""The prior chance that scalar views, and images, end where their values do."""
_CUT_OFF = 0.2


def first_model(pack: Pack, noise: Floats, k: int | None, faults: Floats | float = 0.0) -> Model:
    """The model before any point is found. Rows of equal length are taken to be perfect."""
    typical = np.maximum(np.sort(pack.counts, axis=1)[:, pack.geometry.n // 2], 1)
    count = typical.astype(float) if k is None else np.full(pack.size, float(k))
    surplus = pack.counts - count[:, None]
    assumed = (np.maximum(_FIRST_FAULTS * surplus.any(axis=1), faults) * count)[:, None]
    strays = np.maximum(surplus, assumed) * (pack.counts > 0)
    misses = np.maximum(-surplus, assumed)
    counts = perfect_counts(pack)._replace(
        hits=count[:, None] - misses, misses=misses, strays=strays, points=count
    )
    miss, tallies, background = _rates(pack, counts, pack.prior.leftovers)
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


@dataclass(frozen=True, eq=False)
class Layout:
    """What the checked points of the best choice make of the values."""

    free: Bools
    explained: tuple[Ints, Floats]
    """Values that are merged or far out, and the log of their density as such."""
    merged: Floats
    """Shape (events, n): the misses that are no misses, since the point shares a value."""
    values: Floats
    """Shape (events, n): those that tracks or strays must account for."""


def with_points(model: Model, points: Tracks, usable: Bools, *, charted: bool) -> tuple[Model, Layout]:
    """The model with the resolution and the scene that these checked points show."""
    pack, owned = model.pack, taken(model.pack, points)
    resolution = find_resolution(model, owned)
    model = replace(
        model, resolution=resolution, points=points, histogram=chart(pack, points) if charted else None
    )
    (picks, span), merged = share(model, points), np.zeros(pack.counts.shape)
    free = usable & ~owned
    if picks is not points.picks:
        merged.ravel()[:] = np.bincount(
            pack.cell[picks[(picks >= 0) & (points.picks < 0)]], minlength=merged.size
        )
        free &= np.isnan(span)
    names: Ints = np.flatnonzero(span == span)
    density = -pack.geometry.r * np.log(span[names] + 2.5 * model.noise[pack.event[names]])
    if not pack.geometry.few_views:
        far = far_values(model, points)
        names, density = np.append(names, far[0]), np.append(density, far[1])
    return model, Layout(free, (names, density), merged, pack.by_cell(free | owned))


def with_rates(
    model: Model, layout: Layout, counts: Counts, k: int | None, *, guess: bool, unchecked: bool = False
) -> tuple[Model, Counts]:
    """The model with the rates that these counts suggest, and the counts with their misses settled.

    With `guess`, no track with a miss has been looked for yet, and such tracks are taken to hold half of the
    leftovers. Unless `unchecked` tracks are counted, their values are taken for strays.
    """
    pack, geometry = model.pack, model.pack.geometry
    clipping = _clipping(counts, geometry.r)
    misses = np.maximum(counts.misses + counts.outside * (1 - clipping[:, None]) - layout.merged, 0)
    if guess:
        possible = np.count_nonzero(counts.strays > 0.5, axis=1) >= geometry.fixing
        misses += (possible * counts.strays.mean(axis=1) / (2 * geometry.n - 2))[:, None]
        counts = counts._replace(strays=counts.strays / (1 + possible[:, None]))
    counts = counts._replace(hits=counts.hits + layout.merged, misses=misses)
    miss, tallies, background = _rates(pack, counts, pack.prior.strays if unchecked else pack.prior.leftovers)
    np.maximum.at(background, *layout.explained)
    weight = pack.prior.weight / 10  # Events differ far more in their points than in their rates.
    count = (
        np.maximum((counts.points + weight * pack.prior.count) / (1 + weight), 1.0)
        if k is None
        else model.count
    )
    return replace(
        model, count=count, miss=miss, clipping=clipping, tallies=tallies, background=background
    ), counts


def _clipping(counts: Counts, r: int) -> Floats:
    """The chance that the views end where their values do, so that a miss beyond them is none."""
    hits, misses, outside = (np.einsum("en->e", each) for each in counts[:3])
    rate = (misses + 2) / (hits + misses + 10)
    # The outermost points are beyond the other values whenever they are missed.
    usual = 2 * r * counts.hits.shape[1] * misses / (hits + misses + 10)
    # A point's own misses count in its score already, so the one with most is left out here.
    odds = math.log(_CLIPPING[r > 1]) + (outside - counts.most_outside - 2 * usual) * (-np.log(rate) - 1)
    # An edge that cuts through the scene hides a fair share of its points.
    return np.minimum(
        chance_of(odds), np.minimum((counts.cut_off + UNSEEN) / (_CUT_OFF * counts.points + 1), 0.99)
    )


def with_attributes_of(model: Model, points: Tracks) -> Model:
    """Learn the attributes from the whole pack."""
    pack = model.pack
    learnt = (learn_attribute(name, each, pack.view, points.picks) for name, each in pack.attributes.items())
    return replace(model, attributes=tuple(each for each in learnt if each is not None))


def _rates(pack: Pack, counts: Counts, usual_strays: Floats | float) -> tuple[Floats, Floats, Floats]:
    """The rates of misses, the tallies and the background."""
    prior, geometry, n = pack.prior, pack.geometry, pack.geometry.n
    trials = counts.hits + counts.misses + prior.weight * prior.count
    misses = counts.misses + prior.weight * prior.count * prior.miss
    # An event far busier than its batch's usual ones has more strays too.
    strays = (
        counts.strays
        + prior.weight * np.maximum(counts.points / max(2 * prior.count, 1), 1)[:, None] * usual_strays
    )
    working = 2 * misses <= trials
    missed, total = np.einsum("en,en->e", misses, working), np.einsum("en->e", strays)
    # Where a fault of either kind has been seen, neither is a rare thing.
    faulty = np.minimum(missed + total, 1)
    missed += UNSEEN + (1 - UNSEEN) * faulty
    # Views with nothing to spare cannot tell a stray from a point, so they are taken at their word.
    total += np.maximum(faulty, UNSEEN / 2) if geometry.spare else 1e-6
    pooled, mean = missed / (np.einsum("en,en->e", trials, working) + 10), total[:, None] / n
    miss = np.where(
        working,
        (misses + _ALIKE_MISSES * pooled[:, None]) / (trials + _ALIKE_MISSES),
        misses / (trials + 0.5),
    )
    rate = (strays + _ALIKE_STRAYS) / (mean + _ALIKE_STRAYS) * mean / (1 + prior.weight)
    tallies = np.column_stack([total, missed, counts.points + UNSEEN + prior.weight / 10 * prior.count])
    return miss.clip(1e-9, 0.99), tallies, np.log(rate).ravel()[pack.cell] + pack.densities[0]
