"""Arrays of real numbers that keep every digit the caller gave."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIGITS, MAX_MAGNITUDE
from unproject._model.types import Floats, Objects

_SAMPLE, _STRIDE = 64, 1_000_000_007
"""Entries inspected to learn how an array was written."""
_LONG_TEXT = 300
_RATIONAL = {int, Fraction}
_FLOAT_FORMATS = ("{!r}", "{:.17g}", "{:.18e}")
"""How Python, C and numpy.savetxt print a float64 so that it reads back the same."""


@dataclass(frozen=True, eq=False)
class Numbers:
    """The nearest float64 of each entry and, where that may lose digits, the entries as given."""

    floats: Floats
    given: Objects | None = None

    def map(self, rearrange: Callable[[Any], Any]) -> Numbers:
        """Index or reshape both forms alike."""
        return Numbers(rearrange(self.floats), None if self.given is None else rearrange(self.given))

    def less(self, other: Numbers) -> Numbers:
        """The difference, which keeps every digit if this array has more than float64's."""
        floats = self.floats - other.floats
        if self.given is None or np.isnan(floats).any():
            return Numbers(floats)
        (ours, below), (theirs, other_below) = self.scaled, other.scaled
        exact = (ours * other_below - theirs * below) * Fraction(1, below * other_below)
        return Numbers(exact.astype(np.float64), exact)

    @cached_property
    def _entries(self) -> Any:
        """The form that holds the truth. Text printed from float64s stands for those float64s."""
        if self.given is None:
            return self.floats
        sample = self._sample(self.given)
        if sample and all(isinstance(entry, str) for entry in sample):
            written = [Decimal(entry) for entry in sample]
            if max(len(number.as_tuple().digits) for number in written) >= 17 and any(
                all(number == Decimal(form.format(float(number))) for number in written)
                for form in _FLOAT_FORMATS
            ):
                return self.floats
        return self.given

    def _sample(self, entries: Any) -> list[Any]:
        # A stride that shares no factor with common row lengths reaches every column.
        places = np.arange(min(_SAMPLE, self.floats.size)) * _STRIDE % max(self.floats.size, 1)
        index = np.unravel_index(places, self.floats.shape)
        return list(entries[index][np.abs(self.floats[index]) > 0].tolist())

    @cached_property
    def scaled(self) -> tuple[Objects, int]:
        """Python integers and their common denominator. The array must hold no NaN."""
        if self._entries is self.floats:
            mantissas, exponents = np.frexp(self.floats)
            lowest = min(int(exponents.min(initial=0)), 53)
            integers = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
            return integers << (exponents - lowest).astype(object), 1 << (53 - lowest)
        entries = self._entries.ravel().tolist()
        if set(map(type, entries)) == {str} and max(map(len, entries)) > _LONG_TEXT:
            numerators, common = _long_decimals(entries)
            return np.array(numerators, dtype=object).reshape(self.floats.shape), common
        ratios = _ratios(entries)
        denominators = {below for _, below in ratios}
        common = math.lcm(*denominators)
        factors = {below: common // below for below in denominators}
        integers = np.array(
            [above if below == common else above * factors[below] for above, below in ratios], dtype=object
        )
        return integers.reshape(self.floats.shape), common

    @cached_property
    def written_bits(self) -> float:
        """Significant bits of a typical entry as written. This only bounds the true precision."""
        sample = self._sample(self._entries)
        if self._entries is self.floats:
            mantissas = np.frexp(sample)[0]
            digits = np.ldexp(mantissas, 53).astype(np.int64)
            lengths = np.sort(54 - np.frexp(digits & -digits)[1]).tolist()
        else:
            lengths = sorted(above.bit_length() for above, _ in _ratios(sample))
        # The upper quartile, because reducing a fraction drops a bit or two from many entries.
        return float(lengths[3 * len(lengths) // 4]) if lengths else 0.0


def _long_decimals(texts: list[str]) -> tuple[list[int], int]:
    """Numerators over their least common denominator. Python's own conversion is quadratic in the digits."""
    from flint import fmpz

    def split(text: str) -> tuple[str, int]:
        whole, _, fraction = f"{Decimal(text):f}".partition(".")
        return whole + fraction, len(fraction)

    def numerator(text: str) -> fmpz:
        digits, places = split(text)
        return fmpz(digits + "0" * (most - places))

    most = max(split(text)[1] for text in texts)
    # Parsed twice, since holding the unreduced numerators could take several times the memory.
    shared = common = fmpz(10) ** most
    for text in texts:
        if (shared := shared.gcd(numerator(text))) == 1:
            break
    return [int(numerator(text) // shared) for text in texts], int(common // shared)


def _ratios(entries: list[Any]) -> list[tuple[int, int]]:
    if set(map(type, entries)) <= _RATIONAL:
        return [entry.as_integer_ratio() for entry in entries]
    return list(map(_ratio, entries))


def _ratio(entry: Any) -> tuple[int, int]:
    if isinstance(entry, str):
        entry = Decimal(entry)
    if hasattr(entry, "_mpf_"):
        negative, mantissa, exponent, _ = entry._mpf_
        above = -int(mantissa) if negative else int(mantissa)
        return (above << exponent, 1) if exponent >= 0 else (above, 1 << -exponent)
    if hasattr(entry, "as_integer_ratio"):
        above, below = entry.as_integer_ratio()
        return int(above), int(below)
    return int(entry), 1


def as_numbers(data: Any, name: str, *, allow_nan: bool = False) -> Numbers:
    """Read a rectangular array of real numbers, without copying one that is float64 already."""
    if isinstance(data, Numbers):
        return data
    array = data if type(data) is np.ndarray else _as_array(data, name)
    kind = array.dtype.kind
    if kind == "f" and array.itemsize <= 8:
        numbers = Numbers(array.astype(np.float64, copy=False))
    elif kind == "c":
        place = np.unravel_index(np.argmax(array.imag != 0), array.shape) if array.size else ()
        raise InputError(f"{_position(name, place)} is complex; only real numbers are handled")
    elif kind in "biuf":
        with np.errstate(over="ignore"):
            floats = np.asarray(array, dtype=np.float64)
        wide = array.itemsize > 8 or (kind in "iu" and np.abs(floats).max(initial=0) >= 2.0**53)
        numbers = Numbers(floats, array if wide else None)
    elif kind in "OUT":
        numbers = Numbers(_floats_of_objects(array, name), array)
    else:
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    check_range(numbers.floats, name, allow_nan=allow_nan)
    return numbers


def _as_array(data: Any, name: str) -> Any:
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data if data.dtype.kind in "fc" else data.astype(object), np.nan)
    if hasattr(data, "toarray"):
        return data.toarray()
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths{_first_odd_row(data)}") from None
    # A list that mixes floats with text or with large integers would lose digits to a common type.
    if isinstance(data, list | tuple) and (
        array.dtype.kind == "U" or (array.dtype.kind == "f" and np.any(np.abs(array) >= 2.0**53))
    ):
        return np.array(data, dtype=object)
    return array


def _first_odd_row(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    odd = next((i for i, length in enumerate(lengths) if length != lengths[0]), None)
    return "" if odd is None else f": row 0 has {lengths[0]} entries and row {odd} has {lengths[odd]}"


def _floats_of_objects(array: Any, name: str) -> Floats:
    entries, floats = array.ravel().tolist(), []
    if entries and set(map(type, entries)) <= _RATIONAL:
        # Several times faster than taking them one by one, which is left to name any fault.
        above, below = zip(*_ratios(entries), strict=True)
        if max(below).bit_length() * math.log10(2) <= MAX_DIGITS:
            with suppress(OverflowError):
                return (np.array(above, dtype=float) / np.array(below, dtype=float)).reshape(array.shape)
            with suppress(OverflowError):
                return np.array(list(map(operator.truediv, above, below))).reshape(array.shape)
    for place, entry in enumerate(entries):
        try:
            floats.append(to_float(entry))
        except InputError as error:
            raise InputError(f"{_position(name, np.unravel_index(place, array.shape))} {error}") from None
    return np.array(floats, dtype=np.float64).reshape(array.shape)


def to_float(entry: Any) -> float:
    """The float64 nearest to one entry. An error's text continues a sentence about the entry."""
    if entry is None:
        return math.nan
    try:
        if isinstance(entry, complex | np.complexfloating) or hasattr(entry, "_mpc_"):
            raise InputError("is complex; only real numbers are handled")
        if isinstance(entry, bytes | np.ndarray):
            raise TypeError
        nearest = float(entry)
        # Only long or vanishing entries can hide a huge exact value behind an ordinary float.
        suspect = nearest == 0 or not isinstance(entry, str) or len(entry) > MAX_DIGITS
        if suspect and math.isfinite(nearest) and _digits(entry) > MAX_DIGITS:
            raise InputError(f"has more than the limit of {MAX_DIGITS:,} digits")
    except InputError:
        raise
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, InvalidOperation):
        raise InputError(f"is not a number: {entry!r:.40}") from None
    return nearest


def _digits(entry: Any) -> float:
    if isinstance(entry, str | Decimal):
        _, digits, exponent = Decimal(entry).as_tuple()
        return max(len(digits), abs(int(exponent)))
    if hasattr(entry, "_mpf_"):
        return float(min(max(entry._mpf_[3], abs(entry._mpf_[2])), 10 * MAX_DIGITS)) * math.log10(2)
    return int(getattr(entry, "denominator", 1)).bit_length() * math.log10(2)


def check_range(floats: Floats, name: str, *, allow_nan: bool = False, first_row: int = 0) -> None:
    """Refuse entries that are missing, infinite or too large or small to compute with."""
    if not floats.size:
        return
    high, low = (np.fmax, np.fmin) if allow_nan else (np.maximum, np.minimum)
    largest = max(high.reduce(floats, axis=None), -low.reduce(floats, axis=None))
    if 0 < largest < 1 / MAX_MAGNITUDE:
        raise InputError(f"all of {name} is below the limit of {1 / MAX_MAGNITUDE:g}; use smaller units")
    if largest <= MAX_MAGNITUDE or (allow_nan and np.isnan(largest)):
        return
    bad = np.abs(floats) > MAX_MAGNITUDE if allow_nan else ~(np.abs(floats) <= MAX_MAGNITUDE)
    place = np.unravel_index(np.argmax(bad), floats.shape)
    fault = "is missing (NaN)" if np.isnan(floats[place]) else f"is infinite or above {MAX_MAGNITUDE:g}"
    shifted = (place[0] + first_row, *place[1:]) if place else ()
    raise InputError(f"{_position(name, shifted)} {fault}")


def _position(name: str, place: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, place))}]" if place else name


def as_count(value: Any, name: str, *, least: int = 1, most: int = 2**62) -> int:
    """Read a whole-number option."""
    try:
        if isinstance(value, bool):
            raise TypeError
        count = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r:.40}") from None
    if count < least:
        raise InputError(f"{name} must be at least {least}, not {count}")
    if count > most:
        raise InputError(f"{name} is above the limit of {most:,}")
    return count
