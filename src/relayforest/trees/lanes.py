"""Operations on many values at once, which LLVM turns into the processor's SIMD instructions.

It would not find these by itself. Each has a NumPy twin, for `NUMBA_DISABLE_JIT=1`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from relayforest.trees.jit import INTERPRETED, Pointer

LANES = 8  # in a vector: 64 bytes of float64
WORD = 64  # rows in a word of a bit set

_BYTE, _SHORT, _INT, _LONG = map(ir.IntType, (8, 16, 32, 64))


def as_vector(builder: Any, pointer: Any, length: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, length).as_pointer())


def repeated(builder: Any, value: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, length)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, length)(None))


@intrinsic(prefer_literal=True)
def _add_lanes(_: Any, total: Any, more: Any, n_lanes: Any) -> Any:
    def add(_context: Any, builder: Any, _: Any, args: Any) -> None:
        places = [as_vector(builder, pointer, n_lanes.literal_value) for pointer in args[:2]]
        old, added = (builder.load(place, align=1) for place in places)
        builder.store(builder.fadd(old, builder.fpext(added, old.type)), places[0], align=1)

    return types.none(total, more, n_lanes), add


@intrinsic
def _bits_over(_: Any, bins: Any, less: Any, cut: Any) -> Any:
    def compare(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = builder.load(as_vector(builder, args[0], WORD), align=1)
        less, cut = (repeated(builder, builder.trunc(value, _BYTE), WORD) for value in args[1:])
        return builder.bitcast(builder.icmp_unsigned(">", builder.sub(values, less), cut), _LONG)

    return types.int64(bins, types.int64, types.int64), compare


@intrinsic
def _add_where(_: Any, numbers: Any, word: Any, value: Any) -> Any:
    def add(_context: Any, builder: Any, _: Any, args: Any) -> None:
        old = builder.load(place := as_vector(builder, args[0], WORD), align=1)
        chosen = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), WORD))
        raised = builder.add(old, repeated(builder, builder.trunc(args[2], _SHORT), WORD))
        builder.store(builder.select(chosen, raised, old), place, align=1)

    return types.none(numbers, types.int64, types.int64), add


@intrinsic(prefer_literal=True)
def _count_under(_: Any, numbers: Any, length: Any, limit: Any) -> Any:
    def count(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        n_lanes = length.literal_value
        values = builder.load(as_vector(builder, args[0], n_lanes), align=1)
        are_under = builder.fcmp_ordered("<", values, repeated(builder, args[2], n_lanes))
        return builder.ctpop(builder.zext(builder.bitcast(are_under, ir.IntType(n_lanes)), _LONG))

    return types.int64(numbers, length, numbers.dtype), count


def _on_words(instruction: str, plain: Any) -> Any:
    """A bitwise operation on LANES words at each of two pointers, whose result goes to a third."""

    def combine(_context: Any, builder: Any, _: Any, args: Any) -> None:
        *sources, target = (as_vector(builder, pointer, LANES) for pointer in args)
        builder.store(getattr(builder, instruction)(*(builder.load(one, align=1) for one in sources)), target, align=1)

    def interpreted(one: Pointer, other: Pointer, out: Pointer) -> None:
        out[np.arange(LANES)] = plain(one[np.arange(LANES)], other[np.arange(LANES)])

    return interpreted if INTERPRETED else intrinsic(lambda _, one, other, out: (types.none(one, other, out), combine))


def _plain_add_lanes(total: Pointer, more: Pointer, n_lanes: int) -> None:
    """Add a constant number of floats at one pointer to those at another."""
    total[np.arange(n_lanes)] += more[np.arange(n_lanes)]


def _plain_bits_over(bins: Pointer, less: int, cut: int) -> int:
    """A bit for each of WORD bytes: whether it is over `cut`, once `less` is subtracted modulo 256."""
    return np.packbits(bins[np.arange(WORD)] - np.uint8(less) > cut, bitorder="little").view(np.int64)[0]


def _plain_add_where(numbers: Pointer, word: int, value: int) -> None:
    """Add `value` to each of WORD int16 whose bit is set in `word`."""
    numbers[np.arange(WORD)] += (np.int64(word) >> np.arange(WORD) & 1) * value


def _plain_count_under(numbers: Pointer, length: int, limit: float) -> int:
    """How many of a constant number of floats are under `limit`."""
    return int(np.count_nonzero(numbers[np.arange(length)] < limit))


count_under: Any = _plain_count_under if INTERPRETED else _count_under
add_lanes: Any = _plain_add_lanes if INTERPRETED else _add_lanes
bits_over: Any = _plain_bits_over if INTERPRETED else _bits_over
add_where: Any = _plain_add_where if INTERPRETED else _add_where
and_words, or_words, xor_words = map(_on_words, ("and_", "or_", "xor"), (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
