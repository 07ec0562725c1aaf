"""The colours that all pictures share, and the thinning of large data."""

import numpy as np

from unproject._model.types import Ints

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
RELIABLE, STRAY, RIVAL, DOUBTFUL = PALETTE[0], PALETTE[1], PALETTE[2], PALETTE[4]


def evenly(n: int, most: int) -> Ints:
    """Up to `most` of n places, evenly spaced."""
    return np.unique(np.linspace(0, n - 1, min(n, max(most, 1))).round().astype(np.intp))


def axis_label(name: str, shown: int, n: int) -> str:
    return name if shown == n else f"{name} ({shown:,} of {n:,} shown)"
