"""One reading of rows under the full model: misses, strays, heavy tails, and noise that grows with the value.

EM alternates three steps: match each row to what the other rows predict, refit each point by weighted least
squares, and choose the law of the noise. The plain model is the case of no fault and is much cheaper, so this
one is fitted only to rows of unequal length, or when the plain residuals call for it. Its likelihood pays for
its freedom.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from unproject._model.context import Deadline
from unproject._model.likelihood import MISSTATED, UNSEEN
from unproject._model.numbers import Numbers
from unproject._model.observations import Recorded
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.least_squares import MOST_LEVERAGE
from unproject._numerics.scaling import Scaling, log_jacobian
from unproject._rows.alignment import align
from unproject._rows.alternation import arrange, pick
from unproject._rows.errors import point_variances
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.law import (
    HARMLESS,
    PRICE,
    REFITS,
    SETTLED,
    TAILS,
    Labels,
    Law,
    choose_law,
    label,
    log_density,
    rounding,
    stray_range,
)
from unproject._rows.level import VOUCHING_DOF, Sample, infer_level, stated_sample
from unproject._rows.polish import settle
from unproject._rows.reading import Reading

_MOST_GROSS = 0.3
_STRIPPED = 30.0
"""Misses that raise the variance of a row's prediction this many times have left it unchecked."""


def _looks_faulty(plain: Reading) -> bool:
    """Whether the residuals call for the full model, and there are rows enough to fit it."""
    frame = plain.frame
    if plain.clean or frame.fit.spare < max(frame.fit.rank / 4, 4):
        return False
    if frame.problem.recorded.noise is not None:
        return True
    if np.abs(plain.misfit).max() < HARMLESS * (frame.spread or frame.magnitude):
        return False
    if plain.level.excess and frame.stated_noise:
        return True
    slack = np.maximum(1 - frame.fit.leverage, 1 - MOST_LEVERAGE)[:, None]
    # Strays that raise the noise until labels blur hide among the labels, but not in the row means.
    scores = [_kurtosis(frame.mean_misfit[:, None] ** 2 / slack) if frame.noise_dof else 0.0]
    squares = plain.misfit**2 / slack
    if frame.k > 1:
        squares = plain.fit.residual**2 / slack + plain.fit.doubt
        scores.append(_kurtosis(plain.misfit**2 / slack) * (1 - 1 / frame.k))
    sizes = np.abs(plain.fit.predicted + (frame.directions @ frame.centroid)[:, None])
    sizes -= sizes.mean()
    trend = max(float(np.vdot(squares / (squares.mean() + 1e-300), sizes)), 0) ** 2 / (
        2 * np.vdot(sizes, sizes) + 1e-300
    )
    return max(*scores, trend / 2) > PRICE


