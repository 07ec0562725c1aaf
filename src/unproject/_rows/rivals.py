"""Where other point sets that fit the rows might lie. The engine fits and weighs each suggestion."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from unproject._model.context import Deadline
from unproject._model.likelihood import same_point_radius
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.chance import DECISIVE
from unproject._numerics.freedom import exchange_blocks
from unproject._numerics.least_squares import LeastSquares, fit_majority
from unproject._rows.alternation import pick
from unproject._rows.cover import Pool, nearest_places
from unproject._rows.frame import CLEAN, Frame
from unproject._rows.meeting import GATE, consistent_points, probes
from unproject._rows.reading import Reading
from unproject._rows.seams import trades

_CHEAP_LISTING = 5e4
"""Work, in probes, spent on listing all solutions of data that shows no special structure."""
_DEAR_LISTING = 2e7
"""The same for whole-number data, where second solutions are common."""
_LARGEST_POOL = 3000
_SHAKES = (3, 4, 5, 6) * 3
"""In standard errors."""
_CROWDED = 12
"""Rows a dimension below which the honesty benchmark shows nearby peaks."""
_SMALL = 1000
"""Values in a problem that is cheap to shake, and rows in one whose seams are cheap to find."""
_SEAM_WORK, _MOST_PAIRS = 5e7, 45
"""Entries of the graphs searched for seams, and pairs of points, at most."""


def swaps(reading: Reading) -> Iterator[tuple[Ints, Floats, float]]:
    """Exchanges of neighbouring values in one row that cost little, yet move the points.

    Yields the two points; the first one's move, shape (d,), which the second makes the other way; and the log
    of the likelihood lost.
    """
    frame, noise = reading.frame, reading.level.noise
    fit, gaps = frame.fit, np.diff(frame.values, axis=1)
    # A settled fit's residuals are a few noise levels, so only these swaps can be cheap.
    moving = gaps * np.sqrt(fit.leverage)[:, None] > 3 * noise
    moving &= gaps * (1 - fit.leverage)[:, None] < 20 * noise
    if not moving.any():
        return
    owners = np.argsort(reading.places, axis=1)
    residual = np.take_along_axis(fit.misfit(reading.values), owners, axis=1)
    costs = gaps * (gaps * (1 - fit.leverage)[:, None] - np.diff(residual, axis=1)) / noise**2
    for i, j in np.argwhere(moving & (costs < DECISIVE)):
        yield (
            owners[i, j : j + 2],
            fit.inverse @ fit.basis[i] * gaps[i, j],
            0 if reading.clean else costs[i, j],
        )


def seams(reading: Reading) -> Iterator[Floats]:
    """Points after two of them trade their values in a set of rows. The worst-fitting pairs come first."""
    frame = reading.frame
    rows = np.arange(0, frame.n, max(frame.n // max(_SMALL, 6 * frame.d), 1))
    values = reading.points / frame.scaling.units @ frame.directions.T + reading.misfit.T
    fit, hat = frame.fit, None
    for pair in _suspect_pairs(reading)[: int(min(_SEAM_WORK / len(rows) ** 2, _MOST_PAIRS))]:
        reading.deadline.check()
        shared = rows if reading.seen is None else rows[reading.seen[rows][:, pair].all(axis=1)]
        if len(shared) < 2:
            continue
        if hat is None or reading.seen is not None:
            fit = frame.fit if len(shared) == frame.n else LeastSquares(frame.directions[shared])
            hat = fit.basis @ fit.basis.T
        for move in trades(fit, hat, values[pair[0], shared] - values[pair[1], shared], reading.level.noise):
            yield moved(reading, pair, move)


def moved(reading: Reading, pair: Ints, move: Floats) -> Floats:
    points = reading.points.copy()
    points[pair] += np.outer([1, -1], move * reading.frame.scaling.units)
    return points


def _suspect_pairs(reading: Reading) -> Ints:
    squares, dof = reading.squares
    worst = np.argsort(-squares / np.maximum(dof, 1), kind="stable")[: math.isqrt(2 * _MOST_PAIRS) + 1]
    later, earlier = np.tril_indices(len(worst), -1)
    return np.column_stack([worst[earlier], worst[later]])


def shakes(reading: Reading) -> Iterator[Floats]:
    """Points a few standard errors away. With few rows and unsure labels, another peak may be that near."""
    frame, noise = reading.frame, reading.level.noise
    if (
        reading.sway < 0.02 * frame.fit.rank
        or frame.n > _CROWDED * frame.fit.rank
        or frame.values.size > _SMALL
    ):
        return
    rng = np.random.default_rng(0)  # The verdict on given points must not depend on the caller's seed.
    for size in _SHAKES:
        shake = frame.fit.inverse @ rng.standard_normal((frame.fit.rank, frame.k)) * (size * noise)
        yield frame.points(reading.fit.offsets + shake - shake.mean(axis=1, keepdims=True))


def erasures(reading: Reading) -> Iterator[Floats]:
    """The points that the surest rows give alone. With few spare rows, wrong labels can pass for noise.

    They hold each other in place, but all lie where values are close, and the other rows then fit far better.
    """
    frame, fit, level = reading.frame, reading.frame.fit, reading.level
    if fit.spare > fit.rank or (level.vouched and not level.excess) or not reading.fit.doubt.any():
        return
    sureness = (np.diff(frame.values) * np.diff(np.sort(reading.fit.predicted))).min(axis=1)
    rows, values = np.argsort(sureness)[: fit.spare - 1], reading.values.copy()
    slack = np.eye(len(rows)) * (1 + 1e-9) - fit.basis[rows] @ fit.basis[rows].T
    values[rows] -= np.linalg.solve(slack, fit.misfit(values)[rows])
    yield frame.points(fit.solve(values))


def replacements(problem: Problem, reading: Reading) -> Iterator[Floats]:
    """The points once the one with most misses gives way to any that the values left in those rows show."""
    if reading.seen is None:
        return
    frame, worst = reading.frame, reading.seen.sum(axis=0).argmin()
    rows, places = np.nonzero(reading.unexplained & ~reading.seen[:, [worst]])
    if len(rows) <= frame.d:
        return
    values, gate = problem.values[rows, places, 0] * frame.scaling.weights[rows], GATE * reading.level.noise
    point, misfit, _ = fit_majority(frame.directions[rows], values, gate)
    if np.count_nonzero(misfit < gate) > frame.d:
        yield np.vstack([np.delete(reading.points, worst, axis=0), point * frame.scaling.units])


def mirror_images(reading: Reading) -> Iterator[Floats]:
    """The points reflected through their centroid, or along one of a few directions, if that nearly fits."""
    frame, offsets, predicted = reading.frame, reading.fit.offsets, reading.fit.predicted
    images = -offsets[None][: int(frame.k > 2)]
    if 1 < frame.d <= 3 and frame.values.size * frame.n <= 100 * _SMALL:
        # Twins have the same covariance, so a mirror between them is orthogonal in its metric.
        along = predicted[frame.distinct]
        along = along / (np.linalg.norm(along, axis=1, keepdims=True) + frame.rounding)
        images = np.vstack([images, offsets - 2 * (along @ offsets.T)[:, :, None] * along[:, None]])
    apart = ((np.sort(frame.directions @ images) - np.sort(predicted)) ** 2).sum(axis=(1, 2))
    # A twin's projections would differ only by the errors of the fit, at most doubled by the mirror.
    errors = np.sum(reading.variances / (frame.fit.variances + 1e-300)) * (2 * reading.noises.max()) ** 2
    errors += DECISIVE * reading.level.noise**2 + predicted.size * (CLEAN * frame.rounding) ** 2
    yield from map(frame.points, images[apart < 3 * errors][:3])


def block_trades(reading: Reading) -> Iterator[Floats]:
    """Blocks of coordinates that are tied more weakly than the noise are as good as independent."""
    frame = reading.frame
    coupling = 2.0 ** math.ceil(math.log2(min(10 * reading.level.noise / frame.spread, 0.1)))
    tolerance = same_point_radius(1) * reading.stderr.max(axis=0)
    if (other := exchange_blocks(frame.problem.design, reading.points, tolerance, coupling)) is not None:
        yield other


def list_all(frame: Frame, noise: float, on_grid: bool, deadline: Deadline) -> Floats | None:
    """The offsets of every point that fits all the rows, if listing them is cheap."""
    d, n = frame.fit.rank, len(frame.distinct)
    budget = _DEAR_LISTING if on_grid else _CHEAP_LISTING
    # More than k (d - 1) directions in general position determine any k points (Heppes, 1956).
    if n <= d or d < 2 or probes(d, frame.k) > budget or (not on_grid and n > frame.k * d):
        return None
    if noise * frame.k > 0.1 * frame.spread:  # Nearly any point would find a value close by in every row.
        return None
    found, spent = [], 0
    for work, offsets in consistent_points(frame, noise):
        deadline.check()
        found.append(offsets)
        spent += work
        if spent > 20 * budget or sum(part.shape[1] for part in found) > frame.k + _LARGEST_POOL:
            return None
    return np.hstack(found)


def other_cover(reading: Reading, pool: Floats, noise: float) -> Iterator[Floats]:
    """A second way to use every value once, from the offsets of points that each fit."""
    both = _with_own_points(reading, pool, noise)
    if (other := both.cover_without(both.member[: reading.frame.k], reading.deadline)) is not None:
        yield reading.frame.points(other)


def are_forced(reading: Reading, pool: Floats, noise: float) -> Bools:
    """Which of the reading's points all covers hold."""
    both = _with_own_points(reading, pool, noise)
    return np.asarray(both.forced()[both.member[: reading.frame.k]])


def _with_own_points(reading: Reading, pool: Floats, noise: float) -> Pool:
    frame = reading.frame
    if (
        pool.shape[1] > frame.k
    ):  # A listing checks only some rows, and a cover by ghosts would hide a true one.
        used = pick(frame.values, nearest_places(frame.values, frame.directions @ pool))
        pool = pool[:, np.abs(frame.fit.misfit(used)).max(axis=0) < GATE * noise]
    return Pool(frame, np.hstack([reading.fit.offsets, pool]), noise)
