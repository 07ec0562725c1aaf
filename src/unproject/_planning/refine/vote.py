"""Starts for views that are too far off for the search to match anything.

Views are taken one at a time. Values of those already placed combine into candidates: rays at first, and then
points. Every candidate and value of the next view leave a residual, such as the distance from an epipolar
line. Right pairs lie on one plane, since their residual is linear in the view's error, and wrong pairs fall
anywhere. A Hough transform finds the plane, and closes in on it for as long as that sharpens the peak.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from unproject._model.context import Context
from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.base import Views
from unproject._planning.refine.adjust import adjust
from unproject._planning.refine.geometry import Geometry, Links, Start

_GATE = 3.0
"""Standard deviations of the prior within which a view is looked for."""
_MOST_HELD, _MOST_VOTES, _MOST_PAIRS, _MOST_WORK = 2_000_000, 300_000, 2e7, 6e7
"""Work limits for one view: values in candidates, votes, pairs looked at, and votes times slopes."""
_MOST_TRIALS, _MOST_SLOPES = 5000, 5
"""Work limits for one peak: slopes tried in a grid, and axes of slope that are refined together."""
_ADJUSTED_VIEWS = 8
"""These first views are adjusted together. They fix the points well enough for the rest."""
_FIRST_VALUES = 1500
"""Values of the first view that are followed. They outvote the wrong pairs at 5,000 points an image."""
_BEYOND_CHANCE = 3.0
"""Log odds. A false peak costs only time, since the verdict is reached without it."""
_FINEST, _EMPTY = 1e-7, 0.003
"""Cells stop shrinking at this share of the gate, or once chance leaves this few votes in each."""
_FIRST_VIEWS = 2
"""Views tried as the first, and as the next to each, in case one sees nothing that the others do."""
_GOLDEN = (5**0.5 - 1) / 2
_NARROWER = 0.25
"""In a crowded image only a smaller error stands out, so that is looked for if the full one shows nothing."""


class _Candidates(NamedTuple):
    event: Ints
    values: Floats
    """Shape (n, c, r); NaN in the views that are not part of a candidate."""

    def take(self, chosen: Ints | Bools | slice) -> _Candidates:
        return _Candidates(self.event[chosen], self.values[:, chosen])


class _Peak(NamedTuple):
    score: float
    """The log of its odds against the votes beside it."""
    width: float
    slopes: Floats
    centre: Floats


def centre_rows(geometry: Geometry, values: Floats) -> Start | None:
    """If every view sees every point, its mean is the centroid's value. `values` is (events, n, m, r)."""
    counts, views = np.isfinite(values[..., 0]).sum(axis=2), geometry.views
    whole = (counts == counts[:, :1]).all(axis=1) & counts.all(axis=1)
    if "offsets" not in geometry.parts or 2 * whole.sum() <= counts.all(axis=1).sum():
        return None
    means, (n, r, d) = np.nanmean(values[whole], axis=2), views.shape
    gaps = (means - views.predict(np.zeros((1, d)))[:, 0]).reshape(len(means), n * r).T
    # The least offsets that fit: none of them is a shift of the whole scene.
    directions = views.numbers.floats.reshape(n * r, d)
    offsets = np.median(gaps - directions @ np.linalg.lstsq(directions, gaps)[0], axis=1)
    return Start(geometry.moved({"offsets": offsets.reshape(n, r)}))


def vote_views(geometry: Geometry, values: Floats, context: Context) -> Iterator[Start]:
    """A start from each first view that leads to one."""
    central, rectified = replace(geometry, views=geometry.views.central()), _rectified(geometry.views, values)
    counts = np.isfinite(values[..., 0]).sum(axis=(0, 2))
    # Neighbours in a long list of views are often too much alike to test each other.
    spread = np.arange(len(counts)) * _GOLDEN % 1 * (geometry.views.shape[1] == 1)
    order = np.lexsort((spread, counts < np.median(counts) / 2)).tolist()
    for first in range(min(_FIRST_VIEWS, len(order) - 1)):
        found = _grow(central, rectified, order[first:] + order[:first], context)
        if found is not None:
            yield Start(replace(found, views=found.views.with_lenses_of(geometry.views)))


def _rectified(views: Views, values: Floats) -> Floats:
    present = np.isfinite(values[..., 0])
    if (found := views.rectify(np.nonzero(present)[1], values[present])) is None:
        return values
    values = values.copy()
    values[present] = found[0]
    return values


