"""Operators whose results are as long as the data makes them: Compress, Unique and NMS."""

from collections.abc import Sequence

import numpy as np

from edgeproof.graph import build, ops
from edgeproof.graph.build import op, typed_node
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.graph.limits import Budget
from edgeproof.graph.protos import NEWEST_OPSET
from edgeproof.graph.sizes import count_up, length_of, product, reshaped, sizes_of, vector
from edgeproof.graph.trace.containers import Item
from edgeproof.graph.trace.control import ALWAYS, Site, repeat
from edgeproof.graph.trace.subgraphs import Trip
from edgeproof.targets.litert.dynamic.table import restates
from edgeproof.targets.litert.lowerings.dynamic import SUPPRESS

_FLOAT = np.finfo(np.float32)


def _true_places(mask: Value) -> Value:
    return ops.reshape(op("NonZero", mask), [-1])


def _order(keys: Value, *, largest: int) -> Value:
    """The places that sort the last axis. Equal keys keep their order."""
    return build.ops("TopK", 2, keys, vector([length_of(keys, -1)]), largest=largest)[1]


@restates("Compress")
def compress(_: Node, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (ops.reshape(x, [-1]), 0) if axis is None else (x, axis)
    within = op("Slice", condition, [0], vector([length_of(x, axis)]))
    return op("Gather", x, _true_places(within), axis=axis)


@restates("Unique")
def unique(node: Node, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value] | None:
    if (x.rank, axis, sorted, len(node.outputs)) == (1, None, 0, 4):
        return None
    keys = ops.reshape(x, [-1]) if axis is None else _ranks(ops.move_axis(x, axis, 0))
    keys = ops.cast(keys, np.int64) if keys.dtype == bool else keys
    values, firsts, inverse, counts = build.ops("Unique", 4, keys, sorted=0)
    if sorted:
        order = _order(values, largest=0)
        firsts, counts = op("Gather", firsts, order), op("Gather", counts, order)
        inverse = op("Gather", _order(order, largest=0), inverse)
    kept = op("Gather", ops.reshape(x, [-1]) if axis is None else x, firsts, axis=axis or 0)
    return [kept, firsts, inverse, counts]


def _ranks(x: Value) -> Value:
    """For each row, how many come before it in a dictionary's order."""
    count, width = length_of(x), product(sizes_of(x, 1))
    a, b = reshaped(x, [count, 1, width]), reshaped(x, [1, count, width])

    def first(is_so: Value) -> Value:
        return ops.reduce("Min", op("Where", is_so, count_up(width), width), [2], keep=False)

    is_after = op("Less", first(op("Greater", a, b)), first(op("Less", a, b)))
    return ops.reduce("Sum", ops.cast(is_after, np.int64), [1], keep=False)


@restates("NonMaxSuppression")
def non_max_suppression(node: Node, *inputs: Value | None, center_point_box: int = 0) -> Value:
    rows, is_used = _suppressed(node, *inputs)
    return op("Gather", rows, _true_places(is_used))


def padded_nms(node: Node, _: int) -> Value:
    """With no tensor whose size depends on the data, so that the rest can run on the GPU."""
    rows, is_used = _suppressed(node, *node.inputs)
    marked = op("Where", ops.reshape(is_used, [-1, 1]), rows, -1)
    return op("Gather", marked, _order(ops.cast(is_used, np.float32), largest=1))


def _suppressed(
    node: Node,
    boxes: Value | None,
    scores: Value | None,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
) -> tuple[Value, Value]:
    """Rows of (batch, class, box) with room for every pick, and which of them are used.

    LiteRT takes one class at a time, breaks ties at random and also drops a box whose overlap
    equals the limit. So it is given the boxes in ONNX's order, and a limit one step higher.
    """
    assert boxes and scores
    batches, classes, count = sizes_of(scores)
    if limit and limit.data is not None:
        limit = constant(limit.data.clip(0, np.iinfo(np.int32).max))
    room = op("Min", op("Max", ops.reshape(limit or constant(0), ()), 0), count)
    most = ops.reshape(overlap or constant(0, np.float32), ())
    above_most = op("Max", most * (1 + _FLOAT.eps), _FLOAT.tiny)
    corners = _corners(boxes) if node.attrs.get("center_point_box") else boxes

    by_class = reshaped(scores, [batches * classes, count])
    ranked, order = build.ops("TopK", 2, by_class, vector([count]))
    passes = op("Greater", ranked, ops.reshape(threshold, ())) if threshold else None
    falling = ops.cast(count - count_up(count), np.float32)

    def step(index: Value, _: Sequence[Item]) -> Trip:
        places = op("Gather", order, index)
        keys = op("Where", op("Gather", passes, index), falling, 0) if passes else falling
        candidates = op("Gather", op("Gather", corners, index / classes), places)
        slots = count_up(room)
        like = [slots, Value(slots.dtype, ())]
        picks, used = typed_node(SUPPRESS, [candidates, keys, room, above_most], {}, like).outputs
        return Trip(ALWAYS, (), [op("Gather", places, picks), op("Less", slots, used)])

    site = Site(node.origin, NEWEST_OPSET, 2, Budget())
    picked, is_used = repeat(site, batches * classes, ALWAYS, (), step)[1]
    pairs = op("Expand", count_up(batches * classes, 0, 2), op("Shape", picked))
    columns = [pairs / classes, op("Mod", pairs, classes), picked]
    return ops.concat([ops.reshape(c, [-1, 1]) for c in columns], 1), ops.reshape(is_used, [-1])


def _corners(boxes: Value) -> Value:
    centres, sizes = (ops.select(boxes, {2: half}) for half in (range(2), range(2, 4)))
    return ops.concat([centres - sizes * 0.5, centres + sizes * 0.5], 2)
