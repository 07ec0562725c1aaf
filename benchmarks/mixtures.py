"""Mixtures of linear regressions beside R's flexmix: speed, and how often the best fit is reached."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DOCS, Table, duration, outside_data, seeds, timed
from unproject import MixedLinearRegression, matching_error

SCRIPT = Path(__file__).with_name("_flexmix.R")
ABSENT = "not run: needs Rscript and flexmix"
NOISE = 0.1
SAME = 0.05
"""Log-likelihoods this close are one optimum."""


def run(rng, quick):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        tables = [*speed(rng, quick, path), *grouped(rng, quick, path), published(rng, quick, path)]
    return [*tables, awkward(rng, quick), noiseless(rng, quick)]


def picture(folder):
    """Saves the plot of the example in docs/mixtures.md, by running that example."""
    from unproject.plot import blank_figure, save_picture

    names = {}
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "mixtures.md").read_text(), flags=re.S)[0], names)
    save_picture(names["model"].plot(names["X"], names["y"], blank_figure()), str(folder / "mixture.png"))


def draw(rng, n, p, k, noise):
    table, slopes, labels = rng.standard_normal((n, p)), rng.standard_normal((k, p)), rng.integers(k, size=n)
    return table, np.vecdot(table, slopes[labels]) + noise * rng.standard_normal(n), slopes


def save(path, table, response, **more):
    header = ",".join([*(f"x{i + 1}" for i in range(table.shape[1])), "y", *more])
    np.savetxt(
        path, np.column_stack([table, response, *more.values()]), "%.17g", ",", header=header, comments=""
    )


@cache
def has_flexmix():
    check = ["Rscript", "-e", "library(flexmix)"]
    return bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode


def flexmix(path, k, classify, starts):
    """The seconds, the log-likelihood and the share classified rightly of each start, as three arrays."""
    command = ["Rscript", SCRIPT, path, str(k), classify, *(str(seed % 2**31) for seed in starts)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return np.array([line.split() for line in lines], dtype=float).T


def regress(path, k):
    command = [Path(sys.executable).with_name("unproject"), "regress", path, "--response", "y", "-k", str(k)]
    subprocess.run(command, capture_output=True, check=True)


def speed(rng, quick, path):
    fits = Table(
        "Mixtures of regressions: the fit",
        f"Gaussian features and slopes, noise {NOISE}. Our whole fit, with all its starts and its standard "
        "errors, against one start of flexmix timed inside R, with weighted or hard assignments, whichever "
        "succeeds more often or else is faster. Medians; in brackets, how many runs came within 1 of the "
        "best log-likelihood that any reached.",
        ["rows", "features", "k", "MixedLinearRegression", "flexmix, one start", "ratio"],
    )
    commands = Table(
        "Mixtures of regressions: the command",
        "The same tables as CSV files, from the start of the process to its end. The R script reads the file "
        "and runs one start.",
        ["rows", "features", "k", "unproject regress", "Rscript with flexmix", "ratio"],
    )
    sizes = [(200, 1, 2), (2_000, 5, 3), (20_000, 20, 3), (60_000, 10, 4)]
    for n, p, k in sizes[::2] if quick else sizes:
        table, response, _ = draw(rng, n, p, k, NOISE)
        save(path, table, response)
        starts = seeds(rng, 1 if quick else 3 if n > 50_000 else 5)
        runs = [timed(MixedLinearRegression(k, random_state=seed).fit, table, response) for seed in starts]
        ours = np.array([(seconds, model.log_likelihood_) for model, seconds in runs]).T
        whole = np.median([timed(regress, path, k)[1] for _ in starts[:3]])
        if not has_flexmix():
            fits.rows.append([f"{n:,}", p, k, outcome(ours, ours[1].max()), ABSENT, ""])
            commands.rows.append([f"{n:,}", p, k, duration(whole), ABSENT, ""])
            continue
        cells, setting = beside_flexmix(ours, path, k, starts)
        fits.rows.append([f"{n:,}", p, k, *cells])
        script = np.median([timed(flexmix, path, k, setting, [seed])[1] for seed in starts[:3]])
        commands.rows.append([f"{n:,}", p, k, duration(whole), duration(script), f"{script / whole:.1f}x"])
    return fits, commands


def beside_flexmix(ours, path, k, starts):
    """The cells that compare our runs with flexmix at its better setting, and that setting."""
    peers = {classify: flexmix(path, k, classify, starts) for classify in ("weighted", "hard")}
    best = max(runs[1].max() for runs in [ours, *peers.values()])
    setting = min(peers, key=lambda way: (-np.sum(peers[way][1] > best - 1), np.median(peers[way][0])))
    ratio = np.median(peers[setting][0]) / np.median(ours[0])
    return [outcome(ours, best), f"{outcome(peers[setting], best)}, {setting}", f"{ratio:.1f}x"], setting


def outcome(runs, best):
    seconds, scores, *_ = runs
    return f"{duration(np.median(seconds))} ({np.sum(scores > best - 1)}/{len(scores)})"


def subjects(rng, count, gap):
    groups = np.repeat(np.arange(count), 10)
    x, labels = rng.standard_normal(len(groups)), rng.integers(2, size=count)[groups]
    lines = np.array([x, gap + x / 2])
    response = np.choose(labels, lines) + rng.standard_normal(len(x))
    misfits = [np.bincount(groups, (response - line) ** 2) for line in lines]
    return x[:, None], response, groups, labels, np.argmin(misfits, axis=0)[groups]


def grouped(rng, quick, path):
    fits = Table(
        "Mixtures of regressions: groups",
        "Subjects of 10 rows on one of two lines, 1 + x/2 and x, with noise 1. Times are as above, "
        "with flexmix's `y ~ x | id`.",
        ["subjects", "MixedLinearRegression", "flexmix, one start", "ratio"],
    )
    for count in (100,) if quick else (100, 2000):
        (table, response, groups, *_), starts = subjects(rng, count, 1), seeds(rng, 5 if quick else 15)
        runs = [
            timed(MixedLinearRegression(random_state=seed).fit, table, response, groups=groups)
            for seed in starts
        ]
        ours = np.array([(seconds, model.log_likelihood_) for model, seconds in runs]).T
        save(path, table, response, id=groups)
        cells = [outcome(ours, ours[1].max()), ABSENT, ""]
        fits.rows.append(
            [f"{count:,}", *(beside_flexmix(ours, path, 2, starts)[0] if has_flexmix() else cells)]
        )
    return fits, classified(rng, 1 if quick else 10, path)


def classified(rng, count, path):
    result = Table(
        "Mixtures of regressions: classifying subjects",
        f"The share of rows given their true component, over {count} tables of 100 such subjects. The true "
        "parameters classify best on average, so their column is what the data allows: the second pair "
        "of lines is far enough apart to allow 97%. flexmix has three starts.",
        ["lines", "true parameters", "with groups", "flexmix with groups", "without groups"],
    )
    for gap in (1, 1.15):
        shares = []
        for seed in seeds(rng, count):
            table, response, groups, labels, best = subjects(rng, 100, gap)
            model, ours = MixedLinearRegression(random_state=seed), []
            for given in (groups, None):
                found = model.fit(table, response, groups=given).membership(table, response, given)
                ours.append(0.5 + abs(np.mean(found.argmax(axis=1) == labels) - 0.5))
            save(path, table, response, id=groups, line=labels)
            _, scores, theirs = (
                flexmix(path, 2, "weighted", seeds(rng, 3)) if has_flexmix() else [[np.nan]] * 3
            )
            shares.append([np.mean(best == labels), ours[0], theirs[np.argmax(scores)], ours[1]])
        cells = [ABSENT if np.isnan(share) else f"{share:.1%}" for share in np.mean(shares, axis=0)]
        result.rows.append([f"{gap:g} + x/2 and x", *cells])
    return result


def awkward(rng, quick):
    count = 3 if quick else 60
    result = Table(
        "Mixtures of regressions: awkward tables",
        f"Fresh tables, of {count}, on which the fit did the right thing. Features and slopes are Gaussian.",
        ["table", "right", "default", "outliers=False"],
    )

    def with_outliers():
        table, response, _ = draw(rng, 200, 2, 2, NOISE)
        table[:10], response[:10] = rng.normal(4, 0.3, (10, 2)), rng.normal(30, 3, 10)
        return table, response

    def one_line(n, errors):
        table = rng.standard_normal((n, 1))
        return table, table[:, 0] + errors

    cases = [
        (
            "Two lines, 50 rows",
            "nothing is set aside",
            2,
            lambda: draw(rng, 50, 1, 2, 0.3)[:2],
            lambda model, _: not model.outliers_.any(),
        ),
        (
            "Two lines, 10 of 200 rows far off in x and y",
            "no sigma is over twice the noise",
            2,
            with_outliers,
            lambda model, _: model.sigma_.max() < 2 * NOISE,
        ),
        (
            "One line, 300 rows, Student's t on 3 degrees of freedom",
            '"auto" gives one line',
            "auto",
            lambda: one_line(300, rng.standard_t(3, 300)),
            lambda model, _: model.n_components_ == 1,
        ),
        (
            "One line, noise 0.3, 2 of 20 rows 6 above it, k = 2",
            "no sigma under 0.1 without a warning",
            2,
            lambda: one_line(20, rng.normal(6.0 * (np.arange(20) < 2), 0.3)),
            lambda model, warned: warned or model.sigma_.min() > 0.1,
        ),
    ]
    for name, right, k, make, is_right in cases:
        scores = {True: 0, False: 0}
        for seed in seeds(rng, count):
            rows = make()
            for outliers in scores:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    model = MixedLinearRegression(k, random_state=seed, outliers=outliers).fit(*rows)
                scores[outliers] += bool(is_right(model, bool(caught)))
        result.rows.append([name, right, *scores.values()])
    return result


def published(rng, quick, path):
    count, folder = 3 if quick else 20, outside_data()
    result = Table(
        "Mixtures of regressions: published data",
        f"Two components, `outliers=False`. Runs of {count} that came within {SAME} of the best "
        "log-likelihood that mixtools or flexmix reached over many starts, or passed it.",
        ["data", "their best", "our median", "MixedLinearRegression", "flexmix, one start"],
    )
    if folder is None:
        result.rows.append(["not run: UNPROJECT_DATA does not name a folder", "", "", "", ""])
        return result
    for name, known in json.loads((folder / "regression_best_fits.json").read_text()).items():
        columns, starts = pd.read_csv(folder / f"{name}.csv"), seeds(rng, count)
        table, response = columns[[known["feature"]]].to_numpy(), columns[known["response"]].to_numpy()
        models = [
            MixedLinearRegression(random_state=seed, outliers=False).fit(table, response) for seed in starts
        ]
        ours, target = np.array([model.log_likelihood_ for model in models]), known["log_likelihood"]
        save(path, table, response)
        theirs = np.sum(flexmix(path, 2, "weighted", starts)[1] > target - SAME) if has_flexmix() else ABSENT
        result.rows.append(
            [name, f"{target:.2f}", f"{np.median(ours):.2f}", np.sum(ours > target - SAME), theirs]
        )
    return result


def noiseless(rng, quick):
    count = 2 if quick else 20
    result = Table(
        "Mixtures of regressions: noiseless data",
        f"Gaussian features and slopes. Exact means a relative error under 1e-12, over {count} fresh tables.",
        ["rows", "features", "k", "exact", "median time"],
    )
    for n, p, k in [(1500, 50, 3), (750, 50, 3), (2000, 20, 6)]:
        exact, times = 0, []
        for seed in seeds(rng, count):
            table, response, slopes = draw(rng, n, p, k, 0)
            model, seconds = timed(MixedLinearRegression(k, random_state=seed).fit, table, response)
            exact += matching_error(model.coef_, slopes) < 1e-12
            times.append(seconds)
        result.rows.append([f"{n:,}", p, k, f"{exact}/{count}", duration(np.median(times))])
    return result


if __name__ == "__main__":
    picture(DOCS / "images")
