"""Long form, archives, workbooks and output files."""

import io
import os
import struct
import sys
import zipfile
import zlib
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from unproject import InputError
from unproject.io import (
    TableOptions,
    _arrays,
    _source,
    read_directions,
    read_measurements,
    read_points,
    write_whole,
)
from unproject.io._spelling import decimal_text, text_cell

PLANES = "view,w1,w2\nX,1,0\nY,0,1\nU,0.6,0.8\n"
W, Y = np.array([[1, 0], [0, 1], [0.6, 0.8]]), np.array([[1.0, 2], [3, 4], [5, 6]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(directions, values, options=None):
    for name, text in (("w.csv", directions), ("y.csv", values)):
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)
    return read_measurements("w.csv", "y.csv", options=options)


def views(numbers):
    return [view[~np.isnan(view)].tolist() for view in numbers.floats]


def each_event(events, skip=0):
    found = []
    for segment in events.segments(skip):
        assert segment.first + segment.skip == skip + len(found)
        found += [event[:2] for event in events.reader.read(segment)]
    return found


def test_long_form_matches_views_by_name():
    found = read(PLANES, "Value,VIEW,charge\n5,U,9\n1,X,9\n6, U ,9\nnan,Y,9\n", options := TableOptions())
    assert np.array_equal(found.directions.views.floats, W)
    assert views(found.values) == [[1], [], [5, 6]]
    assert options.notes == ["y.csv: column 'charge' is not used", "y.csv has no values for view 'Y'"]


def test_vector_views_with_their_noise():
    found = read(
        "view,x,y,z,noise\n1,1,0,0,3\n2,0,0,1,3\n1,0,1,0,9\n2,0,1,0,9\n", "view,v,u\n2.0,8,7\n1.0,6,5\n"
    )
    assert found.directions.views.floats.tolist() == [[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 1, 0]]]
    assert found.values.floats.tolist() == [[[5, 6]], [[7, 8]]]
    assert found.directions.noise.tolist() == [[3, 9], [3, 9]]


def test_a_header_that_numpy_put_in_a_comment():
    np.savetxt("w", np.column_stack([range(3), W]), header="view w1 w2")
    np.savetxt("y", [[2, 5], [0, 1]], header="view,value", fmt="%d", delimiter=",")
    assert views(read_measurements("w", "y").values) == [[1], [], [5]]


def test_short_rows_and_rows_of_nan_are_missing_values():
    assert views(read(PLANES, "1 2\nnan\n3\n").values) == [[1, 2], [], [3]]


