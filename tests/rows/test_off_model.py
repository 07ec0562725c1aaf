"""Data that is a little off the model gets the right points, or says that it has none."""

import numpy as np
import pytest
from planted import assert_within_errors, planted, project

import unproject
from benchmarks._off_model import KINDS

COUNT = 8


@pytest.mark.parametrize("name", [name for name in KINDS if name != "near_threshold"])
def test_each_kind_is_solved_rightly_or_not_at_all(name):
    draw, share = KINDS[name]
    solved = 0
    for seed in range(COUNT):
        rng = np.random.default_rng([7, seed])
        case = draw(rng)
        result = case.solve(rng, time_limit=10)
        assert case.marks(result)[1][result.reliable].all()
        assert result.status != "solved" or case.is_right(result)
        assert share or result.status != "solved"
        solved += result.status == "solved"
    assert solved >= int(share * COUNT)


def test_probabilities_near_the_threshold_tell_real_points_from_false():
    marks = []
    for seed in range(50):
        rng = np.random.default_rng([7, seed])
        case = KINDS["near_threshold"][0](rng)
        result = case.solve(rng, time_limit=0.3)
        marks += zip(result.probability, case.marks(result)[0], strict=True)
    probability, real = np.array(marks).T
    assert np.mean(probability > 0.95) > 0.5
    assert real[probability > 0.95].mean() > 0.97
    assert real[probability < 0.2].mean() < 0.7


@pytest.mark.parametrize("name", ["local_magnitudes", "twins", "strays_in_full_rows", "ragged_rows"])
def test_verify_agrees_with_recover(name):
    for seed in range(3):
        rng = np.random.default_rng([8, seed])
        case = KINDS[name][0](rng)
        result = case.solve(rng)
        values, points = case.values, result.points
        if case.magnitudes:
            values, points = np.column_stack([values, -values]), np.vstack([points, -points])
        assert unproject.verify(case.views, values, points, case.options.get("noise")).status == result.status


def test_a_row_that_is_set_aside_leaves_its_coordinate_unchecked():
    directions, _, truth = planted(6, 3, 80)
    directions[3:, 0] = 0
    values = project(directions, truth, 1e-3)
    values[:3, 0] += [5, -7, 9]
    assert unproject.recover(directions, values, strict=False, time_limit=2).status != "solved"


def test_a_further_point_among_the_leftovers_is_not_passed_over():
    directions, values, truth = planted(8, 4, 150, 0.01)
    result = unproject.verify(directions, values, truth[:3])
    assert result.status == "partial"
    assert result.reliable.all()
    assert result.unexplained.mask.sum() == 150


def test_each_value_is_weighted_by_its_own_noise():
    rng, (directions, _, truth) = np.random.default_rng(0), planted(10, 3, 200)
    noise = rng.choice([0.002, 0.05], (200, 3))
    values = directions @ truth.T + noise * rng.standard_normal((200, 3))
    result = unproject.recover(directions, unproject.Observations(values, noise=noise))
    assert_within_errors(result, truth)
    assert result.stderr.max() < 5e-4


def test_noise_need_not_follow_the_lengths_of_the_directions():
    rng, (directions, _, truth) = np.random.default_rng(0), planted(20, 1, 200)
    directions *= 10 ** rng.uniform(-1.5, 0, (200, 1))
    result = unproject.recover_phase(
        directions, np.abs(directions @ truth[0] + 1e-3 * rng.standard_normal(200))
    )
    assert_within_errors(result, truth * np.sign(result.points @ truth.T))
    assert result.noise == pytest.approx(1e-3, rel=0.2)
