"""Draws a mixture of regressions: the rows by component on the left, and their residuals on the right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unproject._model.errors import import_extra
from unproject._result.figure import SIZE
from unproject._result.figure.style import PALETTE

if TYPE_CHECKING:
    from unproject._mixture import Mixture, Table

_MARKERS = "os^Dv"
"""These tell components apart where the colours repeat."""
_MOST_ROWS = 5000


def plot_mixture(
    mixture: Mixture,
    table: Table,
    names: Sequence[str],
    response_name: str,
    figure: Any = None,
) -> Any:
    """Draw on a Matplotlib figure, by default a new one from pyplot, and return the figure.

    Each row takes the colour of its likeliest component. With one feature the left panel shows the lines;
    with more, the response against that component's prediction.
    """
    if figure is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=SIZE, layout="constrained")
    shown = np.random.default_rng(0).permutation(len(table.response))[:_MOST_ROWS]
    features, response, kept = table.features[shown], table.response[shown], mixture.explains(table)[shown]
    lines, labels = mixture.estimates.lines(features), mixture.membership(table)[shown].argmax(axis=1)
    single = features.shape[1] == 1
    across = features[:, 0] if single else lines[np.arange(len(shown)), labels]
    left, right = figure.subplots(1, 2)
    for j, (weight, sigma) in enumerate(zip(mixture.estimates.weights, mixture.estimates.sigma, strict=True)):
        own, colour = (labels == j) & kept, PALETTE[j % len(PALETTE)]
        style = {"color": colour, "marker": _MARKERS[j % len(_MARKERS)], "ls": "", "mew": 0, "alpha": 0.7}
        style["ms"] = 5 if len(shown) <= 500 else 2.5
        left.plot(
            across[own], response[own], **style, label=f"{j + 1}: weight {weight:.3g}, sigma {sigma:.3g}"
        )
        right.plot(across[own], (response[own] - lines[own, j]) / sigma, **style)
        if single and own.any():
            ends = np.array([[across[own].min()], [across[own].max()]])
            left.plot(ends, mixture.estimates.lines(ends)[:, j], color=colour, lw=1.2)
    if not kept.all():
        left.plot(across[~kept], response[~kept], "x", color="0.45", ms=5, label="outliers")
    right.axhspan(-2, 2, color="0.93", zorder=0)
    for axes, name in ((left, response_name), (right, "residual / sigma of the row's component")):
        axes.set_xlabel(names[0] if single else "prediction of the row's component", parse_math=False)
        axes.set_ylabel(name, parse_math=False)
    figure.legend(
        loc="outside lower center",
        ncols=min(len(left.get_legend_handles_labels()[0]), 4),
        frameon=False,
        markerscale=1.6,
    )
    title = f"{mixture.k} component{'s' * (mixture.k > 1)}, log-likelihood {mixture.log_likelihood:.2f}"
    figure.suptitle(title, fontweight="bold")
    return figure
