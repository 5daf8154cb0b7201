"""Products, activations and norms that were fused with their neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeproof.graph import build, ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.contrib.table import expands
from edgeproof.graph.decompose.forms import (
    choice,
    chunks,
    count_along,
    plus,
    swap_last,
    times,
    unsqueeze,
)
from edgeproof.graph.ir import Value, constant


def _activated(x: Value, name: str, parameters: Sequence[float | None]) -> Value:
    if name == "Clip":
        return op("Clip", x, *parameters)
    keys = ("alpha", "gamma" if name == "Selu" else "beta")
    return op(name, x, **dict(zip(keys, parameters))) if name else x


@expands("FusedConv")
def fused_conv(
    _: str,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Value:
    return _activated(
        plus(op("Conv", x, w, bias, **attrs), residual), activation, activation_params
    )


@expands("NhwcConv")
def channels_last_conv(
    _: str, x: Value, w: Value, bias: Value | None = None, **attrs: Any
) -> Value:
    y = op("Conv", ops.move_axis(x, -1, 1), ops.move_axis(w, -1, 1), bias, **attrs)
    return ops.move_axis(y, 1, -1)


@expands("FusedGemm")
def fused_gemm(
    _: str,
    *operands: Value | None,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attrs: Any,
) -> Value:
    second = activation_gamma if activation_beta is None else activation_beta
    return _activated(op("Gemm", *operands, **attrs), activation, (activation_alpha, second))


@expands("FusedMatMul")
def fused_matmul(
    _: str,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, rows_come_first: int, is_transposed: int) -> Value:
        x = ops.move_axis(x, 0, -2) if rows_come_first else x
        return swap_last(x) if is_transposed and x.rank > 1 else x

    return times(arranged(a, transBatchA, transA), alpha) @ arranged(b, transBatchB, transB)


@expands("Gelu", "BiasGelu", "FastGelu")
def gelu(name: str, x: Value, bias: Value | None = None) -> Value:
    return op("Gelu", plus(x, bias), approximate="tanh" if name == "FastGelu" else "none")


@expands("BiasSplitGelu")
def gated_gelu(_: str, x: Value, bias: Value) -> Value:
    signal, gate = chunks(x + bias, -1, 2)
    return signal * op("Gelu", gate)


@expands("BiasAdd")
def bias_add(_: str, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@expands("QuickGelu")
def quick_gelu(_: str, x: Value, *, alpha: float = 1.702) -> Value:
    return x * op("Sigmoid", times(x, alpha))


@expands("SimplifiedLayerNormalization")
def simplified_layer_norm(_: str, x: Value, scale: Value, **attrs: Any) -> Value:
    return op("RMSNormalization", x, scale, **attrs)


@expands("SkipLayerNormalization")
def skip_layer_norm(
    _: str,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = plus(x, bias) + skip
    statistics = build.ops("LayerNormalization", 3, summed, scale, shift, epsilon=epsilon)[1:]
    return [op("LayerNormalization", summed, scale, shift, epsilon=epsilon), *statistics, summed]


@expands("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    _: str,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = plus(x, bias) + skip
    wide = ops.cast(summed, np.float32)
    inverse = op("Reciprocal", op("Sqrt", ops.reduce("Mean", wide * wide, [-1]) + epsilon))
    mean = op("Expand", constant(0, np.float32), op("Shape", inverse))
    return [op("RMSNormalization", summed, scale, epsilon=epsilon), mean, inverse, summed]


@expands("GroupNorm")
def group_norm(
    _: str,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    choice("activation", activation, (0, 1))
    y = op(
        "GroupNormalization",
        ops.move_axis(x, -1, 1) if channels_last else x,
        ops.cast(scale, x.dtype),
        ops.cast(shift, x.dtype),
        num_groups=groups,
        epsilon=epsilon,
    )
    y = y * op("Sigmoid", y) if activation else y
    return ops.move_axis(y, 1, -1) if channels_last else y


@expands("SkipGroupNorm")
def skip_group_norm(
    name: str,
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value,
    bias: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    choice("channels_last", attrs.get("channels_last", 1), [1])
    summed = plus(x + (unsqueeze(skip, 1, 2) if skip.rank == 2 else skip), bias)
    return [group_norm(name, summed, scale, shift, **attrs), summed]


@expands("EmbedLayerNormalization")
def embed_layer_norm(
    _: str,
    tokens: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    places = places or count_along(tokens, 1)
    summed = op("Gather", word_table, tokens) + op("Gather", position_table, places)
    summed = plus(summed, segments and op("Gather", segment_table, segments))
    lengths = ops.reduce("Sum", mask or tokens * 0, [1], keep=False)
    return [op("LayerNormalization", summed, scale, shift, epsilon=epsilon), lengths, summed]
