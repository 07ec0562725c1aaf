"""Pictures and printed forms of a result."""

import io
from dataclasses import replace

import numpy as np
import pytest

import unproject
from unproject.plot import blank_figure


def solve(d, k, n, **options):
    problem = unproject.simulate(d, k, n, **options)
    return unproject.recover(problem.directions, problem.values, strict=False, time_limit=5)


def draw(result):
    figure = result.plot(blank_figure())
    figure.savefig(io.BytesIO(), dpi=20)
    return figure


def test_points_lie_on_their_back_projected_lines():
    result = solve(2, 4, 5)
    points, residuals = draw(result).axes
    assert np.array_equal(points.lines[0].get_xydata(), result.points)
    segments = np.array(points.collections[-1].get_segments())
    along, towards = segments[:, 1] - segments[:, 0], result.points[:, None] - segments[:, 0]
    areas = np.abs(along[:, 0] * towards[..., 1] - along[:, 1] * towards[..., 0])
    assert (len(segments), (areas < 1e-9).sum(axis=1).tolist()) == (20, [5] * 4)
    assert np.abs(residuals.lines[0].get_ydata()).max() < 1e-12


def test_doubtful_points_and_unexplained_values_are_marked():
    result = solve(2, 5, 8, noise=1e-3, clutter=0.3)
    figure = draw(replace(result, reliable=np.arange(len(result.points)) > 0))
    legend = " ".join(text.get_text() for text in figure.legends[0].get_texts())
    assert "doubtful" in legend
    assert len(figure.axes[0].collections[-1].get_segments()) == result.unexplained.mask.sum() > 0


@pytest.mark.parametrize("shape", [(1, 3, 2), (2, 1, 3), (3, 4, 5), (6, 2, 8), (4, 3, 2)])
def test_every_shape_draws(shape):
    result = solve(*shape)
    assert draw(result).get_suptitle().startswith(result.status)


def test_phase_residuals_are_of_magnitudes():
    directions = np.random.default_rng(0).standard_normal((12, 5))
    result = unproject.recover_phase(directions, np.abs(directions @ np.arange(5)))
    assert np.abs(draw(result).axes[1].lines[0].get_ydata()).max() < 1e-12


def test_no_points_draws_and_prints():
    result = unproject.recover(np.eye(3), np.full((3, 1), np.nan), strict=False)
    assert draw(result).get_suptitle() == repr(result).splitlines()[0] == "failed: no points"


def test_a_large_result_prints_briefly():
    text = repr(solve(2, 40, 4))
    assert text.startswith("solved: 40 points in 2 dimensions")
    assert text.endswith("and 30 more points")


def test_text_stays_text_in_a_notebook():
    html = replace(solve(2, 2, 4), message="<script>")._repr_html_()
    assert "&lt;script&gt;" in html
    assert html.count("<tr>") == 3
