"""Instances and error measures that several benchmarks share."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def gaussian(d, k, n, noise=0.0):
    """A maker of directions, shuffled values and true points of unit length."""

    def make(seed):
        directions, labelled, points = labelled_gaussian(d, k, n, noise, seed)
        return directions, np.sort(labelled, axis=1), points

    return make


def labelled_gaussian(d, k, n, noise, seed):
    rng = np.random.default_rng(seed)
    directions, points = rng.standard_normal((n, d)), rng.standard_normal((k, d))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return directions, directions @ points.T + noise * rng.standard_normal((n, k)), points


def z_scores(result, truth):
    """Each coordinate's error in standard errors, under the best pairing."""
    pairing = linear_sum_assignment(cdist(result.points, truth, "sqeuclidean"))[1]
    return np.abs(result.points - truth[pairing]) / result.stderr
