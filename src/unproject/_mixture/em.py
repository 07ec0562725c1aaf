"""EM for many mixtures at once, and the test for a collapsed component.

A batch of mixtures is one array of shape (count, k, q + 2): for each component its coefficients, the
logarithm of its noise level and that of its weight.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unproject._mixture.likelihood import Posterior, group_posterior, posterior
from unproject._mixture.sample import Sample
from unproject._model.context import Deadline
from unproject._model.types import Bools, Floats
from unproject._numerics.acceleration import extrapolate

LEVEL, WEIGHT = -2, -1
"""Places on the last axis. The coefficients are `[..., :LEVEL]`."""
TIGHT = math.log(4)
"""A component this much tighter than the others must show that it is more than a lucky subset."""
MOST_OUTLIERS = 0.25
"""A fit that leaves a larger share of the rows unexplained lacks a line."""
_RIDGE = 1e-10
"""Damps each step, not its fixed point, so that a feature which a component never sees does no harm."""
_FOREIGN = 1e-14
"""Rows with a smaller share add far less to a Gram matrix than the ridge. Most rows are such."""
_MAX_PRODUCTS = 4_000_000
"""The most products of pairs of features that are kept, so that one matrix product gives all the Grams."""
_EMPTY = 1e-30
"""The least mass of a component, so that its logarithm is finite."""
_WIDEST = 100.0
"""The largest log-level that an extrapolation may try. Its square does not overflow."""
_FINEST_FROM_GRAMS = math.log(0.01)
"""At a smaller log-level, a sum of squared residuals taken from a Gram matrix loses over four digits."""
_STILL = 0.01
"""After a step that gains this share of the tolerance, no extrapolation would reach it."""
_MEMORY = 4
"""Steps of earlier cycles that an extrapolation draws on."""


def find_residuals(sample: Sample, batch: Floats) -> Floats:
    fitted = batch[..., :LEVEL].reshape(-1, sample.q) @ sample.features
    return np.subtract(sample.response, fitted, out=fitted).reshape(*batch.shape[:-1], sample.n)


def expect(sample: Sample, batch: Floats) -> tuple[Floats, Posterior]:
    residuals = find_residuals(sample, batch)
    return residuals, posterior(residuals, batch[..., LEVEL], batch[..., WEIGHT], sample.sampling)


def grams(sample: Sample, shares: Floats) -> Floats:
    """The features' Gram matrix under each weighting of the rows."""
    flat, q = shares.reshape(-1, sample.n), sample.q
    if len(flat) > q / 2 and sample.n * q * q / 2 <= _MAX_PRODUCTS:
        products, places = sample.products
        found = (flat @ products.T).take(places, axis=1)
    else:
        found = np.array([_gram(sample.features, row) for row in flat])
    return np.asarray(found.reshape(*shares.shape[:-1], q, q))


def _gram(features: Floats, shares: Floats) -> Floats:
    rows = np.flatnonzero(shares > _FOREIGN * shares.max())
    rooted = features.take(rows, axis=1)
    rooted *= np.sqrt(shares[rows])
    return rooted @ rooted.T


def least_variances(sample: Sample, shares: Floats, masses: Floats, shared: bool) -> Floats | float:
    """What the resolution of the response leaves to components that hold these shares of the rows."""
    if sample.tie_floors is None:
        return sample.floor**2
    return np.maximum(_mean(shares @ sample.tie_floors**2, masses, shared), sample.floor**2)


def _mean(sums: Floats, masses: Floats, shared: bool) -> Floats:
    return sums.sum(axis=-1, keepdims=True) / masses.sum(axis=-1, keepdims=True) if shared else sums / masses


def solve_damped(gram: Floats, pulls: Floats, masses: Floats) -> Floats:
    damped = gram + _RIDGE * masses[..., None, None] * np.eye(gram.shape[-1])
    return np.asarray(np.linalg.solve(damped, pulls[..., None])[..., 0])


