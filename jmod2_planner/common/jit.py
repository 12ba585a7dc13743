"""The numba decorators."""

from contextlib import suppress
from typing import Any, Protocol, TypeVar

from jmod2_planner.common.subroutines import Kernel

_Function = TypeVar("_Function")


class _Decorator(Protocol):
    def __call__(self, function: _Function, /) -> _Function: ...


def _make_jit_decorator(**options: Any) -> _Decorator:
    def compile_function(function: Any) -> Any:
        dispatcher = Kernel(function, {"nogil": True, "error_model": "numpy", "forceinline": False} | options)
        with suppress(RuntimeError):  # Neither the installation nor the user's cache directory can be written to.
            dispatcher.enable_caching()
        return dispatcher

    return compile_function


# May reorder sums, so that loops vectorise. NaN and infinity keep their meaning.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz", "afn"}
kernel = _make_jit_decorator()
vectorised = _make_jit_decorator(fastmath=_FASTMATH_FLAGS)
# The same for hot kernels that create no arrays: without reference counting, calls between them are cheap.
# `_nrt` is a private option. A release of numba without it fails to compile these, and says so.
lean = _make_jit_decorator(_nrt=False)
tight = _make_jit_decorator(fastmath=_FASTMATH_FLAGS, _nrt=False)
# For helpers that create no arrays. They become part of each caller, and take its `fastmath` flags.
inlined = _make_jit_decorator(_nrt=False, forceinline=True)
