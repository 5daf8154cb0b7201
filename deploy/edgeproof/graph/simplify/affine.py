"""Constant factors and offsets, folded into the weights that come before them.

Before:  Conv(x, w, b) -> BatchNormalization -> Mul(0.5)
After:   Conv(x, w', b')
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import standing_for, typed_node
from edgeproof.graph.families import BROADCASTING, RESHAPES
from edgeproof.graph.ir import Array, Graph, Node, Origin, Value, constant
from edgeproof.graph.rewrite import rewrite_with_uses
from edgeproof.graph.weights import MIN_SHARED_BYTES

# Weights are not pushed out of this range, in which half precision holds them well.
SAFE_PEAKS = 2.0**-9, 2.0**15
_MAX_REACH = 12
_ROUNDING = {"Round", "Floor", "Ceil"}


def fold_affine(graph: Graph) -> Graph:
    exact, shared = _rounded_next(graph), _shared_weights(graph)

    def rule(node: Node, uses: Counter[Value]) -> Value | None:
        try:
            found = None if node.origin in exact else _as_affine(node)
            return found and _Folder(uses, shared).absorb(*found, _MAX_REACH)
        except Unsupported:  # An operand is only known at run time.
            return None

    return rewrite_with_uses(graph, rule)


def _rounded_next(graph: Graph) -> set[Origin]:
    """The arithmetic that leads into a rounding, where the last bit can decide a whole step."""
    found: set[Origin] = set()
    wanted: set[Value] = set()
    for node in reversed(graph.nodes):
        truncates = node.op == "Cast" and node.outputs[0].dtype.kind in "iu"
        if node.op in _ROUNDING or truncates:
            wanted.update(node.operands)
        elif node.op in BROADCASTING | RESHAPES | {"Clip"} and node.outputs[0] in wanted:
            found.add(node.origin)
            wanted.update(node.operands)
    return found


def _shared_weights(graph: Graph) -> set[Value]:
    """Those whose memory several nodes read, in any shape. Scaling one would make a copy."""
    large = [x for x in graph.uses if x.data is not None and x.data.nbytes >= MIN_SHARED_BYTES]
    reads = Counter(x.known().ctypes.data for x in large for _ in range(graph.uses[x]))
    return {x for x in large if reads[x.known().ctypes.data] > 1}


def _as_affine(node: Node) -> tuple[Value, Array, Array] | None:
    """x, and the factor and offset that a node applies to it, at x's rank."""
    y = node.outputs[0]
    if y.dtype != np.float32 or len(node.outputs) > 1:
        return None
    if node.op == "BatchNormalization" and not node.attrs.get("training_mode"):
        x = node.operands[0]
        shape = (-1,) + (1,) * (x.rank - 2)
        scale, bias, mean, variance = (v.known().reshape(shape) for v in node.operands[1:])
        factor = scale / np.sqrt(variance + np.float32(node.attrs.get("epsilon", 1e-5)))
        offset = bias - mean * factor
    elif node.op in ("Add", "Sub", "Mul", "Div"):
        x, other = node.operands
        if x.data is not None and node.op in ("Add", "Mul"):
            x, other = other, x
        value, one, zero = other.known(), np.ones(()), np.zeros(())
        if node.op == "Div" and not value.all():
            return None
        if node.op in ("Add", "Sub"):
            factor, offset = one, value if node.op == "Add" else -value
        else:
            factor, offset = value if node.op == "Mul" else 1 / value, zero
    else:
        return None
    # A huge offset is a mask, or is there to round: neither may be merged with the next.
    if x.dims != y.dims or not (np.isfinite(factor).all() and (abs(offset) < SAFE_PEAKS[1]).all()):
        return None
    return x, _at_rank(factor, x.rank), _at_rank(offset, x.rank)


def _at_rank(array: Array, rank: int) -> Array:
    shape = () if np.size(array) == 1 else np.shape(array)
    return np.asarray(array, np.float32).reshape((1,) * (rank - len(shape)) + shape)


def _per_channel(array: Array, axis: int, count: int) -> Array:
    if array.size != array.shape[axis]:
        raise Unsupported("it varies along another axis")
    return np.broadcast_to(array.ravel(), count)


def scaled_weights(weights: Array, factor: Array) -> Array:
    if (factor == 1).all():
        return weights
    result = weights * factor
    before, after = (max(array.max(), -array.min()) for array in (weights, result))
    if not min(before, SAFE_PEAKS[0]) <= after <= max(before, SAFE_PEAKS[1]):
        raise Unsupported("the weights would leave half precision's range")
    return result


