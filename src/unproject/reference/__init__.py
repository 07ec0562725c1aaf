"""The algorithms of Andoni, Hsu, Shi and Sun, "Correspondence retrieval", COLT 2017, as published.

They are here to study and to compare with; `unproject.recover` is faster and reaches further.
docs/paper.md lists each departure from the text.
"""

from unproject.reference._bounds import (
    beta_bound,
    condition_number,
    phase_beta_bound,
    shortest_vector_length,
)
from unproject.reference._lattice import lattice_bases, lattice_phase, lattice_recover, shifted_phase
from unproject.reference._moments import moment_recover

__all__ = [
    "beta_bound",
    "condition_number",
    "lattice_bases",
    "lattice_phase",
    "lattice_recover",
    "moment_recover",
    "phase_beta_bound",
    "shifted_phase",
    "shortest_vector_length",
]
