"""Sequences whose length or order is only known at run time, as the rows of one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.ir import Value
from edgeproof.graph.ports import Shape
from edgeproof.graph.sizes import count_up, length_of, reshaped, sizes_of, vector


def are_alike(values: Sequence[Value]) -> bool:
    """Whether these are certain to have one type and shape."""
    return len({(x.dtype, x.dims) for x in values}) == 1 and None not in values[0].dims


def shared_dims(a: Shape, b: Shape) -> Shape:
    return tuple(m if m == n else None for m, n in zip(a, b))


@dataclass(frozen=True, eq=False)
class Stacked:
    rows: Value
    dims: Shape
    """What is known of every member's shape."""
    shapes: Value | None = None
    """Each member's own shape, where they may differ. The rows are then padded to the largest."""

    @classmethod
    def of_rows(cls, rows: Value) -> Stacked:
        return cls(rows, rows.dims[1:])

    @classmethod
    def of(cls, members: Sequence[Value]) -> Stacked:
        if are_alike(members):
            return cls.of_rows(ops.stack(members, 0))
        stack = cls.of_rows(op("Unsqueeze", members[0], [0]))
        for member in members[1:]:
            stack = stack.appended(member)
        return stack

    @property
    def length(self) -> Value:
        return length_of(self.rows)

    def with_shapes(self) -> Value:
        rank = len(self.dims)
        return self.shapes or op(
            "Expand", op("Shape", self.rows, start=1), vector([self.length, rank])
        )

    def at(self, index: Value | int) -> Value:
        row = op("Gather", self.rows, index)
        return _trimmed(row, op("Gather", self.shapes, index), self.dims) if self.shapes else row

    def picked(self, indices: Value) -> Stacked:
        shapes = self.shapes and op("Gather", self.shapes, indices)
        return Stacked(op("Gather", self.rows, indices), self.dims, shapes)

    def appended(self, member: Value) -> Stacked:
        rows, row = self.rows, op("Unsqueeze", member, [0])
        if (row.dtype, row.rank) != (rows.dtype, rows.rank):
            raise Unsupported(
                "a sequence whose length or order depends on the data must hold tensors of one "
                f"type and rank, but gets {member.dtype} of rank {member.rank} "
                f"after {rows.dtype} of rank {len(self.dims)}"
            )
        if not self.shapes and are_alike([Value(rows.dtype, self.dims), member]):
            if not member.is_static:  # While there are no rows, they lack their named sizes.
                rows = reshaped(rows, [self.length, *sizes_of(member)])
            return replace(self, rows=ops.concat([rows, row], 0))
        dims = tuple(n if isinstance(n, int) else None for n in shared_dims(self.dims, member.dims))
        longer = ops.concat([_grown(rows, row, dims), _grown(row, rows, dims)], 0)
        shapes = ops.concat([self.with_shapes(), op("Unsqueeze", op("Shape", member), [0])], 0)
        return Stacked(longer, dims, shapes)

    def joined(self, axis: int, *, new_axis: bool) -> Value:
        """ONNX demands that the members agree on every axis but the one that they are joined on."""
        rows = self.rows
        if self.shapes:
            agreed = [n if new_axis or a != axis else 0 for a, n in enumerate(self.dims)]
            first = ops.concat([vector([0]), op("Gather", self.shapes, 0)], 0)
            rows = _trimmed(rows, first, (0, *agreed))
        moved = ops.move_axis(rows, 0, axis)
        if new_axis:
            return moved
        sizes = sizes_of(moved)
        whole = reshaped(moved, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])
        if not self.shapes or isinstance(self.dims[axis], int):
            return whole
        is_real = op("Less", count_up(sizes[axis + 1]), op("Gather", self.shapes, [axis], axis=1))
        places = op("NonZero", ops.reshape(is_real, [-1]))
        return op("Gather", whole, ops.reshape(places, [-1]), axis=axis)


def _grown(rows: Value, other: Value, dims: Shape) -> Value:
    """Rows padded, on the axes that are open, so that they are no smaller than the other's."""
    widths = [
        0 if isinstance(size, int) else op("Max", wanted - own, 0)
        for size, own, wanted in zip(dims, sizes_of(rows, 1), sizes_of(other, 1))
    ]
    return op("Pad", rows, vector([0] * (rows.rank + 1) + widths))


def _trimmed(x: Value, shape: Value, dims: Shape) -> Value:
    """Cut down to a shape, on the axes that are open."""
    axes = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
    return op("Slice", x, np.zeros_like(axes), op("Gather", shape, axes), axes) if axes else x
