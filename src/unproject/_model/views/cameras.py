"""Perspective cameras, in OpenCV's conventions."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import Numbers, as_numbers
from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.base import Part, Views
from unproject._model.views.calibration import calibrate, split_matrix
from unproject._model.views.coverage import read_size
from unproject._model.views.lenses import Correction, Distortion, Fisheye, Lens

_ROTATION_TOLERANCE = 2e-3
"""What writing a rotation matrix to three decimals can do to its orthogonality."""
_CONVERGING = np.radians(5)
"""Axes that stray this far from their mean direction are taken to be aimed at one scene."""
_STEREO_DEPTH = 10.0
"""Where axes do not meet, mid-scene is taken to be this many baselines away."""
_POSE_DOUBT = 10.0
"""Pixels by which a calibration that needs refining may be off."""


class Cameras(Views):
    """Calibrated cameras, which take points in space to pixels. Nothing lies behind a camera.

    Parameters
    ----------
    intrinsics : (n, 3, 3)
        Camera matrices, `[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]`.
    rotations : (n, 3, 3), or Rodrigues vectors (n, 3)
    translations : (n, 3)
        In a camera's frame a point is `rotation @ point + translation`, with z along the line of sight.
    distortion : n lists of 4, 5 or 8 coefficients, optional
        OpenCV's `k1, k2, p1, p2, k3, k4, k5, k6`; for a fisheye, its `k1, k2, k3, k4`.
    size : (width, height), for all cameras or each, optional
        The field of view in pixels. A point outside it is not a miss.
    fisheye : bool
        Use the model of `cv2.fisheye`.

    Raises
    ------
    InputError
        If the counts differ, a camera matrix is singular, or a rotation is none. It names the camera.

    Examples
    --------
    >>> matrix = [[1000, 0, 640], [0, 1000, 360], [0, 0, 1]]
    >>> pair = unproject.Cameras([matrix] * 2, np.zeros((2, 3)), [[0, 0, 0], [-1, 0, 0]], size=(1280, 720))
    >>> pair.project([[0.5, 0.25, 5]]).tolist()
    [[[740.0, 410.0]], [[540.0, 410.0]]]
    """

    linear: ClassVar[bool] = False
    intrinsics: Floats
    rotations: Floats
    translations: Floats
    lens: Lens | None
    target: Floats | None
    """Shape (2, 3): the box of the calibration target, for cameras that were fitted to one."""

    def __init__(
        self,
        intrinsics: Any,
        rotations: Any,
        translations: Any,
        distortion: Any = None,
        *,
        size: Any = None,
        fisheye: bool = False,
    ) -> None:
        matrices = [_check_intrinsics(*pair) for pair in _each(intrinsics, "intrinsics", None, (3, 3))]
        n = len(matrices)
        turns = [_check_rotation(*pair) for pair in _each(rotations, "rotations", n, (3, 3), (3,))]
        self._freeze(
            intrinsics=np.array(matrices),
            rotations=np.array(turns),
            translations=np.array([entry for entry, _ in _each(translations, "translations", n, (3,))]),
            lens=_read_lens(distortion, n, fisheye),
            coverage=read_size(size, n),
            target=None,
        )

    @classmethod
    def from_matrices(cls, matrices: Any, *, size: Any = None) -> Self:
        """Pinhole cameras from projection matrices or DLT coefficients.

        Each camera is taken to face the place where the optical axes meet, so mirrored images and
        left-handed coordinates are read rightly. Where the axes are about parallel, matrices are taken to
        follow OpenCV's handedness, and DLT coefficients to have the origin in front.

        Parameters
        ----------
        matrices : (n, 3, 4) of either sign and any scale, or (n, 11)
        size : (width, height), for all cameras or each, optional

        Returns
        -------
        Cameras

        Raises
        ------
        InputError
            If a matrix has the wrong shape or is singular.

        Examples
        --------
        >>> left = [[1000, 0, 640, 0], [0, 1000, 360, 0], [0, 0, 1, 0]]
        >>> right = [[-1000, 0, -640, 1000], [0, -1000, -360, 0], [0, 0, -1, 0]]
        >>> unproject.Cameras.from_matrices([left, right]).project([[0.5, 0.25, 5]]).round(6).tolist()
        [[[740.0, 410.0]], [[540.0, 410.0]]]
        """
        signed = []
        for entry, name in _each(matrices, "matrices", None, (3, 4), (11,)):
            matrix = np.append(entry, 1.0).reshape(3, 4) if entry.ndim == 1 else entry
            lengths = np.linalg.norm(matrix[:, :3], axis=1, keepdims=True)
            if not lengths.all() or np.linalg.matrix_rank(rows := matrix[:, :3] / lengths, 1e-12) < 3:
                hint = "; for parallel rays use Projections" * bool(lengths[2, 0] == 0 and lengths[:2].all())
                raise InputError(f"{name}: the matrix is singular{hint}")
            signed.append(matrix * (1.0 if entry.ndim == 1 else np.sign(np.linalg.det(rows))))
        rig = cls(*zip(*map(split_matrix, signed), strict=True))
        sides = np.where(rig._depths(rig._meeting[None]) < 0, -1.0, 1.0)[:, :, None] if rig._converge else 1.0
        return cls(*zip(*map(split_matrix, np.array(signed) * sides), strict=True), size=size)

    @classmethod
    def fit(cls, points: Any, pixels: Any, *, size: Any = None) -> Self:
        """Calibrate from a target: a pinhole, plus as much smooth correction as held-out points support.

        The correction may depend on depth, so this serves for refraction too, and for any outside
        calibration that can be sampled. It is best within the target, which should fill the scene.

        Parameters
        ----------
        points : for each camera, (m, 3)
            Known positions: at least 6, and not all in one plane.
        pixels : for each camera, (m, 2)
        size : (width, height), for all cameras or each, optional

        Returns
        -------
        Cameras

        Raises
        ------
        InputError
            If the counts differ, a target is flat or too small, or no camera fits it.

        Examples
        --------
        >>> target = np.random.default_rng(0).uniform(-1, 1, (20, 3))
        >>> pixels = 500 + 800 * target[:, :2] / (target[:, 2:] + 4)
        >>> unproject.Cameras.fit([target], [pixels]).project([[1, 0.5, 0]]).round(6).tolist()
        [[[700.0, 600.0]]]
        """
        known = _each(points, "points", None, (-1, 3))
        fits = []
        for (world, name), (image, _) in zip(
            known, _each(pixels, "pixels", len(known), (-1, 2)), strict=True
        ):
            if len(world) != len(image):
                raise InputError(f"{name} has {len(world)} points and {len(image)} pixels")
            fits.append(calibrate(world, image, name))
        intrinsics, rotations, translations, tables, *scales = map(np.array, zip(*fits, strict=True))
        lens = None
        if tables.any():
            used = np.argwhere(tables).max(axis=0) + 1
            lens = Correction(tables[:, :, : used[2], : used[3], : used[4]].copy(), *scales)
        every = np.concatenate([world for world, _ in known])
        target = np.array([every.min(axis=0), every.max(axis=0)])
        return cls(intrinsics, rotations, translations, size=size)._with(lens=lens, target=target)

    def _with(self, **changes: Any) -> Self:
        names = ("intrinsics", "rotations", "translations", "lens", "coverage", "target")
        copy = type(self).__new__(type(self))
        copy._freeze(**{name: getattr(self, name) for name in names} | changes)
        return copy

    def central(self) -> Self:
        return self._with(lens=None)

    def with_lenses_of(self, other: Self) -> Self:
        return self._with(lens=other.lens)

    def select(self, rows: Ints) -> Self:
        return self._with(
            intrinsics=self.intrinsics[rows],
            rotations=self.rotations[rows],
            translations=self.translations[rows],
            lens=self.lens and self.lens.select(rows),
            coverage=self.coverage.select(rows),
            target=self.scene,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.intrinsics), 2, 3

    @property
    def size(self) -> Floats | None:
        """Shape (n, 2): each image's width and height."""
        return None if self.coverage.field is None else self.coverage.field[1].copy()

    @property
    def fisheye(self) -> bool:
        return isinstance(self.lens, Fisheye)

    @property
    def distortion(self) -> Floats | None:
        """Shape (n, 8), or (n, 4) for fisheyes. None for pinholes and for cameras made by `fit`."""
        return self.lens.coefficients.copy() if isinstance(self.lens, Distortion | Fisheye) else None

    @cached_property
    def centres(self) -> Floats:
        """Shape (n, 3): where the cameras stand."""
        return np.asarray(-np.einsum("nji,nj->ni", self.rotations, self.translations))

    @cached_property
    def matrices(self) -> Floats:
        return self.intrinsics @ np.dstack([self.rotations, self.translations])

    @cached_property
    def numbers(self) -> Numbers:  # type: ignore[override]
        return Numbers(np.ascontiguousarray(self.jacobian(self.scene.mean(axis=0)[None])[:, 0]))

    @property
    def _converge(self) -> bool:
        sines = np.linalg.svd(self.rotations[:, 2], compute_uv=False)[1:] / np.sqrt(len(self))
        return bool(np.linalg.norm(sines) > np.sin(_CONVERGING))

    @property
    def _meeting(self) -> Floats:
        """Where the optical axes come nearest."""
        across = self.rotations[:, :2].reshape(-1, 3)
        return np.asarray(np.linalg.lstsq(across, -self.translations[:, :2].ravel())[0])

    @cached_property
    def scene(self) -> Floats:
        """Shape (2, 3): a box that the cameras look at. It is a guess, and never a bound."""
        if self.target is not None:
            return self.target
        middle, axes = self._meeting, self.rotations[:, 2]
        baseline = 2 * np.linalg.norm(self.centres - self.centres.mean(axis=0), axis=1).max()
        depths = self._depths(middle[None])[:, 0]
        if depths.min() <= 1e-6 * baseline or not (self._converge or depths.max() < 100 * baseline):
            facing = axes[0] @ axes.T > 0
            ahead = _STEREO_DEPTH * (baseline or 1.0) if facing.all() else baseline / 2
            middle = (self.centres + ahead * axes).mean(axis=0)
        images = np.abs(2 * self.intrinsics[:, :2, 2]) if self.size is None else self.size
        angles = np.clip(images / np.abs(self.intrinsics[:, [0, 1], [0, 1]]), None, 1.0).min(axis=1)
        widths = np.where(angles > 0, angles, 1.0) * np.linalg.norm(self.centres - middle, axis=1)
        return np.asarray(middle + np.array([[-1], [1]]) * widths.min() / 4)

    def _depths(self, points: Floats) -> Floats:
        return self.rotations[:, 2] @ points.T + self.translations[:, 2:]

    def _rays(self, points: Floats) -> tuple[Ints, Floats, Floats, Floats]:
        """The arguments of a lens: the view and, each (n, k), the slopes and the depth."""
        local = self.rotations @ points.T + self.translations[:, :, None]
        depth = np.where(local[:, 2] == 0, -1e-12, local[:, 2])
        return np.arange(len(local))[:, None], local[:, 0] / depth, local[:, 1] / depth, depth

    def _pixels(self, view: Ints, x: Floats, y: Floats) -> Floats:
        (fx, skew, cx), (_, fy, cy) = self.intrinsics.transpose(1, 2, 0)[:2, :, view]
        return np.stack([fx * x + skew * y + cx, fy * y + cy], axis=-1)

    def predict(self, points: Floats) -> Floats:
        view, x, y, depth = self._rays(points)
        return self._pixels(view, *((x, y) if self.lens is None else self.lens.bend(view, x, y, depth)))

    def visible(self, points: Floats) -> Bools:
        view, x, y, depth = self._rays(points)
        seen = depth > 0 if self.lens is None else (depth > 0) & self.lens.admits(view, x, y)
        return seen if self.coverage.whole else seen & self.coverage.sees(self.predict(points))

    def _by_local(self, points: Floats) -> Floats:
        """Shape (n, k, 2, 3): how a pixel follows its point's coordinates in the camera's frame."""
        view, x, y, depth = self._rays(points)
        xx, xy, yx, yy, xz, yz = (
            (1.0, 0.0, 0.0, 1.0, 0.0, 0.0) if self.lens is None else self.lens.derivatives(view, x, y, depth)
        )
        (fx, skew), (_, fy) = self.intrinsics.transpose(1, 2, 0)[:2, :2, view]
        rows = (fx * xx + skew * yx, fx * xy + skew * yy, fx * xz + skew * yz), (fy * yx, fy * yy, fy * yz)
        found, inverse = np.empty((*x.shape, 2, 3)), 1 / depth
        for row, (by_x, by_y, by_depth) in enumerate(rows):
            found[:, :, row, 0] = across = by_x * inverse
            found[:, :, row, 1] = down = by_y * inverse
            found[:, :, row, 2] = by_depth - across * x - down * y
        return found

    def jacobian(self, points: Floats) -> Floats:
        local = self._by_local(points)
        return (local.reshape(len(local), -1, 3) @ self.rotations).reshape(local.shape)

    def rectify(self, view: Ints, values: Floats) -> tuple[Floats, Floats] | None:
        if self.lens is None:
            return None
        (fx, skew, cx), (_, fy, cy) = self.intrinsics.transpose(1, 2, 0)[:2, :, view]
        down = (values[:, 1] - cy) / fy
        x, y, by = self.lens.unbend(view, (values[:, 0] - cx - skew * down) / fx, down)
        area, aspect = np.abs(by.xx * by.yy - by.xy * by.yx), (fx / fy) ** 2
        squares = np.stack([by.yy**2 + by.xy**2 * aspect, by.xx**2 + by.yx**2 / aspect], axis=1)
        return self._pixels(view, x, y), np.sqrt(squares) / area[:, None]

    def parts(self, reach: float) -> dict[str, Part]:
        turn = _POSE_DOUBT / np.abs(self.intrinsics[:, :1, 0])
        move = _POSE_DOUBT / np.linalg.norm(self.numbers.floats, axis=2).mean(axis=1, keepdims=True)
        roll = np.full_like(turn, _POSE_DOUBT / reach)
        pose = np.hstack([turn, turn, roll, move, move, move * roll / turn])
        return {"pose": Part(pose), "focal": Part(roll, by_default=False)}

    def by_part(self, name: str, points: Floats) -> Floats:
        if name == "focal":
            return (self.predict(points) - self.intrinsics[:, None, :2, 2])[..., None]
        by_local = self._by_local(points)
        local = points @ self.rotations.mT + self.translations[:, None]
        return np.concatenate([np.cross(local[:, :, None], by_local), by_local], axis=3)

    def moved(self, steps: dict[str, Floats]) -> Self:
        pose, intrinsics = steps.get("pose", np.zeros((len(self), 6))), self.intrinsics.copy()
        intrinsics[:, :2, :2] *= np.exp(steps.get("focal", np.zeros((1, 1))))[:, :, None]
        turns = _rodrigues(pose[:, :3])
        translations = (turns @ self.translations[:, :, None])[:, :, 0] + pose[:, 3:]
        return self._with(intrinsics=intrinsics, rotations=turns @ self.rotations, translations=translations)

    def record(self) -> dict[str, Any]:
        names = ("intrinsics", "rotations", "translations", "distortion", "size", "fisheye", "target")
        correction = vars(self.lens) if isinstance(self.lens, Correction) else None
        return {name: getattr(self, name) for name in names} | {
            "correction": correction and {name: correction[name] for name in Correction.__match_args__}
        }

    @classmethod
    def from_record(cls, *, target: Any = None, correction: Any = None, **arguments: Any) -> Self:
        cameras = cls(**arguments)
        if target is not None:
            cameras = cameras._with(target=as_numbers(target, "target").floats.reshape(2, 3))
        if correction is None:
            return cameras
        lens = Correction(**{name: as_numbers(array, name).floats for name, array in correction.items()})
        shapes = {lens.middle.shape, lens.radius.shape, lens.trusted.shape}
        if shapes != {(len(cameras), 3)} or lens.coefficients.shape[:-3] != (len(cameras), 2):
            raise InputError(f"correction does not have the shapes that {len(cameras)} cameras need")
        return cameras._with(lens=lens)

    def __repr__(self) -> str:
        kinds = {Distortion: "with distortion", Fisheye: "fisheye", Correction: "with a fitted correction"}
        sizes = np.empty((0, 2)) if self.size is None else np.unique(self.size, axis=0)
        size = f", {sizes[0][0]:g} x {sizes[0][1]:g} pixels" if len(sizes) == 1 else ""
        return f"<Cameras: {len(self)}, {'pinhole' if self.lens is None else kinds[type(self.lens)]}{size}>"


