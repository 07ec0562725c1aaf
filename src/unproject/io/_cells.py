"""What one cell of a table holds: a number, nothing, or text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal

from unproject._model.errors import InputError

MISSING = frozenset({"", "nan", "-nan", "+nan", "na", "n/a", "#n/a", "<na>", "null"})
"""In lower case, how people, NumPy, C, R, spreadsheets, pandas and databases write that there is no value."""

NUMBER, MISTYPED, WORD, BLANK = "n?w "

_SPELLED = {
    mark: re.compile(
        rf"([-+]?)(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}'\u2019\xa0\u2009\u202f])\d{{3}}(?:\3\d{{3}})*)"
        rf"([{mark}]\d*)?([eEdD][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
"""By the decimal mark: a sign, a whole part whose thousands may be set apart, a fraction and an exponent."""
_EITHER_WAY = re.compile(r"[-+\u2212\u2013]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A mark that may be a decimal mark or a thousands separator."""
_NEAR_MISS = re.compile(
    r"(?!\d+[-/:]\d|\d+\.\d+\.\d|\d+[A-Z])[-+(\u2212]*([OolI]\d*[.,]|[.,])?\d.*"
    r"|[-+]?(?i:inf|infinity)|#[A-Z/0]+[!?]"
)
"""Text that starts as a number does and is no date or name like 2D, or an infinity, or a formula's error."""
_BRACKETED = re.compile(r"(?<=\S)\s*[\[(][^\d\])][^\])]*[\])]$")
_COMPLEX = re.compile(r"\(?[-+]?[0-9.][-+0-9.eE ]*[ij]\)?")
_WHOLE = re.compile(r"-?(?:[0-9]{1,99}[.,]0(?:0{5,})?|[0-9]\.[0-9]+[eE]\+[01][0-9])")
"""How pandas, printf and numpy.savetxt write a whole number."""
_PYTHON = str.maketrans("\u2212\u2013dD", "--ee")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return _plain(cell, ".") is not None or (_plain(cell, ",") is not None and not cell.endswith(","))


def kind_of(cell: str) -> str:
    if is_number(cell):
        return NUMBER
    return BLANK if cell.lower() in MISSING else MISTYPED if _NEAR_MISS.fullmatch(cell) else WORD


def _plain(cell: str, mark: str) -> str | None:
    parts = _SPELLED[mark].fullmatch(cell := cell.translate(_PYTHON))
    return parts and (cell.replace(parts[3], "") if parts[3] else cell).replace(",", ".")


def plain_number(cell: str, mark: str, stated: bool) -> str | None:
    """The cell as Python spells numbers, with every digit, or None if it is blank.

    `mark` is the table's decimal mark, or "" when its first rows show none. Only where the user `stated` it
    is the other mark in 1,234 or 1.234 sure to separate thousands. An error does not say where the cell is.
    """
    if not stated and (mark or ".") not in cell and _EITHER_WAY.fullmatch(cell):
        problem = "is ambiguous: the mark may separate decimals or thousands; name it with --decimal"
    elif (number := _plain(cell, mark or ".") or (None if mark else _plain(cell, ","))) is not None:
        return number
    elif cell.lower() in MISSING:
        return None
    elif is_number(cell):
        problem = f"does not use the decimal {'comma' if mark == ',' else 'point'} of the rest"
    elif _COMPLEX.fullmatch(cell):
        problem = "is complex; only real numbers and real signals are handled"
    else:
        problem = "is infinite" if cell.lower().lstrip("+-") in ("inf", "infinity") else "is not a number"
    raise InputError(f"{shown(cell)} {problem}")


def decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """The decimal mark under which more of these cells are numbers, or "" if they do not settle it."""
    points, commas = (sum(_plain(cell, mark) is not None for cell in cells) for mark in ".,")
    if points != commas or not all(_plain(cell, ",") for cell in cells if _plain(cell, ".")):
        return "," if commas > points else "."
    # Spreadsheets separate cells by semicolons just where the comma is the decimal mark.
    return "," if delimiter == ";" and "," in "".join(cells) else ""


def shown(text: str) -> str:
    """Text from a file, made short and safe to print."""
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(shown, names[:most])) + ", ..." * (len(names) > most)


def bare_name(name: str) -> str:
    """A column's name as it is looked up: in lower case, and without a unit such as (mm)."""
    return _BRACKETED.sub("", name.strip()).lower()


def label(cell: str) -> str:
    """A view's or an event's name. 3.0 is 3, because pandas and spreadsheets turn one into the other."""
    cell = cell.strip()
    if ("." in cell or "," in cell) and _WHOLE.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell
