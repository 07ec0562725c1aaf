from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import assert_exact, planted, project
from scipy.ndimage import gaussian_filter

import unproject
from unproject._model.design import make_design
from unproject._model.problem import make_problem
from unproject._rows import meeting
from unproject._rows.cover import unused_values
from unproject._rows.frame import make_frame

LATTICE_DIRECTIONS = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (1, 2), (2, 1)], dtype=float)


def frame_of(directions, values):
    return make_problem(make_design(directions), values).derived(make_frame)


@given(
    st.integers(2, 4), st.integers(2, 6), st.integers(1, 4), st.sampled_from([1, 10**4]), st.integers(0, 999)
)
def test_the_listing_is_what_trying_every_choice_gives(d, k, spare, slab, seed):
    rng = np.random.default_rng(seed)
    directions = rng.integers(-2, 3, (d + spare, d)).astype(float)
    frame = frame_of(directions, project(directions, rng.integers(0, 3, (k, d)) * 1.0))
    if frame.fit.rank < d or len(frame.distinct) <= d or not frame.spread:
        return
    choices = np.array(list(product(*map(np.unique, frame.values.round(11))))).T
    expected = frame.fit.solve(choices[:, np.abs(frame.fit.misfit(choices)).max(axis=0) < 1e-9])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meeting, "_SLAB", slab)
        patch.setattr(meeting, "_BATCH", 2)
        found = np.hstack([offsets for _, offsets in meeting.consistent_points(frame, 1e-12)])
    assert found.shape == expected.shape
    assert unproject.matching_error(1 + found.T, 1 + expected.T) < 1e-8


@pytest.mark.parametrize(("shape", "kind"), [((3, 2500, 5), np.float64), ((3, 1200, 8), np.float32)])
def test_thousands_of_points_from_a_few_directions(shape, kind):
    data = unproject.simulate(*shape)
    result = unproject.recover(data.directions, data.values.astype(kind))
    assert result.method == "join"
    assert_exact(result, data.points, 1e-5)


def test_a_few_points_with_far_more_noise_are_found_among_the_leftovers():
    directions, _, truth = planted(3, 400, 7)
    errors = 1e-10 * np.random.default_rng(0).standard_normal((7, 400))
    errors[:, :3] *= 12
    result = unproject.recover(directions, directions @ truth.T + errors, method="join", strict=False)
    assert unproject.matching_error(result.points, truth) < 1e-7


@given(st.integers(0, 9), st.integers(0, 999))
def test_taking_points_out_leaves_the_values_of_the_others(count, seed):
    truth = np.random.default_rng(seed).integers(0, 3, (10, 2)) * 1.0
    frame = frame_of(LATTICE_DIRECTIONS, project(LATTICE_DIRECTIONS, truth))
    offsets = frame.offsets(truth)
    expected = np.sort(frame.directions @ offsets[:, count:], axis=1)
    np.testing.assert_allclose(unused_values(frame, offsets[:, :count]), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_binary_image_comes_back_with_a_true_rival(seed):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal((48, 48)), 4)
    truth = np.argwhere(field > np.quantile(field, 0.6)) * 1.0
    values = np.sort(LATTICE_DIRECTIONS @ truth.T, axis=1)
    result = unproject.recover(LATTICE_DIRECTIONS, values, strict=False)
    assert unproject.matching_error(result.points, truth) < 1e-9
    assert result.status == "ambiguous"
    rival = result.alternatives[0]
    np.testing.assert_allclose(np.sort(LATTICE_DIRECTIONS @ rival.T, axis=1), values, atol=1e-9)
    assert unproject.matching_error(rival, truth) > 1e-4
