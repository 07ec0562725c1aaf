"""`unproject regress`."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from unproject.cli import main


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, first = rng.uniform(0, 5, 90), np.arange(90) < 60
    y = np.where(first, 1 + 2 * x, 9 - x) + 0.05 * rng.standard_normal(90)
    return pd.DataFrame({"id": range(90), "country": "Chile", "NO": x, "y": y})


@pytest.fixture
def regress(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(frame, *arguments):
        frame.to_csv("table.csv", index=False)
        return main(["regress", "table.csv", "--response", "y", *arguments]), *capsys.readouterr()

    return run


def test_estimates_go_to_stdout_and_the_summary_to_stderr(regress, frame):
    status, out, err = regress(frame)
    rows = pd.read_csv(io.StringIO(out))
    assert status == 0
    assert rows.term.tolist() == ["(intercept)", "NO", "(sigma)", "(weight)"] * 2
    assert rows.estimate.tolist() == pytest.approx([1, 2, 0.05, 2 / 3, 9, -1, 0.05, 1 / 3], abs=0.06)
    assert all(words in err for words in ("'country' holds text", "'id' is an index", "Std. error"))


def test_every_output(regress, frame):
    files = ["-o", "fit.npz", "--membership", "rows.csv", "--plot", "fit.png"]
    record = json.loads(regress(frame, "-k", "auto", "--features", "NO,id", "--json", *files)[1])
    assert (record["k"], record["features"]) == (2, ["NO", "id"])
    assert np.load("fit.npz")["coef"].tolist() == record["coef"]
    assert np.mean(pd.read_csv("rows.csv").component == np.repeat([1, 2], [60, 30])) > 0.95
    with open("fit.png", "rb") as picture:
        assert picture.read(4) == b"\x89PNG"


def test_names_stay_text(regress, frame):
    out = regress(frame.rename(columns={"NO": "=A1,$x^$"}), "--plot", "fit.svg")[1]
    assert pd.read_csv(io.StringIO(out)).term[1] == "'=A1,$x^$"


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, ["--features", "country"], "'country' holds text"),
        (None, ["--features", "z"], "no column 'z'; it has 'id'"),
        (None, ["--features", "y"], "both the response and a feature"),
        (None, ["-k", "0"], "at least 1"),
        (None, ["-k", "30"], "too few rows"),
        (None, ["-o", "table.csv"], "one of the inputs"),
        (None, ["--membership", "table.csv"], "one of the inputs"),
        (None, ["-o", "a.csv", "--membership", "a.csv"], "two outputs"),
        (lambda frame: frame.assign(NO=frame.NO.mask(frame.id == 4)), [], "first in data row 5"),
        (lambda frame: frame.assign(z=frame.NO.astype(str) + " mm"), [], "mm"),
        (lambda frame: frame.drop(columns="NO"), [], "no column of numbers"),
    ],
)
def test_bad_input(regress, frame, change, arguments, message):
    status, out, err = regress(change(frame) if change else frame, *arguments)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


def test_components_that_are_not_there(regress, frame):
    status, out, err = regress(frame.assign(y=3 * frame.NO))
    assert (status, out) == (3, "")
    assert "try -k 1" in err


def test_it_needs_neither_scikit_learn_nor_numba(frame):
    code = "import sys; sys.modules.update(sklearn=None, numba=None); from unproject.cli import main; main()"
    command = [sys.executable, "-c", code, "regress", "-", "--response", "y", "--json"]
    done = subprocess.run(command, input=frame.to_csv(), capture_output=True, text=True)
    assert json.loads(done.stdout)["k"] == 2


def test_column_names_match_in_any_case(regress, frame):
    status, plain, _ = regress(frame, "--features", "NO")
    assert regress(frame.rename(columns={"y": "Y"}), "--features", "no")[:2] == (status, plain)
