"""Mixtures of linear regressions, through the estimator."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import unproject
from unproject import InputError, MixedLinearRegression, matching_error
from unproject._mixture import em, make_table, starts
from unproject._mixture.sample import make_sample
from unproject._model.context import make_context


def draw(n, p, k, noise, seed=0, weights=None):
    """Features, a response, the lines with their intercepts first, and each row's line."""
    rng = np.random.default_rng(seed)
    table, lines, labels = (
        rng.standard_normal((n, p)),
        rng.standard_normal((k, p + 1)),
        rng.choice(k, n, p=weights),
    )
    errors = np.broadcast_to(noise, k)[labels] * rng.standard_normal(n)
    return table, lines[labels, 0] + np.vecdot(table, lines[labels, 1:]) + errors, lines, labels


def fit(table, response, k=2, seed=0, **options):
    return MixedLinearRegression(k, random_state=seed, **options).fit(table, response)


def lines_of(model):
    return np.column_stack([model.intercept_, model.coef_])


def log_likelihood(table, response, lines, sigma, weights):
    densities = norm.logpdf(response[:, None], table @ lines[:, 1:].T + lines[:, 0], sigma)
    return logsumexp(densities + np.log(weights), axis=1).sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MixedLinearRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n", "p", "k"), [(100, 1, 2), (600, 1, 5), (1000, 4, 4), (20_000, 20, 3)])
@pytest.mark.parametrize("shared", [False, True])
def test_the_fit_is_at_least_as_likely_as_the_truth(n, p, k, shared):
    table, response, lines, labels = draw(n, p, k, 0.1)
    model = fit(table, response, k, shared_variance=shared)
    own = log_likelihood(table, response, lines_of(model), model.sigma_, model.weights_)
    assert model.log_likelihood_ == pytest.approx(own)
    assert own > log_likelihood(table, response, lines, 0.1, np.bincount(labels) / n)
    assert (np.ptp(model.sigma_) == 0) == shared
    assert model.weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["tonedata", "NOdata", "CO2data", "kilnB"])
def test_published_data(outside_data, name):
    best = json.loads((outside_data / "regression_best_fits.json").read_text())[name]
    frame = pd.read_csv(outside_data / f"{name}.csv")
    table, response = frame[[best["feature"]]].to_numpy(), frame[best["response"]].to_numpy()
    for seed in range(20):
        model = fit(table, response, seed=seed, outliers=False)
        reached = log_likelihood(table, response, lines_of(model), model.sigma_, model.weights_)
        assert reached > best["log_likelihood"] - 0.05
        assert model.weights_.min() > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_noiseless_data_is_recovered_exactly(seed):
    table, response, lines, labels = draw(1500, 50, 3, 0, seed)
    model = fit(table, response - lines[labels, 0], 3, fit_intercept=False)
    assert matching_error(model.coef_, lines[:, 1:]) < 1e-13
    assert not model.intercept_.any()


def test_noiseless_whole_numbers_are_recovered_exactly():
    rng = np.random.default_rng(0)
    table, lines = rng.integers(-9, 10, (200, 2)), np.array([[1, 2, -1], [0, 3, 1]])
    labels = rng.integers(2, size=200)
    model = fit(table, lines[labels, 0] + np.vecdot(table, lines[labels, 1:]))
    assert matching_error(lines_of(model), lines) < 1e-13


def test_one_value_from_each_measurement_is_a_mixture_of_the_same_points():
    data = unproject.simulate(12, 3, 900)
    kept = data.values[np.arange(900), np.random.default_rng(1).integers(3, size=900)]
    model = fit(data.directions, kept, 3, fit_intercept=False)
    assert matching_error(model.coef_, data.points) < 1e-12
    assert matching_error(model.coef_, unproject.recover(data.directions, data.values).points) < 1e-12
    assert model.weights_ == pytest.approx(1 / 3, abs=0.06)


