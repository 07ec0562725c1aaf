"""The analysis of each view's residuals, against plain least squares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unproject._verdict.patterns import split_residuals


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_what_is_left_is_the_misfit_of_a_plane_through_each_view(seed, d):
    rng = np.random.default_rng(seed)
    points, misfit = rng.standard_normal((40, d)) + 100, rng.standard_normal((40, 6, 2))
    rest = split_residuals(misfit, points, np.array([0, 15, 40]), 1.0)[2]
    for event, own in enumerate((slice(0, 15), slice(15, 40))):
        terms = np.column_stack([np.ones(40), points])[own]
        squares = np.linalg.lstsq(terms, misfit[own].reshape(len(terms), -1))[1].sum()
        assert rest[event] ** 2 == pytest.approx(squares / (12 * (len(terms) - d - 1)))


def test_offsets_and_slopes_show_at_their_sizes_and_noise_does_not():
    rng = np.random.default_rng(0)
    points, noise = rng.standard_normal((100, 3)), 0.1 * rng.standard_normal((100, 60, 1))
    offsets, slopes = rng.choice([-0.5, 0.5], (60, 1)), points[:, :1, None] * rng.choice([-0.3, 0.3], (60, 1))
    misfit = np.concatenate([noise, noise + offsets, noise + slopes])
    sizes = split_residuals(misfit, np.tile(points, (3, 1)), np.arange(0, 301, 100), 1.0)[1]
    assert np.allclose(sizes, [[0, 0], [0.5, 0], [0, 0.3]], atol=0.05)
