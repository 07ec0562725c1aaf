"""What one cell of a table holds: a number, nothing, or text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

MISSING = frozenset({"", "nan", "-nan", "+nan", "na", "n/a", "#n/a", "<na>", "null"})
"""In lower case, how people, NumPy, C, R, spreadsheets, pandas and databases write that there is no value."""

_PLAIN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SPELLED = re.compile(
    r"(?P<sign>[-+]?)"
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<gap>[.,'\u2019\xa0\u2009\u202f])[0-9]{3}(?:(?P=gap)[0-9]{3})*)"
    r"(?:(?P<mark>[.,])(?P<fraction>[0-9]+))?"
    r"(?:[eEdD](?P<exponent>[-+]?[0-9]+))?"
)
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A mark that may be a decimal mark or a thousands separator."""
_NEAR_MISS = re.compile(
    r"(?!\d+[-/:]\d|\d+\.\d+\.\d|\d+[A-Z])[-+(]*[OolI]?[.,]?\d.*|[-+]?(?i:inf|infinity)|#[A-Z/0]+[!?]"
)
"""Text that starts as a number does and is no date or name like 2D, or an infinity, or a formula's error."""
_BRACKETED = re.compile(r"(?<=\S)\s*[\[(][^\d\])][^\])]*[\])]$")
_COMPLEX = re.compile(r"\(?[-+]?[0-9.][-+0-9.eE ]*[ij]\)?")
_MINUS = str.maketrans("\u2212\u2013", "--")


def plain_number(cell: str, mark: str, *, stated: bool = False) -> str | None:
    """The cell as Python spells numbers, with every digit, or None if it is no number.

    `mark` is the table's decimal mark, or "" when its first rows show none. Only where the user `stated` it
    is the other mark in 1,234 or 1.234 sure to separate thousands.
    """
    if stated and mark not in cell and _EITHER_WAY.fullmatch(cell.translate(_MINUS)):
        return re.sub("[.,]", "", cell.translate(_MINUS))
    if _PLAIN.fullmatch(cell):
        return None if mark == "," and "." in cell else cell
    cell = cell.translate(_MINUS)
    parts = _SPELLED.fullmatch(cell)
    if not parts or not (parts["whole"] or parts["fraction"]):
        return None
    used, gap = parts["mark"], parts["gap"]
    if used and (used == gap or (mark and used != mark)):
        return None
    if (gap and gap == mark) or (used == "," and not mark and _EITHER_WAY.fullmatch(cell)):
        return None
    digits = parts["whole"].replace(gap or " ", "") + (f".{parts['fraction']}" if used else "")
    return parts["sign"] + digits + (f"e{parts['exponent']}" if parts["exponent"] else "")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return plain_number(cell, ".") is not None or plain_number(cell, ",") is not None


def resembles_number(cell: str) -> bool:
    """Whether text is more likely a mistyped number, such as 1.O5 or 3 mm, than a name or a date."""
    return _NEAR_MISS.fullmatch(cell.translate(_MINUS)) is not None


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The decimal mark that most of these cells use, or "" if they do not settle it."""
    sure, unsure = {".": 0, ",": 0}, {".": 0, ",": 0}
    for cell in cells:
        for mark in ".,":
            if mark in cell and plain_number(cell, mark) is not None:
                (unsure if _EITHER_WAY.fullmatch(cell.translate(_MINUS)) else sure)[mark] += 1
    if any(sure.values()):
        return "," if sure[","] > sure["."] else "."
    # Spreadsheets separate cells by semicolons just where the comma is the decimal mark.
    return "," if delimiter == ";" and unsure[","] > unsure["."] else ""


def complaint(cell: str, mark: str) -> str:
    """Why a cell that should hold a number does not."""
    if _COMPLEX.fullmatch(cell):
        return f"{shown(cell)} is complex; only real numbers and real signals are handled"
    if _EITHER_WAY.fullmatch(cell.translate(_MINUS)):
        return (
            f"{shown(cell)} is ambiguous: the mark may separate decimals or thousands; "
            "name the decimal mark with --decimal"
        )
    if is_number(cell):
        return f"{shown(cell)} does not use the decimal {'comma' if mark == ',' else 'point'} of the rest"
    infinite = cell.lower().lstrip("+-") in ("inf", "infinity")
    return f"{shown(cell)} is {'infinite' if infinite else 'not a number'}"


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
    if "." not in cell and "," not in cell:
        return cell
    whole = re.fullmatch(r"(-?[0-9]+)[.,]0", cell) or re.fullmatch(r"(-?[0-9]+)\.0{6,}", cell)
    if whole:
        return whole[1]
    # numpy.savetxt writes whole numbers as 3.000000000000000000e+00.
    if re.fullmatch(r"-?[0-9]\.[0-9]+[eE]\+[01][0-9]", cell) and float(cell).is_integer():
        return str(int(float(cell))) if abs(float(cell)) < 2**53 else cell
    return cell
