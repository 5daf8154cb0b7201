"""Making nodes. Each gets its types as it is made, and one that reads only constants is folded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from edgeproof.graph.families import BROADCASTING
from edgeproof.graph.inference.entries import follow, settled
from edgeproof.graph.inference.fold import fold
from edgeproof.graph.inference.infer import infer
from edgeproof.graph.inference.shapes import constant_steering
from edgeproof.graph.ir import Node, Origin, Value, constant

_OPERANDS_SHARE_A_TYPE = BROADCASTING | {"MatMul", "Clip", "PRelu"}
_origin = ContextVar("origin", default=Origin("", ""))  # noqa: B039 (Origin is frozen)


@contextmanager
def standing_for(origin: Origin) -> Iterator[None]:
    """Attribute the nodes made in this block to a node of the source."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def op(name: str, /, *inputs: Any, **attrs: Any) -> Value:
    """Make a node with one result. See `ops`."""
    return ops(name, 1, *inputs, **attrs)[0]


Value.make = op


def ops(name: str, count: int, /, *inputs: Any, **attrs: Any) -> tuple[Value, ...]:
    """Make a node with `count` results.

    An input can be a Value, None, a number, a list or an array. In arithmetic these take the type
    of the other operands. Elsewhere floats become float32, and integers stay int64.
    """
    typed = inputs[1:] if name == "Where" else inputs
    shared = next((x.dtype for x in typed if isinstance(x, Value)), None)
    dtype = shared if name in _OPERANDS_SHARE_A_TYPE else None
    values = [_as_value(x, dtype) for x in inputs]
    if name == "Where":
        values[0] = _as_value(inputs[0], np.dtype(bool))
    given = {key: value for key, value in attrs.items() if value is not None}
    return make(name, values, given, count)


def make(
    name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> tuple[Value, ...]:
    node = _node(name, inputs, attrs)
    _attach(node, infer(node, count))
    if (known := settled(node.outputs[0])) is not None:
        return (constant(known),)
    if (folded := fold(node)) is not None:
        return tuple(map(constant, folded))
    if (target := constant_steering(node)) is not None:
        return typed_node(name, [inputs[0], constant(target, np.int64)], {}, node.outputs).outputs
    return node.outputs


def typed_node(
    name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], like: Iterable[Value]
) -> Node:
    """Make a node whose results have the types of `like`, with no inference and no folding."""
    node = _node(name, inputs, attrs)
    _attach(node, like)
    return node


def _node(name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> Node:
    present = list(inputs)
    while present and present[-1] is None:
        present.pop()
    frozen = {key: tuple(v) if isinstance(v, list | range) else v for key, v in attrs.items()}
    return Node(name, tuple(present), frozen, _origin.get())


def _attach(node: Node, types: Iterable[Value]) -> None:
    node.outputs = tuple(Value(value.dtype, value.dims, node=node) for value in types)
    if node.outputs:
        node.outputs[0].entries = follow(node)


def _as_value(item: Any, dtype: np.dtype[Any] | None) -> Value | None:
    if item is None or isinstance(item, Value):
        return item
    array = np.asarray(item)
    if dtype is None and array.dtype == np.float64:
        is_empty_list = not array.size and not isinstance(item, np.ndarray)
        dtype = np.dtype(np.int64 if is_empty_list else np.float32)
    return constant(array, dtype)
