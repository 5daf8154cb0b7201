"""Other spellings of a node, for what only TensorRT minds."""

import math

import numpy as np

from edgeproof.graph import build, ops
from edgeproof.graph.arguments import argument, reduced_axes
from edgeproof.graph.build import op, typed_node
from edgeproof.graph.decompose.forms import is_float, unsqueeze
from edgeproof.graph.dispatch import Table
from edgeproof.graph.families import QDQ
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.graph.protos import read_attribute, schema
from edgeproof.graph.rewrite import Replacement
from edgeproof.targets.tensorrt.parser.rules import MAX_TOP_K

_respells = Table()

_MISREAD_DEFAULTS = {
    **dict.fromkeys(QDQ, ("axis",)),
    "RoiAlign": ("sampling_ratio", "coordinate_transformation_mode"),
    "Selu": ("alpha", "gamma"),
    "Trilu": ("upper",),
}
"""The parser has defaults of its own for these: without `upper`, it takes the lower triangle."""
_MISREAD_IF_GIVEN = {
    "GridSample": ("mode", "linear"),
    **dict.fromkeys(("ScatterElements", "ScatterND"), ("reduction", "none")),
}
"""Defaults that must go unsaid: "linear" is silently nearest, and "none" is refused before 10.9."""
_MOST_COMPARISONS = 1 << 24


def with_defaults(node: Node) -> Replacement:
    if node.op == "Slice" and not argument(node, 3) and node.operands[1].is_static:
        axes = constant(range(node.operands[1].shape[0]), node.operands[1].dtype)
        inputs = [*node.inputs[:3], axes, *node.inputs[4:]]
        return typed_node(node.op, inputs, node.attrs, node.outputs).outputs
    if (said := _MISREAD_IF_GIVEN.get(node.op)) and node.attrs.get(said[0]) == said[1]:
        attrs = {key: value for key, value in node.attrs.items() if key != said[0]}
        return typed_node(node.op, node.inputs, attrs, node.outputs).outputs
    missing = [key for key in _MISREAD_DEFAULTS.get(node.op, ()) if key not in node.attrs]
    if not missing or not (definition := schema(node.op)):
        return None
    defaults = {key: read_attribute(definition.attributes[key].default_value) for key in missing}
    if node.op in QDQ and node.operands[0].rank < 2:
        defaults["axis"] = 0
    return typed_node(node.op, node.inputs, {**node.attrs, **defaults}, node.outputs).outputs


def respelled(node: Node) -> Replacement:
    """The same results from nodes that the parser takes, if there is such a form."""
    return _respells.apply(node, node) if node.op in _respells else None


@_respells("Shape")
def _part_of_shape(_: Node, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.select(op("Shape", x), {0: range(x.rank)[start:end]})


@_respells("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def _reduction(node: Node, x: Value, axes: Value | None = None, **attrs: int) -> Value | None:
    if x.dtype == bool:
        return op("Greater", op(node.op, ops.cast(x, np.int32), axes, **attrs), 0)
    return x if (axes is None or axes.data is not None) and not reduced_axes(node) else None


@_respells("Compress")
def _compress(_: Node, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    chosen = op("Squeeze", op("NonZero", condition), [0])
    return op("Gather", ops.reshape(x, [-1]) if axis is None else x, chosen, axis=axis or 0)


@_respells("Mod")
def _floored_remainder(_: Node, a: Value, b: Value, *, fmod: int = 0) -> Value:
    rest = op("Mod", a, b, fmod=1)
    return op("Where", op("Less", op("Sign", rest) * op("Sign", b), 0), rest + b, rest)


@_respells("MatMul")
def _vector_product(_: Node, a: Value, b: Value) -> Value | None:
    return op("Squeeze", op("Unsqueeze", a, [0]) @ b, [-2]) if a.rank == 1 else None


@_respells("Relu")
def _rectified_integers(_: Node, x: Value) -> Value | None:
    return None if is_float(x) else op("Max", x, 0)


@_respells("Sign")
def _sign_of_integers(_: Node, x: Value) -> Value | None:
    return None if is_float(x) else op("Min", x if x.dtype.kind == "u" else op("Max", x, -1), 1)


@_respells("ArgMax")
def _largest_integer(node: Node, x: Value, *, axis: int = 0, **_: int) -> Value | None:
    """A cast to float32 would make large neighbours equal."""
    if is_float(x):
        return None
    is_largest = op("Equal", x, ops.reduce("Max", x, [axis]))
    return op("ArgMax", ops.cast(is_largest, np.float32), **node.attrs)


@_respells("TopK")
def _top_k(
    _: Node, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Replacement:
    axis %= x.rank
    keys = x if is_float(x) else _float_keys(x, axis)
    is_long = k.data is not None and k.data.item() > MAX_TOP_K
    if keys is None or (keys is x and not is_long):
        return None
    if is_long:
        indices = _picked_in_rounds(keys if largest else -keys, k.ints()[0], axis)
    else:
        indices = build.ops("TopK", 2, keys, k, axis=axis, largest=largest)[1]
    return [op("GatherElements", x, indices, axis=axis), indices]


def _float_keys(x: Value, axis: int) -> Value | None:
    """Each wide integer stands as the number of those that are smaller, which float32 holds."""
    if x.dtype.itemsize > 2:
        if not x.is_static or math.prod(x.shape) * x.shape[axis] > _MOST_COMPARISONS:
            return None
        is_above = op("Greater", unsqueeze(x, axis + 1), unsqueeze(x, axis))
        x = ops.reduce("Sum", ops.cast(is_above, np.int32), [axis + 1], keep=False)
    return ops.cast(x, np.float32)


def _picked_in_rounds(keys: Value, count: int, axis: int) -> Value:
    """What a round picks is put below every key, minus infinity included, for the next."""
    keys, rounds = op("Max", keys, np.finfo(keys.dtype).min), []
    for done in range(0, count, MAX_TOP_K):
        picks = build.ops("TopK", 2, keys, [min(MAX_TOP_K, count - done)], axis=axis)[1]
        spent = op("Expand", constant(-np.inf, keys.dtype), op("Shape", picks))
        keys = op("ScatterElements", keys, picks, spent, axis=axis)
        rounds.append(picks)
    return ops.concat(rounds, axis)
