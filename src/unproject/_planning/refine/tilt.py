"""A start for a tilt series that is not aligned at all.

Beads are followed from the smallest tilt outwards. Each track predicts its bead in the next image, within
limits that shrink as its depth becomes known. All differences between picks and predictions vote for the
image's shift; its rotation, magnification and tilt are then fitted to the picks nearby, and it is placed only
if that is likelier than chance. Picks left over begin new tracks. The links serve only to set the geometry:
the search then finds the beads for itself.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree
from scipy.special import expit

from unproject._model.context import Context
from unproject._model.types import Bools, Floats, Ints
from unproject._model.views.tilt import TiltSeries
from unproject._planning.refine.adjust import adjust, supported_parts
from unproject._planning.refine.geometry import Geometry, Links, Start, link

_DEPTH, _FIRST_NOISE, _LEAST_NOISE, _USUAL_SHIFT = 0.4, 0.004, 5e-4, 0.3
"""Priors, as shares of half the image's width: a bead's depth, the picks' noise, and an image's shift."""
_RESOLVED = 0.03
"""Noise is at first taken to be at most this share of the distance between picks."""
_IMAGE_ERROR = 0.007
"""By how much an image may differ from its neighbours in rotation, magnification and tilt."""
_CROSSTALK = 0.1
"""The share of a depth's effect that shows along the axis, since that may be some degrees off."""
_PICKED = 0.8
"""The chance that a bead in view is picked."""
_DROP_ODDS, _CONFIRM_ODDS, _MOST_ODDS = -3.0, 3.0, 15.0
"""Log odds that a track is a bead: two misses end a new one, and ten end any."""
_LONG_TRACK = 5
"""A track of so many picks is kept even if its bead then leaves the image."""
_SAME_BEAD = 20.0
"""Tracks closer than this many times the noise may be of one bead. The search finds any that was not."""
_MOST_VOTES, _PEAKS, _NEIGHBOURS = 1_000_000, 3, 3
"""Work limits for one image: votes, shifts tried, and picks that each track weighs."""
_SEEDS, _TRIES_PER_PLACED = 8, 4
"""Images tried as the first, and the tries for each placed image after which a first one is given up."""
_GROWTH = 1.7
"""All images are adjusted together whenever their number has grown by this factor."""
_LOCAL = ("shift", "rotation", "magnification", "angle")


class _Placing(NamedTuple):
    log_odds: float
    step: Floats
    """The image's two shifts, rotation, magnification and tilt."""
    picks: Ints
    """For each track, its pick or -1."""
    gains: Floats
    """For each track, the log of how much likelier the image is if the track is a bead."""


def align_images(geometry: Geometry, values: Floats, reach: float, context: Context) -> Start:
    """`values` has shape (n, m, 2), and `reach` is about half an image's width."""
    angles, counts = cast(TiltSeries, geometry.views).angles, np.isfinite(values[:, :, 0]).sum(axis=1)
    best = None
    for seed in [i for i in np.argsort(np.abs(angles), kind="stable") if counts[i] > 1][:_SEEDS]:
        tracks = _Tracks(geometry.fitting(_LOCAL), values, reach)
        tracks.grow(seed, context)
        if best is None or tracks.placed.sum() > best.placed.sum():
            best = tracks
        if 2 * best.placed.sum() > np.count_nonzero(counts):
            break
    if best is None or best.placed.sum() < 3 or not len((links := best.links()).points):
        return Start(geometry)
    whole = Geometry(best.geometry.views, geometry.parts, best.geometry.steps)
    whole = whole.fitting(supported_parts(whole, links, best.noise))
    fit = adjust(whole, links)
    # A bead that was lost and found again has two tracks, of which the later is dropped.
    twins = KDTree(fit.links.points).query_pairs(_SAME_BEAD * best.noise, output_type="ndarray")
    points = np.delete(fit.links.points, twins[:, 1], axis=0)
    return Start(fit.geometry, tuple(np.flatnonzero(~best.placed).tolist()), points)


