"""The verdict on complete scalar data. A good fit is not yet a right answer, so it asks in turn:

1. Is the residual what the noise should leave? The row means give the noise whatever the labels are.
2. Is the fit far better than chance?
3. Do the directions leave freedom, or does another point set fit as well?
4. Is every point told apart from its neighbours?
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import scipy.special

from unproject._model.context import Deadline
from unproject._model.evidence import Candidate
from unproject._model.types import Floats, Ints
from unproject._numerics.chance import ODDS, labellings
from unproject._numerics.freedom import bridged_exchanges, exchange_blocks, find_freedom
from unproject._result.fields import Status, Unexplained
from unproject._result.result import Conclusive, Result, lexicographic_order
from unproject._rows import misfit, rivals
from unproject._rows.alternation import ranks
from unproject._rows.candidate import fit_candidate
from unproject._rows.errors import unit_variances
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.grid import grid_noise
from unproject._rows.odds import Labelled, log_odds
from unproject._rows.polish import Polished, advantage
from unproject._rows.precision import Sharpened, sharpen
from unproject._rows.separation import FAR, confusable, unmatched

_BARELY = 1e-3
"""A move below this share of the points' spread widens the standard errors and casts no doubt."""
_SOLVED = "The points fit to within the noise, far better than chance."
_CHANCE = "The best fit cannot be told from chance."
_GLASSY = 1.0
"""Further log odds asked for each unknown that labels leave in doubt. Just above chance, the likelihood has
many peaks that share some points; in simulations nearly all wrong answers fell within this margin."""
_MOST_HANDOVERS = 8


def judge_complete(frame: Frame, candidate: Candidate, deadline: Deadline) -> Result:
    """Polish a candidate and judge it."""
    case = _Case(frame, fit_candidate(frame, frame.offsets(candidate.points), deadline), deadline)
    status, message = case.decide(candidate)
    # A rival that turns out clearly better is the better candidate.
    for _ in range(_MOST_HANDOVERS):
        if case.better is None:
            break
        case = _Case(frame, case.better, deadline)
        status, message = case.decide(candidate)
    if case.better is not None:
        status, message = Status.FAILED, "Nearby points keep fitting better."
    return case.result(status, message)


