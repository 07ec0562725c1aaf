"""Draws an aligned tilt series: the beads' tracks on the left, and each image's residuals on the right."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from unproject._model.types import Floats
from unproject._model.views.tilt import TiltSeries
from unproject._planning.refine.rounds import FEWEST_LINKS
from unproject._result.figure.matches import find_matches
from unproject._result.figure.style import RELIABLE, STRAY
from unproject._result.result import Result


def bead_picks(result: Result) -> tuple[Floats, Floats]:
    """Each reliable bead's picks (n, k, 2) and their distances from the fit (n, k); NaN where it has none."""
    assert result.problem is not None
    matches = find_matches(result, result.problem, len(result.assignment))
    return matches.taken[:, result.reliable], np.linalg.norm(matches.residuals[:, result.reliable], axis=2)


def plot_tracks(result: Result, figure: Any) -> Any:
    """Draw on a Matplotlib figure, and return it. In aligned images a bead moves along a level line."""
    series, (picks, distances) = cast(TiltSeries, result.views), bead_picks(result)
    aligned, counts = series.align(np.arange(len(series)), picks), np.isfinite(distances).sum(axis=1)
    angles, order = np.broadcast_to(series.angles[:, None], distances.shape), np.argsort(series.angles)
    left, right = figure.subplots(1, 2)
    fitted = series.aligned_directions[order] @ result.points[result.reliable].T
    left.plot(fitted[:, 0], fitted[:, 1], color="0.75", lw=0.6, zorder=1)
    dots = left.scatter(*aligned.reshape(-1, 2).T, c=angles.ravel(), s=7, lw=0, cmap="viridis", zorder=2)
    left.set(
        xlabel="across the axis (px)", ylabel="along the axis (px)", title="Aligned picks", aspect="equal"
    )
    figure.colorbar(dots, ax=left, label="tilt (degrees)")
    means = np.nansum(distances, axis=1) / np.where(counts > 0, counts, np.nan)
    right.plot(angles.ravel(), distances.ravel(), ".", color="0.75", ms=3, mew=0, label="pick")
    right.plot(series.angles[order], means[order], "o-", color=RELIABLE, ms=3.5, lw=1, label="image's mean")
    if (lost := series.angles[counts < FEWEST_LINKS]).size:
        right.plot(lost, 0 * lost, "x", color=STRAY, clip_on=False, label="not aligned")
    right.set(xlabel="tilt (degrees)", ylabel="residual (px)", title="Residuals", ylim=(0, None))
    right.legend(frameon=False, ncols=3, loc="upper center")
    figure.suptitle(
        f"{picks.shape[1]} beads in {len(series) - len(lost)} of {len(series)} images", fontweight="bold"
    )
    return figure
