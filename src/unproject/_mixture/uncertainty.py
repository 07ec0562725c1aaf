"""Standard errors from the observed information, which counts the doubt over each row's component."""

from __future__ import annotations

import math

import numpy as np

from unproject._mixture import em
from unproject._mixture.em import LEVEL, WEIGHT
from unproject._mixture.sample import Sample
from unproject._model.types import Floats

_BLOCK_ENTRIES = 2**18
_CERTAIN = 1 - 1e-9
"""Rows surer than this of their component lose no information."""


def covariance(sample: Sample, mixture: Floats) -> Floats:
    """Shape (k, q + 2, k, q + 2), for the entries of `mixture`. NaN if the maximum is flat."""
    k, width = mixture.shape
    # The free parameters. Coefficients are in units of their noise level, which keeps a tight line's
    # information on the scale of the rest. A level that rests on the floor was not estimated.
    ties = np.eye(k * width).reshape(k, width, k, width)
    ties[:, :LEVEL] *= np.exp(mixture[:, LEVEL])[:, None, None, None]
    free = np.ones((k, width), dtype=bool)
    free[:, LEVEL] = mixture[:, LEVEL] > math.log(sample.floor) + 1e-9
    if sample.shared:
        ties[:, LEVEL, 0, LEVEL], free[1:, LEVEL] = 1.0, False
    basis = ties[:, :, free].reshape(k * width, -1)
    information = basis.T @ _information(sample, mixture) @ basis
    # The ridge gives a huge error, rather than none at all, to a slope that its component never sees.
    information[np.diag_indices_from(information)] += 1e-12 * sample.n
    try:
        root = np.linalg.solve(np.linalg.cholesky(information), basis.T)
    except np.linalg.LinAlgError:
        return np.full(ties.shape, np.nan)
    return np.asarray(root.T @ root).reshape(ties.shape)


def _information(sample: Sample, mixture: Floats) -> Floats:
    """Louis's identity: the information if the components were known, less the variance of the score.

    The weights are left free, as the means of Poisson counts. That changes nothing for their ratios.
    """
    k, width = mixture.shape
    residuals, shares, _ = em.expect(sample, mixture)
    inverse = np.exp(-mixture[:, LEVEL, None])
    scaled = residuals * inverse
    blocks = np.zeros((k, width, width))
    blocks[:, :LEVEL, :LEVEL] = em.grams(sample, shares) * inverse[:, :, None] ** 2
    blocks[:, :LEVEL, LEVEL] = blocks[:, LEVEL, :LEVEL] = (
        2 * inverse * ((shares * scaled) @ sample.features.T)
    )
    blocks[:, LEVEL, LEVEL] = 2 * np.vecdot(shares, scaled**2)
    blocks[:, WEIGHT, WEIGHT] = shares.sum(axis=1)
    cross = np.zeros((k * width, k * width))
    doubtful = np.flatnonzero(shares.max(axis=0) < _CERTAIN)
    for rows in np.array_split(doubtful, 1 + len(doubtful) * k * width // _BLOCK_ENTRIES):
        scores = np.ones((k, width, len(rows)))
        scores[:, :LEVEL] = (scaled[:, rows] * inverse)[:, None] * sample.features[:, rows]
        scores[:, LEVEL] = scaled[:, rows] ** 2 - 1
        weighted = scores * shares[:, None, rows]
        blocks -= weighted @ scores.mT
        flat = weighted.reshape(k * width, -1)
        cross += flat @ flat.T
    cross.reshape(k, width, k, width)[range(k), :, range(k)] += blocks
    return cross
