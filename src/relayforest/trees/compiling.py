"""How kernels are compiled. This and `caching` rely on Numba's internals, so its version has an upper bound."""

import gc
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, event, types

from relayforest.trees.caching import KernelCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def entry_point(function: Callable) -> Any:
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled


def part(function: Callable, **options: Any) -> Any:
    options |= {"pipeline_class": _PartCompiler, "no_cpython_wrapper": True}
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    # Numba would compile it once more for each constant that it is called with: 5% more on a first run.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda arguments, named: typed(tuple(map(types.unliteral, arguments)), named)
    return compiled


class _PartLibrary(codegen.JITCodeLibrary):
    """Left as LLVM code for kernels to link in.

    Numba would optimise and assemble it anew at each level of calls, which makes a first run half as long again.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _PartCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _WhileCompiling(event.Listener):
    """Says why the user waits, and pauses the garbage collector, which would add up to 5% to the wait."""

    said = False
    paused_for: Any = None

    def on_start(self, started: Any) -> None:
        if not started.data["dispatcher"].py_func.__module__.startswith(__package__):
            return
        if not self.said:
            self.said = True
            print("relayforest: compiling for this processor, once for this installation.", file=sys.stderr)
        if gc.isenabled():
            gc.disable()
            self.paused_for = started.data

    def on_end(self, ended: Any) -> None:
        if ended.data is self.paused_for:
            gc.enable()


event.register("numba:compile", _WhileCompiling())
