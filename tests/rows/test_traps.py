"""Fits that look right and are not."""

import numpy as np
import pytest
from planted import assert_exact, planted, project
from scipy.fft import dst
from scipy.linalg import hadamard

import unproject
from unproject._model.context import make_context
from unproject._model.design import make_design
from unproject._model.evidence import Candidate
from unproject._model.problem import make_problem
from unproject._planning.engines import judge
from unproject._rows.faults import read_faulty
from unproject._rows.frame import make_frame

OPTIONS = {"strict": False, "n_jobs": 1}


@pytest.mark.parametrize("shape", [(2, 2, 20), (3, 2, 50), (2, 3, 30)])
@pytest.mark.parametrize("centred", [False, True])
def test_values_from_no_points_give_no_reliable_point(shape, centred):
    (d, k, n), rng = shape, np.random.default_rng(0)
    for _ in range(4):
        directions, values = rng.standard_normal((n, d)), rng.standard_normal((n, k))
        values -= centred * values.mean(axis=1, keepdims=True)
        assert not unproject.recover(directions, values, time_limit=0.1, **OPTIONS).reliable.any()


@pytest.mark.parametrize(
    ("shape", "shift", "count"),
    [((3, 4, 14), 0, 2), ((2, 3, 40), 0, 15), ((5, 6, 30), 1000, 5), ((1, 3, 11), 1000, 1)],
)
def test_gross_zeros_do_not_pass_for_noise(shape, shift, count):
    for seed in range(6):
        (directions, _, truth), rng = planted(*shape, seed=seed), np.random.default_rng(seed)
        values = project(directions, truth + shift)
        values.flat[rng.permutation(values.size)[:count]] = 0
        assert_exact(unproject.recover(directions, values), truth + shift)


def test_zeros_in_most_rows_are_no_sure_point():
    directions, truth = np.array([[1.0], [-1], [2], [3], [-2], [4]]), np.array([[-1.9], [0.8], [-1.1], [2.5]])
    values = directions @ truth.T
    values[:4, 3] = 0
    problem, points = make_problem(make_design(directions), values), np.vstack([truth[:3], [0]])
    reading = read_faulty(problem, make_frame(problem).scaling, points, None, make_context().deadline)
    assert (reading.unchecked > 0.5).tolist() == [False, False, False, True]


def test_a_point_that_misses_most_rows_gives_way_to_the_values_left_over():
    rng = np.random.default_rng(0)
    directions, truth = rng.integers(-1, 2, (80, 6)), rng.integers(-2, 3, (4, 6))
    values, ghost = np.column_stack([directions @ truth.T, np.full(80, np.nan)]), truth.copy()
    values[0, 4], ghost[0, 0] = 0.5, 3
    assert unproject.verify(directions, values, truth).status == "solved"
    result = unproject.verify(directions, values, ghost)
    assert result.reliable.sum() == 3
    assert result.status == "failed"


@pytest.mark.parametrize("shape", [(100, 3, 130), (200, 2, 230)])
def test_wrong_labels_that_hold_each_other_in_place_do_not_pass_for_noise(shape):
    solved = 0
    for seed in range(40):
        directions, _, truth = planted(*shape, seed=seed)
        exact = directions @ (truth - truth.mean(axis=0)).T
        blurred = exact + 0.17 * np.random.default_rng(seed).standard_normal(exact.shape)
        labelled = np.take_along_axis(np.sort(exact), blurred.argsort().argsort(), axis=1)
        problem = make_problem(make_design(directions), exact)
        start = Candidate(np.linalg.lstsq(directions, labelled)[0].T)
        result = judge(problem, start, make_context(), "given", None).result
        if result.status == "solved":
            assert_exact(result, truth - truth.mean(axis=0))
            solved += 1
    assert solved >= 25


def test_a_rival_that_lags_far_is_no_twin_where_chance_promises_many():
    statuses = []
    for seed in range(12):
        directions, values, truth = planted(8, 4, 14, 0.01, seed)
        statuses.append(unproject.verify(directions, values, truth).status)
    assert statuses.count("solved") >= 10


@pytest.mark.parametrize("k", [8, 17])
def test_a_skewed_polygon_has_a_twin(k):
    angles, fan = (2 * np.arange(k) + 0.5) * np.pi / k, np.arange(k) * np.pi / k
    skew = np.array([[1.2, 0.4], [-0.1, 0.8]])
    points = np.column_stack([np.cos(angles), np.sin(angles)]) @ skew.T
    directions = np.column_stack([np.cos(fan), np.sin(fan)]) @ np.linalg.inv(skew)
    for seed in range(5):
        assert not unproject.verify(
            directions, project(directions, points, 0.012, seed), points
        ).reliable.any()


def test_a_sparse_signal_under_hadamard_masks_can_have_a_twin():
    rng, statuses = np.random.default_rng(0), []
    for _ in range(60):
        directions = np.vstack([hadamard(16) * rng.choice([-1, 1], 16) for _ in range(3)])
        signal = np.zeros(16)
        signal[rng.permutation(16)[:4]] = rng.standard_normal(4)
        result = unproject.recover_phase(directions, np.abs(directions @ signal), **OPTIONS)
        assert result.status != "solved" or np.allclose(np.abs(result.points @ signal), signal @ signal)
        statuses.append(result.status)
    assert statuses.count("ambiguous") >= 3
    assert statuses.count("solved") >= 30


def test_message_passing_does_not_lead_on_local_directions():
    directions = dst(np.eye(120), axis=0)[:, :40]
    values = np.outer(directions @ np.random.default_rng(0).standard_normal(40), [1, -1])
    assert unproject.plan(directions, values)[0].method == "douglas-rachford"


def test_the_means_of_many_exact_values_show_no_noise():
    directions, _, truth = planted(3, 20_000, 8)
    assert make_frame(make_problem(make_design(directions), directions @ (truth + 3).T)).exact
