import pickle

import numpy as np
import pytest
from rigs import SIZE, ring

import unproject
from unproject import Cameras, InputError, Projections, TiltSeries

POINTS = np.random.default_rng(0).uniform(-1.2, 1.2, (400, 3))
BARREL = [-0.33, 0.046, -0.004, 0.004, 0.067]
RATIONAL = [0.4, -0.1, 0.002, -0.001, 0.02, 0.7, 0.05, 0.01]
FISHEYE = [-0.04, 0.01, -0.003, 0.0005]


def through_water(cameras, points):
    """Pixels of points behind a flat surface 3 units in front of each camera, by Snell's law."""
    local = points @ cameras.rotations.mT + cameras.translations[:, None]
    radius = np.linalg.norm(local[..., :2], axis=2)
    slope = radius / local[..., 2]
    for _ in range(60):
        slope = radius / (3 + (local[..., 2] - 3) / np.sqrt(1.33**2 * (1 + slope**2) - slope**2))
    return local[..., :2] * (slope / radius)[..., None] * 1500 + 600


KINDS = {
    "pinhole": lambda: ring(),
    "barrel": lambda: ring(3, BARREL),
    "rational": lambda: ring(3, RATIONAL),
    "fisheye": lambda: ring(3, FISHEYE, fisheye=True, focal=400, distance=2.5),
    "fitted": lambda: Cameras.fit([POINTS] * 3, through_water(ring(3), POINTS), size=SIZE),
    "tilt": lambda: TiltSeries([-50, 10, 0, 30], 84, size=(500, 400)).moved(
        {"shift": np.arange(8.0).reshape(4, 2), "stretch": np.full((4, 2), 0.01)}
    ),
    "strips": lambda: Projections(
        POINTS[:3], offsets=[1, 2, 3], period=[np.inf, 9, np.inf], field=(-np.inf, 9), dead=[[(0, 1)], [], []]
    ),
    "images": lambda: Projections(POINTS[:6].reshape(3, 2, 3)),
}


@pytest.fixture(params=KINDS, scope="module")
def views(request):
    return KINDS[request.param]()


@pytest.mark.parametrize("lens", [[0, 0, 0, 0], BARREL[:4], BARREL, RATIONAL, FISHEYE])
def test_cameras_follow_opencv(lens):
    cv2 = pytest.importorskip("cv2")
    rig, project = ring(), cv2.fisheye.projectPoints if lens is FISHEYE else cv2.projectPoints
    vectors = [cv2.Rodrigues(rotation)[0] for rotation in rig.rotations.copy()]
    moves = rig.translations[:, :, None] + 0.1
    cameras = Cameras(rig.intrinsics, vectors, moves, [np.array([lens])] * 4, fisheye=lens is FISHEYE)
    for ours, *pose, matrix in zip(cameras.project(POINTS), vectors, moves, rig.intrinsics, strict=True):
        theirs = project(POINTS[None], *pose, matrix.copy(), np.array(lens, float))[0]
        np.testing.assert_allclose(ours, theirs.reshape(-1, 2), atol=1e-8)


def test_derivatives_match_differences(views):
    points, step = POINTS[:20], 1e-6
    for axis in range(3):
        shift = step * np.eye(3)[axis]
        change = (views.predict(points + shift) - views.predict(points - shift)) / (2 * step)
        np.testing.assert_allclose(views.jacobian(points)[..., axis], change, atol=1e-4)
    for name, part in views.parts(100.0).items():
        move = step * np.random.default_rng(1).standard_normal(part.doubt.shape)
        change = (views.moved({name: move}).predict(points) - views.moved({name: -move}).predict(points)) / 2
        expected = np.einsum("nkrp,np->nkr", views.by_part(name, points), move)
        np.testing.assert_allclose(expected / step, change / step, atol=1e-4)


def test_rectified_values_follow_the_matrices(views):
    view, values = np.repeat(np.arange(len(views)), len(POINTS)), np.concatenate(views.predict(POINTS))
    rectified = (views.rectify(view, values) or (values,))[0]
    ideal = np.concatenate(np.column_stack([POINTS, np.ones(len(POINTS))]) @ views.matrices.mT)
    central = "fitted" not in repr(views)
    assert np.std(rectified - ideal[:, :-1] / ideal[:, -1:]) < (1e-8 if central else 0.1)


def test_views_pickle_select_and_stay_unchanged(views):
    copy = pickle.loads(pickle.dumps(views))
    np.testing.assert_allclose(copy.select(np.array([2, 0])).project(POINTS), views.project(POINTS)[[2, 0]])
    with pytest.raises(AttributeError):
        views.coverage = None


def test_simulated_values_are_those_of_visible_points(views):
    points = 3 * POINTS[:60]
    case = unproject.simulate(3, 60, len(views), design=views, points=points)
    assert case.directions is views
    for row, values, seen in zip(case.values, views.project(points), views.visible(points), strict=True):
        np.testing.assert_allclose(np.sort(row, axis=0), np.sort(values[seen], axis=0))


