"""Faults in how the delegate merges operators and shares tensors."""

from typing import NamedTuple

import numpy as np

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.fusion import ACTIVATION, ACTIVATIONS
from edgeproof.targets.litert.lowerings.movement import tiled
from edgeproof.targets.litert.program import (
    ELEMENTWISE_BINARY,
    ELEMENTWISE_UNARY,
    FLOAT,
    INT,
    Operator,
    Program,
    Tensor,
)

_FOLDED = ELEMENTWISE_UNARY | ELEMENTWISE_BINARY | {"CAST", "PRELU"}
"""The operators that the delegate folds into the kernel before them."""


_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
"""To the delegate, a product with weights is one too."""


class _Pad(NamedTuple):
    inner: Tensor
    fill: float


def _pad_of(y: Tensor) -> _Pad | None:
    """The delegate takes a join with zeros for a pad too."""
    if not (step := y.made_by("PAD", "PADV2", "CONCATENATION")):
        return None
    x, *others = sorted(step.inputs, key=lambda part: part.data is not None)
    if step.code == "CONCATENATION":
        are_zeros = len(others) == 1 and others[0].data is not None and not others[0].data.any()
        return _Pad(x, 0) if are_zeros else None
    return _Pad(x, others[1].known().item() if step.code == "PADV2" else 0)


def shield_padding(b: Builder, operator: Operator) -> None:
    own = _pad_of(operator.outputs[0])
    x = own.inner if own else next(iter(operator.inputs), None)
    if x is None or not (pad := _pad_of(x)):
        return
    if own:  # Pads in a row are merged one after another.
        matters = pad.fill != own.fill
    elif operator.code == "MAX_POOL_2D":
        matters = pad.fill != -np.inf and not (pad.fill == 0 and _is_rectified(pad.inner))
    else:
        is_conv = operator.code in _CONVOLUTIONS
        matters = operator.code == "AVERAGE_POOL_2D" or (is_conv and pad.fill != 0)
    if matters:
        operator.inputs[operator.inputs.index(x)] = b.binary("MUL", x, 1)


def shield_padded_term(b: Builder, operator: Operator) -> None:
    """Without its zeros, a term is still right beside one of the result's own shape."""
    if operator.code != "ADD" or any(x.data is not None for x in operator.inputs):
        return
    for index in (0, 1):
        x, other = operator.inputs[index], operator.inputs[1 - index]
        pad = _pad_of(x)
        if pad and pad.inner.shape[:-1] == x.shape[:-1]:
            is_whole = other.shape == x.shape and not _pad_of(other)
            if pad.fill or not is_whole:
                operator.inputs[index] = b.binary("MUL", x, 1)


def shield_split(b: Builder, operator: Operator) -> None:
    if operator.code == "CONCATENATION" and all(x.made_by("SPLIT_V") for x in operator.inputs):
        operator.inputs[0] = b.binary("MUL", operator.inputs[0], 1)


def shield_sibling(b: Builder, operator: Operator) -> None:
    """A kernel of its own for the other part stands between the SPLIT and this operator."""
    for index, x in enumerate(operator.inputs if operator.code in _FOLDED else ()):
        split = x.made_by("SPLIT_V")
        if split and x is not split.outputs[0] and split.outputs[0] in _folded_into(operator):
            operator.inputs[index] = b.binary("MUL", x, 1)


def _folded_into(operator: Operator) -> set[Tensor]:
    """What it reads, directly or through elementwise operators."""
    found, pending = set[Tensor](), list(operator.inputs)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += step.inputs if (step := x.made_by(*_FOLDED)) else ()
    return found


def shield_groups(b: Builder, operator: Operator) -> None:
    """Pads and single factors between the two are merged first. A SUB is never merged."""
    if operator.code != "CONV_2D" or operator.inputs[0].shape[3] == operator.inputs[1].shape[3]:
        return
    if _is_scaled_by_channel(operator.inputs[0]):
        operator.inputs[0] = b.binary("SUB", operator.inputs[0], 0)


def _is_scaled_by_channel(y: Tensor) -> bool:
    if pad := _pad_of(y):
        return _is_scaled_by_channel(pad.inner)
    if not (step := y.made_by("MUL")):
        return False
    x, factor = sorted(step.inputs, key=lambda operand: operand.data is not None)
    return factor.data is not None and (factor.size > 1 or _is_scaled_by_channel(x))


def widen_first(b: Builder, operator: Operator) -> None:
    if operator.code not in ("ADD", "MUL"):
        return
    *_, channels = operator.output.shape or (1,)
    if any(x.data is not None and x.size == channels > 1 for x in operator.inputs):
        operator.inputs = [
            tiled(b, x, {len(x.shape) - 1: channels}) if _has_one_channel(x) else x
            for x in operator.inputs
        ]


def _has_one_channel(x: Tensor) -> bool:
    return x.data is None and x.dtype == FLOAT and x.shape[-1:] == (1,)


def _is_rectified(x: Tensor) -> bool:
    while step := x.made_by("RESHAPE", "TRANSPOSE"):
        x = step.inputs[0]
    fused = x.maker.options.get(ACTIVATION) if x.maker else None
    return bool(x.made_by("RELU", "RELU6")) or fused in (ACTIVATIONS["RELU"], ACTIVATIONS["RELU6"])


def shield_sum(b: Builder, operator: Operator) -> None:
    if operator.code in ("REDUCE_MAX", "REDUCE_MIN"):
        operator.inputs[0] = unmerged(b, operator.inputs[0])


def unmerged(b: Builder, x: Tensor) -> Tensor:
    made = x
    while step := made.made_by("RESHAPE"):
        made = step.inputs[0]
    add = made.made_by("ADD")
    merges = add and all(term.data is None and term.shape == made.shape for term in add.inputs)
    return b.binary("MUL", x, 1) if merges else x


def separate_twins(b: Builder, operator: Operator, *, by_product: bool = False) -> None:
    if operator.code not in ("ADD", "MUL", "CONCATENATION"):
        for index, x in enumerate(operator.inputs):
            if x.data is None and x in operator.inputs[:index]:
                is_product = by_product and x.dtype == FLOAT
                operator.inputs[index] = b.binary("MUL", x, 1) if is_product else b.copy(x, x.shape)


def detach_outputs(b: Builder, program: Program) -> None:
    readers = program.readers()
    for name, y in program.outputs.items():
        is_cache = y.made_by("DYNAMIC_UPDATE_SLICE")  # Nothing is fused into its update.
        if y.data is None and not is_cache and (len(readers[y]) > 1 or y.maker is None):
            b.origin = y.maker.origin if y.maker else b.origin
            copy = b.copy(y, y.shape) if y.is_static else b.emit("RESHAPE", y, _shape_of(b, y))
            program.outputs[name] = copy


def _shape_of(b: Builder, x: Tensor) -> Tensor:
    return b.emit("SHAPE", x, shape=(len(x.shape),), dtype=INT, outType=2)
