"""Standard errors that count the doubt over labels (Louis's identity for the observed information)."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from unproject._model.context import Deadline
from unproject._model.types import Floats
from unproject._rows.frame import Frame
from unproject._rows.permutations import posterior
from unproject._rows.polish import Polished, held_out

_JOINT_WORK = 4e9
"""Multiplications that the information matrix of all points together may cost."""
_LEAST_INFORMATION = 2e-3
"""Directions with less than this share of the information that true labels would give count as this."""


def unit_variances(frame: Frame, polished: Polished, deadline: Deadline) -> Floats:
    """The variance of each coordinate, shape (k, d), in the frame's units and per unit of noise variance."""
    fit, k = frame.fit, frame.k
    lost = polished.doubt / polished.noise**2
    if float((fit.leverage @ lost).max()) < 0.01:
        return np.tile(fit.variances, (k, 1))
    size = k * fit.rank
    if size**2 * (frame.n / 2 + 4 * size) + 300 * frame.n * k**2 > _JOINT_WORK:
        return point_variances(frame, lost, deadline)
    information = np.eye(size).reshape(k, fit.rank, k, fit.rank)
    covariance = _label_covariance(frame, polished, deadline)
    for a in range(k):
        deadline.check()
        for b in range(a + 1):
            rows = np.flatnonzero(np.abs(covariance[:, a, b]) > 1e-4)
            basis = fit.basis[rows]
            information[a, :, b] -= (basis.T * covariance[rows, a, b]) @ basis
    root = _inverse_root(information.reshape(size, size)).reshape(k, fit.rank, size)
    return np.asarray(((fit.inverse @ root) ** 2).sum(axis=2))


def _label_covariance(frame: Frame, polished: Polished, deadline: Deadline) -> Floats:
    """Shape (n, k, k): how each row's expected values follow its predictions.

    That is their covariance over labellings, in units of the noise, taken by finite differences.
    """
    cavity, widening = held_out(frame, polished.predicted, polished.expected)
    variance, nudge = polished.noise**2 * widening, 0.02 * polished.noise
    base = posterior(cavity, frame.values, variance, deadline).mean
    slopes = np.empty((frame.n, frame.k, frame.k))
    for b in range(frame.k):
        deadline.check()
        slopes[:, b] = (
            posterior(cavity + nudge * (np.arange(frame.k) == b), frame.values, variance, deadline).mean
            - base
        )
    covariance = (slopes + slopes.transpose(0, 2, 1)) * (widening / (2 * nudge))[:, None, None]
    # A row's own labels do not move its held-out prediction, which tempers their response.
    own = (1 - 1 / widening)[:, None, None]
    if own.max() < 0.02:
        return covariance
    return np.asarray(np.linalg.solve(np.eye(frame.k) + own * covariance, covariance))


def point_variances(
    frame: Frame, lost: Floats, deadline: Deadline, precisions: Floats | None = None
) -> Floats:
    """With many points, each is confused with a different one in each row, so their errors barely couple.

    `precisions`, of shape (n, k) as `lost` is, are those of the values if they differ.
    """
    fit = frame.fit
    kept = 1 - lost / (1 + 2 * fit.leverage[:, None] * lost)
    typical = (
        np.ones(frame.k)
        if precisions is None
        else np.nanmedian(np.where(precisions > 0, precisions, np.nan), axis=0)
    )
    deficits = 1 - (kept if precisions is None else kept * precisions / typical)
    variances = np.empty((frame.k, frame.d))
    for j in range(frame.k):
        deadline.check()
        rows = np.flatnonzero(np.abs(deficits[:, j]) > 1e-4)
        information = np.eye(fit.rank) - (fit.basis[rows].T * deficits[rows, j]) @ fit.basis[rows]
        variances[j] = ((fit.inverse @ _inverse_root(information)) ** 2).sum(axis=1) / typical[j]
    return variances


def _inverse_root(information: Floats) -> Floats:
    """R with R Rᵀ the inverse of a symmetric matrix given by its lower triangle."""
    factor, failed = scipy.linalg.lapack.dpotrf(information, lower=1)
    if not failed and np.diag(factor).min() ** 2 > 10 * _LEAST_INFORMATION:
        return np.asarray(scipy.linalg.lapack.dtrtri(factor, lower=1)[0].T)
    levels, axes = np.linalg.eigh(information)
    return np.asarray(axes / np.sqrt(np.maximum(levels, _LEAST_INFORMATION)))
