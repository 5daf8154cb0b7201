"""The graph that every pass and target reads.

A value points to the node that made it, and nothing is edited once it is made. A pass therefore
builds a new graph, and whatever the outputs no longer reach is gone.

Operators have the meaning of the newest ONNX opset, whatever the source's was. Subgraphs are
closed: what a body reads from outside is passed to it as extra inputs, constants aside.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgeproof.errors import Finding, Unsupported
from edgeproof.graph.ports import Port, Shape

Array = NDArray[Any]

next_serial = itertools.count().__next__
"""Nodes are numbered in the order in which they are made."""


def _operators(name: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return (lambda a, b: Value.make(name, a, b)), (lambda a, b: Value.make(name, b, a))


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor: a constant, a graph's input, or a node's result."""

    dtype: np.dtype[Any]
    dims: Shape
    data: Array | None = None
    node: Node | None = None
    name: str = ""
    """The source model's name for the same values, where it has one."""
    entries: Array | None = None
    """For a shape and what is computed from it, each entry as a Dim."""

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions, for code that needs them all."""
        if not self.is_static:
            raise Unsupported(
                f"it needs a fixed shape, but gets {list(self.dims)}",
                "Pin the sizes, or give the tensor a fixed size before this node.",
            )
        return cast(tuple[int, ...], self.dims)

    def made_by(self, *ops: str) -> Node | None:
        return self.node if self.node and self.node.op in ops else None

    def ints(self) -> list[int]:
        """The entries of an input that steers its operator, such as axes."""
        return [int(entry) for entry in self.known().ravel()]

    def known(self) -> Array:
        """The values, for code that needs a constant."""
        if self.data is None:
            raise Unsupported(
                f'its input "{self.name}" is only known at run time',
                "Export it as a constant, or fix the inputs that it depends on with --pin.",
            )
        return self.data

    # Arithmetic makes nodes, so that a decomposition reads as its formula.
    make: ClassVar[Callable[..., Value]]  # Set by `build`, which infers and folds.
    __array_ufunc__ = None
    __add__, __radd__ = _operators("Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __truediv__, __rtruediv__ = _operators("Div")
    __matmul__, __rmatmul__ = _operators("MatMul")

    def __neg__(self) -> Value:
        return Value.make("Neg", self)

    def __repr__(self) -> str:
        return f"<{self.name or (self.node.op if self.node else '')} {self.dtype}{list(self.dims)}>"


@dataclass(frozen=True, slots=True)
class Origin:
    """The source model's node that a node stands for."""

    name: str
    op: str

    def finding(self, reason: str, remedy: str = "") -> Finding:
        return Finding(self.name, self.op, reason, remedy)


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: str
    """An ONNX operator type, behind `domain::` unless it is a standard one."""
    inputs: tuple[Value | None, ...]
    attrs: Mapping[str, Any]
    """Numbers, text, tuples of them, arrays and graphs."""
    origin: Origin
    outputs: tuple[Value, ...] = ()
    serial: int = field(default_factory=next_serial)

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]

    @property
    def bodies(self) -> dict[str, Graph]:
        return {key: body for key, body in self.attrs.items() if isinstance(body, Graph)}

    def __repr__(self) -> str:
        return f"{self.op}{list(self.inputs)} {dict(self.attrs)} -> {list(self.outputs)}"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    input_ports: tuple[Port, ...] = ()
    """How the inputs map to the source's. Empty in a subgraph."""
    output_ports: tuple[Port, ...] = ()
    notes: tuple[Finding, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, each after those that it reads."""
        return ancestors(self.outputs.values())

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is read, as an operand or as an output."""
        reads = Counter(value for node in self.nodes for value in node.operands)
        reads.update(self.outputs.values())
        return reads

    def every_node(self) -> Iterator[Node]:
        """The nodes, and those of their subgraphs."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.every_node()


def ancestors(values: Iterable[Value], since: int = 0) -> list[Node]:
    """The nodes that some values depend on, in the order in which they were made."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().node
        if node and node.serial >= since and node not in found:
            found.add(node)
            pending += node.operands
    return sorted(found, key=lambda node: node.serial)


def constant(data: Any, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(array.dtype, array.shape, array)
