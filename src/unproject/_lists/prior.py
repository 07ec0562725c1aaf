"""What is known about an event before its values are read: next to nothing, or what its batch has shown."""

from __future__ import annotations

from dataclasses import dataclass

from unproject._lists.attributes import Attribute
from unproject._model.likelihood import TAIL_SHARE
from unproject._model.types import Floats


@dataclass(frozen=True, eq=False)
class Prior:
    weight: float = 0.0
    """How many events' worth of evidence the rates below count as."""
    settled: bool = False
    """Whether they may stand in for an event's own, which saves a round."""
    count: float = 0.0
    """Points in an event."""
    miss: Floats | float = 0.0
    """For each view, the chance that a point gives no value."""
    strays: Floats | float = 0.0
    """For each view, strays in an event."""
    leftovers: Floats | float = 0.0
    """The same, with the values of points that too few views saw to check them."""
    noise: float | None = None
    """As a multiple of the stated noise, if there is one."""
    tail: float = TAIL_SHARE
    resolution: float = float("inf")
    """The least gap seen between the values of two points."""
    scene: tuple[Floats, float] | None = None
    """The centre of the points and the spread of their values, for events too small to show their own."""
    attributes: tuple[Attribute, ...] | None = None
    """None until they have been learnt."""


NO_PRIOR = Prior()
