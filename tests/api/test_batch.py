"""Batches: the answers of `recover`, in order, whatever the workers and the blocks."""

import itertools
import multiprocessing
import os
import signal
from fractions import Fraction

import numpy as np
import pytest

from benchmarks import _instruments as lab
from benchmarks import _rigs
from unproject import InputError, matching_error, recover, recover_many, simulate
from unproject._api.batch import blocks, prepare, run, workers

PLANES = lab.planes(lab.GEM_ANGLES)
NOISE = {"noise": lab.GEM_NOISE}


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(0)
    faults = [{}, {}, {"missing": 0.05, "clutter": 0.1}, {"merge": 0.5}]
    return [lab.strips(rng, int(rng.integers(1, 22)), **faults[i % 4]).values for i in range(240)]


@pytest.fixture(scope="module")
def expected(events):
    return recover_many(PLANES, events, n_jobs=1, **NOISE)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 300)


def assert_same(results, others):
    for a, b in zip(results, others, strict=True):
        assert (a.status, a.message) == (b.status, b.message)
        for name in ("points", "stderr", "reliable", "assignment"):
            assert np.array_equal(getattr(a, name), getattr(b, name))
        assert [row.tolist() for row in a.unexplained] == [row.tolist() for row in b.unexplained]


def unlearnt(directions, events, **options):
    """A stream whose events are each left to show their own rates."""
    jobs = {name: options.pop(name) for name in ["n_jobs"] if name in options}
    return run(prepare(directions, [], **options), events, **{"n_jobs": 1} | jobs)


@pytest.mark.parametrize("options", [NOISE, {"k": "auto"}, {"k": 10, "bounds": (0, 100), **NOISE}])
def test_a_block_gives_the_answers_of_recover(events, options):
    singly = [recover(PLANES, values, strict=False, method="search", **options) for values in events[:60]]
    assert_same(unlearnt(PLANES, events[:60], method="search", **options), singly)


def test_many_views_give_the_answers_of_recover():
    rng, options = np.random.default_rng(1), {"k": 6, "noise": 0.08, "method": "search"}
    frames = [lab.markers(rng).values for _ in range(40)]
    singly = [recover(lab.CUBE, values, strict=False, **options) for values in frames]
    assert_same(unlearnt(lab.CUBE, frames, **options), singly)


def test_blocks_do_not_matter(events, expected, small_blocks):
    assert_same(recover_many(PLANES, events, n_jobs=1, **NOISE), expected)
    assert_same(run(prepare(PLANES, events, **NOISE), iter(events[77:]), first_event=77), expected[77:])


def test_blocks_do_not_matter_to_cameras(monkeypatch):
    cameras, rng = _rigs.rig(4), np.random.default_rng(0)
    frames = [_rigs.frame(cameras, int(rng.integers(1, 90)), rng)[1] for _ in range(40)]
    together = recover_many(cameras, frames, n_jobs=1)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 1500)
    assert_same(recover_many(cameras, frames, n_jobs=1), together)


def test_a_batch_shows_the_noise_that_single_hits_cannot():
    rng = np.random.default_rng(0)
    sims = [lab.strips(rng, 1) for _ in range(300)]
    results = recover_many(PLANES, [sim.values for sim in sims], n_jobs=1)
    assert np.mean([result.status == "solved" for result in results]) > 0.97
    assert all(lab.near(each.points, sim.points, 0.5).all() for each, sim in zip(results, sims, strict=True))
    assert sum(recover(PLANES, sim.values, strict=False).status == "solved" for sim in sims[:40]) < 20


def test_clean_events_in_many_dimensions_go_to_the_other_solvers():
    directions = simulate(12, 3, 16).directions
    sims = [simulate(12, 3, 16, design=directions, rng=seed) for seed in range(1, 4)]
    for result, sim in zip(recover_many(directions, [sim.values for sim in sims]), sims, strict=True):
        assert result.status == "solved"
        assert matching_error(result.points, sim.points) < 1e-12


