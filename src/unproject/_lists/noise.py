"""Finds a noise level that nobody stated, by searching at rising levels until a fit stops improving."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

from unproject._lists.beam import Effort
from unproject._lists.choose import Choice
from unproject._lists.grow import FINEST, grow
from unproject._lists.pack import Pack
from unproject._lists.rates import first_model
from unproject._lists.records import Records, records
from unproject._lists.significance import significance
from unproject._lists.tracks import spare
from unproject._model.likelihood import NOISE_RANGE
from unproject._model.types import Bools, Floats
from unproject._numerics.jit import formula

SIGNIFICANT = 9.0
"""The log odds over chance at which a level counts as found: about ten thousand to one."""
_LADDER = (FINEST, 1e-5, 1e-4, 3e-4, 8e-4, 2e-3, 4e-3, 8e-3, 0.02, 0.05, 0.12)
"""Noise levels to try, over the spread. A search finds most points from a level within a factor of two."""
_SEEDS = 128
"""From each view. They show the level to a few percent."""
_FAULTS = 0.15
_WIDTH = 1024


@formula
def cost_of_level(freedom: Any) -> Any:
    """What a fit's log odds pay for having chosen the noise level too."""
    return np.log(NOISE_RANGE * np.sqrt(np.maximum(freedom, 1.0) / np.pi))


def find_noise(
    pack: Pack, k: int | None, events: Bools, above: Floats | float = 0.0, *, pooled: bool = False
) -> Generator[float, None, tuple[Floats, Floats]]:
    """For these events, the level of the most significant fit and its log odds; if `pooled`, one for all."""
    geometry, most = pack.geometry, pack.most
    unit = np.ones(pack.size) if pack.stated is None else pack.stated
    spread = unit * np.median(pack.spread / unit) if pooled else pack.spread
    best, noise, share = np.full(pack.size, -np.inf), FINEST * spread, np.zeros(pack.size)
    covering = np.full(pack.size, np.inf)
    effort, climbing = _effort(pack), events & (pack.totals > 0)
    stride = effort["stride"]
    even = pack.even & (stride == 1) & (geometry.n == geometry.fixing + 1)
    faults = np.where(even, 0.0, _FAULTS)
    # The lowest rungs are only for events in which chance fits abound above them.
    ghosts = geometry.checking * np.log(np.maximum(most, 1))
    checks = max(geometry.checking * geometry.r - geometry.d, 1)

    def total(amounts: Floats) -> Floats:
        return np.full(pack.size, amounts.sum()) if pooled else amounts

    for rung, after in zip(_LADDER, (*_LADDER[1:], 1.0), strict=True):
        level = np.maximum(rung * spread, pack.rounding)
        # Beyond this the values run together, and nothing could be told from chance.
        climbing &= (most * rung**geometry.r < 1) & (
            (best < SIGNIFICANT) | (level < noise * np.where(share > 0.3, 7, 200))
        )
        needed = (after > 1e-3) | (
            total(ghosts + checks * np.log(after) > np.log(0.1 * np.maximum(most, 1))) > 0
        )
        if not (trying := climbing & needed & (level > above)).any():
            continue
        model = first_model(pack, level, k, faults)
        pool, _ = yield from grow(model, trying[pack.event], effort.copy())
        points, chances = Choice(model, pool).likely()
        numbers = total(points.by_event(chances * spare(pack, points), pack.size))
        squares = total(points.by_event(chances * points.squares, pack.size) / unit**2)
        shown = np.maximum(unit * np.sqrt(squares / np.maximum(numbers, 1e-9)), pack.rounding)
        model.noise[:] = shown
        odds = significance(model, points, chances)
        odds += points.by_event(chances, pack.size) * np.log(stride)
        explained = points.by_event(chances * points.hits, pack.size) * stride
        # Independent strays seldom leave the views' counts equal.
        left = np.maximum(pack.totals - explained, 0)
        odds -= even * (geometry.n - 1) / 2 * np.log1p(2 * np.pi * left / geometry.n)
        odds = total(odds) - cost_of_level(numbers)
        explained = total(explained) / np.maximum(total(1.0 * pack.totals), 1)
        covering = np.where(trying & np.isinf(covering) & (explained > 0.95), shown, covering)
        better = trying & (odds > best) & (numbers > 0.5)
        best[better], share[better] = odds[better], explained[better]
        noise[better] = (shown * (1 + np.maximum(numbers, 1) ** -0.5))[better]
        climbing &= ~(better & (odds > SIGNIFICANT) & (explained > 0.8) & (shown <= level))
    # Positions alone may show no level that stands out, and attributes can still settle the event.
    return np.where(
        (best < SIGNIFICANT) & np.isfinite(covering) & bool(pack.attributes), covering, noise
    ), best


def _effort(pack: Pack) -> Records:
    """A search from a sample of seeds that forgives some misses, and a view or two that match nothing."""
    geometry, stride = pack.geometry, np.maximum(-(-pack.most // _SEEDS), 1)
    if geometry.few_views:
        misses = np.minimum(geometry.n - geometry.checking, np.where(stride > 1, 1, 2))
        efforts = records(Effort, pack.size, miss=1.0, least_hits=geometry.n - misses, seed_views=1 + misses)
    else:
        least = max(geometry.checking, geometry.n // 4)
        efforts = records(Effort, pack.size, miss=_FAULTS, least_hits=least, seed_views=3)
    efforts["width"], efforts["stride"] = _WIDTH if geometry.few_views else _WIDTH // 8, stride
    return efforts
