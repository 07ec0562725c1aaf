"""Batches of mixtures for EM to start from."""

from __future__ import annotations

import math

import numpy as np

from unproject._mixture.em import LEVEL, WEIGHT, expect, step
from unproject._mixture.sample import Sample
from unproject._model.context import Context
from unproject._model.likelihood import MEDIAN_DEVIATION
from unproject._model.types import Floats, Ints
from unproject._numerics.moments import WEAKEST, centred_points, whitened_moments
from unproject._numerics.rowsum import Rows

_BROAD_ROWS = 4
"""Rows for each coefficient in a broad start: enough for a line near the data, few enough for variety."""
_FEW_FEATURES = 8
"""With more coefficients than this, as many random rows almost never come from one component."""
_LEVEL_ROWS = 256
"""Rows from which a start's noise level is guessed."""
_WARM_STEPS = 3


def moment_starts(sample: Sample, k: int, context: Context) -> Floats:
    """The estimate of Yi, Caramanis and Sanghavi, where there are enough slopes to hold k components."""
    slopes = sample.features[int(sample.intercept) :]
    # With one slope, lines through random pairs of rows do as well.
    if k > 1 and len(slopes) >= max(k - 1, 2):
        total = Rows((slopes.T, sample.response[:, None]), context).sum
        if (moments := whitened_moments(total, sample.n, k - 1, WEAKEST)) is not None:
            lines = np.zeros((1, k, sample.q))
            lines[0, :, sample.q - len(slopes) :] = centred_points(*moments, context, mixture=True).T
            return _broad(lines)
    return np.empty((0, k, sample.q + 2))


def fresh_starts(sample: Sample, k: int, count: int, rng: np.random.Generator) -> Floats:
    """Lines through random subsets: the smallest ones, which can hit a tight line, and larger ones."""
    if sample.group_grams is not None:
        # Neighbouring rows share a group, so their line is near one component's from the start.
        rows = rng.integers(sample.n, size=(count, k, 1)) + np.arange(_BROAD_ROWS * sample.q)
        return step(sample, _broad(_lines(sample, rows % sample.n)), shared=True)[0]
    narrow = count * 2 // 3 if sample.q <= _FEW_FEATURES else 0
    tight = _lines(sample, rng.integers(sample.n, size=(narrow, k, sample.q)))
    broad = _broad(_lines(sample, rng.integers(sample.n, size=(count - narrow, k, _BROAD_ROWS * sample.q))))
    # One variance at first, or a component would shrink onto the rows near it before any had found a line.
    for _ in range(_WARM_STEPS):
        broad = step(sample, broad, shared=True)[0]
    return _tie_levels(sample, np.concatenate([_tight(sample, tight, k, rng), broad]))


def varied_starts(sample: Sample, mixture: Floats, k: int, count: int, rng: np.random.Generator) -> Floats:
    """`mixture` with one component moved, or added if it has only k - 1.

    The new line goes through rows that are badly explained, or splits another component's rows with it.
    """
    residuals, (shares, _, _) = expect(sample, mixture)
    misfits = (residuals**2).min(axis=0) + sample.floor**2
    batch = np.repeat(mixture[None, np.arange(k) % len(mixture)], count, axis=0)
    for place, start in enumerate(batch):
        moved = k - 1 if len(mixture) < k else rng.integers(k)
        split = (moved + rng.integers(1, k)) % k
        changed, chances = ([moved, split], shares[split]) if place % 2 else ([moved], misfits)
        rows = sample.q * (1 if sample.q <= _FEW_FEATURES and place % 8 < 6 else _BROAD_ROWS)
        lines = _lines(sample, rng.choice(sample.n, (len(changed), rows), p=chances / chances.sum()))
        start[changed] = _tight(sample, lines, k, rng)
    batch[..., WEIGHT] -= np.logaddexp.reduce(batch[..., WEIGHT], axis=1, keepdims=True)
    return _tie_levels(sample, batch)


def _lines(sample: Sample, rows: Ints) -> Floats:
    """The least-squares line through each subset of rows, which runs along the last axis."""
    features = sample.features.T[rows]
    damped = features.mT @ features + 1e-8 * np.eye(sample.q)
    return np.linalg.solve(damped, features.mT @ sample.response[rows][..., None])[..., 0]


def _broad(lines: Floats) -> Floats:
    return _with(lines, np.zeros(lines.shape[:-1]), lines.shape[-2])


def _tight(sample: Sample, lines: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Give each line the noise level that it would have if its nearest k-th of the rows were its own."""
    rows = rng.integers(sample.n, size=_LEVEL_ROWS)
    distances = np.abs(sample.response[rows] - lines @ sample.features[:, rows])
    # The rows that a line was drawn through say nothing about its noise.
    place = min(int(_LEVEL_ROWS * (0.5 / k + sample.q / sample.n)), _LEVEL_ROWS - 1)
    levels = np.partition(distances, place, axis=-1)[..., place] / MEDIAN_DEVIATION
    return _with(lines, np.log(np.maximum(levels, sample.floor)), k)


def _with(lines: Floats, log_levels: Floats, k: int) -> Floats:
    rest = np.stack([log_levels, np.full_like(log_levels, -math.log(k))], axis=-1)
    return np.concatenate([lines, rest], axis=-1)


def _tie_levels(sample: Sample, batch: Floats) -> Floats:
    if sample.shared:
        batch[..., LEVEL] = batch[..., LEVEL].mean(axis=1, keepdims=True)
    return batch
