"""`verify` reads every output of `recover`, and what release 0.1.0 stored (in version1/) still opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import run_fixture  # noqa: F401

KINDS = ["csv", "npy", "npz", "json"]
SINGLE = "single/directions.csv single/values.csv"
BATCH = "batch/directions.csv batch/values.csv"


@pytest.fixture(autouse=True)
def _version1(run):
    shutil.copytree(Path(__file__).parent / "version1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("kind", KINDS)
def test_old_and_new_outputs_verify(run, kind):
    run(f"recover {SINGLE} --no-strict -o single/new.{kind}")
    run(f"recover {BATCH} --noise 0.001 -o batch/new.{kind}")
    for name in (f"out.{kind}", f"new.{kind}"):
        assert run(f"verify {SINGLE} single/{name}").status == 0
        done = run(f"verify {BATCH} batch/{name} --noise 0.001")
        assert (done.status, done.out, done.err.splitlines()[-1]) == (0, "", "6 events: 6 solved")
        assert "a batch of 6 events" in run(f"verify {SINGLE} batch/{name}").err
        assert "must name the event" in run(f"verify {BATCH} single/{name}").err


def test_each_event_is_judged_by_its_own_points(run):
    points = pd.read_csv("batch/out.csv").query("event != 5")
    points.assign(event=points.event.replace({0: 1, 1: 0})).to_csv("crossed.csv", index=False)
    assert run(f"verify {BATCH} crossed.csv --noise 0.001 -o verdict.csv").status == 4
    solved = pd.read_csv("verdict.csv").query("status == 'solved'")
    assert solved.event.unique().tolist() == [2, 3, 4]


def test_every_named_format_holds_the_probability(run):
    for kind in ("csv", "npz", "json"):
        run(f"recover {SINGLE} --no-strict -o one.{kind}")
    stored = json.loads(Path("one.json").read_text())
    assert (stored["format_version"], len(stored["probability"])) == (2, 2)
    assert np.allclose(
        [pd.read_csv("one.csv").probability, np.load("one.npz")["probability"]], stored["probability"]
    )
    for kind in KINDS:
        run(f"recover {BATCH} --noise 0.001 -o many.{kind}")
    expected = [
        p for event in json.loads(Path("many.json").read_text())["events"] for p in event["probability"]
    ]
    for table in (pd.read_csv("many.csv"), np.load("many.npy"), np.load("many.npz")):
        assert np.allclose(table["probability"], expected)


@pytest.mark.parametrize("cut", [0, 9])
def test_an_unfinished_batch_of_version_1_keeps_its_events(run, cut):
    for kind in ("csv", "json"):
        partial = Path(f"batch/unfinished.{kind}.partial")
        partial.write_bytes(partial.read_bytes()[: -cut or None])
        assert run(f"recover {BATCH} --noise 0.001 -o batch/unfinished.{kind} --resume").status == 0
    old, new = (Path(f"batch/{name}.csv").read_text().splitlines() for name in ("out", "unfinished"))
    assert new[:7] == [f"{old[0]},probability", *(f"{line}," for line in old[1:7])]
    assert [float(line.split(",")[-1]) > 0.99 for line in new[7:]] == [True] * 6
    old, new = (json.loads(Path(f"batch/{name}.json").read_text()) for name in ("out", "unfinished"))
    assert (new["format_version"], len(new["events"])) == (2, 6)
    assert new["events"][:2] == [event | {"probability": [None, None]} for event in old["events"][:2]]


def test_a_version_from_the_future_is_refused_by_name(run):
    for name in ("single/out.json", "batch/out.json", "batch/unfinished.csv.partial.json"):
        Path(name).write_text(Path(name).read_text().replace('"format_version": 1', '"format_version": 99'))
    np.savez("future.npz", format_version=99, places=[[1, 2]])
    for line in (
        f"verify {SINGLE} single/out.json",
        f"verify {SINGLE} future.npz",
        f"verify {BATCH} batch/out.json",
        f"recover {BATCH} --noise 0.001 -o batch/unfinished.csv --resume",
    ):
        done = run(line)
        assert (done.status, "format version 99" in done.err) == (2, True)
