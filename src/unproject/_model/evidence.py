"""What passes between the parts: a solver's candidate, and an engine's evidence for the verdict."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from unproject._model.types import Bools, Floats, Ints, Objects


@dataclass(frozen=True, eq=False)
class Candidate:
    """Points that a solver puts forward, not yet polished or judged."""

    points: Floats
    """Shape (k, d), in the caller's coordinates."""
    pool: Floats | None = None
    """Every point that the solver saw fit all the measurements, ghosts included."""
    exhaustive: bool = False
    """Whether the pool is known to be complete."""
    origin: Hashable = None
    """Names the independent start that led here; None if it carried on from other points."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """An engine's best reading of some events, and the weight of the others. One problem is one event.

    Probabilities here assume that the model holds, that the views are as given, and that the values come from
    points at all. The verdict weighs those three doubts, alike for every engine.
    """

    # One row for each point, in order of event.
    event: Ints
    points: Floats
    stderr: Floats
    """From independent noise and doubt over labels. The verdict adds errors that a view's values share."""
    probability: Floats
    """The share of all readings that hold this point, within its errors."""
    assignment: Ints
    """Shape (points, n): where in the caller's row its value stands, or -1."""
    precise_points: Objects | None = None
    misfit: Floats | None = None
    """Shape (points, n, r): value less projection, NaN where there is none. Worked out if not given."""

    # One row for each event.
    unexplained: Bools
    """Shape (events, n, m)."""
    certainty: Floats
    """The share of all readings that hold exactly these points."""
    log_odds: Floats
    """Posterior, of the readings found against values with no points behind them and readings not found."""
    noise: Floats
    """The level that the residuals show, as a multiple of any stated noise. NaN if nothing shows it."""
    residual: Floats
    """The root mean square misfit of the assigned values, in their own units."""
    lacking: Floats
    """The expected number of further points that left enough values to be found."""
    exhausted: Bools
    """Whether no other start could find a better reading."""
    noise_profile: Floats | None = None
    """Shape (n,): each view's share of `noise`, if none is stated and the views are in different units."""
    duplicates: Ints | None = None
    """How many values repeat another's detection."""
    alternatives: dict[int, tuple[Floats, ...]] = field(default_factory=dict)
    """By event, other point sets with weight to speak of, the heaviest first."""
    veto: dict[int, str] = field(default_factory=dict)
    """By event, a sentence on why the reading cannot stand whatever its odds, such as exact arithmetic's."""
    centred: bool = False
    """Whether the odds and the noise ignore each view's mean, and so allow for unknown offsets already."""
    state: Any = None
    """Whatever the engine needs to pool this with a later reading of the same event."""
