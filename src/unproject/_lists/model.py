"""The parameters of the model for each event of a pack, and the scores that they give to tracks."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import entr, gammaln

from unproject._lists.attributes import Attribute, track_means
from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN, LIKELIHOOD, PRIOR, SCORE, Rates, Scene, Table, score_all
from unproject._lists.tracks import Tracks, projections, spare
from unproject._model.types import Bools, Floats

_MERGING = 0.7
"""The chance that two projections closer than the resolution give one value."""
_BEYOND_BOUNDS = 8.0
"""Standard errors of a point seen in every view. One seen in fewer has larger errors."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Each array has a row for each event, unless it says otherwise."""

    pack: Pack
    noise: Floats
    """The level to score by."""
    shown: Floats
    """The level that the residuals show, or NaN."""
    freedom: Floats
    """The degrees of freedom of `noise`; infinite if it is known."""
    tail: Floats
    """The share of the points whose noise is wide."""
    count: Floats
    """The expected number of points."""
    miss: Floats
    """Shape (events, n): the chance that a point gives no value."""
    clipping: Floats
    """The chance that the views end where their values do."""
    resolution: Floats
    """No two values that belong to points are closer than this, so closer projections may have merged."""
    tallies: Floats
    """Shape (events, 3): the strays, misses and points, seen or assumed, that the rates rest on."""
    background: Floats
    """For each value, the log of the density there of values that need no further point."""
    histogram: Floats | None = None
    """Where the points lie, as `score.Scene` has it."""
    attributes: tuple[Attribute, ...] = ()
    points: Tracks | None = None
    """Those that the parameters were fitted to."""

    @property
    def reach(self) -> Floats:
        """How far from a point's projection a merged value may lie."""
        return np.where(self.resolution > 0, self.resolution + 3 * self.noise, 0.0)

    @cached_property
    def _rates(self) -> Rates:
        worth = np.log1p(-self.miss).ravel()[self.pack.cell] - self.background
        return Rates(self.noise, self.tail, np.log(self.count), np.log(self.miss), self.clipping, worth)

    @cached_property
    def worth(self) -> Floats:
        """For each value, the log odds that a point which projects right onto it takes it."""
        pack = self.pack
        peak = np.log(self.miss) + pack.geometry.r / 2 * np.log(2 * math.pi * self.noise**2)[:, None]
        return np.asarray(
            self._rates.worth - peak.ravel()[pack.cell] + np.log(pack.precision).sum(axis=1) / 2
        )

    @cached_property
    def _scene(self) -> Scene:
        pack, geometry, limits = self.pack, self.pack.geometry, np.empty((0, 0, 0))
        if geometry.bounds is not None:
            slack = np.outer(
                _BEYOND_BOUNDS * self.noise * pack.coarsest, np.linalg.norm(geometry.outward, axis=1)
            )
            limits = geometry.bounds + np.stack([-slack, slack], axis=1)
        histogram = np.empty((0, 0, 0)) if self.histogram is None else self.histogram
        return Scene(pack.centre, pack.radius, pack.densities[1], geometry.outward, limits, histogram)

    def scores(self, tracks: Tracks) -> Floats:
        return np.asarray(self.terms(tracks)[SCORE])

    def terms(self, tracks: Tracks) -> Floats:
        """Shape (3, tracks): what `score.score_all` writes, with the attributes' part added."""
        terms = np.empty((3, len(tracks)))
        score_all(
            Table(**vars(tracks), merging=self._merging(tracks)),
            self._rates,
            self._scene,
            self.pack.geometry.r,
            terms,
        )
        for attribute, levels in self._levels:
            terms[:PRIOR] += attribute.gains(levels, tracks.picks)
        return terms

    @cached_property
    def _levels(self) -> list[tuple[Attribute, Floats]]:
        pack = self.pack
        known = [each for each in self.attributes if each.name in pack.attributes]
        return [(each, each.levels(pack.attributes[each.name], pack.view)) for each in known]

    def _merging(self, tracks: Tracks) -> Floats:
        pack, reach = self.pack, self.reach
        if not reach.any():
            return np.empty((0, 0))
        rows, views = np.nonzero(
            (tracks.picks < 0) & (reach > 0)[tracks.event, None] & (self.miss < 0.5)[tracks.event]
        )
        event, merging = tracks.event[rows], np.full(tracks.picks.shape, -np.inf)
        near = pack.nearest(
            event * pack.geometry.n + views, projections(pack, tracks.points[rows], views), reach[event]
        )[0][:, 0]
        rows, views, event, near = np.stack([rows, views, event, near])[:, near >= 0]
        merging[rows, views] = np.log(_MERGING * self.resolution[event] / reach[event])
        for attribute, levels in self._levels if self.points is not None else ():
            others = np.full(len(levels), np.nan)
            mean, count = track_means(levels, picks := self.points.picks)  # type: ignore[union-attr]
            others[picks] = ((mean * count)[:, None] - levels[picks]) / np.where(
                count > 1, count - 1, np.nan
            )[:, None]
            merging[rows, views] += attribute.adding(
                levels[near], others[near], track_means(levels, tracks.picks[rows])[0]
            )
        return merging

    def significance(
        self, points: Tracks, chances: Floats | None = None, likelihoods: Floats | None = None
    ) -> Floats:
        """For each event, the log of the odds on these points against values that are unrelated.

        That is the likelihood of the points over the number of ways to pick their values. With `chances`
        from belief propagation, it is Bethe's estimate of the sum over all readings.
        """
        pack, (n, r) = self.pack, (self.pack.geometry.n, self.pack.geometry.r)
        weights = (1.0 if chances is None else chances) * (spare(pack, points) > 0)
        chance = np.einsum("tn->t", np.append(pack.densities[0], np.zeros(-HIDDEN))[points.picks])
        fit = weights * ((self.terms(points)[LIKELIHOOD] if likelihoods is None else likelihoods) - chance)
        if len(merging := self._merging(points)):
            # A merged value stands where its second point puts it, too.
            closeness = r * np.log(pack.spread / np.maximum(self.reach, pack.rounding)) - np.log(
                pack.counts.clip(1).mean(axis=1)
            )
            fit += np.isfinite(merging).sum(axis=1) * np.maximum(closeness, 0)[points.event]
        held = np.bincount((points.picks - HIDDEN).ravel(), np.repeat(weights, n), len(pack.cell) - HIDDEN)[
            -HIDDEN:
        ].clip(max=1)
        k, used = points.by_event(weights, pack.size), pack.by_cell(held)
        ways = (
            gammaln(pack.counts + 1)
            - gammaln(pack.counts - used + 1)
            + _log_choose(np.maximum(k[:, None], used), used)
        )
        odds = points.by_event(fit, pack.size) - np.einsum("en->e", ways) + gammaln(k + 1)
        if chances is not None:
            entropy = points.by_event(entr(weights) - (points.hits - 1) * entr(1 - weights), pack.size)
            odds += np.maximum(entropy + pack.by_event(entr(1 - held)), 0)
        return np.asarray(odds)

    def where(self, changing: Bools, old: Model) -> Model:
        """This model for some events, and the old one for the rest."""
        if changing.all():
            return self
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        for name, new in parts.items():
            if isinstance(new, np.ndarray) and name != "histogram":
                mask = changing[self.pack.event] if name == "background" else changing
                parts[name] = np.where(mask.reshape(-1, *(1,) * (new.ndim - 1)), new, getattr(old, name))
        return Model(**parts)


def _log_choose(n: Floats, k: Floats) -> Floats:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
