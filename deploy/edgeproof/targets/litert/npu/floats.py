"""Faults in how the NPU computes functions in half precision."""

import numpy as np

from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import is_float
from edgeproof.graph.half import LARGEST_HALF
from edgeproof.graph.ir import Node, Value
from edgeproof.targets.litert.accelerator import Site
from edgeproof.targets.litert.program import Operator

_LEAST_EXPONENT, _GREATEST_EXPONENT = -80, 11.08
_HARMLESS_POWER = 4  # Half precision's least number to this power is still above e ^ -80.
_TABULATED = {"GELU", "LOGISTIC", "TANH"}
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_RUN_AS_PRODUCTS = ("ADD", "SUB", "MUL")


def part_from_product(b: Site, operator: Operator, *, gates_too: bool) -> None:
    """The table is up to 0.007 off, even near zero, and the errors add up from layer to layer.

    A sigmoid that gates its own input, as in SiLU, scales the error down with the value.
    """
    if operator.code not in _TABULATED:
        return
    made = x = operator.inputs[0]
    while step := made.made_by("RESHAPE", "TRANSPOSE"):
        made = step.inputs[0]
    is_gate = operator.code == "LOGISTIC" and all(
        reader and reader.code == "MUL" and x in reader.inputs
        for reader in b.readers[operator.output]
    )
    if made.made_by(*_PRODUCTS, *_RUN_AS_PRODUCTS) and (gates_too or not is_gate):
        operator.inputs[0] = b.binary("MAXIMUM", x, -LARGEST_HALF)  # It drops a MUL by 1.


def clamp_exponent(b: Site, operator: Operator) -> None:
    if operator.code == "EXP":
        floored = b.binary("MAXIMUM", operator.inputs[0], _LEAST_EXPONENT)
        operator.inputs[0] = b.binary("MINIMUM", floored, _GREATEST_EXPONENT)


def tame_power(node: Node) -> Value | None:
    """POW is an EXP inside."""
    if node.op != "Pow" or not is_float(node.operands[0]):
        return None
    base, exponent = node.operands
    known = exponent.data
    if known is not None and (np.abs(known) <= _HARMLESS_POWER).all() and known.all():
        return None
    vanishes = op("Less", op("Log", op("Max", op("Abs", base), 2**-24)) * exponent, -20)
    power = op("Where", vanishes, 0, op("Pow", base, exponent))
    return op("Where", op("Equal", exponent, 0), 1, power)
