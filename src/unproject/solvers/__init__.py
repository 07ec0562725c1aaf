"""The table of solvers. It drives planning, the command's choices and the contract tests."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unproject.solvers.base import Solver

# Each method's module and class. They load on first use, so that listing the names imports no Numba.
_TABLE: dict[str, tuple[str, str]] = {
    "lattice": ("lattice", "Lattice"),
    "guided-lattice": ("guided", "GuidedLattice"),
    "join": ("join", "Join"),
    "douglas-rachford": ("douglas_rachford", "DouglasRachford"),
    "message-passing": ("message_passing", "MessagePassing"),
    "moments": ("moments", "Moments"),
    "lifted": ("lifted", "Lifted"),
    "alternating": ("alternating", "Alternating"),
    "search": ("search", "Search"),
}
METHODS = ("auto", *_TABLE)


@cache
def get_solver(method: str) -> Solver:
    module, name = _TABLE[method]
    solver: Solver = getattr(import_module(f"unproject.solvers.{module}"), name)()
    return solver
