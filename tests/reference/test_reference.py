"""The published lattice algorithms, and the paper's claims about them."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unproject import InputError, RecoveryError, matching_error, reference
from unproject._model.numbers import as_numbers
from unproject.reference._lattice import make_subset_sum

seeds = st.integers(0, 2**32)


def draw(d, k, seed, bits=None):
    """Directions, points and their projections in order; with `bits`, as exact fractions."""
    rng = np.random.default_rng(seed)
    directions, points = rng.standard_normal((d + 1, d)), rng.standard_normal((k, d))
    if bits:
        exact = np.frompyfunc(lambda entry: Fraction(round(entry * 2**bits), 2**bits), 1, 1)
        directions, points = exact(directions), exact(points)
    return directions, points, directions @ points.T


def shuffled(values):
    return np.random.default_rng(0).permuted(values, axis=1)


def upright(signal):
    signal = signal.astype(float)
    return signal * np.sign(signal[np.argmax(abs(signal))])


@pytest.mark.parametrize(
    ("d", "k", "bits"), [(1, 1, None), (4, 1, None), (8, 2, None), (6, 3, None), (3, 3, 20), (10, 3, 20)]
)
@pytest.mark.parametrize("seed", range(3))
def test_algorithm_1_with_the_default_beta(d, k, bits, seed):
    directions, points, values = draw(d, k, seed, bits)
    found = reference.lattice_recover(directions, shuffled(values))
    assert matching_error(found, points.astype(float)) < 1e-10


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_do_not_matter(scale):
    directions, points, values = draw(6, 2, 0)
    assert matching_error(reference.lattice_recover(directions, scale * values), scale * points) < 1e-10
    for solve in (reference.lattice_phase, reference.shifted_phase):
        assert solve(directions, scale * abs(values[:, 0])) / scale == pytest.approx(upright(points[0]))


def test_rounding_that_the_digits_do_not_show():
    directions, points, values = draw(5, 2, 1)
    assert matching_error(reference.lattice_recover(directions, values.round(8)), points) < 1e-5
    signal = reference.lattice_phase(directions, abs(values[:, 0]).round(7))
    assert signal == pytest.approx(upright(points[0]), abs=1e-4)


def test_long_rounded_values():
    directions, points, values = draw(14, 3, 2, bits=80)
    rounded = np.frompyfunc(lambda entry: Fraction(round(entry * 2**100), 2**100), 1, 1)(values)
    assert (
        matching_error(reference.lattice_recover(directions, shuffled(rounded)), points.astype(float)) < 1e-14
    )


@pytest.mark.parametrize("solve", [reference.lattice_phase, reference.shifted_phase])
@pytest.mark.parametrize(("d", "bits"), [(1, None), (2, None), (10, None), (18, 8)])
@pytest.mark.parametrize("seed", range(2))
def test_phase_retrieval(solve, d, bits, seed):
    directions, points, values = draw(d, 1, seed, bits)
    assert solve(directions, abs(values[:, 0])) == pytest.approx(upright(points[0]))


@given(seeds, st.integers(2, 9), st.integers(2, 3), st.integers(1, 9))
def test_too_few_digits_fail_and_never_give_wrong_points(seed, d, k, decimals):
    directions, points, values = draw(d, k, seed)
    try:
        found = reference.lattice_recover(directions, shuffled(values).round(decimals))
    except RecoveryError:
        return
    assert matching_error(found, points) < 10.0**-decimals * np.linalg.cond(directions[:d])


def test_failures():
    directions, _, values = draw(8, 2, 0, bits=30)
    assert reference.lattice_recover(directions, values, beta=2**50).shape == (2, 8)
    with pytest.raises(RecoveryError, match="beta"):
        reference.lattice_recover(directions, values, beta=4)
    with pytest.raises(RecoveryError, match="dependent"):
        reference.lattice_recover(directions, np.column_stack([values[:, 0], -values[:, 0]]))
    directions[1] = directions[0]
    with pytest.raises(RecoveryError, match="first d directions"):
        reference.lattice_recover(directions, values)


def test_bad_input():
    directions, _, values = draw(3, 2, 0)
    for call, message in [
        (lambda: reference.lattice_recover(directions[:3], values[:3]), r"d \+ 1 = 4"),
        (lambda: reference.lattice_recover(directions, [[1, 2], [1], [1], [1]]), "exactly k"),
        (lambda: reference.lattice_recover(directions, values, beta=0), "beta must be positive"),
        (lambda: reference.lattice_recover(directions, values, beta=math.inf), "beta must be"),
        (lambda: reference.lattice_phase(directions, [1, -1, 1, 1]), r"magnitudes\[1\] is negative"),
        (lambda: reference.shifted_phase(directions, abs(values)), "one entry"),
        (lambda: reference.beta_bound(3, 2, delta=1), "delta"),
        (lambda: reference.beta_bound(10**5, 100), "limit"),
        (lambda: reference.shortest_vector_length([[1, 2], [2, 4]]), "dependent"),
        (lambda: reference.condition_number([1, 2]), "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_bounds_are_those_of_the_theorems():
    d, k, delta, shortest = 3, 2, 0.1, 0.5
    radius = 2 ** (d * k / 2) * math.sqrt(d + 1)
    count = (2 * radius + 1) ** (d * k + 1)
    norm = 2 * math.sqrt(d) + math.sqrt(2 * math.log(8 / delta))
    printed = 16 * count * radius * d * norm * k**2 / (math.pi * delta**2 * shortest)
    assert reference.beta_bound(d, k, shortest=shortest, delta=delta, printed=True) == pytest.approx(printed)
    gap = math.pi / 2 * (delta / 2) / (k * count) * shortest * (delta / 2) / (2 * d * k * count) / norm
    assert reference.beta_bound(d, k, shortest=shortest, delta=delta) == pytest.approx(radius / gap)

    radius = 2 ** (d / 2) * math.sqrt(d + 1)
    count = (2 * radius + 1) ** (d + 1)
    norm = 2 * math.sqrt(d) + math.sqrt(2 * math.log(4 / delta))
    printed = radius * 2 * d * norm * count / (delta**2 * math.pi)
    assert reference.phase_beta_bound(d, delta=delta, printed=True) == pytest.approx(printed)
    half = delta / 2  # For each of Lemmas 13 and 15.
    gap = half**2 * math.pi / (2 * d * count**2 * (2 * math.sqrt(d) + math.sqrt(2 * math.log(4 / half))))
    assert reference.phase_beta_bound(d, delta=delta) == pytest.approx(radius / gap)


@given(seeds, st.integers(1, 4))
def test_shortest_vector_against_brute_force(seed, k):
    rng = np.random.default_rng(seed)
    points = np.eye(k, k + 1) + 0.3 * rng.uniform(-1, 1, (k, k + 1))
    combinations = np.array([z for z in itertools.product(range(-3, 4), repeat=k) if any(z)])
    disguised = (np.eye(k) + np.triu(rng.integers(-9, 9, (k, k)), 1)) @ points
    expected = np.linalg.norm(combinations @ points, axis=1).min()
    assert reference.shortest_vector_length(disguised) == pytest.approx(expected)


@given(seeds, st.integers(1, 8), st.integers(0, 3), st.floats(0, 5))
def test_proposition_1(seed, k, spare, offset):
    points = np.random.default_rng(seed).standard_normal((k, k + spare)) + offset
    kappa, lengths = reference.condition_number(points), np.linalg.norm(points, axis=1)
    shortest = reference.shortest_vector_length(points)
    assert lengths.min() * 2 * kappa / (kappa**2 + 1) <= shortest * (1 + 1e-12) <= lengths.min() * (1 + 1e-11)


@given(seeds, st.integers(2, 10), st.floats(1e-3, 1e3))
def test_proposition_6(seed, d, length):
    a, b = np.random.default_rng(seed).standard_normal((2, d)) * [[length], [1]]
    ratio = np.linalg.norm(a) / np.linalg.norm(b)
    sine = math.sqrt(1 - (a @ b) ** 2 / ((a @ a) * (b @ b)))
    assert reference.condition_number([a + b, a - b]) <= (ratio + 1 / ratio) / sine * (1 + 1e-9)


def test_dependent_points_have_infinite_condition_number():
    assert reference.condition_number([[1, 2], [2, 4]]) == math.inf
    assert reference.condition_number([[1, 0], [0, 1], [1, 1]]) == math.inf


@given(seeds, st.integers(1, 6), st.integers(1, 4))
def test_lemma_4(seed, d, k):
    directions, _, values = draw(d, k, seed, bits=30)
    labels = shuffled(np.tile(np.arange(k), (d + 1, 1)))
    values = np.take_along_axis(values, labels, axis=1)
    knapsack = make_subset_sum(as_numbers(directions, "directions"), *as_numbers(values, "values").scaled)
    # This beta clears the denominators, so the basis is the paper's with no rounding.
    for t, basis in enumerate(reference.lattice_bases(directions, values, knapsack.scale)):
        choice = [1, *(labels[:d] == labels[d, t]).astype(int).ravel().tolist()]
        vector = np.array(choice, dtype=object) @ np.array(basis, dtype=object)
        assert vector.tolist() == [*choice, 0]
        assert vector @ vector == d + 1
