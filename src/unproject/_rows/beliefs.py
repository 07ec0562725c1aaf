"""Vector approximate message passing (expectation propagation) on the centred values.

Two steps trade Gaussian beliefs about the projections, each passing on only what it added. The linear step
uses the SVD of the directions and an isotropic Gaussian prior on the points; the other averages over each
row's permutations. Each row keeps its own variance, which matters near the threshold.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from itertools import count, islice, permutations
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from unproject._model.context import Context
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._numerics.blas import afford
from unproject._numerics.jit import kernel
from unproject._rows.alternation import alternate
from unproject._rows.frame import make_frame
from unproject._rows.law import HARMLESS
from unproject._rows.permutations import posterior

_DAMPING = 0.6
_PATIENCE, _MOST_STEPS = 35, 200
_OVERCONFIDENCE = 0.87
"""After `_PATIENCE` steps, variances shrink by this factor. That shakes most stalled runs loose; it was
measured to work from 0.8 to 0.92."""
_SETTLED = 2e-3
_LABELLED = 0.04
"""The share of doubt left by a row's own values below which sorting and refitting can finish."""
_PAUSE = 2e-3
"""Modelled seconds between pauses, each of which costs as much as a small step."""
_DIAGONALISING = 12
"""The time that the spectrum takes, in operations of a matrix product for each of d³."""
AMPLE = 1.6
"""Times the threshold from which the prior adds too little to pay for an SVD."""


class Beliefs(NamedTuple):
    """The state after one step, in units of the frame's spread."""

    fitted: Floats
    """Shape (n, k): the projections of the points as now believed."""
    field: Floats
    """Shape (n, k): what the other rows predict of each row's projections, over its variance."""
    settled: bool


def threshold(d: int, k: int) -> float:
    """Clean measurements at which half of the runs find every label, as measured."""
    # Past six points one variance for all of a row fits too poorly, and most of the reach is lost.
    return d * (1.17 + 0.28 * (k - 2) + 0.055 * (k - 2) ** 2 if k <= 6 else 2.5 * k) + 1.2 * k**2


def threshold_width(d: int) -> float:
    """That of the transition, in the log of the spare measurements."""
    return float(0.08 + 0.7 / d**0.5)


def step_seconds(d: int, k: int, n: int) -> float:
    averaging = 1.2e-8 * k * min(k, 30) + 2e-9 * min(k, 8) * 2 ** min(k, 8)
    return 1.2e-5 + n * (1.5e-10 * d * min(k - 1, 2 + k / 3) + averaging)


def propagate(problem: Problem, context: Context) -> Iterator[Beliefs]:
    """The beliefs after each step from a random start, without end."""
    frame = problem.derived(make_frame)
    crowded = frame.n <= AMPLE * threshold(frame.fit.rank, frame.k)
    afford(context.deadline, crowded * _DIAGONALISING * frame.d**3)
    (axes, prior), squared_axes = prior_of(problem), problem.derived(_spectrum)[1]
    values, k, noise = frame.values / frame.spread, frame.k, (frame.noise / frame.spread) ** 2

    # The uninformed state is a fixed point, but an unstable one: a small push leaves it.
    push = context.rng.standard_normal((frame.fit.rank, k)) * (0.1 * np.sqrt(prior))[:, None]
    belief = (axes @ push.astype(np.float32)).astype(np.float64)
    belief -= belief.mean(axis=1, keepdims=True)
    doubt = (squared_axes @ prior.astype(np.float32)).astype(np.float64) + 1e-12
    fitted: Floats = belief.copy()
    evidence, precision = np.zeros((k - 1, frame.n), np.float32), 0.0
    for step in count():
        # 1. Average over permutations, and keep what that adds to the belief.
        mean, variance, _ = posterior(belief, values, doubt + noise, context.deadline)
        left, precision = _gather(mean, variance, belief, doubt, noise, precision, evidence)

        # 2. Fit points to that evidence, and keep what the fit adds.
        shrunk = (prior / np.maximum(1 + precision * prior, 0.3)).astype(np.float32)
        projected, spread = (evidence @ axes * shrunk) @ axes.T, squared_axes @ shrunk
        fitted, field, change = _hand_back(projected, spread, evidence, precision, fitted, belief, doubt)
        if step >= _PATIENCE:
            doubt *= _OVERCONFIDENCE
        yield Beliefs(fitted, field, left < _LABELLED or change < _SETTLED)


