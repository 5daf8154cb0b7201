"""The weights of a model's products, made ready to be stored in 8 or 4 bits.

They stay floats here. Those that are to have 4 bits are moved onto such a grid, where the target
finds them (`blocks.on_a_grid`), and it stores the rest in 8.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph.build import op
from edgeproof.graph.decompose import decompose
from edgeproof.graph.ir import Array, Graph, Node, Origin, Value, constant
from edgeproof.graph.rewrite import rewrite
from edgeproof.graph.simplify import tidy
from edgeproof.graph.weights import Written
from edgeproof.precision.weights import blocks
from edgeproof.precision.weights.balance import balancing
from edgeproof.precision.weights.compensation import compensated
from edgeproof.precision.weights.statistics import Inputs, observed
from edgeproof_runners.base import Arrays

log = logging.getLogger(__name__)

FEWEST_WEIGHTS = 1024  # Below this, the scales take most of what is saved.
WIDER_SHARE = 0.07
"""Of the weights that could have 4 bits, the share that keeps 8."""
_PROBED_ROWS = 64


@dataclass(eq=False)
class _Matrix:
    data: Array
    """[outputs, inputs]"""
    origin: Origin
    inputs: set[Value] = field(default_factory=set)
    is_table: bool = False
    """Whether rows of it are looked up too, which cannot be done in blocks."""
    factors: Array | None = None
    codes: tuple[Array, Array] | None = None
    """With each block's step."""
    error: float = 0
    """The square of the relative error that 4 bits give its product."""
    result: Array | None = None

    @property
    def suits_blocks(self) -> bool:
        return not self.is_table and self.data.shape[1] % blocks.BLOCK == 0

    def balanced(self) -> Array:
        return (
            self.data if self.factors is None else np.multiply(self.data, self.factors, order="C")
        )

    def final(self) -> Array:
        if self.result is None and self.codes:
            self.result = self.codes[0] * self.codes[1].repeat(blocks.BLOCK, axis=1)
        elif self.result is None:
            self.result = self.balanced()
        return self.result


def narrowed(
    graphs: Sequence[Graph], bits: int, samples: Iterable[Arrays] | None, kept: Collection[str]
) -> list[Graph]:
    """The graphs share weights, and `samples` are for the last. `kept` names nodes to leave."""
    graphs = [decompose(graph, lambda node: node.op != "Gemm") for graph in graphs]
    model = _Model(graphs[-1], kept)
    if samples is not None and model.readers:
        log.info("Calibrating the weights")
        seen = observed(graphs[-1], list(model.readers), samples, with_gram=bits == 4)
        for x, inputs in seen:
            _fit(model.readers[x], inputs if inputs.count else None, bits)
    else:
        for group in model.readers.values():
            _fit(group, None, bits)
    notes = _widen_the_worst(model.matrices)
    return [replace(model.applied(graph), notes=(*graph.notes, *notes)) for graph in graphs]


def packed_in_source(graph: Graph) -> set[str]:
    """The products whose weights the source holds in 4 bits or fewer."""

    def is_packed(node: Node) -> bool:
        weights = node.operands[1]
        while moved := weights.made_by("Transpose", "Reshape", "Cast"):
            weights = moved.operands[0]
        widened = weights.made_by("DequantizeLinear")
        is_narrow = widened and widened.operands[0].dtype.name.endswith(("int4", "int2"))
        return node.origin.op == "MatMulNBits" or bool(is_narrow)

    return {n.origin.name for n in graph.nodes if n.op in ("MatMul", "Gemm") and is_packed(n)}


