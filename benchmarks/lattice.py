"""The lattice solver: what it reaches, and its speed beside library LLL."""

import random
import resource
import statistics
from fractions import Fraction
from itertools import compress

import flint
import fpylll
import numpy as np

import unproject
from benchmarks._cases import labelled_gaussian
from benchmarks.common import Table, duration, seeds, timed, trials
from unproject._model.context import Deadline
from unproject._model.design import make_design
from unproject._model.problem import make_problem
from unproject._rows.equations import Equations
from unproject._rows.frame import make_frame
from unproject.solvers.lattice import joint_lattice

LIBRARIES = {
    "python-flint": lambda basis, delta: flint.fmpz_mat(basis).lll(delta=delta, eta=0.51).tolist(),
    "fpylll": lambda basis, delta: fpylll.LLL.reduction(fpylll.IntegerMatrix.from_matrix(basis), delta=delta),
}


def rounded(d, k, n, bits):
    def make(seed):
        data = unproject.simulate(d, k, n, bits=bits, rng=seed)
        return data.directions, data.values, data.points

    return make


def converted(d, k, n, convert):
    def make(seed):
        data = unproject.simulate(d, k, n, rng=seed)
        return data.directions, convert(data.values), data.points

    return make


def exact_products(seed):
    rng = np.random.default_rng(seed)
    whole = np.frompyfunc(lambda x: int(x * 2**62) + int(rng.integers(512)), 1, 1)
    directions, points = whole(rng.standard_normal((101, 100))), whole(rng.standard_normal((2, 100)))
    return directions, rng.permuted(directions @ points.T, axis=1), points * Fraction(1)


def reach(rng, quick):
    table = Table(
        "Reach of the lattice",
        "`recover` with default options on one thread, Gaussian directions and points. A success is the "
        'status "solved" with the true points, to 1e-5.',
        ["d, k, n", "Values", "Successes", "Median time", "Longest"],
    )
    precise = [(20, 4, 220), (30, 4, 450), (100, 2, 600), (70, 4, 2200)][: 3 if quick else 4]
    cases = [((d, k, d + 1), f"{bits} bits", rounded(d, k, d + 1, bits)) for d, k, bits in precise]
    cases.append(((100, 2, 101), "exact products of 64-bit entries", exact_products))
    usual = [(30, 2, 31), (100, 2, 108), (150, 2, 176), (40, 3, 45), (30, 4, 38), (10, 6, 12), (5, 10, 7)]
    for shape in [*usual, (60, 2, 62), (100, 2, 105), (150, 2, 164), (30, 4, 35), (20, 6, 26)]:
        cases.append((shape, "float64", converted(*shape, np.asarray)))
    cases.append(((20, 3, 29), "float32", converted(20, 3, 29, np.float32)))
    cases.append(((20, 3, 29), "six decimals", converted(20, 3, 29, lambda values: values.round(6))))
    for shape, kind, make in cases:
        table.rows.append([str(shape)[1:-1], kind, *trials(make, seeds(rng, 3 if quick else 10))])
    for noise in (2e-15, 1e-10):
        cells = trials(magnitudes(100, 112, noise), seeds(rng, 3 if quick else 10), solver="recover_phase")
        table.rows.append(["100, 2, 112", f"magnitudes, unstated noise of {noise:g}", *cells])
    return table


def magnitudes(d, n, noise):
    def make(seed):
        directions, values, signal = labelled_gaussian(d, 1, n, noise, seed)
        return directions, np.abs(values[:, 0]), signal * np.sign(signal[0, np.abs(signal).argmax()])

    return make


def below_threshold(rng):
    table = Table(
        "Below the threshold of message passing",
        "`recover` with default options on one thread, float64, Gaussian directions and points. Failures run "
        "to the time limit. Written by `--long`.",
        ["d, k, n", "Successes", "Median time", "Longest"],
    )
    for shape in [(200, 2, 215), (300, 2, 332), (400, 2, 456), (150, 3, 225)]:
        table.rows.append([str(shape)[1:-1], *trials(converted(*shape, np.asarray), seeds(rng, 20))])
    return table


def large_ranks(rng):
    table = Table(
        "Large lattices",
        "`recover` on one thread with no time limit, from d + 1 measurements with the bits that `advise` "
        "names. Memory is the peak of the whole process so far, input included. Written by `--long`.",
        ["d, k", "Bits", "Solved", "Time", "Forecast", "Memory"],
    )
    for (d, k), seed in zip([(300, 2), (200, 4), (100, 9), (500, 2)], seeds(rng, 4), strict=True):
        advice = unproject.advise(d, k)
        data = unproject.simulate(d, k, d + 1, bits=advice.bits, rng=seed)
        result, seconds = timed(
            unproject.recover, data.directions, data.values, n_jobs=1, strict=False, time_limit=None
        )
        right = result.status == "solved" and unproject.matching_error(result.points, data.points) < 1e-12
        peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"
        times = map(duration, (seconds, advice.seconds_with_bits))
        table.rows.append([f"{d}, {k}", advice.bits, "yes" if right else "no", *times, peak])
        del data, result
    return table


def algorithm_1(data):
    """Algorithm 1's bases for a given log2 of beta, and the squared length that marks success."""
    d = data.points.shape[1]
    return lambda bits: unproject.reference.lattice_bases(data.directions, data.values, 2**bits), d + 1


