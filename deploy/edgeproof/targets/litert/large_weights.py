"""Weights too large for one GPU buffer, such as a language model's vocabulary, cut into parts.

The delegate turns down the whole model for such a table or matrix, and returns zeros for such a
convolution. Each part gives some of the result's channels or rows, so no value changes.
"""

import math
from functools import partial

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import unsqueeze
from edgeproof.graph.decompose.gathers import from_start
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import rewrite
from edgeproof.layout.lowering import is_static
from edgeproof.targets.litert.large_activations import in_strips

_LANES, _BLOCK = 4, 64  # The GPU pads a weight's input and result channels to multiples of these.


def within_buffers(graph: Graph, most_bytes: int, *, half: bool) -> Graph:
    most_entries = most_bytes // (2 if half else 4)
    return in_strips(rewrite(graph, partial(_split, most_entries)), most_entries)


def _split(most_entries: int, node: Node) -> Value | None:
    if not (axes := _channel_axes(node)) or not is_static(node):
        return None
    index, axis, result_axis = axes
    weight, inputs = node.operands[index], list(node.operands)
    if weight.data is None or not weight.data.size:
        return None
    channels = weight.shape[axis]
    each = math.prod(_padded(n) if i < 2 else n for i, n in enumerate(weight.shape) if i != axis)
    width = most_entries // each // _BLOCK * _BLOCK
    if not 0 < width < channels:
        return None
    if node.op == "Gather":
        return _looked_up(weight, node.operands[1], width)
    parts = []
    for start in range(0, channels, width):
        kept = range(channels)[start : start + width]
        inputs[index] = ops.select(weight, {axis: kept})
        if bias := argument(node, 2):
            inputs[2] = ops.select(bias, {0: kept})
        parts.append(op(node.op, *inputs, **node.attrs))
    return ops.concat(parts, result_axis)


def _looked_up(table: Value, indices: Value, rows: int) -> Value:
    """A table is cut by rows, as is an output layer that is tied to it, so they share parts."""
    every = range(table.shape[0])
    indices, found = from_start(indices, len(every)), None
    for start in every[::rows]:
        kept = every[start : start + rows]
        within = op("Min", op("Max", indices - start, 0), len(kept) - 1)
        part = op("Gather", ops.select(table, {0: kept}), within)
        is_here = op("GreaterOrEqual", unsqueeze(indices, -1), start)
        found = part if found is None else op("Where", is_here, part, found)
    assert found
    return found


def _padded(channels: int) -> int:
    return -(-channels // _LANES) * _LANES


def _channel_axes(node: Node) -> tuple[int, int, int] | None:
    """Which operand is the weight, its axis of result channels, and that axis in the result."""
    if node.op == "Conv" and node.attrs.get("group", 1) == 1:
        return 1, 0, 1
    if node.op == "MatMul" and node.operands[1].rank == 2:
        return 1, 1, -1
    if node.op == "Gather" and node.operands[0].rank == 2 and node.attrs.get("axis", 0) in (0, -2):
        return 0, 0, -1
    return None
