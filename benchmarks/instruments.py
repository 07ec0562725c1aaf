"""Imperfect lists from simulated instruments, and batches of events."""

from itertools import cycle, islice

import numpy as np

from benchmarks import _instruments as lab
from benchmarks.common import Table, duration, outside_data, timed
from unproject import Projections, recover, recover_many, simulate
from unproject._api import batch


def run(rng, quick):
    warm = lab.beads(rng)
    recover(warm.directions, warm.values, strict=False)
    for sims in ([lab.strips(rng, 9, missing=0.1) for _ in range(9)], [lab.markers(rng) for _ in range(9)]):
        recover_many(sims[0].directions, [sim.values for sim in sims], n_jobs=1)
    parts = (detectors, faulty_detectors, single_events, instruments, batches)
    return [part(rng, quick) for part in parts]


def percent(flags):
    return f"{100 * np.mean(flags):.2f}%" if len(flags) else "-"


def tally(sims, results, distance):
    """Which true points were found, which reported ones are right, which reliable, and which events right."""
    found = [lab.near(sim.points, each.points, distance) for sim, each in zip(sims, results, strict=True)]
    right = [lab.near(each.points, sim.points, distance) for sim, each in zip(sims, results, strict=True)]
    whole = [a.all() and b.all() and len(a) == len(b) for a, b in zip(found, right, strict=True)]
    reliable = np.concatenate([each.reliable for each in results])
    return np.concatenate(found), np.concatenate(right), reliable, np.array(whole)


def solved(results):
    return np.array([result.status == "solved" for result in results])


