"""How a result reads in a terminal and in a notebook."""

from __future__ import annotations

from html import escape

import numpy as np

from unproject._result.fields import ResultFields

_ROWS, _COLUMNS = 10, 6
"""Points and coordinates shown: what fits on a screen beside the summary."""
_COLOURS = {"solved": "#1a7f37", "partial": "#9a6700", "ambiguous": "#9a6700"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(result: ResultFields) -> str:
    """What was found, without the status."""
    k, d = result.points.shape
    if not k:
        return "no points"
    doubtful = k - int(np.count_nonzero(result.reliable))
    return f"{counted(k, 'point')} in {counted(d, 'dimension')}" + f", {doubtful:,} doubtful" * bool(doubtful)


def summary_text(result: ResultFields) -> str:
    """The status, its reason and the main figures, without the points."""
    facts = [f"  {name:<13}{text}" for name, text in _facts(result)]
    return "\n".join([f"{result.status}: {headline(result)}", result.message, *facts])


def result_text(result: ResultFields) -> str:
    """The summary, and the first points."""
    grid = _grid(result)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ["  " + "  ".join(map(str.rjust, row, widths)) for row in grid]
    return "\n".join([summary_text(result), *lines, *_left_out(result)])


def result_html(result: ResultFields) -> str:
    """The same content as `result_text`, for notebooks."""
    colour = _COLOURS.get(result.status, "#cf222e")
    facts = "; ".join(f"{name}: {text}" for name, text in _facts(result))
    rows = [
        "<tr>" + "".join(f"<td>{cell}</td>" if i else f"<th>{cell}</th>" for cell in row) + "</tr>"
        for i, row in enumerate(_grid(result))
    ]
    return (
        f'<div><p><strong style="color:{colour}">{result.status}</strong>: {headline(result)}<br>'
        f"{escape(result.message)}<br><small>{escape(facts)}</small></p>"
        + (f"<table>{''.join(rows)}</table>" if rows else "")
        + "".join(f"<small>{line.strip()}</small>" for line in _left_out(result))
        + "</div>"
    )


def _facts(result: ResultFields) -> list[tuple[str, str]]:
    facts = [("method", result.method)] if result.method else []
    levels = np.asarray(result.noise, dtype=float)
    if levels.size and not np.isnan(levels).any():
        low, high = levels.min(), levels.max()
        facts.append(("noise", f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"))
    if not np.isnan(result.residual):
        facts.append(("residual", f"{result.residual:.3g}"))
    if len(result.points) and (strays := int(np.count_nonzero(result.unexplained.mask))):
        facts.append(("unexplained", counted(strays, "value")))
    if result.alternatives:
        facts.append(("alternatives", counted(len(result.alternatives), "other point set")))
    if result.timed_out:
        facts.append(("time limit", "reached"))
    return facts


def _grid(result: ResultFields) -> list[list[str]]:
    k, d = result.points.shape
    if not k:
        return []
    more = ["..."] * (d > _COLUMNS)
    grid = [[*(f"x{i + 1}" for i in range(min(d, _COLUMNS))), *more, "stderr", "probability", "reliable"]]
    for j, point in enumerate(result.points[:_ROWS]):
        coordinates, error = [f"{value:.6g}" for value in point[:_COLUMNS]], f"{result.stderr[j].max():.2g}"
        chance = _probability(result.probability[j])
        grid.append([*coordinates, *more, error, chance, "yes" if result.reliable[j] else "no"])
    return grid


def _probability(chance: float) -> str:
    """Rounded down, so that a doubtful point never shows the 0.950 of a reliable one."""
    return ">0.999" if chance > 0.999 else f"{np.floor(1000 * chance) / 1000:.3f}"


def _left_out(result: ResultFields) -> list[str]:
    hidden = len(result.points) - _ROWS
    return [f"  and {counted(hidden, 'more point')}"] if hidden > 0 else []
