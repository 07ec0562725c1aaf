"""Directions and points that are anything but Gaussian."""

import numpy as np
import pytest
from planted import assert_exact, assert_within_errors, project

import unproject

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def angles(n, span=np.pi):
    return np.column_stack([np.cos(np.arange(n) * span / n), np.sin(np.arange(n) * span / n)])


def grid(side, d):
    return np.mgrid[(slice(side),) * d].reshape(d, -1).T


UNITS = 10.0 ** RNG.uniform(-8, 8, 30)
CLEAN = {
    "signs": (RNG.choice([-1, 1], (23, 20)), normal(3, 20)),
    "zeros and ones": (RNG.choice([0, 1], (200, 50)), normal(4, 50)),
    "whole numbers": (RNG.integers(-5, 6, (30, 10)), RNG.integers(-5, 6, (4, 10))),
    "even angles": (angles(6), normal(25, 2)),
    "limited angles": (angles(8, 0.5), normal(20, 2)),
    "row units": (normal(33, 30) * 10.0 ** RNG.uniform(-8, 8, (33, 1)), normal(3, 30)),
    "column units": (normal(33, 30) * UNITS, normal(3, 30) / UNITS),
    "unequal lengths": (normal(30, 20), normal(4, 20) * [[1], [1e-2], [1e2], [1e4]]),
    "far from the origin": (normal(26, 20), normal(3, 20) + 1e6),
    "collinear": (normal(24, 20), normal(4, 1) * normal(20) + normal(20)),
    "evenly spaced on a line": (normal(34, 30), np.arange(5)[:, None] * normal(30)),
    "clustered": (normal(120, 10), np.repeat(normal(3, 10), 8, axis=0) + 1e-2 * normal(24, 10)),
    "grid": (normal(4, 3), grid(4, 3)),
    "grid at even angles": (angles(8), grid(5, 2)),
    "repeated": (normal(25, 20), normal(3, 20)[[0, 0, 1, 2]]),
    "repeated in pairs": (normal(41, 40), normal(2, 40)[[0, 0, 1, 1]]),
    "many repeated": (normal(4, 3), normal(20, 3)[RNG.integers(20, size=40)]),
    "all the same": (normal(8, 5), normal(1, 5)[[0, 0, 0]]),
    "repeated and zero directions": (np.vstack([np.tile(normal(7, 6), (3, 1)), np.zeros(6)]), normal(3, 6)),
    "one point": (normal(5, 5), normal(1, 5)),
    "one dimension": (normal(1, 1), normal(5, 1)),
}
NOISY = {
    "signs": (RNG.choice([-1, 1], (200, 20)), normal(4, 20), 0.1),
    "zeros and ones": (RNG.choice([0, 1], (400, 20)), normal(4, 20), 0.1),
    "even angles": (angles(30), normal(25, 2), 0.01),
    "limited angles": (angles(40, 1.0), normal(10, 2), 0.01),
    "unequal lengths": (normal(300, 20), normal(4, 20) * [[1], [0.1], [10], [100]], 0.01),
    "far from the origin": (normal(200, 20), normal(3, 20) + 1e6, 0.1),
    "collinear": (normal(200, 10), np.arange(5)[:, None] * normal(10), 0.05),
    "clustered": (normal(300, 10), np.repeat(normal(3, 10), 3, axis=0) + 0.05 * normal(9, 10), 0.01),
    "grid": (normal(40, 3), grid(3, 3), 0.01),
    "repeated": (normal(300, 10), normal(3, 10)[[0, 0, 1, 2]], 0.05),
    "one point": (normal(30, 5), normal(1, 5), 0.1),
    "one dimension": (normal(10, 1), normal(5, 1), 0.01),
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean(name):
    directions, truth = CLEAN[name]
    assert_exact(unproject.recover(directions, project(directions, truth)), truth)


@pytest.mark.parametrize("name", NOISY)
def test_noisy(name):
    directions, truth, noise = NOISY[name]
    assert_within_errors(unproject.recover(directions, project(directions, truth, noise)), truth)


@pytest.mark.parametrize(("shape", "decimals"), [((10, 4, 60), 2), ((3, 30, 8), 3)])
def test_values_rounded_to_a_few_decimals(shape, decimals):
    data = unproject.simulate(*shape)
    assert_within_errors(unproject.recover(data.directions, data.values.round(decimals)), data.points)


def test_points_at_the_origin():
    assert not unproject.recover(normal(8, 5), np.zeros((8, 2))).points.any()
