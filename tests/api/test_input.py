from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from planted import assert_exact, planted

import unproject
from unproject._model.numbers import as_numbers

DIRECTIONS, VALUES, TRUTH = planted(3, 2, 5)


def changed(array, place, entry):
    rows = array.tolist()
    rows[place[0]][place[1]] = entry
    return rows


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        (np.inf, "infinite"),
        (1j, "complex"),
        ("1.2.3", "not a number"),
        ("1e999999999", "infinite or above"),
        ("1e-999999999", "digits"),
        (Decimal("1e-999999999"), "digits"),
        (mpmath.mpf("1e-999999999"), "digits"),
        (10**400, "infinite or above"),
        ({}, "not a number"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_bad_entry_is_named_with_its_argument_and_position(entry, fault):
    with pytest.raises(unproject.InputError, match=rf"directions\[2, 1\].*{fault}"):
        unproject.recover(changed(DIRECTIONS, (2, 1), entry), VALUES)
    with pytest.raises(unproject.InputError, match=rf"values\[4, 0\].*{fault}"):
        unproject.recover(DIRECTIONS, changed(VALUES, (4, 0), entry))


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"values": VALUES[:4]}, "5 rows but values has 4"),
        ({"values": VALUES.T}, "values looks transposed"),
        ({"directions": DIRECTIONS.T}, "directions looks transposed"),
        ({"directions": []}, "directions is empty"),
        ({"values": []}, "values.*empty"),
        ({"values": np.empty((5, 0))}, "values is empty"),
        ({"values": None}, "values"),
        ({"directions": changed(DIRECTIONS, (0, 2), np.nan)}, r"directions\[0, 2\] is missing"),
        ({"directions": [[1, 2, 3], [4, 5]]}, "row 1 has 2"),
        ({"directions": 0 * DIRECTIONS}, "all zeros"),
        ({"values": 1e-200 * VALUES}, "smaller units"),
        ({"k": 10**9}, "limit"),
        ({"k": 0}, "at least 1"),
        ({"k": 2.5}, "whole number"),
        ({"k": "two"}, "auto"),
        ({"noise": -1}, "positive"),
        ({"noise": [1, 2]}, r"shape \(5,\)"),
        ({"bounds": ([0, 0, 0], [1, 0, 1])}, "coordinate 1"),
        ({"method": "magic"}, "lattice"),
        ({"time_limit": 0}, "time_limit"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"rng": "seed"}, "rng"),
        ({"progress": True}, "progress"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, fault):
    with pytest.raises(unproject.InputError, match=fault):
        unproject.recover(**{"directions": DIRECTIONS, "values": VALUES} | arguments)


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, np.ndarray.tolist, np.asfortranarray, np.longdouble, lambda array: array.astype(str)],
)
def test_every_container_gives_the_same_points(form):
    assert_exact(unproject.recover(form(DIRECTIONS), form(VALUES)), TRUTH)


def as_decimal(number):
    return Decimal(f"{number.numerator * 10**120 // number.denominator}e-120")


@pytest.mark.parametrize(
    "form",
    [Fraction, as_decimal, lambda x: str(as_decimal(x)), lambda x: mpmath.mpf(x.numerator) / x.denominator],
    ids=["Fraction", "Decimal", "text", "mpmath"],
)
def test_every_digit_is_kept(form):
    data = unproject.simulate(24, 4, 25, bits=380)
    with mpmath.workprec(400):
        directions, values = (np.frompyfunc(form, 1, 1)(array) for array in (data.directions, data.values))
    result = unproject.recover(directions.tolist(), values.tolist())
    assert_exact(result, data.points)
    assert np.abs(result.precise_points - np.array(sorted(data.points.tolist()))).max() < Fraction(1, 10**105)


def test_float64_data_has_no_precise_points():
    assert unproject.recover(DIRECTIONS, VALUES).precise_points is None


@pytest.mark.parametrize("tail", ["", "7"])
def test_long_decimal_text_is_read_exactly(tail):
    texts = [f"-0.{5**500:0500d}{tail}", "1.25E+3", " 0 ", f"{3 * 5**490}e-490"]
    integers, below = as_numbers(texts, "values").scaled
    assert [Fraction(above, below) for above in integers] == [Fraction(Decimal(text)) for text in texts]
    assert (below == 2**500) == (not tail)
