"""Workarounds for int8 weights."""

from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.int8_steps import has_weights
from edgeproof.targets.litert.program import INT, Operator, Tensor


def _is_pointwise(op: Operator) -> bool:
    return op.code == "CONV_2D" and has_weights(op) and op.inputs[1].shape[1:3] == (1, 1)


def keep_groups_in_float(_: Site, op: Operator) -> None:
    if _is_pointwise(op) and op.inputs[1].shape[3] != op.inputs[0].shape[3]:
        op.float_only = True


def slice_for_stride(b: Site, op: Operator) -> None:
    steps = (1, op.options.get("strideH"), op.options.get("strideW"), 1)
    if _is_pointwise(op) and steps != (1, 1, 1, 1):
        x = op.inputs[0]
        bounds = (Tensor.of(numbers, INT) for numbers in ((0, 0, 0, 0), x.shape, steps))
        op.inputs[0] = b.emit("STRIDED_SLICE", x, *bounds, shape=(*op.output.shape[:3], x.shape[3]))
        op.options |= {"strideH": 1, "strideW": 1}