def joint(data):
    frame = make_problem(make_design(data.directions), data.values).derived(make_frame)
    generators, equations = joint_lattice(Equations(frame, 1, 2000, Deadline(60)).terms)
    size = max(abs(entry) for entry in equations[:, 0]).bit_length()

    def bases(bits):
        return [np.hstack([generators.astype(object), equations >> size - bits]).tolist()]

    return bases, frame.n * frame.k * (frame.k - 1)


def best_library(bases, goal, start, deltas):
    """The time at the first Lovász constant, and the least of all, each near the smallest beta that works."""

    def attempt(name, delta, bits):
        seconds = 0.0
        for basis in bases(bits):
            reduced, spent = timed(LIBRARIES[name], basis, delta)
            seconds += spent
            if not any(sum(int(entry) ** 2 for entry in list(row)[:-1]) == goal for row in reduced):
                return None
        return seconds

    results = []
    for delta in deltas:
        bits = start
        while (seconds := attempt("python-flint", delta, bits)) is None:
            bits += start // 16
        results.append((seconds, "python-flint", delta, bits))
        start = bits
    _, _, delta, bits = min(results)
    # fpylll is timed at the same setting, and counts even if it needs a larger beta there.
    other = sum(timed(LIBRARIES["fpylll"], basis, delta)[1] for basis in bases(bits))
    return results[0], min(*results, (other, "fpylll", delta, bits))


def speed(rng, quick):
    table = Table(
        "Speed of the lattice",
        "One thread, kernels warm, n = d + 1. Ours is the whole `recover` call on fractions. The library's "
        "is its LLL calls alone, at the smallest β, in steps of 6%, that puts one solution anywhere in each "
        "basis: at its default δ, and at the best of 0.99, 0.9 and 0.75, where fpylll is timed too.",
        ["Library's lattice", "d, k, bits", "Library", "Its time", "Ours", "Ratio"],
    )
    cases = [("Algorithm 1", algorithm_1, 30, 450, 440), ("our joint lattice", joint, 50, 1200, 640)]
    for name, build, d, bits, start in cases[: 1 if quick else 2]:
        theirs, ours = [], []
        for seed in seeds(rng, 1):
            bases, goal = build(unproject.simulate(d, 4, d + 1, bits=2000, rng=seed))
            theirs.append(best_library(bases, goal, start, (0.99,) if quick else (0.99, 0.9, 0.75)))
            for data in (unproject.simulate(d, 4, d + 1, bits=bits, rng=each) for each in seeds(rng, 7)):
                result, seconds = timed(unproject.recover, data.directions, data.values, n_jobs=1)
                assert unproject.matching_error(result.points, data.points) < 1e-12
                ours.append(seconds)
        own = statistics.median(ours)
        for label, runs in zip(("default", "best"), zip(*theirs, strict=True), strict=True):
            seconds, library, delta, beta = sorted(runs)[len(runs) // 2]
            cells = [f"{library}, {label} δ = {delta}, β = 2^{beta}", duration(seconds), duration(own)]
            table.rows.append([name, f"{d}, 4, {bits}", *cells, f"{seconds / own:.0f}x"])
    return table


def subset_sums(rng, quick):
    table = Table(
        "Subset sum",
        "Random weights and a random half of them, 5 times; only successes are timed. The library is "
        "python-flint's LLL on the centred basis of Coster and others, at the δ of 0.75, 0.9 and 0.99 that "
        "is quickest among those with the most successes.",
        ["Weights, bits", "Found", "Ours", "Library's δ", "Library found", "Its time", "Ratio"],
    )
    for n, bits in [(60, 200), (120, 700)][: 1 if quick else 2]:
        ours, theirs = [], {0.75: [], 0.9: [], 0.99: []}
        for draw in map(random.Random, seeds(rng, 5)):
            weights, mask = ([draw.getrandbits(size) for _ in range(n)] for size in (bits, 1))
            target, signs = sum(compress(weights, mask)), [2 * taken - 1 for taken in mask]
            found, seconds = timed(unproject.subset_sum, weights, target)
            ours += [seconds] * (found.tolist() == mask)
            choices = np.vstack([2 * np.eye(n, dtype=int), np.ones(n, dtype=int)])
            basis = np.column_stack([choices, np.array([*weights, target], dtype=object) * n]).tolist()
            for delta, times in theirs.items():
                reduced, seconds = timed(LIBRARIES["python-flint"], basis, delta)
                times += [seconds] * any(row[:-1] in (signs, [-sign for sign in signs]) for row in reduced)
        delta = min(theirs, key=lambda each: (-len(theirs[each]), sum(theirs[each])))
        own, other = statistics.median(ours), statistics.median(theirs[delta])
        cells = [f"{len(ours)} of 5", duration(own), delta, f"{len(theirs[delta])} of 5", duration(other)]
        table.rows.append([f"{n}, {bits}", *cells, f"{other / own:.0f}x"])
    return table


def run(rng, quick):
    return [reach(rng, quick), speed(rng, quick), subset_sums(rng, quick)]


def run_long(rng):
    return [below_threshold(rng), large_ranks(rng)]
