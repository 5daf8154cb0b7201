"""Small expressions that several families share."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.arguments import Window
from edgeproof.graph.build import op
from edgeproof.graph.ir import Array, Value, constant

MAX_STEPS = 4096
"""How many steps of one operator are written out one by one."""


def steps(count: int) -> range:
    if count > MAX_STEPS:
        raise Unsupported(
            f"it takes {count} steps, which are written out one by one; the limit is {MAX_STEPS}",
            "Convert the model for a shorter input, and run it piece by piece.",
        )
    return range(count)


def size(x: Value, axis: int) -> int:
    """The length of one axis, which must be fixed even if others are not."""
    length = x.dims[axis]
    return length if isinstance(length, int) else x.shape[axis]


def is_float(x: Value) -> bool:
    return "float" in x.dtype.name


def lowest(dtype: np.dtype[Any]) -> float:
    """What loses every comparison. Targets hold 64-bit integers in 32 bits."""
    return max(np.iinfo(dtype).min, -(2**31)) if dtype.kind in "iu" else -np.inf


def times(x: Value, factor: Value | Array | float | None) -> Value:
    return x if _is_neutral(factor, 1, x) else x * factor


def plus(x: Value, term: Value | Array | float | None) -> Value:
    return x if _is_neutral(term, 0, x) else x + term


def _is_neutral(operand: Value | Array | float | None, neutral: int, x: Value) -> bool:
    if operand is None:
        return True
    data = operand.data if isinstance(operand, Value) else np.asarray(operand)
    if data is None or data.ndim > x.rank:
        return False
    widens = any(own not in (1, other) for own, other in zip(data.shape[::-1], x.dims[::-1]))
    return not widens and bool((data == neutral).all())


def combine(name: str, parts: Iterable[Value]) -> Value:
    """Fold values with a binary operator."""
    return reduce(lambda a, b: op(name, a, b), parts)


def total(parts: Iterable[Value]) -> Value:
    return combine("Add", parts)


def clip(x: Value, low: float, high: float) -> Value:
    return op("Clip", x, low, high)


def where(condition: Value | Array, yes: Value | float, no: Value | float) -> Value:
    return op("Where", condition, yes, no)


def along(x: Value | Array, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    vector = x if isinstance(x, Value) else constant(x)
    return ops.reshape(vector, [-1] + [1] * (rank - 1 - axis % rank))


def scalar(x: Value) -> Value:
    return ops.reshape(x, ())


def length(x: Value, axis: int) -> Value:
    """The length of one axis, even if it is only known at run time."""
    known = x.dims[axis]
    return constant(known) if isinstance(known, int) else op("Gather", op("Shape", x), axis)


def count_along(x: Value, axis: int) -> Value:
    """The vector 0, 1, 2 and so on, as long as one of a tensor's axes."""
    return op("Range", 0, length(x, axis), 1)


def positions(x: Value, axis: int) -> Value:
    """The index along one axis, shaped to broadcast over the tensor."""
    return along(count_along(x, axis), axis, x.rank)


def reshape_like(x: Value, like: Value) -> Value:
    return ops.reshape(x, like.shape) if like.is_static else op("Reshape", x, op("Shape", like))


def swap_last(x: Value) -> Value:
    return ops.move_axis(x, -1, -2)


def unsqueeze(x: Value, *axes: int) -> Value:
    return op("Unsqueeze", x, list(axes)) if axes else x


def squeeze(x: Value, *axes: int) -> Value:
    return op("Squeeze", x, list(axes)) if axes else x


def entry(x: Value, axis: int, index: int) -> Value:
    """One index of an axis, without that axis."""
    return squeeze(ops.select(x, {axis: range(index, index + 1)}), axis)


def chunks(x: Value, axis: int, count: int) -> list[Value]:
    width = size(x, axis) // count
    return [ops.select(x, {axis: range(i * width, (i + 1) * width)}) for i in range(count)]


def flip(x: Value, *axes: int) -> Value:
    return ops.select(x, {axis: range(size(x, axis))[::-1] for axis in axes if size(x, axis) > 1})


def take(x: Value, indices: Sequence[int] | Array, axis: int) -> Value:
    """Constant indices along an axis: a slice where they step evenly, and a Gather otherwise."""
    indices = np.asarray(indices, np.int64)
    strides = np.unique(np.diff(indices))
    if len(strides) > 1 or 0 in strides or not indices.size:
        return op("Gather", x, indices, axis=axis)
    step = int(strides[0]) if len(strides) else 1
    return ops.select(x, {axis: range(indices[0], indices[-1] + int(np.sign(step)), step)})


def taps(x: Value, axis: int, window: Window, fill: float = 0) -> list[Value]:
    """For each position in a sliding window, what it sees as the window moves along an axis."""
    padded = ops.pad(x, {axis: (window.before, max(window.reach, 0))}, fill)
    span = (window.count - 1) * window.stride + 1
    starts = [tap * window.dilation for tap in steps(window.kernel)]
    return [ops.select(padded, {axis: range(at, at + span, window.stride)}) for at in starts]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the constant term first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def choice(name: str, value: Any, known: Iterable[Any]) -> None:
    """Refuse an attribute's value that is not one of those implemented."""
    if value not in (choices := list(known)):
        raise Unsupported(f"{name}={value} is not one of {', '.join(map(str, choices))}")


def reverse_order(x: Value) -> Value:
    """Map values so that the smallest becomes the largest, with no overflow. Its own inverse."""
    if is_float(x):
        return -x
    return (min(np.iinfo(x.dtype).max, 2**31 - 1) if x.dtype.kind == "u" else -1) - x
