"""Cameras, and what an instrument records beside positions: noise, attributes, dead regions and periods."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks import _gem, _rigs
from benchmarks import _instruments as lab
from unproject import Cameras, InputError, Observations, Projections, recover, recover_many, simulate, verify

PLANES = lab.planes((0, 60, 120))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("cameras", "particles", "least"), [(2, 100, 0.7), (3, 2000, 0.84), (4, 3000, 0.975)]
)
@pytest.mark.parametrize("noise", [0.2, None])
def test_particles_in_cameras(rng, cameras, particles, least, noise):
    rig = _rigs.rig(cameras)
    points, pixels, _ = _rigs.frame(rig, particles, rng)
    result = recover(rig, pixels, noise=noise, strict=False)
    scores = ((result.points - points[KDTree(points).query(result.points)[1]]) / result.stderr)[
        result.reliable
    ]
    assert len(scores) >= least * particles
    assert np.mean(np.abs(scores).max(axis=1) > 6) <= (0.02 if cameras == 2 else 0.004)
    assert np.median(np.abs(scores)) == pytest.approx(0.675, rel=0.15)
    assert np.median(result.stderr[:, 2] / result.stderr[:, 0]) > 1.5


@pytest.mark.parametrize(
    "lens",
    [
        {"distortion": [[-0.3, 0.1, 0.002, -0.001]] * 4},
        {"distortion": [[0.05, 0.01, 0, 0]] * 4, "fisheye": True},
    ],
)
def test_lenses_and_points_that_some_cameras_cannot_see(rng, lens):
    rig, intrinsics = _rigs.rig(4), [[[700, 0, 640], [0, 700, 360], [0, 0, 1]]] * 4
    cameras = Cameras(intrinsics, rig.rotations, rig.translations / 4, size=(1280, 720), **lens)
    points = rng.uniform(-1, 1, (150, 3)) * [125, 90, 30]
    seen = cameras.visible(points).sum(axis=0)
    sim = simulate(3, 150, 4, design=cameras, points=points, noise=0.3, rng=rng)
    result = recover(cameras, sim.values, strict=False)
    assert np.count_nonzero(seen < 4) > 10
    assert lab.near(points[seen > 2], result.points[result.reliable], 1.0).all()
    assert lab.near(result.points[result.reliable], points, 2.0).all()
    assert result.noise == pytest.approx(0.3, rel=0.15)
    assert verify(cameras, sim.values, points[seen > 2]).reliable.all()


def test_exact_pixels_give_exact_points(rng):
    rig, points = _rigs.rig(3), rng.uniform(-_rigs.HALF, _rigs.HALF, (200, 3))
    result = recover(rig, [rng.permutation(pixels) for pixels in rig.project(points)])
    assert lab.near(points, result.points, 1e-9).all()


def test_bare_projection_matrices_are_pointed_to_their_class():
    with pytest.raises(InputError, match=r"Cameras\.from_matrices"):
        recover(np.ones((3, 3, 4)), np.ones((3, 5, 2)))


def charged(rng, hits, **attributes):
    points, gains = rng.uniform(0, 100, (hits, 2)), np.array([[1.0], [1.4], [0.6]])
    values = PLANES @ points.T + 0.09 * rng.standard_normal((3, hits))
    recorded = {
        "charge": gains * rng.lognormal(7, 0.5, hits) * rng.lognormal(0, 0.08, (3, hits)),
        "time": 100 * gains + rng.uniform(-300, 300, hits) + rng.normal(0, 25, (3, hits)),
        "junk": rng.standard_normal((3, hits)),
    }
    recorded["charge"][0, 0] = np.nan
    return Observations(values, attributes={name: recorded[name] for name in attributes}), points


@pytest.mark.parametrize("name", ["charge", "time"])
def test_an_attribute_kills_ghosts_in_a_batch_and_in_one_event(rng, name):
    events, truths = zip(*(charged(rng, 36, **{name: 1, "junk": 1}) for _ in range(24)), strict=True)
    found, reliable, right = lab.shares(recover_many(PLANES, events, n_jobs=1), truths)
    assert (found > 0.98, reliable > 0.93, right > 0.995) == (True,) * 3
    singly = [recover(PLANES, event, noise=0.09, strict=False) for event in events[:8]]
    bare = [recover(PLANES, event.values, noise=0.09, strict=False) for event in events[:8]]
    assert lab.shares(singly, truths[:8])[0] > lab.shares(bare, truths[:8])[0] + 0.1


def test_a_useless_attribute_changes_nothing(rng):
    events = [charged(rng, 15, junk=1)[0] for _ in range(30)]
    bare = recover_many(PLANES, [event.values for event in events], noise=0.09, n_jobs=1)
    for ours, theirs in zip(recover_many(PLANES, events, noise=0.09, n_jobs=1), bare, strict=True):
        assert np.allclose(ours.points, theirs.points)
        assert np.allclose(ours.probability, theirs.probability, atol=1e-3)


def test_measured_hits_overlaid(rng, outside_data):
    hits, planes = _gem.single_hits(_gem.read_events(outside_data))
    events, truths = _gem.overlay(hits, 30, rng, ["charge"])
    found, reliable, right = lab.shares(recover_many(planes, events, n_jobs=1), truths)
    assert (found > 0.98, reliable > 0.87, right > 0.99) == (True,) * 3


def test_each_value_counts_by_its_own_noise(rng):
    directions, points = lab.planes(np.arange(5) * 36), rng.uniform(0, 100, (8, 2))
    noise = rng.choice([0.01, 0.04], (5, 8))
    values = directions @ points.T + noise * rng.standard_normal(noise.shape)
    result = recover(directions, Observations(values, noise=noise))
    order = np.lexsort(points.T[::-1])
    expected = [np.sqrt(np.diag(np.linalg.inv(directions.T / own**2 @ directions))) for own in noise.T[order]]
    assert np.allclose(result.stderr, expected, rtol=0.2)
    assert (np.abs(result.points - points[order]) < 4 * result.stderr).all()


@pytest.mark.parametrize("blind", [{"dead": [[(40, 60)], [], []]}, {"field": ([20, -200, -200], 200)}])
def test_a_hit_that_one_plane_cannot_see_stands_on_the_others(rng, blind):
    planes = Projections(PLANES, **blind)
    sims = [
        simulate(2, 5, 3, design=planes, points=rng.uniform(0, 100, (5, 2)), noise=0.07, rng=rng)
        for _ in range(200)
    ]
    results = recover_many(planes, [sim.values for sim in sims], noise=0.07, n_jobs=1)
    _, reliable, right = lab.shares(results, [sim.points for sim in sims])
    assert reliable > 0.87
    assert right > 0.99


@pytest.mark.parametrize("bounds", [None, (0, 256)])
def test_two_hits_that_share_a_cluster(bounds):
    planes, values = [[1, 0], [0, 1], [-1.00178, -1.00604]], [[174.61, 167.05], [217.53], [-386.5, -393.92]]
    result = recover(planes, values, k=2, noise=0.0964, bounds=bounds)
    assert np.allclose(result.points, [[167.05, 217.7], [174.61, 217.6]], atol=0.2)
    assert result.assignment[1].tolist() == [0, 0]


@pytest.mark.parametrize(("r", "n"), [(1, 9), (2, 5)])
def test_folded_values_are_unfolded(rng, r, n):
    directions, points = rng.standard_normal((n, r, 3)), rng.uniform(-1, 1, (12, 3))
    views = Projections(directions, period=rng.uniform(1, 2, (n, r)), offsets=rng.standard_normal((n, r)))
    sim = simulate(3, 12, n, design=views, points=points, noise=3e-4, missing=0.03, rng=rng)
    result = recover(views, sim.values, noise=3e-4, bounds=(-1, 1), strict=False)
    assert lab.shares([result], [points], 0.01) == (1, 1, 1)
    with pytest.raises(InputError, match="bounds"):
        recover(views, sim.values)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"noise": [[1, 1], [1, 1]]}, "noise"),
        ({"noise": [[1, 1], [1, -1], [1, 1]]}, r"noise\[1, 1\]"),
        ({"attributes": {"charge": [[1], [2], [3]]}}, "charge"),
        ({"attributes": [1, 2]}, "attributes"),
    ],
)
def test_what_is_recorded_must_go_with_the_values(options, named):
    with pytest.raises(InputError, match=named):
        Observations([[1, 2], [3, 4], [5, 6]], **options)
