"""Bundle adjustment: least squares for points and geometry together, given which value is whose.

Each point's own small block is eliminated first (the Schur complement; Triggs and others, 2000), so the cost
is linear in the number of points. A weak Gaussian prior about the given views settles what the values cannot,
such as a shift of the whole scene.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from unproject._model.likelihood import MEDIAN_DEVIATION
from unproject._model.types import Bools, Floats
from unproject._planning.refine.geometry import Geometry, Links

ROUNDING = 1e-11
"""Curvature below this share of the largest is what rounding leaves of zero."""
_MOST_VALUES = 40_000
"""More would fix the geometry to no better purpose than a fiftieth of the noise."""
_OUTLIER = 3.5
"""A value that is more standard deviations off than this pulls the less, the further it is."""
_CONVERGED = 0.1
"""A step that lowers chi-square by less than this for each view is the last."""
_STRAY_SHARE = 0.002
"""So many points on each side may be false, and do not count towards the scene's extent."""


class Eliminated(NamedTuple):
    """The weighted problem near some points, in coordinates that are orthonormal for each."""

    roots: Floats
    """Shape (k, d, d): from those coordinates to the point's own."""
    basis: Floats
    """Shape (n, k, r, d): how the values follow them."""
    by_parameters: Floats
    coupling: Floats
    """Shape (q, k * d): how far each point would move to mimic a change of the geometry."""


class Normal(NamedTuple):
    """The normal equations for the geometry alone."""

    curvature: Floats
    gradient: Floats
    floor: float
    """The curvature that cannot be told from none."""
    misfit: Floats
    """Shape (n, k, r): the weighted residuals, once the points have moved."""
    spare: int
    """The number of coordinates of values, less those of points."""
    point_step: Floats
    points: Eliminated


class Fit(NamedTuple):
    geometry: Geometry
    links: Links
    noise: float
    """As a multiple of any stated noise."""
    change: float
    """How far the geometry moved, in its standard errors, as a mean square over what is determined."""


