import numpy as np
import pytest
from rigs import ring
from scipy.stats import chi2

import unproject


def planes(degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


@pytest.mark.parametrize(("degrees", "k"), [((0, 60, 120), 30), ((0, 90, 45), 12)])
def test_the_ghosts_of_strips_are_near_a_count(degrees, k):
    rng, directions = np.random.default_rng(0), planes(degrees)
    null, counts = np.cross(*directions.T), []
    for _ in range(100):
        a, b, c = (directions @ rng.uniform(0, 100, (2, k))) * (null / np.linalg.norm(null))[:, None]
        i, j, m = np.nonzero(np.abs(a[:, None, None] + b[:, None] + c) < 3 * 0.07)
        counts.append(np.sum((i != j) & (j != m) & (i != m)))
    advice = unproject.advise(2, k, noise=0.07, directions=directions, bounds=(0, 100))
    assert advice.ghosts == pytest.approx(np.mean(counts), rel=0.3)


@pytest.mark.parametrize(("n", "k", "noise"), [(2, 150, 0.5), (3, 90, 4.0)])
def test_the_ghosts_of_cameras_are_near_a_count(n, k, noise):
    cameras = ring(n)
    pixels = cameras.project(np.random.default_rng(0).uniform(-1, 1, (k, 3)))
    picks = np.indices((k,) * n).reshape(n, -1)
    picks = picks[:, (picks != np.roll(picks, 1, axis=0)).all(axis=0)]
    seen = pixels[np.arange(n)[:, None], picks]
    # Linear triangulation, then the misfit in pixels.
    rows = seen[..., None] * cameras.matrices[:, None, 2:] - cameras.matrices[:, None, :2]
    rows = rows.transpose(1, 0, 2, 3).reshape(-1, 2 * n, 4)
    normal = rows[:, :, :3].transpose(0, 2, 1) @ rows
    points = np.linalg.solve(normal[:, :, :3], -normal[:, :, 3:])[:, :, 0]
    squares = ((cameras.project(points) - seen) ** 2).sum(axis=(0, 2))
    count = np.sum(squares < chi2.isf(0.0027, 2 * n - 3) * noise**2)
    advice = unproject.advise(3, k, noise=noise, directions=cameras, bounds=(-1, 1))
    assert count / 2 < advice.ghosts < 2 * count


def test_the_ghosts_of_folded_values_are_near_a_count():
    rng, directions, k = np.random.default_rng(0), planes((0, 90, 45)), 6
    views, count = unproject.Projections(directions, period=25), 0
    for _ in range(50):
        a, b, c = views.project(rng.uniform(0, 100, (k, 2)))
        x, y = ((each + 25 * np.arange(4)[:, None]).ravel() for each in (a, b))
        misses = ((x[:, None, None] + y[:, None]) * 0.5**0.5 - c + 12.5) % 25 - 12.5
        count += (np.sum(np.abs(misses) < 3 * 0.07 * 2**0.5) - k) / 50
    advice = unproject.advise(2, k, noise=0.07, directions=views, bounds=(0, 100))
    assert advice.ghosts == pytest.approx(count, rel=0.4)


def test_ghosts_at_the_extremes():
    assert unproject.advise(2, 5, noise=0.1, directions=np.eye(2)).ghosts == pytest.approx(20)
    flat = unproject.advise(2, 5, noise=0.1, directions=np.ones((3, 2)))
    assert (flat.ghosts, flat.capacity) == (np.inf, 0)
    with pytest.raises(unproject.InputError, match="seen by every view"):
        unproject.advise(3, 5, noise=0.1, directions=ring(3), bounds=(100, 101))


@pytest.mark.parametrize(("n", "noise"), [(2, 0.2), (3, 1.0)])
def test_a_rig_at_its_capacity_gives_most_points_reliably(n, noise):
    cameras = ring(n)
    k = unproject.advise(3, 10, noise=noise, directions=cameras).capacity
    assert unproject.advise(3, k, noise=noise, directions=cameras).measurements == n
    assert unproject.advise(3, 2 * k, noise=noise, directions=cameras).measurements is None
    data = unproject.simulate(3, k, n, noise=noise, design=cameras)
    assert unproject.recover(cameras, data.values, noise=noise, strict=False).reliable.sum() > 0.75 * k


def test_the_named_bits_make_the_fewest_measurements_enough():
    advice = unproject.advise(120, 2)
    assert unproject.advise(120, 2, bits=advice.bits).measurements == advice.fewest == 121
    data = unproject.simulate(120, 2, 121, bits=advice.bits)
    assert (
        unproject.matching_error(unproject.recover(data.directions, data.values).points, data.points) < 1e-12
    )


def test_a_longer_time_limit_needs_fewer_measurements():
    limits = (0.1, 60, None)
    quick, usual, patient = (
        unproject.advise(200, 4, bits=9000, time_limit=each).measurements for each in limits
    )
    assert quick >= usual > patient == 201


def test_few_dimensions_and_coarse_noise_need_rows_for_the_verdict():
    n = unproject.advise(3, 10, noise=0.1).measurements
    cases = [
        unproject.simulate(3, 10, rows, noise=0.1 * 3**0.5, rng=seed)
        for seed, rows in enumerate([n] * 4 + [12])
    ]
    assert (
        sum(unproject.recover(c.directions, c.values, strict=False).status == "solved" for c in cases[:4])
        >= 3
    )
    assert unproject.plan(cases[4].directions, cases[4].values, noise=0.17)[0].chance < 0.2
