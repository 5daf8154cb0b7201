"""Reductions, in terms of ReduceSum, ReduceMean, ReduceMax and ArgMax."""

import math

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import reduced_axes
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import clip, flip, is_float, reverse_order, size, squeeze
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.half import LARGEST_HALF, SMALLEST_HALF
from edgeproof.graph.ir import Value


@decomposes("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce_composite(
    site: Site,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    over = reduced_axes(site.node)
    is_exact = site.node.op in ("ReduceL1", "ReduceSumSquare")
    real = x if is_exact or is_float(x) else ops.cast(x, np.float32)
    y = ops.cast(_COMPOSITES[site.node.op](real, over, site.half), x.dtype)
    return y if keepdims else squeeze(y, *over)


def _l1(x: Value, axes: list[int], half: bool) -> Value:
    return ops.reduce("Sum", op("Abs", x), axes)


def _sum_square(x: Value, axes: list[int], half: bool) -> Value:
    return ops.reduce("Sum", x * x, axes)


def _l2(x: Value, axes: list[int], half: bool) -> Value:
    if not half or not (count := _count(x, axes)):
        return op("Sqrt", ops.reduce("Sum", x * x, axes))
    peak = op("Max", ops.reduce("Max", op("Abs", x), axes), SMALLEST_HALF)
    unit = x / peak
    if count <= LARGEST_HALF:
        return op("Sqrt", ops.reduce("Sum", unit * unit, axes)) * peak
    return op("Sqrt", ops.reduce("Mean", unit * unit, axes)) * math.sqrt(count) * peak


def _log_sum(x: Value, axes: list[int], half: bool) -> Value:
    return op("Log", ops.reduce("Sum", x, axes))


def _log_sum_exp(x: Value, axes: list[int], half: bool) -> Value:
    largest = LARGEST_HALF if half else float(np.finfo(x.dtype).max)
    peak = clip(ops.reduce("Max", x, axes), -largest, largest)  # Infinity minus itself is NaN.
    return _log_sum(op("Exp", x - peak), axes, half) + peak


def _count(x: Value, axes: list[int]) -> int:
    """How many entries each result stands for. A size that is not fixed counts as one."""
    return math.prod(n for axis in axes if isinstance(n := x.dims[axis], int))


_COMPOSITES = {
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceSumSquare": _sum_square,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}


@decomposes("ArgMax", "ArgMin")
def arg_extreme(
    site: Site, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value | None:
    if select_last_index:
        return (size(x, axis) - 1) - op(site.node.op, flip(x, axis), axis=axis, keepdims=keepdims)
    if site.node.op == "ArgMax":
        return None
    return op("ArgMax", reverse_order(x), axis=axis, keepdims=keepdims)
