"""Intervals that hold a graph's values, whatever its inputs are. They say nothing of NaN."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import make
from edgeproof.graph.families import COMPARISONS, RESHAPES
from edgeproof.graph.ir import Array, Node, Value, constant

_MOST_ENTRIES = 1 << 20
"""Larger tensors get one interval for all their entries."""


class Interval(NamedTuple):
    """Each end broadcasts over its tensor. Truth is 0 or 1."""

    low: Array
    high: Array

    @property
    def magnitude(self) -> float:
        return float(max(-self.low.min(initial=0), self.high.max(initial=0)))

    def whole(self) -> "Interval":
        return _between(self.low.min(initial=np.inf), self.high.max(initial=-np.inf))


def _between(low: float | Array, high: float | Array) -> Interval:
    return Interval(np.asarray(low, float), np.asarray(high, float))


class Bounds:
    """Looks back from a value no further than it must, and remembers what it found."""

    def __init__(self, magnitudes: Mapping[Value, float] | None = None) -> None:
        self._found = {x: _between(-most, most) for x, most in (magnitudes or {}).items()}

    def magnitude(self, x: Value) -> float:
        return self.of(x).magnitude

    def of(self, x: Value) -> Interval:
        pending = [x]
        while pending:
            value = pending[-1]
            node = value.node if value.node and value.node.op in _RULES else None
            reads = [] if value in self._found or not node else _data_of(node)
            if missing := [operand for operand in reads if operand not in self._found]:
                pending += missing
            elif pending.pop() not in self._found:
                self._found[value] = _interval(value, node, [self._found[v] for v in reads])
        return self._found[x]


def _data_of(node: Node) -> list[Value]:
    if node.op in _FIXED:
        return []
    return node.operands[:1] if node.op in _OF_THE_FIRST else node.operands


def _interval(value: Value, node: Node | None, operands: Sequence[Interval]) -> Interval:
    limits = _of_type(value)
    if value.data is not None and value.dtype.kind in "biuf":
        exact = Interval(value.data, value.data)
        return _between(*(exact.whole() if value.data.size > 1 << 16 else exact))
    if node is None or (node.op != "Split" and value is not node.outputs[0]):
        return limits
    try:
        with np.errstate(all="ignore"):
            low, high = _between(*_RULES[node.op](node, *operands))
    except Unsupported:
        return limits
    if np.isnan(low).any() or np.isnan(high).any():
        return limits
    if value.dtype.kind != "f":  # What does not fit wraps round.
        fits = (low >= limits.low).all() and (high <= limits.high).all()
        return Interval(np.floor(low), np.ceil(high)) if fits else limits
    largest = float(np.finfo(value.dtype).max)
    found = Interval(np.where(low < -largest, -np.inf, low), np.where(high > largest, np.inf, high))
    return found.whole() if max(low.size, high.size) > _MOST_ENTRIES else found


def _of_type(x: Value) -> Interval:
    if x.dtype.kind in "iu":
        return _between(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return _between(0, 1) if x.dtype == bool else _between(-np.inf, np.inf)


def _hull(*parts: Interval) -> Interval:
    lows, highs = zip(*parts)
    return Interval(reduce(np.minimum, lows), reduce(np.maximum, highs))


def _product(node: Node, a: Interval, b: Interval) -> Interval:
    return _hull(*(Interval(p * q, p * q) for p in a for q in b))


def _quotient(node: Node, a: Interval, b: Interval) -> Interval:
    if ((b.low <= 0) & (b.high >= 0)).any():
        raise Unsupported("the divisor may be zero")
    return _product(node, a, Interval(1 / b.high, 1 / b.low))


def _chosen(node: Node, condition: Interval, yes: Interval, no: Interval) -> Interval:
    ends = zip(yes, no, _hull(yes, no))
    choices = [condition.low > 0, condition.high < 1]
    return Interval(*(np.select(choices, [a, b], either) for a, b, either in ends))


def _cast(node: Node, x: Interval) -> Interval:
    if node.outputs[0].dtype.kind in "iu" and node.operands[0].dtype.kind == "f":
        raise Unsupported("NaN can become any integer")
    if node.outputs[0].dtype != bool:
        return x
    return _between((x.low > 0) | (x.high < 0), (x.low != 0) | (x.high != 0))


def _moved(node: Node, x: Interval) -> Interval:
    """The ends move as the entries do."""
    operand, *steering = node.operands
    is_small = all(
        v.is_static and math.prod(v.shape) <= _MOST_ENTRIES for v in (operand, *node.outputs)
    )
    is_fixed = len(node.outputs) == 1 and all(value.data is not None for value in steering)
    if x.low.size == x.high.size == 1 or not is_small or not is_fixed:
        return x.whole()
    ends = (constant(np.broadcast_to(end, operand.shape)) for end in x)
    return Interval(
        *(make(node.op, [end, *node.inputs[1:]], node.attrs, 1)[0].known() for end in ends)
    )


def _weighted(node: Node, x: Interval) -> Interval:
    """A product with constant weights."""
    b, *bias = node.operands[1:]
    weights = b.known()
    terms = tuple(range(1, b.rank)) if node.op == "Conv" else max(b.rank - 2, 0)
    most = x.magnitude
    most *= float(np.abs(weights).sum(terms, float).max()) if most < np.inf else 1
    most += float(np.abs(bias[0].known()).max()) if bias else 0
    return _between(-most, most)


def _each(function: Callable[..., Array]) -> Callable[..., Interval]:
    """For a function that never falls as an operand rises."""
    return lambda _, *operands: Interval(*(function(*ends) for ends in zip(*operands)))


def _clipped(node: Node, x: Interval) -> Interval:
    low, high = argument(node, 1), argument(node, 2)
    limits = low.known() if low else -np.inf, high.known() if high else np.inf
    return Interval(x.low.clip(*limits), x.high.clip(*limits))


def _gated(_: Node, x: Interval) -> Interval:
    """x times a gate between 0 and 1, which never gives less than -0.375."""
    return _between(-0.375, np.maximum(x.high, 0))


_FIXED: dict[str, Callable[[Node], Interval]] = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", *COMPARISONS), lambda _: _between(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Sign"), lambda _: _between(-1, 1)),
    **dict.fromkeys(
        ("ArgMax", "ArgMin"),
        lambda node: _between(0, node.operands[0].shape[node.attrs.get("axis", 0)] - 1),
    ),
}
_OF_THE_FIRST: dict[str, Callable[[Node, Interval], Interval]] = {
    **dict.fromkeys((*RESHAPES, "Transpose", "Slice", "Split", "Expand", "Tile", "Gather"), _moved),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ReduceMean", "MaxPool"), lambda _, x: x.whole()),
    **dict.fromkeys(("Conv", "MatMul"), _weighted),
    **dict.fromkeys(("Gelu", "HardSwish"), _gated),
    "AveragePool": lambda _, x: _hull(x.whole(), _between(0, 0)),
    "Cast": _cast,
    "Clip": _clipped,
    "Neg": lambda _, x: Interval(-x.high, -x.low),
    "Not": lambda _, x: Interval(1 - x.high, 1 - x.low),
    "Relu": _each(lambda end: np.maximum(end, 0)),
}
_RULES: dict[str, Callable[..., Interval]] = {
    **_FIXED,
    **_OF_THE_FIRST,
    **dict.fromkeys(("And", "Min"), _each(lambda *ends: reduce(np.minimum, ends))),
    **dict.fromkeys(("Or", "Max"), _each(lambda *ends: reduce(np.maximum, ends))),
    "Add": _each(np.add),
    "Concat": lambda _, *parts: _hull(*(part.whole() for part in parts)),
    "Div": _quotient,
    "Floor": _each(np.floor),
    "Mul": _product,
    "Sub": lambda _, a, b: Interval(a.low - b.high, a.high - b.low),
    "Where": _chosen,
}
