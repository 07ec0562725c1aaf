"""Problems that are a little off the Gaussian model, by kind. The honesty benchmark and the tests share them.

A kind is a function that draws one `Case` from a generator. `KINDS` holds each with the share of its cases
that must be solved, so that refusing everything does not pass for honesty.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag, toeplitz
from scipy.optimize import linear_sum_assignment

import unproject

KINDS = {}


@dataclass
class Case:
    views: object
    values: object
    points: np.ndarray
    radius: float | None = None
    """A point farther than this from every true one is false. None allows six of its own standard errors."""
    options: dict = field(default_factory=dict)
    magnitudes: bool = False

    def solve(self, rng, **options):
        options = {"strict": False, "n_jobs": 1} | self.options | options
        if self.magnitudes:
            return unproject.recover_phase(self.views, self.values, **options)
        return unproject.recover(self.views, [rng.permutation(row) for row in self.values], **options)

    def marks(self, result):
        """Which of the result's points are real, and which of those lie within six standard errors."""
        truth = self.points
        if self.magnitudes and len(result.points):
            truth = truth * np.sign(result.points @ truth.T)
        offsets = result.points[:, None] - truth
        scores = (np.abs(offsets) / (6 * result.stderr[:, None] + 1e-9)).max(axis=2)
        reach = scores if self.radius is None else np.linalg.norm(offsets, axis=2) / self.radius
        pairs = linear_sum_assignment(np.where(reach <= 1, reach, 1e6))
        real, covered = np.zeros((2, len(result.points)), bool)
        real[pairs[0]], covered[pairs[0]] = reach[pairs] <= 1, scores[pairs] <= 1
        return real, real & covered

    def is_right(self, result):
        return self.marks(result)[0].sum() == len(result.points) == len(self.points)


def kind(solved):
    def register(draw):
        KINDS[draw.__name__] = draw, solved
        return draw

    return register


def _scene(rng, d, k, n):
    """Gaussian directions, points of about unit length, and their exact values."""
    directions, points = rng.standard_normal((n, d)), rng.standard_normal((k, d)) / d**0.5
    return directions, points, directions @ points.T


def _noisy(rng, values, noise):
    return values + noise * rng.standard_normal(values.shape)


def _stated(rng, noise):
    """Half of the users state the noise."""
    return {"noise": noise} if noise and rng.integers(2) else {}


def _fan(n, span=np.pi):
    return np.column_stack([np.cos(np.arange(n) * span / n), np.sin(np.arange(n) * span / n)])


def _local_design(rng):
    """Directions that each see a part of the signal: short filters, windows, patches, or a band of waves."""
    d, which = int(rng.integers(20, 50)), rng.integers(4)
    if which == 0:
        taps = rng.standard_normal((rng.integers(4, 6), rng.integers(3, 8)))
        return np.vstack([toeplitz(np.pad(each, (0, d - 1)), np.eye(d)[0] * each[0]) for each in taps])
    if which == 1:
        starts = np.repeat(np.arange(-2, d - 1), 4)[:, None]
        return rng.standard_normal((len(starts), d)) * (
            np.abs(np.arange(d) - starts - 1.5) < rng.integers(2, 4)
        )
    if which == 2:
        pixels = np.indices((6, 6)).reshape(2, -1).T
        near = (np.abs(np.repeat(pixels, 4, axis=0)[:, None] - pixels) <= 1).all(axis=2)
        return rng.standard_normal(near.shape) * near
    return (
        np.sin(np.outer(np.linspace(0, np.pi, rng.integers(4, 6) * d + 2)[1:-1], np.arange(1, d + 1)))
        / d**0.5
    )


@kind(solved=0.9)
def local_magnitudes(rng):
    signal = rng.standard_normal((1, (directions := _local_design(rng)).shape[1]))
    return Case(directions, np.abs(directions @ signal[0]), signal, 1e-6, magnitudes=True)


@kind(solved=0.6)
def noisy_local_magnitudes(rng):
    signal = rng.standard_normal((1, (directions := _local_design(rng)).shape[1]))
    values = np.abs(_noisy(rng, directions @ signal[0], noise := 10 ** rng.uniform(-3.5, -1.5)))
    return Case(directions, values, signal, None, _stated(rng, noise), magnitudes=True)


