"""Convolutions, pools and resizes. They need NCHW, so a sequence gets a height or width of 1."""

from typing import Any

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Value
from edgeproof.targets.tensorrt.dla.builder import Builder, TensorView, lowers
from edgeproof.targets.tensorrt.dla.rules import FLAT, window_attributes


def _planes(b: Builder, value: Value) -> Value:
    return b.realize(b.view(value), b.grids.whole_axes(value.shape))


def _result(b: Builder, tensor: Value) -> TensorView:
    return b.result(tensor, b.grids.whole_axes(b.node.outputs[0].shape))


@lowers("Conv", "ConvTranspose")
def conv(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> TensorView:
    attrs = window_attributes(b.grids.plane(windows(b.node), FLAT))
    if b.node.op == "ConvTranspose" and min(pads := attrs["pads"]) < 0:
        if min(pads[:2]) < 0:
            raise Unsupported("its result starts before its first window")
        attrs["output_padding"] = [max(-after, 0) for after in pads[2:]]
        attrs["pads"] = [max(width, 0) for width in pads]
    inputs = _planes(b, x), _planes(b, w), bias and b.restored(bias)
    return _result(b, op(b.node.op, *inputs, group=group, **attrs))


@lowers("MaxPool", "AveragePool")
def pool(b: Builder, x: Value, *, count_include_pad: int | None = None, **_: Any) -> TensorView:
    moves = windows(b.node)
    rounds_up = any(window.reach > window.after for window in moves)
    attrs = window_attributes(b.grids.plane(moves, FLAT)) | {"ceil_mode": 1 if rounds_up else None}
    return _result(b, op(b.node.op, _planes(b, x), count_include_pad=count_include_pad, **attrs))


@lowers("LRN")
def local_response_norm(b: Builder, x: Value, **attrs: Any) -> TensorView:
    return _result(b, op("LRN", _planes(b, x), **attrs))


@lowers("Resize")
def resize(b: Builder, x: Value, *steering: Value | None, **attrs: Any) -> TensorView:
    if "axes" in attrs or any(value and value.dims != (x.rank,) for value in steering[1:]):
        raise Unsupported("it names its axes")
    entries = [value and value.known().tolist() for value in steering[1:]]
    planar = [given and given[:2] + b.grids.plane(given[2:], 1) for given in entries]
    return _result(b, op("Resize", _planes(b, x), None, *planar, **attrs))
