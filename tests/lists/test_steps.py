"""The list engine's kernels against plain versions of themselves."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares, linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import softmax

from benchmarks import _instruments as lab
from benchmarks import _rigs
from unproject import recover_many
from unproject._lists.assign import _match, assign
from unproject._lists.beam import Effort
from unproject._lists.choose import Choice
from unproject._lists.grow import WIDEST, grow
from unproject._lists.market import make_market
from unproject._lists.pack import Pack
from unproject._lists.rates import first_model
from unproject._lists.records import records
from unproject._lists.search import finish
from unproject._lists.tracks import fit_tracks
from unproject._model.context import Deadline
from unproject._model.design import make_design

SEEDS = st.integers(0, 10**6)


def listed(views, values, noise, faults=0.0):
    """The model of one event, and all its tracks that miss no view."""
    pack = Pack(make_design(views, noise), np.asarray(values)[None])
    model = first_model(pack, np.array([noise]), None, faults)
    effort = records(Effort, 1, least_hits=len(values), seed_views=1, width=WIDEST)
    return model, finish(grow(model, np.ones(len(pack.cell), bool), effort), Deadline(np.inf))[0]


@given(SEEDS, st.integers(1, 3), st.integers(0, 300))
def test_the_grid_finds_the_nearest_values(seed, r, count):
    rng = np.random.default_rng(seed)
    values, targets = rng.standard_t(2, (1, 2, count + 1, r)), rng.standard_normal((20, r))
    pack = Pack(make_design(rng.standard_normal((2, r, 2))), values)
    found, squares = pack.nearest(np.zeros(20, np.intp), targets, np.full(20, 0.8), 1)
    distances = cdist(targets, values[0, 0])
    assert np.array_equal(found[:, 0], np.where(distances.min(axis=1) < 0.8, distances.argmin(axis=1), -1))
    assert np.allclose(squares[:, 0], np.minimum(distances.min(axis=1), 0.8) ** 2)


@given(SEEDS, st.booleans())
def test_the_beam_lists_every_track_that_fits(seed, cameras):
    rng, rig = np.random.default_rng(seed), _rigs.rig(3)
    views = rig if cameras else lab.planes((0, 50, 110))
    points = rng.uniform(-1, 1, (7, 3 if cameras else 2))
    values = rig.project(points) if cameras else (views @ points.T)[:, :, None]
    model, pool = listed(
        views, values + (noise := 0.4 if cameras else 0.02) * rng.standard_normal(values.shape), noise
    )
    picks = np.array(list(itertools.product(range(7), range(7, 14), range(14, 21))))
    every = fit_tracks(
        model.pack, np.zeros(len(picks), np.intp), picks, np.tile(model.pack.centre, (len(picks), 1))
    )
    assert set(map(tuple, every.picks[every.squares < 7 * noise**2])) <= set(map(tuple, pool.picks))


@given(SEEDS)
def test_a_track_of_cameras_is_fitted_by_least_squares_on_the_pixels(seed):
    rng, rig = np.random.default_rng(seed), _rigs.rig(4)
    point = rng.uniform(-_rigs.HALF, _rigs.HALF)
    pixels = rig.project(point) + 0.3 * rng.standard_normal((4, 1, 2))
    pack = Pack(make_design(rig), pixels[None])
    track = fit_tracks(pack, np.zeros(1, np.intp), np.arange(4)[None], np.zeros((1, 3)))
    best = least_squares(lambda x: (rig.project(x) - pixels).ravel(), point, xtol=1e-14)
    assert np.allclose(pack.geometry.to_caller(track.points)[0], best.x, atol=1e-3)
    assert track.squares[0] == pytest.approx(2 * best.cost, rel=1e-2)


@given(SEEDS)
def test_values_are_assigned_as_by_the_hungarian_method(seed):
    rng, planes = np.random.default_rng(seed), lab.planes((0, 60, 120))
    points = rng.uniform(0, 1, (5, 2))
    values = planes @ points.T + 0.02 * rng.standard_normal((3, 5))
    model = listed(planes, values[:, :, None], 0.2)[0]
    places = model.pack.geometry.from_caller(points)
    tracks = assign(model, np.zeros(5, np.intp), places, np.ones(15, bool))
    for view in range(3):
        best = linear_sum_assignment((points @ planes[view])[:, None] * -values[view])[1]
        assert np.array_equal(tracks.picks[:, view] - 5 * view, best)


@given(SEEDS)
def test_exchanges_find_the_best_reading(seed):
    rng, planes = np.random.default_rng(seed), lab.planes((0, 60, 120))
    values = planes @ rng.uniform(0, 1, (2, 4)) + 0.03 * rng.standard_normal((3, 4))
    model, pool = listed(planes, values[:, :, None], 0.03)
    choice = Choice(model, pool)
    finish(choice.improve(*np.ones((2, 1), bool)), Deadline(np.inf))

    def best(value, used):
        if value == 4:
            return 0.0
        rows = [t for t in np.flatnonzero(pool.picks[:, 0] == value) if used.isdisjoint(pool.picks[t])]
        return max(
            [
                best(value + 1, used),
                *(choice.scores[t] + best(value + 1, used | {*pool.picks[t]}) for t in rows),
            ]
        )

    assert choice.scores[choice.chosen].sum() == pytest.approx(best(0, set()))


def test_exchanges_weigh_each_point_as_a_sum_over_all_readings_does():
    errors = []
    for seed in range(150):
        rng, planes = np.random.default_rng(seed), lab.planes((0, 60, 120))
        values = planes @ rng.uniform(0, 1, (2, 4)) + 0.01 * rng.standard_normal((3, 4))
        model, pool = listed(planes, values[:, :, None], 0.01)
        choice = Choice(model, pool)
        finish(choice.improve(*np.ones((2, 1), bool)), Deadline(np.inf))
        options = [np.flatnonzero(pool.picks[:, 0] == value) for value in range(4)]
        readings = [
            list(rows) for rows in itertools.product(*options) if len({*pool.picks[list(rows)].flat}) == 12
        ]
        weights = softmax([choice.scores[rows].sum() for rows in readings])
        same = cdist(pool.points, pool.points) < 6.9 * 0.01
        for point in np.flatnonzero(choice.chosen):
            lacking = weights @ [not same[point, rows].any() for rows in readings]
            errors.append((choice.standings["far"][point], lacking))
    listed_doubt, exact = np.transpose(errors)
    assert np.count_nonzero(exact > 0.02) > 5
    assert np.allclose(listed_doubt, exact, atol=0.03)


@given(SEEDS)
def test_groups_are_the_components_of_the_tracks_that_share_values(seed):
    rng, planes = np.random.default_rng(seed), lab.planes((0, 60, 120))
    pool = listed(planes, (planes @ rng.uniform(0, 1, (2, 9)))[:, :, None], 0.001)[1]
    market, groups = make_market(pool, np.zeros(len(pool)), 27)
    count, labels = connected_components((pool.picks[:, None] == pool.picks).any(axis=2))
    assert len(groups) == count
    assert np.array_equal(labels[:, None] == labels, market.group[:, None] == market.group)


def test_probabilities_on_strips_are_calibrated():
    rng = np.random.default_rng(3)
    sims = [lab.strips(rng, 12, missing=0.04, clutter=0.08) for _ in range(600)]
    results = recover_many(sims[0].directions, [sim.values for sim in sims], noise=lab.GEM_NOISE, n_jobs=1)
    stated = np.concatenate([result.probability for result in results])
    real = np.concatenate(
        [lab.near(each.points, sim.points, 0.5) for each, sim in zip(results, sims, strict=True)]
    )
    for low, high, slack in [(0.5, 0.8, 0.15), (0.8, 0.95, 0.07), (0.95, 0.995, 0.015), (0.995, 1.1, 0.004)]:
        band = (stated >= low) & (stated < high)
        assert band.sum() > 100
        assert real[band].mean() == pytest.approx(stated[band].mean(), abs=slack)


@given(SEEDS, st.sampled_from([1.0, 1e6]))
def test_matching_ends_and_gains_most_where_rows_are_nearly_alike(seed, scale):
    rng = np.random.default_rng(seed)
    gains = scale * (rng.random(12) + 1e-15 * rng.standard_normal((12, 12)))
    picks = _match(np.arange(0, 145, 12), np.tile(np.arange(12), 12), gains.ravel(), 12)
    assert sorted(picks) == list(range(12))
    assert gains[range(12), picks].sum() == pytest.approx(gains[linear_sum_assignment(-gains)].sum())
