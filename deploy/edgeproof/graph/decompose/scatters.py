"""Writes into a tensor. A GPU has no scatter, so each result looks up what was written there."""

import math

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    choice,
    plus,
    positions,
    size,
    take,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.gathers import element_index, flat_index, from_start
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Array, Value, constant

_REDUCTIONS = {
    "add": ("Add", "Sum"),
    "mul": ("Mul", "Prod"),
    "max": ("Max", "Max"),
    "min": ("Min", "Min"),
}
_MAX_PASSES = 8
"""Up to this many updates are applied one after another."""
_MAX_PAIRS = 1 << 22
"""Up to this many pairs of a place and an update are compared."""


@decomposes("ScatterND")
def scatter_nd(
    _: Site, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value | None:
    """What is left when this gives None is a scatter of whole rows into a matrix."""
    choice("reduction", reduction, ("none", "mean", *_REDUCTIONS))
    if 0 in updates.dims:
        return x
    depth = size(indices, -1)
    if reduction == "none" and indices.data is not None and (box := _box(indices.data, x)):
        return _paste(x, ops.reshape(updates, [*map(len, box), *x.shape[depth:]]), box)
    width = math.prod(x.shape[depth:])
    rows, new = (ops.reshape(v, [math.prod(v.shape) // width, width]) for v in (x, updates))
    places = flat_index(indices, x.shape[:depth]) if depth else constant([0] * size(new, 0))
    places = ops.reshape(places, [-1, 1])
    y = _mean(rows, places, new) if reduction == "mean" else _write(rows, places, new, reduction)
    if y is None and (rows, new, indices.rank, depth) != (x, updates, 2, 1):
        y = op("ScatterND", rows, places, new, reduction=reduction)
    return y and ops.reshape(y, x.shape)


def _box(indices: Array, x: Value) -> list[range] | None:
    """The ranges that these tuples run through in order, as an assignment to a slice does."""
    if not indices.size:
        return None
    tuples = indices.reshape(-1, indices.shape[-1])
    box = [range(first, last + 1) for first, last in zip(tuples[0], tuples[-1])]
    lengths = [len(span) for span in box]
    inside = all(span.start >= 0 and span.stop <= n for span, n in zip(box, x.shape))
    if not inside or math.prod(lengths) != len(tuples):
        return None
    return (
        box if (tuples - tuples[0] == np.indices(lengths).reshape(len(box), -1).T).all() else None
    )


def _paste(x: Value, patch: Value, box: list[range], axis: int = 0) -> Value:
    if axis == len(box):
        return patch
    span = box[axis]
    inner = _paste(ops.select(x, {axis: span}), patch, box, axis + 1)
    before, after = (ops.select(x, {axis: r}) for r in (range(span.start), range(span.stop, 2**31)))
    return ops.concat([part for part in (before, inner, after) if part.dims[axis]], axis)


def _write(rows: Value, places: Value, new: Value, reduction: str) -> Value | None:
    count, updates = size(rows, 0), size(new, 0)
    if reduction == "none" and places.data is not None:
        source = np.arange(count)
        source[places.data.ravel()] = count + np.arange(updates)
        return take(ops.concat([rows, new], 0), source, 0)
    if updates <= _MAX_PASSES:
        return _in_turn(rows, places, new, 0, reduction)
    if count * updates * (1 if reduction == "none" else size(rows, 1)) > _MAX_PAIRS:
        return None
    own = positions(rows, 0)
    hits = op("Equal", own, ops.reshape(places, [-1]))
    if reduction == "none":
        latest = ops.reduce("Max", ops.cast(hits, np.int64) * (count + np.arange(updates)), [1])
        return op("Gather", ops.concat([rows, new], 0), ops.reshape(op("Max", latest, own), [-1]))
    combiner, reducer = _REDUCTIONS[reduction]
    # The row's own value leaves its maximum and its minimum as they are.
    neutral = {"add": 0, "mul": 1}.get(reduction, unsqueeze(rows, 1))
    offered = where(unsqueeze(hits, 2), new, neutral)
    return op(combiner, rows, ops.reduce(reducer, offered, [1], keep=False))


def _in_turn(x: Value, places: Value, updates: Value, axis: int, reduction: str) -> Value:
    for turn in range(size(updates, axis)):
        new = take(updates, [turn], axis)
        is_hit = op("Equal", positions(x, axis), take(places, [turn], axis))
        x = where(is_hit, new if reduction == "none" else op(_REDUCTIONS[reduction][0], x, new), x)
    return x


def _mean(rows: Value, places: Value, new: Value) -> Value:
    sums = op("ScatterND", rows, places, new, reduction="add")
    ones = (np.ones((size(x, 0), 1), x.dtype) for x in (rows, new))
    counts = op("ScatterND", next(ones), places, next(ones), reduction="add")
    return (sums - op("Mod", sums, counts) if rows.dtype.kind in "iu" else sums) / counts


@decomposes("ScatterElements")
def scatter_elements(
    _: Site, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis %= x.rank
    spans_the_rest = all(x.dims[a] == indices.dims[a] for a in range(x.rank) if a != axis)
    if (
        spans_the_rest
        and size(indices, axis) <= _MAX_PASSES
        and reduction in ("none", *_REDUCTIONS)
    ):
        return _in_turn(x, from_start(indices, size(x, axis)), updates, axis, reduction)
    return _flat(x, element_index(x.shape, indices, axis), updates, reduction)


def _flat(x: Value, places: Value, updates: Value, reduction: str = "none") -> Value:
    rows, places, updates = (ops.reshape(value, [-1, 1]) for value in (x, places, updates))
    return ops.reshape(op("ScatterND", rows, places, updates, reduction=reduction), x.shape)


@decomposes("TensorScatter")
def tensor_scatter(
    _: Site,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    choice("mode", mode, ("linear", "circular"))
    axis, count = axis % cache.rank, size(update, axis)
    offset = plus(positions(cache, axis), starts and -along(starts, 0, cache.rank))
    offset = op("Mod", offset, size(cache, axis)) if mode == "circular" else offset
    nearest = op("Min", op("Max", offset, 0), count - 1)
    if count > 1:
        rows = ops.reshape(update, [-1, *update.shape[axis + 1 :]])
        picks = ops.expand(ops.reshape(nearest, nearest.shape[: axis + 1]), cache.shape[: axis + 1])
        update = op("Gather", rows, element_index(update.shape[: axis + 1], picks, axis))
    return where(op("Equal", offset, nearest), update, cache)


@decomposes("MaxUnpool")
def max_unpool(
    site: Site, x: Value, indices: Value, shape: Value | None = None, **window: object
) -> Value:
    zeros = np.broadcast_to(np.zeros((), x.dtype), shape.ints() if shape else site.result.shape)
    return _flat(constant(zeros), indices, x)
