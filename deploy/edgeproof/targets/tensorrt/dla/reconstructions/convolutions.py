"""Padding that the DLA's convolutions cannot do themselves."""

from collections import Counter
from dataclasses import replace
from typing import Any

from edgeproof.graph import ops
from edgeproof.graph.arguments import windows
from edgeproof.graph.build import op
from edgeproof.graph.ir import Node, Value
from edgeproof.targets.tensorrt.dla.lowerings.windows import window_attributes
from edgeproof.targets.tensorrt.dla.reconstructions.table import Site, reconstructs, require


@reconstructs("Conv")
def conv(
    site: Site, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **_: Any
) -> Value:
    """Padding must be less than the kernel, which a dilated one's seldom is. Pad adds the rest."""
    moves, inner, outer = windows(site.node), [], {}
    for axis, window in enumerate(moves, 2):
        most = min(site.dla.conv_pad, window.kernel - 1)
        own = replace(window, before=min(window.before, most), after=min(window.after, most))
        inner.append(own)
        outer[axis] = window.before - own.before, window.after - own.after
    require(inner != moves)
    padded = site.placed(ops.pad(x, outer))
    return site.op("Conv", padded, w, bias, group=group, **window_attributes(inner))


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


def with_bias(node: Node, uses: Counter[Value]) -> Value | None:
    """A product's bias goes into its convolution, which in int8 saves a rounding."""
    if node.op != "Add":
        return None
    x, bias = sorted(node.operands, key=lambda value: value.data is not None)
    product = x.made_by("Conv", "ConvTranspose")
    if not product or len(product.operands) > 2 or uses[x] > 1 or bias.data is None:
        return None
    if x.rank != 4 or bias.dims != (1, x.dims[1], 1, 1):
        return None
    return op(product.op, *product.operands, ops.reshape(bias, [-1]), **product.attrs)
