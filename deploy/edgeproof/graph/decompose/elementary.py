"""Trigonometric, hyperbolic and related functions, in forms that keep their accuracy near zero."""

import math

from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import clip, polynomial, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value

_NEAR_ZERO = 0.125
"""Within this, seven terms of a series are as exact as float32."""


def _with_series(x: Value, coefficients: list[float], elsewhere: Value) -> Value:
    near = clip(x, -_NEAR_ZERO, _NEAR_ZERO)
    return where(op("Equal", x, near), near * polynomial(near, coefficients), elsewhere)


@decomposes("Expm1")
def expm1(_: Site, x: Value) -> Value:
    elsewhere = op("Tanh", x * 0.5) * (op("Exp", x) + 1)  # LiteRT's EXP alone would lose a NaN.
    return _with_series(x, [1 / math.factorial(n) for n in range(1, 8)], elsewhere)


@decomposes("Log1p")
def log1p(_: Site, x: Value) -> Value:
    return _with_series(x, [(-1) ** (n + 1) / n for n in range(1, 8)], op("Log", x + 1))


@decomposes("Tan")
def tan(_: Site, x: Value) -> Value:
    return op("Sin", x) / op("Cos", x)


@decomposes("Asin")
def asin(_: Site, x: Value) -> Value:
    return op("Atan", x / (op("Sqrt", (1 - x) * (1 + x)) + 1)) * 2


@decomposes("Acos")
def acos(_: Site, x: Value) -> Value:
    """A quarter of the angle has a tangent that is finite at both ends."""
    return op("Atan", op("Sqrt", 1 - x) / (op("Sqrt", 1 + x) + math.sqrt(2))) * 4


@decomposes("Sinh")
def sinh(_: Site, x: Value) -> Value:
    return op("Tanh", x) * op("Cosh", x)


@decomposes("Cosh")
def cosh(_: Site, x: Value) -> Value:
    return op("Exp", x - math.log(2)) + op("Exp", -math.log(2) - x)


@decomposes("Asinh")
def asinh(_: Site, x: Value) -> Value:
    """log(a + sqrt(a² + 1)), where dividing by max(a, 1) keeps the square in range."""
    magnitude = op("Abs", x)
    unit, slack = op("Min", magnitude, 1), 1 / op("Max", magnitude, 1)
    excess = unit / (slack + op("Sqrt", unit * unit + slack * slack))
    return op("Sign", x) * op("Log1p", magnitude * (excess + 1))


@decomposes("Acosh")
def acosh(_: Site, x: Value) -> Value:
    return op("Log1p", x - 1 + op("Sqrt", x - 1) * op("Sqrt", x + 1))


@decomposes("Atanh")
def atanh(_: Site, x: Value) -> Value:
    return (op("Log1p", x) - op("Log1p", -x)) * 0.5
