"""What kernels are written with.

Inside a kernel, arrays are bare pointers (`raw`): no reference counts, no negative-index checks, one word to pass.
With `NUMBA_DISABLE_JIT=1` they are flat NumPy views instead, so that a stray index raises. A pointer takes its index
as signed, so a byte goes through `int64` before it indexes anything. A variable keeps one type throughout its function.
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
from relayforest.trees.records import raw_type, raw_value

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any  # a flat array, as a kernel sees it
int64: Any = np.int64

BLOCK = 2048  # rows that are routed together: an int32 for each stays in the first-level cache
INTERPRETED = numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def kernel(function: Function) -> Function:
    """An entry point: releases the GIL, allocates nothing, and is compiled once for an installation."""
    return function if INTERPRETED else entry_point(function)


def helper(function: Function) -> Function:
    """Called by kernels only."""
    return function if INTERPRETED else part(function)


def inline(function: Function) -> Function:
    """Like `helper`, but inlined, since it is called too often to pay for a call."""
    return function if INTERPRETED else part(function, forceinline=True)


@intrinsic
def _raw(_: Any, kind: Any) -> Any:
    return raw_type(kind)(kind), lambda context, builder, _, args: raw_value(context, builder, kind, args[0])


@intrinsic
def _at(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.int64), lambda _context, builder, _, args: builder.gep(args[0], [args[1]])


def bit_cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def _viewed(_: Any, pointer: Any, dtype: Any) -> Any:
    return types.CPointer(dtype.instance_type)(pointer, dtype), bit_cast


@intrinsic(prefer_literal=True)
def _on_stack(_: Any, dtype: Any, length: Any) -> Any:
    def allocate(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_value_type(dtype.instance_type), length.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(dtype.instance_type)(dtype, length), allocate


@intrinsic
def _low_bit(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def _without_low_bit(_: Any, value: Any) -> Any:
    def clear(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], args[0].type(1)))

    return types.int64(types.int64), clear


@intrinsic
def _prefetch(_: Any, pointer: Any) -> Any:
    def ask(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(args[0], cgutils.voidptr_t), word(0), word(2), word(1)])

    return types.none(pointer), ask


def _flat(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_flat, value))
    return value.reshape(-1) if isinstance(value, np.ndarray) else value


raw: Any = _flat if INTERPRETED else _raw  # an array, or a named tuple's arrays, as pointers
at: Any = (lambda array, offset: array[offset:]) if INTERPRETED else _at  # pointer arithmetic
viewed: Any = np.ndarray.view if INTERPRETED else _viewed  # a pointer to the same bytes as another type
on_stack: Any = (lambda dtype, length: np.empty(length, dtype)) if INTERPRETED else _on_stack  # of a constant length
prefetch: Any = (lambda pointer: None) if INTERPRETED else _prefetch  # into the second-level cache
# The place of the lowest bit that is set in a word other than 0, and the word without that bit.
low_bit: Any = (lambda word: (int(word) & -int(word)).bit_length() - 1) if INTERPRETED else _low_bit
without_low_bit: Any = (lambda word: word ^ int64(1) << low_bit(word)) if INTERPRETED else _without_low_bit