@pytest.mark.parametrize(
    ("directions", "values", "message"),
    [
        (PLANES, "view,value\nX,1\nZ,2\n", "line 3, column 1 .* no view 'Z'"),
        (PLANES, "view,value\nX,about 1.5\nY,2\nU,3\n", "line 2, column 2 .* not a number"),
        (PLANES, "view,u,v\nX,1,2\n", "has 2 columns of numbers .* but a value has 1"),
        (PLANES + "U,1,1\n", "view,value\nX,1\n", "'X' has 1 and 'U' has 2"),
        ("view,x\nA,1\nA,2\n", "view,u,v\nA,1,2\nA,3,\n", "line 3, column 3 .* all 2 of its coordinates"),
        ("1,0\n0,1\n", "view,value\n0,1\n", "the directions need one too"),
        (PLANES, "1,2\n,\n3,4\n", "write nan for an empty view"),
        (PLANES, "event,view,value\n1,X,1\n,Y,2\n", r"line 3, column 1 \('event'\): the cell is empty"),
        ("event,view,value\n1,X,1\n", PLANES, "give the directions first"),
    ],
)
def test_faults_in_long_form(directions, values, message):
    with pytest.raises(InputError, match=message):
        read(directions, values)


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from("XYU")), min_size=1, max_size=60), st.booleans())
def test_events_come_whole_whatever_the_order_of_rows_and_the_blocks(monkeypatch, hits, ordered):
    monkeypatch.setattr(_source, "BLOCK", 40)
    hits = sorted(hits) if ordered else hits
    expected = {}
    for value, (event, view) in enumerate(hits):
        expected.setdefault(f"00{event}", [[], [], []])["XYU".index(view)].append(value)
    text = "event,view,value\n" + "".join(f"00{e},{v},{value}\n" for value, (e, v) in enumerate(hits))
    events = read(PLANES, text).values
    assert events.count == len(expected)
    for skip in (0, len(expected) // 2):
        assert [(name, views(found)) for name, found in each_event(events, skip)] == list(expected.items())[
            skip:
        ]


def test_events_with_a_row_for_each_measurement():
    found = dict(
        each_event(read("1,0\n0,1\n", "event,y1,y2\na,1,2\na,3,4\nb,5,x\nb,7,8\nc,1,\nc,2,3\n").values)
    )
    assert (views(found["a"]), views(found["c"])) == ([[1, 2], [3, 4]], [[1], [2, 3]])
    assert "line 4, column 3" in str(found["b"])


@pytest.mark.parametrize("name", ["data.npz", "data.mat", "DATA.NPZ"])
def test_one_archive_holds_both(name):
    with open(name, "wb") as file:
        scipy.io.savemat(file, {"Directions": W, "values": Y}) if "mat" in name else np.savez(
            file, Directions=W, values=Y
        )
    found = read_measurements(name)
    assert np.array_equal([found.directions.views, found.values], [W, Y])


def test_a_cell_array_is_a_list_of_views():
    cells = np.array([np.array([1.0, 2]), np.array([]), np.array([3.0])], dtype=object)
    scipy.io.savemat("data.mat", {"directions": W, "values": cells})
    assert [view.tolist() for view in read_measurements("data.mat").values] == [[1, 2], [], [3]]


def test_matlab_version_7_3():
    with h5py.File("data.mat", "w", userblock_size=512) as file:
        file["directions"] = W.T
        cells = [
            file.create_dataset(f"#refs#/{i}", data=data)
            for i, data in enumerate([[[1.0], [2]], [0, 0], [[3.0]]])
        ]
        cells[1].attrs["MATLAB_empty"] = 1
        file.create_dataset("values", data=[[cell.ref for cell in cells]], dtype=h5py.ref_dtype)
        sparse = scipy.sparse.csc_array(W)
        file.create_group("points").attrs["MATLAB_sparse"] = len(W)
        file["points/data"], file["points/ir"], file["points/jc"] = sparse.data, sparse.indices, sparse.indptr
    with open("data.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    found = read_measurements("data.mat")
    assert np.array_equal(found.directions.views, W)
    assert [view.tolist() for view in found.values] == [[1, 2], [], [3]]
    assert np.array_equal(read_points("data.mat", 2, TableOptions()), W)


def test_npy_is_memory_mapped():
    np.save("w.npy", W)
    directions = read_directions("w.npy").views
    assert isinstance(directions, np.memmap)
    assert not directions.flags.writeable


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled():
    np.save("w.npy", np.array([Trap()]))
    np.savez("w.npz", directions=np.array([Trap()]))
    for name in ("w.npy", "w.npz"):
        with pytest.raises(InputError, match="Python objects"):
            read_directions(name)
    assert not os.path.exists("unpickled")


def test_archives_that_would_expand_past_memory_are_refused_unread():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|i1", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    with zipfile.ZipFile("w.npz", "w") as archive:
        archive.writestr("directions.npy", header.getvalue())
    scipy.io.savemat("w.mat", {"directions": W})
    with open("w.mat", "ab") as file:
        packed = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
        file.write(struct.pack("<II", 15, len(packed)) + packed)
    with zipfile.ZipFile("w.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.filelist[0].file_size = 2**31 - 2
    for name in ("w.npz", "w.mat", "w.xlsx"):
        with pytest.raises(InputError, match="would expand"):
            read_directions(name)


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_mat_file_that_crashes_scipy(monkeypatch, platform):
    monkeypatch.setattr(_arrays, "sys", SimpleNamespace(platform=platform))
    scipy.io.savemat("w.mat", {"directions": W})
    assert np.array_equal(read_directions("w.mat").views, W)
    file = io.BytesIO()
    scipy.io.savemat(file, {"directions": W})
    numbers = struct.pack("<II", 9, W.nbytes)
    with open("w.mat", "wb") as damaged:
        damaged.write(file.getvalue().replace(numbers, struct.pack("<II", 0x3109, W.nbytes)))
    with pytest.raises(InputError, match="not a readable"):
        read_directions("w.mat")


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "w.mat", "w.xlsx"])
@pytest.mark.parametrize("content", [b"", b"1,2\n3,4\n"])
def test_a_file_of_another_kind(name, content):
    with open(name, "wb") as file:
        file.write(content)
    with pytest.raises(InputError, match=f"{name} is not a readable"):
        read_directions(name)


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_one_workbook_holds_both():
    path = save_workbook(Values=Y.tolist(), Directions=[["A title"], [], ["x", "y"], *W.tolist()])
    found = read_measurements(path)
    assert np.array_equal([found.directions.views.floats, found.values.floats], [W, Y])


def test_workbooks_that_leave_doubt():
    with pytest.raises(InputError, match="numbers on the sheets 'a', 'b'"):
        read_directions(save_workbook(a=W.tolist(), b=Y.tolist()))
    with pytest.raises(InputError, match="no sheet named directions"):
        read_measurements(save_workbook(a=W.tolist()))
    with pytest.raises(InputError, match=r"sheet 'a', line 2, column 2: '=A1' is not a number"):
        read_directions(save_workbook(a=[[1, 2], [3, "=A1"], [5, 6]]))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")

    def fail():
        with write_whole("out") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "out").touch(0o600)
    with write_whole("out") as file:
        file.write(b"new")
    assert ((tmp_path / "out").read_text(), os.stat("out").st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_not_written_over_under_another_name(tmp_path, link):
    (tmp_path / "in").write_text("data")
    link("in", "out")
    with pytest.raises(InputError, match="one of the inputs"), write_whole("out", ["in"]):
        pass


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("run 7", "run 7"),
        ("-3", "-3"),
        ("=1+1", '"\'=1+1"'),
        ("-A1", '"\'-A1"'),
        ('a,"b"', '"a,""b"""'),
        ("\x1b[2J", '"\\x1b[2J"'),
    ],
)
def test_names_stay_text(name, cell):
    assert text_cell(name) == cell


def test_decimals_longer_than_python_prints():
    number = Fraction(3**9500, 2**15000)
    assert Fraction(Decimal(decimal_text(number))) == number
    assert abs(Fraction(Decimal(decimal_text(number, 4400))) / number - 1) < Fraction(1, 10**4399)
