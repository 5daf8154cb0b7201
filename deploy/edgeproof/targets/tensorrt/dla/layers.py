"""The last rewrites, for the layers that TensorRT's parser makes, which are what the DLA sees."""

import math
from collections import Counter
from collections.abc import Container
from functools import cache

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, is_steered_by_constants, windows
from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.half import LARGEST_HALF, overflows, peak
from edgeproof.graph.ir import Array, Graph, Node, Origin, Value, constant
from edgeproof.graph.rewrite import Replacement, rewrite, rewrite_with_uses
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.rules import (
    buffer_banks,
    constant_layers,
    meets_reshape,
    objection,
)
from edgeproof.targets.tensorrt.dla.shuffles import divisors

_FEWEST_AVERAGED = 16
_LEAST_PEAK = 2.0**-9  # Smaller weights lose digits in half precision.
_PLAIN = {"epsilon": 0.0}


def with_scales(graph: Graph, dla: Dla, on_gpu: Container[Origin] = ()) -> Graph:
    """A constant for each channel goes into the layer before it, or becomes a Scale layer.

    Before:  x -> Mul(k) -> Add(b)
    After:   x -> BatchNormalization(k, b, mean 0, variance 1)
    """

    def rule(node: Node, uses: Counter[Value]) -> Value | None:
        affine = _by_channel(node)
        if not affine or node.origin in on_gpu or objection(node, dla):
            return None
        x, factor, offset = affine
        earlier = x.node if x.node and uses[x] == 1 and x.node.origin not in on_gpu else None
        if earlier and earlier.op in ("Conv", "ConvTranspose"):
            is_shared = graph.uses[earlier.operands[1]] > 1 and (factor != 1).any()
            if not is_shared and (folded := _into_convolution(earlier, factor, offset)):
                return folded
        elif earlier and earlier.op == "BatchNormalization" and earlier.attrs == _PLAIN:
            own_factor, own_offset = (value.known() for value in earlier.operands[1:3])
            both = own_factor * factor, own_offset * factor + offset
            if not any(map(overflows, both)):
                return _scale(earlier.operands[0], *both)
        return _scale(x, factor, offset)

    return rewrite_with_uses(graph, rule)


def _by_channel(node: Node) -> tuple[Value, Array, Array] | None:
    """The activation that a node reads, and the factor and offset for each of its channels."""
    if node.op not in ("Add", "Sub", "Mul") or len(constant_layers(node)) != 1:
        return None
    x, other = sorted(node.operands, key=lambda value: value.data is not None)
    data = other.known()
    if x.dims != node.outputs[0].dims or data.ndim != 4 or data.size != data.shape[1]:
        return None
    entries = np.broadcast_to(data.ravel(), x.shape[1])
    ones = np.ones_like(entries)
    if node.op == "Sub":
        return (x, ones, -entries) if x is node.operands[0] else (x, -ones, entries)
    return (x, ones, entries) if node.op == "Add" else (x, entries, np.zeros_like(entries))


def _into_convolution(node: Node, factor: Array, offset: Array) -> Value | None:
    x, w, *bias = node.operands
    if any(value.data is None for value in bias):
        return None
    if (factor != 1).any():
        if w.data is None or node.op != "Conv":
            return None
        w = constant(w.data * factor.reshape(-1, 1, 1, 1))
        if not _LEAST_PEAK <= peak(w.known()) <= LARGEST_HALF:
            return None
    shift = constant(bias[0].known() * factor + offset if bias else offset)
    with standing_for(node.origin):
        return op(node.op, x, w, shift, **node.attrs)


def _scale(x: Value, factor: Array | float = 1, offset: Array | float = 0) -> Value:
    vectors = (
        constant(np.broadcast_to(np.ravel(entries), x.shape[1]), x.dtype)
        for entries in (factor, offset, 0, 1)
    )
    return op("BatchNormalization", x, *vectors, **_PLAIN)


