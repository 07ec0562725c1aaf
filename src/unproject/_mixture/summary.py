"""A fitted mixture as the table that regression software prints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from unproject._mixture.model import Mixture, Parameters

_LISTED = 12
"""Outliers that a note names."""


class Summary(str):
    """Text that shows itself as a table at a prompt, not as one quoted line."""

    def __repr__(self) -> str:
        return str(self)


def terms(mixture: Mixture, names: Sequence[str], j: int) -> Iterator[tuple[str, float, float]]:
    """The name, estimate and standard error of component j's coefficients, then its sigma and weight."""

    def numbers(parameters: Parameters) -> list[float]:
        return [parameters.intercept[j], *parameters.coef[j], parameters.sigma[j], parameters.weights[j]]

    labels = ["(intercept)", *names, "(sigma)", "(weight)"]
    rows = list(zip(labels, numbers(mixture.estimates), numbers(mixture.stderr), strict=True))
    for label, estimate, error in rows if mixture.fit_intercept else rows[1:]:
        yield label, float(estimate), float(error)


def summarise(mixture: Mixture, names: Sequence[str], response: str, first_row: int = 0) -> Summary:
    """`first_row` is the number by which the reader knows the first row."""
    names = [_printable(name) for name in names]
    variance = "one variance" if mixture.shared_variance or mixture.k == 1 else "a variance for each"
    groups = "" if mixture.n_groups is None else f" in {mixture.n_groups:,} groups"
    lines = [
        f"Mixture of linear regressions for {_printable(response)}: {mixture.n_rows:,.10g} rows{groups}, "
        f"{mixture.k} component{'s' * (mixture.k > 1)}, {variance}",
        f"Log-likelihood {mixture.log_likelihood:.4f} on {mixture.n_parameters} parameters, "
        f"AIC {mixture.aic:.2f}, BIC {mixture.bic:.2f}",
    ]
    if len(mixture.bic_by_k) > 1:
        lines.append("BIC by k: " + ", ".join(f"{k}: {bic:.2f}" for k, bic in mixture.bic_by_k.items()))
    width = max(map(len, ["Component 10", *names]))
    for j in range(mixture.k):
        lines += ["", _row(width, f"Component {j + 1}", "Estimate", "Std. error", "z value", "P(>|z|)")]
        *coefficients, sigma, weight = terms(mixture, names, j)
        lines += [_row(width, *_cells(*term), *_test(*term[1:], mixture.exact)) for term in coefficients]
        lines += [_row(width, *_cells(*term)) for term in (sigma, weight)]
    if found := notes(mixture, names, first_row):
        lines += ["", *(f"Note: {note}." for note in found)]
    return Summary("\n".join(lines))


def cautions(mixture: Mixture) -> list[str]:
    """Why the fit is not what was asked for, or not what it seems."""
    found = [] if mixture.shortfall is None else [f"{mixture.shortfall}; fitted {mixture.k}"]
    if mixture.lucky:
        found.append(
            f"a tight component rests on so few rows that chance could have lined them up: "
            f"BIC prefers {mixture.k - 1} to {mixture.k} components"
        )
    if (atom := mixture.atom) is not None:
        effect = "which Gaussian noise about a line cannot give"
        if atom.component is not None:
            effect = (
                f"and component {atom.component + 1} is that value and not a trend; its sigma, and so the "
                "likelihood, only reflects the gap to the next value"
            )
        found.append(
            f"the response has an atom: it equals {atom.value:g} in {atom.share:.0%} of the rows, {effect}. "
            "A model of counts, or of a censored or zero-inflated response, may suit it better"
        )
    return found


def notes(mixture: Mixture, names: Sequence[str], first_row: int = 0) -> list[str]:
    """What a reader of the estimates must also know."""
    found = cautions(mixture)
    if len(rows := np.flatnonzero(mixture.outliers) + first_row):
        listed = ", ".join(map(str, rows[:_LISTED])) + ", ..." * (len(rows) > _LISTED)
        count = "1 outlier was" if len(rows) == 1 else f"{len(rows):,} outliers were"
        found.append(f"{count} set aside, which no line explains: row{'s' * (len(rows) > 1)} {listed}")
    if redundant := [name for name, out in zip(names, mixture.redundant, strict=True) if out]:
        found.append(f"constant, or collinear with earlier features, so held at zero: {', '.join(redundant)}")
    if mixture.heavy_tails:
        found.append("the noise has heavy tails, so k was chosen by BIC with Student's t for the noise")
    elif min(mixture.bic_by_k.values()) < mixture.bic_by_k[mixture.k]:
        found.append("a fit with a lower BIC was passed over, as its gain rests on a few rows or on copies")
    if mixture.exact:
        found.append("every row fitted lies on a line, so sigma and the likelihood reflect only rounding")
    if not mixture.converged:
        found.append("EM was still creeping upwards when it stopped; fewer components may fit as well")
    if all(map(math.isnan, [*mixture.stderr.coef.ravel(), *mixture.stderr.intercept])):
        found.append("the likelihood is flat at this fit, so there are no standard errors")
    return found


def _cells(name: str, estimate: float, error: float) -> list[str]:
    return [name, f"{estimate:.6g}", "" if math.isnan(error) else f"{error:.3g}"]


def _test(estimate: float, error: float, exact: bool) -> list[str]:
    if exact or math.isnan(error):
        return []
    chance = math.erfc(abs(estimate / error) / math.sqrt(2))
    return [f"{estimate / error:.4g}", "<2e-16" if chance < 2e-16 else f"{chance:.2g}"]


def _row(width: int, name: str, *cells: str) -> str:
    return (name.ljust(width) + "".join(cell.rjust(14) for cell in cells)).rstrip()


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
