"""How kernels are compiled. This and `caching` rely on Numba's internals, so its version has an upper bound.

Numba's own way is made for any Python function. Kernels use so little of the language that it can be much shorter.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager

from relayforest.trees.caching import KernelCache
from relayforest.trees.shortcuts import PlainMinAndMax, remembering_types

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def entry_point(function: Callable) -> Any:
    compiled: Any = numba.njit(nogil=True, pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled


def part(function: Callable, **options: Any) -> Any:
    options |= {"pipeline_class": _PartCompiler, "no_cpython_wrapper": True}
    compiled: Any = numba.njit(**_OPTIONS, **options)(function)
    # Numba would compile it once more for each constant that it is called with.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda arguments, named: typed(tuple(map(types.unliteral, arguments)), named)
    return compiled


class _KernelLibrary(codegen.JITCodeLibrary):
    """Optimised once, as a whole. Numba's two earlier rounds serve reference counts, which kernels do not have."""

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        if isinstance(library, _PartLibrary):
            self._linking_libraries += dict.fromkeys(library._linking_libraries)

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.is_declaration:
                continue
            if module.name == "wrapper":  # it only unpacks the arguments, and is as long as many a kernel
                function.attributes.add("noinline")
                function.attributes.add("optnone")
            elif "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")  # in one long function, loops would be short of registers
                for argument in function.args:  # no store changes a record, so its fields may stay in registers
                    if isinstance(getattr(argument.type, "pointee", None), ir.LiteralStructType):
                        argument.add_attribute("noalias")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        # Most loops are short. Interleaving makes them slower, and the code twice as long.
        tuning.loop_vectorization, tuning.loop_interleaving, tuning.slp_vectorization = True, False, False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _PartLibrary(_KernelLibrary):
    """Left as LLVM code for kernels to link in. Numba would link, optimise and assemble it at each level of calls."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.CompilerBase):
    _library = _KernelLibrary
    _passes = (
        untyped_passes.TranslateByteCode,
        untyped_passes.FixupArgs,
        untyped_passes.IRProcessing,
        untyped_passes.GenericRewrites,
        PlainMinAndMax,
        typed_passes.NopythonTypeInference,
        typed_passes.IRLegalization,
        typed_passes.AnnotateTypes,
        typed_passes.NativeLowering,
        typed_passes.NoPythonBackend,
    )

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for one in self._passes:
            manager.add_pass(one)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        _say_once()
        with _without_garbage_collection(), remembering_types():
            return super().compile_extra(function)


class _PartCompiler(_KernelCompiler):
    _library = _PartLibrary


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@cache
def _say_once() -> None:
    print("relayforest: compiling for this processor, once for this installation.", file=sys.stderr)
