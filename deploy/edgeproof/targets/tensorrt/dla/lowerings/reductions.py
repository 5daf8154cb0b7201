"""Operators that look along axes: reductions, Softmax and its kin, and normalizations."""

from typing import Any

import numpy as np

from edgeproof.graph import build, ops
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.build import op
from edgeproof.graph.ir import Value
from edgeproof.layout.order import only, plain, resized, without
from edgeproof.layout.views import View
from edgeproof.targets.tensorrt.dla.builder import Builder, TensorView, lowers
from edgeproof.targets.tensorrt.dla.lowerings.movement import along


@lowers("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def reduce(
    b: Builder,
    x: Value,
    _: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> TensorView:
    view, axes = b.view(x), reduced_axes(b.node)
    grid = b.grids.by_kind(view, axes)
    if dimensions := [i for i, group in enumerate(grid) if only(group, axes)]:
        result = ops.reduce(b.node.op.removeprefix("Reduce"), b.realize(view, grid), dimensions)
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
        view = View.of(result, kept, tuple(without(group, axes) for group in grid))
    return b.reshape(view, b.node.outputs[0].shape)


@lowers("Softmax", "LogSoftmax")
def softmax(b: Builder, x: Value, *, axis: int = -1) -> TensorView:
    return along(b, b.view(x), axis % x.rank, lambda tensor, at: op(b.node.op, tensor, axis=at))


@lowers("ArgMax", "ArgMin")
def arg_extreme(
    b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, **attrs: Any
) -> TensorView:
    def search(tensor: Value, at: int) -> Value:
        return op(b.node.op, tensor, axis=at, keepdims=1, **attrs)

    return b.reshape(along(b, b.view(x), axis % x.rank, search), b.node.outputs[0].shape)


@lowers("CumSum")
def cumulative_sum(b: Builder, x: Value, axis: Value, **attrs: Any) -> TensorView:
    own = axis.ints()[0] % x.rank
    return along(b, b.view(x), own, lambda tensor, at: op("CumSum", tensor, at, **attrs))


@lowers("TopK")
def top_k(b: Builder, x: Value, k: Value, *, axis: int = -1, **attrs: Any) -> list[TensorView]:
    axis, (count,) = axis % x.rank, k.ints()
    grid, at = b.grids.around(b.view(x), axis)
    results = build.ops("TopK", 2, b.realize(b.view(x), grid), [count], axis=at, **attrs)
    return [b.result(result, resized(grid, at, axis, count)) for result in results]


@lowers("LayerNormalization")
def layer_norm(
    b: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, **attrs: Any
) -> TensorView:
    view, axes = b.view(x), range(axis % x.rank, x.rank)
    lead, order = b.grids.peel(view.order, axes)
    rows, last = without(order, axes), only(order, axes)
    grid = (lead, *b.grids.pair(rows), last)
    parameters = [
        b.realize(View.of(np.broadcast_to(value.known(), x.shape), x.shape), (last,))
        for value in (scale, bias)
        if value
    ]
    return b.result(op(b.node.op, b.realize(view, grid), *parameters, axis=3, **attrs), grid)


@lowers("InstanceNormalization")
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, **attrs: Any) -> TensorView:
    view = b.view(x)
    places, stored = without(view.order, [0, 1]), view.stored_grid
    grid = (plain(x.shape, [0]), plain(x.shape, [1]), *b.grids.pair(places))
    if stored and stored[:2] == grid[:2]:
        grid = stored
    parameters = [b.restored(value) for value in (scale, bias)]
    return b.result(op(b.node.op, b.realize(view, grid), *parameters, **attrs), grid)
