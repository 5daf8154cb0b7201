"""`y[mask] = ...`, with no tensor whose size depends on the data.

Before:  ScatterND(y, places, f(GatherND(x, places))), where places = Transpose(NonZero(mask))
After:   Where(mask, f(x), y)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import argument, permutation
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import squeeze, unsqueeze
from edgeproof.graph.families import ELEMENTWISE, RESHAPES
from edgeproof.graph.ir import Node, Value


def masked_assignment(node: Node) -> Value | None:
    if node.op != "ScatterND" or node.attrs.get("reduction", "none") != "none":
        return None
    target, places, updates = node.operands
    mask = _mask_of(places)
    if mask is None or mask.shape != target.shape[: mask.rank]:
        return None
    picks = _Picks(mask)
    is_picked = unsqueeze(picks.is_picked, *range(mask.rank, target.rank))
    return op("Where", is_picked, picks.spread(updates, updates.rank), target)


def _mask_of(places: Value) -> Value | None:
    swap = places.made_by("Transpose")
    found = swap.operands[0].made_by("NonZero") if swap and permutation(swap) == (1, 0) else None
    return found.operands[0] if found else None


@dataclass(frozen=True)
class _Picks:
    mask: Value

    @cached_property
    def is_picked(self) -> Value:
        return ops.cast(self.mask, bool)

    def spread(self, rows: Value, rank: int) -> Value:
        """From a row for each true entry of the mask to a row in each entry's own place."""
        if rows.is_static and (rows.rank < rank or rows.dims[0] == 1):
            return rows if rows.rank < rank else squeeze(rows, 0)
        if rows.is_static:
            return self._dealt(rows)
        node = rows.node
        if node is None or rows.rank != rank:
            raise Unsupported("its rows are not the mask's")
        x = node.operands[0]
        if node.op in ELEMENTWISE:
            return op(node.op, *(v and self.spread(v, rank) for v in node.inputs), **node.attrs)
        if node.op == "GatherND" and _mask_of(node.operands[1]) is self.mask:
            if not node.attrs.get("batch_dims") and x.shape[: self.mask.rank] == self.mask.shape:
                return x
        elif node.op == "Expand" or (node.op in RESHAPES and x.rank == rank == 1):
            return self.spread(x, rank)
        elif node.op == "ConstantOfShape":
            return op("ConstantOfShape", [], **node.attrs)
        elif node.op == "Slice" and _takes_first_rows(node):
            return self.spread(x, rank)
        raise Unsupported("its rows are not the mask's")

    def _dealt(self, rows: Value) -> Value:
        """The first row to the first true entry, and so on."""
        flat = ops.reshape(ops.cast(self.is_picked, np.int32), [-1])
        turn = op("Min", op("CumSum", flat, 0, exclusive=1), rows.shape[0] - 1)
        return op("Gather", rows, ops.reshape(turn, self.mask.shape))


def _takes_first_rows(node: Node) -> bool:
    starts, axes, steps = ((x := argument(node, i)) and x.ints() for i in (1, 3, 4))
    return starts == [0] and axes in (None, [0]) and steps in (None, [1])
