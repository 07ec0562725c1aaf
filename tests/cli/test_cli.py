"""The commands, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from command import COMMAND, run_fixture  # noqa: F401

import unproject
from unproject._model.context import CLOCK, Progress
from unproject.cli import COMMANDS, _terminal


@pytest.fixture
def problem(run):
    """Simulated tables in the current folder, and their points."""
    assert run("simulate -d 4 -k 3 -n 6 -o .").status == 0
    return np.loadtxt("points.csv", delimiter=",", skiprows=1)


RECOVER = "recover directions.csv values.csv"


def test_demo(run):
    done = run("demo")
    assert done.status == 0
    assert float(done.err.split()[-1]) < 1e-12


def test_points_go_to_stdout_and_round_trip(run, problem):
    done = run(RECOVER)
    assert (done.status, done.out.splitlines()[0]) == (0, "x1,x2,x3,x4")
    assert done.err.splitlines()[-1].startswith("  residual")
    assert "solved: 3 points in 4 dimensions" in done.err
    tables = [np.loadtxt(name, delimiter=",", skiprows=1) for name in ("directions.csv", "values.csv")]
    assert np.array_equal(done.numbers, unproject.recover(*tables).points)
    assert unproject.matching_error(done.numbers, problem) < 1e-12


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.npz", "out.json"])
def test_each_output_holds_the_points_and_verifies(run, problem, name):
    done = run(f"recover directions.csv -o {name} values.csv")
    assert (done.status, done.out) == (0, "")
    load = {
        "csv": lambda: np.loadtxt(name, delimiter=",", skiprows=1),
        "npy": lambda: np.load(name),
        "npz": lambda: np.load(name)["points"],
        "json": lambda: json.loads(Path(name).read_text())["points"],
    }
    assert unproject.matching_error(load[name[4:]](), problem) < 1e-12
    assert run(f"verify directions.csv values.csv {name}").status == 0


def test_verify_rejects_wrong_points(run, problem):
    problem[[0, 1], 0] = problem[[1, 0], 0]
    np.savetxt("crossed.txt", problem)
    assert run("verify directions.csv values.csv crossed.txt --noise 1e-6").status in (3, 4)


@pytest.mark.parametrize("output", ["data.npz", "folder"])
def test_every_digit_survives_the_files(run, output):
    run(f"simulate -d 12 -k 3 -n 13 --bits 400 --seed 5 -o {output}")
    done = run("recover data.npz" if "." in output else "recover folder/directions.csv folder/values.csv")
    found = [line.split(",") for line in done.out.splitlines()[1:]]
    assert unproject.matching_error(found, unproject.simulate(12, 3, 13, bits=400, rng=5).points) < 2.0**-380
    assert max(map(len, found[0])) < 140


def test_an_exact_answer_is_written_exactly(run):
    rng = np.random.default_rng(0)
    directions, points = (rng.integers(-(2**62), 2**62, shape).astype(object) for shape in ((9, 8), (2, 8)))
    np.savetxt("w.txt", directions, fmt="%s")
    np.savetxt("y.txt", np.sort(directions @ points.T), fmt="%s")
    found = [
        [Fraction(Decimal(x)) for x in line.split(",")] for line in run("recover w.txt y.txt").out.split()[1:]
    ]
    assert unproject.matching_error(found, points) < 1e-30


@pytest.mark.parametrize("name", ["data.npz", "data.mat"])
def test_one_archive_serves_recover_and_verify(run, name):
    run(f"simulate -d 3 -k 2 -n 5 -o {name}")
    assert (
        unproject.matching_error(run(f"recover {name}").numbers, unproject.simulate(3, 2, 5).points) < 1e-12
    )
    assert run(f"verify {name}").status == 0


def test_vector_views_with_strays_in_long_form(run):
    run("simulate -d 3 -k 12 -n 9 --design tilt --noise 0.002 --missing 0.1 --clutter 0.2 -o .")
    assert Path("values.csv").read_text().startswith("view,u,v\n")
    done = run(f"{RECOVER} --noise 0.002,0.002 --bounds -5,-5,-5 5")
    assert unproject.matching_error(done.numbers, np.loadtxt("points.csv", delimiter=",", skiprows=1)) < 0.01


@pytest.mark.parametrize(("power", "flag"), [(1, ""), (2, "--intensities")])
def test_phase(run, power, flag):
    directions = np.random.default_rng(0).standard_normal((9, 4))
    np.save("w.npy", directions)
    np.savetxt("m.txt", np.abs(directions @ [1, -3, 2, 0.5]) ** power)
    assert np.allclose(run(f"phase w.npy m.txt {flag} --plot signal.svg").numbers, [-1, 3, -2, -0.5])


def test_advise(run):
    assert run("advise -d 20 -k 2").out == f"{unproject.advise(20, 2)}\n"
    assert json.loads(run("advise -d 20 -k 2 --json").out)["for_every_signal"] == 39


def test_unsolved_points_are_written_only_on_request(run):
    run("simulate -d 4 -k 3 -n 4 -o .")
    done = run(f"{RECOVER} -o out.csv")
    assert (done.status, done.out, os.path.exists("out.csv")) == (4, "", False)
    record = json.loads(run(f"{RECOVER} --json").out)
    assert (record["status"], record["points"]) == ("ambiguous", None)
    done = run(f"{RECOVER} --no-strict")
    assert (done.status, done.out.splitlines()[0]) == (4, "x1,x2,x3,x4,probability,reliable")


def test_values_from_no_points_fail(run, problem):
    np.savetxt("values.csv", np.random.default_rng(0).standard_normal((6, 3)))
    done = run(f"{RECOVER} --noise 1e-9 --time-limit 1 --json")
    assert (done.status, json.loads(done.out, parse_constant=pytest.fail)["status"]) == (3, "failed")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recover nowhere.csv values.csv", "nowhere.csv: no such file"),
        ("recover . values.csv", "is a folder"),
        ("recover directions.csv", "second file"),
        ("recover directions.csv points.csv", "has 6 rows but values has 3"),
        (f"{RECOVER} -k 1000000000", "above the limit"),
        (f"{RECOVER} -k two", "not a whole number"),
        (f"{RECOVER} --noise -1", "must be positive"),
        (f"{RECOVER} --noise 1e999999999", "finite number"),
        (f"{RECOVER} --time-limit 0", "positive number of seconds"),
        (f"{RECOVER} --method best", "invalid choice"),
        (f"{RECOVER} --bounds 1 0", "low must be below high"),
        (f"{RECOVER} --resume", "no event column"),
        (f"{RECOVER} -o ./values.csv", "one of the inputs"),
        (f"{RECOVER} -o nowhere/out.csv", "no folder nowhere"),
        (f"{RECOVER} -o out.doc", "must end in"),
        (f"{RECOVER} --plot out.doc", "must end in"),
        ("phase directions.csv values.csv", "one number for each"),
        ("verify directions.csv values.csv", "POINTS"),
        ("simulate -d 4 -k 3 -n 6 -o .", "add --overwrite"),
        ("simulate -d 4 -k 1000000000 -n 6 -o big", "above the limit"),
        ("simulate -d 1000 -k 9 -n 1000000000 -o big", "above the limit"),
        ("recovr", "invalid choice"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(run, problem, monkeypatch, line, message):
    monkeypatch.setattr("unproject._api.recover.solve", pytest.fail)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_extra_names_the_command_that_installs_it(run, problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = run(f"{RECOVER} --plot out.png")
    assert (done.status, done.out) == (2, "")
    assert "pip install" in done.err


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(run, command):
    done = run(f"{command} --help")
    assert done.status == 0
    assert f"  unproject {command} " in done.out


def test_help_and_version_import_nothing_heavy():
    lines = [["--help"], *([command, "--help"] for command in COMMANDS), ["--version"]]
    script = f"import sys, unproject.cli as c; [c.main(line) for line in {lines}]; print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert out.splitlines()[-2] == f"unproject {unproject.__version__}"
    assert not {"numba", "matplotlib", "dask", "sklearn", "scipy"} & set(out.splitlines()[-1].split())


def test_values_from_a_pipe_and_a_reader_that_has_gone(problem):
    reader, writer = os.pipe()
    os.close(reader)
    line = [*COMMAND, "recover", "directions.csv", "-"]
    done = subprocess.run(line, input=Path("values.csv").read_bytes(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 141
    assert b"solved" in done.stderr
    assert b"Error" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_one_line(run, problem, monkeypatch, number):
    monkeypatch.setattr("unproject._api.recover.solve", lambda *_: signal.raise_signal(number))
    done = run(f"{RECOVER} -o out.csv")
    assert (done.status, done.err, os.path.exists("out.csv")) == (
        128 + number,
        "unproject: interrupted\n",
        False,
    )


def test_compiling_is_announced_once(run, problem, monkeypatch):
    recover = unproject.recover

    def compiling(*arguments, **options):
        for _ in range(2):
            (CLOCK.on_start or int)()
        return recover(*arguments, **options)

    monkeypatch.setattr(unproject, "recover", compiling)
    assert run(RECOVER).err.count("compiling") == 1


@pytest.mark.parametrize("terminal", [True, False])
def test_the_progress_bar_needs_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr(_terminal, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with _terminal.ProgressBar() as bar:
        bar(Progress("searching", 1, None))
        bar(Progress("events", 1, 4))
    assert ("events:  25%" in capsys.readouterr().err) == terminal


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_is_named():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "advise", "-d", "3", "-k", "2"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (
        2,
        b"unproject: error: standard output: No space left on device\n",
    )


def test_a_file_of_noise_is_matched_to_the_views_by_name(run):
    Path("w.csv").write_text("view,w1,w2\nX,1,0\nY,0,1\nU,1,1\n")
    Path("y.csv").write_text("view,value\nX,1\nY,2\nU,3\n")
    Path("noise.csv").write_text("view;sigma\nU;0,03\nX;0,01\nY;0,02\n")
    found = json.loads(run("recover w.csv y.csv --noise noise.csv --json").out)
    assert np.ravel(found["noise"]).tolist() == [0.01, 0.02, 0.03]
