"""Clean data of every shape: what each method reaches, and speed beside optimal transport."""

import statistics
import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import ot
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import unproject
from benchmarks._cases import gaussian
from benchmarks.common import Table, duration, seeds, timed, trials

ALONE = {"n_jobs": 1, "strict": False}
CURVES = (
    "auto",
    "lattice",
    "guided-lattice",
    "message-passing",
    "douglas-rachford",
    "lifted",
    "moments",
    "alternating",
    "join",
)


def barycenter(directions, values, seed, tolerance=1e-7):
    """POT's generalised Wasserstein barycenter of the measurements, from one random start."""
    (n, d), k = directions.shape, values.shape[1]
    start = np.random.default_rng(seed).standard_normal((k, d)) * values.std() / np.sqrt(d)
    measures, masses = list(values[:, :, None]), [np.full(k, 1 / k)] * n
    return ot.lp.generalized_free_support_barycenter(
        measures, masses, list(directions[:, None]), k, Y_init=start, stopThr=tolerance
    )


def barycenter_times(make, chosen, tolerance):
    """The times of POT's successful runs."""
    times = []
    for seed in chosen:
        directions, values, truth = make(seed)
        found, seconds = timed(barycenter, directions, values, seed + 1, tolerance)
        times += [seconds] * bool(unproject.matching_error(found, truth) < 1e-5)
    return times


def best_tolerance(make, chosen):
    """POT's stopping threshold with the most successes and, among those, the least time."""
    runs = {tolerance: barycenter_times(make, chosen, tolerance) for tolerance in (1e-7, 1e-5, 1e-3, 1e-2)}
    return min(runs, key=lambda tolerance: (-len(runs[tolerance]), sum(runs[tolerance])))


def shapes(rng, quick):
    table = Table(
        "Clean data of every shape",
        "`recover` with default options on one thread, float64, Gaussian directions and points. "
        'A success is "solved" with the true points.',
        ["d, k, n", "Successes", "Median time", "Longest"],
    )
    few = [(400, 2, 500), (200, 3, 340), (200, 4, 460), (200, 6, 800)]
    many = [(10, 10, 30), (10, 30, 80), (8, 100, 150), (32, 16, 200), (64, 32, 900)]
    for shape in [*few, *many, (3, 1000, 4), (2, 3000, 4), (5, 100, 7)]:

        def make(seed, shape=shape):
            data = unproject.simulate(*shape, rng=seed)
            return data.directions, data.values, data.points

        table.rows.append([str(shape)[1:-1], *trials(make, seeds(rng, 2 if quick else 10))])
    return table


def speed(rng, quick):
    table = Table(
        "Speed beside POT",
        "One thread. POT is `generalized_free_support_barycenter` from one start, at the best of four "
        "stopping thresholds on other seeds; only its successful runs are timed. "
        "Ours is the whole `recover` call, verdict included.",
        [
            "d, k, n",
            "POT's threshold",
            "POT solved",
            "Its median time",
            "Ours solved",
            "Our median time",
            "Ratio",
        ],
    )
    for shape in [(10, 4, 200), (30, 3, 900)][: 1 if quick else 2]:
        ours, chosen = [], seeds(rng, 5 if quick else 10)
        tolerance = best_tolerance(gaussian(*shape), seeds(rng, 4))
        theirs = barycenter_times(gaussian(*shape), chosen, tolerance)
        for seed in chosen:
            directions, values, truth = gaussian(*shape)(seed)
            result, seconds = timed(unproject.recover, directions, values, n_jobs=1)
            ours += [seconds] * bool(unproject.matching_error(result.points, truth) < 1e-5)
        slow, fast = statistics.median(theirs), statistics.median(ours)
        cells = [
            f"{tolerance:g}",
            f"{len(theirs)} of {len(chosen)}",
            duration(slow),
            f"{len(ours)} of {len(chosen)}",
            duration(fast),
        ]
        table.rows.append([str(shape)[1:-1], *cells, f"{slow / fast:.0f}x"])
    return table


def succeeds(name, directions, values, truth, seed):
    found, tolerance = np.empty((0, truth.shape[1])), 1e-5
    if name == "POT":
        found = barycenter(directions, values, seed + 1)
    with suppress(unproject.RecoveryError), warnings.catch_warnings(action="ignore"):
        if name == "published moments":
            found, tolerance = unproject.reference.moment_recover(directions, values), 0.3
        elif name == "published lattice":
            found = unproject.reference.lattice_recover(directions, values)
        elif name in CURVES:
            found = unproject.recover(directions, values, method=name, time_limit=0.15, n_jobs=1).points
    return unproject.matching_error(found, truth) < tolerance


