"""The search's kernels against plain references."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks import _instruments as lab
from unproject import simulate
from unproject._lists.assign import assign
from unproject._lists.choose import Choice
from unproject._lists.grow import Effort, grow
from unproject._lists.pack import Pack
from unproject._lists.pursuit import finish
from unproject._lists.tracks import fit_tracks
from unproject._model.context import Deadline
from unproject._model.design import make_design
from unproject._numerics.ghosts import expected_ghosts

seeds = st.integers(0, 10**6)


def pack_of(sim):
    design = make_design(sim.directions)
    return Pack(design, sim.values.reshape(1, design.n, -1, design.r))


def every_track(pack):
    picks = np.array(list(itertools.product(*map(range, pack.start[:-1], pack.start[1:]))))
    return fit_tracks(pack, np.zeros(len(picks), np.intp), picks)


@given(seeds, st.integers(1, 3), st.integers(1, 4))
def test_neighbours_are_the_nearest(seed, r, rank):
    pack = pack_of(simulate(3, 12, 3, r=r, rng=seed))
    values = pack.values[:12]
    assert np.allclose(pack.neighbour(rank, np.ones(36, bool))[:12], np.sort(cdist(values, values))[:, rank])


@given(seeds)
def test_tracks_are_least_squares_fits_of_the_views_they_hit(seed):
    sim, rng = simulate(3, 1, 8, noise=0.1, rng=seed), np.random.default_rng(seed)
    pack, seen = pack_of(sim), rng.permutation(8) < 5
    picks = np.array([np.where(seen, np.arange(8), -1), [0, 1, *[-1] * 6]])
    tracks = fit_tracks(pack, np.zeros(2, np.intp), picks)
    point, squares = np.linalg.lstsq(sim.directions[seen], sim.values[seen, 0])[:2]
    assert len(tracks) == 1
    assert np.allclose(pack.to_caller(tracks.points, tracks.event), point)
    assert np.allclose(tracks.squares, squares)
    assert np.allclose(
        tracks.variances, np.diag(np.linalg.inv(sim.directions[seen].T @ sim.directions[seen]))
    )


@given(seeds)
def test_assignment_has_the_greatest_gain(seed):
    pack, rng = pack_of(simulate(2, 7, 3, rng=seed)), np.random.default_rng(seed)
    points, worth = rng.standard_normal((6, 2)), rng.uniform(0, 3, 21)
    picks = assign(pack, np.zeros(6, np.intp), points, np.array([0.5]), worth)
    for view, taken in enumerate(picks.T):
        rows = slice(7 * view, 7 * view + 7)
        gains = worth[rows] - 2 * cdist(pack.project(points)[:, view], pack.values[rows], "sqeuclidean")
        best = np.maximum(gains, 0)[linear_sum_assignment(np.maximum(gains, 0), maximize=True)].sum()
        hits = np.flatnonzero(taken >= 0)
        assert len(set(taken[hits])) == len(hits)
        assert gains[hits, taken[hits] - 7 * view].sum() == pytest.approx(best)


@given(seeds, st.sampled_from([(2, 1), (3, 2)]))
def test_growth_lists_every_track_that_fits(seed, shape):
    d, r = shape
    design = "angles" if r == 1 else "gaussian"
    pack, noise = pack_of(simulate(d, 12, 3, r=r, design=design, noise=0.02, rng=seed)), np.array([0.02])
    effort = Effort(noise, np.zeros((1, 3)), np.array([3]), np.array([1]), np.array([False]), np.array([999]))
    grown, overflow = finish(grow(pack, np.ones(36, bool), effort, 0), Deadline(60))
    everything = every_track(pack)
    fitting = everything.picks[everything.squares < 12 * noise**2]
    assert not overflow.any()
    assert set(map(tuple, fitting)) <= set(map(tuple, grown.picks))
    assert grown.squares.max() < 60 * noise**2


@given(seeds)
def test_choice_is_the_best_of_all_matchings(seed):
    pack = pack_of(simulate(2, 5, 3, design="angles", noise=0.1, rng=seed))
    tracks = every_track(pack)
    scores = 25 - tracks.squares / (2 * 0.1**2)
    choice = Choice(pack, tracks, scores, np.empty(0, np.intp))
    finish(choice.improve(np.array([0.1])), Deadline(60))
    orders = np.array(list(itertools.permutations(range(5))))
    totals = scores.reshape(5, 5, 5)[np.arange(5), orders[:, None], orders[None]].sum(axis=2)
    assert scores[choice.chosen].sum() == pytest.approx(totals.max())


@pytest.mark.parametrize(("degrees", "k"), [((0, 60, 120), 30), ((0, 90, 45), 12)])
def test_ghost_forecast_is_near_a_count(degrees, k):
    rng, directions = np.random.default_rng(0), lab.planes(degrees)
    null, counts = np.cross(*directions.T), []
    for _ in range(100):
        a, b, c = (directions @ rng.uniform(0, 100, (2, k))) * (null / np.linalg.norm(null))[:, None]
        i, j, m = np.nonzero(np.abs(a[:, None, None] + b[:, None] + c) < 3 * 0.07)
        counts.append(np.sum((i != j) & (j != m) & (i != m)))
    assert expected_ghosts(directions, k, 0.07, (0, 100)) == pytest.approx(np.mean(counts), rel=0.3)


def test_ghost_forecast_at_the_extremes():
    assert expected_ghosts(np.eye(2), 5, 0.1) == pytest.approx(20)
    assert expected_ghosts(np.ones((3, 2)), 5, 0.1) == np.inf
    assert expected_ghosts(lab.CUBE, 6, 0.08, (-60, 60)) < 1e-6
