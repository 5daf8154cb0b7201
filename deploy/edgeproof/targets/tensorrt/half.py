"""Half precision as types in the graph, for a TensorRT that has no flag for it."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Origin, Value
from edgeproof.graph.protos import element_type, schema
from edgeproof.precision.half.wide import needs_fp32
from edgeproof.targets.tensorrt.parser.rules import RECURRENT

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def in_half(graph: Graph, high: Collection[Node] = (), opset: int = 20) -> Graph:
    """Compute in float16, but for the `high` nodes. Inputs and outputs keep their types.

    Before:  x -> Conv -> Exp -> y
    After:   x -> Cast(float16) -> Conv -> Cast(float32) -> Exp -> y, where Exp is high
    """
    copies: dict[Value, Value] = {}

    @cache
    def read(value: Value, dtype: np.dtype[Any]) -> Value:
        return ops.cast(copies.get(value, value), dtype if value.dtype == _SINGLE else value.dtype)

    for node in graph.nodes:
        dtype = _SINGLE if node in high or node.bodies or not _has_half(node, opset) else _HALF
        attrs = _attributes(node) if dtype == _HALF else dict(node.attrs)
        if node not in high:
            attrs |= {
                key: in_half(body, needs_fp32(body, None)[0], opset)
                for key, body in node.bodies.items()
            }
        with standing_for(node.origin):
            inputs = [
                value and read(value, dtype if _takes_half(node, position, opset) else _SINGLE)
                for position, value in enumerate(node.inputs)
            ]
            like = [Value(dtype if v.dtype == _SINGLE else v.dtype, v.dims) for v in node.outputs]
            copy = typed_node(node.op, inputs, attrs, like)
        for old, new in zip(node.outputs, copy.outputs):
            copies[old], new.name = new, old.name
    outputs = {}
    for name, value in graph.outputs.items():
        with standing_for(value.node.origin if value.node else Origin(name, "output")):
            outputs[name] = read(value, _SINGLE)
    return replace(graph, outputs=outputs)


def _has_half(node: Node, opset: int) -> bool:
    if node.op in RECURRENT and argument(node, 4):
        return False  # The parser masks steps past each sequence's length with a float32 zero.
    definition = schema(node.op, opset)
    formals = (*definition.inputs, *definition.outputs) if definition else ()
    return any("tensor(float16)" in formal.types for formal in formals)


def _takes_half(node: Node, position: int, opset: int) -> bool:
    """Whether the input shares the data's type. Resize's scales, for one, are always float32."""
    definition = schema(node.op, opset)
    if definition is None:
        return False
    formal = definition.inputs[min(position, len(definition.inputs) - 1)]
    return "tensor(float16)" in formal.types


def _attributes(node: Node) -> dict[str, Any]:
    """The attributes, with those that give the result's type changed."""
    attrs = dict(node.attrs)
    if node.outputs[0].dtype == _SINGLE:
        if node.op == "Cast":
            attrs["to"] = element_type(_HALF)
        elif node.op == "ConstantOfShape":
            attrs["value"] = np.asarray(attrs.get("value", [0]), _HALF)
        elif (definition := schema(node.op)) and "dtype" in definition.attributes:
            attrs["dtype"] = element_type(_HALF)
    return attrs
