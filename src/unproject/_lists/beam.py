"""The beam search that grows one seed value into tracks, view by view.

Each hypothesis holds a Gaussian estimate of its point, which a Kalman update sharpens with every value
taken. The covariance depends only on which views were hit, so hypotheses share it through a tree of
*patterns*. All lengths are in units of the noise.
"""

from __future__ import annotations

import math

import numpy as np

from unproject._model.types import Bools, Floats, Ints
from unproject._numerics.jit import inlined, kernel

WINDOW = 13.0
"""A hypothesis this far below its seed's best in log-likelihood is dropped."""
_GATE = 21.0
"""The squared misfit, in standard deviations, that a true scalar value passes once in 200,000 times."""


@kernel
def _open_pattern(
    view: Floats, axis: Floats, covariances: Floats, filters: Floats, at: int, hit: int
) -> tuple[float, float]:
    """Prepare pattern `at` for a view, and write the covariance after a hit to pattern `hit`.

    A view's coordinates are taken one after another: `filters[at, c]` receives the gain and the inverse
    variance of coordinate c. Returns the log of the peak density, and the variance along `axis`.
    """
    r, d = view.shape
    along, peak = 1.0, 0.0
    for a in range(d):
        for b in range(d):
            along += axis[a] * covariances[at, a, b] * axis[b]
            covariances[hit, a, b] = covariances[at, a, b]
    for c in range(r):
        variance = 0.0
        for a in range(d):
            entry = 0.0
            for b in range(d):
                entry += covariances[hit, a, b] * view[c, b]
            filters[at, c, a] = entry
            variance += entry * view[c, a]
        inverse = 1 / (1 + variance) if variance > 0 else 1.0
        for a in range(d):
            for b in range(d):
                covariances[hit, a, b] -= filters[at, c, a] * filters[at, c, b] * inverse
        for a in range(d):
            filters[at, c, a] *= inverse
        filters[at, c, d] = inverse
        peak += 0.5 * math.log(inverse / (2 * math.pi))
    return peak, along if along > 1 else 1.0


