"""Ports and weights in the forms that the NPU's compiler takes."""

import numpy as np

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.lowerings.movement import padded
from edgeproof.targets.litert.program import Operator, Program


def copy_passed_inputs(b: Builder, program: Program) -> None:
    """Also an output that is given twice, as each needs a buffer of its own."""
    taken = set(program.inputs.values())
    for name, y in program.outputs.items():
        if y in taken and y.is_static and y.data is None:
            b.origin = y.maker.origin if y.maker else b.origin
            program.outputs[name] = b.copy(y, y.shape)
        taken.add(y)


def pad_with_zeros(b: Builder, operator: Operator) -> None:
    if operator.code != "PADV2":
        return
    (x, pads, fill), shape = operator.inputs, operator.output.shape
    widths, number = dict(enumerate(pads.known().tolist())), fill.known().item()
    if np.isfinite(number):
        moved = padded(b, b.binary("SUB", x, number), widths)
        operator.code, operator.inputs = "ADD", [moved, b.scalar(number, x)]
    else:
        operator.code, operator.inputs = "RESHAPE", [padded(b, x, widths, number), b.ints(shape)]


def keep_table_float(_: Builder, operator: Operator) -> None:
    operator.float_only |= operator.code == "GATHER"


def keep_convolution_float(_: Builder, operator: Operator) -> None:
    operator.float_only |= operator.code != "FULLY_CONNECTED"