class _Tracks:
    """All positions are in the aligned frame, where depth moves a bead only along the first axis."""

    def __init__(self, geometry: Geometry, values: Floats, reach: float) -> None:
        self.geometry, self.values, self.reach = geometry, values, reach
        self.present, self.placed = np.isfinite(values[:, :, 0]), np.zeros(len(values), bool)
        self.box = np.array([values[self.present].min(axis=0), values[self.present].max(axis=0)])
        self.area = float(np.prod(np.maximum(self.box[1] - self.box[0], reach / 4)))
        spacing = np.sqrt(self.area / self.present.sum(axis=1).max())
        self.noise = min(_FIRST_NOISE * reach, _RESOLVED * spacing)
        self.picks, self.log_odds = np.empty((0, len(values)), np.intp), np.empty(0)
        self.normal = np.empty((0, 3, 4))
        """Each track's normal equations, with their right side."""

    @property
    def series(self) -> TiltSeries:
        return cast(TiltSeries, self.geometry.views)

    def grow(self, seed: int, context: Context) -> None:
        self._extend(seed, _Placing(0.0, np.zeros(5), np.empty(0, np.intp), np.empty(0)))
        order, due = np.argsort(np.abs(self.series.angles - self.series.angles[seed]), kind="stable"), 4.0
        for tried, image in enumerate(order[order != seed]):
            context.deadline.check()
            context.report("images", tried, len(order))
            self._try_to_place(image)
            if self.placed.sum() >= due:
                due *= _GROWTH
                self._adjust()
            elif tried > _TRIES_PER_PLACED * self.placed.sum():
                return
        # Early images were judged on short tracks. Those that share few with the rest are judged again.
        shared = (self.picks[self._confirmed()] >= 0).sum(axis=0)
        doubtful = order[shared[order] < np.clip(0.6 * np.median(shared), _LONG_TRACK, None)]
        self._adjust()
        for image in doubtful:
            context.deadline.check()
            self.picks[:, image], self.placed[image] = -1, False
            self.log_odds[self._confirmed()] = _CONFIRM_ODDS
            self._rebuild()
            self._try_to_place(image)

    def _confirmed(self) -> Bools:
        lengths = (self.picks >= 0).sum(axis=1)
        if self.placed.sum() > 4 * _LONG_TRACK:
            return lengths >= _LONG_TRACK
        return (lengths >= _LONG_TRACK) | ((lengths >= 3) & (self.log_odds > _CONFIRM_ODDS))

    def links(self) -> Links:
        chosen = self._confirmed()
        return link(self._estimates()[0][chosen], self.picks[chosen].T, self.values)

    def _estimates(self) -> tuple[Floats, Floats]:
        """Each track's point, and its covariance over the noise's variance."""
        prior = np.diag([1e-9, 1e-9, (self.noise / (_DEPTH * self.reach)) ** 2])
        covariance = np.linalg.inv(self.normal[:, :, :3] + prior)
        return (covariance @ self.normal[:, :, 3:])[:, :, 0], covariance

    def _adjust(self) -> None:
        if len((links := self.links()).points) > 1:
            # The beads must stay about zero depth, so the shifts are held near what they now are.
            steps = self.geometry.steps
            fit = adjust(replace(self.geometry, steps=steps | {"shift": 0 * steps["shift"]}), links, 2)
            shifts = {"shift": steps["shift"] + fit.geometry.steps["shift"]}
            self.geometry = replace(fit.geometry, steps=fit.geometry.steps | shifts)
            # Links were chosen for their small residuals, and their fit is not final.
            self.noise = max(1.3 * fit.noise, _LEAST_NOISE * self.reach)
            self._rebuild()

    def _terms(self, images: Ints, values: Floats) -> Floats:
        """Shape (images, m, 3, 4): what each of the values (images, m, 2) adds to its track's equations."""
        maps = self.series.aligned_directions[images]
        squares = np.broadcast_to((maps.mT @ maps)[:, None], (*values.shape[:2], 3, 3))
        return np.concatenate([squares, (self.series.align(images, values) @ maps)[..., None]], axis=3)

    def _rebuild(self) -> None:
        images = np.flatnonzero(self.placed)
        picks = self.picks[:, images].T
        terms = self._terms(images, self.values[images[:, None], picks])
        self.normal = terms.sum(axis=0, where=(picks >= 0)[:, :, None, None])

    def _extend(self, image: int, placing: _Placing) -> None:
        steps = np.zeros((len(self.values), 5))
        steps[image], self.placed[image] = placing.step, True
        parts = zip(_LOCAL, np.split(steps, [2, 3, 4], axis=1), strict=True)
        self.geometry = self.geometry.moved(
            {name: step for name, step in parts if name in self.geometry.parts}
        )
        terms, found = self._terms(np.array([image]), self.values[image, None])[0], placing.picks >= 0
        self.picks[:, image] = placing.picks
        self.normal[found] += terms[placing.picks[found]]
        self.log_odds = np.minimum(self.log_odds + placing.gains, _MOST_ODDS)
        kept = (self.log_odds > _DROP_ODDS) | ((self.picks >= 0).sum(axis=1) >= _LONG_TRACK)
        left = self.present[image].copy()
        left[placing.picks[found]] = False
        begun = np.full((left.sum(), len(self.values)), -1)
        begun[:, image] = np.flatnonzero(left)
        self.picks = np.concatenate([self.picks[kept], begun])
        self.normal = np.concatenate([self.normal[kept], terms[left]])
        self.log_odds = np.concatenate([self.log_odds[kept], np.zeros(len(begun))])

    def _try_to_place(self, image: int) -> None:
        places = np.flatnonzero(self.present[image])
        if not len(places) or not len(self.picks):
            return
        points, covariance = self._estimates()
        directions = self.series.aligned_directions[image]
        variance = self.noise**2 * (1 + ((directions @ covariance) * directions).sum(axis=2))
        variance[:, 1] += _CROSSTALK**2 * variance[:, 0]
        picks = self.series.align(np.array([image]), self.values[image, places][None])[0]
        # A track votes by its chance of being a bead, and by how sharply it predicts.
        spread, predicted = (_IMAGE_ERROR * self.reach) ** 2 + variance, points @ directions.T
        chance = expit(self.log_odds) / spread[:, 0]
        width = 2 * np.sqrt(np.average(spread, axis=0, weights=chance / np.sqrt(spread[:, 0])))
        # One pair of images seldom proves itself. If it is wrong, the images that follow show that.
        needed = 0.0 if self.placed.sum() > 1 else -np.inf
        tree = KDTree(picks, balanced_tree=False)
        placings = [
            self._fit_image(image, tree, points, variance, shift, width)
            for shift in _vote(picks, predicted, chance, width, 1.2 * self.reach)
        ]
        if placings and (best := max(placings, key=lambda each: each.log_odds)).log_odds > needed:
            self._extend(image, best._replace(picks=np.where(best.picks >= 0, places[best.picks], -1)))

    def _fit_image(
        self, image: int, tree: KDTree, points: Floats, variance: Floats, shift: Floats, width: Floats
    ) -> _Placing:
        """Fit one image from a shift that is right to about `width`, averaging over which pick is whose."""
        (cos, _, sin), _ = directions = self.series.aligned_directions[image]
        predicted, slopes = points @ directions.T, np.zeros((len(points), 2, 5))
        slopes[:, :, :2], slopes[:, :, 2] = np.eye(2), predicted[:, ::-1] * [-1, 1]
        slopes[:, :, 3], slopes[:, 0, 4] = predicted, points @ [-sin, 0, cos]
        slopes *= [name in self.geometry.parts for name in ("shift", *_LOCAL)]
        prior = np.array([_USUAL_SHIFT * self.reach] * 2 + [_IMAGE_ERROR] * 3) ** -2
        step, blur = np.array([*shift, 0, 0, 0]), np.full_like(variance, width**2 / 3)
        raw = self.series.unalign(np.array([image]), (predicted + shift)[None])[0]
        in_view = _PICKED * ((raw >= self.box[0]) & (raw <= self.box[1])).all(axis=1)
        real, density = expit(self.log_odds), tree.n / self.area
        near = tree.query(predicted + shift, np.arange(min(_NEIGHBOURS, tree.n)) + 1)[1]
        offsets = tree.data[near] - predicted[:, None]
        for _ in range(5):
            spread, misfit = variance + blur, offsets - (slopes @ step)[:, None]
            height = _PICKED / (2 * np.pi * density * np.sqrt(spread[:, :1] * spread[:, 1:]))
            ratios = height * np.exp(-(misfit**2 @ (0.5 / spread)[:, :, None])[:, :, 0])
            gains = 1 - in_view + ratios.sum(axis=1)
            totals = 1 - real + real * gains
            shares = ratios * (real / totals)[:, None]
            weighted = (slopes / (variance + blur / 2)[:, :, None]).reshape(-1, 5).T
            linked = (slopes * shares.sum(axis=1)[:, None, None]).reshape(-1, 5)
            curvature = weighted @ linked + np.diag(prior)
            covariance = np.linalg.inv(curvature)
            step = covariance @ (weighted @ (shares[:, None] @ offsets).ravel())
            blur = np.maximum(blur / 6, ((slopes @ covariance) * slopes).sum(axis=2))
        # A shift far beyond the usual is about as likely anywhere.
        penalty = min(step[:2] ** 2 @ prior[:2], 8.0) + step[2:] ** 2 @ prior[2:]
        cost = (np.linalg.slogdet(curvature)[1] - np.log(prior).sum() + penalty) / 2
        choice, claim = near[np.arange(len(near)), shares.argmax(axis=1)], ratios.max(axis=1) * real
        strongest = np.zeros(tree.n)
        np.maximum.at(strongest, choice, claim)
        first = claim == strongest[choice]  # A pick counts for only one track.
        log_odds = np.log(np.where(first, totals, np.minimum(totals, 1.0))).sum() - cost
        won = first & (shares.max(axis=1) > 0.5)
        return _Placing(log_odds, step, np.where(won, choice, -1), np.log(np.where(won, gains, 1 - in_view)))


