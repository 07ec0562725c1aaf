"""The statistical model, and the score that it gives a track.

Points are a Poisson process. Each gives a value in a view unless it is missed or merges with a neighbour's,
and strays are a Poisson process in each view. A track's score is the log of the odds that its values come
from one point rather than from strays, so the likeliest set of tracks has the greatest total score.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from unproject._lists.assign import share
from unproject._lists.pack import Pack
from unproject._lists.tracks import MERGE_LIMIT, Tracks
from unproject._model.types import Bools, Floats, Ints

SURE = 4.0
"""A score above which a point may claim a share in another's value."""
UNSEEN = 0.3
"""The count assumed for a kind of fault of which none has been seen."""
_ODD_POINT = 8.0
"""Minus the log of the chance that an event has a point with far more misses than the rest."""


@dataclass(frozen=True, eq=False)
class Model:
    """Each array has a row for each event, unless it says otherwise."""

    pack: Pack
    noise: Floats
    count: Floats
    """The expected number of points."""
    miss: Floats
    """Shape (events, n): the chance that a point gives no value."""
    resolution: Floats
    """No two values that belong to points are closer than this, so closer projections may have merged."""
    background: Floats
    """For each value, the log of the density there of values that need no further point."""

    @property
    def reach(self) -> Floats:
        """How far from a point's projection a merged value may lie."""
        return self.resolution + 3 * self.noise

    def scores(self, tracks: Tracks, background: Floats | None = None) -> Floats:
        background = self.background if background is None else background
        n, event = self.pack.geometry.n, tracks.event
        per_value = np.append(np.log1p(-self.miss).ravel()[self.pack.cell] - background, 0.0)
        scores = self.likelihoods(tracks) + np.log(self.count)[event] + _row_sums(per_value[tracks.picks])
        rows = np.flatnonzero(tracks.hits < n)
        if len(rows):
            event, missed = event[rows], tracks.picks[rows] < 0
            merged = tracks.gaps[rows] < (self.reach / self.pack.spread)[event, None]
            merging = np.maximum(self.miss, (0.7 * self.resolution / self.reach)[:, None])
            usual = _row_sums(np.where(merged, np.log(merging)[event], np.log(self.miss)[event]) * missed)
            odd = -_log_choose(n, tracks.hits[rows]) - _ODD_POINT - np.log(self.count)[event]
            scores[rows] += np.maximum(usual, odd)
        return scores

    def likelihoods(self, tracks: Tracks) -> Floats:
        """The log of the density of each track's values, wherever its point may be."""
        variance = self.noise**2
        normal = np.log(2 * math.pi * variance)[tracks.event] * spare(self.pack, tracks)
        return tracks.volume - (normal + tracks.squares / variance[tracks.event]) / 2

    def worth(self) -> Floats:
        """For each value, the log odds that a point which projects right onto it takes it."""
        pack = self.pack
        odds = np.log1p(-self.miss) - np.log(self.miss)
        odds -= pack.geometry.r / 2 * np.log(2 * math.pi * self.noise**2)[:, None]
        return odds.ravel()[pack.cell] - self.background

    def significance(self, points: Tracks) -> Floats:
        """For each event, minus the log of how many sets of points would fit this well by chance.

        That is the likelihood of these points against unrelated values, over the number of ways to pick them.
        """
        pack = self.pack
        points = points[spare(pack, points) > 0]
        chance = _row_sums(np.append(pack.log_density, 0.0)[points.picks])
        k, used = points.by_event(None, pack.size), pack.by_cell(owned(pack, points))
        ways = gammaln(pack.counts + 1) - gammaln(pack.counts - used + 1) + _log_choose(k[:, None], used)
        return (
            points.by_event(self.likelihoods(points) - chance, pack.size) - _row_sums(ways) + gammaln(k + 1)
        )


def _row_sums(table: Floats) -> Floats:
    return np.asarray(np.einsum("ij->i", table))


def _log_choose(n: Any, k: Any) -> Floats:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def spare(pack: Pack, tracks: Tracks) -> Floats:
    """How many more numbers each track has than its point needs."""
    return tracks.hits * float(pack.geometry.r) - pack.geometry.d


def owned(pack: Pack, tracks: Tracks) -> Bools:
    """Which values the tracks take."""
    taken = np.zeros(len(pack.values) + 1, bool)
    taken[tracks.picks] = True
    return taken[:-1]


