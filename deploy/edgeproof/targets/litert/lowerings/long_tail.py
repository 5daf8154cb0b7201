"""Rarer operators that have no good form in simpler ones. Some of them run on the CPU alone."""

from collections.abc import Sequence

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value
from edgeproof.layout import frames
from edgeproof.layout.order import Sizes, plain, resized, sizes
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, lowers, lowers_dynamic
from edgeproof.targets.litert.lowerings.elementwise import filled, in_place, lined_up
from edgeproof.targets.litert.lowerings.movement import cut, padded
from edgeproof.targets.litert.program import BOOL, FLOAT, INT, Tensor

CPU_ONLY = frozenset({"BitCast", "BitwiseAnd", "BitwiseOr", "BitwiseXor"})
"""The delegate lacks BITWISE_XOR and BITCAST."""


@lowers("Atan")
def atan(b: Builder, x: Value) -> TensorView:
    """ATAN2 does not broadcast."""
    return in_place(b, x, lambda t: b.emit("ATAN2", t, filled(b, b.scalar(1, t), t.shape)))


@lowers("TopK")
def top_k(
    b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[TensorView]:
    axis, count = axis % x.rank, k.ints()[0]
    if not largest:
        raise Unsupported("LiteRT's TOPK_V2 picks the largest entries only")
    grid = (*frames.trailing(b, b.view(x), [axis])[:-1], plain(x.shape, [axis]))
    tensor = b.realize(b.view(x), grid)
    grid = resized(grid, 3, axis, count)
    results = [Tensor(dtype, sizes(grid)) for dtype in (tensor.dtype, INT)]
    b.emit_many("TOPK_V2", [tensor, b.ints(count)], results)
    return [b.result(result, grid, index) for index, result in enumerate(results)]


@lowers("ScatterND")
def scatter_rows(
    b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> TensorView | Sequence[TensorView]:
    """SCATTER_ND only adds, but unlike the segment operators it leaves every size fixed."""
    if reduction not in ("none", "add"):
        return lowers_dynamic.apply(b, b.node)
    rows, new, places = (
        b.realize(b.view(v), (plain(v.shape, [0]), plain(v.shape, [1])))
        for v in (x, updates, indices)
    )
    (count, width), places = x.shape, b.binary("FLOOR_MOD", places, x.shape[0])
    if reduction == "add":
        return View.of(b.binary("ADD", rows, _summed(b, places, new, x.shape)), x.shape)
    # Each row reads the last update that names it, or else itself.
    source = b.binary("MAXIMUM", _last_writers(b, places, count), b.ints(np.arange(count)))
    both = b.emit("CONCATENATION", rows, new, shape=(count + new.shape[0], width))
    return View.of(b.emit("GATHER", both, source, shape=x.shape), x.shape)


def _summed(b: Builder, places: Tensor, updates: Tensor, shape: Sizes) -> Tensor:
    return b.emit("SCATTER_ND", places, updates, b.ints(shape), shape=shape, dtype=updates.dtype)


def _last_writers(b: Builder, places: Tensor, count: int) -> Tensor:
    """For each row, `count` plus its last update's number, or 0. A stable sort finds that one."""
    n = places.size
    ranked, turns = Tensor(INT, (n,)), Tensor(INT, (n,))
    b.emit_many("TOPK_V2", [b.emit_reshape(places, (n,)), b.ints(n)], [ranked, turns])
    following = cut(b, padded(b, ranked, {0: (0, 1)}, -1), {0: range(1, n + 1)})
    is_last = b.binary("MINIMUM", b.binary("SUB", ranked, following), 1)
    writers = b.binary("MUL", b.binary("ADD", turns, count), is_last)
    return _summed(b, b.emit_reshape(ranked, (n, 1)), writers, (count,))


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Builder, x: Value, y: Value) -> TensorView:
    """x + y = (x ^ y) + 2 (x & y). Halving each term first keeps that from overflowing."""
    grid, (left, right) = lined_up(b, x, y)
    differ = b.binary("BITWISE_XOR", left, right)
    if b.node.op == "BitwiseXor":
        return b.result(differ, grid)
    halves = [b.binary("RIGHT_SHIFT", tensor, 1) for tensor in (left, right, differ)]
    lowest_bit = b.binary("MUL", b.binary("FLOOR_MOD", left, 2), b.binary("FLOOR_MOD", right, 2))
    both = b.binary("ADD", b.binary("SUB", b.binary("ADD", *halves[:2]), halves[2]), lowest_bit)
    return b.result(both if b.node.op == "BitwiseAnd" else b.binary("ADD", both, differ), grid)


@lowers("BitShift")
def bit_shift(b: Builder, x: Value, amount: Value, *, direction: str) -> TensorView:
    """A shift by a negative amount, or by the whole width, leaves the sign's extension alone."""
    grid, (bits, by) = lined_up(b, x, amount)
    width = min(x.dtype.itemsize, INT.itemsize) * 8
    is_negative = b.cast(b.binary("LESS", by, 0, BOOL), INT)
    by = b.binary("MAXIMUM", b.binary("MINIMUM", by, width), b.binary("MUL", is_negative, width))
    if direction == "RIGHT":
        return b.result(b.binary("RIGHT_SHIFT", bits, b.binary("MINIMUM", by, 31)), grid)
    if x.dtype.itemsize > INT.itemsize:
        raise Unsupported("its result may not fit the int32 that stands for int64")
    powers = b.ints((1 << np.arange(width + 1)).astype(INT))
    factors = b.emit("GATHER", powers, b.emit_reshape(by, (by.size,)), shape=(by.size,))
    product = b.binary("MUL", bits, b.emit_reshape(factors, by.shape))
    return b.result(_wrapped(b, product, x.dtype), grid)


def _wrapped(b: Builder, x: Tensor, dtype: np.dtype[np.integer]) -> Tensor:
    if dtype.itemsize >= INT.itemsize:
        return x
    low = np.iinfo(dtype).min
    return b.binary("ADD", b.binary("FLOOR_MOD", b.binary("SUB", x, low), 256**dtype.itemsize), low)


@lowers("BitCast")
def bit_cast(b: Builder, x: Value, *, to: int) -> TensorView:
    dtype = b.node.outputs[0].dtype
    if {x.dtype, dtype} <= {FLOAT, INT}:
        return in_place(b, x, lambda tensor: b.emit("BITCAST", tensor, dtype=dtype))
    if x.dtype.kind in "biu" and dtype.kind in "iu" and dtype.itemsize < INT.itemsize:
        return in_place(b, x, lambda tensor: _wrapped(b, b.cast(tensor, INT), dtype))
    raise Unsupported(f"LiteRT does not hold the bits of {x.dtype} as {dtype}")
