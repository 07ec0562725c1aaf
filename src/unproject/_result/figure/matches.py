"""The panels that show which values each point took, and how well it fits them in each view."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from unproject._model.errors import import_extra
from unproject._model.problem import Problem
from unproject._model.types import Floats, Ints
from unproject._result.fields import ResultFields
from unproject._result.figure.style import DOUBTFUL, PALETTE, RELIABLE, STRAY, axis_label, evenly

_MOST_RESIDUALS = 20_000
_MOST_SCALAR_VIEWS, _MOST_IMAGES = 40, 6
_MOST_JOINED = 200
"""Lines that join a point's values hide the values if there are more."""
_TRACK_COLOURS = np.array([colour for colour in PALETTE if colour != STRAY])


@dataclass(frozen=True, eq=False)
class Matches:
    """The values of some views, as they were recorded, by what explains them."""

    views: Ints
    taken: Floats
    """Shape (views, k, r), with NaN where a point has no value."""
    residuals: Floats
    """The same shape. For a folded value, from the nearest fold."""
    strays: Floats
    """Shape (views, m, r), with NaN where a value is explained."""


def find_matches(
    result: ResultFields, problem: Problem, most: int | None = None, fold_sign: bool = False
) -> Matches:
    """From at most `most` views. With `fold_sign` the values are magnitudes."""
    n, r, _ = problem.design.views.shape
    rows = evenly(n, most or max(_MOST_RESIDUALS // (len(result.points) * r), _MOST_IMAGES))
    views = (problem.design.views if result.views is None else result.views).select(rows)
    fitted, values = (
        np.asarray(views.predict(result.points)),
        np.asarray(problem.recorded.numbers.floats[rows]),
    )
    places = np.asarray(result.assignment[rows])[:, :, None]
    taken = np.where(places >= 0, np.take_along_axis(values, np.maximum(places, 0), axis=1), np.nan)
    residuals = views.coverage.nearest_fold(taken - (np.abs(fitted) if fold_sign else fitted))
    strays = np.where(np.asarray(result.unexplained.mask[rows])[:, :, None], values, np.nan)
    return Matches(rows, taken, residuals, strays)


def draw_residuals(axes: Any, result: ResultFields, matches: Matches) -> None:
    views, residuals = matches.views, matches.residuals
    places = np.broadcast_to(views[:, None, None], residuals.shape)
    style: dict[str, Any] = {"ms": 5 if residuals.size <= 300 else 2, "mew": 0, "alpha": 0.7}
    for chosen, colour in ((result.reliable, RELIABLE), (~result.reliable, DOUBTFUL)):
        axes.plot(places[:, chosen].ravel(), residuals[:, chosen].ravel(), "o", color=colour, **style)
    if residuals[0].size > 2 and len(views) <= _MOST_JOINED:
        typical = np.sqrt((np.ma.masked_invalid(residuals.reshape(len(views), -1)) ** 2).mean(axis=1))
        axes.plot(views, typical, "_", color="black", mew=1.5, label="a view's root mean square residual")
    axes.axhline(0, color="0.3", lw=0.7)
    if np.ndim(result.noise) == 0 and result.noise > 0:
        axes.axhspan(-2 * result.noise, 2 * result.noise, color="0.9", zorder=0, label="±2 times the noise")
    if (marked := views[~np.isnan(matches.strays).all(axis=(1, 2))]).size:
        style = {"transform": axes.get_xaxis_transform(), "label": "a view with unexplained values"}
        axes.plot(marked, np.full(len(marked), 0.975), "v", color=STRAY, ms=4, **style)
        axes.margins(y=0.12)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    label = axis_label("view", len(views), len(result.assignment))
    axes.set(xlabel=label, ylabel="value minus fit", title="Residuals")


def draw_matches(figure: Any, place: Any, result: ResultFields, problem: Problem) -> None:
    """In `place`, a cell of the figure's grid. A point's values have the same colour in every view."""
    n, r, _ = problem.design.views.shape
    if r == 1:
        matches, axes = find_matches(result, problem, _MOST_SCALAR_VIEWS), figure.add_subplot(place)
        _draw_tracks(axes, *(_beside_view(matches.views, part) for part in (matches.taken, matches.strays)))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.set(xlabel=axis_label("view", len(matches.views), n), ylabel="value", title="Matches")
    elif problem.linear and n > _MOST_IMAGES:
        # The images of a series share a frame, in which each point leaves a track. Cameras do not.
        matches, axes = find_matches(result, problem), figure.add_subplot(place)
        _draw_tracks(axes, matches.taken, matches.strays)
        axes.set(
            xlabel="u", ylabel="v", title="Matches: tracks in the image", aspect="equal", adjustable="datalim"
        )
    else:
        matches = find_matches(result, problem, _MOST_IMAGES)
        grid = place.subgridspec(-(-len(matches.views) // 2), min(len(matches.views), 2))
        for i, view in enumerate(matches.views):
            _draw_tracks(axes := figure.add_subplot(grid[i]), matches.taken[i, None], matches.strays[i, None])
            axes.set_title(f"Matches in view {view}", fontsize="small")
            axes.tick_params(labelsize="x-small")


def _beside_view(views: Ints, values: Floats) -> Floats:
    return np.concatenate([np.broadcast_to(views[:, None, None], values.shape), values], axis=2)


def _draw_tracks(axes: Any, tracks: Floats, strays: Floats) -> None:
    """Both have shape (views, any, 2 or more), with NaN in the empty places."""
    n, k = tracks.shape[:2]
    colours, size = _TRACK_COLOURS[np.arange(k) % len(_TRACK_COLOURS)], 16 if n * k <= 300 else 3
    axes.scatter(tracks[..., 0].ravel(), tracks[..., 1].ravel(), size, np.tile(colours, n), lw=0)
    if n > 1 and k <= _MOST_JOINED:
        lines = [track[~np.isnan(track[:, 1]), :2] for track in tracks.transpose(1, 0, 2)]
        collection = import_extra("matplotlib.collections", "plot").LineCollection
        axes.add_collection(collection(lines, colors=colours, lw=0.6, alpha=0.6))
    if len(left := strays[~np.isnan(strays[..., 1])]):
        axes.plot(left[:, 0], left[:, 1], "x", color=STRAY, ms=size**0.5 + 1, label="an unexplained value")
