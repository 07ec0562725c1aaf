"""The weight of the readings that no search has found, and what exact arithmetic and grids have to say.

Other labellings fit by chance, and `odds` gives their expected weight. That holds for all the points at once,
and again for two close ones or a tight cluster, which could be relabelled among themselves. Residuals above
what the noise should leave are evidence of another kind: that a better reading exists.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import bdtrc, fdtrc

from unproject._model.evidence import Candidate
from unproject._model.likelihood import same_point_radius
from unproject._model.types import Floats, Ints, Objects
from unproject._numerics.chance import DECISIVE, ODDS, labellings
from unproject._numerics.matching import nearest
from unproject._numerics.scaling import unrepeated_rows
from unproject._rows import rivals
from unproject._rows.grid import grid_noise
from unproject._rows.law import HARMLESS
from unproject._rows.meeting import GATE
from unproject._rows.odds import log_odds
from unproject._rows.precision import Sharpened, disagrees, sharpen
from unproject._rows.reading import Reading

_MISSED_BY_A_START = 0.2
"""The chance that a start, the first or a later one, reaches a wrong reading and not a better one."""
ENOUGH_STARTS = 4
"""That agree; or twice as many, while more of them would still lift a doubt."""
TWINS, _PATTERNED_TWINS = 1e-5, 0.05
"""The prior odds of points so placed that others have the same projections; and the same where directions and
points both have a pattern, as measured for sparse signals under Hadamard masks."""
_TEMPERING, _ROUGHNESS = 0.35, 0.5
"""The expected weight of chance readings is mostly that of rare ones, so under noise their real weight is
a power of it. Each unknown that labels leave in doubt adds peaks that share points. Fitted
to the outcomes of near-threshold problems, as are the next two."""
_TRAP, _TRAP_TEMPERING = 0.028, 0.25
"""The same for a reading that draws every start though it is wrong, or there are no points at all."""
_REGROUPED = 0.05
"""The share of a group's expected relabellings that the search for rivals misses."""
_EXACT_MARGIN = math.log(10)
"""On clean data a wrong answer is never excusable, and more digits or rows are cheap."""
_UNEXPLAINED_POINT = 1e-4
"""The significance at which a point that fits worse than the rest is as likely false as merely noisier."""
_TELLING = 0.1
"""A wrong reading picks the nearest values, so it leaves at least this share of the gaps between them."""
_BLURRED = 4.0
"""Points whose projections differ by less than this many noise levels may be one repeated point."""
_ESTABLISHED = 0.2
"""Such a pair still has a position if its blur is below this share of the spread of all points."""
COVERED = 3.0
"""Errors are widened until another peak of the same answer lies within this many."""
_BARELY = 1e-3
"""A move below this share of the points' spread widens the standard errors and casts no doubt."""
_ALL_PAIRS = 8
"""With this few points and few rows, any two may be crossed, not only neighbours."""
_TIGHT = 3.0
"""A cluster is tight if its links are this many times shorter than those that leave it."""
_MOST_CLUSTERED = 3000


