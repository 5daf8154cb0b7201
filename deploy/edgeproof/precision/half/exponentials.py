"""Softplus, LogSumExp, Softmax and Sigmoid, spelled out with an Exp that overflows from 11 up."""

import math

from edgeproof.graph import ops
from edgeproof.graph.arguments import is_steered_by_constants, reduced_axes
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import plus
from edgeproof.graph.ir import Node, Value, constant
from edgeproof.graph.simplify.terms import number


def without_large_exponentials(node: Node) -> Value | None:
    if node.op == "Log":
        return _logarithm(node.operands[0])
    if node.op == "Div" and node.operands[0].made_by("Exp"):
        return _share(*node.operands)
    return None


def _exponent(x: Value) -> Value | None:
    if node := x.made_by("Exp"):
        return node.operands[0]
    given = number(x)
    return constant(math.log(given), x.dtype) if given and given > 0 and not x.rank > 1 else None


def _pair(total: Value) -> tuple[Value, Value] | None:
    """a and b, where the total is exp(a) + exp(b), and only b may be a constant."""
    node = total.made_by("Add")
    terms = sorted(node.operands, key=lambda x: x.data is not None) if node else []
    a, b = map(_exponent, terms) if terms else (None, None)
    return (a, b) if a and b else None


def _summed(total: Value) -> tuple[Value, list[int]] | None:
    """x and the axes, where the total is the sum of exp(x) along them."""
    node = total.made_by("ReduceSum")
    terms = node.operands[0].made_by("Exp") if node and is_steered_by_constants(node) else None
    if not node or not terms or _is_shifted(terms.operands[0]):
        return None
    return terms.operands[0], reduced_axes(node)


def _is_shifted(x: Value) -> bool:
    """Whether it is already never positive, as x - max(x) and -|x| are."""
    node = x.made_by("Sub", "Neg")
    return bool(node and node.operands[-1].made_by("ReduceMax" if node.op == "Sub" else "Abs"))


def _logarithm(total: Value) -> Value | None:
    if (pair := _pair(total)) and not _is_shifted(pair[0]):
        a, b = pair
        if b.data is not None:
            return plus(op("Softplus", plus(a, -b)), b)
        # Two equal infinities have no difference.
        gap = op("Where", op("Equal", a, b), 0, op("Abs", a - b))
        return op("Max", a, b) + op("Softplus", -gap)
    if summed := _summed(total):
        x, axes = summed
        return ops.reduce("LogSumExp", x, axes, keep=total.rank == x.rank)
    return None


def _share(part: Value, total: Value) -> Value | None:
    x = _exponent(part)
    if (pair := _pair(total)) and x in pair:
        other = pair[1] if x is pair[0] else pair[0]
        return x and op("Sigmoid", plus(x, -other))
    if x and (summed := _summed(total)) and summed[0] is x and total.rank == x.rank:
        if len(axes := summed[1]) == 1:
            return op("Softmax", x, axis=axes[0])
        terms = op("Exp", x - ops.reduce("Max", x, axes))
        return terms / ops.reduce("Sum", terms, axes)
    return None
