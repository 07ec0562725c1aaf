import numpy as np
import pytest
from planted import planted

import unproject
from unproject._model.design import make_design
from unproject._model.problem import make_problem
from unproject._numerics.guessing import guesses
from unproject._rows.beliefs import label_probabilities
from unproject._rows.frame import make_frame
from unproject._rows.sampling import sampled_field


@pytest.mark.parametrize("shape", [(160, 2, 172), (70, 3, 88)])
def test_fewer_measurements_than_either_method_needs_alone(shape):
    solved = 0
    for seed in range(3):
        directions, values, truth = planted(*shape, seed=seed)
        result = unproject.recover(directions, values, method="guided-lattice", strict=False, time_limit=8)
        solved += result.status == "solved" and unproject.matching_error(result.points, truth) < 1e-9
    assert solved >= 2


def test_guessing_finds_the_planted_corrections_and_little_else():
    rng = np.random.default_rng(0)
    triangle = (np.tril(rng.uniform(-0.5, 0.5, (80, 80)), -1) + np.eye(80)) * 7 * 1.03 ** np.arange(80)[::-1]
    targets, planted_set = 20 * rng.standard_normal((41, 80)), [0, 3, 17, 30]
    targets[0] = (
        rng.integers(-2, 3, 80) @ triangle + rng.standard_normal(80) - targets[planted_set[1:]].sum(0)
    )
    passed = {
        tuple(found) for _, batch in guesses(triangle, targets, np.linspace(2, 6, 40), 1e5) for found in batch
    }
    assert passed == {(0,), tuple(planted_set)}


def test_sampling_from_a_poor_start_finds_the_labels_when_rows_are_many():
    directions, values, truth = planted(20, 3, 150)
    problem, rng = make_problem(make_design(directions), values), np.random.default_rng(0)
    projections = directions @ (truth - truth.mean(axis=0)).T
    work = sampled_field(problem, [projections + rng.standard_normal((150, 3))], 2000, rng)
    with pytest.raises(StopIteration) as end:  # noqa: PT012
        while True:
            next(work)
    frame = problem.derived(make_frame)
    chances = label_probabilities(end.value.value, frame.values / frame.spread)
    np.testing.assert_allclose(chances.sum(axis=0), 1)
    assert np.mean(projections.argsort(axis=1).argsort(axis=1) == chances.argmax(axis=2).T) > 0.9
