"""Sampling a picture between its pixels. Each tap is one Gather of whole pixels."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import windows
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    choice,
    clip,
    combine,
    entry,
    plus,
    polynomial,
    size,
    swap_last,
    times,
    total,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value

Ints = Sequence[int]
Tap = tuple[Value, Value | None]
"""A whole coordinate on one axis, held in a float, and its weight if that is not 1."""

# Cubic convolution with a = -0.75: the four weights as polynomials in the fraction.
_CUBIC = ((0, -0.75, 1.5, -0.75), (1, 0, -2.25, 1.25), (0, 0.75, 1.5, -1.25), (0, 0, -0.75, 0.75))


def _linear(at: Value) -> list[Tap]:
    low = op("Floor", at)
    fraction = at - low
    return [(low, 1 - fraction), (low + 1, fraction)]


def _cubic(at: Value) -> list[Tap]:
    low = op("Floor", at)
    return [(plus(low, i), polynomial(at - low, weight)) for i, weight in enumerate(_CUBIC, -1)]


_FILTERS: dict[str, Callable[[Value], list[Tap]]] = {
    "nearest": lambda at: [(op("Round", at), None)],
    "linear": _linear,
    "cubic": _cubic,
}


def _zero_outside(taps: list[Tap], count: int) -> list[Tap]:
    return [
        (at, times(ops.cast(op("Equal", at, clip(at, 0, count - 1)), at.dtype), weight))
        for at, weight in taps
    ]


def _terms(x: Value, batch: Value, axes: Sequence[list[Tap]]) -> list[Value]:
    """The weighted pixels [*places, channels] for each way to pick one tap on every axis."""
    pixels = ops.reshape(ops.move_axis(x, 1, -1), [-1, size(x, 1)])
    options = []
    for axis, taps in enumerate(axes, 2):
        last, stride = size(x, axis) - 1, math.prod(x.shape[axis + 1 :])
        options.append(
            [(times(ops.cast(clip(at, 0, last), np.int64), stride), w) for at, w in taps]
        )
    terms = []
    for corner in itertools.product(*options):
        offsets, weights = zip(*corner)
        seen = op("Gather", pixels, plus(total(offsets), batch * math.prod(x.shape[2:])))
        weights = tuple(filter(None, weights))
        terms.append(seen * unsqueeze(combine("Mul", weights), -1) if weights else seen)
    return terms


@decomposes("GridSample")
def grid_sample(
    _: Site,
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    choice("mode", mode, _FILTERS)
    choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    axes = []
    for axis, count in enumerate(x.shape[2:], 2):
        unit = ops.cast(entry(grid, -1, x.rank - 1 - axis), x.dtype) + 1
        at = unit * ((count - 1) / 2) if align_corners else (unit * count - 1) * 0.5
        if padding_mode == "reflection" and mode != "cubic":
            at = _reflected(at, count, align_corners)
        taps = _FILTERS[mode](at)
        if padding_mode == "reflection" and mode == "cubic":
            taps = [(_reflected(whole, count, align_corners), weight) for whole, weight in taps]
        axes.append(_zero_outside(taps, count) if padding_mode == "zeros" else taps)
    batch = along(np.arange(size(x, 0)), 0, x.rank - 1)
    return ops.move_axis(total(_terms(x, batch, axes)), -1, 1)


def _reflected(at: Value, count: int, align_corners: int) -> Value:
    """Fold a coordinate back at the outer pixels' centres, or else at their edges."""
    margin, span = (0.0, max(count - 1, 1)) if align_corners else (0.5, count)
    shifted = plus(at, margin)
    return plus(op("Abs", shifted - op("Round", shifted / (2 * span)) * (2 * span)), -margin)


