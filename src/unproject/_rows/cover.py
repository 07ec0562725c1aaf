"""Chooses k points from a pool of points that each fit, so that every value is used exactly once."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Bools, Floats, Ints
from unproject._rows.frame import Frame
from unproject._rows.meeting import GATE

_ROWS_PER_DIMENSION = 8
_NODES = 500
"""A budget for branch and bound in nodes, not seconds, so that answers repeat."""
_ANY_GAIN = 1e3
"""A relative gap so wide that the search stops at the first cover that costs clearly less than zero."""
_EXACT = 1e-10
"""Noise below this share of the spread is rounding. Values that tie within it are equal."""
_FEW = 100
"""Contested points among which branch and bound is quick."""
_MOST_LINES = 3000
"""Distinct values in a binary image: each step factorises a matrix of this size."""
_MOST_SWITCHED_ROWS = 10
"""A switching component has up to two to this power points."""


def nearest_places(values: Floats, predicted: Floats) -> Ints:
    """For each prediction, the place of the nearest value in its ascending row."""
    middles = (values[:, 1:] + values[:, :-1]) / 2
    return np.array([np.searchsorted(cuts, row) for cuts, row in zip(middles, predicted, strict=True)])


def unused_values(frame: Frame, offsets: Floats) -> Floats:
    """Shape (n, k - m): what is left of each row once each of m points has taken a value near its own."""
    count = offsets.shape[1]
    # In ascending order, each point takes its nearest value or else the next free one.
    places = np.sort(nearest_places(frame.values, frame.directions @ offsets), axis=1)
    for row, taken in zip(frame.values, places, strict=True):
        taken[:] = np.searchsorted(row, row[taken])  # The first of equal values.
    skipped = np.minimum(np.maximum.accumulate(places - np.arange(count), axis=1), frame.k - count)
    left = np.ones(frame.values.shape, dtype=bool)
    np.put_along_axis(left, skipped + np.arange(count), False, axis=1)
    return frame.values[left].reshape(frame.n, -1)


class Pool:
    """Distinct points, each described by the values that it uses. Values too close to tell apart are one."""

    def __init__(self, frame: Frame, offsets: Floats, noise: float) -> None:
        self.frame, self.noise, self.exact = frame, noise, noise < _EXACT * frame.spread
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
        """How many values each group holds."""
        self.most: Ints = self.demand[self.uses].min(axis=1)
        """The copies of each point that its values allow."""

    def choose(self, deadline: Deadline) -> Floats:
        """The offsets of the fullest, best-fitting cover. It may lack points."""
        copies = None
        if self.exact and self.most.max() > 1 and self._contested(self.most).sum() > _FEW:
            # So many ties mean a grid, where branch and bound is slow and points are seldom repeated.
            copies = self._binary_image(deadline)
        if copies is None:
            copies = self._solve(self.costs / (self.costs.sum() + 1) - 1, self.most, False, deadline)
        return np.repeat(self.offsets, 0 if copies is None else copies, axis=1)

    def cover_without(self, members: Ints, deadline: Deadline) -> Floats | None:
        """The offsets of a full cover other than `members`, if there is one."""
        held = np.bincount(members, minlength=len(self.uses))
        if held.all() and not self._contested(self.most).any():
            return None
        if (copies := self._switched(held)) is None:
            # Points outside pay most. Small irregular costs also bring out other numbers of copies.
            small = np.sin(np.arange(len(held)) ** 1.5) / (4 * len(members))
            costs = np.where(held > 0, small - small @ held / len(members), -1.0)
            # An exact answer is called solved on the strength of this search, so it must then run to its end.
            options = {"mip_rel_gap": _ANY_GAIN} | ({"node_limit": None} if self.exact else {})
            copies = self._solve(costs, self.most, True, deadline, **options)
        return None if copies is None or np.all(copies == held) else np.repeat(self.offsets, copies, axis=1)

    def forced(self) -> Bools:
        """The points that every full cover holds, as far as values with only one taker show."""
        forced, left = np.zeros(len(self.uses), bool), self.demand
        while True:
            possible = ~forced & (left[self.uses] > 0).all(axis=1)
            sole = (self._load(possible * 1) == 1)[self.uses] & possible[:, None]
            if not sole.any():
                return forced
            left, forced = left - self._load((left[self.uses] * sole).max(axis=1)), forced | sole.any(axis=1)

    def _load(self, copies: Ints) -> Ints:
        weights = np.repeat(copies, self.uses.shape[1])
        return np.bincount(self.uses.ravel(), weights, len(self.demand)).astype(np.int64)

    def _contested(self, most: Ints) -> Bools:
        """Which points want a value that would not go round."""
        return np.asarray((self._load(most) > self.demand)[self.uses].any(axis=1))

    def _binary_image(self, deadline: Deadline) -> Ints | None:
        from unproject._numerics.tomography import binary_image

        if len(self.demand) > _MOST_LINES:
            return None
        return binary_image(_incidence(self.uses, len(self.demand)), self.demand, self.offsets.T, deadline)

    def _switched(self, held: Ints) -> Ints | None:
        """Another cover, by a switching component: the usual second solution on a grid.

        Take for each row a step that it cannot see. The sums of an odd number of those steps have the same
        values as the sums of an even number, in every row (Katz, 1978).
        """
        from scipy.spatial import KDTree

        rows = self.uses.shape[1]
        if rows > _MOST_SWITCHED_ROWS or len(self.uses) < 2 * rows or not self.exact:
            return None
        points, steps = self.offsets.T, []
        for groups in self.uses.T:
            order = np.lexsort((*points.T.round(-round(math.log10(GATE * self.noise)) - 2), groups))
            moves = np.diff(points[order], axis=0)[np.diff(groups[order]) == 0]
            if not len(moves):
                return None
            steps.append(moves[np.linalg.norm(moves, axis=1).argmin()])
        picks, tree = np.array(list(product((0, 1), repeat=rows))), KDTree(points)
        anchors, places = points, np.empty((0, len(points)), np.int64)
        for corner in picks @ np.array(steps):
            misses, found = tree.query(anchors + corner, distance_upper_bound=GATE * self.noise * 2**rows)
            anchors, places = anchors[misses < np.inf], np.vstack([places, found])[:, misses < np.inf]
        for component, sign in product(places.T, (1, -1)):
            change = np.bincount(component, sign * (-1) ** picks.sum(axis=1), len(held)).astype(np.int64)
            if change.any() and np.all(held + change >= 0) and not self._load(change).any():
                return np.asarray(held + change)
        return None

    def _solve(
        self, costs: Floats, most: Ints, full: bool, deadline: Deadline, **options: Any
    ) -> Ints | None:
        """The cheapest numbers of copies that use no value twice and, if `full`, each once."""
        contested = self._contested(most)
        copies = np.where(contested, 0, most)
        if full and np.any(self._load(most) < self.demand):
            return None
        if not contested.any():
            return copies
        # Most pools need no choice, and this import is slow.
        from scipy.optimize import Bounds, LinearConstraint, milp

        uses = self.uses[contested]
        wanted, places = np.unique(uses.ravel(), return_inverse=True)
        matrix = _incidence(places.reshape(uses.shape), len(wanted))
        left = (self.demand - self._load(copies))[wanted]
        answer = milp(
            costs[contested],
            constraints=LinearConstraint(matrix, left * full, left),
            integrality=1,
            bounds=Bounds(0, most[contested]),
            options={"node_limit": _NODES, "time_limit": float(np.clip(deadline.remaining(), 0.01, 1e6))}
            | options,
        )
        deadline.check()
        if answer.x is None:
            return None
        copies[contested] = np.rint(answer.x)
        return copies


def _incidence(uses: Ints, values: int) -> Any:
    """A sparse matrix with a column for each point, and ones in the rows of the values that it uses."""
    from scipy.sparse import csc_array

    count, rows = uses.shape
    return csc_array((np.ones(uses.size), uses.ravel(), rows * np.arange(count + 1)), shape=(values, count))
