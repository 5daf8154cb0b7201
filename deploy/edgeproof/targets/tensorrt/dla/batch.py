"""A symbolic batch: convert at two prime sizes, and put the symbol where the results differ.

A prime cannot be cut, and is in no other size, so every multiple of it is a multiple of the batch.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgeproof.errors import InputError, Refusal
from edgeproof.graph import ops
from edgeproof.graph.arguments import int_argument
from edgeproof.graph.build import make, op, standing_for, typed_node
from edgeproof.graph.decompose.forms import times
from edgeproof.graph.families import BROADCASTING
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.ports import Dim, Port, Shape
from edgeproof.graph.rewrite import rewrite

_SHAPED = {"Reshape", "Expand"}
"""Operators whose second input is a shape."""
_OPEN_END = 2**31 - 1


class Irregular(Exception):
    """The graph is not the same one at every batch size."""


def batch_symbol(graph: Graph) -> str | None:
    """The name of the inputs' first axis, where that is not fixed. No other axis may be open."""
    for name, value in graph.inputs.items():
        if open_axes := [size for size in value.dims[1:] if not isinstance(size, int)]:
            raise InputError(
                f'input "{name}" has the shape {list(value.dims)}, but on the DLA only the first '
                f"axis can stay symbolic.\n  Fix the others, as with --pin {open_axes[0]}=SIZE."
            )
    leading = (size for value in graph.inputs.values() for size in value.dims[:1])
    return next((size for size in leading if isinstance(size, str)), None)


def for_any_batch(graph: Graph, symbol: str, convert: Callable[[Graph, int], Graph]) -> Graph:
    """Raises Irregular. A size that is a multiple of the batch is named as in `3*batch`."""
    if any(node.bodies or _clamps_an_open_axis(node) for node in graph.nodes):
        raise Irregular
    sizes = (1, 2, *itertools.islice(_strange_primes(graph), 2))
    try:
        fixed = [_at(graph, size) for size in sizes]
    except Refusal:
        raise Irregular from None
    for other, size in zip(fixed[:2], sizes):  # A model can treat a small batch differently.
        _Pair(sizes[2], size, symbol).merged(fixed[2], other)
    first, second = map(convert, fixed[2:], sizes[2:])
    merged = _Pair(sizes[2], sizes[3], symbol).merged(first, second)

    def ports(given: Sequence[Port], values: dict[str, Value]) -> tuple[Port, ...]:
        return tuple(replace(port, shape=values[port.name].dims) for port in given)

    return replace(
        merged,
        input_ports=ports(first.input_ports, dict(merged.inputs)),
        output_ports=ports(first.output_ports, dict(merged.outputs)),
    )


def at_batch_one(graph: Graph, symbol: str) -> Graph:
    """The same nodes as `for_any_batch` made, with the sizes that an engine is built for."""

    def fixed(size: Dim) -> Dim:
        return _multiple(size, symbol) or size

    def like(value: Value) -> Value:
        return Value(value.dtype, tuple(map(fixed, value.dims)), name=value.name)

    copies = {value: like(value) for value in graph.inputs.values()}
    for node in graph.nodes:
        with standing_for(node.origin):
            inputs = [value and copies.get(value, value) for value in node.inputs]
            copy = typed_node(node.op, inputs, node.attrs, map(like, node.outputs))
        copies.update(zip(node.outputs, copy.outputs))
    return replace(graph, outputs={name: copies.get(v, v) for name, v in graph.outputs.items()})


def _clamps_an_open_axis(node: Node) -> bool:
    """`x[:100]` is all of x at every size that is tried."""
    if node.op != "Slice" or any(value.data is None for value in node.operands[3:]):
        return False
    x, starts, ends = node.operands[:3]
    axes = int_argument(node, 3) or range(starts.shape[0])
    bounds = (starts.data, ends.data)
    return any(
        not isinstance(x.dims[axis], int)
        and given is not None
        and 0 < abs(int(given[i])) < _OPEN_END
        for i, axis in enumerate(axes)
        for given in bounds
    )


