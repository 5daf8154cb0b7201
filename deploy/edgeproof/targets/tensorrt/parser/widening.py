"""Arithmetic in the types that TensorRT computes with.

It knows 8-bit integers only as quantized codes and at the model's edge, and has no 16-bit,
unsigned or double-precision arithmetic.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph import ops
from edgeproof.graph.build import make, op, standing_for, typed_node
from edgeproof.graph.families import QUANTIZED
from edgeproof.graph.ir import Graph, Node, Origin, Value, constant
from edgeproof.graph.ports import Port
from edgeproof.graph.protos import element_type, numpy_type, schema
from edgeproof.graph.rewrite import Replacement, rewrite

DType = np.dtype[Any]

_HELD_AS: dict[DType, DType] = {
    **dict.fromkeys(map(np.dtype, ("i1", "u1", "i2", "u2")), np.dtype(np.int32)),
    **dict.fromkeys(map(np.dtype, ("u4", "u8")), np.dtype(np.int64)),
    np.dtype(np.float64): np.dtype(np.float32),
}
_BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
_NATIVE = {*_HELD_AS.values(), *_BYTES, *map(np.dtype, (bool, np.float16, np.float64))}
_CAN_OVERFLOW = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "MatMul", "Einsum", "CumSum"}
_CAN_OVERFLOW |= {"ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare"}
_TYPED_BY_MEANING = QUANTIZED | {"BitCast", "BitShift", "BitwiseNot"}


def is_native(dtype: DType) -> bool:
    return dtype in _NATIVE or dtype.name == "bfloat16"


def widen(graph: Graph) -> Graph:
    """Compute in a type that holds every value, and wrap around where the source's would.

    Before:  uint8 -> Add -> Max -> uint8
    After:   uint8 -> Cast -> Add -> Mod(256) -> Max -> Cast -> uint8
    """
    held = {
        value: Value(_port_type(value), value.dims, name=name)
        for name, value in graph.inputs.items()
        if _port_type(value) != value.dtype
    }
    inputs = {name: held.get(value, value) for name, value in graph.inputs.items()}
    replaced = set(held)
    notes: list[Finding] = []

    def read(value: Value) -> Value:
        if value.dtype in _HELD_AS and value not in held:
            held[value] = _cast(value, _HELD_AS[value.dtype])
        return held.get(value, value)

    def narrowed(wide: Value, dtype: DType) -> Value:
        """What stands for a result, until a reader asks for the wide value again."""
        narrow = _cast(wide, dtype)
        held[narrow] = wide
        return narrow

    def rule(node: Node) -> Replacement:
        types = {value.dtype for value in (*node.operands, *node.outputs)}
        if types.isdisjoint(_HELD_AS):
            return None
        if np.dtype(np.float64) in types and not notes:
            notes.append(node.origin.finding("TensorRT computes float64 in float32, from here on"))
        if _is_opaque(node):
            fed = [_cast(held[x], x.dtype) if x in replaced else x for x in node.inputs]
            return typed_node(node.op, fed, node.attrs, node.outputs).outputs
        if node.op == "Cast":
            x, dtype = node.operands[0], node.outputs[0].dtype
            if dtype not in _HELD_AS:
                return _cast(held.get(x, x), dtype)
            wide = _cast(held.get(x, x), _HELD_AS[dtype])
            if x.dtype == np.float32 and dtype == np.uint8:
                held[node.outputs[0]] = wide
                return None
            # A float that is out of range has no defined result.
            fits = x.dtype.kind == "f" or np.can_cast(x.dtype, dtype)
            return narrowed(wide if fits else _wrapped(wide, dtype), dtype)
        operands = [value and read(value) for value in node.inputs]
        results = make(node.op, operands, _attributes(node), len(node.outputs))
        if node.op in _CAN_OVERFLOW:
            results = (_wrapped(results[0], node.outputs[0].dtype),)
        return [narrowed(new, old.dtype) for new, old in zip(results, node.outputs)]

    graph = rewrite(graph, rule)
    outputs = dict(graph.outputs)
    for name, value in outputs.items():
        if _port_type(value) != value.dtype:
            with standing_for(Origin(name, "output")):
                outputs[name] = read(value)
    return _with_ports(replace(graph, notes=(*graph.notes, *notes)), inputs, outputs)


def _port_type(value: Value) -> DType:
    return value.dtype if value.dtype in _BYTES else _HELD_AS.get(value.dtype, value.dtype)


def _with_ports(graph: Graph, inputs: dict[str, Value], outputs: dict[str, Value]) -> Graph:
    def retyped(ports: tuple[Port, ...], values: dict[str, Value]) -> tuple[Port, ...]:
        return tuple(replace(port, dtype=values[port.name].dtype.name) for port in ports)

    input_ports = retyped(graph.input_ports, inputs)
    return Graph(inputs, outputs, input_ports, retyped(graph.output_ports, outputs), graph.notes)


def _is_opaque(node: Node) -> bool:
    """Whether the types of a node's operands are part of what it means."""
    return bool(node.bodies) or not schema(node.op) or node.op in _TYPED_BY_MEANING


def _attributes(node: Node) -> dict[str, Any]:
    """The attributes, with those that give the result's type widened."""
    attrs = dict(node.attrs)
    if "dtype" in attrs and (wide := _HELD_AS.get(numpy_type(attrs["dtype"]))):
        attrs["dtype"] = element_type(wide)
    if isinstance(fill := attrs.get("value"), np.ndarray):
        attrs["value"] = fill.astype(_HELD_AS.get(fill.dtype, fill.dtype))
    return attrs


def _cast(x: Value, dtype: DType) -> Value:
    """uint8 converts only to and from floats, and int8 only by quantization with a scale of 1."""
    if x.dtype == dtype:
        return x
    if x.data is not None:
        return constant(x.data.astype(dtype))
    if x.dtype == np.int8:
        return _cast(op("DequantizeLinear", x, 1.0, np.int8(0)), dtype)
    if dtype == np.int8:
        return op("QuantizeLinear", _cast(x, np.dtype(np.float32)), 1.0, np.int8(0))
    if np.uint8 in (x.dtype, dtype) and "f" not in (x.dtype.kind, dtype.kind):
        x = ops.cast(x, np.float32)
    return ops.cast(x, dtype)


def _wrapped(x: Value, dtype: DType) -> Value:
    if dtype not in _HELD_AS or dtype.kind == "f" or dtype.itemsize == 8:
        return x
    low, span = np.iinfo(dtype).min, 1 << 8 * dtype.itemsize
    return op("Mod", x - low, span) + low if low else op("Mod", x, span)
