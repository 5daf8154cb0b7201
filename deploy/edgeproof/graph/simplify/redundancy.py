"""Nodes that do nothing, or nothing new."""

from collections.abc import Hashable

import numpy as np

from edgeproof.graph.arguments import permutation, slice_ranges
from edgeproof.graph.families import RANDOM, RESHAPES
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.protos import schema

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_MAX_COMPARED_SIZE = 16


def without_effect(node: Node) -> Value | None:
    """The operand that a node returns unchanged."""
    y = node.outputs[0]
    if len(node.outputs) > 1 or not node.operands:
        return None
    x = node.operands[0]
    if node.op in ("Add", "Mul") and x.data is not None:
        x = node.operands[1]
    if (x.dims, x.dtype) != (y.dims, y.dtype):
        return None
    return x if _keeps_values(node, x) else None


def _keeps_values(node: Node, x: Value) -> bool:
    if node.op in _NEUTRAL:
        other = node.operands[1 if x is node.operands[0] else 0]
        return other.data is not None and bool((other.data == _NEUTRAL[node.op]).all())
    if node.op == "Transpose":
        return permutation(node) == tuple(range(x.rank))
    if node.op == "Pad":
        return not any(node.operands[1].ints())
    if node.op == "Slice":
        return x.is_static and all(kept.step > 0 for kept in slice_ranges(node).values())
    if node.op in RESHAPES | {"Concat", "Expand", "Tile"}:
        return x.is_static
    return node.op in ("Cast", "Identity")


class Twins:
    """Finds nodes that repeat an earlier one, as masks and position tables do in each layer."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, Node] = {}

    def earlier(self, node: Node) -> tuple[Value, ...] | None:
        opaque = any(isinstance(value, Graph | np.ndarray) for value in node.attrs.values())
        # A node that reads only constants could be matched from inside another graph.
        closed = all(value.data is not None for value in node.operands)
        if opaque or closed or node.op in RANDOM | {"Dropout"} or not schema(node.op):
            return None
        inputs, attrs = tuple(map(_identity, node.inputs)), frozenset(node.attrs.items())
        first = self._seen.setdefault((node.op, inputs, attrs, len(node.outputs)), node)
        return None if first is node else first.outputs


def _identity(value: Value | None) -> Hashable:
    if value is None or value.data is None or value.data.size > _MAX_COMPARED_SIZE:
        return value
    return value.dtype, value.dims, value.data.tobytes()
