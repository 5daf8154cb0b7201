"""Reductions and Softmax."""

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.ir import Value
from edgeproof.layout import frames
from edgeproof.layout.order import resized, sizes, without
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, lowers
from edgeproof.targets.litert.program import BOOL, INT

REDUCERS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "SUM",
}
BOOLEAN_REDUCERS = {"ReduceMax": "REDUCE_ANY", "ReduceMin": "REDUCE_ALL"}


@lowers(*REDUCERS)
def reduce(
    b: Builder,
    x: Value,
    _: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> TensorView:
    view = b.view(x)
    axes = [axis for axis in reduced_axes(b.node) if x.shape[axis] != 1]
    if axes:
        grid = b.grid_by(view, view.order, lambda factor: factor.axis in axes)
        grid = grid or frames.trailing(b, view, axes)
        left = tuple(without(group, axes) for group in grid)
        dimensions = [i for i, group in enumerate(grid) if group and not left[i]]
        code = (BOOLEAN_REDUCERS if x.dtype == BOOL else REDUCERS)[b.node.op]
        tensor = b.realize(view, grid)
        result = b.emit(code, tensor, b.ints(dimensions), shape=sizes(left), keepDims=True)
        view = View.of(result, tuple(1 if a in axes else n for a, n in enumerate(x.shape)), left)
    return b.reshape(view, b.node.outputs[0].shape)


@lowers("ArgMax")
def arg_max(
    b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> TensorView:
    if select_last_index:
        raise Unsupported("LiteRT's ARG_MAX picks the first of equal values")
    axis, shape = axis % x.rank, b.node.outputs[0].shape
    if x.shape[axis] == 1:
        return View.of(np.zeros(shape, INT), shape)
    grid, dimension = frames.isolate_one(b, b.view(x), axis)
    tensor = b.realize(b.view(x), grid)
    left = tensor.shape[:dimension] + tensor.shape[dimension + 1 :]
    result = b.emit("ARG_MAX", tensor, b.ints([dimension]), shape=left, dtype=INT, outputType=2)
    kept = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return b.reshape(View.of(result, kept, resized(grid, dimension, axis, 1)), shape)


@lowers("Softmax")
def softmax(b: Builder, x: Value, *, axis: int = -1) -> TensorView:
    grid = frames.trailing(b, b.view(x), [axis % x.rank])
    return b.result(b.emit("SOFTMAX", b.realize(b.view(x), grid), beta=1.0), grid)


@lowers("LayerNormalization")
def layer_norm(b: Builder, x: Value, ones: Value, *, axis: int, epsilon: float) -> TensorView:
    """The one spelling that the GPU delegate runs as a single kernel, in float32."""
    grid = frames.trailing(b, b.view(x), range(axis % x.rank, x.rank))
    rows, last = b.realize(b.view(x), grid), b.ints([3])
    shape = (*rows.shape[:3], 1)
    deviation = b.binary("SUB", rows, b.emit("MEAN", rows, last, shape=shape, keepDims=True))
    variance = b.emit("MEAN", b.emit("SQUARE", deviation), last, shape=shape, keepDims=True)
    inverse = b.emit("RSQRT", b.binary("ADD", variance, epsilon))
    return b.result(b.binary("MUL", deviation, inverse), grid)
