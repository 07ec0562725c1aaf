"""EM for many mixtures at once, and the test for a collapsed component.

A batch of mixtures is one array of shape (count, k, q + 2): for each component its coefficients, the
logarithm of its noise level and that of its weight.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._mixture.sample import Sample
from unproject._model.context import Deadline
from unproject._model.types import Bools, Floats

LEVEL, WEIGHT = -2, -1
"""Places on the last axis. The coefficients are `[..., :LEVEL]`."""
_NEGLIGIBLE = -150.0
"""The least log-membership. Times a squared residual it is below any rounding, yet it is no denormal."""
_RIDGE = 1e-10
"""Damps each step, not its fixed point, so that a feature which a component never sees does no harm."""
_MAX_PRODUCTS = 4_000_000
_LONGEST_LEAP = 30.0
TIGHT = math.log(4)
"""A component this much tighter than the others must show that it is more than a lucky subset."""


def memberships(residuals: Floats, log_levels: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
    """From residuals of shape (..., k, n): each row's posterior over components, and the log-likelihood."""
    shares = residuals * (np.exp(-log_levels) / math.sqrt(2))[..., None]
    np.square(shares, out=shares)
    np.subtract((log_weights - log_levels)[..., None], shares, out=shares)
    top = shares.max(axis=-2, keepdims=True)
    shares -= top
    np.exp(np.maximum(shares, _NEGLIGIBLE, out=shares), out=shares)
    totals = shares.sum(axis=-2, keepdims=True)
    shares *= 1 / totals
    constant = residuals.shape[-1] * math.log(2 * math.pi) / 2
    return shares, (top + np.log(totals)).sum(axis=(-2, -1)) - constant


def find_residuals(sample: Sample, batch: Floats) -> Floats:
    fitted = batch[..., :LEVEL].reshape(-1, sample.q) @ sample.features
    return np.subtract(sample.response, fitted, out=fitted).reshape(*batch.shape[:-1], sample.n)


def expect(sample: Sample, batch: Floats) -> tuple[Floats, Floats, Floats]:
    """The residuals, memberships and log-likelihoods."""
    residuals = find_residuals(sample, batch)
    return residuals, *memberships(residuals, batch[..., LEVEL], batch[..., WEIGHT])


def grams(sample: Sample, shares: Floats) -> Floats:
    """The features' Gram matrix under each weighting of the rows."""
    flat, q = shares.reshape(-1, sample.n), sample.q
    if len(flat) > q / 2 and sample.n * q * q / 2 <= _MAX_PRODUCTS:
        products, places = sample.products
        found = (flat @ products.T).take(places, axis=1)
    else:
        found = np.array([(rooted := sample.features * np.sqrt(row)) @ rooted.T for row in flat])
    return np.asarray(found.reshape(*shares.shape[:-1], q, q))


def maximise(sample: Sample, batch: Floats, residuals: Floats, shares: Floats, shared: bool) -> Floats:
    """Weighted least squares as a correction to `batch`, so that repeating it reaches full precision."""
    masses = np.maximum(shares.sum(axis=-1), 1e-30)
    weighted = shares * residuals
    pulls = (weighted.reshape(-1, sample.n) @ sample.features.T).reshape(*batch.shape[:-1], -1)
    damped = grams(sample, shares) + _RIDGE * masses[..., None, None] * np.eye(sample.q)
    moves = np.linalg.solve(damped, pulls[..., None])[..., 0]
    before = np.vecdot(weighted, residuals)
    squares = np.maximum(before - np.vecdot(moves, pulls), _RIDGE * before)
    variances = squares.sum(axis=-1, keepdims=True) / sample.n if shared else squares / masses
    updated = np.empty_like(batch)
    updated[..., :LEVEL] = batch[..., :LEVEL] + moves
    updated[..., LEVEL] = np.log(np.maximum(variances, sample.floor**2)) / 2
    updated[..., WEIGHT] = np.log(masses / sample.n)
    return updated


def step(sample: Sample, batch: Floats, shared: bool) -> tuple[Floats, Floats]:
    """One EM step, and the log-likelihoods before it."""
    residuals, shares, scores = expect(sample, batch)
    return maximise(sample, batch, residuals, shares, shared), scores