@dataclass
class Appraisal:
    """All that follows from one reading alone. Odds are relative to that reading."""

    points: Floats
    stderr: Floats
    rows: Ints
    """Those that count as evidence."""
    unchecked: Floats
    """For each point, the odds that the rows leave it open, however long the search."""
    unfound: Floats
    """For each point, the odds of the readings without it that more starts could find."""
    chance: float = -math.inf
    """The log odds against all the readings that fit by chance, as expected before any search."""
    regrouped: float = 0.0
    """The part of `unfound`, in all, that is for close points relabelled among themselves."""
    roughness: float = 0.0
    suspect: float = 0.0
    """The odds that a better reading exists, because the whole fits worse than it should."""
    twins: float = 0.0
    """The prior odds of a twin that no listing would have shown. A start is as likely to reach it."""
    swaps: list[tuple[float, Floats]] = field(default_factory=list)
    """The odds and the points of rivals that differ in one row."""
    listing: Floats | None = None
    """The offsets of points that each fit every row, within six times `gate`."""
    gate: float = 0.0
    sharpened: Sharpened | None = None
    finer: float = 1.0
    """The factor by which exact arithmetic shows the residuals to be smaller than float64 can."""
    precise_points: Objects | None = None
    veto: str | None = None

    @property
    def beyond_chance(self) -> bool:
        """Whether no better reading is to be expected, if this one fits as well as it should."""
        return _TEMPERING * (self.chance - self.roughness) > DECISIVE and not self.suspect

    def log_odds(self, clean: bool, starts: int) -> float:
        """Against all the readings not found, once so many independent starts have agreed."""
        left = unsearched(starts)
        odds = [math.log(left * self.suspect + self.twins / 2 ** min(max(starts - 1, 0), 99) + 1e-300)]
        if clean:
            odds += [_EXACT_MARGIN - self.chance]
        else:
            odds += [math.log(left * _MISSED_BY_A_START) - _TEMPERING * (self.chance - self.roughness)]
            odds += [math.log(_TRAP) - _TRAP_TEMPERING * self.chance]
        return -float(np.logaddexp.reduce(odds))

    def admits(self, rival: Reading) -> bool:
        """Whether a rival that ties in float64 still does to all the digits given."""
        if self.sharpened is None or rival.seen is not None:
            return True
        bits = (math.log(rival.frame.magnitude) - self.sharpened.log_noise) / math.log(2)
        return (
            sharpen(rival.frame, rival.places, bits, rival.deadline).log_noise
            < self.sharpened.log_noise + DECISIVE
        )


def unsearched(starts: int) -> float:
    """The share of the other readings that so many agreeing starts have left unfound."""
    return _MISSED_BY_A_START ** min(max(starts - 1, 0), 2 * ENOUGH_STARTS)


def appraise(reading: Reading, candidate: Candidate) -> Appraisal:
    frame, k = reading.frame, reading.frame.k
    found = Appraisal(
        reading.points, reading.stderr.copy(), np.arange(frame.n), reading.unchecked.copy(), np.zeros(k)
    )
    if reading.hopeless:
        found.chance = reading.odds(found.rows)
        return found
    stated_clean = frame.problem.design.stated_noise is not None and not frame.stated_noise
    if stated_clean and reading.level.noise > HARMLESS * frame.magnitude:
        found.veto = f"The best fit leaves noise of {reading.level.noise:.2g} in data stated to be clean."
    if frame.fit.rank > 1 and k > 1:
        # Directions that differ by less than the noise can show agree on any labelling.
        blur = reading.level.noise / max(frame.spread, frame.rounding)
        found.rows = frame.distinct if reading.clean else unrepeated_rows(frame.directions, blur)
        if len(found.rows) <= frame.fit.rank:  # Any point's values could pair with any other's.
            found.unchecked[:] = math.expm1(min((len(found.rows) - 1) * math.log(k), DECISIVE))
    if k > 1 and reading.unchecked.max() >= 1 and frame.fit.local:
        found.veto = (
            "The misfit lies in rows that see the same coordinates, as at the ends of a stretch that is "
            "labelled wrongly. Check those rows, or add directions that span more coordinates."
        )
    _refit_exactly(found, reading)
    listed = _list(found, reading, candidate)
    found.chance = math.inf if listed else reading.odds(found.rows)
    found.roughness = _ROUGHNESS * frame.fit.rank * (k - 1) * reading.lost
    if k > 1 and frame.n > 1 and not listed:
        _weigh_neighbours(found, reading)
    _weigh_swaps(found, reading)
    return found


