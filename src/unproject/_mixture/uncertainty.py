"""Standard errors from the observed information, which counts the doubt over each row's component."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from unproject._mixture import em
from unproject._mixture.em import LEVEL, WEIGHT
from unproject._mixture.likelihood import Posterior
from unproject._mixture.sample import Sample
from unproject._model.types import Floats, Ints

_BLOCK_ENTRIES = 2**18
_CERTAIN = 1 - 1e-9
"""Rows surer than this of their component lose no information."""
_ON_FLOOR = 1e-3
"""A floor that ties set moves with the memberships, so a level rests on it only this nearly."""
_RIDGE = 1e-12
"""Gives a huge error, rather than none at all, to a slope that its component never sees."""


def covariance(sample: Sample, mixture: Floats, residuals: Floats, found: Posterior) -> Floats:
    """Shape (k, q + 2, k, q + 2), for the entries of `mixture`. NaN if the maximum is flat."""
    k, width = mixture.shape
    # The free parameters. Coefficients are in units of their noise level, which keeps a tight line's
    # information on the scale of the rest. A level that rests on the floor was not estimated.
    ties = np.eye(k * width).reshape(k, width, k, width)
    ties[:, :LEVEL] *= np.exp(mixture[:, LEVEL])[:, None, None, None]
    free = np.ones((k, width), dtype=bool)
    shares = sample.sampling.counted(found.shares)
    least = em.least_variances(sample, shares, shares.sum(axis=1), sample.shared)
    free[:, LEVEL] = mixture[:, LEVEL] > np.log(least) / 2 + _ON_FLOOR
    if sample.shared:
        ties[:, LEVEL, 0, LEVEL], free[1:, LEVEL] = 1.0, False
    basis = ties[:, :, free].reshape(k * width, -1)
    information = basis.T @ _information(sample, mixture, residuals, found) @ basis
    information[np.diag_indices_from(information)] += _RIDGE * sample.total
    try:
        root = np.linalg.solve(np.linalg.cholesky(information), basis.T)
    except np.linalg.LinAlgError:
        return np.full(ties.shape, np.nan)
    return np.asarray(root.T @ root).reshape(ties.shape)


def _information(sample: Sample, mixture: Floats, residuals: Floats, found: Posterior) -> Floats:
    """Louis's identity: the information if the components were known, less the variance of the score.

    The weights are left free, as the means of Poisson counts. That changes nothing for their ratios.
    """
    k, width = mixture.shape
    sampling, inverse = sample.sampling, np.exp(-mixture[:, LEVEL, None])
    scaled, shares = residuals * inverse, sampling.counted(found.shares)
    repeats = sampling.counted(np.ones(sample.n)) if sampling.sizes is None else np.ones(len(sampling.sizes))
    blocks = np.zeros((k, width, width))
    blocks[:, :LEVEL, :LEVEL] = em.grams(sample, shares) * inverse[:, :, None] ** 2
    pulls = inverse * ((shares * scaled) @ sample.features.T)
    blocks[:, :LEVEL, LEVEL] = blocks[:, LEVEL, :LEVEL] = 2 * pulls
    blocks[:, LEVEL, LEVEL] = 2 * np.vecdot(shares, scaled**2)
    blocks[:, WEIGHT, WEIGHT] = found.draws @ repeats
    cross = np.zeros((k * width, k * width))
    doubtful = np.flatnonzero(found.draws.max(axis=0) < _CERTAIN)
    for draws, scores in _scores(sample, scaled, inverse, doubtful):
        weighted = scores * found.draws[:, None, draws]
        blocks -= (weighted * repeats[draws]) @ scores.mT
        flat = (weighted * np.sqrt(repeats[draws])).reshape(k * width, -1)
        cross += flat @ flat.T
    cross.reshape(k, width, k, width)[range(k), :, range(k)] += blocks
    return cross


def _scores(sample: Sample, scaled: Floats, inverse: Floats, draws: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Blocks of draws, with the gradient of each one's log-likelihood in each component: (k, q + 2, m)."""
    k, width = len(scaled), sample.q + 2
    if sample.sampling.sizes is not None:
        total, pulls = sample.sampling.by_group, scaled * inverse
        sums = [total(pulls * feature)[:, draws] for feature in sample.features]
        yield draws, np.stack([*sums, total(scaled**2 - 1)[:, draws], np.ones((k, len(draws)))], axis=1)
        return
    for rows in np.array_split(draws, 1 + len(draws) * k * width // _BLOCK_ENTRIES):
        scores = np.ones((k, width, len(rows)))
        scores[:, :LEVEL] = (scaled[:, rows] * inverse)[:, None] * sample.features[:, rows]
        scores[:, LEVEL] = scaled[:, rows] ** 2 - 1
        yield rows, scores