def test_a_lens_formula_that_folds_back_sees_nothing_there():
    camera = Cameras([ring().intrinsics[0]], [np.eye(3)], [[0, 0, 0]], [[-0.3, 0, 0, 0]], size=SIZE)
    points = np.array([[0.2, 0, 1], [1.8, 0, 1], [0.2, 0, -1], [1, 1, 0]])
    assert camera.coverage.sees(camera.predict(points))[0, :3].all()
    assert camera.visible(points).tolist() == [[True, False, False, False]]


@pytest.mark.parametrize("mirror", [1, -1])
def test_matrices_of_any_sign_scale_and_handedness_face_the_scene(mirror):
    matrices = ring().matrices * np.array([1, mirror, 1])[:, None]
    expected = ring().project(POINTS) * [1, mirror]
    dlt = (matrices / matrices[:, 2:, 3:]).reshape(4, 12)[:, :11]
    for given in matrices * np.array([1, -1e-6, 1e6, -1])[:, None, None], dlt:
        cameras = Cameras.from_matrices(given)
        np.testing.assert_allclose(cameras.project(POINTS), expected, atol=1e-7)
        assert cameras.visible(POINTS).all()


@pytest.mark.parametrize("toe_in", [-0.02, 0, 1e-9, 0.02])
def test_a_stereo_pair_has_its_scene_in_front(toe_in):
    pair = Cameras(ring(2).intrinsics, [[0, 0, 0], [0, toe_in, 0]], [[0, 0, 0], [-1, 0, 0]], size=SIZE)
    for cameras in pair, Cameras.from_matrices(-pair.matrices, size=SIZE):
        assert cameras.visible(cameras.scene.mean(axis=0)[None]).all()
        assert np.linalg.cond(cameras.numbers.floats.reshape(4, 3)) < 1000


@pytest.mark.parametrize(
    "truth", [ring().project, ring(4, BARREL).project, lambda x: through_water(ring(), x)]
)
def test_fit_predicts_points_that_it_has_not_seen(truth):
    noise = 0.1 * np.random.default_rng(1).standard_normal((4, 300, 2))
    cameras = Cameras.fit([POINTS[:300]] * 4, truth(POINTS[:300]) + noise)
    assert np.std(cameras.project(POINTS[300:]) - truth(POINTS[300:])) < 0.06


def replaced(array, entry):
    return [entry if i == 2 else each for i, each in enumerate(array)]


RIG = ring()
K, R, T, PIXELS = RIG.intrinsics, RIG.rotations, RIG.translations, RIG.project(POINTS)
FLAT = POINTS * [1, 1, 0]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Cameras(replaced(K, np.diag([0, 1, 1])), R, T), "singular"),
        (lambda: Cameras(replaced(K, np.ones((3, 3))), R, T), "singular"),
        (lambda: Cameras(replaced(K, K[0].T), R, T), "transposed"),
        (lambda: Cameras(K, replaced(R, 1.1 * R[0]), T), "orthonormal"),
        (lambda: Cameras(K, replaced(R, -R[0]), T), "reflection"),
        (lambda: Cameras(K, R[:2], T), "2 entries for 4"),
        (lambda: Cameras(K, R, replaced(T, [0, np.nan, 0])), "translations"),
        (lambda: Cameras(K, R, T, replaced([BARREL] * 4, [1, 2, 3])), "distortion"),
        (lambda: Cameras.from_matrices(replaced(RIG.matrices, np.ones((3, 4)))), "singular"),
        (lambda: Cameras.from_matrices(replaced(RIG.matrices, np.eye(4)[[0, 1, 3]])), "Projections"),
        (lambda: Cameras.fit(replaced([POINTS] * 4, FLAT), replaced(PIXELS, RIG.project(FLAT)[2])), "flat"),
        (
            lambda: Cameras.fit(replaced([POINTS] * 4, POINTS[:5]), replaced(PIXELS, PIXELS[2, :5])),
            "at least",
        ),
        (lambda: Cameras.fit([POINTS] * 4, replaced(PIXELS, PIXELS[2, :9])), "9 pixels"),
        (lambda: Cameras.fit([POINTS] * 4, replaced(PIXELS, PIXELS[2, ::-1])), "in step"),
    ],
)
def test_bad_cameras_are_named(make, cause):
    with pytest.raises(InputError, match=cause) as raised:
        make()
    assert "camera 2" in str(raised.value)


def test_transforms_align_the_images():
    series = KINDS["tilt"]().moved({"rotation": np.full((4, 1), 0.1), "angle": np.full((4, 1), 0.01)})
    matrices, shifts = series.transforms[:, :4].reshape(-1, 2, 2), series.transforms[:, None, 4:]
    aligned = (series.project(POINTS) - [250, 200]) @ matrices.mT + shifts
    np.testing.assert_allclose(aligned, TiltSeries(series.angles).project(POINTS), atol=1e-10)
