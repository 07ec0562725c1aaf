"""Complete scalar data in the well-scaled coordinates that solvers and the verdict work in."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from unproject._model.numbers import Numbers
from unproject._model.problem import Problem, Shape
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.chance import f_quantile
from unproject._numerics.least_squares import EPSILON
from unproject._numerics.scaling import Scaling, distinct_rows, log_jacobian, scalings
from unproject._rows.alternation import pick, row_order
from unproject._rows.level import Sample, infer_level, stated_sample

CLEAN = 16.0
"""A misfit within this factor of the rounding of one float64 is no sign of noise."""


class Frame:
    """A complete scalar problem, weighted, with each row sorted and the centroid taken out.

    A set of points is held as `offsets`, shape (d, k): `directions @ offsets` should match `values`
    up to the order within each row.
    """

    def __init__(self, problem: Problem, scaling: Scaling) -> None:
        self.problem, self.scaling, self.fit = problem, scaling, scaling.fit
        self.directions: Floats = scaling.fit.matrix
        self.n, self.d = self.directions.shape
        self.k: int = int(problem.counts[0])
        given = problem.values[:, :, 0]
        self.order: Ints = row_order(given)[:, : self.k]
        """Where each sorted value stands in the caller's row."""
        weighted = pick(given, self.order) * scaling.weights[:, None]
        means = weighted.sum(axis=1) / self.k
        self.values: Floats = weighted - means[:, None]
        """Shape (n, k): each row ascends and sums to zero."""
        self.centroid: Floats = np.zeros(self.d)
        self.mean_misfit: Floats = means
        """What the centroid leaves of the row means. It is noise alone, whatever the labels."""
        if means.any():
            for _ in range(2):
                self.centroid += self.fit.solve(self.mean_misfit)
                self.mean_misfit = means - self.directions @ self.centroid
            self.mean_misfit = self.fit.misfit(self.mean_misfit)
        self.spread: float = _rms(self.values) * math.sqrt(self.k / max(self.k - 1, 1))
        self.magnitude: float = max(_rms(weighted), float(np.linalg.norm(self.centroid)))
        self.rounding: float = max(EPSILON * self.magnitude, 1e-140)
        """The misfit that float64 arithmetic alone leaves."""
        self.noise_dof: int = self.fit.spare if _rms(means) > 4 * self.rounding else 0
        """Samples of the noise in the row means: none if the rows came centred, as magnitudes do."""

    @cached_property
    def numbers(self) -> Numbers:
        """The caller's values with all their digits, sorted but neither weighted nor centred."""
        return self.problem.numbers.map(lambda array: np.take_along_axis(array[:, :, 0], self.order, axis=1))

    @property
    def distinct(self) -> Ints:
        return self.problem.design.derived(distinct_rows)

    @property
    def clean(self) -> bool:
        """Whether nothing known before solving shows noise beyond float64's."""
        return self.noise <= CLEAN * self.rounding

    @property
    def exact(self) -> bool:
        """Whether the row means show that there are points, and no noise."""
        return self.noise_dof > 0 and self.mean_noise <= CLEAN * self.rounding

    @property
    def stated_noise(self) -> float | None:
        noise = self.problem.design.noise
        return None if noise is None else float(noise.min())

    @cached_property
    def mean_noise(self) -> float:
        """The noise level that the row means show; zero if they cannot show any."""
        variance = float(self.mean_misfit @ self.mean_misfit) / self.noise_dof if self.noise_dof else 0.0
        # A mean averages its k values' noise away, but not its own rounding.
        return math.sqrt(variance + (self.k - 1) * max(variance - (2 * self.rounding) ** 2, 0))

    @cached_property
    def hints(self) -> list[Sample]:
        """What shows the noise whatever the labels: the row means, and then any stated level."""
        means = Sample(self.noise_dof * max(self.mean_noise, self.rounding) ** 2, self.noise_dof)
        return [means] * (self.noise_dof > 0) + stated_sample(self.stated_noise)

    @cached_property
    def noise(self) -> float:
        """The best guess at the noise before any point is found; never below float64's rounding."""
        if not self.hints:
            return max(self.written_noise, self.rounding)
        # Where the two hints disagree the means prevail, so that stating the noise changes no search.
        return infer_level(self.hints[0], self.hints[1:], self.rounding).noise

    @cached_property
    def written_noise(self) -> float:
        """The rounding that the values' last digits imply, if they are float32 or short decimals; else zero.

        It matters when the row means cannot show the noise. Such values may also be exact.
        """
        sample = self.problem.values[:: max(self.n // 50, 1), :50].ravel()
        sample, weight = sample[np.abs(sample) > 0], float(self.scaling.weights.mean())
        if not sample.size:
            return 0.0
        # Steps from a hundredth of the largest value down to where float64's own rounding would show.
        steps = 10.0 ** (math.floor(math.log10(np.abs(sample).max())) - np.arange(2, 12))
        if _are_whole(sample / steps[-1]) and not (fits := _are_whole(sample / steps[:, None]))[0]:
            return float(steps[fits.argmax()]) * weight / math.sqrt(12)
        return self.magnitude * 2.0**-25 if 20 <= self.problem.numbers.written_bits <= 24 else 0.0

    @cached_property
    def most_noise(self) -> float:
        """A level that the true points' residual is unlikely to pass; infinite if nothing tells."""
        if self.stated_noise is not None:
            return max(self.noise, self.stated_noise) * (
                1.25 + 4 / math.sqrt(max(self.fit.spare, 1) * self.k)
            )
        if not self.noise_dof:
            return math.inf
        return self.noise * math.sqrt(f_quantile(self.fit.spare * max(self.k - 1, 1), self.noise_dof)) * 1.03

    @cached_property
    def shape(self) -> Shape:
        bits = math.log2(max(self.spread, self.noise) / self.noise)
        if self.clean:
            # Float64 cannot see how clean such data is. The values may be exact, however few their digits.
            written = self.problem.numbers.written_bits
            bits = math.inf if written > 64 or written < 48 else bits + 1
        k = self.k if self.spread > CLEAN * self.rounding else 1  # Copies of one point need no search.
        return Shape(d=self.fit.rank, k=k, n=len(self.distinct), bits=bits)

    def points(self, offsets: Floats) -> Floats:
        """The caller's points, shape (k, d), for the given offsets."""
        return (offsets.T + self.centroid) * self.scaling.units

    def offsets(self, points: Floats) -> Floats:
        return np.ascontiguousarray((points / self.scaling.units - self.centroid).T)


def make_frame(problem: Problem) -> Frame:
    """The frame of a complete problem. Ask for it as `problem.derived(make_frame)`."""
    return problem.derived(make_frames)[0]


def make_frames(problem: Problem) -> list[Frame]:
    """A frame for each weighting of the rows that is possible, the likeliest first."""
    frames = [Frame(problem, scaling) for scaling in scalings(problem.design)]
    if len(frames) == 1 or frames[-1].noise_dof < 3:
        return frames
    return frames[:1] if frames[0].clean else sorted(frames, key=_cost_of_means)


def _cost_of_means(frame: Frame) -> float:
    """Minus the restricted log-likelihood of the row means under this frame's weights."""
    return frame.noise_dof * math.log(frame.noise) - log_jacobian(frame.scaling, 1, 1)


def _are_whole(numbers: Floats) -> Bools:
    return np.asarray(np.abs(numbers - np.rint(numbers)).max(axis=-1) < 1e-3)


def _rms(array: Floats) -> float:
    return math.sqrt(np.vdot(array, array) / array.size)
