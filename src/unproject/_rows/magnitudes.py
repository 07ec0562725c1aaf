"""Phase retrieval through an operator that is never formed: the search, and the evidence for its answer.

1. Douglas-Rachford reflects between the operator's range and the measured magnitudes, from a random start.
2. Alternating least squares finishes, and sets aside gross values.
3. Further starts test the answer. Without a matrix, no search can list the sets of rows whose signs could be
   turned over together. But a random start takes either sign for such a set, so each one that returns to
   the same signal halves the odds of a rival. Where rivals are common, as for short filters, blocks or
   sparse signals, many must agree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from unproject._model.context import TimeUpError
from unproject._model.evidence import Evidence
from unproject._model.likelihood import MEDIAN_DEVIATION, SOLVED, same_point_radius
from unproject._model.types import Bools, Floats
from unproject._numerics.chance import DECISIVE
from unproject._numerics.matrix_free import System, make_system, mixes_rows, unit_variances, unseen_signal
from unproject._rows.alternation import MET
from unproject._rows.law import HARMLESS, REFITS, SETTLED

_RELAXATION, _PULL = 0.5, 0.02
"""Half of each reflection is taken, and a slight pull towards the range makes old gaps fade."""
_INEXACT, _MOST_INNER = 0.1, 20
"""A projection that carries on from the last needs only this accuracy, and gets at most these steps."""
_FIRST_STEPS, _MOST_FAILURES = 400, 5
"""A start's length, which doubles after each one that fails; and how many may fail in a row."""
_PATIENCE, _GAIN = 0.05, 0.97
"""A fit that beats chance ends its start if this share of the steps do not shrink the gap by this factor."""
_GROSS, _MOST_GROSS = 6.0, 0.15
"""Values this many noise levels off are set aside, up to this share of them."""
_MOST_LEVERAGE = 0.7
"""Holding out a row beyond this leverage would amplify its own noise instead."""
_NEWTON_STEPS = 2
_RIVAL_ODDS_MIXED, _RIVAL_ODDS_LOCAL = 0.1, 1e3
"""Before any second start. The first would take a coincidence in most rows. The second is set so that a rival
that does exist is missed in under 1e-5 of calls."""
_DARK, _MOST_DARK = 0.03, 0.1
"""A signal is sparse to the operator if over this share of the magnitudes are this far below the typical."""


@dataclass(frozen=True, eq=False)
class Reading:
    signal: Floats
    kept: Bools
    noise: float
    """Of the weighted magnitudes."""
    log_odds: float
    """Against a fit by chance."""
    exact: bool


@dataclass
class Findings:
    """What the starts have shown so far, which stands if time runs out."""

    best: Reading | None = None
    rival: Floats | None = None
    agreeing: int = 0
    """Other starts that reached `best`."""
    prior: float = _RIVAL_ODDS_LOCAL
    variances: Floats | None = None
    """Of the signal's entries, under unit noise."""
    complete: bool = False
    """Whether the rows that `best` keeps are known to determine a signal."""
    timed_out: bool = False
    _ties: int = field(default=0, repr=False)

    @property
    def rival_odds(self) -> float:
        return max(self.prior * 0.5**self.agreeing, self.rival is not None)

    @property
    def settled(self) -> bool:
        if self.rival is not None and self.best is not None:
            return self.best.exact or self._ties >= _MOST_FAILURES
        return 1 / (1 + self.rival_odds) > SOLVED

    def weigh(self, reading: Reading) -> bool:
        """Take in another start. Returns whether it told anything."""
        best = self.best
        # Fits of one signal differ in the signs of the smallest magnitudes, and so a little in their odds.
        margin = DECISIVE + math.sqrt(len(reading.kept))
        if best is None or best.log_odds <= 0 or reading.log_odds <= 0:
            self.best = reading if best is None or reading.log_odds > best.log_odds else best
            return reading.log_odds > 0
        assert self.variances is not None
        reach = same_point_radius(1) * min(best.noise, reading.noise) * np.sqrt(self.variances)
        reach += HARMLESS * np.sqrt(self.variances * np.mean(best.signal**2 / self.variances))
        if any((np.abs(reading.signal - sign * best.signal) <= reach).all() for sign in (1, -1)):
            self.agreeing += 1
        elif reading.log_odds > best.log_odds + margin:
            self.best, self.rival, self.agreeing, self._ties = reading, None, 0, 0
        elif reading.log_odds <= best.log_odds - margin:
            return False
        elif np.array_equal(reading.kept, best.kept):
            self.rival, self._ties = reading.signal, self._ties + 1
        else:  # Each excuses its own seams as gross values, so neither is to be believed.
            self.agreeing = 0
            return False
        return True


