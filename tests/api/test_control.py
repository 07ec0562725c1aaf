"""Time limits, interruption, progress and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from planted import assert_exact, planted
from threadpoolctl import threadpool_info

import unproject
from unproject._numerics import blas
from unproject._planning import ranking as _plan
from unproject.solvers import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_every_method_stops_at_the_time_limit(method):
    directions, values, _ = planted(4, 4, 40)
    result = unproject.recover(directions, values, method=method, time_limit=1e-9, strict=False)
    assert result.timed_out
    assert result.status == "failed"
    assert "time limit" in result.message


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_passes_through_and_restores_blas(n_jobs):
    directions, values, _ = planted(64, 32, 700)
    reports, before = [], [pool["num_threads"] for pool in threadpool_info()]

    def interrupt(progress):
        reports.append(progress)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        unproject.recover(directions, values, progress=interrupt, n_jobs=n_jobs)
    assert reports[0].task
    assert [pool["num_threads"] for pool in threadpool_info()][: len(before)] == before


def test_calls_from_several_threads_at_once():
    problems = [
        planted(*shape, seed=seed) for shape in [(20, 3, 23), (3, 50, 4), (60, 3, 130)] for seed in range(4)
    ]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda problem: unproject.recover(*problem[:2]), problems))
    for result, problem in zip(results, problems, strict=True):
        assert_exact(result, problem[2])


def test_no_solver_starts_without_the_memory_for_it(monkeypatch):
    monkeypatch.setattr(_plan, "memory_budget", lambda: 100.0)
    directions, values, _ = planted(7, 3, 77)
    result = unproject.recover(directions, values, method="douglas-rachford", strict=False)
    assert "memory" in result.message
    assert not result.attempts


def test_the_library_prints_nothing(capfd):
    unproject.recover(*planted(10, 3, 50, 0.01)[:2])
    assert capfd.readouterr() == ("", "")


def test_a_factorisation_that_would_overrun_is_not_begun(monkeypatch):
    monkeypatch.setattr(blas, "_BRIEF", 0)
    monkeypatch.setattr(blas, "_operations_a_second", lambda: 1.0)
    result = unproject.recover(*planted(20, 2, 60)[:2], strict=False)
    assert result.timed_out
    assert not result.attempts
