"""One camera from points and their pixels: a pinhole, and a correction that held-out points support."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from unproject._model.errors import InputError
from unproject._model.types import Floats, Ints

MAX_DEGREE, MAX_DEPTH_DEGREE = 9, 2
_FEWEST_POINTS = 6
"""A projection matrix has 11 free numbers, and a point gives two."""
_FLAT = 1e-3
"""A target thinner than this share of its width is a plane, written to a few digits."""
_POINTS_PER_TERM = 2
_WORTH_MORE_TERMS = 0.9
"""A larger model must cut the held-out squared error to this share, which chance seldom does."""
_DAMPINGS = 10.0 ** np.arange(-12, 1)
_TRUSTED = (1.25, 1.25, 10.0)
"""How far past the target, as a multiple of its size, the correction is followed. It is nearly linear in the
inverse depth, and so can be followed much further that way."""
_WORST_FIT = 0.05
"""Misfit, as a share of the pixels' spread, at which points and pixels cannot belong together."""


class Calibration(NamedTuple):
    """A pinhole, and then the fields of a `Correction`."""

    intrinsics: Floats
    rotation: Floats
    translation: Floats
    coefficients: Floats
    middle: Floats
    radius: Floats
    trusted: Floats


def split_matrix(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """Intrinsics, rotation and translation of a matrix whose last row is positive in front.

    A mirrored image gets a negative second focal length, so that the rotation is a proper one.
    """
    orthogonal, triangle = np.linalg.qr(matrix[::-1, :3].T)
    intrinsics, rotation = triangle.T[::-1, ::-1], orthogonal.T[::-1]
    signs = np.sign(np.diag(intrinsics))
    signs[1] *= np.sign(np.linalg.det(rotation * signs[:, None]))
    intrinsics, rotation = intrinsics * signs, rotation * signs[:, None]
    return intrinsics / intrinsics[2, 2], rotation, np.linalg.solve(intrinsics, matrix[:, 3])


def calibrate(points: Floats, pixels: Floats, name: str) -> Calibration:
    """Fit one camera. `name` starts any error's message."""
    if (count := len(np.unique(points, axis=0))) < _FEWEST_POINTS:
        raise InputError(f"{name}: the target has {count} points, and needs at least {_FEWEST_POINTS}")
    widths = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    if widths[2] <= _FLAT * widths[0]:
        raise InputError(f"{name}: the target is flat; it needs points at two or more depths")
    matrix, probes = _direct_linear_transform(points, pixels, name), _probes(points)
    # Lens distortion draws a plain pinhole's centre aside, so place it again beside the correction.
    calibration, degree, misfit = _correct(matrix, points, pixels, probes)
    if degree:
        for _ in range(3):
            matrix = _recentre(matrix, points, pixels, degree)
        moved, _, moved_misfit = _correct(matrix, points, pixels, probes)
        if _WORTH_MORE_TERMS * moved_misfit**2 < misfit**2:
            calibration, misfit = moved, moved_misfit
    if not misfit <= _WORST_FIT * pixels.std(axis=0).max():
        raise InputError(f"{name}: no camera fits the target (misfit {misfit:.3g} px); are the rows in step?")
    return calibration


def _probes(points: Floats) -> Floats:
    """The target, spread to be as deep as it is wide, since scenes are thicker than their targets."""
    _, widths, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    lacking = np.sqrt((widths[1] ** 2 - widths[2] ** 2) / len(points))
    return np.concatenate([points + lacking * axes[2], points - lacking * axes[2]])


def _direct_linear_transform(points: Floats, pixels: Floats, name: str) -> Floats:
    """The matrix of least algebraic error, in coordinates scaled to about one."""
    if np.linalg.matrix_rank(pixels - pixels.mean(axis=0)) < 2:
        raise InputError(f"{name}: the target's pixels lie on one line")
    to_world, to_image = _standardiser(points), _standardiser(pixels)
    world, image = _homogeneous(points) @ to_world.T, _homogeneous(pixels) @ to_image.T
    blank = np.zeros_like(world)
    rows = np.block([[world, blank, -image[:, :1] * world], [blank, world, -image[:, 1:2] * world]])
    _, sizes, vectors = np.linalg.svd(rows, full_matrices=False)
    matrix = vectors[-1].reshape(3, 4) * np.sign(vectors[-1, -1])
    if sizes[-2] <= _FLAT**2 * sizes[0] or np.linalg.matrix_rank(matrix, _FLAT**2) < 3:
        raise InputError(f"{name}: the target is flat but for a point or two, which does not fix a camera")
    if np.linalg.norm(matrix[2, :3]) < _FLAT**3:  # A telecentric lens: put the centre very far away.
        matrix[2, :3] = np.linalg.svd(matrix[:2, :3])[2][-1] * _FLAT**3
    if (world @ matrix[2] <= 0).any():
        raise InputError(f"{name}: no camera has the whole target in front of it; are the rows in step?")
    return np.asarray(np.linalg.solve(to_image, matrix @ to_world))


def _homogeneous(points: Floats) -> Floats:
    return np.column_stack([points, np.ones(len(points))])


def _standardiser(points: Floats) -> Floats:
    middle, matrix = points.mean(axis=0), np.eye(points.shape[1] + 1)
    matrix[:-1, -1] = -middle
    matrix[:-1] /= (points - middle).std()
    return matrix


def _variables(rotation: Floats, translation: Floats, points: Floats) -> Floats:
    """Shape (m, 3): the slopes and the inverse depth."""
    local = points @ rotation.T + translation
    return np.asarray(_homogeneous(local[:, :2]) / local[:, 2:])


def _in_camera(matrix: Floats, points: Floats, pixels: Floats) -> tuple[Calibration, Floats, Floats]:
    """A calibration with no correction yet, the target in its scaled variables, and the misfit in slopes."""
    intrinsics, rotation, translation = split_matrix(matrix)
    variables = _variables(rotation, translation, points)
    misfit = np.linalg.solve(intrinsics, _homogeneous(pixels).T).T[:, :2] - variables[:, :2]
    middle, radius = (variables.max(axis=0) + variables.min(axis=0)) / 2, np.ptp(variables, axis=0) / 2
    blank = np.zeros((2, MAX_DEGREE + 1, MAX_DEGREE + 1, MAX_DEPTH_DEGREE + 1))
    pinhole = Calibration(intrinsics, rotation, translation, blank, middle, radius, np.array(_TRUSTED))
    return pinhole, (variables - middle) / radius, misfit


def _exponents(degree: int, depth_degree: int) -> Ints:
    """Shape (terms, 3). Each power of the inverse depth uses up one of `degree`."""
    every = product(range(degree + 1), range(degree + 1), range(depth_degree + 1))
    return np.array([powers for powers in every if sum(powers) <= degree])


def _monomials(scaled: Floats, exponents: Ints) -> Floats:
    powers = np.polynomial.polynomial.polyvander(scaled, exponents.max())
    return np.asarray(powers[:, np.arange(3), exponents].prod(axis=2))


def _correct(
    matrix: Floats, points: Floats, pixels: Floats, probes: Floats
) -> tuple[Calibration, int, float]:
    """The damped polynomial of least error, its degree, and that error in pixels.

    The error is that of each point when it is left out, plus the noise that the fit carries to the probes.
    """
    pinhole, scaled, misfit = _in_camera(matrix, points, pixels)
    away = (_variables(pinhole.rotation, pinhole.translation, probes) - pinhole.middle) / pinhole.radius
    away = np.clip(away, -pinhole.trusted, pinhole.trusted)
    best, chosen, least = pinhole, 0, np.mean(misfit**2)
    models = [_exponents(*pair) for pair in product(range(2, MAX_DEGREE + 1), range(MAX_DEPTH_DEGREE + 1))]
    for exponents in sorted(models, key=len):
        if len(exponents) * _POINTS_PER_TERM > len(points):
            break
        # Higher powers are damped harder, as a smooth function's Taylor coefficients fall off.
        weights = 0.5 ** exponents.sum(axis=1) * 0.25 ** exponents[:, 2]
        left, sizes, right = np.linalg.svd(_monomials(scaled, exponents) * weights, full_matrices=False)
        kept, along = sizes**2 / (sizes**2 + _DAMPINGS[:, None]), left.T @ misfit
        held_out = (misfit - left @ (kept[:, :, None] * along)) / (1 - kept @ left.T**2 + 1e-12)[:, :, None]
        gains = sizes / (sizes**2 + _DAMPINGS[:, None])
        carried = gains**2 @ np.mean((_monomials(away, exponents) * weights @ right.T) ** 2, axis=0)
        errors = np.mean(held_out**2, axis=(1, 2)) * (1 + carried)
        if errors.min() < _WORTH_MORE_TERMS * least:
            table = np.zeros_like(pinhole.coefficients)
            table[:, *exponents.T] = (right.T @ (gains[errors.argmin(), :, None] * along)).T * weights
            best, chosen, least = pinhole._replace(coefficients=table), int(exponents.max()), errors.min()
    return best, chosen, float(np.sqrt(least) * abs(pinhole.intrinsics[0, 0]))


def _recentre(matrix: Floats, points: Floats, pixels: Floats, degree: int) -> Floats:
    """Move the pinhole's centre to where the correction depends least on depth. Mid-depth stays as it is."""
    pinhole, scaled, misfit = _in_camera(matrix, points, pixels)
    slopes = (scaled * pinhole.radius + pinhole.middle)[:, :2]
    lever = -scaled[:, 2] * pinhole.radius[2] / pinhole.middle[2]
    effects = np.dstack([np.broadcast_to(np.eye(2), (len(points), 2, 2)), slopes]) * lever[:, None, None]
    flat = np.linalg.qr(_monomials(scaled, _exponents(degree, 0)))[0]
    effects -= np.tensordot(flat, np.tensordot(flat.T, effects, 1), 1)
    shift = np.linalg.lstsq(effects.reshape(-1, 3), misfit.ravel())[0] * [1, 1, -1]
    pose = np.column_stack([pinhole.rotation, pinhole.translation])
    moved = pose + np.outer(shift, pose[2] - [0, 0, 0, 1 / pinhole.middle[2]])
    return np.asarray(pinhole.intrinsics @ moved) if (_homogeneous(points) @ moved[2] > 0).all() else matrix
