"""Whether "solved" is ever wrong on data that is off the model, and whether the probabilities come true."""

import re
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

import unproject
from benchmarks import _instruments as lab
from benchmarks import _off_model, _off_model_lists, _rigs
from benchmarks.common import Table, seeds

BANDS = (0.5, 0.8, 0.95, 0.995, 1.0)


def outcomes(rng, draw, count, time_limit):
    """For each case of a kind: the case, its result, which points are real, and which are covered."""
    for seed in seeds(rng, count):
        case = draw(own := np.random.default_rng(seed))
        result = case.solve(own, time_limit=time_limit)
        yield case, result, *case.marks(result)


def off_model(rng, quick):
    table = Table(
        "Honesty off the model",
        "Each kind of `benchmarks/_off_model.py` (rows) and `_off_model_lists.py` (images and lists), with "
        "default options and a time limit of 2 s. Wrong means that a point is false or lacking. The kinds "
        "that are never solved have more than one answer, or wrong views. Covered points lie within 6 "
        "standard errors. The last column counts the messages that name the cause, where there is one.",
        ["Kind", "Cases", "Solved", "Solved but wrong", "Reliable points", "False", "Not covered", "Named"],
    )
    kinds = {name: (each[0], "") for name, each in _off_model.KINDS.items() if name != "near_threshold"}
    for name, (draw, cause) in (
        kinds | {name: each[::2] for name, each in _off_model_lists.KINDS.items()}
    ).items():
        totals, count = np.zeros(6, int), 3 if quick else 25
        for case, result, real, covered in outcomes(rng, draw, count, 2):
            solved, sure = result.status == "solved", result.reliable
            wrong, named = solved and not case.is_right(result), bool(re.search(cause, result.message))
            totals += [solved, wrong, sure.sum(), (sure & ~real).sum(), (sure & real & ~covered).sum(), named]
        table.rows.append([name.replace("_", " "), count, *totals[:5].tolist(), totals[5] if cause else ""])
    return table


def are_real(result, truth):
    """Which points have a true one within six standard errors in every coordinate."""
    near = truth[KDTree(truth).query(result.points, min(len(truth), 4))[1]].reshape(
        len(result.points), -1, truth.shape[1]
    )
    return (np.abs(near - result.points[:, None]) <= 6 * result.stderr[:, None]).all(axis=2).any(axis=1)


def on_strips(rng, count, hits, **faults):
    sims = [lab.strips(rng, int(rng.integers(*hits)), (0, 60, 120), **faults) for _ in range(count)]
    results = unproject.recover_many(
        sims[0].directions, [sim.values for sim in sims], noise=lab.GEM_NOISE, n_jobs=1
    )
    return [
        (each.probability, are_real(each, sim.points))
        for each, sim in zip(results, sims, strict=True)
        if len(each.points)
    ]


def on_images(rng, count):
    for _ in range(count):
        cameras = _rigs.rig(3)
        points, pixels, _ = _rigs.frame(cameras, int(rng.integers(1000, 12_000)), rng)
        result = unproject.recover(cameras, pixels, noise=0.2, strict=False)
        yield result.probability, are_real(result, points)


def reliability(rng, quick):
    scale = 10 if quick else 1
    rows = outcomes(rng, _off_model.KINDS["near_threshold"][0], 300 // scale, 0.4)
    sets = {
        "Strips": on_strips(rng, 1500 // scale, (20, 33)),
        "Strips with faults": on_strips(rng, 3000 // scale, (6, 14), missing=0.05, clutter=0.1),
        "Crowded images": on_images(rng, 20 // scale),
        "Rows near the threshold": ((result.probability, real) for _, result, real, _ in rows),
    }
    table = Table(
        "Reliability of the probabilities",
        "Strips: three planes, 20 to 32 hits, or 6 to 13 with 5% missing and 10% strays, in a batch. Images: "
        "three cameras, 1,000 to 12,000 particles. Rows: d from 3 to 12 and k from 2 to 6, with just enough "
        "noisy rows to tell the points from chance, and a time limit of 0.4 s. A point is real if a true one "
        "is within 6 standard errors.",
        ["Data", "Probability", "Points", "Mean probability", "Share that is real"],
    )
    curves = {}
    for name, found in sets.items():
        probability, real = map(np.concatenate, zip(*found, strict=True))
        for low, high in pairwise(BANDS):
            if (band := (low < probability) & (probability <= high)).any():
                pair = probability[band].mean(), real[band].mean()
                curves.setdefault(name, []).append((*pair, band.sum()))
                table.rows.append(
                    [name, f"{low} to {high:g}", int(band.sum()), *(f"{each:.4f}" for each in pair)]
                )
    table.draw = lambda folder: draw(curves, folder)
    return table


def draw(curves, folder):
    from unproject.plot import blank_figure, save_picture

    figure = blank_figure()
    figure.set_size_inches(6.4, 5)
    axes = figure.subplots()
    axes.plot([0.5, 0.9999], [0.5, 0.9999], color="0.6", lw=1, label="Perfect")
    for (name, curve), marker in zip(curves.items(), "osD^", strict=False):
        stated, real, counts = np.transpose(curve)
        # A band without a false point is drawn as if it had half of one.
        axes.plot(
            np.minimum(stated, 0.9999),
            np.minimum(real, 1 - 0.5 / np.minimum(counts, 5000)),
            marker=marker,
            label=name,
        )
    ticks = [0.5, 0.8, 0.95, 0.99, 0.999, 0.9999]
    axes.set(xscale="logit", yscale="logit", xlabel="mean probability", ylabel="share that is real")
    axes.minorticks_off()
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(ticks, map(str, ticks))
    axes.legend(frameon=False)
    save_picture(figure, str(folder / "reliability.png"))
    return "reliability.png"


def run(rng, quick):
    return [off_model(rng, quick), reliability(rng, quick)]
