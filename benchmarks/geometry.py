"""Geometry that is only roughly known, and cameras on measured data."""

import statistics
from collections import Counter

import numpy as np
import pandas as pd

import unproject
from benchmarks._geometry import knocked, particles, rig, score, tilt_series
from benchmarks.common import Table, duration, outside_data, seeds, timed
from unproject._planning.refine.adjust import adjust, residuals
from unproject._planning.refine.geometry import Geometry, link

OPTIONS = {"strict": False, "n_jobs": 1}
TRACEABLE = 0.25
"""A bead is traceable if it was picked in this share of the images."""


def run(rng, quick):
    warm = tilt_series(10, 21, 0)
    unproject.recover(warm.given, warm.values, refine=True, **OPTIONS)
    tables = [series(rng, quick), cameras(rng, quick), rows(rng, quick)]
    return tables + ([measured(folder, rng)] if (folder := outside_data()) else [])


def true_residual(case):
    """The root mean square misfit of the fit that is given the true links."""
    values = unproject.Observations(case.values).values
    places = np.full((len(values), len(case.points)), -1)
    for row, labels in zip(places, case.labels, strict=True):
        row[labels[labels >= 0]] = np.flatnonzero(labels >= 0)
    links, parts = link(case.points, places, values), case.truth.parts(256.0)
    del parts["stretch"]
    fit = adjust(Geometry(case.truth, parts, {}), links.take(links.seen.sum(axis=0) > 2))
    return np.sqrt((residuals(fit.geometry, fit.links) ** 2).sum() / np.count_nonzero(fit.links.weights))


def series(rng, quick):
    table = Table(
        "Raw tilt series",
        "Images of 512 pixels from -55 to 65 degrees, with noise 0.26 px, 20% of the picks missing, as many "
        "strays as beads, shifts up to 51 px, the axis given 5 degrees off and drifting by 1, scales from "
        "0.998 to 1.011 and angles off by 0.3 degrees. Neither k nor the noise is given. A series passes if "
        "every bead picked in a quarter of the images is reliable, none is false, 99.5% of the links made "
        "are right, and the residual is within 10% of that of the fit with the true links.",
        [
            "Beads",
            "Images",
            "Passed",
            "Links right",
            "True picks linked",
            "Images not aligned",
            "Median time",
        ],
    )
    for beads, images, count in (10, 41, 20), (25, 61, 20), (60, 51, 20), (200, 61, 10):
        totals, times = Counter(), []
        for seed in seeds(rng, 3 if quick else count):
            case = tilt_series(beads, images, seed)
            result, seconds = timed(unproject.recover, case.given, case.values, refine=True, **OPTIONS)
            found = score(result, case, TRACEABLE * images)
            passed = not found.lost and not found.false and found.right >= 0.995 * found.links
            totals.update(vars(found), passed=int(passed and result.residual < 1.1 * true_residual(case)))
            totals.update(picks=sum((labels >= 0).sum() for labels in case.labels))
            totals.update(unaligned=((result.assignment >= 0).sum(axis=1) < 2).sum())
            times.append(seconds)
        shares = [f"{totals['right'] / max(totals[name], 1):.2%}" for name in ("links", "picks")]
        passes, unaligned = (
            f"{totals['passed']} of {len(times)}",
            f"{totals['unaligned']} of {images * len(times)}",
        )
        table.rows.append([beads, images, passes, *shares, unaligned, duration(statistics.median(times))])
    return table


def cameras(rng, quick):
    table = Table(
        "Cameras that have been knocked",
        "Each camera is turned and moved so that the scene shifts by up to 10 px. Noise 0.2 px, not given; "
        "5% missing and 5% strays. Each cell has the reliable points that are true and, in brackets, false.",
        [
            "Cameras",
            "Frames x particles",
            "True calibration",
            "Knocked, refined",
            "Noise found",
            "Median time",
        ],
    )
    for n, frames, k in (4, 1, 500), (3, 1, 500), (4, 100, 10):
        totals, levels, times = {False: Counter(), True: Counter()}, [], []
        for draw in map(np.random.default_rng, seeds(rng, 2 if quick else 5)):
            truth = rig(n, [-0.2, 0.05, 0, 0])
            cases = [particles(truth, k, draw) for _ in range(frames)]
            for refine, given in (False, truth), (True, knocked(truth, 10, draw)):
                if frames == 1:
                    result, seconds = timed(
                        unproject.recover, given, cases[0].values, refine=refine, **OPTIONS
                    )
                    results = [result]
                else:
                    events = [case.values for case in cases]
                    results, seconds = timed(unproject.recover_many, given, events, refine=refine, n_jobs=1)
                for result, case in zip(results, cases, strict=True):
                    totals[refine].update(vars(score(result, case, 3)))
            levels.append(np.nanmedian([result.noise for result in results]))
            times.append(seconds)
        cells = [f"{each['found']:,} ({each['false']})" for each in totals.values()]
        noise = f"{min(levels):.3f} to {max(levels):.3f}"
        table.rows.append([n, f"{frames} x {k}", *cells, noise, duration(statistics.median(times))])
    return table


