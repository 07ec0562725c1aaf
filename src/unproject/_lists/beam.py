"""The beam search that grows one seed value into tracks, view by view.

Each hypothesis holds a Gaussian estimate of its point, which a Kalman update sharpens with every value taken.
A value of a central view is a pair of linear equations in the point, so cameras need no other filter. The
next view is searched only within the ellipse that the estimate projects to, such as an epipolar band.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from unproject._lists.grid import HIGH, LOW, Grid, bin_of
from unproject._lists.records import Records
from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import bare_kernel, bare_step, scratch

WINDOW = 13.0
"""A hypothesis this far below its seed's best in log-likelihood is dropped."""
_LISTED_HIT = 5.0
"""The most that a hit counts in a list. However exact a tie is, it must not hide a track with two misses."""
USED, FREE, HELD = range(3)
"""A value may not be taken; may be; or may be borrowed from a point, but is no seed."""
MOST_TRACKS = 512
"""From one seed."""
_SLICE = 4_000_000
_DEVIATIONS = 3.0
"""Of the misses. This loses about one point in 300, and later rounds allow more."""
_MOST_COMPARED = 128
"""Hypotheses up to which those at one place are merged, when there are many views."""


class Effort:
    """How an event is to be searched. `grow` fills in the last four."""

    miss: float
    """The rate of misses to allow for."""
    least_hits: int
    seed_views: int
    """How many views supply seeds."""
    width: int
    borrowing: bool
    """Whether a track may also take values that are not free."""
    stride: int
    """If above one, only one value in this many is a seed."""
    extent: float
    """The prior variance of a coordinate of the point."""
    variance: float
    gate: float
    miss_score: float


class Plan(NamedTuple):
    matrices: Floats
    linear: bool
    listing: bool
    """Whether every variant of a track is wanted. If not, one stands for all at its place."""
    once: bool
    """Whether routes, which then take the views in turn, miss those before their first."""
    fixing: int
    routes: Ints
    seeds: Ints
    """Shape (seeds, 3): the event, the route and the spot."""
    states: Ints
    """For each spot: USED, FREE or HELD."""
    rewards: Floats
    """For each spot, the score for taking it."""
    centre: Floats
    efforts: Records


class Step(NamedTuple):
    """Work space for one hypothesis in one view."""

    jacobian: Floats
    root: Floats
    """Shape (r + 2, r): Cholesky's factor of a prediction's covariance, the prediction, and a misfit."""
    column: Floats
    """Shape (1, d)."""


class Beam(NamedTuple):
    """Work space. The first axis of the first five alternates between one depth and the next."""

    means: Floats
    totals: Floats
    tallies: Ints
    """For each hypothesis: its misses, its hits, its borrowed values and the slot of its covariance."""
    covariances: Floats
    gains: Floats
    """For each slot and coordinate, the Kalman gain of the step that made it."""
    children: Ints
    """For each slot, those after a hit and after a miss. Linear views let hypotheses share them."""
    scores: Floats
    links: Ints
    """Of each offer: its parent in the upper half, and one more than its spot, or zero, in the lower."""
    trail: Ints
    step: Step


class Found(NamedTuple):
    picks: Ints
    event: Ints
    points: Floats
    overflow: Bools
    """For each event, whether a hypothesis was lost to the width of the beam."""
    claimed: Bools
    """For each value, whether a long track holds it, so that it is no use as a seed."""


@bare_kernel
def grow_seeds(
    sizes: Any, grid: Grid, plan: Plan, beam: Beam, found: Found, seed: int, seeds: int
) -> tuple[int, int, int]:
    """Grow a slice of the seeds from number `seed` on. Returns the tracks, the next seed and the work."""
    d, r, n, count, done = len(sizes[0]), len(sizes[1]), plan.routes.shape[1], 0, 0
    step = Step(
        scratch(beam.step.jacobian, r, d), scratch(beam.step.root, r + 2, r), scratch(beam.step.column, 1, d)
    )
    while seed < seeds and done < _SLICE and count + MOST_TRACKS <= len(found.event):
        event, route, spot = plan.seeds[seed, 0], plan.seeds[seed, 1], plan.seeds[seed, 2]
        seed, effort = seed + 1, plan.efforts[event]
        if found.claimed[grid.named[spot]] and route:
            continue
        for a in range(d):
            beam.means[0, 0, a] = plan.centre[event, a]
            for b in range(d):
                beam.covariances[0, 0, a, b] = effort.extent if a == b else 0.0
        for a in range(4):
            beam.tallies[0, 0, a] = 0
        beam.scores[0], beam.links[0], size, best, alive = 0.0, spot + 1, 1, 0.0, 1
        for depth in range(n):
            view = plan.routes[route, depth]
            if depth:
                size, best, looked = _offer(sizes, grid, plan, beam, step, event, view, depth, alive)
                done += looked
                if size > effort.width:
                    size = effort.width
                    found.overflow[event] |= beam.scores[0] > best - WINDOW
            alive = _advance(sizes, grid, plan, beam, step, event, view, depth, size, best, alive)
            if not plan.listing and depth > plan.fixing and 1 < alive <= _MOST_COMPARED:
                alive = _merge(d, beam, depth, alive, 16 * effort.variance * n / depth)
            if not alive:
                break
        found.overflow[event] |= alive > MOST_TRACKS
        count = _read_back(d, grid, plan, beam, found, event, route, min(alive, MOST_TRACKS), count)
    return count, seed, done