class _Model:
    def __init__(self, graph: Graph, kept: Collection[str]) -> None:
        self._kept, self._known = kept, Written[_Matrix]()
        found = [(node, matrix) for node in graph.nodes if (matrix := self._matrix(node))]
        for node, matrix in found:
            if node.op == "Gather":
                matrix.is_table = True
            else:
                matrix.inputs.add(node.operands[0])
        self.matrices = list(dict.fromkeys(matrix for _, matrix in found))
        self.readers: dict[Value, list[_Matrix]] = {}
        """The matrices that each value is multiplied by. One that is reused goes with its first."""
        for node, matrix in found:
            is_new = not any(matrix in self.readers.get(x, ()) for x in matrix.inputs)
            if node.op == "MatMul" and is_new and not blocks.on_a_grid(matrix.data):
                self.readers.setdefault(node.operands[0], []).append(matrix)

    def _matrix(self, node: Node) -> _Matrix | None:
        is_lookup = node.op == "Gather" and node.attrs.get("axis", 0) in (0, -2)
        if (node.op != "MatMul" and not is_lookup) or node.origin.name in self._kept:
            return None
        weights, other = node.operands if is_lookup else node.operands[::-1]
        if weights.data is None or weights.rank != 2 or not other.is_static:
            return None
        if weights.dtype.kind != "f" or weights.data.size < 2 * FEWEST_WEIGHTS:
            return None
        data = weights.data if is_lookup else weights.data.T
        return self._known.first(data, data.shape, _Matrix(data, node.origin))

    def applied(self, graph: Graph) -> Graph:
        quieted: dict[tuple[Value, int], Value] = {}

        def rule(node: Node) -> Value | None:
            matrix = self._matrix(node)
            if matrix is None or (matrix.factors is None and matrix.codes is None):
                return None
            x, factors = node.operands[0], matrix.factors
            weights = matrix.final().astype(x.dtype, copy=False)
            if node.op == "Gather":
                rows = op("Gather", constant(weights), node.operands[1])
                return rows if factors is None else rows * (1 / factors)
            if factors is not None:
                x = quieted.setdefault((x, id(factors)), x * (1 / factors))
            return x @ constant(weights.T)

        return tidy(rewrite(graph, rule))


def _fit(group: Sequence[_Matrix], inputs: Inputs | None, bits: int) -> None:
    """`group` are the matrices that one value is multiplied by."""
    in_blocks = bits == 4 and all(matrix.suits_blocks for matrix in group)
    is_shared = any(len(matrix.inputs) > 1 for matrix in group)
    inputs = None if is_shared else inputs  # One reader's inputs say nothing of the others'.
    factors = balancing(inputs, [m.data for m in group], in_blocks=in_blocks) if inputs else None
    gram = inputs.gram if inputs else None
    if gram is not None and factors is not None:
        gram = gram / np.outer(factors, factors)
    for matrix in group:
        matrix.factors = factors
        if bits == 4 and matrix.suits_blocks:
            _round(matrix, gram)


def _round(matrix: _Matrix, gram: Array | None) -> None:
    weights = np.ascontiguousarray(matrix.balanced(), np.float32)
    steps = blocks.best_steps(
        weights, np.ones(weights.shape[1]) if gram is None else gram.diagonal()
    )
    if gram is None:
        codes = np.rint(weights / steps).clip(blocks.LOW, blocks.HIGH).astype(np.int8)
    else:
        codes = compensated(weights, steps, gram, blocks.LOW, blocks.HIGH)
    some = slice(None, None, -(-len(weights) // _PROBED_ROWS))
    error, size = (
        float(np.sum(w * (w if gram is None else w @ gram)))
        for w in (weights[some] - codes[some] * steps[some], weights[some])
    )
    matrix.codes, matrix.error = (codes, steps[:, :: blocks.BLOCK].copy()), error / (size or 1)


def _widen_the_worst(matrices: Iterable[_Matrix]) -> list[Finding]:
    """Give 8 bits to those that lose the most for each weight that they have."""
    rounded = sorted((m for m in matrices if m.codes), key=lambda m: -m.error / m.data.size)
    room, notes = WIDER_SHARE * sum(matrix.data.size for matrix in rounded), []
    for matrix in rounded:
        if matrix.data.size <= room:
            room, matrix.codes = room - matrix.data.size, None
            reason = "its weights keep 8 bits, as they are among those that 4 would harm the most"
            notes.append(matrix.origin.finding(reason))
    return notes
