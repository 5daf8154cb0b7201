"""Convolutions and products with constant weights, seen alike: [outputs, inputs, taps]."""

from dataclasses import dataclass

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.ir import Array, Node, Value, constant


@dataclass(frozen=True)
class Layer:
    node: Node
    weights: Array
    """[outputs, inputs of a group, taps]"""
    groups: int
    axis: int
    """Of the channels, in its input and its result."""

    @classmethod
    def of(cls, node: Node) -> "Layer | None":
        if node.op not in ("Conv", "Gemm", "MatMul") or node.attrs.get("transA"):
            return None
        x, w, *bias = node.operands
        if x.data is not None or x.dtype != np.float32 or any(v.data is None for v in (w, *bias)):
            return None
        data = w.known()
        if node.op == "Conv":
            return cls(node, data.reshape(*data.shape[:2], -1), node.attrs.get("group", 1), 1)
        if w.rank != 2 or x.rank < 2:
            return None
        return cls(node, (data if node.attrs.get("transB") else data.T)[..., None], 1, x.rank - 1)

    def by_input(self, factors: Array) -> Array:
        """A number for each input channel, shaped to multiply the weights."""
        each = factors.reshape(self.groups, -1, 1)
        return each if self.groups == 1 else each.repeat(len(self.weights) // self.groups, axis=0)

    def remade(self, x: Value, weights: Array, bias_factors: Array | float = 1) -> Value:
        _, old, *bias = self.node.operands
        is_turned = self.node.op != "Conv" and not self.node.attrs.get("transB")
        data = weights[..., 0].T if is_turned else weights.reshape(old.shape)
        parameters = (data, *(b.known() * bias_factors for b in bias))
        stored = (constant(np.ascontiguousarray(p), old.dtype) for p in parameters)
        return op(self.node.op, x, *stored, **self.node.attrs)
