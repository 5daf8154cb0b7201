"""Reshapes, slices, pads, lookups and writes whose sizes or places come at run time."""

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op, typed_node
from edgeproof.graph.inference.entries import entries
from edgeproof.graph.ir import Array, Node, Value, constant
from edgeproof.graph.sizes import (
    count_up,
    from_start,
    length_of,
    product,
    reshaped,
    sizes_of,
    vector,
)
from edgeproof.targets.litert.dynamic.table import restates
from edgeproof.targets.litert.lowerings.dynamic import STRIDED_SLICE

_FAR = np.iinfo(np.int32).max


@restates("Size")
def size(_: Node, x: Value) -> Value:
    return product(sizes_of(x))


@restates("Flatten")
def flatten(_: Node, x: Value, *, axis: int = 1) -> Value:
    return reshaped(x, [product(sizes_of(x, 0, axis)), product(sizes_of(x, axis))])


@restates("Squeeze")
def squeeze(_: Node, x: Value, axes: Value) -> Value:
    dropped = {axis % x.rank for axis in axes.ints()}
    return reshaped(x, [size for axis, size in enumerate(sizes_of(x)) if axis not in dropped])


@restates("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value) -> Value:
    rank, own = node.outputs[0].rank, iter(sizes_of(x))
    added = {axis % rank for axis in axes.ints()}
    return reshaped(x, [1 if axis in added else next(own) for axis in range(rank)])


@restates("ConstantOfShape")
def constant_of_shape(node: Node, shape: Value, *, value: Array | None = None) -> Value:
    fill = constant(np.reshape(0 if value is None else value, ()), node.outputs[0].dtype)
    return op("Expand", fill, shape)


@restates("Range")
def range_(_: Node, start: Value, limit: Value, step: Value) -> Value | None:
    """LiteRT fails on a range that runs the wrong way, where ONNX's is empty."""
    is_integer = start.dtype.kind == "i"
    if is_integer and start.data == 0 and step.data == 1:
        return None
    start, limit, step = (ops.reshape(value, ()) for value in (start, limit, step))
    if is_integer:
        count = (limit - start + step - op("Sign", step)) / step
    else:
        count = op("Ceil", (limit - start) / step)
    return ops.cast(count_up(ops.cast(count, np.int64)), start.dtype) * step + start


def _entry(values: Value, index: int) -> Value:
    """One bound. Exporters write "no bound" as a number that int32 cannot hold."""
    known = entries(values)[index]
    if isinstance(known, int):
        return constant(min(max(known, -_FAR), _FAR))
    if parts := values.made_by("Concat"):
        for part in parts.operands:
            if index < part.shape[0]:
                return _entry(part, index)
            index -= part.shape[0]
    return ops.cast(op("Gather", values, index), np.int64)


@restates("Slice")
def slice_(
    node: Node,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    """STRIDED_SLICE takes bounds for every axis."""
    bounds = {}
    for index, axis in enumerate(axes.ints() if axes else range(len(entries(starts)))):
        start, step = _entry(starts, index), _entry(steps, index) if steps else constant(1)
        if step.data is None or step.data < 0:  # ONNX clamps to the first entry, not before it.
            start = op("Max", start, -length_of(x, axis))
        bounds[axis % x.rank] = start, _entry(ends, index), step
    whole = zip(*(bounds.get(axis, (0, _FAR, 1)) for axis in range(x.rank)))
    return typed_node(STRIDED_SLICE, [x, *map(vector, whole)], {}, node.outputs).outputs[0]


@restates("Split")
def split(
    node: Node, x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    count = len(node.outputs)
    even = (length_of(x, axis) + (count - 1)) / count
    parts, start = [], constant(0)
    for index, like in enumerate(node.outputs):
        end = start + (_entry(sizes, index) if sizes else even)
        part = op("Slice", x, vector([start]), vector([end]), [axis])
        parts.append(_sized_like(part, like))
        start = end
    return parts


def _sized_like(x: Value, like: Value) -> Value:
    """Give back the sizes that are known of the result, but that a formula has lost."""
    sizes = [n if isinstance(n, int) else own for n, own in zip(like.dims, sizes_of(x))]
    return x if x.dims == like.dims else reshaped(x, sizes)


@restates("Pad")
def pad(
    _: Node,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """Each entry of the result looks up its source. A constant is put after the last one."""
    padded = axes.ints() if axes else range(x.rank)
    for index, axis in enumerate(padded):
        axis, before, after = axis % x.rank, _entry(pads, index), _entry(pads, index + len(padded))
        if before.data == 0 and after.data == 0:
            continue
        # What a negative width cuts off is gone before the other side is padded.
        length = length_of(x, axis)
        first = op("Max", -before, 0)
        kept = length - first - op("Max", -after, 0)
        at = count_up(length + before + after) - op("Max", before, 0)
        if mode == "constant":
            slab = [1 if other == axis else size for other, size in enumerate(sizes_of(x))]
            value = ops.reshape(fill, ()) if fill else constant(0, x.dtype)
            x = ops.concat([x, op("Expand", value, vector(slab))], axis)
            is_inside = op("And", op("GreaterOrEqual", at, 0), op("Less", at, kept))
            source = op("Where", is_inside, at + first, length)
        else:
            source = _folded_back(at, kept, mode) + first
        x = op("Gather", x, source, axis=axis)
    return x


def _folded_back(at: Value, length: Value, mode: str) -> Value:
    last = length - 1
    if mode == "edge":
        return op("Min", op("Max", at, 0), last)
    if mode == "wrap":
        return op("Mod", at, op("Max", length, 1))
    if mode == "reflect":
        return last - op("Abs", op("Mod", at, op("Max", last * 2, 1)) - last)
    raise Unsupported(f"ONNX has no padding mode {mode}")


def _rows(x: Value, split: int) -> Value:
    return reshaped(x, [product(sizes_of(x, 0, split)), product(sizes_of(x, split))])


def _flat(x: Value, coordinates: list[Value]) -> Value:
    """The row, in `_rows`, at which these coordinates on the leading axes meet."""
    flat = coordinates[0]
    for axis, coordinate in enumerate(coordinates[1:], 1):
        flat = flat * length_of(x, axis) + coordinate
    return flat


def _tuple_coordinates(x: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
    rank = indices.rank - 1
    batches = [count_up(length_of(x, axis), axis, rank) for axis in range(batch_dims)]
    depth = Value(indices.dtype, indices.dims[-1:]).shape[0]
    columns = (op("Gather", indices, column, axis=-1) for column in range(depth))
    return batches + [from_start(c, size) for c, size in zip(columns, sizes_of(x, batch_dims))]


def _element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    coordinates = [count_up(size, other, x.rank) for other, size in enumerate(sizes_of(indices))]
    coordinates[axis] = from_start(ops.cast(indices, np.int64), length_of(x, axis))
    return coordinates


@restates("GatherND")
def gather_nd(_: Node, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return _gather(x, _tuple_coordinates(x, indices, batch_dims))


@restates("GatherElements")
def gather_elements(_: Node, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return _gather(x, _element_coordinates(x, indices, axis))


def _gather(x: Value, coordinates: list[Value]) -> Value:
    depth = len(coordinates)
    rows = reshaped(x, [product(sizes_of(x, 0, depth)), *sizes_of(x, depth)])
    return op("Gather", rows, _flat(x, coordinates))


@restates("ScatterND")
def scatter_nd(
    _: Node, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value | None:
    if x.rank == 2 and indices.dims[1:] == (1,):
        return None
    return _scatter(x, _tuple_coordinates(x, indices), updates, reduction)


@restates("ScatterElements")
def scatter_elements(
    _: Node, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _element_coordinates(x, indices, axis), updates, reduction)


def _scatter(x: Value, coordinates: list[Value], updates: Value, reduction: str) -> Value:
    places = _flat(x, coordinates)
    rows, new = _rows(x, len(coordinates)), _rows(updates, places.rank)
    written = op("ScatterND", rows, ops.reshape(places, [-1, 1]), new, reduction=reduction)
    return reshaped(written, sizes_of(x))
