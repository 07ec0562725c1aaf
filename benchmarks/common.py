"""What every benchmark shares: timing, seeds and tables."""

import os
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import unproject

DOCS = Path(__file__).parent.parent / "docs"


@dataclass
class Table:
    title: str
    method: str
    """How the figures were taken, in a sentence or three."""
    header: list
    rows: list = field(default_factory=list)
    draw: object = None
    """Optionally, a function that takes the images folder, saves a plot there and returns its file name."""

    def markdown(self):
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        grid = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
        return f"### {self.title}\n\n{self.method}\n\n{grid}\n"


def timed(function, *args, **options):
    """The function's result, and the wall-clock seconds that it took."""
    start = time.perf_counter()
    result = function(*args, **options)
    return result, time.perf_counter() - start


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def seeds(rng, count):
    return rng.integers(2**62, size=count).tolist()


def outside_data():
    """The folder of published data sets that UNPROJECT_DATA names, or None."""
    folder = os.environ.get("UNPROJECT_DATA")
    return Path(folder) if folder and Path(folder).is_dir() else None


def trials(make, seeds, tolerance=1e-5, solver="recover"):
    """Table cells for runs on `make(seed)`, which gives the two inputs and the true points.

    They are the successes, judged against the truth, and the median and the longest time.
    """
    solve = getattr(unproject, solver)
    solve(*make(0)[:2], n_jobs=1, strict=False, time_limit=0.5)  # Loads the kernels.
    successes, times = 0, []
    for seed in seeds:
        directions, values, truth = make(seed)
        result, seconds = timed(solve, directions, values, n_jobs=1, strict=False)
        successes += result.status == "solved" and unproject.matching_error(result.points, truth) < tolerance
        times.append(seconds)
    return [f"{successes} of {len(seeds)}", duration(statistics.median(times)), duration(max(times))]
