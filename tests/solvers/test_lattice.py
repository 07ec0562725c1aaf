from fractions import Fraction

import flint
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import assert_exact, planted, project

import unproject
from unproject._model.context import Deadline
from unproject._numerics.exact import from_flint, refine, to_flint
from unproject._numerics.reduction import _enumerate, bkz, lll


@pytest.mark.parametrize("shape", [(20, 4, 220), (30, 4, 450), (100, 2, 600), (60, 4, 1600), (200, 2, 1800)])
def test_d_plus_one_precise_measurements(shape):
    d, k, bits = shape
    data = unproject.simulate(d, k, d + 1, bits=bits)
    assert_exact(unproject.recover(data.directions, data.values), data.points, 1e-14)


@pytest.mark.parametrize(
    "shape", [(30, 2, 31), (100, 2, 108), (150, 2, 176), (40, 3, 45), (30, 4, 38), (10, 6, 12), (5, 10, 7)]
)
def test_float64_with_a_few_spare_measurements(shape):
    for seed in range(4):
        directions, values, truth = planted(*shape, seed=seed)
        assert_exact(unproject.recover(directions, values, method="lattice"), truth)


@pytest.mark.parametrize("rounding", [np.float32, lambda values: values.round(6)])
@pytest.mark.parametrize("centred", [False, True])
def test_short_numbers_need_no_stated_precision(rounding, centred):
    directions, _, truth = planted(20, 2 if centred else 3, 29)
    truth = truth - centred * truth.mean(axis=0)
    assert_exact(
        unproject.recover(directions, rounding(project(directions, truth)), method="lattice"), truth, 1e-5
    )


@pytest.mark.parametrize("noise", [2e-15, 1e-13, 1e-10, 1e-7])
def test_faint_noise_on_magnitudes_need_not_be_stated(noise):
    directions, _, (signal,) = planted(100, 1, 112)
    magnitudes = np.abs(project(directions, signal[None], noise))[:, 0]
    (found,) = unproject.recover_phase(directions, magnitudes, method="lattice").points
    assert min(np.abs(found - signal).max(), np.abs(found + signal).max()) < 1e-13 + 10 * noise


@pytest.mark.parametrize("noise", [1e-14, 1e-10])
def test_faint_noise_on_centred_rows_need_not_be_stated(noise):
    directions, values, truth = planted(30, 4, 42, noise)
    result = unproject.recover(directions, values - values.mean(axis=1, keepdims=True), method="lattice")
    assert_exact(result, truth - truth.mean(axis=0), 100 * noise)


@pytest.mark.parametrize(("d", "bits"), [(100, 62), (60, 20)])
def test_exact_products_carry_more_bits_than_are_written(d, bits):
    rng = np.random.default_rng(0)
    directions, truth = (rng.integers(-(2**bits), 2**bits, (rows, d)).astype(object) for rows in (d + 1, 2))
    result = unproject.recover(directions, project(directions, truth))
    assert result.status == "solved"
    found = result.precise_points if bits > 53 else result.points.round()
    assert found.tolist() == sorted(truth.tolist())


def test_float64_directions_with_precise_values():
    data = unproject.simulate(30, 3, 31, bits=400)
    directions = data.directions.astype(float)
    values = project(np.frompyfunc(Fraction, 1, 1)(directions), data.points)
    assert_exact(unproject.recover(directions, values), data.points, 1e-14)


def test_a_hopeless_case_says_what_it_lacks():
    directions, values, _ = planted(100, 4, 101)
    with pytest.raises(
        unproject.RecoveryError, match=r"\d+ more measurements, or about \d+ more digits"
    ) as caught:
        unproject.recover(directions, values)
    assert not caught.value.result.timed_out


def triangle_of(basis):
    return np.ascontiguousarray(np.linalg.qr(basis.T.astype(float), mode="r").T)


@given(st.integers(2, 14), st.integers(0, 10**6), st.sampled_from([2, 8]))
def test_reduction_keeps_the_lattice_and_meets_the_lovasz_condition(rank, seed, block):
    original = np.column_stack(
        [np.random.default_rng(seed).integers(2**24, size=rank), np.eye(rank, dtype=np.int64)]
    )
    basis, slots, triangle = original.copy(), np.arange(rank), triangle_of(original)
    lll(triangle, basis, slots, 0, rank, 0.99, 10**6)
    if block > 2:
        bkz(triangle, basis, slots, 0, rank - 1, block, 10**6)
        lll(triangle, basis, slots, 0, rank, 0.99, 10**6)
    assert flint.fmpz_mat(basis.tolist()).hnf() == flint.fmpz_mat(original.tolist()).hnf()
    fresh = triangle_of(basis[slots])
    lengths = np.diag(fresh) ** 2
    assert np.all(lengths[1:] + np.diag(fresh, -1) ** 2 >= 0.989 * lengths[:-1])


@given(st.integers(0, 10**6))
def test_enumeration_finds_the_shortest_vector(seed):
    rng = np.random.default_rng(seed)
    triangle = np.tril(rng.uniform(-0.5, 0.5, (6, 6)), -1) + np.eye(6)
    triangle *= 0.85 ** np.arange(6)
    choices = np.mgrid[(slice(-3, 4),) * 6].reshape(6, -1).T
    least = np.partition(((choices @ triangle) ** 2).sum(axis=1), 1)[1]
    shortest = np.empty(6)
    assert _enumerate(triangle, 0, 6, shortest, 10**6)[1] == (least < 0.99)
    assert least >= 0.99 or np.isclose(((shortest @ triangle) ** 2).sum(), least)


def test_reduction_stays_exact_where_float64_would_overflow():
    # The multiplier times the first row passes 2**53, and the reduced row is small again.
    first = np.array([2**31 + 1, 3], dtype=np.int64)
    basis = np.array([first, first * (2**30 + 7) + [1, 1]])
    determinant = flint.fmpz_mat(basis.tolist()).det()
    triangle = np.array([[2.0**31, 0], [2.0**31 * (2**30 + 7), 1.0]])
    lll(triangle, basis, np.arange(2), 0, 2, 0.99, 1)
    assert basis[1].tolist() == [1, 1]
    assert flint.fmpz_mat(basis.tolist()).det() == determinant


@given(st.integers(1, 8), st.integers(60, 4000), st.sampled_from([0, 2500]), st.integers(0, 10**6))
def test_refinement_agrees_with_an_exact_solve(d, bits, extra, seed):
    rng = np.random.default_rng(seed)
    matrix, targets = (rng.integers(-(10**9), 10**9, (d, width)).astype(object) for width in (d, 2))
    floats, below = matrix.astype(float) / 7, 7 << extra
    matrix, targets = (matrix << extra) + matrix * 3 ** (extra // 2) * (extra > 0), targets << extra
    fit = refine(
        to_flint(matrix), to_flint(targets), below, lambda y: np.linalg.solve(floats, y), bits, Deadline(60)
    )
    exact = [Fraction(int(x.p), int(x.q)) for x in to_flint(matrix).solve(to_flint(targets)).entries()]
    found = from_flint(fit.numerators).ravel() * Fraction(1, 1 << fit.shift)
    assert max(abs(found - exact)) < Fraction(2**20, 2**bits)


def test_k_is_evident_in_clean_rows_of_one_length():
    directions, values, truth = planted(30, 3, 33)
    assert_exact(unproject.recover(directions, values, k="auto"), truth)


def test_rows_that_lack_a_value_are_left_out_of_the_lattice():
    directions, values, truth = planted(30, 3, 38)
    values[[3, 20], 1] = np.nan
    assert_exact(unproject.recover(directions, values), truth)