def _grow(geometry: Geometry, values: Floats, order: list[int], context: Context) -> Geometry | None:
    n, r, d = geometry.views.shape
    event, place = np.nonzero(np.isfinite(values[:, order[0], :, 0]))
    candidates = _Candidates(event, np.full((n, len(event), r), np.nan))
    candidates.values[order[0]] = values[event, order[0], place]
    if not geometry.views.linear and len(event):  # The plane is flatter over a small patch.
        seen = candidates.values[order[0]]
        candidates = candidates.take(np.argsort(np.abs(seen - np.median(seen, axis=0)).max(axis=1)))
    candidates = candidates.take(slice(_FIRST_VALUES))
    placed, voted, waiting, failures = order[:1], False, order[1:], 0
    while failures < min(len(waiting), _FIRST_VIEWS if not voted else n) and len(candidates.event):
        context.deadline.check()
        view = waiting.pop(0)
        place_view = partial(_place, geometry, candidates, values[:, view], view, placed)
        if not _predictable(geometry.views, placed, view).size:
            candidates = _every_pair(candidates, values[:, view], view)
        elif found := place_view(1.0) or (not geometry.views.linear and place_view(_NARROWER)):
            (geometry, grown), voted = found, True
            fixed = _rank(geometry.views, placed) == d
            # Once wrong candidates are gone, a point need not be in every view to vote.
            tested = (len(placed) - 1) * r >= d
            candidates = _merged(candidates, grown) if fixed and tested else grown[1]
            if fixed and len(placed) <= _ADJUSTED_VIEWS:
                geometry = adjust(geometry, _links(geometry.views, candidates), 6).geometry
        else:
            waiting.append(view)
            failures += 1
            continue
        placed, failures = [*placed, view], 0
    return geometry if voted else None


def _merged(candidates: _Candidates, grown: tuple[Ints, _Candidates]) -> _Candidates:
    values = candidates.values.copy()
    values[:, grown[0]] = grown[1].values
    return _Candidates(candidates.event, values)


