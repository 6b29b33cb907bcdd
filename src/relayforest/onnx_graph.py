"""Putting an ONNX graph together, one operator at a time."""

import json
from typing import Any

import numpy as np

from relayforest import __version__
from relayforest.errors import MissingExtraError

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError:
    raise MissingExtraError("onnx") from None

ML = "ai.onnx.ml"
DOUBLE, INT64 = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
_OPSETS, _IR_VERSION = {"": 17, ML: 4}, 9


class Graph:
    """From one input, the matrix `X`."""

    def __init__(self, n_columns: int) -> None:
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        self.model = onnx.ModelProto(
            ir_version=_IR_VERSION, opset_import=opsets, producer_name="relayforest", producer_version=__version__
        )
        self._proto = self.model.graph
        self._proto.name = "relayforest"
        self._proto.input.append(helper.make_tensor_value_info("X", DOUBLE, ["rows", n_columns]))

    def add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Append a node, and give the name of its output. An input that is not a name is a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"{operator}_{len(self._proto.node)}"
        node = self._proto.node.add(op_type=operator, input=names, output=[output], domain=domain)
        for name, value in attributes.items():
            _fill(node.attribute.add(), name, value)
        return output

    def sum(self, values: str, axis: int, keep: bool = False) -> str:
        return self.add("ReduceSum", values, np.array([axis], np.int64), keepdims=int(keep))

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self._proto.initializer)}"
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def output(self, name: str, values: str, *row_shape: int, dtype: Any = np.float64) -> None:
        self._proto.node.add(op_type="Identity", input=[values], output=[name])
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._proto.output.append(helper.make_tensor_value_info(name, kind, ["rows", *row_shape]))

    def describe(self, key: str, value: Any) -> None:
        """Add JSON to the file's metadata."""
        self.model.metadata_props.add(key=key, value=json.dumps(value))


def _fill(attribute: onnx.AttributeProto, name: str, value: Any) -> None:
    if not isinstance(value, np.ndarray):
        attribute.CopyFrom(helper.make_attribute(name, value))
    elif name.endswith("_tensor"):
        attribute.CopyFrom(helper.make_attribute(name, numpy_helper.from_array(value)))
    else:  # the helper would test every item's type
        field = {"f": "floats", "O": "strings"}.get(value.dtype.kind, "ints")
        attribute.name, attribute.type = name, getattr(onnx.AttributeProto, field.upper())
        getattr(attribute, field).extend(value.tolist())
