"""Draws the manual's pictures that no benchmark makes. Run it as `python docs/make_pictures.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import unproject
from unproject.plot import blank_figure, save_picture
from unproject.plot.tracks import plot_tracks

IMAGES = Path(__file__).parent / "images"
POINTS = np.array([[0.52, -0.42], [-0.24, 0.67], [-0.46, -0.55], [0.27, 0.68]])
ANGLES = np.radians([90, 210, 330]) + np.pi / 2
POINT_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")
RADIUS = 1.2


def draw_problem():
    """Points, their shadows, and the points again from the shadows alone."""
    directions = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)
    values = np.sort(directions @ POINTS.T)
    found = unproject.recover(directions, values).points
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    hidden, seen, recovered = figure.subplots(1, 3)
    for direction, row in zip(directions, values, strict=True):
        screen = RADIUS * np.array([-direction[1], direction[0]])
        for axes in (hidden, seen, recovered):
            axes.plot(*(screen + np.outer([-1, 1], direction)).T, color="0.35", lw=2, solid_capstyle="round")
        for point, colour in zip(POINTS, POINT_COLOURS, strict=True):
            shadow = screen + (point @ direction) * direction
            hidden.plot(*np.transpose([point, shadow]), color=colour, lw=1, alpha=0.6)
            hidden.plot(*shadow, "o", color=colour, ms=7, mec="white")
        for shadow in screen + np.outer(row, direction):
            for axes, alpha in ((seen, 0.8), (recovered, 0.4)):
                axes.plot(*np.transpose([shadow, shadow - 1.85 * screen]), color="0.55", lw=0.8, alpha=alpha)
                axes.plot(*shadow, "o", color="0.15", ms=7, mec="white")
    hidden.scatter(*POINTS.T, s=130, c=POINT_COLOURS, edgecolors="white", zorder=3)
    nearest = np.linalg.norm(found[:, None] - POINTS, axis=2).argmin(axis=1)
    recovered.scatter(*found.T, s=130, c=[POINT_COLOURS[i] for i in nearest], edgecolors="white", zorder=3)
    captions = (
        ("Hidden points cast shadows", "Each direction gives one value for each point."),
        ("You see only the shadows", "Nothing says which value came from which point."),
        ("unproject finds the points", "In 2 dimensions or in hundreds, with a verdict."),
    )
    for axes, (title, caption) in zip((hidden, seen, recovered), captions, strict=True):
        axes.set(xlim=(-1.7, 1.7), ylim=(-1.45, 1.6), aspect="equal")
        axes.set_axis_off()
        axes.set_title(title, fontsize=14, fontweight="bold")
        axes.text(
            0.5, -0.01, caption, transform=axes.transAxes, ha="center", va="top", fontsize=10, color="0.25"
        )
    return figure


def draw_result():
    """What `--plot` shows for five points with missing and stray values."""
    problem = unproject.simulate(2, 5, 8, design="angles", noise=0.01, missing=0.05, clutter=0.1, rng=3)
    return unproject.recover(problem.directions, problem.values, noise=0.01).plot(blank_figure())


def draw_phase():
    """The example of the page on phase retrieval."""
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 100)
    signal, directions = np.exp(-3 * time) * np.cos(25 * time), rng.standard_normal((180, 100))
    magnitudes = np.abs(directions @ signal) + 0.05 * rng.standard_normal(180)
    return unproject.recover_phase(directions, magnitudes).plot(blank_figure())


def draw_cameras():
    """The rig of the page on cameras, looking at points on a knot."""
    matrix, turns = (
        [[1400, 0, 640], [0, 1400, 512], [0, 0, 1]],
        [[0.3, 0.5, 0], [0.3, -0.5, 0], [-0.3, 0.5, 0], [-0.3, -0.5, 0]],
    )
    cameras = unproject.Cameras(
        [matrix] * 4, turns, [[0, 0, 5]] * 4, [[-0.2, 0.05, 0, 0]] * 4, size=(1280, 1024)
    )
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2 * np.pi, 400)
    knot = np.column_stack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -1.5 * np.sin(3 * t)]
    )
    points = 0.4 * knot + rng.normal(0, 0.04, knot.shape)
    scene = unproject.simulate(3, 400, 4, design=cameras, points=points, noise=0.2, missing=0.05, clutter=0.1)
    result = unproject.recover(cameras, scene.values, strict=False)
    found, figure = result.points[result.reliable], Figure(figsize=(11, 4.6), layout="constrained")
    grid = figure.add_gridspec(2, 3, width_ratios=[1, 1, 2.1])
    for i, pixels in enumerate(scene.values):
        axes = figure.add_subplot(
            grid[divmod(i, 2)], xlim=(0, 1280), ylim=(1024, 0), xticks=[], yticks=[], aspect=1
        )
        axes.plot(*pixels.T, ".", color="0.15", ms=2)
        axes.set_title(f"Camera {'ABCD'[i]}: {len(pixels)} detections", fontsize=10)
    axes = figure.add_subplot(grid[:, 2], projection="3d", xlabel="x", ylabel="y", zlabel="z")
    axes.scatter(*found.T, c=found[:, 2], s=9)
    axes.set(
        title=f"{len(found)} reliable points",
        aspect="equal",
        xticks=[-1, 0, 1],
        yticks=[-1, 0, 1],
        zticks=[-0.5, 0.5],
    )
    axes.view_init(45, -70)
    return figure


def draw_tracks():
    """The example of the page on tilt series."""
    angles, rng = np.arange(-60, 61, 3), np.random.default_rng(0)
    series = unproject.TiltSeries(angles, axis=88, size=(1024, 1024))
    beads = unproject.simulate(3, 25, len(angles), design=series, noise=0.4, missing=0.15, clutter=0.5)
    picks = [image + rng.uniform(-40, 40, 2) for image in beads.values]
    nominal = unproject.TiltSeries(angles, axis=85, size=(1024, 1024))
    return plot_tracks(unproject.recover(nominal, picks, refine=True, strict=False), blank_figure())


if __name__ == "__main__":
    save_picture(draw_problem(), str(IMAGES / "problem.png"))
    save_picture(draw_result(), str(IMAGES / "result.png"))
    save_picture(draw_phase(), str(IMAGES / "phase.png"))
    save_picture(draw_cameras(), str(IMAGES / "cameras.png"))
    save_picture(draw_tracks(), str(IMAGES / "tracks.png"))
