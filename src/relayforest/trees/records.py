"""A named tuple inside a kernel is a record: a pointer to its fields, which lie on the stack and are never changed.

Numba would pass each field as an argument of its own, and load all of them to read one. With dozens of fields, that
makes both the compiling and the calls slow.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

_NAMED_TUPLE: Any = types.BaseNamedTuple


class Record(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}({', '.join(map(str, fields.values()))})")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        return self.name.partition("(")[0], ()


@register_model(Record)
class _RecordModel(models.PrimitiveModel):
    """A record within a record lies there whole."""

    def __init__(self, manager: Any, record: Record) -> None:
        kinds = [(kind, manager[kind].get_value_type()) for kind in record.fields.values()]
        fields = [own.pointee if isinstance(kind, Record) else own for kind, own in kinds]
        super().__init__(manager, record, ir.LiteralStructType(fields).as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Record

    def generic_resolve(self, record: Record, name: str) -> Any:  # type: ignore[override]
        return record.fields.get(name)


@lower_getattr_generic(Record)
def _load_field(context: Any, builder: Any, record: Record, pointer: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, pointer, 0, list(record.fields).index(name))
    return field if isinstance(record.fields[name], Record) else builder.load(field)


def raw_type(kind: Any) -> Any:
    """An array becomes a pointer to its cells, and a named tuple a record."""
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise numba.TypingError("kernels take contiguous arrays")
        return types.CPointer(kind.dtype)
    if isinstance(kind, _NAMED_TUPLE):
        return Record(kind.instance_class.__name__, dict(zip(kind.fields, map(raw_type, kind), strict=True)))
    return types.unliteral(kind)


def raw_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return builder.extract_value(value, context.data_model_manager[kind].get_field_position("data"))
    if not isinstance(kind, _NAMED_TUPLE):
        return value
    record = cgutils.alloca_once(builder, context.get_value_type(raw_type(kind)).pointee)
    for place, member in enumerate(kind):
        field = raw_value(context, builder, member, builder.extract_value(value, place))
        field = builder.load(field) if isinstance(raw_type(member), Record) else field
        builder.store(field, cgutils.gep_inbounds(builder, record, 0, place))
    return record
