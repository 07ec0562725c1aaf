import numpy as np
import pytest

import unproject
from benchmarks._geometry import knocked, particles, rig, score, tilt_series
from unproject import InputError, Projections
from unproject._planning.refine.adjust import adjust
from unproject._planning.refine.doubt import Doubt, Matched, posterior
from unproject._planning.refine.geometry import Geometry, Links

PLANES = np.array([[1.0, 0], [0, 1], [-1, -1]])


def refined(views, values, refine=True, **options):
    return unproject.recover(views, values, refine=refine, strict=False, n_jobs=1, **options)


def centred(points):
    return points - points.mean(axis=0)


@pytest.mark.parametrize(("noise", "size"), [(0, 3), (0.02, 3), (0.02, 1e4)])
def test_rows_with_unknown_offsets(noise, size):
    case, offsets = unproject.simulate(20, 4, 120, noise=noise), size * np.sin(np.arange(120.0) ** 2)
    result = refined(case.directions, case.values + offsets[:, None])
    assert result.status == "solved"
    assert unproject.matching_error(centred(result.points), centred(case.points)) < 1e-12 + noise / 4
    # The offsets are the smallest that fit: none of them is a shift of the scene.
    np.testing.assert_allclose(case.directions.T @ result.views.offsets, 0, atol=1e-2 * size)
    assert "100 of 120" in result.message


def test_very_many_rows_with_unknown_offsets():
    case = unproject.simulate(5, 3, 6000, noise=0.05)
    result = refined(case.directions, case.values + np.arange(6000)[:, None] % 7, bounds=(10, 20))
    assert result.status == "solved"
    assert result.points.min() >= 10
    assert unproject.matching_error(centred(result.points), centred(case.points)) < 0.01


def test_a_batch_of_no_points_keeps_its_views_and_says_so():
    events = np.random.default_rng(0).uniform(0, 256, (60, 3, 1))
    results = unproject.recover_many(PLANES, events, refine=True, n_jobs=1)
    assert not any(result.reliable.any() for result in results)
    assert not results[0].views.offsets.any()
    assert "do not determine the geometry" in results[-1].message


def test_measured_strip_planes_find_their_offset(outside_data):
    table = pytest.importorskip("pandas").read_csv(outside_data / "gem_clusters.csv").query("event < 600")
    events = [
        [rows.value[rows.view == name].to_numpy() for name in "XYU"] for _, rows in table.groupby("event")
    ]
    results = unproject.recover_many(PLANES, events, refine=True, n_jobs=1)
    single = [result for result, event in zip(results, events, strict=True) if set(map(len, event)) == {1}]
    assert np.mean([result.status == "solved" for result in single]) > 0.97


def test_directions_are_refined_when_named():
    case = unproject.simulate(3, 12, 20, noise=0.001)
    given = case.directions + 0.003 * np.random.default_rng(1).standard_normal((20, 3))
    result = refined(given, case.values, ("offsets", "directions"))
    assert result.status == "solved"
    assert result.noise == pytest.approx(0.001, rel=0.2)


def test_bounds_choose_the_gauge():
    points = np.random.default_rng(0).uniform(0, 256, (12, 2))
    values = Projections(PLANES, offsets=[0, 0, 511]).project(points)
    result = refined(PLANES, values + np.random.default_rng(1).normal(0, 1e-3, (3, 12)), bounds=(0, 256))
    assert result.status == "solved"
    assert ((result.points >= 0) & (result.points <= 256)).all()
    assert unproject.matching_error(centred(result.points), centred(points)) < 1e-3


def test_images_with_unknown_shifts_and_faults():
    truth = Projections(np.random.default_rng(0).standard_normal((4, 2, 3)), offsets=np.eye(4)[:, :2] * 3)
    case = unproject.simulate(3, 60, 4, design=truth, noise=0.002, missing=0.1, clutter=0.1)
    result = refined(truth.directions, case.values)
    assert result.reliable.sum() >= 54
    assert result.residual < 0.002


@pytest.mark.parametrize("distortion", [None, [-0.3, 0.1, 0, 0]])
def test_knocked_cameras_match_as_true_ones_do(distortion):
    rng, cameras = np.random.default_rng(0), rig(4, distortion)
    case, given = particles(cameras, 300, rng), knocked(cameras, 10, rng)
    result = refined(given, case.values)
    ours, best = score(result, case, 3), score(refined(cameras, case.values, False), case, 3)
    assert ours.found >= best.found - 2
    assert ours.false <= best.false + 1
    assert result.noise == pytest.approx(0.2, rel=0.1)
    assert np.abs(result.views.project(case.points) - given.project(case.points)).max() < 12