def test_bad_events_never_stop_the_rest(events):
    infinite = np.array(events[0])
    infinite[1, 0] = np.inf
    bad = [None, "text", np.ones((2, 4)), infinite, [[1], ["x"], [2]], InputError("line 7 is broken")]
    for event in bad:
        first, second, third = recover_many(PLANES, [events[0], event, events[1]], **NOISE)
        assert second.status == "invalid"
        assert_same([first, third], unlearnt(PLANES, events[:2], **NOISE))
    assert second.message == "line 7 is broken"
    statuses = [result.status for result in recover_many(PLANES, [np.empty((3, 0)), [[], [], []]], **NOISE)]
    assert statuses == ["failed", "failed"]
    assert recover_many(PLANES, []) == []


def test_any_kind_of_number_gives_the_same(events):
    exact = [[Fraction(value) for value in row] for row in events[0]]
    assert_same(
        recover_many(PLANES, [exact, events[0].tolist()], **NOISE), unlearnt(PLANES, events[:1] * 2, **NOISE)
    )


@pytest.mark.parametrize(
    "options",
    [{"events": 3}, {"events": "file.csv"}, {"k": 0}, {"client": "here"}, {"n_jobs": 0}, {"method": "x"}],
)
def test_bad_options_raise_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        recover_many(PLANES, **{"events": [], **options})


def test_the_time_limit_is_reported_for_each_event(events):
    results = recover_many(PLANES, events[:3], time_limit=1e-9, **NOISE)
    assert [(result.status, result.timed_out) for result in results] == [("failed", True)] * 3


def test_a_stream_reads_only_a_block_ahead_and_survives_a_reused_buffer(events, small_blocks):
    values, buffer, read = events[0], np.empty_like(events[0]), []

    def endless():
        for count in itertools.count():
            read.append(count)
            yield np.add(values, count * PLANES[:, :1], out=buffer)

    results = list(itertools.islice(unlearnt(PLANES, endless(), n_jobs=1, **NOISE), 30))
    assert len(read) < 60
    assert np.allclose([result.points[0, 0] - results[0].points[0, 0] for result in results], range(30))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_events_before_a_broken_source_get_their_results(events, expected, n_jobs):
    def source():
        yield from events[:5]
        raise OSError("the disk went away")

    stream = run(prepare(PLANES, events, **NOISE), source(), n_jobs=n_jobs)
    assert_same(list(itertools.islice(stream, 5)), expected[:5])
    with pytest.raises(OSError, match="disk"):
        next(stream)


def test_progress_counts_events(events, small_blocks):
    seen = []
    recover_many(PLANES, events[:50], n_jobs=1, progress=seen.append, **NOISE)
    assert len(seen) > 1
    assert (seen[-1].done, seen[-1].total) == (50, 50)


@pytest.mark.parametrize("kill", [False, True])
def test_a_second_process_gives_the_same_even_if_it_dies(events, expected, small_blocks, monkeypatch, kill):
    monkeypatch.setattr(workers, "_ALONE_SECONDS", 0.0)
    before, helpers = set(multiprocessing.active_children()), set()

    def watch(progress):
        if progress.done > 100 and not helpers:
            helpers.update(set(multiprocessing.active_children()) - before)
            for helper in helpers if kill else ():
                os.kill(helper.pid, signal.SIGTERM)

    assert_same(recover_many(PLANES, events, n_jobs=2, progress=watch, **NOISE), expected)
    assert len(helpers) == 1
    assert set(multiprocessing.active_children()) <= before


def test_a_cluster_that_loses_a_worker_gives_the_same(events, expected, small_blocks):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        assert_same(recover_many(PLANES, events, client=client, **NOISE), expected)
        victims = [min(client.run(os.getpid).values())]
        lost = victims[0]

        def strike(progress):
            if progress.done > 60 and victims:
                os.kill(victims.pop(), signal.SIGTERM)

        assert_same(recover_many(PLANES, events, client=client, progress=strike, **NOISE), expected)
        assert not victims
        assert lost not in client.run(os.getpid, on_error="ignore").values()
