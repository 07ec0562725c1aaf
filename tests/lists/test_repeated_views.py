"""Imperfect lists on which scoring each point by itself would be fooled."""

import numpy as np
import pytest

import unproject


def ragged(rng, directions, points, noise, rate):
    values = directions @ points.T + noise * rng.standard_normal((len(directions), len(points)))
    strays = (rng.normal(row.mean(), row.std() + 1, rng.poisson(rate * len(row))) for row in values)
    views = [np.append(row[rng.random(len(row)) > rate], next(strays)) for row in values]
    return [views[0][1:], *views[1:]]


def repeated(rng):
    return np.vstack([np.tile(rng.standard_normal((3, 3)), (8, 1)), rng.standard_normal(3)]), 8, 0.02


def bridged(rng):
    blocks = np.kron(np.eye(2), np.ones((20, 3))) * rng.standard_normal((40, 6))
    return np.vstack([blocks, rng.standard_normal(6)]), 3, 0.01


def crowded(rng):
    return rng.standard_normal((60, 20)), 3, 0.5


def ample(rng):
    return np.tile(rng.standard_normal((8, 3)), (3, 1)), 5, 0.005


@pytest.mark.parametrize(("design", "least"), [(repeated, 0), (bridged, 4), (crowded, 0), (ample, 10)])
def test_solved_answers_are_right(design, least):
    solved = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        directions, k, noise = design(rng)
        truth = rng.standard_normal((k, directions.shape[1]))
        values = ragged(rng, directions, truth, noise, 0.03)
        result = unproject.recover(directions, values, k=k, noise=noise, strict=False, time_limit=0.5)
        scores = (np.abs(result.points[:, None] - truth) / result.stderr[:, None]).max(axis=2).min(axis=1)
        assert result.status != "solved" or scores.max() < 6
        solved += result.status == "solved"
    assert solved >= least


def test_repeated_views_sharpen_an_answer_that_distinct_ones_settle():
    rng = np.random.default_rng(0)
    directions, truth = np.tile(rng.standard_normal((7, 3)), (5, 1)), rng.standard_normal((6, 3))
    events = [ragged(rng, directions, truth, 0.003, 0.03)]
    for result in (unproject.recover(directions, events[0]), *unproject.recover_many(directions, events)):
        assert result.status == "solved"
        assert unproject.matching_error(result.points, truth) < 0.002


def test_a_bridge_that_cannot_tell_two_points_apart_is_ambiguous():
    rng = np.random.default_rng(0)
    directions, truth = bridged(rng)[0], rng.standard_normal((3, 6))
    directions[-1, :3] = np.cross(truth[0, :3] - truth[1, :3], [1, 2, 3])
    values = directions @ truth.T + 0.01 * rng.standard_normal((41, 3))
    assert unproject.verify(directions, values, truth).status == "ambiguous"


def test_coarse_fits_with_many_strays_are_right_when_solved():
    outcomes = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        directions, truth = rng.standard_normal((150, 30)), rng.standard_normal((4, 30))
        values = ragged(rng, directions, truth, 0.3, 0.1)
        result = unproject.recover(directions, values, strict=False, time_limit=0.5)
        if result.status == "solved":
            outcomes.append(
                (np.abs(result.points[:, None] - truth) / result.stderr[:, None]).max(2).min(1).max()
            )
    assert outcomes
    assert max(outcomes) < 6
