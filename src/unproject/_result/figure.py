"""Draws a `Result`: the points on the left, and the residuals on the right."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from unproject._model.errors import import_extra
from unproject._model.problem import Problem
from unproject._model.types import Floats, Ints
from unproject._result.fields import ResultFields
from unproject._result.text import headline

SIZE = (10.5, 4.6)
"""Inches, for two panels side by side."""
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_RELIABLE, _DOUBTFUL, _STRAY, _OTHER = "#0072b2", "#e69f00", "#d55e00", "#009e73"
_MOST_LINES = 400
_MOST_RESIDUALS = 20_000
_MOST_PROFILES = 10


def plot_result(result: ResultFields, figure: Any = None) -> Any:
    """Draw the result on a Matplotlib figure, by default a new one from pyplot, and return the figure."""
    if figure is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=SIZE, layout="constrained")
    problem, (k, d) = result.problem, result.points.shape
    panels = figure.subplots(1, 2 if problem is not None and k else 1, squeeze=False)[0]
    magnitudes = problem is not None and _holds_magnitudes(result, problem)
    if d > 3 and 0 < k <= _MOST_PROFILES:
        _draw_profiles(panels[0], result)
    elif k or (d == 2 and problem is not None):
        _draw_plane(panels[0], result)
        if d == 2 and problem is not None:
            _draw_back_projection(panels[0], result, problem, magnitudes)
    else:
        panels[0].text(
            0.5, 0.5, textwrap.fill(result.message, 70), ha="center", va="center", parse_math=False
        )
        panels[0].set_axis_off()
    if problem is not None and k:
        _draw_residuals(panels[1], result, problem, magnitudes)
    entries = {
        text: handle
        for axes in panels
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{result.status}: {headline(result)}", fontweight="bold")
    return figure


def _draw_plane(axes: Any, result: ResultFields) -> None:
    k, d = result.points.shape
    points, bars = result.points, _bars(result)
    if d == 1:  # One above the other, so that their bars do not overlap.
        points, bars = np.column_stack([points, 1 + np.arange(k)]), np.column_stack([bars, np.zeros(k)])
        axes.locator_params(axis="y", integer=True, min_n_ticks=1)
    size = 6 if k <= 100 else 3 if k <= 2000 else 1
    for chosen, colour, text in (
        (result.reliable, _RELIABLE, "reliable"),
        (~result.reliable, _DOUBTFUL, "doubtful"),
    ):
        if chosen.any():
            x, y = points[chosen, :2].T
            dx, dy = bars[chosen, :2].T
            style = {"fmt": "o" if text == "reliable" else "D", "color": colour, "ms": size, "elinewidth": 1}
            axes.errorbar(x, y, dy, dx, **style, label=f"{text} point, ±2 standard errors", zorder=3)
    for other in result.alternatives[: int(d > 1)]:
        axes.plot(*other[:, :2].T, "x", color=_OTHER, ms=size + 3, label="another set that fits", zorder=4)
    axes.set(
        xlabel="x1",
        ylabel="x2" if d > 1 else "point",
        title="Points" if d < 3 else f"Points: 2 of {d} coordinates",
    )


def _draw_profiles(axes: Any, result: ResultFields) -> None:
    """Each point as a line through its coordinates."""
    d = result.points.shape[1]
    places = np.arange(1, d + 1)
    for point, bars, reliable in zip(result.points, _bars(result), result.reliable, strict=False):
        style = {
            "ls": "-" if reliable else ":",
            "marker": "o" if reliable else "D",
            "ms": 4 if d <= 60 else 0,
        }
        axes.errorbar(places, point, bars, **style, lw=1, mfc=None if reliable else "white")
    for reliable in set(result.reliable.tolist()):
        text = f"{'reliable' if reliable else 'doubtful'} point, ±2 standard errors"
        axes.plot(
            [],
            [],
            "o-" if reliable else "D:",
            color="0.3",
            mfc=None if reliable else "white",
            ms=4,
            label=text,
        )
    for other in result.alternatives[:1]:
        axes.plot(np.tile(places, len(other)), other.ravel(), "x", color="0.3", label="another set that fits")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel="coordinate", ylabel="value", title="Points")


def _bars(result: ResultFields) -> Floats:
    """Two standard errors, cut off where an undetermined coordinate would flatten the picture."""
    reach = float(np.ptp(result.points)) or 1.0 if result.points.size else 1.0
    return np.fmin(2 * result.stderr, reach)


def _draw_back_projection(axes: Any, result: ResultFields, problem: Problem, magnitudes: bool) -> None:
    """In the plane, a value says that some point lies on a line."""
    rows = _spread(problem.design.n, max(_MOST_LINES // max(problem.values[0].size, 1), 3))
    values = problem.values[rows]
    normals = np.broadcast_to(np.asarray(problem.design.directions[rows])[:, None], (*values.shape, 2))
    stray = np.broadcast_to(np.asarray(result.unexplained.mask[rows])[:, :, None], values.shape)
    drawn = ~np.isnan(values) & normals.any(axis=3)
    lengths = np.hypot(*normals[drawn].T)
    units, offsets, stray = normals[drawn] / lengths[:, None], values[drawn] / lengths, stray[drawn]
    if magnitudes:
        units, offsets, stray = np.tile(units, (2, 1)), np.append(offsets, -offsets), np.tile(stray, 2)
    if not len(offsets):
        return
    shown = np.concatenate([result.points, *result.alternatives[:1]])
    if len(shown) > 1 and np.ptp(shown, axis=0).max() > 0:
        centre, half = (shown.min(axis=0) + shown.max(axis=0)) / 2, 0.62 * np.ptp(shown, axis=0).max()
    else:
        centre = shown[0] if len(shown) else np.linalg.lstsq(units, offsets)[0]
        half = 1.3 * np.abs(offsets - units @ centre).max() + 0.1 * np.abs(offsets).max() or 1.0
    feet = centre + units * (offsets - units @ centre)[:, None]
    along = 4 * half * units[:, ::-1] * [1, -1]
    segments = np.stack([feet - along, feet + along], axis=1)
    collection = import_extra("matplotlib.collections", "plot").LineCollection
    faint = min(0.8, max(0.1, 60 / len(segments)))
    if not stray.all():
        axes.add_collection(
            collection(segments[~stray], colors="0.5", lw=0.7, alpha=faint, label="a value, back-projected")
        )
    if stray.any():
        style = {"colors": _STRAY, "lw": 0.9, "ls": "--", "alpha": min(0.9, max(0.15, 30 / stray.sum()))}
        axes.add_collection(collection(segments[stray], **style, label="an unexplained value"))
    axes.set(
        xlim=(centre[0] - half, centre[0] + half),
        ylim=(centre[1] - half, centre[1] + half),
        aspect="equal",
    )


def _draw_residuals(axes: Any, result: ResultFields, problem: Problem, magnitudes: bool) -> None:
    rows = _spread(problem.design.n, max(_MOST_RESIDUALS // (len(result.points) * problem.design.r), 1))
    residuals = _residuals(result, problem, rows, magnitudes)
    places = np.broadcast_to(rows[:, None, None], residuals.shape)
    size = 5 if residuals.size <= 300 else 2
    for chosen, colour in ((result.reliable, _RELIABLE), (~result.reliable, _DOUBTFUL)):
        axes.plot(
            places[:, chosen].ravel(),
            residuals[:, chosen].ravel(),
            "o",
            color=colour,
            ms=size,
            mew=0,
            alpha=0.7,
        )
    axes.axhline(0, color="0.3", lw=0.7)
    if np.ndim(result.noise) == 0 and result.noise > 0:
        axes.axhspan(-2 * result.noise, 2 * result.noise, color="0.9", zorder=0, label="±2 times the noise")
    if (strays := np.asarray(result.unexplained.mask[rows]).any(axis=1)).any():
        top = np.full(np.count_nonzero(strays), 0.975)
        style = {"color": _STRAY, "transform": axes.get_xaxis_transform()}
        axes.plot(rows[strays], top, "v", **style, label="a measurement with unexplained values")
        axes.margins(y=0.12)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    thinned = f" ({len(rows):,} of {problem.design.n:,} shown)" if len(rows) < problem.design.n else ""
    axes.set(xlabel=f"measurement{thinned}", ylabel="value minus fit", title="Residuals")


def _residuals(result: ResultFields, problem: Problem, rows: Ints, magnitudes: bool) -> Floats:
    """Shape (rows, k, r), with NaN where a point has no value."""
    fitted = (np.asarray(problem.design.directions[rows]) @ result.points.T).transpose(0, 2, 1)
    places = np.asarray(result.assignment[rows])[:, :, None]
    values = np.take_along_axis(problem.values[rows], np.maximum(places, 0), axis=1)
    return np.where(places >= 0, values - (np.abs(fitted) if magnitudes else fitted), np.nan)


def _holds_magnitudes(result: ResultFields, problem: Problem) -> bool:
    """Whether this is phase retrieval, whose one point fits the values only once signs are dropped."""
    if len(result.points) != 1 or problem.values.shape[1:] != (1, 1):
        return False
    rows = _spread(problem.design.n, _MOST_RESIDUALS)
    signed, unsigned = (np.nansum(_residuals(result, problem, rows, drop) ** 2) for drop in (False, True))
    return bool(unsigned < signed)


def _spread(n: int, most: int) -> Ints:
    return np.unique(np.linspace(0, n - 1, min(n, most)).round().astype(np.intp))
