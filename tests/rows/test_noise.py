from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import assert_within_errors, planted, project, z_scores
from scipy.special import logsumexp

import unproject
from unproject._rows.permutations import posterior


@given(st.integers(1, 7), st.floats(-4, 2), st.integers(0, 10**6))
def test_the_posterior_agrees_with_a_sum_over_all_permutations(k, log_variance, seed):
    rng, variance = np.random.default_rng(seed), 10.0**log_variance
    predicted, values = rng.standard_normal((1, k)), np.sort(rng.standard_normal((1, k)))
    arranged = np.array(list(permutations(values[0])))
    logs = -((arranged - predicted) ** 2).sum(axis=1) / (2 * variance)
    weights = np.exp(logs - logsumexp(logs))
    found = posterior(predicted, values, variance)
    np.testing.assert_allclose(found.mean[0], weights @ arranged, atol=1e-3)
    np.testing.assert_allclose(
        found.variance[0], weights @ arranged**2 - (weights @ arranged) ** 2, atol=1e-3
    )
    np.testing.assert_allclose(found.log_weight, logsumexp(logs), atol=1e-3)


def test_long_tangled_rows_approach_the_uniform_posterior():
    values = np.linspace(-1, 1, 40)[None]
    found = posterior(values * 1e-3, values, 10.0)
    assert np.abs(found.mean).max() < 0.01
    np.testing.assert_allclose(found.variance, values.var(), rtol=0.01)


@pytest.mark.parametrize(
    ("shape", "noise", "most"),
    [((50, 4, 300), 0.1, 1.2), ((20, 4, 4000), 0.3, 1.3), ((10, 30, 160), 0.01, 1.15)],
)
def test_errors_are_near_those_of_true_labels_and_intervals_cover(shape, noise, most):
    ratios, scores = [], []
    for seed in range(6):
        directions, _, truth = planted(*shape, seed=seed)
        labelled = directions @ truth.T + noise * np.random.default_rng(seed).standard_normal(shape[:0:-1])
        result = unproject.recover(directions, np.sort(labelled))
        oracle = np.linalg.lstsq(directions, labelled)[0].T
        ratios.append(
            unproject.matching_error(result.points, truth) / unproject.matching_error(oracle, truth)
        )
        scores.append(z_scores(result, truth))
        assert result.noise == pytest.approx(noise, rel=0.1)
    assert np.median(ratios) < most
    assert 0.92 < np.mean(np.array(scores) < 1.96) < 0.98


def test_noise_that_differs_by_measurement_is_weighted():
    directions, _, truth = planted(10, 3, 200)
    noise = np.where(np.arange(200) % 2, 0.5, 0.002)
    values = directions @ truth.T + noise[:, None] * np.random.default_rng(0).standard_normal((200, 3))
    result = unproject.recover(directions, values, noise=noise)
    assert_within_errors(result, truth)
    assert result.stderr.max() < 5e-4
    assert np.array_equal(result.noise, noise)


def test_noise_in_the_units_of_each_row_is_recognised():
    directions, values, truth = planted(10, 3, 100, 0.01)
    units = 10.0 ** np.random.default_rng(0).uniform(-4, 4, (100, 1))
    result = unproject.recover(directions * units, values * units)
    assert_within_errors(result, truth)
    assert result.stderr.max() < 3e-3


def test_overstated_noise_is_solved_and_understated_noise_is_named():
    directions, values, truth = planted(10, 3, 100, 0.01)
    assert_within_errors(unproject.recover(directions, values, noise=0.05), truth)
    result = unproject.recover(directions, values, noise=0.001)
    assert_within_errors(result, truth)
    assert result.noise == pytest.approx(0.01, rel=0.2)
    assert "times what was stated" in result.message


def test_atoms_of_a_protein(outside_data):
    atoms = np.loadtxt(outside_data / "pdb_1a8o_atoms.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4))
    directions = np.random.default_rng(0).standard_normal((120, 3))
    exact = unproject.recover(directions[:4], project(directions[:4], atoms))
    assert unproject.matching_error(exact.points, atoms) < 1e-12
    assert_within_errors(unproject.recover(directions, project(directions, atoms, 0.01)), atoms)
