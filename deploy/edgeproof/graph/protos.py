"""Types, attributes and nodes to and from ONNX's protocol buffers."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value
from edgeproof.graph.ports import Dim, Shape

NEWEST_OPSET = onnx.defs.onnx_opset_version()


@cache
def schema(op: str, opset: int = NEWEST_OPSET) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def element_type(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def numpy_type(element: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(element)
    except KeyError:
        raise Unsupported(f"element type {element} is not one that ONNX defines") from None


def type_proto(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type(value.dtype), value.dims)


def read_dims(tensor: onnx.TypeProto.Tensor) -> Shape | None:
    """The declared dimensions, or None with no rank. Some exporters write -1 or "?" for unknown."""
    if not tensor.HasField("shape"):
        return None
    return tuple(map(_read_dim, tensor.shape.dim))


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)


def read_attribute(attribute: AttributeProto) -> Any:
    """The value as nodes hold it. Tensors and graphs stay protos, for the tracer to read."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="surrogateescape")
    if attribute.type == AttributeProto.STRINGS:
        return tuple(text.decode(errors="surrogateescape") for text in value)
    return tuple(value) if isinstance(value, list) else value


def node_proto(
    op: str, inputs: Sequence[str], outputs: Sequence[str], attrs: Mapping[str, Any], name: str = ""
) -> onnx.NodeProto:
    domain, _, op_type = op.rpartition("::")
    node = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs, name=name, domain=domain)
    declared: Any = found.attributes if attrs and (found := schema(op)) else {}
    for key, value in attrs.items():
        kind: Any = int(declared[key].type) if key in declared else None
        if isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif isinstance(value, str):
            value = value.encode(errors="surrogateescape")
        elif kind == AttributeProto.FLOAT:
            value = float(value)
        node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    return node
