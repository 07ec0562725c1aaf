"""One reading of complete rows under the plain model: each row is a permutation, with Gaussian noise."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.special

from unproject._model.context import Deadline
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.chance import DECISIVE, ODDS
from unproject._numerics.scaling import log_jacobian
from unproject._rows.alternation import alternate, pick, ranks
from unproject._rows.errors import unit_variances
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.level import Level, log_likelihood
from unproject._rows.odds import Labelled, log_odds
from unproject._rows.permutations import posterior
from unproject._rows.polish import Polished, labels_are_sure, polish, settle

HOPELESS = -10.0
"""A reading below these log odds is worth no polish, and no search for its rivals."""
_SLACK = 1.3
"""By how much strays, or a polish, can change which of two readings leaves more noise."""
_BLURRY = 8.0
"""Below this ratio of spread to noise, sorting drags points far off, so EM starts from the candidate."""


class Reading:
    """Points, with each value given to one of them. Arrays of shape (n, k) are in the frame's units."""

    seen: Bools | None = None
    """Shape (n, k): where a point has a value. None if everywhere."""
    plain: Reading | None = None
    """For a reading under a looser model, the plain one from the same start."""

    def __init__(self, frame: Frame, fit: Polished, deadline: Deadline) -> None:
        self.frame, self.fit, self.deadline = frame, fit, deadline
        self.level: Level = fit.level
        self.points: Floats = frame.points(fit.offsets)
        self.places: Ints = ranks(fit.predicted)
        self.values: Floats = pick(frame.values, self.places)
        """Centred, and in the likeliest order."""
        self.unchecked: Floats = np.zeros(frame.k)
        """For each point, the odds that it is false in a part that no value checks."""
        self.clean: bool = fit.noise <= CLEAN * frame.rounding
        self.labelled = Labelled(self.values, fit.residual if self.clean else self.values - fit.predicted)

    @cached_property
    def assignment(self) -> Ints:
        """Shape (n, k): where in the caller's row each point's value stands, or -1."""
        return pick(self.frame.order, self.places)

    @cached_property
    def unexplained(self) -> Bools:
        """Shape (n, m): the caller's values that no point takes."""
        return np.zeros_like(self.frame.problem.present)

    @cached_property
    def misfit(self) -> Floats:
        """Shape (n, k): value less projection, and zero where there is no value."""
        return self.values - self.fit.predicted + self.frame.mean_misfit[:, None]

    @cached_property
    def log_likelihood(self) -> float:
        """Of the values, summed over labellings, with the points and the level integrated out."""
        frame, noise = self.frame, self.level.noise
        dof = frame.fit.spare * (frame.k - 1)
        free = frame.k - (not frame.noise_dof)
        jacobian = log_jacobian(frame.scaling, free, free)
        if self.clean:  # Rounding errors tell no fit from another.
            return jacobian - (dof + frame.noise_dof) * math.log(frame.rounding)
        matchings = posterior(self.fit.predicted, frame.values, noise**2, self.deadline).log_weight.sum()
        means = log_likelihood(frame.hints) - log_likelihood(frame.hints[bool(frame.noise_dof) :])
        within = float(matchings) - dof * math.log(noise * math.sqrt(2 * math.pi)) - self.level.price
        # With one point the means are the residuals, and the level's price is already theirs.
        return jacobian + means + (within if dof else 0.0)

    def odds(self, rows: Ints) -> float:
        """The log odds, from the given rows, against the readings that fit by chance."""
        frame, rank = self.frame, self.frame.fit.rank
        if len(rows) <= rank:
            return math.inf  # Nothing to test. Only the directions' freedom can count against the fit.
        if frame.k == 1 or frame.spread <= CLEAN * frame.rounding:
            gain = float(self.squares[1][0]) * math.log(max(frame.magnitude, 1e-300) / self.level.noise)
            known = self.clean or (frame.stated_noise and not self.level.excess and self.seen is None)
            return math.inf if known else gain - rank / 2 * math.log(frame.n / rank) - self.level.price
        everyone = np.arange(frame.k)[None]
        if self.clean and frame.k > 2:
            # Exchanging copies of one point makes no new labelling, and tests no further equation.
            marks = np.sin(np.arange(1, frame.n + 1)) @ self.values / math.sqrt(frame.n)
            order = np.argsort(marks)
            kept = order[np.append(True, np.diff(marks[order]) > CLEAN * frame.rounding)]
            everyone = kept[None] if len(kept) > 1 else everyone
        odds = log_odds(frame, rows, self.labelled, everyone, np.array([self.level.noise]), self.level.price)
        return float(odds[0])

    @cached_property
    def hopeless(self) -> bool:
        return not self.clean and self.odds(np.arange(self.frame.n)) < HOPELESS

    @property
    def sharp(self) -> bool:
        """Whether the errors are too narrow to hide a much better reading."""
        return _BLURRY * self.level.noise < self.frame.spread

    @cached_property
    def squares(self) -> tuple[Floats, Floats]:
        """Each point's sum of squared residuals, and their degrees of freedom."""
        return self.fit.squares, np.full(self.frame.k, float(self.frame.fit.spare))

    @cached_property
    def ceiling(self) -> float:
        """The noise above which another plain reading is far too unlikely to matter beside this one."""
        squares, dof = (float(each.sum()) for each in (self.plain or self).squares)
        dof *= 1 - 1 / self.frame.k
        if not dof:
            return math.inf
        noise = max(math.sqrt(squares / dof), self.frame.stated_noise or 0, CLEAN * self.frame.rounding)
        return _SLACK * noise * math.exp(DECISIVE / dof)

    @cached_property
    def noises(self) -> Floats:
        """Each point's level. Rounding grows with a point's length, so one that fits worse keeps its own."""
        squares, dof = self.squares
        own = np.sqrt(squares / np.maximum(dof, 1))
        return np.where(own > self.level.noise * (1.3 + 3 / np.sqrt(dof + 1)), own, self.level.noise)

    @cached_property
    def variances(self) -> Floats:
        """Shape (k, d), in the frame's units and per unit of noise variance."""
        doubt = 0.0 if self.hopeless else 1.0
        return unit_variances(self.frame, replace(self.fit, doubt=doubt * self.fit.doubt), self.deadline)

    @property
    def sway(self) -> float:
        """How far the doubt over labels can move a point, in squared standard errors."""
        return float(self.frame.fit.leverage @ self.fit.doubt.max(axis=1)) / self.level.noise**2

    @cached_property
    def lost(self) -> float:
        """The largest share of a point's information that the doubt over labels takes."""
        return max(1 - float(self.frame.fit.variances.sum() / self.variances.sum(axis=1).max()), 0.0)

    @cached_property
    def stderr(self) -> Floats:
        frame, dof, tail = self.frame, self.level.dof, math.exp(-ODDS)
        # Student's t, so that an estimate from few residuals still gives intervals that cover.
        caution = scipy.special.stdtrit(dof, tail) / scipy.special.ndtri(tail) if dof else 1.0
        # Rounding errors add up less kindly than independent noise.
        noises = np.maximum(self.noises * caution * (4 if self.clean else 1), frame.stated_noise or 0)
        return np.asarray(np.sqrt(self.variances) * noises[:, None] * frame.scaling.units)

    @cached_property
    def tolerance(self) -> Floats:
        """The errors by which another reading's points are told from these."""
        return np.asarray(self.stderr + CLEAN * self.frame.rounding * self.frame.scaling.units)


def read_plain(frame: Frame, points: Floats, deadline: Deadline, ceiling: float = math.inf) -> Reading | None:
    """Sort and refit, then average over labellings if any are in doubt and the fit has a chance.

    None if sorting leaves noise above `ceiling`.
    """
    predicted = frame.fit.project(frame.offsets(points))
    ample = frame.fit.spare >= 2 * frame.fit.rank
    if frame.spread < _BLURRY * frame.noise and ample and frame.k > 1:
        return Reading(frame, polish(frame, predicted, frame.noise, deadline), deadline)
    arranged, noise = alternate(frame.fit, frame.values, predicted, deadline)
    if noise > ceiling:
        return None
    rough = Reading(frame, fit := settle(frame, arranged, np.zeros_like(arranged)), deadline)
    # Sorting understates the noise, so a fit that is hopeless at that level needs no polish.
    if rough.clean or labels_are_sure(frame, fit) or ((fit.level.excess or not ample) and rough.hopeless):
        return rough
    return Reading(frame, polish(frame, fit.predicted, fit.noise, deadline), deadline)