@decomposes("AffineGrid")
def affine_grid(_: Site, theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    sizes = shape.ints()[2:]
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    moved = points.reshape(-1, len(sizes) + 1) @ swap_last(theta)
    return ops.reshape(moved, [-1, *sizes, len(sizes)])


@decomposes("DeformConv")
def deform_conv(
    site: Site,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    """Sample every window's taps as channels, then convolve them with a kernel of size 1."""
    moves, pictures = windows(site.node), size(x, 0) * offset_group
    counts, taps = [axis.count for axis in moves], math.prod(w.shape[2:])
    shifts = ops.reshape(offset, [pictures, taps, len(moves), -1])
    tap_index, step_index = (np.indices(n).reshape(len(moves), -1) for n in (w.shape[2:], counts))
    axes = []
    for i, axis in enumerate(moves):
        start = tap_index[i, :, None] * axis.dilation + step_index[i] * axis.stride - axis.before
        axes.append(_zero_outside(_linear(entry(shifts, 2, i) + start), axis.size))
    grouped = ops.reshape(x, [pictures, -1, *x.shape[2:]])
    seen = total(_terms(grouped, along(np.arange(pictures), 0, 3), axes))
    seen = times(seen, mask and ops.reshape(mask, [pictures, taps, -1, 1]))
    columns = ops.reshape(ops.move_axis(seen, -1, 1), [size(x, 0), size(x, 1) * taps, -1])
    y = op("Conv", columns, ops.reshape(w, [w.shape[0], -1, 1]), bias, group=group)
    return ops.reshape(y, [size(x, 0), -1, *counts])


@decomposes("RoiAlign")
def roi_align(
    _: Site,
    x: Value,
    rois: Value,
    batch: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:
    choice("mode", mode := mode.lower(), ("avg", "max"))
    is_centered = coordinate_transformation_mode == "half_pixel"
    corners = plus(times(rois, spatial_scale), -0.5 * is_centered)
    bins = []
    for column, count in ((1, output_height), (0, output_width)):
        first, last = (ops.select(corners, {1: range(i, i + 1)}) for i in (column, column + 2))
        width = (last - first if is_centered else op("Max", last - first, 1)) / count
        bins.append((unsqueeze(first + width * np.arange(count), 2), unsqueeze(width, 2)))
    if sampling_ratio > 0:
        return _sample_bins(x, batch, bins, sampling_ratio, mode)
    if mode == "max":
        raise Unsupported(
            "its number of samples depends on the size of each region",
            "Export it with a sampling_ratio above 0, or with mode=avg.",
        )
    rows, columns = (_bin_weights(*axis, count) for axis, count in zip(bins, x.shape[2:]))
    pictures = x if size(x, 0) == 1 else op("Gather", x, batch)
    return unsqueeze(rows, 1) @ pictures @ swap_last(unsqueeze(columns, 1))


def _is_near(at: Value, count: int) -> Value:
    """1 for a sample that lies within a pixel of the picture, and 0 for the others."""
    return ops.cast(op("Equal", at, clip(at, -1, count)), at.dtype)


def _sample_bins(
    x: Value, batch: Value, bins: list[tuple[Value, Value]], ratio: int, mode: str
) -> Value:
    axes = []
    for (start, width), count, others in zip(bins, x.shape[2:], ((3, 4), (1, 2))):
        at = unsqueeze(start + width * ((np.arange(ratio) + 0.5) / ratio), *others)
        axes.append(
            [(i, w and w * _is_near(at, count)) for i, w in _linear(clip(at, 0, count - 1))]
        )
    terms = _terms(x, along(batch, 0, 5), axes)
    # ONNX's max mode takes the largest weighted corner, not the largest interpolated sample.
    samples = combine("Max" if mode == "max" else "Add", terms)
    pooled = ops.reduce("Max" if mode == "max" else "Mean", samples, [2, 4], keep=False)
    return ops.move_axis(pooled, -1, 1)


def _bin_weights(start: Value, width: Value, count: int) -> Value:
    """[regions, bins, pixels]: each pixel's share of a bin that takes ceil(width) samples.

    Several samples lie more than half a pixel apart, so five of them cover all that a pixel sees.
    """
    start, width = unsqueeze(start, 3), unsqueeze(width, 3)
    samples, pixels = op("Ceil", width), np.arange(count)[:, None]
    share = 1 / op("Max", samples, 1)
    step = op("Max", width * share, 0.5)
    first = op("Min", op("Floor", (pixels - 1 - start) / step - 0.5), samples - 1)
    index = op("Max", first, 0) + np.arange(5)
    at = start + (index + 0.5) * (width * share)
    hat = op("Relu", 1 - op("Abs", clip(at, 0, count - 1) - pixels)) * _is_near(at, count)
    return ops.reduce("Sum", where(op("Less", index, samples), hat * share, 0), [3], keep=False)
