"""How numbers and users' names are written out."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import orjson

from unproject._model.types import Floats
from unproject._result.result import Result
from unproject.io._cells import is_number

_ROUND_TRIP = 17
"""Significant digits that determine a float64."""
_HARMLESS = re.compile(r"-?[0-9.]+|\w[\w .:/|+-]*")
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def decimal_text(number: Fraction, digits: int | None = None) -> str:
    """The number to so many significant digits or, by default, exactly where its decimals end."""
    # Through Decimal, because Python refuses to print an int of more than 4,300 digits.
    exact = number.numerator.bit_length() + number.denominator.bit_length() + 1
    context = Context(prec=exact if digits is None else max(digits, _ROUND_TRIP))
    quotient = context.normalize(context.divide(Decimal(number.numerator), Decimal(number.denominator)))
    return f"{quotient:f}" if quotient.adjusted() > -20 else f"{quotient:e}"


def number_text(number: Any) -> str:
    return repr(float(number)) if isinstance(number, float) else decimal_text(Fraction(number))


def precise_text(result: Result) -> list[list[str]] | None:
    """`precise_points` with the digits that the data supports."""
    if result.precise_points is None or not result.precise_points.size:
        return None
    rows = result.precise_points.tolist()
    places = math.log10(max(entry.denominator for row in rows for entry in row))
    # An exact answer may have a short denominator and be known far beyond it.
    if (error := float(result.stderr.min())) > 0:
        places = max(places, -math.log10(error))
    elif result.problem is not None:
        size = float(abs(result.points).max()) or 1.0
        places = max(places, result.problem.numbers.written_bits * math.log10(2) - math.log10(size))

    def spell(entry: Fraction) -> str:
        whole = math.log10(abs(entry.numerator) or 1) - math.log10(entry.denominator)
        return decimal_text(entry, math.ceil(places + whole) + 2)

    return [list(map(spell, row)) for row in rows]


def float_lines(array: Floats) -> list[str]:
    """Each row of finite floats, with just the digits that determine them. Ten times faster than `repr`."""
    text = orjson.dumps(np.ascontiguousarray(array, np.float64), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].decode().split("],[") if len(array) else []


def point_lines(results: Sequence[Result]) -> list[str]:
    """The coordinates of these results' points, with at least the digits that determine a float64."""
    if all(result.precise_points is None for result in results):
        return float_lines(np.concatenate([result.points for result in results]))
    each = ((precise_text(result), result.points) for result in results)
    return [line for text, points in each for line in (map(",".join, text) if text else float_lines(points))]


def written_name(name: str) -> str:
    """A user's name with any letter that a terminal would obey spelled out."""
    if name.isprintable():
        return name
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def text_cell(name: str) -> str:
    """A user's name as a CSV cell that no spreadsheet runs as a formula. One leading ' is always ours."""
    if _HARMLESS.fullmatch(name):
        return name
    name = written_name(name)
    return '"' + "'" * name.startswith((*_FORMULA, "'")) + name.replace('"', '""') + '"'


def inert(cell: str) -> str:
    """A user's cell as it was typed, with a leading ' if a spreadsheet would run it."""
    runs = cell.startswith(_FORMULA) and len(cell) > 1 and not is_number(cell)
    return f"'{cell}" if runs and cell[1:].lower() not in ("inf", "nan") else cell
