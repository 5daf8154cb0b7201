"""Operators that copy elements: slices, joins, pads, tiles and lookups."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import pad_widths, slice_ranges
from edgeproof.graph.half import LARGEST_HALF
from edgeproof.graph.ir import Value
from edgeproof.layout import frames
from edgeproof.layout.order import Sizes, merged, relabelled, resized, sizes
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, lowers
from edgeproof.targets.litert.program import BOOL, FLOAT, INT, Tensor

_Change = TypeVar("_Change")


def along_axes(
    b: Builder,
    view: TensorView,
    changes: Mapping[int, _Change],
    apply: Callable[[Tensor, dict[int, _Change]], Tensor],
) -> TensorView:
    """Change some axes where they are stored: all at once if four dimensions allow it."""
    if not changes:
        return view
    found = frames.isolate(b, view, changes)
    if found is None:
        for axis, change in changes.items():
            view = along_axes(b, view, {axis: change}, apply)
        return view
    grid, dimensions = found
    result = apply(b.realize(view, grid), dict(zip(dimensions, changes.values())))
    shape = list(view.shape)
    for axis, dimension in zip(changes, dimensions):
        shape[axis] = result.shape[dimension]
        grid = resized(grid, dimension, axis, shape[axis])
    return View.of(result, tuple(shape), grid)


def cut(b: Builder, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    rising = [r[::-1] if r.step < 0 else r for r in kept]
    shape, starts = tuple(map(len, kept)), [r[0] for r in rising]
    steps = [r.step if len(r) > 1 else 1 for r in rising]
    if max(steps) > 1:
        ends = b.ints([r[-1] + 1 for r in rising])
        x = b.emit("STRIDED_SLICE", x, b.ints(starts), ends, b.ints(steps), shape=shape)
    elif shape != x.shape:
        x = b.emit("SLICE", x, b.ints(starts), b.ints(shape), shape=shape)
    for axis, indices in enumerate(kept):
        if indices.step < 0 and len(indices) > 1:  # The delegate takes no negative stride.
            x = _reversed(b, x, axis)
    return x


def _reversed(b: Builder, x: Tensor, axis: int) -> Tensor:
    if axis < len(x.shape) - 1:
        return b.emit("REVERSE_V2", x, b.ints([axis]))
    # On the last axis, the delegate's REVERSE_V2 moves the spare lanes too.
    return b.emit("GATHER", x, b.ints(range(x.shape[axis])[::-1]), axis=axis)


def select(b: Builder, view: TensorView, ranges: Mapping[int, range]) -> TensorView:
    changes = {axis: kept for axis, kept in ranges.items() if kept != range(view.shape[axis])}
    return along_axes(b, view, changes, lambda tensor, stored: cut(b, tensor, stored))


@lowers("Slice")
def slice_(b: Builder, x: Value, *_: Value | None) -> TensorView:
    return select(b, b.view(x), slice_ranges(b.node))


@lowers("Split")
def split(
    b: Builder, x: Value, _: Value | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[TensorView]:
    bounds = pairwise(accumulate((part.shape[axis] for part in b.node.outputs), initial=0))
    return [
        select(b, b.view(x), {axis % x.rank: range(start, stop)})
        if stop > start
        else View.of(np.zeros(part.shape, part.dtype), part.shape)
        for part, (start, stop) in zip(b.node.outputs, bounds)
    ]


@lowers("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> TensorView:
    axis %= parts[0].rank
    views = [b.view(part) for part in parts]
    grid, dimension = frames.isolate_jointly(b, views, axis)
    tensors = [b.realize(v, resized(grid, dimension, axis, v.shape[axis])) for v in views]
    grid = resized(grid, dimension, axis, sum(view.shape[axis] for view in views))
    return b.result(b.emit("CONCATENATION", *tensors, shape=sizes(grid), axis=dimension), grid)


def padded(b: Builder, x: Tensor, widths: Mapping[int, Sequence[int]], fill: Any = 0) -> Tensor:
    """Pad with a number, or by reflection where `fill` is None."""
    if fill is None or (x.dtype == FLOAT and abs(fill) <= LARGEST_HALF):
        return native_pad(b, x, widths, fill)
    # The delegate's pads give zeros or crash on integers, and on a fill that is infinite.
    for axis, (before, after) in widths.items():
        shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after)]
        head, tail = (b.emit_constant(np.full(shape, fill, x.dtype)) for shape in shapes)
        parts = [part for part in (head, x, tail) if part.size]
        shape = (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :])
        x = b.emit("CONCATENATION", *parts, shape=shape, axis=axis) if before or after else x
    return x


def native_pad(b: Builder, x: Tensor, widths: Mapping[int, Sequence[int]], fill: Any) -> Tensor:
    pads = [widths.get(axis, (0, 0)) for axis in range(len(x.shape))]
    shape = tuple(size + sum(width) for size, width in zip(x.shape, pads))
    if shape == x.shape:
        return x
    if any(pads[0]) and x.shape[0] == 1:
        # The delegate repeats a batch of one in place of the fill, so add rows and regroup them.
        x = native_pad(b, x, {**widths, 0: (0, 0)}, fill)
        return b.emit_reshape(native_pad(b, x, {1: [n * shape[1] for n in pads[0]]}, fill), shape)
    if fill is None:
        return b.emit("MIRROR_PAD", x, b.ints(pads), shape=shape)
    if fill == 0:
        return b.emit("PAD", x, b.ints(pads), shape=shape)
    return b.emit("PADV2", x, b.ints(pads), b.emit_constant(np.array([fill], x.dtype)), shape=shape)


@lowers("Pad")
def pad(
    b: Builder,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> TensorView:
    if mode not in ("constant", "reflect") or min(pads.ints(), default=0) < 0:
        raise Unsupported(f"LiteRT has no {mode} padding by {pads.ints()}")
    value = None if mode == "reflect" else fill.known().item() if fill else 0
    return along_axes(b, b.view(x), pad_widths(b.node), lambda t, ws: padded(b, t, ws, value))


def tiled(b: Builder, x: Tensor, repeats: Mapping[int, int]) -> Tensor:
    counts = [repeats.get(axis, 1) for axis in range(len(x.shape))]
    shape = tuple(size * count for size, count in zip(x.shape, counts))
    if x.dtype == BOOL and shape != x.shape:  # The delegate tiles numbers only.
        return b.cast(tiled(b, b.cast(x, INT), repeats), BOOL)
    return x if shape == x.shape else b.emit("TILE", x, b.ints(counts), shape=shape)


def repeated(b: Builder, view: TensorView, shape: Sizes) -> TensorView:
    """Tile or broadcast a view up to a shape."""
    view = b.reshape(view, (1,) * (len(shape) - len(view.shape)) + view.shape)
    counts = [wanted // size for wanted, size in zip(shape, view.shape)]
    if isinstance(view.stored, np.ndarray):
        return View.of(np.tile(view.stored, counts), shape)
    changes = {axis: count for axis, count in enumerate(counts) if count != 1}
    return along_axes(b, view, changes, lambda tensor, stored: tiled(b, tensor, stored))


@lowers("Expand", "Tile")
def repeat(b: Builder, x: Value, _: Value) -> TensorView:
    return repeated(b, b.view(x), b.node.outputs[0].shape)


@lowers("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> TensorView:
    """The delegate takes a flat list of indices. They keep their order, and so the result's."""
    axis %= x.rank
    table, picks = b.view(x), b.view(indices)
    if indices.data is not None:
        if indices.data.min() < -x.shape[axis] or indices.data.max() >= x.shape[axis]:
            raise Unsupported(f"an index is past the {x.shape[axis]} entries of axis {axis}")
        flat = b.ints(indices.data.ravel() % x.shape[axis])
    else:
        stored = b.realize(picks, picks.stored_grid or b.spread([picks.order]))
        low, high = b.bounds.of(indices).whole()
        if low < 0 or high >= x.shape[axis]:  # LiteRT has no negative index.
            stored = b.binary("FLOOR_MOD", stored, x.shape[axis])
        flat = b.emit_reshape(stored, (picks.size,))
    grid, dimension = frames.isolate_one(b, table, axis)
    shape = sizes(resized(grid, dimension, axis, picks.size))
    result = b.emit("GATHER", b.realize(table, grid), flat, shape=shape, axis=dimension)
    moved = [a if a < axis else a + indices.rank - 1 for a in range(x.rank)]
    groups = [relabelled(group, moved) for group in grid]
    groups[dimension] = relabelled(merged(picks.order), range(axis, axis + indices.rank))
    return b.result(result, tuple(groups))