@kernel
def _gather(
    mean: Floats,
    variance: Floats,
    belief: Floats,
    doubt: Floats,
    noise: float,
    precision: float,
    evidence: Floats,
) -> tuple[float, float]:
    """Move `evidence` towards what the rows add. Returns the share of doubt left, and the new precision.

    `evidence` has shape (k - 1, n): a row's entries sum to zero, so the last point's follow from the others.
    """
    (n, k), lifted, total = mean.shape, 0.0, 0.0
    for i in range(n):
        trust = doubt[i] / (doubt[i] + noise)
        lifted, total = lifted + trust, total + doubt[i]
        for j in range(k):
            lifted -= trust**2 / doubt[i] * variance[i, j] / (k - 1)
    added = (1 / max(1 - lifted / n, 1e-4) - 1) * n / total
    for i in range(n):
        gain, centre = (added * doubt[i] + 1) / (doubt[i] + noise), 0.0
        for j in range(k):
            centre += (mean[i, j] - belief[i, j]) / k
        for j in range(k - 1):
            fresh = added * belief[i, j] + gain * (mean[i, j] - belief[i, j] - centre)
            evidence[j, i] += _DAMPING * (fresh - evidence[j, i])
    return 1 - lifted / n, precision + _DAMPING * (added - precision)


@kernel
def _hand_back(
    projected: Floats,
    spread: Floats,
    evidence: Floats,
    precision: float,
    before: Floats,
    belief: Floats,
    doubt: Floats,
) -> tuple[Floats, Floats, float]:
    """Overwrite `belief` and `doubt` with what the fit adds. Returns the fit, the field and the change."""
    n, k = belief.shape
    fitted, field, change, size = np.zeros((n, k)), np.zeros((n, k)), 0.0, 1e-300
    for i in range(n):
        sharpness = 1 / (spread[i] + 1e-18)
        doubt[i] = 1 / max(sharpness - precision, 1e-3)
        for j in range(k - 1):
            fitted[i, j], field[i, j] = projected[j, i], projected[j, i] * sharpness - evidence[j, i]
            fitted[i, k - 1] -= fitted[i, j]
            field[i, k - 1] -= field[i, j]
        for j in range(k):
            belief[i, j] = doubt[i] * field[i, j]
            change, size = change + (fitted[i, j] - before[i, j]) ** 2, size + fitted[i, j] ** 2
    return (
        fitted,
        field,
        math.sqrt(change / size) if size < 1e12 * n else 0.0,
    )  # A run that diverges ends too.


def converge(problem: Problem, context: Context) -> Generator[float, None, Floats | None]:
    """The points at the end of one run, or None if it has plainly stalled. Yields modelled seconds."""
    frame = problem.derived(make_frame)
    work, seconds = 0.0, step_seconds(frame.d, frame.k, frame.n)
    for beliefs in islice(propagate(problem, context), _MOST_STEPS):
        work += seconds
        if beliefs.settled:
            break
        if work > _PAUSE:
            yield work
            work = 0.0
    yield work
    fitted = beliefs.fitted * frame.spread
    if frame.exact and frame.n < AMPLE * threshold(frame.d, frame.k):
        # The row means show exact data, so a stalled run is plain to see. A verdict costs several runs.
        fitted, level = alternate(frame.fit, frame.values, fitted, context.deadline)
        if level > HARMLESS * frame.spread:
            return None
    return frame.points(frame.fit.solve(fitted))


def label_probabilities(field: Floats, values: Floats) -> Floats:
    """Shape (k, n, k): the chance that a point takes each value of each row. It sums over all k! orders."""
    k = values.shape[1]
    orders = np.array(list(permutations(range(k))))
    weights = softmax(np.einsum("ij,ipj->ip", field, values[:, orders]), axis=1)
    return np.asarray(np.einsum("ip,pjv->jiv", weights, np.eye(k)[orders]))


def prior_of(problem: Problem) -> tuple[Floats, Floats]:
    """The principal axes of a point's projections and their variances, in units of the frame's spread."""
    frame, (axes, _, strengths) = problem.derived(make_frame), problem.derived(_spectrum)
    signal = max(1 - (frame.noise / frame.spread) ** 2, 0.02)
    return axes, strengths * (frame.n * signal / (strengths.mean() * frame.fit.rank))


def _spectrum(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """The left singular vectors and their squares, in float32; and the squared singular values."""
    frame = problem.derived(make_frame)
    fit = frame.fit
    if frame.n > AMPLE * threshold(fit.rank, frame.k):
        return fit.rough_basis, fit.leverage[:, None].astype(np.float32), np.ones(1)
    weakness, rotation = np.linalg.eigh(fit.inverse.T @ fit.inverse)
    axes = fit.rough_basis @ rotation.astype(np.float32)
    return axes, axes**2, 1 / np.maximum(weakness, 1e-14 * weakness[-1])
