"""Lists whose values agree, or stand out, for other reasons than a point: ties, zeros and gross values."""

import numpy as np
import pytest

from benchmarks import _instruments as lab
from unproject import matching_error, recover

LATTICE = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [1, 2.0]])


def solved_rightly(draw, count=25, **options):
    """How many of the cases are solved. None may be wrong."""
    solved = 0
    for seed in range(count):
        directions, values, points = draw(np.random.default_rng(seed))
        result = recover(directions, values, strict=False, time_limit=2, **options)
        if result.status == "solved":
            assert result.points.shape == points.shape
            assert matching_error(result.points, points) < 0.05
            solved += 1
    return solved


def without_some(rng, values, count):
    for view in rng.choice(len(values), count, replace=False):
        values[view, rng.integers(values.shape[1])] = np.nan
    return values


def ties_on_a_lattice(rng):
    points = np.column_stack(np.divmod(rng.choice(36, 8, replace=False), 6)) * 1.0
    return LATTICE, without_some(rng, LATTICE @ points.T, 2), points


def repeated_points(rng):
    directions, points = rng.standard_normal((12, 2)), rng.standard_normal((3, 2))[[0, 0, 1, 1, 2]]
    return directions, without_some(rng, directions @ points.T, 1), points


def dead_channels_read_zero(rng):
    directions, points = rng.standard_normal((14, 2)), rng.standard_normal((5, 2))
    values = directions @ points.T
    values[range(3), range(3)] = 0
    return directions, without_some(rng, values, 2), points


def gross_among_three(rng):
    directions, points = rng.standard_normal((12, 2)), rng.standard_normal((3, 2))
    values = directions @ points.T
    values[range(2), range(2)] = 1e12
    return directions, without_some(rng, values, 1), points


def strays_far_from_the_scene(rng):
    directions, points = rng.standard_normal((7, 2)), rng.standard_normal((2, 2)) + 1000
    strays = np.append(rng.standard_normal(2), np.full(5, np.nan))
    return directions, np.column_stack([directions @ points.T, strays]), points


def one_point_seen_twice_in_a_view(rng):
    directions, points = lab.planes(range(0, 180, 36)), rng.uniform(20, 50, (1, 2))
    values = directions @ points.T + 0.005 * rng.standard_normal((5, 1))
    return directions, [row.repeat(1 + (view == 2)) for view, row in enumerate(values)], points


@pytest.mark.parametrize(
    ("draw", "least"),
    [
        (ties_on_a_lattice, 10),
        (repeated_points, 22),
        (dead_channels_read_zero, 12),
        (gross_among_three, 22),
        (strays_far_from_the_scene, 22),
        (one_point_seen_twice_in_a_view, 22),
    ],
)
def test_coincidences_make_no_point_and_hide_none(draw, least):
    assert solved_rightly(draw) >= least


def test_a_stated_k_does_not_vouch_for_the_ghost_that_makes_it_up():
    rng, planes, sure = np.random.default_rng(1), lab.planes((0, 60, 120)), []
    for _ in range(300):
        sim = lab.measure(planes, rng.uniform(0, 100, (10, 2)), rng, noise=0.07, missing=0.05, clutter=0.1)
        result = recover(planes, sim.values, k=10, noise=0.07, strict=False)
        sure += list(lab.near(result.points, sim.points, 0.5)[result.probability > 0.995])
    assert len(sure) > 1000
    assert np.mean(sure) > 0.995


def test_a_crowded_spectrum_is_solved_only_where_its_peaks_stand_alone():
    rng, outcomes = np.random.default_rng(2), []
    for noise in (8, 8, 20, 20):
        sim = lab.nmr(rng, rng.normal(0, [400, 300, 300, 700, 300, 400], (90, 6)), noise)
        result = recover(sim.directions, sim.values, noise=noise, strict=False)
        outcomes.append((result.status == "solved", lab.near(result.points, sim.points, 8 * noise).all()))
    assert outcomes[:2] == [(True, True)] * 2
    assert (True, False) not in outcomes