@dataclass
class _Case:
    """One polished fit, and what has been learnt about it so far."""

    frame: Frame
    fit: Polished
    deadline: Deadline
    sharpened: Sharpened | None = None
    better: Polished | None = None
    conclusive: bool = False
    lost: float = 0.0
    """The largest share of a point's information that the doubt over labels takes."""
    alternatives: list[Floats] = field(default_factory=list)

    def __post_init__(self) -> None:
        frame = self.frame
        self.places = ranks(self.fit.predicted)
        self.arranged = np.take_along_axis(frame.values, self.places, axis=1)
        self.points = frame.points(self.fit.offsets)
        self.clean = self.fit.noise <= CLEAN * frame.rounding
        self.dof = frame.fit.spare * (frame.k - 1) + frame.noise_dof
        # Student's t, so that an estimate from few residuals still gives intervals that cover.
        caution = scipy.special.stdtrit(self.dof, 0.99) / 2.326 if self.dof and not frame.stated_noise else 1
        self.noise = max(self.fit.noise * caution, frame.stated_noise or 0)
        self.reliable = np.zeros(frame.k, dtype=bool)
        self.stderr = np.full(self.points.shape, np.inf)
        self.sharpening = 0.0

    def decide(self, candidate: Candidate) -> tuple[Status, str]:
        frame = self.frame
        if reason := misfit.means_misfit(frame) or misfit.disagreement(frame, self.fit) or self._sharpen():
            return Status.FAILED, reason
        odds = math.inf if self.clean else self._odds(np.arange(frame.n))
        if odds < ODDS and not frame.stated_noise:
            return Status.FAILED, _CHANCE
        if reason := misfit.outlying_row(frame, self.fit):
            # With rows to spare this is no local minimum, and more starts would only find it again.
            self.conclusive = frame.fit.spare > 2 * frame.fit.rank
            return Status.FAILED, reason
        self._estimate_errors()
        if freedom := find_freedom(frame.problem.design, self.points, FAR * self.stderr.max(axis=0)):
            self.alternatives.append(freedom.alternative)
            return Status.AMBIGUOUS, freedom.reason
        pool, listed = self._pool(candidate)
        rows = frame.distinct if frame.fit.rank > 1 else np.arange(frame.n)
        if not listed and (self.clean or len(rows) < frame.n):
            odds = self._odds(rows)
        if odds < ODDS + _GLASSY * frame.fit.rank * (frame.k - 1) * self.lost:
            self._compare(self._other_starts(pool) if self.clean else iter(()))
            if not self.alternatives:
                return Status.FAILED, _CHANCE
        else:
            self.reliable[:] = True
            self._separate(listed)
            self._compare(self._other_starts(pool))
        if self.alternatives:
            return Status.AMBIGUOUS, "Another set of points fits as well. Add a direction to tell them apart."
        if not self._inside(self.points):
            return Status.FAILED, "The points that fit lie outside the bounds."
        if self.reliable.all():
            return Status.SOLVED, _SOLVED if frame.fit.spare else "Only these points give these values."
        if not self.reliable.any():
            return Status.FAILED, "The best fit does not tell its points apart."
        return Status.PARTIAL, f"{np.count_nonzero(~self.reliable)} of the {frame.k} points are in doubt."

    def _odds(self, rows: Ints) -> float:
        frame = self.frame
        if len(rows) <= frame.fit.rank:
            return math.inf  # Nothing to test. Only the directions' freedom can count against the fit.
        if frame.k == 1 or frame.spread <= CLEAN * frame.rounding:
            gain = frame.fit.spare * (
                math.log(max(frame.magnitude, 1e-300) / self.fit.noise) + self.sharpening
            )
            cost = frame.fit.rank / 2 * math.log(frame.n / frame.fit.rank)
            return math.inf if self.clean or frame.stated_noise else gain - cost
        everyone, noise = np.arange(frame.k)[None], np.array([self.fit.noise])
        if self.clean and frame.k > 2:
            # Exchanging copies of one point makes no new labelling, and tests no further equation.
            marks = np.sin(np.arange(1, frame.n + 1)) @ self.arranged / math.sqrt(frame.n)
            order = np.argsort(marks)
            kept = order[np.append(True, np.diff(marks[order]) > CLEAN * frame.rounding)]
            everyone = kept[None] if len(kept) > 1 else everyone
        return float(log_odds(frame, rows, self._labelled(), everyone, noise)[0])

    def _labelled(self) -> Labelled:
        residual = self.fit.residual if self.clean else self.arranged - self.fit.predicted
        return Labelled(self.arranged, residual, self.sharpening)

    def _sharpen(self) -> str | None:
        """Refit exactly, where the data has more digits than float64 or the odds need them."""
        frame = self.frame
        if not self.clean or not frame.magnitude or (frame.stated_noise or 0) > frame.rounding:
            return None
        written = max(frame.numbers.written_bits, frame.problem.design.numbers.written_bits)
        if written <= 53 and (frame.numbers.written_bits >= 48 or self._odds(frame.distinct) >= ODDS):
            return None
        needed = (labellings(frame.n, frame.k) + ODDS) / max(frame.fit.spare * (frame.k - 1), 1) / math.log(2)
        self.sharpened = sharpen(frame, self.places, max(written, needed) + 64, self.deadline)
        self.sharpening = max(math.log(self.fit.noise) - self.sharpened.log_noise, 0.0)
        self.points = self.sharpened.points.astype(np.float64)
        return misfit.exact_disagreement(frame, self.sharpened)

    def _estimate_errors(self) -> None:
        frame = self.frame
        own = np.sqrt(self.fit.squares / max(frame.fit.spare, 1))
        # Rounding grows with a point's length, so one that clearly fits worse keeps its own level.
        self.noises = np.where(own > self.noise * (1.3 + 3 / math.sqrt(frame.fit.spare + 1)), own, self.noise)
        variances = unit_variances(frame, self.fit, self.deadline)
        self.lost = max(1 - float((frame.fit.inverse**2).sum() / variances.sum(axis=1).max()), 0.0)
        self.stderr = np.sqrt(variances) * self.noises[:, None] * frame.scaling.units
        if self.clean and not frame.stated_noise:
            # Rounding errors add up less kindly than independent noise.
            self.stderr = np.maximum(
                4 * self.stderr * math.exp(-self.sharpening), np.spacing(np.abs(self.points))
            )

    def _pool(self, candidate: Candidate) -> tuple[Floats | None, bool]:
        """Points that fit every row, and whether that list alone settles uniqueness."""
        frame = self.frame
        if frame.k == 1:
            return None, False
        grid = grid_noise(frame) if self.clean else 0.0
        pool = None if candidate.pool is None else frame.offsets(candidate.pool)
        listing = (
            pool if candidate.exhaustive else rivals.list_all(frame, 2 * self.noise, grid > 0, self.deadline)
        )
        if listing is None and grid:
            self.sharpening = min(self.sharpening, math.log(self.fit.noise / grid))
        return (pool if listing is None else listing), listing is not None and grid > 0

    def _separate(self, listed: bool) -> None:
        """Mark the points that could be confused with a neighbour, or widen their errors."""
        frame = self.frame
        if frame.k == 1 or listed or frame.n == 1:
            return
        levels = np.where(self.noises > self.noise, self.noises, self.fit.noise)
        if frame.k > 2:  # Two points are one pair, whose odds are those of the whole fit.
            doubtful, blur, spacing = confusable(frame, self._labelled(), levels)
            self.reliable &= ~doubtful & ~misfit.misfitting_points(frame, self.fit, spacing)
            unit = np.linalg.norm(frame.fit.inverse, axis=1) * frame.scaling.units
            self.stderr = np.maximum(self.stderr, np.outer(blur, unit))
        if self.sharpening > 1:
            return
        for pair, move in rivals.swaps(frame, self.places, self.noise):
            shift = np.outer([1, -1], move * frame.scaling.units)
            if np.linalg.norm(move) <= _BARELY * frame.spread:
                self.stderr[pair] = np.maximum(self.stderr[pair], np.abs(shift) / 2)
            elif np.any(np.abs(shift) > 3 * self.stderr[pair]):
                self.reliable[pair] = False
                if len(self.alternatives) < 8:
                    self.alternatives.append(self.points.copy())
                    self.alternatives[-1][pair] += shift

    def _other_starts(self, pool: Floats | None) -> Iterator[Floats]:
        """Offsets that may be a second solution."""
        frame, offsets = self.frame, self.fit.offsets
        if frame.k == 1:
            return
        if frame.k > 2 and np.abs(frame.values + frame.values[:, ::-1]).mean() < 3 * self.noise:
            yield -offsets
        if pool is not None and pool.size:
            other = rivals.other_cover(frame, offsets, pool, 2 * self.noise, self.deadline)
            if other is not None:
                yield other
        if not self.clean:
            yield from rivals.shaken(frame, self.fit)
            gate = 2 * FAR * self.noise / frame.scaling.weights
            yield from map(
                frame.offsets, islice(bridged_exchanges(frame.problem.design, self.points, gate), 8)
            )
            # Blocks coupled more weakly than the noise are as good as independent.
            coupling = 2.0 ** math.ceil(math.log2(min(10 * self.noise / frame.spread, 0.1)))
            tolerance = FAR * self.stderr.max(axis=0)
            if (other := exchange_blocks(frame.problem.design, self.points, tolerance, coupling)) is not None:
                yield frame.offsets(other)

    def _compare(self, starts: Iterator[Floats]) -> None:
        for start in starts:
            other = fit_candidate(self.frame, start, self.deadline)
            points = self.frame.points(other.offsets)
            moved = unmatched(
                self.points, points, self.stderr + CLEAN * self.frame.rounding * self.frame.scaling.units
            )
            if not moved.any() or not self._inside(points):
                continue
            lead = advantage(self.frame, self.fit, other)
            if lead < (-ODDS if self._inside(self.points) else ODDS):
                self.better = other
            elif lead < ODDS and self._holds_exactly(other):
                self.reliable &= ~moved
                self.alternatives.append(points)

    def _inside(self, points: Floats) -> bool:
        if (box := self.frame.problem.design.bounds) is None:
            return True
        slack = FAR * self.stderr.max(axis=0)
        return bool(np.all((points >= box[0] - slack) & (points <= box[1] + slack)))

    def _holds_exactly(self, other: Polished) -> bool:
        if self.sharpened is None:
            return True
        bits = (math.log(self.frame.magnitude) - self.sharpened.log_noise) / math.log(2)
        exact = sharpen(self.frame, ranks(other.predicted), bits, self.deadline)
        return exact.log_noise < self.sharpened.log_noise + 12

    def result(self, status: Status, message: str) -> Result:
        frame, problem = self.frame, self.frame.problem
        order = lexicographic_order(self.points)
        weights = frame.scaling.weights
        residual = (self.arranged - self.fit.predicted + frame.mean_misfit[:, None]) / weights[:, None]
        noise: float | Floats = self.fit.noise / (weights if np.ptp(weights) else 1.0)
        finer = math.exp(-max(self.sharpening, 0.0)) if self.sharpened else 1.0
        stderr = self.stderr
        if not frame.fit.spare and problem.design.stated_noise is None:
            stderr, noise = np.full_like(stderr, np.inf), math.nan
            message += " No measurement is spare to show the noise." * (status == Status.SOLVED)
        precise = self.sharpened.points[order] if self.sharpened and finer < 0.1 else None
        return (Conclusive if self.conclusive else Result)(
            points=self.points[order],
            status=status,
            message=message,
            assignment=np.take_along_axis(frame.order, self.places, axis=1)[:, order],
            unexplained=Unexplained(np.broadcast_to(False, problem.values.shape[:2])),
            stderr=stderr[order],
            reliable=self.reliable[order] & (status != Status.FAILED),
            noise=noise * finer if problem.design.stated_noise is None else problem.design.stated_noise,
            residual=math.sqrt(float(np.mean(residual**2))) * finer,
            precise_points=precise,
            alternatives=tuple(other[lexicographic_order(other)] for other in self.alternatives),
        )
