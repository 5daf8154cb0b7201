"""Reading scalar arithmetic as algebra, so that an idiom matches however it is spelled."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeproof.graph.ir import Array, Value

_MAX_DEPTH = 6


def number(x: Value) -> float | None:
    return float(x.data.item()) if x.data is not None and x.data.size == 1 else None


def chain(y: Value) -> Iterator[Value]:
    """`y`, and then the values that it was made from by arithmetic with single numbers."""
    for _ in range(_MAX_DEPTH):
        yield y
        node = y.made_by("Add", "Sub", "Mul", "Div")
        varying = [x for x in node.operands if number(x) is None] if node else []
        if len(varying) != 1 or varying[0].dims != y.dims:
            return
        y = varying[0]


def polynomial(y: Value, x: Value, depth: int = _MAX_DEPTH) -> Array | None:
    """The coefficients of `y` in `x`, from the constant term up."""
    if y is x:
        return np.array([0.0, 1.0])
    if (constant := number(y)) is not None:
        return np.array([constant])
    node = y.made_by("Add", "Sub", "Mul", "Div", "Pow")
    if node is None or not depth or y.dims != x.dims:
        return None
    a, b = (polynomial(operand, x, depth - 1) for operand in node.operands)
    if a is None or b is None:
        return None
    if node.op == "Mul":
        return np.convolve(a, b)
    if node.op == "Div":
        return a / b[0] if len(b) == 1 and b[0] else None
    if node.op == "Pow":
        cubed = np.convolve(np.convolve(a, a), a)
        return {2.0: np.convolve(a, a), 3.0: cubed}.get(b[0]) if len(b) == 1 else None
    a, b = (np.pad(terms, (0, max(len(a), len(b)) - len(terms))) for terms in (a, b))
    return a + b if node.op == "Add" else a - b


def multiple(y: Value, x: Value, coefficients: Sequence[float]) -> float | None:
    """The factor by which `y` is this polynomial in `x`, to the precision of its type."""
    found = polynomial(y, x)
    if found is None or len(found) != len(coefficients) or not np.isfinite(found).all():
        return None
    factor = float(found[-1] / coefficients[-1])
    return factor if factor and is_near(found / factor, coefficients, x) else None


def is_near(found: float | Array, wanted: float | Sequence[float], like: Value) -> bool:
    tolerance = 2e-3 if like.dtype.itemsize == 2 else 2e-5
    return bool(np.allclose(found, wanted, rtol=tolerance, atol=0))