def curves(rng, quick):
    d, k, ratios = 30, 4, [1.05, 1.2, 1.5, 2, 3, 4, 6, 10, 16, 30, 100, 300]
    table = Table(
        "Success against the number of measurements",
        f"d = {d}, k = {k}, float64, 0.15 s a run, one start for POT. Entries are the share of runs that "
        "found the true points; the unpolished published moments need only come within 30%. A dash "
        "was not run: a method stops after two sizes without a failure, or where more rows cannot help it.",
        ["Method", *(f"n/d = {ratio}" if ratio == ratios[0] else ratio for ratio in ratios)],
    )
    chosen, rates = seeds(rng, 2 if quick else 5), {}
    for name in (*CURVES, "POT", "published lattice", "published moments"):
        rates[name] = row = []
        for ratio in ratios:
            # Algorithm 1 reads only d + 1 rows, so more of them change nothing.
            if row[-2:] == [1, 1] or np.isnan(row).any() or (name == "published lattice" and row):
                row.append(np.nan)
            else:
                make = gaussian(d, k, round(d * ratio))
                row.append(np.mean([succeeds(name, *make(seed), seed) for seed in chosen]))
        table.rows.append([name, *("-" if np.isnan(rate) else f"{rate:.1f}" for rate in row)])

    def draw(folder):
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.6), layout="constrained")
        axes = figure.subplots()
        shown = axes.imshow(list(rates.values()), cmap="Blues", vmin=0, vmax=1.15, aspect="auto")
        for place in np.argwhere(np.isnan(list(rates.values()))):
            axes.text(*place[::-1], "-", ha="center", va="center", color="gray")
        axes.set_xticks(range(len(ratios)), ratios)
        axes.set_yticks(range(len(rates)), rates)
        axes.set(
            xlabel="measurements per dimension, n / d",
            title=f"Share of runs solved, d = {d}, k = {k}, float64 (- not run)",
        )
        figure.colorbar(shown, boundaries=np.linspace(0, 1, 11), ticks=[0, 0.5, 1])
        figure.savefig(folder / "reach.png", dpi=110)
        return "reach.png"

    table.draw = draw
    return table


def same_points(found, truth):
    """`matching_error` is quadratic in the number of points."""
    return len(found) == len(truth) and KDTree(found).query(truth)[0].max() < 1e-4


def many_points(rng, quick):
    table = Table(
        "Many points",
        "`recover` with default options on one thread, Gaussian points in three dimensions. Memory is the "
        "peak of what one further call allocates.",
        ["Points, directions", "Values", "Successes", "Median time", "Memory"],
    )
    cases = [(2048, 8, np.float32), (5000, 8, np.float32), (10_000, 5, np.float64)]
    for k, n, kind in cases[: 1 if quick else 3]:
        runs = []
        for data in (unproject.simulate(3, k, n, rng=seed) for seed in seeds(rng, 3)):
            result, seconds = timed(unproject.recover, data.directions, data.values.astype(kind), **ALONE)
            runs.append((result.status == "solved" and same_points(result.points, data.points), seconds))
        tracemalloc.start()
        unproject.recover(data.directions, data.values.astype(kind), **ALONE)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        right, times = zip(*runs, strict=True)
        cells = [f"{sum(right)} of 3", duration(statistics.median(times)), f"{peak / 1e6:.0f} MB"]
        table.rows.append([f"{k:,}, {n}", kind.__name__, *cells])
    return table


def binary_images(rng, quick):
    table = Table(
        "Binary images",
        "64 x 64 pixels of smoothed noise, 40% of them set, seen along 6 lattice directions. Points may "
        'coincide, so such images have rivals: a true rival is an "ambiguous" result\'s other set of points '
        "with exactly the same values.",
        ["Smoothing", "Image recovered", "Solved, or with a true rival", "Median time"],
    )
    directions = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (1, 2), (2, 1)], dtype=float)
    for width in (5, 3):
        runs = []
        for seed in seeds(rng, 2 if quick else 10):
            field = gaussian_filter(np.random.default_rng(seed).standard_normal((64, 64)), width)
            truth = np.argwhere(field > np.quantile(field, 0.6)) * 1.0
            values = np.sort(directions @ truth.T, axis=1)
            result, seconds = timed(unproject.recover, directions, values, time_limit=10, **ALONE)
            right = same_points(result.points, truth)
            rivals = [
                np.allclose(np.sort(directions @ other.T, axis=1), values) for other in result.alternatives
            ]
            runs.append((right, right if result.status == "solved" else any(rivals), seconds))
        right, honest, times = zip(*runs, strict=True)
        counts = [f"{sum(column)} of {len(runs)}" for column in (right, honest)]
        table.rows.append([f"{width} px", *counts, duration(statistics.median(times))])
    return table


def run(rng, quick):
    return [each(rng, quick) for each in (shapes, many_points, binary_images, speed, curves)]
