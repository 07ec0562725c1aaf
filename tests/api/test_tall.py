import tracemalloc

import dask.array
import numpy as np
import pytest
from planted import assert_exact, assert_within_errors, planted, z_scores

import unproject
from unproject._api.tall import as_tall, solve_tall
from unproject._model.context import make_context

N = 80_000


@pytest.fixture(scope="module")
def problem():
    return planted(40, 3, N, 0.2)


def test_arrays_files_and_dask_agree(problem, tmp_path):
    directions, values, truth = problem
    np.save(tmp_path / "directions.npy", directions)
    result = unproject.recover(directions, values, n_jobs=1)
    assert_within_errors(result, truth)
    assert 0.88 < np.mean(z_scores(result, truth) < 1.96) < 1
    assert result.stderr.max() < 1.5 * 0.2 / N**0.5
    assert result.assignment.itemsize == 1
    assert not result.unexplained.mask.any()

    tracemalloc.start()
    mapped = unproject.recover(np.load(tmp_path / "directions.npy", mmap_mode="r"), values, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(mapped.points, result.points)
    assert peak < 0.4 * directions.nbytes

    lazy = unproject.recover(
        dask.array.from_array(directions, (30_000, 25)), dask.array.from_array(values, 7000)
    )
    np.testing.assert_allclose(lazy.points, result.points, atol=1e-9)
    assert np.array_equal(lazy.assignment, result.assignment)


def test_moments_stream_too(problem):
    directions, values, truth = problem
    result = unproject.recover(dask.array.from_array(directions, (30_000, -1)), values, method="moments")
    assert_within_errors(result, truth)
    assert result.method == "moments"


def test_verify(problem):
    directions, values, truth = problem
    assert unproject.verify(directions, values, truth).status == "solved"
    assert unproject.verify(directions, values, truth + 0.01).status == "failed"


def test_strays_and_gaps_outside_the_sample_are_set_aside():
    directions, values, truth = planted(40, 3, N)
    values[5, 2], values[N - 3, 0] = 50.0, np.nan
    result = unproject.recover(directions, values)
    assert_exact(result, truth, 1e-13)
    assert np.argwhere(result.unexplained.mask).tolist() == [[5, 2]]
    assert np.argwhere(result.assignment < 0)[:, 0].tolist() == [5, N - 3]


def test_noise_stated_by_row():
    directions, values, truth = planted(40, 3, N)
    noise = np.geomspace(0.01, 0.3, N)
    values += noise[:, None] * np.random.default_rng(0).standard_normal(values.shape)
    result = unproject.recover(directions, values, noise=noise)
    assert_within_errors(result, truth)
    assert result.stderr.max() < 1.5 / np.linalg.norm(1 / noise)


def test_a_bad_entry_is_named_wherever_it_is(problem):
    directions = problem[0].copy()
    directions[70_001, 3] = np.inf
    with pytest.raises(unproject.InputError, match=r"directions\[70001, 3\]"):
        unproject.recover(directions, problem[1])


def test_a_coordinate_that_few_rows_see_is_not_lost():
    directions, _, truth = planted(40, 2, N)
    directions[20:, 0] = 0
    assert_exact(unproject.recover(directions, np.sort(directions @ truth.T)), truth)


def test_projections_with_offsets_are_not_copied(problem):
    directions, values, truth = problem
    views = unproject.Projections(directions, offsets=(offsets := np.linspace(-3, 3, N)))
    values = values + offsets[:, None]
    unproject.recover(views, values)
    tracemalloc.start()
    result = unproject.recover(views, values, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_within_errors(result, truth)
    assert result.views is views
    assert peak < 0.5 * directions.nbytes


def test_the_sample_is_kept_when_time_runs_out(problem):
    def expire(progress):
        if progress.task == "polishing":
            context.deadline.cancel()

    directions, values, truth = problem
    context = make_context(progress=expire)
    result = solve_tall(as_tall(directions, values, None, None, None), context, "auto")
    assert (result.status, result.timed_out) == ("partial", True)
    assert result.reliable.all()
    assert z_scores(result, truth).max() < 6
    assert "time limit" in result.message
    assert result.assignment.shape == (N, 3)


@pytest.mark.parametrize("fault", ["growth", "strays", "tails"])
def test_faults_throughout_keep_the_errors_honest(fault):
    rng, (directions, values, truth) = np.random.default_rng(0), planted(40, 3, N)
    noise = rng.standard_t(3, values.shape) if fault == "tails" else rng.standard_normal(values.shape)
    values += 0.02 * noise * (np.abs(values) if fault == "growth" else 1)
    if fault == "strays":
        values = np.where(rng.random(values.shape) < 0.03, rng.standard_normal(values.shape), values)
    result = unproject.recover(directions, values)
    assert_within_errors(result, truth)
    assert 0.6 < np.sqrt(np.mean(z_scores(result, truth) ** 2)) < 1.3
    assert result.stderr.max() < 2 * 0.02 / N**0.5
