"""Events that share their views, laid out flat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from unproject._lists.density import SmoothLaw, log_densities
from unproject._lists.fit import least_squares
from unproject._lists.geometry import Geometry
from unproject._lists.grid import MEAN, VARIANCE, make_grid, nearest_others, within
from unproject._lists.prior import Prior
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.least_squares import EPSILON

_BORROWED = 3.0
"""The weight, in values, of the whole event's spread in each view's own."""
_MERGE_LIMIT = 0.15
"""Values further apart than this share of the spread are never taken to merge."""
_GROSS = 4.0
_MOST_FOLDS = 1000


class Pack:
    """The values of some events. A *cell* is one view of one event, numbered `event * n + view`.

    Parameters
    ----------
    given : (events, n, m, r)
        The caller's values, with NaN in the empty places. `noise` and `attributes` are laid out alike.
    """

    def __init__(
        self,
        design: Design,
        given: Floats,
        noise: Floats | None = None,
        attributes: Mapping[str, Floats] | None = None,
        prior: Prior | None = None,
    ) -> None:
        self.geometry = design.derived(Geometry)
        self.prior = prior or Prior()
        self.size, n, self.width, r = given.shape
        self.slot: Ints = np.flatnonzero(given[..., 0] == given[..., 0])
        """Where each value stands in the caller's array."""
        self.cell: Ints = self.slot // max(self.width, 1)
        self.event, self.view = np.divmod(self.cell, n)
        self.start: Ints = np.searchsorted(self.cell, np.arange(self.size * n + 1))
        self.counts: Ints = np.diff(self.start).reshape(self.size, n)
        self.totals: Ints = self.counts.sum(axis=1)
        self.given: Floats = given.reshape(-1, r).take(self.slot, axis=0)
        self.attributes = {name: array.take(self.slot) for name, array in (attributes or {}).items()}
        self._weigh(None if noise is None else noise.reshape(-1, r).take(self.slot, axis=0))
        self._places, names, self._place_start = self._unfolded()
        self.grid = make_grid(self._places, names, self._place_start)
        self._locate()

    def _weigh(self, noise: Floats | None) -> None:
        geometry = self.geometry
        self.stated: Floats | None = None if geometry.noise is None else np.full(self.size, geometry.noise)
        """Each event's stated noise level, in the units of `values`."""
        self.own_precision: Floats = np.ones(self.given.shape)
        if noise is not None:
            self.stated = np.sqrt(self.by_event((noise**2).mean(axis=1)) / np.maximum(self.totals, 1))
            self.own_precision = (self.stated[self.event, None] / noise) ** 2
        rectified = geometry.views.rectify(self.view, self.given)
        self.bent: bool = rectified is not None
        """Whether the search works on other values than those given."""
        values = self.given if rectified is None else rectified[0]
        self.values: Floats = (
            values if geometry.noise is None else values * geometry.weights.take(self.view, axis=0)
        )
        self.precision: Floats = (
            self.own_precision if rectified is None else self.own_precision / rectified[1] ** 2
        )
        """Of each coordinate of each value, over that of the event's level."""
        self.coarsest: Floats = np.ones(self.size)
        """The noise of an event's worst value, over its level. Gates must allow for it."""
        if noise is not None or self.bent:
            np.maximum.at(self.coarsest, self.event, np.minimum(self.precision.min(axis=1) ** -0.5, 5.0))

    def _unfolded(self) -> tuple[Floats, Ints, Ints]:
        """Every place within the bounds that each value may stand for, its value, and where cells begin."""
        geometry, names = self.geometry, np.arange(len(self.cell))
        if not geometry.folded:
            return self.values, names, self.start
        middle, half = self._box()
        reach = np.abs(geometry.directions @ geometry.inward) @ half + 0.05 * geometry.period
        low = (geometry.project(middle[None])[0] - reach)[self.view]
        period, span = geometry.period[self.view], 2 * reach[self.view]
        folds = np.divide(span, period, out=np.zeros_like(span), where=period > 0).max(axis=0, initial=0) + 1
        if folds.prod() > _MOST_FOLDS:
            raise InputError(
                f"the bounds span {folds.prod():,.0f} periods, above the limit of {_MOST_FOLDS:,}"
            )
        first = np.where(period > 0, low + (self.values - low) % np.where(period > 0, period, 1), self.values)
        steps = np.array(list(itertools.product(*map(range, folds.astype(int)))))
        places = first[:, None] + steps * period[:, None]
        inside = np.where(period[:, None] > 0, places <= (low + span)[:, None], steps == 0).all(axis=2)
        names = np.nonzero(inside)[0]
        return places[inside], names, np.searchsorted(names, self.start)

    def _box(self) -> tuple[Floats, Floats]:
        """The middle of the bounds in the search's coordinates, and half their sides in the caller's."""
        low, high = self.geometry.bounds if self.geometry.bounds is not None else np.zeros((2, 1))
        return self.geometry.inward @ (low + high) / 2, (high - low) / 2

    def _spoilt(self) -> Bools:
        """The cells whose spread is that of a few gross values. A far point would show in most views."""
        low, high, mean, variance = self.grid.moments.transpose(1, 0, 2)
        few = (
            np.maximum(high - mean, mean - low) ** 2
            > variance * np.minimum(self.counts.reshape(-1, 1) / 4, 16)
        ).any(axis=1)
        lengths = np.maximum(
            np.einsum("nrd,nrd->n", self.geometry.directions, self.geometry.directions), 1e-12
        )
        spread = np.where(
            self.counts > 1, np.einsum("cr->c", variance).reshape(self.counts.shape) / lengths, np.inf
        )
        usual = np.sort(spread, axis=1)[
            np.arange(self.size), np.maximum((self.counts > 1).sum(axis=1) - 1, 0) // 2
        ]
        return few.reshape(spread.shape) & (spread > _GROSS**2 * usual[:, None]) & (self.counts > 3)

    def _locate(self) -> None:
        """Where each event's points lie, and how widely, as far as the values alone show."""
        geometry, counts, moments = self.geometry, self.counts * ~self._spoilt(), self.grid.moments
        n, r, d = geometry.n, geometry.r, geometry.d
        most = counts.max(axis=1)
        means, variances = moments[:, MEAN], moments[:, VARIANCE].reshape(self.size, n, r)
        picks = np.where(counts > 0, np.arange(counts.size).reshape(counts.shape), -1)
        shares = np.repeat((np.maximum(counts, 1) / np.maximum(most, 1)[:, None]).reshape(-1, 1), r, axis=1)
        self.centre: Floats = np.zeros((self.size, d))
        if geometry.folded:
            self.centre[:] = self._box()[0]
        else:
            self.centre = least_squares(geometry, means.copy(), shares, picks, self.centre).points
        means, numbers = means.reshape(variances.shape), np.maximum(counts.sum(axis=1) * r, 1)
        magnitude = np.sqrt(np.einsum("en,enr->e", counts, means**2 + variances) / numbers)
        magnitude[magnitude == 0] = 1.0
        self.rounding: Floats = 16 * EPSILON * math.sqrt(d) * magnitude
        """The least noise that float64 values can be held to."""
        self.middles: Floats = geometry.project(self.centre)
        self.squares: Floats = counts[:, :, None] * (variances + (means - self.middles) ** 2)
        self._sound: Ints = counts
        spread = np.sqrt(self.squares.sum(axis=(1, 2)) / np.maximum(numbers - d, 1))
        # A lone point shows no spread, so its distance from the origin has to stand in.
        if (lone := (most <= 1) | (spread <= self.rounding)).any():
            sides = 0.0 if geometry.bounds is None else geometry.inward * self._box()[1]
            spread[lone] = np.maximum(
                np.maximum(spread, magnitude)[lone], np.linalg.norm(sides) / (3 * n * r) ** 0.5
            )
        if self.prior.scene is not None and (few := most <= 2).any():
            self.centre[few], spread[few] = self.prior.scene
            self.middles, self.squares[few] = (
                geometry.project(self.centre),
                (counts * spread[:, None] ** 2)[few, :, None],
            )
        self.spread: Floats = spread
        """The standard deviation of a typical view's values."""
        self.radius: Floats = spread * math.sqrt(n * r / d)
        """The standard deviation of each coordinate of the points."""
        self.merge_limit: Floats = spread * np.minimum(_MERGE_LIMIT, 2 * np.maximum(most, 1) ** (-1 / r))

    def by_event(self, amounts: Floats | Bools) -> Floats:
        """The sum over each event's values."""
        return sums(self.start[:: self.geometry.n], amounts)

    def by_cell(self, amounts: Floats | Bools) -> Floats:
        """The sum over each cell's values, shape (events, n)."""
        return sums(self.start, amounts).reshape(self.counts.shape)

    def nearest(
        self, cells: Ints, targets: Floats, limits: Floats, most: int = 1, usable: Any = None
    ) -> tuple[Ints, Floats]:
        """Shape (targets, most): the values nearest to each target, or -1, and their squared distances."""
        usable = np.ones(len(self.cell), bool) if usable is None else usable
        spots, squares = within(self.grid, cells, targets, limits, most, usable)
        return np.append(self.grid.named, -1)[spots], squares

    def misfit(self, names: Ints, views: Any, projections: Floats) -> Floats:
        """These values less the projections, to the nearest period."""
        misfit, period = self.values[names] - projections, self.geometry.period[views]
        if self.geometry.folded:
            misfit -= period * np.rint(misfit / np.where(period > 0, period, np.inf))
        return np.asarray(misfit)

    @cached_property
    def neighbours(self) -> tuple[Ints, Floats]:
        """For each value, the nearest other within the limit of merging, or -1, and the distance."""
        return nearest_others(
            self.grid, self._place_start, np.repeat(self.merge_limit, self.geometry.n), len(self.cell)
        )

    @cached_property
    def densities(self) -> tuple[Floats, Floats]:
        """At each value, the log of the probability density of its view's values, and how far the values
        around it raise that above a smooth law's."""
        geometry, r = self.geometry, self.geometry.r
        lengths = np.maximum((geometry.directions**2).sum(axis=2), 1e-12)
        variance = self.squares + _BORROWED * self.radius[:, None, None] ** 2 * lengths
        variance = (variance / (self._sound + _BORROWED)[:, :, None]).reshape(-1, r)
        law = SmoothLaw(self.middles.reshape(-1, r), variance, geometry.period, self.counts.ravel())
        return log_densities(self.grid, self._place_start, law, len(self.cell))


def sums(starts: Ints, amounts: Floats | Bools) -> Floats:
    """The sum over each run, where `starts` also holds the end of the last. A run may be empty."""
    totals, filled = np.zeros(len(starts) - 1), np.flatnonzero(starts[1:] > starts[:-1])
    totals[filled] = np.add.reduceat(amounts, starts[filled], dtype=float)
    return totals
