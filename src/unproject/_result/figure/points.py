"""The panel that shows the points, with their errors and any rival."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from unproject._model.errors import import_extra
from unproject._model.problem import Problem
from unproject._model.types import Floats
from unproject._result.fields import ResultFields
from unproject._result.figure.style import DOUBTFUL, RELIABLE, RIVAL, STRAY, axis_label, evenly

_MOST_LINES = 400
_MOST_PROFILES = 10
_MOST_COORDINATES = 2000
_LABELS = {True: "reliable point, ±2 standard errors", False: "doubtful point, ±2 standard errors"}
_RIVAL = "another set that fits"


def draw_points(axes: Any, result: ResultFields, magnitudes: bool) -> None:
    problem, (k, d) = result.problem, result.points.shape
    lines = d == 2 and problem is not None and problem.linear
    if d > 3 and 0 < k <= _MOST_PROFILES:
        _draw_profiles(axes, result)
    elif k or lines:
        _draw_plane(axes, result)
        if lines and problem is not None:
            _draw_back_projection(axes, result, problem, magnitudes)
    else:
        axes.text(0.5, 0.5, textwrap.fill(result.message, 70), ha="center", va="center", parse_math=False)
        axes.set_axis_off()


def _draw_plane(axes: Any, result: ResultFields) -> None:
    k, d = result.points.shape
    points, bars = result.points, _bars(result)
    if d == 1:  # One above the other, so that their bars do not overlap.
        points, bars = np.column_stack([points, 1 + np.arange(k)]), np.column_stack([bars, np.zeros(k)])
        axes.locator_params(axis="y", integer=True, min_n_ticks=1)
    size = 6 if k <= 100 else 3 if k <= 2000 else 1
    for reliable, colour, marker in (True, RELIABLE, "o"), (False, DOUBTFUL, "D"):
        if (chosen := result.reliable == reliable).any():
            (x, y), (dx, dy) = points[chosen, :2].T, bars[chosen, :2].T
            style = {"fmt": marker, "color": colour, "ms": size, "elinewidth": 1, "zorder": 3}
            axes.errorbar(x, y, dy, dx, **style, label=_LABELS[reliable])
    for other in result.alternatives[: int(d > 1)]:
        axes.plot(*other[:, :2].T, "x", color=RIVAL, ms=size + 3, label=_RIVAL, zorder=4)
    axes.set(
        xlabel="x1",
        ylabel="x2" if d > 1 else "point",
        title="Points" if d < 3 else f"Points: 2 of {d} coordinates",
    )


def _draw_profiles(axes: Any, result: ResultFields) -> None:
    """Each point as a line through its coordinates."""
    d = result.points.shape[1]
    shown = evenly(d, _MOST_COORDINATES)
    styles: dict[bool, dict[str, Any]] = {True: {"fmt": "o-"}, False: {"fmt": "D:", "mfc": "white"}}
    for point, bars, reliable in zip(result.points, _bars(result), result.reliable.tolist(), strict=True):
        axes.errorbar(shown + 1, point[shown], bars[shown], **styles[reliable], lw=1, ms=4 if d <= 60 else 0)
    for reliable in set(result.reliable.tolist()):
        axes.errorbar([], [], **styles[reliable], color="0.3", ms=4, label=_LABELS[reliable])
    for other in result.alternatives[:1]:
        axes.plot(np.tile(shown + 1, len(other)), other[:, shown].ravel(), "x", color="0.3", label=_RIVAL)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel=axis_label("coordinate", len(shown), d), ylabel="value", title="Points")


def _bars(result: ResultFields) -> Floats:
    """Two standard errors, cut off where an undetermined coordinate would flatten the picture."""
    reach = float(np.ptp(result.points)) or 1.0 if result.points.size else 1.0
    return np.fmin(2 * result.stderr, reach)


def _draw_back_projection(axes: Any, result: ResultFields, problem: Problem, magnitudes: bool) -> None:
    """In the plane, a value says that some point lies on a line."""
    rows = evenly(problem.design.n, max(_MOST_LINES // max(problem.values[0].size, 1), 3))
    values = np.asarray(problem.values[rows])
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
        style = {"colors": STRAY, "lw": 0.9, "ls": "--", "alpha": min(0.9, max(0.15, 30 / stray.sum()))}
        axes.add_collection(collection(segments[stray], **style, label="an unexplained value"))
    axes.set(
        xlim=(centre[0] - half, centre[0] + half),
        ylim=(centre[1] - half, centre[1] + half),
        aspect="equal",
    )