def test_the_moment_start_is_near_the_truth():
    table, response, lines, _ = draw(200_000, 5, 3, 0.1, weights=[0.5, 0.3, 0.2])
    sample, units = make_sample(make_table(table, response), True, False)
    start = starts.moment_starts(sample, 3, make_context())[0, :, : em.LEVEL]
    assert matching_error(((units.base + start) @ units.matrix.T)[:, 1:], lines[:, 1:]) < 0.15


def test_a_very_tight_line_is_kept():
    table, response, *_ = draw(400, 1, 2, [1e-5, 1], weights=[0.7, 0.3])
    assert fit(table, response).sigma_ == pytest.approx([1e-5, 1], rel=0.2)


def test_tight_lines_over_whole_numbers_are_not_taken_for_rounding():
    rng, x = np.random.default_rng(0), np.arange(100.0)
    response = np.where(rng.random(100) < 0.5, x, 500 + 2 * x) + 1e-5 * rng.standard_normal(100)
    assert fit(x[:, None], response).sigma_ == pytest.approx([1e-5, 1e-5], rel=0.3)


def test_a_rare_component_in_many_rows():
    table, response, lines, _ = draw(40_000, 8, 3, 0.1, weights=[0.6, 0.396, 0.004])
    assert matching_error(lines_of(fit(table, response, 3)), lines) < 0.02


@pytest.mark.parametrize("k", [1, 2, 4])
def test_bic_finds_k(k):
    table, response, *_ = draw(400, 2, k, 0.15, seed=k)
    model = fit(table, response, "auto")
    assert model.n_components_ == len(model.coef_) == k
    assert model.bic_ == pytest.approx((5 * k - 1) * np.log(400) - 2 * model.log_likelihood_)


@pytest.mark.parametrize("shared", [False, True])
def test_standard_errors_match_the_curvature_of_the_likelihood(shared):
    table, response, *_ = draw(400, 1, 2, 0.6, seed=4, weights=[0.6, 0.4])
    table = 3 * table + 2
    model = fit(table, response, shared_variance=shared)
    count = 1 if shared else 2
    best = np.r_[lines_of(model).ravel(), model.sigma_[:count], model.weights_[0]]

    def at(shift):
        v = best + shift
        return log_likelihood(table, response, v[:4].reshape(2, 2), v[4:-1], [v[-1], 1 - v[-1]])

    steps = 1e-4 * np.eye(len(best))
    curvature = [[(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / -4e-8 for a in steps] for b in steps]
    errors = np.column_stack([model.intercept_stderr_, model.coef_stderr_]).ravel()
    ours = np.r_[errors, model.sigma_stderr_[:count], model.weights_stderr_[0]]
    assert ours == pytest.approx(np.sqrt(np.diag(np.linalg.inv(curvature))), rel=1e-3)


def test_bic_is_not_fooled_by_lucky_rows_in_a_small_table():
    assert [fit(*draw(120, 4, 2, 0.05, seed)[:2], "auto").n_components_ for seed in range(6)] == [2] * 6


def test_predictions_membership_and_names():
    table, response, _, labels = draw(300, 2, 2, 0.02, weights=[0.7, 0.3])
    frame, series = pd.DataFrame(table, columns=["dose", "age"]), pd.Series(response, name="effect")
    model = fit(frame, series)
    assert model.predict_components(frame) == pytest.approx(table @ model.coef_.T + model.intercept_)
    assert model.predict(frame) == pytest.approx(model.predict_components(frame) @ model.weights_)
    assert np.mean(model.membership(frame, series).argmax(axis=1) == labels) > 0.95
    assert all(word in model.summary() for word in ("effect", "dose", "age", "Std. error", "BIC"))
    with pytest.raises(InputError, match="feature names"):
        model.predict(frame[["age", "dose"]])


@pytest.mark.parametrize("p", [1, 3])
def test_the_picture_shows_every_row(p):
    from unproject.plot import blank_figure

    table, response, *_ = draw(120, p, 2, 0.1)
    figure = fit(table, response).plot(table, response, blank_figure())
    assert sum(len(line.get_xdata()) for line in figure.axes[1].lines) == 120


@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0), (1e60, 0), (1, 1.7e9)])
def test_units_do_not_matter(scale, shift):
    table, response, *_ = draw(200, 2, 2, 0.1)
    plain, moved = fit(table, response), fit(table / scale + shift, response * scale)
    assert moved.coef_ / scale**2 == pytest.approx(plain.coef_, rel=1e-4)
    assert moved.coef_stderr_ / scale**2 == pytest.approx(plain.coef_stderr_, rel=1e-3)


