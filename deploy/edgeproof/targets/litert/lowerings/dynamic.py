"""Operators on sizes that depend on the data. They work in native rank and order, on the CPU.

`litert.dynamic` has brought each to the one form that is lowered here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.arguments import permutation, reduced_axes
from edgeproof.graph.ir import Value
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import (
    Builder,
    TensorView,
    compute_type,
    lowers,
    lowers_dynamic,
    stored_shape,
)
from edgeproof.targets.litert.lowerings.elementwise import BINARY, UNARY
from edgeproof.targets.litert.lowerings.reductions import BOOLEAN_REDUCERS, REDUCERS
from edgeproof.targets.litert.program import BOOL, DYNAMIC, FLOAT, INT, Tensor

REFUSED = "edgeproof::Refused"
STRIDED_SLICE = "edgeproof::StridedSlice"
"""(x, starts, ends, steps), with an entry for every axis."""
SUPPRESS = "edgeproof::Suppress"
"""(boxes, scores, count, overlap) -> (picks, how many are valid), for scores above 0."""

# A scatter's reduction -> what gathers the updates of one row, and what joins them to it.
_SEGMENTS = {
    "add": ("UNSORTED_SEGMENT_SUM", "ADD"),
    "mul": ("UNSORTED_SEGMENT_PROD", "MUL"),
    "max": ("UNSORTED_SEGMENT_MAX", "MAXIMUM"),
    "min": ("UNSORTED_SEGMENT_MIN", "MINIMUM"),
}
_NEUTRAL = {"ReduceMax": -np.inf, "ReduceMin": np.inf, "ReduceProd": 1}
_MAX_RANK = 5
_BROADCAST_AT_MAX_RANK = ("Add", "Sub", "Mul", "Div", "Max", "Min")

for _op in (*UNARY, "Cast", "Clip", "Elu", "Gelu", "LeakyRelu", "Reciprocal", "Relu"):
    lowers_dynamic[_op] = lowers[_op]  # They never look at a size.


def native(b: Builder, value: Value) -> Tensor:
    view = b.view(value)
    if value.is_static:
        return b.realize_plain(view, value.shape)
    assert isinstance(view.stored, Tensor)
    return view.stored


def results_like(values: Sequence[Value]) -> list[Tensor]:
    return [Tensor(compute_type(value.dtype), stored_shape(value)) for value in values]


def views_of(tensors: Sequence[Tensor]) -> list[TensorView]:
    return [View.of(tensor, tensor.shape) for tensor in tensors]


def _emit(b: Builder, code: str, *inputs: Value | Tensor, **options: Any) -> list[TensorView]:
    """The operator that makes the current node's results."""
    tensors = [native(b, x) if isinstance(x, Value) else x for x in inputs]
    results = results_like(b.node.outputs)
    if code not in ("RESHAPE", "SHAPE"):
        _require_rank(max(len(t.shape) for t in (*tensors, *results)), _MAX_RANK)
    return views_of(b.emit_many(code, tensors, results, **options))


def _require_rank(rank: int, limit: int) -> None:
    if rank > limit:
        raise Unsupported(
            f"a tensor whose size depends on the data has {rank} axes, and LiteRT takes {limit}",
            "Merge axes before this node.",
        )


def _shape(b: Builder, x: Tensor) -> Tensor:
    if x.is_static:
        return b.ints(x.shape)
    return b.emit("SHAPE", x, shape=(len(x.shape),), dtype=INT, outType=2)


def _size(b: Builder, x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] != DYNAMIC:
        return b.ints(x.shape[axis])
    return b.emit("GATHER", _shape(b, x), b.ints(axis), shape=())


def _count_up(b: Builder, count: Tensor) -> Tensor:
    if count.data is not None:
        return b.ints(np.arange(int(count.data)))
    return b.emit("RANGE", b.ints(0), count, b.ints(1), shape=(DYNAMIC,))


def _never_empty(b: Builder, x: Value, fill: float) -> Tensor:
    """XNNPACK fails on a sum along an empty tensor, so an empty axis is given one entry."""
    tensor = native(b, x)
    if x.is_static or tensor.dtype != FLOAT:
        return tensor
    is_empty = b.cast(b.binary("EQUAL", _shape(b, tensor), 0, BOOL), INT)
    widths = b.binary("MUL", b.emit_reshape(is_empty, (x.rank, 1)), b.ints([[0, 1]]))
    return b.emit("PADV2", tensor, widths, b.emit_constant(np.array([fill], FLOAT)))


