"""Images and imperfect lists that are a little off the model, by kind, in the form of `_off_model`."""

import numpy as np
from scipy.spatial.transform import Rotation

import unproject
from benchmarks import _rigs
from benchmarks._off_model import Case, _fan, _noisy, _stated

KINDS = {}


def kind(reliable, names=""):
    """`reliable` is the share of the true points that must be; `names` is a pattern for the message."""

    def register(draw):
        KINDS[draw.__name__] = draw, reliable, names
        return draw

    return register


def _images(rng, fewest=4):
    """A tilt series, parallel views from anywhere, or cameras; points; and their exact pixels."""
    k, which = int(rng.integers(10, 40)), rng.integers(3 if fewest <= 4 else 2)
    if which == 2:
        views, points = _rigs.rig(4), rng.uniform(-_rigs.HALF, _rigs.HALF, (k, 3))
        return views, points, views.project(points)
    n = int(rng.integers(fewest, 16))
    if which == 0:
        views = unproject.TiltSeries(np.linspace(-55, 55, 2 * n + 1), rng.uniform(-90, 90))
    else:
        views = unproject.Projections(Rotation.random(n, rng).as_matrix()[:, :2])
    points = rng.uniform(-1, 1, (k, 3)) * [400, 400, 120]
    return views, points, views.project(points)


def _thinned(rng, values, missing=0.03, strays=0.1):
    rows = []
    for row in values:
        extra = rng.uniform(
            row.min(axis=0), row.max(axis=0), (rng.poisson(strays * len(row)), *row.shape[1:])
        )
        rows.append(np.concatenate([row[rng.random(len(row)) >= missing], extra]))
    return rows


@kind(reliable=0.95)
def heavy_tails(rng):
    views, points, pixels = _images(rng)
    return Case(views, _thinned(rng, pixels + 0.3 * rng.standard_t(3, pixels.shape)), points)


@kind(reliable=0.95)
def noise_grows_outwards(rng):
    views, points, pixels = _images(rng)
    radii = np.linalg.norm(pixels - pixels.mean(axis=(0, 1)), axis=2, keepdims=True)
    return Case(views, _thinned(rng, _noisy(rng, pixels, 0.1 + radii / 800)), points)


@kind(reliable=0.95)
def small_shifts_of_images(rng):
    views, points, pixels = _images(rng)
    shifts = rng.uniform(0.1, 0.6) * rng.standard_normal((len(pixels), 1, 2))
    return Case(views, _thinned(rng, _noisy(rng, pixels, 0.3) + shifts), points, options=_stated(rng, 0.3))


@kind(reliable=0.95)
def rounded_pixels(rng):
    views, points, pixels = _images(rng)
    step = rng.choice([1, 0.5, 2])
    return Case(
        views, _thinned(rng, (_noisy(rng, pixels, rng.choice([0, 0.1])) / step).round() * step), points
    )


@kind(reliable=0.95, names="duplicate")
def second_detections(rng):
    views, points, pixels = _images(rng)
    share, apart = rng.choice([0.2, 0.5, 1.0]), rng.choice([0, 0.3, 0.8])
    rows = [
        np.vstack([row, _noisy(rng, row[rng.random(len(row)) < share], apart)])
        for row in _noisy(rng, pixels, 0.3)
    ]
    return Case(views, rows, points, options=_stated(rng, 0.3))


@kind(reliable=0.9)
def unstated_field(rng):
    views, points, pixels = _images(rng, fewest=8)
    inside = (np.abs(pixels) < rng.uniform(330, 420)).all(axis=2)
    seen = inside.sum(axis=0) >= 4
    rows = [row[keep & seen] for row, keep in zip(_noisy(rng, pixels, 0.3), inside, strict=True)]
    return Case(views, rows, points[seen], options=_stated(rng, 0.3))


@kind(reliable=0.95)
def gross_values(rng):
    views, points, pixels = _images(rng)
    rows = _thinned(rng, _noisy(rng, pixels, 0.3))
    for view in rng.integers(len(rows), size=3):
        rows[view] = np.vstack([rows[view], np.full(2, rng.choice([-1e4, 65535.0, 1e9, 0.0]))])
    return Case(views, rows, points, options=_stated(rng, 0.3))


@kind(reliable=0.9, names="Nothing matches in view")
def a_foreign_image(rng):
    views, points, pixels = _images(rng)
    pixels = _noisy(rng, pixels, 0.3)
    pixels[rng.integers(len(pixels))] = rng.uniform(pixels.min(), pixels.max(), pixels.shape[1:])
    return Case(views, pixels, points, options=_stated(rng, 0.3))


@kind(reliable=0.95, names="times what was stated")
def noise_understated(rng):
    views, points, pixels = _images(rng)
    return Case(
        views,
        _thinned(rng, _noisy(rng, pixels, 0.5)),
        points,
        options={"noise": 0.5 / rng.choice([2.5, 6, 40])},
    )


@kind(reliable=0, names="order")
def shuffled_images(rng):
    n, points = int(rng.integers(7, 30)), rng.uniform(-1, 1, (rng.integers(10, 40), 3)) * [400, 400, 120]
    views = unproject.TiltSeries(np.linspace(-60, 60, n), rng.uniform(-90, 90))
    order = rng.permutation(n) if rng.integers(2) else np.argsort(np.abs(np.arange(n) - n / 2 + 0.1))
    return Case(
        views, _thinned(rng, _noisy(rng, views.project(points), 0.3)[order]), points, 10, _stated(rng, 0.3)
    )


@kind(reliable=0, names="order|directions|geometry")
def wrong_axis(rng):
    angles, points = np.linspace(-60, 60, rng.integers(9, 42)), rng.uniform(-1, 1, (25, 3)) * [400, 400, 120]
    pixels = unproject.TiltSeries(angles, rng.choice([-1, 1]) * rng.uniform(3, 12)).project(points)
    return Case(
        unproject.TiltSeries(angles), _thinned(rng, _noisy(rng, pixels, 0.3)), points, 10, _stated(rng, 0.3)
    )


@kind(reliable=0)
def twins_in_lists(rng):
    n = int(rng.choice([4, 5, 6, 9, 14]))
    angles = np.pi * (2 * np.arange(n) + rng.uniform(0.25, 0.75)) / n
    points = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.standard_normal(2)
    rows = list(_noisy(rng, _fan(n) @ points.T, 0.003))
    rows[0] = rows[0][1:] if rng.integers(2) else np.append(rows[0], 0.123)
    return Case(_fan(n), rows, points, 0.05, _stated(rng, 0.003))


@kind(reliable=0)
def near_repeats_in_lists(rng):
    d, k = int(rng.integers(2, 4)), int(rng.integers(3, 12))
    directions = np.tile(rng.standard_normal((d, d)), (rng.integers(3, 7), 1))
    directions += 10 ** rng.uniform(-7, -3.5) * rng.standard_normal(directions.shape)
    points = rng.standard_normal((k, d))
    return Case(
        directions, _thinned(rng, _noisy(rng, directions @ points.T, 0.004)), points, 0.1, _stated(rng, 0.004)
    )


@kind(reliable=0.6)
def faulty_strips(rng):
    directions, points = _fan(rng.integers(3, 7)), rng.uniform(0, 100, (rng.integers(4, 13), 2))
    return Case(
        directions, _thinned(rng, _noisy(rng, directions @ points.T, 0.07)), points, 0.5, {"noise": 0.07}
    )
