"""Quantized operators. Codes are whole numbers held in floats, and every rounding is kept."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    clip,
    plus,
    scalar,
    size,
    take,
    taps,
    times,
    total,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.graph.protos import node_proto, numpy_type

_EXACT_IN_FLOAT32 = 2**24
_LARGEST_CODE = 255
"""In magnitude, once a zero point is taken off."""


def real(codes: Value) -> Value:
    """Codes as float32. Those that were just rounded and clipped skip the integer type."""
    if codes.data is not None:
        return constant(codes.data, np.float32)
    if (cast := codes.made_by("Cast")) and _is_code(cast.operands[0]):
        return cast.operands[0]
    return ops.cast(codes, np.float32)


def _is_code(x: Value) -> bool:
    return bool(x.made_by("Clip")) and x.dtype == np.float32 and _is_whole(x)


def _is_whole(x: Value) -> bool:
    if x.data is not None:
        return not (x.data % 1).any()
    node = x.made_by("Clip", "Add")
    return all(map(_is_whole, node.operands)) if node else bool(x.made_by("Round"))


def centered(codes: Value, zero: Value | None) -> Value:
    return plus(real(codes), zero and -real(zero))


def requantize(steps: Value, zero: Value | None, dtype: np.dtype[Any]) -> Value:
    """Round to the nearest step, ties to even, then shift and saturate."""
    if "float" in dtype.name:
        raise Unsupported(f"it rounds to {dtype.name}", "Quantize to int8 or uint8 instead.")
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    shifted = plus(op("Round", ops.cast(steps, np.float32)), zero and real(zero))
    return ops.cast(clip(shifted, limits.min, limits.max), dtype)


def _spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast over the tensor that it describes."""
    if math.prod(parameter.shape) == 1:
        return scalar(parameter)
    if block:
        return take(parameter, np.arange(size(x, axis)) // block, axis % x.rank)
    return along(parameter, axis, x.rank)


@decomposes("QuantizeLinear")
def quantize(
    site: Site,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    working = numpy_type(precision) if precision else scale.dtype
    working = working if working.kind == "f" else np.dtype(np.float32)
    step = _spread(ops.cast(real(scale), working), x, axis, block_size)
    zero = zero and _spread(real(zero), x, axis, block_size)
    return requantize(ops.cast(x, working) / step, zero, site.result.dtype)


@decomposes("DequantizeLinear")
def dequantize(
    site: Site,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = centered(x, zero and _spread(real(zero), x, axis, block_size))
    return ops.cast(times(steps, _spread(real(scale), x, axis, block_size)), site.result.dtype)


@decomposes("DequantizePacked")
def dequantize_packed(site: Site, x: Value, **attrs: Any) -> Value:
    """Weights in GGUF's block formats, which ONNX's own evaluator unpacks."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(node_proto(site.node.op, ["x"], ["y"], attrs))
    return constant(*evaluator.run(None, {"x": x.known()}))


@decomposes("DynamicQuantizeLinear")
def dynamic_quantize(_: Site, x: Value) -> list[Value]:
    low = op("Min", ops.reduce("Min", x, range(x.rank), keep=False), 0)
    high = op("Max", ops.reduce("Max", x, range(x.rank), keep=False), 0)
    scale = (high - low) / 255
    scale = where(op("Equal", scale, 0), 1, scale)
    zero = requantize(-low / scale, None, np.dtype(np.uint8))
    return [requantize(x / scale, zero, zero.dtype), scale, zero]


def per_row(parameter: Value) -> Value:
    """A vector on the left side of a matrix product has one entry for each row."""
    if math.prod(parameter.shape) == 1:
        return scalar(parameter)
    return unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def centered_operands(node: Node) -> tuple[Value, Value]:
    """The two sides of a MatMulInteger or ConvInteger, less their zero points."""
    a, b, a_zero, b_zero = *node.operands[:2], argument(node, 2), argument(node, 3)
    if node.op == "ConvInteger":
        return centered(a, a_zero and scalar(a_zero)), centered(b, b_zero and _spread(b_zero, b, 0))
    return centered(a, a_zero and per_row(a_zero)), centered(b, b_zero)


@decomposes("MatMulInteger")
def matmul_integer(
    site: Site, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left, right = centered_operands(site.node)
    if site.half:
        return ops.cast(left, np.int32) @ ops.cast(right, np.int32)
    return _exactly(lambda digit: digit @ right, left, _gain(right, [max(right.rank - 2, 0)]))


@decomposes("ConvInteger")
def conv_integer(
    site: Site,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **attrs: Any,
) -> Value:
    x, w = centered_operands(site.node)
    if site.half:
        return _conv_in_integers(site, ops.cast(x, np.int32), ops.cast(w, np.int32))
    gain = _gain(w, list(range(1, w.rank)))
    # A fast convolution algorithm leaves errors of less than a half.
    return _exactly(lambda digit: op("Round", op("Conv", digit, w, **attrs)), x, gain)


def _gain(weights: Value, summed: list[int]) -> int:
    """The largest sum that a product can reach on entries of magnitude 1."""
    if weights.data is None:
        return _LARGEST_CODE * math.prod(size(weights, axis) for axis in summed)
    return int(np.abs(weights.data).sum(tuple(summed), np.float64).max(initial=1))


def _exactly(product: Callable[[Value], Value], x: Value, gain: int) -> Value:
    """A product in int32. Where float32 could not hold its sums, x goes in digit by digit."""
    room = _EXACT_IN_FLOAT32 // gain
    if room < 2:
        raise Unsupported("its sums are too long to be exact", "Split the product in two.")
    base, reach, digits = 2 ** int(math.log2(room)), _LARGEST_CODE, []
    while reach > room:
        rest = op("Floor", x * (1 / base))
        digits.append(x - rest * base)
        x, reach = rest, -(-reach // base)
    parts = (ops.cast(product(digit), np.int32) for digit in [*digits, x])
    return total((times(part, base**place) for place, part in enumerate(parts)))


def _conv_in_integers(site: Site, x: Value, w: Value) -> Value:
    """Each window becomes a column of an integer matrix product."""
    moves, group = windows(site.node), site.node.attrs.get("group", 1)
    seen = [x]
    for axis, window in enumerate(moves, 2):
        seen = [tap for part in seen for tap in taps(part, axis, window)]
    depth = math.prod(w.shape[1:])
    columns = op("Reshape", ops.stack(seen, 2), [0, group, depth, -1])
    y = ops.reshape(w, [group, -1, depth]) @ columns
    return op("Reshape", y, [0, w.shape[0], *(window.count for window in moves)])


@decomposes("QLinearMatMul")
def qlinear_matmul(
    site: Site,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    left, right = centered(a, per_row(a_zero)), centered(b, b_zero)
    a_scale, b_scale, y_scale = per_row(real(a_scale)), real(b_scale), per_row(real(y_scale))
    if site.half:
        steps = (left * a_scale) @ (right * b_scale) / y_scale
    else:
        steps = (left @ right) * (a_scale * b_scale / y_scale)
    return requantize(steps, per_row(y_zero), y_zero.dtype)


@decomposes("QLinearConv")
def qlinear_conv(
    site: Site,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attrs: Any,
) -> Value:
    x, w, bias = (
        centered(x, scalar(x_zero)),
        centered(w, _spread(w_zero, w, 0)),
        bias and real(bias),
    )
    factor = scalar(x_scale) * w_scale / scalar(y_scale)
    if site.half:  # The sums of codes would overflow, so the weights carry the factor.
        steps = op("Conv", x, w * _spread(factor, w, 0), bias and bias * factor, **attrs)
    else:
        steps = op("Conv", x, w, bias, **attrs) * _spread(factor, x, 1)
    return requantize(steps, scalar(y_zero), y_zero.dtype)