def _kurtosis(squares: Floats) -> float:
    """The square of a normal score, if the residuals are Gaussian."""
    return max(float(np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300)) - 3, 0) ** 2 * squares.size / 24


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
        self.counts, self.law = problem.counts, Law(stray_range(self.predicted) / 20, TAILS[-1])
        self.widths: Floats | None = None
        """Each value's stated noise over its row's."""
        if problem.recorded.noise is not None and problem.design.noise is not None:
            self.widths = (
                np.take_along_axis(problem.recorded.noise[:, :, 0], self.order, axis=1) / problem.design.noise
            )

    @property
    def gross(self) -> int:
        """How many values a stray has replaced."""
        return int(np.minimum(self.counts, self.slack.shape[1]).sum() - self.labels.seen.sum())

    def reweigh(self) -> None:
        """Choose the law, and weigh each value by it."""
        labels, widths = self.labels, np.ones_like(self.cavity)
        if self.widths is not None:
            widths = np.where(labels.seen, np.take_along_axis(self.widths, labels.places, axis=1), 1.0)
        squares = (labels.expected - self.cavity) ** 2 + labels.doubt * self.law.growth(self.cavity) ** 2
        squares *= self.slack / widths**2
        law = choose_law(squares[labels.seen], self.cavity[labels.seen])
        growth = law.growth(self.cavity)
        scores = (squares + rounding(self.cavity) ** 2) / (law.scale * growth) ** 2
        self.weights: Floats = labels.seen * law.weights(scores)
        self.growth: Floats = growth * widths
        """Each value's noise over the law's scale."""
        ratio = float(np.vdot(self.weights, scores) / self.weights.sum())  # The law was chosen on a sample.
        self.law, self.scores = law._replace(scale=law.scale * math.sqrt(ratio)), scores / ratio

    def refit(self, weights: Floats, expected: Floats) -> float:
        """Returns how far the points moved, in standard errors."""
        basis, seen = self.fit.basis, weights > 0
        step, leverage = np.empty((self.fit.rank, weights.shape[1])), np.empty_like(weights)
        band = max(2**21 // basis.size, 1)
        for part in (slice(j, j + band) for j in range(0, weights.shape[1], band)):
            self.deadline.check()
            weighted = basis.T * weights[:, part].T[:, None]
            # The ridge holds still what a point's values no longer determine.
            pull = np.linalg.inv(weighted @ basis + 1e-9 * weights.mean() * np.eye(self.fit.rank)) @ weighted
            step[:, part] = np.einsum("jdn,nj->dj", pull, (expected - self.predicted)[:, part])
            leverage[:, part] = np.einsum("jdn,nd->nj", pull, basis)
        self.points = self.points + self.fit.inverse @ step
        self.predicted, self.slack = self.fit.matrix @ self.points, 1 - np.minimum(leverage, MOST_LEVERAGE)
        self.cavity = np.where(seen, expected + (self.predicted - expected) / self.slack, self.predicted)
        moved = float(np.vdot(weights, (basis @ step) ** 2)) / step.size
        return math.sqrt(moved) / max(self.law.scale, 2 * rounding(self.predicted) / SETTLED)

    def concentrate(self) -> None:
        """Fit each point to the better half of its values, if they fit far better than luck would have it.

        Gross values drag least squares and swell its residuals, until they pass for Gaussian noise.
        """
        (n, k), start, history = self.slack.shape, self.points, []
        ones, taken = np.ones((n, k)), arrange(self.values[:, :k], self.predicted)
        middle = (n + self.fit.rank) // 2  # A point can match any `rank` values.
        for _ in range(REFITS):
            misfit = np.abs(taken - self.cavity)
            scales = np.partition(misfit, middle, axis=0)[middle] + rounding(self.cavity)
            history.append(np.log(scales))
            if len(history) > 1 and np.mean(history[-2] - history[-1]) < SETTLED:
                break
            self.refit((1 + (misfit / scales) ** 2) ** -2, taken)
            gates = ones * np.log(stray_range(self.predicted) / MISSTATED / scales + 1 / MISSTATED)
            places = align(self.cavity, self.values, ones * scales, gates, TAILS[-1], None)
            taken = pick(self.values, np.maximum(places, 0))
        halves = math.lgamma(n + 1) - math.lgamma(middle + 1) - math.lgamma(n - middle + 1)
        gained = (middle - self.fit.rank) * (history[0] - history[-1]) > halves + PRICE
        self.points, self.slack = np.where(gained, self.points, start), ones
        self.predicted = self.cavity = self.fit.matrix @ self.points
        if gained.any():
            self.law = Law(math.exp(np.where(gained, history[-1], history[0]).max()), TAILS[-1])

    def run(self) -> bool:
        """Whether the points kept enough values to be fitted."""
        rate = MISSTATED
        for step in range(REFITS):
            before = self.law.scale
            odds = stray_range(self.predicted) * (1 - rate) / rate
            self.labels: Labels = label(self.law, self.cavity, self.values, odds, self.slack, self.widths)
            if self.labels.seen.sum() <= self.points.size or not self.labels.seen.any(axis=0).all():
                return False
            self.reweigh()
            rate = min((self.gross + UNSEEN) / self.slack.size, _MOST_GROSS)
            moved = self.refit(self.weights / self.growth**2, self.labels.expected)
            if moved < SETTLED and step and self.law.scale > 0.8 * before:
                break
        return True


class FaultyReading(Reading):
    """Its frame holds the rows as repaired: with no fault, and Gaussian residuals of the same entropy."""

    def __init__(self, problem: Problem, scaling: Scaling, em: _Fit, plain: Reading | None) -> None:
        law, (places, seen, taken, _, _, entropy), k = em.law, em.labels, em.points.shape[1]
        # Rows that came centred, as magnitudes do, hold one number fewer than they have values.
        share = (k - 1) / k if plain is not None and k > 1 and not plain.frame.noise_dof else 1.0
        costs = seen * (np.log(law.scale * em.growth) - log_density(em.scores, law.tails))
        counts, unit = seen.sum(axis=0), math.sqrt(2 * math.pi * math.e * share)
        noises = np.exp(costs.sum(axis=0) / counts) / unit
        noise = math.exp(costs.sum() / counts.sum()) / unit
        pulls = em.weights * (taken - em.predicted) / (law.scale * em.growth)
        repaired = (em.predicted + pulls * noise * math.sqrt(share)) / scaling.weights[:, None]
        recorded = Recorded(numbers=Numbers(repaired[:, :, None]))
        frame = Frame(Problem(design=problem.design, recorded=recorded, k=k), scaling)
        fit = settle(frame, arrange(frame.values, em.predicted), np.zeros_like(repaired))
        super().__init__(frame, fit, em.deadline)

        self.plain, self.seen, self.points = plain, seen, em.points.T * scaling.units
        self.clean = noise <= CLEAN * frame.rounding
        self.labelled = replace(self.labelled, seen=seen)
        self.assignment = np.where(seen, np.take_along_axis(em.order, places, axis=1), -1)
        self.unexplained = problem.present.copy()
        self.unexplained[np.nonzero(seen)[0], self.assignment[seen]] = False
        self.misfit = seen * (taken - em.predicted)
        dofs = np.maximum(counts - frame.fit.rank, 0) * share
        self.squares = (noises**2 * dofs, dofs)
        dof = max(float(dofs.sum()), share)
        level = infer_level(Sample(dof * noise**2, dof), stated_sample(frame.stated_noise), frame.rounding)
        missed = seen.size - counts.sum()
        pattern = -xlogy(missed, missed / seen.size) - xlogy(counts.sum(), counts.sum() / seen.size)
        departures = (em.gross > 0) + law.departures
        vouched = level.vouched or (
            share == 1 and _means_vouch(self.misfit[seen.all(axis=1)], frame.fit.rank)
        )
        self.level = level._replace(price=level.price + share * pattern + PRICE * departures, vouched=vouched)
        strays = (problem.counts.sum() - counts.sum()) * math.log(stray_range(em.predicted))
        fitted = dof * (math.log(level.noise * math.sqrt(2 * math.pi)) + (noise / level.noise) ** 2 / 2)
        self.log_likelihood = share * (entropy @ em.slack.mean(axis=1) - strays) - fitted - self.level.price
        self.log_likelihood += share * log_jacobian(scaling, problem.counts, k)
        self._estimate_errors(em, share)
        if missed:
            self.unchecked = _unchecked(frame, seen) + _only_zeros(frame, seen, taken)

    def _estimate_errors(self, em: _Fit, share: float) -> None:
        """Huber's sandwich, since weights taken from the residuals make them look smaller than they are."""
        law, seen = em.law, em.labels.seen
        weights, scores = em.weights[seen], em.scores[seen]
        slope = max(float(np.mean(law.slopes(scores))), 0.1)
        variance = law.scale**2 * float(np.mean(weights**2 * scores)) / slope**2 / share
        lost = em.labels.doubt / law.scale**2
        precisions = seen / em.growth**2
        variances = point_variances(self.frame, lost, em.deadline, precisions)
        self.variances = variances * variance / self.level.noise**2
        self.lost = float(np.minimum(lost, 1).mean(axis=0).max())


def _means_vouch(misfit: Floats, rank: int) -> bool:
    """Whether rows without a miss fit as well as their means, which no wrong label disturbs."""
    (n, k), means = misfit.shape, misfit.sum(axis=1) / misfit.shape[1]
    if k == 1 or n - rank < VOUCHING_DOF:
        return False
    between = Sample(k * float(means @ means), n - rank)
    within = Sample(float(np.sum((misfit - means[:, None]) ** 2)), (n - rank) * (k - 1))
    return not infer_level(within, [between], 1e-140).excess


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


def _only_zeros(frame: Frame, seen: Bools, taken: Floats) -> Floats:
    """For each point, the odds that it is the zeros of a dead detector, which fit the origin exactly.

    Unlike a point they do not come one to a row, so each row that holds one is about a nat against them.
    """
    rows = seen[frame.fit.squared_lengths > 0].sum(axis=0)
    return np.asarray(~(seen * taken).any(axis=0) * ~seen.all(axis=0) * np.exp(PRICE - rows))


def read_faulty(
    problem: Problem, scaling: Scaling, points: Floats, plain: Reading | None, deadline: Deadline
) -> Reading | None:
    """The reading nearest to rough points; None if they keep too few values, or it is the plain one."""
    em = _Fit(problem, scaling, points, deadline)
    if plain is not None:
        em.concentrate()
    if not em.run() or (plain is not None and em.widths is None and not em.gross and not em.law.departures):
        return None
    return FaultyReading(problem, scaling, em, plain)


def read_faulty_instead(plain: Reading, points: Floats) -> Reading | None:
    """The same start as a plain reading's under the full model, if its residuals call for that."""
    if not _looks_faulty(plain):
        return None
    frame = plain.frame
    values = frame.values + (frame.directions @ frame.centroid + frame.mean_misfit)[:, None]

    def typical_misfit(start: Floats) -> float:
        return float(np.median(np.abs(np.sort(frame.directions @ (start / frame.scaling.units).T) - values)))

    # A gross value drags least squares far off, so the start itself may be nearer.
    return read_faulty(
        frame.problem, frame.scaling, min(plain.points, points, key=typical_misfit), plain, plain.deadline
    )
