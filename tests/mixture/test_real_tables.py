"""Mixtures on tables as they come: outliers, heavy tails, ties, groups, weights and categories."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unproject import InputError, MixedLinearRegression
from unproject.plot import blank_figure

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def crossing(n, noise=0.1, seed=0):
    """Two lines with slopes 2 and -1, the first with two thirds of the rows."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, n)
    return x[:, None], np.where(np.arange(n) % 3, 1 + 2 * x, 9 - x) + noise * rng.standard_normal(n)


def subjects(count=60, rows=8, seed=0):
    """Lines too close for one row to tell apart, with the subjects' rows shuffled together."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rows))
    x, labels = rng.standard_normal(len(groups)), (groups % 3 == 0).astype(int)
    return x[:, None], labels + (1 - labels / 2) * x + 0.7 * rng.standard_normal(len(x)), groups, labels


def model(k=2, **options):
    return MixedLinearRegression(k, random_state=0, **options)


@pytest.mark.parametrize("k", [2, "auto"])
@pytest.mark.parametrize(
    ("x", "y", "copies"), [(2, 40, 1), (-15, 60, 10), (1, 9.97e36, 2), (99_999, 3, 1), (1e12, 1e12, 1)]
)
def test_gross_rows_are_set_aside(x, y, copies, k):
    table, response = crossing(150)
    clean = model().fit(table, response)
    fit = model(k).fit(np.r_[table, [[x]] * copies], np.r_[response, [y] * copies])
    assert np.flatnonzero(fit.outliers_).tolist() == list(range(150, 150 + copies))
    assert fit.coef_ == pytest.approx(clean.coef_, abs=1e-4)
    assert fit.coef_stderr_ == pytest.approx(clean.coef_stderr_, rel=1e-2)
    assert "set aside" in fit.summary()


@pytest.mark.filterwarnings("ignore:the data does not hold")
@pytest.mark.parametrize("k", [1, 3, 4])
@pytest.mark.parametrize("gross", [60, 1e60])
def test_a_gross_value_is_set_aside_when_k_is_wrong(k, gross):
    table, response = crossing(90, 0.02)
    response[0] = gross
    fit = model(k).fit(table, response)
    assert fit.outliers_[0]
    assert fit.sigma_.max() < 5


def test_a_gross_value_is_set_aside_from_a_coarse_grid():
    table, response = crossing(90)
    assert model(1).fit(table, np.r_[99, (table[1:, 0] + response[1:] / 9).round()]).outliers_[0]


def test_a_cluster_of_leverage_cannot_hide_behind_the_line_that_it_bends():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((200, 4))
    response = table.sum(axis=1) + 0.3 * rng.standard_normal(200)
    table[:20, 0] += 10
    assert np.flatnonzero(model(1).fit(table, response).outliers_).tolist() == list(range(20))
    assert not model(1, outliers=False).fit(table, response).outliers_.any()


@pytest.mark.parametrize("k", [2, "auto"])
@pytest.mark.parametrize("jitter", [0, 0.05])
def test_the_tone_data_with_ten_outliers(outside_data, k, jitter):
    frame = pd.read_csv(outside_data / "tonedata.csv")
    x, y = np.random.default_rng(0).normal([0, 4], jitter, (10, 2)).T
    fit = model(k).fit(np.r_[frame.stretchratio, x][:, None], np.r_[frame.tuned, y])
    assert fit.coef_[:, 0] == pytest.approx([0.04, 1], abs=0.02)
    assert fit.outliers_[150:].all()


@pytest.mark.parametrize("seed", range(3))
def test_rows_at_one_far_place_make_no_line_but_a_far_stretch_does(seed):
    rng = np.random.default_rng(seed)
    table, response = crossing(200, 0.3, seed)
    for width, lines in [(0.1, 2), (5, 3)]:
        x = rng.uniform(12, 12 + width, 25)
        fit = model("auto").fit(np.r_[table, x[:, None]], np.r_[response, rng.normal(3 * x + 20, 0.3)])
        assert (fit.n_components_, fit.outliers_[200:].all()) == (lines, lines == 2)


def test_a_few_values_off_the_grid_do_not_hide_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 300).round(1)
    y = (x + rng.normal(0, 1, 300)).round(1)
    y[:25], y[-3:] = x[:25], y.mean()
    assert model(outliers=False).fit(x[:, None], y).sigma_.min() > 0.028


@pytest.mark.parametrize("seed", range(8))
def test_clean_tables_keep_the_plain_fit(seed):
    rows = crossing(60 * (1 + seed), 0.5, seed)
    assert np.array_equal(model().fit(*rows).coef_, model(outliers=False).fit(*rows).coef_)


def test_noiseless_lines_stay_exact_beside_an_outlier():
    table, response = crossing(60, 0)
    response[5] = 30
    assert model().fit(table, response).coef_[:, 0] == pytest.approx([2, -1], abs=1e-12)


@pytest.mark.parametrize("k", [1, 2])
def test_heavy_tails_are_not_further_lines(k):
    found = []
    for seed in range(5):
        table, response = crossing(300, 0, seed)
        noise = 0.2 * np.random.default_rng(100 + seed).standard_t(3, 300)
        found.append(model("auto").fit(table, (response if k == 2 else table[:, 0]) + noise).n_components_)
    assert found == [k] * 5


def test_two_stray_rows_invent_no_line():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 20)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fit = model().fit(x[:, None], x + 0.3 * rng.standard_normal(20) + 6 * (np.arange(20) < 2))
        assert fit.sigma_.min() > 0.1


@pytest.mark.parametrize("link", [np.log1p, np.sign])
def test_an_atom_is_named_and_has_a_bounded_likelihood(link):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(400)
    with pytest.warns(ConvergenceWarning, match=r"atom: it equals [01] in \d\d% of the rows"):
        fit = model().fit(x[:, None], link(rng.poisson(np.exp(0.8 * x))))
    assert fit.sigma_.min() > 0.1
    assert fit.log_likelihood_ < 0


def grouped_log_likelihood(table, response, groups, lines, sigma, weights):
    rows = norm.logpdf(response[:, None], lines[:, 0] + table * lines[:, 1], sigma)
    return logsumexp([np.bincount(groups, own) for own in rows.T] + np.log(weights)[:, None], axis=0).sum()


def test_the_rows_of_a_group_share_a_component():
    table, response, groups, labels = subjects()
    names = np.array([f"subject {group}" for group in groups])
    fit = model().fit(table, response, groups=names)
    assert np.mean(fit.membership(table, response, names).argmax(axis=1) == labels) > 0.95
    assert "480 rows in 60 groups" in fit.summary()
    best = np.r_[np.column_stack([fit.intercept_, fit.coef_]).ravel(), fit.sigma_, fit.weights_[0]]

    def at(shift):
        v = best + shift
        return grouped_log_likelihood(table, response, groups, v[:4].reshape(2, 2), v[4:6], [v[6], 1 - v[6]])

    assert at(0) == pytest.approx(fit.log_likelihood_)
    assert at(0) == pytest.approx(480 * fit.log_likelihood(table, response, groups=names))
    steps = 1e-4 * np.eye(7)
    curvature = [[(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / -4e-8 for a in steps] for b in steps]
    errors = np.column_stack([fit.intercept_stderr_, fit.coef_stderr_]).ravel()
    ours = np.r_[errors, fit.sigma_stderr_, fit.weights_stderr_[0]]
    assert ours == pytest.approx(np.sqrt(np.diag(np.linalg.inv(curvature))), rel=1e-3)


def test_an_outlier_does_not_take_its_group_with_it():
    table, response, groups, labels = subjects(500)
    response[3] = 50
    fit = model().fit(table, response, groups=groups)
    assert np.flatnonzero(fit.outliers_).tolist() == [3]
    assert fit.membership(table, response, groups)[3].argmax() == labels[3]
    assert fit.plot(table, response, blank_figure(), groups=groups).axes[0].lines[-1].get_ydata() == [50]


@pytest.mark.parametrize("grouped", [False, True])
def test_weights_equal_repeated_rows(grouped):
    table, response, groups, _ = subjects()
    weights = np.random.default_rng(1).integers(4, size=len(response))
    rows = np.repeat(np.arange(len(response)), weights)
    weighted = model().fit(table, response, weights, groups if grouped else None)
    repeated = model().fit(table[rows], response[rows], groups=groups[rows] if grouped else None)
    assert weighted.summary() == repeated.summary()
    assert weighted.log_likelihood(table, response, weights) == pytest.approx(
        weighted.log_likelihood(table[rows], response[rows])
    )


def test_doubled_weights_double_the_information():
    table, response = crossing(200, 1.0)
    once, twice = (model().fit(table, response, np.full(200, weight)) for weight in (1 / 200, 2))
    assert twice.log_likelihood_ == pytest.approx(2 * once.log_likelihood_)
    for name in ("coef_stderr_", "sigma_stderr_", "weights_stderr_"):
        assert getattr(twice, name) * 2**0.5 == pytest.approx(getattr(once, name), rel=1e-3)


def test_cross_validation_chooses_k_through_a_pipeline():
    pipeline, grid = make_pipeline(StandardScaler(), model()), {"mixedlinearregression__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, scoring=MixedLinearRegression.log_likelihood, cv=3)
    assert search.fit(*crossing(120)).best_estimator_[-1].n_components_ == 2


def test_weights_and_groups_are_routed():
    table, response, groups, _ = subjects()
    weights = 1.0 + groups % 2
    with sklearn.config_context(enable_metadata_routing=True):
        last = model().set_fit_request(sample_weight=True, groups=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), last)
        search = GridSearchCV(pipeline, {}, scoring=MixedLinearRegression.log_likelihood, cv=GroupKFold(2))
        routed = search.fit(table, response, sample_weight=weights, groups=groups).best_estimator_[-1]
    assert routed.log_likelihood_ == pytest.approx(
        model().fit(table, response, weights, groups).log_likelihood_
    )


def test_the_scorer_gets_the_weights_and_groups_of_the_rows_held_out():
    table, response, groups, _ = subjects()
    weights, folds = 1.0 + groups % 2, GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            model().set_fit_request(sample_weight=True, groups=True),
            table,
            response,
            scoring=MixedLinearRegression.log_likelihood,
            cv=folds,
            params={"sample_weight": weights, "groups": groups},
        )
    for score, parts in zip(scores, folds.split(table, groups=groups), strict=True):
        train, test = ([column[rows] for column in (table, response, weights, groups)] for rows in parts)
        assert score == pytest.approx(model().fit(*train).log_likelihood(*test))
    alone = model().fit(table, response)
    assert alone.log_likelihood(table, response, groups=groups) == alone.log_likelihood(table, response)


def test_large_weights_are_no_evidence_for_further_lines():
    weights = np.random.default_rng(0).integers(1, 300, 150)
    assert model("auto").fit(*crossing(150, 0.4), weights).n_components_ == 2


def test_a_table_of_frequencies_has_the_evidence_of_all_its_rows():
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=20_000)
    y = rng.normal(np.where(rng.random(20_000) < 0.5, 2 * x, 0), 1.5).round()
    cells, counts = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    assert model("auto", max_components=2).fit(cells[:, :1], cells[:, 1], counts).n_components_ == 2


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_categorical_columns_become_indicators(dtype):
    table, response = crossing(300)
    site = np.random.default_rng(1).choice(["Oslo", "Lima", "Pune"], 300)
    frame = pd.DataFrame({"site": pd.Series(site, dtype=dtype), "dose": table[:, 0]})
    fit = model().fit(frame, response + 0.5 * (site == "Pune"))
    assert fit.coef_names_ == ["site[Oslo]", "site[Pune]", "dose"]
    assert fit.coef_ == pytest.approx(np.array([[0, 0.5, 2], [0, 0.5, -1]]), abs=0.07)
    assert "site[Pune]" in fit.summary()
    assert fit.predict(frame[site == "Pune"]) == pytest.approx(fit.predict(frame)[site == "Pune"])
    assert len(model(fit_intercept=False).fit(frame, response).coef_names_) == 4
    for changed, message in [("Rome", "'Rome', which the fit never saw"), (None, "label is missing")]:
        with pytest.raises(InputError, match=message):
            fit.predict(frame.assign(site=pd.Series([changed, *site[1:]], dtype=dtype)))


def test_bad_weights_groups_and_labels():
    table, response = crossing(40)
    for options, message in [
        ({"sample_weight": np.r_[-1, np.ones(39)]}, "not negative"),
        ({"sample_weight": ["heavy"] * 40}, "must be numbers"),
        ({"groups": np.arange(39)}, r"shape \(40,\)"),
        ({"groups": np.r_[np.arange(39), np.nan]}, "missing from groups, first at index 39"),
    ]:
        with pytest.raises(InputError, match=message):
            model().fit(table, response, **options)
    for cells, message in [
        ([f"S{i}" for i in range(40)], "too many"),
        (["n.a.", *"123" * 13], "n.a."),
        (pd.date_range("2020", periods=40), "holds times"),
    ]:
        with pytest.raises(InputError, match=message):
            model().fit(pd.DataFrame({"dose": table[:, 0], "other": cells}), response)
    with pytest.warns(ConvergenceWarning, match="too few groups"):
        assert model().fit(table, response, groups=np.zeros(40)).n_components_ == 1
