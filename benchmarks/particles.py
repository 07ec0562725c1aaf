"""Dense particles in cameras, beside OpenPTV, and in parallel images."""

import tracemalloc

import numpy as np

from benchmarks import _instruments as lab
from benchmarks import _rigs
from benchmarks.common import Table, duration, timed
from unproject import recover, recover_many

TOLERANCES = (0.5, 0.7, 0.9, 1.2)
"""Half the width of OpenPTV's epipolar band, in pixels."""


def shares(frames, assignments, kept=None):
    """The share of the particles that are found, and the false matches, among those `kept`."""
    found = false = 0
    for number, ((_, _, labels), assignment) in enumerate(zip(frames, assignments, strict=True)):
        behind = _rigs.behind(labels, assignment if kept is None else assignment[:, kept[number]])
        found, false = found + len(np.unique(behind[behind >= 0])), false + np.count_nonzero(behind < 0)
    return found / sum(len(points) for points, _, _ in frames), false


def tuned_peer(cameras, particles, rng):
    """OpenPTV with the tolerance that finds most particles, less its false ones, on other frames."""
    frames = [_rigs.frame(cameras, particles, rng) for _ in range(max(2000 // particles, 1))]

    def merit(peer):
        found, false = shares(frames, [peer(peer.targets(pixels))[0] for _, pixels, _ in frames])
        return found * particles * len(frames) - false

    return max((_rigs.OpenPTV(cameras, tolerance) for tolerance in TOLERANCES), key=merit)


def beside_openptv(rng, quick):
    table = Table(
        "Cameras, beside OpenPTV",
        "Pinhole cameras of 1,024 pixels square, noise 0.2 px given, 5% missing and 5% strays, one thread. "
        "OpenPTV (`optv`) has its best tolerance and is told the scene's depth; its time runs from its own "
        "targets to matches and points. Ours is the whole `recover` call with no bounds or, for 80 "
        "particles, `recover_many`. A match is false unless most of its pixels are one particle's.",
        [
            "Cameras",
            "Particles",
            "Frames",
            "Found",
            "Reliable",
            "Of those, false",
            "OpenPTV found",
            "Its false",
            "Time",
            "OpenPTV",
            "Ratio",
        ],
    )
    cases = [
        (3, 80, 400),
        (4, 80, 400),
        (3, 1000, 20),
        (4, 1000, 20),
        (3, 5000, 4),
        (4, 5000, 4),
        (4, 15_000, 1),
    ]
    for count, particles, repeats in cases[1:4:2] if quick else cases:
        cameras = _rigs.rig(count)
        peer, frames = (
            tuned_peer(cameras, particles, rng),
            [_rigs.frame(cameras, particles, rng) for _ in range(repeats)],
        )
        events = [pixels for _, pixels, _ in frames]
        if particles < 100:
            results, ours = timed(recover_many, cameras, events, noise=0.2, n_jobs=1)
        else:
            results, times = zip(
                *(timed(recover, cameras, each, noise=0.2, strict=False, n_jobs=1) for each in events),
                strict=True,
            )
            ours = sum(times)
        matches, times = zip(*(timed(peer, peer.targets(each)) for each in events), strict=True)
        assignments = [result.assignment for result in results]
        sure, theirs = (
            shares(frames, assignments, [each.reliable for each in results]),
            shares(frames, [each[0] for each in matches]),
        )
        cells = (
            f"{shares(frames, assignments)[0]:.1%}",
            f"{sure[0]:.1%}",
            sure[1],
            f"{theirs[0]:.1%}",
            theirs[1],
        )
        speeds = duration(ours / repeats), duration(sum(times) / repeats), f"{sum(times) / ours:.1f}x"
        table.rows.append([count, f"{particles:,}", repeats, *cells, *speeds])
    return table


def dense(rng, quick):
    table = Table(
        "The densest scenes",
        "As above, without a peer. Parallel images look along random directions at a unit cube, with noise "
        "1e-4. A point is false if no true one is within 6 standard errors. Memory is the peak that Python "
        "and NumPy allocate, in a second run.",
        ["Views", "Points", "Noise", "Reliable", "Of those, false", "Time", "Memory"],
    )
    for count in (5000,) if quick else (50_000,):
        points, pixels, _ = _rigs.frame(cameras := _rigs.rig(4), count, rng, 0.1)
        table.rows += [
            measure("4 cameras", cameras, pixels, points, noise, "0.1 px") for noise in (0.1, None)
        ]
    for count, noise in [(2500, 1e-4)] if quick else [(10_000, 1e-4), (10_000, None), (40_000, 1e-4)]:
        sim = lab.cloud(rng, count, missing=0.05, clutter=0.05)
        table.rows.append(measure("6 parallel", sim.directions, sim.values, sim.points, noise, "1e-4"))
    return table


def measure(name, views, values, truth, noise, level):
    from benchmarks.honesty import are_real

    options = {"noise": noise, "strict": False, "n_jobs": 1}
    result, seconds = timed(recover, views, values, **options)
    tracemalloc.start()
    recover(views, values, **options)
    memory = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
    tracemalloc.stop()
    real = are_real(result, truth)[result.reliable]
    cells = f"{real.sum() / len(truth):.1%}", f"{1 - real.mean():.3%}", duration(seconds), memory
    return [name, f"{len(truth):,}", level + ("" if noise else ", not given"), *cells]


def run(rng, quick):
    recover(cameras := _rigs.rig(4), _rigs.frame(cameras, 500, rng)[1], strict=False)  # Loads the kernels.
    recover_many(
        cameras, [_rigs.frame(cameras, 50, rng)[1] for _ in range(20)], n_jobs=1
    )  # And a batch's code.
    return [beside_openptv(rng, quick), dense(rng, quick)]
