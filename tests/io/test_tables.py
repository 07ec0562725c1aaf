"""The table reader: every way of saving a table gives the same numbers, or a message with the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unproject import InputError
from unproject.io import TableOptions, _source, _table, read_directions, read_measurements, read_table

ROWS = [["0.12345678901234567890123", "-1.5"], ["1234.5", "0.001"], ["-3", "2.25e-3"]]
CLEAN = "w1,w2\n" + "".join(",".join(row) + "\n" for row in ROWS)
BODY = CLEAN.partition("\n")[2]


def save(folder, text, name="table.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / name)


def exact(numbers):
    return [[Decimal(cell) for cell in row] for row in getattr(numbers, "given", numbers)]


def with_column(name, cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *cells], CLEAN.splitlines(), strict=True))


SAVED = {
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", " \t  ").replace("\n", " \n  "),
    "form feeds": CLEAN.replace(",", " \f") + "# end\n",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": BODY.replace(",", " ").replace(".", ","),
    "quoted decimal commas": "".join(
        '"{}","{}"\n'.format(*(c.replace(".", ",") for c in row)) for row in ROWS
    ),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234,", "1.234,"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": 'Run 5, the 2" probe\n\n' + CLEAN,
    "title that is a number": "2024\n" + CLEAN,
    "title with numbers over spaces": "Run 5 of 12\n" + CLEAN.replace(",", " "),
    "export details": "Exported,2024-01-02\nRows,3\n" + CLEAN,
    "export details over named rows": "Exported,2024-01-02\nRows,3\n" + with_column("name", "abc"),
    "export details that name an event": "Event,beam test,May\n" + with_column("view", "abc"),
    "units": "w1,w2\nmm,mm\n" + BODY,
    "comments": "# by hand, 1, 2\n" + CLEAN.replace("-3,", "# checked\n-3,"),
    "empty rows": CLEAN.replace("\n", "\n,\n  \n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "pandas index": with_column("", "702"),
    "pandas index read back": with_column("Unnamed: 0", "012"),
    "pandas without names": with_column("", "012").replace("w1,w2", "0,1"),
    "R row names": with_column("", ['"1"', '"2"', '"3"'])[1:].replace(",", " "),
    "remarks": with_column("remark", ['"two\nlines"', "", "fine"]),
    "columns reversed": "W2,W1\n" + "".join(f"{b},{a}\n" for a, b in ROWS),
    "typographic minus": CLEAN.replace("-1.5", "\u22121.5"),
    "Windows-1252": CLEAN.replace("w1,w2", "w1 (µm),w2 (µm)").encode("cp1252"),
    "Excel's Unicode Text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Fortran exponent": CLEAN.replace("e-3", "D-03"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them_keep_every_digit(tmp_path, form):
    assert exact(read_directions(save(tmp_path, SAVED[form])).views) == exact(ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.O,2\n3,4\n5,6\n", r"line 1, column 1: '1.O' is not a number"),
        ("l.5,2.O\n3,4\n5,6\n", r"line 1, column 1: 'l.5' is not a number"),
        ("abc,2\n3,4\n", r"line 1, column 1: 'abc' is not a number"),
        ("1.5x\n2\n3\n", r"line 1, column 1: '1.5x' is not a number"),
        ("a,b\n\n1,2\n3,4..5\n", r"line 4, column 2 \('b'\): '4..5' is not a number"),
        ("view,w\nX,abc\nY,1\nZ,2\n", r"line 2, column 2 \('w'\): 'abc' is not a number"),
        ("a,b\n1,2mm\n3,4mm\n", r"line 2, column 2 \('b'\): '2mm' is not a number"),
        ("1,2\nx,y\n3,4\n5,6\n", r"line 2, column 1: 'x' is not a number"),
        ("1,2\n3,1_0\n", r"line 2, column 2: '1_0' is not a number"),
        ("1,2\n3\n5,6\n", r"line 2, column 2: a number is missing"),
        ("1,2\n3,4,7\n5,6\n", r"line 2, column 3: the row has 3 numbers"),
        ("a,b\n1,5,2,25\n", r"line 2, column 3: the row has 4 cells, but the header on line 1 has 2"),
        ("1,2\n3,inf\n", r"line 2, column 2: 'inf' is infinite"),
        ("1,2\n3,1+2j\n", r"line 2, column 2: .* complex"),
        ("1,2\n3,1e999999999\n", r"line 2, column 2: .* above the limit"),
        ("1,2\n3,1e-999999999\n", r"line 2, column 2: .* limit of 100,000 digits"),
        ("1,2\n3,0." + "7" * 100_001, r"line 2, column 2: .* limit of 100,000 digits"),
        ("1,2\n3,0." + "7" * 200_000, r"line 2: .* limit on digits"),
        ("1,234\t2,500\n3,000\t7\n", r"line 1, column 1: '1,234' is ambiguous"),
        ("1.5;2.5\n3,5;4.5\n", r"line 2, column 1: '3,5' does not use the decimal point"),
        ("w\n1,5\n2,25\n", r"is ambiguous: .* may hold 1 or 2 numbers"),
        ('1.5,2\n3,"4\n5,6\n', r"line 2: a quote"),
        ('1,2\n3,"1"5\n', r"line 2: a quote"),
        ("1," * 2_000_000, "limit of 1,000,000 cells"),
        ("view,angle\nX,0\nY,90\n", "give the cosine and sine of 'angle'"),
        ("Notes; by Ann\n1,5\n2,25\n", "is ambiguous"),
        ("a,b\n", "has no rows of numbers"),
        ("\n\n", "is empty"),
        ("1,2\n".encode("utf-16-le"), "name its encoding with --encoding"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_faults_are_named_and_never_skipped(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_directions(save(tmp_path, text))


@pytest.mark.parametrize("headers", [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize("index", [True, False])
def test_pandas_frames_without_names(tmp_path, headers, index):
    arrays = np.random.default_rng(0).standard_normal((2, 5, 3))
    for array, name, header in zip(arrays, "wy", headers, strict=True):
        pd.DataFrame(array).to_csv(tmp_path / name, header=header, index=index)
    found = read_measurements(str(tmp_path / "w"), str(tmp_path / "y"))
    assert np.array_equal([found.directions.views.floats, found.values.floats], arrays)


def test_a_first_direction_of_0_1_is_not_taken_for_a_header(tmp_path):
    found = read_measurements(save(tmp_path, "0,1\n.8,.5\n.8,-.5\n"), save(tmp_path, "1\n2\n3\n", "y"))
    assert found.directions.views.floats[0].tolist() == [0, 1]


def test_one_column_with_decimal_commas(tmp_path):
    directions = save(tmp_path, "1 0\n0 1\n1 1\n")
    found = read_measurements(directions, save(tmp_path, "Run 5\nsize\n1,5\n2\n3,25\n", "m"), "magnitudes")
    assert found.values.floats.tolist() == [1.5, 2, 3.25]


def test_a_decimal_comma_may_end_a_number_as_a_point_may(tmp_path):
    for rest in ("", "# A comment sends the block down the careful route.\n"):
        assert exact(read_directions(save(tmp_path, "1,5;2\n3;4,\n" + rest)).views)[1] == [3, 4]


def test_transposed_values_are_named(tmp_path):
    with pytest.raises(InputError, match=r"table\.csv and .*y: .*values looks transposed"):
        read_measurements(save(tmp_path, "1,0\n0,1\n1,1\n"), save(tmp_path, "1,2,3\n4,5,6\n", "y"))


def test_remarks_and_long_numbers_far_down_a_large_table(tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "BLOCK", 512)
    monkeypatch.setattr(_table, "_EXACT_ENTRIES", 10)
    text = "w1,w2,note\n" + "0.1,2,\n" * 400 + f"{ROWS[0][0]},1,checked\n"
    found = exact(read_directions(save(tmp_path, text)).views)
    assert [found[0][0], found[-1][0], len(found)] == [Decimal("0.1"), Decimal(ROWS[0][0]), 401]


@pytest.mark.parametrize("separator", " ;\t,")
def test_numbers_of_many_thousand_digits(tmp_path, separator):
    rows = [["0." + "123456789" * 1000] * 2] * 2
    text = "# A comment.\n" * 5000 + "\n".join(map(separator.join, rows))
    assert exact(read_directions(save(tmp_path, text)).views) == exact(rows)


@given(st.integers(1, 25), st.integers(0, 25), st.integers(0, 6), st.sampled_from(["", "e-05"]))
def test_more_than_19_digits_are_noticed(digits, point, zeros, exponent):
    number = "0" * zeros + "7" * digits
    assert _table._has_long_numbers(f"1,{number[:point]}.{number[point:]}{exponent}\n", ".") == (digits > 19)


def test_a_large_table_of_floats_is_held_as_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(_table, "_EXACT_ENTRIES", 10)
    array = np.random.default_rng(0).standard_normal((50, 3)) / 1000
    pd.DataFrame(array, columns=list("xyz")).to_csv(tmp_path / "w", index=False)
    found = read_directions(str(tmp_path / "w")).views
    assert found.given is None
    assert np.array_equal(found.floats, array)


NUMBER = st.one_of(
    st.floats(-1e9, 1e9).map(lambda x: repr(x + 0.5)),
    st.integers(-(10**30), 10**30).map(str),
    st.decimals(-1000, 1000, places=25).map("{:f}".format),
)
GRID = st.integers(2, 4).flatmap(
    lambda d: st.lists(st.lists(NUMBER, min_size=d, max_size=d), min_size=2, max_size=8)
)
STYLE = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([",", ";", "\t", " ", ", ", "   "]),
        "comma": st.booleans(),
        "quoted": st.booleans(),
        "header": st.booleans(),
        "title": st.sampled_from(["", "My data\n", "# 1 2 3\n", "\n\n"]),
        "end": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    }
)


def spell(grid, separator, comma, quoted, header, title, end):
    comma = comma and (quoted or "," not in separator)
    rows = [[cell.replace(".", ",") if comma else cell for cell in row] for row in grid]
    rows = [[f"w{i}" for i in range(len(grid[0]))]] * header + rows
    return title + "".join(separator.join(f'"{c}"' if quoted else c for c in row) + end for row in rows)


@settings(max_examples=150)
@given(GRID, STYLE)
def test_any_style_gives_the_same_numbers(tmp_path, grid, style):
    grid[0][0] = "0.25"  # Shows the decimal mark, and that the first row is not column numbers.
    assert exact(read_directions(save(tmp_path, spell(grid, **style))).views) == exact(grid)


@settings(max_examples=150)
@given(GRID, STYLE, st.integers(0, 99), st.sampled_from(["1.O5", "2..5", "3x", "--4", "abc", "1e"]))
def test_a_typing_error_anywhere_is_reported(tmp_path, grid, style, place, typo):
    grid[0][0] = "0.25"
    row, column = divmod(place % (len(grid) * len(grid[0])), len(grid[0]))
    grid[row][column] = typo
    with pytest.raises(InputError, match=rf"line \d+, column {column + 1}"):
        read_directions(save(tmp_path, spell(grid, **style)))


TITLES = [
    "",
    "My data\n",
    "Side view data\n",
    "Beam test, May\n",
    "2024\n",
    "Notes; by Ann\n\n",
    "Run 5 of 12\n",
]
DETAILS = ["Exported|2024-01-02\nRows|4\n", "Operator|Ann\nEvent|beam test\n\n", "Title||\n||\n"]
DIRECTIONS = [
    [[1, 0], [0, 1], [1, 1], [1, -1]],
    [[1, 0, 0], [0.36, 0.48, 0.8], [0, 1, 0]],
    [[1.375, 2], [-0.5, 3]],
]


@settings(max_examples=400)
@given(
    st.sampled_from(DIRECTIONS),
    st.sampled_from(TITLES + DETAILS),
    st.sampled_from([None, ["w1", "w2", "w3"], ["east", "north", "up"], ["x (mm)", "y (mm)", "z (mm)"]]),
    st.sampled_from([None, "mm", "furlong"]),
    st.sampled_from([None, "view", "name", "R"]),
    st.sampled_from([None, "ok", "see note", "a;b"]),
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(".,"),
)
def test_no_layout_is_misread(tmp_path, directions, title, names, units, label, remark, separator, mark):
    """One with a header reads. One without may be refused, but never gives other numbers."""
    d, spaced = len(directions[0]), separator == " "
    rows = [[str(x).replace(".", "." if "," in separator else mark) for x in row] for row in directions]
    top = [] if names is None else [names[:d], *[[units] * d] * bool(units and not label)]
    if label and (names or label == "name"):
        rows = [[str(i) if label == "R" else f"cam {i}", *row] for i, row in enumerate(rows, 1)]
        top = [[*[label] * (label != "R"), *row] for row in top]
    if remark:
        rows, top = [[*row, remark] for row in rows], [*([*row, "remark"] for row in top[:1]), *top[1:]]
    quoted = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in rows]
    text = title.replace("|", separator) + "".join(separator.join(row) + "\n" for row in top + quoted)
    try:
        found = read_directions(save(tmp_path, text)).views.floats.tolist()
    except InputError:
        found = None
    # Between spaces, export details cannot be told from a labelled row.
    assert found == directions or (found is None and (names is None or (spaced and label))), text


@pytest.mark.parametrize(
    "text", ["U,1\nU,2\nview,value\n", "view,value\nU,1\nview,value\n", "view,value\nU,abc\n"]
)
def test_rows_of_values_are_never_taken_for_a_title_or_units(tmp_path, text):
    views = save(tmp_path, "view,w1,w2\nX,1,0\nU,1,1\n", "views.csv")
    with pytest.raises(InputError, match=r"line [23]"):
        read_measurements(views, save(tmp_path, text + "X,1\nX,2\nU,3\nU,4\n"))


PIECES = st.sampled_from(
    [*'0123456789,;\t \n\n".-e#', "view", "event", "value", "nan", "x", "\r", "\xa0", "1.5", "\x0c"]
)


@settings(max_examples=300)
@given(st.lists(PIECES, max_size=40).map("".join))
def test_the_quick_reader_agrees_with_the_careful_one(tmp_path, text):
    try:
        file = _table.TableFile.open(_source.Source("t", text.encode()), TableOptions())
        line, body = next(file.pieces())
        quick = _table.parse(body, line, "t", file.layout)
    except InputError:
        return
    careful = _table._parse_cells(body, line, "t", file.layout, False)
    assert quick.lines.tolist() == careful.lines.tolist()
    assert quick.faults == careful.faults
    assert np.array_equal(quick.floats, careful.floats, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,234\t2,500\n3,000\t7\n", {"decimal": ","}, [[1.234, 2.5], [3, 7]]),
        ("1,234\t2,500\n3,000\t7\n", {"decimal": "."}, [[1234, 2500], [3000, 7]]),
        ("1.234;2\n3,5;7\n", {"decimal": ","}, [[1234, 2], [3.5, 7]]),
        ("w\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("Title\n1,5\n2,25\n", {"delimiter": ","}, [[1, 5], [2, 25]]),
        ("a|b\n1,5|2\n3|4\n", {"delimiter": "|"}, [[1.5, 2], [3, 4]]),
        ("a,b\n1.5,2\n3,4\n", {"delimiter": ";", "decimal": ",", "encoding": "utf-16"}, [[1.5, 2], [3, 4]]),
        ("имя,х\n1,2\n3,4\n".encode("koi8_r"), {"encoding": "koi8-r", "columns": ("имя",)}, [[1], [3]]),  # noqa: RUF001
        ("1,2,3\n4,5,6\n", {"columns": ("column3", "column1")}, [[3, 1], [6, 4]]),
        ("1H,15N\n1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("# planes\n1,0\n0,1\n", {}, [[1, 0], [0, 1]]),
        ("Title,,\n,,\n1,0\n0,1\n", {}, [[1, 0], [0, 1]]),
        ("Run 5 of 12\n1\t0\n0\t1\n", {}, [[1, 0], [0, 1]]),
        ("Na,K\n1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
    ],
)
def test_options_settle_what_a_table_leaves_open(tmp_path, text, options, expected):
    assert read_directions(save(tmp_path, text), TableOptions(**options)).views.floats.tolist() == expected


@pytest.mark.parametrize("word", ["\u2212x", "\u0394x", "\u221a2", "µm", "Größe", "€"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_few_letters_show_the_encoding(tmp_path, word, encoding):
    name = word.encode(encoding, "replace")
    text = f"{name.decode(encoding)},b\n1,2\n".encode(encoding)
    assert read_table(save(tmp_path, text), TableOptions()).name(0) == name.decode(encoding)


def test_the_encoding_shows_far_down_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "BLOCK", 64)
    text = "x,site\n" + "1,a\n" * 300 + "2,Genève\n"
    for encoding in ("utf-8", "cp1252", "utf-16"):
        assert read_table(save(tmp_path, text.encode(encoding)), TableOptions()).labels(1)[-1] == "Genève"
