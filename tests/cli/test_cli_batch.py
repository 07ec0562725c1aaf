"""Batches through the command: order, bad events, interruption and resuming."""

import itertools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
from command import COMMAND, run_fixture  # noqa: F401

import unproject
from unproject.cli import _batch
from unproject.io import _source

SIMULATE = "simulate -d 2 -k 3 -n 4 --design angles --noise 0.001 --missing 0.05 -o . --events"
RECOVER = "recover directions.csv values.csv --noise 0.001"


@pytest.fixture
def batch(run):
    run(f"{SIMULATE} 12")


@pytest.fixture
def interrupt(run, batch, monkeypatch):
    """Runs a line, and presses Ctrl-C once five events are finished."""

    def five(*arguments, **options):
        yield from itertools.islice(unproject._api.batch.run(*arguments, **options), 5)
        raise KeyboardInterrupt

    def interrupted(line):
        with monkeypatch.context() as patch:
            patch.setattr(_batch, "run", five)
            return run(line)

    return interrupted


def test_every_event_is_written_in_order(run, batch):
    done = run(f"{RECOVER} -o out.csv")
    found, truth = pd.read_csv("out.csv"), pd.read_csv("points.csv")
    assert list(found) == ["event", "x1", "x2", "status", "reliable", "probability"]
    assert found.event.unique().tolist() == list(range(12))
    assert done.status == (0 if (found.status == "solved").all() else 4)
    solved = found[found.status == "solved"].groupby("event")
    assert len(solved) >= 8
    for event, rows in solved:
        assert unproject.matching_error(rows[["x1", "x2"]], truth[truth.event == event][["x1", "x2"]]) < 0.01
    assert sorted(os.listdir()) == ["directions.csv", "out.csv", "points.csv", "values.csv"]
    assert run(RECOVER).out == Path("out.csv").read_text()


def number(cell):
    return float(cell or "nan")


def test_the_formats_agree(run, batch):
    for kind in ("csv", "json", "npz", "npy"):
        run(f"{RECOVER} -o out.{kind}")
    table = pd.read_csv("out.csv", dtype={"event": str}, converters=dict.fromkeys(["x1", "x2"], number))
    for stored in (np.load("out.npz"), np.load("out.npy")):
        assert np.array_equal(stored["points"], table[["x1", "x2"]], equal_nan=True)
        assert all(stored[name].tolist() == table[name].tolist() for name in ("event", "status", "reliable"))
    events = json.loads(Path("out.json").read_text())["events"]
    assert [point for event in events for point in event["points"]] == table[
        ["x1", "x2"]
    ].dropna().values.tolist()


def test_bad_events_do_not_stop_the_rest(run, batch):
    clean = run(RECOVER).out
    with open("values.csv", "a") as file:
        file.write("=typo(),0,1.O\nempty,0,nan\nstranger,9,1\n")
    done = run(RECOVER)
    assert done.out == clean + '"\'=typo()",,,invalid,0,\nempty,,,failed,0,\nstranger,,,invalid,0,\n'
    assert done.status == 4
    assert "column 3 ('value'): '1.O' is not a number" in done.err


