"""Limits on input, well above real use. They keep a typing error from costing hours or all the memory."""

from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_DIGITS = 100_000
"""Decimal digits in one number."""
MAX_MAGNITUDE = 1e100
"""Entries are smaller than this, and the largest of an array is zero or above its inverse: squares of
quotients of two such numbers stay near float64's range."""
MAX_POINTS = 1_000_000
MAX_DIMENSION = 100_000
MAX_SEARCH_DIMENSION = 24
"""Above this, the search refits tracks but never grows them."""


@cache
def memory_budget() -> float:
    """Bytes that one solver or one input may take: half of the machine's memory, or of a container's."""
    import psutil

    return min([float(psutil.virtual_memory().total), *cgroup_memory(Path("/"))]) / 2


def cgroup_memory(root: Path) -> list[int]:
    """The limits that Linux sets on this process's groups and those above them, which psutil does not see."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for name in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # No such file, or "max".
                        limits.append(int((root / "sys/fs/cgroup" / name).read_text()))
    return limits
