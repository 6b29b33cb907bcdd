"""What kernels are written with.

Inside a kernel, arrays are bare pointers (`raw`): no reference counts, no negative-index checks, one word to pass.
With `NUMBA_DISABLE_JIT=1` they are flat NumPy views instead, so that a stray index raises. A pointer takes its index
as signed, so a byte goes through `int64` before it indexes anything.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from relayforest.trees.compiling import entry_point, part

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any  # a flat array, as a kernel sees it
int64: Any = np.int64
int32: Any = np.int32

BLOCK = 2048  # rows that are routed together: an int32 for each stays in the first-level cache
_NAMED_TUPLE: Any = types.BaseNamedTuple
_INTERPRETED = numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def kernel(function: Function) -> Function:
    """An entry point: releases the GIL, allocates nothing, and is compiled once for an installation."""
    return function if _INTERPRETED else entry_point(function)


def helper(function: Function) -> Function:
    """Called by kernels only."""
    return function if _INTERPRETED else part(function)


def inline(function: Function) -> Function:
    """Like `helper`, but inlined, since it is called too often to pay for a call."""
    return function if _INTERPRETED else part(function, forceinline=True)


def _pointer_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise numba.TypingError("kernels take contiguous arrays")
        return types.CPointer(kind.dtype)
    if isinstance(kind, _NAMED_TUPLE):
        return types.BaseTuple.from_types([_pointer_type(member) for member in kind], kind.instance_class)
    return kind


def _pointer_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, _NAMED_TUPLE):
        members = [
            _pointer_value(context, builder, k, builder.extract_value(value, i)) for i, k in enumerate(kind.types)
        ]
        return context.make_tuple(builder, _pointer_type(kind), members)
    return value


@intrinsic
def _raw(_: Any, kind: Any) -> Any:
    return _pointer_type(kind)(kind), lambda context, builder, _, args: _pointer_value(context, builder, kind, args[0])


@intrinsic
def _at(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.int64), lambda _context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def _viewed(_: Any, pointer: Any, dtype: Any) -> Any:
    def cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(pointer, dtype), cast


@intrinsic
def _stack_block(_: Any) -> Any:
    def allocate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(types.int32), BLOCK)

    return types.CPointer(types.int32)(), allocate


@intrinsic
def _top_bit(_: Any, value: Any) -> Any:
    def find(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.xor(builder.ctlz(args[0], cgutils.true_bit), context.get_constant(types.int64, 63))

    return types.int64(types.int64), find


@intrinsic
def _prefetch(_: Any, pointer: Any) -> Any:
    def ask(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(args[0], cgutils.voidptr_t), word(0), word(2), word(1)])

    return types.none(pointer), ask


def _adding(n_lanes: int) -> Any:
    """A SIMD addition of `n_lanes` values at one pointer to those at another. LLVM vectorises only long loops."""

    def add(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = [ir.VectorType(context.get_value_type(pointer.dtype), n_lanes) for pointer in signature.args]
        places = [builder.bitcast(pointer, kind.as_pointer()) for pointer, kind in zip(args, kinds, strict=True)]
        total, more = (builder.load(place, align=1) for place in places)
        widen = builder.sitofp if signature.args[1].dtype in types.signed_domain else builder.fpext
        builder.store(builder.fadd(total, widen(more, kinds[0])), places[0], align=1)

    def interpreted(total: Pointer, more: Pointer) -> None:
        total[np.arange(n_lanes)] += more[np.arange(n_lanes)]

    return interpreted if _INTERPRETED else intrinsic(lambda _, total, more: (types.none(total, more), add))


def _flat(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_flat, value))
    return value.reshape(-1) if isinstance(value, np.ndarray) else value


raw: Any = _flat if _INTERPRETED else _raw  # an array, or a named tuple's arrays, as pointers
at: Any = (lambda array, offset: array[offset:]) if _INTERPRETED else _at  # pointer arithmetic
viewed: Any = np.ndarray.view if _INTERPRETED else _viewed  # a pointer to the same bytes as another type
stack_block: Any = (lambda: np.empty(BLOCK, np.int32)) if _INTERPRETED else _stack_block  # on its caller's stack
add_2, add_4, add_8 = map(_adding, (2, 4, 8))
prefetch: Any = (lambda pointer: None) if _INTERPRETED else _prefetch  # into the second-level cache
top_bit: Any = (lambda value: int(value).bit_length() - 1) if _INTERPRETED else _top_bit  # of a number above 0