class _Sums(NamedTuple):
    """What an M step needs of each component's rows."""

    gram: Floats
    pulls: Floats
    """The features times the residuals."""
    squares: Floats
    masses: Floats
    draws: Floats
    least_variances: Floats | float


def maximise(sample: Sample, batch: Floats, residuals: Floats, found: Posterior, shared: bool) -> Floats:
    sampling = sample.sampling
    trust = shares = sampling.counted(found.shares)
    masses = np.maximum(shares.sum(axis=-1), _EMPTY)
    if sampling.tails < math.inf:
        squares = (residuals * np.exp(-batch[..., LEVEL, None])) ** 2
        trust = shares * (sampling.tails + 1) / (sampling.tails + squares)
    weighted = trust * residuals
    pulls = (weighted.reshape(-1, sample.n) @ sample.features.T).reshape(*batch.shape[:-1], -1)
    drawn = masses if sampling.sizes is None else found.draws.sum(axis=-1)
    least = least_variances(sample, shares, masses, shared)
    sums = _Sums(grams(sample, trust), pulls, np.vecdot(weighted, residuals), masses, drawn, least)
    return _corrected(batch, sums, shared)


def _corrected(batch: Floats, sums: _Sums, shared: bool) -> Floats:
    """Weighted least squares as a correction to `batch`, so that repeating it reaches full precision."""
    moves = solve_damped(sums.gram, sums.pulls, sums.masses)
    left = np.maximum(sums.squares - np.vecdot(moves, sums.pulls), _RIDGE * sums.squares)
    updated = np.empty_like(batch)
    updated[..., :LEVEL] = batch[..., :LEVEL] + moves
    updated[..., LEVEL] = np.log(np.maximum(_mean(left, sums.masses, shared), sums.least_variances)) / 2
    updated[..., WEIGHT] = np.log(sums.draws / sums.draws.sum(axis=-1, keepdims=True))
    return updated


def step(sample: Sample, batch: Floats, shared: bool) -> tuple[Floats, Floats]:
    """One EM step, and the log-likelihoods before it."""
    if sample.group_grams is not None and batch[..., LEVEL].min() > _FINEST_FROM_GRAMS:
        return _step_by_groups(sample, batch, shared)
    residuals, found = expect(sample, batch)
    return maximise(sample, batch, residuals, found, shared), found.log_likelihood


def _step_by_groups(sample: Sample, batch: Floats, shared: bool) -> tuple[Floats, Floats]:
    """The same step without the rows, from each group's Gram matrix of its features and response."""
    assert sample.group_grams is not None
    (products, sizes), q = sample.group_grams, sample.q
    lines = -batch[..., : q + 1]
    lines[..., q] = 1
    squares = (lines[..., None] * lines[..., None, :]).reshape(*lines.shape[:-1], -1) @ products.T
    draws, log_likelihoods = group_posterior(squares, sizes, batch[..., LEVEL], batch[..., WEIGHT])
    gram = (draws @ products).reshape(*lines.shape, q + 1)
    pulls = np.vecdot(gram, lines[..., None, :])
    totals = np.vecdot(pulls, lines), draws @ sizes, draws.sum(axis=-1)
    sums = _Sums(gram[..., :q, :q], pulls[..., :q], *totals, sample.floor**2)
    return _corrected(batch, sums, shared), log_likelihoods


