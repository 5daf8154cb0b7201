"""A Concat of slices of one tensor, restated on the whole tensor."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.arguments import is_steered_by_constants, slice_ranges, windows
from edgeproof.graph.bounds import Bounds
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import plus
from edgeproof.graph.ir import Array, Node, Value
from edgeproof.layout.lowering import is_static

_MAX_DEPTH = 8
_LONGEST_CONSTANT = 1 << 16
_LARGEST_ARGUMENT = 16
"""A polynomial of larger values could overflow or cancel where its factors did not."""


def _cut_from(y: Value) -> tuple[Value, dict[int, range]] | None:
    """What y is a part of, and the entries kept on each axis that lost some."""
    node = y.made_by("Slice", "Split")
    if not node or not is_static(node) or not is_steered_by_constants(node):
        return None
    x = node.operands[0]
    if node.op == "Slice":
        return x, {a: kept for a, kept in slice_ranges(node).items() if kept != range(x.shape[a])}
    axis = node.attrs.get("axis", 0) % x.rank
    start = sum(part.shape[axis] for part in node.outputs[: node.outputs.index(y)])
    return x, {axis: range(start, start + y.shape[axis])}


@dataclass(frozen=True)
class _Phases:
    """Every `step`th pixel of x from each start in turn, joined along `axis`."""

    x: Value
    axis: int
    step: int
    plane: Sequence[int]
    """The two axes that are sampled. The start changes faster along the second."""


def _phases(y: Value) -> _Phases | None:
    concat = y.made_by("Concat")
    cuts = [cut for part in concat.operands if (cut := _cut_from(part))] if concat else []
    if not concat or not cuts or len(cuts) < len(concat.operands):
        return None
    (x, first), axis, step = cuts[0], concat.attrs["axis"] % y.rank, round(len(cuts) ** 0.5)
    if len(first) != 2 or axis in first or step < 2 or any(x.shape[a] % step for a in first):
        return None
    for plane in itertools.permutations(first):
        wanted = [
            (x, {a: range(start, x.shape[a], step) for a, start in zip(plane, starts)})
            for starts in itertools.product(range(step), repeat=2)
        ]
        if cuts == wanted:
            return _Phases(x, axis, step, plane)
    return None


def unfocus(node: Node) -> Value | None:
    """The stem of YOLOv5 and YOLOX."""
    if node.op != "Conv" or node.attrs.get("group", 1) > 1 or not is_static(node):
        return None
    found, w = _phases(node.operands[0]), node.operands[1].data
    if not found or w is None or found.axis != 1 or sorted(found.plane) != [2, 3] or w.ndim != 4:
        return None
    step, plane = found.step, windows(node)
    if any(window.dilation > 1 for window in plane):
        return None
    down, across = (1 + found.plane.index(axis) for axis in (2, 3))
    taps = w.reshape(len(w), step, step, -1, *w.shape[2:]).transpose(0, 3, 4, down, 5, across)
    kernel = taps.reshape(len(w), -1, w.shape[2] * step, w.shape[3] * step)
    pads = [step * window.before for window in plane] + [step * window.after for window in plane]
    strides = [step * window.stride for window in plane]
    return op("Conv", found.x, kernel, *node.inputs[2:], strides=strides, pads=pads)


def as_blocks(node: Node) -> Value | None:
    """Swin's patch merging."""
    if not (found := _phases(node.outputs[0])):
        return None
    digits = {
        (axis, is_phase): found.step if is_phase else size // found.step ** (axis in found.plane)
        for axis, size in enumerate(found.x.shape)
        for is_phase in (False, True)[: 1 + (axis in found.plane)]
    }
    order = [digit for digit in digits if not digit[1]]
    order[found.axis : found.axis] = [(axis, True) for axis in found.plane]
    blocks = ops.reshape(found.x, list(digits.values()))
    moved = ops.transpose(blocks, [list(digits).index(digit) for digit in order])
    return ops.reshape(moved, node.outputs[0].shape)