def _refit_exactly(found: Appraisal, reading: Reading) -> None:
    """Where the data has more digits than float64, or the odds need them."""
    frame = reading.frame
    if not reading.clean or not frame.magnitude or reading.seen is not None:
        return
    if (frame.stated_noise or 0) > frame.rounding:
        return
    bits = frame.problem.numbers.written_bits
    written = max(bits, frame.problem.design.numbers.written_bits)
    if written > 53 or (bits < 48 and reading.odds(frame.distinct) < DECISIVE):
        needed = (
            (labellings(frame.n, frame.k) + DECISIVE) / max(frame.fit.spare * (frame.k - 1), 1) / math.log(2)
        )
        found.sharpened = exact = sharpen(frame, reading.places, max(written, needed) + 64, reading.deadline)
        sharpening = max(math.log(reading.level.noise) - exact.log_noise, 0.0)
        reading.labelled = replace(reading.labelled, sharpening=sharpening)
        found.points, found.finer = exact.points.astype(np.float64), math.exp(-sharpening)
        found.precise_points = exact.points if found.finer < 0.1 else None
        if disagrees(frame, exact):
            found.veto = "The best fit holds to float64's digits, but not to all the digits given."
    found.stderr = np.maximum(found.stderr * found.finer, np.spacing(np.abs(found.points)))


def _list(found: Appraisal, reading: Reading, candidate: Candidate) -> bool:
    """Gather the points that fit every row. Returns whether that list alone settles uniqueness."""
    frame, noise = reading.frame, reading.level.noise
    if frame.k == 1:
        return False
    grid = grid_noise(frame) if reading.clean else 0.0
    found.gate = noise * (2 if reading.clean or not reading.level.vouched else 1)
    given = None if candidate.pool is None else frame.offsets(candidate.pool)
    whole = given if candidate.exhaustive else rivals.list_all(frame, found.gate, grid > 0, reading.deadline)
    # A row without ties shows k distinct points, each once, so a full listing of k holds no other cover.
    lone = reading.clean and whole is not None and whole.shape[1] == frame.k
    if not (lone and np.diff(frame.values).min(axis=1).max() > GATE * found.gate):
        found.listing = given if whole is None else whole
    found.twins = _twin_odds(reading) if whole is None else 0.0
    if grid and whole is None:
        # On a grid a wrong labelling misses by whole steps or not at all, so an exact fit is no miracle.
        sharpening = min(reading.labelled.sharpening, math.log(noise / grid))
        reading.labelled = replace(reading.labelled, sharpening=sharpening)
    return whole is not None and grid > 0


def _twin_odds(reading: Reading) -> float:
    """Points in general position have no twin. Coordinates that vanish or repeat show that these are not."""
    frame = reading.frame
    if frame.fit.local:
        sizes = np.sort(np.abs(reading.points[1:] - reading.points[0]))
        if np.mean(np.diff(sizes) < 2 * np.median(reading.tolerance)) > 1 / 3:
            return _PATTERNED_TWINS
    return TWINS * (len(frame.distinct) <= frame.k * (frame.fit.rank - 1))


def _weigh_neighbours(found: Appraisal, reading: Reading) -> None:
    frame, k = reading.frame, reading.frame.k
    if k == 2 and reading.clean:  # The one pair's odds are those of the whole.
        return
    coordinates = frame.fit.coordinates(reading.fit.predicted).T / math.sqrt(frame.n)
    places, distances = nearest(coordinates, coordinates, 2)
    if not reading.clean:
        _weigh_misfit(found, reading, np.minimum(distances[:, 1], 2.5 * frame.spread / k))
    pairs = np.column_stack(
        [np.arange(k), np.where(places[:, 1] == np.arange(k), places[:, 0], places[:, 1])]
    )
    if k <= _ALL_PAIRS and frame.n < k * frame.d * 4 and not reading.clean:
        pairs = np.column_stack(np.triu_indices(k, 1))
    blur = np.zeros(k)
    for groups in (pairs, *_tight_clusters(coordinates)):
        noises = reading.noises[groups].max(axis=1)
        odds = log_odds(frame, found.rows, reading.labelled, groups, noises)
        weak = {tuple(sorted(groups[each])): each for each in np.flatnonzero(odds < DECISIVE)}
        for each in weak.values():
            group, noise = groups[each], noises[each]
            width = math.sqrt(2 * coordinates[group].var(axis=0, ddof=1).sum())
            if width <= _BLURRED * noise and odds[each] < ODDS:
                # Two points hide in the noise until they are (d / n)^(1/4) noise levels apart.
                hidden = math.hypot(width / 2, noise * (frame.fit.rank / frame.n) ** 0.25)
                blur[group] = np.maximum(blur[group], hidden * math.sqrt(frame.n / frame.fit.rank))
                found.unchecked[group] += hidden > max(_ESTABLISHED * frame.spread, 100 * frame.rounding)
            elif frame.fit.rank > 1 and k > 2:
                weight = math.exp(min(-odds[each], DECISIVE)) * (1 if reading.clean else _REGROUPED)
                found.unfound[group] += weight
                found.regrouped += weight * len(group)
    if blur.any():
        floor = np.outer(blur, np.linalg.norm(frame.fit.inverse, axis=1) * frame.scaling.units)
        found.stderr = np.maximum(found.stderr, floor)


