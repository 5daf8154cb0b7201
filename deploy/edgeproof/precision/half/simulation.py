"""Half precision on a processor that computes in float32: each stored tensor is rounded to it.

Rounding is exact, overflow included. Adding up a product's terms in half precision is modelled,
as a step for each term would cost a thousand operators.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op, standing_for, typed_node
from edgeproof.graph.ir import Graph, Node, Value

STALLS_PAST = 1536
"""Up to this many terms of one sign, a sum loses less than 1 %."""
TINY = 1e-30

_HALF_LOST = 15000
"""How many terms of one sign it takes for a sum to lose half of its value."""
_THREADS = 8
"""A GPU shares the terms of a single row among about this many threads."""
_PARAMETERS = {"Resize", "QuantizeLinear", "DequantizeLinear"}
"""Their inputs after the first are not stored as tensors."""


def steps_of(terms: float, rows: int) -> float:
    """How many terms one running sum takes."""
    return terms / _THREADS if rows == 1 else terms


def sum_noise(steps: float) -> float:
    """The error of a running sum, in multiples of its result's own rounding error.

    Each step rounds a partial sum, whose square is on average half of the result's.
    """
    return math.sqrt(1 + steps / 2)


def stall_rate(steps: float) -> float:
    """Terms that are small beside the sum are dropped, which divides it by 1 + (rate * share)².

    `share` is the sum over the sum of the terms' magnitudes: 1 where all have one sign.
    """
    return steps / _HALF_LOST


def simulated(graph: Graph, *, sums_in_half: bool = False, exact: Collection[Node] = ()) -> Graph:
    """A float32 graph that computes as `graph` would in half precision, but for `exact` nodes.

    Before:  x -> Conv(w) -> Relu -> y
    After:   x -> round -> Conv(round w) -> round -> Relu -> round -> y

    A node is rounded at its edges alone, so decompose first whatever the target decomposes.
    """
    copies: dict[Value, Value] = {}
    rounded = cache(_rounded)
    stored: set[Value] = set()

    def read(node: Node, position: int, value: Value) -> Value:
        as_is = node in exact or value in stored or (position and node.op in _PARAMETERS)
        return copies.get(value, value) if as_is else rounded(copies.get(value, value))

    for node in graph.nodes:
        with standing_for(node.origin):
            inputs = [value and read(node, i, value) for i, value in enumerate(node.inputs)]
            copy = typed_node(node.op, inputs, node.attrs, node.outputs)
            for old, new in zip(node.outputs, copy.outputs):
                if node not in exact:
                    new = _rounded(summed_in_half(copy) if sums_in_half and _terms(node) else new)
                    stored.add(old)
                copies[old], new.name = new, old.name
    return replace(graph, outputs={k: copies.get(v, v) for k, v in graph.outputs.items()})


def _rounded(x: Value) -> Value:
    if x.dtype != np.float32:
        return x
    with np.errstate(over="ignore"):
        return ops.cast(ops.cast(x, np.float16), np.float32)


def _terms(node: Node) -> int:
    is_product = node.op in ("MatMul", "Conv") and node.outputs[0].dtype == np.float32
    if not is_product or not all(value.is_static for value in node.operands):
        return 0
    x, w = node.operands[:2]
    return x.shape[-1] if node.op == "MatMul" else math.prod(w.shape[1:])


def summed_in_half(node: Node) -> Value:
    y, (x, w) = node.outputs[0], node.operands[:2]
    columns = y.shape[1] if node.op == "Conv" else w.shape[-1] if w.rank > 1 else 1
    steps = steps_of(_terms(node), math.prod(y.shape) // max(columns, 1))
    noisy = y + (_rounded(y) - y) * sum_noise(steps)
    if steps <= STALLS_PAST:
        return noisy
    total = op(node.op, x, w, **node.attrs) if len(node.operands) > 2 else y
    magnitude = op(node.op, op("Abs", x), op("Abs", w), **node.attrs)
    stall = total / (magnitude + TINY) * stall_rate(steps)
    return noisy / (stall * stall + 1)
