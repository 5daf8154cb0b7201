"""The Sequence and Optional operators, in terms of plain tensors."""

from collections.abc import Sequence

import numpy as np
import onnx

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.build import ops as several
from edgeproof.graph.inference.entries import entries
from edgeproof.graph.ir import Value, constant
from edgeproof.graph.limits import MAX_UNROLLED_TRIPS
from edgeproof.graph.protos import numpy_type, read_dims
from edgeproof.graph.sizes import count_up, from_start
from edgeproof.graph.trace.containers import (
    Item,
    Listed,
    Maybe,
    content,
    is_empty,
    members_of,
    presence,
    sequence,
    stacked,
    tensor,
)
from edgeproof.graph.trace.control import ALWAYS, Body, Site, controls, repeat, scalar
from edgeproof.graph.trace.stacks import Stacked
from edgeproof.graph.trace.subgraphs import Trip, choose


def map_refusal() -> Unsupported:
    return Unsupported(
        "it works on a map, which no target can hold",
        "Export the model with tensors in its place: for scikit-learn, with zipmap=False.",
    )


@controls("SequenceEmpty")
def sequence_empty(_: Site, *, dtype: int = onnx.TensorProto.FLOAT) -> Item:
    return Listed((), numpy_type(dtype))


@controls("SequenceConstruct")
def sequence_construct(_: Site, *members: Item) -> Item:
    return Listed(members)


@controls("SequenceLength")
def sequence_length(_: Site, items: Item) -> Value:
    held = sequence(items)
    return held.length if isinstance(held, Stacked) else constant(len(held.members), np.int64)


def _index(position: Value, length: int, *, past_end: bool = False) -> int:
    index = position.ints()[0]
    if not -length <= index < length + past_end:
        raise Unsupported(f"position {index} is outside a sequence of {length}")
    return index + length * (index < 0)


@controls("SequenceAt")
def sequence_at(_: Site, items: Item, position: Item) -> Item:
    held, index = sequence(items), scalar(position, np.int64)
    if isinstance(held, Listed) and held.members:
        if index.data is not None:
            return held.members[_index(index, len(held.members))]
        if not all(isinstance(member, Value) for member in held.members):
            return _pick(held.members, from_start(index, len(held.members)))
    return stacked(held).at(index)


