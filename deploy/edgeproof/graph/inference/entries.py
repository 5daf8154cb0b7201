"""What is known of each entry of a small integer tensor, so that shape arithmetic can be followed.

`Shape` of [batch, 3, 8] is no constant, but its second entry is, and its first has a name.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.inference import symbols
from edgeproof.graph.inference.fold import MOVEMENTS
from edgeproof.graph.ir import Array, Node, Value
from edgeproof.graph.ports import Dim

_MAX_ENTRIES = 64
_TYPES = tuple(map(np.dtype, (np.int64, np.int32, bool)))


def entries(value: Value) -> list[Dim]:
    """The entries of a tensor that steers an operator, with None for those that are unknown."""
    if value.data is None and not (value.is_static and math.prod(value.shape) <= _MAX_ENTRIES):
        raise Unsupported(
            f'the length of its input "{value.name}" is only known at run time',
            "Make the inputs that steer it constant, in the export or with --pin.",
        )
    return list(_known(value).ravel())


def _known(value: Value) -> Array:
    if value.data is not None:
        return value.data.astype(object)
    return np.full(value.shape, None) if value.entries is None else value.entries


def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return symbols.divide(a, b)


def _less(a: Dim, b: Dim) -> bool | None:
    if symbols.at_least(symbols.subtract(a, b), 0):
        return False
    return symbols.at_least(symbols.subtract(b, a), 1) or None


def _where(condition: bool | None, a: Dim, b: Dim) -> Dim:
    if condition is None:
        return a if a == b else None
    return a if condition else b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": symbols.add,
    "Div": _divide,
    "Equal": symbols.equal,
    "Greater": lambda a, b: _less(b, a),
    "Less": _less,
    "Mul": symbols.multiply,
    "Not": lambda a: None if a is None else not a,
    "Sub": symbols.subtract,
    "Where": _where,
}


def follow(node: Node) -> Array | None:
    """The entries of the node's result, where any can be known."""
    result, operands = node.outputs[0], node.operands
    if node.op == "Shape":
        return np.array(operands[0].dims[node.attrs.get("start") : node.attrs.get("end")], object)
    if node.op == "Size":
        return np.array(symbols.product(operands[0].dims), object)
    if all(value.entries is None for value in operands):
        return None
    if not all(_is_small(value) for value in (result, *operands)):
        return None
    known = [_known(value) for value in operands]
    if node.op in _ELEMENTWISE:
        return np.asarray(np.frompyfunc(_ELEMENTWISE[node.op], len(known), 1)(*known), object)
    if node.op == "Cast":
        return _cast(known[0], result.dtype)
    if node.op == "Concat":
        return np.concatenate(known, node.attrs["axis"])
    if node.op == "ReduceProd" and math.prod(result.shape) == 1 < known[0].size:
        return np.full(result.shape, symbols.product(known[0].flat), object)
    if node.op in MOVEMENTS and all(value.data is not None for value in operands[1:]):
        steering = (value.data for value in operands[1:])
        try:
            return np.asarray(MOVEMENTS[node.op](node, known[0], *steering), object)
        except IndexError as error:
            raise Unsupported(f"it reads past the end of a shape ({error})") from None
    return None


def _is_small(value: Value) -> bool:
    return value.dtype in _TYPES and value.is_static and math.prod(value.shape) <= _MAX_ENTRIES


def _cast(known: Array, dtype: np.dtype[Any]) -> Array:
    def cast(entry: Dim) -> Any:
        if isinstance(entry, int):
            return np.array(entry).astype(dtype).item()
        return (symbols.at_least(entry, 1) or None) if dtype.kind == "b" else entry

    return np.asarray(np.frompyfunc(cast, 1, 1)(known), object)


def settled(value: Value) -> Array | None:
    """The values, if every entry turned out to be a number."""
    if value.entries is None or not all(isinstance(entry, int) for entry in value.entries.flat):
        return None
    limit = 1 << (8 * value.dtype.itemsize - 1)
    fits = all(-limit <= entry < limit for entry in value.entries.flat)
    return value.entries.astype(value.dtype) if fits else None
