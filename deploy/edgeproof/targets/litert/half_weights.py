"""Storing weights as float16, which halves the file and what the GPU reads."""

import numpy as np

from edgeproof.graph.half import overflows
from edgeproof.targets.litert.program import FLOAT, Operator, Program, Tensor

HALF = np.dtype(np.float16)
_MIN_SIZE = 64
# The delegate reads through a DEQUANTIZE into these.
_READ_HALVES = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"} | {
    "ADD",
    "BATCH_MATMUL",
    "CONCATENATION",
    "EMBEDDING_LOOKUP",
    "MUL",
    "PRELU",
}


def store_halves(program: Program) -> None:
    widened: dict[Tensor, Tensor] = {}
    widenings, operators = [], []
    for operator in program.operators:
        operators.append(operator)
        if operator.code == "GATHER" and _can_halve(table := operator.inputs[0]):
            rows = Tensor(HALF, operator.output.shape, maker=operator)
            operators.append(Operator("CAST", [rows], operator.outputs, operator.origin))
            operator.inputs[0], operator.outputs = _halved(table), [rows]
        elif operator.code in _READ_HALVES and not any(x.quantization for x in operator.inputs):
            for x in operator.inputs:
                if x not in widened and _can_halve(x):
                    widened[x] = Tensor(FLOAT, x.shape)
                    widenings.append(
                        Operator("DEQUANTIZE", [_halved(x)], [widened[x]], operator.origin)
                    )
            operator.inputs = [widened.get(x, x) for x in operator.inputs]
    program.operators = widenings + operators


def _can_halve(x: Tensor) -> bool:
    is_weight = x.data is not None and x.dtype == FLOAT and x.size >= _MIN_SIZE
    return is_weight and bool(np.isfinite(x.known()).all()) and not overflows(x.data)


def _halved(x: Tensor) -> Tensor:
    return Tensor(HALF, x.shape, x.data)
