"""Millions of noisy measurements of a few points, in memory, on disk and in Dask."""

import tempfile
import tracemalloc
from pathlib import Path

import dask.array
import numpy as np

import unproject
from benchmarks._cases import labelled_gaussian, z_scores
from benchmarks.common import Table, duration, seeds, timed


def run(rng, quick):
    table = Table(
        "Tall problems",
        "d = 50, k = 4, noise 0.3, not given. The error times √n is level if the error falls as 1/√n. "
        "Memory is the "
        "peak that `tracemalloc` sees with the directions mapped from disk, over their size. The last column "
        "is the time on one thread over that of one product of the directions with the points.",
        [
            "Rows",
            "Array, 1 thread",
            "Array, 2 threads",
            "Mapped",
            "Dask",
            "Memory",
            "Error · √n",
            "Coverage",
            "Products",
        ],
    )
    for n, seed in zip([100_000] if quick else [200_000, 200_000, 2_000_000], seeds(rng, 3), strict=False):
        directions, values, truth = labelled_gaussian(50, 4, n, 0.3, seed)
        values.sort(axis=1)
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder) / "directions.npy", directions)
            mapped = np.load(path, mmap_mode="r")
            lazy = dask.array.from_array(directions, (50_000, -1), name=False)
            runs = [(directions, 1), (directions, 2), (mapped, 2), (lazy, 2)]
            times = [timed(unproject.recover, each, values, n_jobs=jobs)[1] for each, jobs in runs]
            tracemalloc.start()
            result = unproject.recover(mapped, values)
            memory = tracemalloc.get_traced_memory()[1] / directions.nbytes
            tracemalloc.stop()
        error, covered = (
            unproject.matching_error(result.points, truth) * n**0.5,
            np.mean(z_scores(result, truth) < 1.96),
        )
        product = min(timed(np.matmul, directions, truth.T)[1] for _ in range(3))
        cells = [
            *map(duration, times),
            f"{memory:.0%}",
            f"{error:.2f}",
            f"{covered:.0%}",
            f"{times[0] / product:.0f}",
        ]
        table.rows.append([f"{n:,}", *cells])
    table.rows = table.rows[-2:]  # The first run also loads the kernels.
    return [table]
