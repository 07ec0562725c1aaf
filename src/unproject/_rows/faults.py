"""One reading of rows under the full model: misses, strays, heavy tails, and noise that grows with the value.

EM alternates three steps: match each row to what the other rows predict, refit each point by weighted least
squares, and choose the law of the noise. The plain model is the case of no fault and is much cheaper, so this
one is fitted only to rows of unequal length, or when the plain residuals call for it. Its likelihood pays for
its freedom.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from unproject._model.context import Deadline
from unproject._model.likelihood import MISSTATED, UNSEEN
from unproject._model.numbers import Numbers
from unproject._model.observations import Recorded
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.least_squares import EPSILON
from unproject._numerics.scaling import Scaling
from unproject._rows.alignment import align
from unproject._rows.alternation import arrange
from unproject._rows.errors import point_variances
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.level import Sample, infer_level, stated_sample
from unproject._rows.permutations import posterior
from unproject._rows.polish import MOST_LEVERAGE, settle
from unproject._rows.reading import Reading

_TAILS = np.array([100.0, 10.0, 4.0, 2.0])
"""Student's degrees of freedom. The first is as good as Gaussian."""
_KNEES = np.array([np.inf, 1.0, 0.3, 0.1, 0.01])
"""The sizes of value, over the typical one, from which noise may grow in proportion."""
_PRICE = -math.log(MISSTATED)
"""Of each departure from the plain model, which is taken to be as rare as a misstated noise."""
_MOST_GROSS = 0.3
_STEPS, _SETTLED = 40, 0.05
"""EM ends when a step moves the points by this many standard errors, in the mean."""
_STRIPPED = 30.0
"""Misses that raise the variance of a row's prediction this many times have left it unchecked."""
_LAW_SAMPLE = 1000
HARMLESS = 1e-4
"""A misfit below this share of the spread is rounding, which need not be equal or Gaussian."""


class Law(NamedTuple):
    """Student's noise, whose scale at a value y is `scale * hypot(1, y / knee)`."""

    scale: float
    tails: float
    knee: float

    def growth(self, values: Floats) -> Floats:
        return np.asarray(np.hypot(1, values / self.knee))

    def levelled(self, values: Floats) -> Floats:
        """The values on an axis where the noise is the same everywhere."""
        return values if math.isinf(self.knee) else np.asarray(self.knee * np.arcsinh(values / self.knee))

    def unlevelled(self, values: Floats) -> Floats:
        return values if math.isinf(self.knee) else np.asarray(self.knee * np.sinh(values / self.knee))


def _log_density(scores: Floats, tails: Floats | float) -> Floats:
    """Of Student's law, at squared scores."""
    peak = gammaln((tails + 1) / 2) - gammaln(tails / 2) - np.log(math.pi * tails) / 2
    return np.asarray(peak - (tails + 1) / 2 * np.log1p(scores / tails))


