"""Attributes: things that a point shows about alike in every view, such as its charge or its time.

Once each view's gain or offset is taken out, a point's values scatter about its own level: narrowly, widely,
or now and then with no relation at all. Unrelated values scatter as all values do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Floats, Ints

LEAST_TRACKS = 12
"""Fewer cannot show how alike an attribute is."""
_STUDENT = 5.0
"""Degrees of freedom of the law of all values, which is seldom Gaussian."""
_TELLING = 0.7
"""Wider scatter, as a share of the spread, gains only by the shape of its law."""
_FIRST_SHARES = (0.8, 0.15, 0.05)
_PRIOR_TRACKS, _STEPS = 10.0, 8


@dataclass(frozen=True, eq=False)
class Attribute:
    name: str
    by_ratio: bool
    """Whether it scatters by a factor rather than by an amount. All else is then on the scale of logs."""
    bias: Floats
    """For each view, its typical value."""
    spread: float
    """Of all values about their views' typical ones."""
    scatter: float
    shares: Floats
    """Of the tracks that scatter narrowly, widely and without relation."""

    def levels(self, recorded: Floats, view: Ints) -> Floats:
        """The values with their views' gains or offsets taken out, then NaN for picks below zero."""
        scaled = np.log(np.where(recorded > 0, recorded, np.nan)) if self.by_ratio else recorded
        return np.append(scaled - self.bias[view], np.full(3, np.nan))

    def gains(self, levels: Floats, picks: Ints) -> Floats:
        """What each track's score gains."""
        return np.asarray(np.log(self._weights(levels, picks)[0].sum(axis=0)))

    def _weights(self, levels: Floats, picks: Ints) -> tuple[Floats, Floats, Floats]:
        """The odds of each track under the three laws, its sum of squares, and the freedom in that."""
        mean, count = track_means(levels, picks)
        squares, freedom = _row_sums((levels[picks] - mean[:, None]) ** 2), np.maximum(count - 1, 0)
        apart, weights = _row_sums(_log_student(levels, self.spread**2)[picks]), np.ones((3, len(picks)))
        for law, scatter in enumerate((self.scatter, min(TAIL_WIDTH * self.scatter, self.spread))):
            between = self.spread**2 - scatter**2 * freedom / np.maximum(count, 1)
            alike = _log_student(mean, between) - squares / (2 * scatter**2)
            alike -= (freedom * math.log(2 * math.pi * scatter**2) + np.log(np.maximum(count, 1))) / 2
            weights[law] = np.exp(np.where(count > 1, np.minimum(alike - apart, 200.0), 0.0))
        return weights * self.shares[:, None], squares, freedom

    def adding(self, shared: Floats, first: Floats, second: Floats) -> Floats:
        """The log odds that a value of level `shared` is two points' together, and not the first's alone.

        A quantity that scatters by ratio may add up, as charge does, or may not, as size does not.
        """
        if not self.by_ratio:
            return np.zeros(len(shared))
        variance, unrelated = 2 * self.scatter**2, np.exp(_log_student(shared, self.spread**2))
        both, alone = (
            (1 - self.shares[2]) * np.exp(_log_student(shared - level, variance)) + self.shares[2] * unrelated
            for level in (np.log(np.exp(first) + np.exp(second)), first)
        )
        return np.asarray(np.nan_to_num(np.log((both / alone + 1) / 2)))


def track_means(levels: Floats, picks: Ints) -> tuple[Floats, Floats]:
    """Each track's mean level, which is NaN if it has none, and how many it has."""
    count = _row_sums(np.where(np.isnan(levels), 0.0, 1.0)[picks])
    return _row_sums(levels[picks]) / np.where(count > 0, count, np.nan), count


def learn_attributes(recorded: Mapping[str, Floats], view: Ints, picks: Ints) -> tuple[Attribute, ...]:
    """Those that tell these tracks' points apart."""
    learnt = (_learn(name, each, view, picks) for name, each in recorded.items())
    return tuple(each for each in learnt if each is not None)


def _learn(name: str, recorded: Floats, view: Ints, picks: Ints) -> Attribute | None:
    """The better of the two kinds of scatter, if either explains these tracks by more than chance would."""
    picks = picks[track_means(np.append(recorded, np.full(3, np.nan)), picks)[1] > 1]
    if len(picks) < LEAST_TRACKS:
        return None
    best, most = None, (picks.shape[1] + 3) / 2 * math.log(len(picks))  # What luck could gain.
    for by_ratio in (False, True) if np.mean(recorded[~np.isnan(recorded)] > 0) > 0.99 else (False,):
        fitted = _fit(
            Attribute(name, by_ratio, np.zeros(picks.shape[1]), 1, 1, np.array(_FIRST_SHARES)),
            recorded,
            view,
            picks,
        )
        if fitted and (gain := float(fitted.gains(fitted.levels(recorded, view), picks).sum())) > most:
            best, most = fitted, gain
    return best


def _fit(attribute: Attribute, recorded: Floats, view: Ints, picks: Ints) -> Attribute | None:
    for _ in range(3):
        levels = attribute.levels(recorded, view)
        offsets = levels[picks] - track_means(levels, picks)[0][:, None]
        shifts = [np.median(each) if len(each := column[column == column]) else 0.0 for column in offsets.T]
        attribute = replace(attribute, bias=attribute.bias + shifts + np.nanmean(levels))
    levels = attribute.levels(recorded, view)
    distinct = np.unique(recorded[recorded > (0 if attribute.by_ratio else -np.inf)])
    if len(distinct) < 2 or not (spread := float(np.nanstd(levels))):
        return None
    # Equal values of a count or a label are only as telling as its steps are fine.
    least = min(0.3 * float(np.median(np.diff(np.log(distinct) if attribute.by_ratio else distinct))), spread)
    least = least if 2 * len(distinct) < len(recorded) else 1e-9 * spread
    attribute = replace(attribute, spread=spread, scatter=spread)
    _, squares, freedom = attribute._weights(levels, picks)
    # From the lower quartile, since in a busy event most tracks may be ghosts at first.
    scatter = math.sqrt(2 * float(np.quantile(squares / np.maximum(freedom - 0.6, 0.4), 0.25)))
    for _ in range(_STEPS):
        attribute = replace(attribute, scatter=min(max(scatter, least), spread))
        weights = attribute._weights(levels, picks)[0]
        weights /= weights.sum(axis=0)
        shares = (weights.sum(axis=1) + _PRIOR_TRACKS * np.array(_FIRST_SHARES)) / (
            len(picks) + _PRIOR_TRACKS
        )
        numbers = float((weights[0] + weights[1]) @ freedom)
        scatter = math.sqrt(
            float((weights[0] + weights[1] / TAIL_WIDTH**2) @ squares) / max(numbers - len(attribute.bias), 1)
        )
        attribute = replace(attribute, shares=shares)
    return attribute if attribute.scatter < _TELLING * spread else None


def _row_sums(table: Floats) -> Floats:
    return np.asarray(np.einsum("ij->i", np.where(table == table, table, 0.0)))


def _log_student(offset: Floats, variance: Floats | float) -> Floats:
    width = variance * (_STUDENT - 2)
    constant = math.lgamma((_STUDENT + 1) / 2) - math.lgamma(_STUDENT / 2) - math.log(math.pi) / 2
    return np.asarray(constant - np.log(width) / 2 - (_STUDENT + 1) / 2 * np.log1p(offset**2 / width))
