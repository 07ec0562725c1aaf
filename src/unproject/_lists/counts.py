"""What a set of likely tracks says about each view: its points, misses and strays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from unproject._lists.pack import Pack
from unproject._lists.score import HIDDEN, MISSED
from unproject._lists.tracks import Tracks
from unproject._model.types import Floats, Ints
from unproject._numerics.jit import bare_kernel


class Counts(NamedTuple):
    """Expected numbers. All but the last three have shape (events, n)."""

    hits: Floats
    misses: Floats
    outside: Floats
    """Further misses, beyond the range of the view's values."""
    strays: Floats
    points: Floats
    cut_off: Floats
    """The points that have misses outside."""
    most_outside: Floats
    """Of any one of them."""


def perfect_counts(pack: Pack) -> Counts:
    """As they are if no value is missing or stray."""
    hits = pack.counts.astype(float)
    return Counts._make([hits, *np.zeros((3, *hits.shape)), hits[:, 0].copy(), *np.zeros((2, pack.size))])


def count(pack: Pack, tracks: Tracks, chances: Floats, values: Floats) -> Counts:
    """`values` is the number in each cell that these tracks, or else strays, must account for."""
    counts = Counts._make([*np.zeros((3, *values.shape)), values.copy(), *np.zeros((3, pack.size))])
    _count(tracks.event, tracks.picks, chances, counts)
    np.maximum(counts.strays, 0, out=counts.strays)
    return counts


@bare_kernel
def _count(event: Ints, picks: Ints, chances: Floats, counts: Counts) -> None:
    for t in range(len(event)):
        e, chance, outside = event[t], chances[t], 0.0
        counts.points[e] += chance
        for i in range(picks.shape[1]):
            if picks[t, i] >= 0:
                counts.hits[e, i] += chance
                counts.strays[e, i] -= chance
            elif picks[t, i] == MISSED:
                counts.misses[e, i] += chance
            elif picks[t, i] != HIDDEN:
                counts.outside[e, i] += chance
                outside += chance
        if outside:
            counts.cut_off[e] += chance
            counts.most_outside[e] = max(counts.most_outside[e], outside)
