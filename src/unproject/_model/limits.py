"""Limits on input, well above real use. They keep a typing error from costing hours or all the memory."""

import os

MAX_DIGITS = 100_000
"""Decimal digits in one number."""
MAX_MAGNITUDE = 1e100
"""Entries are smaller than this, and the largest of an array is zero or above its inverse: squares of
quotients of two such numbers stay near float64's range."""
MAX_POINTS = 1_000_000
MAX_DIMENSION = 100_000
MAX_SEARCH_DIMENSION = 24
"""Above this, the search refits tracks but never grows them."""


def memory_budget() -> float:
    """Bytes that one solver or one input may take: half of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return 4e9
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2
