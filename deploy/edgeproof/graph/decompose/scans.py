"""Running totals, in log2(n) steps: each doubles the span that every entry has taken in."""

from collections.abc import Callable

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import size, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value


def _shifted(x: Value, axis: int, by: int, fill: float, reverse: int) -> Value:
    count = size(x, axis)
    kept = ops.select(x, {axis: range(by, count) if reverse else range(count - by)})
    return ops.pad(kept, {axis: (0, by) if reverse else (by, 0)}, fill)


def _scan(
    x: Value, axis: int, join: Callable[[Value, Value], Value], neutral: float, reverse: int = 0
) -> Value:
    for step in range((size(x, axis) - 1).bit_length()):
        x = join(x, _shifted(x, axis, 2**step, neutral, reverse))
    return x


@decomposes("CumSum", "CumProd")
def cumulative(site: Site, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    name, neutral = ("Add", 0) if site.node.op == "CumSum" else ("Mul", 1)
    over = axis.ints()[0]
    x = _shifted(x, over, 1, neutral, reverse) if exclusive else x
    return _scan(x, over, lambda a, b: op(name, a, b), neutral, reverse)


@decomposes("LogCumSumExp")
def log_cum_sum_exp(_: Site, x: Value, *, axis: int = 0) -> Value:
    return _scan(x, axis, _log_add_exp, -np.inf)


def _log_add_exp(a: Value, b: Value) -> Value:
    gap = where(op("Equal", a, b), 0, op("Abs", a - b))  # Infinity minus itself is NaN.
    # This is log(1 + exp(-gap)), but LiteRT's EXP would turn a NaN into 0.
    return op("Max", a, b) - op("Log1p", -op("Sigmoid", -gap))