def as_polynomial(node: Node) -> Value | None:
    """
    Before:  Concat(x[..., :2] * stride + grid, (x[..., 2:4] * 2)² * anchors, x[..., 4:])
    After:   (x * a + b) * x + columns + rows
    """
    y = node.outputs[0]
    if node.op != "Concat" or not is_static(node) or y.dtype != np.float32:
        return None
    axis, start, x, parts = node.attrs["axis"] % y.rank, 0, None, []
    for part in node.operands:
        piece = _argument(part)
        cut, kept = _cut_from(piece), range(start, start + part.shape[axis])
        terms = _coefficients(part, piece) if cut == (x or (cut and cut[0]), {axis: kept}) else None
        if not cut or not terms or len(terms) > 3 or cut[0].dims != y.dims:
            return None
        x, start = cut[0], kept.stop
        parts.append([*terms, *[np.zeros(())] * (3 - len(terms))])
    if x is None or Bounds().magnitude(x) > _LARGEST_ARGUMENT:
        return None
    c, b, a = (_side_by_side(terms, node.operands, axis) for terms in zip(*parts))
    # With the anchors' axis, an offset fits the channels as the convolution stored them.
    offsets = [term + np.zeros_like(a) for term in _by_axis(c, axis)]
    if max(array.size for array in (a, b, *offsets)) > _LONGEST_CONSTANT:
        return None
    result = (x * a + b) * x if a.any() else x * b
    for offset in offsets:
        result = plus(result, offset)
    return result


def _argument(y: Value) -> Value:
    while node := y.made_by("Add", "Sub", "Mul", "Div"):
        y = next((x for x in node.operands if x.data is None), node.operands[0])
    return y


def _coefficients(y: Value, x: Value, depth: int = _MAX_DEPTH) -> list[Array] | None:
    """From the constant term up. Each broadcasts over x."""
    if y is x or y.data is not None:
        return [np.zeros(()), np.ones(())] if y.data is None else [y.data.astype(float)]
    node = y.made_by("Add", "Sub", "Mul")
    if node is None or not depth:
        return None
    p, q = (_coefficients(operand, x, depth - 1) for operand in node.operands)
    if not p or not q or not all(np.isfinite(term).all() for term in (*p, *q)):
        return None
    if node.op != "Mul":
        sign = 1 if node.op == "Add" else -1
        return [np.add(a, sign * b) for a, b in itertools.zip_longest(p, q, fillvalue=0)]
    product = [np.zeros(())] * (len(p) + len(q) - 1)
    for (i, a), (j, b) in itertools.product(enumerate(p), enumerate(q)):
        product[i + j] = product[i + j] + a * b
    return product


def _side_by_side(terms: Sequence[Array], parts: Sequence[Value], axis: int) -> Array:
    """One coefficient of each part, joined. It has only the axes along which it varies."""
    shapes = (term.shape for term in terms)
    ones = (1,) * parts[0].rank
    shape = np.broadcast_shapes(ones, *(_with(ones[len(s) :] + s, axis, 1) for s in shapes))
    pieces = [np.broadcast_to(t, _with(shape, axis, p.shape[axis])) for t, p in zip(terms, parts)]
    joined: Array = np.concatenate(pieces, axis).astype(np.float32)
    for other in range(joined.ndim):
        if (joined == (first := joined.take([0], other))).all():
            joined = first
    return joined


def _with(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _by_axis(offsets: Array, axis: int) -> list[Array]:
    """A grid as a term for each axis, which is far smaller. It stays whole if it is no such sum."""
    terms, rest = [], offsets
    for other in reversed(range(offsets.ndim)):
        if other != axis and offsets.shape[other] > 1:
            line = [slice(None if a in (axis, other) else 1) for a in range(offsets.ndim)]
            terms.append(rest[tuple(line)])
            rest = rest - terms[-1]
    return [offsets] if rest.any() else terms