def _emptied(
    b: Builder, result: TensorView, *operands: tuple[Value, Sequence[int | None]]
) -> TensorView:
    """Undo `_never_empty`, given which of its own axes an operand lends to each of the result's."""
    y = result.stored
    assert isinstance(y, Tensor)
    ends = whole = b.ints([np.iinfo(INT).max] * len(y.shape))
    for x, axes in operands:
        lent = [-1 if axis is None or isinstance(x.dims[axis], int) else axis for axis in axes]
        if max(lent, default=-1) >= 0:
            sizes = b.emit(
                "CONCATENATION", b.ints([1]), _shape(b, native(b, x)), shape=(x.rank + 1,)
            )
            picked = b.emit("GATHER", sizes, b.ints(np.add(lent, 1)), shape=whole.shape)
            ends = b.binary("MUL", ends, b.binary("MINIMUM", picked, 1))
    if ends is whole:
        return result
    starts, steps = b.ints([0] * len(y.shape)), b.ints([1] * len(y.shape))
    return View.of(b.emit("STRIDED_SLICE", y, starts, ends, steps), y.shape)


@lowers_dynamic(REFUSED)
def refused(b: Builder, *inputs: Value | None, error: Unsupported) -> list[TensorView]:
    raise error


@lowers_dynamic(*BINARY)
def binary(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> list[TensorView]:
    if fmod:
        raise Unsupported("LiteRT has no remainder that takes the dividend's sign")
    if b.node.op not in _BROADCAST_AT_MAX_RANK:
        _require_rank(b.node.outputs[0].rank, 4)
    return _emit(b, BINARY[b.node.op], x, y)


@lowers_dynamic("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> list[TensorView]:
    return _emit(b, "SELECT_V2", condition, x, y)


@lowers_dynamic("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> list[TensorView]:
    whole, axes = _shape(b, native(b, x)), range(x.rank)[start:end]
    return views_of([whole]) if len(axes) == x.rank else _emit(b, "GATHER", whole, b.ints(axes))


@lowers_dynamic("Reshape")
def reshape(b: Builder, x: Value, target: Value, *, allowzero: int = 0) -> list[TensorView]:
    tensor, sizes = native(b, x), native(b, target)
    if x.rank and not allowzero and (target.data is None or 0 in target.data):
        axes = np.minimum(np.arange(target.shape[0]), x.rank - 1)
        own = b.emit("GATHER", _shape(b, tensor), b.ints(axes), shape=sizes.shape)
        sizes = b.emit("SELECT_V2", b.binary("EQUAL", sizes, 0, BOOL), own, sizes, dtype=INT)
    return _emit(b, "RESHAPE", tensor, sizes)


@lowers_dynamic("Transpose")
def transpose(b: Builder, x: Value, *, perm: Sequence[int] = ()) -> list[TensorView]:
    return _emit(b, "TRANSPOSE", x, b.ints(permutation(b.node)))


@lowers_dynamic("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> list[TensorView]:
    return _emit(b, "CONCATENATION", *parts, axis=axis % parts[0].rank)


@lowers_dynamic(STRIDED_SLICE)
def strided_slice(b: Builder, *inputs: Value) -> list[TensorView]:
    return _emit(b, "STRIDED_SLICE", *inputs)


@lowers_dynamic("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> list[TensorView]:
    table, picks = native(b, x), native(b, indices)
    if indices.data is None or (indices.data < 0).any():
        picks = _from_start(b, picks, _size(b, table, axis % x.rank))
    return _emit(b, "GATHER", table, picks, axis=axis % x.rank)


def _from_start(b: Builder, indices: Tensor, count: Tensor) -> Tensor:
    """FLOOR_MOD would fail on an empty axis, even with no index to look up."""
    wraps = b.cast(b.binary("LESS", indices, 0, BOOL), INT)
    return b.binary("ADD", indices, b.binary("MUL", wraps, count))


@lowers_dynamic("Expand")
def expand(b: Builder, x: Value, target: Value) -> list[TensorView]:
    tensor, rank = native(b, x), b.node.outputs[0].rank
    sizes = b.emit("BROADCAST_ARGS", _shape(b, tensor), native(b, target), shape=(rank,))
    return _emit(b, "BROADCAST_TO", tensor, sizes)


@lowers_dynamic("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> list[TensorView]:
    return _emit(b, "TILE", x, repeats)


@lowers_dynamic("Range")
def range_(b: Builder, zero: Value, limit: Value, one: Value) -> list[TensorView]:
    return views_of([_count_up(b, b.binary("MAXIMUM", native(b, limit), 0))])


@lowers_dynamic(*REDUCERS)
def reduce(
    b: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> TensorView:
    code = (BOOLEAN_REDUCERS if x.dtype == BOOL else REDUCERS)[b.node.op]
    if axes and axes.dims == (0,):
        over = [] if noop_with_empty_axes else list(range(x.rank))
    elif axes and axes.data is None and x.is_static and 0 not in x.dims:
        return _emit(b, code, x, axes, keepDims=bool(keepdims))[0]
    else:
        over = reduced_axes(b.node)
    tensor = _never_empty(b, x, _NEUTRAL.get(b.node.op, 0))
    (result,) = _emit(b, code, tensor, b.ints(over), keepDims=bool(keepdims))
    kept = [
        None if axis in over else axis for axis in range(x.rank) if keepdims or axis not in over
    ]
    return _emptied(b, result, (x, kept))


@lowers_dynamic("ArgMax")
def arg_max(b: Builder, x: Value, *, axis: int, keepdims: int) -> list[TensorView]:
    return _emit(b, "ARG_MAX", x, b.ints([axis % x.rank]), outputType=2)


@lowers_dynamic("Softmax")
def softmax(b: Builder, x: Value, *, axis: int = -1) -> TensorView:
    (result,) = _emit(b, "SOFTMAX", _never_empty(b, x, 0), beta=1.0)
    return _emptied(b, result, (x, range(x.rank)))


@lowers_dynamic("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> TensorView:
    if x.dtype.kind in "iu":
        raise Unsupported("LiteRT has no product of integer matrices")
    (result,) = _emit(b, "BATCH_MATMUL", _never_empty(b, x, 0), _never_empty(b, y, 0))
    rank = max(x.rank, y.rank)
    left, right = ([*[None] * (rank - v.rank), *range(v.rank)] for v in (x, y))
    left[-1] = right[-2] = None
    return _emptied(b, result, (x, left), (y, right))


@lowers_dynamic("CumSum")
def cumulative_sum(
    b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> list[TensorView]:
    return _emit(b, "CUMSUM", x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@lowers_dynamic("TopK")
def top_k(b: Builder, x: Value, k: Value) -> list[TensorView]:
    return _emit(b, "TOPK_V2", x, k)


@lowers_dynamic("NonZero")
def non_zero(b: Builder, x: Value) -> list[TensorView]:
    if not x.rank:
        raise Unsupported("runtimes disagree on its result for a scalar", "Give it a vector.")
    tensor = native(b, x)
    mask = tensor if x.dtype == BOOL else b.binary("NOT_EQUAL", tensor, 0, BOOL)
    places = b.emit("WHERE", mask, shape=(DYNAMIC, x.rank), dtype=np.int64)
    return _emit(b, "TRANSPOSE", b.cast(places, INT), b.ints([1, 0]))


@lowers_dynamic("Unique")
def unique(b: Builder, x: Value, *, sorted: int) -> list[TensorView]:
    tensor = native(b, x)
    values, inverse = Tensor(tensor.dtype, (DYNAMIC,)), Tensor(INT, tensor.shape)
    b.emit_many("UNIQUE", [tensor], [values, inverse], idxOutType=2)
    places, count = _count_up(b, _size(b, tensor, 0)), _size(b, values, 0)
    ones = b.binary("MAXIMUM", b.binary("MINIMUM", places, 1), 1)
    firsts = b.emit("UNSORTED_SEGMENT_MIN", places, inverse, count, shape=(DYNAMIC,))
    counts = b.emit("UNSORTED_SEGMENT_SUM", ones, inverse, count, shape=(DYNAMIC,))
    return views_of([values, firsts, inverse, counts])


@lowers_dynamic("ScatterND")
def scatter_rows(
    b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> list[TensorView]:
    if reduction not in ("none", *_SEGMENTS):
        raise Unsupported(f"LiteRT has no scatter with reduction={reduction}")
    rows, new = native(b, x), native(b, updates)
    count = _size(b, rows, 0)
    flat = b.emit("RESHAPE", native(b, indices), b.ints([-1]), shape=new.shape[:1])
    places = _from_start(b, flat, count)
    if reduction != "none":
        collect, join = _SEGMENTS[reduction]
        return _emit(b, join, rows, b.emit(collect, new, places, count, shape=rows.shape))
    # Each row reads the last update that names it, or else itself.
    turns = b.binary("ADD", _count_up(b, _size(b, new, 0)), count)
    last = b.emit("UNSORTED_SEGMENT_MAX", turns, places, count, shape=rows.shape[:1])
    both = b.emit("CONCATENATION", rows, new, shape=(DYNAMIC, *rows.shape[1:]))
    return _emit(b, "GATHER", both, b.binary("MAXIMUM", last, _count_up(b, count)))


@lowers_dynamic(SUPPRESS)
def suppress(b: Builder, *inputs: Value) -> list[TensorView]:
    return _emit(b, "NON_MAX_SUPPRESSION_V4", *inputs, b.emit_constant(np.zeros((), np.float32)))
