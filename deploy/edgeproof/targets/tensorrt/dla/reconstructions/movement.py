"""Copying, from Slice, Concat by channel, Resize and one-hot convolutions."""

import math
from functools import partial

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import pad_widths, slice_ranges
from edgeproof.graph.cost import Cost, nbytes
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.targets.tensorrt.dla.grids import CHANNELS
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require
from edgeproof.targets.tensorrt.dla.shuffles import largest_divisor

HEIGHT = 2
_MOST_PIECES = 16
_FEWEST_ROWS = 16
_LARGEST_MATRIX = 1 << 22


def pair(axis: int, value: int, other: int = 1) -> list[int]:
    """An attribute for height and width that is set for one of them."""
    return [value, other] if axis == HEIGHT else [other, value]


def mixed(site: Site, x: Value, axis: int, matrix: Array) -> Value:
    """Each result along an axis is a weighted sum, whose weights are a row of the matrix.

    Where neighbouring results read neighbouring entries, bands of rows leave out most of the zeros.
    """

    def band(moved: Value, rows: Array) -> Value:
        used = np.flatnonzero(rows.any(axis=0))
        span = range(used[0], used[-1] + 1) if used.size else range(1)
        weights = constant(rows[:, span.start : span.stop, None, None], x.dtype)
        return site.op("Conv", ops.select(moved, {CHANNELS: span}), weights)

    def in_bands(moved: Value, count: int) -> Value:
        return ops.concat([band(moved, rows) for rows in np.array_split(matrix, count)], CHANNELS)

    def cheapest(moved: Value) -> Value:
        counts = (n for n in (1, 4, _MOST_PIECES) if n == 1 or len(matrix) >= n * _FEWEST_ROWS)
        return site.cheapest(*(partial(in_bands, moved, count) for count in counts))

    return site.moved(x, axis, CHANNELS, cheapest)


def check_matrix(site: Site, x: Value, axis: int, count: int) -> None:
    """Before a matrix for `mixed` is made. A very large one is priced as if it had no zeros."""
    if (entries := count * x.shape[axis]) > _LARGEST_MATRIX:
        site.prices.check(Cost(math.prod(x.shape) * count, entries * x.dtype.itemsize))


@reconstructs("Concat")
def concat(site: Site, *parts: Value, axis: int) -> Value:
    require(axis > CHANNELS)
    moved = [site.swapped(part, axis, CHANNELS) for part in parts]
    return site.swapped(site.op("Concat", *moved, axis=CHANNELS), axis, CHANNELS)


@reconstructs("Gather")
def gather(site: Site, x: Value, indices: Value, *, axis: int = 0) -> Value:
    require(indices.rank == 1)
    return looked_up(site, x, axis, indices.known())


def looked_up(site: Site, x: Value, axis: int, indices: Array) -> Value:
    """A few runs of neighbours are sliced out and joined. More take a one-hot convolution."""
    require(axis > 0)
    runs = _runs(indices)
    if len(runs) > _MOST_PIECES or x.shape[axis] == 1:
        check_matrix(site, x, axis, len(indices))
        return mixed(site, x, axis, np.equal.outer(indices, np.arange(x.shape[axis])))
    return site.moved(x, axis, CHANNELS, lambda moved: _joined(site, moved, runs))


def _runs(indices: Array) -> list[range]:
    parts = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return [range(part[0], part[-1] + 1) for part in parts]


def _joined(site: Site, x: Value, runs: list[range]) -> Value:
    return site.placed(ops.concat([ops.select(x, {CHANNELS: run}) for run in runs], CHANNELS))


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
            x = looked_up(site, x, axis, np.array(kept))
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
            x = repeated(site, x, pair(axis, count))
        elif count > 1:
            x = looked_up(site, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


def repeated(site: Site, x: Value, scales: list[int]) -> Value:
    """Each pixel, some times over. A single one can be overdone and trimmed."""
    most, wanted = site.dla.nearest_scale, [n * k for n, k in zip(x.shape[HEIGHT:], scales)]
    is_single = [length == 1 for length in x.shape[HEIGHT:]]
    while max(scales) > 1:
        steps = [largest_divisor(scale, most) for scale in scales]
        steps = [
            min(k, most) if n == 1 and one else n for n, k, one in zip(steps, scales, is_single)
        ]
        require(max(steps) > 1)
        x, scales = enlarged(site, x, steps), [-(-k // n) for k, n in zip(scales, steps)]
    return ops.select(x, dict(enumerate(map(range, wanted), HEIGHT)))


def enlarged(site: Site, x: Value, scales: list[int], mode: str = "nearest") -> Value:
    if scales == [1, 1]:
        return x
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    factors = np.array([1, 1, *scales], np.float32)
    return site.op("Resize", x, None, factors, mode=mode, **(attrs if mode == "nearest" else {}))


@reconstructs("Pad")
def pad(site: Site, x: Value, _: Value, fill: Value | None = None) -> Value:
    value = fill.known().item() if fill else 0
    for axis, (before, after) in pad_widths(site.node).items():
        require(axis > 0 and min(before, after) >= 0)
        forms = (partial(form, site, x, axis, before, after) for form in (_convolved, _masked))
        try:
            require(value == 0)
            x = site.cheapest(*forms)
        except Unsupported:
            shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after))
            first, last = (constant(np.broadcast_to(x.dtype.type(value), s)) for s in shapes)
            site.prices.check(Cost(weight_bytes=nbytes(first) + nbytes(last)))
            x = site.op("Concat", *(v for v in (first, x, last) if v.shape[axis]), axis=axis)
    return x


def _convolved(site: Site, x: Value, axis: int, before: int, after: int) -> Value:
    """Zeros, from a depthwise convolution with a single 1."""
    total, channels = before + after, x.shape[CHANNELS]
    require(axis >= HEIGHT and total <= site.dla.conv_pad)
    taps = (np.arange(total + 1) == after).reshape(pair(axis, total + 1))
    weights = constant(np.broadcast_to(taps.astype(x.dtype), (channels, 1, *taps.shape)))
    return site.op("Conv", x, weights, pads=pair(axis, total, 0) * 2, group=channels)


def _masked(site: Site, x: Value, axis: int, before: int, after: int) -> Value:
    """Zeros, as copies of the tensor's own entries that a factor for each channel then erases."""
    length = x.shape[axis]
    require(before + after <= (_MOST_PIECES - 4) * length)
    places = np.arange(-before, length + after)
    mask = constant(((places >= 0) & (places < length)).reshape(1, -1, 1, 1), x.dtype)

    def framed(moved: Value) -> Value:
        return site.op("Mul", _joined(site, moved, _runs(places % length)), mask)

    return site.moved(x, axis, CHANNELS, framed)
