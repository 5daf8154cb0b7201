"""Pools of any rank and dilation. They are separable, so each axis is pooled in turn."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import combine, lowest, taps, times, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Array, Value, constant

Ints = Sequence[int]


@decomposes("GlobalAveragePool")
def global_average_pool(_: Site, x: Value) -> Value:
    return ops.reduce("Mean", x, range(2, x.rank))


@decomposes("GlobalMaxPool")
def global_max_pool(_: Site, x: Value) -> Value:
    return ops.reduce("Max", x, range(2, x.rank))


@decomposes("GlobalLpPool")
def global_lp_pool(_: Site, x: Value, *, p: float = 2) -> Value:
    axes = list(range(2, x.rank))
    if p in (1, 2):
        return op(f"ReduceL{int(p)}", x, axes)
    return op("Pow", ops.reduce("Sum", op("Pow", op("Abs", x), p), axes), 1 / p)


@decomposes("MaxPool")
def max_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Value]:
    moves = windows(site.node)
    if site.count == 1:
        return [_pool("Max", x, moves, lowest(x.dtype))]
    y = op("MaxPool", x, **{**site.node.attrs, "storage_order": None})
    indices = _first_match(x, y, moves)
    if storage_order:
        by_column = np.arange(math.prod(x.shape)).reshape(*x.shape[:2], *x.shape[:1:-1])
        indices = op("Gather", by_column.transpose(0, 1, *range(x.rank)[:1:-1]).ravel(), indices)
    return [y, indices]


def _first_match(x: Value, y: Value, moves: list[Window]) -> Value:
    """The flat index of the first entry in each window of x that equals y."""
    beyond = math.prod(x.shape)
    seen = [(x, constant(np.arange(beyond).reshape(x.shape)))]
    for axis, window in enumerate(moves, 2):
        seen = [
            pair
            for values, places in seen
            for pair in zip(taps(values, axis, window), taps(places, axis, window, beyond))
        ]
    return combine("Min", (where(op("Less", v, y), beyond, places) for v, places in seen))


@decomposes("AveragePool")
def average_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    moves = windows(site.node)
    if count_include_pad and any(w.dilation > 1 and w.reach > w.after for w in moves):
        raise Unsupported(
            "ONNX and ONNX Runtime disagree on the divisor of a dilated window past the padding",
            "Use count_include_pad=0, or explicit padding in place of ceil_mode.",
        )
    counts = reduce(np.multiply.outer, [_counted(window, count_include_pad) for window in moves])
    return times(_pool("Add", x, moves), 1 / np.maximum(counts, 1))


def _counted(window: Window, with_padding: int) -> Array:
    """How many entries each window averages. What ceil mode adds past the padding never counts."""
    starts = np.arange(window.count)[:, None] * window.stride - window.before
    seen = starts + np.arange(window.kernel) * window.dilation
    low, high = (-window.before, window.size + window.after) if with_padding else (0, window.size)
    counts = ((seen >= low) & (seen < high)).sum(1)
    return counts[:1] if (counts == counts[0]).all() else counts


@decomposes("LpPool")
def lp_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: float = 2,
) -> Value:
    if p == 2:
        return op("Sqrt", _pool("Add", x * x, windows(site.node)))
    return op("Pow", _pool("Add", op("Pow", op("Abs", x), p), windows(site.node)), 1 / p)


def _pool(name: str, x: Value, moves: list[Window], fill: float = 0) -> Value:
    for axis, window in enumerate(moves, 2):
        x = combine(name, taps(x, axis, window, fill))
    return x
