"""Weights moved onto their int8 grid so that the errors cancel on typical inputs.

They stay floats. A target that rounds them, with a scale for each output, finds these very codes.
"""

from collections.abc import Collection, Iterable
from functools import partial

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.ir import Array, Graph, Node, Value
from edgeproof.graph.rewrite import rewrite_at
from edgeproof.precision.int8.layers import Layer
from edgeproof.precision.weights.channels import LEVELS, weight_scales
from edgeproof.precision.weights.compensation import compensated
from edgeproof.precision.weights.statistics import observed
from edgeproof_runners.base import Arrays

_WIDEST_PATCH = 1200  # Past this a Gram matrix is too dear, and each tap is rounded on its own.
_PATCH_STRIDE = 3  # Neighbouring patches say much the same.


def with_rounded_weights(graph: Graph, samples: Iterable[Arrays], kept: Collection[str]) -> Graph:
    high = _near(graph, kept)
    layers = {
        _rows(layer): layer
        for layer in filter(None, map(Layer.of, graph.nodes))
        if layer.groups == 1 and layer.node not in high
        if layer.node.operands[0].is_static and graph.uses[layer.node.operands[1]] == 1
    }
    rules = {
        layers[x].node: partial(_with_weights, _rounded(layers[x].weights, inputs.gram))
        for x, inputs in observed(graph, list(layers), samples, with_gram=True)
        if inputs.count and inputs.gram is not None
    }
    return rewrite_at(graph, rules)


def _near(graph: Graph, kept: Collection[str]) -> set[Node]:
    """The named nodes, and the layers that read them: the plan may leave those in float too."""
    found: set[Node] = set()
    for node in graph.nodes:
        makers = (x.node for x in node.operands if x.node in found and x.node)
        if node.origin.name in kept or any(
            m.origin.name in kept or not Layer.of(m) for m in makers
        ):
            found.add(node)
    return found


def _rows(layer: Layer) -> Value:
    """What the weights multiply, along the last axis: patches, or else single pixels."""
    (x, w), attrs = layer.node.operands[:2], layer.node.attrs
    _, channels, taps = layer.weights.shape
    if taps > 1 and channels * taps <= _WIDEST_PATCH:
        picks = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *w.shape[2:])
        is_large = min(x.shape[2:]) > 8 * _PATCH_STRIDE
        strides = [_PATCH_STRIDE if is_large else 1] * (x.rank - 2)
        x = op("Conv", x, picks, **{**attrs, "group": channels, "strides": strides})
    others = (axis for axis in range(x.rank) if axis != layer.axis)
    return op("Transpose", x, perm=[*others, layer.axis])


def _rounded(weights: Array, gram: Array) -> Array:
    steps = weight_scales(weights, 0)
    parts = weights.reshape(len(weights), len(gram), -1).transpose(0, 2, 1)
    each = steps[:, 0].repeat(parts.shape[1], axis=0)
    codes = compensated(parts.reshape(-1, len(gram)), each, gram, -LEVELS, LEVELS)
    result = codes.reshape(parts.shape).transpose(0, 2, 1).reshape(weights.shape) * steps
    # The largest weight sets the scale, so it must stay as it is.
    is_peak = np.abs(weights) == np.abs(weights).max((1, 2), keepdims=True)
    return np.where(is_peak, weights, result)


def _with_weights(weights: Array, node: Node) -> Value | None:
    layer = Layer.of(node)
    return layer.remade(node.operands[0], weights) if layer else None
