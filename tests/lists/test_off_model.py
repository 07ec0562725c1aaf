"""Images and lists a little off the model get the right points, or a message that names the cause."""

import re

import numpy as np
import pytest

import unproject
from benchmarks._off_model_lists import KINDS

COUNT = 10


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_is_right_where_it_is_reliable(name):
    draw, share, pattern = KINDS[name]
    reliable = true = false = named = 0
    for seed in range(COUNT):
        rng = np.random.default_rng([11, seed])
        case = draw(rng)
        result = case.solve(rng)
        real = case.marks(result)[1]
        assert result.status != "solved" or (real.all() and share)
        reliable, true = reliable + (real & result.reliable).sum(), true + len(case.points)
        false, named = (
            false + (~real & result.reliable).sum(),
            named + bool(re.search(pattern, result.message)),
        )
    assert reliable >= share * true
    assert false <= 0.01 * reliable
    assert named >= COUNT - 1


@pytest.mark.parametrize("name", ["heavy_tails", "second_detections", "twins_in_lists", "unstated_field"])
def test_verify_agrees_with_recover(name):
    for seed in range(3):
        rng = np.random.default_rng([12, seed])
        case = KINDS[name][0](rng)
        result = case.solve(rng)
        again = unproject.verify(case.views, list(case.values), result.points, case.options.get("noise"))
        assert again.status == result.status


@pytest.mark.parametrize("distance", [30, 1000])
def test_a_point_far_from_the_rest_is_not_taken_for_strays(distance):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.standard_normal((30, 3)), [[distance, distance / 2, -distance]]])
    sim = unproject.simulate(3, 31, 6, r=2, points=points, noise=0.002, missing=0.02, rng=rng)
    result = unproject.recover(sim.directions, sim.values, noise=0.002, strict=False)
    assert unproject.matching_error(result.points, points) < 1e-3


def test_a_twin_is_found_although_one_of_its_points_misses_more_views():
    turns = np.pi * np.arange(8) / 8
    directions = np.column_stack([np.cos(turns), np.sin(turns)])
    for seed in range(20):
        rng = np.random.default_rng([13, seed])
        angles = 2 * turns + rng.uniform(0.1, 0.3)
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        rows = list(directions @ ring.T + rng.normal(0, 0.005, (8, 8)))
        # Two values of one point of the mirror image, which two true points share between them.
        for view in (1, 4):
            rows[view] = np.delete(
                rows[view], np.abs(rows[view] - directions[view] @ (ring[0] * [1, -1])).argmin()
            )
        result = unproject.recover(directions, rows, noise=0.005, strict=False)
        assert result.status == "ambiguous"
