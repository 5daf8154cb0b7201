"""4-bit weights in blocks, for the products whose weights lie on such a grid.

LiteRT's blocks have no zero point. A source's that do get a second, small product:

    x @ ((codes + shifts) * steps)ᵀ  =  x @ (codes * steps)ᵀ + block_sums(x) @ (shifts * steps)ᵀ
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from edgeproof.graph.weights import Written
from edgeproof.precision.weights.blocks import Blocks, on_a_grid
from edgeproof.precision.weights.narrowing import FEWEST_WEIGHTS
from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.fusion import ACTIVATION
from edgeproof.targets.litert.int8_steps import has_weights
from edgeproof.targets.litert.program import INT, Operator, Program, Quantization, Tensor

INT4 = np.dtype(ml_dtypes.int4)


@dataclass
class _Search:
    is_done: bool = False
    found: Blocks | None = None


class Packer:
    """One serves all of a file's signatures, so each weight is looked at and held once."""

    def __init__(self) -> None:
        self._searches: Written[_Search] = Written()

    def pack(self, program: Program, is_chosen: Callable[[str], bool]) -> None:
        """`is_chosen` takes the name of a source's node."""
        b = Builder()
        for op in program.operators:
            b.origin = op.origin
            is_product = op.code == "FULLY_CONNECTED" and has_weights(op) and op.output.is_static
            if is_product and is_chosen(op.origin.name) and (blocks := self._blocks(op.inputs[1])):
                _in_blocks(b, op, blocks)
            else:
                b.operators.append(op)
        program.operators = b.operators

    def _blocks(self, weights: Tensor) -> Blocks | None:
        search = self._searches.first(weights.known(), weights.shape, _Search())
        if not search.is_done and weights.size >= FEWEST_WEIGHTS:
            search.is_done, search.found = True, on_a_grid(weights.known().reshape(weights.shape))
        return search.found


def _in_blocks(b: Builder, op: Operator, blocks: Blocks) -> None:
    x, weights = op.inputs[:2]
    grid = Quantization(blocks.steps, np.zeros(0, INT), block=blocks.size)
    op.inputs[1] = Tensor(INT4, weights.shape, blocks.codes, quantization=grid)
    b.operators.append(op)
    if not blocks.shifts.any():
        return
    result, count = op.output, blocks.steps.shape[1]
    activation = {ACTIVATION: op.options.pop(ACTIVATION)} if ACTIVATION in op.options else {}
    op.outputs = [replace(result, source=None)]
    rows = x.size // x.shape[-1]
    apart = b.copy(x, (1, rows, count, blocks.size))
    sums = b.emit("SUM", apart, b.ints([3]), shape=(1, rows, count, 1), keepDims=True)
    operands = b.copy(sums, (*x.shape[:-1], count)), Tensor.of(blocks.shifts * blocks.steps)
    rest = b.emit("FULLY_CONNECTED", *operands, shape=result.shape, keepNumDims=True)
    b.emit_many("ADD", [op.output, rest], [result], **activation)
