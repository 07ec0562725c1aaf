"""The project's one way to compile a kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from unproject._model.context import CLOCK

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first call, cache on disk where there is somewhere to write, and release the GIL."""
    return _compile(function)


def summing_kernel(function: F) -> F:
    """A kernel whose sums may be reordered and fused, which lets its loops vectorise."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def bare_kernel(function: F) -> F:
    """A kernel that allocates nothing. It counts no references, so it can be split into steps at no cost."""
    return _compile(function, _nrt=False)


def bare_step(function: F) -> F:
    """A step of a bare kernel in the same file."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(_nrt=False, error_model="numpy", **options)(function))


def inlined(function: F) -> F:
    """A short helper of kernels in the same file. Inlining saves reference counting on its arrays."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # A read-only install, and no cache folder either.
        dispatcher._cache = _DispensableCache(function)  # As `cache=True` does with Numba's own class.
    return cast(F, dispatcher)


class _DispensableCache(FunctionCache):
    """Numba's cache, except that a damaged file or a full disk costs a compilation and not the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


class _StopsTheClock(event.Listener):
    def on_start(self, _: event.Event) -> None:
        CLOCK.step(+1)
        if CLOCK.on_start is not None:
            CLOCK.on_start()

    def on_end(self, _: event.Event) -> None:
        CLOCK.step(-1)


event.register("numba:compile", _StopsTheClock())
