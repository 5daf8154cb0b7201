"""What one inference costs: products, bytes and operators, in all and by source node."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgeproof.graph.ir import Graph, Node, Value

_MOST_LISTED = 20
_SECOND_FACTOR = {"QLinearConv": 3}


@dataclass(frozen=True)
class Cost:
    products: int = 0
    """The multiply-accumulates of convolutions and matrix products."""
    weight_bytes: int = 0
    activation_bytes: int = 0
    """The size of every result that is written, summed."""
    operators: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


@dataclass(frozen=True)
class Growth:
    """What a source node cost before the conversion, and after it."""

    node: str
    before: Cost
    after: Cost


@dataclass(frozen=True)
class Costs:
    """The simplified source beside the converted model."""

    before: Cost
    after: Cost | None = None
    grown: tuple[Growth, ...] = ()
    """The nodes that gained the most products, then weights."""
    is_lower_bound: bool = False
    """Sizes that are only known at run time count as 1, and a loop's body counts once."""
    costliest: tuple[Growth, ...] = ()
    """The nodes with the largest share of the converted model's products and bytes."""

    @classmethod
    def of(cls, source: Graph, converted: Mapping[str, Cost] | None = None) -> Costs:
        """`converted` is by source node, as `by_source` gives it."""
        before = by_source(source)
        is_open = any(n.bodies or not all(v.is_static for v in n.outputs) for n in source.nodes)
        if converted is None:
            return cls(total(before.values()), is_lower_bound=is_open)
        changes = [Growth(name, before.get(name, Cost()), now) for name, now in converted.items()]
        grown = sorted((g for g in changes if max(_gain(g)) > 0), key=_gain, reverse=True)
        whole = total(converted.values())
        changes.sort(key=lambda change: -_share(change.after, whole))
        listed, costliest = (tuple(nodes[:_MOST_LISTED]) for nodes in (grown, changes))
        return cls(total(before.values()), whole, listed, is_open, costliest)


def _share(part: Cost, whole: Cost) -> float:
    """Arithmetic and memory traffic count alike, as either can bound a device."""
    moved, all_moved = (cost.weight_bytes + cost.activation_bytes for cost in (part, whole))
    return part.products / max(whole.products, 1) + moved / max(all_moved, 1)


def _gain(growth: Growth) -> tuple[int, int]:
    before, after = growth.before, growth.after
    return after.products - before.products, after.weight_bytes - before.weight_bytes


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def cost_of(nodes: Iterable[Node]) -> Cost:
    return total(cost for _, cost in _each(nodes))


def by_source(graph: Graph) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}
    for node, cost in _each(graph.every_node()):
        costs[node.origin.name] = costs.get(node.origin.name, Cost()) + cost
    return costs


def _each(nodes: Iterable[Node]) -> Iterator[tuple[Node, Cost]]:
    """A weight counts for its first reader. No array is read, so a broadcast one costs nothing."""
    counted: set[Value] = set()
    for node in nodes:
        weights = {value for value in node.operands if value.data is not None} - counted
        counted |= weights
        held, written = (sum(map(nbytes, values)) for values in (weights, node.outputs))
        yield node, Cost(products(node), held, written, 1)


def nbytes(value: Value) -> int:
    return math.prod(_sizes(value)) * value.dtype.itemsize


def products(node: Node) -> int:
    if len(node.operands) < 2 or not node.outputs:
        return 0
    x, w = _sizes(node.operands[0]), _sizes(node.operands[_SECOND_FACTOR.get(node.op, 1)])
    results = math.prod(_sizes(node.outputs[0]))
    match node.op:
        case "Conv" | "ConvInteger" | "QLinearConv" | "DeformConv":
            return results * math.prod(w[1:])
        case "ConvTranspose":
            return math.prod(x) * math.prod(w[1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "Gemm":
            return results * x[0 if node.attrs.get("transA") else -1]
        case "LSTM" | "GRU" | "RNN":
            return x[0] * x[1] * (math.prod(w) + math.prod(_sizes(node.operands[2])))
        case "Attention":
            past = node.inputs[4] if len(node.inputs) > 4 else None
            return (math.prod(x) + results) * (w[-2] + (_sizes(past)[-2] if past else 0))
        case "Einsum":
            return _einsum_products(node)
    return 0


def _einsum_products(node: Node) -> int:
    """One for each combination of the indices."""
    lengths: dict[object, int] = {}
    terms = node.attrs["equation"].replace(" ", "").partition("->")[0].split(",")
    for term, value in zip(terms, node.operands):
        head, _, tail = term.partition("...")
        unnamed = range(len(head) + len(tail) - value.rank, 0)
        for index, size in zip((*head, *unnamed, *tail), _sizes(value)):
            lengths[index] = max(size, lengths.get(index, 0))
    return math.prod(lengths.values())


def _sizes(value: Value) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in value.dims]
