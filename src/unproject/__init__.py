"""Recover points from their unordered projections."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from unproject import reference as reference
    from unproject._api.advise import advise as advise
    from unproject._api.batch import recover_many as recover_many
    from unproject._api.phase import recover_phase as recover_phase
    from unproject._api.recover import plan as plan
    from unproject._api.recover import recover as recover
    from unproject._api.recover import verify as verify
    from unproject._api.subset_sum import subset_sum as subset_sum
    from unproject._model.errors import InputError as InputError
    from unproject._model.observations import Observations as Observations
    from unproject._model.views.cameras import Cameras as Cameras
    from unproject._model.views.projections import Projections as Projections
    from unproject._model.views.tilt import TiltSeries as TiltSeries
    from unproject._result.fields import Status as Status
    from unproject._result.result import RecoveryError as RecoveryError
    from unproject._result.result import Result as Result
    from unproject.datasets import matching_error as matching_error
    from unproject.datasets import simulate as simulate
    from unproject.estimator import MixedLinearRegression as MixedLinearRegression
    from unproject.io._frames import from_frame as from_frame
    from unproject.io._frames import to_frame as to_frame
    from unproject.io._views import read_views as read_views

# Names load on first use, so that `unproject --help` pays for none of the numerical libraries.
_HOMES = {
    "Cameras": "_model.views.cameras",
    "InputError": "_model.errors",
    "MixedLinearRegression": "estimator",
    "Observations": "_model.observations",
    "Projections": "_model.views.projections",
    "RecoveryError": "_result.result",
    "Result": "_result.result",
    "Status": "_result.fields",
    "TiltSeries": "_model.views.tilt",
    "advise": "_api.advise",
    "from_frame": "io._frames",
    "matching_error": "datasets",
    "plan": "_api.recover",
    "read_views": "io._views",
    "recover": "_api.recover",
    "recover_many": "_api.batch",
    "recover_phase": "_api.phase",
    "simulate": "datasets",
    "subset_sum": "_api.subset_sum",
    "to_frame": "io._frames",
    "verify": "_api.recover",
}
_MODULES = ("reference",)

# The estimator is left out, so that `import *` works without scikit-learn.
__all__ = [*(name for name, home in _HOMES.items() if home != "estimator"), *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"unproject.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'unproject' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"unproject.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
