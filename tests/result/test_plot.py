"""Pictures and printed forms of a result."""

import io
from dataclasses import replace

import numpy as np
import pytest

import unproject
from unproject._model.design import make_design
from unproject._model.problem import make_problem
from unproject._result.fields import Unexplained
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
    points, residuals, _ = draw(result).axes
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


def ring_of_cameras(n):
    turns = np.outer(np.linspace(0, 2, n), [0.3, 1, 0])
    lens = np.array([[800, 0, 500], [0, 800, 400], [0, 0, 1]])
    return unproject.Cameras([lens] * n, turns, [[0, 0, 6]] * n, [[-0.2, 0.05, 0, 0]] * n)


@pytest.mark.parametrize(
    ("views", "panels"),
    [
        (unproject.Projections(np.random.default_rng(0).normal(size=(6, 3)), offsets=np.arange(6) * 50.0), 3),
        (unproject.Projections(np.random.default_rng(0).normal(size=(6, 2)), period=0.7), 3),
        (unproject.TiltSeries(np.linspace(-60, 60, 21), axis=30), 3),
        (ring_of_cameras(3), 5),
        (ring_of_cameras(9), 8),
    ],
    ids=["offsets", "folded", "tilt series", "3 cameras", "9 cameras"],
)
def test_every_kind_of_view_shows_its_matches_and_residuals(views, panels):
    n, _, d = views.shape
    points = np.random.default_rng(1).uniform(-1, 1, (5, d))
    values = views.project(points)
    values[1] += 0.01
    result = replace(
        solve(d, 4, 8),
        points=points[:4],
        assignment=np.tile(np.arange(4), (n, 1)),
        unexplained=Unexplained(np.tile(np.arange(5) == 4, (n, 1))),
        views=views,
        problem=make_problem(make_design(views, bounds=(-1, 1)), values),
    )
    axes = draw(result).axes
    assert len(axes) == panels
    assert axes[1].lines[2].get_ydata().tolist() == pytest.approx(0.01 * (np.arange(n) == 1), abs=1e-9)
    first = values[0].reshape(5, -1)[:, -1]
    assert np.array_equal(axes[2].collections[0].get_offsets()[:4, 1], first[:4])
    assert axes[2].lines[0].get_ydata()[0] == first[4]


def test_probabilities_are_printed_and_never_rounded_up():
    lines = repr(replace(solve(2, 2, 4), probability=np.array([0.9499, 1.0]))).splitlines()
    assert [line.split()[-2] for line in lines[-3:]] == ["probability", "0.949", ">0.999"]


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
