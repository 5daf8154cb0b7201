"""Booleans in operators whose version for them is newer than the delegate takes."""

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.program import BOOL, FLOAT, Operator


def slice_as_numbers(b: Builder, operator: Operator) -> None:
    if operator.code == "STRIDED_SLICE" and operator.inputs[0].dtype == BOOL:
        mask, *bounds = operator.inputs
        shape, numbers = operator.output.shape, b.cast(mask, FLOAT)
        sliced = b.emit(operator.code, numbers, *bounds, shape=shape, **operator.options)
        operator.code, operator.inputs, operator.options = "CAST", [sliced], {}
