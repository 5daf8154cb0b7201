"""Activations too large for one GPU buffer, computed in strips of rows.

Rows are the last axis but one: a picture's height, a sequence's positions, attention's queries.
A node's strips are joined by a Concat. A reader that also works in strips looks through that, so
the whole tensor is never made, and no product is computed twice.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, reduced_axes, windows
from edgeproof.graph.build import op
from edgeproof.graph.families import ELEMENTWISE, REDUCTIONS
from edgeproof.graph.ir import Graph, Node, Value
from edgeproof.graph.rewrite import rewrite
from edgeproof.layout.lowering import is_static

_WINDOWED = ("Conv", "MaxPool", "AveragePool")


def in_strips(graph: Graph, most_entries: int) -> Graph:
    return rewrite(graph, partial(_split, most_entries))


def _split(most_entries: int, node: Node) -> Value | None:
    made = [x for x in (*node.operands, *node.outputs) if x.node]
    if not is_static(node) or len(node.outputs) > 1 or node.outputs[0].rank < 2:
        return None
    largest, rows = max(map(_stored_entries, made)), node.outputs[0].shape[-2]
    if largest <= most_entries or not (strip := _strip_maker(node)):
        return None
    count = -(-rows // max(_rows_that_fit(node, most_entries, largest), 1))
    ends = (rows * i // count for i in range(count + 1))
    return ops.concat([strip(range(*bounds)) for bounds in pairwise(ends)], -2)


def _rows_that_fit(node: Node, most_entries: int, largest: int) -> int:
    """Of the result. A strip of the input is longer by what a window reads on either side."""
    x, y = node.operands[0], node.outputs[0]
    fitting = most_entries * y.shape[-2] // largest
    if node.op == "Resize":
        return fitting - y.shape[2] // x.shape[2]
    if node.op not in _WINDOWED:
        return fitting
    down, across = windows(node)
    row = _stored_entries(x) // down.size // across.size * (across.size + across.extent)
    return min(fitting, (most_entries // row - down.extent) // down.stride + 1)


def _stored_entries(x: Value) -> int:
    """The GPU pads the channels to a multiple of four."""
    channels = x.shape[1 if x.rank == 4 else -1] if x.rank else 1
    return math.prod(x.shape) // max(channels, 1) * (channels + -channels % 4)


def _rows(x: Value, kept: range) -> Value:
    join = x.made_by("Concat")
    if not join or join.attrs["axis"] % x.rank != x.rank - 2:
        return ops.select(x, {x.rank - 2: kept})
    starts = accumulate((part.shape[-2] for part in join.operands), initial=0)
    shared = (
        (part, range(max(kept.start - start, 0), min(kept.stop - start, part.shape[-2])))
        for part, start in zip(join.operands, starts)
    )
    return ops.concat([_rows(part, own) for part, own in shared if own], -2)


def _strip_maker(node: Node) -> Callable[[range], Value] | None:
    x, y = node.operands[0], node.outputs[0]
    if node.op in _WINDOWED and x.rank == 4:
        down = windows(node)[0]
        is_plain = max(down.before, down.after) < down.extent and not node.attrs.get("ceil_mode")
        return partial(_windowed, node) if is_plain else None
    if node.op == "Resize" and _repeats_rows(node):
        return partial(_enlarged, node)
    if node.op in ELEMENTWISE or node.op == "PRelu":
        return partial(_row_by_row, node, len(node.inputs))
    if x.rank < 2 or (node.op != "MatMul" and x.rank != y.rank) or x.shape[-2] != y.shape[-2]:
        return None
    if node.op == "Concat":
        return partial(_row_by_row, node, len(node.inputs))
    across = [node.attrs.get("axis", -1) % x.rank]
    mixes_rows = {
        **dict.fromkeys(REDUCTIONS, lambda: x.rank - 2 in reduced_axes(node)),
        "Softmax": lambda: across == [x.rank - 2],
        "LayerNormalization": lambda: across != [x.rank - 1],
        "MatMul": lambda: node.operands[1].rank < 2,
    }.get(node.op)
    return partial(_row_by_row, node, 1) if mixes_rows and not mixes_rows() else None


def _row_by_row(node: Node, with_rows: int, kept: range) -> Value:
    """The first `with_rows` inputs have the result's rows, unless they are broadcast."""
    inputs = (
        _rows(x, kept) if x and i < with_rows and x.rank > 1 and x.shape[-2] > 1 else x
        for i, x in enumerate(node.inputs)
    )
    return op(node.op, *inputs, **node.attrs)


def _windowed(node: Node, kept: range) -> Value:
    down, across = windows(node)
    top = kept.start * down.stride - down.before
    bottom = (kept.stop - 1) * down.stride - down.before + down.extent
    pads = (max(-top, 0), across.before, max(bottom - down.size, 0), across.after)
    x = _rows(node.operands[0], range(max(top, 0), min(bottom, down.size)))
    return op(node.op, x, *node.inputs[1:], **{**node.attrs, "pads": pads, "auto_pad": None})


def _repeats_rows(node: Node) -> bool:
    x, y, attrs = node.operands[0], node.outputs[0], node.attrs
    how = attrs.get("coordinate_transformation_mode"), attrs.get("nearest_mode")
    is_plain = attrs.get("mode", "nearest") == "nearest" and how == ("asymmetric", "floor")
    is_whole = x.rank == 4 and all(new % old == 0 for old, new in zip(x.shape, y.shape))
    scales = argument(node, 2)
    return is_plain and is_whole and not (scales and (scales.known() % 1).any())


def _enlarged(node: Node, kept: range) -> Value:
    x, y = node.operands[0], node.outputs[0]
    factor = y.shape[2] // x.shape[2]
    read = range(kept.start // factor, -(-kept.stop // factor))
    sizes = [*y.shape[:2], len(read) * factor, y.shape[3]]
    whole = op("Resize", _rows(x, read), None, None, sizes, **{**node.attrs, "axes": None})
    return ops.select(whole, {2: range(kept.start % factor, kept.start % factor + len(kept))})
