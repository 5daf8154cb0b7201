"""Bit operations with a constant, as remainders and quotients by powers of two."""

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import total
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Array, Value

_MAX_BITS = 30
"""Targets hold integers in int32, where the next power of two does not fit."""


def _widened(x: Value) -> Value:
    return ops.cast(x, np.int32) if x.dtype.itemsize < 4 else x


def _masked(x: Value, mask: Array) -> Value | None:
    """A run of ones from bit a up to bit b keeps x % 2**b - x % 2**a."""
    if (mask < 0).all():
        dropped = _masked(x, ~mask)
        return dropped and x - dropped
    if mask.min() < 0 or mask.max() >= 1 << _MAX_BITS:
        return None
    runs: list[Value] = []
    while mask.any() or not runs:
        first = mask & -mask
        kept = op("Mod", x, np.maximum((mask + first) & ~mask, 1))
        runs.append(kept if first.max() <= 1 else kept - op("Mod", x, np.maximum(first, 1)))
        mask = mask & (mask + first)
    return total(runs)


@decomposes("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def with_mask(site: Site, a: Value, b: Value) -> Value | None:
    x, given = (b, a) if b.data is None else (a, b)
    if given.data is None or (x.dtype.kind == "u" and given.data.max() >= 1 << _MAX_BITS):
        return None
    wide, mask = _widened(x), given.data.astype(np.int64)
    if (both := _masked(wide, mask)) is None:
        return None
    if site.node.op == "BitwiseAnd":
        return ops.cast(both, x.dtype)
    return ops.cast((wide if site.node.op == "BitwiseOr" else wide - both) + (mask - both), x.dtype)


@decomposes("BitShift")
def shift(_: Site, x: Value, amount: Value, *, direction: str) -> Value | None:
    if amount.data is None or amount.data.min() < 0 or amount.data.max() > _MAX_BITS:
        return None
    wide, power = _widened(x), 1 << amount.data.astype(np.int64)
    if direction == "LEFT":
        return ops.cast(wide * power, x.dtype)
    # A division rounds towards zero, and a shift rounds down.
    return ops.cast(
        (wide if x.dtype.kind == "u" else wide - op("Mod", wide, power)) / power, x.dtype
    )
