"""Expressions on sizes that may only be known at run time. They fold where the sizes are fixed."""

from collections.abc import Sequence

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.ir import Value, constant


def length_of(x: Value, axis: int = 0) -> Value:
    return op("Gather", op("Shape", x), axis)


def from_start(position: Value, length: Value | int) -> Value:
    """A negative position counts from the end."""
    return op("Where", op("Less", position, 0), position + length, position)


def sizes_of(x: Value, start: int = 0, end: int | None = None) -> list[Value]:
    return [length_of(x, axis) for axis in range(x.rank)[start:end]]


def product(sizes: Sequence[Value]) -> Value:
    result = sizes[0] if sizes else constant(1)
    for size in sizes[1:]:
        result = result * size
    return result


def vector(entries: Sequence[Value | int]) -> Value:
    parts = [ops.reshape(n if isinstance(n, Value) else constant(n), [1]) for n in entries]
    return ops.concat(parts, 0) if parts else constant([], np.int64)


def reshaped(x: Value, sizes: Sequence[Value | int]) -> Value:
    return op("Reshape", x, vector(sizes), allowzero=1)


def count_up(count: Value, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, 2 and so on, along one axis of a tensor of that rank."""
    numbers, after = op("Range", 0, count, 1), rank - 1 - axis
    return ops.reshape(numbers, [-1] + [1] * after) if after else numbers
