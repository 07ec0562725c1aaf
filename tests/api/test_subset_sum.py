import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unproject


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n", "bits"), [(60, 200), (40, 60), (100, 500)])
def test_long_integer_weights(n, bits, seed):
    draw = random.Random(seed)
    weights, mask = [draw.getrandbits(bits) for _ in range(n)], [draw.random() < 0.5 for _ in range(n)]
    target = sum(weight for weight, chosen in zip(weights, mask, strict=True) if chosen)
    assert unproject.subset_sum(weights, target).tolist() == mask
    with pytest.raises(unproject.RecoveryError, match="No subset"):
        unproject.subset_sum(weights, target + 1)


@pytest.mark.parametrize("n", [5, 25, 34])
def test_real_weights(n):
    rng = np.random.default_rng(n)
    weights, mask = rng.standard_normal(n), rng.random(n) < 0.5
    assert np.array_equal(unproject.subset_sum(weights, weights[mask].sum()), mask)


def test_fractions_and_short_decimals():
    assert unproject.subset_sum(
        [Fraction(1, 3), Fraction(1, 7), Fraction(1, 2)], Fraction(5, 6)
    ).tolist() == [1, 0, 1]
    assert unproject.subset_sum([0.1, 0.2, 0.7], 0.3).tolist() == [1, 1, 0]


def test_too_few_digits_are_refused():
    weights = np.random.default_rng(0).random(60)
    with pytest.raises(unproject.RecoveryError, match="too few digits"):
        unproject.subset_sum(weights, weights[::2].sum(), time_limit=2)


@given(st.lists(st.tuples(st.integers(-50, 50), st.booleans()), min_size=1, max_size=12))
def test_small_problems_always_get_a_subset_that_adds_up(pairs):
    weights, mask = map(np.array, zip(*pairs, strict=True))
    assert weights[unproject.subset_sum(weights, weights[mask].sum())].sum() == weights[mask].sum()


@pytest.mark.parametrize(
    ("weights", "target"), [([], 1), ([[1, 2]], 1), ([1, 2], [3]), ([1, "x"], 1), ([1] * 200_000, 1)]
)
def test_bad_input(weights, target):
    with pytest.raises(unproject.InputError):
        unproject.subset_sum(weights, target)
