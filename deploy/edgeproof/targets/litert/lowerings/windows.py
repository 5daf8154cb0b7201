"""Convolutions, pools and Resize, which need pictures stored channels last."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import Window, argument, is_steered_by_constants, windows
from edgeproof.graph.decompose import obstacle
from edgeproof.graph.ir import Array, Node, Value
from edgeproof.layout.order import Factor, Grid, Order, only, plain, relabelled, sizes
from edgeproof.targets.litert.builder import Builder, TensorView, lowers
from edgeproof.targets.litert.lowerings.movement import cut, native_pad
from edgeproof.targets.litert.program import FLOAT, Tensor

SAME, VALID = 0, 1
_NO_AXIS = Window(size=1, count=1, kernel=1, stride=1, dilation=1, before=0, after=0)

# Coordinate and rounding modes in which enlarging by a whole factor repeats each pixel.
_REPEATING = {("asymmetric", "floor"), ("tf_half_pixel_for_nn", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}
_BILINEAR = {
    "align_corners": {"alignCorners": True},
    "asymmetric": {},
    "half_pixel": {"halfPixelCenters": True},
    "half_pixel_symmetric": {"halfPixelCenters": True},
    "pytorch_half_pixel": {"halfPixelCenters": True},
}


def _picture(shape: Sequence[int], batch: Order, channels: Order) -> Grid:
    """NHWC. A signal is a picture of one row."""
    if len(shape) not in (3, 4):
        raise Unsupported(f"LiteRT's GPU has no windows over {len(shape) - 2} axes")
    rows = plain(shape, [2]) if len(shape) == 4 else ()
    return batch, rows, plain(shape, [len(shape) - 1]), channels


def _read(b: Builder, x: Value, channels: Order | None = None) -> tuple[Tensor, Order, Order]:
    """The picture, and the orders that its batch and channels keep from before."""
    view = b.view(x)
    batch, channels = only(view.order, [0]), only(view.order, [1]) if channels is None else channels
    return b.realize(view, _picture(x.shape, batch, channels)), batch, channels


def _plane(node: Node) -> list[Window]:
    return [_NO_AXIS, *windows(node)][-2:]


def _is_same(window: Window) -> bool:
    total = max(window.before + window.reach, 0)
    return window.count == -(-window.size // window.stride) and window.before == total // 2


def _with_padding(b: Builder, x: Tensor, plane: list[Window], fill: float) -> tuple[Tensor, int]:
    """LiteRT's own padding where it is the one asked for, and otherwise a PAD."""
    widths = {axis: (w.before, max(w.reach, 0)) for axis, w in enumerate(plane, 1)}
    if any(map(any, widths.values())) and all(map(_is_same, plane)):
        return x, SAME
    return native_pad(b, x, widths, fill), VALID


def _strides(plane: list[Window]) -> dict[str, int]:
    return {"strideH": plane[0].stride, "strideW": plane[1].stride}


