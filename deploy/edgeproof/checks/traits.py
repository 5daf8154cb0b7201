"""What the source's graph says of its outputs, and their values cannot."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgeproof.graph.trace.syntax import Block, Statement

_INDEXING = {"ArgMax", "ArgMin", "TopK", "NonZero"}
_SUPPRESSING = {"NonMaxSuppression", "EfficientNMS_TRT"}
_MOVING = {
    *("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Gather", "Expand", "Tile", "Pad"),
}
_RENUMBERING = {"Add", "Sub", "Mod", "Gather", "Concat"}


@dataclass(frozen=True)
class Traits:
    outputs: Collection[str] = ()
    """As the source names them: a sequence is one."""
    indices: Collection[str] = ()
    """Tensors of classes or positions, whatever type they were cast to."""
    selected: Collection[str] = ()
    """Tensors that follow from non-maximum suppression, where a row may come or go."""

    @classmethod
    def of(cls, graph: Block) -> Traits:
        indices: set[str] = set()
        selected: set[str] = set()
        for statement in graph.statements:
            if statement.op in _INDEXING or _keeps_indices(statement, indices, graph):
                indices.update(statement.outputs[-1:])
            if _suppresses(statement) or selected.intersection(statement.reads):
                selected.update(filter(None, statement.outputs))
        return cls(frozenset(graph.outputs), indices, selected)


def _suppresses(statement: Statement) -> bool:
    inner = (each for block in statement.blocks for each in block.statements)
    return statement.op in _SUPPRESSING or any(map(_suppresses, inner))


def _keeps_indices(statement: Statement, indices: set[str], graph: Block) -> bool:
    op, inputs = statement.op, statement.inputs
    if not indices.intersection(inputs):
        return False
    is_nearest = op == "Resize" and statement.attrs.get("mode", "nearest") == "nearest"
    if inputs[0] in indices and (op in _MOVING or is_nearest):
        return True
    others = (graph.constants.get(name) for name in inputs if name not in indices)
    return op in _RENUMBERING and all(x and x.dtype.kind in "iu" for x in others)