def test_a_batch_keeps_every_digit(run):
    run("simulate -d 6 -k 2 -n 7 --bits 200 --events 2 -o .")
    assert run("recover directions.csv values.csv -o out.csv").status == 0
    found, truth = (pd.read_csv(name, dtype=str).filter(like="x") for name in ("out.csv", "points.csv"))
    assert unproject.matching_error(found.to_numpy(), truth.to_numpy()) < 2.0**-180


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_resuming_from_any_cut_gives_the_same_file(run, interrupt, name):
    done = interrupt(f"{RECOVER} -o {name}")
    assert (done.status, os.path.exists(name)) == (130, False)
    assert f"5 of 12 events are in {name}.partial" in done.err
    partial = Path(f"{name}.partial").read_bytes()
    shutil.copy(f"{name}.partial.json", "receipt")
    whole = run(f"{RECOVER} -o whole{name[3:]}")
    for cut in (0, 9, len(partial) // 2, len(partial) - 2, len(partial) - 1, len(partial)):
        Path(f"{name}.partial").write_bytes(partial[:cut])
        shutil.copy("receipt", f"{name}.partial.json")
        done = run(f"{RECOVER} -o {name} --resume")
        assert Path(name).read_bytes() == Path(f"whole{name[3:]}").read_bytes()
        assert (done.status, done.err.splitlines()[-1]) == (whole.status, whole.err.splitlines()[-1])
    assert "Resuming after 4 events" in done.err


@pytest.mark.parametrize(
    ("more", "edited", "message"),
    [
        ("", None, "add --resume"),
        ("--resume --seed 1", None, "other --seed"),
        ("--resume -k 3", None, "other -k"),
        ("--resume", "values.csv", "other values"),
        ("--resume", "directions.csv", "other directions"),
    ],
)
def test_an_unfinished_run_is_neither_lost_nor_mixed_with_another(run, interrupt, more, edited, message):
    interrupt(f"{RECOVER} -o out.csv")
    partial = Path("out.csv.partial").read_bytes()
    if edited:
        Path(edited).write_text(Path(edited).read_text().replace("0.7", "0.6"))
    done = run(f"{RECOVER} -o out.csv {more}")
    assert (done.status, Path("out.csv.partial").read_bytes()) == (2, partial)
    assert message in done.err


def test_bad_options_leave_no_files(run, batch):
    for more in ("--noise 1,2", "--plot out.png", "--jobs 5000"):
        assert run(f"{RECOVER} -o out.csv {more}").status == 2
    assert not list(Path().glob("out*"))


def test_a_refined_run_resumes_to_the_same_files(run, interrupt):
    run(f"{RECOVER} --refine -o whole.csv --save-views whole.json")
    assert interrupt(f"{RECOVER} --refine -o out.csv --save-views out.json").status == 130
    run(f"{RECOVER} --refine -o out.csv --save-views out.json --resume")
    assert "offsets" in json.loads(Path("out.json").read_text())
    for ending in ".csv", ".json":
        assert Path(f"out{ending}").read_bytes() == Path(f"whole{ending}").read_bytes()


def test_a_killed_run_resumes(run):
    run(f"{SIMULATE} 1500")
    whole = run(f"{RECOVER} --jobs 1").out
    with subprocess.Popen(
        [*COMMAND, *f"{RECOVER} -o out.csv --jobs 1".split()], stderr=subprocess.DEVNULL
    ) as child:
        while child.poll() is None and not any(
            path.stat().st_size > 999 for path in Path().glob("*.partial")
        ):
            time.sleep(0.002)
        child.send_signal(signal.SIGKILL)
    run(f"{RECOVER} -o out.csv --jobs 2 --resume")
    assert Path("out.csv").read_text() == whole


@pytest.mark.parametrize("quick", [0, math.inf])
def test_segments_and_cores_do_not_change_the_file(run, interrupt, monkeypatch, quick):
    whole = run(f"{RECOVER} --json").out
    interrupt(f"{RECOVER} -o out.json")
    monkeypatch.setattr(_source, "BLOCK", 700)
    monkeypatch.setattr(_batch, "_QUICK_SEGMENT", quick)
    run(f"{RECOVER} -o out.json --resume --jobs 2")
    assert Path("out.json").read_text() == whole


def test_a_cluster_gives_the_same_file(run, batch, monkeypatch):
    from distributed import LocalCluster

    whole = run(RECOVER).out
    monkeypatch.setattr(_source, "BLOCK", 700)
    monkeypatch.setattr(_batch, "_QUICK_SEGMENT", math.inf)
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert run(f"{RECOVER} --scheduler {cluster.scheduler_address}").out == whole


def add_labels(order):
    """Rewrites the values with cells that a careless copy would change, and returns them."""
    values = pd.read_csv("values.csv", dtype=str)
    values["event"] = "00" + values.event
    values["tag"] = np.resize(["007", "1.50", "-3e0", "", "a b"], len(values))
    values = values.sort_values("view", kind="stable") if order == "by view" else values
    values.to_csv("values.csv", index=False)
    return values.reset_index(drop=True)


@pytest.mark.parametrize("order", ["by event", "by view"])
def test_matches_are_the_rows_as_typed_with_their_points(run, batch, monkeypatch, order):
    monkeypatch.setattr(_source, "BLOCK", 700)
    values = add_labels(order)
    run(f"{RECOVER} -o out.csv --matches rows.csv --jobs 1")
    rows = pd.read_csv("rows.csv", dtype=str, keep_default_na=False)
    assert list(rows) == [*values, "point", "probability"]
    assert rows[list(values)].to_numpy().tolist() == values.to_numpy().tolist()
    points = pd.read_csv("out.csv", dtype={"event": str, "probability": str})
    points["point"] = points.groupby("event").cumcount().astype(str)
    joined = rows.merge(points, on=["event", "point", "probability"])
    assert len(joined) == (rows.point != "").sum() > 0.9 * len(rows)
    directions = pd.read_csv("directions.csv")[["w1", "w2"]].to_numpy()[joined.view.astype(int)]
    assert np.allclose((directions * joined[["x1", "x2"]]).sum(axis=1), joined.value.astype(float), atol=0.01)


@pytest.mark.parametrize("order", ["by event", "by view"])
def test_matches_survive_resuming(run, interrupt, order):
    add_labels(order)
    run(f"{RECOVER} -o whole.csv --matches expected.csv")
    for kept in (0, 0.5, 1):
        interrupt(line := f"{RECOVER} -o out.csv --matches rows.csv")
        records = Path("out.csv.partial.matches").read_bytes()
        Path("out.csv.partial.matches").write_bytes(
            records[: int(kept * len(records)) // 24 * 24] + bytes(30)
        )
        run(f"{line} --resume")
        assert Path("rows.csv").read_text() == Path("expected.csv").read_text()
        assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert not list(Path().glob("*partial*"))


def test_matches_keep_the_dialect_and_disarm_formulas(run):
    Path("w.csv").write_text("view,x\nA,1\nB,2\nC,3\n")
    rows = [
        "view;value;=note",
        "A;-1,50;=1+1",
        'B;-3;"two\nlines;"',
        "# checked",
        "C;-4,5;-A1",
        "C;;@x",
        "A;nan",
    ]
    Path("y.csv").write_text("\n".join(rows))
    assert run("recover w.csv y.csv --noise 0.001 --no-strict --matches rows.csv").out
    found = pd.read_csv("rows.csv", sep=";", dtype=str, keep_default_na=False)
    assert found["'=note"].tolist() == ["'=1+1", "two\nlines;", "'-A1", "'@x", ""]
    assert found.value.tolist() == ["-1,50", "-3", "-4,5", "", "nan"]
    assert found.point.tolist() == ["0", "0", "0", "", ""]


def test_two_runs_cannot_share_an_output(run, batch):
    with filelock.FileLock("out.csv.partial.lock"):
        assert "being written by another run" in run(f"{RECOVER} -o out.csv --resume").err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file size")
def test_a_full_disk_is_one_line_that_says_how_to_carry_on(run, batch):
    whole = run(RECOVER).out
    script = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); "
    script += "from unproject.cli import main; sys.exit(main())"
    line = [sys.executable, "-B", "-c", script, *f"{RECOVER} -o out.csv".split()]
    done = subprocess.run(line, capture_output=True, text=True)
    (message,) = [line for line in done.stderr.splitlines() if "compiling" not in line]
    assert done.returncode == 2
    assert message.startswith("unproject: error: out.csv.partial: File too large")
    assert message.endswith("--resume carries on")
    run(f"{RECOVER} -o out.csv --resume")
    assert Path("out.csv").read_text() == whole


def test_a_lost_scheduler_is_one_line_that_says_how_to_carry_on(run, batch, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(_source, "BLOCK", 700)
    monkeypatch.setattr(_batch, "_CONNECT_SECONDS", 2)
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        monkeypatch.setattr(_batch.ProgressBar, "__call__", lambda *_: cluster.close())
        done = run(f"{RECOVER} -o out.csv --scheduler {address}")
    assert done.status == 2
    assert done.err.splitlines()[-1].startswith(
        "unproject: error: the connection to the Dask scheduler was lost"
    )
    assert done.err.endswith("events are in out.csv.partial; --resume carries on\n")
