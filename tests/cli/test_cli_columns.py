"""What each column of a table means: none is taken for something else, and none is dropped in silence."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import run_fixture  # noqa: F401

import unproject
from unproject.cli._report import with_view_names
from unproject.io import TableOptions, read_directions, read_measurements

ANGLES = np.arange(6) * 30
W = np.column_stack([np.cos(np.radians(ANGLES)), np.sin(np.radians(ANGLES))])
POINTS = np.array([[-2.11, 0.83], [0.46, 1.94], [1.37, -0.52]])
NAMES = list("ABCDEF")
RECOVER = "recover views.csv hits.csv"


def hits(points, **columns):
    return pd.DataFrame({**columns, "view": np.repeat(NAMES, len(points)), "value": (W @ points.T).ravel()})


def save(values, **columns):
    pd.DataFrame({"view": NAMES, "w1": W[:, 0], "w2": W[:, 1], **columns}).to_csv("views.csv", index=False)
    values.to_csv("hits.csv", index=False)


@pytest.mark.parametrize("names", [("cos", "sin"), ("w1", "w2"), ("x (mm)", "y (mm)"), ("east", "north")])
@pytest.mark.parametrize(
    ("extra", "cells"),
    [("sigma", 0.001), ("angle", ANGLES), ("plane", range(6)), ("foo", [3, 1, 4, 1, 5, 9])],
)
def test_a_column_beside_the_coordinates_is_refused_until_it_is_settled(run, names, extra, cells):
    pd.DataFrame({extra: cells, **dict(zip(names, W.T, strict=True))}).to_csv("w.csv", index=False)
    np.savetxt("y.txt", W @ POINTS.T)
    done = run("recover w.csv y.txt")
    assert (done.status, f"'{extra}'" in done.err, "--columns" in done.err) == (2, True, True)
    done = run(f"recover w.csv y.txt --columns '{names[0]}' '{names[1]}'")
    assert np.allclose(done.numbers, POINTS)
    assert f"column '{extra}' is not used" in done.err


@pytest.mark.parametrize("header", ["", "x y z", "cos theta  sin theta  sigma"])
@pytest.mark.parametrize("cells", [np.full(6, 0.001), ANGLES + 5])
def test_a_column_beside_cosines_is_refused_whatever_its_name(run, header, cells):
    np.savetxt("w.txt", np.column_stack([W, cells]), "%.4f", header=header, comments="")
    np.savetxt("y.txt", W.round(4) @ POINTS.T)
    done = run("recover w.txt y.txt")
    assert done.status == 2
    assert np.allclose(run(f"recover w.txt y.txt {done.err.partition('as in ')[2]}").numbers, POINTS)


@pytest.mark.parametrize(
    "header", ["# w1 w2 sigma\n", "# w1 w2 sigma (mm)", "# w1 w2 sigma\n# 1 1 mm", "w1,w2,sigma"]
)
def test_a_header_is_heeded_wherever_it_stands(run, header):
    np.savetxt("w.txt", np.column_stack([2 * W, np.full(6, 0.001)]), header=header, comments="")
    with pytest.raises(unproject.InputError, match="'sigma' may be no part of a direction"):
        read_directions("w.txt")


def test_directions_near_a_plane_keep_their_third_coordinate(run):
    stereo = 0.05 * np.array([1, -1, 0, 1, -1, 0])
    np.savetxt("w.txt", np.column_stack([W * np.cos(stereo)[:, None], np.sin(stereo)]), "%.4f")
    assert read_directions("w.txt").shape == (6, 1, 3)


def test_row_numbers_without_a_header_are_refused_until_they_are_settled(run):
    np.savetxt("w.txt", np.column_stack([range(6), W]))
    np.savetxt("y.txt", W @ POINTS.T)
    assert "column 1 counts the rows" in run("recover w.txt y.txt").err
    assert np.allclose(run("recover w.txt y.txt --columns column2 column3").numbers, POINTS)


def test_a_column_beside_rows_of_values_is_refused(run):
    np.savetxt("w.txt", W)
    pd.DataFrame(W @ POINTS.T, columns=["y1", "y2", "y3"]).assign(angle=ANGLES).to_csv("y.csv", index=False)
    assert "'angle' may be no part of a row of values" in run("recover w.txt y.csv").err
    assert np.allclose(run("recover w.txt y.csv --columns y1 y2 y3").numbers, POINTS)


@pytest.mark.parametrize("order", ["by event", "by view", "shuffled"])
@pytest.mark.parametrize("keys", [["event_id"], ["run", "event"], ["EvtNo"], ["bunch"], ["fill", "event"]])
def test_events_told_apart_by_other_columns_are_never_merged(run, keys, order):
    if order == "shuffled" and keys[0] in ("bunch", "fill"):
        pytest.skip("with neither a telling name nor an order, the column is like any label")
    truth = np.random.default_rng(0).standard_normal((4, 2, 2))
    labels = [{keys[0]: i} if len(keys) == 1 else {keys[0]: i // 2, "event": i % 2} for i in range(4)]
    values = pd.concat([hits(points, **label) for points, label in zip(truth, labels, strict=True)])
    orders = {
        "by view": values.sort_values("view", kind="stable"),
        "shuffled": values.sample(frac=1, random_state=0),
    }
    save(orders.get(order, values))
    done = run(RECOVER)
    assert (done.status, done.out, f"--event {' '.join(keys)} if it does" in done.err) == (2, "", True)
    found = pd.read_csv(io.StringIO(run(f"{RECOVER} --event {' '.join(keys)}").out), dtype={"event": str})
    for points, label in zip(truth, labels, strict=True):
        own = found[found.event == "|".join(map(str, label.values()))]
        assert unproject.matching_error(own[["x1", "x2"]], points) < 1e-9


def test_other_columns_are_named_and_do_no_harm(run):
    save(hits(POINTS, run=7, label=[0, 1, 2] * 6, width=[4, 5, 4] * 6, remark="fine"))
    done = run(RECOVER)
    assert np.allclose(done.numbers, POINTS)
    assert "columns 'run', 'label', 'width', 'remark' are not used" in done.err
    save(hits(POINTS, frame=range(18)))
    assert np.allclose(run(f"{RECOVER} --event none").numbers, POINTS)


def test_offsets_are_no_coordinate(run):
    values = hits(POINTS)
    save(values.assign(value=values.value + np.repeat(ANGLES, 3)), **{"Offset (mm)": ANGLES})
    assert np.allclose(run(f"{RECOVER} --save-views saved.json").numbers, POINTS)
    assert np.allclose(run("recover saved.json hits.csv").numbers, POINTS)
    assert run("advise -k 3 --directions saved.json --noise 0.01 --bounds -3 3").status == 0
    Path("planes.csv").write_text("view,w1,w2,offset\nX,1,0,0\nY,0,1,0\nU,-1,-1,511\n")
    Path("strips.csv").write_text("view,value\nX,150\nY,200\nU,40\n")
    assert run("recover planes.csv strips.csv --noise 0.1").status == 3


@pytest.mark.parametrize("more", ["", "--events 3"])
def test_simulating_through_a_file_of_views(run, more):
    save(hits(POINTS), offset=ANGLES)
    assert run(f"simulate -d 2 -k 3 -n 6 --design views.csv -o made {more}").status == 0
    assert run("verify made/views.json made/values.csv made/points.csv --noise 1e-6").status == 0


def test_periods_and_fields(run):
    Path("w.csv").write_text("x;y;period;low;high\n1;0;;-inf;2,5\n0;1;7,5;0;\n1;1;inf;;Inf\n")
    views = read_directions("w.csv").views
    assert views.period.tolist() == [np.inf, 7.5, np.inf]
    assert views.field.tolist() == [[-np.inf, 0, -np.inf], [2.5, np.inf, np.inf]]


def test_noise_and_attributes_stay_with_their_values(run):
    values = hits(POINTS, noise=np.arange(1, 19) / 1e4, charge=np.arange(18.0))
    save(values[::-1], noise=0.1)
    found = read_measurements("views.csv", "hits.csv", options=TableOptions(attributes=("charge",))).values
    for ours, name in (found.values, "value"), (found.noise, "noise"), (found.attributes["charge"], "charge"):
        assert np.array_equal(ours.reshape(6, 3), values[name].to_numpy().reshape(6, 3)[:, ::-1])
    for more, unused in ("", "views.csv"), ("--noise 0.001", "hits.csv"):
        done = run(f"{RECOVER} {more}")
        assert np.allclose(done.numbers, POINTS, atol=1e-3)
        assert any(line.startswith(f"note: {unused}") and "'noise'" in line for line in done.err.splitlines())


@pytest.mark.parametrize(
    ("values", "views", "more", "message"),
    [
        ({}, {}, "--attributes charge", "no column 'charge'; it has 'view', 'value'"),
        ({"charge": "high"}, {}, "--attributes charge", "'high' is not a number"),
        ({}, {}, "--event spill", "no column 'spill'"),
        ({}, {}, "--columns w1 w3", "no table has a column 'w3'"),
        ({"noise": -1}, {}, "", "line 2, column 1 ('noise'): each value needs a positive noise"),
        ({}, {"period": -1}, "", "period[0] is -1"),
        ({}, {"low": "none"}, "", "line 2, column 4 ('low'): 'none' is not a number"),
        ({}, {"offset": [1, None, 1, 1, 1, 1]}, "", "line 3, column 4 ('offset'): a number is missing"),
        ({}, {"view": [*"ABCDE", "Total"]}, "", "line 7, column 1 ('view'): 'Total' is no view"),
        ({"point": 1}, {}, "--matches m.csv", "has one already"),
        ({}, {}, "--matches hits.csv", "one of the inputs"),
        ({}, {}, "--matches a.csv -o a.csv", "two outputs"),
        ({}, {}, "--matches a.xlsx", "must end in .csv"),
        ({}, {}, "--save-views a.csv.partial.json -o a.csv", "two outputs"),
        ({}, {}, "--save-views a.csv", "must end in .json"),
        ({}, {}, "--encoding rot13", "not a known encoding"),
    ],
)
def test_bad_columns_are_named(run, values, views, more, message):
    save(hits(POINTS, **values), **views)
    done = run(f"{RECOVER} {more}")
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_refined_views_are_saved_with_their_names(run):
    values = hits(np.random.default_rng(0).uniform(-9, 9, (6, 2)))
    save(values.assign(value=values.value + np.repeat([0.3, -0.2, 0, 0.1, 0.4, -0.3], 6)))
    assert run(f"{RECOVER} --refine --noise 0.001 --save-views refined.json").status == 0
    assert json.loads(Path("refined.json").read_text())["names"] == NAMES
    assert run("recover refined.json hits.csv --noise 0.001").status == 0


def test_messages_call_views_by_their_names():
    result = unproject.recover(W, W @ POINTS.T)
    object.__setattr__(
        result, "message", "View 3 is off by 2; check views 0, 1 and 5 and 2 more, of 6 views."
    )
    expected = "View 'D' is off by 2; check views 'A', 'B' and 'F' and 2 more, of 6 views."
    assert with_view_names(result, NAMES).message == expected


@pytest.mark.parametrize(
    ("views", "values", "unused"),
    [
        ("mocap_cameras.toml", "mocap_corners.csv", "corner"),
        ("ptv_target.csv", "ptv_particles.csv", "brightness"),
    ],
)
def test_measured_camera_data_reads_as_it_is(outside_data, views, values, unused):
    options = TableOptions()
    found = read_measurements(str(outside_data / views), str(outside_data / values), options=options)
    assert found.values.count == pd.read_csv(outside_data / values).event.nunique()
    assert options.notes == [f"{outside_data / values}: column '{unused}' is not used"]
