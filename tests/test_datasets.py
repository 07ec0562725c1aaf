from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unproject import InputError, matching_error, simulate


@pytest.mark.parametrize("design", ["gaussian", "signs", "binary", "unit", "angles"])
def test_values_are_the_projections_in_any_order(design):
    sim = simulate(2, 6, 9, design=design)
    assert np.allclose(np.sort(sim.values), np.sort(sim.directions @ sim.points.T))
    assert not np.allclose(sim.values, sim.directions @ sim.points.T)


def test_vector_views_keep_their_coordinates_together():
    sim = simulate(3, 5, 7, design="tilt")
    for view, values in zip(sim.directions, sim.values, strict=True):
        assert matching_error(values, sim.points @ view.T) < 1e-15


@given(st.integers(1, 300))
def test_exact_entries_have_the_bits_asked_for(bits):
    sim = simulate(3, 2, 4, bits=bits, rng=bits)
    entries = [*sim.directions.ravel(), *sim.values.ravel(), *sim.points.ravel()]
    assert max(entry.denominator for entry in entries) == 2**bits
    assert abs(np.sort(sim.values) - np.sort(sim.directions @ sim.points.T)).max() <= Fraction(
        1, 2 ** (bits + 1)
    )


def test_faults_come_at_their_rates():
    assert np.mean([len(row) for row in simulate(2, 50, 200, missing=0.2).values]) == pytest.approx(40, abs=1)
    assert np.mean([len(row) for row in simulate(2, 50, 200, clutter=0.2).values]) == pytest.approx(60, abs=1)
    one = simulate(1, 1, 4000, design=np.ones((4000, 1)), noise=0.3)
    assert one.values.std() == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("r", [1, 2])
def test_close_projections_merge_at_their_mean(r):
    points = [[0.0, 0.0], [0.2, 0.0], [5.0, 0.0]]
    sim = simulate(2, 3, 1, design=np.eye(2)[None, :r], points=points, merge=0.5)
    assert sorted(sim.values[0][:, 0]) == pytest.approx([0.1, 5.0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"missing": 2}, "missing"),
        ({"clutter": -1}, "clutter"),
        ({"noise": -1}, "noise"),
        ({"design": "spiral"}, "design"),
        ({"design": "angles"}, "d = 2"),
        ({"design": np.ones((2, 2))}, "shape"),
        ({"points": np.ones((2, 2))}, "points"),
        ({"bits": 0}, "bits"),
        ({"n": 10**13}, "limit"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**{"d": 3, "k": 4, "n": 5, **options})


def test_matching_error_pairs_rows_one_to_one():
    truth = np.array([[0.0], [3.0], [4.0]])
    assert matching_error(truth[::-1], truth) == 0
    assert matching_error([[0.0], [0.0], [4.0]], truth) == pytest.approx(3 / 5)
    assert matching_error(truth[:2], truth) == np.inf


def test_matching_error_sees_digits_beyond_float64():
    assert matching_error([[1 + Fraction(1, 10**200)]], [[1]]) == pytest.approx(1e-200, abs=0)