@bare_step
def _predict(
    sizes: Any, plan: Plan, beam: Beam, step: Step, view: int, now: int, h: int, variance: float
) -> float:
    """Write a hypothesis's prediction and its covariance to `step.root`. Returns the peak density."""
    d, r, slot, root = len(sizes[0]), len(sizes[1]), beam.tallies[now, h, 3], step.root
    depth, volume = plan.matrices[view, r, d], 1.0
    for a in range(d):
        depth += plan.matrices[view, r, a] * beam.means[now, h, a]
    inverse = 1 / depth
    for c in range(r):
        image = plan.matrices[view, c, d]
        for a in range(d):
            image += plan.matrices[view, c, a] * beam.means[now, h, a]
        root[r, c] = image = image * inverse
        for a in range(d):
            step.jacobian[c, a] = (plan.matrices[view, c, a] - image * plan.matrices[view, r, a]) * inverse
        for a in range(d):
            entry = 0.0
            for b in range(d):
                entry += beam.covariances[now, slot, a, b] * step.jacobian[c, b]
            step.column[0, a] = entry
        for e in range(c + 1):
            entry = 0.0
            for a in range(d):
                entry += step.column[0, a] * step.jacobian[e, a]
            for f in range(e):
                entry -= root[c, f] * root[e, f]
            root[c, e] = entry * root[e, e] if e < c else 1 / math.sqrt(max(entry, 0.0) + variance)
        volume *= root[c, c] / math.sqrt(2 * math.pi)
    return volume


@bare_step
def _offer(
    sizes: Any, grid: Grid, plan: Plan, beam: Beam, step: Step, event: int, view: int, depth: int, alive: int
) -> tuple[int, float, int]:
    """Offer each hypothesis the values in its gate, and a miss. Returns the offers, best and work."""
    r, now, root, effort = len(sizes[1]), depth & 1, step.root, plan.efforts[event]
    cell, size, best, looked = event * plan.routes.shape[1] + view, 0, -math.inf, 0
    expected, gate = effort.miss * (depth + 1), effort.gate
    greatest = _LISTED_HIT if plan.listing else math.inf
    height = 1 / grid.frame[cell, 1, 1] if grid.frame[cell, 1, 1] else math.inf
    allowed = expected + _DEVIATIONS * math.sqrt(expected * (1 - effort.miss)) + (expected > 0)
    for h in range(alive):
        peak = _predict(sizes, plan, beam, step, view, now, h, effort.variance)
        fixed, total = beam.tallies[now, h, 1] >= plan.fixing, beam.totals[now, h]
        # A list of all tracks needs only those that borrow one value, and only once their point is fixed.
        most = HELD if not plan.listing or (fixed and not beam.tallies[now, h, 2]) else FREE
        rows = 0 if plan.once and depth > view else grid.layout[cell, 2]
        x, y, across, tall, slope, thick = _ellipse(r, root, gate)
        bottom = grid.frame[cell, 1, 0] - y
        for row in range(bin_of(grid, cell, 1, y - tall), min(bin_of(grid, cell, 1, y + tall) + 1, rows)):
            # The gate's middle line runs this far below and above its centre within the row.
            low = max(bottom + row * height, -tall) if row else -tall
            high = min(bottom + (row + 1) * height, tall) if row + 1 < rows else tall
            left, right = min(slope * low, slope * high), max(slope * low, slope * high)
            base = grid.layout[cell, 0] + row * grid.layout[cell, 1]
            first = grid.bins[base + bin_of(grid, cell, 0, x + max(left - thick, -across))]
            last = grid.bins[base + bin_of(grid, cell, 0, x + min(right + thick, across)) + 1]
            looked += 4 + last - first
            for s in range(first, last):
                square = 0.0
                for c in range(r):
                    misfit = grid.spots[s, c] - root[r, c]
                    for e in range(c):
                        misfit -= root[c, e] * root[r + 1, e]
                    root[r + 1, c] = misfit = misfit * root[c, c]
                    square += misfit * misfit
                if square <= gate and USED < plan.states[s] <= most:
                    score = total + min(math.log(peak) + plan.rewards[s], greatest) - square / 2
                    size, best = _keep(beam, effort.width, size, best, score, h << 32 | s + 1)
        outside = False
        for c in range(r if fixed and not plan.listing else 0):
            outside |= not grid.moments[cell, LOW, c] <= root[r, c] <= grid.moments[cell, HIGH, c]
        misses = depth - beam.tallies[now, h, 1]
        if (outside or beam.tallies[now, h, 0] + 1 <= allowed) and (
            misses < plan.routes.shape[1] - effort.least_hits
        ):
            score = total + effort.miss_score * (0.5 if outside else 1.0)
            size, best = _keep(beam, effort.width, size, best, score, h << 32 | (1 << 31) * outside)
        looked += 8
    return size, best, looked


