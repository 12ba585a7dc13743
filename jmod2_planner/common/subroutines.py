"""Compiles a kernel that another kernel calls only as far as LLVM IR.

numba links a callee's IR into its caller, where it is optimised and becomes machine code. By default it also does both
for the callee alone, together with wrappers for Python and C. That code is never run.
This module overrides private methods of numba, whose version `setup.cfg` therefore bounds.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba import jit
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import _OverloadFunctionTemplate


class _ModuleDefinitions:
    """An LLVM module whose `functions` omit the declarations, and the wrapper for Python."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.functions = [
            item for item in module.functions if not (item.is_declaration or item.name.startswith("_ZN7cpython"))
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """numba builds a pipeline even for each declaration. The wrapper for Python needs only the module's passes."""
        module.data_layout = self._codegen._data_layout
        super()._optimize_functions(_ModuleDefinitions(module))


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _SubroutineLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _SubroutineCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.flags.no_cfunc_wrapper = True
        self.state.library = _SubroutineLibrary(context.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # A caller finds the IR by the entry point, which must be a unique built-in function. It is never called.
        entry_point = object().__sizeof__
        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class _Subroutine(CPUDispatcher):
    def get_call_template(self, arguments: Any, options: Any) -> Any:
        """numba would compile another copy for each constant argument. LLVM propagates those anyway."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), options)


_DEFAULT_FLAGS = Flags().values()


@contextmanager
def _override_attribute(owner: type, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _accelerate_overloads() -> Iterator[None]:
    """numba implements functions such as `min` in Python. Their variants become subroutines too.

    It looks a variant up by the compiler's flags, which it would otherwise read through a property for each flag.
    """
    decorator = partial(jit, pipeline_class=_SubroutineCompiler)
    with (
        global_compiler_lock,
        _override_attribute(_OverloadFunctionTemplate, "_get_jit_decorator", lambda _: decorator),
        _override_attribute(Flags, "values", lambda flags: _DEFAULT_FLAGS | flags._values),
    ):
        yield


class Kernel(CPUDispatcher):
    """What `numba.njit` returns, except that other kernels call it as a subroutine."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(
            function,
            targetoptions=options | {"nopython": True, "no_cfunc_wrapper": True},
            pipeline_class=_KernelCompiler,
        )
        self._subroutines: dict[bool, CPUDispatcher] = {}

    def compile(self, signature: Any) -> Any:
        # The compiler's many small objects would start collections that take a tenth of its time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            with _accelerate_overloads():
                return super().compile(signature)
        finally:
            if was_enabled:
                gc.enable()

    @property
    def _numba_type_(self) -> Any:
        # Unless it sets `fastmath` itself, a subroutine inherits that from its caller.
        caller_flags = ConfigStack.top_or_none()
        is_fastmath = bool(self.targetoptions.get("fastmath") or (caller_flags and caller_flags.fastmath))
        if is_fastmath not in self._subroutines:
            options = self.targetoptions | {"no_cpython_wrapper": True}
            self._subroutines[is_fastmath] = _Subroutine(
                self.py_func, targetoptions=options, pipeline_class=_SubroutineCompiler
            )
        return types.Dispatcher(self._subroutines[is_fastmath])
