"""One fit of some number of components, and the criterion by which such fits are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unproject._mixture import em
from unproject._mixture.em import LEVEL, TIGHT, WEIGHT
from unproject._mixture.model import Background, Parameters
from unproject._mixture.sample import Sample, Units
from unproject._mixture.search import Optimum, finish
from unproject._mixture.table import Table
from unproject._model.context import Context
from unproject._model.types import Bools, Floats

_ODDS_AGAINST_OUTLIERS = 300.0
"""Prior odds that a table has none, so that clean tables keep the plain fit. See benchmarks/mixtures.py."""
_TAILS = 16 * 2.0 ** -np.arange(0, 4.5, 0.5)
"""Degrees of freedom of Student's noise that are tried, from nearly Gaussian to Cauchy."""
_TAIL_CYCLES, _TAIL_TOLERANCE = 30, 0.05
_FEW_ROWS = 4
"""Rows for each parameter, up to which chance can line up a component."""
_SPLIT = math.log(2)
"""A component this much tighter than the noise of a smaller mixture claims to be a line within it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    sample: Sample
    """The rows that were kept."""
    units: Units
    optimum: Optimum
    kept: Bools
    log_likelihood: float
    """Of all the rows, in the caller's units."""
    total: float
    """All the rows, with their copies."""
    inflation: float
    """As in `Table`."""
    background: Background | None = None
    """Where the other rows fall, if any were set aside."""

    @property
    def k(self) -> int:
        return len(self.optimum.mixture)

    @cached_property
    def estimates(self) -> Parameters:
        return to_parameters(self.units, self.optimum.mixture)

    @property
    def n_parameters(self) -> int:
        levels = 1 if self.sample.shared else self.k
        return self.k * self.sample.q + levels + self.k - 1 + (self.background is not None)

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.total) - 2 * self.log_likelihood

    @property
    def rows(self) -> Floats:
        """How many distinct rows each component holds."""
        return self.sample.n * self.estimates.weights

    def criterion(self, suspects: Bools | None = None) -> float:
        """BIC, with Hurvich and Tsai's small-sample term for each tight or suspect component.

        The term vanishes as a component gains rows. Without it, BIC rewards lines through a few lucky rows.
        """
        levels, q = self.optimum.mixture[:, LEVEL], self.sample.q
        tight = (levels < levels.max() - TIGHT) | (False if suspects is None else suspects)
        penalty = np.sum(2 * (q + 1) * (q + 2) / np.maximum(self.rows[tight] - q - 2, 0.5))
        if self.background is not None:
            penalty += 2 * math.log(_ODDS_AGAINST_OUTLIERS)
        return _criterion(self.log_likelihood, self.n_parameters, float(penalty), self.total, self.inflation)

    @property
    def small(self) -> Bools:
        """The components with so few rows that chance could have lined them up."""
        return (self.rows < _FEW_ROWS * (self.sample.q + 2)) & (self.k > 1 and not self.optimum.exact)

    def finished(self, context: Context) -> Candidate:
        """At full convergence, unless a component collapses on the way."""
        if not self.optimum.rough or self.optimum.exact:
            return self
        optimum = finish(self.sample, self.optimum.mixture, context)
        if optimum.score == -math.inf:
            return self
        gain = optimum.score - self.optimum.score
        return replace(self, optimum=optimum, log_likelihood=self.log_likelihood + gain)

    def is_lucky_beside(self, fewer: Candidate) -> bool:
        """Whether small, tight components gain no more over `fewer` than chance would give."""
        typical = fewer.estimates.weights @ np.log(fewer.estimates.sigma)
        suspects = self.small & (np.log(self.estimates.sigma) < typical - _SPLIT)
        return bool(suspects.any()) and self.criterion(suspects) > fewer.criterion()


def _criterion(log_likelihood: float, count: int, penalty: float, total: float, inflation: float) -> float:
    """Weights multiply the likelihood, but are no further evidence against chance."""
    return (count * math.log(total / inflation) + penalty) * inflation - 2 * log_likelihood


def plain_candidate(sample: Sample, units: Units, optimum: Optimum) -> Candidate:
    return Candidate(
        sample=sample,
        units=units,
        optimum=optimum,
        kept=np.ones(sample.n, dtype=bool),
        log_likelihood=optimum.score - sample.total * math.log(units.scale),
        total=sample.total,
        inflation=sample.inflation,
    )


def cost_of_outliers(table: Table, rows: Bools, background: Background) -> float:
    """What setting these rows aside adds to the criterion of the others."""
    counts = np.bincount(rows, table.counts)
    logs = table.counts[rows] @ background.log_density(table.response[rows]) + counts @ np.log(
        counts / table.total
    )
    return _criterion(float(logs), 1, 2 * math.log(_ODDS_AGAINST_OUTLIERS), table.total, table.inflation)


def student_bic(sample: Sample, units: Units, start: Floats, context: Context) -> float:
    """BIC with Student's noise, so that heavy tails do not count as further lines."""
    batch, scores = start[None], []
    for tails in _TAILS:
        heavy = replace(sample, sampling=replace(sample.sampling, tails=tails))
        batch = em.climb(heavy, batch, _TAIL_CYCLES, _TAIL_TOLERANCE, context.deadline)[0]
        scores.append(float(em.score(heavy, batch)[0]))
        if scores[-1] < max(scores):
            break
    best = max(scores)
    if len(scores) > 2 and np.isfinite(scores[-3:]).all() and scores[-1] < best:
        # The top of the parabola through the last three.
        best += (scores[-1] - scores[-3]) ** 2 / (8 * (2 * best - scores[-1] - scores[-3]))
    fit = plain_candidate(sample, units, Optimum(start, best))
    return _criterion(fit.log_likelihood, fit.n_parameters + 1, 0, fit.total, fit.inflation)


def to_parameters(units: Units, mixture: Floats) -> Parameters:
    lines = (units.base + mixture[:, :LEVEL]) @ units.matrix.T
    sigma, weights = units.scale * np.exp(mixture[:, LEVEL]), np.exp(mixture[:, WEIGHT])
    return Parameters(lines[:, 1:], lines[:, 0], sigma, weights)


def from_parameters(sample: Sample, units: Units, features: Floats, estimates: Parameters) -> Floats:
    """The inverse of `to_parameters`. `features` are the sample's, in the caller's units."""
    lines = (sample.features @ estimates.lines(features)).T / (sample.n * units.scale) - units.base
    levels = np.maximum(estimates.sigma / units.scale, sample.floor)
    return np.column_stack([lines, np.log(levels), np.log(estimates.weights)])
