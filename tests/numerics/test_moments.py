"""The moment estimators, their decomposition, and the two solvers' common use of it."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unproject
from unproject import InputError, RecoveryError, matching_error, reference, simulate
from unproject._model.context import make_context
from unproject._numerics import moments

seeds = st.integers(0, 2**32)


def cubes(points, weights=None):
    return np.einsum(
        "j,aj,bj,cj->abc", np.ones(points.shape[1]) if weights is None else weights, *[points] * 3
    )


def expected_moments(point, sigma):
    """The estimators' exact means: four Gauss-Hermite nodes an axis integrate up to degree seven."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(4)
    second = third = 0
    for index in map(list, itertools.product(range(4), repeat=len(point) + 1)):
        mass, direction = np.prod(masses[index] / masses.sum()), nodes[None, index[1:]]
        value = direction @ point[:, None] + sigma * nodes[index[0]]
        second = second + mass * moments.second_moment_sum(direction, value)
        third = third + mass * moments.third_moment_sum(direction, value, np.eye(len(point)))
    return second, third


@pytest.mark.parametrize("noise", [st.just(0.0), st.floats(0.01, 5)], ids=["7", "8"])
@given(data=st.data(), point=st.lists(st.floats(-3, 3), min_size=1, max_size=3).map(np.array))
def test_proposition(noise, data, point):
    second, third = expected_moments(point, data.draw(noise))
    assert second == pytest.approx(np.outer(point, point), abs=1e-10)
    assert third == pytest.approx(cubes(point[:, None]), abs=1e-10)


@given(seeds)
def test_the_small_tensor_is_the_whole_one_applied_to_the_axes(seed):
    rng = np.random.default_rng(seed)
    directions, values, axes = (rng.standard_normal(shape) for shape in [(9, 5), (9, 3), (5, 2)])
    whole = moments.third_moment_sum(directions, values, np.eye(5))
    expected = np.einsum("abc,ai,bj,ck->ijk", whole, axes, axes, axes)
    assert moments.third_moment_sum(directions, values, axes) == pytest.approx(expected)


@given(seeds, st.integers(2, 7), st.sampled_from(["independent", "centred", "mixture"]))
def test_exact_moments_give_the_points(seed, k, kind):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((8, k))
    weights = rng.dirichlet(np.full(k, 3)) if kind == "mixture" else np.ones(k)
    if kind != "independent":
        points -= np.average(points, axis=1, weights=weights)[:, None]
    whitening = moments.whiten((points * weights) @ points.T, k if kind == "independent" else k - 1)
    third, context = cubes(whitening.axes.T @ points, weights), make_context(seed)
    if kind == "independent":
        found = whitening.back @ moments.tensor_power(third, context)[1]
    else:
        found = moments.centred_points(whitening, third, context, mixture=kind == "mixture")
    assert matching_error(found.T, points.T) < 1e-8


def test_the_published_estimate_improves_with_n_under_heavy_noise():
    errors = []
    for n in (4_000, 400_000):
        data = simulate(8, 3, n, noise=2.0)
        errors.append(matching_error(reference.moment_recover(data.directions, data.values), data.points))
    assert errors[1] < min(0.05, errors[0] / 3)


def test_mapped_and_dask_arrays_stream(tmp_path):
    dask = pytest.importorskip("dask.array")
    data = simulate(60, 2, 150_000, noise=0.1)
    np.save(tmp_path / "directions.npy", data.directions.astype(np.float32))
    mapped = np.load(tmp_path / "directions.npy", mmap_mode="r")
    expected = reference.moment_recover(data.directions, data.values)
    chunked = dask.from_array(data.directions, chunks=(7_000, 40))
    for directions, values in [(mapped, data.values), (chunked, dask.from_array(data.values, chunks=9_000))]:
        tracemalloc.start()
        found = reference.moment_recover(directions, values)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert matching_error(found, expected) < 1e-6
        assert peak < data.directions.nbytes / 2


def test_the_published_method_refuses_what_it_cannot_do():
    data = simulate(3, 4, 100)
    with pytest.raises(RecoveryError, match="independent"):
        reference.moment_recover(data.directions, data.values)
    with pytest.raises(RecoveryError, match="positive eigenvalues"):
        reference.moment_recover(data.directions, np.zeros((100, 2)))
    with pytest.raises(InputError, match="99"):
        reference.moment_recover(data.directions, data.values[1:])
    data = simulate(4, 2, 100_000)
    data.directions[90_000, 1] = np.inf
    with pytest.raises(InputError, match=r"directions\[90000, 1\]"):
        reference.moment_recover(data.directions, data.values)


@pytest.mark.parametrize(("d", "k", "n"), [(20, 1, 30), (30, 2, 300), (30, 4, 800), (3, 4, 400)])
def test_the_solver_with_its_polish(d, k, n):
    data = simulate(d, k, n, rng=1)
    correlated = np.eye(d) + np.triu(np.full((d, d), 0.3))
    result = unproject.recover(data.directions @ correlated, data.values, method="moments")
    assert matching_error(result.points @ correlated.T, data.points) < 1e-9
