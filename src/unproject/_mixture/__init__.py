"""Mixtures of linear regressions: each row shows one response, from an unknown one of k linear models."""

from unproject._mixture.fit import fit_mixture
from unproject._mixture.model import Mixture

__all__ = ["Mixture", "fit_mixture"]
