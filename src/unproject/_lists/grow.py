"""Proposes tracks: picks the seeds and their routes through the views, and runs the beam search."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from unproject._lists.beam import FREE, HELD, MOST_TRACKS, USED, Beam, Found, Plan, Step, grow_seeds
from unproject._lists.model import Model
from unproject._lists.records import Records
from unproject._lists.tracks import Tracks, fit_tracks, no_tracks
from unproject._model.likelihood import TAIL_WIDTH
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step

FINEST = 1e-6
"""The least noise, over the spread, that the Kalman update copes with. It subtracts squares of the ratio."""
WIDEST = 16_384
MOST_SEED_VIEWS = 64
_GATE = 21.0
"""The squared misfit, in standard deviations, that a true scalar value passes once in 200,000 times."""
_LOST = 2e-4
"""About the share of the values with wide noise that the gate may lose."""
_BORROWED = 0.4
"""The odds that a value of a point still to be found is held by another."""
NARROW, _BEAM_BUDGET = 256, 3_000_000
"""A beam is wider than the first only while its width times its seeds is within the second."""
_WORK_SECONDS = 5e-9


class _Values(NamedTuple):
    start: Ints
    free: Bools
    density: Floats
    named: Ints
    spot_start: Ints


def grow(
    model: Model, free: Bools, efforts: Records, turn: int = 0, *, once: bool = False
) -> Generator[float, None, tuple[Tracks, Bools]]:
    """The tracks that the free values make, and the events in which some may have been lost.

    `efforts` are `beam.Effort`s, whose widths are lowered to what can be afforded. Later turns start from
    other views, and look further out. If `once`, a route skips the views that come before its first, so that
    no track is found twice. Yields the modelled seconds of each slice of work.
    """
    pack, geometry, spots = model.pack, model.pack.geometry, len(model.pack.grid.named)
    n, r, d = geometry.n, geometry.r, geometry.d
    plan = Plan(
        matrices=geometry.matrices,
        linear=geometry.linear,
        listing=geometry.few_views,
        once=once,
        fixing=geometry.fixing,
        routes=geometry.routes(max(efforts["seed_views"].tolist()), turn),
        seeds=np.empty((spots, 3), np.intp),
        states=np.empty(spots, np.uint8),
        rewards=np.empty(spots),
        centre=pack.centre,
        efforts=efforts,
    )
    values = _Values(pack.start, free, pack.density, pack.grid.named, pack.spot_start)
    extent = 8.0 if turn % 2 or not geometry.linear else 1.5  # Radii.
    seeds, width = _prepare(plan, values, model.events, pack.scales, extent, r)
    overflow, claimed = np.zeros(pack.size, bool), np.zeros(len(free), bool)
    if not seeds:
        return no_tracks(geometry), overflow
    room = 2 * max(MOST_TRACKS, min(seeds, 2**16 // n))
    beam = Beam(
        *(np.empty((2, width, d)), np.empty((2, width)), np.empty((2, width, 4), np.intp)),
        *(np.empty((2, width, d, d)), np.empty((width, r, d)), np.empty((width, 2), np.intp)),
        *(np.empty(width), np.empty(width, np.intp), np.empty((n, width), np.intp)),
        Step(np.empty((r, d)), np.empty((r + 2, r)), np.empty((1, d))),
    )
    parts, done = [], 0
    while done < seeds:
        found = Found(
            np.empty((room, n), np.intp), np.empty(room, np.intp), np.empty((room, d)), overflow, claimed
        )
        count, done, work = grow_seeds(geometry.sizes, pack.grid, plan, beam, found, done, seeds)
        parts.append((found.event[:count], found.picks[:count], found.points[:count]))
        yield work * _WORK_SECONDS
    columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return fit_tracks(pack, *columns), overflow


@bare_kernel
def _prepare(
    plan: Plan, values: _Values, events: Records, scales: Records, extent: float, r: int
) -> tuple[int, int]:
    """Complete the plan. Returns the number of seeds, and the widest beam."""
    n, seeds, widest = plan.routes.shape[1], 0, 1
    for e in range(len(events)):
        effort, scale, before, most = plan.efforts[e], scales[e], seeds, 0
        effort.extent = (extent * scale.radius) ** 2
        effort.variance = max(events[e].noise * scale.coarsest, FINEST * scale.spread) ** 2
        wide = 2 * TAIL_WIDTH**2 * math.log(events[e].tail / (TAIL_WIDTH * _LOST))
        effort.gate = max(wide, _GATE) + 3 * (r - 1)
        effort.miss_score = math.log(min(max(effort.miss, 0.02), 0.35))
        _reward(plan, values, e)
        for route in range(min(effort.seed_views, len(plan.routes))):
            cell = e * n + plan.routes[route, 0]
            for s in range(values.spot_start[cell], values.spot_start[cell + 1]):
                place = values.named[s] - values.start[cell]
                if plan.states[s] == FREE and (effort.stride < 2 or place % effort.stride == 0):
                    plan.seeds[seeds, 0], plan.seeds[seeds, 1], plan.seeds[seeds, 2] = e, route, s
                    seeds += 1
        for cell in range(e * n, e * n + n):
            most = max(most, values.spot_start[cell + 1] - values.spot_start[cell])
        effort.width = min(effort.width, max(_BEAM_BUDGET // max(seeds - before, 1), NARROW))
        # No seed can have more hypotheses than this, so that small events need little work space.
        widest = max(widest, int(min((most + 1.0) ** min(n - 1, 20), effort.width)))
    return seeds, widest


@bare_step
def _reward(plan: Plan, values: _Values, e: int) -> None:
    """Give each spot its state, and as its reward the odds against meeting a value there by chance."""
    n, left = plan.routes.shape[1], 1
    for v in range(values.start[e * n], values.start[e * n + n]):
        left += values.free[v]
    borrowed = math.log(_BORROWED * left / (values.start[e * n + n] - values.start[e * n] + 1))
    for cell in range(e * n, e * n + n):
        count = 0
        for v in range(values.start[cell], values.start[cell + 1]):
            count += values.free[v]
        chance = math.log(max(count, 1))
        for s in range(values.spot_start[cell], values.spot_start[cell + 1]):
            free = values.free[values.named[s]]
            plan.states[s] = FREE if free else HELD if plan.efforts[e].borrowing else USED
            plan.rewards[s] = (0.0 if free else borrowed) - chance - values.density[values.named[s]]
