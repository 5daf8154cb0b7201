"""Convolutions whose padding, dilation or rows are more than the DLA takes."""

import itertools
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import Window, windows
from edgeproof.graph.ir import Array, Value, constant
from edgeproof.targets.tensorrt.dla.grids import CHANNELS
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require
from edgeproof.targets.tensorrt.dla.rules import buffer_banks, window_attributes

_MOST_PARTS = 64


@reconstructs("Conv")
def conv(
    site: Site, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> Value:
    layer, dla = _Layer(site, x, w, bias, group, windows(site.node)), site.dla
    require(all(m.kernel <= dla.conv_kernel and m.stride <= dla.conv_stride for m in layer.moves))
    by_taps = [partial(layer.by_taps, stacked=stacked) for stacked in (True, False)]
    if any(move.dilation > dla.conv_dilation for move in layer.moves):
        return site.cheapest(*by_taps)
    if any(layer.within_padding(move) != move for move in layer.moves):
        return site.cheapest(layer.padded, *by_taps)
    require(not layer.fits(x.shape[CHANNELS], x.shape[3], *layer.moves))
    return site.cheapest(layer.turned, layer.in_strips, layer.by_channels, *by_taps)


@dataclass(frozen=True)
class _Layer:
    """Each form mends one fault, and leaves the others to the convolutions that it makes."""

    site: Site
    x: Value
    w: Value
    bias: Value | None
    group: int
    moves: list[Window]

    def conv(self, **changes: Any) -> Value:
        new = replace(self, **changes)
        attrs = window_attributes(new.moves)
        return self.site.op("Conv", new.x, new.w, new.bias, group=new.group, **attrs)

    def fits(self, channels: int, width: int, down: Window, across: Window) -> bool:
        return buffer_banks(channels, width, down, across) <= self.site.dla.buffer_banks

    def within_padding(self, move: Window) -> Window:
        most = min(self.site.dla.conv_pad, move.kernel - 1)
        return replace(move, before=min(move.before, most), after=min(move.after, most))

    def padded(self) -> Value:
        """Padding must be less than the kernel, which a dilated one's seldom is."""
        inner = list(map(self.within_padding, self.moves))
        outer = {
            axis: (old.before - new.before, old.after - new.after)
            for axis, old, new in zip((2, 3), self.moves, inner)
        }
        return self.conv(x=self.site.placed(ops.pad(self.x, outer)), moves=inner)

    def by_taps(self, *, stacked: bool) -> Value:
        """Each tap of a dilated axis reads a shifted slice. One that only meets padding is dropped.

        The slices are stacked as the channels of one convolution, or each has its own.
        """
        dilated = {axis: m for axis, m in enumerate(self.moves, 2) if m.dilation > 1}
        require(dilated and (self.group == 1 or not stacked))
        taps = {axis: _live_taps(move) for axis, move in dilated.items()}
        margins = {
            axis: (max(-spans[0][1].start, 0), max(spans[-1][1].stop - dilated[axis].size, 0))
            for axis, spans in taps.items()
        }
        x, slices, weights = self.site.placed(ops.pad(self.x, margins)), [], []
        for choice in itertools.product(*taps.values()):
            picks, spans = {}, {}
            for axis, (tap, span) in zip(taps, choice):
                picks[axis] = range(tap, tap + 1)
                spans[axis] = range(span.start + margins[axis][0], span.stop + margins[axis][0])
            slices.append(ops.select(x, spans))
            weights.append(ops.select(self.w, picks).known())
        require(len(slices) <= _MOST_PARTS)
        moves = [
            replace(move, kernel=1, dilation=1, before=0, after=0) if move.dilation > 1 else move
            for move in self.moves
        ]
        if not stacked:
            return self._summed(slices, weights, moves)
        joined = self.site.placed(ops.concat(slices, CHANNELS))
        return self.conv(x=joined, w=constant(np.concatenate(weights, 1)), moves=moves)

    def turned(self) -> Value:
        """The buffer holds a few whole rows, and is blind to the height."""
        require(self.fits(self.x.shape[CHANNELS], self.x.shape[2], *self.moves[::-1]))
        w = constant(self.w.known().swapaxes(2, 3))
        return self.site.moved(self.x, 2, 3, lambda x: self.conv(x=x, w=w, moves=self.moves[::-1]))

    def in_strips(self) -> Value:
        down, across = self.moves
        for count in range(2, min(across.count, _MOST_PARTS) + 1):
            results = -(-across.count // count)
            if self.fits(self.x.shape[CHANNELS], _reach(across, results), down, across):
                break
        else:
            require(False)
        strips = []
        for first in range(0, across.count, results):
            start = first * across.stride - across.before
            stop = start + _reach(across, min(results, across.count - first))
            x = ops.select(self.x, {3: range(max(start, 0), min(stop, across.size))})
            own = replace(across, before=max(-start, 0), after=max(stop - across.size, 0))
            strips.append(self.conv(x=x, moves=[down, own]))
        return self.site.op("Concat", *strips, axis=3)

    def by_channels(self) -> Value:
        """Whole groups side by side, or else partial sums."""
        (_, channels, _, width), w = self.x.shape, self.w.known()
        unit = channels // self.group if self.group > 1 else 1
        sizes = (-(-channels // unit // count) * unit for count in range(2, _MOST_PARTS))
        size = next((size for size in sizes if self.fits(size, width, *self.moves)), 0)
        require(size)
        spans = [range(start, min(start + size, channels)) for start in range(0, channels, size)]
        slices = [ops.select(self.x, {CHANNELS: span}) for span in spans]
        if self.group == 1:
            return self._summed(slices, [w[:, s.start : s.stop] for s in spans], self.moves)
        parts = []
        for x, span in zip(slices, spans):
            own = {0: range(span.start * len(w) // channels, span.stop * len(w) // channels)}
            weights, bias = ops.select(self.w, own), self.bias and ops.select(self.bias, own)
            parts.append(self.conv(x=x, w=weights, bias=bias, group=len(span) // unit))
        return self.site.op("Concat", *parts, axis=CHANNELS)

    def _summed(self, slices: list[Value], weights: list[Array], moves: list[Window]) -> Value:
        terms = (
            self.conv(x=x, w=constant(w), bias=bias, moves=moves)
            for x, w, bias in itertools.zip_longest(slices, weights, [self.bias])
            if w is not None
        )
        return reduce(partial(self.site.op, "Add"), terms)


def _reach(move: Window, results: int) -> int:
    """How many places some neighbouring results read."""
    return (results - 1) * move.stride + move.extent


def _live_taps(move: Window) -> list[tuple[int, range]]:
    """The taps that meet the input, each with the places that it passes over."""
    starts = (tap * move.dilation - move.before for tap in range(move.kernel))
    taps = [*enumerate(range(s, s + (move.count - 1) * move.stride + 1) for s in starts)]
    return [tap for tap in taps if tap[1].stop > 0 and tap[1].start < move.size] or taps[:1]


@reconstructs("ConvTranspose")
def conv_transpose(
    site: Site, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> Value:
    """Unpadded, then Slice. Zeros after the kernel stand for output padding."""
    moves = dict(enumerate(windows(site.node), 2))
    require(all(window.before >= 0 and window.dilation == 1 for window in moves.values()))
    require(any((*site.node.attrs.get("pads", ()), *site.node.attrs.get("output_padding", ()))))
    w = ops.pad(w, {axis: (0, max(-window.after, 0)) for axis, window in moves.items()})
    strides = [window.stride for window in moves.values()]
    y = site.op("ConvTranspose", x, w, bias, group=group, strides=strides)
    kept = {axis: range(m.before, m.before + m.count) for axis, m in moves.items()}
    return site.placed(ops.select(y, kept))
