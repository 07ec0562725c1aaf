"""Looks for other point sets that fit complete scalar data as well as a given one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from unproject._model.context import Deadline
from unproject._model.types import Floats, Ints
from unproject._numerics.chance import ODDS
from unproject._rows.cover import Pool
from unproject._rows.frame import Frame
from unproject._rows.meeting import consistent_points, probes
from unproject._rows.polish import Polished

_CHEAP_LISTING = 5e4
"""Work, in probes, spent on listing all solutions of data that shows no special structure."""
_DEAR_LISTING = 2e7
"""The same for whole-number data, where second solutions are common."""
_LARGEST_POOL = 3000
_SHAKES = (3, 4, 5, 6) * 3
_CROWDED = 12
"""Rows a dimension below which the honesty benchmark shows nearby peaks."""
_LARGEST_SHAKEN = 1000


def swaps(frame: Frame, places: Ints, noise: float) -> Iterator[tuple[Ints, Floats]]:
    """Exchanges of neighbouring values in one row that cost almost nothing, yet move the points.

    Yields the two points and the first one's move, shape (d,); the second moves the opposite way.
    """
    fit = frame.fit
    gaps = np.diff(frame.values, axis=1)
    # A settled fit's residuals are a few noise levels, so only these swaps can be cheap.
    moving = (gaps * np.sqrt(fit.leverage)[:, None] > 3 * noise) & (
        gaps * (1 - fit.leverage)[:, None] < 20 * noise
    )
    if not moving.any():
        return
    owners = np.argsort(places, axis=1)
    residual = np.take_along_axis(
        fit.misfit(np.take_along_axis(frame.values, places, axis=1)), owners, axis=1
    )
    cost = gaps * (gaps * (1 - fit.leverage)[:, None] - np.diff(residual, axis=1))
    for i, j in np.argwhere(moving & (cost < ODDS * noise**2)):
        yield owners[i, j : j + 2], fit.inverse @ fit.basis[i] * gaps[i, j]


def shaken(frame: Frame, fit: Polished) -> Iterator[Floats]:
    """Offsets a few standard errors away. With few rows and unsure labels, another peak may be that near."""
    doubt = float(frame.fit.leverage @ fit.doubt.max(axis=1)) / (frame.fit.rank * fit.noise**2)
    if doubt < 0.02 or frame.n > _CROWDED * frame.fit.rank or frame.values.size > _LARGEST_SHAKEN:
        return
    rng = np.random.default_rng(0)  # The verdict on given points must not depend on the caller's seed.
    for size in _SHAKES:
        shake = frame.fit.inverse @ rng.standard_normal((frame.fit.rank, frame.k)) * (size * fit.noise)
        yield fit.offsets + shake - shake.mean(axis=1, keepdims=True)


def list_all(frame: Frame, noise: float, on_grid: bool, deadline: Deadline) -> Floats | None:
    """Every point that fits all the rows, if listing them is cheap."""
    d, n = frame.fit.rank, len(frame.distinct)
    budget = _DEAR_LISTING if on_grid else _CHEAP_LISTING
    # More than k (d - 1) directions in general position determine any k points (Heppes, 1956).
    if n <= d or d < 2 or probes(d, frame.k) > budget or (not on_grid and n > frame.k * d):
        return None
    if noise * frame.k * d > 0.03 * frame.spread:
        return None
    found, spent = [], 0
    for work, offsets in consistent_points(frame, noise):
        deadline.check()
        found.append(offsets)
        spent += work
        if spent > 20 * budget or sum(part.shape[1] for part in found) > frame.k + _LARGEST_POOL:
            return None
    return np.hstack(found)


def other_cover(
    frame: Frame, offsets: Floats, pool: Floats, noise: float, deadline: Deadline
) -> Floats | None:
    """A second way to use every value once, from a pool of points that each fit."""
    both = Pool(frame, np.hstack([offsets, pool]), noise)
    return both.cover_without(both.member[: frame.k], deadline)
