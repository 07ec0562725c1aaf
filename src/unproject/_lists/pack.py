"""Events that share their views, laid out flat."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from unproject._lists.density import log_densities
from unproject._lists.geometry import Geometry
from unproject._lists.grid import make_grid, nearest_others, within
from unproject._lists.locate import Scale, locate
from unproject._lists.prior import NO_PRIOR, Prior
from unproject._lists.records import records
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints

_MOST_FOLDS = 1000
_COARSEST = 5.0
"""Gates widen no further than this for the sake of a few poor values."""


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
        self.geometry, self.prior = design.derived(Geometry), prior or NO_PRIOR
        self.size, n, self.width, r = given.shape
        self.slot: Ints = (given[..., 0] == given[..., 0]).ravel().nonzero()[0]
        """Where each value stands in the caller's array."""
        self.cell: Ints = self.slot // max(self.width, 1)
        self.event: Ints = self.cell // n
        self.view: Ints = self.cell - self.event * n
        self.counts: Ints = np.bincount(self.cell, None, self.size * n).reshape(self.size, n)
        self.start: Ints = self.cell.searchsorted(np.arange(self.size * n + 1))
        self.totals: Ints = self.start[n::n] - self.start[:-n:n]
        ranked = np.sort(self.counts)
        self.typical, self.most = ranked[:, n // 2].copy(), ranked[:, -1]
        """Of each event's counts."""
        self.even: Bools = ranked[:, 0] == self.most
        self.given: Floats = given.reshape(-1, r).take(self.slot, axis=0)
        self.attributes = {name: array.take(self.slot) for name, array in (attributes or {}).items()}
        self.scales = scales = records(Scale, self.size, coarsest=1.0)
        self.coarsest, self.rounding, self.spread = scales["coarsest"], scales["rounding"], scales["spread"]
        self.merge_limit = scales["merge_limit"]
        self._weigh(None if noise is None else noise.reshape(-1, r).take(self.slot, axis=0))
        places, names, self.spot_start = self._unfolded()
        self.grid = make_grid(places, names, self.spot_start)
        self.centre, law = locate(self.geometry, self.grid.moments, self.counts, self.prior.scene, scales)
        self.density, self.crowding = log_densities(self.grid, self.spot_start, law, len(self.cell))
        """At each value, the log of the probability density of its view's values, and how far the values
        around it raise that above a smooth law's."""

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
        self.values: Floats = values * geometry.weights.take(self.view, axis=0)
        self.precision: Floats = (
            self.own_precision if rectified is None else self.own_precision / rectified[1] ** 2
        )
        """Of each coordinate of each value, over that of the event's level."""
        if noise is not None or self.bent:
            np.maximum.at(
                self.coarsest, self.event, np.minimum(self.precision.min(axis=1) ** -0.5, _COARSEST)
            )

    def _unfolded(self) -> tuple[Floats, Ints, Ints]:
        """Every place within the bounds that each value may stand for, its value, and where cells begin."""
        geometry, names = self.geometry, np.arange(len(self.cell))
        if not geometry.folded:
            return self.values, names, self.start
        reach = np.abs(geometry.directions @ geometry.inward) @ geometry.half_sides + 0.05 * geometry.period
        low = (geometry.project(geometry.middle[None])[0] - reach)[self.view]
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

    def by_event(self, amounts: Floats | Bools) -> Floats:
        """The sum over each event's values."""
        return np.asarray(np.bincount(self.event, amounts, self.size), float)

    def by_cell(self, amounts: Floats | Bools) -> Floats:
        """The sum over each cell's values, shape (events, n)."""
        return np.asarray(np.bincount(self.cell, amounts, self.counts.size), float).reshape(self.counts.shape)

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
        limits = self.merge_limit.repeat(self.geometry.n)
        return nearest_others(self.grid, self.spot_start, limits, len(self.cell))
