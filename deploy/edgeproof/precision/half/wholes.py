"""Whole numbers that a source casts to float, kept in int32: half precision counts to 2,048.

A flat index that is split into a row and a column needs all its digits, and so does a position
that becomes an angle. The results of both are small again.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from edgeproof.errors import Finding
from edgeproof.graph import ops
from edgeproof.graph.bounds import Bounds
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import total
from edgeproof.graph.families import COMPARISONS, RESHAPES
from edgeproof.graph.ir import Array, Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite

EXACT_TO = 2048
_INT = np.dtype(np.int32)
_MOVES = RESHAPES | {"Transpose", "Slice", "Expand", "Tile", "Gather"}
_CLOSED = {"Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Concat"}
_WIDE_ANGLE = 16
"""From here on, half precision's steps are a hundredth of a radian and more."""
_DIGIT_BITS, _TURN_BITS, _ANGLE_BITS = 8, 21, 12
"""Three products of a digit and a fraction of a turn add up within int32."""


def with_exact_wholes(graph: Graph) -> Graph:
    wholes = _Wholes()
    exact = rewrite(graph, wholes.exact_form)
    return replace(exact, notes=(*exact.notes, *wholes.notes[:1])) if wholes.notes else exact


class _Wholes:
    def __init__(self) -> None:
        self.notes: list[Finding] = []
        self._bounds = Bounds()
        self._integer, self._angle = cache(self._as_integer), cache(self._reduced)

    def exact_form(self, node: Node) -> Value | None:
        y = node.outputs[0]
        if not node.operands or node.operands[0].dtype.kind != "f":
            return None
        if node.op in ("Sin", "Cos") and (angle := self._angle(node.operands[0])):
            reason = "its angle is taken modulo a turn in integers, as half precision would lose it"
            self.notes.append(node.origin.finding(reason, "It is within 0.001 of the source's."))
            return op(node.op, angle)
        if node.op in ("Floor", "Cast") and (quotient := self._quotient(node)):
            return ops.cast(quotient, y.dtype)
        if node.op not in {"Sub", "Mod", *COMPARISONS} or not self._has_large_operands(node):
            return None
        a, b = map(self._integer, node.operands)
        if not a or not b or (node.op == "Mod" and not _is_positive(b)):
            return None
        return ops.cast(op(node.op, a, b, **node.attrs), y.dtype)

    def _has_large_operands(self, node: Node) -> bool:
        """A large number less a small one is still large, and gains nothing."""
        operands = node.operands[:1] if node.op == "Mod" else node.operands
        return all(self._integer(x) and self._is_large(x) for x in operands)

    def _is_large(self, x: Value) -> bool:
        return self._bounds.magnitude(x) > EXACT_TO

    def _quotient(self, node: Node) -> Value | None:
        """floor(a / b), or a / b cast to an integer, which rounds towards zero."""
        division = node.operands[0].made_by("Div")
        if not division or (node.op == "Cast" and node.outputs[0].dtype.kind != "i"):
            return None
        a, b = map(self._integer, division.operands)
        if not a or not b or not _is_positive(b) or not self._is_large(division.operands[0]):
            return None
        rounds_down = node.op == "Cast" or (self._bounds.of(a).low >= 0).all()
        return (a if rounds_down else a - op("Mod", a, b)) / b

    def _as_integer(self, x: Value) -> Value | None:
        if x.data is not None:
            fits = np.abs(x.data).max(initial=0) <= 2**24 and (x.data % 1 == 0).all()
            return constant(x.data, _INT) if fits else None
        node = x.node
        if node is None:
            return None
        first = node.operands[0] if node.operands else None
        if first and node.op == "Cast":
            return ops.cast(first, _INT) if first.dtype.kind == "i" else None
        if first and node.op in _MOVES:
            moved = self._integer(first)
            return moved and op(node.op, moved, *node.inputs[1:], **node.attrs)
        if node.op not in _CLOSED or not all(map(self._integer, node.operands)):
            return None
        if node.op == "Mul" and self._bounds.magnitude(x) >= 2**31:
            return None
        return op(node.op, *map(self._integer, node.operands), **node.attrs)

    def _reduced(self, angle: Value) -> Value | None:
        """The same angle within half a turn of zero, if it is a count times constant rates."""
        node = angle.node
        if node is None:
            return None
        if node.op in _MOVES or (node.op == "Cast" and node.operands[0].dtype.kind == "f"):
            moved = self._angle(node.operands[0])
            return moved and op(node.op, moved, *node.inputs[1:], **node.attrs)
        if node.op == "Concat":
            parts = list(map(self._angle, node.operands))
            return op("Concat", *parts, **node.attrs) if all(parts) else None
        is_outer = node.op == "MatMul" and node.operands[0].dims[-1] == 1
        if node.op != "Mul" and not (is_outer and min(x.rank for x in node.operands) > 1):
            return None
        count, rates = sorted(node.operands, key=lambda x: x.data is not None)
        if rates.data is None or not (whole := self._integer(count)):
            return None
        most = self._bounds.magnitude(count)
        if most * np.abs(rates.data).max(initial=0) <= _WIDE_ANGLE:
            return None
        step = 2 * math.pi / 2**_ANGLE_BITS
        return ops.cast(_turned(whole, most, rates.data), angle.dtype) * step


def _is_positive(x: Value) -> bool:
    return x.data is not None and bool((x.data > 0).all())


def _turned(count: Value, most: float, rates: Array) -> Value:
    """count * rates in steps of a turn, from -2,048 up to 2,048. Each digit has its own rates."""
    base, turn, terms = 2**_DIGIT_BITS, 2**_TURN_BITS, []
    digits = 1 + (most >= base) + (most >= base**2)
    for place in range(digits):
        turns = rates.astype(float) * base**place / (2 * math.pi) % 1
        digit = count if place == digits - 1 else op("Mod", count, base)
        terms.append(digit * np.rint(turns * turn).astype(_INT))
        count = (count - digit) / base
    step = turn >> _ANGLE_BITS
    return op("Mod", total(terms) + (turn + step) // 2, turn) / step - EXACT_TO