def climb(
    sample: Sample, batch: Floats, cycles: int, tolerance: float, deadline: Deadline
) -> tuple[Floats, Bools]:
    """Run each mixture until a cycle gains less than `tolerance`. Also says which got that far.

    A cycle is two steps, an extrapolation, and a third step from there, which is kept if it lost nothing.
    """
    batch, active = batch.copy(), np.arange(len(batch))
    history: list[tuple[Floats, Floats]] = []
    for _ in range(cycles):
        deadline.check()
        start = batch[active]
        first, before = step(sample, start, sample.shared)
        second, plain = step(sample, first, sample.shared)
        if (np.abs(plain - before) < _STILL * tolerance).all():
            batch[active], active = second, active[:0]
            break
        flat = [state.reshape(len(active), -1) for state in (start, first, second)]
        history = [*history[-_MEMORY:], (flat[1], flat[1] - flat[0]), (flat[2], flat[2] - flat[1])]
        leap = extrapolate(history, escape=True).reshape(start.shape)
        leap[..., LEVEL] = np.clip(leap[..., LEVEL], math.log(sample.floor), _WIDEST)
        leap[..., WEIGHT] -= np.logaddexp.reduce(leap[..., WEIGHT], axis=1, keepdims=True)
        third, leapt = step(sample, leap, sample.shared)
        batch[active] = np.where((leapt >= plain)[:, None, None], third, second)
        gaining = np.maximum(leapt, plain) - before > tolerance
        if not len(active := active[gaining]):
            break
        history = [(state[gaining], change[gaining]) for state, change in history]
    return batch, np.bincount(active, minlength=len(batch)) == 0


def score(sample: Sample, batch: Floats) -> Floats:
    """The log-likelihoods, with minus infinity for a mixture that has a collapsed component.

    The likelihood grows without bound as a line closes in on a few rows, so no floor on the variance
    can tell that from a real, very tight line. What tells them apart is how many rows agree.
    """
    shares, _, scores = expect(sample, batch)[1]
    held = shares.sum(axis=-1)
    if sample.sampling.outlier_density is not None:
        scores = np.where(held.sum(axis=1) >= (1 - MOST_OUTLIERS) * sample.n, scores, -np.inf)
    if batch.shape[1] == 1:
        return scores
    sound, levels = held >= sample.least_rows, batch[..., LEVEL]
    if (counts := sample.sampling.counts) is not None:
        # Kish's effective number of rows: a line through one row of many copies is free to turn about it.
        sound &= (shares @ counts) ** 2 >= sample.least_rows * (shares @ counts**2)
    others = np.exp(batch[:, None, :, WEIGHT]) * (1 - np.eye(batch.shape[1]))
    wider = np.vecdot(others, levels[:, None, :] - levels[:, :, None])
    tightness = wider / np.maximum(others.sum(axis=2), _EMPTY)
    if (tight := sound & (tightness > TIGHT)).any():
        # What the likelihood loses without the component, against the log of the number of such tight
        # lines that could have been tried: Laplace's approximation to the Bayes factor.
        loss = sample.n * _log_rest(held[tight] / sample.n) - _log_rest(shares[tight]).sum(axis=-1)
        narrowing = np.maximum(tightness, -levels)[tight] + np.log(held[tight]) / 2
        sound[tight] = loss > sample.q * narrowing + math.log(sample.n)
    return np.where(sound.all(axis=1), scores, -np.inf)


def _log_rest(shares: Floats) -> Floats:
    return np.log(np.maximum(1 - shares, np.finfo(float).epsneg))


def finish_exactly(sample: Sample, mixture: Floats) -> Floats | None:
    """Alternating minimisation from one mixture, shape (k, q + 2); None unless it fits every row exactly."""
    coarsest = sample.floor if sample.tie_floors is None else max(sample.floor, sample.tie_floors.max())
    # A background would excuse every row that does not fit.
    if mixture[:, LEVEL].max() > math.log(2 * coarsest) or sample.sampling.outlier_density is not None:
        return None
    if len(mixture) >= sample.levels > 1:
        return None  # A flat line through each value fits any such table.
    before, equal = math.inf, np.zeros(len(mixture))
    while True:
        residuals = find_residuals(sample, mixture)
        nearest = posterior(residuals, equal + math.log(sample.rounding), equal, sample.sampling)
        misfit = math.sqrt(np.vdot(nearest.shares, residuals**2) / sample.n)
        if misfit >= 0.9 * before:
            break
        mixture, before = maximise(sample, mixture, residuals, nearest, True), misfit
    if misfit > sample.rounding:
        return None
    mixture[:, LEVEL] = math.log(sample.rounding)
    return mixture