def search(system: System, sizes: Floats) -> Findings:
    """`sizes` are the magnitudes, zero where the system has no weight."""
    found = Findings()
    try:
        _run_starts(system, sizes * system.weights, found)
    except TimeUpError:
        found.timed_out = True
    return found


def _run_starts(system: System, sizes: Floats, found: Findings) -> None:
    unseen = unseen_signal(system)
    inner = min(max(system.solve(system.random_values(), _INEXACT)[2], 1), _MOST_INNER)
    failures, starts = 0, 0
    while not found.settled and failures < _MOST_FAILURES:
        system.context.report("starts", starts, None)
        reading = refit(system, sizes, _reflect(system, sizes, _FIRST_STEPS << failures, inner))
        if reading.log_odds > 0 and found.variances is None:
            found.best = reading
            if unseen is not None:
                break
            found.variances = unit_variances(system)
            found.prior = _RIVAL_ODDS_MIXED if _is_lit(system, sizes) and mixes_rows(system) else found.prior
        else:
            failures = 0 if found.weigh(reading) else failures + 1
        starts += 1
    if (best := found.best) is None or best.log_odds <= 0:
        return
    if unseen is None and not best.kept[system.weights > 0].all():
        unseen = unseen_signal(system.with_weights(system.weights * best.kept))
    if unseen is not None:
        found.rival = best.signal + unseen * (np.abs(best.signal).max() or 1.0) / np.abs(unseen).max()
    found.complete = unseen is None


def _is_lit(system: System, sizes: Floats) -> bool:
    measured = sizes[system.weights > 0]
    return bool(np.mean(measured <= _DARK * np.sqrt(np.mean(measured**2))) < _MOST_DARK)


def _reflect(system: System, sizes: Floats, steps: int, inner: int) -> Floats:
    """Douglas-Rachford from a random start. Returns the signal that came nearest the magnitudes."""
    signal, total = system.random_signal(), sizes @ sizes
    shadow = system.forward(signal)
    scale = math.sqrt(total / (shadow @ shadow or 1.0))
    signal, shadow = scale * signal, scale * shadow
    iterate, best, least, gained = shadow.copy(), signal.copy(), math.inf, 0
    n = int(np.count_nonzero(system.weights))
    for step in range(steps if total else 0):
        signed = sizes * np.copysign(1.0, iterate)
        system.improve(signal, shadow, 2 * signed - iterate, 0.0, inner)
        move = shadow - signed
        iterate += _RELAXATION * move
        iterate += _PULL * (shadow - iterate)
        if (gap := float(move @ move / total)) < _GAIN * least:
            best, least, gained = signal.copy(), gap, step
        stalled = step - gained > _PATIENCE * steps and _log_odds(least, n, len(signal)) > 0
        if gap < MET or stalled:
            break
    return best