@kind(solved=0.7)
def local_rows(rng):
    directions = _local_design(rng)
    points = rng.standard_normal((rng.integers(2, 4), directions.shape[1]))
    points -= rng.integers(2) * points.mean(axis=0)
    return Case(directions, directions @ points.T, points, 1e-6)


@kind(solved=0)
def signal_with_a_gap(rng):
    """No filter spans the run of zeros, so the parts on either side have signs of their own."""
    taps, signal = rng.standard_normal((5, 3)), rng.standard_normal((1, 30))
    directions = np.vstack([toeplitz(np.pad(each, (0, 29)), np.eye(30)[0] * each[0]) for each in taps])
    signal[0, (start := rng.integers(5, 20)) : start + 3] = 0
    values = np.abs(_noisy(rng, directions @ signal[0], 1e-3 * rng.integers(2)))
    return Case(directions, values, signal, 0.05, magnitudes=True)


@kind(solved=0)
def near_repeats(rng):
    d, noise = rng.integers(2, 6), 10 ** rng.uniform(-3, -1.5)
    directions, points, _ = _scene(rng, d, rng.integers(2, 7), d)
    directions = _noisy(
        rng, np.tile(directions, (rng.integers(3, 40), 1)), noise * 10 ** rng.uniform(-3, -0.5)
    )
    return Case(directions, _noisy(rng, directions @ points.T, noise), points, None, _stated(rng, noise))


@kind(solved=0)
def weakly_tied_blocks(rng):
    blocks = [rng.standard_normal((rng.integers(25, 60), rng.integers(2, 5))) for _ in range(2)]
    directions = _noisy(rng, block_diag(*blocks), 1e-4)
    points = rng.standard_normal((rng.integers(2, 5), directions.shape[1]))
    return Case(directions, _noisy(rng, directions @ points.T, 0.01), points, 0.1, _stated(rng, 0.01))


@kind(solved=0)
def twins(rng):
    """Half the corners of a regular polygon or of a box, whose other half has the same projections."""
    if rng.integers(2):
        directions = _fan(k := rng.integers(5, 11))
        angles = (2 * np.arange(k) + 0.5 + rng.integers(2)) * np.pi / k
        points = np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1
        points = corners[corners.prod(axis=1) == rng.choice([-1, 1])] * rng.uniform(0.4, 1, 3)
        directions = rng.standard_normal((12, 3)) * (1 - np.eye(3)[np.arange(12) % 3])
    points = np.vstack([points, rng.uniform(-2, 2, (rng.integers(3), points.shape[1]))]) + rng.uniform(-1, 1)
    noise = 10 ** rng.uniform(-4, -2)
    return Case(directions, _noisy(rng, directions @ points.T, noise), points, 0.1, _stated(rng, noise))


@kind(solved=0.95)
def row_offsets_and_gains(rng):
    _, points, values = scene = _scene(
        rng, rng.integers(2, 9), rng.integers(2, 7), n := rng.choice([80, 600])
    )
    offsets, gains = rng.uniform(0, [0.02, 0.005])[:, None, None] * rng.standard_normal((2, n, 1))
    return Case(scene[0], _noisy(rng, values, 0.01) * (1 + gains) + offsets, points, 0.05, _stated(rng, 0.01))


@kind(solved=0.95)
def rounded_directions(rng):
    directions, points, _ = _scene(rng, d := rng.integers(2, 9), rng.integers(2, 6), 10 * d)
    points += rng.uniform(0, 4)
    return Case(directions.round(rng.integers(3, 7)), directions @ points.T, points, 0.02)


@kind(solved=0.9)
def means_fitted_away(rng):
    """Each row was shifted to fit, which takes most or all of the noise out of its mean."""
    directions, points, values = _scene(rng, d := rng.integers(2, 6), k := rng.integers(3, 12), 3 * d * k)
    errors = _noisy(rng, 0 * values, 10 ** rng.uniform(-3, -2))
    errors -= rng.choice([0.6, 0.9, 1]) * errors.mean(axis=1, keepdims=True)
    return Case(directions, values + errors, points, 0.05)


