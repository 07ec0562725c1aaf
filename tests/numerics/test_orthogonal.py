import math
import random

import flint
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unproject
from unproject._numerics import knapsack
from unproject._numerics.orthogonal import combine, precise_coordinates, seysen


@given(st.integers(2, 70), st.integers(0, 10**6))
def test_precise_lengths_survive_cancellation_that_float64_cannot(rank, seed):
    rng = np.random.default_rng(seed)
    basis = rng.integers(-9, 10, (rank, rank + 3))
    basis[0] = rng.integers(-(2**57), 2**57, rank + 3)
    basis[1:] += rng.integers(1, 9, (rank - 1, 1)) * basis[0]
    exact = flint.fmpz_mat(basis.tolist())
    volume = math.log(int((exact * exact.transpose()).det())) / 2
    assert np.log(np.diag(precise_coordinates(basis, rank))).sum() == pytest.approx(volume, abs=1e-8)


def test_seysen_keeps_the_lattice_and_conditions_it():
    before = np.tril(np.random.default_rng(0).uniform(-0.5, 0.5, (300, 300)), -1) + np.eye(300)
    after = before.copy()
    change = seysen(after)
    assert np.array_equal(change, np.tril(change.round(), -1) + np.eye(300))
    np.testing.assert_allclose(change @ before, after, atol=1e-6)
    assert np.linalg.cond(after) < 1e-2 * np.linalg.cond(before)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 10**6))
def test_combining_rows_is_the_integer_product(count, inner, seed):
    rng = np.random.default_rng(seed)
    change, rows = rng.integers(-1, 2, (count, inner)) * 2**20, rng.integers(-(2**62), 2**62, (inner, 5))
    assert np.array_equal(combine(change, rows), change @ rows)


@pytest.mark.parametrize("limits", [{"_FLOAT_RANGE": 0}, {"_TALLEST": 7}])
def test_the_measures_for_large_ranks_also_solve_small_ones(limits, monkeypatch):
    for name, value in {"_WINDOW": 50, **limits}.items():
        monkeypatch.setattr(knapsack, name, value)
    draw = random.Random(0)
    weights, mask = [draw.getrandbits(450) for _ in range(100)], [draw.random() < 0.5 for _ in range(100)]
    target = sum(weight for weight, taken in zip(weights, mask, strict=True) if taken)
    assert unproject.subset_sum(weights, target).tolist() == mask