def _choose_law(squares: Floats, sizes: Floats, floor: float) -> Law:
    """The law that squared residuals favour, at values of these sizes."""
    every = -(-len(squares) // _LAW_SAMPLE)
    knees = _KNEES * max(math.sqrt(np.mean(sizes**2)), floor)
    growth = 1 + (sizes[::every] / knees[:, None, None]) ** 2
    scores, tails = (squares[::every] + floor**2) / growth, _TAILS[:, None]
    variances = np.sort(scores, axis=2)[:, :, [scores.shape[2] * 2 // 3]]
    for _ in range(3):
        weights = 1 / (tails + scores / variances)
        variances = (weights * scores).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True)
    fits = _log_density(scores / variances, tails).sum(axis=2) - np.log(growth).sum(axis=2) / 2
    fits -= scores.shape[2] * np.log(variances[:, :, 0]) / 2
    fits[1:] -= _PRICE
    fits[:, 1:] -= _PRICE
    knee, tail = np.unravel_index(fits.argmax(), fits.shape)
    return Law(math.sqrt(variances[knee, tail, 0]), _TAILS[tail], knees[knee])


def looks_faulty(plain: Reading) -> bool:
    """Whether the residuals call for the full model, and there are rows enough to fit it."""
    frame = plain.frame
    if plain.clean or frame.fit.spare < max(frame.fit.rank / 4, 4):
        return False
    if np.abs(plain.misfit).max() < HARMLESS * (frame.spread or frame.magnitude):
        return False
    # Offsets of whole rows are part of the plain model.
    within = plain.labelled.residual if frame.k > 1 else plain.misfit
    squares = (within**2 / np.maximum(1 - frame.fit.leverage, 1 - MOST_LEVERAGE)[:, None]).ravel()
    sizes = (plain.fit.predicted + (frame.directions @ frame.centroid)[:, None]).ravel()
    # The tests of kurtosis and of a trend with the size, each a squared normal score if there is none.
    excess, sizes = squares / squares.mean() - 1, np.abs(sizes) - np.abs(sizes).mean()
    tails = max(float(excess @ excess) - 2 * len(excess), 0) ** 2 / (24 * len(excess))
    trend = max(float(excess @ sizes), 0) ** 2 / (2 * float(sizes @ sizes) + 1e-300)
    return max(tails, trend) * max(frame.k - 1, 1) / frame.k > 2 * _PRICE


class _Fit:
    """The state of EM. Arrays have shape (n, k), and values are weighted but not centred."""

    def __init__(self, problem: Problem, scaling: Scaling, points: Floats, deadline: Deadline) -> None:
        self.fit, self.deadline = scaling.fit, deadline
        given = problem.values[:, :, 0]
        self.order: Ints = np.argsort(given, axis=1, kind="stable")
        self.values: Floats = np.take_along_axis(given, self.order, axis=1) * scaling.weights[:, None]
        self.points: Floats = (points / scaling.units).T
        self.predicted = self.cavity = self.fit.matrix @ self.points
        self.slack = np.ones_like(self.predicted)
        """One less the leverage."""
        self.possible = np.minimum(problem.counts, len(points))
        self.law = Law(self.extent / 20, _TAILS[-1], math.inf)
        self.gross = 0.0
        """How many values a stray has replaced."""

    @property
    def floor(self) -> float:
        return max(EPSILON * math.sqrt(np.mean(self.predicted**2)), 1e-140)

    @property
    def extent(self) -> float:
        """One over the density of strays: they fall as the values do."""
        k = self.predicted.shape[1]
        variance = self.predicted.var(axis=1, ddof=1).mean() if k > 1 else np.mean(self.predicted**2)
        return max(math.sqrt(2 * math.pi * math.e * variance), CLEAN**2 * self.floor)

    def match(self, rate: float) -> None:
        """Label the values, if strays replace this share of them, and average over the close calls."""
        law, rows = self.law, np.arange(len(self.values))[:, None]
        scale = max(law.scale, CLEAN * self.floor / 4)
        scales = scale * law.growth(self.cavity) / np.sqrt(self.slack)
        gates = math.log((1 - rate) / rate) + np.log1p(self.extent / (scales * math.sqrt(2 * math.pi)))
        self.places: Ints = align(self.cavity, self.values, scales, gates, law.tails)
        self.seen: Bools = self.places >= 0
        self.taken: Floats = np.where(self.seen, self.values[rows, self.places], self.cavity)
        self.expected, self.doubt, self.entropy = self.taken, np.zeros_like(scales), 0.0
        if scale > CLEAN * self.floor:
            cavity, taken = law.levelled(self.cavity), np.sort(law.levelled(self.taken), axis=1)
            variance = scale**2 / self.slack.mean(axis=1)
            mean, self.doubt, weight = posterior(cavity, taken, variance, self.deadline)
            self.expected = np.where(self.seen, law.unlevelled(mean), self.taken)
            squares = ((mean - cavity) ** 2 + self.doubt).sum(axis=1)
            self.entropy = float((weight + squares / (2 * variance)) @ self.slack.mean(axis=1))
        self.gross = float(self.possible.sum() - self.seen.sum())

    def choose_law(self) -> None:
        squares = (
            (self.expected - self.cavity) ** 2 + self.doubt * self.law.growth(self.cavity) ** 2
        ) * self.slack
        self.law = _choose_law(squares[self.seen], self.cavity[self.seen], self.floor)
        self.growth = self.law.growth(self.cavity)
        self.scores = (squares + self.floor**2) / (self.law.scale * self.growth) ** 2
        self.weights = self.seen * (self.law.tails + 1) / (self.law.tails + self.scores)
        # The law was chosen on a sample.
        ratio = float((self.weights * self.scores).sum() / self.weights.sum())
        self.law, self.scores = (
            self.law._replace(scale=self.law.scale * math.sqrt(ratio)),
            self.scores / ratio,
        )

    def refit(self) -> float:
        """Returns how far the points moved, in standard errors."""
        basis, weights = self.fit.basis, self.weights / self.growth**2
        step, leverage = np.empty((self.fit.rank, weights.shape[1])), np.empty_like(weights)
        band = max(2**21 // basis.size, 1)
        for part in (slice(j, j + band) for j in range(0, weights.shape[1], band)):
            self.deadline.check()
            weighted = basis.T * weights[:, part].T[:, None]
            # The ridge holds still what a point's values no longer determine.
            pull = np.linalg.inv(weighted @ basis + 1e-9 * weights.mean() * np.eye(self.fit.rank)) @ weighted
            step[:, part] = np.einsum("jdn,nj->dj", pull, (self.expected - self.predicted)[:, part])
            leverage[:, part] = np.einsum("jdn,nd->nj", pull, basis)
        self.points = self.points + self.fit.inverse @ step
        self.predicted, self.slack = self.fit.matrix @ self.points, 1 - np.minimum(leverage, MOST_LEVERAGE)
        self.cavity = np.where(
            self.seen, self.expected + (self.predicted - self.expected) / self.slack, self.predicted
        )
        moved = float(np.vdot(weights, (basis @ step) ** 2)) / step.size
        return math.sqrt(moved) / max(self.law.scale, 2 * self.floor / _SETTLED)

    def run(self) -> bool:
        """Whether the points kept enough values to be fitted."""
        rate = MISSTATED
        for step in range(_STEPS):
            before = self.law.scale
            self.match(rate)
            if self.seen.sum() <= self.points.size or not self.seen.any(axis=0).all():
                return False
            self.choose_law()
            rate = min((self.gross + UNSEEN) / self.possible.sum(), _MOST_GROSS)
            if self.refit() < _SETTLED and step and self.law.scale > 0.8 * before:
                break
        return True


class FaultyReading(Reading):
    """Its frame holds the rows as repaired: with no fault, and Gaussian residuals of the same entropy."""

    def __init__(self, problem: Problem, scaling: Scaling, em: _Fit, plain: Reading | None) -> None:
        law, seen, (_, k) = em.law, em.seen, em.seen.shape
        # Rows that came centred, as magnitudes do, hold one number fewer than they have values.
        share = (k - 1) / k if plain is not None and k > 1 and not plain.frame.noise_dof else 1.0
        costs = seen * (np.log(law.scale * em.growth) - _log_density(em.scores, law.tails))
        counts, unit = seen.sum(axis=0), math.sqrt(2 * math.pi * math.e * share)
        noises = np.exp(costs.sum(axis=0) / counts) / unit
        noise = math.exp(costs.sum() / counts.sum()) / unit
        pulls = em.weights * (em.taken - em.predicted) / (law.scale * em.growth)
        repaired = (em.predicted + pulls * noise * math.sqrt(share)) / scaling.weights[:, None]
        recorded = Recorded(numbers=Numbers(repaired[:, :, None]))
        frame = Frame(Problem(design=problem.design, recorded=recorded, k=k), scaling)
        fit = settle(frame, arrange(frame.values, em.predicted), np.zeros_like(repaired))
        super().__init__(frame, fit, em.deadline)

        self.plain, self.seen, self.points = plain, seen, em.points.T * scaling.units
        self.clean = noise <= CLEAN * frame.rounding
        self.labelled = replace(self.labelled, seen=seen)
        self.assignment = np.where(seen, np.take_along_axis(em.order, em.places, axis=1), -1)
        self.misfit = seen * (em.taken - em.predicted)
        dofs = np.maximum(counts - frame.fit.rank, 0) * share
        self.squares = (noises**2 * dofs, dofs)
        dof = max(float(dofs.sum()), share)
        level = infer_level(Sample(dof * noise**2, dof), stated_sample(frame.stated_noise), frame.rounding)
        missed = seen.size - counts.sum()
        pattern = -xlogy(missed, missed / seen.size) - xlogy(counts.sum(), counts.sum() / seen.size)
        departures = (em.gross > 0) + (law.tails < _TAILS[0]) + math.isfinite(law.knee)
        self.level = level._replace(price=level.price + share * pattern + _PRICE * departures)
        strays = (problem.counts.sum() - counts.sum()) * math.log(em.extent)
        fitted = dof * (math.log(level.noise * math.sqrt(2 * math.pi)) + (noise / level.noise) ** 2 / 2)
        self.log_likelihood = share * (em.entropy - strays) - fitted - self.level.price
        self._estimate_errors(em, share)
        self.unchecked = _unchecked(frame, seen) if missed else self.unchecked

    def _estimate_errors(self, em: _Fit, share: float) -> None:
        """Huber's sandwich, since weights taken from the residuals make them look smaller than they are."""
        law, weights, scores = em.law, em.weights[em.seen], em.scores[em.seen]
        slope = max(float(np.mean(weights - 2 * weights**2 * scores / (law.tails + 1))), 0.1)
        variance = law.scale**2 * float(np.mean(weights**2 * scores)) / slope**2 / share
        lost = em.doubt / law.scale**2
        precisions = em.seen / em.growth**2
        variances = point_variances(self.frame, lost, em.deadline, precisions)
        self.variances = variances * variance / self.level.noise**2
        self.lost = float(np.minimum(lost, 1).mean(axis=0).max())


def _unchecked(frame: Frame, seen: Bools) -> Floats:
    """For each point, the odds that its misses hide a false part: they leave some row with no other's word.

    Faults that fall at random weaken every row a little. Those of a wrong reading fall where it is wrong.
    """
    basis, odds = frame.fit.basis, np.zeros(frame.k)
    for j in np.flatnonzero(~seen.all(axis=0)):
        missed = basis[~seen[:, j]]
        reach = np.einsum(
            "nd,dn->n",
            basis,
            np.linalg.solve((1 + 1e-9) * np.eye(frame.fit.rank) - missed.T @ missed, basis.T),
        )
        held_out = np.where(seen[:, j], 1 / np.maximum(1 - reach, 1e-9), 1 + reach)
        odds[j] = min((held_out * (1 - frame.fit.leverage)).max() / _STRIPPED, 1.0) ** 4
    return odds


def read_faulty(
    problem: Problem, scaling: Scaling, points: Floats, plain: Reading | None, deadline: Deadline
) -> Reading | None:
    """The reading nearest to rough points; None if they keep too few values."""
    em = _Fit(problem, scaling, points, deadline)
    return FaultyReading(problem, scaling, em, plain) if em.run() else None
