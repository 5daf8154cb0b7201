"""Other ways to write an operator, for a device that turns it down or gets it wrong."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from edgeproof.targets.litert.builder import Builder
from edgeproof.targets.litert.fusion import ACTIVATION, ACTIVATIONS
from edgeproof.targets.litert.lowerings.movement import cut
from edgeproof.targets.litert.lowerings.windows import VALID
from edgeproof.targets.litert.program import FLOAT, Operator, Program, Tensor

Form = Callable[..., Tensor | None]
"""Takes a builder, the operator and its inputs. The last operator that it emits has the result."""

MOST_JOINED = 7
"""Each part of a join takes one of a shader's few buffers."""
_DEPTH = 3
_MOST_SLICES = 128
_SHORT = 16


def substitute(program: Program, avoids: Callable[[Operator], bool]) -> None:
    """An operator stays if its substitute would need one that is avoided too."""
    program.operators = [
        step for op in program.operators for step in _steps(op, avoids, _DEPTH) or [op]
    ]


def _steps(op: Operator, avoids: Callable[[Operator], bool], depth: int) -> list[Operator]:
    if not avoids(op):
        return [op]
    data = [x for x in op.inputs if x.data is None]
    is_plain = all(x.is_static and x.dtype == FLOAT and len(x.shape) <= 4 for x in data)
    if not (depth and is_plain and op.code in FORMS):
        return []
    b = Builder()
    b.origin = op.origin
    if not (y := FORMS[op.code](b, op, *op.inputs)) or not b.operators:
        return []
    for code, number in ACTIVATIONS.items():
        y = b.emit(code, y) if op.options.get(ACTIVATION) == number else y
    if y is not b.operators[-1].output or y.shape != op.output.shape:
        b.copy(y, op.output.shape)
    b.operators[-1].take_over(op)
    groups = [_steps(step, avoids, depth - 1) for step in b.operators]
    if all(groups):
        return [step for group in groups for step in group]
    op.output.maker = op
    return []


def _minus(b: Builder, x: Tensor) -> Tensor:
    return b.binary("MUL", x, -1) if x.data is None else b.emit_constant(-x.data)


def _clamped(low: float, high: float) -> Form:
    return lambda b, _, x: b.binary("MINIMUM", b.binary("MAXIMUM", x, low), high)


def _mirrored(code: str) -> Form:
    """The operator that gives the negative for negated operands."""

    def form(b: Builder, op: Operator, *inputs: Tensor) -> Tensor:
        negated = (_minus(b, x) if x.dtype == FLOAT else x for x in inputs)
        return _minus(b, b.emit(code, *negated, shape=op.output.shape, **op.options))

    return form


def _swapped(code: str) -> Form:
    return lambda b, op, x, y: b.binary(code, y, x, op.output.dtype)


def _with_negative_side(side: Callable[..., Tensor]) -> Form:
    def form(b: Builder, op: Operator, x: Tensor, *more: Tensor) -> Tensor:
        return b.binary("ADD", b.emit("RELU", x), side(b, op, b.binary("MINIMUM", x, 0), *more))

    return form


def _affine(b: Builder, x: Tensor, factor: float, offset: float) -> Tensor:
    return b.binary("ADD", b.binary("MUL", x, factor), offset)


