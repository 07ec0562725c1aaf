"""Simulated instruments, and the integer programme that strip detectors are compared with."""

import csv

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csc_array
from scipy.spatial import KDTree

from unproject import simulate

CUBE = np.array(
    [
        *([1, 0, 0], [0, 1, 0], [0, 0, 1]),
        *([1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]),
        *([1, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]),
    ]
)
CUBE = CUBE / np.linalg.norm(CUBE, axis=1, keepdims=True)
GEM_ANGLES, GEM_NOISE = (0, 90, 45), np.array([0.0716, 0.0562, 0.0752])
"""A three-plane GEM detector, in degrees and mm (arXiv:2407.20097)."""
HERTZ = np.array([600, 60.8, 150.9, 150.9, 60.8, 600])
"""Per ppm at 600 MHz, for the shifts H, N, CO, CA, N, H."""


def planes(degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def measure(directions, points, rng, **faults):
    k, d = points.shape
    return simulate(d, k, len(directions), design=directions, points=points, rng=rng, **faults)


def strips(rng, hits, degrees=GEM_ANGLES, **faults):
    return measure(planes(degrees), rng.uniform(0, 100, (hits, 2)), rng, noise=GEM_NOISE, **faults)


def markers(rng):
    return measure(CUBE, rng.uniform(-60, 60, (6, 3)), rng, noise=0.08, merge=1.5)


def protein_peaks(folder):
    with open(folder / "bmrb5387_6d_peaks.csv", newline="") as file:
        return np.array([row[2:] for row in list(csv.reader(file))[1:]], dtype=float) * HERTZ


def nmr(rng, peaks, noise):
    """25 views, each the last coordinate against a random direction in the other five."""
    views = np.zeros((25, 2, 6))
    mixtures = rng.standard_normal((25, 5))
    views[:, 0, :5], views[:, 1, 5] = mixtures / np.linalg.norm(mixtures, axis=1, keepdims=True), 1
    return measure(views, peaks, rng, noise=noise, missing=0.05, clutter=0.1)


def beads(rng):
    points = rng.uniform([-500, -500, -100], [500, 500, 100], (25, 3))
    return simulate(3, 25, 11, design="tilt", points=points, noise=0.3, missing=0.1, clutter=0.2, rng=rng)


def cloud(rng, count, noise=1e-4, **faults):
    """Points in the unit cube, seen by six cameras that look along random directions."""
    views = np.linalg.qr(rng.standard_normal((6, 3, 3)))[0][:, :2]
    return measure(views, rng.random((count, 3)), rng, noise=noise, **faults)


def near(points, others, distance):
    """Which points have one of the others within the distance."""
    if not len(points) or not len(others):
        return np.zeros(len(points), bool)
    return KDTree(others).query(points)[0] <= distance


def shares(results, truths, distance=0.5):
    """Of the true points, those found and those reliable; and of the reliable, those right."""
    pairs, count = list(zip(results, truths, strict=True)), sum(map(len, truths))
    right = np.concatenate([near(each.points[each.reliable], truth, distance) for each, truth in pairs])
    found = sum(near(truth, each.points, distance).sum() for each, truth in pairs)
    return found / count, len(right) / count, right.mean()


def milp_hits(directions, values, noise, presolve=False):
    """The most likely perfect matching of three planes' values, among triples within 4.5 deviations."""
    null = np.cross(directions[:, 0], directions[:, 1])
    scaled = values * (null / np.linalg.norm(null * noise))[:, None]
    misfit = scaled[0][:, None, None] + scaled[1][:, None] + scaled[2]
    triples, k = np.argwhere(np.abs(misfit) < 4.5), values.shape[1]
    rows = (triples + k * np.arange(3)).ravel()
    uses = csc_array((np.ones(rows.size), rows, np.arange(0, rows.size + 1, 3)), shape=(3 * k, len(triples)))
    solution = milp(
        misfit[tuple(triples.T)] ** 2,
        constraints=LinearConstraint(uses, 1, 1),
        integrality=np.ones(len(triples)),
        bounds=Bounds(0, 1),
        options={"presolve": presolve},
    )
    chosen = triples[solution.x > 0.5] if solution.success else triples[:0]
    return (values[np.arange(3), chosen] / noise) @ np.linalg.pinv(directions / noise[:, None]).T