@bare_step
def _ellipse(r: int, root: Floats, gate: float) -> tuple[float, float, float, float, float, float]:
    """The gate in the first two coordinates: its centre, half its width and height, the slope of its middle
    line in x per y, and half its width about that line."""
    reach, deviation = math.sqrt(gate), 1 / root[0, 0]
    if r == 1:
        return root[r, 0], 0.0, reach * deviation, 0.0, 0.0, reach * deviation
    shear, rest = root[1, 0], 1 / root[1, 1]
    height = math.sqrt(shear * shear + rest * rest)
    slope, thick = deviation * shear / (height * height), reach * deviation * rest / height
    return root[r, 0], root[r, 1], reach * deviation, reach * height, slope, thick


@bare_step
def _keep(beam: Beam, width: int, size: int, best: float, score: float, link: int) -> tuple[int, float]:
    """Add an offer. A full beam becomes a heap with its worst on top, which a size above the width marks."""
    if score <= best - WINDOW:
        return size, best
    if size < width:
        beam.scores[size], beam.links[size] = score, link
    else:
        _displace(beam.scores, beam.links, width, size > width, score, link)
    return min(size, width) + 1, max(best, score)


@bare_kernel
def _displace(scores: Floats, links: Ints, size: int, heaped: bool, score: float, link: int) -> None:
    for top in range(-1 if heaped else size // 2, -2, -1):
        at = max(top, 0)
        sinking, its_link = (scores[at], links[at]) if top >= 0 or score <= scores[0] else (score, link)
        while 2 * at + 1 < size:
            child = 2 * at + 1
            child += child + 1 < size and scores[child + 1] < scores[child]
            if scores[child] >= sinking:
                break
            scores[at], links[at], at = scores[child], links[child], child
        scores[at], links[at] = sinking, its_link


@bare_step
def _advance(
    sizes: Any,
    grid: Grid,
    plan: Plan,
    beam: Beam,
    step: Step,
    event: int,
    view: int,
    depth: int,
    size: int,
    best: float,
    parents: int,
) -> int:
    """Make hypotheses of the offers that stay, and return their number."""
    d, now, alive, slots = len(sizes[0]), depth & 1, 0, 0
    finishing = plan.listing and depth + 1 == plan.routes.shape[1]
    for h in range(parents):
        beam.children[beam.tallies[now, h, 3], 0] = beam.children[beam.tallies[now, h, 3], 1] = -1
    for j in range(size):
        if beam.scores[j] <= best - WINDOW:
            continue
        link = beam.links[j]
        h, spot, outside = link >> 32, (link & 0x7FFFFFFF) - 1, link >> 31 & 1
        parent, missed = beam.tallies[now, h, 3], int(spot < 0)
        slot = beam.children[parent, missed]
        fresh = slot < 0 or not (plan.linear or missed)
        if fresh:
            slot = beam.children[parent, missed] = slots
            slots += 1
            for a in range(d):
                for b in range(d):
                    beam.covariances[1 - now, slot, a, b] = beam.covariances[now, parent, a, b]
        for a in range(d):
            beam.means[1 - now, alive, a] = beam.means[now, h, a]
        beam.trail[depth, alive], beam.totals[1 - now, alive] = link, beam.scores[j]
        beam.tallies[1 - now, alive, 0] = beam.tallies[now, h, 0] + missed - outside
        beam.tallies[1 - now, alive, 1] = beam.tallies[now, h, 1] + 1 - missed
        beam.tallies[1 - now, alive, 2] = beam.tallies[now, h, 2] + (not missed and plan.states[spot] == HELD)
        beam.tallies[1 - now, alive, 3] = slot
        # A listed point that is fixed already is near enough for the fit that follows.
        if not (missed or (finishing and beam.tallies[now, h, 1] >= plan.fixing)):
            _update(
                sizes, grid, plan, beam, step, view, spot, 1 - now, alive, fresh, plan.efforts[event].variance
            )
        alive += 1
    return alive


@bare_step
def _update(
    sizes: Any,
    grid: Grid,
    plan: Plan,
    beam: Beam,
    step: Step,
    view: int,
    spot: int,
    now: int,
    h: int,
    fresh: bool,
    noise: float,
) -> None:
    """Take a value's coordinates one after another. Only a fresh slot's covariance has yet to take them."""
    d, r, slot = len(sizes[0]), len(sizes[1]), beam.tallies[now, h, 3]
    depth = plan.matrices[view, r, d]
    for a in range(d):
        depth += plan.matrices[view, r, a] * beam.means[now, h, a]
    for c in range(r):
        value, variance = grid.spots[spot, c], noise * depth * depth
        misfit = value * plan.matrices[view, r, d] - plan.matrices[view, c, d]
        for a in range(d):
            step.jacobian[0, a] = plan.matrices[view, c, a] - value * plan.matrices[view, r, a]
            misfit -= step.jacobian[0, a] * beam.means[now, h, a]
        if fresh:
            explained = 0.0
            for a in range(d):
                entry = 0.0
                for b in range(d):
                    entry += beam.covariances[now, slot, a, b] * step.jacobian[0, b]
                step.column[0, a], explained = entry, explained + entry * step.jacobian[0, a]
            inverse = 1 / (variance + max(explained, 0.0))
            for a in range(d):
                beam.gains[slot, c, a] = step.column[0, a] * inverse
                for b in range(d):
                    beam.covariances[now, slot, a, b] -= step.column[0, a] * step.column[0, b] * inverse
        for a in range(d):
            beam.means[now, h, a] += beam.gains[slot, c, a] * misfit


@bare_step
def _merge(d: int, beam: Beam, depth: int, alive: int, reach: float) -> int:
    """Keep the best of the hypotheses that lie within the squared distance `reach` of each other."""
    now, kept = 1 - (depth & 1), 0
    for h in range(alive):
        at = 0
        while at < kept:
            square = 0.0
            for a in range(d):
                square += (beam.means[now, h, a] - beam.means[now, at, a]) ** 2
            if square < reach:
                break
            at += 1
        if at == kept or beam.totals[now, h] > beam.totals[now, at]:
            beam.totals[now, at], beam.trail[depth, at] = beam.totals[now, h], beam.trail[depth, h]
            for a in range(d):
                beam.means[now, at, a] = beam.means[now, h, a]
            for a in range(4):
                beam.tallies[now, at, a] = beam.tallies[now, h, a]
        kept += at == kept
    return kept


@bare_step
def _read_back(
    d: int, grid: Grid, plan: Plan, beam: Beam, found: Found, event: int, route: int, alive: int, count: int
) -> int:
    """Follow the trail from each hypothesis that reached the last view. Returns the new count of tracks."""
    n = plan.routes.shape[1]
    for last in range(alive):
        h, found.event[count] = last, event
        long = not plan.listing and 2 * beam.tallies[n & 1, last, 1] > n + plan.fixing and alive == 1
        for a in range(d):
            found.points[count, a] = beam.means[n & 1, last, a]
        for depth in range(n - 1, -1, -1):
            link = beam.trail[depth, h]
            h, spot = link >> 32, (link & 0x7FFFFFFF) - 1
            found.picks[count, plan.routes[route, depth]] = grid.named[spot] if spot >= 0 else -1
            if long and spot >= 0:
                found.claimed[grid.named[spot]] = True
        count += 1
    return count