def detectors(rng, quick):
    table = Table(
        "Three strip planes",
        "Hits uniform over 100 mm, with the noise of a GEM detector (0.06 to 0.08 mm) given. A hit is right "
        "within 0.5 mm. The peer is `scipy.optimize.milp` on the triples within 4.5 deviations, with or "
        "without presolve, whichever is faster. Times are per event on one thread, ours by `recover_many`.",
        [
            "Angles",
            "Hits",
            "Events",
            "Found",
            "milp found",
            "Reliable",
            "Of those, right",
            "Time",
            "milp",
            "Ratio",
        ],
    )
    for degrees in (lab.GEM_ANGLES, (0, 60, 120)):
        for hits in (10, 30):
            sims = [lab.strips(rng, hits, degrees) for _ in range(60 if quick else 600)]
            events, directions = [sim.values for sim in sims], sims[0].directions
            results, ours = timed(recover_many, directions, events, noise=lab.GEM_NOISE, n_jobs=1)

            def peer(events, presolve, directions=directions):
                return [lab.milp_hits(directions, values, lab.GEM_NOISE, presolve) for values in events]

            presolve = min((False, True), key=lambda flag: timed(peer, events[: len(events) // 12], flag)[1])
            exact, theirs = timed(peer, events, presolve)
            found, right, reliable, _ = tally(sims, results, 0.5)
            milp = [lab.near(sim.points, points, 0.5) for sim, points in zip(sims, exact, strict=True)]
            shares = map(percent, (found, milp, reliable, right[reliable]))
            times = duration(ours / len(sims)), duration(theirs / len(sims)), f"{theirs / ours:.0f}x"
            table.rows.append([", ".join(map(str, degrees)), hits, len(sims), *shares, *times])
    return table


def single_events(rng, quick):
    table = Table(
        "One event a call",
        "The same events at 0, 90 and 45 degrees, each by its own `recover` with a reused `Projections`. "
        "Times are medians, and the peer again has its faster setting.",
        ["Hits", "Time", "milp", "Ratio"],
    )
    planes = Projections(lab.planes(lab.GEM_ANGLES))
    for hits in (10, 30):
        events = [lab.strips(rng, hits).values for _ in range(20 if quick else 200)]
        ours = np.median(
            [timed(recover, planes, each, noise=lab.GEM_NOISE, strict=False)[1] for each in events]
        )
        theirs = min(
            np.median(
                [timed(lab.milp_hits, planes.directions, each, lab.GEM_NOISE, presolve)[1] for each in events]
            )
            for presolve in (False, True)
        )
        table.rows.append([hits, duration(ours), duration(theirs), f"{theirs / ours:.1f}x"])
    return table


def faulty_detectors(rng, quick):
    table = Table(
        "Strip planes with faults",
        "Ten hits on evenly spaced planes, noise 0.07 mm given, k not given. A solved event is wrong if it "
        "has a false point, and short if it lacks a true one, as when a hit left only one value.",
        ["Planes", "Missing", "Strays", "Events", "Found", "Reliable, right", "Solved", "Wrong", "Short"],
    )
    for count, missing, clutter in (
        (3, 0.03, 0),
        (3, 0, 0.1),
        (3, 0.05, 0.1),
        (4, 0.05, 0.1),
        (6, 0.05, 0.1),
    ):
        directions, faults = (
            lab.planes(np.arange(count) * 180 / count),
            {"missing": missing, "clutter": clutter},
        )
        events = range(60 if quick else 1000)
        sims = [
            lab.measure(directions, rng.uniform(0, 100, (10, 2)), rng, noise=0.07, **faults) for _ in events
        ]
        results = recover_many(directions, [sim.values for sim in sims], noise=0.07, n_jobs=1)
        found, right, reliable, whole = tally(sims, results, 0.5)
        false = np.array(
            [not lab.near(b.points, a.points, 0.5).all() for a, b in zip(sims, results, strict=True)]
        )
        done = solved(results)
        shares = map(percent, (found, right[reliable], done))
        counts = np.sum(done & false), np.sum(done & ~false & ~whole)
        table.rows.append([count, f"{missing:.0%}", f"{clutter:.0%}", len(sims), *shares, *counts])
    return table


def instruments(rng, quick):
    table = Table(
        "Markers, beads, NMR and many dimensions",
        "Default options on one thread. Markers: 6 in a 120 mm box, 13 directions, noise 0.08 mm, peaks "
        "within 1.5 mm merged, by `recover_many`. Beads: 25 in 11 images, noise 0.3 px not given, 10% "
        "missing, 5 strays an image. NMR: 25 two-dimensional views of six-dimensional peaks, 5% missing, "
        "10% strays; the ubiquitin peaks are from BMRB entry 5387. Only the markers have k given.",
        [
            "Problem",
            "Right within",
            "Trials",
            "Found",
            "False",
            "All right",
            "Solved",
            "Mean time",
            "Longest",
        ],
    )

    def add(name, distance, unit, sims, results, seconds):
        found, right, _, whole = tally(sims, results, distance)
        shares = percent(found), np.sum(~right), percent(whole), percent(solved(results))
        longest = duration(max(seconds)) if len(seconds) > 1 else "-"
        table.rows.append(
            [name, f"{distance} {unit}", len(sims), *shares, duration(np.mean(seconds)), longest]
        )

    def singly(name, distance, unit, sims, **options):
        runs = [timed(recover, sim.directions, sim.values, strict=False, n_jobs=1, **options) for sim in sims]
        add(name, distance, unit, sims, *zip(*runs, strict=True))

    sims = [lab.markers(rng) for _ in range(200 if quick else 2000)]
    results, seconds = timed(recover_many, lab.CUBE, [sim.values for sim in sims], k=6, noise=0.08, n_jobs=1)
    add("Markers", 0.5, "mm", sims, results, [seconds / len(sims)])
    singly("Beads", 3, "px", [lab.beads(rng) for _ in range(5 if quick else 100)])
    if (folder := outside_data()) is not None:
        peaks, trials = lab.protein_peaks(folder), range(1 if quick else 10)
        for noise in (3, 10):
            sims = [lab.nmr(rng, peaks, noise) for _ in trials]
            singly(f"NMR, 64 peaks of ubiquitin, {noise} Hz", 50, "Hz", sims, noise=noise)
            drawn = [rng.multivariate_normal(peaks.mean(axis=0), np.cov(peaks.T), 150) for _ in trials]
            sims = [lab.nmr(rng, points, noise) for points in drawn]
            singly(f"NMR, 150 like them, {noise} Hz", 50, "Hz", sims, noise=noise)
    sims = [
        simulate(50, 4, 400, noise=0.1, missing=0.02, clutter=0.02, rng=rng)
        for _ in range(3 if quick else 50)
    ]
    singly("d=50, k=4, n=400, noise 0.1, 2% missing, 2% strays", 0.2, "", sims)
    return table


def batches(rng, quick):
    table = Table(
        "Batches on one and two cores",
        "Three-plane events, streamed from memory and dropped as they come. 5,000 distinct events repeat. "
        "The time on two cores includes starting the second process.",
        ["Hits", "Events", "One core", "Per event", "Two cores", "Speed-up"],
    )
    for hits, count in ((5, 20_000),) if quick else ((5, 400_000), (20, 30_000)):
        events = [lab.strips(rng, hits).values for _ in range(5000)]

        def drain(n_jobs, events=events, count=count):
            stream = islice(cycle(events), count)
            job = batch.prepare(lab.planes(lab.GEM_ANGLES), events, noise=lab.GEM_NOISE)
            return sum(1 for _ in batch.run(job, stream, n_jobs=n_jobs))

        one, two = (timed(drain, n_jobs)[1] for n_jobs in (1, 2))
        table.rows.append([hits, f"{count:,}", *map(duration, (one, one / count, two)), f"{one / two:.2f}x"])
    return table
