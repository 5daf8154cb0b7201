"""The cache of keys and values, in the forms in which their products read them.

Keys are [1, heads, width, S] and values [1, heads, S, width], so neither is ever transposed. Query
heads that share a key become more rows of one head, so neither is ever tiled.
"""

import math
from collections.abc import Mapping

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import is_steered_by_constants
from edgeproof.graph.build import typed_node
from edgeproof.graph.decompose.forms import swap_last, times
from edgeproof.graph.inference.fold import MOVEMENTS
from edgeproof.graph.ir import Node, Value
from edgeproof.graph.simplify.terms import number

UPDATE = "edgeproof::CacheUpdate"
"""(cache, rows, corner): the cache, with the rows written from an index on each axis."""


class Caches:
    def __init__(self, positions: Value, context: int) -> None:
        self._context = context
        start = ops.select(positions, {0: range(1)})
        self._corners = {axis: start * np.eye(4)[axis] for axis in (2, 3)}
        self._written: dict[tuple[Value, bool], Value] = {}
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}

    def product(self, a: Value, b: Value, new: Mapping[Value, Value], *, is_keys: bool) -> Value:
        """`a` is the step's. `b` is of the whole sequence, and `new` has the step's part of it."""
        batch = (1,) * (a.rank - b.rank) + b.shape[:-2]
        own = max((axis + 1 for axis, size in enumerate(batch) if size > 1), default=0)
        if b.rank > a.rank or batch[:own] != a.shape[:own]:
            raise Unsupported("its heads do not follow one another in groups that share a key")
        source, rows, factor = self._distinct_heads(b, new, is_keys)
        if (source, is_keys) not in self._written:
            self._written[source, is_keys] = self._write(rows, is_keys)
        cache = self._written[source, is_keys]
        return ops.reshape(times(a, factor), (1, cache.shape[1], -1, a.shape[-1])) @ cache

    def _write(self, rows: Value, is_keys: bool) -> Value:
        rows, axis = (swap_last(rows), 3) if is_keys else (rows, 2)
        count = sum(kind == is_keys for _, kind in self._written)
        name = f"kv_cache_{'k' if is_keys else 'v'}_{count}"
        shape = (*rows.shape[:axis], self._context, *rows.shape[axis + 1 :])
        cache = self.inputs[name] = Value(rows.dtype, shape, name=name)
        update = typed_node(UPDATE, [cache, rows, self._corners[axis]], {}, [cache])
        self.outputs[name] = update.outputs[0]
        return update.outputs[0]

    def _distinct_heads(
        self, b: Value, new: Mapping[Value, Value], is_keys: bool
    ) -> tuple[Value, Value, float]:
        """What `b` repeats, its step's rows as [1, heads, T, width], and a factor on the way."""
        width = b.shape[-2 if is_keys else -1]
        source, moves, factor = _before_copies(b)
        copies, rest = divmod(math.prod(b.shape), math.prod(source.shape))
        if copies > 1 and not rest and source in new:
            # Where each entry comes from shows how, whatever way the source spells the repeat.
            places = found = np.arange(math.prod(source.shape), dtype=np.int32)
            found = found.reshape(source.shape)
            for node in moves:
                found = MOVEMENTS[node.op](node, found, *(x.known() for x in node.operands[1:]))
            found = found.swapaxes(-1, -2) if is_keys else found
            heads = places.size // (self._context * width)
            grouped = found.reshape(heads, copies, self._context, width)
            if (grouped == places.reshape(heads, 1, -1, width)).all():
                return source, ops.reshape(new[source], (1, heads, -1, width)), factor
            if (grouped == places.reshape(-1, 1, heads, width).swapaxes(0, 2)).all():
                by_position = ops.reshape(new[source], (1, -1, heads, width))
                return source, ops.transpose(by_position, (0, 2, 1, 3)), factor
        rows = swap_last(new[b]) if is_keys else new[b]
        return b, ops.reshape(rows, (1, -1, *rows.shape[-2:])), 1


def _before_copies(x: Value) -> tuple[Value, list[Node], float]:
    """The value of which `x` only moves and repeats entries, those moves, and a common factor."""
    moves: list[Node] = []
    factor = 1.0
    while node := x.made_by("Mul", "Div", *MOVEMENTS):
        first, other = node.operands[0], node.operands[-1]
        if node.op in MOVEMENTS:
            shrinks = math.prod(first.shape) > math.prod(x.shape)
            if shrinks or not is_steered_by_constants(node):
                break
            moves.insert(0, node)
        elif (scale := number(other)) and first.dims == x.dims:
            factor *= scale if node.op == "Mul" else 1 / scale
        else:
            break
        x = first
    return x, moves, factor
