"""Result shapes that ONNX's inference leaves open, as it follows no arithmetic on sizes."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from edgeproof.graph.arguments import argument, int_argument
from edgeproof.graph.families import REDUCTIONS
from edgeproof.graph.inference import symbols
from edgeproof.graph.inference.entries import entries
from edgeproof.graph.ir import Node, Value
from edgeproof.graph.ports import Dim, Shape

_Rule = Callable[[Node], Sequence[Sequence[Dim] | None]]
_RULES: dict[str, _Rule] = {}
_FAR = 2**31 - 1  # Exporters write "to the end" as this or more.


def refine(node: Node, inferred: Sequence[Shape | None]) -> list[Shape | None]:
    """Fill the gaps in each result's shape. None is a shape whose very rank is unknown."""
    ruled = _RULES[node.op](node) if node.op in _RULES else ()
    return [
        _merge(theirs, ours) for theirs, ours in zip(inferred, [*ruled, *[None] * len(inferred)])
    ]


def _merge(theirs: Shape | None, ours: Sequence[Dim] | None) -> Shape | None:
    if ours is None or theirs is None or len(ours) != len(theirs):
        return theirs if ours is None else tuple(ours)
    return tuple(a if isinstance(a, int) or b is None else b for a, b in zip(theirs, ours))


def _shapes(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _as_size(entry: Dim) -> Dim:
    return entry if symbols.at_least(entry, 0) else None


def _changed(x: Value, sizes: dict[int, Dim]) -> list[Dim]:
    by_axis = {axis % x.rank: _as_size(size) for axis, size in sizes.items()}
    return [by_axis.get(axis, size) for axis, size in enumerate(x.dims)]


def _is_runtime(value: Value | None) -> bool:
    return value is not None and value.data is None


@_shapes("Reshape")
def _reshape(node: Node) -> list[list[Dim]]:
    x, target = node.operands[0], entries(node.operands[1])
    copies = (
        [] if node.attrs.get("allowzero") else [i for i, n in enumerate(target[: x.rank]) if n == 0]
    )
    # An entry that may be 0 or -1 at run time is as open as -1 itself.
    dims = [n if n == 0 or symbols.at_least(n, 1) else None for n in target]
    others = [size for axis, size in enumerate(dims) if axis not in copies]
    if others.count(None) == 1:
        have = symbols.product(size for axis, size in enumerate(x.dims) if axis not in copies)
        rest = symbols.divide(have, symbols.product(n for n in others if n is not None))
        dims = [rest if size is None else size for size in dims]
    return [[x.dims[axis] if axis in copies else size for axis, size in enumerate(dims)]]


@_shapes("Flatten")
def _flatten(node: Node) -> list[list[Dim]]:
    dims, axis = node.operands[0].dims, node.attrs.get("axis", 1)
    return [[symbols.product(dims[:axis]), symbols.product(dims[axis:])]]


@_shapes("Expand")
def _expand(node: Node) -> list[list[Dim]]:
    def broadcast(own: Dim, wanted: Dim) -> Dim:
        if own == 1 or (isinstance(wanted, int) and wanted != 1):
            return _as_size(wanted)
        return own if isinstance(own, int) or wanted in (1, own) else None

    x, target = node.operands
    pairs = zip_longest(x.dims[::-1], entries(target)[::-1], fillvalue=1)
    return [[broadcast(own, wanted) for own, wanted in pairs][::-1]]


@_shapes("ConstantOfShape")
def _constant_of_shape(node: Node) -> list[list[Dim]]:
    return [[_as_size(size) for size in entries(node.operands[0])]]


@_shapes("Tile")
def _tile(node: Node) -> list[list[Dim]]:
    x, repeats = node.operands
    return [[symbols.multiply(size, count) for size, count in zip(x.dims, entries(repeats))]]


@_shapes("Range")
def _range(node: Node) -> list[list[Dim]]:
    if node.operands[0].dtype.kind != "i":
        return []
    start, limit, step = (entries(value)[0] for value in node.operands)
    return [[_as_size(symbols.divide(symbols.subtract(limit, start), step))]]


@_shapes("Concat")
def _concat(node: Node) -> list[list[Dim]]:
    parts, axis = node.operands, node.attrs["axis"]
    return [_changed(parts[0], {axis: symbols.total(part.dims[axis] for part in parts)})]


@_shapes("Slice")
def _slice(node: Node) -> list[list[Dim]]:
    x, starts, ends = node.operands[:3]
    if _is_runtime(argument(node, 3)):
        return [[None] * x.rank]
    axes = int_argument(node, 3) or range(len(entries(starts)))
    steps = entries(given) if (given := argument(node, 4)) else [1] * len(axes)
    bounds = zip(axes, entries(starts), entries(ends), steps)
    return [_changed(x, {axis: _slice_length(x.dims[axis], *rest) for axis, *rest in bounds})]


def _slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    """Bounds are clamped, so even `x[i : i + 3]` has no fixed length unless `i` is known."""
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[max(start, -size) : end : step]) if isinstance(step, int) else None

    def position(index: Dim) -> Dim:
        if isinstance(index, int) and abs(index) >= _FAR:
            return size if index > 0 else 0
        index = symbols.add(size, index) if isinstance(index, int) and index < 0 else index
        inside = symbols.at_least(index, 0) and symbols.at_least(symbols.subtract(size, index), 0)
        return index if inside else None

    return symbols.subtract(position(end), position(start)) if step == 1 else None


