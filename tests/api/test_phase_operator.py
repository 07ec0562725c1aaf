"""Phase retrieval through operators that are too large to form."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.fft import dct, idct
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from unproject import InputError, recover_phase
from unproject.plot import blank_figure

D = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def masked_dcts(rng, count=3, d=D):
    masks = rng.standard_normal((count, d))
    return LinearOperator(
        (masks.size, d),
        matvec=lambda x: dct(masks * x.ravel(), norm="ortho").ravel(),
        rmatvec=lambda y: (masks * idct(y.reshape(count, d), norm="ortho")).sum(axis=0),
        dtype=float,
    )


def scattered(rng):
    rows, columns = np.repeat(np.arange(4 * D), 12), rng.integers(D, size=48 * D)
    return scipy.sparse.csr_array((rng.standard_normal(48 * D), (rows, columns)))


def solve(operator, magnitudes, **options):
    return recover_phase(operator, magnitudes, strict=False, **options)


def errors(result, signal):
    return min((result.points[0] - sign * signal for sign in (1, -1)), key=np.linalg.norm)


@pytest.mark.parametrize("make", [masked_dcts, lambda rng: masked_dcts(rng, 2), scattered])
def test_a_signal_is_recovered_without_forming_the_operator(rng, make):
    operator, signal = make(rng), rng.standard_normal(D)
    solve(operator, np.abs(operator @ signal), time_limit=0.01)  # Imports would count as memory.
    tracemalloc.start()
    result = solve(operator, np.abs(operator @ signal))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.status, result.reliable.tolist()) == ("solved", [True])
    assert np.abs(errors(result, signal)).max() < 1e-10
    assert peak < 8 * operator.shape[0] * D / 10
    assert np.abs(result.plot(blank_figure()).axes[1].lines[0].get_ydata()).max() < 1e-10


def test_a_small_operator_has_the_reach_of_an_array(rng):
    directions, signal = rng.standard_normal((21, 20)), rng.standard_normal(20)
    result = recover_phase(aslinearoperator(directions), np.abs(directions @ signal))
    assert np.abs(errors(result, signal)).max() < 1e-8


@pytest.mark.parametrize("intensities", [False, True])
@pytest.mark.parametrize("stated", [None, 0.02])
def test_standard_errors_cover(rng, intensities, stated):
    operator, signal = masked_dcts(rng), rng.standard_normal(D)
    values = np.abs(operator @ signal) ** (1 + intensities) + 0.02 * rng.standard_normal(3 * D)
    result = recover_phase(operator, values, intensities=intensities, noise=stated)
    assert np.std(errors(result, signal) / result.stderr[0]) == pytest.approx(1, abs=0.15)
    assert result.noise == pytest.approx(0.02, rel=0.1)


def test_missing_and_dead_values_are_left_out(rng):
    operator, signal = masked_dcts(rng, 4), rng.standard_normal(D)
    magnitudes, fate = np.abs(operator @ signal), rng.random(4 * D)
    dead = (fate > 0.95) & (magnitudes > 0.01)
    result = recover_phase(operator, np.where(fate < 0.05, np.nan, magnitudes * ~dead))
    assert np.abs(errors(result, signal)).max() < 1e-10
    assert np.array_equal(result.unexplained.mask[:, 0], dead)


def two_blocks(rng, d):
    first, second = masked_dcts(rng), masked_dcts(rng, 4, d)
    return LinearOperator(
        (3 * D + 4 * d, D + d),
        matvec=lambda x: np.r_[first @ x[:D], second @ x[D:]],
        rmatvec=lambda y: np.r_[first.T @ y[: 3 * D], second.T @ y[3 * D :]],
        dtype=float,
    )


def with_column(rng, weight):
    """One more column, which is a multiple of the first."""
    extra = scipy.sparse.hstack([scipy.sparse.identity(D), weight * np.eye(D, 1)])
    return masked_dcts(rng) @ aslinearoperator(extra)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("make", "size"), [(two_blocks, 1), (two_blocks, 700), (with_column, 0), (with_column, 2)]
)
def test_blocks_and_unseen_signals_are_ambiguous(seed, make, size):
    operator = make(rng := np.random.default_rng(seed), size)
    magnitudes = np.abs(operator @ (1 + rng.random(operator.shape[1])))
    result = solve(operator, magnitudes, rng=seed)
    assert result.status == "ambiguous"
    assert np.abs(operator @ result.alternatives[0][0]) == pytest.approx(magnitudes, abs=1e-8)
    assert np.abs(errors(result, result.alternatives[0][0])).max() > 0.5


def test_spikes_that_share_no_row_are_ambiguous(rng):
    operator = scattered(rng)
    apart = np.argmin(abs(operator.T) @ np.abs(operator @ np.eye(1, D)[0]))
    assert solve(operator, np.abs(operator @ np.isin(np.arange(D), [0, apart]))).status == "ambiguous"


def test_stretches_of_the_wrong_sign_are_never_solved(rng):
    bands = [scipy.sparse.diags(rng.standard_normal(3), range(3), (D, D)) for _ in range(4)]
    operator, signal = scipy.sparse.vstack(bands), rng.standard_normal(D)
    signal[700:710] = 0
    assert not solve(operator, np.abs(operator @ signal), time_limit=3).reliable.any()


def test_too_few_or_unrelated_magnitudes_fail(rng):
    square, tall = masked_dcts(rng, 1, 2100), masked_dcts(rng)
    assert solve(square, np.abs(square @ rng.standard_normal(2100))).status == "failed"
    assert solve(tall, np.abs(rng.standard_normal(3 * D)), time_limit=2).status == "failed"


def test_bad_operators(rng):
    good, magnitudes = masked_dcts(rng), np.ones(3 * D)
    for operator, options, message in [
        (LinearOperator(good.shape, good.matvec, dtype=float), {}, "needs an adjoint"),
        (LinearOperator(good.shape, good.matvec, (2 * good).rmatvec, dtype=float), {}, "not the transpose"),
        (1j * good, {}, "only real signals"),
        (np.nan * good, {}, "not finite"),
        (good.T, {}, "must have shapes"),
        (good, {"method": "lattice"}, "as an array"),
    ]:
        with pytest.raises(InputError, match=message):
            recover_phase(operator, magnitudes, **options)
