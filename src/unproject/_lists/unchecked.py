"""Points that so few views saw that nothing can check them, such as a hit in one plane's dead band.

Any two strays on a strip detector make such a track, so they are far too many to compete with checked tracks
one by one. To those they are part of the background. They are sought last, among the values left over.
"""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from unproject._lists.choose import Choice
from unproject._lists.counts import count
from unproject._lists.findings import Findings
from unproject._lists.grow import WIDEST, Effort, grow
from unproject._lists.rates import with_points, with_rates
from unproject._lists.rounds import fixed_points
from unproject._lists.tracks import is_checked

_PER_VALUE, _FEW = 5, 400
"""With more such tracks for each value than this, none could be likely, unless they are few in all."""
_RATE_STEPS = (4, 2)
"""Of EM, for scalar views and for images."""


def add_unchecked(findings: Findings) -> Generator[float, None, None]:
    """Search the leftovers, and split them into strays and points."""
    pack, geometry, points = findings.model.pack, findings.model.pack.geometry, findings.points
    wanted = None if findings.k is None else findings.k - points.by_event(None, pack.size)
    events = points.by_event(points.hits, pack.size) + geometry.fixing <= pack.totals
    if not (events := events & (wanted is None or wanted > 0)).any():
        return
    model, layout = with_points(findings.model, points, findings.usable, charted=True)
    left = pack.by_cell(layout.free)
    events &= np.count_nonzero(left, axis=1) >= geometry.fixing
    crowded = events & (fixed_points(model, left) > np.maximum(_PER_VALUE * left.sum(axis=1), _FEW))
    findings.lacking += crowded
    if not (events := events & ~crowded).any():
        return
    ones = np.ones(pack.size, np.intp)
    effort = Effort(
        miss=1.0 * ones,
        least_hits=geometry.fixing * ones,
        seed_views=(geometry.n - geometry.fixing + 1) * ones,
        width=WIDEST * ones,
        once=True,
    )
    pool = (yield from grow(model, layout.free & events[pack.event], effort))[0]
    if not len(pool := pool[~is_checked(pack, pool)]):
        return
    counts = checked = count(pack, points, np.ones(len(points)), layout.values)
    # Checked tracks that miss a view have shown the rate of misses, if there can be any.
    guess = geometry.n == geometry.checking
    steps = _RATE_STEPS[geometry.r > 1] * (geometry.r == 1 or (guess and not pack.prior.settled))
    for step in range(steps + 1):
        model, settled = with_rates(
            model, layout, counts, findings.k, guess=guess and not step, unchecked=True
        )
        choice = Choice(model, pool, wanted=wanted)
        if step == steps:
            break
        further = count(pack, pool, choice.chances, checked.strays)
        counts = checked._replace(
            hits=checked.hits + further.hits,
            misses=checked.misses + further.misses,
            outside=checked.outside + further.outside,
            strays=further.strays,
            points=checked.points + further.points,
        )
    yield from choice.improve(events, events)
    choice.discount(findings.contested())
    findings.count(events, settled, unchecked=True)
    findings.close(events, model.where(events, findings.model), choice)