def _remade(node: Node, inputs: Sequence[Value | Array | None], **changes: float) -> Value:
    values = [x if x is None or isinstance(x, Value) else constant(x, np.float32) for x in inputs]
    with standing_for(node.origin):
        return typed_node(node.op, values, {**node.attrs, **changes}, node.outputs).outputs[0]


class _Folder:
    def __init__(self, uses: Counter[Value], shared: set[Value]) -> None:
        self._uses, self._shared = uses, shared

    def absorb(self, x: Value, factor: Array, offset: Array, reach: int) -> Value | None:
        """x * factor + offset with no more nodes than x has, if that can be done."""
        if (factor == 1).all() and not offset.any():
            return x
        node = x.node
        if node is None or self._uses[x] > 1 or len(node.outputs) > 1 or not reach:
            return None
        if (factor != 1).any() and not self._shared.isdisjoint(node.operands):
            return None
        try:
            if node.op in ("Conv", "ConvTranspose", "Gemm"):
                return _into_layer(node, factor, offset)
            if node.op == "LayerNormalization":
                return _into_norm(node, factor, offset)
            if found := _as_affine(node):
                return self._into_arithmetic(node, found, factor, offset, reach)
            return None if offset.any() else self._into_linear(node, factor, reach)
        except Unsupported:
            return None

    def _into_arithmetic(
        self, node: Node, own: tuple[Value, Array, Array], factor: Array, offset: Array, reach: int
    ) -> Value | None:
        x, own_factor, own_offset = own
        largest = max(array.size for array in (own_factor, own_offset, factor, offset))
        if np.broadcast(own_factor, own_offset, factor, offset).size > largest:
            return None
        if node.op in ("Add", "Sub"):
            scaled = self.absorb(x, factor, np.zeros_like(factor), reach - 1)
            with standing_for(node.origin):
                return scaled and scaled + (own_offset * factor + offset)
        if node.op == "BatchNormalization" or offset.any():
            return None
        both = scaled_weights(own_factor, factor)
        with standing_for(node.origin):
            return x if (both == 1).all() else x * both

    def _into_linear(self, node: Node, factor: Array, reach: int) -> Value | None:
        """A factor passes back through a product, and a single number through any relabelling."""
        first, *rest = node.inputs
        if first is None or node.op not in RESHAPES | {"Transpose", "MatMul"}:
            return None
        if node.op == "MatMul" and (w := node.operands[1]).data is not None and w.rank > 1:
            return _remade(
                node, [first, scaled_weights(w.data, _per_channel(factor, -1, w.shape[-1]))]
            )
        if factor.size > 1:
            return None
        number = _at_rank(factor, first.rank)
        if scaled := self.absorb(first, number, np.zeros_like(number), reach - 1):
            return _remade(node, [scaled, *rest])
        # Attention's scores outnumber its queries, and overflow sooner.
        if node.op == "MatMul" and np.prod(first.shape) < np.prod(node.outputs[0].shape):
            return _remade(node, [first * number, *rest]) if 2**-6 < abs(number) < 1 else None
        return None


def _into_layer(node: Node, factor: Array, offset: Array) -> Value:
    x, w = node.operands[:2]
    count, given = Value(x.dtype, node.outputs[0].dims[1:2]).shape[0], argument(node, 2)
    factor, offset = (_per_channel(array, 1, count) for array in (factor, offset))
    if node.op == "Gemm":
        along_weights = factor[:, None] if node.attrs.get("transB") else factor
    elif node.op == "Conv":
        along_weights = factor.reshape(-1, *[1] * (w.rank - 1))
    else:  # ConvTranspose has [inputs, outputs of one group, ...].
        by_group = factor.reshape(node.attrs.get("group", 1), -1, *[1] * (w.rank - 2))
        along_weights = by_group.repeat(w.shape[0] // len(by_group), axis=0)
    bias = given.known() * node.attrs.get("beta", 1) if given else 0
    weights = w if (factor == 1).all() else scaled_weights(w.known(), along_weights)
    changes = {"beta": 1.0} if node.op == "Gemm" else {}
    return _remade(node, [x, weights, bias * factor + offset], **changes)


def _into_norm(node: Node, factor: Array, offset: Array) -> Value | None:
    x, scale, bias = node.operands[0], node.operands[1].known(), argument(node, 2)
    axis = node.attrs.get("axis", -1) % x.rank
    if scale.shape != x.dims[axis:] or any(
        max(a.shape[:axis], default=1) > 1 for a in (factor, offset)
    ):
        return None
    factor, offset = (array.reshape(array.shape[axis:]) for array in (factor, offset))
    shift = np.broadcast_to((bias.known() if bias else 0) * factor + offset, scale.shape)
    return _remade(node, [x, scaled_weights(scale, factor), shift])
