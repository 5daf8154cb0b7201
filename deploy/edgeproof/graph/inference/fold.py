"""Constant folding: NumPy for the operators that exporters leave, ONNX Runtime for the rest."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import permutation, reduced_axes, slice_ranges
from edgeproof.graph.export import to_onnx
from edgeproof.graph.families import RANDOM, RESHAPES
from edgeproof.graph.ir import Array, Graph, Node
from edgeproof.graph.limits import MAX_GROWTH_BYTES
from edgeproof.graph.session import open_session

# DequantizeLinear stays so that a target can keep weights quantized.
_NEVER = RANDOM | {"DequantizeLinear"}
_RUNTIME_OPSET = 22  # The newest that every ONNX Runtime we support has in full.


def _divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": np.asarray,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "MatMul": np.matmul,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def _slice(node: Node, x: Array, *_: Array) -> Array:
    index = [slice(None)] * x.ndim
    for axis, kept in slice_ranges(node).items():
        index[axis] = slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step)
    return x[tuple(index)]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, x, *_: function(x, tuple(reduced_axes(node))).reshape(node.outputs[0].shape)


# These return views where they can, so that weights are not copied.
MOVEMENTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(RESHAPES, lambda node, x, *_: x.reshape(node.outputs[0].shape)),
    "Expand": lambda node, x, _: np.broadcast_to(x, node.outputs[0].shape),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attrs.get("axis", 0)),
    "Slice": _slice,
    "Tile": lambda node, x, repeats: np.tile(x, repeats),
    "Transpose": lambda node, x: x.transpose(permutation(node)),
}
"""Operators that only move the entries of their first input."""
_STRUCTURAL: dict[str, Callable[..., Any]] = {
    **MOVEMENTS,
    "Concat": lambda node, *xs: np.concatenate(xs, node.attrs["axis"]),
    "ConstantOfShape": lambda node, shape: np.broadcast_to(
        np.reshape(node.attrs.get("value", np.float32(0)), ()), shape.tolist()
    ),
    "Mod": lambda node, a, b: np.fmod(a, b) if node.attrs.get("fmod") else np.mod(a, b),
    "Range": lambda node, start, _, step: (
        start + step * np.arange(node.outputs[0].shape[0], dtype=start.dtype)
    ),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
}


def fold(node: Node) -> list[Array] | None:
    """The node's results, if they are known without running the model."""
    operands = node.operands
    if node.op in _NEVER:
        return None
    if all(value.is_static and 0 in value.dims for value in node.outputs):
        return [np.zeros(value.shape, value.dtype) for value in node.outputs]
    if any(value.data is None for value in operands):
        return None
    _check_size(node)
    arrays = [value.known() for value in operands]
    dtype = node.outputs[0].dtype
    try:
        with np.errstate(all="ignore"):
            if node.op == "Cast" and {arrays[0].dtype.kind, dtype.kind} <= set("biuf"):
                return [arrays[0].astype(dtype, copy=False)]
            if node.op == "Split":
                axis = node.attrs.get("axis", 0)
                ends = np.cumsum([part.shape[axis] for part in node.outputs])
                return np.split(arrays[0], ends[:-1], axis)
            if node.op in _ELEMENTWISE:
                return [np.asarray(_ELEMENTWISE[node.op](*arrays), dtype)]
            if node.op in _STRUCTURAL:
                return [np.asarray(_STRUCTURAL[node.op](node, *arrays), dtype)]
    except (IndexError, ValueError) as error:
        raise Unsupported(f"it fails on its constant inputs ({error})") from None
    return _run(node)


def _check_size(node: Node) -> None:
    read = sum(value.known().nbytes for value in node.operands)
    written = sum(math.prod(v.shape) * v.dtype.itemsize for v in node.outputs if v.is_static)
    if written > read + MAX_GROWTH_BYTES:
        raise Unsupported(
            f"its constant takes {written >> 20} MiB; the limit is {MAX_GROWTH_BYTES >> 20} MiB",
            "Check the shapes of the samples and pins.",
        )


def _run(node: Node) -> list[Array] | None:
    """Ask ONNX Runtime. What it lacks stays a node, and folds once it is decomposed."""
    graph = Graph({}, {f"y{i}": value for i, value in enumerate(node.outputs)})
    try:
        return list(open_session(to_onnx(graph, _RUNTIME_OPSET), threads=1).run(None, {}))
    except Exception:  # ONNX Runtime's errors share no other base class.
        return None
