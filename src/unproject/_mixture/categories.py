"""Columns of labels: numbered for groups, and as indicators for features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.types import Floats, Ints

MAX_FEATURES = 1000


@dataclass(frozen=True)
class Factor:
    """A categorical feature, with an indicator for each level but the baseline."""

    name: str
    levels: tuple[Any, ...]
    baseline: bool
    """Whether the first level goes without an indicator, because other columns give it."""

    @property
    def names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[self.baseline :]]

    def indicators(self, cells: Any) -> Floats:
        labels, numbers = number_labels(cells, f"column {self.name!r}")
        places = {level: place for place, level in enumerate(self.levels)}
        if unseen := [label for label in labels if label not in places]:
            raise InputError(f"column {self.name!r} holds {unseen[0]!r:.40}, which the fit never saw")
        chosen = np.array([places[label] for label in labels])[numbers]
        return np.asarray(chosen[:, None] == np.arange(self.baseline, len(self.levels)), dtype=float)


def make_factor(name: str, cells: Any, baseline: bool, order: Sequence[Any] | None = None) -> Factor:
    """The levels are those that occur, in the given order or else the alphabet's."""
    labels = number_labels(cells, f"column {name!r}")[0]
    if len(labels) > min(len(cells) / 2, MAX_FEATURES):
        raise InputError(
            f"column {name!r} has {len(labels):,} different labels in {len(cells):,} rows, such as "
            f"{labels[0]!r:.40}: too many for a categorical feature"
        )
    levels = sorted(labels, key=str) if order is None else [level for level in order if level in labels]
    return Factor(name, tuple(levels), baseline)


def number_labels(cells: Any, name: str) -> tuple[list[Any], Ints]:
    """The different labels in order of appearance, and each cell's place among them."""
    column = np.ma.asarray(cells, dtype=object).tolist()  # Masked cells become None.
    places = {label: place for place, label in enumerate(dict.fromkeys(column))}
    for label in places:
        # NaN and NaT differ from themselves, and pandas's NA does not say.
        if label is None or type(same := label == label) not in (bool, np.bool_) or not same:
            first = next(i for i, cell in enumerate(column) if cell is label)
            raise InputError(f"a label is missing from {name}, first at index {first}")
    return list(places), np.fromiter(map(places.get, column), np.intp, len(column))
