"""Shorthand for the nodes that rewrites make most often. None of these makes a needless node."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from edgeproof.graph.build import op
from edgeproof.graph.ir import Value, constant
from edgeproof.graph.protos import element_type


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Reshape as NumPy does: 0 is a size, and -1 is inferred."""
    if x.dims == tuple(shape):
        return x
    return op("Reshape", x, list(shape), allowzero=1 if 0 in shape else None)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == list(range(x.rank)) else op("Transpose", x, perm=tuple(perm))


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(destination % x.rank, perm.pop(source))
    return transpose(x, perm)


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else op("Cast", x, to=element_type(np.dtype(dtype)))


def expand(x: Value, shape: Sequence[int]) -> Value:
    return x if x.dims == tuple(shape) else op("Expand", x, list(shape))


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([op("Unsqueeze", part, [axis]) for part in parts], axis)


def select(x: Value, ranges: Mapping[int, range]) -> Value:
    """Keep a range of indices on some axes."""
    cuts = {
        axis: kept
        for axis, kept in ranges.items()
        if not (kept.start == 0 and kept.step == 1 and len(kept) == x.dims[axis])
    }
    if not cuts:
        return x
    kept = [indices or range(0) for indices in cuts.values()]
    # Slice reads a negative end from the back, so running down past 0 needs a very low one.
    ends = [r.stop if r.stop >= 0 else np.iinfo(np.int32).min for r in kept]
    return op("Slice", x, [r.start for r in kept], ends, list(cuts), [r.step for r in kept])


def pad(x: Value, widths: Mapping[int, tuple[int, int]], fill: float = 0) -> Value:
    """Add entries before and after some axes."""
    pads = np.zeros((2, x.rank), np.int64)
    for axis, width in widths.items():
        pads[:, axis] = width
    return op("Pad", x, pads.ravel(), constant(fill, x.dtype)) if pads.any() else x


def reduce(kind: str, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
    """ReduceSum, ReduceMax and so on. No axes means no reduction."""
    listed = list(axes)
    return op(f"Reduce{kind}", x, listed, keepdims=int(keep)) if listed else x
