"""Lookups at run-time places. Each becomes one Gather from rows, the lookup that a GPU has."""

import math

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import build, ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    entry,
    plus,
    positions,
    reverse_order,
    size,
    take,
    times,
    total,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value


def from_start(indices: Value, count: int) -> Value:
    """Negative indices count from the end."""
    if indices.data is not None and ((indices.data < -count) | (indices.data >= count)).any():
        raise Unsupported(f"an index is past the {count} entries of its axis")
    return op("Mod", ops.cast(indices, np.int64), count)


def flat_index(indices: Value, sizes: tuple[int, ...]) -> Value:
    """Tuples on the last axis, as positions in a flattened tensor of these sizes."""
    return total(
        times(from_start(entry(indices, -1, axis), count), math.prod(sizes[axis + 1 :]))
        for axis, count in enumerate(sizes)
    )


def element_index(shape: tuple[int, ...], indices: Value, axis: int) -> Value:
    """The flat position that each index stands for: it replaces its own coordinate on one axis."""
    axis %= len(shape)
    strides = [math.prod(shape[other + 1 :]) for other in range(len(shape))]
    flat = times(from_start(indices, shape[axis]), strides[axis])
    others = [positions(indices, a) * stride for a, stride in enumerate(strides) if a != axis]
    return plus(flat, total(others)) if others else flat


@decomposes("GatherElements")
def gather_elements(_: Site, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis %= x.rank
    # Exporters write `x[batch, picks]` by repeating each pick along the last axes.
    repeated = indices.made_by("Expand", "Tile")
    picks = repeated.operands[0] if repeated else indices
    is_whole_rows = (
        picks.dims == (*indices.dims[: axis + 1], *[1] * (x.rank - axis - 1))
        and indices.dims[axis + 1 :] == x.dims[axis + 1 :]
    )
    split = axis + 1 if is_whole_rows else x.rank
    picks = ops.reshape(picks, picks.shape[:split]) if is_whole_rows else indices
    rows = ops.reshape(x, [-1, *x.shape[split:]])
    return op("Gather", rows, element_index(x.shape[:split], picks, axis))


@decomposes("GatherND")
def gather_nd(_: Site, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    split = batch_dims + size(indices, -1)
    flat = flat_index(indices, x.shape[batch_dims:split])
    batches = np.arange(math.prod(x.shape[:batch_dims])) * math.prod(x.shape[batch_dims:split])
    flat = plus(flat, batches.reshape(x.shape[:batch_dims] + (1,) * (flat.rank - batch_dims)))
    return op("Gather", ops.reshape(x, [-1, *x.shape[split:]]), flat)


@decomposes("ReverseSequence")
def reverse_sequence(
    _: Site, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    time, lengths = (
        along(np.arange(size(x, time_axis)), time_axis, 2),
        along(lengths, batch_axis, 2),
    )
    source = where(op("Less", time, lengths), lengths - 1 - time, time)
    rows = ops.reshape(x, [-1, *x.shape[2:]])
    return op("Gather", rows, element_index(x.shape[:2], source, time_axis))


@decomposes("OneHot")
def one_hot(site: Site, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, picks = depth.ints()[0], unsqueeze(ops.cast(indices, np.int64), axis)
    picks = where(op("Less", picks, 0), picks + count, picks)
    is_on = op("Equal", picks, along(np.arange(count), axis, picks.rank))
    if values.data is not None and values.data.tolist() == [0, 1]:
        return ops.cast(is_on, values.dtype)
    return where(is_on, take(values, [1], 0), take(values, [0], 0))


@decomposes("TopK")
def top_k(
    _: Site, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value] | None:
    if k.data is not None and k.ints() == [1]:
        kind = "Max" if largest else "Min"
        return [ops.reduce(kind, x, [axis]), op(f"Arg{kind}", x, axis=axis)]
    if largest:
        return None
    values, indices = build.ops("TopK", 2, reverse_order(x), k, axis=axis)
    return [reverse_order(values), indices]