def first_model(pack: Pack, noise: Floats, k: int | None) -> Model:
    """The model before any point is found. Rows of equal length are taken to be perfect."""
    typical = np.maximum(np.sort(pack.counts, axis=1)[:, pack.geometry.n // 2], 1)
    count = typical.astype(float) if k is None else np.full(pack.size, float(k))
    even = (pack.counts == count[:, None]).all(axis=1)
    faults = np.where(even, 0.0, 0.05 * count)[:, None]
    missed = np.maximum(count[:, None] - pack.counts, faults)
    strays = np.maximum(pack.counts - count[:, None], faults)
    background = _stray_density(pack, strays * (pack.counts > 0))
    return Model(pack, noise, count, _miss_rates(pack, count, missed), np.zeros(pack.size), background)


def next_model(model: Model, points: Tracks, k: int | None) -> tuple[Model, Bools]:
    """The model that the points found so far suggest, and the values that they leave free."""
    pack, geometry = model.pack, model.pack.geometry
    noise = (
        model.noise if geometry.noise is not None else estimate_noise(pack, points, model.noise, wary=True)
    )
    if k is None and geometry.n * geometry.r > geometry.d:
        # Any values fit a point that has none to spare, so those may as well be strays.
        points = points[spare(pack, points) > 0]
    taken = owned(pack, points)
    resolution = MERGE_LIMIT * pack.spread
    np.minimum.at(resolution, pack.event[taken], pack.neighbour(1, taken)[taken])
    model = Model(pack, noise, model.count, model.miss, resolution, model.background)
    reach = np.where(model.scores(points) > SURE, model.reach[points.event], 0.0)
    sharing = share(pack, points.event, points.points, points.picks, noise, reach)
    shared = ~np.isnan(sharing.span)
    free = ~(taken | shared)

    found = points.by_event(None, pack.size)
    rows, views = np.nonzero(sharing.picks < 0)
    missed = np.bincount(points.event[rows] * geometry.n + views, minlength=pack.counts.size)
    miss = _miss_rates(pack, np.maximum(found, 1), missed.reshape(pack.counts.shape))
    background = _stray_density(pack, pack.by_cell(free))
    merged = -geometry.r * np.log(sharing.span[shared] + 2.5 * noise[pack.event[shared]])
    background[shared] = np.maximum(background[shared], merged)
    count = np.maximum(found, 1.0) if k is None else model.count
    return Model(pack, noise, count, miss, resolution, background), free


def estimate_noise(pack: Pack, points: Tracks, fallback: Floats, *, wary: bool = False) -> Floats:
    """The noise that the points' misfits show. With `wary`, a good deal more when they are few."""
    samples = points.by_event(spare(pack, points), pack.size)
    noise = np.sqrt(points.by_event(points.squares, pack.size) / np.maximum(samples, 1))
    if wary:
        noise *= 1 + 1 / np.sqrt(np.maximum(samples, 1))
    return np.where(samples > 0, np.maximum(noise, pack.rounding), fallback)


def _miss_rates(pack: Pack, count: Floats, missed: Floats | Ints) -> Floats:
    """One rate for an event, but no less than a view's shortage of values forces."""
    forced = np.maximum(count[:, None] - pack.counts, 0)
    working = forced < count[:, None] / 2
    misses = _row_sums(np.where(working, missed, 0.0))
    pooled = (misses + np.where(misses > 0, 1.0, UNSEEN)) / (count * working.sum(axis=1) + 10)
    return np.clip(np.where(working, pooled[:, None], forced / count[:, None]), 1e-9, 0.99)


def _stray_density(pack: Pack, strays: Floats) -> Floats:
    """Each view's rate is its own count, drawn towards the event's mean."""
    total = _row_sums(strays)
    # Views with nothing to spare cannot tell a stray from a point, so they have to be taken at their word.
    unseen = UNSEEN / 2 if pack.geometry.n * pack.geometry.r > pack.geometry.d else 1e-6
    mean = (total + np.where(total > 0, 1.0, unseen)) / pack.geometry.n
    return np.asarray(np.log((strays + 3 * mean[:, None]) / 4).ravel()[pack.cell] + pack.log_density)
