from pathlib import Path

import numpy as np
import pytest
from command import run_fixture  # noqa: F401

from benchmarks._geometry import tilt_series

CASE = tilt_series(20, 31, 0)
ORDER = np.argsort(np.abs(CASE.given.angles))  # The order of a dose-symmetric acquisition.
PICKS = np.vstack([np.insert(CASE.values[image], 2, z, axis=1) for z, image in enumerate(ORDER)])
LINE = f"align picks.txt series.rawtlt --axis {CASE.given.axis} --size 512 512 -o out"


def write(picks=PICKS):
    np.savetxt("picks.txt", picks, "%12.2f")
    np.savetxt("series.rawtlt", CASE.given.angles[ORDER], "%8.2f")


def test_the_files_align_the_images_as_imod_applies_them(run):
    write()
    done = run(f"{LINE} --plot tracks.png")
    assert done.status == 0, done.err
    assert done.numbers[:, 4].max() < 0.6
    assert Path("tracks.png").stat().st_size
    transforms, angles = np.loadtxt("out.xf"), np.radians(np.loadtxt("out.tlt"))
    beads = np.loadtxt("out_beads.csv", delimiter=",", skiprows=1)
    for (*matrix, dx, dy), angle, image in zip(transforms, angles, ORDER, strict=True):
        aligned = (CASE.values[image][CASE.labels[image] >= 0] - 256) @ np.reshape(matrix, (2, 2)).T + [
            dx,
            dy,
        ]
        expected = beads[:, :3] @ [[np.cos(angle), 0], [0, 1], [np.sin(angle), 0]]
        assert np.median(np.linalg.norm(aligned[:, None] - expected, axis=2).min(axis=1)) < 0.6


def test_tables_and_models_are_read_alike(tmp_path):
    from unproject.io import TableOptions
    from unproject.io._imod import read_picks

    imodmodel, pandas = pytest.importorskip("imodmodel"), pytest.importorskip("pandas")
    np.savetxt(tmp_path / "contours.txt", np.insert(PICKS, 0, 1, axis=1), "%d %.4f %.4f %.2f")
    np.savetxt(tmp_path / "long.csv", PICKS[:, [2, 0, 1]], "%d,%.4f,%.4f", header="view,u,v", comments="")
    imodmodel.write(pandas.DataFrame(PICKS, columns=["x", "y", "z"]), tmp_path / "picks.mod")
    for name in "contours.txt", "long.csv", "picks.mod":
        np.testing.assert_allclose(
            np.vstack(read_picks(str(tmp_path / name), 31, TableOptions())[0]), PICKS[:, :2], atol=1e-3
        )


def test_columns_of_other_names_are_read_when_named(run):
    write()
    assert run(LINE).status == 0
    expected = Path("out.xf").read_text()
    np.savetxt("picks.txt", PICKS[:, [2, 0, 1]], "%d;%.2f;%.2f", header="frame;col;row", comments="")
    assert "--columns" in run(LINE).err
    assert run(f"{LINE} --columns col row frame").status == 0
    assert Path("out.xf").read_text() == expected


def test_an_image_without_beads_is_named(run):
    write(PICKS[PICKS[:, 2] != 9])
    done = run(LINE)
    assert done.status == 4
    assert "image 9 " in done.err
    assert "EXCLUDELIST2 10\n" in done.err


def test_nothing_is_written_for_picks_of_no_beads(run):
    write(np.column_stack([np.random.default_rng(0).uniform(0, 512, (len(PICKS), 2)), PICKS[:, 2]]))
    assert run(f"{LINE} --time-limit 2").status == 3
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("picks", "line", "cause"),
    [
        (PICKS + np.array([0, 0, 1]), LINE, "in image 31"),
        (PICKS, LINE.replace("--size 512 512", ""), "give --size"),
        (PICKS, LINE.replace("512 512", "256 256"), "outside images"),
        (PICKS[:, :2], LINE, "x y z"),
        (PICKS, LINE.replace("series.rawtlt", "picks.txt"), "one tilt angle"),
        (PICKS, LINE.replace("-o out", "-o nowhere/out"), "no folder"),
    ],
    ids=range(6),
)
def test_bad_input_is_named(run, picks, line, cause):
    write(picks)
    done = run(line)
    assert (done.status, cause in done.err) == (2, True), done.err
