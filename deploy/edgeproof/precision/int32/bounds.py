"""The least and the greatest value that each integer tensor can hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.graph.arguments import argument
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.ir import Node, Value

MOVES = RESHAPES | {"Identity", "Transpose", "Slice", "Split", "Expand", "Tile", "Gather"}
"""Operators whose results are entries of their first input."""


@dataclass(frozen=True)
class Bounds:
    low: int
    high: int
    is_assumed: bool = False
    """Whether they rest on an input or a result of which we know only that it fits int32."""

    def fit(self, bits: int) -> bool:
        return -(1 << bits - 1) <= self.low and self.high < 1 << bits - 1


UNKNOWN = Bounds(-(2**31), 2**31 - 1, is_assumed=True)


class Intervals:
    """Is shown a graph's nodes in order, and then knows the bounds of their values."""

    def __init__(self) -> None:
        self._found: dict[Value, Bounds] = {}

    def __getitem__(self, x: Value) -> Bounds:
        if x not in self._found:
            self._found[x] = _of_leaf(x)
        return self._found[x]

    def add(self, node: Node) -> None:
        for y in node.outputs:
            if y.dtype == np.int64 and (found := self._of_result(node, y)):
                self._found[y] = found

    def _of_result(self, node: Node, y: Value) -> Bounds | None:
        operands = node.operands
        if node.op in ("ArgMax", "ArgMin") or (node.op == "TopK" and y is node.outputs[1]):
            length = operands[0].dims[node.attrs.get("axis", -(node.op == "TopK"))]
            return Bounds(0, length - 1) if isinstance(length, int) else None
        if node.op in MOVES | {"Cast", "ReduceMax", "ReduceMin", "TopK"}:
            return self[operands[0]]
        if node.op in ("Concat", "Where"):
            return _spanning([self[x] for x in operands[node.op == "Where" :]])
        if node.op in _SUMS:
            return _sum(node, [self[x] for x in operands])
        if node.op == "Clip":
            x, low, high = self[operands[0]], argument(node, 1), argument(node, 2)
            x = _extreme(max, x, self[low]) if low else x
            return _extreme(min, x, self[high]) if high else x
        rule = _ELEMENTWISE.get(node.op)
        if rule is None or len(operands) > 2 or operands[-1].dtype.kind == "f":
            return None
        a, b = self[operands[0]], self[operands[-1]]
        return _remainder(a, b, node.attrs.get("fmod", 0)) if node.op == "Mod" else rule(a, b)


def terms(node: Node) -> int | None:
    """How many terms make each result of a sum, if that is fixed."""
    x, y = node.operands[0], node.outputs[0]
    if not x.is_static or not y.is_static:
        return None
    if node.op == "CumSum":
        return max(x.shape)
    return x.shape[-1] if node.op == "MatMul" else math.prod(x.shape) // max(math.prod(y.shape), 1)


def _of_leaf(x: Value) -> Bounds:
    if x.data is not None and x.data.size and x.dtype.kind in "biu":
        return Bounds(int(x.data.min()), int(x.data.max()))
    if x.dtype.kind in "iu" and x.dtype.itemsize < 4:
        return Bounds(int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))
    return Bounds(0, 1) if x.dtype == bool else UNKNOWN


def _spanning(parts: Sequence[Bounds]) -> Bounds:
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    return Bounds(low, high, any(part.is_assumed for part in parts))


def _corners(function: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    """Past int64 a bound says no more, and a chain of squares would make it huge."""
    found = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Bounds(max(min(found), -(2**64)), min(max(found), 2**64), a.is_assumed or b.is_assumed)


def _product(a: Bounds, b: Bounds) -> Bounds:
    return _corners(lambda x, y: x * y, a, b)


def _extreme(pick: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    found = _corners(pick, a, b)
    is_clamped = max(-found.low, found.high) < UNKNOWN.high and not b.is_assumed
    return Bounds(found.low, found.high) if is_clamped else found


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    if b.low > 0:
        return _corners(lambda x, y: abs(x) // y * (1 if x > 0 else -1), a, b)
    return _product(a, Bounds(-1, 1, is_assumed=True))


def _remainder(a: Bounds, b: Bounds, fmod: int = 0) -> Bounds:
    if b.low <= 0:
        return _product(b, Bounds(-1, 1, is_assumed=True))
    if a.low >= 0 and a.high < b.low:
        return a
    return Bounds(1 - b.high if fmod and a.low < 0 else 0, b.high - 1, b.is_assumed)


def _power(a: Bounds, b: Bounds) -> Bounds:
    most = min(max(-a.low, a.high, 1) ** min(max(b.high, 0), 64), 2**64)
    return Bounds(-most if a.low < 0 else 0, most, a.is_assumed or b.is_assumed)


def _sum(node: Node, operands: Sequence[Bounds]) -> Bounds:
    term = _product(*operands) if node.op == "MatMul" else operands[0]
    count = terms(node)
    return _product(term, Bounds(0, count or UNKNOWN.high, is_assumed=count is None))


_SUMS = ("ReduceSum", "CumSum", "MatMul")
_ELEMENTWISE: dict[str, Callable[[Bounds, Bounds], Bounds]] = {
    "Abs": lambda a, _: Bounds(0, max(-a.low, a.high), a.is_assumed),
    "Add": lambda a, b: _corners(lambda x, y: x + y, a, b),
    "Div": _quotient,
    "Max": lambda a, b: _extreme(max, a, b),
    "Min": lambda a, b: _extreme(min, a, b),
    "Mod": _remainder,
    "Mul": _product,
    "Neg": lambda a, _: Bounds(-a.high, -a.low, a.is_assumed),
    "Pow": _power,
    "Sub": lambda a, b: _corners(lambda x, y: x - y, a, b),
}