def cycle(sample: Sample, batch: Floats) -> tuple[Floats, Floats]:
    """Two steps, a leap along them and a third step (Varadhan and Roland's SQUAREM); and the gain made."""
    first, start = step(sample, batch, sample.shared)
    second, plain = step(sample, first, sample.shared)
    move, bend = first - batch, second - 2 * first + batch
    lengths, bends = (np.sqrt((part**2).sum(axis=(1, 2), keepdims=True)) for part in (move, bend))
    reach = np.clip(lengths / np.maximum(bends, 1e-300), 1, _LONGEST_LEAP)
    leap = batch + 2 * reach * move + reach**2 * bend
    # Past these limits a leap would overflow, and could only be refused.
    leap[..., LEVEL] = np.clip(leap[..., LEVEL], math.log(sample.floor), 100)
    leap[..., WEIGHT] -= np.logaddexp.reduce(leap[..., WEIGHT], axis=1, keepdims=True)
    third, leapt = step(sample, leap, sample.shared)
    return np.where((leapt >= plain)[:, None, None], third, second), np.maximum(leapt, plain) - start


def climb(
    sample: Sample, batch: Floats, cycles: int, tolerance: float, deadline: Deadline
) -> tuple[Floats, Bools]:
    """Run each mixture until a cycle gains less than `tolerance`. Also says which got that far."""
    batch, active = batch.copy(), np.arange(len(batch))
    for _ in range(cycles):
        deadline.check()
        batch[active], gains = cycle(sample, batch[active])
        if not len(active := active[gains > tolerance]):
            break
    return batch, np.bincount(active, minlength=len(batch)) == 0


def score(sample: Sample, batch: Floats) -> Floats:
    """The log-likelihoods, with minus infinity for a mixture that has a collapsed component.

    The likelihood grows without bound as a line closes in on a few rows, so no floor on the variance
    can tell that from a real, very tight line. What tells them apart is how many rows agree.
    """
    _, shares, scores = expect(sample, batch)
    if batch.shape[1] == 1:
        return scores
    held = shares @ sample.distinct
    sound = (held >= sample.least_rows) & (sample.n * np.exp(batch[..., WEIGHT]) >= sample.least_rows)
    levels, rows = batch[..., LEVEL], sample.distinct.sum()
    others = np.exp(batch[:, None, :, WEIGHT]) * (1 - np.eye(batch.shape[1]))
    tightness = np.vecdot(others, levels[:, None, :] - levels[:, :, None]) / np.maximum(
        others.sum(axis=2), 1e-300
    )
    if (tight := sound & (tightness > TIGHT)).any():
        # What the likelihood loses without the component, against the log of the number of such tight
        # lines that could have been tried: Laplace's approximation to the Bayes factor.
        loss = -np.log(np.maximum(1 - shares[tight], 1e-16)) @ sample.distinct
        loss += rows * np.log(np.maximum(1 - held[tight] / rows, 1e-16))
        narrowing = np.maximum(tightness, -levels)[tight] + np.log(held[tight]) / 2
        sound[tight] = loss > sample.q * narrowing + math.log(rows)
    return np.where(sound.all(axis=1), scores, -np.inf)


def finish_exactly(sample: Sample, mixture: Floats) -> Floats | None:
    """Alternating minimisation from one mixture, shape (k, q + 2); None unless it fits every row exactly."""
    if mixture[:, LEVEL].max() > math.log(2 * sample.floor):
        return None
    before = math.inf
    while True:
        residuals = find_residuals(sample, mixture)
        distances = np.abs(residuals)
        misfit = math.sqrt(np.mean(distances.min(axis=0) ** 2))
        if misfit >= 0.9 * before:
            break
        nearest = np.arange(len(mixture))[:, None] == distances.argmin(axis=0)
        mixture, before = maximise(sample, mixture, residuals, nearest.astype(float), True), misfit
    if misfit > sample.rounding:
        return None
    mixture[:, LEVEL] = math.log(sample.rounding)
    return mixture