def _each(data: Any, name: str, n: int | None, *shapes: tuple[int, ...]) -> list[tuple[Floats, str]]:
    """Each camera's entry and name. OpenCV's rows and columns pass for vectors, and -1 is any length."""
    if isinstance(data, str | dict) or not np.iterable(data) or not (entries := list(data)):
        raise InputError(f"{name} must hold an entry for each camera, not {data!r:.40}")
    if n is not None and len(entries) != n:
        odd = f"camera {len(entries)} has none" if len(entries) < n else f"there is no camera {n}"
        raise InputError(f"{name} has {len(entries)} entries for {n} cameras: {odd}")
    found = []
    for i, entry in enumerate(entries):
        array = as_numbers(entry, f"camera {i}: {name}").floats
        if shapes[0][0] == -1 and array.shape[-1:] in (shapes[0][1:], (0,)):
            array = array.reshape(shapes[0])
        elif (array := array.squeeze()).shape not in shapes:
            expected = " or ".join(map(str, shapes)).replace("-1", "m")
            raise InputError(f"camera {i}: {name} must have shape {expected}, not {array.shape}")
        found.append((array, f"camera {i}"))
    return found


def _check_intrinsics(matrix: Floats, name: str) -> Floats:
    if np.abs(np.tril(matrix, -1)).max() > 1e-9 * np.abs(matrix).max() and np.linalg.matrix_rank(matrix) == 3:
        hint = "; it looks transposed" * (not np.triu(matrix, 1).any())
        raise InputError(f"{name}: intrinsics must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]]{hint}")
    if not np.diag(matrix).all() or (np.tril(matrix, -1).any() and np.linalg.matrix_rank(matrix) < 3):
        raise InputError(f"{name}: the matrix of intrinsics is singular")
    return np.asarray(np.triu(matrix) / matrix[2, 2])


