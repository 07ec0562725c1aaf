"""EM over the permutations within each row, for complete scalar data.

Sorting is biased under noise, however many rows there are, so the last step averages over labellings.
Each row is judged against the prediction of the other rows alone: a row with high leverage would otherwise
vouch for its own labels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats
from unproject._numerics.acceleration import extrapolate
from unproject._numerics.least_squares import MOST_LEVERAGE
from unproject._rows.alternation import arrange
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.level import Level, Sample, infer_level
from unproject._rows.permutations import posterior

_STEPS = 400
_SETTLED = 2e-3
"""EM ends when a step moves the points by this many standard errors, in the mean."""
_WORK = 1e6
"""Values averaged over, in all steps, by which that has doubled."""
MEMORY = 6
"""Steps that Anderson's acceleration combines. Plain EM crawls when noise hides most labels."""


@dataclass(frozen=True)
class Polished:
    offsets: Floats
    """Shape (d, k)."""
    predicted: Floats
    """Shape (n, k): what the offsets predict."""
    expected: Floats
    """Shape (n, k): the value that belongs to each point, averaged over labellings."""
    doubt: Floats
    """Shape (n, k): the variance of that value over labellings."""
    residual: Floats
    """Shape (n, k): what the fit leaves of `expected`."""
    level: Level
    squares: Floats
    """Shape (k,): each point's expected sum of squared residuals."""

    @property
    def noise(self) -> float:
        return self.level.noise


def settle(frame: Frame, arranged: Floats, doubt: Floats) -> Polished:
    """Fit the points to one arrangement of the values, or to an average of arrangements."""
    offsets = frame.fit.solve(arranged)
    offsets += frame.fit.solve(arranged - frame.fit.project(offsets))
    predicted = frame.fit.project(offsets)
    # Projected again, or the product's rounding in all n rows would be charged to the few spare ones.
    residual = frame.fit.misfit(arranged - predicted)
    squares = np.einsum("ij,ij->j", residual, residual) + (1 - frame.fit.leverage) @ doubt
    level = pooled_level(frame, float(squares.sum()))
    return Polished(offsets, predicted, arranged, doubt, residual, level, squares)


def pooled_level(frame: Frame, squares: float) -> Level:
    """The noise level from the offsets' residuals, and from the hints that agree with them."""
    dof = frame.fit.spare * (frame.k - 1)
    noise = math.sqrt((squares + frame.noise_dof * frame.mean_noise**2) / max(dof + frame.noise_dof, 1))
    if noise <= CLEAN * frame.rounding and (dof + frame.noise_dof or not frame.stated_noise):
        return Level(max(noise, frame.rounding), dof + frame.noise_dof, vouched=True, excess=False)
    # With one point the means are all the residuals that there are.
    own, *hints = [Sample(squares, dof)] * (dof > 0) + frame.hints
    return infer_level(own, hints, 2 * CLEAN * frame.rounding)


def held_out(frame: Frame, predicted: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """What the other rows predict for each row, and the factor by which that widens the noise's variance."""
    widening = 1 / (1 - np.minimum(frame.fit.leverage, MOST_LEVERAGE))
    return expected + (predicted - expected) * widening[:, None], widening


def labels_are_sure(frame: Frame, polished: Polished) -> bool:
    """Whether no two distinct values of a row are close enough to be confused."""
    gaps = np.diff(frame.values, axis=1)
    return not np.any((gaps < 16 * polished.noise) & (gaps > 0))


def polish(frame: Frame, predicted: Floats, noise: float, deadline: Deadline) -> Polished:
    """Run EM from rough predictions, estimating the noise as it goes."""
    basis, n = frame.fit.basis, frame.n
    expected = arrange(frame.values, predicted)
    history: list[tuple[Floats, Floats]] = []
    for step in range(_STEPS):
        deadline.check()
        cavity, widening = held_out(frame, predicted, expected)
        mean, doubt, _ = posterior(cavity, frame.values, noise**2 * widening, deadline)
        mean -= mean.mean(axis=1, keepdims=True)
        coordinates = basis.T @ mean
        refit = basis @ coordinates
        squares = float(np.vdot(mean - refit, mean - refit) + (1 - frame.fit.leverage) @ doubt.sum(axis=1))
        level = pooled_level(frame, squares).noise
        moved = float(np.linalg.norm(refit - predicted)) / (level * math.sqrt(coordinates.size))
        # Among very many points a few always trade places, so each step makes less precision worth another.
        if max(moved, abs(level / noise - 1)) < _SETTLED * (1 + (step * mean.size / _WORK) ** 2):
            break
        # Stacked so that the noise level is extrapolated with the points, on its own standard error.
        state = np.append(coordinates, level * math.sqrt(n * frame.k))
        before = np.append(basis.T @ predicted, noise * math.sqrt(n * frame.k))
        history = [*history[-MEMORY:], (state, state - before)]
        if len(history) > 2 and moved < 3 and frame.fit.spare > 4 * frame.fit.rank:
            state = extrapolate(history)
            level = float(np.clip(state[-1] / math.sqrt(n * frame.k), level / 1.2, level * 1.2))
            refit = basis @ state[:-1].reshape(coordinates.shape)
        expected, predicted, noise = mean, refit, level
    return settle(frame, mean, doubt)
