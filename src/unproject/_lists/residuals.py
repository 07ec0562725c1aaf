"""The noise that the misfits of an event's tracks show."""

from __future__ import annotations

import math

from unproject._lists.model import Model
from unproject._lists.parameters import Parameters
from unproject._lists.records import Records
from unproject._lists.score import odds_of_wide
from unproject._lists.tracks import Tracks, spare
from unproject._model.likelihood import MISSTATED, TAIL_WIDTH
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

_TAIL_POINTS = 50.0
"""The weight, in points, of the prior share of wide noise."""


def fit_noise(model: Model, events: Bools, tracks: Tracks, chances: Floats) -> None:
    """Set the noise of these events to what the misfits show, unless a known level will do."""
    pack = model.pack
    misfits = tracks.offsets(pack.size), spare(pack, tracks), tracks.squares, chances
    _fit(events, *misfits, pack.prior.tail, pack.scales, model.events)


@bare_kernel
def _fit(
    changing: Bools,
    offsets: Ints,
    numbers: Floats,
    squares: Floats,
    chances: Floats,
    usual_tail: float,
    scales: Records,
    events: Records,
) -> None:
    for e in range(len(events)):
        if not changing[e]:
            continue
        event = events[e]
        tested = freedom = total = wides = excused = 0.0
        for t in range(offsets[e], offsets[e + 1]):
            if numbers[t] > 0:
                wide = chances[t] * chance_of_wide(event, numbers[t], squares[t])
                tested, freedom = tested + chances[t], freedom + chances[t] * numbers[t]
                total, wides = total + chances[t] * squares[t], wides + wide
                excused += wide * squares[t] * (1 - TAIL_WIDTH**-2.0)
        if 3 * wides > tested + 2:  # While most points seem wide, it is the level that is wrong.
            wides = excused = 0.0
        event.tail = (wides + _TAIL_POINTS * usual_tail) / (tested + _TAIL_POINTS)
        event.freedom, event.shown = 0.0, math.nan
        if freedom >= 0.5:
            event.freedom = freedom
            event.shown = max(math.sqrt((total - excused) / freedom), scales[e].rounding)
            event.noise = event.shown * (1 + 0.5 / math.sqrt(max(freedom, 1.0)))
        if event.known and not _is_misstated(event):
            event.noise, event.freedom = event.known, math.inf


@bare_step
def chance_of_wide(event: Parameters, numbers: float, squares: float) -> float:
    """The chance that a track's noise is wide."""
    odds = odds_of_wide(numbers, squares / event.noise**2, 0.0)
    return event.tail / (event.tail + (1 - event.tail) * math.exp(-odds))


@bare_step
def _is_misstated(event: Parameters) -> bool:
    excess = event.shown / event.known
    gain = event.freedom / 2 * (excess**2 - 1 - 2 * math.log(excess))
    return excess > 1 and gain > math.log(math.sqrt(event.freedom + 1) / MISSTATED)
