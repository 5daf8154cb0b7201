"""Activations."""

import math

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import choice, clip, plus, positions, times, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant


@decomposes("HardSigmoid")
def hard_sigmoid(_: Site, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(plus(times(x, alpha), beta), 0, 1)


@decomposes("HardSwish")
def hard_swish(_: Site, x: Value) -> Value:
    return x * op("HardSigmoid", x, alpha=1 / 6)


@decomposes("Swish")
def swish(_: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return x * op("Sigmoid", times(x, alpha))


@decomposes("Gelu")
def gelu(_: Site, x: Value, *, approximate: str = "none") -> Value:
    choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return x * (op("Erf", x * math.sqrt(0.5)) * 0.5 + 0.5)
    near = clip(x, -10, 10)  # The gate has saturated by then, and the cube cannot overflow.
    return x * op("Sigmoid", near * (near * near * 0.044715 + 1) * math.sqrt(8 / math.pi))


@decomposes("Elu")
def elu(_: Site, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha != 1:
        return op("LeakyRelu", op("Elu", x), alpha=alpha)
    return op("Relu", x) + (op("Exp", op("Min", x, 0)) - 1)


@decomposes("Selu")
def selu(_: Site, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return times(op("Elu", x, alpha=alpha), gamma)


@decomposes("Celu")
def celu(_: Site, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha > 0:
        return times(op("Elu", times(x, 1 / alpha)), alpha)
    return op("Relu", x) + (op("Exp", op("Min", x, 0) / alpha) - 1) * alpha


@decomposes("PRelu")
def prelu(_: Site, x: Value, slope: Value) -> Value:
    return op("Relu", x) - op("Relu", -x) * slope


@decomposes("Softplus")
def softplus(_: Site, x: Value) -> Value:
    """The exponent is never positive, so nothing overflows."""
    return op("Relu", x) + op("Log", op("Exp", -op("Abs", x)) + 1)


@decomposes("Mish")
def mish(_: Site, x: Value) -> Value:
    return x * op("Tanh", op("Softplus", x))


@decomposes("Softsign")
def softsign(_: Site, x: Value) -> Value:
    return x / (op("Abs", x) + 1)


@decomposes("ThresholdedRelu")
def thresholded_relu(_: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return where(op("Greater", x, alpha), x, 0)


@decomposes("Shrink")
def shrink(_: Site, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = ops.cast(x, np.float32) if x.dtype.kind in "iu" else x
    above = where(op("Greater", real, lambd), real - bias, 0)
    return ops.cast(where(op("Less", real, -lambd), real + bias, above), x.dtype)


@decomposes("Clip")
def clip_to_bounds(_: Site, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = op("Max", x, ops.reshape(low, ())) if low else x
    return op("Min", x, ops.reshape(high, ())) if high else x


@decomposes("Softmax")
def softmax(_: Site, x: Value, *, axis: int = -1) -> Value:
    powers = op("Exp", x - ops.reduce("Max", x, [axis]))
    return powers / ops.reduce("Sum", powers, [axis])


@decomposes("LogSoftmax")
def log_softmax(_: Site, x: Value, *, axis: int = -1) -> Value:
    shifted = x - ops.reduce("Max", x, [axis])
    return shifted - op("ReduceLogSum", op("Exp", shifted), [axis])


@decomposes("Hardmax")
def hardmax(_: Site, x: Value, *, axis: int = -1) -> Value:
    return ops.cast(op("Equal", op("ArgMax", x, axis=axis), positions(x, axis)), x.dtype)


@decomposes("Dropout")
def dropout(
    site: Site,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int = 0,
) -> list[Value] | None:
    if training and training.known().any() and (ratio is None or ratio.known().any()):
        return None
    return [x] if site.count == 1 else [x, op("Expand", constant(True), op("Shape", x))]
