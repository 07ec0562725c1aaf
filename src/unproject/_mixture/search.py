"""The search for the best mixture of k components.

1. Race a batch of starts on a subsample, dropping the worse half every few steps. Stop if two agree
   on well-separated components with Gaussian residuals.
2. Otherwise repeat, in turn with variations of the best mixture so far and with fresh starts, until several
   fresh starts agree and no variation helps, or until many rounds bring nothing.
3. Finish the best few on all the rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np

from unproject._mixture import em, starts
from unproject._mixture.sample import Sample
from unproject._model.context import Context
from unproject._model.types import Floats

_SUBSAMPLE_ROWS = 2000
_ROWS_PER_COEFFICIENT = 40
_SUBSAMPLE_GROWTH = (1, 6)
"""A second, larger subsample is tried if a component may have been too rare for the first."""
_ROUND_WORK = 250_000
"""Rows times components in a round's first step, for few features. It takes about a millisecond."""
_COSTLY_FEATURES = 20
"""With this many features, the Gram matrices cost as much as the rest of a step."""
_LEAST_STARTS, _MOST_STARTS = 12, 96
_OPENING_STARTS = 7
_PURE = 0.85
"""The mean membership of a component's own rows. Two components that share one line have about a half."""
_ALIKE = math.log(3)
"""A component much wider than another may be several lines taken as one."""
_CLEAR_ROWS = 15
"""Rows for each coefficient, below which a component's residuals say too little about their shape."""
_SURPRISE = 3.0
"""Standard deviations."""
_FINALISTS = 4
_HEAT, _FINAL, _FINISH = 2, 40, 500
"""The most cycles of EM between two halvings of a batch, for its finalists, and on all the rows."""
_CONVERGED, _ROUGHLY = 1e-9, 1e-5
"""The gain in log-likelihood for each row at which EM ends."""
_SAME = 0.05
"""Log-likelihoods this close count as one optimum."""
_PROGRESS = 1.0
"""A round that gains less has found nothing that a likelihood-ratio test could tell from the best so far."""
_CONTENDER = 10.0
"""A mixture this far behind on a subsample is still finished on all the rows, where it may win."""
_PATIENCE, _MOST_ROUNDS = 6, 24
_FAR = 5.0
"""Gaussian noise puts fewer than one row in a million this many standard deviations from its line."""


@dataclass(frozen=True, eq=False)
class Optimum:
    mixture: Floats
    """Shape (k, q + 2), as in `em`."""
    score: float
    converged: bool = True
    exact: bool = False
    rough: bool = False


def best_mixture(
    sample: Sample, k: int, context: Context, hint: Floats | None = None, *, roughly: bool = False
) -> Optimum | None:
    """The best mixture found with no collapsed component, if any. `hint` has k or k - 1 components."""
    if k == 1 and sample.sampling.outlier_density is None:
        return finish(sample, em.step(sample, np.zeros((1, 1, sample.q + 2)), True)[0][0], context)
    seeds = starts.moment_starts(sample, k, context)
    if hint is not None and len(hint) == k:
        seeds, hint = np.concatenate([hint[None], seeds]), None
    found: list[Optimum] = []
    for growth in _SUBSAMPLE_GROWTH:
        part = sample.subsample(growth * subsample_rows(sample, k), context.rng)
        leaders = _contenders(_leaders(part, k, seeds, hint, context))
        found = _ranked(found + [finish(sample, each.mixture, context, roughly=roughly) for each in leaders])
        # A larger subsample is for a rare component, whose rows the best mixture or the smaller one misses.
        known = found[0].mixture if found else hint
        if part is sample or (known is not None and not _misses_rows(sample, known)):
            break
        if sample.sampling.outlier_density is not None:
            break  # Outliers are always missed, and a rare component comes with the plain fit.
        seeds = found[0].mixture[None] if found else seeds
    return found[0] if found else None


def subsample_rows(sample: Sample, k: int) -> int:
    return max(_SUBSAMPLE_ROWS, _ROWS_PER_COEFFICIENT * k * sample.q)


def _ranked(optima: list[Optimum]) -> list[Optimum]:
    """The best first, and none with a collapsed component."""
    return sorted((each for each in optima if each.score > -math.inf), key=attrgetter("score"), reverse=True)


