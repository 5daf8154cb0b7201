"""A 1-D convolution as a 2-D one, on its sequence cut into rows. Neither form adds a product."""

import math
from collections.abc import Callable
from dataclasses import replace

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Node, Value
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.rules import FLAT, buffer_banks, window_attributes


def down_columns(node: Node, dla: Dla) -> Value:
    """In rows as long as the dilation, the taps lie one below the other.

    Before:  x[C, L] -> Conv(kernel 3, dilation 64)
    After:   x[C, L / 64, 64] -> Conv(kernel 3 x 1)
    """
    x, (old,) = node.operands[0], windows(node)
    width = math.gcd(old.dilation, old.before, old.size, old.count)
    if old.stride > 1 or width == 1 or max(width, max(old.size, old.count) // width) > dla.size:
        raise Unsupported("its taps fall in no columns")
    parts = {key: getattr(old, key) // width for key in ("dilation", "before", "after")}
    rows = ops.reshape(x, [*x.shape[:2], -1, width])
    return _as_sequence(node, _convolved(node, rows, [replace(old, **parts), FLAT]))


def along_rows(node: Node, dla: Dla, mend: Callable[[Value], Value]) -> Value:
    """Each row borrows the end of the one above and the start of the one below.

    `mend` is given the result of the new convolution, whose stride may still pass the limit.
    """
    x, (old,) = node.operands[0], windows(node)
    width = _row_length(old, x.shape[1], dla)
    count, after = -(-old.count * old.stride // width), old.extent - old.stride - old.before
    rows = ops.reshape(ops.pad(x, {2: (0, -old.size % width)}), [*x.shape[:2], -1, width])

    def part(shift: int, columns: range) -> Value:
        kept = range(max(shift, 0), min(count + shift, rows.shape[2]))
        above = kept.start - shift
        margins = above, count - above - len(kept)
        return ops.pad(ops.select(rows, {2: kept, 3: columns}), {2: margins})

    spans = range(width - old.before, width), range(width + min(after, 0)), range(after)
    joined = ops.concat([part(shift, span) for shift, span in enumerate(spans, -1) if span], 3)
    y = _convolved(node, joined, [FLAT, replace(old, before=0, after=0)])
    return _as_sequence(node, mend(y))


def _row_length(window: Window, channels: int, dla: Dla) -> int:
    """The longest that fits the buffer and, if any does, needs no padding and no trimming."""
    longest = max(window.size, window.count * window.stride)
    widths = [
        width
        for width in range(window.stride, min(dla.size - window.extent, window.size // 2) + 1)
        if width % window.stride == 0
        and width > max(window.extent, window.before)
        and longest <= width * dla.size
        and buffer_banks(channels, width + window.extent, FLAT, window) <= dla.buffer_banks
    ]
    if not widths:
        raise Unsupported("no row holds its window")
    return min(
        widths, key=lambda n: (window.size % n > 0, window.count * window.stride % n > 0, -n)
    )


def _convolved(node: Node, rows: Value, moves: list[Window]) -> Value:
    _, w, *bias = node.operands
    weights = ops.reshape(w, [*w.shape[:2], *(move.kernel for move in moves)])
    attrs = window_attributes(moves)
    return op("Conv", rows, weights, *bias, group=node.attrs.get("group"), **attrs)


def _as_sequence(node: Node, y: Value) -> Value:
    return ops.select(ops.reshape(y, [*y.shape[:2], -1]), {2: range(node.outputs[0].shape[2])})
