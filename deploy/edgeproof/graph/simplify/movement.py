"""Cheaper ways to copy the same elements."""

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, pad_widths, slice_ranges, windows
from edgeproof.graph.build import make, op
from edgeproof.graph.families import BROADCASTING
from edgeproof.graph.ir import Node, Value


def move_less(node: Node) -> Value | None:
    if node.op in BROADCASTING:
        return _broadcast_in_place(node)
    rule = _RULES.get(node.op)
    return rule(node) if rule else None


def _sliced(x: Value, ranges: dict[int, range]) -> Value:
    """One Slice, even of another's result."""
    earlier = x.made_by("Slice")
    if earlier is None or not earlier.operands[0].is_static:
        return ops.select(x, ranges)
    if any(value.data is None for value in earlier.operands[1:]):
        return ops.select(x, ranges)
    both = slice_ranges(earlier)
    for axis, inner in ranges.items():
        outer = both.get(axis, range(x.shape[axis]))
        start, step = outer.start + inner.start * outer.step, outer.step * inner.step
        both[axis] = range(start, start + (len(inner) - 1) * step + int(np.sign(step)), step)
    return ops.select(earlier.operands[0], both)


def _merge_slices(node: Node) -> Value | None:
    x = node.operands[0]
    return _sliced(x, slice_ranges(node)) if x.made_by("Slice") else None


def _gather_as_slice(node: Node) -> Value | None:
    """Constant indices that step evenly, as in `x[:, 0]` and a Focus stem."""
    x, indices = node.operands
    axis = node.attrs.get("axis", 0) % x.rank
    size, picks = x.dims[axis], indices.known().ravel()
    if not isinstance(size, int) or indices.rank > 1 or not picks.size:
        return None
    if picks.min() < -size or picks.max() >= size:
        return None
    picks = picks % size
    steps = set(np.diff(picks).tolist()) or {1}
    if len(steps) > 1 or (step := steps.pop()) == 0:
        return None
    y = _sliced(x, {axis: range(int(picks[0]), int(picks[-1] + np.sign(step)), step)})
    return y if indices.rank else op("Squeeze", y, [axis])


def _drop_empty_parts(node: Node) -> Value | None:
    axis = node.attrs["axis"]
    parts = [part for part in node.operands if part.dims[axis] != 0]
    return ops.concat(parts, axis) if 0 < len(parts) < len(node.operands) else None


def _pad_in_conv(node: Node) -> Value | None:
    """Zeros that a Pad adds round a picture are the Conv's own padding."""
    x = node.operands[0]
    pad = x.made_by("Pad")
    if pad is None or pad.attrs.get("mode", "constant") != "constant":
        return None
    widths, fill = pad_widths(pad), argument(pad, 2)
    if (fill and fill.known().any()) or node.attrs.get("auto_pad", "").startswith("SAME"):
        return None
    if any(axis < 2 or min(width) < 0 for axis, width in widths.items()):
        return None
    added = np.array([widths.get(axis, (0, 0)) for axis in range(2, x.rank)]).T.ravel()
    own = 0 if node.attrs.get("auto_pad") == "VALID" else node.attrs.get("pads") or 0
    attrs = {**node.attrs, "auto_pad": "NOTSET", "pads": (added + own).tolist()}
    return make("Conv", [pad.operands[0], *node.inputs[1:]], attrs, 1)[0]


def _fitted_window(node: Node) -> Value | None:
    """Ceil mode lets one window overhang the picture by any amount, as in EfficientNet's head."""
    moves = windows(node)
    kernels = [min(w.kernel, w.before + w.size + w.after) for w in moves]
    if len(node.outputs) > 1 or any(w.dilation > 1 for w in moves):
        return None
    if kernels == [w.kernel for w in moves]:
        return None
    strides = [1 if kernel < w.kernel else w.stride for kernel, w in zip(kernels, moves)]
    return op(node.op, *node.inputs, **{**node.attrs, "kernel_shape": kernels, "strides": strides})


def _broadcast_in_place(node: Node) -> Value | None:
    """An Expand is needless where the operator broadcasts to the same shape without it."""
    inputs = list(node.operands)
    for index, x in enumerate(node.operands):
        if expand := x.made_by("Expand"):
            smaller = [*inputs[:index], expand.operands[0], *inputs[index + 1 :]]
            if np.broadcast_shapes(*(v.shape for v in smaller)) == node.outputs[0].shape:
                inputs = smaller
    return make(node.op, inputs, node.attrs, 1)[0] if inputs != node.operands else None


_RULES = {
    "AveragePool": _fitted_window,
    "Concat": _drop_empty_parts,
    "Conv": _pad_in_conv,
    "Gather": _gather_as_slice,
    "LpPool": _fitted_window,
    "MaxPool": _fitted_window,
    "Slice": _merge_slices,
}
