"""From a candidate to evidence: fit it, fit its rivals, and share the posterior out among them.

A point's odds of being false are the sum of the weights, each relative to the best reading's, of the readings
that lack it: those that were found and fitted, and those that `unfound` expects to exist.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from unproject._model.context import Context, Deadline
from unproject._model.evidence import Candidate, Evidence
from unproject._model.likelihood import SOLVED, same_point_radius
from unproject._model.problem import Problem
from unproject._model.types import Bools, Floats
from unproject._numerics.chance import DECISIVE, ODDS
from unproject._numerics.matching import pair_points
from unproject._numerics.scaling import scalings
from unproject._rows import rivals
from unproject._rows.faults import read_faulty, read_faulty_instead
from unproject._rows.frame import make_frames
from unproject._rows.reading import Reading, read_plain
from unproject._rows.unfound import COVERED, ENOUGH_STARTS, TWINS, Appraisal, appraise, unsearched

_FURTHER_COVERS = 0.4
"""The weight of the other covers that lack a point, over that of those found, as seen on lattices."""
_MOST_HANDOVERS = 30
_CLEARLY_BETTER = 1.0
"""The lead in log-likelihood at which a rival takes over. Below it two readings could hand over for ever."""
_NEARLY_ALL = 0.8
_MOST_ALTERNATIVES = 8


@dataclass(frozen=True, eq=False)
class Posterior:
    """The readings found so far. It is the `state` of this engine's evidence."""

    best: Reading
    appraisal: Appraisal
    origins: frozenset[Hashable]
    """The independent starts that led to the best reading."""
    rivals: tuple[Reading, ...] = ()

    @property
    def doubtful(self) -> bool:
        """Whether the best reading is off the plain model, and has yet to see a real search."""
        doubt = max(self.appraisal.unfound.max(), self.appraisal.twins, self.appraisal.suspect)
        best = self.best
        faulty = best.seen is not None and (best.clean or not best.level.vouched)
        return best.level.excess or faulty or doubt > 1 - SOLVED

    @property
    def starts_needed(self) -> int:
        """How many must agree before the search can end."""
        appraisal = self.appraisal
        left = unsearched(len(self.origins)) * (appraisal.suspect + appraisal.unfound.sum())
        if left > (1 - SOLVED) / ENOUGH_STARTS or appraisal.twins > TWINS:
            return 2 * ENOUGH_STARTS
        return ENOUGH_STARTS * (self.doubtful or not (self.best.clean or len(self.best.points) == 1))


def weigh(
    problem: Problem, candidate: Candidate, context: Context, earlier: Evidence | None = None
) -> Evidence | None:
    """The evidence once a candidate is pooled with any `earlier`; None if its points match too few values."""
    held, origins = None if earlier is None else earlier.state.best, frozenset({candidate.origin} - {None})
    if earlier is not None and held and held.sharp and _coincides(candidate.points, held):
        return _restated(problem, earlier, _reached(earlier.state, origins))
    if (reading := _read(problem, candidate.points, context.deadline, held, independent=True)) is None:
        return earlier
    if earlier is not None and not _is_better(reading, earlier.state.best):
        return _restated(problem, earlier, _admit(earlier.state, reading, origins))
    found = _climb(problem, reading, candidate, origins)
    return _evidence(problem, found if earlier is None else _merge(found, earlier.state))


def pool(problem: Problem, first: Evidence, second: Evidence) -> Evidence:
    """The evidence from two searches together. On a tie the first one's reading stands."""
    if _is_better(second.state.best, first.state.best):
        first, second = second, first
    return _restated(problem, first, _merge(first.state, second.state))


def _read(
    problem: Problem, points: Floats, deadline: Deadline, beside: Reading | None, independent: bool
) -> Reading | None:
    """The likeliest reading near some points; None if there is none that matters `beside` another."""
    readings: list[Reading | None] = []
    if not problem.complete or len(points) != problem.k:
        readings += [read_faulty(problem, each, points, None, deadline) for each in scalings(problem.design)]
    for frame in problem.derived(make_frames) if not readings else ():
        # Where rows are local, a start that is worse for now may be only a few seams from the answer.
        comparable = (
            beside and beside.frame.scaling is frame.scaling and not (independent and frame.fit.local)
        )
        ceiling = beside.ceiling if beside and comparable else math.inf
        if (plain := read_plain(frame, points, deadline, ceiling)) is None:
            break
        if beside and beside.plain and beside.sharp and _coincides(plain.points, beside, beside.plain.points):
            return beside
        readings += [plain, read_faulty_instead(plain, points)]
        if plain.clean:
            break
    found = [reading for reading in readings if reading is not None]
    return (
        found[0] if len(found) == 1 else max(found, key=lambda reading: reading.log_likelihood, default=None)
    )


def _read_rival(problem: Problem, points: Floats, best: Reading) -> Reading | None:
    """A rival is read under a looser model only if the best reading needed one."""
    if best.seen is None:
        return read_plain(best.frame, points, best.deadline, best.ceiling)
    return _read(problem, points, best.deadline, best, independent=False)


