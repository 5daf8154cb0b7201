"""Constants with a row for each position, of which a step looks up its own."""

import hashlib
from collections.abc import Callable, Hashable

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import make, op, standing_for
from edgeproof.graph.families import ELEMENTWISE
from edgeproof.graph.ir import Array, Origin, Value, constant
from edgeproof_runners import tokens as names

ORIGIN = Origin("position_table", "Gather")


class Tables:
    """Each layer has its own copy of a table, and all share one lookup."""

    def __init__(self, positions: Value, context: int) -> None:
        self._positions, self._context = positions, context
        self._made: dict[Hashable, Value] = {}
        self.tell_positions = False
        """Whether anything but the causal mask was found to depend on the position."""

    def rows(self, table: Value, axis: int, inner: int) -> Value:
        def look_up() -> Value:
            before, after = table.shape[:axis], table.shape[table.rank + axis + 1 :]
            apart = ops.reshape(table, (*before, -1, self._context, inner, *after))
            found = op("Gather", apart, self._positions, axis=len(before) + 1)
            return ops.reshape(found, (*before, -1, *after))

        self.tell_positions = True
        key = table if table.data is None else _content(table.data)
        return self._once((key, axis, inner), look_up)

    def for_scores(self, table: Array) -> Value:
        """A table by query and key. Only its lower triangle counts, as the mask hides the rest.

        It is all but always a function of the distance or of the key, which takes S entries.
        """
        return self._once(_content(table), lambda: self._for_scores(table))

    def _for_scores(self, table: Array) -> Value:
        if table.dtype.kind == "f":
            table = np.maximum(table, names.HIDDEN)
        last, size = table[..., -1, :], self._context
        is_by_key = all((table[..., i, : i + 1] == last[..., : i + 1]).all() for i in range(size))
        if is_by_key and (last == last[..., :1]).all():
            return constant(last[..., None, :1])
        self.tell_positions = True
        if is_by_key:
            return constant(last[..., None, :])
        if not all((table[..., i, : i + 1] == last[..., -i - 1 :]).all() for i in range(size)):
            return self.rows(constant(table), -2, 1)
        by_distance = np.ascontiguousarray(last[..., ::-1])
        distance = ops.reshape(self._positions, (-1, 1)) - np.arange(size)
        differs = (by_distance[..., 1:] != by_distance[..., :-1]).reshape(-1, size - 1)
        changes = np.flatnonzero(differs.any(0))
        if len(changes) > 1:
            return op("Gather", constant(by_distance), op("Max", distance, 0), axis=-1)
        near, far = (constant(by_distance[..., None, end, None]) for end in (0, -1))
        return op("Where", op("LessOrEqual", distance, changes[0]), near, far)

    def _once(self, key: Hashable, look_up: Callable[[], Value]) -> Value:
        if key not in self._made:
            with standing_for(ORIGIN):
                self._made[key] = look_up()
        return self._made[key]


def _content(array: Array) -> Hashable:
    stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return array.shape, array.dtype, hashlib.sha256(np.ascontiguousarray(stored).data).digest()


def without_repeats(
    x: Value, axis: int, known: dict[tuple[Value, int], Value | None]
) -> Value | None:
    """One row, if the rows along an axis (from the end) are all the same, as in a padding mask."""
    if x.rank < -axis or x.shape[axis] == 1:
        return x
    if (x, axis) not in known:
        known[x, axis] = None
        if x.data is not None:
            first = x.data.take([0], axis)
            known[x, axis] = constant(first) if (x.data == first).all() else None
        elif node := x.made_by("Expand"):
            shape = [1 if index == x.rank + axis else n for index, n in enumerate(x.shape)]
            row = without_repeats(node.operands[0], axis, known)
            known[x, axis] = row and ops.expand(row, shape)
        elif node := x.made_by(*ELEMENTWISE):
            rows = [without_repeats(operand, axis, known) for operand in node.operands]
            if all(rows) and len(rows) == len(node.inputs):
                known[x, axis] = make(node.op, rows, node.attrs, 1)[0]
    return known[x, axis]
