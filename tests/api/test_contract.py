"""What every solver in the table owes its callers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import assert_exact, planted, project

import unproject
from unproject.solvers import METHODS

SHAPES = {"lattice": (12, 3, 14), "join": (4, 6, 5), "search": (2, 5, 5), "auto": (12, 3, 13)}
SHAPES["guided-lattice"] = (40, 3, 54)


def case(method, seed=0):
    return planted(*SHAPES.get(method, (6, 3, 400)), seed=seed)


@pytest.mark.parametrize("method", METHODS)
def test_planted_points_come_back_and_inputs_stay_unchanged(method):
    directions, values, truth = case(method)
    directions.flags.writeable = values.flags.writeable = False
    result = unproject.recover(directions, values, method=method)
    assert_exact(result, truth)
    assert method in ("auto", result.method)
    assert np.array_equal(np.lexsort(result.points.T[::-1]), np.arange(len(truth)))
    np.testing.assert_allclose(
        np.take_along_axis(values, result.assignment, 1), directions @ result.points.T, atol=1e-9
    )
    assert [len(row) for row in result.unexplained] == [0] * len(values)
    assert result.reliable.all()
    assert not result.timed_out


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1)])
def test_scaling_shifting_and_reordering_change_nothing(method, scale, shift):
    directions, _, truth = case(method, seed=1)
    truth = (truth + shift) * scale
    directions = np.random.default_rng(0).permutation(directions)
    assert_exact(unproject.recover(directions, project(directions, truth), method=method), truth)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [None, 1e-3])
def test_values_from_no_points_are_never_solved(method, noise):
    directions, values, _ = case(method)
    values = np.random.default_rng(0).standard_normal(values.shape)
    result = unproject.recover(directions, values, noise=noise, method=method, strict=False, time_limit=0.5)
    assert result.status == "failed"
    assert not result.reliable.any()


@pytest.mark.parametrize(("shape", "noise"), [((10, 10, 28), 0), ((60, 3, 95), 0), ((20, 4, 70), 0.1)])
def test_a_seed_gives_one_answer_on_any_number_of_threads(shape, noise):
    for seed in range(3):
        directions, values, _ = planted(*shape, noise, seed)
        first, *others = (unproject.recover(directions, values, n_jobs=n, strict=False) for n in (1, 2, 5))
        for other in others:
            assert (other.status, other.method) == (first.status, first.method)
            assert np.array_equal(other.points, first.points)


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 20), st.integers(-30, 30), st.integers(0, 10**6))
def test_clean_data_is_solved_rightly_or_not_at_all(d, k, n, exponent, seed):
    directions, values, truth = planted(d, k, n, seed=seed)
    result = unproject.recover(directions, values * 10.0**exponent, strict=False)
    if n > d or (n == d and 1 in (k, d)):
        assert_exact(result, truth * 10.0**exponent, 1e-8)
    else:
        assert result.status == "ambiguous"


def test_plan_ranks_the_solvers_and_gives_reasons_for_the_rest():
    directions, values, _ = planted(40, 4, 54)
    entries = unproject.plan(directions, values)
    assert sorted(entry.method for entry in entries) == sorted(METHODS[1:])
    assert entries[0].method == unproject.recover(directions, values).method == "lattice"
    assert unproject.plan(directions, values, k="auto") == entries
    assert "combinations" in next(entry.refusal for entry in entries if entry.method == "join")


@pytest.mark.parametrize(
    ("d", "k", "noise"), [(20, 3, 0), (120, 2, 0), (3, 200, 0), (30, 4, 0.1), (8, 12, 0.02), (5, 1, 0)]
)
def test_the_advised_number_of_measurements_is_enough(d, k, noise):
    advice = unproject.advise(d, k, noise=noise)
    problems = [planted(d, k, advice.measurements, noise, seed) for seed in range(5)]
    results = [
        (unproject.recover(*problem[:2], strict=False, time_limit=5), problem[2]) for problem in problems
    ]
    right = [
        r.status == "solved" and unproject.matching_error(r.points, x) < 1e-8 + 2 * noise for r, x in results
    ]
    assert sum(right) >= 4
    assert advice.measurements < 2 * d * k
    assert advice.for_every_signal == (2 * d - 1 if k == 2 else None)
