"""Operators that move entries to places known at conversion time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import pad_widths
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import choice, positions, size, take, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant


@decomposes("DepthToSpace")
def depth_to_space(_: Site, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, ("DCR", "CRD"))
    block, channels, height, width = blocksize, size(x, 1) // blocksize**2, size(x, 2), size(x, 3)
    if mode == "DCR":
        split, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    y = ops.transpose(op("Reshape", x, [0, *split, height, width]), order)
    return op("Reshape", y, [0, channels, height * block, width * block])


@decomposes("SpaceToDepth")
def space_to_depth(_: Site, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, ("DCR", "CRD"))
    block, height, width = blocksize, size(x, 2) // blocksize, size(x, 3) // blocksize
    y = op("Reshape", x, [0, 0, height, block, width, block])
    y = ops.transpose(y, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return op("Reshape", y, [0, size(x, 1) * block**2, height, width])


@decomposes("Pad")
def pad(
    site: Site,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Any = "constant",
) -> Value | None:
    choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    widths = pad_widths(site.node)
    cuts = {
        axis: range(max(-before, 0), size(x, axis) - max(-after, 0))
        for axis, (before, after) in widths.items()
        if min(before, after) < 0
    }
    if mode == "constant" and not all(cuts.values()):  # Nothing of x is left.
        return ops.expand(ops.reshape(fill or constant(0, x.dtype), ()), site.result.shape)
    x = ops.select(x, cuts)
    widths = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in widths.items()}
    if mode != "constant":
        for axis, width in widths.items():
            x = take(x, np.pad(np.arange(size(x, axis)), width, mode), axis)
        return x
    if fill is None or fill.data is not None:
        return ops.pad(x, widths, fill.known().item() if fill else 0) if cuts else None
    inside = np.ones([size(x, axis) if axis in widths else 1 for axis in range(x.rank)], bool)
    return where(ops.pad(constant(inside), widths), ops.pad(x, widths), ops.reshape(fill, ()))


@decomposes("CenterCropPad")
def center_crop_pad(_: Site, x: Value, shape: Value, *, axes: Sequence[int] = ()) -> Value:
    for axis, wanted in zip(axes or range(x.rank), shape.ints()):
        excess = size(x, axis) - wanted
        margin = abs(excess) // 2
        if excess > 0:
            x = ops.select(x, {axis: range(margin, margin + wanted)})
        else:
            x = ops.pad(x, {axis: (margin, -excess - margin)})
    return x


@decomposes("Trilu")
def trilu(_: Site, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = positions(x, -1) - positions(x, -2)
    offset = ops.reshape(k, ()) if k else 0
    kept = op("GreaterOrEqual" if upper else "LessOrEqual", diagonal, offset)
    return op("And", kept, x) if x.dtype == bool else where(kept, x, 0)


@decomposes("EyeLike")
def eye_like(site: Site, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return constant(np.eye(x.shape[0], x.shape[1], k), site.result.dtype)
