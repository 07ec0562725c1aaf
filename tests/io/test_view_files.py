import json
from fractions import Fraction

import numpy as np
import pytest
from rigs import SIZE, ring

from unproject import Cameras, InputError, Projections, TiltSeries, read_views
from unproject.io import read_directions

POINTS = np.random.default_rng(0).uniform(-1, 1, (100, 3))
RIG = ring(3, [-0.3, 0.05, 0.001, 0.002, 0.01])


@pytest.mark.parametrize(
    "views",
    [
        RIG,
        ring(2, [0.1, 0, 0, 0], fisheye=True, size=None),
        Cameras.fit([POINTS] * 3, RIG.project(POINTS), size=SIZE),
        TiltSeries([-9, 0, 9], 80, size=(9, 8)).moved({"shift": np.ones((3, 2)), "angle": np.ones((3, 1))}),
        Projections(POINTS[:2], offsets=[1, 2], period=[np.inf, 2], field=(-np.inf, 2), dead=[[(0, 1)], []]),
        Projections(POINTS[:4].reshape(2, 2, 3), dead=[[((0, 0), (1, 1))], []]),
    ],
    ids=repr,
)
def test_saved_views_come_back_the_same(views, tmp_path):
    names = ["é", "01", "1e3"][: len(views)]
    views.save(tmp_path / "views.json", names)
    copy = read_directions(str(tmp_path / "views.json"))
    assert (repr(copy.views), copy.names) == (repr(views), names)
    np.testing.assert_array_equal(copy.views.project(POINTS), views.project(POINTS))
    np.testing.assert_array_equal(copy.views.visible(3 * POINTS), views.visible(3 * POINTS))
    json.loads((tmp_path / "views.json").read_text("utf-8"), parse_constant=pytest.fail)


def test_saved_directions_keep_every_digit(tmp_path):
    Projections([[Fraction(1, 3), 1], [2, Fraction(1, 7)]]).save(tmp_path / "views.json")
    assert read_views(tmp_path / "views.json").numbers.given[0, 0, 0] == Fraction(1, 3)


def toml(**changes):
    text = ""
    for i, name in enumerate(["left", "top", "right"]):
        keys = {"name": name, "size": list(SIZE), "matrix": RIG.intrinsics[i].tolist()}
        keys |= {"distortions": RIG.distortion[i, :5].tolist(), "rotation": RIG.rotations[i].tolist()}
        keys |= {"translation": RIG.translations[i].tolist()} | (changes if name == "top" else {})
        text += f"[cam_{i}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items() if v is not None)
    return text + "[metadata]\nadjusted = true\n"


def test_camera_toml(tmp_path):
    (tmp_path / "rig.toml").write_text(toml())
    cameras, names, _ = read_directions(str(tmp_path / "rig.toml"))
    assert names == ["left", "top", "right"]
    np.testing.assert_allclose(cameras.project(POINTS), RIG.project(POINTS))


@pytest.mark.parametrize(
    "change",
    [{"matrix": None}, {"matrix": "null"}, {"rotation": [1, 2]}, {"size": [0]}, {"fisheye": True}],
    ids=str,
)
def test_a_malformed_camera_is_named(change, tmp_path):
    (tmp_path / "rig.toml").write_text(toml(**change))
    with pytest.raises(InputError, match=r"rig\.toml: camera top"):
        read_views(tmp_path / "rig.toml")


@pytest.mark.parametrize(
    "text",
    ["{", "[]", '{"format": "unproject views", "version": 2}']
    + [f'{{"format": "unproject views", "version": 1, "kind": "{kind}"}}' for kind in ("Cameras", "Other")],
)
def test_malformed_json_is_refused(text, tmp_path):
    (tmp_path / "views.json").write_text(text)
    with pytest.raises(InputError, match=r"views\.json"):
        read_views(tmp_path / "views.json")


@pytest.mark.parametrize("turn", [np.array, np.transpose])
def test_dlt_tables_either_way_round(turn, tmp_path):
    matrices = ring().matrices.reshape(4, 12)
    np.savetxt(tmp_path / "dlt.csv", turn(matrices[:, :11] / matrices[:, 11:]), delimiter=",")
    np.testing.assert_allclose(read_views(tmp_path / "dlt.csv").project(POINTS), ring().project(POINTS))
    np.savetxt(tmp_path / "directions.csv", turn(POINTS[:11]), delimiter=",")
    assert isinstance(read_views(tmp_path / "directions.csv"), Projections)


def test_named_dlt_coefficients_stand_in_any_order(tmp_path):
    matrices, names = ring().matrices.reshape(4, 12), [f"l{i}" for i in range(11, 0, -1)]
    np.savetxt(
        tmp_path / "dlt.txt", matrices[:, 10::-1] / matrices[:, 11:], header=" ".join(names), comments=""
    )
    np.testing.assert_allclose(read_views(tmp_path / "dlt.txt").project(POINTS), ring().project(POINTS))


def test_a_calibration_table(tmp_path):
    rows = [
        np.column_stack([np.full(100, i + 1), each, POINTS]) for i, each in enumerate(RIG.project(POINTS))
    ]
    np.savetxt(tmp_path / "dots.csv", np.vstack(rows), "%.10g", ",", header="view,u,v,x,y,z", comments="")
    cameras, names, _ = read_directions(str(tmp_path / "dots.csv"))
    assert names == ["1", "2", "3"]
    np.testing.assert_allclose(cameras.project(POINTS / 2), RIG.project(POINTS / 2), atol=0.01)
    np.savetxt(tmp_path / "dots.csv", np.vstack(rows)[:204], "%g", ",", header="view,u,v,x,y,z", comments="")
    with pytest.raises(InputError, match="camera 3: the target has 4 points"):
        read_views(tmp_path / "dots.csv")


def test_measured_camera_files(outside_data):
    assert read_directions(str(outside_data / "mocap_cameras.toml")).names == ["0", "1", "2", "3"]
    assert read_directions(str(outside_data / "ptv_target.csv")).names == ["1", "2", "3"]
