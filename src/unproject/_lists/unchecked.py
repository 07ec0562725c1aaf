"""Points that so few views saw that nothing can check them, such as a hit in one plane's dead band.

Any two strays on a strip detector make such a track, so they are far too many to compete with checked tracks
one by one. To those they are part of the background. They are sought last, among the values left over.
"""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from unproject._lists.beam import Effort
from unproject._lists.choose import Choice, chances_of
from unproject._lists.findings import Findings
from unproject._lists.grow import WIDEST, grow
from unproject._lists.layout import lay_out
from unproject._lists.listing import fixed_points
from unproject._lists.rates import count, fit_rates
from unproject._lists.records import records
from unproject._lists.tracks import is_checked

_PER_VALUE, _FEW = 5, 400
"""With more such tracks for each value than this, none could be likely, unless they are few in all."""
_RATE_STEPS = (4, 2)
"""Of EM, for scalar views and for images."""


def add_unchecked(findings: Findings) -> Generator[float, None, None]:
    """Search the leftovers, and split them into strays and points."""
    model, points = findings.model, findings.points
    pack, geometry = model.pack, model.pack.geometry
    events = findings.explained + geometry.fixing <= pack.totals
    wanted = None if model.k is None else model.k - findings.events["points"] * 1.0
    if not np.count_nonzero(events := events if wanted is None else events & (wanted > 0)):
        return
    free = lay_out(model, events, points, findings.usable, charted=True)
    left = pack.by_cell(free)
    events &= (left > 0).sum(axis=1) >= geometry.fixing
    crowded = events & (fixed_points(model, left) > np.maximum(_PER_VALUE * left.sum(axis=1), _FEW))
    findings.lacking += crowded
    seed_views = geometry.n - geometry.fixing + 1
    efforts = records(
        Effort, pack.size, miss=1, least_hits=geometry.fixing, seed_views=seed_views, width=WIDEST
    )
    pool = (yield from grow(model, free & (events & ~crowded)[pack.event], efforts, once=True))[0]
    if not len(pool := pool[~is_checked(pack, pool)]):
        return
    events, certain = pool.by_event(None, pack.size) > 0, np.ones(len(points))
    model.views["usual_strays"] = pack.prior.strays
    # Checked tracks that miss a view have shown the rate of misses, if there can be any.
    guess = geometry.n == geometry.checking
    steps = _RATE_STEPS[geometry.r > 1] * (geometry.r == 1 or (guess and not pack.prior.settled))
    for step in range(steps + 1):
        chances = chances_of(model, pool) if step else None
        count(model, events, points, certain)
        if chances is not None:
            count(model, events, pool, chances, further=True)
        fit_rates(model, events, guess=guess and not step)
    choice = Choice(model, pool)
    yield from choice.improve(events, events, wanted)
    findings.add(events, choice)
