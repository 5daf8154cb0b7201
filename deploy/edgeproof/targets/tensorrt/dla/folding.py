"""A convolution whose stride, kernel or length passes the limits, on an input folded into channels.

Before:  x[C, L] -> Conv(kernel 16, stride 16)
After:   x[C, L] -> [2C, L/2] -> Conv(kernel 8, stride 8)

Where the stride is less than the fold, one step makes several results, which are then unfolded.
"""

import math
from dataclasses import replace

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, is_steered_by_constants, windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.layout.lowering import is_static
from edgeproof.profile.dla import Dla

_LARGEST_FOLD = 64


def folded(node: Node, dla: Dla) -> Value | None:
    if node.op != "Conv" or not is_static(node) or not is_steered_by_constants(node):
        return None
    for axis, window in enumerate(windows(node), 2):
        if not _fits(window, dla):
            channels = node.operands[0].shape[1], node.outputs[0].shape[1]
            folds = (
                (window.size % fold > 0, _results(window, fold), fold)
                for fold in range(2, _LARGEST_FOLD + 1)
                if _fits(_window(window, fold), dla)
                and max(channels[0] * fold, channels[1] * _results(window, fold)) <= dla.size
            )
            best = min(folds, default=None)
            return best and _fold(node, axis, best[-1], dla)
    return None


def _fits(window: Window, dla: Dla) -> bool:
    is_short = max(window.size, window.count) <= dla.size and window.kernel <= dla.conv_kernel
    return is_short and window.stride <= dla.conv_stride and window.dilation <= dla.conv_dilation


def _results(window: Window, fold: int) -> int:
    """How many results the new convolution makes at each step."""
    return fold // math.gcd(fold, window.stride)


def _window(window: Window, fold: int) -> Window:
    results = _results(window, fold)
    before = -(-window.before // fold)
    last = ((results - 1) * window.stride + window.extent - 1 - window.before) // fold
    size, count = -(-window.size // fold), -(-window.count // results)
    new = Window(size, count, before + last + 1, results * window.stride // fold, 1, before, 0)
    return replace(new, after=max(new.reach, 0))


def _fold(node: Node, axis: int, fold: int, dla: Dla) -> Value:
    (x, w, *bias), moves = node.operands, windows(node)
    old = moves[axis - 2]
    new = moves[axis - 2] = _window(old, fold)
    results = _results(old, fold)

    taps = np.moveaxis(w.known(), axis, -1)
    spread = np.zeros((len(taps), results, *taps.shape[1:-1], new.kernel * fold), w.dtype)
    for result in range(results):
        start = result * old.stride + new.before * fold - old.before
        spread[:, result, ..., start : start + old.extent : old.dilation] = taps
    weights = ops.move_axis(constant(spread.reshape(-1, *spread.shape[2:])), -1, axis)

    y = op(
        "Conv",
        _into_channels(ops.pad(x, {axis: (0, -old.size % fold)}), axis, fold),
        _into_channels(weights, axis, fold),
        *(constant(np.repeat(value.known(), results)) for value in bias),
        strides=[move.stride for move in moves],
        dilations=[move.dilation for move in moves],
        pads=[move.before for move in moves] + [move.after for move in moves],
        group=node.attrs.get("group"),
    )
    assert y.node
    y = folded(y.node, dla) or y
    y = ops.move_axis(ops.reshape(y, [y.shape[0], -1, results, *y.shape[2:]]), 2, axis + 1)
    y = ops.reshape(y, [*y.shape[:axis], -1, *y.shape[axis + 2 :]])
    return ops.select(y, {axis: range(old.count)})


def _into_channels(x: Value, axis: int, fold: int) -> Value:
    x = ops.move_axis(
        ops.reshape(x, [*x.shape[:axis], -1, fold, *x.shape[axis + 1 :]]), axis + 1, 2
    )
    return ops.reshape(x, [x.shape[0], -1, *x.shape[3:]])
