"""What a node's attributes and steering inputs come to, with defaults and negatives resolved."""

from dataclasses import dataclass

import numpy as np

from edgeproof.graph.ir import Node, Value


def argument(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def int_argument(node: Node, index: int) -> list[int] | None:
    value = argument(node, index)
    return value.ints() if value else None


def is_steered_by_constants(node: Node) -> bool:
    return all(value.data is not None for value in node.operands[1:])


def permutation(node: Node) -> tuple[int, ...]:
    rank = node.operands[0].rank
    return tuple(axis % rank for axis in node.attrs.get("perm", reversed(range(rank))))


def reduced_axes(node: Node) -> list[int]:
    rank = node.operands[0].rank
    if axes := int_argument(node, 1):
        return sorted({axis % rank for axis in axes}) if rank else []
    return [] if node.attrs.get("noop_with_empty_axes") else list(range(rank))


def slice_ranges(node: Node) -> dict[int, range]:
    """For each axis that a Slice names, the indices that it keeps."""
    x, starts, ends = node.operands[:3]
    axes = int_argument(node, 3) or range(len(starts.ints()))
    steps = int_argument(node, 4) or [1] * len(axes)
    ranges = {}
    for axis, start, end, step in zip(axes, starts.ints(), ends.ints(), steps):
        size = x.shape[axis]
        # Python reads a start before the axis as "nothing"; ONNX clamps it to the first entry.
        ranges[axis % x.rank] = range(size)[max(start, -size) : end : step]
    return ranges


def pad_widths(node: Node) -> dict[int, tuple[int, int]]:
    """For each axis that a Pad changes, what it adds before and after. Negative means cut."""
    x, pads = node.operands[0], node.operands[1].ints()
    axes = int_argument(node, 3) or range(x.rank)
    widths = zip(pads[: len(axes)], pads[len(axes) :])
    return {axis % x.rank: width for axis, width in zip(axes, widths) if any(width)}


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool moves along one spatial axis."""

    size: int
    """The input's length."""
    count: int
    """The result's length."""
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    """Padding. A transposed convolution cuts this off its result, or adds it if negative."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """How far past the input the last window ends: unlike `after` in ceil mode."""
        return (self.count - 1) * self.stride + self.extent - self.before - self.size


def windows(node: Node) -> list[Window]:
    """The spatial axes of a Conv, ConvTranspose or pool, whose sizes must be fixed."""
    x, y, attrs = node.operands[0], node.outputs[0], node.attrs
    sizes, counts = (Value(v.dtype, v.dims[2:]).shape for v in (x, y))
    kernels = attrs.get("kernel_shape") or node.operands[1].shape[2:]
    ones = (1,) * len(sizes)
    strides, dilations = attrs.get("strides") or ones, attrs.get("dilations") or ones
    pads = np.reshape(attrs.get("pads") or (0, 0) * len(sizes), (2, -1)).T.tolist()
    extras = attrs.get("output_padding") or (0,) * len(sizes)
    auto_pad = attrs.get("auto_pad", "NOTSET")
    result = []
    for size, count, kernel, stride, dilation, (before, after), extra in zip(
        sizes, counts, kernels, strides, dilations, pads, extras
    ):
        extent = (kernel - 1) * dilation + 1
        if node.op == "ConvTranspose":
            excess = (size - 1) * stride + extent - count
            if auto_pad.startswith("SAME") or "output_shape" in attrs:
                before = _leading_share(max(excess + extra, 0), auto_pad)
            after = excess - before
        elif auto_pad.startswith("SAME"):
            total = max((count - 1) * stride + extent - size, 0)
            before = _leading_share(total, auto_pad)
            after = total - before
        elif auto_pad == "VALID":
            before = after = 0
        result.append(Window(size, count, kernel, stride, dilation, before, after))
    return result


def _leading_share(total: int, auto_pad: str) -> int:
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