def _check_rotation(entry: Floats, name: str) -> Floats:
    if entry.ndim == 1:
        return _rodrigues(entry[None])[0]
    left, sizes, right = np.linalg.svd(entry)
    if (error := np.abs(sizes - 1).max()) > _ROTATION_TOLERANCE:
        raise InputError(f"{name}: the rotation is not one: its rows are not orthonormal")
    if np.linalg.det(entry) < 0:
        raise InputError(f"{name}: the rotation is a reflection: its determinant is -1")
    return entry if error < 1e-14 else left @ right


def _rodrigues(vectors: Floats) -> Floats:
    angles = np.linalg.norm(vectors, axis=1)[:, None, None] / np.pi
    cross = np.cross(np.eye(3), vectors[:, None])
    return np.asarray(np.eye(3) + np.sinc(angles) * cross + np.sinc(angles / 2) ** 2 / 2 * cross @ cross)


def _read_lens(distortion: Any, n: int, fisheye: bool) -> Lens | None:
    coefficients = np.zeros((n, 4 if fisheye else 8))
    shapes = [(4,)] if fisheye else [(4,), (5,), (8,)]
    for i, (entry, _) in enumerate([] if distortion is None else _each(distortion, "distortion", n, *shapes)):
        coefficients[i, : len(entry)] = entry
    if fisheye:
        return Fisheye(coefficients)
    return Distortion(coefficients) if coefficients.any() else None