def _climb(
    problem: Problem, reading: Reading, candidate: Candidate, origins: frozenset[Hashable]
) -> Posterior:
    """Fit the rivals of a reading. One that is clearly better takes over, and has its own rivals fitted."""
    passed: list[Reading] = []
    for _ in range(_MOST_HANDOVERS):
        found = Posterior(reading, appraise(reading, candidate), origins)
        for start in _rival_starts(problem, found):
            if (rival := _read_rival(problem, start, reading)) is None:
                continue
            if _is_better(rival, reading):
                passed += [reading, *found.rivals]
                # The law of the noise was chosen for the reading that has just lost.
                again = (
                    None
                    if rival.clean
                    else _read(problem, rival.points, rival.deadline, None, independent=False)
                )
                reading = again if again is not None and _is_better(again, rival) else rival
                break
            found = _admit(found, rival)
        else:
            break
    for other in [*passed, reading] if passed else ():
        found = _admit(found, other)
    return found


def _rival_starts(problem: Problem, found: Posterior) -> Iterator[Floats]:
    reading, appraisal = found.best, found.appraisal
    frame = reading.frame
    yield from rivals.replacements(problem, reading)
    if frame.k == 1 or not frame.spread:
        return
    local = frame.fit.local
    if reading.hopeless and not local:
        return
    few = frame.n < 2 * frame.d * frame.k and frame.n <= 100
    if local or (not reading.clean and (few or found.doubtful or len(appraisal.rows) < frame.n)):
        # A looser model may have set aside the very rows that show a seam.
        yield from () if reading.plain is None else rivals.seams(reading.plain)
        yield from rivals.seams(reading)
    if reading.hopeless:
        return
    yield from rivals.mirror_images(reading)
    if appraisal.listing is not None and appraisal.listing.size:
        yield from rivals.other_cover(reading, appraisal.listing, appraisal.gate)
    if not reading.clean:
        yield from rivals.erasures(reading)
        yield from rivals.shakes(reading)
        yield from rivals.block_trades(reading)


def _lacks(reading: Reading, other: Reading) -> Bools:
    """Which of a reading's points another does not hold."""
    return pair_points(reading.points, reading.tolerance, other.points) < 0


def _coincides(points: Floats, reading: Reading, instead: Floats | None = None) -> bool:
    """Whether points are so near a reading's, or others `instead`, that a fit could show nothing new."""
    if reading.hopeless or len(points) != len(reading.points):
        return False
    errors = (
        reading.tolerance / 2
        if instead is None
        else np.broadcast_to(reading.tolerance.min(axis=0) / 2, points.shape)
    )
    return bool((pair_points(reading.points if instead is None else instead, errors, points) >= 0).all())


def _is_inside(reading: Reading) -> bool:
    if (box := reading.frame.problem.design.bounds) is None:
        return True
    slack = same_point_radius(1) * reading.tolerance
    return bool(np.all((reading.points >= box[0] - slack) & (reading.points <= box[1] + slack)))


def _lead(reading: Reading, other: Reading) -> float:
    """The log of the posterior odds of one reading over another."""
    lead = reading.log_likelihood - other.log_likelihood
    if (inside := _is_inside(reading)) != _is_inside(other) and not (reading if inside else other).hopeless:
        return (
            math.inf if inside and lead > -DECISIVE else -math.inf if not inside and lead < DECISIVE else lead
        )
    return lead


def _weight(found: Posterior, rival: Reading) -> float:
    """A rival's odds against the best reading.

    A far rival where chance promised none is probably a twin, by some symmetry of the points. Twins have the
    same projections, so a lead says only which of them fits the noise better. Its variance is at most the
    squared distance between their fitted rows, and twice the freedom that they do not share. That is taken
    four times over, as the best reading is the one whose noise came out low.
    """
    best, appraisal = found.best, found.appraisal
    lead, fit = _lead(best, rival), best.frame.fit
    alike = lead > 0 and len(rival.points) == len(best.points) and rival.clean == best.clean
    if alike and (moved := _lacks(best, rival).sum()) > 2:
        apart = np.sum((np.sort(best.fit.predicted) - np.sort(rival.fit.predicted)) ** 2)
        variance = min(apart / best.level.noise**2, 2 * moved * min(fit.rank, fit.spare)) + 1e-9
        # Chance promises a total weight, and so more rivals the further they lag.
        chance = math.exp(min(lead - appraisal.chance, DECISIVE)) + appraisal.regrouped
        lead = min(lead, float(lead**2 / (8 * variance) + math.log1p(chance / TWINS)))
    return math.exp(min(-lead, DECISIVE))


def _is_better(reading: Reading, other: Reading) -> bool:
    return _lead(reading, other) > _CLEARLY_BETTER


def _admit(found: Posterior, other: Reading, origins: frozenset[Hashable] = frozenset()) -> Posterior:
    """Count a reading as the best one again if it holds the same points, and as a rival if it differs."""
    best = found.best
    if not _lacks(best, other).any():
        found = _reached(found, origins)
        # A peak a few standard errors off is the same answer, but shows the errors to be too narrow.
        if best.clean or _coincides(other.points, best):
            return found
    if best.hopeless or _weight(found, other) < math.exp(-DECISIVE) or _is_among(other.points, found):
        return found
    return replace(found, rivals=(*found.rivals, other)) if found.appraisal.admits(other) else found


