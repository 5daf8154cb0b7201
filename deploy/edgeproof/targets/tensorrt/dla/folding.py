"""A convolution whose stride, kernel or length passes the limits, on an input folded into channels.

Before:  x[C, L] -> Conv(kernel 16, stride 16)
After:   x[C, L] -> [2C, L/2] -> Conv(kernel 8, stride 8)

Where the stride is less than the fold, one step makes several results, which are then unfolded.
That multiplies the work, so a long sequence is more often cut into rows.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, is_steered_by_constants, windows
from edgeproof.graph.build import op
from edgeproof.graph.cost import Cost, nbytes, products
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.layout.lowering import is_static
from edgeproof.profile.dla import Dla
from edgeproof.targets.tensorrt.dla.prices import Form, Prices
from edgeproof.targets.tensorrt.dla.sequences import along_rows, down_columns

_LARGEST_FOLD = 64


def folded(node: Node, dla: Dla, prices: Prices) -> Value | None:
    if node.op != "Conv" or not is_static(node) or not is_steered_by_constants(node):
        return None
    if not (forms := _forms(node, dla, prices)):
        return None
    return next(iter(prices.buy(node.origin, [node], lambda: [prices.cheapest(node, forms)])), None)


def _forms(node: Node, dla: Dla, prices: Prices) -> list[Form]:
    """For the first axis that passes the limits."""
    moves, channels = windows(node), (node.operands[0].shape[1], node.outputs[0].shape[1])
    columns: list[Form] = [partial(down_columns, node, dla)] if len(moves) == 1 else []
    for axis, window in enumerate(moves, 2):
        if _is_short(window, dla) and _is_small(window, dla):
            continue
        folds = sorted(
            (window.size % fold > 0, _results(window, fold), fold)
            for fold in range(2, _LARGEST_FOLD + 1)
            if _is_small(_window(window, fold), dla)
            and max(channels[0] * fold, channels[1] * _results(window, fold)) <= dla.size
        )
        chosen = [fold for *_, fold in folds if _is_short(_window(window, fold), dla)][:1]
        forms: list[Form] = [partial(_fold, node, axis, fold, dla, prices) for fold in chosen]
        if columns and not _is_short(window, dla) and (folds or _is_small(window, dla)):
            rows = partial(along_rows, node, dla, lambda y: _further(y, dla, prices))
            return [*columns, rows, *forms]
        return forms
    return columns if moves[0].dilation > dla.conv_dilation else []


def _further(y: Value, dla: Dla, prices: Prices) -> Value:
    """A convolution that was just made may pass another limit."""
    forms = _forms(y.node, dla, prices) if y.node else []
    return prices.cheapest(y.node, forms) if y.node and forms else y


def _is_short(window: Window, dla: Dla) -> bool:
    return max(window.size, window.count) <= dla.size


def _is_small(window: Window, dla: Dla) -> bool:
    return window.kernel <= dla.conv_kernel and window.stride <= dla.conv_stride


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


def _fold(node: Node, axis: int, fold: int, dla: Dla, prices: Prices) -> Value:
    (x, w, *bias), moves = node.operands, windows(node)
    old = moves[axis - 2]
    new = moves[axis - 2] = _window(old, fold)
    results = _results(old, fold)
    growth = new.kernel * fold / old.kernel
    prices.check(Cost(int(products(node) * (growth - 1)), int(nbytes(w) * (growth * results - 1))))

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
    y = _further(y, dla, prices)
    y = ops.move_axis(ops.reshape(y, [y.shape[0], -1, results, *y.shape[2:]]), 2, axis + 1)
    y = ops.reshape(y, [*y.shape[:axis], -1, *y.shape[axis + 2 :]])
    return ops.select(y, {axis: range(old.count)})


def _into_channels(x: Value, axis: int, fold: int) -> Value:
    x = ops.move_axis(
        ops.reshape(x, [*x.shape[:axis], -1, fold, *x.shape[axis + 1 :]]), axis + 1, 2
    )
    return ops.reshape(x, [x.shape[0], -1, *x.shape[3:]])
