"""Where Numba's way to compile plain arithmetic takes longer than the rest of a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar

from numba import types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir import Assign, Global
from numba.extending import intrinsic

_FUNCTION: Any = types.functions.BaseFunction
_plain_call_type = _FUNCTION.get_call_type


def _chooser(comparison: str) -> Any:
    def choose(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_float = isinstance(signature.return_type, types.Float)
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return builder.select(compare(comparison, arguments[1], arguments[0]), arguments[1], arguments[0])

    def typed(context: Any, first: Any, second: Any) -> Any:
        is_float = isinstance(first, types.Float) or isinstance(second, types.Float)
        kind = types.float64 if is_float else types.int64
        return kind(kind, kind), choose

    return intrinsic(typed)


@register_pass(mutates_CFG=False, analysis_only=False)
class PlainMinAndMax(FunctionPass):
    """Of two numbers. Numba would compile three functions of its own for each pair of types."""

    _name = "relayforest_min_and_max"
    _choosers: ClassVar = {"min": _chooser("<"), "max": _chooser(">")}

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(Assign):
                if isinstance(found := assignment.value, Global) and (found.value is min or found.value is max):
                    found.value = self._choosers[found.name]
        return True


@contextmanager
def remembering_types() -> Iterator[None]:
    """Only under the lock of Numba's compiler, so that no other program's function is compiled meanwhile."""
    before, _FUNCTION.get_call_type = _FUNCTION.get_call_type, _call_type
    try:
        yield
    finally:
        _FUNCTION.get_call_type = before


def _call_type(function: Any, context: Any, arguments: Any, named: Any) -> Any:
    """Numba would search all its templates anew for each `+` between two integers."""
    if named or not all(isinstance(one, types.Number | types.Boolean | types.CPointer) for one in arguments):
        return _plain_call_type(function, context, arguments, named)
    return _known_call_type(function, context, tuple(arguments))


@cache
def _known_call_type(function: Any, context: Any, arguments: tuple) -> Any:
    return _plain_call_type(function, context, arguments, {})
