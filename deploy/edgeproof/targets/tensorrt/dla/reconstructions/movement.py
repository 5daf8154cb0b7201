"""Copying, from Slice, Concat by channel, Resize and one-hot convolutions."""

from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import pad_widths, slice_ranges
from edgeproof.graph.build import op
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.targets.tensorrt.dla.grids import CHANNELS
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require

HEIGHT = 2
_MOST_PIECES = 16
_LARGEST_MATRIX = 1 << 18
"""Past this, a product along an axis costs the DLA more than a trip to the GPU."""


def pair(axis: int, value: int, other: int = 1) -> list[int]:
    """An attribute for height and width that is set for one of them."""
    return [value, other] if axis == HEIGHT else [other, value]


def mixed(site: Site, x: Value, axis: int, matrix: Array) -> Value:
    """Each result along an axis is a weighted sum, whose weights are a row of the matrix."""
    require(matrix.size <= _LARGEST_MATRIX)
    weights = constant(matrix[:, :, None, None], x.dtype)
    return site.moved(x, axis, CHANNELS, lambda moved: site.op("Conv", moved, weights))


@reconstructs("Concat")
def concat(site: Site, *parts: Value, axis: int) -> Value:
    require(axis > CHANNELS)
    moved = [site.swapped(part, axis, CHANNELS) for part in parts]
    return site.swapped(site.op("Concat", *moved, axis=CHANNELS), axis, CHANNELS)


@reconstructs("Gather")
def gather(site: Site, x: Value, indices: Value, *, axis: int = 0) -> Value:
    require(indices.rank == 1)
    return _looked_up(site, x, axis, indices.known())


def _looked_up(site: Site, x: Value, axis: int, indices: Array) -> Value:
    """A few runs of neighbours are sliced out and joined. More take a one-hot convolution."""
    require(axis > 0)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > _MOST_PIECES or x.shape[axis] == 1:
        require(len(indices) * x.shape[axis] <= _LARGEST_MATRIX)
        return mixed(site, x, axis, np.equal.outer(indices, np.arange(x.shape[axis])))

    def joined(moved: Value) -> Value:
        pieces = [ops.select(moved, {CHANNELS: range(run[0], run[-1] + 1)}) for run in runs]
        return site.placed(ops.concat(pieces, CHANNELS))

    return site.moved(x, axis, CHANNELS, joined)


@reconstructs("Slice")
def stepped_slice(site: Site, x: Value, *_: Value | None) -> Value:
    ranges = slice_ranges(site.node)
    require(0 not in ranges)
    for axis, kept in ranges.items():
        if 0 < kept.step <= site.dla.pool_stride:
            x = _every_nth(
                site, ops.select(x, {axis: range(kept[0], kept[-1] + 1)}), axis, kept.step
            )
        else:
            x = _looked_up(site, x, axis, np.array(kept))
    return x


def _every_nth(site: Site, x: Value, axis: int, step: int) -> Value:
    """A pool with a window of 1 has no weights, and in int8 keeps its scale."""
    to = max(axis, HEIGHT)

    def pooled(moved: Value) -> Value:
        return site.op("MaxPool", moved, kernel_shape=[1, 1], strides=pair(to, step))

    return x if step == 1 else site.moved(x, axis, to, pooled)


@reconstructs("Tile")
def tile(site: Site, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(repeats.ints()):
        if count > 1 and axis >= HEIGHT and x.shape[axis] == 1:
            x = _stretched(site, x, axis, count)
        elif count > 1:
            x = _looked_up(site, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


def _stretched(site: Site, x: Value, axis: int, length: int) -> Value:
    while x.shape[axis] < length:
        x = _enlarged(site, x, pair(axis, min(-(-length // x.shape[axis]), site.dla.nearest_scale)))
    return ops.select(x, {axis: range(length)})


def _enlarged(site: Site, x: Value, scales: list[int], mode: str = "nearest") -> Value:
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    factors = np.array([1, 1, *scales], np.float32)
    return site.op("Resize", x, None, factors, mode=mode, **(attrs if mode == "nearest" else {}))


@reconstructs("Pad")
def pad(site: Site, x: Value, _: Value, fill: Value | None = None) -> Value:
    """Zeros come from a depthwise convolution with a single 1, and the rest from Concat."""
    value = fill.known().item() if fill else 0
    for axis, (before, after) in pad_widths(site.node).items():
        require(axis > 0 and min(before, after) >= 0)
        total, channels = before + after, x.shape[CHANNELS]
        if axis >= HEIGHT and value == 0 and total <= site.dla.conv_pad:
            taps = (np.arange(total + 1) == after).reshape(pair(axis, total + 1))
            weights = constant(np.broadcast_to(taps.astype(x.dtype), (channels, 1, *taps.shape)))
            x = site.op("Conv", x, weights, pads=pair(axis, total, 0) * 2, group=channels)
        else:
            shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after))
            first, last = (constant(np.broadcast_to(x.dtype.type(value), s)) for s in shapes)
            x = site.op("Concat", *(v for v in (first, x, last) if v.shape[axis]), axis=axis)
    return x


@reconstructs("Resize")
def resize(site: Site, x: Value, *steering: Value | None, **attrs: Any) -> Value:
    """The node itself, run on a probe, shows what it does along each axis, whatever its modes."""
    require(x.shape[:2] == site.shape[:2] and "axes" not in attrs)
    given = steering[1].known() if steering[1] else None
    mode = attrs.get("mode", "nearest")
    most = site.dla.nearest_scale if mode == "nearest" else site.dla.linear_scale
    scales = [1, 1]
    for axis in (2, 3):
        length, count = x.shape[axis], site.shape[axis]
        require(count != length or given is None or given[axis] == 1)
        if count == length:
            continue
        # Indices show what nearest picks. Any other mode needs a probe for each index.
        probe = np.arange(length)[None] if mode == "nearest" else np.eye(length)
        seen = _probed(probe, axis, count, given, attrs)
        scale = count // length
        if mode != "cubic" and count % length == 0 and scale <= most:
            plain = {"mode": mode}
            if np.allclose(seen, _probed(probe, axis, count, None, plain), rtol=0, atol=1e-6):
                scales[axis - HEIGHT] = scale
                continue
        if mode == "nearest":
            x = _looked_up(site, x, axis, seen[0].astype(int))
        else:
            x = mixed(site, x, axis, seen.T)
    return x if scales == [1, 1] else _enlarged(site, x, scales, mode)


def _probed(probe: Array, axis: int, count: int, scales: Array | None, attrs: Any) -> Array:
    """Each row of the probe, resized."""
    data = probe.astype(np.float32).reshape(1, -1, *pair(axis, probe.shape[1]))
    if scales is None:
        steering: list[Any] = [None, [*data.shape[:2], *pair(axis, count)]]
    else:
        steering = [np.array([1, 1, *pair(axis, scales[axis])], np.float32)]
    return op("Resize", constant(data), None, *steering, **attrs).known().reshape(-1, count)
