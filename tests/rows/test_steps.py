"""The engine's kernels and small steps, against plain versions."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from unproject._numerics.least_squares import LeastSquares
from unproject._numerics.matching import pair_points
from unproject._numerics.scaling import unrepeated_rows
from unproject._rows.alignment import align
from unproject._rows.alternation import ranks, row_order
from unproject._rows.level import Sample, infer_level
from unproject._rows.seams import trades

SEEDS = st.integers(0, 10**6)


@given(st.integers(1, 5), st.integers(0, 6), SEEDS)
def test_alignment_is_the_best_matching_that_keeps_the_order(k, m, seed):
    rng = np.random.default_rng(seed)
    predicted, values = np.sort(rng.standard_normal(k)), np.sort(rng.standard_normal(m))
    gains = 3 - 2.5 * np.log1p(((values - predicted[:, None]) / 0.2) ** 2 / 4)
    best = max(
        gains[list(points), list(taken)].sum()
        for size in range(min(k, m) + 1)
        for points in combinations(range(k), size)
        for taken in combinations(range(m), size)
    )
    ones = np.ones((1, k))
    places = align(predicted[None], np.append(values, np.nan)[None], 0.2 * ones, 3 * ones, 4, None)[0]
    assert gains[places >= 0, places[places >= 0]].sum() == pytest.approx(best)


def test_alignment_follows_a_long_row_past_its_faults():
    predicted = np.arange(200.0)
    values = np.sort(np.append(np.delete(predicted, np.arange(20, 200, 9)), np.arange(5) + 0.5))
    places = align(predicted[None], values[None], np.full((1, 200), 0.01), np.full((1, 200), 5.0), 4, None)[0]
    assert np.array_equal(places >= 0, np.isin(predicted, values))
    assert np.array_equal(values[places[places >= 0]], predicted[places >= 0])


@given(SEEDS)
def test_a_block_that_is_turned_over_is_a_seam(seed):
    rng = np.random.default_rng(seed)
    fit = LeastSquares(block_diag(rng.standard_normal((30, 4)), rng.standard_normal((40, 5))))
    difference = rng.standard_normal(9)
    move = next(trades(fit, fit.basis @ fit.basis.T, fit.matrix @ difference, 1e-4))
    signs = (difference + 2 * move) / difference
    np.testing.assert_allclose(signs * signs[0], np.repeat([1, -1], [4, 5]), atol=1e-6)
    assert fit.local


def test_dense_directions_have_no_seams():
    fit = LeastSquares(np.random.default_rng(0).standard_normal((200, 20)))
    assert not fit.local
    assert not list(trades(fit, fit.basis @ fit.basis.T, fit.matrix @ np.ones(20), 1e-3))


@pytest.mark.parametrize(
    ("hint", "vouched", "excess"), [(1.05, True, False), (0.2, False, True), (5, False, False)]
)
def test_a_hint_is_pooled_only_if_it_agrees(hint, vouched, excess):
    level = infer_level(Sample(200.0, 200), [Sample(50 * hint**2, 50)], 0.0)
    assert (level.vouched, level.excess) == (vouched, excess)
    assert level.noise == pytest.approx(1, rel=0.02)


@given(st.sampled_from([1, 7, 600]), st.integers(1, 9), SEEDS)
def test_twins_are_found_once_each_even_among_copies(k, copies, seed):
    rng = np.random.default_rng(seed)
    points = np.tile(rng.standard_normal((k, 3)), (copies, 1))
    others = rng.permutation(points + 1e-7 * rng.standard_normal(points.shape))
    others[0] += 1e-3
    twins = pair_points(points, np.full(points.shape, 1e-6), others)
    assert sorted(twins) == [-1, *range(1, len(points))]


def test_repeats_are_thinned_and_a_dense_fan_is_not():
    rng = np.random.default_rng(0)
    repeats = np.tile(rng.standard_normal((4, 3)), (200, 1)) * rng.choice([-2, 1], (800, 1))
    assert unrepeated_rows(repeats + 1e-5 * rng.standard_normal((800, 3)), 1e-3).tolist() == [0, 1, 2, 3]
    angles = np.linspace(0, np.pi, 5000)
    assert len(unrepeated_rows(np.column_stack([np.cos(angles), np.sin(angles)]), 1.0)) == 5000


@given(st.integers(1, 14), SEEDS)
def test_short_rows_are_ordered_as_numpy_orders_them(k, seed):
    rows = np.random.default_rng(seed).permuted(
        np.tile(np.append(np.arange(k - 1.0), np.nan), (5, 1)), axis=1
    )
    assert np.array_equal(row_order(rows), np.argsort(rows))
    assert np.array_equal(ranks(rows), np.argsort(np.argsort(rows)))


@pytest.mark.parametrize(("n", "d"), [(31, 30), (60, 20), (600, 100)])
def test_least_squares_agrees_with_numpy(n, d):
    rng = np.random.default_rng(0)
    matrix, targets = rng.standard_normal((n, d)), rng.standard_normal((n, 2))
    fit, inverse = LeastSquares(matrix), np.linalg.pinv(matrix)
    np.testing.assert_allclose(fit.solve(targets), inverse @ targets, atol=1e-11)
    np.testing.assert_allclose(fit.misfit(targets), targets - matrix @ inverse @ targets, atol=1e-11)
    np.testing.assert_allclose(fit.leverage, np.diag(matrix @ inverse), atol=1e-5)
