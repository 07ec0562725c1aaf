"""A simulated particle-tracking rig, and OpenPTV's matcher set up for it."""

import numpy as np
from scipy.spatial.transform import Rotation

from unproject import Cameras

SIZE, PIXEL, FOCAL, DISTANCE = 1024, 0.01, 50.0, 600.0
"""Pixels across an image; and a pixel, the focal length and the distance to the scene, in mm."""
HALF = np.array([45.0, 45.0, 22.0])
"""Half the sides of the scene, which every camera sees whole."""
_TIPS = [[20, 18], [-22, 20], [21, -19], [-19, -21]]


def rig(count):
    """Pinhole cameras on a square about the z axis, all facing the origin."""
    rotations = [
        Rotation.from_euler("yx", tip, degrees=True).as_matrix() @ np.diag([1, -1, -1])
        for tip in _TIPS[:count]
    ]
    intrinsics = [[FOCAL / PIXEL, 0, SIZE / 2], [0, FOCAL / PIXEL, SIZE / 2], [0, 0, 1]]
    return Cameras([intrinsics] * count, rotations, [[0, 0, DISTANCE]] * count, size=(SIZE, SIZE))


def frame(cameras, particles, rng, noise=0.2, missing=0.05, strays=0.05):
    """The points, each image's pixels in random order, and the point behind each pixel or -1."""
    points, pixels, labels = rng.uniform(-HALF, HALF, (particles, 3)), [], []
    for clean in cameras.project(points):
        seen = np.flatnonzero(rng.random(particles) > missing)
        extra = rng.uniform(clean.min(axis=0), clean.max(axis=0), (rng.poisson(strays * particles), 2))
        order = rng.permutation(len(seen) + len(extra))
        pixels.append(np.vstack([clean[seen] + noise * rng.standard_normal((len(seen), 2)), extra])[order])
        labels.append(np.append(seen, np.full(len(extra), -1))[order])
    return points, pixels, labels


def behind(labels, assignment):
    """For each column of the assignment, the point that gave most of its pixels and at least two, or -1."""
    table = np.array([np.append(own, -1)[places] for own, places in zip(labels, assignment, strict=True)])
    votes = ((table[:, None] == table) & (table >= 0)).sum(axis=1)
    best = np.take_along_axis(table, votes.argmax(axis=0)[None], 0)[0]
    return np.where(2 * votes.max(axis=0) > np.maximum((assignment >= 0).sum(axis=0), 2), best, -1)


class OpenPTV:
    """Its whole job for one frame: from pixels to matches and their points."""

    def __init__(self, cameras, tolerance):
        from optv.calibration import Calibration
        from optv.parameters import ControlParams, VolumeParams

        self.control = ControlParams(len(cameras), image_size=(SIZE, SIZE), pixel_size=(PIXEL, PIXEL))
        media = self.control.get_multimedia_params()
        media.set_n1(1.0), media.set_layers([1.0], [1.0]), media.set_n3(1.0)
        depth = HALF[2] + 0.5
        self.volume = VolumeParams(
            x_span=[-HALF[0], HALF[0]],
            z_spans=[[-depth, depth]] * 2,
            epipolar_band=tolerance * PIXEL,
            min_correlation=0,
        )
        self.volume.set_cn(0), self.volume.set_cnx(0), self.volume.set_cny(0), self.volume.set_csumg(0)
        self.calibrations = []
        for rotation, centre in zip(cameras.rotations, cameras.centres, strict=True):
            self.calibrations.append(each := Calibration())
            each.set_pos(centre)
            each.set_angles(Rotation.from_matrix(rotation.T @ np.diag([1, -1, -1])).as_euler("XYZ"))
            each.set_primary_point(np.array([0, 0, FOCAL]))
            each.set_glass_vec(np.array([0, 0, 100.0]))
            each.set_affine_trans(np.array([1.0, 0]))

    def targets(self, pixels):
        """Its input, which its own detector would hand over ready made. Making it is not timed."""
        from optv.tracking_framebuf import TargetArray

        arrays = [TargetArray(len(view)) for view in pixels]
        for array, view in zip(arrays, pixels, strict=True):
            for number, pixel in enumerate(view):
                target = array[number]
                target.set_pos(pixel), target.set_pnr(number), target.set_tnr(-1)
                target.set_pixel_counts(9, 3, 3), target.set_sum_grey_value(100)
        return arrays

    def __call__(self, targets):
        """The matches, shape (n, tracks), of three or more cameras, and their points."""
        from optv.correspondences import MatchedCoords, correspondences
        from optv.orientation import point_positions

        flat = [
            MatchedCoords(each, self.control, cal)
            for each, cal in zip(targets, self.calibrations, strict=True)
        ]
        matches = np.hstack(correspondences(targets, flat, self.calibrations, self.volume, self.control)[1])
        places = np.array([each.get_by_pnrs(row) for each, row in zip(flat, matches, strict=True)])
        return matches, point_positions(
            places.transpose(1, 0, 2), self.control, self.calibrations, self.volume
        )[0]
