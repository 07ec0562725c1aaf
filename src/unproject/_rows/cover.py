"""Chooses k points from a pool of points that each fit, so that every value is used exactly once."""

from __future__ import annotations

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints
from unproject._rows.frame import Frame
from unproject._rows.meeting import GATE

_ROWS_PER_DIMENSION = 8
_NODES = 500
"""A budget for branch and bound in nodes, not seconds, so that answers repeat."""


def nearest_places(values: Floats, predicted: Floats) -> Ints:
    """For each prediction, the place of the nearest value in its ascending row."""
    middles = (values[:, 1:] + values[:, :-1]) / 2
    return np.array([np.searchsorted(cuts, row) for cuts, row in zip(middles, predicted, strict=True)])


class Pool:
    """Distinct points, each described by the values that it uses. Values too close to tell apart are one."""

    def __init__(self, frame: Frame, offsets: Floats, noise: float) -> None:
        self.frame = frame
        places = nearest_places(frame.values, frame.directions @ offsets)
        used = np.take_along_axis(frame.values, places, axis=1)
        rows = frame.distinct[: _ROWS_PER_DIMENSION * frame.d]
        starts = np.diff(frame.values[rows], axis=1, prepend=-np.inf) > GATE * noise / 2
        groups = np.cumsum(starts).reshape(starts.shape) - 1
        costs = (frame.fit.misfit(used) ** 2).sum(axis=0) / noise**2
        best_first = np.argsort(costs)
        uses = np.take_along_axis(groups, places[rows], axis=1).T[best_first]
        self.uses, first, member = np.unique(uses, axis=0, return_index=True, return_inverse=True)
        self.member: Ints = member.ravel()[np.argsort(best_first)]
        """Which distinct point each of the given ones is."""
        self.offsets: Floats = frame.fit.solve(used[:, best_first[first]])
        self.costs: Floats = costs[best_first[first]]
        self.demand: Ints = np.bincount(groups.ravel())

    def choose(self, deadline: Deadline) -> Floats:
        """The offsets of the fullest, best-fitting cover. Leftover values make up any points it lacks."""
        copies = self.demand[self.uses].min(axis=1)
        if np.any(self._load(copies) > self.demand):
            copies = self._solve(self.costs / (self.costs.sum() + 1) - 1, 0, deadline)
        offsets = np.repeat(self.offsets, copies, axis=1)
        frame = self.frame
        left = np.ones(frame.values.shape, dtype=bool)
        if offsets.shape[1] < frame.k:
            for predicted in (frame.directions @ offsets).T:
                distances = np.where(left, np.abs(frame.values - predicted[:, None]), np.inf)
                left[np.arange(frame.n), distances.argmin(axis=1)] = False
            offsets = np.hstack([offsets, frame.fit.solve(frame.values[left].reshape(frame.n, -1))])
        return offsets

    def cover_without(self, members: Ints, deadline: Deadline) -> Floats | None:
        """The offsets of a full cover that uses some point outside `members`, if there is one."""
        outside = ~np.isin(np.arange(len(self.uses)), members)
        if not outside.any():
            return None
        copies = self._solve(-outside.astype(float), self.demand, deadline)
        return np.repeat(self.offsets, copies, axis=1) if copies[outside].any() else None

    def _load(self, copies: Ints) -> Ints:
        return np.bincount(self.uses.ravel(), np.repeat(copies, self.uses.shape[1]), len(self.demand))

    def _solve(self, costs: Floats, least: Ints | int, deadline: Deadline) -> Ints:
        # Most pools need no choice, and this import is slow.
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csc_array

        count, rows = self.uses.shape
        layout = (np.ones(self.uses.size), self.uses.ravel(), rows * np.arange(count + 1))
        limits = LinearConstraint(csc_array(layout, shape=(len(self.demand), count)), least, self.demand)
        options = {"node_limit": _NODES, "time_limit": float(np.clip(deadline.remaining(), 0.01, 1e6))}
        answer = milp(costs, constraints=limits, integrality=1, bounds=Bounds(0, np.inf), options=options)
        deadline.check()
        return np.zeros(count, dtype=int) if answer.x is None else np.rint(answer.x).astype(int)