@pytest.mark.parametrize("refine", [False, True])
def test_a_blocked_camera_leaves_the_others_to_it(refine):
    case = particles(rig(), 100, np.random.default_rng(2))
    case.values[1], case.labels[1] = np.empty((0, 2)), np.empty(0, int)
    result = refined(rig(), case.values, refine)
    assert score(result, case, 3).lost <= 1
    assert ("View 1 could not be placed" in result.message) == refine


def test_a_batch_of_small_frames_calibrates_its_cameras():
    rng, cameras = np.random.default_rng(1), rig()
    frames = [particles(cameras, 10, rng) for _ in range(40)]
    given = knocked(cameras, 10, rng)
    results = unproject.recover_many(given, [frame.values for frame in frames], refine=True, n_jobs=1)
    scores = [score(result, frame, 3) for result, frame in zip(results, frames, strict=True)]
    assert sum(each.lost + each.false for each in scores) <= 2
    assert results[0].views is results[-1].views


@pytest.mark.parametrize(("beads", "seed"), [(12, 0), (25, 1), (100, 2)])
def test_a_raw_tilt_series(beads, seed):
    case = tilt_series(beads, 41, seed)
    result = refined(case.given, case.values)
    found = score(result, case, 10)
    assert (found.lost, found.false) == (0, 0)
    assert found.right >= 0.995 * found.links
    assert (result.views.axis - case.truth.axis + 180) % 360 == pytest.approx(180, abs=0.5)
    assert result.noise == pytest.approx(0.26, rel=0.12)


def test_an_image_that_cannot_be_aligned_is_named():
    case = tilt_series(25, 41, 3)
    case.values[7], case.values[30] = np.random.default_rng(0).uniform(0, 512, (40, 2)), np.empty((0, 2))
    result = refined(case.given, case.values)
    assert result.status == "partial"
    assert "Views 7, 30 could not be aligned" in result.message
    assert (result.assignment[7] < 0).all()
    assert len(result.unexplained[7]) == 40
    assert not result.views.transforms[7, 4:].round(6).any()


@pytest.mark.parametrize(
    ("views", "count", "refine"),
    [
        (Projections(PLANES), 1, True),
        (Projections(PLANES), 2, ("offsets", "directions")),
        (Projections(PLANES), 6, True),
        (Projections(np.random.default_rng(0).standard_normal((9, 3))), 3, ("offsets", "directions")),
        (rig(2), 6, ("pose", "focal")),
        (rig(3), 40, True),
        (unproject.TiltSeries(np.linspace(-60, 60, 21), size=(512, 512)), 2, True),
        (unproject.TiltSeries(np.linspace(-60, 60, 21), size=(512, 512)), 30, True),
    ],
    ids=repr,
)
def test_values_from_no_points_are_never_solved(views, count, refine):
    for seed in range(2):
        values = np.random.default_rng(seed).uniform(0, 512, (len(views), count, views.shape[1]))
        result = refined(views, values, refine, time_limit=0.5)
        assert result.status != "solved"
        assert not result.reliable.any()


def test_standard_errors_count_the_geometry():
    """With few points the poses are in doubt, and the fits scatter by more than known cameras would give."""
    rng, cameras = np.random.default_rng(0), rig(3)
    points, geometry = (
        rng.uniform(-1, 1, (12, 3)),
        Geometry(cameras, cameras.parts(500.0), {}).fitting(["pose"]),
    )
    exact = Links(points, cameras.predict(points), np.full((3, 12, 2), 1 / 0.01))
    fits = [adjust(geometry, exact._replace(values=rng.normal(exact.values, 0.01))) for _ in range(150)]
    found = posterior(geometry, [Matched(exact, np.full(3, 12))], stated=True)
    rows = cameras.jacobian(points).transpose(1, 0, 2, 3).reshape(12, 6, 3) / 0.01
    known = np.diagonal(np.linalg.inv(rows.mT @ rows), axis1=1, axis2=2)
    claimed = known + Doubt(geometry)._variance(found, points, exact.weights)
    scatter = np.var([fit.links.points for fit in fits], axis=0)
    assert np.mean(scatter / claimed) == pytest.approx(1, abs=0.25)
    assert np.mean(scatter / known) > 2


@pytest.mark.parametrize("refine", ["pose", ("offsets", "gain"), 1.5, [None]])
def test_unknown_parts_are_refused(refine):
    with pytest.raises(InputError, match="Projections: offsets, directions"):
        unproject.recover(PLANES, [[1], [2], [3]], refine=refine)
