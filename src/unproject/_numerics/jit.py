"""The project's one way to compile a kernel."""

import os
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.typing import signature
from numba.extending import intrinsic, register_jitable

from unproject._model.context import CLOCK

F = TypeVar("F", bound=Callable[..., Any])
_MOST_ON_STACK = 16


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
    """A step of bare kernels."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    step = numba.njit(_nrt=False, error_model="numpy", **options)(function)
    # Otherwise it is compiled again for each constant that it is passed, even a loop's first value.
    template = step.get_call_template
    step.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return cast(F, step)


def formula(function: F) -> F:
    """Plain arithmetic, which NumPy applies to arrays and bare kernels to numbers."""
    return cast(F, register_jitable(_nrt=False, error_model="numpy")(function))


def inlined(function: F) -> F:
    """A short helper of kernels. Inlining saves reference counting on its arrays."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # A read-only install, and no cache folder either.
        dispatcher._cache = _DispensableCache(function)  # As `cache=True` does with Numba's own class.
    return cast(F, dispatcher)


@intrinsic
def scratch(_: Any, matrix: Any, rows: Any, columns: Any) -> Any:
    """A kernel's work space of this shape: on its stack if that is small, and otherwise the matrix given.

    Nothing can alias the stack, so a matrix whose shape is known when compiling stays in registers.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given, new = (context.make_array(matrix)(context, builder, each) for each in (arguments[0], None))
        shape, size = list(arguments[1:]), given.itemsize.type(8)
        stack = cgutils.alloca_once(builder, context.get_data_type(matrix.dtype), _MOST_ON_STACK)
        small = builder.icmp_signed("<=", builder.mul(*shape), size.type(_MOST_ON_STACK))
        data, strides = builder.select(small, stack, given.data), [builder.mul(shape[1], size), size]
        context.populate_array(new, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
        return new._getvalue()

    return signature(matrix, matrix, numba.intp, numba.intp), generate


class _DispensableCache(FunctionCache):
    """Numba's cache, except that a damaged file or a full disk costs a compilation and not the run."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba watches only the kernel's own file, and would miss a change to a step in another.
        stamps = sorted((each.st_mtime, each.st_size) for each in map(os.stat, _files_of(self._py_func)))
        return (*super()._index_key(signature, codegen), *stamps)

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


def _files_of(function: FunctionType) -> set[str]:
    """The files of a kernel and of all the steps that it calls by name."""
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    steps = [step for each in named if isinstance(step := getattr(each, "py_func", each), FunctionType)]
    return {function.__code__.co_filename}.union(*(_files_of(step) for step in steps if step is not function))


class _StopsTheClock(event.Listener):
    def on_start(self, _: event.Event) -> None:
        CLOCK.step(+1)
        if CLOCK.on_start is not None:
            CLOCK.on_start()

    def on_end(self, _: event.Event) -> None:
        CLOCK.step(-1)


event.register("numba:compile", _StopsTheClock())
