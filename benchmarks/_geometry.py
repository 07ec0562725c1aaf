"""Instruments whose geometry is only roughly known, with the true links. The tests use them too."""

from types import SimpleNamespace

import numpy as np

import unproject


def detect(views, points, rng, *, noise, missing, strays):
    """Shuffled values of each view, and the point behind each, or -1 for a stray."""
    values, labels = [], []
    for exact, visible, size in zip(views.project(points), views.visible(points), views.size, strict=True):
        seen = np.flatnonzero(visible & (rng.random(len(points)) >= missing))
        extra = rng.uniform(0, size, (rng.poisson(strays * len(points)), 2))
        order = rng.permutation(len(seen) + len(extra))
        values.append(np.vstack([exact[seen] + noise * rng.standard_normal((len(seen), 2)), extra])[order])
        labels.append(np.append(seen, np.full(len(extra), -1))[order])
    return SimpleNamespace(values=values, labels=labels, points=points, truth=views)


def tilt_series(beads, images, rng, *, width=512, noise=0.26, missing=0.2, strays=1.0, axis_error=5.0):
    """Shifts up to a tenth of the image, a drifting axis, uneven scales and wrong angles."""
    rng = np.random.default_rng(rng)
    angles, axis = np.linspace(-55, 65, images), rng.uniform(-180, 180)
    along = np.linspace(-0.5, 0.5, images)[:, None]
    faults = {
        "shift": rng.uniform(-0.1, 0.1, (images, 2)) * width,
        "rotation": np.radians(along + rng.normal(0, 0.1, (images, 1))),
        "magnification": np.log(rng.uniform(0.998, 1.011, (images, 1))),
        "angle": np.radians(rng.normal(0, 0.3, (images, 1))),
    }
    truth = unproject.TiltSeries(angles, axis, size=(width, width)).moved(faults)
    points = rng.uniform(-0.5, 0.5, (beads, 3)) * [width, width, 0.3 * width]
    case = detect(truth, points, rng, noise=noise, missing=missing, strays=strays)
    case.given = unproject.TiltSeries(angles, axis + rng.choice([-1, 1]) * axis_error, size=(width, width))
    return case


def rig(n=4, distortion=None, *, focal=2400.0, distance=6.0, fisheye=False, size=(1280, 1024)):
    """Cameras on a cone about the z axis, all aimed at the origin."""
    around = 2 * np.pi * np.arange(n) / max(n, 3) + 0.3
    forward = np.column_stack([0.6 * np.cos(around), 0.6 * np.sin(around), np.full(n, 0.8)])
    right = np.cross([0.1, 1, 0], forward)
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    rotations = np.stack([right, np.cross(forward, right), forward], axis=1)
    intrinsics = [[[focal, 0, 630], [0, 1.01 * focal, 520], [0, 0, 1]]] * n
    lenses = None if distortion is None else [distortion] * n
    return unproject.Cameras(
        intrinsics, rotations, [[0, 0, distance]] * n, lenses, size=size, fisheye=fisheye
    )


def knocked(cameras, pixels, rng):
    """Each camera turned and moved, so that the corners of the scene shift by up to `pixels`."""
    corners = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1).T
    step = rng.standard_normal((len(cameras), 6)) * cameras.parts(400.0)["pose"].doubt
    shifts = np.linalg.norm(cameras.moved({"pose": step}).project(corners) - cameras.project(corners), axis=2)
    return cameras.moved({"pose": step * pixels / shifts.max(axis=1, keepdims=True)})


def particles(cameras, k, rng, *, noise=0.2, faults=0.05):
    return detect(cameras, rng.uniform(-1, 1, (k, 3)), rng, noise=noise, missing=faults, strays=faults)


def score(result, case, least):
    """How the reliable points compare with the true ones that left at least `least` values."""
    pairs = zip(case.labels, result.assignment[:, result.reliable], strict=True)
    owners = np.array([np.where(row >= 0, np.append(labels, -1)[row], -2) for labels, row in pairs])
    every = np.concatenate(case.labels)
    counts = np.bincount(every[every >= 0], minlength=len(case.points))
    found, right, false = set(), 0, 0
    for column in owners.T:
        votes = np.bincount(column[column >= 0], minlength=1)
        true = 2 * votes.max() > (column > -2).sum() and votes.argmax() not in found
        found |= {votes.argmax()} if true else set()
        right, false = right + true * votes.max(), false + (not true)
    lost = len(set(np.flatnonzero(counts >= least)) - found)
    return SimpleNamespace(found=len(found), lost=lost, false=false, right=right, links=(owners > -2).sum())