def _links(views: Views, candidates: _Candidates) -> Links:
    candidates = candidates.take(slice(None, None, 1 + len(candidates.event) // _FIRST_VALUES))
    return Links(
        _triangulate(views, candidates.values), candidates.values, 1.0 * np.isfinite(candidates.values)
    )


def _rank(views: Views, placed: list[int]) -> int:
    return int(np.linalg.matrix_rank(np.concatenate(views.numbers.floats[placed]), rtol=1e-6))


def _predictable(views: Views, placed: list[int], view: int, points: Floats | None = None) -> Floats:
    """Shape (c, r, q): the q directions in which the placed views predict this one's value, at each point.

    With no points, it is in mid-scene.
    """
    rank, r = _rank(views, placed), views.shape[1]
    count = r + rank - _rank(views, [*placed, view])
    if count in (0, r):
        return np.eye(r)[None, :, :count]
    rows = views.numbers.floats[:, None] if points is None else views.jacobian(points)
    free = np.linalg.svd(np.concatenate(rows[placed], axis=1))[2][:, rank:].mT
    across = np.linalg.svd(rows[view] @ free)[0][:, :, r - count :]
    if points is not None:  # Signs must agree all over the scene.
        across = across @ (across.mT @ _predictable(views, placed, view))
    return np.asarray(across / np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-12))


def _triangulate(views: Views, values: Floats) -> Floats:
    """The points of least algebraic error and, of those, the nearest to mid-scene."""
    d = views.shape[2]
    middle = np.zeros(d) if views.scene is None else views.scene.mean(axis=0)
    normal = np.zeros((values.shape[1], d + 1, d + 1))
    for matrix, seen in zip(views.matrices, values, strict=True):
        if np.isfinite(seen).any():
            rows = np.nan_to_num(matrix[:-1] - seen[:, :, None] * matrix[-1]) / (matrix[-1] @ [*middle, 1])
            normal += rows.mT @ rows
    square = normal[:, :d, :d]
    ridge = 1e-10 * np.trace(square, axis1=1, axis2=2)[:, None, None] * np.eye(d)
    return np.asarray(
        middle - np.linalg.solve(square + ridge, (normal[:, :d] @ [*middle, 1])[..., None])[..., 0]
    )


def _every_pair(candidates: _Candidates, values: Floats, view: int) -> _Candidates:
    """Each candidate with each value of its event, for a view that the others say nothing about."""
    pairs = np.cumsum(np.isfinite(values[:, :, 0]).sum(axis=1)[candidates.event])
    candidates = candidates.take(pairs * len(candidates.values) <= _MOST_HELD)
    which, place = np.nonzero(np.isfinite(values[candidates.event, :, 0]))
    grown = candidates.take(which)
    grown.values[view] = values[grown.event, place]
    return grown


def _place(
    geometry: Geometry, candidates: _Candidates, values: Floats, view: int, placed: list[int], share: float
) -> tuple[Geometry, tuple[Ints, _Candidates]] | None:
    """The geometry with one more view placed, and the candidates that it confirms, with their old places."""
    views, doubt = geometry.views, share * geometry.doubt[view] * np.sqrt(2)  # The others' errors count too.
    predictable = _predictable(views, placed, view)
    own = replace(geometry, views=views.select(np.array([view])))
    points = _triangulate(views, candidates.values[:, : int(_MOST_PAIRS // values.shape[1])])
    across = np.broadcast_to(_predictable(views, placed, view, points), (len(points), *predictable.shape[1:]))
    effects = across.mT @ own.by_parameters(points)[0] * doubt
    gate = _GATE * float(np.median(np.linalg.norm(effects, axis=2)))
    which, place, misfit = _near(own.views.predict(points)[0], across, candidates.event, values, gate)
    if len(which) < 2:
        return None
    grown = candidates.take(which)
    grown.values[view] = values[grown.event, place]
    effects = effects[which]
    if not views.linear and predictable.shape[2] < views.shape[1]:
        points = _triangulate(views, grown.values)
        effects = across[which].mT @ own.by_parameters(points)[0] * doubt
        ahead = (points @ views.matrices[:, -1, :-1].T + views.matrices[:, -1, -1])[:, [*placed, view]] > 0
        kept = np.flatnonzero(ahead.all(axis=1) & (np.linalg.norm(effects, axis=2).max(axis=1) < gate))
        which, grown, effects, misfit = which[kept], grown.take(kept), effects[kept], misfit[kept]
    if len(which) < 2 or (plane := _find_plane(misfit, effects, gate)) is None:
        return None
    chosen, width = plane
    rows = effects[chosen].reshape(-1, len(doubt))
    step = np.zeros_like(geometry.doubt)
    damped = np.vstack([rows, width * np.eye(len(doubt))])
    step[view] = doubt * np.linalg.lstsq(damped, np.append(misfit[chosen], np.zeros(len(doubt))))[0]
    return geometry.moved(geometry.split(step)), (which[chosen], grown.take(chosen))


def _near(
    predicted: Floats, across: Floats, event: Ints, values: Floats, gate: float
) -> tuple[Ints, Ints, Floats]:
    """The pairs of a candidate and a value whose residual is within the gate, and those residuals."""
    found, total, length = [], 0, 1 + _MOST_VOTES // values.shape[1]
    for at in range(0, len(predicted), length):
        own = slice(at, min(at + length, len(predicted)))
        misfit = (values[event[own]] - predicted[own, None]) @ across[own]
        which, place = np.nonzero(np.einsum("cmq,cmq->cm", misfit, misfit) < gate**2)
        found.append((which + at, place, misfit[which, place]))
        if (total := total + len(which)) > _MOST_VOTES:
            break
    which, place, misfit = map(np.concatenate, zip(*found, strict=True))
    return which, place, misfit


def _find_plane(misfit: Floats, effects: Floats, gate: float) -> tuple[Ints, float] | None:
    """The votes (v, q) that one error of the view explains, and to what width. `effects` is (v, q, p)."""
    varying = effects - effects.mean(axis=0)
    flat = varying.reshape(-1, varying.shape[2])
    squares, axes = np.linalg.eigh(flat.T @ flat / len(flat))
    sizes = np.sqrt(np.maximum(squares, 0))
    shapes = varying @ axes[:, sizes > _FINEST * gate] / sizes[sizes > _FINEST * gate]
    sizes = sizes[sizes > _FINEST * gate]
    best, width = _Peak(0.0, 0.0, sizes, misfit[0]), gate / 8
    span, before = np.prod(np.ptp(misfit, axis=0)), 0.0
    while width > _FINEST * gate and len(misfit) * width ** misfit.shape[1] > _EMPTY * span:
        grid = _likely_slopes(sizes, width, int(min(_MOST_WORK / len(misfit), _MOST_TRIALS)))
        if grid is None or (len(grid) > 1 and best.score > _BEYOND_CHANCE):
            break
        peak = _highest(misfit, shapes, grid, width)
        cells = len(grid) * (2 * gate / width) ** misfit.shape[1]
        # The finest peak counts, since at a coarse scale the wrong pairs form one too.
        if (score := peak.score - np.log(cells)) > max(before, _BEYOND_CHANCE):
            best = peak._replace(score=score)
        width, before = width / 2, score
    if best.score <= _BEYOND_CHANCE:
        return None
    best = _refine_peak(misfit, shapes, sizes, best)
    return np.flatnonzero(_distance(misfit, shapes, best) < 1.5 * best.width), best.width


def _likely_slopes(sizes: Floats, width: float, most: int) -> Floats | None:
    """A grid over the likely slopes, or its likeliest part. None if that would be a small part."""
    reach = np.floor(2 * sizes / width + 0.5)
    if np.prod(2 * reach + 1) > 10 * most:
        return None
    grid = np.array(list(product(*(np.arange(-each, each + 1) for each in reach)))) * width
    squares = ((grid / (sizes + width / 4)) ** 2).sum(axis=1)
    return np.asarray(grid[np.argsort(squares)[: min(most, np.count_nonzero(squares <= 5))]])


def _distance(misfit: Floats, shapes: Floats, peak: _Peak) -> Floats:
    return np.asarray(np.abs(misfit - shapes @ peak.slopes - peak.centre).max(axis=1))


def _refine_peak(misfit: Floats, shapes: Floats, sizes: Floats, start: _Peak) -> _Peak:
    """Climb from a peak in ever smaller steps, among ever fewer votes, until it has stopped rising."""
    best = peak = start._replace(score=-np.inf)
    width, varied = start.width, np.argsort(-sizes)[:_MOST_SLOPES]
    while width > max(best.width / 9, _FINEST * start.width):
        near, steps = _distance(misfit, shapes, peak) < 10 * width, np.zeros((1, len(sizes)))
        for axis in varied[sizes[varied] > width / 4]:
            steps = np.concatenate([steps + sign * width * np.eye(len(sizes))[axis] for sign in (0, -1, 1)])
        peak = peak._replace(score=-np.inf)
        while (
            near.any()
            and (found := _highest(misfit[near], shapes[near], peak.slopes + steps, width)).score > peak.score
        ):
            peak, still = found, np.array_equal(found.slopes, peak.slopes)
            if still:
                break
        best, width = peak if peak.score > best.score else best, width / 2
    return best


def _highest(misfit: Floats, shapes: Floats, grid: Floats, width: float) -> _Peak:
    """The box, two cells wide, that stands highest above those beside it, over a grid of slopes."""
    count, q = misfit.shape
    side = int(np.ptp(misfit, axis=0).max() / width) + 16
    size = min(side**q, int(np.clip(16 * count, 2**13, 2**20)) + 1)  # Beyond that, cells share counters.
    strides = [pow(side, axis, size) for axis in range(q)]
    background = count / max(side - 16, 1) ** q * 2**q
    scaled, best = np.moveaxis(shapes, 2, 0).reshape(shapes.shape[2], count * q) / width, (-1.0, grid[0], 0)
    lifted = (misfit / width + 2.0**40).ravel()

    def keys(slopes: Floats) -> Ints:
        cells = (lifted - slopes @ scaled).astype(np.int64).reshape(len(slopes), count, q) % size
        return cells[:, :, 0] if q == 1 else cells @ strides % size

    for slopes in np.array_split(grid, min(1 + len(grid) * max(count, size) // 200_000, len(grid))):
        places = keys(slopes) + size * np.arange(len(slopes))[:, None]
        boxes = np.bincount(places.ravel(), minlength=size * len(slopes)).reshape(-1, size)
        for stride in strides:
            boxes = boxes + np.roll(boxes, -stride, axis=1)
        beside = np.full(boxes.shape, max(background, 2**q * count / size))
        for stride, sign in product(strides, (2, -2)):
            beside = np.maximum(beside, np.roll(boxes, sign * stride, axis=1))
        excess = np.maximum(boxes, beside)
        scores = excess * np.log(excess / beside) - excess + beside
        row, cell = divmod(int(scores.argmax()), size)
        if scores[row, cell] > best[0]:
            best = float(scores[row, cell]), slopes[row], cell
    score, slopes, cell = best
    corners = [(cell + np.dot(corner, strides)) % size for corner in product((0, 1), repeat=q)]
    inside = np.isin(keys(slopes[None])[0], corners)
    centre = np.median((misfit - shapes @ slopes)[inside if inside.any() else slice(None)], axis=0)
    return _Peak(score, width, slopes, centre)
