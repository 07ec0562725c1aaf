"""Ranks the solvers for a problem by their own forecasts."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unproject._lists.suitability import is_small
from unproject._model.errors import InputError
from unproject._model.limits import memory_budget
from unproject._model.problem import Problem, Shape
from unproject._planning.engines import suits_lists
from unproject._rows.cores import full_rows, ordinary_rows
from unproject._rows.frame import make_frame
from unproject.solvers import METHODS, get_solver
from unproject.solvers.base import Assessment

_ROBUST = ("douglas-rachford", "message-passing", "alternating")
"""Solvers for complete rows that still come close when a few values are strays."""
REMOTE = 0.02
"""Below this chance, a solver can succeed only if the data is easier than its shape suggests."""
_TYPICAL_BITS = 10.0
"""Assumed for imperfect lists of unknown noise, which give no estimate before points are found."""


@dataclass(frozen=True)
class Planned:
    """One solver's place in a plan."""

    method: str
    seconds: float
    """Estimated time on one core."""
    memory: float
    """Estimated bytes."""
    chance: float
    """Estimated probability of success, for Gaussian directions and points."""
    refusal: str | None
    """Why it will not be tried, or None."""

    @property
    def expected_seconds(self) -> float:
        """Time to an answer, with restarts. A remote chance is no real rate, so it ranks last."""
        if self.refusal:
            return math.inf
        return self.seconds / max(self.chance, 1e-9) + (1000.0 if self.chance < REMOTE else 0.0)


def check_method(method: Any) -> str:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r:.40}")
    return method


def with_row_noise(problem: Problem) -> Problem:
    """The engine for rows weights a row by the geometric mean of its values' noise, and then each value."""
    if (noise := problem.recorded.noise) is None or suits_lists(problem):
        return problem
    logs = np.log(np.where(problem.present, noise[:, :, 0], 1.0)).sum(axis=1)
    levels = np.exp(
        np.where(problem.counts, logs / np.maximum(problem.counts, 1), logs.sum() / problem.counts.sum())
    )
    return replace(problem, design=problem.design.with_noise(levels), _derived={})


def with_evident_k(problem: Problem) -> Problem:
    """Rows of one length whose means fit exactly hold no stray and miss nothing, so k is that length."""
    if (
        problem.k is not None
        or problem.design.r > 1
        or not problem.linear
        or np.ptp(problem.counts)
        or not problem.counts[0]
    ):
        return problem
    whole = Problem(design=problem.design, recorded=problem.recorded, k=int(problem.counts[0]))
    return whole if whole.derived(make_frame).exact else problem


def plan_problem(problem: Problem, method: str) -> list[tuple[Planned, Problem]]:
    """Each solver with the problem that it is to work on: the whole, or its full-length rows."""
    entries = [(entry, problem) for entry in rank_solvers(shape_of(problem), method)]
    if (core := full_rows(problem)) is not None:
        on_core = {entry.method: entry for entry in rank_solvers(shape_of(core), method)}
        usable = [name for name in on_core if name in _ROBUST or core.derived(make_frame).clean]
        entries = [
            (on_core[entry.method], core) if entry.refusal and entry.method in usable else (entry, whole)
            for entry, whole in entries
        ]
    # With few noisy views only the search can tell ghosts from points, and a small search is soon done.
    listed = suits_lists(problem) and (problem.complete or is_small(problem.design, problem.counts))
    first = "search" if listed else None
    # Message passing assumes dense directions. On local ones all its starts can fall into the same trap.
    last = "message-passing" if problem.complete and problem.derived(make_frame).fit.local else None
    return sorted(
        entries,
        key=lambda pair: (
            pair[0].method != first,
            pair[0].expected_seconds * (1 + 9 * (pair[0].method == last)),
        ),
    )


def plan_ordinary_rows(
    problem: Problem, entries: list[tuple[Planned, Problem]], method: str
) -> list[tuple[Planned, Problem]]:
    """Further solvers, for the complete rows that show no fault. None if all the rows are like that."""
    whole = next((part for _, part in entries if part.complete), problem)
    if not whole.complete or (core := ordinary_rows(whole)) is None:
        return []
    return [
        (entry, core)
        for entry in rank_solvers(shape_of(core), method)
        if not entry.refusal and entry.method != "search"
    ]


def rank_solvers(shape: Shape, method: str = "auto") -> tuple[Planned, ...]:
    """The solvers, quickest to an answer first."""
    # Forecasts barely feel the rounding, and it lets problems of one shape share them.
    return _rank(replace(shape, bits=float(f"{shape.bits:.2g}") if shape.bits < 100 else shape.bits), method)


@lru_cache(maxsize=256)
def _rank(shape: Shape, method: str) -> tuple[Planned, ...]:
    names = METHODS[1:] if method == "auto" else (method,)
    entries = [_planned(name, get_solver(name).assess(shape), method != "auto") for name in names]
    return tuple(sorted(entries, key=lambda entry: entry.expected_seconds))


def _planned(name: str, forecast: Assessment, asked_for: bool) -> Planned:
    refusal = forecast.refusal
    if refusal is None and forecast.memory > memory_budget():
        refusal = f"it would need {forecast.memory / 1e9:.3g} GB of memory"
    if refusal is None and forecast.chance <= 0 and not asked_for:
        refusal = "it would need more measurements or less noise"
    return Planned(name, forecast.seconds, forecast.memory, forecast.chance, refusal)


def shape_of(problem: Problem) -> Shape:
    if problem.complete:
        return problem.derived(make_frame).shape
    design, bits = problem.design, _TYPICAL_BITS
    if design.noise is not None and problem.counts.max() > 1:
        rows = problem.counts > 1
        bits = math.log2(max(np.median(np.nanstd(problem.values[rows], axis=1) / design.noise[rows]), 1))
    k = problem.k or max(int(np.median(problem.counts)), 1)
    return Shape(d=design.d, k=k, n=design.n, bits=bits, r=design.r, complete=False, linear=problem.linear)
