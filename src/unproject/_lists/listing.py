"""With few views: what each round of a search lists, and when an event has been searched to the end."""

from __future__ import annotations

import math
from collections.abc import Generator

import numpy as np

from unproject._lists.beam import Effort
from unproject._lists.choose import Choice
from unproject._lists.grow import WIDEST, grow
from unproject._lists.model import Model
from unproject._lists.pack import Pack
from unproject._lists.records import records
from unproject._lists.tracks import (
    Tracks,
    fit_tracks,
    is_checked,
    owners,
    stack,
    taken,
)
from unproject._model.types import Bools, Floats, Ints

_CHEAP_TRACKS = 3000
"""If the free values fix no more points than this, tracks with any number of misses are listed at once."""
_FEW = 4
"""Views of a small event differ by this many values by chance."""


class Listing:
    """With few views, all tracks are listed: first those that miss no view, then those that miss more.

    After the first round only tracks through free values are new, so each round costs less than the last.
    """

    def __init__(self, pack: Pack) -> None:
        # A view that is blocked misses most points, and the rates cannot be learnt from tracks through it.
        self.pack, self.misses = pack, np.zeros(pack.size, np.intp)
        if (most := pack.geometry.n - pack.geometry.checking) > 0:
            self.misses += np.minimum((2 * pack.counts + _FEW < pack.typical[:, None]).sum(axis=1), most)
        self.searching, self.thorough = pack.totals > 0, pack.totals >= 0
        self.unlisted: Bools = np.zeros(pack.size, bool)
        """The events whose free values may hold points that were not looked for."""
        self.last: Bools = np.zeros(pack.size, bool)
        """The events that may close as soon as their next round is listed."""
        self.resumed = False
        """Whether only the values that given points leave are searched."""
        self._level, self._rivalled = np.zeros(pack.size), np.zeros(pack.size, bool)

    def extend(self, model: Model, free: Bools, held: Tracks, turn: int) -> Generator[float, None, Tracks]:
        pack, n, missing = self.pack, self.pack.geometry.n, self.misses > 0
        free, self._level = free & self.searching[pack.event], model.noise.copy()
        if turn and np.count_nonzero(rivalled := self._rivalled & missing & self.searching):
            # Where ghosts fit every view, a rival may also need tracks that miss one and hold no free value.
            rivalled &= fixed_points(model, pack.counts) <= _CHEAP_TRACKS
            free |= rivalled[pack.event] & taken(pack, held)
        borrowing = turn > 0 and n > pack.geometry.checking
        efforts = records(
            Effort,
            pack.size,
            miss=missing,
            least_hits=n - self.misses,
            seed_views=np.where(missing, n, 1),
            width=WIDEST,
            borrowing=borrowing,
        )
        tracks, overflow = yield from grow(model, free, efforts, turn)
        self.thorough &= ~overflow
        if not borrowing:
            return tracks
        # A track that borrows a value is a rival only if the lender can do without it.
        shorter = _without(pack, held, owners(pack, held)[tracks.picks[model.scores(tracks) > 0]])
        return stack(shorter[is_checked(pack, shorter)], tracks)[0]

    def may_lack_rivals(self, _: Model) -> Bools:
        return ~self.thorough | self.resumed

    def merged(self, model: Model, pool: Tracks, points: Tracks) -> list[Tracks]:
        """Where a point and a rival clash over one value only, each without it: that value may be both's.

        With views to spare these are listed as tracks that miss one.
        """
        if self.pack.geometry.n != self.pack.geometry.fixing + 1 or not model.merges:
            return []
        lenders = owners(self.pack, points)[pool.picks]
        rows = np.flatnonzero(((lenders >= 0).sum(axis=1) == 1) & (model.resolution > 0)[pool.event])
        rivals = np.where(lenders[rows] >= 0, rows[:, None], -1)
        return (
            [_without(self.pack, points, lenders[rows]), _without(self.pack, pool, rivals)]
            if len(rows)
            else []
        )

    def refit(self, model: Model, choice: Choice, usable: Bools) -> tuple[Tracks, list[Tracks]]:
        """The pool holds every variant already."""
        pool, points, size = choice.pool, choice.pool[choice.chosen], self.pack.size
        if self.pack.geometry.n > self.pack.geometry.checking:
            rivals = pool.by_event(~choice.chosen & (choice.scores > 0), size)
            self._rivalled = rivals >= np.maximum(points.by_event(None, size) / 3, 2)
        return points, []

    def plan(self, model: Model, free: Bools, turn: int) -> None:
        """Decide how many misses each event's next round allows, if it has one."""
        pack, geometry = self.pack, self.pack.geometry
        counts, most = pack.by_cell(free), geometry.n - geometry.checking
        # A track may borrow one of its values.
        possible = (counts > 0).sum(axis=1) >= np.where(self._rivalled, 1, geometry.checking - (most > 0))
        self.searching &= possible & ((self.misses < most) | (model.noise > 1.25 * self._level))
        self.unlisted = possible & ~self.thorough
        if np.count_nonzero(self.searching):
            cheap = fixed_points(model, counts) <= _CHEAP_TRACKS
            self.misses = np.minimum(self.misses + self.searching * np.where(cheap, most, 1), most)
            # Rates need no further look if a batch has shown them, or if images are too sparse to feel them.
            sparse = cheap & (geometry.r > 1 and pack.prior.weight == 0) & (model.events["known"] > 0)
            self.last = (self.misses == most) & (pack.prior.settled | sparse)


def _without(pack: Pack, tracks: Tracks, marks: Ints) -> Tracks:
    """Tracks less one value each. A row's number in a column of `marks` takes its value in that view."""
    n = pack.geometry.n
    rows, views = np.divmod(np.unique((marks * n + np.arange(n))[marks >= 0]), n)
    picks = tracks.picks[rows]
    picks[np.arange(len(rows)), views] = -1
    return fit_tracks(pack, tracks.event[rows], picks, tracks.points[rows])


def fixed_points(model: Model, counts: Floats | Ints) -> Floats:
    """How many points the fewest views that can fix one would make of so many values in each view."""
    geometry = model.pack.geometry
    passing = np.minimum(4 * model.noise / model.pack.spread, 1) ** (
        geometry.fixing * geometry.r - geometry.d
    )
    return np.asarray(
        math.comb(geometry.n, geometry.fixing)
        * (counts.sum(axis=1) / geometry.n) ** geometry.fixing
        * passing
    )