@inlined
def _sink(scores: Floats, links: Ints, size: int, at: int, score: float, link: int) -> None:
    """Put an entry at or below place `at` of a heap whose least score is on top."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and scores[child + 1] < scores[child]:
            child += 1
        if scores[child] >= score:
            break
        scores[at], links[at], at = scores[child], links[child], child
    scores[at], links[at] = score, link


@kernel
def _displace(scores: Floats, links: Ints, size: int, heaped: bool, score: float, link: int) -> None:
    """Offer a hypothesis to a full beam, which is made a heap the first time."""
    for at in range(-1 if heaped else size // 2, -1, -1):
        _sink(scores, links, size, at, scores[at], links[at])
    if score > scores[0]:
        _sink(scores, links, size, 0, score, link)


@kernel
def grow_seeds(
    views: Floats,
    axes: Floats,
    order: Ints,
    allowed: Ints,
    values: Floats,
    keys: Floats,
    rewards: Floats,
    start: Ints,
    seeds: Ints,
    settings: Floats,
    widths: Ints,
    kept: int,
    listing: bool,
    overflow: Bools,
    first: int,
    budget: int,
) -> tuple[Ints, int, int]:
    """Grow seeds from number `first` on, until they or the budget run out.

    Parameters
    ----------
    views, axes, order
        The views in the order taken, the direction along which each one's `keys` ascend, and their numbers.
    allowed : (events, n)
        The most misses up to each depth.
    values, keys, rewards, start
        The values, their sort keys, the score for taking each, and where each cell begins.
    seeds : (seeds, 3)
        The event, the depth and the value. The views before that depth count as missed.
    settings : (events, 2)
        The prior variance of a coordinate, and the score for a miss.
    widths, kept
        Each event's beam width, and the most tracks from one seed.
    listing, overflow
        `overflow` is set for events that lose a hypothesis to the beam or, with `listing`, to either limit.

    Returns the picks of the tracks, with the event in a last column; the next seed; and the work done.
    """
    n, r, d = views.shape
    widest = kept
    for width in widths:
        widest = width if width > widest else widest
    room = 2048 + 16 * n
    covariances, filters = np.empty((room, d, d)), np.empty((room, r, d + 1))
    peaks, reaches, after = np.empty(room), np.empty(room), np.empty((room, 2), np.intp)
    means, totals = np.empty((2, widest, d)), np.empty((2, widest))
    patterns, misses = np.empty((2, widest), np.intp), np.empty((2, widest), np.intp)
    scores, links, trail = np.empty(widest), np.empty(widest, np.intp), np.empty((n, widest), np.intp)
    found, moved = np.empty((2**18 // n + kept, n + 1), np.intp), np.empty(d)
    gate, narrow = _GATE + 3 * (r - 1), 3 * d + 12
    count = work = used = 0
    seed, current = first, (-1, -1)
    while seed < len(seeds) and work < budget and count + kept <= len(found):
        event, begin, miss_score = seeds[seed, 0], seeds[seed, 1], settings[seeds[seed, 0], 1]
        if current != (event, begin) or used > room // 4:
            current, used, after[0, 0] = (event, begin), 1, -1
            for a in range(d):
                for b in range(d):
                    covariances[0, a, b] = settings[event, 0] if a == b else 0.0
        for a in range(d):
            means[begin & 1, 0, a] = 0.0
        totals[begin & 1, 0], patterns[begin & 1, 0], misses[begin & 1, 0], alive = 0.0, 0, begin, 1
        for depth in range(begin, n):
            now, cell = depth & 1, event * n + order[depth]
            width = kept if depth == n - 1 or depth >= narrow else widths[event]
            size, best, heaped = 0, -math.inf, False
            # 1. Offer each hypothesis the values in its gate, and a miss.
            for h in range(alive):
                pattern = patterns[now, h]
                if after[pattern, 0] < 0:
                    if used + 2 > room:
                        overflow[event] = True
                        continue
                    peak, along = _open_pattern(
                        views[depth], axes[depth], covariances, filters, pattern, used
                    )
                    peaks[pattern], reaches[pattern] = peak, math.sqrt(gate * along)
                    for a in range(d):
                        for b in range(d):
                            covariances[used + 1, a, b] = covariances[pattern, a, b]
                    after[pattern, 0], after[pattern, 1] = used, used + 1
                    after[used, 0] = after[used + 1, 0] = -1
                    used += 2
                v, end, top = seeds[seed, 2], seeds[seed, 2] + 1, math.inf
                if depth > begin:
                    key = 0.0
                    for a in range(d):
                        key += axes[depth, a] * means[now, h, a]
                    v, end, top = start[cell], start[cell + 1], key + reaches[pattern]
                    span, key = end - v, key - reaches[pattern]
                    while span > 1:
                        v += span >> 1 if keys[v + (span >> 1) - 1] < key else 0
                        span -= span >> 1
                    if span and keys[v] < key:
                        v += 1
                work += 4
                while True:
                    if v < end and keys[v] <= top:
                        square = 0.0
                        for a in range(d):
                            moved[a] = means[now, h, a]
                        for c in range(r):
                            misfit = values[v, c]
                            for a in range(d):
                                misfit -= views[depth, c, a] * moved[a]
                            square += misfit * misfit * filters[pattern, c, d]
                            for a in range(d if c + 1 < r else 0):
                                moved[a] += filters[pattern, c, a] * misfit
                        v, work = v + 1, work + 1
                        if square > gate and depth > begin:
                            continue
                        score, taken = totals[now, h] + peaks[pattern] - square / 2 + rewards[v - 1], v
                    elif depth > begin and misses[now, h] < allowed[event, depth]:
                        score, taken = totals[now, h] + miss_score, 0
                    else:
                        break
                    if score > best - WINDOW:
                        best = score if score > best else best
                        if size < width:
                            scores[size], links[size] = score, h << 32 | taken
                            size += 1
                        else:
                            _displace(scores, links, size, heaped, score, h << 32 | taken)
                            heaped = True
                    if not taken:
                        break
            if heaped and scores[0] > best - WINDOW and (listing or width > kept):
                overflow[event] = True
            # 2. Update the estimates of those that stay.
            alive = 0
            for j in range(size):
                if scores[j] <= best - WINDOW:
                    continue
                h, v = links[j] >> 32, (links[j] & 0xFFFFFFFF) - 1
                pattern, trail[depth, alive] = patterns[now, h], links[j]
                for a in range(d):
                    means[1 - now, alive, a] = means[now, h, a]
                for c in range(r if v >= 0 else 0):
                    misfit = values[v, c]
                    for a in range(d):
                        misfit -= views[depth, c, a] * means[1 - now, alive, a]
                    for a in range(d):
                        means[1 - now, alive, a] += filters[pattern, c, a] * misfit
                missed = 1 if v < 0 else 0
                totals[1 - now, alive], patterns[1 - now, alive] = scores[j], after[pattern, missed]
                misses[1 - now, alive] = misses[now, h] + missed
                alive += 1
            if not alive:
                break
        # 3. Read the tracks back along the trail.
        for last in range(alive):
            h, found[count, n] = last, event
            for depth in range(n - 1, -1, -1):
                link = trail[depth, h] if depth >= begin else 0
                h, found[count, order[depth]] = link >> 32, (link & 0xFFFFFFFF) - 1
            count += 1
        seed += 1
    return found[:count], seed, work