def _strange_primes(graph: Graph) -> Iterator[int]:
    """Primes that divide none of the graph's own sizes."""
    sizes = {size for value in graph.uses for size in value.dims if isinstance(size, int) and size}
    primes = (n for n in itertools.count(11) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    return (prime for prime in primes if all(size % prime for size in sizes))


def _at(graph: Graph, size: int) -> Graph:
    inputs = {
        name: Value(v.dtype, tuple(n if isinstance(n, int) else size for n in v.dims), name=name)
        for name, v in graph.inputs.items()
    }
    standing = dict(zip(graph.inputs.values(), inputs.values()))

    def rule(node: Node) -> Sequence[Value] | None:
        if standing.keys().isdisjoint(node.operands):
            return None
        operands = [value and standing.get(value, value) for value in node.inputs]
        return make(node.op, operands, node.attrs, len(node.outputs))

    outputs = rewrite(graph, rule).outputs
    return replace(
        graph, inputs=inputs, outputs={n: standing.get(v, v) for n, v in outputs.items()}
    )


class _Pair:
    """Walks one graph at two batch sizes in step."""

    def __init__(self, first: int, second: int, symbol: str) -> None:
        self.sizes, self.symbol = (first, second), symbol
        self.partners: dict[Value, Value] = {}
        self.copies: dict[Value, Value] = {}
        self.batched_input: Value | None = None

    def merged(self, first: Graph, second: Graph) -> Graph:
        _require(len(first.nodes) == len(second.nodes))
        inputs = {}
        for (name, a), b in zip(first.inputs.items(), second.inputs.values()):
            inputs[name] = self.copies[a] = self._like(a, b)
            self.partners[a] = b
            if inputs[name].dims[:1] == (self.symbol,):
                self.batched_input = inputs[name]
        for node, other in zip(first.nodes, second.nodes):
            with standing_for(node.origin):
                self._node(node, other)
        outputs = zip(first.outputs.items(), second.outputs.values())
        return replace(first, inputs=inputs, outputs={n: self._read(a, b) for (n, a), b in outputs})

    def _node(self, node: Node, other: Node) -> None:
        _require((node.op, node.attrs.keys()) == (other.op, other.attrs.keys()))
        _require([v is None for v in node.inputs] == [v is None for v in other.inputs])
        _require(all(np.array_equal(value, other.attrs[key]) for key, value in node.attrs.items()))
        like = [self._like(a, b) for a, b in zip(node.outputs, other.outputs)]
        full = (v.dims == node.outputs[0].dims and v.data is None for v in node.operands)
        spreads = node.op in BROADCASTING and any(full)
        inputs: list[Value | None] = []
        for position, (a, b) in enumerate(zip(node.inputs, other.inputs)):
            if a and a.data is not None and position == 1 and node.op in _SHAPED:
                inputs.append(self._shape(node.op, like[0].dims))
            else:
                inputs.append(a and b and self._read(a, b, broadcasts=spreads))
        copy = typed_node(node.op, inputs, node.attrs, like)
        for a, b, new in zip(node.outputs, other.outputs, copy.outputs):
            self.partners[a], self.copies[a], new.name = b, new, a.name

    def _like(self, a: Value, b: Value) -> Value:
        _require(a.rank == b.rank)
        return Value(a.dtype, tuple(map(self._size, a.dims, b.dims)), name=a.name)

    def _size(self, a: Dim, b: Dim) -> Dim:
        if a == b:
            return a
        if not isinstance(a, int):
            raise Irregular
        count = a // self.sizes[0]
        _require((a, b) == (count * self.sizes[0], count * self.sizes[1]))
        return self.symbol if count == 1 else f"{count}*{self.symbol}"

    def _read(self, a: Value, b: Value, *, broadcasts: bool = False) -> Value:
        if a.data is None:
            _require(self.partners[a] is b)
            return self.copies[a]
        _require(b.data is not None)
        like = self._like(a, b)
        if like.is_static:
            _require(np.array_equal(a.data, b.known(), equal_nan=a.dtype.kind == "f"))
            return a
        # The same entries for every sample, such as a class token.
        row = a.data[tuple(slice(None) if isinstance(n, int) else slice(1) for n in like.dims)]
        _require((a.data == row).all() and (b.known() == row).all())
        if broadcasts:
            return constant(row)
        inputs = [constant(row), self._measured(like.dims)]
        return typed_node("Expand", inputs, {}, [like]).outputs[0]

    def _shape(self, name: str, dims: Shape) -> Value:
        """A constant where one will do, so that the parser sees no arithmetic on shapes."""
        open_axes = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
        if len(open_axes) <= (name == "Reshape"):
            return constant([size if isinstance(size, int) else -1 for size in dims], np.int64)
        return self._measured(dims)

    def _measured(self, dims: Shape) -> Value:
        assert self.batched_input
        _require(all(isinstance(size, int) or _multiple(size, self.symbol) for size in dims))
        batch = ops.select(op("Shape", self.batched_input), {0: range(1)})
        parts = [
            constant([size])
            if isinstance(size, int)
            else times(batch, _multiple(size, self.symbol))
            for size in dims
        ]
        return ops.concat(parts, 0)


def _multiple(size: Dim, symbol: str) -> int:
    """How many times the batch a size is, or 0 if it is no such multiple."""
    found = isinstance(size, str) and re.fullmatch(rf"(?:(\d+)\*)?{re.escape(symbol)}", size)
    return int(found[1] or 1) if found else 0


def _require(condition: object) -> None:
    if not condition:
        raise Irregular