def thinned(links: Links) -> Links:
    return links.take(slice(None, None, 1 + int(np.count_nonzero(links.weights)) // _MOST_VALUES))


def residuals(geometry: Geometry, links: Links) -> Floats:
    """Shape (n, k, r): weighted, and zero where there is no value."""
    misfit = geometry.views.coverage.nearest_fold(links.values - geometry.views.predict(links.points))
    return np.where(links.weights > 0, misfit, 0.0) * links.weights


def eliminate(geometry: Geometry, points: Floats, weights: Floats) -> Eliminated:
    by_point = geometry.views.jacobian(points) * weights[..., None]
    n, k, r, d = by_point.shape
    stacked = by_point.transpose(1, 0, 2, 3).reshape(k, n * r, d)
    sizes, axes = np.linalg.eigh(stacked.mT @ stacked)
    roots = axes / np.sqrt(np.where(sizes > ROUNDING * sizes[:, -1:], sizes, np.inf))[:, None]
    basis = (stacked @ roots).reshape(k, n, r, d).transpose(1, 0, 2, 3)
    by_parameters = geometry.by_parameters(points) * weights[..., None]
    coupling = (by_parameters.mT @ basis).transpose(0, 2, 1, 3).reshape(n, -1, k * d)
    return Eliminated(roots, basis, by_parameters, geometry.gather(coupling))


def linearise(geometry: Geometry, links: Links) -> Normal:
    points, misfit = eliminate(geometry, links.points, links.weights), residuals(geometry, links)
    point_step = np.einsum("nkrd,nkr->kd", points.basis, misfit)
    misfit = misfit - np.einsum("nkrd,kd->nkr", points.basis, point_step)
    rows = points.by_parameters.reshape(len(misfit), misfit[0].size, -1)
    alone = geometry.gather_blocks(rows.mT @ rows)
    return Normal(
        curvature=alone - points.coupling @ points.coupling.T,
        gradient=geometry.gather(rows.mT @ misfit.reshape(len(misfit), -1, 1))[:, 0],
        floor=ROUNDING * float(alone.diagonal().max()) or 1.0,
        misfit=misfit,
        spare=int(np.count_nonzero(links.weights) - np.count_nonzero(points.roots.any(axis=1))),
        point_step=point_step,
        points=points,
    )


def _robust_noise(misfit: Floats, links: Links, freedom: float) -> float:
    """The noise that residuals show, whatever the worst of them are, after fitting `freedom` numbers."""
    sizes = np.abs(misfit[links.weights > 0])
    spare = max(sizes.size - links.points.size - freedom, 1.0)
    return float(np.median(sizes) / MEDIAN_DEVIATION * np.sqrt(sizes.size / spare))


def _outlying(distances: Floats, seen: Bools, noise: float) -> Floats:
    """Each distance (n, k) over the most that is usual. A view that is off as a whole has no outliers."""
    ranks = seen.shape[1] - 1 - seen.sum(axis=1, keepdims=True) // 2
    medians = np.take_along_axis(np.sort(distances, axis=1), ranks, axis=1)
    return np.asarray(distances / (_OUTLIER * np.maximum(medians, noise)))


def adjust(geometry: Geometry, links: Links, most_steps: int = 20) -> Fit:
    """Gauss-Newton steps, reweighted so that a few wrong links do no harm."""
    links, origin = thinned(links), geometry.position
    freedom, centred = min(len(origin), np.count_nonzero(links.weights) / 4), False
    for _ in range(most_steps):
        misfit = residuals(geometry, links)
        noise = max(_robust_noise(misfit, links, freedom), 1e-150)
        off = _outlying(np.linalg.norm(misfit, axis=2), links.seen, noise)[:, :, None]
        normal = linearise(geometry, links._replace(weights=links.weights / np.maximum(off, 1.0)))
        damping = max(noise**2, normal.floor)
        # With exact values the prior is lost in rounding. It fixes the gauge first, and is then dropped.
        prior_weight = noise**2 if centred else damping
        matrix = cho_factor(normal.curvature + damping * np.eye(len(origin)), check_finite=False)
        step = cho_solve(matrix, normal.gradient - prior_weight * geometry.position, check_finite=False)
        moves = normal.point_step - (step @ normal.points.coupling).reshape(links.points.shape)
        links = links._replace(points=links.points + (normal.points.roots @ moves[:, :, None])[:, :, 0])
        geometry = geometry.moved(geometry.split(geometry.spread(step[:, None])[:, :, 0]))
        if step @ normal.curvature @ step + damping * step @ step < _CONVERGED * len(misfit) * damping:
            if centred or damping == noise**2:
                break
            centred = True
    moved = geometry.position - origin
    change = moved @ normal.curvature @ moved / max(noise**2, ROUNDING * normal.floor) / freedom
    return Fit(geometry, links, _robust_noise(residuals(geometry, links), links, freedom), float(change))


def supported_parts(geometry: Geometry, links: Links, noise: float) -> list[str]:
    """The parts to fit: all but the optional ones that explain less than their freedom costs."""
    optional = [name for name, part in geometry.parts.items() if part.optional]
    if not optional:
        return list(geometry.parts)
    normal = linearise(geometry, thinned(links))
    variance = max(noise**2, normal.floor)
    curvature = normal.curvature / variance + np.eye(len(normal.gradient))
    gradient = normal.gradient / variance - geometry.position

    def log_evidence(free: np.ndarray) -> float:
        factor = cho_factor(curvature[np.ix_(free, free)], check_finite=False)
        return float(
            gradient[free] @ cho_solve(factor, gradient[free]) / 2 - np.log(factor[0].diagonal()).sum()
        )

    whole = log_evidence(np.ones(len(gradient), bool))
    return [
        name
        for name in geometry.parts
        if name not in optional or whole > log_evidence(geometry.owners != name)
    ]


def shift_into_bounds(geometry: Geometry, points: Floats, bounds: Floats) -> tuple[Geometry, Floats]:
    """Shift the scene into the bounds, if it is outside and the views can hide a shift."""
    low, high = np.quantile(points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
    # Points that have not been seen yet reach a little further.
    margin = np.minimum((bounds[1] - bounds[0] - (high - low)) / 2, 10 * (high - low) / len(points))
    shift = np.clip(0.0, bounds[0] - low + margin, bounds[1] - high - margin)
    shift *= (low < bounds[0]) | (high > bounds[1])
    n, sample = len(geometry.views), points[:: -(-len(points) // 16)]
    wanted = -(geometry.views.jacobian(sample) @ shift).reshape(n, -1, 1)
    rows = geometry.by_parameters(sample).reshape(n, wanted.shape[1], -1) * geometry.doubt[:, None]
    step = np.linalg.pinv(rows) @ wanted
    hidden = shift.any() and np.abs(rows @ step - wanted).max() < 1e-6 * np.abs(wanted).max()
    if not hidden:
        return geometry, points
    return geometry.moved(geometry.split(step[:, :, 0] * geometry.doubt)), points + shift
