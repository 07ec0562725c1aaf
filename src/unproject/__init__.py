"""Recover points from their unordered projections."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from unproject import reference as reference
    from unproject._errors import InputError as InputError
    from unproject._errors import RecoveryError as RecoveryError
    from unproject._plan import plan as plan
    from unproject._recover import recover as recover
    from unproject._recover import verify as verify
    from unproject._result import Result as Result
    from unproject._result import Status as Status
    from unproject.datasets import matching_error as matching_error
    from unproject.datasets import simulate as simulate

# Names load on first use, so that `unproject --help` pays for none of the numerical libraries.
_HOMES = {
    "InputError": "_errors",
    "RecoveryError": "_errors",
    "Result": "_result",
    "Status": "_result",
    "matching_error": "datasets",
    "plan": "_plan",
    "recover": "_recover",
    "simulate": "datasets",
    "verify": "_recover",
}
_MODULES = ("reference",)

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"unproject.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'unproject' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"unproject.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