def _vote(picks: Floats, predicted: Floats, chance: Floats, width: Floats, limit: float) -> list[Floats]:
    """The shifts that most picks and predictions agree on, to within `width` (2,), the best first."""
    voters = np.argsort(-chance, kind="stable")[: 1 + _MOST_VOTES // len(picks)]
    sides = 2 * (limit / width).astype(np.intp) + 5
    across, along = (
        np.clip((picks[:, i] - predicted[voters, i, None]) / width[i] + side / 2, 0, side - 1).astype(np.intp)
        for i, side in enumerate(sides)
    )
    counts = np.bincount(
        (across * sides[1] + along).ravel(), np.repeat(chance[voters], len(picks)), sides.prod()
    )
    counts = counts.reshape(sides)[1:-1, 1:-1]
    boxes = counts[1:] + counts[:-1]
    boxes = boxes[:, 1:] + boxes[:, :-1]
    boxes -= uniform_filter1d(boxes, 9, axis=1)  # Wrong pairs heap up where the images overlap most.
    shifts, most = list[Floats](), boxes.max()
    while len(shifts) < _PEAKS and boxes.max() > 0.7 * most:
        i, j = divmod(int(boxes.argmax()), boxes.shape[1])
        shifts.append((np.array([i, j]) + 2 - sides / 2) * width)
        boxes[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2] = 0
    return shifts