def _pick(members: Sequence[Item], index: Value) -> Item:
    """One of several containers, by halving."""
    if not (half := len(members) // 2):
        return members[0]
    return choose(
        op("Less", index, half),
        lambda: [_pick(members[:half], index)],
        lambda: [_pick(members[half:], index - half)],
    )[0]


@controls("SequenceInsert")
def sequence_insert(_: Site, items: Item, member: Item, position: Item | None = None) -> Item:
    held, index = sequence(items), scalar(position, np.int64) if position else None
    if isinstance(held, Listed) and (index is None or index.data is not None or is_empty(held)):
        at = len(held.members)
        at = _index(index, at, past_end=True) if index and index.data is not None else at
        return Listed((*held.members[:at], member, *held.members[at:]))
    stack = stacked(held)
    longer, length = stack.appended(tensor(member)), stack.length
    if index is None:
        return longer
    places, place = count_up(length + 1), from_start(index, length)
    shifted = places - ops.cast(op("Greater", places, place), np.int64)
    return longer.picked(op("Where", op("Equal", places, place), length, shifted))


@controls("SequenceErase")
def sequence_erase(_: Site, items: Item, position: Item | None = None) -> Item:
    held, index = sequence(items), scalar(position or constant(-1), np.int64)
    if isinstance(held, Listed) and index.data is not None:
        at = _index(index, len(held.members))
        erased = held.members[at]
        dtype = erased.dtype if isinstance(erased, Value) else None
        return Listed(held.members[:at] + held.members[at + 1 :], dtype)
    stack = stacked(held)
    places = count_up(stack.length - 1)
    is_after = op("GreaterOrEqual", places, from_start(index, stack.length))
    return stack.picked(places + ops.cast(is_after, np.int64))


@controls("SplitToSequence")
def split_to_sequence(
    _: Site, whole: Item, split: Item | None = None, *, axis: int = 0, keepdims: int = 1
) -> Item:
    x, sizes = tensor(whole), split and ops.cast(tensor(split), np.int64)
    axis = _axis(axis, x.rank)
    if sizes and sizes.rank:
        return Listed(several("Split", len(entries(sizes)), x, sizes, axis=axis))
    length, width = x.dims[axis], sizes.ints()[0] if sizes else 1
    if width < 1:
        raise Unsupported(f"it cannot make pieces of {width}")
    keeps_axis = bool(sizes or keepdims)
    if isinstance(length, int) and length <= width * MAX_UNROLLED_TRIPS:
        pieces = [
            ops.select(x, {axis: range(start, min(start + width, length))})
            for start in range(0, length, width)
        ]
        return Listed(tuple(p if keeps_axis else op("Squeeze", p, [axis]) for p in pieces), x.dtype)
    if width > 1:
        raise Unsupported(
            f"the number of its pieces depends on the data, or is above {MAX_UNROLLED_TRIPS:,}",
            "Give the tensor a fixed size before this node.",
        )
    rows = ops.move_axis(x, axis, 0)
    return Stacked.of_rows(op("Unsqueeze", rows, [axis + 1]) if keeps_axis else rows)


@controls("ConcatFromSequence")
def concat_from_sequence(_: Site, items: Item, *, axis: int, new_axis: int = 0) -> Value:
    held = sequence(items)
    if isinstance(held, Listed) and held.members:
        return (ops.stack if new_axis else ops.concat)(list(map(tensor, held.members)), axis)
    stack = stacked(held)
    return stack.joined(_axis(axis, len(stack.dims) + bool(new_axis)), new_axis=bool(new_axis))


@controls("SequenceMap")
def sequence_map(site: Site, first: Item, *others: Item, body: Body) -> Sequence[Item]:
    inputs = [sequence(first), *others]
    sequences = {i: x for i, x in enumerate(inputs) if isinstance(x, Listed | Stacked)}
    nothing = [Listed(())] * len(body.block.outputs)
    if any(map(is_empty, sequences.values())):
        return nothing
    if all(isinstance(x, Listed) for x in sequences.values()):
        columns = {i: members_of(x) for i, x in sequences.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise Unsupported("the sequences that it zips differ in length")
        results = [
            body(*(columns[i][row] if i in columns else x for i, x in enumerate(inputs)))
            for row in range(len(columns[0]))
        ]
        return [Listed(column) for column in zip(*results)]
    stacks = {i: stacked(x) for i, x in sequences.items()}

    def mapped(index: Value) -> list[Value]:
        members = body(*(stacks[i].at(index) if i in stacks else x for i, x in enumerate(inputs)))
        return list(map(tensor, members))

    def stacking(index: Value, _: Sequence[Item]) -> Trip:
        return Trip(ALWAYS, (), mapped(index))

    def appending(index: Value, state: Sequence[Item]) -> Trip:
        return Trip(
            ALWAYS, [sequence_insert(site, *pair) for pair in zip(state, mapped(index))], ()
        )

    if any(None in member.dims for member in mapped(Value(np.dtype(np.int64), ()))):
        return repeat(site, stacks[0].length, ALWAYS, nothing, appending)[0]
    return list(map(Stacked.of_rows, repeat(site, stacks[0].length, ALWAYS, (), stacking)[1]))


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


@controls("Optional")
def optional(_: Site, item: Item | None = None, *, type: onnx.TypeProto | None = None) -> Item:
    return Maybe(item or (type and _blank(type)), constant(item is not None))


def _blank(declared: onnx.TypeProto) -> Item | None:
    if holds_map(declared):
        raise map_refusal()
    if declared.HasField("sequence_type"):
        element = declared.sequence_type.elem_type.tensor_type.elem_type
        return Listed((), numpy_type(element) if element else None)
    dims = read_dims(declared.tensor_type)
    return None if dims is None else Value(numpy_type(declared.tensor_type.elem_type), dims)


def holds_map(declared: onnx.TypeProto) -> bool:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return holds_map(getattr(declared, kind).elem_type)
    return kind == "map_type"


@controls("OptionalHasElement")
def optional_has_element(_: Site, item: Item | None = None) -> Value:
    return presence(item)


@controls("OptionalGetElement")
def optional_get_element(_: Site, item: Item) -> Item:
    if (held := content(item)) is None:
        raise Unsupported("the optional is empty")
    return held
