"""The parameters of the model for each event of a pack, and the scores that they give to tracks."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from unproject._lists.attributes import Attribute, track_means
from unproject._lists.pack import Pack
from unproject._lists.parameters import Parameters, ViewRates
from unproject._lists.records import records
from unproject._lists.score import NO_HISTOGRAM, SCORE, Rates, Scene, Table, score_all
from unproject._lists.tracks import Tracks, no_tracks, projections
from unproject._model.types import Floats, Ints

_MERGING = 0.7
"""The chance that two projections closer than the resolution give one value."""
_CONFUSED = 10.0
"""Noise levels across a gate, within which two values may be taken for each other."""
_NO_MERGING = np.empty((0, 0))


class Model:
    """What `rates` has estimated so far. `k` is the number of points in each event, if it was stated."""

    def __init__(self, pack: Pack, k: int | None) -> None:
        self.pack, self.k = pack, k
        self.events, self.views = records(Parameters, pack.size), records(ViewRates, pack.counts.shape)
        self.noise, self.freedom = self.events["noise"], self.events["freedom"]
        self.resolution, self.miss = self.events["resolution"], self.views["miss"]
        self.explained: Floats = np.empty(0)
        """For each value, or empty: the log of its density as a point's that is merged or far out."""
        self.histogram = NO_HISTOGRAM
        self.points = no_tracks(pack.geometry)
        """Those that the resolution and the histogram were fitted to."""
        self.use_attributes(pack.prior.attributes or ())

    def use_attributes(self, attributes: Iterable[Attribute]) -> None:
        recorded, view = self.pack.attributes, self.pack.view
        self._levels = [
            (each, each.levels(recorded[each.name], view)) for each in attributes if each.name in recorded
        ]

    @property
    def merges(self) -> bool:
        """Whether values may have merged in any event."""
        return bool(np.count_nonzero(self.resolution))

    @property
    def reach(self) -> Floats:
        """How far from a point's projection a merged value may lie."""
        return np.where(self.resolution > 0, self.resolution + 3 * self.noise, 0.0)

    def worth(self, values: Ints) -> Floats:
        """The log odds that a point which projects right onto each of these values takes it."""
        pack, views, cells = self.pack, self.views.ravel(), self.pack.cell[values]
        background = views["log_strays"][cells] + pack.density[values]
        if len(self.explained):
            background = np.maximum(background, self.explained[values])
        peak = pack.geometry.r / 2 * np.log(2 * math.pi * self.noise**2)[pack.event[values]]
        sharpness = np.einsum("vr->v", np.log(pack.precision[values])) / 2
        return np.asarray((views["log_hit"] - views["log_miss"])[cells] - background - peak + sharpness)

    def scores(self, tracks: Tracks) -> Floats:
        return np.asarray(self.terms(tracks)[SCORE])

    def against_chance(self, points: Tracks, scores: Floats) -> Floats:
        """What the points' scores would be if not only strays could line up by chance.

        So can the values that have another within the noise, and those of points that would not beat that.
        """
        pack, strays, hits = self.pack, np.exp(self.views["log_strays"]), points.picks >= 0

        def against(values: Floats) -> Floats:
            surplus = np.log(np.clip(values, strays, np.maximum(pack.counts, strays)) / strays)
            return np.asarray(scores - np.einsum("tn,tn->t", surplus[points.event], hits))

        weak = points.by_event(against(1.0 * pack.counts) < 0, pack.size)
        near = pack.by_cell(np.exp(pack.density)) * (_CONFUSED * self.noise[:, None]) ** pack.geometry.r
        return against(strays + weak[:, None] + near * pack.counts)

    def terms(self, tracks: Tracks) -> Floats:
        """Shape (2, tracks): what `score.score_all` writes, with the attributes' part added."""
        pack, terms = self.pack, np.empty((2, len(tracks)))
        score_all(
            Table._make([*vars(tracks).values(), self.merging(tracks)]),
            Rates(self.events, self.views, pack.given, pack.density, self.explained),
            Scene(
                pack.centre,
                pack.scales,
                pack.crowding,
                pack.geometry.outward,
                pack.geometry.bounds,
                self.histogram,
            ),
            terms,
        )
        for attribute, levels in self._levels:
            terms += attribute.gains(levels, tracks.picks)
        return terms

    def merging(self, tracks: Tracks) -> Floats:
        """Shape (tracks, n), or empty: the log of the chance that a missing value merged with another."""
        if not self.merges:
            return _NO_MERGING
        pack, reach = self.pack, self.reach
        rows, views = np.nonzero(
            (tracks.picks < 0) & ((reach > 0)[:, None] & (self.miss < 0.5))[tracks.event]
        )
        event, merging = tracks.event[rows], np.full(tracks.picks.shape, -np.inf)
        targets = projections(pack, tracks.points[rows], views)
        near = pack.nearest(event * pack.geometry.n + views, targets, reach[event])[0][:, 0]
        rows, views, event, near = np.stack([rows, views, event, near])[:, near >= 0]
        merging[rows, views] = np.log(_MERGING * self.resolution[event] / reach[event])
        for attribute, levels in self._levels:
            others, picks = np.full(len(levels), np.nan), self.points.picks
            mean, count = track_means(levels, picks)
            others[picks] = ((mean * count)[:, None] - levels[picks]) / np.where(
                count > 1, count - 1, np.nan
            )[:, None]
            own = track_means(levels, tracks.picks[rows])[0]
            merging[rows, views] += attribute.adding(levels[near], others[near], own)
        return merging