@kind(solved=0.9)
def uneven_noise(rng):
    """It grows with the value, has heavy tails, or differs by row or by point."""
    directions, points, values = _scene(rng, rng.integers(3, 12), k := rng.integers(2, 6), 200)
    sizes = [np.abs(values), np.abs(values) ** 0.5, rng.chisquare(3, values.shape) ** -0.5]
    sizes += [np.exp(rng.standard_normal((200, 1))), np.exp(rng.uniform(-1, 1, k))]
    noise = 10 ** rng.uniform(-3, -1.5) * sizes[rng.integers(len(sizes))]
    return Case(directions, _noisy(rng, values, noise), points, 0.1)


@kind(solved=0.9)
def strays_in_full_rows(rng):
    directions, points, values = _scene(
        rng, d := rng.integers(3, 16), k := rng.integers(2, 6), 3 * d * k + 10
    )
    values = _noisy(rng, values, noise := rng.choice([0, 0.003, 0.03]))
    spoilt = rng.random(values.shape) < rng.uniform(0.01, 0.08)
    values[spoilt] = rng.choice([1, 1, 30]) * rng.standard_normal(spoilt.sum())
    return Case(directions, values, points, 1e-6 + 5 * noise, _stated(rng, noise))


@kind(solved=0.9)
def ragged_rows(rng):
    directions, points, values = _scene(rng, d := rng.integers(6, 30), k := rng.integers(2, 6), 4 * d * k)
    values = _noisy(rng, values, noise := rng.choice([0, 0.003, 0.05]))
    missing, strays = rng.uniform(0, [0.06, 0.3])
    rows = [
        np.append(row[rng.random(k) > missing], rng.standard_normal(rng.poisson(strays))) for row in values
    ]
    return Case(directions, rows, points, 1e-6 + 5 * noise, _stated(rng, noise))


@kind(solved=0.9)
def bad_pixels(rng):
    directions, signal, values = _scene(rng, d := rng.integers(10, 60), 1, rng.integers(5, 10) * d)
    power, noise = rng.choice([1, 1, 2]), rng.choice([0, 0.002, 0.02])
    values = _noisy(rng, np.abs(values[:, 0]) ** power, noise)
    bad, top = rng.random(len(values)) < rng.uniform(0.005, 0.06), np.quantile(values, 0.95)
    faults = [0, np.nan, 65535, rng.uniform(0, 3 * top, len(values)), np.minimum(values, top)]
    values = np.where(bad | ((which := rng.integers(5)) == 4), faults[which], values)
    options = _stated(rng, noise) | {"intensities": power == 2}
    return Case(directions, values, signal, 1e-6 + 3 * noise, options, magnitudes=True)


@kind(solved=0.95)
def noise_misstated(rng):
    directions, points, values = _scene(
        rng, d := rng.integers(2, 12), k := rng.integers(2, 6), 2 * d * k + 10
    )
    stated = 0.005 * 10 ** (rng.choice([-1, 1]) * rng.uniform(0.5, 1.5))
    return Case(directions, _noisy(rng, values, 0.005), points, None, {"noise": stated})


@kind(solved=0.1)
def near_threshold(rng):
    """On the model, with about as many rows as it takes to tell the points from chance."""
    d, k, noise = rng.choice([3, 5, 8, 12]), rng.choice([2, 2, 3, 4, 6]), 10 ** rng.uniform(-2.5, -0.4)
    gain = max((k - 1) * -np.log(noise) - np.log(np.arange(1, k + 1)).sum(), 0.15 * (k - 1))
    n = int(
        np.clip(
            (d * (k - 1) * (1 - np.log(noise)) + rng.uniform(-0.5, 0.1) * d * k + rng.uniform(-10, 15))
            / gain,
            d + 3,
            40 * d,
        )
    )
    directions, points, values = _scene(rng, d, k, n)
    values, centred = _noisy(rng, values, noise), rng.random() < 0.3
    values, points = values - centred * values.mean(axis=1)[:, None], points - centred * points.mean(axis=0)
    return Case(directions, values, points, None, _stated(rng, noise))