@_shapes("Pad")
def _pad(node: Node) -> list[list[Dim]]:
    x, pads = node.operands[0], entries(node.operands[1])
    if _is_runtime(argument(node, 3)):
        return [[None] * x.rank]
    axes = int_argument(node, 3) or range(x.rank)
    widths = zip(axes, pads, pads[len(axes) :])
    return [_changed(x, {axis: symbols.total([x.dims[axis], a, b]) for axis, a, b in widths})]


@_shapes("Resize")
def _resize(node: Node) -> list[list[Dim]]:
    x, scales, sizes = node.operands[0], argument(node, 2), argument(node, 3)
    axes = node.attrs.get("axes", range(x.rank))
    wanted: Sequence[Dim] = [None] * len(axes)
    if sizes and node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        wanted = entries(sizes)
    elif scales and scales.data is not None and not argument(node, 1):
        whole = [int(scale) if scale % 1 == 0 else None for scale in scales.data.flat]
        wanted = [symbols.multiply(x.dims[axis], scale) for axis, scale in zip(axes, whole)]
    return [_changed(x, dict(zip(axes, wanted)))]


@_shapes("Split")
def _split(node: Node) -> list[list[Dim]]:
    x, axis, sizes = node.operands[0], node.attrs.get("axis", 0), argument(node, 1)
    count = node.attrs.get("num_outputs", 0)
    lengths = entries(sizes) if sizes else [symbols.divide(x.dims[axis], count)] * count
    return [_changed(x, {axis: length}) for length in lengths]


@_shapes("TopK")
def _top_k(node: Node) -> list[list[Dim]]:
    x, k = node.operands
    return [_changed(x, {node.attrs.get("axis", -1): entries(k)[0]})] * 2


@_shapes("Squeeze", "Unsqueeze", *REDUCTIONS)
def _by_runtime_axes(node: Node) -> list[list[Dim]]:
    x, axes = node.operands[0], argument(node, 1)
    if axes is None or axes.data is not None:
        return []
    if node.op in REDUCTIONS and node.attrs.get("keepdims", 1):
        return [[1 if size == 1 else None for size in x.dims]]
    count = len(entries(axes))
    return [[None] * (x.rank + count if node.op == "Unsqueeze" else x.rank - count)]


@_shapes("NonZero")
def _non_zero(node: Node) -> list[list[Dim]]:
    return [[node.operands[0].rank, None]]


@_shapes("Compress")
def _compress(node: Node) -> list[list[Dim]]:
    x, condition = node.operands
    count = None if condition.data is None else int(np.count_nonzero(condition.data))
    return [_changed(x, {node.attrs["axis"]: count}) if "axis" in node.attrs else [count]]


@_shapes("Unique")
def _unique(node: Node) -> list[list[Dim]]:
    x, axis = node.operands[0], node.attrs.get("axis")
    if axis is None:
        return [[None], [None], [symbols.product(x.dims)], [None]]
    return [_changed(x, {axis: None}), [None], [x.dims[axis]], [None]]


@_shapes("MaxUnpool")
def _max_unpool(node: Node) -> list[list[Dim]]:
    shape = argument(node, 2)
    return [entries(shape)] if shape else []


@_shapes("Attention")
def _attention(node: Node) -> list[list[Dim] | None]:
    query, key, past = node.operands[0], node.operands[1], argument(node, 4)
    steps = symbols.add(key.dims[-2], past.dims[2] if past else 0)

    def by_head(x: Value, attribute: str, length: Dim) -> list[Dim]:
        heads = x.dims[1] if x.rank == 4 else node.attrs.get(attribute)
        return [x.dims[0], heads, length, symbols.divide(x.dims[-1], 1 if x.rank == 4 else heads)]

    caches = [by_head(x, "kv_num_heads", steps) for x in node.operands[1:3]]
    return [None, *caches, [*by_head(query, "q_num_heads", query.dims[-2])[:3], steps]]


def constant_steering(node: Node) -> list[int] | None:
    """A constant that can stand for the computed shape that a Reshape or an Expand is given."""
    if node.op not in ("Reshape", "Expand") or not _is_runtime(node.inputs[1]):
        return None
    x, dims = node.operands[0], node.outputs[0].dims
    if node.op == "Expand":
        own = (1,) * (len(dims) - x.rank) + x.dims
        kept = [size if isinstance(size, int) else 1 for size in dims]
        is_same = all(isinstance(n, int) or (n is not None and n == m) for n, m in zip(dims, own))
        return kept if is_same else None
    if 0 in dims:
        return None
    target = [
        size if isinstance(size, int) else 0 if size and (size,) == x.dims[axis : axis + 1] else -1
        for axis, size in enumerate(dims)
    ]
    return target if target.count(-1) <= 1 else None
