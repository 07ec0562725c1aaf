"""Draws a `Result`: the points, the residuals of each view, and the values that each point took."""

from __future__ import annotations

from typing import Any

import numpy as np

from unproject._model.errors import import_extra
from unproject._result.fields import ResultFields
from unproject._result.figure.matches import draw_matches, draw_residuals, find_matches
from unproject._result.figure.points import draw_points
from unproject._result.text import headline

SIZE = (12.5, 4.6)
"""Inches, for two or three panels side by side."""


def plot_result(result: ResultFields, figure: Any = None) -> Any:
    """Draw the result on a Matplotlib figure, by default a new one from pyplot, and return the figure."""
    if figure is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=SIZE, layout="constrained")
    problem, magnitudes = result.problem, _holds_magnitudes(result)
    if problem is None or not len(result.points):
        draw_points(figure.add_subplot(), result, magnitudes)
    else:
        # With one value in each view there is nothing to match.
        grid = figure.add_gridspec(1, 2 + (result.unexplained.mask.shape[1] > 1))
        draw_points(figure.add_subplot(grid[0]), result, magnitudes)
        draw_residuals(figure.add_subplot(grid[1]), result, find_matches(result, problem, None, magnitudes))
        if grid.ncols > 2:
            draw_matches(figure, grid[2], result, problem)
    entries = {
        text: handle
        for axes in figure.axes
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{result.status}: {headline(result)}", fontweight="bold")
    return figure


def _holds_magnitudes(result: ResultFields) -> bool:
    """Whether this is phase retrieval, whose one point fits the values only once signs are dropped."""
    problem = result.problem
    if problem is None or len(result.points) != 1 or problem.recorded.numbers.floats.shape[1:] != (1, 1):
        return False
    signed, unsigned = (
        np.nansum(find_matches(result, problem, None, fold).residuals ** 2) for fold in (False, True)
    )
    return bool(unsigned < signed)
