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
        table.rows.append([str(shape)[1:-1], kind, *trials(make, seeds(rng, 3 if quick else 20))])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    table.method += f" The process had peaked at {peak:.0f} MB before the last row."
    if not quick:
        table.rows.append(["300, 2, 301", "4500 bits", *trials(rounded(300, 2, 301, 4500), seeds(rng, 20))])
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
        for seed in seeds(rng, 1 if quick else 3):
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
        "Random weights and a random half of them; medians of 5. The library is python-flint's LLL on the "
        "textbook basis of Lagarias and Odlyzko, at δ = 0.75.",
        ["Weights, bits", "Found", "Ours", "Library found", "Its time", "Ratio"],
    )
    for n, bits in [(60, 200), (120, 700)][: 1 if quick else 2]:
        runs = []
        for draw in map(random.Random, seeds(rng, 5)):
            weights, mask = (
                [draw.getrandbits(bits) for _ in range(n)],
                [draw.getrandbits(1) for _ in range(n)],
            )
            target = sum(compress(weights, mask))
            found, ours = timed(unproject.subset_sum, weights, target)
            basis = np.column_stack(
                [np.eye(n + 1, n, dtype=int), np.array([*weights, -target], dtype=object) * n]
            )
            reduced, theirs = timed(LIBRARIES["python-flint"], basis.tolist(), 0.75)
            runs.append(
                (
                    found.tolist() == mask,
                    ours,
                    any([abs(x) for x in row[:-1]] == mask for row in reduced),
                    theirs,
                )
            )
        found, ours, also, theirs = zip(*runs, strict=True)
        ours, theirs = statistics.median(ours), statistics.median(theirs)
        cells = [
            f"{sum(found)} of 5",
            duration(ours),
            f"{sum(also)} of 5",
            duration(theirs),
            f"{theirs / ours:.0f}x",
        ]
        table.rows.append([f"{n}, {bits}", *cells])
    return table


def run(rng, quick):
    return [reach(rng, quick), speed(rng, quick), subset_sums(rng, quick)]
