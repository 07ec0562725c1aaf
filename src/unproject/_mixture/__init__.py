"""Mixtures of linear regressions: each row shows one response, from an unknown one of k linear models."""

from unproject._mixture.fit import fit_mixture
from unproject._mixture.model import Mixture
from unproject._mixture.table import Table, make_table

__all__ = ["Mixture", "Table", "fit_mixture", "make_table"]
