"""Weights of a few bits with a scale for each block, as the floats that they stand for."""

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.decompose.contrib.table import expands
from edgeproof.graph.decompose.forms import choice, plus
from edgeproof.graph.ir import Array, Value, constant

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_BNB4_LEVELS = (
    np.concatenate([_FP4, -_FP4]),
    np.array(
        [
            *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343),
            *(-0.09105004, 0.0, 0.07958030, 0.16093020, 0.24611230, 0.33791524),
            *(0.44070983, 0.56261700, 0.72295684, 1.0),
        ]
    ),
)
"""What each code stands for in bitsandbytes' two types, FP4 and NF4."""


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Each byte holds several codes, the first in its lowest bits."""
    codes = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (codes & (2**bits - 1)).reshape(rows, -1)


@expands("MatMulNBits")
def matmul_n_bits(
    _: str,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    blocks: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    choice("bits", bits, (2, 4, 8))
    block = blocks.known()[:K] if blocks else np.arange(K) // block_size
    steps = _unpacked(packed.known(), N, bits)[:, :K].astype(np.float32)
    if zeros is None:
        steps -= 2 ** (bits - 1)
    elif zeros.dtype == np.uint8:
        steps -= _unpacked(zeros.known(), N, bits)[:, block]
    else:
        steps -= zeros.known().reshape(N, -1)[:, block]
    steps *= scales.known().reshape(N, -1)[:, block]
    return plus(x @ constant(steps.T, x.dtype), bias)


@expands("MatMulBnb4")
def matmul_bnb4(
    _: str,
    x: Value,
    packed: Value,
    peaks: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Unlike the others, it has a byte's first code in the high bits, and blocks that span rows."""
    choice("quant_type", quant_type, (0, 1))
    codes = _unpacked(packed.known(), packed.known().size, 4)[:, ::-1].ravel()[: N * K]
    levels = _BNB4_LEVELS[quant_type].astype(np.float32)[codes]
    weights = (levels * peaks.known().repeat(block_size)[: N * K]).reshape(N, K)
    return x @ constant(weights.T if transB else weights, x.dtype)


@expands("GatherBlockQuantized")
def gather_block_quantized(
    _: str,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    choice("bits", bits, (2, 4, 8))
    is_packed = table.dtype == np.uint8

    def codes(stored: Array) -> Array:
        if is_packed:
            rows = stored.size // stored.shape[-1]
            stored = _unpacked(stored, rows, bits).reshape(*stored.shape[:-1], -1)
        return stored.astype(np.float32)

    steps = codes(table.known())
    block = np.arange(steps.shape[quantize_axis]) // block_size
    if zeros:
        steps -= codes(zeros.known()).take(block, quantize_axis)
    elif is_packed:
        steps -= 2 ** (bits - 1)
    steps *= scales.known().take(block, quantize_axis)
    return op("Gather", constant(steps, scales.dtype), indices, axis=gather_axis)