def without_constants(graph: Graph, dla: Dla) -> Graph:
    """Any other constant operand becomes a layer's result, so that the build needs no fallback.

    Before:  Add(x, k)
    After:   Add(x, Reshape(Conv(one element of x, weights 0, bias k)))
    """

    @cache
    def seed(x: Value) -> Value:
        """Finite and never zero, so that it can be multiplied by 0, and has an int8 scale."""
        return op("Sigmoid", ops.select(x, dict.fromkeys((1, 2, 3), range(1))))

    def made(value: Value, x: Value) -> Value:
        data = value.known()
        row = data[:1] if data.ndim == 4 else data.reshape((1,) * (4 - data.ndim) + data.shape)
        block = _block(row.size, dla)
        if block is None or not np.isfinite(data).all() or not (data == row).all():
            return value
        if block == (1, 1):
            y = op("Conv", seed(x), np.zeros((row.size, 1, 1, 1), x.dtype), constant(row.ravel()))
        else:
            one = _scale(seed(x), 0, 1)
            y = op("ConvTranspose", one, constant(row.reshape(1, -1, *block)), strides=block)
        return ops.reshape(y, (x.shape[0], *row.shape[1:]))

    def rule(node: Node) -> Value | None:
        if not (constants := constant_layers(node)):
            return None
        x = next(value for value in node.operands if value.data is None)
        operands = (made(value, x) if value in constants else value for value in node.operands)
        return op(node.op, *operands, **node.attrs)

    return rewrite(graph, rule)


def _block(size: int, dla: Dla) -> tuple[int, int] | None:
    """The smallest kernel that, with a channel for each of the rest, holds so many entries."""
    sides = [n for n in divisors(size) if n <= dla.deconv_kernel]
    blocks = [(h, w) for h in sides for w in sides if size % (h * w) == 0]
    return min((b for b in blocks if size <= dla.size * b[0] * b[1]), key=math.prod, default=None)


def with_lone_reshapes(graph: Graph, dla: Dla) -> Graph:
    """Where a Reshape may not touch a Slice or a Concat, an idle Scale layer stands between."""

    def rule(node: Node) -> Replacement:
        touching = [value for value in node.operands if meets_reshape(value, node)]
        ends = [node, *(value.node for value in touching if value.node)]
        if not touching or any(objection(end, dla) for end in ends):
            return None
        inputs = [_scale(v) if v and v in touching else v for v in node.inputs]
        return typed_node(node.op, inputs, node.attrs, node.outputs).outputs

    return rewrite(graph, rule) if dla.lone_reshapes else graph


def with_static_slices(graph: Graph) -> Graph:
    """Of int64 bounds the parser makes some 25 layers, and a Slice that waits for their results."""
    limits = np.iinfo(np.int32)

    def rule(node: Node) -> Replacement:
        if node.op != "Slice" or not is_steered_by_constants(node):
            return None
        x, starts, ends = node.operands[:3]
        count = starts.shape[0]
        axes, steps = argument(node, 3), argument(node, 4)
        bounds = (starts, ends, axes or constant(range(count)), steps or constant([1] * count))
        narrow = [constant(v.known().clip(limits.min, limits.max), np.int32) for v in bounds]
        return typed_node(node.op, [x, *narrow], node.attrs, node.outputs).outputs

    return rewrite(graph, rule)


def with_averages_as_convolutions(graph: Graph, dla: Dla) -> Graph:
    """In int8 the DLA gives a pool's result the scale of its input, and a convolution's its own.

    The mean of many sparse values is a step or two of the input's scale, so a pool would lose it.
    """

    def rule(node: Node) -> Value | None:
        x = node.operands[0] if node.op == "AveragePool" else None
        if x is None or x.rank != 4 or not (sample := Value(x.dtype, x.dims[1:])).is_static:
            return None
        plane, (channels, _, width) = windows(node), sample.shape
        kernel, strides = [w.kernel for w in plane], [w.stride for w in plane]
        is_plain = all(w.before == 0 and w.reach <= 0 and w.dilation == 1 for w in plane)
        fits = buffer_banks(channels, width, *plane) <= dla.buffer_banks
        if not (is_plain and fits and max(strides) <= dla.conv_stride):
            return None
        if math.prod(kernel) < _FEWEST_AVERAGED:
            return None
        weights = np.full((channels, 1, *kernel), 1 / math.prod(kernel), x.dtype)
        return op("Conv", x, weights, group=channels, kernel_shape=kernel, strides=strides)

    return rewrite(graph, rule)
