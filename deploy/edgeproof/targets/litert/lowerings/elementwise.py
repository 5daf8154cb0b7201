"""Elementwise operators and activations. They work in whatever order their operands are stored."""

from collections.abc import Callable, Sequence

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Value
from edgeproof.layout import frames
from edgeproof.layout.order import Grid, sizes
from edgeproof.layout.views import View
from edgeproof.targets.litert.builder import Builder, TensorView, compute_type, lowers
from edgeproof.targets.litert.lowerings.movement import repeated, tiled
from edgeproof.targets.litert.program import FLOAT, INT, Tensor

UNARY = {
    "Abs": "ABS",
    "Ceil": "CEIL",
    "Cos": "COS",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "HardSwish": "HARD_SWISH",
    "Log": "LOG",
    "Neg": "NEG",
    "Not": "LOGICAL_NOT",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
}
BINARY = {
    "Add": "ADD",
    "And": "LOGICAL_AND",
    "Div": "DIV",
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Mod": "FLOOR_MOD",
    "Mul": "MUL",
    "Or": "LOGICAL_OR",
    "Pow": "POW",
    "Sub": "SUB",
}
_CLAMPS: dict[tuple[float, float], str] = {
    (0, np.inf): "RELU",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
}


def in_place(b: Builder, x: Value, apply: Callable[[Tensor], Tensor]) -> TensorView:
    """Apply a function of each element, with no regard to layout."""
    view = b.view(x)
    stored = view.stored
    if isinstance(stored, Tensor) and (len(stored.shape) == 4 or not stored.is_static):
        return View(apply(stored), view.shape, view.order)
    grid = view.stored_grid or b.spread([view.order])
    return View.of(apply(b.realize(view, grid)), view.shape, grid)


def lined_up(b: Builder, *operands: Value) -> tuple[Grid, Sequence[Tensor]]:
    """The grid of the current node's result, and its operands ready to broadcast in it."""
    views, shape = [b.view(value) for value in operands], b.node.outputs[0].shape
    found = frames.broadcast(b, views, shape)
    if found is None:
        found = frames.broadcast(b, [repeated(b, view, shape) for view in views], shape)
    assert found is not None
    return found


def filled(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.data is not None:
        return b.emit_constant(np.broadcast_to(x.data, shape))
    return tiled(b, x, {axis: n // own for axis, (n, own) in enumerate(zip(shape, x.shape))})


@lowers(*UNARY)
def unary(b: Builder, x: Value) -> TensorView:
    return in_place(b, x, lambda tensor: b.emit(UNARY[b.node.op], tensor))


@lowers(*BINARY)
def binary(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> TensorView:
    if fmod:
        raise Unsupported("LiteRT has no remainder that takes the dividend's sign")
    if x is y and b.node.op == "Mul" and x.dtype.kind == "f":
        return in_place(b, x, lambda tensor: b.emit("SQUARE", tensor))
    grid, (left, right) = lined_up(b, x, y)
    dtype = compute_type(b.node.outputs[0].dtype)
    return b.result(b.binary(BINARY[b.node.op], left, right, dtype), grid)


@lowers("Reciprocal")
def reciprocal(b: Builder, x: Value) -> TensorView:
    if root := x.made_by("Sqrt"):
        return in_place(b, root.operands[0], lambda tensor: b.emit("RSQRT", tensor))
    return in_place(b, x, lambda tensor: b.binary("DIV", 1, tensor))


@lowers("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> TensorView:
    grid, (mask, *branches) = lined_up(b, condition, x, y)
    shape = sizes(grid)
    # The delegate broadcasts only a constant scalar.
    full = [
        b.emit_constant(t.data.reshape(()))
        if t.data is not None and t.size == 1
        else filled(b, t, shape)
        for t in branches
    ]
    result = b.emit("SELECT_V2", filled(b, mask, shape), *full, shape=shape, dtype=full[0].dtype)
    return b.result(result, grid)


@lowers("Cast")
def cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> TensorView:
    return in_place(b, x, lambda tensor: b.cast(tensor, compute_type(b.node.outputs[0].dtype)))


def clamped(b: Builder, x: Tensor, low: float, high: float) -> Tensor:
    """RELU and its kin where they fit, as those fuse into the operator before."""
    if x.dtype == FLOAT and (low, high) in _CLAMPS:
        return b.emit(_CLAMPS[low, high], x)
    limits = np.finfo(FLOAT) if x.dtype == FLOAT else np.iinfo(INT)
    if low > float(limits.min):
        x = b.emit("RELU", x) if x.dtype == FLOAT and low == 0 else b.binary("MAXIMUM", x, low)
    return b.binary("MINIMUM", x, high) if high < float(limits.max) else x


@lowers("Relu")
def relu(b: Builder, x: Value) -> TensorView:
    return in_place(b, x, lambda tensor: clamped(b, tensor, 0, np.inf))


@lowers("Clip")
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> TensorView:
    bounds = low.known().item() if low else -np.inf, high.known().item() if high else np.inf
    return in_place(b, x, lambda tensor: clamped(b, tensor, *bounds))


@lowers("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> TensorView:
    def by_parts(t: Tensor) -> Tensor:
        return b.binary("ADD", b.emit("RELU", t), b.binary("MUL", b.binary("MINIMUM", t, 0), alpha))

    if not 0 <= alpha <= 1:  # The delegate takes the larger of x and alpha * x.
        return in_place(b, x, by_parts)
    return in_place(b, x, lambda tensor: b.emit("LEAKY_RELU", tensor, alpha=alpha))


@lowers("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> TensorView:
    if alpha != 1:
        raise Unsupported(f"LiteRT's ELU has no alpha of {alpha}")
    return in_place(b, x, lambda tensor: b.emit("ELU", tensor))


@lowers("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> TensorView:
    return in_place(b, x, lambda tensor: b.emit("GELU", tensor, approximate=approximate == "tanh"))


@lowers("PRelu")
def prelu(b: Builder, x: Value, slope: Value) -> TensorView:
    slopes = slope.known().reshape((1,) * (x.rank - slope.rank) + slope.shape)
    if slopes.size == 1:  # The delegate's PRELU wants a slope for each channel.
        return leaky_relu(b, x, alpha=slopes.item())
    grid = frames.trailing(b, b.view(x), [axis for axis, n in enumerate(slopes.shape) if n != 1])
    per_channel = b.realize(View.of(slopes, slopes.shape), ((), (), grid[-1]))
    return b.result(b.emit("PRELU", b.realize(b.view(x), grid), per_channel), grid)
