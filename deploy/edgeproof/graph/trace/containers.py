"""Sequences and optionals. They exist only while the source is traced, and hold plain tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value, constant
from edgeproof.graph.limits import MAX_UNROLLED_TRIPS
from edgeproof.graph.ports import Shape
from edgeproof.graph.trace.stacks import Stacked, shared_dims


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence of known length, whose members can be anything."""

    members: tuple[Item, ...]
    dtype: np.dtype[Any] | None = None
    """What it is for, while it is empty."""


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. Where `present` is false, `item` gives a type and has no meaningful values."""

    item: Item | None
    present: Value


Item = Value | Listed | Stacked | Maybe

_UNROLL = "Make the condition or trip count a constant, in the export or with --pin."


def describe(item: Item | None) -> str:
    """The type, as people read it: `sequence of 3 float32[batch, 4]`."""
    if item is None:
        return "unknown"
    if isinstance(item, Value):
        return f"{item.dtype}{shape_text(item.dims)}"
    if isinstance(item, Stacked):
        return f"sequence of {item.rows.dims[0] or '?'} {item.rows.dtype}{shape_text(item.dims)}"
    if isinstance(item, Maybe):
        return f"{'empty ' * (truth(item.present) is False)}optional {describe(item.item)}"
    if not item.members:
        return f"empty sequence{f' of {item.dtype}' if item.dtype else ''}"
    kinds = [describe(member) for member in item.members]
    if len(set(kinds)) == 1:
        return f"sequence of {len(kinds)} {kinds[0]}"
    return f"sequence of {len(kinds)} ({', '.join(kinds[:8])}{', ...' * (len(kinds) > 8)})"


def shape_text(dims: Iterable[Any]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in dims) + "]"


def truth(condition: Value) -> bool | None:
    return None if condition.data is None else bool(condition.data.all())


def tensor(item: Item | None) -> Value:
    if not isinstance(item, Value):
        raise Unsupported(f"it needs a tensor, but gets a value of type {describe(item)}")
    return item


def sequence(item: Item | None) -> Listed | Stacked:
    if not isinstance(item, Listed | Stacked):
        raise Unsupported(f"it needs a sequence, but gets a value of type {describe(item)}")
    return item


def presence(item: Item | None) -> Value:
    """ONNX takes a plain tensor or sequence for an optional that holds it."""
    return item.present if isinstance(item, Maybe) else constant(item is not None)


def content(item: Item | None) -> Item | None:
    if not isinstance(item, Maybe):
        return item
    return None if truth(item.present) is False else item.item


def is_empty(item: Item) -> bool:
    return isinstance(item, Listed) and not item.members


def members_of(item: Listed | Stacked) -> Sequence[Item]:
    if isinstance(item, Listed):
        return item.members
    if not isinstance(length := item.rows.dims[0], int):
        raise Unsupported("the length of the sequence depends on the data", _UNROLL)
    if length > MAX_UNROLLED_TRIPS:
        raise Unsupported(f"the sequence is longer than the limit of {MAX_UNROLLED_TRIPS}")
    return [item.at(index) for index in range(length)]


def stacked(item: Item) -> Stacked:
    held = sequence(item)
    if isinstance(held, Stacked):
        return held
    if not held.members:
        raise Unsupported("the sequence is empty")
    if not all(isinstance(member, Value) for member in held.members):
        raise Unsupported("the length or order of a nested sequence depends on the data", _UNROLL)
    return Stacked.of(list(map(tensor, held.members)))


# A node that chooses or loops at run time passes tensors alone. A form is an item whose tensors
# are only types: it says how the items on all paths are taken apart, and put together again.


def common_form(a: Item, b: Item) -> Item:
    """The narrowest form that holds either."""
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        held = [item for item in (content(a), content(b)) if item]
        return Maybe(common_form(held[0], held[-1]) if held else None, Value(np.dtype(bool), ()))
    if isinstance(a, Value) and isinstance(b, Value) and (a.dtype, a.rank) == (b.dtype, b.rank):
        return Value(a.dtype, shared_dims(a.dims, b.dims))
    if isinstance(a, Value) or isinstance(b, Value):
        raise Unsupported(
            f"depending on the data, one value is {describe(a)} or {describe(b)}", _UNROLL
        )
    if isinstance(a, Listed) and isinstance(b, Listed) and len(a.members) == len(b.members):
        return Listed(tuple(map(common_form, a.members, b.members)), a.dtype)
    stacks = [stacked(side) for side in (a, b) if not is_empty(side)]
    first, last = stacks[0], stacks[-1]
    dtype, dims = first.rows.dtype, tensor(common_form(first.rows, last.rows)).dims
    length, shared = dims[0] if len(stacks) == 2 else None, shared_dims(first.dims, last.dims)
    if not (first.shapes or last.shapes):
        return Stacked(Value(dtype, (length, *shared)), shared)
    shared = tuple(size if isinstance(size, int) else None for size in shared)
    shapes = Value(np.dtype(np.int64), (length, len(shared)))
    return Stacked(Value(dtype, (length, *shared)), shared, shapes)


def take_apart(item: Item | None, form: Item | None) -> list[Value]:
    """The tensors that hold an item in a form. What is absent is filled with zeros."""
    if form is None:
        return []
    if isinstance(form, Maybe):
        return [presence(item), *take_apart(content(item), form.item)]
    if isinstance(form, Value):
        return [zeros(form.dtype, form.dims) if item is None else tensor(item)]
    if isinstance(form, Stacked):
        stack = None if item is None or is_empty(item) else stacked(item)
        shapes = stack.with_shapes() if stack and form.shapes else None
        return take_apart(stack and stack.rows, form.rows) + take_apart(shapes, form.shapes)
    members = [None] * len(form.members) if item is None else members_of(sequence(item))
    return [part for pair in zip(members, form.members) for part in take_apart(*pair)]


def put_together(form: Item, parts: Iterator[Value]) -> Item:
    if isinstance(form, Value):
        return next(parts)
    if isinstance(form, Stacked):
        return Stacked(next(parts), form.dims, form.shapes and next(parts))
    if isinstance(form, Listed):
        return Listed(tuple(put_together(member, parts) for member in form.members), form.dtype)
    present = next(parts)
    return Maybe(form.item and put_together(form.item, parts), present)


def zeros(dtype: np.dtype[Any], dims: Shape) -> Value:
    shape = [size if isinstance(size, int) else 0 for size in dims]
    return constant(np.broadcast_to(np.zeros((), dtype), shape))
