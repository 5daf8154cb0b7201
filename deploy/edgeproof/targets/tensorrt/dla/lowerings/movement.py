"""Operators that copy elements: slices, joins, pads, tiles and lookups."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import pad_widths, slice_ranges
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import take
from edgeproof.graph.ir import Value
from edgeproof.layout.order import Sizes, resized, sizes
from edgeproof.layout.views import View
from edgeproof.targets.tensorrt.dla.builder import Builder, TensorView, lowers
from edgeproof.targets.tensorrt.dla.shuffles import largest_divisor


def along(
    b: Builder, view: TensorView, axis: int, apply: Callable[[Value, int], Value]
) -> TensorView:
    """Change one axis, in the dimension that holds it."""
    grid, dimension = b.grids.around(view, axis)
    result = apply(b.realize(view, grid), dimension)
    length = result.shape[dimension]
    shape = _with(view.shape, axis, length)
    return View.of(result, shape, resized(grid, dimension, axis, length))


def _with(shape: Sizes, axis: int, *lengths: int) -> Sizes:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _block(b: Builder, length: int, marks: Iterable[int]) -> int:
    """An axis that is too long is cut or joined in blocks, whose size divides every mark."""
    return largest_divisor(math.gcd(length, *marks), b.dla.size) if length > b.dla.size else 1


def _in_blocks(b: Builder, view: TensorView, axis: int, block: int) -> TensorView:
    return b.reshape(view, _with(view.shape, axis, view.shape[axis] // block, block))


def _select(b: Builder, view: TensorView, ranges: Mapping[int, range]) -> TensorView:
    for axis, kept in ranges.items():
        if kept != range(view.shape[axis]):
            view = _cut(b, view, axis, kept if len(kept) > 1 else range(kept[0], kept[0] + 1))
    return view


def _cut(b: Builder, view: TensorView, axis: int, kept: range) -> TensorView:
    shape, length = _with(view.shape, axis, len(kept)), view.shape[axis]
    if length > b.dla.size and 1 < kept.step <= length == len(kept) * kept.step:
        view, axis = _in_blocks(b, view, axis, kept.step), axis + 1
        kept = range(kept.start, kept.start + 1)
    elif kept.step == 1 and (block := _block(b, length, (kept.start, kept.stop))) > 1:
        view = _in_blocks(b, view, axis, block)
        kept = range(kept.start // block, kept.stop // block)
    return b.reshape(along(b, view, axis, lambda x, at: ops.select(x, {at: kept})), shape)


@lowers("Slice")
def slice_(b: Builder, x: Value, *_: Value | None) -> TensorView:
    return _select(b, b.view(x), slice_ranges(b.node))


@lowers("Split")
def split(
    b: Builder, x: Value, _: Value | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[TensorView]:
    ends = accumulate((part.shape[axis] for part in b.node.outputs), initial=0)
    return [_select(b, b.view(x), {axis % x.rank: range(*bounds)}) for bounds in pairwise(ends)]


@lowers("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> TensorView:
    """The DLA joins channels only, so the axis becomes C, and stays there for later readers."""
    shape, axis = b.node.outputs[0].shape, axis % parts[0].rank
    views = [b.view(part) for part in parts if part.shape[axis]]
    if len(views) == 1:
        return views[0]
    block = _block(b, shape[axis], (view.shape[axis] for view in views))
    views = [_in_blocks(b, view, axis, block) for view in views]
    leader = max(views, key=lambda view: (not view.is_constant, view.size))
    grid, at = b.grids.around(leader, axis, channels=parts[0].dtype.kind == "f")
    tensors = [b.realize(view, resized(grid, at, axis, view.shape[axis])) for view in views]
    count = shape[axis] // block
    whole = _with(shape, axis, count, block)
    return b.reshape(View.of(ops.concat(tensors, at), whole, resized(grid, at, axis, count)), shape)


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
    if mode != "constant" or min(pads.ints(), default=0) < 0:
        raise Unsupported("only constant padding has a form at rank 4")
    view, value = b.view(x), fill.known().item() if fill else 0
    for axis, width in pad_widths(b.node).items():
        view = _padded(b, view, axis, width, value)
    return view


def _padded(
    b: Builder, view: TensorView, axis: int, width: tuple[int, int], fill: float
) -> TensorView:
    length = view.shape[axis] + sum(width)
    block = _block(b, length, width)
    blocks, counts = _in_blocks(b, view, axis, block), (width[0] // block, width[1] // block)
    result = along(b, blocks, axis, lambda x, at: ops.pad(x, {at: counts}, fill))
    return b.reshape(result, _with(view.shape, axis, length))


def repeated(b: Builder, view: TensorView, shape: Sizes) -> TensorView:
    """Tile or broadcast a view up to a shape. Each repeat is a new axis, merged for free."""
    view = b.reshape(view, (1,) * (len(shape) - len(view.shape)) + view.shape)
    for axis, (own, wanted) in enumerate(zip(view.shape, shape)):
        if wanted != own:
            view = _tiled(b, view, axis, wanted // own)
    return view


def _tiled(b: Builder, view: TensorView, axis: int, count: int) -> TensorView:
    def tile(x: Value, at: int) -> Value:
        return op("Tile", x, [count if i == at else 1 for i in range(4)])

    shape = _with(view.shape, axis, view.shape[axis] * count)
    if shape[axis] > b.dla.size:
        view = b.reshape(view, _with(view.shape, axis, 1, view.shape[axis]))
    return b.reshape(along(b, view, axis, tile), shape)


@lowers("Expand", "Tile")
def repeat(b: Builder, x: Value, _: Value) -> TensorView:
    return repeated(b, b.view(x), b.node.outputs[0].shape)


@lowers("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> TensorView:
    """Gather adds the ranks of its inputs, so run-time indices go through one of its kin."""
    axis %= x.rank
    table, shape = b.view(x), b.node.outputs[0].shape
    if indices.data is not None:
        if not -x.shape[axis] <= indices.data.min() <= indices.data.max() < x.shape[axis]:
            raise Unsupported("an index is out of range")
        flat = indices.data.ravel() % x.shape[axis]
        return b.reshape(along(b, table, axis, lambda tensor, at: take(tensor, flat, at)), shape)
    count = math.prod(indices.shape)
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    batch = sizes(b.spread([b.view(indices).order]))[0]
    if x.data is not None and before == 1:
        rows = b.emit_constant(x.data.reshape(-1, after))
        picks = b.realize_plain(b.view(indices), (batch, count // batch, 1, 1))
        return View.of(op("GatherND", rows, ops.cast(picks, np.int64)), shape)
    data = b.realize_plain(table, (1, before, x.shape[axis], after))
    picks = ops.expand(
        b.realize_plain(b.view(indices), (1, 1, count, 1)), (1, before, count, after)
    )
    return View.of(op("GatherElements", data, picks, axis=2), shape)


@lowers("GatherElements", "ScatterElements")
def by_element(b: Builder, *operands: Value, axis: int = 0, **attrs: Any) -> TensorView:
    axis %= operands[0].rank
    if len({_with(value.shape, axis) for value in operands}) > 1:
        raise Unsupported("its indices cover only a part of the other axes")
    views = [b.view(value) for value in operands]
    grid, at = b.grids.around(next(view for view in views if not view.is_constant), axis)
    tensors = [b.realize(view, resized(grid, at, axis, view.shape[axis])) for view in views]
    result = op(b.node.op, *tensors, axis=at, **attrs)
    return b.result(result, resized(grid, at, axis, result.shape[at]))
