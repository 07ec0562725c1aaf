"""Views on their way from what was given, and the matched values that move them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.base import Part, Views


class Links(NamedTuple):
    """Points, and the value that each has in each view."""

    points: Floats
    values: Floats
    """Shape (n, k, r); NaN where a point has none."""
    weights: Floats
    """Shape (n, k, r): one over the stated noise, or 1 if none is; 0 where there is no value."""

    @property
    def seen(self) -> Bools:
        return self.weights[:, :, 0] > 0

    def take(self, chosen: Ints | Bools | slice) -> Links:
        return Links(self.points[chosen], self.values[:, chosen], self.weights[:, chosen])


def link(points: Floats, assignment: Ints, values: Floats, noise: Floats | float | None = None) -> Links:
    """`assignment` (n, k) indexes `values` (n, m, r), against which `noise` broadcasts."""
    if not values.shape[1]:
        values, noise = np.full((len(values), 1, values.shape[2]), np.nan), None
    at, seen = (np.arange(len(values))[:, None], assignment), (assignment >= 0)[:, :, None]
    weights = 1.0 if noise is None else 1 / np.broadcast_to(noise, values.shape)[at]
    taken = np.where(seen, values[at], np.nan)
    return Links(points, taken, np.where(np.isnan(taken), 0.0, weights))


def joined(many: Iterable[Links]) -> Links:
    points, values, weights = zip(*many, strict=True)
    return Links(np.concatenate(points), np.concatenate(values, axis=1), np.concatenate(weights, axis=1))


@dataclass(frozen=True, eq=False)
class Geometry:
    """Each view has p parameters. Their errors follow from q independent numbers of unit variance."""

    views: Views
    parts: dict[str, Part]
    steps: dict[str, Floats]
    """How far each part has moved from what was given."""

    @classmethod
    def given(cls, views: Views, names: Iterable[str], reach: float = 1.0) -> Geometry:
        """The views as they were given, with these parts free. `reach` is the scale of their values."""
        return cls(views, views.parts(reach), {}).fitting(names)

    def moved(self, steps: dict[str, Floats]) -> Geometry:
        totals = {name: self.steps.get(name, 0.0) + step for name, step in steps.items()}
        return replace(self, views=self.views.moved(steps), steps=self.steps | totals)

    def fitting(self, names: Iterable[str]) -> Geometry:
        """The same views, with only some of the parts free."""
        return replace(self, parts={name: self.parts[name] for name in names if name in self.parts})

    def by_parameters(self, points: Floats) -> Floats:
        """Shape (n, k, r, p)."""
        return np.concatenate([self.views.by_part(name, points) for name in self.parts], axis=3)

    def split(self, step: Floats) -> dict[str, Floats]:
        """A step of shape (n, p), by part."""
        ends = np.cumsum([part.doubt.shape[1] for part in self.parts.values()])
        return dict(zip(self.parts, np.split(step, ends[:-1], axis=1), strict=True))

    @property
    def doubt(self) -> Floats:
        """Shape (n, p)."""
        return np.hstack([part.doubt for part in self.parts.values()])

    @property
    def _modes(self) -> list[Floats]:
        return [part.modes for part in self.parts.values() for _ in part.doubt.T]

    @property
    def owners(self) -> np.ndarray:
        """Shape (q,): the name of the part that each independent number belongs to."""
        sizes = [part.modes.shape[1] * part.doubt.shape[1] for part in self.parts.values()]
        return np.repeat(list(self.parts), sizes)

    @property
    def position(self) -> Floats:
        """Shape (q,): the steps so far, as independent numbers."""
        each = [
            part.modes.T @ (self.steps.get(name, 0.0) / part.doubt) / (part.modes**2).sum(axis=0)[:, None]
            for name, part in self.parts.items()
        ]
        return np.concatenate([columns.T.ravel() for columns in each])

    def spread(self, numbers: Floats) -> Floats:
        """From independent numbers (q, m) to the parameters' steps (n, p, m)."""
        modes = self._modes
        pieces = np.split(numbers, np.cumsum([each.shape[1] for each in modes])[:-1])
        return np.stack(list(map(np.matmul, modes, pieces)), axis=1) * self.doubt[:, :, None]

    def gather(self, array: Floats) -> Floats:
        """The transpose of `spread`: from (n, p, m) to (q, m)."""
        scaled = array * self.doubt[:, :, None]
        return np.vstack([modes.T @ scaled[:, j] for j, modes in enumerate(self._modes)])

    def gather_blocks(self, blocks: Floats) -> Floats:
        """Shape (q, q): a quadratic form with a block (p, p) for each view, in the independent numbers."""
        scaled, modes = blocks * self.doubt[:, :, None] * self.doubt[:, None], self._modes
        rows = [
            np.hstack([scaled[:, i, j, None] * each for j, each in enumerate(modes)])
            for i in range(len(modes))
        ]
        return np.vstack([each.T @ row for each, row in zip(modes, rows, strict=True)])


class Start(NamedTuple):
    """Views near enough for the search to match values through them."""

    geometry: Geometry
    unplaced: tuple[int, ...] | None = None
    """The views whose values must not be used, if the start has tested each view against chance."""
    points: Floats | None = None
    """Those that the start has found on its way."""
