"""Planted problems, and checks against their true points."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import unproject


def project(directions, points, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    values = directions @ points.T
    return rng.permuted(values + noise * rng.standard_normal(values.shape) if noise else values, axis=1)


def planted(d, k, n, noise=0.0, seed=0):
    """Gaussian directions, shuffled values, and points of unit length."""
    rng = np.random.default_rng([seed, d, k, n])
    directions, points = rng.standard_normal((n, d)), rng.standard_normal((k, d))
    points /= np.linalg.norm(points, axis=1, keepdims=True) if d > 1 else 1
    return directions, project(directions, points, noise, seed), points


def z_scores(result, truth):
    scale = np.median(result.stderr, axis=0)
    pairing = linear_sum_assignment(cdist(result.points / scale, truth / scale, "sqeuclidean"))[1]
    return np.abs(result.points - truth[pairing]) / result.stderr


def assert_exact(result, truth, tolerance=1e-9):
    assert result.status == "solved", result.message
    assert unproject.matching_error(result.points, truth) < tolerance


def assert_within_errors(result, truth):
    assert result.status == "solved", result.message
    assert z_scores(result, truth).max() < 6
