"""Cameras for tests."""

import numpy as np

import unproject

SIZE = (1280, 1024)


def ring(n=4, distortion=None, *, focal=1500.0, distance=6.0, fisheye=False, size=SIZE):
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