def test_constant_and_collinear_features_are_held_at_zero():
    table, response, *_ = draw(200, 2, 2, 0.1)
    wide = np.column_stack([np.full(200, 0.1), table[:, 0], 3 * table[:, 0] + 1, np.zeros(200), table[:, 1]])
    plain, model = fit(table, response), fit(wide, response)
    assert model.coef_[:, [1, 4]] == pytest.approx(plain.coef_, abs=1e-5)
    assert not model.coef_[:, [0, 2, 3]].any()
    assert "held at zero: x1, x3, x4" in model.summary()


def test_copies_of_rows_do_not_make_a_component():
    table, response, lines, _ = draw(100, 1, 2, 0.1)
    rows = np.r_[np.arange(100), np.repeat([0, 1], 10)]
    assert fit(table[rows], response[rows]).sigma_.min() > 0.03
    assert matching_error(lines_of(fit(np.tile(table, (3, 1)), np.tile(response, 3))), lines) < 0.1


@pytest.mark.filterwarnings("ignore:a tight component")
def test_rounded_values_do_not_make_a_component():
    table, response, *_ = draw(150, 1, 1, 0.3)
    assert fit(table.round(1), response.round(1)).sigma_.min() > 0.028


@given(
    st.integers(0, 2**32),
    st.integers(4, 60),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([0, 1, 9]),
)
def test_no_crash_and_no_collapse_on_small_tables(seed, n, p, k, decimals):
    table, response, *_ = draw(n + p, p, 2, seed % 2 * 0.3, seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit(table.round(decimals), response.round(decimals), k, seed)
    assert {warning.category for warning in caught} <= {ConvergenceWarning}
    assert any("; fitted" in str(warning.message) for warning in caught) == (model.n_components_ < k)
    assert model.weights_.min() * (n + p) >= np.count_nonzero(model.coef_.any(axis=0)) + 3 - 1e-9
    assert np.isfinite([*lines_of(model).ravel(), model.log_likelihood_]).all()


def test_fewer_components_come_with_the_reason():
    table, response, lines, _ = draw(200, 2, 2, 0)
    with pytest.warns(ConvergenceWarning, match="fitted exactly by 2"):
        assert matching_error(lines_of(fit(table, response, 3)), lines) < 1e-12
    with pytest.warns(ConvergenceWarning, match="fitted exactly by 1"):
        assert fit(table, np.full(200, 7.0)).intercept_ == pytest.approx([7])
    with pytest.warns(ConvergenceWarning, match="too few rows: 2 components need 10"):
        assert fit(table[:9], response[:9]).n_components_ == 1


def test_bad_input():
    table, response, *_ = draw(50, 2, 2, 0.1)
    holed = table.copy()
    holed[7, 1] = np.nan
    for arguments, message in [
        ((holed, response), r"X\[7, 1\] is missing"),
        ((np.ma.masked_greater(table, 1), response), "masked"),
        ((table, holed[:, 1]), "y contains NaN"),
        ((table[:4], response[:4]), "too few rows"),
        ((table, response[1:]), "inconsistent"),
        ((table, response, 0), "at least 1"),
        ((table, response, 10**6), "limit"),
        ((table, response, "many"), "auto"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(*arguments)


def test_a_seed_repeats_and_inputs_are_untouched():
    table, response, *_ = draw(300, 2, 3, 0.5)
    table.flags.writeable = response.flags.writeable = False
    assert np.array_equal(fit(table, response, 3, 5).coef_, fit(table, response, 3, 5).coef_)


def test_without_scikit_learn_the_message_says_what_to_install():
    code = "import sys, unproject; sys.modules['sklearn'] = None; unproject.MixedLinearRegression"
    assert "[sklearn]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
