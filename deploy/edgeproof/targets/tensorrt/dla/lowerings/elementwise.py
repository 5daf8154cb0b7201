"""Elementwise operators. They work in whatever order their operands are stored."""

from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.families import BROADCASTING, QDQ
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.layout import frames
from edgeproof.layout.order import Grid, Sizes, sizes
from edgeproof.layout.views import View
from edgeproof.targets.tensorrt.dla.builder import Builder, TensorView, lowers
from edgeproof.targets.tensorrt.dla.lowerings.movement import repeated

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu IsInf IsNaN
    LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Tan Tanh ThresholdedRelu
"""


@lowers(*_UNARY.split())
def unary(b: Builder, x: Value, **attrs: Any) -> TensorView:
    return b.in_place(x, lambda tensor: op(b.node.op, tensor, **attrs))


@lowers("Clip")
def clip(b: Builder, x: Value, *bounds: Value | None) -> TensorView:
    scalars = [bound and constant(bound.known().reshape(())) for bound in bounds]
    return b.in_place(x, lambda tensor: op("Clip", tensor, *scalars))


@lowers(*BROADCASTING - {"Sum", "Mean"}, "PRelu")
def broadcasting(b: Builder, *operands: Value, **attrs: Any) -> TensorView:
    """Constants take the grid that suits the activations, whatever that makes them repeat."""
    shape = b.node.outputs[0].shape
    views = [b.view(value) for value in operands if value.data is None]
    found = frames.broadcast(b, views, shape)
    found = found or frames.broadcast(b, [repeated(b, view, shape) for view in views], shape)
    assert found is not None
    grid, moving = found[0], iter(found[1])
    tensors = [
        next(moving) if v.data is None else _beside(b, v.data, shape, grid) for v in operands
    ]
    result = op(b.node.op, *tensors, **attrs)
    return b.result(ops.expand(result, sizes(grid)), grid)


def _beside(b: Builder, data: Array, shape: Sizes, grid: Grid) -> Value:
    """A constant that is 1 long in each dimension along which it does not vary."""
    wide = np.broadcast_to(data, shape)
    part = tuple(g if any(wide.strides[factor.axis] for factor in g) else () for g in grid)
    return b.realize(View.of(wide, shape), part)


@lowers(*QDQ)
def quantization(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, **attrs: Any
) -> TensorView:
    """A scalar scale stays per tensor. A vector, even of one entry, follows its axis."""
    parameters = [constant(value.known()) for value in (scale, zero) if value]
    if not scale.rank or not -x.rank <= axis < x.rank:
        scalars = [ops.reshape(value, ()) for value in parameters]
        if x.data is None or x.rank not in (3, 4):
            return b.in_place(x, lambda tensor: op(b.node.op, tensor, *scalars, **attrs))
        grid = b.grids.whole_axes(x.shape)
        return b.result(op(b.node.op, b.realize(b.view(x), grid), *scalars, **attrs), grid)
    axis %= x.rank
    if x.data is not None and x.rank in (3, 4):  # A convolution's weights keep their axes.
        grid = b.grids.whole_axes(x.shape)
        dimension = axis + (x.rank == 3 and axis == 2 and not b.grids.upright)
    else:
        grid, dimension = b.grids.around(b.view(x), axis)
    tensor = b.realize(b.view(x), grid)
    return b.result(op(b.node.op, tensor, *parameters, axis=dimension, **attrs), grid)
