"""Faults in how the delegate reads a constant operand."""

import numpy as np

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.lowerings.movement import tiled
from edgeproof.targets.litert.program import ELEMENTWISE_BINARY, INT, Operator

_COMMUTE = {"ADD", "MUL", "MAXIMUM", "MINIMUM", "EQUAL", "NOT_EQUAL", "SQUARED_DIFFERENCE"}
_ORDERED = (ELEMENTWISE_BINARY | {"RIGHT_SHIFT"}) - _COMMUTE


def match_constant_batch(b: Builder, operator: Operator) -> None:
    if operator.code not in ELEMENTWISE_BINARY or len(operator.output.shape) != 4:
        return
    batch = operator.output.shape[0]
    if any(x.data is not None and x.shape[:1] == (batch,) for x in operator.inputs):
        operator.inputs = [
            tiled(b, x, {0: batch}) if x.data is None and x.shape[0] < batch else x
            for x in operator.inputs
        ]


def keep_operand_order(b: Builder, operator: Operator) -> None:
    """Clamped to the constant from both sides, the other operand is that constant at run time."""
    if operator.code not in _ORDERED:
        return
    first, second = operator.inputs
    is_swapped = (
        first.size > 1 if first.dtype == INT else first.size == 1 and operator.code == "POW"
    )
    if first.data is not None and is_swapped:
        operator.inputs[0] = b.binary("MINIMUM", b.binary("MAXIMUM", second, first), first)


def keep_integer_exact(b: Builder, operator: Operator) -> None:
    """Two numbers that float32 holds can make any int32."""
    if operator.code not in ELEMENTWISE_BINARY:
        return
    for index, x in enumerate(operator.inputs):
        number = x.data.item() if x.dtype == INT and x.data is not None and x.size == 1 else 0
        if number != int(np.float32(number)):
            zeros = b.binary("MUL", operator.inputs[1 - index], 0)
            high = b.binary("ADD", zeros, number & ~0xFF)
            operator.inputs[index] = b.binary("ADD", high, number & 0xFF)
