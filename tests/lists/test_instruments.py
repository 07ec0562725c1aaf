"""Imperfect lists through `recover` and `verify`, judged against the true points."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import _instruments as lab
from unproject import matching_error, recover, recover_many, simulate, verify


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def is_right(result, sim, distance):
    found, true = lab.near(sim.points, result.points, distance), lab.near(result.points, sim.points, distance)
    return len(found) == len(true) and found.all() and true.all()


def batch(sims, **options):
    results = recover_many(sims[0].directions, [sim.values for sim in sims], n_jobs=1, **options)
    return list(zip(results, sims, strict=True))


@pytest.mark.parametrize("degrees", [lab.GEM_ANGLES, (0, 60, 120)])
def test_strips_match_the_integer_programme(rng, degrees):
    pairs = batch([lab.strips(rng, 30, degrees) for _ in range(500)], noise=lab.GEM_NOISE)
    ours, exact = [], []
    for result, sim in pairs[:100]:
        ours.append(lab.near(sim.points, result.points, 0.5))
        exact.append(lab.near(sim.points, lab.milp_hits(sim.directions, sim.values, lab.GEM_NOISE), 0.5))
    trusted = np.concatenate([lab.near(each.points[each.reliable], sim.points, 0.5) for each, sim in pairs])
    assert np.mean(ours) >= np.mean(exact) - 0.003
    assert len(trusted) >= 0.9 * 30 * 500
    assert trusted.mean() >= 0.995
    # Noise can make a rival fit far better than the truth, which no method could notice.
    assert np.mean([is_right(result, sim, 0.5) for result, sim in pairs if result.status == "solved"]) > 0.99


def test_markers_with_merged_peaks(rng):
    pairs = batch([lab.markers(rng) for _ in range(200)], k=6, noise=0.08)
    assert np.mean([is_right(result, sim, 0.5) for result, sim in pairs]) >= 0.98
    assert (
        np.mean([(result.assignment >= 0).all() and not result.unexplained.mask.any() for result, _ in pairs])
        > 0.9
    )


def test_two_close_points_are_not_taken_for_their_midpoint(rng):
    points = np.vstack([rng.uniform(-60, 60, (4, 3)), [[0, 0, 0], [2.6, 1.5, 0.6]]])
    sim = lab.measure(lab.CUBE, points, rng, noise=0.08, merge=1.5)
    assert is_right(recover(sim.directions, sim.values, noise=0.08), sim, 0.5)


def test_beads_with_neither_k_nor_noise(rng):
    for sim in [lab.beads(rng) for _ in range(10)]:
        result = recover(sim.directions, sim.values)
        assert is_right(result, sim, 3)
        assert result.noise == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("noise", [3, 10])
def test_protein_peaks(rng, outside_data, noise):
    sim = lab.nmr(rng, lab.protein_peaks(outside_data), noise)
    assert is_right(recover(sim.directions, sim.values, noise=noise), sim, 50)


def test_peaks_with_tied_shifts_and_noise_per_axis(rng):
    peaks, noise = np.round(rng.normal(0, 400, (80, 6)) / 6) * 6, np.tile([10.0, 3.0], (25, 1))
    sim = lab.nmr(rng, peaks, noise)
    assert is_right(recover(sim.directions, sim.values, noise=noise), sim, 50)


def test_crowded_peaks_do_not_blend(rng):
    for _ in range(4):
        sim = lab.nmr(rng, rng.normal(0, [400, 300, 300, 700, 300, 400], (150, 6)), 10)
        result = recover(sim.directions, sim.values, noise=10, strict=False)
        assert lab.near(result.points, sim.points, 50).all()
        assert len(result.points) >= 149


@pytest.mark.parametrize("faults", [{}, {"missing": 0.02, "clutter": 0.05}])
def test_thousands_of_points(rng, faults):
    sim = lab.cloud(rng, 3000, **faults)
    result = recover(sim.directions, sim.values, noise=1e-4, strict=False)
    assert lab.near(sim.points, result.points, 1e-3).mean() >= 0.999
    assert lab.near(result.points, sim.points, 1e-3).all()


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_few_faults_in_many_dimensions(noise):
    sim = simulate(50, 4, 400, noise=noise, missing=0.02, clutter=0.02)
    assert matching_error(recover(sim.directions, sim.values).points, sim.points) < max(noise / 10, 1e-13)


@given(st.integers(0, 10**6), st.sampled_from([1e-9, 1.0, 1e9]), st.sampled_from([1, 2]))
def test_clean_lists_at_any_scale(seed, scale, r):
    sim = simulate(3, 6, 14, r=r, missing=0.05, clutter=0.1, rng=seed)
    values = [row * scale for row in sim.values]
    result = recover(sim.directions, values, k="auto")
    assert matching_error(result.points, sim.points * scale) < 1e-12
    for view, row, places, left in zip(
        sim.directions, values, result.assignment, result.unexplained, strict=True
    ):
        hits = places >= 0
        assert np.allclose(row[places[hits]], result.points[hits] @ view.T, rtol=0, atol=1e-10 * scale)
        assert sorted({*places[hits], *left}) == list(range(len(row)))


def test_padding_and_empty_views_change_nothing():
    sim = simulate(3, 6, 12, noise=0.002, missing=0.05)
    rows = [[], *sim.values[1:]]
    padded = np.array([[np.nan] * (7 - len(row)) + list(row) for row in rows])
    ragged = recover(sim.directions, rows)
    assert matching_error(ragged.points, sim.points) < 0.005
    assert np.array_equal(recover(sim.directions, padded).points, ragged.points)
    assert (ragged.assignment[0] == -1).all()


def test_standard_errors_are_honest(rng):
    errors = []
    for result, sim in batch([lab.strips(rng, 8) for _ in range(200)], noise=lab.GEM_NOISE):
        twin = np.linalg.norm(result.points[:, None] - sim.points, axis=2).argmin(axis=1)
        errors.append(((result.points - sim.points[twin]) / result.stderr)[result.reliable])
    assert np.concatenate(errors).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("noise", [lab.GEM_NOISE, None])
@pytest.mark.parametrize("k", [3, 12])
def test_values_from_no_points_are_never_solved(rng, k, noise):
    results = recover_many(lab.planes((0, 60, 120)), rng.uniform(0, 100, (200, 3, k)), noise=noise, n_jobs=1)
    assert sum(result.status != "failed" for result in results) <= 4
    assert all(result.status != "solved" for result in results)
    assert sum(result.reliable.sum() for result in results) <= 2


@pytest.mark.parametrize("count", [3, 7])
def test_strays_in_rows_of_equal_length(rng, count):
    directions = lab.planes(np.arange(count) * 180 / count)
    sims = [lab.measure(directions, rng.uniform(0, 100, (6, 2)), rng, noise=0.07) for _ in range(100)]
    for sim in sims:
        sim.values[rng.integers(count), 0] = rng.uniform(0, 70)
    pairs = [(result, sim) for result, sim in batch(sims, noise=0.07) if result.status == "solved"]
    assert all(is_right(result, sim, 0.5) for result, sim in pairs)
    assert len(pairs) > 90 or count == 3


@pytest.mark.parametrize(("d", "k", "n", "noise"), [(10, 4, 60, 0.5), (30, 3, 80, 0.3), (10, 6, 40, 0)])
def test_local_minima_are_never_solved(rng, d, k, n, noise):
    for _ in range(5):
        sim, points = simulate(d, k, n, noise=noise, rng=rng), rng.standard_normal((d, k))
        for _ in range(30):
            ranks = np.argsort(np.argsort(sim.directions @ points))
            points = np.linalg.lstsq(sim.directions, np.take_along_axis(np.sort(sim.values), ranks, 1))[0]
        result = verify(sim.directions, [sim.values[0][1:], *sim.values[1:]], points.T)
        assert result.status != "solved" or matching_error(result.points, sim.points) < 0.15


def test_noise_that_hides_the_points_fails():
    sim = simulate(2, 5, 3, design="angles", noise=2)
    assert recover(sim.directions, sim.values, noise=2, strict=False).status == "failed"


def test_understated_noise_is_named_and_widens_the_errors(rng):
    sim = lab.beads(rng)
    low, true = (recover(sim.directions, sim.values, noise=noise) for noise in (0.15, 0.3))
    assert "2 times what was stated" in low.message or "1.9 times" in low.message
    assert np.allclose(low.stderr, true.stderr, rtol=0.15)


def test_a_doubtful_triangle_spares_the_other_hits(rng):
    # A triangle and its half turn have the same projections on these three planes.
    triangle = 50 + 10 * lab.planes((30, 150, 270))
    others = np.array([[5.0, 8.0], [93.0, 21.0], [17.0, 88.0], [79.0, 97.0]])
    sim = lab.measure(lab.planes((0, 60, 120)), np.vstack([triangle, others]), rng, noise=0.01)
    result = recover(sim.directions, sim.values, noise=0.07, strict=False)
    assert result.status == "partial"
    assert matching_error(result.points[result.reliable], others) < 0.001
    both = np.vstack([result.points, result.alternatives[0]])
    assert lab.near(np.vstack([triangle, 100 - triangle]), both, 0.1).all()


def test_bounds_rule_out_a_rival(rng):
    sim = lab.measure(lab.planes((0, 60, 120)), 10 * lab.planes((30, 150, 270)), rng, noise=0.01)
    assert recover(sim.directions, sim.values, noise=0.01, strict=False).status == "ambiguous"
    assert is_right(recover(sim.directions, sim.values, noise=0.01, bounds=([-11, -11], [11, 6])), sim, 0.1)


def test_directions_that_leave_freedom_are_ambiguous():
    sim = simulate(5, 5, 2, r=2)
    result = recover(sim.directions, sim.values, strict=False)
    assert result.status == "ambiguous"
    assert not result.reliable.any()


@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_grid_is_solved_despite_its_ties(rng, noise):
    grid = np.array(list(itertools.product(range(3), repeat=2)), float)
    sim = lab.measure(lab.planes((0, 45, 90, 135)), grid, rng, noise=noise)
    assert is_right(recover(sim.directions, sim.values, k="auto", noise=noise), sim, 0.01)


@pytest.mark.parametrize("k", [8, 12])
def test_a_wrong_k_is_partial(k):
    sim = simulate(3, 10, 6, r=2, noise=0.01)
    result = recover(sim.directions, sim.values, k=k, strict=False)
    assert result.status == "partial"
    assert result.reliable.sum() == min(k, 10)
    assert lab.near(result.points[result.reliable], sim.points, 0.05).all()


def test_verify_takes_lists(rng):
    sim = simulate(3, 12, 7, r=2, noise=0.01, missing=0.1, clutter=0.2)
    result = verify(sim.directions, sim.values, sim.points)
    assert result.status == "solved"
    assert matching_error(result.points, sim.points) == 0
    assert verify(sim.directions, sim.values, sim.points[1:]).status == "partial"
    for wrong in (
        sim.points + 0.2 * np.eye(12, 3),
        sim.points[[0, *range(12)]],
        rng.standard_normal((12, 3)),
    ):
        assert verify(sim.directions, sim.values, wrong).status == "failed"
    assert verify(sim.directions, [[]] * 7, sim.points).status == "failed"


@given(
    st.integers(0, 10**6),
    st.integers(1, 4),
    st.integers(1, 7),
    st.integers(1, 2),
    st.sampled_from([None, 0.01]),
)
def test_odd_shapes_give_a_consistent_result(seed, d, n, r, noise):
    rng = np.random.default_rng(seed)
    directions = rng.integers(-1, 2, (n, r, d)) + np.eye(1, n * r * d).reshape(n, r, d) * 2
    values = [rng.integers(-2, 3, (rng.integers(4), r)).astype(float) for _ in range(n)]
    result = recover(directions, values, k="auto", noise=noise, method="search", strict=False)
    assert result.assignment.shape == (n, len(result.points))
    assert np.isfinite(result.points).all()
    assert result.status != "solved" or (result.reliable.all() and result.residual < 0.1)


def test_verify_does_not_list_the_rivals_of_thousands_of_points(rng):
    sim = lab.measure(
        rng.standard_normal((8, 3)), rng.standard_normal((3000, 3)), rng, noise=1e-8, missing=0.01
    )
    assert verify(sim.directions, sim.values, sim.points).reliable.mean() > 0.999
    moved = sim.points + (np.arange(3000) == 0)[:, None]
    assert verify(sim.directions, sim.values, moved).status == "failed"