def rows(rng, quick):
    table = Table(
        "Scalar rows with unknown offsets",
        "(d, k, n) = (20, 4, 120), each row with an offset of standard deviation 3. Points are compared "
        "with the truth about their centroid.",
        ["Noise", "Solved and right", "Median time"],
    )
    for noise in 0, 0.1:
        right, times = 0, []
        for draw in map(np.random.default_rng, seeds(rng, 3 if quick else 10)):
            case = unproject.simulate(20, 4, 120, noise=noise, rng=draw)
            values = case.values + draw.normal(0, 3, (120, 1))
            result, seconds = timed(unproject.recover, case.directions, values, refine=True, **OPTIONS)
            if result.status == "solved":
                found, truth = (points - points.mean(axis=0) for points in (result.points, case.points))
                right += unproject.matching_error(found, truth) < 1e-9 + noise / 4
            times.append(seconds)
        table.rows.append([noise, f"{right} of {len(times)}", duration(statistics.median(times))])
    return table


def measured(folder, rng):
    return Table(
        "Measured data",
        "Neither k nor the noise is given. The target and the tracer particles are MyPTV's example (Ron "
        "Shnapp), the board's corners are Caliscope's test data (Mac Prible), and the strip detector's "
        "events are from vmm-sdat (European Spallation Source).",
        ["Data", "Result"],
        [*target(folder, rng), *tracers(folder), *board(folder), *strips(folder)],
    )


def split(table, names, columns):
    """For each event, each view's rows."""
    return [
        [event.loc[event.view == name, columns].to_numpy() for name in names]
        for _, event in table.groupby("event")
    ]


def target(folder, rng):
    dots = pd.read_csv(folder / "ptv_target.csv").assign(event=0)
    dots["dot"] = dots.groupby(["x", "y", "z"]).ngroup()
    half = dots[(rng.random(dots["dot"].max() + 1) < 0.5)[dots["dot"]]]
    fitted = unproject.Cameras.fit(*(split(half, [1, 2, 3], list(columns))[0] for columns in ("xyz", "uv")))
    result = unproject.recover(fitted, split(dots, [1, 2, 3], ["u", "v"])[0], **OPTIONS)
    truth = dots.groupby("dot").filter(lambda rows: len(rows) == 3).groupby("dot")[["x", "y", "z"]].first()
    gaps = nearest(truth.to_numpy(), result.points[result.reliable])
    rms = np.sqrt(np.mean(gaps[gaps < 1] ** 2))
    yield (
        "Calibration target, fitted on half its dots",
        (
            f"{(gaps < 1).sum()} of the {len(gaps)} dots that three cameras saw are reliable, "
            f"within {rms:.3f} mm rms"
        ),
    )


def nearest(wanted, found):
    return np.linalg.norm(wanted[:, None] - found, axis=2).min(axis=1, initial=np.inf)


def tracers(folder):
    events = split(pd.read_csv(folder / "ptv_particles.csv"), [1, 2, 3], ["u", "v"])
    results = unproject.recover_many(unproject.read_views(folder / "ptv_target.csv"), events, n_jobs=1)
    theirs = pd.read_csv(folder / "ptv_particles_myptv.csv").groupby("event")
    gaps = np.concatenate(
        [nearest(rows[["x", "y", "z"]].to_numpy(), results[i].points) for i, rows in theirs]
    )
    total = sum(len(result.points) for result in results)
    yield "Tracer particles", f"{(gaps < 1).sum()} of MyPTV's {len(gaps)} points are among the {total} found"


def board(folder):
    table, views = (
        pd.read_csv(folder / "mocap_corners.csv"),
        unproject.read_views(folder / "mocap_cameras.toml"),
    )
    events, corners = split(table, range(4), ["u", "v"]), split(table, range(4), "corner")
    for refine in False, True:
        counts, squares = Counter(), []
        for result, labels in zip(
            unproject.recover_many(views, events, refine=refine, n_jobs=1), corners, strict=True
        ):
            owners = [
                {row[i] for row, i in zip(labels, track, strict=True) if i >= 0}
                for track in result.assignment.T
            ]
            wanted = {corner for corner, seen in Counter(np.concatenate(labels)).items() if seen > 2}
            found = wanted & {min(each) for each in owners if len(each) == 1}
            mixed = sum(len(each) > 1 for each, sure in zip(owners, result.reliable, strict=True) if sure)
            counts.update(wanted=len(wanted), found=len(found), mixed=mixed, reliable=result.reliable.sum())
            squares += [result.residual**2] * int((result.assignment >= 0).sum())
        yield (
            "Board in four webcams" + ", refined" * refine,
            (
                f"{counts['found']} of the {counts['wanted']} corners that three or four cameras saw; "
                f"{counts['mixed']} "
                f"of {counts['reliable']} reliable points join different corners; "
                f"residual {np.mean(squares) ** 0.5:.2f} px"
            ),
        )


def strips(folder):
    events = split(pd.read_csv(folder / "gem_clusters.csv"), "XYU", "value")
    results = unproject.recover_many([[1, 0], [0, 1], [-1, -1]], events, refine=True, n_jobs=1)
    single = [result for result, event in zip(results, events, strict=True) if set(map(len, event)) == {1}]
    solved = np.mean([result.status == "solved" for result in single])
    yield (
        "Three strip planes, with no offset given",
        (
            f"{solved:.1%} of the {len(single):,} events with one cluster a plane are solved; "
            f"the offsets add up to {results[0].views.offsets.sum():.1f}"
        ),
    )
