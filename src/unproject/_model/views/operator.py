"""Scalar directions that are known only by their products with vectors."""

from __future__ import annotations

from typing import Any, NoReturn, Self

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from unproject._model.errors import InputError
from unproject._model.types import Floats, Ints
from unproject._model.views.base import Views

_DOT_TEST = 1e-3
"""An adjoint that is off by this share is wrong, even in float32."""


class Operator(Views):
    """A real sparse matrix or linear operator of shape (n, d), which is never formed."""

    stored = False
    operator: LinearOperator

    def __init__(self, given: Any) -> None:
        try:
            operator = aslinearoperator(given.tocsr() if scipy.sparse.issparse(given) else given)
        except (TypeError, ValueError):
            raise InputError(f"directions must have shape (n, d), not {given.shape}") from None
        if not min(operator.shape):
            raise InputError(f"directions is empty: its shape is {operator.shape}")
        if np.dtype(operator.dtype).kind == "c":
            raise InputError("directions is complex, and only real signals can be recovered")
        self._freeze(operator=operator)

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.operator.shape[0]), 1, int(self.operator.shape[1])

    def forward(self, signal: Floats) -> Floats:
        return _checked(self.operator.matvec(signal.copy()))

    def adjoint(self, values: Floats) -> Floats:
        try:
            return _checked(self.operator.rmatvec(values.copy()))
        except NotImplementedError:
            raise InputError("directions needs an adjoint: give the LinearOperator an rmatvec") from None

    def check_adjoint(self, rng: np.random.Generator) -> None:
        """The dot test, on values that the operator gave, so that the products are large."""
        signal = rng.standard_normal(self.shape[2])
        values = self.forward(signal) * rng.uniform(size=len(self))
        there, back = values @ self.forward(signal), self.adjoint(values) @ signal
        if not abs(there - back) <= _DOT_TEST * there:
            raise InputError("the rmatvec of directions is not the transpose of its matvec")

    def predict(self, points: Floats) -> Floats:
        return np.stack([self.forward(point) for point in points], axis=1)[:, :, None]

    def select(self, rows: Ints) -> Self:
        chosen = scipy.sparse.eye_array(len(self), format="csr")[rows]
        return type(self)(aslinearoperator(chosen) @ self.operator)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("directions given as an operator serve only recover_phase, and cannot be saved")

    parts = by_part = moved = record = _refuse

    def __repr__(self) -> str:
        return f"<Operator: {len(self):,} directions in {self.shape[2]:,} dimensions>"


def _checked(product: Any) -> Floats:
    """A copy, as an operator may reuse its buffers."""
    if np.iscomplexobj(product):
        raise InputError("directions gives complex values, and only real signals can be recovered")
    values = np.array(product, dtype=np.float64).ravel()
    if not np.isfinite(values.sum()):
        raise InputError("directions gives values that are not finite")
    return values
