"""Scales from a source that was quantized already."""

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Array, Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite
from edgeproof.precision.ranges import Range


def take_scales(graph: Graph) -> tuple[Graph, dict[str, Range]]:
    """Strip 8-bit Q/DQ, and return each pair's range.

    Before:  x -> QuantizeLinear -> DequantizeLinear -> y
    After:   x -> y, or x -> Relu -> y where the range starts at 0

    Quantizers drop a ReLU that the range implies, and a symmetric range would not imply it.
    """
    ranges: dict[str, Range] = {}

    def strip(node: Node) -> Value | None:
        if node.op != "DequantizeLinear" or node.attrs.get("block_size"):
            return None
        codes, *parameters = node.operands
        if any(value.data is None for value in parameters):
            return None
        if codes.data is not None:
            return constant(_dequantized(node), node.outputs[0].dtype)
        first = codes.made_by("QuantizeLinear")
        if not first or codes.dtype not in (np.int8, np.uint8) or not _same_grid(first, node):
            return None
        scale, zero = (array.item() for array in _parameters(node))
        limits = np.iinfo(codes.dtype)
        x = first.operands[0]
        name = x.name or node.origin.name
        if zero == limits.min and not _never_negative(x):
            x, name = op("Relu", x), f"{name}/relu"
        x.name = name
        ranges[name] = Range((limits.min - zero) * scale, (limits.max - zero) * scale)
        return x

    stripped = rewrite(graph, strip)
    # A reshape or a transpose may leave no tensor of its own, so its range is its input's too.
    for node in reversed(stripped.nodes):
        is_shuffle = node.op in RESHAPES or node.op == "Transpose"
        if is_shuffle and node.outputs[0].name in ranges and node.operands[0].name:
            ranges.setdefault(node.operands[0].name, ranges[node.outputs[0].name])
    return stripped, ranges


def _parameters(node: Node) -> tuple[Array, Array]:
    scale, *zero = (value.known() for value in node.operands[1:])
    return scale, zero[0] if zero else np.zeros_like(scale, int)


def _same_grid(first: Node, second: Node) -> bool:
    if any(value.data is None for value in first.operands[1:]):
        return False
    pairs = zip(_parameters(first), _parameters(second))
    return all(a.size == b.size == 1 and a.item() == b.item() for a, b in pairs)


def _dequantized(node: Node) -> Array:
    codes = node.operands[0].known()
    scale, zero = _parameters(node)
    shape = [1] * codes.ndim
    if scale.size > 1:
        shape[node.attrs.get("axis", 1)] = -1
    return (codes.astype(np.float32) - zero.astype(np.float32).reshape(shape)) * scale.reshape(
        shape
    )


def _never_negative(x: Value) -> bool:
    while node := x.made_by("MaxPool", "AveragePool", "GlobalAveragePool", "Transpose", *RESHAPES):
        x = node.operands[0]
    return bool(x.made_by("Relu", "Sigmoid", "Softmax"))
