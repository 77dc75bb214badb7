"""Numba's compiler, less the work that kernels have no use for.

Numba optimizes every function that a kernel calls and makes machine code of it, be it a helper of
ours or `np.zeros`. Then it links that function's source into the kernel and does both again. Only
the second result is ever run, so this compiler leaves out the first.
"""

# mypy: allow-untyped-calls

from types import SimpleNamespace
from typing import Any, ClassVar

from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime.nrt import rtsys

# Numba's names for the modules through which Python and C would call a function.
_WRAPPER, _C_WRAPPER = "wrapper", "cfunc_wrapper"


class _Library(JITCodeLibrary):
    """The code of one function, which stays LLVM source unless Python can call it."""

    _is_callable = _is_source = False

    def add_ir_module(self, module: Any) -> None:
        if module.name != _C_WRAPPER:
            super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        # Numba would also set up passes for each function that is only declared. The wrapper gets
        # all that it needs from the passes over the whole library.
        module.data_layout = self._codegen._data_layout
        if module.name == _WRAPPER:
            self._is_callable = True
            return
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def finalize(self) -> None:
        if self._is_callable:
            super().finalize()
            return
        for library in dict.fromkeys(self._linking_libraries):
            self._reload_init.update(library._reload_init)
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = self._is_source = True

    @property
    def codegen(self) -> Any:
        # Numba goes on to point the machine code at the function's globals, and there is none.
        return SimpleNamespace(set_env=lambda *_: None) if self._is_source else self._codegen


class KernelCompiler(Compiler):
    """Uses `_Library` for a kernel and all that it calls, but not for a user's own numba code."""

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()  # Numba's lock keeps other threads away from it.
        usual, codegen._library_class = codegen._library_class, _Library
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = usual


class HelperCompiler(Compiler):
    """Compiles a helper once. Numba would do so for kernels, and again for other helpers."""

    _results: ClassVar[dict[Any, Any]] = {}

    def compile_extra(self, function: Any) -> Any:
        key = function, tuple(self.state.args)
        if key not in self._results:
            self._results[key] = super().compile_extra(function)
        return self._results[key]._replace(metadata={})  # Each caller writes its timings there.


class KernelCache(FunctionCache):
    """Loads a kernel without importing what only compiling needs, which includes SciPy's BLAS."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