def _reached(found: Posterior, origins: frozenset[Hashable]) -> Posterior:
    return found if origins <= found.origins else replace(found, origins=found.origins | origins)


def _merge(found: Posterior, other: Posterior) -> Posterior:
    found = (
        _reached(found, other.origins)
        if other.best is found.best
        else _admit(found, other.best, other.origins)
    )
    for rival in other.rivals:
        found = found if rival in found.rivals else _admit(found, rival)
    return found


def _restated(problem: Problem, evidence: Evidence, found: Posterior) -> Evidence:
    return evidence if found is evidence.state else _evidence(problem, found)


def _share_out(found: Posterior) -> tuple[Floats, float, Floats, tuple[Floats, ...]]:
    """The odds against each point and against the whole set; the errors; and the weightiest rivals."""
    best, appraisal = found.best, found.appraisal
    against = appraisal.unchecked + unsearched(len(found.origins)) * appraisal.unfound
    stderr = appraisal.stderr.copy()
    total, alternatives = float(against.sum()), []
    others = [(_weight(found, rival), rival.points) for rival in found.rivals]
    others += [swap for swap in appraisal.swaps if not _is_among(swap[1], found)]
    for weight, points in sorted(others, key=lambda other: -other[0]):
        twins = pair_points(best.points, best.tolerance, points)
        if weight > math.exp(-ODDS) and not best.clean:
            stderr = np.maximum(stderr, np.abs(points[twins] - best.points) * (twins >= 0)[:, None] / COVERED)
        if (twins < 0).any():
            against, total = against + weight * (twins < 0), total + weight
            alternatives += [points] if weight > 1 - SOLVED else []
    if alternatives and appraisal.listing is not None and appraisal.listing.size:
        # Only one other cover was sought. A point that it shares may be lacking from a third.
        against = against + _FURTHER_COVERS * total * ~rivals.are_forced(
            best, appraisal.listing, appraisal.gate
        )
    return against, total, stderr, tuple(alternatives[:_MOST_ALTERNATIVES])


def _evidence(problem: Problem, found: Posterior) -> Evidence:
    best, appraisal = found.best, found.appraisal
    against, total, stderr, alternatives = _share_out(found)
    log_odds = appraisal.chance if best.hopeless else appraisal.log_odds(best.clean, len(found.origins))
    weights, unexplained = best.frame.scaling.weights, best.unexplained
    misfit, lacking = best.misfit / weights[:, None] * appraisal.finer, _lacking(problem, best, unexplained)
    veto = appraisal.veto or (None if _is_inside(best) else "The points that fit lie outside the bounds.")
    known = best.level.dof > 0 or problem.design.stated_noise is not None
    noise = best.level.noise * appraisal.finer / (best.frame.stated_noise or 1)
    # A reading that is both off the model and in doubt is likelier a trap that many starts fall into.
    credible = log_odds > 0 and not ((found.doubtful or against.min() >= 1) and appraisal.chance < 0)
    return Evidence(
        event=np.zeros(len(against), np.intp),
        points=appraisal.points,
        stderr=stderr if known else np.full_like(stderr, np.inf),
        probability=1 / (1 + against),
        assignment=best.assignment.T,
        precise_points=appraisal.precise_points,
        misfit=(misfit if best.seen is None else np.where(best.seen, misfit, np.nan)).T[:, :, None],
        unexplained=unexplained[None],
        certainty=np.array([1 / (1 + total + lacking)]),
        log_odds=np.array([log_odds]),
        noise=np.array([noise if known else np.nan]),
        noise_profile=1 / weights if problem.design.noise is None and np.ptp(weights) else None,
        residual=np.array([math.sqrt(np.vdot(misfit, misfit) / np.count_nonzero(best.assignment >= 0))]),
        lacking=np.array([lacking]),
        exhausted=np.array([len(found.origins) >= found.starts_needed and credible and not veto]),
        # Among chance fits there are always rivals, and they show no ambiguity.
        alternatives={0: alternatives} if alternatives and appraisal.chance > 0 else {},
        veto={0: veto} if veto else {},
        centred=True,
        state=found,
    )


def _is_among(points: Floats, found: Posterior) -> bool:
    errors = np.broadcast_to(found.best.tolerance.mean(axis=0), points.shape)
    return any((pair_points(points, errors, rival.points) >= 0).all() for rival in found.rivals)


def _lacking(problem: Problem, reading: Reading, unexplained: Bools) -> float:
    """The odds of a further point. It would leave a value over in nearly every row, as strays seldom do."""
    if reading.seen is None or (problem.k_stated and len(reading.points) == problem.k):
        return 0.0
    least = problem.design.n * reading.seen.mean(axis=0).min()
    return float(np.count_nonzero(unexplained.any(axis=1)) > max(problem.design.d, _NEARLY_ALL * least))