def _convolved(b: Builder, x: Tensor, w: Tensor, *bias: Tensor, step: int = 1) -> Tensor:
    n, rows, columns, _ = x.shape
    shape = (n, rows // step, columns // step, w.shape[0])
    bias = bias or (Tensor.of(np.zeros(w.shape[0], FLOAT)),)
    moves = {"strideH": step, "strideW": step, "dilationHFactor": 1, "dilationWFactor": 1}
    return b.emit("CONV_2D", x, w, *bias, shape=shape, padding=VALID, **moves)


def _product(b: Builder, _: Operator, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor | None:
    if w.data is None or w.dtype != FLOAT:
        return None
    rows = b.emit_reshape(x, (1, 1, x.size // w.shape[1], w.shape[1]))
    return _convolved(b, rows, Tensor.of(w.data[:, None, None, :], FLOAT), *bias)


def _reduced(b: Builder, op: Operator, x: Tensor, axes: Tensor) -> Tensor | None:
    """Over neighbouring axes, which become a picture's columns."""
    found = sorted(int(axis) % len(x.shape) for axis in axes.known().flat)
    before, after = math.prod(x.shape[: found[0]]), math.prod(x.shape[found[-1] + 1 :])
    count = x.size // op.output.size
    if before * count * after != x.size:
        return None
    pool, y = "MAX_POOL_2D" if op.code == "REDUCE_MAX" else "AVERAGE_POOL_2D", x
    # In two steps, so that no one thread has a long loop.
    first = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    for width in (first, count // first) if first > _SHORT else (count,):
        rows = b.emit_reshape(y, (1, y.size // (width * after), width, after))
        window = {"filterHeight": 1, "filterWidth": width, "strideH": 1, "strideW": 1}
        y = b.emit(pool, rows, shape=(*rows.shape[:2], 1, after), padding=VALID, **window)
    return b.binary("MUL", y, count) if op.code == "SUM" else y


def _joined(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    while len(parts) > MOST_JOINED:
        parts = [
            _joined(b, parts[at : at + MOST_JOINED], axis)
            for at in range(0, len(parts), MOST_JOINED)
        ]
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return b.emit("CONCATENATION", *parts, shape=tuple(shape), axis=axis)


def _layers(b: Builder, x: Tensor, axis: int) -> list[Tensor]:
    return [cut(b, x, {axis: range(i, i + 1)}) for i in range(x.shape[axis])]


def _transposed(b: Builder, _: Operator, x: Tensor, perm: Tensor) -> Tensor | None:
    """Axes move one at a time: each is cut into layers, which are joined in its new place."""
    wanted, order, sizes = perm.known().tolist(), list(range(len(x.shape))), x.shape
    choices = (set(c) for n in order for c in combinations(order, n))
    moving = min(
        (
            c
            for c in choices
            if [a for a in order if a not in c] == [a for a in wanted if a not in c]
        ),
        key=lambda c: (0 in c, sum(sizes[a] for a in c)),
    )
    if sum(sizes[a] for a in moving) > _MOST_SLICES:
        return None
    for place, axis in enumerate(wanted):
        if axis in moving:
            layers = _layers(b, x, order.index(axis))
            order.remove(axis)
            order.insert(new := order.index(wanted[place - 1]) + 1 if place else 0, axis)
            shape = tuple(1 if a == axis else sizes[a] for a in order)
            parts = [b.emit_reshape(layer, shape) for layer in layers]
            x = _joined(b, parts, new)
    return x


def _filled(b: Builder, op: Operator, x: Tensor, pads: Tensor, fill: Tensor) -> Tensor:
    border = np.pad(np.zeros(x.shape, FLOAT), pads.known(), constant_values=fill.known().item())
    return b.binary("ADD", b.emit("PAD", x, pads, shape=op.output.shape), Tensor.of(border))


def _reversed(b: Builder, _: Operator, x: Tensor, axes: Tensor) -> Tensor | None:
    axis = axes.known().item()
    return _joined(b, _layers(b, x, axis)[::-1], axis) if x.shape[axis] <= _MOST_SLICES else None


def _tiled(b: Builder, _: Operator, x: Tensor, counts: Tensor) -> Tensor | None:
    if counts.known().max() > _MOST_SLICES:
        return None
    for axis, count in enumerate(counts.known().tolist()):
        x = _joined(b, [x] * count, axis) if count > 1 else x
    return x


def _sliced(b: Builder, op: Operator, x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor | None:
    if starts.data is None:
        return None
    ends, steps = b.ints(starts.data + op.output.shape), b.ints([1] * len(x.shape))
    return b.emit("STRIDED_SLICE", x, starts, ends, steps, shape=op.output.shape)


def _blocks(op: Operator, deep: Tensor) -> Tensor:
    """The identity between a block's pixels and the channels that hold them."""
    block, depth = op.options["blockSize"], deep.shape[3]
    return Tensor.of(np.eye(depth, dtype=FLOAT).reshape(depth, block, block, -1))


def _depth_to_space(b: Builder, op: Operator, x: Tensor) -> Tensor:
    block, shape = op.options["blockSize"], op.output.shape
    w = Tensor.of(_blocks(op, x).known().transpose(3, 1, 2, 0))
    moves = {"strideH": block, "strideW": block, "padding": VALID}
    return b.emit("TRANSPOSE_CONV", b.ints(shape), w, x, shape=shape, dtype=FLOAT, **moves)


FORMS: dict[str, Form] = {
    "ABS": lambda b, _, x: b.binary("MAXIMUM", x, _minus(b, x)),
    "NEG": lambda b, _, x: _minus(b, x),
    "SUB": lambda b, _, x, y: b.binary("ADD", x, _minus(b, y)),
    "SQUARE": lambda b, _, x: b.binary("MUL", x, x),
    "RSQRT": lambda b, _, x: b.binary("DIV", 1, b.emit("SQRT", x)),
    "SQRT": lambda b, _, x: b.binary("DIV", 1, b.emit("RSQRT", x)),
    "COS": lambda b, _, x: b.emit("SIN", b.binary("ADD", x, math.pi / 2)),
    "SIN": lambda b, _, x: b.emit("COS", b.binary("ADD", x, -math.pi / 2)),
    "TANH": lambda b, _, x: _affine(b, b.emit("LOGISTIC", b.binary("MUL", x, 2)), 2, -1),
    "LOGISTIC": lambda b, _, x: _affine(b, b.emit("TANH", b.binary("MUL", x, 0.5)), 0.5, 0.5),
    "RELU": lambda b, _, x: b.binary("MAXIMUM", x, 0),
    "RELU6": _clamped(0, 6),
    "RELU_N1_TO_1": _clamped(-1, 1),
    "HARD_SWISH": lambda b, op, x: b.binary(
        "MUL", x, _clamped(0, 1)(b, op, _affine(b, x, 1 / 6, 0.5))
    ),
    "LEAKY_RELU": _with_negative_side(lambda b, op, x: b.binary("MUL", x, op.options["alpha"])),
    "PRELU": _with_negative_side(lambda b, _, x, slope: b.binary("MUL", x, slope)),
    "ELU": _with_negative_side(lambda b, _, x: b.binary("ADD", b.emit("EXP", x), -1)),
    **{
        code: way(other)
        for way, pairs in (
            (_mirrored, [("CEIL", "FLOOR"), ("MAXIMUM", "MINIMUM")]),
            (_swapped, [("GREATER", "LESS"), ("GREATER_EQUAL", "LESS_EQUAL")]),
        )
        for pair in pairs
        for code, other in (pair, pair[::-1])
    },
    **dict.fromkeys(("SUM", "MEAN", "REDUCE_MAX"), _reduced),
    "REDUCE_MIN": _mirrored("REDUCE_MAX"),
    "CONCATENATION": lambda b, op, *parts: _joined(b, parts, op.options["axis"]),
    "FULLY_CONNECTED": _product,
    "TRANSPOSE": _transposed,
    "REVERSE_V2": _reversed,
    "TILE": _tiled,
    "PADV2": _filled,
    "SLICE": _sliced,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": lambda b, op, x: _convolved(
        b, x, _blocks(op, op.output), step=op.options["blockSize"]
    ),
}
