"""What the user says about the tables of one command, and what the readers have to say back."""

from __future__ import annotations

from dataclasses import dataclass, field

from unproject._model.errors import InputError
from unproject.io._cells import listed


@dataclass(frozen=True)
class TableOptions:
    """One object serves every table that a command reads. What is left empty is worked out from each."""

    delimiter: str = ""
    """A space stands for any run of spaces and tabs."""
    decimal: str = ""
    encoding: str = ""
    columns: tuple[str, ...] = ()
    """The columns that hold coordinates or values, in order. A table with none of them is read as usual."""
    event: tuple[str, ...] = ()
    """The columns that together name an event."""
    attributes: tuple[str, ...] = ()
    noise_stated: bool = False
    """Whether an option overrides any `noise` column."""
    notes: list[str] = field(default_factory=list)
    """What the readers left out or decided."""
    found: set[str] = field(default_factory=set)
    """Those of `columns` that some table had."""

    def check_columns(self) -> None:
        """Call once every table is read: a mistyped name must not pass for a table that lacks it."""
        if unknown := [name for name in self.columns if name not in self.found]:
            hint = "; put spaces between names" * ("," in unknown[0])
            raise InputError(f"--columns: no table has a column {listed(unknown)}{hint}")
