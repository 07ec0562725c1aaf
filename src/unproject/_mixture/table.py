"""The rows of a regression in the caller's units, with their weights and groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unproject._mixture.categories import number_labels
from unproject._mixture.likelihood import Sampling
from unproject._model.errors import InputError
from unproject._model.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Table:
    features: Floats
    """Shape (n, p)."""
    response: Floats
    counts: Floats
    """How often each row occurs."""
    groups: Ints | None
    """Rows with the same number share a component."""

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def inflation(self) -> float:
        """By how much copies of distinct rows overstate the evidence.

        Independent rows coincide only if features and response both take few values. Others are weights.
        """
        n = len(self.response)
        if self.total == n:
            return 1.0
        varied = any(2 * len(np.unique(column, axis=0)) > n for column in (self.response, self.features))
        return self.total / n if varied else 1.0

    def take(self, rows: Ints | Bools) -> Table:
        groups = None if self.groups is None else self.groups[rows]
        return Table(self.features[rows], self.response[rows], self.counts[rows], groups)

    def by_group(self) -> tuple[Table, Ints]:
        """The table with each group's rows together, and where each row of this one went."""
        if self.groups is None:
            return self, np.arange(len(self.response))
        order = np.argsort(self.groups, kind="stable")
        return self.take(order), np.argsort(order)

    @cached_property
    def sampling(self) -> Sampling:
        """The rows must be in order of group."""
        sizes = None if self.groups is None else np.unique(self.groups, return_counts=True)[1]
        return Sampling(counts=None if (self.counts == 1).all() else self.counts, sizes=sizes)


def make_table(features: Floats, response: Floats, weights: Any = None, groups: Any = None) -> Table:
    """Checks the weights and the labels of the groups against finite features and a finite response."""
    n = len(response)
    for name, given in (("weights", weights), ("groups", groups)):
        if given is not None and (shape := np.asarray(given).shape) != (n,):
            raise InputError(f"the {name} must have shape ({n},), one for each row, not {shape}")
    counts = np.ones(n) if weights is None else _as_counts(weights)
    return Table(features, response, counts, None if groups is None else number_labels(groups, "groups")[1])


def _as_counts(weights: Any) -> Floats:
    try:
        counts: Floats = np.ma.filled(np.ma.asarray(weights, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise InputError("the weights must be numbers") from None
    if len(bad := np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))):
        raise InputError(f"weights must be finite and not negative, and one is {counts[bad[0]]:g}")
    if not counts.any():
        raise InputError("the weights are all zero")
    # Weights that add up to one, say, cannot mean that the whole table is worth a single row.
    return np.asarray(counts / min(counts[counts > 0].mean(), 1))


def distinct_rows(table: Table) -> tuple[Table, Ints]:
    """Each row once, with its copies in its count, in order of group; and where each row went, or -1.

    A weight and a repetition thus give the same table, and so the same fit.
    """
    places, used = np.full(len(table.response), -1), table.counts > 0
    table = table if used.all() else table.take(used)
    copy_of = np.arange(len(table.response))
    if len(np.unique(table.response)) < len(table.response):
        columns = [table.features, table.response, *([] if table.groups is None else [table.groups])]
        rows = np.ascontiguousarray(np.column_stack(columns)) + 0.0  # Adding zero turns -0.0 into 0.0.
        keys = rows.view(np.dtype((np.void, rows.strides[0])))[:, 0]
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        first, copy_of = np.unique(first[kind], return_inverse=True)
        table = replace(table.take(first), counts=np.asarray(np.bincount(copy_of, table.counts), dtype=float))
    table, moved = table.by_group()
    places[used] = moved[copy_of]
    return table, places