def _leaders(sample: Sample, k: int, seeds: Floats, fewer: Floats | None, context: Context) -> list[Optimum]:
    """The optima of all the rounds, best first."""
    work = sample.n * k * (1 + (sample.q / _COSTLY_FEATURES) ** 2)
    count = int(np.clip(_ROUND_WORK / work, _LEAST_STARTS, _MOST_STARTS))
    opening = np.concatenate([seeds, starts.fresh_starts(sample, k, _OPENING_STARTS, context.rng)])
    found = _race(sample, opening, context)
    fresh_scores = [optimum.score for optimum in found]
    if len(found) > 1 and found[1].score > found[0].score - _SAME and _is_clear(sample, found[0].mixture):
        return found[:1]
    stale = 0
    for turn in range(_MOST_ROUNDS):
        context.report(f"{k} components", turn, None)
        top = found[0].score if found else -math.inf
        parent = fewer if turn == 1 and fewer is not None else found[0].mixture if found else None
        if varied := turn % 2 == 1 and k > 1 and parent is not None:
            batch = starts.varied_starts(sample, parent, k, count, context.rng)
        else:
            batch = starts.fresh_starts(sample, k, count, context.rng)
        finalists = _race(sample, batch, context)
        fresh_scores += [] if varied else [finalist.score for finalist in finalists]
        found = _ranked(found + finalists)
        if found and em.finish_exactly(sample, found[0].mixture) is not None:
            return found[:1]
        stale = 0 if found and found[0].score > top + _PROGRESS else stale + 1
        agreed = sum(score > found[0].score - _SAME for score in fresh_scores) >= 2
        if stale >= _PATIENCE or ((varied or k == 1) and stale and agreed):
            break
    return found


def _contenders(found: list[Optimum]) -> list[Optimum]:
    """Of optima in falling order, the few distinct ones that could be best on more rows."""
    scores = np.array([optimum.score for optimum in found])
    close = scores > scores.max(initial=-math.inf) - _CONTENDER
    return list(compress(found, close & (np.diff(scores, prepend=math.inf) < -_SAME)))[:3]


def _race(sample: Sample, batch: Floats, context: Context) -> list[Optimum]:
    while True:
        final = len(batch) <= _FINALISTS
        batch, converged = em.climb(sample, batch, _FINAL if final else _HEAT, _SAME / 5, context.deadline)
        scores = em.score(sample, batch)
        best = np.argsort(-scores, kind="stable")[: max(len(batch) // 2, _FINALISTS)]
        if final or converged[best].all():
            return _ranked([Optimum(batch[i], float(scores[i])) for i in best[:_FINALISTS]])
        batch = batch[best]


def finish(sample: Sample, mixture: Floats, context: Context, *, roughly: bool = False) -> Optimum:
    """EM to convergence. The score is minus infinity if a component collapses.

    `roughly` is enough to compare fits. One with a needless component would creep on for hundreds of cycles.
    """
    tolerance = (_ROUGHLY if roughly else _CONVERGED) * sample.total
    batch, converged = em.climb(sample, mixture[None], _FINISH, tolerance, context.deadline)
    exact = em.finish_exactly(sample, batch[0])
    if exact is not None and _has_needless_line(sample, exact):
        return Optimum(exact, -math.inf)
    mixture = batch[0] if exact is None else exact
    score = float(em.score(sample, mixture[None])[0])
    return Optimum(mixture, score, bool(converged[0]), exact is not None, roughly)


def _is_clear(sample: Sample, mixture: Floats) -> bool:
    """Whether each component has rows of its own, and Gaussian residuals that hide no other line."""
    if np.ptp(mixture[:, em.LEVEL]) > _ALIKE:
        return False
    residuals, (shares, _, _) = em.expect(sample, mixture)
    masses = shares.sum(axis=1)
    pure = np.vecdot(shares, shares) > _PURE * masses
    gaussian = np.abs(shape_scores(residuals * np.exp(-mixture[:, em.LEVEL, None]), shares)) < _SURPRISE
    return bool((pure & gaussian & (masses > _CLEAR_ROWS * sample.q)).all())


def shape_scores(scaled: Floats, shares: Floats) -> Floats:
    """The variance, skewness and kurtosis of residuals in units of their noise, as standard normal scores.

    They are sums of Hermite's polynomials, and run along a new first axis.
    """
    squares = scaled * scaled
    terms = {2: squares - 1, 6: scaled * (squares - 3), 24: squares * (squares - 6) + 3}
    masses = np.maximum(shares.sum(axis=-1), 1)
    return np.array(
        [np.vecdot(shares, term) / np.sqrt(variance * masses) for variance, term in terms.items()]
    )


def _has_needless_line(sample: Sample, mixture: Floats) -> bool:
    """Whether a line of an exact fit has no row of its own, being a copy of another."""
    on_line = np.abs(em.find_residuals(sample, mixture)) <= _FAR * sample.rounding
    return len(mixture) > 1 and not on_line[:, on_line.sum(axis=0) == 1].any(axis=1).all()


def _misses_rows(sample: Sample, mixture: Floats) -> bool:
    """Whether enough rows for another component lie far from every line."""
    distances = np.abs(em.find_residuals(sample, mixture)) * np.exp(-mixture[:, em.LEVEL, None])
    return bool(np.count_nonzero(distances.min(axis=0) > _FAR) >= sample.least_rows)
