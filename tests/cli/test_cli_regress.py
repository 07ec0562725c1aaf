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
    assert all(words in err for words in ("'id', 'country' are not used", "Std. error"))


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
        (None, ["--features", "country"], "same label in every row"),
        (None, ["--weight", "country"], "'Chile' is not a number"),
        (None, ["--group", "z"], "no column 'z'"),
        (None, ["--group", "y"], "cannot also be the response"),
        (lambda frame: frame.assign(w=frame.id - 1), ["--weight", "w"], "not negative"),
        (
            lambda frame: frame.assign(g=(frame.id // 3).mask(frame.id == 4)),
            ["--group", "g"],
            "line 6, column 5",
        ),
        (None, ["--features", "z"], "no column 'z'; it has 'id'"),
        (None, ["--features", "y"], "both the response and a feature"),
        (None, ["-k", "0"], "at least 1"),
        (None, ["-k", "30"], "too few rows"),
        (None, ["-o", "table.csv"], "one of the inputs"),
        (None, ["--membership", "table.csv"], "one of the inputs"),
        (None, ["-o", "a.csv", "--membership", "a.csv"], "two outputs"),
        (lambda frame: frame.assign(NO=frame.NO.mask(frame.id == 4)), [], "line 6, column 3"),
        (lambda frame: frame.assign(z=frame.NO.astype(str) + " mm"), [], "mm"),
        (lambda frame: frame.drop(columns="NO"), [], "no column of numbers"),
    ],
)
def test_bad_input(regress, frame, change, arguments, message):
    status, out, err = regress(change(frame) if change else frame, *arguments)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


def fitted(regress, frame, *arguments):
    status, out, err = regress(frame, "--json", *arguments)
    assert status == 0, err
    return json.loads(out), err


def test_groups_weights_and_categories(regress, frame):
    frame = frame.assign(
        subject=frame.id // 5, n=1 + frame.id % 3, site=np.where(frame.id % 2, "Lima", "Oslo")
    )
    frame["y"] += frame.site == "Oslo"
    options = ["--group", "Subject", "--features", "NO", "site"]
    record, err = fitted(regress, frame, "--weight", "n", "--membership", "rows.csv", *options)
    assert record["features"] == ["NO", "site[Oslo]"]
    assert record["coef"] == pytest.approx(np.array([[2, 1], [-1, 1]]), abs=0.05)
    assert "180 rows in 18 groups" in err
    assert "columns 'id', 'country' are not used" in err
    assert pd.read_csv("rows.csv").component.tolist() == [1] * 60 + [2] * 30
    assert fitted(regress, frame.loc[frame.index.repeat(frame.n)], *options)[0] == record


def test_outliers_are_named_by_their_row(regress, frame):
    frame.loc[6, "y"] = 999
    record, err = fitted(regress, frame, "--membership", "rows.csv")
    assert (record["outlier_rows"], "explains: row 7." in err) == ([7], True)
    assert np.flatnonzero(pd.read_csv("rows.csv").component == 0).tolist() == [6]
    assert fitted(regress, frame, "--keep-outliers", "-k", "1")[0]["outlier_rows"] == []


def summary(rows, label, how="sum"):
    return pd.DataFrame([{"country": label, **rows[["NO", "y"]].agg(how).round(2)}])


@pytest.mark.parametrize(
    "extend",
    [
        lambda rows: [rows, summary(rows, "Total")],
        lambda rows: [rows, summary(rows, "合計")],
        lambda rows: [summary(rows, ""), rows],
        lambda rows: [rows, summary(rows, "Grand total").assign(NO=np.nan)],
        lambda rows: [rows, summary(rows, "Mean", "mean"), summary(rows, "SD", "std")],
        lambda rows: [
            rows[:40],
            summary(rows[:40], "Sum"),
            rows[40:],
            summary(rows[40:], "Sum"),
            summary(rows, "Sum"),
        ],
    ],
)
def test_rows_that_summarise_others_are_left_out(regress, frame, extend):
    extended = pd.concat(extend(frame))
    record, err = fitted(regress, extended, "--keep-outliers", "--membership", "rows.csv")
    assert record == fitted(regress, frame, "--keep-outliers")[0]
    assert "as a total of other rows" in err
    assert ((pd.read_csv("rows.csv").component == 0) == extended.id.isna().to_numpy()).all()


def test_a_level_called_total_is_data(regress, frame):
    assert (
        fitted(regress, frame.assign(country=np.where(frame.id % 2, "total", "partial")))[0]["n_rows"] == 90
    )


def test_the_options_for_tables(regress, frame):
    frame.to_csv("other.txt", sep="|", decimal=",", encoding="cp437", index=False)
    options = [
        "--delimiter",
        "|",
        "--decimal",
        ",",
        "--encoding",
        "cp437",
        "--columns",
        "NO",
        "-o",
        "fit.npy",
    ]
    assert main(["regress", "other.txt", "--response", "y", *options]) == 0
    assert np.load("fit.npy") == pytest.approx(np.array([[1, 2], [9, -1]]), abs=0.06)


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
