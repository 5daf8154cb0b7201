"""Elementwise arithmetic, logic and casts."""

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import clip, combine, is_float, polynomial, total, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant

# erf(4u) = tanh(u * P(u²)) on [-1, 1]. These minimax fits of P are within 1e-7 and 5e-5.
_ERF_SINGLE = (
    4.51351882,
    6.57699081,
    -0.188808756,
    -10.2517917,
    23.5176304,
    -25.1058449,
    10.6676772,
)
_ERF_HALF = (4.51257351, 6.66119605, -1.82935105)
_ERF_SATURATES = 4
_MAX_WHOLE_POWER = 64


@decomposes("Identity")
def identity(_: Site, x: Value) -> Value:
    return x


@decomposes("Sum")
def sum_of(_: Site, *terms: Value) -> Value:
    return total(terms)


@decomposes("Mean")
def mean(_: Site, *terms: Value) -> Value:
    return total(terms) * (1 / len(terms))


@decomposes("Max", "Min")
def extreme(site: Site, *operands: Value) -> Value | None:
    return None if len(operands) == 2 else combine(site.node.op, operands)


@decomposes("Mod")
def truncated_remainder(_: Site, a: Value, b: Value, *, fmod: int = 0) -> Value | None:
    if not fmod:
        return None
    if a.dtype.kind == "u":
        return op("Mod", a, b)
    return op("Mod", op("Abs", a), op("Abs", b)) * op("Sign", a)


@decomposes("Pow")
def power(_: Site, x: Value, exponent: Value) -> Value | None:
    """Small whole powers are products: a GPU's own power of a negative number is NaN."""
    known = exponent.data
    if known is not None and known.size == 1 and exponent.rank <= x.rank:
        n = known.item()
        if n % 1 == 0 and 0 < abs(n) <= _MAX_WHOLE_POWER and (n > 0 or is_float(x)):
            return _whole_power(x if n > 0 else op("Reciprocal", x), int(abs(n)))
        if n == 0 and x.is_static:
            return ops.expand(constant(1, x.dtype), x.shape)
        if abs(n) == 0.5 and is_float(x):
            return op("Sqrt", x) if n > 0 else op("Reciprocal", op("Sqrt", x))
    if is_float(x):
        return None if exponent.dtype == x.dtype else op("Pow", x, ops.cast(exponent, x.dtype))
    if is_float(exponent):
        return _truncated(op("Pow", ops.cast(x, np.float32), ops.cast(exponent, np.float32)), x)
    return _integer_power(x, ops.cast(exponent, x.dtype))


def _whole_power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _truncated(real: Value, like: Value) -> Value:
    """A power that is a whole number may come out just under it."""
    nearest = op("Round", real)
    is_whole = op("LessOrEqual", op("Abs", real - nearest), op("Abs", real) * 2.0**-20)
    return ops.cast(where(is_whole, nearest, real), like.dtype)


def _integer_power(x: Value, exponent: Value) -> Value:
    """Square and multiply. Only 0, 1 and -1 have powers above the 63rd that fit."""
    bits, square = op("Min", op("Abs", exponent), 62 + op("Mod", exponent, 2)), x
    factors = []
    for _ in range(6):
        factors.append(where(op("Equal", op("Mod", bits, 2), 1), square, 1))
        bits, square = bits / 2, square * square
    vanishes = op("And", op("Less", exponent, 0), op("Greater", op("Abs", x), 1))
    return where(vanishes, 0, combine("Mul", factors))


@decomposes("BitwiseNot")
def bitwise_not(_: Site, x: Value) -> Value:
    return constant(~np.zeros((), x.dtype)) - x


@decomposes("Xor")
def exclusive_or(_: Site, a: Value, b: Value) -> Value:
    return op("And", op("Or", a, b), op("Not", op("And", a, b)))


@decomposes("CastLike")
def cast_like(_: Site, x: Value, like: Value, **options: object) -> Value:
    return ops.cast(x, like.dtype)


@decomposes("IsNaN")
def is_nan(_: Site, x: Value) -> Value:
    """Shaders need not tell NaN, so a fully masked row of a softmax is found by its scores."""
    if softmax := x.made_by("Softmax"):
        peak = ops.reduce("Max", softmax.operands[0], [softmax.attrs.get("axis", -1)])
        is_blank = op("Not", op("Less", op("Abs", peak), np.inf))
        return (
            ops.expand(is_blank, x.shape) if x.is_static else op("Expand", is_blank, op("Shape", x))
        )
    return op("Not", op("Equal", x, x))


@decomposes("IsInf")
def is_inf(_: Site, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wanted = [np.inf] * bool(detect_positive) + [-np.inf] * bool(detect_negative)
    if not wanted:
        return op("Expand", constant(False), op("Shape", x))
    return combine("Or", (op("Equal", x, infinity) for infinity in wanted))


@decomposes("Erf")
def erf(site: Site, x: Value) -> Value:
    near = clip(x * (1 / _ERF_SATURATES), -1, 1)
    return op("Tanh", near * polynomial(near * near, _ERF_HALF if site.half else _ERF_SINGLE))
