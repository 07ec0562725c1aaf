"""Weighted least squares by products alone, and what random probes can tell about the operator."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from unproject._model.context import Context
from unproject._model.types import Floats
from unproject._model.views.operator import Operator

_PROBES = 16
_MOST_STEPS = 1000
_ROUGH = 1e-4
"""The accuracy of a solve that only feeds a statistic."""
_UNSEEN = 1e3
"""A probe that is recovered this many times worse than rounding has a part that the rows hardly see."""
_HOPS, _WALKS = 3, 4
_UNREACHED = 1e-4
"""A row with this share of its due was not reached. Chance leaves one of a million rows about 1e-3."""


@dataclass(frozen=True, eq=False)
class System:
    """The operator with each row multiplied by its weight. A weight of zero leaves a row out."""

    operator: Operator
    weights: Floats
    preconditioner: Floats
    """About the inverse of the diagonal of the normal matrix; exactly so if that matrix is diagonal."""
    precision: float
    """The relative rounding of a product."""
    context: Context

    def forward(self, signal: Floats) -> Floats:
        self.context.deadline.check()
        values = self.operator.forward(signal)
        return np.multiply(values, self.weights, out=values)

    def adjoint(self, values: Floats) -> Floats:
        return self.operator.adjoint(values * self.weights)

    def improve(
        self, signal: Floats, fitted: Floats, target: Floats, tolerance: float, steps: int = _MOST_STEPS
    ) -> int:
        """Conjugate gradients on `signal` and its values `fitted`, in place. Returns the steps taken.

        They stop once the part of the misfit that can be removed is about `tolerance` of the whole.
        """
        misfit, floor = target - fitted, self.precision**2 * (target @ target)
        direction, before = np.zeros_like(signal), np.inf
        for step in range(steps):
            gradient = self.adjoint(misfit)
            descent = gradient * self.preconditioner
            if (size := float(gradient @ descent)) <= max(
                floor, tolerance**2 * (misfit @ misfit) if tolerance else 0
            ):
                return step
            direction, before = descent + size / before * direction, size
            change = self.forward(direction)
            length = size / (change @ change)
            signal += length * direction
            change *= length
            fitted += change
            if step + 1 < steps:
                misfit -= change
        return steps

    def solve(self, target: Floats, tolerance: float) -> tuple[Floats, Floats, int]:
        """The least-squares signal, its values, and the steps that it took."""
        signal, fitted = np.zeros_like(self.preconditioner), np.zeros_like(target)
        return signal, fitted, self.improve(signal, fitted, target, tolerance)

    def random_signal(self) -> Floats:
        return np.sqrt(self.preconditioner) * self.context.rng.standard_normal(len(self.preconditioner))

    def random_values(self) -> Floats:
        return _signs(self.context.rng, len(self.weights)) * (self.weights > 0)

    def with_weights(self, weights: Floats) -> System:
        """With the same preconditioner, which serves if few weights change."""
        return replace(self, weights=weights)


def make_system(operator: Operator, weights: Floats, context: Context) -> System:
    d = operator.shape[2]
    system = System(operator, weights, np.ones(d), _precision(operator, context.rng), context)
    rough = np.zeros(d)
    for _ in range(_PROBES):
        context.deadline.check()
        rough += system.adjoint(system.random_values()) ** 2 / _PROBES
    scales = np.divide(1, np.sqrt(rough), out=np.zeros(d), where=rough > 0)
    # That has a quarter's error. Hutchinson's estimate has next to none, once the columns are about equal.
    sums, squares = np.zeros(d), np.zeros(d)
    for _ in range(_PROBES):
        probe = scales * _signs(context.rng, d)
        sample = probe * system.adjoint(system.forward(probe))
        sums, squares = sums + sample, squares + sample**2
    error = np.sqrt(np.maximum(squares - sums**2 / _PROBES, 0)) / _PROBES
    diagonal = np.maximum(sums / _PROBES, error)
    return replace(system, preconditioner=np.divide(scales**2, diagonal, out=np.zeros(d), where=diagonal > 0))


def _precision(operator: Operator, rng: np.random.Generator) -> float:
    """How far products are from linear, since an operator's dtype need not be that of its arithmetic."""
    first, second = rng.standard_normal((2, operator.shape[2]))
    whole = operator.forward(first + second)
    slip = np.linalg.norm(whole - operator.forward(first) - operator.forward(second))
    return 8 * max(float(slip / (np.linalg.norm(whole) or 1.0)), np.finfo(float).eps)


def _signs(rng: np.random.Generator, count: int) -> Floats:
    return 1.0 - 2.0 * rng.integers(2, size=count, dtype=np.int8)


def unseen_signal(system: System) -> Floats | None:
    """A signal that the rows hardly see, if there is one: what least squares loses of a random signal."""
    if not system.preconditioner.all():
        return np.asarray(system.preconditioner == 0, dtype=float)
    probe = system.random_signal()
    lost = probe - system.solve(system.forward(probe), 0.0)[0]
    share = np.abs(lost / np.sqrt(system.preconditioner)).max()
    return lost if share > min(_UNSEEN * system.precision**0.75, 0.01) else None


def unit_variances(system: System) -> Floats:
    """Each coordinate's variance under noise of 1 in the weighted values."""
    found = sum(system.solve(system.random_values(), _ROUGH)[0] ** 2 for _ in range(_PROBES))
    ratios = found / (_PROBES * system.preconditioner)
    # Keep only as much of the ratios' scatter as so few probes do not explain.
    real = max(1 - 2 / _PROBES * np.mean(ratios**2) / (ratios.var() or 1.0), 0.0)
    return np.asarray(system.preconditioner * (ratios.mean() + real * (ratios - ratios.mean())))


def mixes_rows(system: System) -> bool:
    """Whether a few projections carry a value from one row to all the others, as dense directions do.

    Random signs between the projections make the squared values diffuse over the rows. They stay within a
    block of a block-diagonal operator, and near their start under a short filter.
    """
    reached, due = np.zeros((2, len(system.weights)))
    for _ in range(_WALKS):
        due += system.solve(system.random_values(), _ROUGH)[1] ** 2
    start = due.argmax()
    for _ in range(_WALKS):
        values = np.asarray(np.arange(len(due)) == start, dtype=float)
        for _ in range(_HOPS):
            values = system.solve(values * system.random_values(), _ROUGH)[1]
        reached += values**2
    return bool((reached * due.sum() >= _UNREACHED * due * reached.sum()).all())
