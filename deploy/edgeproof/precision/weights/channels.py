"""Symmetric int8 weights, with one scale for each output channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgeproof.graph.ir import Array

LEVELS = 127
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def channel_axis(op: str, attrs: Mapping[str, Any], rank: int) -> int:
    """The axis of output channels in the second input of an operator in WEIGHTED."""
    if op == "Conv" or (op == "Gemm" and attrs.get("transB")):
        return 0
    return 1 if op == "ConvTranspose" else rank - 1


def weight_scales(weights: Array, axis: int | None) -> Array:
    """Shaped to broadcast. With no axis there is one for the whole tensor."""
    others = tuple(other for other in range(weights.ndim) if other != axis)
    peaks = np.abs(weights).max(axis=others, keepdims=True)
    return np.where(peaks > 1e-30, peaks / LEVELS, max(peaks.max(), 1e-6) / LEVELS).astype("f4")


def to_int8(weights: Array, scales: Array) -> Array:
    return np.rint(weights / scales).clip(-LEVELS, LEVELS).astype(np.int8)
