"""Accuracy and standard errors under noise, and whether "solved" is ever wrong."""

import statistics

import numpy as np

import unproject
from benchmarks._cases import gaussian, labelled_gaussian, z_scores
from benchmarks.common import Table, duration, seeds, timed


def accuracy(rng, quick):
    table = Table(
        "Accuracy under noise",
        "Points of unit length, noise not given, default options on one thread. The error is over that of "
        "least squares with the true labels. Coverage is the share of coordinates within 1.96 standard "
        "errors.",
        ["d, k, noise, n", "Solved", "Median error ratio", "Coverage", "Median time"],
    )
    for d, k, noise, n in [(50, 4, 0.1, 300), (50, 4, 0.3, 20000), (20, 3, 1.0, 20000), (10, 30, 0.01, 160)]:
        solved, ratios, scores, times = 0, [], [], []
        for seed in seeds(rng, 4 if quick else 10):
            directions, labelled, truth = labelled_gaussian(d, k, n, noise, seed)
            result, seconds = timed(unproject.recover, directions, np.sort(labelled), n_jobs=1, strict=False)
            oracle = np.linalg.lstsq(directions, labelled)[0].T
            ratios.append(
                unproject.matching_error(result.points, truth) / unproject.matching_error(oracle, truth)
            )
            solved += result.status == "solved"
            scores.append(z_scores(result, truth))
            times.append(seconds)
        cells = [
            f"{solved} of {len(times)}",
            f"{np.median(ratios):.2f}",
            f"{np.mean(np.array(scores) < 1.96):.1%}",
        ]
        table.rows.append([f"{d}, {k}, {noise}, {n}", *cells, duration(statistics.median(times))])
    return table


def draw_instance(rng, kind):
    """A small problem with anything from too few measurements to plenty."""
    d, k = int(rng.choice([2, 3, 5, 8, 12, 20, 40])), int(rng.choice([2, 2, 3, 4, 6, 10]))
    spare = int(np.exp(rng.uniform(0, np.log(1.5 * d * k + 10))))
    noise = 10 ** rng.uniform(-4, 0) if kind.startswith("noisy") else 0.0
    directions, values, truth = gaussian(d, k, d + spare, noise)(rng.integers(2**62))
    if kind == "rounded":
        values = values.round(int(rng.integers(2, 8)))
    if kind == "noisy, centred":
        values, truth = values - values.mean(axis=1, keepdims=True), truth - truth.mean(axis=0)
    if kind == "from no points":
        values = rng.standard_normal(values.shape) * np.linalg.norm(directions, axis=1, keepdims=True)
    return directions, values, truth, noise if kind == "noisy, noise given" else None


def is_wrong(result, truth, kind):
    if kind == "from no points":
        return True
    return (
        unproject.matching_error(result.points, truth) > 1e-9
        if kind == "clean"
        else z_scores(result, truth).max() > 6
    )


def honesty(rng, quick):
    table = Table(
        "Honesty",
        "Random shapes with d from 2 to 40, k from 2 to 10, and from one spare measurement to plenty; "
        "noise from 1e-4 to 1; a time limit of 0.15 s, so that many searches end early. Wrong means an "
        "error above 1e-9 on clean data, and otherwise a coordinate more than 6 standard errors off. "
        "Centred rows, like magnitudes, give no independent estimate of the noise.",
        ["Data", "Instances", "Solved", "Solved but wrong"],
    )
    kinds = {"clean": 300, "rounded": 120, "noisy": 200, "noisy, noise given": 120, "noisy, centred": 120}
    for kind, count in (kinds | {"from no points": 80}).items():
        count, solved, wrong = count // (10 if quick else 1), 0, 0
        for _ in range(count):
            directions, values, truth, noise = draw_instance(rng, kind)
            result = unproject.recover(
                directions, values, noise=noise, time_limit=0.15, n_jobs=1, strict=False
            )
            solved += result.status == "solved"
            wrong += result.status == "solved" and is_wrong(result, truth, kind)
        table.rows.append([kind, count, solved, wrong])
    return table


def run(rng, quick):
    return [accuracy(rng, quick), honesty(rng, quick)]
