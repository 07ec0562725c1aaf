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
from unproject._rows.alternation import arrange
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.permutations import posterior

_STEPS = 400
_SETTLED = 2e-3
"""EM ends when a step moves the points by this many standard errors, in the mean."""
_MEMORY = 6
"""Steps that Anderson's acceleration combines. Plain EM crawls when noise hides most labels."""
_MOST_LEVERAGE = 0.9
"""Holding out a row beyond this leverage would amplify its own noise instead."""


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
    noise: float
    squares: Floats
    """Shape (k,): each point's expected sum of squared residuals."""

    def row_squares(self, frame: Frame) -> Floats:
        """Each row's expected sum of squared errors: its residuals, allowing for its pull on the fit."""
        squares = ((self.expected - self.predicted) ** 2).sum(axis=1) + frame.k * frame.mean_misfit**2
        return np.asarray(squares / np.maximum(1 - frame.fit.leverage, 1e-3) + self.doubt.sum(axis=1))


def settle(frame: Frame, arranged: Floats, doubt: Floats) -> Polished:
    """Fit the points to one arrangement of the values, or to an average of arrangements."""
    offsets = frame.fit.solve(arranged)
    offsets += frame.fit.solve(arranged - frame.directions @ offsets)
    predicted = frame.directions @ offsets
    # Projected again, or the product's rounding in all n rows would be charged to the few spare ones.
    residual = frame.fit.misfit(arranged - predicted)
    squares = np.einsum("ij,ij->j", residual, residual) + (1 - frame.fit.leverage) @ doubt
    noise = pooled_noise(frame, float(squares.sum()))
    return Polished(offsets, predicted, arranged, doubt, residual, noise, squares)


def pooled_noise(frame: Frame, squares: float) -> float:
    """The noise level from the offsets' residuals and the row means' together."""
    dof = frame.fit.spare * (frame.k - 1) + frame.noise_dof
    estimate = math.sqrt((squares + frame.noise_dof * frame.mean_noise**2) / max(dof, 1))
    return max(estimate, frame.rounding)


def held_out(frame: Frame, predicted: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """What the other rows predict for each row, and the factor by which that widens the noise's variance."""
    widening = 1 / (1 - np.minimum(frame.fit.leverage, _MOST_LEVERAGE))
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
    for _ in range(_STEPS):
        deadline.check()
        cavity, widening = held_out(frame, predicted, expected)
        mean, doubt, _ = posterior(cavity, frame.values, noise**2 * widening, deadline)
        mean -= mean.mean(axis=1, keepdims=True)
        coordinates = basis.T @ mean
        refit = basis @ coordinates
        squares = float(np.vdot(mean - refit, mean - refit) + (1 - frame.fit.leverage) @ doubt.sum(axis=1))
        level = pooled_noise(frame, squares)
        moved = float(np.linalg.norm(refit - predicted)) / (level * math.sqrt(coordinates.size))
        if moved < _SETTLED and abs(level / noise - 1) < _SETTLED:
            break
        # Stacked so that the noise level is extrapolated with the points, on its own standard error.
        state = np.append(coordinates, level * math.sqrt(n * frame.k))
        before = np.append(basis.T @ predicted, noise * math.sqrt(n * frame.k))
        history = [*history[-_MEMORY:], (state, state - before)]
        if len(history) > 2 and moved < 3 and frame.fit.spare > 4 * frame.fit.rank:
            state = extrapolate(history)
            level = float(np.clip(state[-1] / math.sqrt(n * frame.k), level / 1.2, level * 1.2))
            refit = basis @ state[:-1].reshape(coordinates.shape)
        expected, predicted, noise = mean, refit, level
    return settle(frame, mean, doubt)


def extrapolate(history: list[tuple[Floats, Floats]]) -> Floats:
    """Anderson's step, unless it turns back: then EM is leaving a saddle, which it would return to."""
    states, changes = (np.array(column) for column in zip(*history, strict=True))
    mix = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-6)[0]
    jump = -mix @ np.diff(states, axis=0)
    return np.asarray(states[-1] + jump if (jump + changes[-1]) @ changes[-1] > 0 else states[-1])


def advantage(frame: Frame, first: Polished, second: Polished) -> float:
    """The log of the likelihood ratio of two fits, each at its own noise level."""
    if max(first.noise, second.noise) <= CLEAN * frame.rounding:
        return 0.0
    noises = np.array([first.noise, second.noise])
    if frame.stated_noise:
        noises = np.maximum(noises, frame.stated_noise)
    likelihoods = [
        posterior(fit.predicted, frame.values, noise**2).log_weight.sum()
        - frame.fit.spare * (frame.k - 1) * math.log(noise)
        - frame.noise_dof * (math.log(noise) + (frame.mean_noise / noise) ** 2 / 2)
        for fit, noise in zip((first, second), noises, strict=True)
    ]
    return float(likelihoods[0] - likelihoods[1])