def _weigh_misfit(found: Appraisal, reading: Reading, gaps: Floats) -> None:
    """Misfit counts by its significance and by its size, against the gaps between a row's values."""
    frame, level, (squares, dof) = reading.frame, reading.level, reading.squares
    sizes = np.minimum((reading.noises / (_TELLING * gaps + frame.rounding)) ** 2, 1.0)
    if level.excess or (reading.seen is not None and (frame.fit.local or not level.vouched)):
        # A wrong stretch of local rows shows only at its ends, so there no misfit is too small to count.
        # Nor is any where labels in doubt sway the fit, since it may have absorbed most of their error.
        found.suspect = 1.0 if frame.fit.local else min(float(np.median(sizes)) + reading.sway, 1.0)
    if dof.min() < 1:
        found.unchecked += (dof < 1) * (frame.fit.spare > 0)
        return
    variances = squares / dof + frame.rounding**2
    typical = 1.2 * max(np.sort(variances)[(frame.k - 1) // 2], level.noise**2 * level.vouched)
    significance = fdtrc(dof, dof, variances / typical)
    if reading.seen is not None:
        misses = frame.n - reading.seen.sum(axis=0)
        usual = (np.sort(misses)[(frame.k - 1) // 2] + 1) / (frame.n + 2)
        significance = np.minimum(significance, bdtrc(misses - 1, frame.n, usual))
    found.unfound += sizes * np.minimum(_UNEXPLAINED_POINT / (frame.k * significance + 1e-300), 1.0)


def _weigh_swaps(found: Appraisal, reading: Reading) -> None:
    frame = reading.frame
    for pair, move, cost in rivals.swaps(reading) if frame.k > 1 < frame.n else ():
        shift = np.abs(move) * frame.scaling.units
        if (
            not np.any(shift > same_point_radius(1) * found.stderr[pair])
            or np.linalg.norm(move) <= _BARELY * frame.spread
        ):
            found.stderr[pair] = np.maximum(found.stderr[pair], shift / COVERED * (cost < ODDS))
        else:
            found.swaps.append((math.exp(min(-cost, DECISIVE)), rivals.moved(reading, pair, move)))
    found.swaps = sorted(found.swaps, key=lambda swap: -swap[0])[: 4 * frame.k]


def _tight_clusters(coordinates: Floats) -> Iterator[Ints]:
    """Groups of three or more points that are much closer to each other than to the rest, shape (1, size)."""
    k = len(coordinates)
    if not 3 < k <= _MOST_CLUSTERED:
        return
    # Prim's order lays out every single-linkage cluster as a run, cut off by longer links on both sides.
    order, links = np.zeros(k, dtype=int), np.full(k + 1, np.inf)
    reach = np.full(k, np.inf)
    for step in range(1, k):
        reach = np.minimum(reach, ((coordinates - coordinates[order[step - 1]]) ** 2).sum(axis=1))
        reach[order[:step]] = np.inf
        order[step] = reach.argmin()
        links[step] = reach[order[step]]
    for start in np.flatnonzero(links[:-2] > _TIGHT**2 * links[1:-1]):
        widest = np.maximum.accumulate(links[start + 1 : -1])
        for extra in np.flatnonzero(np.minimum(links[start], links[start + 2 :]) > _TIGHT**2 * widest):
            if 3 <= extra + 2 < k:
                yield order[None, start : start + extra + 2]
