"""Arithmetic along axes whose sizes depend on the data."""

from collections.abc import Sequence
from typing import Any

from edgeproof.graph import build, ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import reverse_order
from edgeproof.graph.ir import Node, Value
from edgeproof.graph.sizes import length_of, vector
from edgeproof.graph.trace.containers import Item
from edgeproof.graph.trace.control import ALWAYS
from edgeproof.graph.trace.subgraphs import Trip, roll
from edgeproof.targets.litert.dynamic.table import restates

# Operator -> the inputs whose rows it treats one by one, as rows of its result.
_ROW_BY_ROW = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"), (0,)),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool", "LRN"), (0,)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "GroupNormalization", "Resize"), (0,)),
    "GridSample": (0, 1),
    "RoiAlign": (1, 2),
}


@restates("ArgMax")
def arg_max(
    node: Node, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value | None:
    if node.attrs.keys() == {"axis", "keepdims"} and not keepdims:
        return None
    if select_last_index:
        backwards = op("Slice", x, [-1], [-(2**31)], [axis], [-1])
        return length_of(x, axis) - 1 - op("ArgMax", backwards, axis=axis, keepdims=keepdims)
    found = op("ArgMax", x, axis=axis, keepdims=0)
    return op("Unsqueeze", found, [axis]) if keepdims else found


@restates("Softmax")
def softmax(_: Node, x: Value, *, axis: int = -1) -> Value | None:
    if axis % x.rank == x.rank - 1:
        return None
    return ops.move_axis(op("Softmax", ops.move_axis(x, axis, -1)), -1, axis)


@restates("MatMul")
def matmul(_: Node, x: Value, y: Value) -> Value | None:
    if x.rank == 1:
        return op("Squeeze", op("Unsqueeze", x, [0]) @ y, [-1 if y.rank == 1 else -2])
    return op("Squeeze", x @ op("Unsqueeze", y, [1]), [-1]) if y.rank == 1 else None


@restates("TopK")
def top_k(
    node: Node, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value] | None:
    if not node.attrs:
        return None
    ordered = (lambda value: value) if largest else reverse_order
    values, indices = build.ops("TopK", 2, ordered(ops.move_axis(x, axis, -1)), k)
    return [ordered(ops.move_axis(values, -1, axis)), ops.move_axis(indices, -1, axis)]


@restates(*_ROW_BY_ROW)
def row_by_row(node: Node, *inputs: Value | None, **attrs: Any) -> Value | None:
    """A batch that depends on the data, such as a detector's regions, is taken one at a time."""
    batched = {i: x for i in _ROW_BY_ROW[node.op] if (x := inputs[i])}
    others = [x for i, x in enumerate(inputs) if x and i not in batched]
    rows = [Value(x.dtype, x.dims[1:]) for x in (*batched.values(), *node.outputs)]
    if len(node.outputs) > 1 or not all(x.is_static for x in (*others, *rows)):
        return None
    if node.op == "Resize" and not _keeps_batch(node):
        return None

    def step(index: Value, _: Sequence[Item]) -> Trip:
        row = {i: op("Gather", x, vector([index])) for i, x in batched.items()}
        (y,) = build.make(node.op, [row.get(i, x) for i, x in enumerate(inputs)], attrs, 1)
        return Trip(ALWAYS, (), [op("Squeeze", y, [0])])

    return roll(length_of(next(iter(batched.values()))), ALWAYS, (), step)[1][0]


def _keeps_batch(resize: Node) -> bool:
    axes, scales = resize.attrs.get("axes"), argument(resize, 2)
    if axes:
        return all(axis % resize.operands[0].rank for axis in axes)
    return bool(scales and scales.data is not None and scales.data[0] == 1)
