"""What the command adds to the function: start-up, compiling, reading files, and streaming a batch."""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import unproject
from benchmarks.common import Table, duration, seeds, timed
from unproject.io import read_measurements

COMMAND = [sys.executable, "-m", "unproject"]
PLANE_NOISE = 0.07


def run(rng, quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [start_up(rng, folder, quick), against_function(rng, folder, quick), batch(rng, folder, quick)]


def launch(arguments, **environment):
    """The seconds that a process takes."""
    done, seconds = timed(
        subprocess.run, arguments, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds


def save(folder, problem, kind=".csv"):
    paths = [str(folder / f"{name}{kind}") for name in ("directions", "values")]
    for path, array in zip(paths, (problem.directions, problem.values), strict=True):
        np.save(path, array) if kind == ".npy" else np.savetxt(path, array, fmt="%.17g", delimiter=",")
    return paths


def start_up(rng, folder, quick):
    repeats = 1 if quick else 5
    table = Table(
        "Start-up",
        f"Whole processes, in turn; the median of {repeats}. A first run has an empty kernel cache.",
        ["Command", "Time", "Over importing scipy.optimize", "First run"],
    )
    lines = {'`python -c "import scipy.optimize"`': [sys.executable, "-c", "import scipy.optimize"]}
    lines["`unproject --help`"] = [*COMMAND, "--help"]
    shapes = [(10, 3, 12, 0), (20, 4, 25, 0), (10, 4, 200, 0.01)][: 1 if quick else None]
    for (d, k, n, noise), seed in zip(shapes, seeds(rng, 3), strict=False):
        (place := folder / f"{d}-{k}-{n}").mkdir()
        paths = save(place, unproject.simulate(d, k, n, noise=noise, rng=seed))
        lines[f"`unproject recover`, d={d}, k={k}, n={n}, noise {noise}"] = [*COMMAND, "recover", *paths]
    signal = unproject.simulate(50, 1, 200, rng=rng)
    np.savez(folder / "phase.npz", directions=signal.directions, magnitudes=np.abs(signal.values[:, 0]))
    np.savez(folder / "verify.npz", directions=signal.directions, values=signal.values, points=signal.points)
    for name in ("phase", "verify"):
        lines[f"`unproject {name}`, d=50, n=200"] = [*COMMAND, name, str(folder / f"{name}.npz")]
    lines["`unproject advise`"] = [*COMMAND, "advise", "-d", "50", "-k", "4"]
    rounds = [[launch(line) for line in lines.values()] for _ in range(repeats + 1)]
    medians = list(map(statistics.median, zip(*rounds[1:], strict=True)))
    for (name, line), median in zip(lines.items(), medians, strict=True):
        first = ""
        if "d=10, k=3" in name and not quick:
            first = duration(launch(line, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)))
        table.rows.append([name, duration(median), f"{median / medians[0]:.2f}x", first])
    return table


def against_function(rng, folder, quick):
    table = Table(
        "The command against the function",
        "One thread, kernels warm. The function gets arrays; the command starts Python, reads the files and "
        "writes the points. NumPy reads with `loadtxt` or `load`, and checks nothing.",
        ["d, k, n", "Files", "Function", "Command", "Our reader", "NumPy's reader"],
    )
    large = int(rng.integers(150_000, 250_000))
    cases = [(12, 3, 300, ".csv"), (40, 3, large, ".csv"), (40, 3, large, ".npy")][: 1 if quick else None]
    for (d, k, n, kind), seed in zip(cases, seeds(rng, 3), strict=False):
        problem = unproject.simulate(d, k, n, noise=0.1, rng=seed)
        paths = save(folder, problem, kind)
        function = min(
            timed(unproject.recover, problem.directions, problem.values, n_jobs=1)[1] for _ in range(2)
        )
        command = launch([*COMMAND, "recover", *paths, "--jobs", "1"])
        ours = min(timed(read_measurements, *paths)[1] for _ in range(2))
        numpys = min(sum(timed(read_with_numpy, path)[1] for path in paths) for _ in range(2))
        size = f"{kind}, {sum(map(os.path.getsize, paths)) / 1e6:.3g} MB"
        table.rows.append([f"{d}, {k}, {n:,}", size, *map(duration, (function, command, ours, numpys))])
    return table


def read_with_numpy(path):
    return np.load(path) if path.endswith(".npy") else np.loadtxt(path, delimiter=",")


def write_events(rng, folder, count):
    """Five hits an event in a 100 mm square, on strips at 0, 60 and 120 degrees. Returns the hits."""
    angles = np.radians([0, 60, 120])
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rows = [f"{name},{x!r},{y!r}\n" for name, (x, y) in zip("XUV", directions.tolist(), strict=True)]
    (folder / "planes.csv").write_text("view,w1,w2\n" + "".join(rows))
    hits = rng.uniform(-50, 50, (count, 5, 2))
    template = "".join(f"{{0}},{'XUV'[i // 5]},{{{i + 1}:.4f}}\n" for i in range(15))
    with open(folder / "events.csv", "w") as file:
        file.write("event,view,value\n")
        for start in range(0, count, 10_000):
            values = (hits[start : start + 10_000] @ directions.T).transpose(0, 2, 1)
            values = np.sort(values + rng.normal(0, PLANE_NOISE, values.shape)).reshape(-1, 15)
            file.writelines(template.format(event, *row) for event, row in enumerate(values.tolist(), start))
    return hits


def watch(arguments):
    """The seconds that the command takes, and the peak of the resident memory of all its processes."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while True:
            try:
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
                )
                process.wait(0.2)
                break
            except (psutil.TimeoutExpired, psutil.NoSuchProcess):
                continue
        if process.returncode not in (0, 4):
            raise RuntimeError(process.stderr.read())
    return time.perf_counter() - start, peak


def share_found(path, hits):
    """The share of the true hits that have a written point within 0.5 mm."""
    rows = np.loadtxt(open_rows(path), delimiter=",", usecols=(0, 1, 2))
    events, found = rows[:, 0].astype(int), np.zeros(hits.shape[:2], bool)
    for j in range(hits.shape[1]):
        found[events[np.hypot(*(rows[:, 1:] - hits[events, j]).T) < 0.5], j] = True
    return found.mean()


def open_rows(path):
    with open(path) as file:
        yield from (line for line in file if line[0].isdigit() and ",," not in line)


def batch(rng, folder, quick):
    count = 20_000 if quick else 200_000
    table = Table(
        "A batch from file to file",
        "Events of 5 hits on three strip planes, noise given, from CSV to CSV. Times include start-up, and "
        "memory is summed over processes.",
        ["Events", "Options", "Time", "An event", "Peak memory", "Hits within 0.5 mm", "Same as one job"],
    )
    line = [*COMMAND, "recover", folder / "planes.csv", folder / "events.csv", "-o", folder / "hits.csv"]
    line += ["--noise", str(PLANE_NOISE), "--bounds", "-50", "50"]
    write_events(rng, folder, 2000)
    watch(line)  # Compiles the kernels.
    cases = [(count, 1, False), (count, 2, False), (count, 2, True), (5 * count, 2, True)]
    hits, alone = (), None
    for size, jobs, matches in cases[: 3 if quick else None]:
        hits = hits if len(hits) == size else write_events(rng, folder, size)
        seconds, peak = watch([*line, "--jobs", str(jobs), *["--matches", folder / "rows.csv"] * matches])
        with open(folder / "hits.csv", "rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        alone = alone or digest
        table.rows.append(
            [
                f"{size:,}",
                f"`--jobs {jobs}{' --matches' * matches}`",
                duration(seconds),
                f"{seconds / size * 1e6:.0f} µs",
                f"{peak / 1e6:.0f} MB",
                f"{share_found(folder / 'hits.csv', hits):.2%}",
                ("yes" if digest == alone else "no") if size == count else "",
            ]
        )
    return table
