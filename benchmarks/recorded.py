"""What an instrument records beside positions: charge, a noise for each value, dead strips and folding."""

from itertools import chain

import numpy as np

from benchmarks import _gem
from benchmarks import _instruments as lab
from benchmarks.common import Table, duration, outside_data, timed
from unproject import Projections, recover, recover_many, simulate

HEADER = ["Found", "Reliable", "Of those, right", "Time"]


def cells(results, truths, distance, seconds):
    found, reliable, right = lab.shares(results, truths, distance)
    return f"{found:.1%}", f"{reliable:.1%}", f"{right:.2%}", duration(seconds / len(results))


def overlaid(rng, folder):
    table = Table(
        "Measured GEM hits, 30 at a time",
        "Single hits from the example run of the European Spallation Source's vmm-sdat, overlaid at random, "
        "through `recover_many` with planes fitted to them. The noise is not given, except in the last row, "
        "where it is 0.2, 0.11 or 0.08 strips by a cluster's width. A hit is right within half a strip.",
        ["Beside positions", "Events", *HEADER],
    )
    hits, planes = _gem.single_hits(_gem.read_events(folder))
    cases = {"Nothing": (), "Charge": ("charge",), "Charge, and noise by width": ("charge",)}
    for name, attributes in cases.items():
        draws = [_gem.overlay(hits, 30, rng, attributes, "width" in name) for _ in range(4)]
        events, truths = (list(chain(*column)) for column in zip(*draws, strict=True))
        results, seconds = timed(recover_many, planes, events, n_jobs=1)
        table.rows.append([name, len(events), *cells(results, truths, 0.5, seconds)])
    return table


def blind(rng, quick, folder):
    table = Table(
        "Dead strips and folded spectra",
        "Noise given. Strips: three planes over 100 mm, 5 hits, a fifth of one plane dead, right within 0.5 "
        "mm. Spectra: the 64 peaks of ubiquitin (BMRB entry 5387) in 25 views, noise 3 Hz, 5% missing and "
        "10% strays, right within 50 Hz.",
        ["Problem", "Trials", *HEADER],
    )
    planes = Projections(lab.planes((0, 60, 120)), dead=[[(40, 60)], [], []])
    truths = rng.uniform(0, 100, (100 if quick else 1000, 5, 2))
    events = [simulate(2, 5, 3, design=planes, points=each, noise=0.07, rng=rng).values for each in truths]
    results, seconds = timed(recover_many, planes, events, noise=0.07, n_jobs=1)
    table.rows.append(["Strips, in a batch", len(events), *cells(results, truths, 0.5, seconds)])
    results, seconds = timed(lambda: [recover(planes, each, noise=0.07, strict=False) for each in events])
    table.rows.append(["Strips, one at a time", len(events), *cells(results, truths, 0.5, seconds)])
    for share in () if folder is None else (0.25, 0.5):
        peaks = lab.protein_peaks(folder)
        results, seconds = zip(*(folded(rng, peaks, share) for _ in range(1 if quick else 5)), strict=True)
        table.rows.append(
            [
                f"Spectra, {share:.0%} folded",
                len(results),
                *cells(results, [peaks] * len(results), 50, sum(seconds)),
            ]
        )
    return table


def folded(rng, peaks, share):
    directions = lab.nmr(rng, peaks, 3).directions
    low, high = np.quantile(directions[:, 0] @ peaks.T, [share / 2, 1 - share / 2], axis=1)
    views = Projections(directions, period=np.column_stack([high - low, np.full(25, np.inf)]))
    sim = simulate(6, len(peaks), 25, design=views, points=peaks, noise=3, missing=0.05, clutter=0.1, rng=rng)
    bounds = peaks.min(axis=0) - 50, peaks.max(axis=0) + 50
    return timed(recover, views, sim.values, noise=3, bounds=bounds, strict=False, n_jobs=1)


def run(rng, quick):
    folder, warm = outside_data(), lab.strips(rng, 9, missing=0.1)
    recover(warm.directions, warm.values, strict=False)
    return [*([] if folder is None else [overlaid(rng, folder)]), blind(rng, quick, folder)]
