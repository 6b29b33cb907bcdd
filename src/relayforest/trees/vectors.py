"""Vectors of LANES numbers inside kernels, held in the processor's registers.

They have NumPy's arithmetic with each other and with single numbers, which take the vector's type. With
`NUMBA_DISABLE_JIT=1` they are NumPy arrays.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from relayforest.trees.jit import INTERPRETED, Pointer, bit_cast
from relayforest.trees.lanes import LANES, as_vector, repeated

Vector = Any


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector_{dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), LANES))


def _converted(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    """A vector, or a number for each lane, as a vector of `dtype`."""
    if not isinstance(kind, _Vector):
        return repeated(builder, context.cast(builder, value, kind, dtype), LANES)
    if kind.dtype == dtype:
        return value
    if isinstance(dtype, types.Float):
        convert = builder.sitofp if kind.dtype in types.signed_domain else builder.uitofp
    else:
        convert = builder.fptosi if isinstance(kind.dtype, types.Float) else builder.zext
    return convert(value, context.get_value_type(_Vector(dtype)))


def _define(operation: Any, of_integers: str, of_floats: str) -> None:
    """Each is a method of LLVM's builder, followed by its first argument if it compares."""

    def dtype_of(first: Any, second: Any) -> Any:
        return (first if isinstance(first, _Vector) else second).dtype

    def result_of(first: Any, second: Any) -> Any:
        if isinstance(first, _Vector) or isinstance(second, _Vector):
            return _Vector(types.boolean if " " in of_floats else dtype_of(first, second))
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = dtype_of(*signature.args)
        method, *leading = (of_floats if isinstance(dtype, types.Float) else of_integers).split()
        operands = (_converted(context, builder, *pair, dtype) for pair in zip(args, signature.args, strict=True))
        return getattr(builder, method)(*leading, *operands)

    type_callable(operation)(lambda _: result_of)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(operation, *kinds)(lower)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "", "fdiv")
_define(operator.floordiv, "udiv", "")  # of numbers that are not negative
_define(operator.gt, "icmp_signed >", "fcmp_ordered >")


@intrinsic
def _vector(_: Any, source: Any, dtype: Any) -> Any:
    def make(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if not isinstance(source, types.CPointer):
            return _converted(context, builder, args[0], source, dtype.instance_type)
        loaded = builder.load(as_vector(builder, args[0], LANES), align=1)
        return _converted(context, builder, loaded, _Vector(source.dtype), dtype.instance_type)

    return _Vector(dtype.instance_type)(source, dtype), make


@intrinsic
def _store(_: Any, pointer: Any, values: Any) -> Any:
    def put(_context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[1], as_vector(builder, args[0], LANES), align=1)

    return types.none(pointer, _Vector(pointer.dtype)), put


@intrinsic
def _where(_: Any, condition: Any, first: Any, second: Any) -> Any:
    def choose(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _converted(context, builder, args[2], second, first.dtype))

    return first(condition, first, second), choose


@intrinsic
def _sqrt(_: Any, values: Any) -> Any:
    def root(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64"), args)

    return values(values), root


@intrinsic
def _bits_as(_: Any, values: Any, dtype: Any) -> Any:
    return _Vector(dtype.instance_type)(values, dtype), bit_cast


def _plain_vector(source: Pointer | Vector | float, dtype: Any) -> Vector:
    """From the next LANES numbers at a pointer, another vector, or one number for every lane."""
    return (source[np.arange(LANES)] if np.ndim(source) else np.full(LANES, source)).astype(dtype)  # type: ignore[index]


def _plain_store(pointer: Pointer, values: Vector) -> None:
    pointer[np.arange(LANES)] = values


vector: Any = _plain_vector if INTERPRETED else _vector
store: Any = _plain_store if INTERPRETED else _store
where: Any = np.where if INTERPRETED else _where  # the first choice must be a vector
sqrt: Any = np.sqrt if INTERPRETED else _sqrt
bits_as: Any = np.ndarray.view if INTERPRETED else _bits_as
