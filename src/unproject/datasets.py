"""Simulated problems with known answers, and the distance of an answer from the truth."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from unproject._model.context import make_generator
from unproject._model.design import read_noise
from unproject._model.errors import InputError
from unproject._model.limits import MAX_DIGITS, MAX_DIMENSION, MAX_POINTS, memory_budget
from unproject._model.numbers import Numbers, as_count, as_numbers
from unproject._model.types import Floats, Ints, Objects
from unproject._model.views.base import Views
from unproject._model.views.projections import as_views

DESIGNS = ("gaussian", "signs", "binary", "unit", "angles", "tilt")
_TILT_DEGREES = 60.0
_MAX_CLUTTER = 1000.0
_DRAWN_BITS = 40
"""Fractional bits of an exact entry that come from its float64 draw. Those below are uniform."""


@dataclass(frozen=True, eq=False)
class Simulation:
    """A problem and its answer.

    Attributes
    ----------
    directions : (n, d), (n, r, d) for vector views, or the views that `design` was
    values : (n, k) or (n, k, r)
        Each row in random order. With `missing`, `clutter` or `merge`, or views that do not see
        every point, a list of n arrays.
    points : (k, d)
    """

    directions: Any
    values: Any
    points: Any


def simulate(
    d: int,
    k: int,
    n: int,
    *,
    noise: Any = 0,
    bits: int | None = None,
    design: Any = "gaussian",
    missing: float = 0,
    clutter: float = 0,
    merge: float = 0,
    r: int | None = None,
    points: Any = None,
    rng: Any = 0,
) -> Simulation:
    """Draw k standard Gaussian points in d dimensions and measure them in n views.

    Parameters
    ----------
    d, k, n : int
        The numbers of dimensions, points and views.
    noise : float, (n,) or (n, r)
        The standard deviation of the Gaussian noise on each value.
    bits : int, optional
        Make every entry a `Fraction` with this many fractional bits. The directions and points are
        exact, and the values are their products, rounded.
    design : str, (n, d), (n, r, d), Projections, TiltSeries or Cameras
        The views themselves, or "gaussian", "signs" (-1 and 1), "binary" (0 and 1), "unit" (of
        length 1), "angles" (evenly spaced over half a turn, d = 2) or "tilt" (two-dimensional images at
        -60 to 60 degrees about the second axis, d = 3). A point outside a view's field or in a dead region
        gives no value there. For cameras, and a tilt series with a `size`, the points are uniform over a box
        in the middle of the scene.
    missing : float
        The probability that a value is dropped.
    clutter : float
        The mean number of stray values in a view, as a fraction of k. They are uniform over the box that
        the view's true values span.
    merge : float
        Projections closer than this, directly or through others, give one value at their mean.
    r : int, optional
        The coordinates in each value, for vector views.
    points : (k, d), optional
        The points to measure, in place of random ones.
    rng : int or Generator

    Returns
    -------
    Simulation
        With `directions`, `values` and `points`.

    Raises
    ------
    InputError
        If an argument is out of range or does not go with the others, or the result would not fit in memory.

    Examples
    --------
    >>> case = unproject.simulate(3, 2, 5, noise=0.01)
    >>> case.directions.shape, case.values.shape, case.points.shape
    ((5, 3), (5, 2), (2, 3))
    """
    d, k = as_count(d, "d", most=MAX_DIMENSION), as_count(k, "k", most=MAX_POINTS)
    n, generator = as_count(n, "n"), make_generator(rng)
    missing, clutter = _rate(missing, "missing", 1.0), _rate(clutter, "clutter", _MAX_CLUTTER)
    merge = _rate(merge, "merge", math.inf)
    if bits is not None:
        bits = as_count(bits, "bits", most=int(MAX_DIGITS * math.log2(10)) - 64)
    given, width, vector = _read_design(design, n, r, d)
    _check_size(n * width * (d + 4 * k * (1 + clutter)) + k * d, bits)
    levels = read_noise(noise, n, width)[1]

    directions = _draw_directions(design, (n, width, d), generator) if given is None else given
    views = design if isinstance(design, Views) else None
    if views is not None and bits is not None:
        raise InputError(f"bits needs a design that is a name or an array, not {type(views).__name__}")
    truth = _draw_points(views, k, d, generator) if points is None else _read_points(points, k, d)
    values: Any
    if views is None:
        values = (directions.reshape(-1, d) @ truth.T).reshape(n, width, k).transpose(0, 2, 1)
    else:
        values = views.coverage.fold(views.predict(truth))
    visible = np.ones((n, k), bool) if views is None else views.visible(truth)
    if bits is not None:
        exact = _to_bits(directions, bits, generator if given is None and design == "gaussian" else None)
        exact_truth = _to_bits(truth, bits, generator if points is None else None)
        values = _exact_products(exact, exact_truth, bits)
        directions, truth = _fractions(exact, bits), _fractions(exact_truth, bits)

    def record(clean: Any, level: Any) -> Any:
        if level is not None:
            errors = level * generator.standard_normal(clean.shape)
            clean = clean + (errors if bits is None else _fractions(_to_bits(errors, bits), bits))
        return clean

    rows: Any
    if missing or clutter or merge or not visible.all():
        rows = []
        for i, view in enumerate(map(np.compress, visible, values, [0] * n)):
            seen = _merge(view, merge) if merge and len(view) else view
            seen = record(seen[generator.random(len(seen)) >= missing], None if levels is None else levels[i])
            row = np.concatenate([seen, _strays(view, generator.poisson(clutter * k), generator)])
            row = row if bits is None else _round_fractions(row, bits)
            if views is not None:
                coverage = views.coverage.select(np.array([i]))
                row = coverage.fold(row[None])[coverage.sees(row[None])]
            rows.append(generator.permutation(row if vector else row[:, 0]))
    else:
        order = generator.permuted(np.broadcast_to(np.arange(k), (n, k)), axis=1)
        rows = record(values, None if levels is None else levels[:, None, :])
        rows = rows if views is None else views.coverage.fold(rows)
        rows = np.take_along_axis(rows, order[:, :, None], axis=1)
        rows = np.ascontiguousarray(rows if vector else rows[:, :, 0])
    return Simulation(views or (directions if vector else directions[:, 0]), rows, truth)


def _draw_points(views: Views | None, k: int, d: int, rng: np.random.Generator) -> Floats:
    if views is None or views.scene is None:
        return rng.standard_normal((k, d))
    return rng.uniform(views.scene[0], views.scene[1], (k, d))


def _rate(value: Any, name: str, most: float) -> float:
    number = as_numbers(value, name).floats
    if number.ndim or not 0 <= number <= most:
        span = "at least 0" if math.isinf(most) else f"from 0 to {most:g}"
        raise InputError(f"{name} must be one number, {span}, not {value!r:.40}")
    return float(number)


def _check_size(entries: float, bits: int | None) -> None:
    size = entries * (8 if bits is None else 200 + bits / 2)
    if size > memory_budget():
        limit = memory_budget() / 1e9
        raise InputError(f"this simulation needs {size / 1e9:,.0f} GB, above the limit of {limit:,.0f} GB")


def _read_design(design: Any, n: int, r: int | None, d: int) -> tuple[Floats | None, int, bool]:
    """The directions if they are given, the coordinates in a value, and whether views are vectors."""
    r = None if r is None else as_count(r, "r", most=MAX_DIMENSION)
    if not isinstance(design, str):
        given = as_views(design).numbers.floats
        if given.shape != (n, r or given.shape[1], d):
            expected = f"({n}, {d}) or ({n}, r, {d})" if r is None else f"({n}, {r}, {d})"
            raise InputError(f"design must be a name or have shape {expected}, not {np.shape(design)}")
        return (
            given.copy(),
            given.shape[1],
            given.shape[1] > 1 if isinstance(design, Views) else np.ndim(design) == 3,
        )
    if design not in DESIGNS:
        raise InputError(f"design must be one of {', '.join(DESIGNS)}, not {design!r:.40}")
    if design == "angles" and (d != 2 or r not in (None, 1)):
        raise InputError('design "angles" needs d = 2 and scalar views')
    if design == "tilt":
        if d != 3 or r not in (None, 2):
            raise InputError('design "tilt" needs d = 3 and r = 2')
        r = 2
    return None, r or 1, r is not None and r > 1


def _read_points(points: Any, k: int, d: int) -> Floats:
    floats = as_numbers(points, "points").floats
    if floats.shape != (k, d):
        raise InputError(f"points must have shape ({k}, {d}), not {floats.shape}")
    return floats.copy()


def _draw_directions(design: str, shape: tuple[int, int, int], rng: np.random.Generator) -> Floats:
    n = shape[0]
    if design == "angles":
        angles = np.pi * np.arange(n) / n
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, None, :]
    if design == "tilt":
        angles = np.radians(np.linspace(-_TILT_DEGREES, _TILT_DEGREES, n))
        views = np.zeros(shape)
        views[:, 0, 0], views[:, 0, 2], views[:, 1, 1] = np.cos(angles), np.sin(angles), 1.0
        return views
    if design in ("signs", "binary"):
        coins = rng.integers(2, size=shape).astype(float)
        return coins if design == "binary" else 2 * coins - 1
    drawn = rng.standard_normal(shape)
    return drawn / np.linalg.norm(drawn, axis=2, keepdims=True) if design == "unit" else drawn


def _to_bits(floats: Floats, bits: int, rng: np.random.Generator | None = None) -> Objects:
    """Each entry times 2**bits, as an integer. With `rng`, the digits that float64 lacks are drawn."""
    kept = bits if rng is None else min(bits, _DRAWN_BITS)
    integers = [round(Fraction(entry) * (1 << kept)) for entry in floats.ravel().tolist()]
    if rng is not None and (extra := bits - kept):
        size = -(-extra // 8)
        pool = rng.bytes(size * len(integers))
        tails = (
            int.from_bytes(pool[at : at + size]) >> (8 * size - extra) for at in range(0, len(pool), size)
        )
        integers = [(head << extra) + tail for head, tail in zip(integers, tails, strict=True)]
    return np.array(integers, dtype=object).reshape(floats.shape)


def _fractions(integers: Objects, bits: int) -> Objects:
    scale = 1 << bits
    return np.asarray(np.frompyfunc(lambda entry: Fraction(int(entry), scale), 1, 1)(integers))


def _round_fractions(entries: Objects, bits: int) -> Objects:
    return _fractions(np.frompyfunc(lambda entry: round(Fraction(entry) * (1 << bits)), 1, 1)(entries), bits)


def _exact_products(directions: Objects, points: Objects, bits: int) -> Objects:
    """Shape (n, k, r): the projections, rounded to `bits` fractional bits."""
    from flint import fmpz_mat

    n, r, d = directions.shape
    product = fmpz_mat(directions.reshape(-1, d).tolist()) * fmpz_mat(points.T.tolist())
    rounded = [(int(entry) + (1 << (bits - 1))) >> bits for entry in product.entries()]
    return _fractions(np.array(rounded, dtype=object).reshape(n, r, -1).transpose(0, 2, 1), bits)


def _merge(view: Any, distance: float) -> Any:
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.spatial import KDTree

    floats = view.astype(float)
    if view.shape[1] == 1:
        order = np.argsort(floats[:, 0])
        groups = np.split(order, 1 + np.flatnonzero(np.diff(floats[order, 0]) >= distance))
    else:
        sets = DisjointSet(range(len(view)))
        for a, b in KDTree(floats).query_pairs(distance, output_type="ndarray").tolist():
            sets.merge(a, b)
        groups = [np.sort(list(group)) for group in sets.subsets()]
    return np.array([view[group].sum(axis=0) / len(group) for group in groups])


def _strays(view: Any, count: int, rng: np.random.Generator) -> Floats:
    if not len(view):
        return view
    floats = view.astype(float)
    low, high = floats.min(axis=0), floats.max(axis=0)
    # One point spans no box, and its strays would all fall on it.
    margin = np.where(high > low, 0.0, 1 + np.abs(high))
    return rng.uniform(low - margin, high + margin, (count, view.shape[1]))


def matching_error(found: Any, truth: Any) -> float:
    """The relative Frobenius distance between two sets of points, under the best pairing of their rows.

    Both have shape (k, d), and every digit given counts. The distance is infinite if the sets differ in
    size, and absolute if `truth` is all zeros.

    Parameters
    ----------
    found, truth : (k, d)

    Returns
    -------
    float

    Raises
    ------
    InputError
        If the two have different dimensions.

    Examples
    --------
    >>> unproject.matching_error([[0, 4], [3, 1]], [[3, 0], [0, 4]])
    0.2
    """
    ours, theirs = _point_set(found, "found"), _point_set(truth, "truth")
    if len(ours.floats) != len(theirs.floats):
        return math.inf
    if not len(ours.floats):
        return 0.0
    if ours.floats.shape != theirs.floats.shape:
        raise InputError(
            f"found has {ours.floats.shape[1]} coordinates and truth has {theirs.floats.shape[1]}"
        )
    partner = _best_pairing(ours.floats, theirs.floats)
    if ours.given is None and theirs.given is None:
        gaps = ours.floats - theirs.floats[partner]
    else:
        (above, below), (true_above, true_below) = ours.scaled, theirs.scaled
        gaps = ((above * true_below - true_above[partner] * below) / (below * true_below)).astype(float)
    # hypot, because the square of a gap of a few hundred digits underflows.
    return math.hypot(*gaps.ravel().tolist()) / (float(np.linalg.norm(theirs.floats)) or 1.0)


def _point_set(points: Any, name: str) -> Numbers:
    numbers = as_numbers(points, name)
    if numbers.floats.ndim == 1:
        return numbers.map(lambda array: array.reshape(min(array.size, 1), array.size))
    if numbers.floats.ndim != 2:
        raise InputError(f"{name} must have shape (k, d), not {numbers.floats.shape}")
    return numbers


def _best_pairing(found: Floats, truth: Floats) -> Ints:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial import KDTree
    from scipy.spatial.distance import cdist

    # If every point has a nearest neighbour of its own, no pairing can do better.
    nearest: Ints = KDTree(truth).query(found)[1]
    if len(np.unique(nearest)) == len(truth):
        return nearest
    if 8 * len(truth) ** 2 > memory_budget():
        raise InputError(
            f"pairing {len(truth):,} points that do not match one to one is above the memory limit"
        )
    return np.asarray(linear_sum_assignment(cdist(found, truth, "sqeuclidean"))[1])
