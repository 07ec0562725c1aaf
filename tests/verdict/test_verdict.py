"""A good fit is not yet a right answer."""

import tracemalloc

import numpy as np
import pytest
from planted import planted, project, z_scores
from scipy.linalg import null_space

import unproject

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def triangle():
    points = normal(3, 2)
    return (points - points.mean(axis=0))[:, ::-1] * [1, -1], points


def split_signal(d, n):
    """Two points whose difference is a sum of parts that complementary halves of the rows cannot see."""
    directions = normal(n, d)
    signal = null_space(directions[: n // 2])[:, 0] + null_space(directions[n // 2 :])[:, 0]
    return directions, np.array([signal, -signal]) + 1


AMBIGUOUS = {
    "rank": (normal(80, 5) @ normal(5, 8), normal(3, 8)),
    "blocks": (np.kron(np.eye(2), np.ones((20, 3))) * normal(40, 6) @ normal(6, 6), normal(3, 6)),
    "d directions": (normal(6, 6), normal(3, 6)),
    "d directions repeated": (np.tile(normal(6, 6), (5, 1)) * RNG.choice([-1, 2], (30, 1)), normal(3, 6)),
    "too few": (normal(3, 6), normal(3, 6)),
    "triangle": triangle(),
    "hexagon and a stranger": (
        np.array([[1, 0], [0, 1], [1, 1]]),
        np.array([[0, 1], [1, -1], [-1, 0], [5.3, 7.1]]),
    ),
    "split signal": split_signal(12, 15),
    "split signal in 40 dimensions": split_signal(40, 44),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_a_second_solution_is_ambiguous_and_is_shown(name, noise):
    directions, truth = AMBIGUOUS[name]
    values = project(directions, truth, noise)
    result = unproject.recover(directions, values, strict=False, time_limit=5)
    assert result.status == "ambiguous" or (noise and "40" in name and result.status == "failed")
    assert not result.reliable.all()
    for other in result.alternatives[:1] if result.status == "failed" else [result.alternatives[0]]:
        np.testing.assert_allclose(np.sort(directions @ other.T), np.sort(values), atol=1e-4)
        assert unproject.matching_error(other, result.points) > 1e-3


def test_repeats_of_a_direction_are_no_evidence():
    for seed in range(4):
        directions, _, truth = planted(15, 3, 16, seed=seed)
        directions = np.vstack([np.tile(directions[:15], (10, 1)), directions[15:]])
        values = project(directions, truth, 0.003, seed)
        assert unproject.recover(directions, values, strict=False, time_limit=2).status != "solved"


@pytest.mark.parametrize("step", [1, 0.1, np.pi])
def test_an_exact_fit_on_a_grid_can_be_chance(step):
    # Differences of neighbours round a ring: any signs that add up to zero fit exactly.
    ring = np.eye(61, dtype=int) - np.roll(np.eye(61, dtype=int), 1, axis=1)
    truth = np.random.default_rng(0).integers(-20, 20, (2, 60)) * step
    result = unproject.verify(ring[:, :60], project(ring[:, :60], truth), truth)
    assert result.status != "solved"


def test_errors_are_unknown_when_nothing_can_show_the_noise():
    directions, values, _ = planted(4, 1, 4, 0.1)
    assert np.isinf(unproject.recover(directions, values).stderr).all()
    assert np.isfinite(unproject.recover(directions, values, noise=0.1).stderr).all()


def test_a_stray_in_rows_of_equal_length_does_not_bend_the_answer():
    directions, values, truth = planted(10, 3, 100, 1e-3)
    values[17, 1] += 0.7
    result = unproject.recover(directions, values)
    assert z_scores(result, truth).max() < 6
    assert result.stderr.max() < 3e-4
    assert result.unexplained[17].tolist() == [1]


@pytest.mark.parametrize("noise", [0, 0.05])
def test_verify_accepts_the_truth_and_returns_it_unmoved(noise):
    directions, values, truth = planted(10, 4, 100, noise)
    result = unproject.verify(directions, values, truth)
    assert result.status == "solved"
    assert result.points.tolist() == sorted(truth.tolist())
    assert unproject.verify(directions, values, truth.astype(np.float32)).status == "solved"


@pytest.mark.parametrize("noise", [0, 0.05])
def test_verify_rejects_crossed_moved_and_missing_points(noise):
    directions, values, truth = planted(10, 4, 100, noise)
    crossed, moved = truth.copy(), truth.copy()
    crossed[:2, 5:] = truth[1::-1, 5:]
    moved[0, 0] += 1e-3 + 2 * noise
    for points in (crossed, moved, truth[:3], np.vstack([truth, normal(10)])):
        assert unproject.verify(directions, values, points).status != "solved"


@pytest.mark.parametrize(
    ("shape", "noise"), [((10, 30, 80), 0), ((10, 30, 160), 0.01), ((3, 100, 20), 0), ((30, 4, 100), 0.1)]
)
@pytest.mark.parametrize("centred", [False, True])
def test_verify_rejects_the_local_minima_of_sort_and_refit(shape, noise, centred):
    for seed in range(3):
        directions, values, truth = planted(*shape, noise, seed)
        values = np.sort(values - centred * values.mean(axis=1, keepdims=True))
        points = np.random.default_rng(seed).standard_normal(truth.shape)
        for _ in range(100):
            places = np.argsort(np.argsort(directions @ points.T))
            points = np.linalg.lstsq(directions, np.take_along_axis(values, places, 1))[0].T
        assert unproject.matching_error(points, truth - centred * truth.mean(axis=0)) > 0.1
        assert unproject.verify(directions, values, points).status != "solved"


def test_no_noisy_answer_near_the_threshold_is_wrongly_solved():
    rng, solved = np.random.default_rng(1), 0
    for seed in range(80):
        d, k = rng.integers(2, 12), rng.integers(2, 6)
        directions, values, truth = planted(
            d, k, d + rng.integers(1, d * k + 8), 10 ** rng.uniform(-4, -0.5), seed
        )
        result = unproject.recover(directions, values, strict=False, time_limit=0.2, n_jobs=1)
        solved += result.status == "solved"
        assert result.status != "solved" or z_scores(result, truth).max() < 6
    assert 20 < solved < 80


def test_bounds_settle_an_ambiguity_and_reject_points_outside():
    truth = np.array([[3.0, 0.5], [-1.0, 1.0], [-2.0, -1.5]])
    directions = truth[:, ::-1] * [1, -1]
    result = unproject.recover(directions, project(directions, truth), bounds=([-2.5, -2], [3.5, 2]))
    assert unproject.matching_error(result.points, truth) < 1e-12
    directions, values, _ = planted(6, 3, 30)
    assert (
        unproject.recover(directions, values, bounds=(2, 3), strict=False, time_limit=0.5).status == "failed"
    )


def test_verify_needs_no_table_of_all_pairs():
    directions, values, truth = planted(3, 20_000, 6)
    tracemalloc.start()
    result = unproject.verify(directions, values, truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "solved"
    assert peak < 100e6
