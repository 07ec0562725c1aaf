import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unproject
from unproject._numerics import knapsack, limbs, orthogonal, windows
from unproject._numerics.orthogonal import precise_coordinates, seysen


def to_limbs(integers, count):
    places = [integers >> limbs.LIMB * place for place in range(count)]
    parts = [place % 2**limbs.LIMB for place in places[:-1]] + places[-1:]
    return limbs.carry(np.stack(parts, axis=1).astype(np.int64))


def from_limbs(wide):
    return sum(wide[:, place].astype(object) << limbs.LIMB * place for place in range(wide.shape[1]))


def whole_numbers(draw, rows, columns, bits):
    return np.array(
        [[draw.randint(-(2**bits), 2**bits) for _ in range(columns)] for _ in range(rows)], object
    )


@given(st.integers(2, 110), st.integers(0, 10**6))
def test_coordinates_survive_cancellation_that_float64_cannot(rank, seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    # Each vector is a bit shorter than the one before, until small multiples of those are added.
    graded = np.vstack([whole_numbers(draw, 1, rank + 9, 9 + rank - i) for i in range(rank)])
    mixing = np.tril(rng.integers(-1, 2, (rank, rank)) * (rng.random((rank, rank)) < 2 / rank), -1) + np.eye(
        rank
    )
    mixing[:, 0] = 1
    found = precise_coordinates(to_limbs(mixing.astype(int) @ graded, 1 + rank // limbs.LIMB), rank)
    expected = mixing @ np.linalg.qr(graded.T.astype(float), mode="r").T
    assert found / np.diag(found) == pytest.approx(expected / np.diag(expected), abs=1e-2)
    assert np.abs(np.diag(found)) == pytest.approx(np.abs(np.diag(expected)), rel=1e-3)


def test_seysen_keeps_the_lattice_and_conditions_it():
    before = np.tril(np.random.default_rng(0).uniform(-0.5, 0.5, (300, 300)), -1) + np.eye(300)
    after = before.copy()
    change = seysen(after)
    assert np.array_equal(change, np.tril(change.round(), -1) + np.eye(300))
    np.testing.assert_allclose(change @ before, after, atol=1e-6)
    assert np.linalg.cond(after) < 1e-2 * np.linalg.cond(before)


@given(st.integers(1, 70), st.integers(1, 6), st.sampled_from([1, 30, 50]), st.integers(0, 10**6))
def test_arithmetic_in_limbs_is_that_of_the_integers(inner, count, bits, seed):
    draw = random.Random(seed)
    change = whole_numbers(draw, 3, inner, bits)
    rows = whole_numbers(draw, inner, 5, limbs.LIMB * (count - 1) + 54 - bits)
    wide = to_limbs(rows, count)
    assert np.array_equal(from_limbs(limbs.combine(change.astype(np.int64), wide)), change @ rows)
    assert np.array_equal(from_limbs(limbs.halved(limbs.carry(wide << 7), 7)), rows)
    assert np.array_equal(from_limbs(limbs.widened(wide, 10)), rows)
    assert limbs.to_floats(wide) == pytest.approx(rows.astype(float), rel=1e-14)


@pytest.mark.parametrize(("longest", "float_range"), [(46, 16), (4, 34), (4, 16)])
def test_the_measures_for_large_ranks_also_solve_small_ones(longest, float_range, monkeypatch):
    for module in (knapsack, windows):
        monkeypatch.setattr(module, "WINDOW", 50)
    monkeypatch.setattr(knapsack, "_LONGEST", longest)
    monkeypatch.setattr(orthogonal, "_FLOAT_RANGE", float_range)
    draw = random.Random(0)
    weights, mask = [draw.getrandbits(450) for _ in range(100)], [draw.random() < 0.5 for _ in range(100)]
    target = sum(weight for weight, taken in zip(weights, mask, strict=True) if taken)
    assert unproject.subset_sum(weights, target).tolist() == mask
