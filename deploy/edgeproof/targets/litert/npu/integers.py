"""Faults in how the NPU computes on integers and booleans."""

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.lowerings.movement import cut, padded
from edgeproof.targets.litert.program import BOOL, INT, Operator, Tensor


def compare_with_zero(b: Builder, operator: Operator) -> None:
    if operator.code == "CAST" and operator.output.dtype == BOOL != operator.inputs[0].dtype:
        operator.code = "NOT_EQUAL"
        operator.inputs.append(b.scalar(0, operator.inputs[0]))


def add_in_pairs(b: Builder, operator: Operator) -> None:
    """ADD is exact. So is a count of booleans, which stays below float32's 2 ^ 24."""
    if operator.code != "SUM" or (x := operator.inputs[0]).dtype != INT or _is_a_mask(x):
        return
    for axis in operator.inputs[1].known().ravel() % len(x.shape):
        while (count := x.shape[axis]) > 1:
            x, half = padded(b, x, {axis: (0, count % 2)}), (count + 1) // 2
            parts = (cut(b, x, {axis: range(start, start + half)}) for start in (0, half))
            x = b.binary("ADD", *parts)
    operator.code, operator.options = "RESHAPE", {}
    operator.inputs = [x, *([b.ints(operator.output.shape)] if operator.output.shape else [])]


def _is_a_mask(x: Tensor) -> bool:
    while step := x.made_by("CAST", "RESHAPE", "TRANSPOSE"):
        if (x := step.inputs[0]).dtype == BOOL:
            return True
    return False


def spell_out_signs(b: Builder, operator: Operator) -> None:
    if operator.code not in ("NEG", "SIGN") or (x := operator.inputs[0]).dtype != INT:
        return
    if operator.code == "NEG":
        operator.code, operator.inputs = "SUB", [b.scalar(0, x), x]
    else:
        operator.code, operator.inputs = "MINIMUM", [b.binary("MAXIMUM", x, -1), b.scalar(1, x)]