def refit(system: System, sizes: Floats, signal: Floats) -> Reading:
    """Alternate between the signs and the signal, leaving out gross values. `sizes` are weighted."""
    signal, d = signal.copy(), len(signal)
    kept = measured = system.weights > 0
    typical = math.sqrt(sizes @ sizes / measured.sum())
    rounding, values = system.precision * np.abs(sizes).max() + np.finfo(float).tiny, system.forward(signal)
    held_out, leverage = values, min(d / measured.sum(), _MOST_LEVERAGE)
    for _ in range(REFITS):
        before, signed = values, sizes * np.copysign(kept, held_out)
        system.with_weights(system.weights * kept).improve(signal, values * kept, signed, SETTLED / 10)
        values = system.forward(signal)
        # A row's sign is taken from the other rows alone, or it would vouch for itself.
        held_out = values - leverage * signed
        misfit, spare = np.abs(np.abs(values) - sizes), max(int(kept.sum()) - d, 1)
        noise = max(math.sqrt(misfit[kept] @ misfit[kept] / spare), rounding)
        middle, high = np.quantile(misfit[measured], [0.5, 1 - _MOST_GROSS])
        limit = _GROSS * middle / MEDIAN_DEVIATION * math.sqrt(kept.sum() / spare)
        judged = measured & (misfit <= max(limit, high, HARMLESS * typical))
        moved = math.sqrt(np.mean((values - before) ** 2))
        if np.array_equal(judged, kept) and (noise == rounding or moved < SETTLED * noise):
            break
        kept = judged
    n, lost = int(kept.sum()), int(measured.sum() - kept.sum())
    odds = _log_odds(spare * noise**2 / float(sizes[kept] @ sizes[kept] or 1.0), n, d)
    choices = math.lgamma(n + lost + 1) - math.lgamma(n + 1) - math.lgamma(lost + 1)
    return Reading(signal, kept, noise, odds - choices, exact=noise < HARMLESS * typical and not lost)


def _log_odds(misfit: float, n: int, d: int) -> float:
    """Minus the log of how many of the 2^n choices of sign would leave so small a share of the squares.

    For random values that share has a beta distribution, whose tail is taken by Chernoff's bound.
    """
    spare, misfit = n - d, max(misfit, np.finfo(float).eps ** 2)
    if spare <= 0 or misfit >= spare / n:
        return -n * math.log(2)
    return (spare * math.log(spare / n / misfit) + d * math.log(d / n / (1 - misfit))) / 2 - n * math.log(2)


def refit_squares(system: System, squares: Floats, found: Findings) -> None:
    """Gauss-Newton on squared magnitudes, from the fit of their roots. The weights are the squares'."""
    assert found.best is not None
    best, measured = found.best, system.weights > 0
    try:
        for _ in range(_NEWTON_STEPS):
            predicted = np.abs(system.operator.forward(best.signal))
            level = np.median(np.abs((squares - predicted**2) * system.weights)[measured]) / MEDIAN_DEVIATION
            least = np.sqrt(np.divide(level, system.weights, out=np.ones(len(squares)), where=measured))
            slope = np.maximum(2 * predicted, least) + np.finfo(float).tiny
            linear = make_system(system.operator, slope * system.weights, system.context)
            sizes = (predicted + (squares - predicted**2) / slope) * linear.weights
            best = refit(linear, sizes, best.signal)
        found.best, found.variances = best, unit_variances(linear)
    except TimeUpError:
        found.complete, found.timed_out = False, True


def as_evidence(found: Findings, measured: Bools, residual: float, veto: str | None) -> Evidence:
    best = found.best
    assert best is not None
    variances = np.full(len(best.signal), np.inf) if found.variances is None else found.variances
    certainty = np.array([1 / (1 + max(found.rival_odds, not found.complete))])
    return Evidence(
        event=np.zeros(1, np.intp),
        points=_positive(best.signal),
        stderr=best.noise * np.sqrt(variances)[None],
        probability=certainty,
        assignment=np.where(best.kept, 0, -1)[None],
        unexplained=(measured & ~best.kept)[None, :, None],
        certainty=certainty,
        log_odds=np.array([best.log_odds]),
        noise=np.array([best.noise]),
        residual=np.array([residual]),
        lacking=np.zeros(1),
        exhausted=np.array([found.settled]),
        alternatives={} if found.rival is None else {0: (_positive(found.rival),)},
        veto={} if veto is None else {0: veto},
    )


def _positive(signal: Floats) -> Floats:
    return np.asarray(signal * np.copysign(1.0, signal[np.abs(signal).argmax()]))[None]
