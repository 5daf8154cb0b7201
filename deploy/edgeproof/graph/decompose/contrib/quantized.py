"""What ONNX Runtime's quantizers write besides the standard quantized operators."""

from typing import Any

import numpy as np

from edgeproof.graph import build, ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.contrib.attention import packed_attention
from edgeproof.graph.decompose.contrib.table import expands
from edgeproof.graph.decompose.forms import plus, scalar, swap_last, times
from edgeproof.graph.ir import Value, constant
from edgeproof.graph.trace.opsets import restate


@expands("MatMulIntegerToFloat")
def matmul_integer_to_float(
    _: str,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = ops.cast(op("MatMulInteger", a, b, a_zero, b_zero), a_scale.dtype)
    return plus(sums * (a_scale * b_scale), bias)


@expands("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    name: str,
    x: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = build.ops("DynamicQuantizeLinear", 3, x)
    return matmul_integer_to_float(name, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@expands("QAttention")
def quantized_attention(
    name: str,
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    qkv = matmul_integer_to_float(name, x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return packed_attention(name, qkv, mask, past, None, **attrs)


@expands("QGemm")
def quantized_gemm(
    name: str,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = swap_last(a) if transA else a, swap_last(b) if transB else b
    a_scale = times(a_scale, alpha)
    bias = bias and ops.cast(bias, np.float32) * (a_scale * b_scale)
    y = matmul_integer_to_float(name, a, b, a_scale, b_scale, a_zero, b_zero, bias)
    return _quantized(y, y_scale, y_zero, a) if y_scale else y


def _dequantized(x: Value, scale: Value, zero: Value | None) -> Value:
    return op("DequantizeLinear", x, scalar(scale), zero and scalar(zero))


def _quantized(y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return op("QuantizeLinear", y, scalar(scale), scalar(zero or constant(0, like.dtype)))


@expands("QLinearAdd", "QLinearMul")
def quantized_binary(
    name: str,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    operands = _dequantized(a, a_scale, a_zero), _dequantized(b, b_scale, b_zero)
    return _quantized(op(name.removeprefix("QLinear"), *operands), y_scale, y_zero, a)


@expands(
    "QLinearAveragePool",
    "QLinearGlobalAveragePool",
    "QLinearLeakyRelu",
    "QLinearSigmoid",
    "QLinearSoftmax",
)
def quantized_unary(
    name: str,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    channels_last: int = 0,
    opset: int = 21,
    **attrs: Any,
) -> Value:
    real = _dequantized(ops.move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = restate(name.removeprefix("QLinear"), opset, [real], attrs, 1)[0]
    return _quantized(ops.move_axis(y, 1, -1) if channels_last else y, y_scale, y_zero, x)


@expands("QLinearConcat")
def quantized_concat(_: str, y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    parts = list(map(_dequantized, triples[::3], triples[1::3], triples[2::3]))
    return _quantized(ops.concat(parts, axis), y_scale, y_zero, y_zero)
