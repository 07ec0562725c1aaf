import numpy as np
import pytest
from planted import assert_exact, planted

import unproject


def signal(d, n, seed=0):
    directions, values, truth = planted(d, 1, n, seed=seed)
    return directions, np.abs(values[:, 0]), truth * np.sign(truth[0, np.abs(truth).argmax()])


@pytest.mark.parametrize("shape", [(1, 1), (34, 35), (100, 108), (100, 500), (300, 380)])
@pytest.mark.parametrize("power", [1, 2])
def test_clean_magnitudes_and_intensities(shape, power):
    directions, magnitudes, truth = signal(*shape)
    result = unproject.recover_phase(directions, magnitudes**power, intensities=power == 2)
    assert_exact(result, truth)
    assert result.assignment.shape == (shape[1], 1)


@pytest.mark.parametrize("power", [1, 2])
def test_every_digit_is_used(power):
    data = unproject.simulate(70, 1, 71, bits=400)
    result = unproject.recover_phase(data.directions, np.abs(data.values) ** power, intensities=power == 2)
    assert min(np.abs(result.precise_points - sign * data.points).max() for sign in (1, -1)) < 1e-100


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("stated", [None, 0.03])
def test_noise_is_estimated_and_intervals_cover(power, stated):
    scores = []
    for seed in range(8):
        directions, magnitudes, truth = signal(60, 300, seed)
        measured = magnitudes**power + 0.03 * np.random.default_rng(seed).standard_normal(300)
        result = unproject.recover_phase(directions, measured, intensities=power == 2, noise=stated)
        scores.append(np.abs(result.points - truth * np.sign(result.points @ truth.T)) / result.stderr)
        assert result.noise == pytest.approx(0.03, rel=0.2)
    assert 0.92 < np.mean(np.array(scores) < 1.96) < 0.98


def test_d_measurements_are_ambiguous():
    directions, magnitudes, _ = signal(8, 8)
    result = unproject.recover_phase(directions, magnitudes, strict=False)
    assert result.status == "ambiguous"
    np.testing.assert_allclose(np.abs(directions @ result.alternatives[0][0]), magnitudes)


@pytest.mark.parametrize("n", [22, 40, 400])
def test_magnitudes_of_no_signal_are_not_solved(n):
    directions, magnitudes, _ = signal(20, n)
    assert (
        unproject.recover_phase(directions, magnitudes[::-1], strict=False, time_limit=0.5).status == "failed"
    )


def test_complex_and_signed_input_are_refused():
    directions, magnitudes, truth = signal(5, 40)
    with pytest.raises(unproject.InputError, match="only real signals"):
        unproject.recover_phase(directions * 1j, magnitudes)
    with pytest.raises(unproject.InputError, match="below zero"):
        unproject.recover_phase(directions, directions @ truth[0])
    with pytest.raises(unproject.InputError, match="shapes"):
        unproject.recover_phase(directions, magnitudes[1:])


@pytest.mark.parametrize("masked", [False, True])
def test_missing_and_gross_magnitudes_are_told_apart_and_left_out(masked):
    directions, magnitudes, truth = signal(30, 240)
    magnitudes = magnitudes + 1e-3 * np.random.default_rng(0).standard_normal(240)
    magnitudes[[5, 9]], magnitudes[[17, 100, 200]] = np.nan, 50
    result = unproject.recover_phase(directions, np.ma.masked_invalid(magnitudes) if masked else magnitudes)
    assert unproject.matching_error(result.points, truth) < 1e-3
    assert np.flatnonzero(result.unexplained.mask).tolist() == [17, 100, 200]
    assert np.flatnonzero(result.assignment < 0).tolist() == [5, 9, 17, 100, 200]
    assert result.residual == pytest.approx(1e-3, rel=0.2)
    assert "3 of the values" in result.message
    assert result.probability.tolist() == [pytest.approx(1, abs=1e-3)]
    assert result.views.shape == (240, 1, 30)


def test_magnitudes_need_something_measured_through_plain_directions():
    directions, magnitudes, _ = signal(5, 40)
    with pytest.raises(unproject.InputError, match="nothing was measured"):
        unproject.recover_phase(directions, magnitudes * np.nan)
    with pytest.raises(unproject.InputError, match="no offsets"):
        unproject.recover_phase(unproject.Projections(directions, offsets=np.ones(40)), magnitudes)
