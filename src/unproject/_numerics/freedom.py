"""Freedom that the directions leave whatever the values: unseen coordinates, and independent blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._model.design import Design
from unproject._model.types import Floats
from unproject._numerics.least_squares import EPSILON, LeastSquares, independent_rows
from unproject._numerics.scaling import Scaling, rows_are_unequal, scale_design

_UNCOUPLED = 1e-10
"""A coefficient below this, between directions of unit length, is rounding error."""


@dataclass(frozen=True)
class Freedom:
    reason: str
    alternative: Floats
    """Other points with the same projections."""


def find_freedom(design: Design, points: Floats, tolerance: float | Floats) -> Freedom | None:
    """Other points that the directions cannot tell from these, further away than `tolerance`."""
    scaling = design.derived(_scaling)
    if len(scaling.fit.free):
        unseen = scaling.fit.free[0] * scaling.units
        size = max(float(np.abs(points).max(initial=0)), float(np.max(tolerance))) or 1.0
        reason = (
            f"The directions span only {scaling.fit.rank} of the {design.d} dimensions. "
            "Add directions that see the rest."
        )
        return Freedom(reason, points + unseen * (size / np.abs(unseen).max()))
    alternative = exchange_blocks(design, points, tolerance, _UNCOUPLED)
    if alternative is None:
        return None
    cause = (
        f"There are only {design.d} distinct directions, and then every matching of their values fits."
        if len(design.derived(_blocks, _UNCOUPLED)) == design.d
        else "The directions split into groups that see separate coordinates, which pair up in any way."
    )
    return Freedom(f"{cause} Add a direction that mixes all the coordinates.", alternative)


def exchange_blocks(
    design: Design, points: Floats, tolerance: float | Floats, coupling: float
) -> Floats | None:
    """Let two points trade their parts in one block of coordinates tied to the rest below `coupling`."""
    blocks = design.derived(_blocks, coupling)
    if len(blocks) < 2 or len(points) < 2:
        return None
    for seen, moves in blocks:
        # If any two points differ both inside the block and outside it, one of these pairs does.
        inside = points @ seen.T @ moves.T
        parts = (inside, points - inside)
        anchors = {0, *(int(np.argmax(np.abs(part - part[0]).sum(axis=1))) for part in parts)}
        for a in anchors:
            differ = [(np.abs(part - part[a]) > tolerance).any(axis=1) for part in parts]
            for b in np.flatnonzero(differ[0] & differ[1])[:1]:
                return _traded(points, inside, a, int(b))
    return None


def _traded(points: Floats, inside: Floats, a: int, b: int) -> Floats:
    traded = points.copy()
    traded[[a, b]] += inside[[b, a]] - inside[[a, b]]
    return traded


def _scaling(design: Design) -> Scaling:
    return design.derived(scale_design, design.derived(rows_are_unequal))


def _one_row_ties_all(fit: LeastSquares, coupling: float) -> bool:
    """The usual case, and quick to see in the hat matrix, whose entries between blocks are zero.

    A block's leverages add up to its dimension, so rows with less than 1 between them hide none.
    """
    condition = math.sqrt(fit.squared_lengths.sum() * fit.variances.sum())
    row, least = int(fit.leverage.argmax()), 1000 * max(coupling, condition * EPSILON)
    untied = (
        fit.misfit(np.eye(1, len(fit.matrix), row)[0]) ** 2 <= least**2 * fit.leverage[row] * fit.leverage
    )
    untied[row] = False
    return bool(fit.leverage[untied].sum() < 0.5)


def _blocks(design: Design, coupling: float) -> list[tuple[Floats, Floats]]:
    """For each independent block, a basis of its directions and the matching columns of the inverse."""
    scaling = design.derived(_scaling)
    if scaling.fit.rank < design.d or _one_row_ties_all(scaling.fit, coupling):
        return []
    lengths = np.maximum(np.linalg.norm(scaling.fit.matrix, axis=1), 1e-300)
    rows = scaling.fit.matrix / lengths[:, None]
    basis = independent_rows(rows)
    inverse = np.linalg.inv(rows[basis])
    # A view ties together all the basis directions that it takes to express it.
    sizes = np.abs(rows @ inverse)
    uses = (sizes > coupling * np.maximum(sizes.max(axis=1, keepdims=True), 1)).reshape(
        design.n, design.r, -1
    )
    ties = uses.any(axis=1)
    if ties.all(axis=1).any():
        return []
    from scipy.sparse.csgraph import connected_components  # Slow to import, and seldom needed.

    count, labels = connected_components(ties.T.astype(np.float32) @ ties, directed=False)
    seen, moves = rows[basis] / scaling.units, inverse * scaling.units[:, None]
    return [(seen[labels == block], moves[:, labels == block]) for block in range(count)]
