"""Clean data of every shape: what each method reaches, and speed beside optimal transport."""

import statistics
import warnings
from contextlib import suppress

import numpy as np
import ot

import unproject
from benchmarks._cases import gaussian
from benchmarks.common import Table, duration, seeds, timed, trials

CURVES = (
    "auto",
    "lattice",
    "message-passing",
    "douglas-rachford",
    "lifted",
    "moments",
    "alternating",
    "join",
)


def barycenter(directions, values, seed):
    """POT's generalised Wasserstein barycenter of the measurements, from one random start."""
    (n, d), k = directions.shape, values.shape[1]
    start = np.random.default_rng(seed).standard_normal((k, d)) * values.std() / np.sqrt(d)
    measures, masses = list(values[:, :, None]), [np.full(k, 1 / k)] * n
    return ot.lp.generalized_free_support_barycenter(
        measures, masses, list(directions[:, None]), k, Y_init=start
    )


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

        table.rows.append([str(shape)[1:-1], *trials(make, seeds(rng, 2 if quick else 20))])
    return table


def speed(rng, quick):
    table = Table(
        "Speed beside POT",
        "One thread. POT is `generalized_free_support_barycenter` from one start; only its successful runs "
        "are timed. Ours is the whole `recover` call, verdict included.",
        ["d, k, n", "POT solved", "Its median time", "Ours solved", "Our median time", "Ratio"],
    )
    for shape in [(10, 4, 200), (30, 3, 900)][: 1 if quick else 2]:
        theirs, ours, chosen = [], [], seeds(rng, 5 if quick else 20)
        for seed in chosen:
            directions, values, truth = gaussian(*shape)(seed)
            found, seconds = timed(barycenter, directions, values, seed + 1)
            theirs += [seconds] * bool(unproject.matching_error(found, truth) < 1e-5)
            result, seconds = timed(unproject.recover, directions, values, n_jobs=1)
            ours += [seconds] * bool(unproject.matching_error(result.points, truth) < 1e-5)
        slow, fast = statistics.median(theirs), statistics.median(ours)
        cells = [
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
        "found the true points; the unpolished published moments need only come within 30%. A method is "
        "taken to keep succeeding, and is not run again, after two sizes without a failure.",
        ["Method", *(f"n/d = {ratio}" if ratio == ratios[0] else ratio for ratio in ratios)],
    )
    chosen, rates = seeds(rng, 2 if quick else 10), {}
    for name in (*CURVES, "POT", "published lattice", "published moments"):
        rates[name] = row = []
        for ratio in ratios:
            # Algorithm 1 reads only d + 1 rows, so more of them change nothing.
            if row[-2:] == [1, 1] or (name == "published lattice" and row):
                row.append(row[-1])
            else:
                make = gaussian(d, k, round(d * ratio))
                row.append(np.mean([succeeds(name, *make(seed), seed) for seed in chosen]))
        table.rows.append([name, *(f"{rate:.1f}" for rate in row)])

    def draw(folder):
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.6), layout="constrained")
        axes = figure.subplots()
        shown = axes.imshow(list(rates.values()), cmap="Blues", vmin=0, vmax=1.15, aspect="auto")
        axes.set_xticks(range(len(ratios)), ratios)
        axes.set_yticks(range(len(rates)), rates)
        axes.set(
            xlabel="measurements per dimension, n / d",
            title=f"Share of runs solved, d = {d}, k = {k}, float64",
        )
        figure.colorbar(shown, boundaries=np.linspace(0, 1, 11), ticks=[0, 0.5, 1])
        figure.savefig(folder / "reach.png", dpi=110)
        return "reach.png"

    table.draw = draw
    return table


def run(rng, quick):
    return [shapes(rng, quick), speed(rng, quick), curves(rng, quick)]
