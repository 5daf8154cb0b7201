"""Faults that come from storing the last axis in groups of four."""

import numpy as np

from edgeproof.graph.half import SMALLEST_HALF
from edgeproof.precision.half.forms import FINITE_MASK
from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.gpu.merging import unmerged
from edgeproof.targets.litert.lowerings.movement import cut, padded
from edgeproof.targets.litert.program import (
    COMPARISONS,
    ELEMENTWISE_BINARY,
    FLOAT,
    INT,
    Operator,
    Tensor,
)

LANES = 4
"""The delegate stores the last axis in groups of this many, and computes on the spare ones too."""

_LEAVE_THE_FINITE = {"DIV", "EXP", "FLOOR_DIV", "FLOOR_MOD", "LOG", "POW", "RSQRT", "SQRT"}
_MIX_LANES = {"BATCH_MATMUL", "CONV_2D", "FULLY_CONNECTED", "SOFTMAX", "TRANSPOSE_CONV"}
_REDUCE = {"MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"}
_FEEL_THE_LAST_BIT = {"CAST", "CEIL", "FLOOR", "ROUND", *COMPARISONS}
_WEIGHS_NOTHING = 1000
"""A score this far below the largest has a softmax of exactly zero."""


def _has_spare_lanes(x: Tensor) -> bool:
    return len(x.shape) > 1 and x.shape[-1] % LANES != 0


def multiply_instead(b: Site, operator: Operator) -> None:
    if operator.code != "DIV" or (divisor := operator.inputs[1]).data is None:
        return
    if any(reader and reader.code in _FEEL_THE_LAST_BIT for reader in b.readers[operator.output]):
        return
    harmless = not _has_spare_lanes(divisor) or divisor.shape[-1] == 1
    if divisor.dtype == FLOAT and not harmless and (np.abs(divisor.data) > SMALLEST_HALF).all():
        operator.code, operator.inputs[1] = "MUL", Tensor.of(1 / divisor.data, FLOAT)


def clear_spare_lanes(b: Site, operator: Operator) -> None:
    last = len(operator.inputs[0].shape) - 1 if operator.inputs else 0
    if operator.code in _MIX_LANES or (
        operator.code in _REDUCE and last in operator.inputs[1].known() % (last + 1)
    ):
        operator.inputs = [_rewritten(b, x) if x in b.spoiled else x for x in operator.inputs]
        return
    spoils = operator.code in _LEAVE_THE_FINITE and not (
        operator.code == "DIV"
        and operator.inputs[1].shape[-1:] == (1,) != operator.output.shape[-1:]
    )
    is_pad = operator.code == "CONCATENATION" and any(map(_holds_infinity, operator.inputs))
    if is_pad or not b.filled.isdisjoint(operator.inputs):
        b.filled.update(operator.outputs)
        spoils = True
    for y in operator.outputs:
        if y.dtype == FLOAT and _has_spare_lanes(y):
            broadcasts = operator.code in ELEMENTWISE_BINARY and y.shape[-1] != 1
            carried = (x for x in operator.inputs if not (broadcasts and x.shape[-1:] == (1,)))
            if spoils or not b.spoiled.isdisjoint(carried):
                b.spoiled.add(y)


def _whole_groups(b: Builder, x: Tensor, fill: float) -> Tensor:
    return padded(b, x, {len(x.shape) - 1: (0, -x.shape[-1] % LANES)}, fill)


def _rewritten(b: Builder, x: Tensor) -> Tensor:
    """The same values, with zeros in the spare lanes."""
    whole = _whole_groups(b, b.emit_reshape(x, (1, 1, *x.shape)[-4:]), 0)  # PAD needs four axes.
    return b.emit_reshape(cut(b, whole, {3: range(x.shape[-1])}), x.shape)


def fill_last_group(b: Builder, operator: Operator) -> None:
    if operator.code not in ("ARG_MAX", "TOPK_V2"):
        return
    x = operator.inputs[0]
    if operator.code == "TOPK_V2" or operator.inputs[1].known().item() == len(x.shape) - 1:
        operator.inputs[0] = _whole_groups(b, x, -np.inf if x.dtype == FLOAT else np.iinfo(INT).min)


def floor_scores(b: Site, operator: Operator) -> None:
    if operator.code == "SOFTMAX" and (x := operator.inputs[0]) in b.unbounded:
        last, rows = b.ints([len(x.shape) - 1]), (*x.shape[:-1], 1)
        peak = b.emit("REDUCE_MAX", unmerged(b, x), last, shape=rows, keepDims=True)
        # Doubling keeps the floor clear of a peak so large that it would absorb the margin.
        below = b.binary("MUL", b.binary("MINIMUM", peak, 0), 2)
        operator.inputs[0] = b.binary("MAXIMUM", x, b.binary("SUB", below, _WEIGHS_NOTHING))
    elif operator.code == "MAXIMUM" and _is_floor(operator.inputs[1]):
        return
    elif operator.code not in _MIX_LANES and (
        operator.code == "LOG"
        or any(x in b.unbounded or _holds_infinity(x) for x in operator.inputs)
    ):
        b.unbounded.update(y for y in operator.outputs if y.dtype == FLOAT)


def _is_floor(x: Tensor) -> bool:
    return x.data is not None and x.size == 1 and x.data.item() == -FINITE_MASK


def _holds_infinity(x: Tensor) -> bool:
    return x.data is not None and x.dtype == FLOAT and bool(np.isinf(x.data).any())
