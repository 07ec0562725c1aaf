"""Real phase retrieval: reach, and speed beside solvephase."""

import statistics
import tracemalloc
from itertools import product

import numpy as np
import solvephase
from scipy.fft import dctn, idctn
from scipy.sparse.linalg import LinearOperator

import unproject
from benchmarks.common import Table, duration, seeds, timed, trials


def signal(d, n, noise=0.0, bits=None):
    def make(seed):
        data = unproject.simulate(d, 1, n, bits=bits, rng=seed)
        truth = data.points * np.sign(data.points[0, np.abs(data.points).argmax()])
        if bits:
            return data.directions, np.abs(data.values[:, 0]), truth
        truth = truth / np.linalg.norm(truth)
        errors = noise * np.random.default_rng(seed + 1).standard_normal(n)
        return data.directions, np.abs(data.directions @ truth[0]) + errors, truth

    return make


def reach(rng, quick):
    table = Table(
        "Reach of phase retrieval",
        '`recover_phase` with default options on one thread. A success is "solved" with a relative error '
        "under 1e-5, or under 0.03 with noise on a signal of unit length.",
        ["d, n", "Values", "Successes", "Median time", "Longest"],
    )
    cases = [
        (34, 35, {}),
        (100, 108, {}),
        (1000, 1220, {}),
        (200, 201, {"bits": 2000}),
        (500, 750, {"noise": 0.01}),
    ]
    for d, n, options in cases:
        kind = ", ".join(f"{name} {value}" for name, value in options.items()) or "float64"
        tolerance = 0.03 if "noise" in options else 1e-5
        cells = trials(signal(d, n, **options), seeds(rng, 2 if quick else 20), tolerance, "recover_phase")
        table.rows.append([f"{d}, {n}", kind, *cells])
    return table


def reweighted_flow(directions, magnitudes, step, beta):
    """solvephase's reweighted amplitude flow from a real spectral start, as its own start is complex."""
    n, d = directions.shape
    scaled = magnitudes**2 / np.mean(magnitudes**2)
    weights = (scaled - 1) / (scaled + np.sqrt(2 * n / d) - 1)
    start = np.linalg.eigh((directions.T * weights) @ directions)[1][:, -1] * np.sqrt(np.mean(magnitudes**2))
    operator = solvephase.MatrixOperator(directions)
    options = {"magnitudes": True, "init": start, "step": step, "options": {"beta": beta}, "iterations": 1500}
    return np.real(solvephase.wirtinger(operator, magnitudes, **options).x)


def run_peer(instances, setting):
    """The times of the runs that found the signal."""
    times = []
    for directions, magnitudes, truth in instances:
        with np.errstate(all="ignore"):  # Long steps diverge.
            found, seconds = timed(reweighted_flow, directions, magnitudes, *setting)
            error = min(np.linalg.norm(found - truth), np.linalg.norm(found + truth))
        if error < 1e-5:
            times.append(seconds)
    return times


def speed(rng, quick):
    table = Table(
        "Speed of phase retrieval",
        "One thread, clean float64. solvephase runs reweighted amplitude flow from a real spectral start, "
        "with the step and weight with the best median on other instances of the size; only its successful "
        "runs are timed. Ours is the whole call, verdict included.",
        ["d, n", "solvephase solved", "Its median time", "Ours solved", "Our median time", "Ratio"],
    )
    for d, n in [(100, 200), (100, 500), (400, 1000)][: 2 if quick else 3]:
        make = signal(d, n)
        practice = [make(seed) for seed in seeds(rng, 4 if quick or d > 100 else 16)]
        tuning = {each: run_peer(practice, each) for each in product((1, 2, 3, 4, 6), (2, 5, 10))}
        setting = min(
            tuning,
            key=lambda each: statistics.median(tuning[each] + [np.inf] * (len(practice) - len(tuning[each]))),
        )
        instances = [make(seed) for seed in seeds(rng, 20)]
        theirs, ours = run_peer(instances, setting), []
        for directions, magnitudes, truth in instances:
            result, seconds = timed(unproject.recover_phase, directions, magnitudes, n_jobs=1, strict=False)
            if result.status == "solved" and unproject.matching_error(result.points, truth) < 1e-5:
                ours.append(seconds)
        slow, fast = statistics.median(theirs), statistics.median(ours)
        cells = [
            f"{len(theirs)} of 20",
            duration(slow),
            f"{len(ours)} of 20",
            duration(fast),
            f"{slow / fast:.1f}x",
        ]
        table.rows.append([f"{d}, {n}", *cells])
    return table


def masked_dcts(masks):
    side, options = masks.shape[1], {"axes": (1, 2), "norm": "ortho"}
    return LinearOperator(
        (masks.size, side**2),
        matvec=lambda x: dctn(masks * x.reshape(side, side), **options).ravel(),
        rmatvec=lambda y: (masks * idctn(y.reshape(masks.shape), **options)).sum(axis=0).ravel(),
        dtype=float,
    )


def operators(rng, quick):
    table = Table(
        "Phase retrieval through an operator",
        "An image of uniform random pixels from the magnitudes of its DCTs under random masks of signs, as a "
        "`LinearOperator`. One run of the whole call on one thread; memory is the peak that `tracemalloc` "
        "sees in a second run.",
        ["Image", "Masks", "Noise", "Status", "Relative error", "Time", "Memory"],
    )
    cases = [(64, 3, 0), (64, 2, 0), (256, 3, 0), (256, 3, 0.01)]
    for side, count, noise in cases[:2] if quick else cases:
        operator, image = masked_dcts(rng.choice([-1.0, 1.0], (count, side, side))), rng.random(side**2)
        magnitudes = np.abs(operator @ image) + noise * rng.standard_normal(operator.shape[0])
        result, seconds = timed(unproject.recover_phase, operator, magnitudes, strict=False)
        tracemalloc.start()
        unproject.recover_phase(operator, magnitudes, strict=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        error = unproject.matching_error(result.points, [image])
        cells = [result.status, f"{error:.1e}", duration(seconds), f"{peak / 1e6:.0f} MB"]
        table.rows.append([f"{side} x {side}", count, noise, *cells])
    return table


def run(rng, quick):
    return [reach(rng, quick), speed(rng, quick), operators(rng, quick)]
