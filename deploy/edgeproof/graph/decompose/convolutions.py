"""Convolutions of any rank, and transposed ones, in terms of Conv in one or two dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import along, flip, plus, size, taps, unsqueeze
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value

Ints = Sequence[int]


@decomposes("Conv")
def conv(
    site: Site,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Value | None:
    """Drop the first spatial axis: the kernel's taps become channels, and the steps a batch."""
    if x.rank <= 4:
        return None
    depth, *rest = windows(site.node)
    stacked = ops.move_axis(ops.stack(taps(x, 2, depth), 2), 3, 1)
    frames = ops.reshape(stacked, [-1, size(x, 1) * depth.kernel, *(axis.size for axis in rest)])
    y = op(
        "Conv",
        frames,
        ops.reshape(w, [w.shape[0], -1, *w.shape[3:]]),
        bias,
        strides=[axis.stride for axis in rest],
        dilations=[axis.dilation for axis in rest],
        pads=[axis.before for axis in rest] + [axis.after for axis in rest],
        group=group,
    )
    y = ops.reshape(y, [-1, depth.count, w.shape[0], *(axis.count for axis in rest)])
    return ops.move_axis(y, 1, 2)


@decomposes("ConvTranspose")
def conv_transpose(
    site: Site,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    output_padding: Ints = (),
    output_shape: Ints = (),
    group: int = 1,
) -> Value:
    """One Conv computes every phase of the stride as channels, and a shuffle interleaves them."""
    moves, channels = windows(site.node), w.shape[1] * group
    kernel = _phase_kernel(w, moves, group)
    y = op("Conv", x, kernel, pads=[taps - 1 for taps in kernel.shape[2:]] * 2, group=group)
    lengths, rank = [size(y, axis) for axis in range(2, y.rank)], len(moves)
    y = ops.reshape(y, [-1, channels, *(axis.stride for axis in moves), *lengths])
    y = ops.transpose(y, [0, 1, *(2 + i + shift for i in range(rank) for shift in (rank, 0))])
    y = ops.reshape(y, [-1, channels, *(n * axis.stride for n, axis in zip(lengths, moves))])
    for axis, window in enumerate(moves, 2):
        start, missing = max(window.before, 0), window.before + window.count - size(y, axis)
        y = ops.pad(y, {axis: (start - window.before, max(missing, 0))})
        y = ops.select(y, {axis: range(start, start + window.count)})
    return plus(y, bias and along(bias, 1, y.rank))


def _phase_kernel(w: Value, moves: list[Window], group: int) -> Value:
    """[in, out / group, *kernel] -> [out * phases, in / group, *taps]"""
    split = []
    for axis, window in enumerate(moves, 2):
        taps = -(-window.extent // window.stride)
        w = ops.select(_dilate(w, axis, window.dilation), {axis: range(window.extent)})
        w = ops.pad(w, {axis: (0, taps * window.stride - window.extent)})
        split += [taps, window.stride]
    inputs, outputs = w.shape[0] // group, w.shape[1]
    # In two steps, as a volume would need nine axes for one, and TensorRT has eight.
    w = ops.reshape(w, [group * inputs, outputs, *split])
    tap_axes, phase_axes = range(2, w.rank, 2), range(3, w.rank, 2)
    w = ops.transpose(flip(w, *tap_axes), [0, 1, *phase_axes, *tap_axes])
    w = ops.reshape(w, [group, inputs, outputs * math.prod(split[1::2]), -1])
    return ops.reshape(ops.transpose(w, [0, 2, 1, 3]), [-1, inputs, *split[::2]])


def _dilate(x: Value, axis: int, factor: int) -> Value:
    """Follow each entry with factor - 1 zeros."""
    spaced = ops.pad(unsqueeze(x, axis + 1), {axis + 1: (0, factor - 1)})
    return ops.reshape(spaced, [*x.shape[:axis], -1, *x.shape[axis + 1 :]])


@decomposes("Col2Im")
def col2im(
    _: Site,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    """A transposed convolution whose kernel puts each channel at its own place in the block."""
    image, block = np.array(image_shape.ints()), np.array(block_shape.ints())
    margins = np.reshape(pads or [0, 0] * len(image), (2, -1)).sum(0)
    slack = image + margins - (block - 1) * (dilations or 1) - 1
    counts, extra = np.divmod(slack, strides or 1)
    area = int(block.prod())
    y = op(
        "ConvTranspose",
        ops.reshape(x, [-1, area, *(counts + 1).tolist()]),
        np.eye(area, dtype=x.dtype).reshape(area, 1, *block),
        strides=strides or None,
        dilations=dilations or None,
        pads=pads or None,
        output_padding=extra.tolist(),
    )
    return ops.reshape(y, [-1, size(x, 1) // area, *image.tolist()])
