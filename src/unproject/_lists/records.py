"""Arrays of records, whose fields kernels read as attributes and NumPy reads as columns."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[Any]


def records(kind: type, shape: int | tuple[int, ...], **columns: Any) -> Records:
    """Records with the fields that a class declares. Those not given are zero."""
    rows = np.zeros(shape, _dtype(kind))
    for name, column in columns.items():
        rows[name] = column
    return rows


def blank_records(kind: type, count: int) -> Records:
    """Work space, whose fields hold anything until they are written."""
    return np.empty(count, _dtype(kind))


@cache
def _dtype(kind: type) -> np.dtype[Any]:
    return np.dtype(list(kind.__annotations__.items()), align=True)
