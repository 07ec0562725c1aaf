"""How well data of a given shape can single out one labelling."""

import math

import scipy.special

from unproject._model.problem import Shape

ODDS = math.log(1000)
"""The log odds over chance, and over any rival, that an answer needs."""
DECISIVE = 14.0
"""Log odds of about a million to one. Whatever lags this far is dropped."""


def f_quantile(dof: float, reference_dof: float, tail: float = 1e-4) -> float:
    """The ratio that two estimates of one variance pass with probability `tail`."""
    return float(1 / scipy.special.fdtri(reference_dof, dof, tail))


def labellings(n: int, k: int) -> float:
    """The log of the number of ways to label n rows of k values, up to renaming the points."""
    return (n - 1) * math.lgamma(k + 1)


def expected_evidence(shape: Shape) -> float:
    """The log odds over chance that the true points would earn, for Gaussian directions and points.

    It is the information in the rows less the cost of describing the points. A row's information is that of
    k ordered values less the log k! lost with their order, or, when noise swamps the order, its leading term.
    """
    d, k, n = shape.d, shape.k, shape.n
    if n <= d or k == 1:
        return 0.0
    nats = min(shape.bits, 1e6) * math.log(2)
    sharp = (n - d) * (k - 1) * nats - labellings(n, k) - d * (k - 1) / 2 * math.log(n / d)
    signal = 1 - math.exp(-2 * nats)
    per_row = (k - 1) / (4 * min(d, k - 1)) * signal**2 + max(nats - math.log(k) / 2, 0) * (k - 1) / 4
    blurred = n * per_row - d * (k - 1) / 2 * (1 + 2 * nats + math.log(n / d))
    return max(sharp, blurred)
