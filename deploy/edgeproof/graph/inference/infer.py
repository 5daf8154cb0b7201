"""The types of a node's results, from its inputs alone. Declared shapes are never trusted."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from edgeproof.errors import Unsupported
from edgeproof.graph.inference.shapes import refine
from edgeproof.graph.ir import Array, Node, Value
from edgeproof.graph.ports import Shape
from edgeproof.graph.protos import node_proto, numpy_type, read_dims, schema, type_proto

_Types = list[tuple[np.dtype[Any], Shape | None]]

# Inputs that steer a shape are short lists. Larger constants are weights, and are not copied.
_MAX_STEERING_FLOATS, _MAX_STEERING_INTEGERS = 16, 4096
_INVALID = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    TypeError,
    ValueError,
    IndexError,
    ZeroDivisionError,
)
# Models repeat themselves, and asking ONNX takes most of the time that making a node does.
_answers: dict[Hashable, _Types] = {}
_MAX_ANSWERS = 8192


def infer(node: Node, count: int) -> list[Value]:
    try:
        types = _remembered(node, count)
        shapes = [dims for _, dims in types]
        if not all(dims is not None and all(isinstance(n, int) for n in dims) for dims in shapes):
            shapes = refine(node, shapes)
        if any(isinstance(size, int) and size < 0 for dims in shapes for size in dims or ()):
            raise ValueError(f"its result would have the shape {list(shapes[0] or ())}")
    except _INVALID as error:
        given = ", ".join(f"{value.dtype}{list(value.dims)}" for value in node.operands)
        detail = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unsupported(
            f"it is not valid for inputs {given} ({detail})",
            "Check the shapes of the samples and pins.",
        ) from None
    if None in shapes:
        raise Unsupported(
            "the rank of its result is only known at run time",
            "Make the inputs that steer it constant, in the export or with --pin.",
        )
    return [Value(dtype, dims or ()) for (dtype, _), dims in zip(types, shapes)]


def _steering(value: Value) -> Array | None:
    limit = _MAX_STEERING_INTEGERS if value.dtype.kind == "i" else _MAX_STEERING_FLOATS
    is_short = value.data is not None and value.rank < 2 and value.data.size <= limit
    return value.data if is_short and value.dtype.kind != "O" else None


def _remembered(node: Node, count: int) -> _Types:
    inputs = tuple(
        value
        and (value.dtype, value.dims, (data := _steering(value)) is not None and data.tobytes())
        for value in node.inputs
    )
    question = (node.op, count, inputs, *node.attrs.items())
    try:
        if question not in _answers:
            if len(_answers) == _MAX_ANSWERS:
                _answers.clear()
            _answers[question] = _ask_onnx(node, count)
        return _answers[question]
    except TypeError:  # An attribute is an array, which has no hash.
        return _ask_onnx(node, count)


def _ask_onnx(node: Node, count: int) -> _Types:
    definition = schema(node.op)
    if definition is None:
        raise Unsupported("ONNX does not define this operator")
    names = [f"x{i}" if value else "" for i, value in enumerate(node.inputs)]
    inputs = {name: value for name, value in zip(names, node.inputs) if value}
    results = [f"y{i}" for i in range(count)]
    steering = {name: _steering(value) for name, value in inputs.items()}
    inferred = onnx.shape_inference.infer_node_outputs(
        definition,
        node_proto(node.op, names, results, node.attrs),
        {name: type_proto(value) for name, value in inputs.items()},
        {name: numpy_helper.from_array(d) for name, d in steering.items() if d is not None},
    )
    # A formula comes back as its bare name.
    named = {size: size for value in inputs.values() for size in value.dims}
    types: _Types = []
    for name in results:
        tensor = inferred.get(name, onnx.TypeProto()).tensor_type
        dims = read_dims(tensor)
        if any(dim.dim_value < 0 for dim in tensor.shape.dim):
            raise ValueError("a size of its result would be negative")
        dtype = numpy_type(tensor.elem_type) if tensor.elem_type else node.operands[0].dtype
        types.append((dtype, dims and tuple(named.get(size, size) for size in dims)))
    return types
