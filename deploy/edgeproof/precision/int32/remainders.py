"""Remainders of sums and products that pass int32, as hashes take them, computed within it."""

from collections.abc import Iterator

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import make, op
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite
from edgeproof.precision.int32.bounds import MOVES, UNKNOWN, Intervals, terms

_LARGEST = UNKNOWN.high
_HALF_WORD = 1 << 16


def with_small_remainders(graph: Graph) -> Graph:
    """Take the remainder after every step.

    Before:  (x * k + y) % m
    After:   (((x % m) * (k % m)) % m + y % m) % m
    """
    bounds = Intervals()

    def rule(node: Node) -> Value | None:
        bounds.add(node)
        if node.op != "Mod" or node.outputs[0].dtype != np.int64:
            return None
        if (result := _remainder(node, bounds)) and result.node:
            bounds.add(result.node)
        return result

    return rewrite(graph, rule) if any(n.op == "Mod" for n in graph.every_node()) else graph


def _remainder(node: Node, bounds: Intervals) -> Value | None:
    x, modulus = node.operands
    if modulus.data is None or bounds[x].fit(32):
        return None
    # The source wraps around at 2**64, which leaves only a power of two's remainder as it is.
    wraps = not bounds[x].fit(64) and bool((modulus.data & (modulus.data - 1)).any())
    if wraps or bounds[modulus].low < 1 or not bounds[modulus].fit(32):
        return None
    rest = _Residues(modulus, bounds).of(x)
    if rest is None:
        return None
    rest = op("Mod", rest, modulus) if rest.dims != node.outputs[0].dims else rest
    if not node.attrs.get("fmod") or bounds[x].low >= 0:
        return rest
    product = x.made_by("Mul")
    if not product or not all(v.data is not None or bounds[v].fit(32) for v in product.operands):
        return None
    a, b = (op("Sign", factor) for factor in product.operands)
    return op("Where", op("Less", a * b * rest, 0), rest - modulus, rest)


class _Residues:
    """Arithmetic on numbers from 0 to just below a modulus, none of whose steps passes int32."""

    def __init__(self, modulus: Value, bounds: Intervals) -> None:
        self._is_uniform = modulus.known().size == 1
        self._modulus = ops.reshape(modulus, ()) if self._is_uniform else modulus
        self._bounds, self._top = bounds, bounds[modulus].high

    def of(self, x: Value) -> Value | None:
        found: dict[Value, Value] = {}
        for node in sorted(self._large_steps(x), key=lambda node: node.serial):
            inputs = [
                v and (found.get(v) or self._reduced(v) if _is_term(node, i) else v)
                for i, v in enumerate(node.inputs)
            ]
            if (result := self._step(node, inputs)) is None:
                return None
            found[node.outputs[0]] = result
        return found.get(x)

    def _large_steps(self, x: Value) -> Iterator[Node]:
        pending, seen = [x], set()
        while pending:
            value = pending.pop()
            if (node := value.node) and node not in seen and not self._bounds[value].fit(32):
                seen.add(node)
                pending += [v for i, v in enumerate(node.inputs) if v and _is_term(node, i)]
                yield node

    def _step(self, node: Node, inputs: list[Value | None]) -> Value | None:
        a, b = inputs[0], inputs[-1]
        assert a and b
        if node.op in ("Add", "Mul"):
            return self._add(a, b) if node.op == "Add" else self._multiply(a, b)
        if node.op in ("Sub", "Neg", "Where"):
            return self._reduced(op(node.op, *inputs))
        if not self._is_uniform or len(node.outputs) > 1:
            return None
        if node.op in MOVES | {"Concat"}:
            return make(node.op, inputs, node.attrs, 1)[0]
        count = terms(node) if node.op in ("ReduceSum", "CumSum") else None

        def summed(x: Value) -> Value:
            return self._reduced(op(node.op, x, *inputs[1:], **node.attrs))

        if count and count * self._top <= _LARGEST:
            return summed(a)
        if count and count * _HALF_WORD <= _LARGEST:
            high = self._multiply(summed(a / _HALF_WORD), self._reduced(constant(_HALF_WORD)))
            return self._add(high, summed(op("Mod", a, _HALF_WORD)))
        return None

    def _reduced(self, x: Value) -> Value:
        return op("Mod", x, self._modulus)

    def _add(self, a: Value, b: Value) -> Value:
        return self._reduced(a + b if 2 * self._top <= _LARGEST else a - (self._modulus - b))

    def _multiply(self, a: Value, b: Value) -> Value:
        """Horner's rule over the digits of one factor, in the largest base that is safe."""
        a, b = (b, a) if a.data is not None else (a, b)
        most = self._top - 1 if b.data is None else int(b.data.max(initial=0))
        base = max(_LARGEST // self._top, 2)
        if most <= _LARGEST // self._top:
            return self._reduced(a * b)
        weights = [base**n for n in range(31, -1, -1) if base**n <= most]
        result = None
        for weight in weights:
            term = self._reduced(a * op("Mod", b / weight, base))
            if result:
                shifted = self._add(result, result) if base == 2 else self._reduced(result * base)
                term = self._add(shifted, term)
            result = term
        assert result
        return result


def _is_term(node: Node, position: int) -> bool:
    """Whether an input holds values that are computed with, and not axes, indices or a mask."""
    if node.op == "Where":
        return position > 0
    return position == 0 or node.op in ("Add", "Sub", "Mul", "Concat")