@lowers("Conv")
def conv(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> TensorView:
    plane, shape = _plane(b.node), b.node.outputs[0].shape
    # The delegate miscomputes a depthwise kernel of one tap that multiplies the channels.
    depthwise = group == x.shape[1] > 1 and (shape[1] == group or max(w.shape[2:]) > 1)
    any_order = group == 1 or (depthwise and shape[1] == group)
    tensor, batch, channels = _read(b, x, None if any_order else plain(x.shape, [1]))
    tensor, padding = _with_padding(b, tensor, plane, 0)
    options = {"dilationHFactor": plane[0].dilation, "dilationWFactor": plane[1].dilation}
    filters = channels if depthwise and any_order else plain(shape, [1])
    per_filter = relabelled(filters, {1: 0})
    if depthwise:
        kernel = b.realize(b.view(w), _picture(w.shape, (), per_filter))
        options["depthMultiplier"] = shape[1] // group
    else:
        taps = channels if group == 1 else plain(w.shape, [1])
        kernel = b.realize(b.view(w), _picture(w.shape, per_filter, taps))
    grid = _picture(shape, batch, filters)
    result = b.emit(
        "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
        *(tensor, kernel, _bias(b, bias, per_filter)),
        shape=sizes(grid),
        padding=padding,
        **_strides(plane),
        **options,
    )
    return b.result(result, grid)


def _bias(b: Builder, bias: Value | None, order: Order) -> Tensor:
    if bias is None:
        return b.emit_constant(np.zeros(sizes((order,)), FLOAT))
    bias.known()
    return b.realize(b.view(bias), (order,))


@lowers("ConvTranspose")
def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> TensorView:
    plane, shape = _plane(b.node), b.node.outputs[0].shape
    if group != 1 or any(window.dilation != 1 for window in plane):
        raise Unsupported("LiteRT has no grouped or dilated transposed convolution")
    tensor, batch, channels = _read(b, x)
    # Zero taps make the rows that lie past the last window, so that they get the bias too.
    extra = [(max(-window.before, 0), max(-window.after, 0)) for window in plane]
    weights = w.known() if w.rank == 4 else w.known()[:, :, None]
    weights = np.pad(weights, [(0, 0), (0, 0), *extra]) if np.any(extra) else weights
    plane = [
        replace(window, kernel=kernel, before=max(window.before, 0))
        for window, kernel in zip(plane, weights.shape[2:])
    ]
    filters = plain(shape, [1])
    stored = _picture(weights.shape, filters, relabelled(channels, {1: 0}))
    kernel = b.realize(TensorView.of(weights, weights.shape), stored)
    same = all(map(_is_same_transposed, plane))
    lengths = [w.count if same else (w.size - 1) * w.stride + w.kernel for w in plane]
    full = (tensor.shape[0], *lengths, shape[1])
    result = b.emit(
        "TRANSPOSE_CONV",
        *(b.ints(full), kernel, tensor, _bias(b, bias, (Factor(0, 1, shape[1]),))),
        shape=full,
        dtype=FLOAT,
        padding=SAME if same else VALID,
        **_strides(plane),
    )
    kept = {axis: range(w.before, w.before + w.count) for axis, w in enumerate(plane, 1)}
    return b.result(result if same else cut(b, result, kept), _picture(shape, batch, filters))


def _is_same_transposed(window: Window) -> bool:
    """Whether SAME is the padding asked for, and one that the delegate does not misplace."""
    size, kernel, stride = window.size, window.kernel, window.stride
    on_cpu, on_gpu = (kernel - stride) // 2, (kernel - 1 - (size - 1) % stride) // 2
    return window.count == size * stride and kernel > stride and window.before == on_cpu == on_gpu


def _pool(b: Builder, code: str, x: Value, fill: float) -> tuple[Tensor, Grid, int]:
    plane = _plane(b.node)
    if any(window.dilation != 1 for window in plane) or len(b.node.outputs) > 1:
        raise obstacle(b.node) or Unsupported("LiteRT's pools have no dilation and no indices")
    tensor, batch, channels = _read(b, x)
    tensor, padding = _with_padding(b, b.cast(tensor, FLOAT), plane, fill)
    grid = _picture(b.node.outputs[0].shape, batch, channels)
    size = {"filterHeight": plane[0].kernel, "filterWidth": plane[1].kernel}
    result = b.emit(code, tensor, shape=sizes(grid), padding=padding, **size, **_strides(plane))
    return result, grid, padding


@lowers("MaxPool")
def max_pool(b: Builder, x: Value, **_: Any) -> TensorView:
    # After a ReLU, zeros cannot win, and runtimes fuse a plain PAD away.
    result, grid, _padding = _pool(b, "MAX_POOL_2D", x, 0 if x.made_by("Relu") else -np.inf)
    return b.result(result if x.dtype.kind == "f" else b.cast(result, np.int32), grid)


@lowers("AveragePool")
def average_pool(b: Builder, x: Value, *, count_include_pad: int = 0, **_: Any) -> TensorView:
    """LiteRT divides by the entries that it saw. A factor for each position makes that ONNX's."""
    result, grid, padding = _pool(b, "AVERAGE_POOL_2D", x, 0)
    rows, columns = (
        (_covered(w, 0, 0) if padding == SAME else w.kernel)
        / (_covered(w, w.before, w.after) if count_include_pad else _covered(w, 0, 0))
        for w in _plane(b.node)
    )
    if ((factor := np.outer(rows, columns)) != 1).any():
        result = b.binary("MUL", result, b.emit_constant(factor[None, :, :, None]))
    return b.result(result, grid)


def _covered(window: Window, before: int, after: int) -> Array:
    """How many entries of the input, and of this much padding, each window holds."""
    starts = np.arange(window.count) * window.stride - window.before
    ends = np.minimum(starts + window.kernel, window.size + after)
    return np.maximum(ends - np.maximum(starts, -before), 1)


def native_resize(node: Node) -> tuple[str, dict[str, bool]] | None:
    """LiteRT's operator and its options, if one samples exactly where this Resize does."""
    x, y, attrs = node.operands[0], node.outputs[0], node.attrs
    if not (x.is_static and y.is_static and is_steered_by_constants(node)):
        return None
    if x.rank not in (3, 4) or x.shape[:2] != y.shape[:2] or x.dtype.kind != "f":
        return None
    ratios = np.divide(y.shape, x.shape)
    if scales := argument(node, 2):
        asked = np.ones(x.rank)
        asked[list(attrs.get("axes", range(x.rank)))] = scales.known()
        if not np.allclose(asked, ratios, rtol=2e-7, atol=0):
            return None
    elif attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    mode, coordinates = attrs.get("mode", "nearest"), attrs.get(_COORDINATES, "half_pixel")
    if mode == "nearest":
        repeats = (coordinates, attrs.get("nearest_mode", "round_prefer_floor")) in _REPEATING
        whole = not (ratios % 1).any()
        return ("RESIZE_NEAREST_NEIGHBOR", _BILINEAR["half_pixel"]) if repeats and whole else None
    shrinks_to_one = any(new == 1 < old for old, new in zip(x.shape, y.shape))
    blurs = attrs.get("antialias") and (ratios < 1).any()
    if mode == "linear" and coordinates in _BILINEAR and not shrinks_to_one and not blurs:
        return "RESIZE_BILINEAR", _BILINEAR[coordinates]
    return None


_COORDINATES = "coordinate_transformation_mode"


@lowers("Resize")
def resize(b: Builder, x: Value, *_: Value | None, **__: Any) -> TensorView:
    if (native := native_resize(b.node)) is None:
        raise Unsupported("LiteRT has no Resize that samples at these places")
    tensor, batch, channels = _read(b, x)
    grid = _picture(b.node.outputs[0].shape, batch, channels)
    code, options = native
    result = b.emit(code, tensor, b.ints(sizes(grid)[1:3]), shape=sizes(grid), **options)
    return b.result(result, grid)
