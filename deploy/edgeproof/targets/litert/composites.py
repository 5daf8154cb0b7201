"""Norms as the composites that LiteRT-LM fuses. Plain LiteRT's Linux build crashes on them.

Its composite for attention is left out: that takes a cache by position first, and transposes all
of it for each token.
"""

from collections import Counter

import numpy as np

from edgeproof.graph.arguments import argument, reduced_axes
from edgeproof.graph.build import typed_node
from edgeproof.graph.ir import Array, Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite_with_uses
from edgeproof.graph.simplify.idioms import radicand
from edgeproof.graph.simplify.terms import chain, multiple, polynomial
from edgeproof.targets.litert.lowerings.generation import FUSED_NORM


def with_fused_norms(graph: Graph) -> Graph:
    return rewrite_with_uses(graph, _fused)


def _fused(node: Node, uses: Counter[Value]) -> Value | None:
    y = node.outputs[0]
    if y.dtype != np.float32 or len(node.outputs) > 1 or not y.rank:
        return None
    if node.op in ("LayerNormalization", "RMSNormalization"):
        x, scale, bias = *node.operands[:2], argument(node, 2)
        shift = [bias or constant(np.float32(0))] * (node.op == "LayerNormalization")
        parameters = [_by_channel(each, x) for each in (scale, *shift)]
        is_last = node.attrs.get("axis", -1) % x.rank == x.rank - 1
        if is_last and all(each is not None for each in parameters):
            return _norm(x, node.attrs.get("epsilon", 1e-5), *parameters)
    if node.op == "Div":
        return _rms_norm(node.operands[0], radicand(node.operands[1], 0.5))
    for a, b in (node.operands, node.operands[::-1]) if node.op == "Mul" else ():
        norm, factor = a.made_by(FUSED_NORM), _by_channel(b, a)
        if norm and factor is not None and uses[a] == 1:
            x, *own = norm.operands
            return _norm(x, norm.attrs["epsilon"], *(each.known() * factor for each in own))
        if found := _rms_norm(a, radicand(b, -0.5)):
            return found
    return None


def _by_channel(parameter: Value, x: Value) -> Array | None:
    data = parameter.data
    if data is None or data.ndim > x.rank or data.size not in (1, *data.shape[-1:]):
        return None
    return np.broadcast_to(data.ravel(), x.shape[-1:]) if data.size in (1, x.shape[-1]) else None


def _rms_norm(x: Value, spread: Value | None) -> Value | None:
    """x / sqrt(mean(x²) + epsilon)"""
    square = spread and list(chain(spread))[-1]
    mean = square and square.made_by("ReduceMean")
    if not spread or not square or not mean or square.dims != (*x.dims[:-1], 1):
        return None
    line = polynomial(spread, square)
    is_sum = line is not None and line[1:].tolist() == [1] and line[0] >= 0
    if line is None or not is_sum or reduced_axes(mean) != [x.rank - 1]:
        return None
    if multiple(mean.operands[0], x, [0, 0, 1]) != 1:
        return None
    return _norm(x, float(line[0]), np.ones(x.shape[-1]))


def _norm(x: Value, epsilon: float, *parameters: Array | None) -> Value:
    constants = [constant(np.array(each), np.float32) for each in parameters]
    return typed_node(FUSED_NORM, [x, *constants], {"epsilon": epsilon}, [x]).outputs[0]
