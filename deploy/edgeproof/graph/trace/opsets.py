"""Operators of older opsets, restated in the newest."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import make, op
from edgeproof.graph.families import ATTRIBUTES_TURNED_INPUTS
from edgeproof.graph.ir import Value, constant
from edgeproof.graph.protos import element_type

Inputs = Sequence[Value | None]
Attrs = dict[str, Any]

# Operator -> the opset in which a default changed, and the earlier one.
_OLD_DEFAULTS: dict[str, tuple[int, Attrs]] = {
    "DFT": (20, {"axis": 1}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}
_RENAMED = {"Scatter": "ScatterElements"}


def restate(name: str, opset: int, inputs: Inputs, attrs: Attrs, count: int) -> Sequence[Value]:
    """Make the nodes that mean what this operator meant in `opset`."""
    changed, defaults = _OLD_DEFAULTS.get(name, (0, {}))
    attrs = {**defaults, **attrs} if opset < changed else dict(attrs)
    inputs = _move_attributes(name, opset, inputs, attrs)
    until, old_meaning = _OLD_MEANINGS.get(name, (0, None))
    if old_meaning and opset < until:
        return [old_meaning(name, *inputs, **attrs)]
    if name == "Split" and not any(inputs[1:]):
        if attrs.setdefault("num_outputs", count) != count:
            raise Unsupported(f"it has {count} results, but num_outputs={attrs['num_outputs']}")
    elif name == "Resize":  # Opset 11 marks an absent input with an empty tensor.
        inputs = [inputs[0], *(None if x and x.dims == (0,) else x for x in inputs[1:])]
    elif name == "GridSample" and "mode" in attrs:
        attrs["mode"] = attrs["mode"].removeprefix("bi")
    elif name == "Pad" and len(inputs) > 3 and inputs[3]:  # ONNX infers from int64 axes only.
        inputs = [*inputs[:3], ops.cast(inputs[3], np.int64)]
    elif name == "CastLike" and (like := inputs[1]):  # A Cast folds, whatever `like` holds.
        name, inputs, attrs["to"] = "Cast", inputs[:1], element_type(like.dtype)
    elif name == "Concat":
        inputs = [x for x in inputs if x and not _adds_nothing(x, attrs["axis"])] or inputs
    elif name == "PRelu" and _widens(*inputs):  # ONNX forbids it, but does not check.
        raise Unsupported("its slope is larger than its input", "Expand the input first.")
    elif name == "BatchNormalization" and not attrs.pop("spatial", 1):
        raise Unsupported(
            "spatial=0 was dropped from ONNX in opset 9", "Export with a newer opset."
        )
    return make(_RENAMED.get(name, name), inputs, attrs, count)


def _adds_nothing(x: Value, axis: int) -> bool:
    if not -x.rank <= axis < x.rank:
        raise Unsupported(f"a tensor of rank {x.rank} has no axis {axis}")
    return x.dims[axis] == 0


def _widens(x: Value | None, slope: Value | None) -> bool:
    sizes = zip_longest(x.dims[::-1], slope.dims[::-1], fillvalue=1) if x and slope else ()
    return any(own == 1 and isinstance(size, int) and size > 1 for own, size in sizes)


def _move_attributes(name: str, opset: int, inputs: Inputs, attrs: Attrs) -> Inputs:
    changed, positions = ATTRIBUTES_TURNED_INPUTS.get(name, (0, {}))
    if opset >= changed or not inputs or inputs[0] is None:
        return inputs
    moved = [*inputs, *[None] * (max(positions.values()) + 1 - len(inputs))]
    for key in positions.keys() & attrs.keys():
        data = np.array([attrs.pop(key)] if key == "k" else attrs.pop(key))
        floats = np.float32 if key in ("scales", "ratio") else inputs[0].dtype
        is_float = data.dtype.kind == "f" and data.size
        with np.errstate(over="ignore"):
            moved[positions[key]] = constant(data, floats if is_float else np.int64)
    return moved


def _over_trailing_axes(name: str, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, these worked on all axes from `axis` on, as one."""
    if not x.rank or all(size == 1 for size in x.dims[axis % x.rank + 1 :]):
        return op(name, x, axis=axis)
    return op("Reshape", op(name, op("Flatten", x, axis=axis), axis=1), op("Shape", x))


def _upsample(_: str, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The first Resize rounds down where it enlarges, and up where it shrinks."""

    def resize(x: Value, scales: Any, rounding: str) -> Value:
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return op("Resize", x, None, scales, mode=mode.removeprefix("bi"), **attrs)

    if mode != "nearest" or scales.data is None or (scales.data >= 1).all():
        return resize(x, scales, "floor")
    return resize(
        resize(x, np.minimum(scales.data, 1), "ceil"), np.maximum(scales.data, 1), "floor"
    )


def _scale_per_group(name: str, x: Value, scale: Value, bias: Value, **attrs: Any) -> Value:
    """Before opset 21, GroupNormalization had one scale and bias for each group."""
    channels = Value(x.dtype, x.dims[1:2]).shape[0]
    group = np.arange(channels) // (channels // scale.shape[0])
    return op(name, x, op("Gather", scale, group), op("Gather", bias, group), **attrs)


_OLD_MEANINGS: dict[str, tuple[float, Callable[..., Value] | None]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _over_trailing_axes)),
    "GroupNormalization": (21, _scale_per_group),
    "Resize": (11, _upsample),
    "Upsample": (np.inf, _upsample),
}
