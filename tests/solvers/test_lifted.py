"""The semidefinite route."""

from itertools import islice

import numpy as np
import pytest

import unproject
from unproject import matching_error, simulate
from unproject._model.context import make_context
from unproject._model.design import make_design
from unproject._model.problem import Shape, make_problem
from unproject._rows.frame import make_frame
from unproject.solvers.lifted import Lifted, make_lifting

DESIGNS = ["gaussian", "signs", "binary", "unit"]


def problem_of(data):
    return make_problem(make_design(data.directions), data.values)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_programme_against_cvxpy(design, noise):
    cvxpy = pytest.importorskip("cvxpy")
    d, n = 12, 70  # Fewer rows than M has distinct entries, so the constraint decides the answer.
    lifting = make_lifting(make_frame(problem_of(simulate(d, 3, n, noise=noise, design=design))))
    *_, (ours, misfit) = islice(lifting.descend(np.zeros((d, d)), d), 2000)

    balance = np.array([lifting.balance(row) for row in np.eye(n)])
    matrix = cvxpy.Variable((d, d), PSD=True)
    fitted = cvxpy.sum(cvxpy.multiply(lifting.rows @ matrix, lifting.rows), axis=1)
    objective = cvxpy.norm(balance @ (fitted - lifting.targets)) / np.linalg.norm(balance @ lifting.targets)
    best = cvxpy.Problem(cvxpy.Minimize(objective), []).solve(solver="CLARABEL")
    assert misfit == pytest.approx(best, abs=1e-6)
    assert np.linalg.norm(ours - matrix.value) < 1e-2 * np.linalg.norm(ours)


@pytest.mark.parametrize("design", DESIGNS)
def test_clean_data_needs_no_polish(design):
    data = simulate(50, 3, 1000, design=design)
    steps = Lifted().propose(problem_of(data), make_context())
    *_, last = (step.candidate for step in steps if step.candidate)
    assert matching_error(last.points, data.points) < 1e-6


@pytest.mark.parametrize("design", DESIGNS)
def test_noisy_data_through_recover(design):
    data = simulate(20, 4, 400, noise=0.02 if design == "unit" else 0.1, design=design)
    result = unproject.recover(data.directions, data.values, method="lifted")
    assert matching_error(result.points, data.points) < 0.03


def test_the_forecast():
    solver = Lifted()
    assert solver.assess(Shape(50, 3, 1000, 53)).chance > 0.9
    assert solver.assess(Shape(50, 3, 60, 53)).chance == 0
    assert "d + 1" in solver.assess(Shape(3, 10, 1000, 53)).refusal
    assert "third moment" in solver.assess(Shape(40, 30, 2000, 53)).refusal
